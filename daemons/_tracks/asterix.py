"""ASTERIX CAT021 (ADS-B reports) and CAT062 (system tracks), as data blocks or in a capture."""

import io
import math
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from odsbus._extras import needs_extra
from odsbus.daemons._tracks.addresses import StandInAddresses
from odsbus.daemons._tracks.cells import read_callsign, read_position
from odsbus.daemons._tracks.column_layouts import METRES_PER_NAUTICAL_MILE
from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, counted
from odsbus.daemons._tracks.report import TrackFile, TrackReport, check_row_count
from odsbus.daemons._tracks.sbs import MessageMerger
from odsbus.daemons._tracks.times import int_if_whole
from odsbus.transports.udp.captured_frames import LINKS, datagram_in
from odsbus.transports.udp.pcap import CaptureError, is_capture, read_frames

_ADS_B, _SYSTEM_TRACKS = 21, 62
_DAY_S = 86_400
_HEADER_BYTES = 3
_USUAL_BLOCK_BYTES = 8192  # Any two characters of text, read as a length, exceed this.


def is_asterix(head: bytes) -> bool:
    """ASTERIX has no magic number, so this checks that each block's length leads to the next."""
    categories, at = [], 0
    while at + _HEADER_BYTES < len(head):
        size = int.from_bytes(head[at + 1 : at + _HEADER_BYTES])
        # A record's first byte is never zero, whereas UTF-16 text has a zero there.
        if not (_HEADER_BYTES < size < _USUAL_BLOCK_BYTES and head[at + _HEADER_BYTES]):
            break
        if at + size <= len(head):
            categories.append(head[at])
        at += size
    is_supported = not {_ADS_B, _SYSTEM_TRACKS}.isdisjoint(categories[:1])
    return is_capture(head) or len(categories) > 3 or (is_supported and b"\0" in head)


def read_asterix(stream: io.BufferedReader, findings: Findings) -> TrackFile:
    has_dates = is_capture(stream.peek(4))
    decoder = _BlockDecoder(findings)
    try:
        for place, time, data in _datagrams(stream) if has_dates else [("", None, stream.read())]:
            decoder.add_blocks(place, time, data)
    except CaptureError as error:
        findings.reject("the capture", error)
    others = ", ".join(f"CAT{number:03}" for number in sorted(decoder.skipped_blocks)[:8])
    if not (decoder.reports or findings.unusable or decoder.simulated):
        raise SourceError(
            f"it has {f'only {others}' if others else 'no ASTERIX'}. Give CAT021 or CAT062: other "
            "categories do not place an aircraft on the globe."
        )
    notes = [
        others and f"left out {counted(decoder.skipped_blocks.total(), 'block')} of {others}",
        decoder.simulated and f"left out {counted(decoder.simulated, 'simulated or test report')}",
        decoder.stand_ins
        and f"stand-in addresses (f10000 and up) for {counted(len(decoder.stand_ins), 'track')}",
        not has_dates and "ASTERIX has no dates, so the times start on 1970-01-01",
    ]
    findings.notes += [note for note in notes if isinstance(note, str) and note]
    merger, reports = MessageMerger(), sorted(decoder.reports, key=attrgetter("time"))
    return TrackFile("ASTERIX", [merger.merge(one, one.time) for one in reports], findings)


def _datagrams(stream: io.BufferedReader) -> Iterator[tuple[str, float | None, bytes]]:
    for number, frame in enumerate(read_frames(stream), 1):
        if frame.link in LINKS and (datagram := datagram_in(frame.link, frame.data)):
            yield f"frame {number}, ", frame.time, datagram.data


