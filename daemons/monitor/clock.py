"""Tells data time from the events of a watch on tracks. No single wrong clock can move it."""

from collections import OrderedDict
from collections.abc import Mapping
from math import inf
from operator import attrgetter
from typing import Any

from odsbus.daemons._tracks.report import Report
from odsbus.daemons.monitor.aircraft import STALE_S
from odsbus.daemons.monitor.cycles import Cycles
from odsbus.daemons.monitor.tracker import MAX_AIRCRAFT

PREFIX = "TRACK."
_MAX_LEAP_S = 20
_VOTE_S = 15  # Of real time. So long after its report, a track has a say in what the time is.
_LAST_TIME = 1e11

Region = tuple[float, float, float, float]  # West, south, east, north.


def report_of(name: str, attributes: Mapping[str, Any], now: float) -> Report:
    """Whatever is not of the right type or range is unknown. `now` stands in for a time."""

    def number(attribute: str, low: float, high: float) -> float | None:
        value = attributes.get(attribute)
        return value if type(value) in (float, int) and low <= value <= high else None  # type: ignore[operator]

    time, callsign, flag = (
        number("time", 0, _LAST_TIME),
        attributes.get("callsign"),
        attributes.get("on_ground"),
    )
    return Report(
        name,
        now if time is None else time,
        callsign.strip()[:32] if type(callsign) is str else None,
        number("latitude", -90, 90),
        number("longitude", -180, 180),
        number("altitude_ft", -1e6, 1e6),
        number("groundspeed_kt", -1e6, 1e6),
        number("track_deg", -1e6, 1e6),
        number("vertical_rate_fpm", -1e6, 1e6),
        flag if type(flag) is bool else None,
    )


def is_within(report: Report, region: Region | None) -> bool:
    if region is None:
        return True
    if report.latitude is None or report.longitude is None:
        return False
    west, south, east, north = region
    width = east - west if east >= west else east - west + 360
    return south <= report.latitude <= north and (report.longitude - west) % 360 <= width


class Clock:
    """`wall` is real time: that of this host, or that at which an event was recorded."""

    def __init__(self, cycles: Cycles, region: Region | None) -> None:
        self.stale: set[str] = set()
        self.astray: OrderedDict[str, tuple[float, Report]] = OrderedDict()
        self._cycles, self._region = cycles, region
        self._heard: OrderedDict[str, float] = OrderedDict()
        self._times: dict[str, float] = {}
        self._newest = self._newest_at = -inf
        self._early: dict[str, Report] | None = {}  # The initial state comes in no order.

    def report(
        self, name: str, attributes: Mapping[str, Any], wall: float, stale: bool = False
    ) -> None:
        report = report_of(name, attributes, wall)
        if stale:
            self.doubt(name)
        elif not is_within(report, self._region):
            self.delete(name)
        else:
            self.stale.discard(name)
            is_repeat = self._times.get(name) == report.time
            if name in self._times or len(self._times) < MAX_AIRCRAFT:
                self._times[name] = report.time
            if self._early is None and is_repeat:  # Some other attribute has changed.
                self._cycles.tracker.doubted.discard(name)
                if report.time <= self._cycles.next and name in self._heard:
                    self._cycles.tracker.take(report)
            elif self._early is None:
                self._take(report, wall)
            elif len(self._early) < MAX_AIRCRAFT:
                self._early[name] = report

    def doubt(self, name: str) -> None:
        self._forget(name)
        self.stale.add(name)
        self._cycles.tracker.doubted.add(name)

    def delete(self, name: str) -> None:
        self._forget(name)
        self.stale.discard(name)
        self._times.pop(name, None)
        self._cycles.tracker.delete(name)

    def lose_sync(self) -> None:
        """No time passes, and so nothing is raised or cleared, until `gain_sync`."""
        self._early = self._early or {}

    def gain_sync(self, wall: float) -> None:
        reports, self._early = sorted((self._early or {}).values(), key=attrgetter("time")), None
        if not reports:
            return
        middle = reports[len(reports) // 2].time
        newest = max(one.time for one in reports if one.time <= middle + STALE_S + _MAX_LEAP_S)
        self._leap(newest, wall)
        for report in reports:
            self._take(report, wall)

    def tick(self, wall: float) -> None:
        """Moves on when no report does."""
        cycles = self._cycles
        self._expire_votes(wall)
        if self._early is not None:
            return
        if self._newest == -inf:  # Rules need not be about tracks, and leftovers must go.
            self._leap(wall, wall)
        if wall - self._newest_at >= cycles.cycle_s:
            if cycles.tracker.has_news:
                cycles.cut()
            if not self._heard or wall - self._newest_at > _VOTE_S:
                cycles.advance(self._newest + wall - self._newest_at)

    def _take(self, report: Report, wall: float) -> None:
        name, cycles = report.icao24, self._cycles
        if (
            cycles.next - cycles.cycle_s - STALE_S
            <= report.time
            <= max(cycles.next, self._newest + _MAX_LEAP_S)
        ):
            if report.time > self._newest:
                self._newest, self._newest_at = report.time, wall
            self._heard[name] = wall
            self._heard.move_to_end(name)
            self.astray.pop(name, None)
            cycles.take(report)
            return
        self._forget(name)
        if len(self.astray) < MAX_AIRCRAFT:
            self.astray[name] = wall, report
        self._expire_votes(wall)
        if len(self.astray) > len(self._heard):
            reports = sorted((one for _, one in self.astray.values()), key=attrgetter("time"))
            middle = reports[len(reports) // 2].time
            agreeing = [one for one in reports if abs(one.time - middle) <= _MAX_LEAP_S]
            self.astray.clear()
            self._heard.clear()
            self._leap(agreeing[0].time, wall)
            for one in agreeing:
                self._take(one, wall)

    def _leap(self, time: float, wall: float) -> None:
        cycles = self._cycles
        if time < cycles.next - cycles.cycle_s - STALE_S:
            cycles.restart()
        cycles.advance(time)
        self._newest, self._newest_at = time, wall

    def _forget(self, name: str) -> None:
        self._heard.pop(name, None)
        self.astray.pop(name, None)
        if self._early:
            self._early.pop(name, None)

    def _expire_votes(self, wall: float) -> None:
        while self._heard and next(iter(self._heard.values())) < wall - _VOTE_S:
            self._heard.popitem(last=False)
        while self.astray and next(iter(self.astray.values()))[0] < wall - _VOTE_S:
            self.astray.popitem(last=False)
