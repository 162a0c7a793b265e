"""Creates, updates and expires the `TRACK.` objects that a feed owns."""

from collections import OrderedDict
from contextlib import AbstractContextManager, suppress
from math import inf
from typing import Any

import odsbus
from odsbus.daemons._tracks.report import SILENCE_S, TrackReport
from odsbus.daemons.feed.dry_run import PrintedDomain, PrintedTrack

_ATTRIBUTES = TrackReport._fields[1:]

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
            if track is not None:
                with suppress(odsbus.NotOwner):
                    track.delete()
