"""Replaces the daemon's keys, and reports hosts that use a different key."""

from odsbus.daemons.host.advisories import Advisories
from odsbus.transports.pgm.control import address_text
from odsbus.transports.security.keys import WRONG_KEY_ADVICE, BusKey
from odsbus.transports.security.sealing import Sealer, UnauthenticatedHost


class Keyring:
    """Gives the sealer new keys, and turns the senders that it rejects into advisories."""

    def __init__(self, sealer: Sealer, advisories: Advisories, lease_s: float) -> None:
        self._heard_at: dict[UnauthenticatedHost, float] = {}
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
        is_heard = self._sealer.unauthenticated_hosts  # Since the last review.
        for host in list(is_heard):
            if is_heard[host]:
                self._heard_at[host], is_heard[host] = now, False
            if now - self._heard_at[host] > self._lease_s:
                del self._heard_at[host], is_heard[host]
                self._advisories.clear(repr(host))
            else:
                text = self._describe(host)
                self._advisories.begin(repr(host), "key.wrong", text, host=host.name)

    def _describe(self, host: UnauthenticatedHost) -> str:
        address = address_text(host.address)
        theirs = f"the key {host.fingerprint}" if host.fingerprint else "no key"
        ours = " and ".join(self._sealer.fingerprints) or "none"
        return (
            f"wrong key: {host.name} at {address} has {theirs}, and this host has {ours}"
            + WRONG_KEY_ADVICE
        )
