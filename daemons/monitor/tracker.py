"""Keeps the aircraft that have been heard lately, and cuts the cycles out of them."""

from collections.abc import Collection
from typing import NamedTuple

from odsbus.daemons._tracks.report import SILENCE_S, Report
from odsbus.daemons.monitor.aircraft import STALE_S, Aircraft

MAX_AIRCRAFT = 100_000


class Cycle(NamedTuple):
    now: float
    aircraft: list[str]  # Those with a position that are not stale, as the next two fields.
    callsigns: list[str | None]
    states: bytes
    fresh: Collection[str]  # Those that have reported since the cycle before.
    stale: Collection[str]
    known: Collection[str]
    without_altitude: Collection[str] = ()
    has_doubt: bool = False  # Some are stale on the bus.


class Tracker:
    def __init__(self) -> None:
        self.refused = 0
        self.doubted: set[str] = set()  # Stale on the bus. They are kept however long that lasts.
        self._aircraft: dict[str, Aircraft] = {}
        self._fresh: set[str] = set()
        self._deleted: set[str] = set()

    @property
    def has_news(self) -> bool:
        return bool(self._fresh or self._deleted)

    def take(self, report: Report) -> None:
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
        self.doubted.discard(name)
        if aircraft.take(report):
            self._fresh.add(name)

    def delete(self, name: str) -> None:
        self.doubted.discard(name)
        if name in self._aircraft:
            self._deleted.add(name)

    def cut(self, now: float) -> Cycle:
        everyone, doubted = self._aircraft, self.doubted
        for name in self._deleted - self._fresh:  # The last report still gets its cycle.
            del everyone[name]
            self._deleted.remove(name)
        stale = {name for name, one in everyone.items() if now - one.time > STALE_S}
        for name in [one for one in stale - doubted if now - everyone[one].heard > SILENCE_S]:
            del everyone[name]
            stale.remove(name)
            self._deleted.discard(name)
        stale |= doubted
        live = {name: one for name, one in everyone.items() if name not in stale}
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
            bool(doubted),
        )
