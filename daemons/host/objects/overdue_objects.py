"""Turns an object stale when its owner has not written it within its `expect_every`."""

import heapq
import itertools
from dataclasses import dataclass, field

from odsbus._protocol import kinds
from odsbus.daemons.host.jobs import SLICE_ITEMS
from odsbus.daemons.host.objects.owned_entry import OwnedEntry
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.subsystem_base import Subsystem

_RESOLUTION_S = 0.01


@dataclass(eq=False)
class OverdueObjects(Subsystem):
    """Has a timer for each such object that is not marked stale. A write only notes its time in the
    entry, and a timer that runs out too early is set again."""

    _owners: Owners
    _timers: list[tuple[float, int, OwnedEntry]] = field(default_factory=list)  # A heap.
    _order: "itertools.count[int]" = field(default_factory=itertools.count)

    def start_timer(self, entry: OwnedEntry) -> None:
        if not entry.interval_s or entry.is_timed:
            return
        if len(self._timers) > 2 * len(self._owners.table) + SLICE_ITEMS:
            self._timers = [one for one in self._timers if self._is_current(one[2])]
            heapq.heapify(self._timers)
        entry.is_timed, due_at = True, entry.written_at + entry.interval_s
        heapq.heappush(self._timers, (due_at, next(self._order), entry))
        self._clock.wake(max(due_at, self._clock.now + _RESOLUTION_S))

    def step(self) -> None:
        now = self._clock.now
        for _ in range(SLICE_ITEMS):
            if not self._timers or self._timers[0][0] > now:
                break
            entry = heapq.heappop(self._timers)[2]
            entry.is_timed = False
            if not self._is_current(entry) or entry.marked != kinds.LIVE:
                continue
            if entry.written_at + entry.interval_s > now:
                self.start_timer(entry)
            else:
                self._owners.mark(entry, kinds.MARKED, kinds.OVERDUE)
        if self._timers:
            due_at = self._timers[0][0]
            self._clock.wake(due_at if due_at <= now else max(due_at, now + _RESOLUTION_S))

    def _is_current(self, entry: OwnedEntry) -> bool:
        is_written = entry.writer is not None and not entry.writer.closed
        return is_written and self._owners.table.get(entry.key) is entry
