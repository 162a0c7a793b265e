"""The claims of deleted objects, kept so that an older claim cannot bring one back."""

import itertools
from collections import OrderedDict

from odsbus._protocol.kinds import Claim
from odsbus.daemons.host.settings import Settings


class Tombstones:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._graves: OrderedDict[bytes, tuple[Claim, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._graves)

    def keys(self) -> list[bytes]:
        return list(self._graves)

    def get(self, key: bytes) -> Claim | None:
        grave = self._graves.get(key)
        return grave[0] if grave else None

    def latest_of(self, incarnation: int, limit: int) -> list[tuple[bytes, Claim]]:
        """The deletions by that run of a daemon, among the last `limit` of all."""
        latest = itertools.islice(reversed(self._graves.items()), limit)
        return [(key, claim) for key, (claim, _) in latest if claim.incarnation == incarnation]

    def add(self, key: bytes, claim: Claim, now: float) -> None:
        self._graves[key] = (claim, now)
        self._graves.move_to_end(key)
        if len(self._graves) > self._settings.max_tombstones:
            self._graves.popitem(last=False)

    def discard(self, key: bytes) -> None:
        self._graves.pop(key, None)

    def expire(self, now: float) -> None:
        before = now - self._settings.remember_s
        while self._graves and next(iter(self._graves.values()))[1] < before:
            self._graves.popitem(last=False)
