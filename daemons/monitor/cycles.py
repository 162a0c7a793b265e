"""Cuts the cycles as data time passes, and has the engine evaluate them in batches."""

from collections.abc import Callable
from math import ceil, inf

from odsbus.daemons._tracks.report import Report
from odsbus.daemons.monitor.engine import Engine, Result
from odsbus.daemons.monitor.tracker import Cycle, Tracker


class Cycles:
    """They fall on the multiples of `cycle_s`. Each has the reports up to its own time."""

    def __init__(self, engine: Engine, cycle_s: float, handle: Callable[[Result], None]) -> None:
        self.tracker = Tracker()
        self.cycle_s = cycle_s
        self.next = -inf
        self._engine, self._handle = engine, handle
        self._waiting: list[Cycle] = []
        self._tracks = 0
        self._busy_at = -inf

    def take(self, report: Report) -> None:
        if report.time > self.next:
            self.advance(report.time)
        self.tracker.take(report)

    def advance(self, time: float) -> None:
        """Cuts those before that time."""
        while self.next < time:
            if self.next == -inf or self.next - self._busy_at > self._engine.memory_s:
                self.next = self._busy_at = self._on_grid(ceil(time / self.cycle_s))
                break
            self.cut()

    def cut(self) -> None:
        cycle = self.tracker.cut(self.next)
        if cycle.aircraft:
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
        doubted, self.tracker, self.next = self.tracker.doubted, Tracker(), -inf
        self.tracker.doubted = doubted
        self._handle(Result(self._engine.restart()))

    def _on_grid(self, number: int) -> float:
        time = round(number * self.cycle_s, 6)
        return int(time) if time == int(time) else time
