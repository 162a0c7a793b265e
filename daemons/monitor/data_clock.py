"""Derives data time from the events of a watch on tracks."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from math import inf
from operator import attrgetter
from typing import Any

from odsbus.daemons._tracks.report import NO_REPORT, OLD_POSITION, TrackReport
from odsbus.daemons.monitor.scheduler import CycleScheduler
from odsbus.daemons.monitor.tracking.aircraft import STALE_S
from odsbus.daemons.monitor.tracking.tracker import MAX_AIRCRAFT

PREFIX = "TRACK."
_MAX_JUMP_S = 20
_VOTE_S = 15  # For this long in wall time after its report, a track counts towards the majority.
_LAST_TIME = 1e11
_SQUAWK = re.compile("[0-7]{4}")
_REPORTED = frozenset(TrackReport._fields[2:])

Region = tuple[float, float, float, float]  # West, south, east, north.


def report_of(name: str, attributes: Mapping[str, Any], now: float) -> TrackReport:
    """Attributes of the wrong type or range become None. A missing time becomes `now`."""

    def number(attribute: str, low: float, high: float) -> float | None:
        value = attributes.get(attribute)
        return value if type(value) in (float, int) and low <= value <= high else None  # type: ignore[operator]

    time = number("time", 0, _LAST_TIME)
    callsign, flag = attributes.get("callsign"), attributes.get("on_ground")
    squawk = attributes.get("squawk")
    return TrackReport(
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
        squawk if type(squawk) is str and _SQUAWK.fullmatch(squawk) else None,
        number("gnss_altitude_ft", -1e6, 1e6),
    )


def is_in_doubt(stale_reason: str | None) -> bool:
    """Whether a stale track may have later reports that have not arrived. If the aircraft itself is
    silent, the tracker judges its age as it does for a file, and so finds lost tracks."""
    return stale_reason not in (NO_REPORT, OLD_POSITION)


def is_within(report: TrackReport, region: Region | None) -> bool:
    if region is None:
        return True
    if report.latitude is None or report.longitude is None:
        return False
    west, south, east, north = region
    width = east - west if east >= west else east - west + 360
    return south <= report.latitude <= north and (report.longitude - west) % 360 <= width


class DataClock:
    """Passes reports to the scheduler, and advances its time.

    A report whose time is far from the others' is held in `outliers`. Data time jumps only once the
    outliers are the majority, so that one wrong clock cannot move it. `wall` is real time: this
    host's, or that at which an event was recorded.
    """

    def __init__(self, scheduler: CycleScheduler, region: Region | None) -> None:
        self.stale: set[str] = set()
        self.outliers: OrderedDict[str, tuple[float, TrackReport]] = OrderedDict()
        self._scheduler, self._region = scheduler, region
        self._heard: OrderedDict[str, float] = OrderedDict()
        self._times: dict[str, float] = {}
        self._absent: dict[str, frozenset[str]] = {}  # The attributes that a track does not have.
        self._newest = self._newest_at = -inf
        # While not in sync, reports wait here, since a snapshot is not in time order.
        self._unsynced: dict[str, TrackReport] | None = {}

    def report(
        self, name: str, attributes: Mapping[str, Any], wall: float, stale: bool = False
    ) -> None:
        report = report_of(name, attributes, wall)
        if stale:
            self.mark_stale(name)
        elif not is_within(report, self._region):
            self.delete(name, has_left=report.latitude is not None)
        elif removed := self._newly_absent(name, attributes):
            with self._scheduler.in_one_cycle():
                self._scheduler.change(lambda tracker: tracker.remove_attributes(name, removed))
                self._report_live(report, wall)
        else:
            self._report_live(report, wall)

    def mark_stale(self, name: str) -> None:
        self._forget(name)
        self.stale.add(name)
        self._scheduler.change(lambda tracker: tracker.stale_on_bus.add(name))

    def delete(self, name: str, has_left: bool = False) -> None:
        self._forget(name)
        self.stale.discard(name)
        self._times.pop(name, None)
        self._absent.pop(name, None)
        self._scheduler.change(lambda tracker: tracker.delete(name, has_left))

    def lose_sync(self) -> None:
        """Stops data time until `gain_sync`, so that no alert is raised or cleared."""
        self._unsynced = self._unsynced or {}

    def gain_sync(self, wall: float) -> None:
        reports = sorted((self._unsynced or {}).values(), key=attrgetter("time"))
        self._unsynced = None
        if not reports:
            return
        middle = reports[len(reports) // 2].time
        newest = max(one.time for one in reports if one.time <= middle + STALE_S + _MAX_JUMP_S)
        self._jump_to(newest, wall)
        for report in reports:
            self._take(report, wall)

    def tick(self, wall: float) -> None:
        """Advances data time by wall time if no reports are arriving."""
        scheduler = self._scheduler
        self._expire_votes(wall)
        if self._unsynced is not None:
            return
        # Time must pass even without tracks, for other rules and to purge leftover alerts.
        if self._newest == -inf:
            self._jump_to(wall, wall)
        if wall - self._newest_at >= scheduler.cycle_s:
            if scheduler.tracker.has_changes:
                scheduler.end_cycle()
            if not self._heard or wall - self._newest_at > _VOTE_S:
                scheduler.advance(self._newest + wall - self._newest_at)

    @property
    def _earliest(self) -> float:
        """A report from before this time was already stale in the last cycle."""
        return self._scheduler.next - self._scheduler.cycle_s - STALE_S

    def _newly_absent(self, name: str, attributes: Mapping[str, Any]) -> frozenset[str]:
        """An attribute that is None is only unknown in this report. One that is absent is gone."""
        before = self._absent.pop(name, frozenset())
        if attributes.keys() >= _REPORTED:
            return frozenset()
        absent = _REPORTED.difference(attributes)
        if len(self._absent) < MAX_AIRCRAFT:
            self._absent[name] = absent
        return absent - before

    def _report_live(self, report: TrackReport, wall: float) -> None:
        name, scheduler = report.icao24, self._scheduler
        self.stale.discard(name)
        is_repeat = self._times.get(name) == report.time
        if name in self._times or len(self._times) < MAX_AIRCRAFT:
            self._times[name] = report.time
        if self._unsynced is None and is_repeat:  # Some other attribute has changed.
            scheduler.change(lambda tracker: tracker.stale_on_bus.discard(name))
            if report.time <= scheduler.next and name in self._heard:
                scheduler.take(report)
        elif self._unsynced is None:
            self._take(report, wall)
        elif len(self._unsynced) < MAX_AIRCRAFT:
            self._unsynced[name] = report

    def _take(self, report: TrackReport, wall: float) -> None:
        name, scheduler = report.icao24, self._scheduler
        if self._earliest <= report.time <= max(scheduler.next, self._newest + _MAX_JUMP_S):
            if report.time > self._newest:
                self._newest, self._newest_at = report.time, wall
            self._heard[name] = wall
            self._heard.move_to_end(name)
            self.outliers.pop(name, None)
            scheduler.take(report)
            return
        self._forget(name)
        if len(self.outliers) < MAX_AIRCRAFT:
            self.outliers[name] = wall, report
        self._expire_votes(wall)
        if len(self.outliers) > len(self._heard):
            reports = sorted((one for _, one in self.outliers.values()), key=attrgetter("time"))
            middle = reports[len(reports) // 2].time
            agreeing = [one for one in reports if abs(one.time - middle) <= _MAX_JUMP_S]
            self.outliers.clear()
            self._heard.clear()
            self._jump_to(agreeing[0].time, wall)
            for one in agreeing:
                self._take(one, wall)

    def _jump_to(self, time: float, wall: float) -> None:
        if time < self._earliest:
            self._scheduler.restart()
        self._scheduler.advance(time)
        self._newest, self._newest_at = time, wall

    def _forget(self, name: str) -> None:
        self._heard.pop(name, None)
        self.outliers.pop(name, None)
        if self._unsynced:
            self._unsynced.pop(name, None)

    def _expire_votes(self, wall: float) -> None:
        while self._heard and next(iter(self._heard.values())) < wall - _VOTE_S:
            self._heard.popitem(last=False)
        while self.outliers and next(iter(self.outliers.values()))[0] < wall - _VOTE_S:
            self.outliers.popitem(last=False)
