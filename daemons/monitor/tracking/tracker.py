"""Keeps the aircraft that have been heard lately, and takes a snapshot of them for each cycle."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from odsbus.daemons._tracks.report import SILENCE_S, TrackReport
from odsbus.daemons.monitor.tracking.aircraft import STALE_S, Aircraft

MAX_AIRCRAFT = 100_000
MISSING_S = 120


class MissingTrack(NamedTuple):
    """An aircraft that has been heard lately, and has no current position. A row of that table."""

    address: str
    callsign: str | None
    squawk: str | None
    heard_time: float
    airborne: bool
    time: float | None
    latitude: float | None
    longitude: float | None
    altitude_ft: float | None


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
    missing: Sequence[MissingTrack] = ()


class Tracker:
    """Routes reports to their aircraft, and drops aircraft that are deleted or silent."""

    def __init__(self) -> None:
        self.refused = 0
        self.stale_on_bus: set[str] = set()  # These are kept however long they stay stale.
        self._aircraft: dict[str, Aircraft] = {}
        self._fresh: set[str] = set()
        self._deleted: dict[str, bool] = {}  # Whether each has left the region.
        self._gone: dict[str, MissingTrack] = {}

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
            self._gone.pop(name, None)
        elif report.time < aircraft.heard:
            return
        self._deleted.pop(name, None)
        self.stale_on_bus.discard(name)
        if aircraft.take(report):
            self._fresh.add(name)

    def remove_attributes(self, name: str, attributes: Collection[str]) -> None:
        if aircraft := self._aircraft.get(name):
            aircraft.remove_attributes(attributes)

    def delete(self, name: str, has_left: bool = False) -> None:
        """An aircraft that has left the region, or was stale on the bus, is not missing."""
        if name in self._aircraft:
            self._deleted.setdefault(name, has_left or name in self.stale_on_bus)
        self.stale_on_bus.discard(name)

    def end_cycle(self, now: float) -> Cycle:
        all_aircraft, stale_on_bus = self._aircraft, self.stale_on_bus
        for name in self._deleted.keys() - self._fresh:  # The last report still gets its cycle.
            self._drop(name)
        stale = {name for name, one in all_aircraft.items() if now - one.time > STALE_S}
        for name in stale - stale_on_bus:
            if now - all_aircraft[name].heard > SILENCE_S:
                self._drop(name)
                stale.remove(name)
        gone = self._gone.items()
        self._gone = {name: one for name, one in gone if now - one.heard_time <= MISSING_S}
        missing = [_missing(name, all_aircraft[name]) for name in sorted(stale - stale_on_bus)]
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
            [*missing, *self._gone.values()],
        )

    def _drop(self, name: str) -> None:
        aircraft = self._aircraft.pop(name)
        if not self._deleted.pop(name, False) and len(self._gone) < MAX_AIRCRAFT:
            self._gone[name] = _missing(name, aircraft)


def _missing(name: str, aircraft: Aircraft) -> MissingTrack:
    airborne, *place = aircraft.last("airborne", "time", "latitude", "longitude", "altitude_ft")
    heard = aircraft.callsign, aircraft.squawk, aircraft.heard
    return MissingTrack(name, *heard, bool(airborne), *place)
