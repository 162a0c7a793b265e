"""The claims of deleted objects, kept so that an older claim cannot bring one back."""

import itertools

from odsbus._bounded import BoundedDict
from odsbus._protocol.kinds import Claim
from odsbus.daemons.host.settings import Settings


class Tombstones:
    """The claims of deleted objects by key, bounded in number and in age."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._entries = BoundedDict[bytes, tuple[Claim, float, bool]](settings.max_tombstones)

    def __len__(self) -> int:
        return len(self._entries)

    def keys(self) -> list[bytes]:
        return list(self._entries)

    def get(self, key: bytes) -> Claim | None:
        tombstone = self._entries.get(key)
        return tombstone[0] if tombstone else None

    def latest_of(self, incarnation: int, limit: int) -> list[tuple[bytes, Claim]]:
        """The deletions by that incarnation of a daemon, among the last `limit` of all."""
        latest = itertools.islice(reversed(self._entries.items()), limit)
        return [(key, claim) for key, (claim, *_) in latest if claim.incarnation == incarnation]

    def batched(self) -> list[bytes]:
        return [key for key, (_, _, is_batched) in self._entries.items() if is_batched]

    def of_group_batches(self) -> list[tuple[bytes, Claim]]:
        """The deletions in standby groups' batches, the oldest first."""
        entries = self._entries.items()
        return [(key, one) for key, (one, _, is_batched) in entries if is_batched and one.history]

    def add(self, key: bytes, claim: Claim, now: float, is_batched: bool = False) -> None:
        self._entries[key] = (claim, now, is_batched)

    def is_batched(self, key: bytes) -> bool:
        """Whether a batch has deleted the object."""
        return key in self._entries and self._entries[key][2]

    def discard(self, key: bytes) -> None:
        self._entries.pop(key, None)

    def expire(self, now: float) -> None:
        before = now - self._settings.remember_s
        while self._entries and next(iter(self._entries.values()))[1] < before:
            self._entries.popitem(last=False)
