"""Reads a file of ASTERIX data blocks, or a capture of them in UDP."""

import io
from datetime import date
from operator import attrgetter

from odsbus.daemons._tracks.asterix.decoder import HEADER_BYTES, AsterixDecoder, Radars
from odsbus.daemons._tracks.asterix.records import CATEGORIES
from odsbus.daemons._tracks.days import FIRST_REAL_TIME, NO_DATE_NOTE, DayCounter
from odsbus.daemons._tracks.findings import Findings, SourceError
from odsbus.daemons._tracks.merging import merge_all
from odsbus.daemons._tracks.report import TrackFile
from odsbus.transports.udp.captured_frames import LINKS, datagram_in
from odsbus.transports.udp.pcap import CaptureError, is_capture, read_frames

_USUAL_BLOCK_BYTES = 8192  # Any two characters of text, read as a length, exceed this.


def is_asterix(head: bytes) -> bool:
    """ASTERIX has no magic number, so this checks that each block's length leads to the next."""
    categories, at = [], 0
    while at + HEADER_BYTES < len(head):
        size = int.from_bytes(head[at + 1 : at + HEADER_BYTES])
        # A record's first byte is never zero, whereas UTF-16 text has a zero there.
        if not (HEADER_BYTES < size < _USUAL_BLOCK_BYTES and head[at + HEADER_BYTES]):
            break
        if at + size <= len(head):
            categories.append(head[at])
        at += size
    is_supported = not set(CATEGORIES).isdisjoint(categories[:1])
    return is_capture(head) or len(categories) > 3 or (is_supported and b"\0" in head)


def read_asterix(
    stream: io.BufferedReader, findings: Findings, first_day: date | None, radars: Radars
) -> TrackFile:
    """`first_day` is the date of the first report. It overrides the date of a capture."""
    days = DayCounter(first_day)
    decoder = AsterixDecoder(findings, days, radars)
    if is_capture(stream.peek(4)):
        _add_capture(stream, decoder, None if first_day else days, findings)
    else:
        decoder.add_blocks("", stream.read(), is_surely_asterix=True)
    decoder.finish()
    if not (decoder.reports or findings.unusable):
        if decoder.left_out:
            raise SourceError(f"it has no reports to show: {'; '.join(findings.notes)}.")
        others = decoder.skipped_categories()
        found = f"only {others}" if others else "no ASTERIX reports"
        raise SourceError(f"it has {found}. Give CAT021, CAT048 or CAT062.")
    if not days.knows_date:
        findings.notes.append(NO_DATE_NOTE)
    decoder.reports.sort(key=attrgetter("time"))
    return TrackFile("ASTERIX", merge_all(decoder.reports), findings, days.knows_date)


def _add_capture(
    stream: io.BufferedReader, decoder: AsterixDecoder, days: DayCounter | None, findings: Findings
) -> None:
    try:
        for number, frame in enumerate(read_frames(stream), 1):
            if frame.link in LINKS and (datagram := datagram_in(frame.link, frame.data)):
                if days and frame.time is not None and frame.time >= FIRST_REAL_TIME:
                    days.set_clock(frame.time)
                decoder.add_blocks(f"frame {number}, ", datagram.data, is_surely_asterix=False)
    except CaptureError as error:
        findings.reject("the capture", error)
