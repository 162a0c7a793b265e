"""Detects the format of a track file, and reads its reports in time order."""

import io
from datetime import date
from pathlib import Path

from odsbus.daemons._tracks import parquet_table
from odsbus.daemons._tracks.asterix.decoder import Radars
from odsbus.daemons._tracks.asterix.file import is_asterix, read_asterix
from odsbus.daemons._tracks.column_layouts import EUROCONTROL, find_layout, no_layout, positions_of
from odsbus.daemons._tracks.delimited_text import Sheet, find_sheet
from odsbus.daemons._tracks.eurocontrol_flights import Flights, flights_file_beside
from odsbus.daemons._tracks.findings import Findings, SourceError, errors_about
from odsbus.daemons._tracks.json_table import json_table, looks_like_json
from odsbus.daemons._tracks.report import TrackFile
from odsbus.daemons._tracks.sbs import is_sbs, read_sbs
from odsbus.daemons._tracks.streams import as_text, first_text, head_of, numbered_lines, open_bytes
from odsbus.daemons._tracks.table import TrackTable, read_table


def read_track_file(
    path: Path,
    flights_path: Path | None = None,
    first_day: date | None = None,
    radars: Radars | None = None,
) -> TrackFile:
    """Returns at least one report, or raises SourceError. Equal times keep the file's order."""
    findings = Findings()
    with errors_about(path), open_bytes(path) as stream:
        content = None if is_asterix(head_of(stream)) else _open_content(stream, findings)
        by_flight = isinstance(content, TrackTable) and content.layout is EUROCONTROL
        if flights_path and not by_flight:
            raise SourceError("it has addresses of its own. Leave out --flights.")
        if radars and content is not None:
            raise SourceError("it is not ASTERIX. Leave out --radar.")
        if content is None:
            track_file = read_asterix(stream, findings, first_day, radars or {})
        elif isinstance(content, Sheet):
            track_file = read_sbs(content, findings, first_day)
        elif by_flight:
            flights = Flights(flights_path or flights_file_beside(path), findings)
            track_file = read_table(content, flights, findings, first_day)
            findings.notes += flights.notes()
        else:
            track_file = read_table(content, None, findings, first_day)
        findings.check_any_usable(len(track_file.reports))
        if not track_file.reports:
            raise SourceError("it has no reports. Export it again.")
    return track_file


def _open_content(stream: io.BufferedReader, findings: Findings) -> TrackTable | Sheet:
    """A table with named columns, or the lines of SBS-1 messages."""
    if head_of(stream).startswith(parquet_table.MAGIC):
        return parquet_table.parquet_table(stream.read())
    start = first_text(stream)
    if looks_like_json(start):
        return json_table(as_text(stream), findings)
    if any(looks_like_json(line) or line == "{" for line in start.splitlines()[:3]):
        raise SourceError("it has other text above its JSON. Remove that text.")
    lines = numbered_lines(stream)
    sheet = find_sheet(lines, lambda cells: is_sbs(cells) or find_layout(cells) is not None)
    if not isinstance(sheet, Sheet):
        raise no_layout(sheet)
    header = sheet.first[1]
    layout = find_layout(header)
    if layout is None:
        return sheet
    mark = sheet.decimal_mark(positions_of(header, layout.required[2:]))
    return TrackTable("CSV", layout, sheet.select(layout.columns, findings), mark)
