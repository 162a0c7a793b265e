"""Replaces the daemon's keys, and reports hosts that use a different key."""

from odsbus.daemons.host.advisories import Advisories
from odsbus.transports.pgm.control import address_text
from odsbus.transports.security.keys import BusKey
from odsbus.transports.security.sealing import Sealer, UnauthenticatedHost


class Keyring:
    """Gives the sealer new keys, and turns the senders that it rejects into advisories."""

    def __init__(self, sealer: Sealer, advisories: Advisories, lease_s: float) -> None:
        self.unauthenticated_hosts: dict[
            UnauthenticatedHost, float
        ] = {}  # When each of the sealer's was last heard.
        self._sealer = sealer
        self._advisories = advisories
        self._lease_s = lease_s

    def replace(self, keys: list[BusKey]) -> None:
        self._sealer.use_keys(keys)
        first, *others = self._sealer.fingerprints
        text = f"sealing with the key {first}" + "".join(f", and taking {one}" for one in others)
        self._advisories.clear("key file")
        self._advisories.tell("key.reloaded", text)

    def handle_unreadable(self, problem: str) -> None:
        self._advisories.clear("key file")  # So that each failed attempt is reported.
        self._advisories.begin("key file", "key.failed", f"{problem}. The old keys stay in use")

    def review(self, now: float) -> None:
        for outsider, heard in list(self._sealer.unauthenticated_hosts.items()):
            if heard:
                (
                    self.unauthenticated_hosts[outsider],
                    self._sealer.unauthenticated_hosts[outsider],
                ) = now, False
            if now - self.unauthenticated_hosts[outsider] > self._lease_s:
                del (
                    self.unauthenticated_hosts[outsider],
                    self._sealer.unauthenticated_hosts[outsider],
                )
                self._advisories.clear(repr(outsider))
            else:
                text = self._describe(outsider)
                self._advisories.begin(repr(outsider), "key.wrong", text, host=outsider.name)

    def _describe(self, outsider: UnauthenticatedHost) -> str:
        address = address_text(outsider.address)
        theirs = f"the key {outsider.fingerprint}" if outsider.fingerprint else "no key"
        ours = " and ".join(self._sealer.fingerprints) or "none"
        return (
            f"wrong key: {outsider.name} at {address} has {theirs}, and this host has {ours}. "
            "Give both the same --key-file, or each bus its own --group"
        )