class _BlockDecoder:
    """Decodes data blocks into `reports`, and counts the blocks and records that it skips."""

    def __init__(self, findings: Findings) -> None:
        with needs_extra("asterix", "reading ASTERIX", SourceError):
            from asterix import base, generated
        self.reports: list[TrackReport] = []
        self.skipped_blocks = Counter[int]()
        self.simulated = 0
        self.stand_ins = StandInAddresses()
        self._findings = findings
        self._bits = base.Bits.from_bytes
        # Later editions only add to the earlier ones of the same major number.
        self._editions: dict[int, Any] = {
            _ADS_B: generated.Cat_021_2_7,
            _SYSTEM_TRACKS: generated.Cat_062_1_20,
        }
        # Within half a day of the next report's time, which has no date of its own.
        self._reference_time = 0.0

    def add_blocks(self, place: str, captured_at: float | None, data: bytes) -> None:
        if captured_at is not None:
            self._reference_time = captured_at
        at = 0
        while at < len(data):
            category, size = data[at], int.from_bytes(data[at + 1 : at + _HEADER_BYTES])
            if size <= _HEADER_BYTES or at + size > len(data):
                # Otherwise the datagram is not ASTERIX.
                if category in self._editions or not place:
                    self._findings.reject(f"{place}byte {at}", "a block is cut short or damaged")
                return
            if category in self._editions:
                self._add_block(f"{place}byte {at}", category, data[at + _HEADER_BYTES : at + size])
            else:
                self.skipped_blocks[category] += 1
            at += size
            check_row_count(len(self.reports))

    def _add_block(self, place: str, category: int, data: bytes) -> None:
        try:
            records = self._editions[category].cv_uap.parse(self._bits(data))
        except (AssertionError, IndexError, RecursionError) as error:
            records = ValueError(error)
        if isinstance(records, ValueError):
            edition = "2" if category == _ADS_B else "1"
            return self._findings.reject(place, f"it is not CAT{category:03} of edition {edition}")
        report_of = self._ads_b if category == _ADS_B else self._system_track
        for record in records:
            with self._findings.reading(place):
                if report := report_of(_RecordItems(record)):
                    self.reports.append(report)
                else:
                    self.simulated += 1
        return None

    def _ads_b(self, items: "_RecordItems") -> TrackReport | None:
        if items.integer("040", "SIM") or items.integer("040", "TST"):
            return None
        position = "131" if items.has("131") else "130"
        times = [items.number(name) for name in ("071", "073", "077")]
        speed, level = items.number("160", "GS"), items.number("145")
        rate, on_ground = items.number("155", "BVR"), items.integer("040", "GBS")
        return TrackReport(
            self._address(items.integer("080"), items, "161"),
            self._time(next((one for one in times if one is not None), None)),
            read_callsign(items.text("170")),
            *read_position(items.number(position, "LAT"), items.number(position, "LON"), "."),
            None if level is None else level * 100,
            None if speed is None else speed * 3600,
            items.number("160", "TA"),
            items.number("157", "GVR") if rate is None else rate,
            None if on_ground is None else bool(on_ground),
            items.octal("070", "MODE3A"),
            items.number("140"),
        )

    def _system_track(self, items: "_RecordItems") -> TrackReport | None:
        if items.integer("080", "SIM"):
            return None
        east, north = items.number("185", "VX"), items.number("185", "VY")
        speed = track = None
        if east is not None and north is not None:
            speed = round(math.hypot(east, north) * 3600 / METRES_PER_NAUTICAL_MILE, 2)
            track = round(math.degrees(math.atan2(east, north)), 2) % 360 if speed else None
        level = items.number("136") if items.has("136") else items.number("135", "CTB")
        names = items.text("380", "ID"), items.text("245", "CHR"), items.text("390", "CS")
        return TrackReport(
            self._address(items.integer("380", "ADR"), items, "040"),
            self._time(items.number("070")),
            next(filter(None, map(read_callsign, names)), None),
            *read_position(items.number("105", "LAT"), items.number("105", "LON"), "."),
            None if level is None else level * 100,
            speed,
            track,
            items.number("220"),
            None,
            items.octal("060", "MODE3A"),
            items.number("380", "GAL"),
        )

    def _address(self, address: int | None, items: "_RecordItems", track_number: str) -> str:
        if address:
            return f"{address:06x}"
        if not items.has(track_number):
            raise BadRow("it has neither an address nor a track number")
        return self.stand_ins.of(f"{items.integer('010')} {items.integer(track_number)}")

    def _time(self, of_day_s: float | None) -> float:
        if of_day_s is None or of_day_s > _DAY_S:
            raise BadRow("its time of day is missing or impossible")
        days = max(0, round((self._reference_time - of_day_s) / _DAY_S))
        self._reference_time = time = days * _DAY_S + of_day_s
        return int_if_whole(time)


class _RecordItems:
    """The values of one record, by item and subitem. An absent value is None."""

    def __init__(self, record: Any) -> None:
        self._record = record

    def _find(self, item: str, *parts: str) -> Any:
        found = self._record.get_item(item)
        for part in parts:
            found = found and found.variation.get_item(part)
        return found

    def has(self, item: str) -> bool:
        return self._find(item) is not None

    def integer(self, *path: str) -> int | None:
        return None if (found := self._find(*path)) is None else int(found.as_uint())

    def octal(self, *path: str) -> str | None:
        return None if (code := self.integer(*path)) is None else f"{code:04o}"

    def number(self, *path: str) -> float | None:
        found = self._find(*path)
        return None if found is None else float(found.variation.content.as_quantity())

    def text(self, *path: str) -> str | None:
        found = self._find(*path)
        return None if found is None else str(found.variation.content.as_string())
