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
_REASONS = {
    "starting": "nothing has come from its source yet",
    "silent": "its source is silent",
    "unusable": "its source sends nothing usable",
    "disconnected": "its source is disconnected",
    "stopped": "the feed has stopped",
}


class Arrivals(NamedTuple):
    """What a receiver has had since it was last polled, and its clock's time."""

    now: float
    reports: Sequence[TrackReport] = ()
    has_data: bool = False
    is_usable: bool = False  # A report, or a sign of life from a source with no aircraft.
    is_connected: bool = True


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
        recent = now - self.stale_after_s
        if not arrivals.is_connected:
            self._usable_at = self._data_at = self._started_at = -inf
            self.show("disconnected")
        elif self._usable_at > recent:
            self.show(RECEIVING)
        elif self._started_at > recent:
            self.show("starting")
        else:
            self.show("unusable" if self._data_at > recent else "silent")

    def show(self, state: str) -> None:
        # A purge can delete the object while it is stale, so it is created for each change.
        if state == self.state:
            return
        if state in ("silent", "unusable") or (state == RECEIVING and self.state != "starting"):
            self.notify(f"{self.url}: {state}")
        self.state = state
        if self.domain is None:
            return
        attributes = {"source": self.url, "state": state, "since": round(time.time(), 3)}
        try:
            self.domain.create(PREFIX + self.name, attributes, stale=self.problem or False)
        except odsbus.Refused as error:
            self.domain = None
            self.notify(f"the source's state is not shown: {error}")
