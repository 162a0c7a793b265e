"""Replaces the daemon's keys, and reports hosts that use a different key."""

from functools import partial
from pathlib import Path

import trio

from odsbus._clock import boottime
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.key_history import KeyHistory
from odsbus.transports.pgm.control_packets import address_text
from odsbus.transports.security import keys
from odsbus.transports.security.sealing import UnauthenticatedHost

_REVIEW_S = 0.5


class Keyring:
    """Gives the sealer new keys, and turns the senders that it rejects into advisories."""

    def __init__(self, event_loop: EventLoop, history: KeyHistory) -> None:
        self._event_loop = event_loop
        self._sealer, self._advisories = event_loop.sealer, event_loop.host.advisories
        self._heard_at: dict[UnauthenticatedHost, float] = {}
        self._history = history
        history.note(self._sealer.fingerprints)

    def reload(self, key_file: Path) -> None:
        """Call on a worker thread, since it reads the file."""
        try:
            self._event_loop.call(partial(self._replace, keys.load(key_file)))
        except keys.KeyFileError as error:
            self._event_loop.call(partial(self._handle_unreadable, str(error)))

    async def maintain(self) -> None:
        while True:
            await trio.sleep(_REVIEW_S)
            self._event_loop.call(self._review)

    # On the event loop's thread.

    def _replace(self, bus_keys: list[keys.BusKey]) -> None:
        self._sealer.use_keys(bus_keys)
        self._event_loop.host.network["keys"] = self._sealer.fingerprints
        self._history.note(self._sealer.fingerprints)
        first, *others = self._sealer.fingerprints
        text = f"sealing with the key {first}" + "".join(f", and taking {one}" for one in others)
        self._advisories.clear("key file")
        self._advisories.tell("key.reloaded", text)

    def _handle_unreadable(self, problem: str) -> None:
        self._advisories.clear("key file")  # So that each failed attempt is reported.
        self._advisories.begin("key file", "key.failed", f"{problem}. The old keys stay in use")

    def _review(self) -> None:
        now, lease_s = boottime(), self._event_loop.host.settings.lease_s
        is_heard = self._sealer.unauthenticated_hosts  # Since the last review.
        for host in list(is_heard):
            if is_heard[host]:
                self._heard_at[host], is_heard[host] = now, False
            if now - self._heard_at[host] > lease_s:
                del self._heard_at[host], is_heard[host]
                self._advisories.clear(repr(host))
            else:
                text, fields = self._describe(host), {"host": host.name, "key": host.fingerprint}
                self._advisories.begin(repr(host), "key.wrong", text, **fields)

    def _describe(self, host: UnauthenticatedHost) -> str:
        address = address_text(host.address)
        theirs = f"the key {host.fingerprint}" if host.fingerprint else "no key"
        ours = " and ".join(self._sealer.fingerprints) or "none"
        text = f"wrong key: {host.name} at {address} has {theirs}, and this host has {ours}"
        if host.fingerprint in self._history.dropped:
            return f"{text}. This host has dropped that key"
        return text + keys.WRONG_KEY_ADVICE
