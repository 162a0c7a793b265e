"""Creates, updates and expires the `TRACK.` objects that a feed owns."""

from collections import OrderedDict
from contextlib import AbstractContextManager, suppress
from math import inf
from typing import Any

import odsbus
from odsbus.daemons._tracks.report import OLD_POSITION, SILENCE_S, TrackReport
from odsbus.daemons.feed.dry_run import PrintedDomain, PrintedTrack

_ATTRIBUTES = TrackReport._fields[1:]
# An aircraft in flight whose position stays the same for longer is no longer where it is shown.
_MAX_POSITION_AGE_S = 30
_FLYING_KT = 50

OwnedTrack = odsbus.OwnedObject | PrintedTrack
TrackDomain = odsbus.Domain | PrintedDomain


class TrackPublisher(AbstractContextManager["TrackPublisher"]):
    """Owns an object for each aircraft heard lately. Leaving the `with` block deletes them all.

    `now` is in seconds of data time, and never goes back.
    """

    def __init__(self, domain: TrackDomain, has_times: bool = True) -> None:
        self._domain = domain
        self._has_times = has_times
        # By address, least recently heard first. A track that another owner took stays as None,
        # so that two feeds do not take it from each other in turn.
        self._heard: OrderedDict[str, tuple[float, OwnedTrack | None]] = OrderedDict()
        self._live: OrderedDict[str, float] = OrderedDict()  # Those that are not marked stale.
        self._placed: dict[str, TrackReport] = {}  # The first report with each one's position.
        self.published = 0
        self.created = 0
        self.left_to_others = 0

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        try:
            self.expire(inf)
        except (odsbus.Error, OSError):
            # The first failure is the one to report.
            if error is None:
                raise

    def publish(self, report: TrackReport, now: float) -> None:
        attributes = dict(zip(_ATTRIBUTES, report[1:], strict=True))
        if not self._has_times:
            attributes["time"] = None
        elif self._has_old_position(report) and self._update_as_stale(report, attributes, now):
            return
        track: OwnedTrack | None
        if known := self._heard.get(report.icao24):
            track = known[1]
            try:
                if track is not None:
                    track.update(attributes)
            except odsbus.NotOwner:
                # A stale track can have been purged, and then nobody else shows the aircraft.
                track = None if report.icao24 in self._live else self._create(report, attributes)
            self._heard.move_to_end(report.icao24)
        else:
            track = self._create(report, attributes)
        self._heard[report.icao24] = now, track
        self._live[report.icao24] = now
        self._live.move_to_end(report.icao24)
        if track is None:
            self.left_to_others += 1
        else:
            self.published += 1

    def _has_old_position(self, report: TrackReport) -> bool:
        """OpenSky repeats the last position for minutes, and so does a partial message."""
        first = self._placed.get(report.icao24)
        is_flying = not report.on_ground and (report.groundspeed_kt or 0) >= _FLYING_KT
        if first and is_flying and report.latitude is not None:
            is_same = (report.latitude, report.longitude) == (first.latitude, first.longitude)
            if is_same and report.time >= first.time:
                return report.time - first.time > _MAX_POSITION_AGE_S
        self._placed[report.icao24] = report
        return False

    def _update_as_stale(self, report: TrackReport, attributes: dict[str, Any], now: float) -> bool:
        """Returns False if the track is already left to another publisher."""
        if (track := self._heard[report.icao24][1]) is None:
            return False
        try:
            track.update(attributes, stale=OLD_POSITION)
            self.published += 1
        except odsbus.NotOwner:  # An old position is no reason to take the track back.
            self.left_to_others += 1
        self._heard[report.icao24] = now, track
        self._heard.move_to_end(report.icao24)
        self._live.pop(report.icao24, None)
        return True

    def _create(self, report: TrackReport, attributes: dict[str, Any]) -> OwnedTrack:
        track = self._domain.create(f"TRACK.{report.icao24}", attributes)
        self.created += 1
        return track

    def mark_stale(self, heard_until: float, reason: str) -> None:
        """Marks the tracks that have had no later report. The next report makes a track live."""
        while self._live and next(iter(self._live.values())) <= heard_until:
            address, _ = self._live.popitem(last=False)
            if (track := self._heard[address][1]) is not None:
                try:
                    track.mark_stale(reason)
                except odsbus.NotOwner:
                    self._heard[address] = self._heard[address][0], None

    def next_expiry(self) -> float:
        for heard, _ in self._heard.values():
            return heard + SILENCE_S
        return inf

    def expire(self, now: float) -> None:
        """Deletes the tracks that have had no report for SILENCE_S at `now`."""
        while self._heard and self.next_expiry() <= now:
            address, (_, track) = self._heard.popitem(last=False)
            self._live.pop(address, None)
            self._placed.pop(address, None)
            if track is not None:
                with suppress(odsbus.NotOwner):
                    track.delete()
