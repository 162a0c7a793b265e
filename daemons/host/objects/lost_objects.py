"""Removes the watched objects whose owner's host is out of reach, or no longer has them."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from odsbus._protocol import kinds
from odsbus._protocol.atomic_runs import atomically
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.clients.channel import Backlogs
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.jobs import SLICE_ITEMS, slices
from odsbus.daemons.host.objects.real_publisher import RealPublisher
from odsbus.daemons.host.subsystem_base import Subsystem


@dataclass(eq=False)
class LostObjects(Subsystem):
    """Each method that returns an iterator is a job. An owner's batched objects go together."""

    _backlogs: Backlogs
    _table: dict[bytes, RealPublisher]
    _unreachable: OrderedDict[bytes, float]
    _drop: Callable[[RealPublisher, int], None]

    def purge(self, pattern: bytes, report: Callable[[int], None]) -> Iterator[None]:
        """Purge only the lost objects. The owners' hosts purge the others."""
        count = 0
        for keys in slices(list(self._unreachable)):
            for key in keys:
                entry = self._table[key] if key in self._unreachable else None
                if entry and entry.is_lost and covers(pattern, key):
                    self._drop_together(entry, kinds.PURGED, pattern)
                    count += 1
            yield
        report(count)

    def next_expired(self, now: float) -> bytes | None:
        key, since = next(iter(self._unreachable.items()), (None, now))
        return key if now - since > self._settings.remember_s else None

    def expire(self, now: float) -> Iterator[None]:
        """An object's time starts to run once its host is back without it, or is forgotten."""
        for count in itertools.count(1):
            if (key := self.next_expired(now)) is None:
                return
            source = self._table[key].source
            since = source.since if source.is_up else now
            if source.name and now - since <= self._settings.remember_s:
                self._unreachable[key] = since
                self._unreachable.move_to_end(key)
            else:
                self._drop_together(self._table[key], kinds.EXPIRED)
            if count % SLICE_ITEMS == 0:
                yield

    def give_up(self, source: SourceHost) -> Iterator[None]:
        for entries in slices(list(source.objects.values())):
            for entry in entries:
                if not source.is_up and source.objects.get(entry.key) == entry:
                    self._drop_together(entry, kinds.EXPIRED)
            yield

    def _drop_together(self, entry: RealPublisher, status: int, pattern: bytes = b">") -> None:
        session, others = entry.claim.session, list[RealPublisher]()
        for one in entry.source.objects.values() if entry.is_batched else ():
            is_alike = one.is_batched and one.claim.session == session and one is not entry
            if is_alike and one.key in self._unreachable and covers(pattern, one.key):
                others.append(one)
        with atomically(self._backlogs, entry.is_batched):
            for one in entry, *others:
                self._drop(one, status)
