"""Gives the daemon its shared keys and its identity, at the start and on each reload."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from odsbus._clock import boottime
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.key_history import KeyHistory
from odsbus.daemons.host.io.key_reports import KeyReports
from odsbus.daemons.host.io.revocation_keeper import RevocationKeeper
from odsbus.transports.security import keys
from odsbus.transports.security.identity import HostIdentity, load_identity
from odsbus.transports.security.key_exchange import LISTEN_S

_REVIEW_S = 0.5
_CONDITION = "key file"


class HostSecrets(NamedTuple):
    """The content of the key file and of the identity file. A host may have either, or both."""

    shared_keys: list[keys.BusKey]
    identity: HostIdentity | None

    def describe(self) -> str | None:
        words = [f"key {key.id.hex()}" for key in self.shared_keys[:1]]
        if self.identity:
            own = self.identity.certificate
            words.append(f"certificate of {own.name} until {own.expires:%Y-%m-%d}")
        return ", ".join(words) or None


def load_secrets(
    key_file: Path | None, identity_file: Path | None, name: str | None
) -> HostSecrets:
    """`name` is the host's, if that is settled. Raises KeyFileError."""
    identity = load_identity(identity_file) if identity_file else None
    if identity and name not in (None, identity.certificate.name):
        raise keys.KeyFileError(
            f"{identity_file} is the identity of {identity.certificate.name!r}, and this host's "
            f"name is {name!r}: they must be the same"
        )
    return HostSecrets(keys.load(key_file) if key_file else [], identity)


class Keyring:
    """Hands the secrets to the network stack, and has what is wrong with them reported."""

    def __init__(
        self,
        event_loop: EventLoop,
        secrets: HostSecrets,
        history: KeyHistory,
        saved_lists: list[bytes],
    ) -> None:
        """Call before the event loop runs."""
        self._event_loop = event_loop
        self._host = event_loop.host
        self._revocations = RevocationKeeper(event_loop, saved_lists)
        self._reports = KeyReports(event_loop, history)
        self._history = history
        self._use(secrets)

    @property
    def delay_s(self) -> float:
        """How much later than others this daemon can first hear a host."""
        return 2 * LISTEN_S if self.secrets.identity else 0.0

    def reload(self, key_file: Path | None, identity_file: Path | None) -> None:
        """Call on a worker thread, since it reads the files."""
        try:
            if self.secrets.identity and not identity_file:
                raise keys.KeyFileError("only a restart takes away this host's identity_file")
            secrets = load_secrets(key_file, identity_file, self._host.roster.own.name)
        except keys.KeyFileError as error:
            self._event_loop.call(partial(self._handle_unreadable, str(error)))
        else:
            self._event_loop.call(partial(self._replace, secrets))

    async def maintain(self) -> None:
        while True:
            await trio.sleep(_REVIEW_S)
            self._event_loop.call(self._review)

    # On the event loop's thread.

    def in_force(self) -> list[str]:
        """For the audit lines."""
        fingerprints = self._event_loop.stack.sealer.fingerprints
        entries = [f"key {one}" for one in fingerprints]
        entries += [f"first key {one}" for one in fingerprints[:1]]
        if identity := self.secrets.identity:
            entries.append(f"certificate {identity.certificate.serial:x}")
            entries += [f"authority {one.name}" for one in identity.authorities]
        return entries

    def _use(self, secrets: HostSecrets) -> None:
        self.secrets = secrets
        self._event_loop.stack.use_keys(*secrets, self._revocations.saved_lists, boottime())
        self._history.note(self._event_loop.stack.sealer.fingerprints, bool(secrets.identity))
        self._review()

    def _review(self) -> None:
        self._revocations.review()
        self._reports.review()

    def _replace(self, secrets: HostSecrets) -> None:
        if secrets.identity and (refusal := self._revocations.refusal_of(secrets.identity)):
            self._handle_unreadable(refusal)
            return
        self._use(secrets)
        fingerprints = self._event_loop.stack.sealer.fingerprints
        if secrets.identity:
            text = f"using the certificate {secrets.identity.certificate.serial:x}"
        else:
            text = f"sealing with the key {fingerprints.pop(0)}"
        self._host.advisories.clear(_CONDITION)
        text += "".join(f", and taking {one}" for one in fingerprints)
        self._host.advisories.tell("key.reloaded", text)

    def _handle_unreadable(self, problem: str) -> None:
        self._host.advisories.begin_again(
            _CONDITION, "key.failed", f"{problem}. The old keys stay in use"
        )
