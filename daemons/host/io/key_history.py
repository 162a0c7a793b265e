"""Remembers which keys this host has had, to tell a host that was shut out from a new one."""

from odsbus.daemons.host.core import Host

_MAX_REMEMBERED = 64


class KeyHistory:
    """Keeps the fingerprints in the state folder, and `dropped_keys` in the host's status."""

    def __init__(self, host: Host, saved: list[str]) -> None:
        self.dropped: list[str] = []
        self._host = host
        self._held = list(saved)  # The oldest first.

    def note(self, fingerprints: list[str], has_identity: bool) -> None:
        """These are the host's keys from now on."""
        for new in [one for one in fingerprints if one not in self._held]:
            self._held.append(new)
            self._host.disk.write("key_held", new)
        # A host that is started without its key file has shut nobody out.
        is_sealed = has_identity or bool(fingerprints)
        self.dropped = [one for one in self._held if is_sealed and one not in fingerprints]
        while len(self.dropped) > _MAX_REMEMBERED:
            self._held.remove(oldest := self.dropped.pop(0))
            self._host.disk.write("forget_key", oldest)
        self._host.network["dropped_keys"] = self.dropped
