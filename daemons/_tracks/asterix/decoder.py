"""Turns ASTERIX data blocks into partial reports, whether they come from a file or live."""

from collections import Counter, deque
from collections.abc import Mapping

from odsbus.daemons._tracks.asterix.identities import TrackIdentities
from odsbus.daemons._tracks.asterix.radar_site import RadarSite
from odsbus.daemons._tracks.asterix.records import (
    CATEGORIES,
    RADAR,
    RADAR_SERVICE,
    BlockParser,
    Record,
)
from odsbus.daemons._tracks.asterix.targets import TARGET_READERS, Target
from odsbus.daemons._tracks.cells import read_position
from odsbus.daemons._tracks.days import DayCounter
from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, counted
from odsbus.daemons._tracks.report import TrackReport, check_row_count

HEADER_BYTES = 3
MAX_WAITING_PLOTS = 20_000

# By SAC/SIC. The key None is for data from one radar.
Radars = Mapping[str | None, RadarSite]


class AsterixDecoder:
    """Collects `reports` for the caller to take, and counts what it leaves out.

    A radar states its position once a turn at most, so its plots wait until that has come.
    """

    def __init__(self, findings: Findings, days: DayCounter, radars: Radars) -> None:
        self.reports: list[TrackReport] = []
        self.skipped_blocks = Counter[int]()
        self.left_out = Counter[str]()
        self.service_messages = 0  # Of radars whose plots can be used.
        self._findings = findings
        self._days = days
        self._parser = BlockParser()
        self._identities = TrackIdentities()
        self._given = dict(radars)
        self._sites: dict[str, RadarSite] = {}
        self._only_radar: str | None = None
        self._not_released: set[str] = set()
        self._waiting: deque[tuple[str, str, Target]] = deque()  # With the radar and the place.

    @property
    def unplaced_radar(self) -> str | None:
        """A radar whose plots wait for its position."""
        return self._waiting[0][0] if self._waiting else None

    def add_blocks(self, place: str, data: bytes, is_surely_asterix: bool) -> None:
        at = 0
        while at < len(data):
            category, size = data[at], int.from_bytes(data[at + 1 : at + HEADER_BYTES])
            if size <= HEADER_BYTES or at + size > len(data):
                # A short Ethernet frame can be padded with zeros.
                if (is_surely_asterix or category in CATEGORIES) and data[at:].strip(b"\0"):
                    self._findings.reject(f"{place}byte {at}", "a block is cut short or damaged")
                return
            if category in CATEGORIES:
                self._add_block(f"{place}byte {at}", category, data[at + HEADER_BYTES : at + size])
            else:
                self.skipped_blocks[category] += 1
            at += size
            check_row_count(len(self.reports))

    def finish(self) -> None:
        """Rejects the plots that still wait, and adds the notes."""
        while self._waiting:
            self._reject_oldest_plot()
        notes = self._findings.notes
        if self.skipped_blocks:
            blocks = counted(self.skipped_blocks.total(), "block")
            notes.append(f"left out {blocks} of {self.skipped_categories()}")
        notes += [f"left out {counted(count, noun)}" for noun, count in self.left_out.items()]
        if stand_ins := len(self._identities.stand_ins):
            notes.append(f"stand-in addresses (f10000 and up) for {counted(stand_ins, 'track')}")

    def skipped_categories(self) -> str:
        return ", ".join(f"CAT{number:03}" for number in sorted(self.skipped_blocks)[:8])

    def _add_block(self, place: str, category: int, data: bytes) -> None:
        with self._findings.reading(place):
            for record in self._parser.parse(category, data):
                with self._findings.reading(place):
                    if category == RADAR_SERVICE:
                        self._add_service_message(record)
                    else:
                        self._add_target(place, category, record)

    def _add_service_message(self, record: Record) -> None:
        radar = record.source
        if (is_inhibited := record.integer("050", "COM", "NOGO")) is not None:
            (self._not_released.add if is_inhibited else self._not_released.discard)(radar)
        position = record.number("120", "LAT"), record.number("120", "LON")
        latitude, longitude = read_position(*position, ".")
        # A radar that was never told its position sends zeros.
        if latitude is not None and longitude is not None and (latitude or longitude):
            self._sites[radar] = RadarSite(latitude, longitude, record.number("120", "HGT") or 0.0)
            waiting, self._waiting = self._waiting, deque()
            for plot in waiting:
                self._place_plot(*plot)
        if radar not in self._not_released and radar != self.unplaced_radar:
            self.service_messages += 1

    def _add_target(self, place: str, category: int, record: Record) -> None:
        target, source = TARGET_READERS[category](record), record.source
        track = f"{record.integer('010')} {target.track_number}"
        if target.has_duplicate_address:  # The track's earlier address must not be used either.
            track += " duplicate"
        address = target.report.icao24
        if category == RADAR and source in self._not_released:
            target.left_out_as = "non-operational report"
        elif category == RADAR and not address and target.track_number is None:
            target.left_out_as = target.left_out_as or "untracked plot"
        if target.left_out_as:
            self.left_out[target.left_out_as] += 1
        else:
            time = self._days.time_of(target.report.time)
            if target.track_number is not None:
                address = self._identities.identify(track, address, time)
            elif not address:
                raise BadRow("it has neither an address nor a track number")
            target.report = target.report._replace(icao24=address, time=time)
            self._place_plot(source, place, target)
        if target.ends_track:
            self._identities.end(track)

    def _place_plot(self, radar: str, place: str, target: Target) -> None:
        if target.polar is None:
            self.reports.append(target.report)
        elif site := self._site_of(radar):
            latitude, longitude = site.locate(*target.polar)
            self.reports.append(target.report._replace(latitude=latitude, longitude=longitude))
        else:
            self._waiting.append((radar, place, target))
            if len(self._waiting) > MAX_WAITING_PLOTS:
                self._reject_oldest_plot()

    def _site_of(self, radar: str) -> RadarSite | None:
        if None not in self._given or radar in self._given:
            return self._given.get(radar) or self._sites.get(radar)
        if self._only_radar not in (None, radar):
            raise SourceError(
                f"it has the radars {self._only_radar} and {radar}, and --radar does not say whose "
                f"position it is. Write --radar {radar}=LAT,LON,HEIGHT for each."
            )
        self._only_radar = radar
        return self._given[None]

    def _reject_oldest_plot(self) -> None:
        radar, place, _ = self._waiting.popleft()
        self._findings.reject(place, position_request(radar))


def position_request(radar: str) -> str:
    return f"radar {radar} has not sent its position: give --radar {radar}=LAT,LON,HEIGHT"
