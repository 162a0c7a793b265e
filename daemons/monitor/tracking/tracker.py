"""Keeps the aircraft that have been heard lately, and takes a snapshot of them for each cycle."""

from collections.abc import Collection
from typing import NamedTuple

from odsbus.daemons._tracks.report import SILENCE_S, TrackReport
from odsbus.daemons.monitor.tracking.aircraft import STALE_S, Aircraft

MAX_AIRCRAFT = 100_000


class Cycle(NamedTuple):
    """The state of all aircraft at one time."""

    now: float
    # Those with a position that are not stale. The next two fields are in this order.
    aircraft: list[str]
    callsigns: list[str | None]
    states: bytes
    fresh: Collection[str]  # Those that have reported since the cycle before.
    stale: Collection[str]
    known: Collection[str]
    without_altitude: Collection[str] = ()
    has_stale_on_bus: bool = False  # Some tracks are stale on the bus.


class Tracker:
    """Routes reports to their aircraft, and drops aircraft that are deleted or silent."""

    def __init__(self) -> None:
        self.refused = 0
        self.stale_on_bus: set[str] = set()  # These are kept however long they stay stale.
        self._aircraft: dict[str, Aircraft] = {}
        self._fresh: set[str] = set()
        self._deleted: set[str] = set()

    @property
    def has_changes(self) -> bool:
        return bool(self._fresh or self._deleted)

    def take(self, report: TrackReport) -> None:
        name = report.icao24
        aircraft = self._aircraft.get(name)
        if aircraft is None:
            if len(self._aircraft) >= MAX_AIRCRAFT:
                self.refused += 1
                return
            aircraft = self._aircraft[name] = Aircraft()
        elif report.time < aircraft.heard:
            return
        self._deleted.discard(name)
        self.stale_on_bus.discard(name)
        if aircraft.take(report):
            self._fresh.add(name)

    def remove_attributes(self, name: str, attributes: Collection[str]) -> None:
        if aircraft := self._aircraft.get(name):
            aircraft.remove_attributes(attributes)

    def delete(self, name: str) -> None:
        self.stale_on_bus.discard(name)
        if name in self._aircraft:
            self._deleted.add(name)

    def end_cycle(self, now: float) -> Cycle:
        all_aircraft, stale_on_bus = self._aircraft, self.stale_on_bus
        for name in self._deleted - self._fresh:  # The last report still gets its cycle.
            del all_aircraft[name]
            self._deleted.remove(name)
        stale = {name for name, one in all_aircraft.items() if now - one.time > STALE_S}
        for name in stale - stale_on_bus:
            if now - all_aircraft[name].heard > SILENCE_S:
                del all_aircraft[name]
                stale.remove(name)
                self._deleted.discard(name)
        stale |= stale_on_bus
        live = {name: one for name, one in all_aircraft.items() if name not in stale}
        fresh, self._fresh = self._fresh, set()
        return Cycle(
            now,
            list(live),
            [one.callsign for one in live.values()],
            b"".join([one.state for one in live.values()]),
            fresh,
            stale,
            stale.union(live),
            {name for name, one in live.items() if one.lacks_altitude},
            bool(stale_on_bus),
        )
