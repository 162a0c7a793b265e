"""Judges whether a live source works, and shows that as the object `FEED.<name>`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, Protocol

import odsbus
from odsbus.daemons._tracks.findings import Findings
from odsbus.daemons._tracks.report import TrackReport

PREFIX = "FEED."
RECEIVING = "receiving"
_LAG_STEP_S = 2  # A smaller change is not shown.
_NOTED_LAG_S = 15
_REASONS = {
    "starting": "nothing has come from its source yet",
    "silent": "its source is silent",
    "unusable": "its source sends nothing usable",
    "frozen": "its source sends only old data",
    "disconnected": "its source is disconnected",
    "stopped": "the feed has stopped",
}


class Arrivals(NamedTuple):
    """What a receiver has had since it was last polled, and its clock's time."""

    now: float
    reports: Sequence[TrackReport] = ()
    has_data: bool = False
    is_usable: bool = False  # A new report, or a sign of life from a source with no aircraft.
    is_connected: bool = True
    is_understood: bool = False  # If nothing is usable, that is because it is repeated or late.
    lag_s: float | None = None  # Of the report whose time is furthest from this machine's clock.


class Receiver(Protocol):
    """A live source."""

    findings: Findings

    def poll(self) -> Arrivals: ...
    def finish(self) -> None:
        """Completes the findings."""

    def close(self) -> None: ...


@dataclass(eq=False)
class SourceState:
    """Without a `domain`, changes are only told to the user."""

    url: str
    name: str
    stale_after_s: float
    domain: odsbus.Domain | None
    notify: Callable[[str], object]
    state: str = ""
    _started_at: float | None = None
    _data_at: float = -inf
    _usable_at: float = -inf
    _understood_at: float = -inf
    _since: float = 0.0
    _lag_s: int | None = None
    _worst_lag_s: float = 0.0  # Of the period that ends at `_lag_period_end`.
    _lag_period_end: float = -inf

    @property
    def problem(self) -> str | None:
        """Why the tracks are stale, if they are."""
        return _REASONS.get(self.state)

    def observe(self, arrivals: Arrivals) -> None:
        now = arrivals.now
        if self._started_at is None:
            self._started_at = now
        if arrivals.has_data:
            self._data_at = now
        if arrivals.is_usable:
            self._usable_at = now
        if arrivals.is_understood:
            self._understood_at = now
        is_new_lag = arrivals.lag_s is not None and self._follow_lag(arrivals.lag_s, now)
        recent = now - self.stale_after_s
        if not arrivals.is_connected:
            self._usable_at = self._understood_at = self._data_at = self._started_at = -inf
            state = "disconnected"
        elif self._usable_at > recent:
            state = RECEIVING
        elif self._started_at > recent:
            state = "starting"
        elif self._understood_at > recent:
            state = "frozen"
        else:
            state = "unusable" if self._data_at > recent else "silent"
        if is_new_lag and state == self.state:
            self._publish()
        self.show(state)

    def show(self, state: str) -> None:
        if state == self.state:
            return
        is_back = state == RECEIVING and self.state != "starting"
        if is_back or state in ("silent", "unusable", "frozen"):
            self.notify(f"{self.url}: {state}")
        self.state, self._since = state, round(time.time(), 3)
        self._publish()

    def _follow_lag(self, lag_s: float, now: float) -> bool:
        """A greater lag shows at once, and a smaller one after a period. Returns whether it did."""
        shown = self._lag_s
        self._worst_lag_s = worst = max(self._worst_lag_s, lag_s, key=abs)
        if now >= self._lag_period_end:
            self._worst_lag_s, self._lag_period_end = lag_s, now + self.stale_after_s
        elif shown is not None and abs(worst) <= abs(shown):
            return False
        if shown is not None and abs(worst - shown) < _LAG_STEP_S:
            return False
        self._lag_s = round(worst)
        if abs(self._lag_s) > _NOTED_LAG_S >= abs(shown or 0):
            how = f"{abs(self._lag_s):,} s {'behind' if worst > 0 else 'ahead of'}"
            self.notify(f"{self.url}: reports are up to {how} this machine's clock")
        return True

    def _publish(self) -> None:
        # A purge can delete the object while it is stale, so it is created for each change.
        if self.domain is None:
            return
        attributes: dict[str, object] = {"source": self.url, "state": self.state}
        attributes |= {"since": self._since, "lag_s": self._lag_s}
        try:
            self.domain.create(PREFIX + self.name, attributes, stale=self.problem or False)
        except odsbus.Refused as error:
            self.domain = None
            self.notify(f"the source's state is not shown: {error}")
