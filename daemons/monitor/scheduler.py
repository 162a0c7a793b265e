"""Divides data time into cycles, and has the engine evaluate them in batches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil, inf

from odsbus.daemons._tracks.report import TrackReport
from odsbus.daemons._tracks.times import int_if_whole
from odsbus.daemons.monitor.evaluation.engine import BatchResult, RuleEngine
from odsbus.daemons.monitor.tracking.tracker import Cycle, Tracker


class CycleScheduler:
    """Ends a cycle at each multiple of `cycle_s`, with the reports up to that time.

    Ended cycles wait until the batch is full or `flush` is called. `handle` gets the results.
    """

    def __init__(
        self, engine: RuleEngine, cycle_s: float, handle: Callable[[BatchResult], None]
    ) -> None:
        self.tracker = Tracker()
        self.cycle_s = cycle_s
        self.next = -inf
        self._engine, self._handle = engine, handle
        self._waiting: list[Cycle] = []
        self._tracks = 0
        self._busy_at = -inf
        self._deferred: list[Callable[[Tracker], object]] | None = None

    def take(self, report: TrackReport) -> None:
        if report.time > self.next:
            self.advance(report.time)
        if self._deferred is None:
            self.tracker.take(report)
        else:
            self._deferred.append(lambda tracker: tracker.take(report))

    def change(self, apply: Callable[[Tracker], object]) -> None:
        """Changes the tracker, without advancing the time."""
        if self._deferred is None:
            apply(self.tracker)
        else:
            self._deferred.append(apply)

    @contextmanager
    def in_one_cycle(self) -> Iterator[None]:
        """The block's changes reach the tracker at its end, so each cycle has all or none."""
        if self._deferred is not None:
            yield
            return
        deferred = self._deferred = list[Callable[[Tracker], object]]()
        try:
            yield
        finally:
            self._deferred = None
        for apply in deferred:
            apply(self.tracker)

    def advance(self, time: float) -> None:
        """Ends the cycles before `time`. After a long time without tracks, it skips ahead."""
        while self.next < time:
            if self.next == -inf or self.next - self._busy_at > self._engine.memory_s:
                self.next = self._busy_at = self._on_grid(ceil(time / self.cycle_s))
                break
            self.end_cycle()

    def end_cycle(self) -> None:
        cycle = self.tracker.end_cycle(self.next)
        if cycle.aircraft or cycle.missing:
            self._busy_at = self.next
        self.next = self._on_grid(round(self.next / self.cycle_s) + 1)
        self._waiting.append(cycle)
        self._tracks += len(cycle.known)
        if not self._engine.has_room(len(self._waiting), self._tracks):
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            waiting, self._waiting, self._tracks = self._waiting, [], 0
            self._handle(self._engine.evaluate(waiting))

    def restart(self) -> None:
        self.flush()
        stale_on_bus, self.tracker, self.next = self.tracker.stale_on_bus, Tracker(), -inf
        self.tracker.stale_on_bus = stale_on_bus
        self._handle(BatchResult(self._engine.restart()))

    def _on_grid(self, number: int) -> float:
        return int_if_whole(round(number * self.cycle_s, 6))
