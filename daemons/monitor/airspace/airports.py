"""Reads OurAirports' files into the tables `airports`, `runways` and their grids."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from odsbus._cli.text import counted
from odsbus.daemons._tracks.cells import read_flag, read_number, read_position
from odsbus.daemons._tracks.column_layouts import positions_of
from odsbus.daemons._tracks.delimited_text import open_sheet
from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, errors_about, quoted
from odsbus.daemons.monitor.sphere import bearings, cells_around, distances_km, moved

MAX_ROWS = 200_000
REACH_KM = 25
_STRIP_REACH_KM = 10
_DEFAULT_WIDTH_FT = 150
_MAX_NAMED = 5
_KM_PER_FT = 0.0003048

_PLACE = ("ident", "latitude_deg", "longitude_deg", "elevation_ft")
_AIRPORT = (*_PLACE, "id", "type", "name", "iata_code")
_ENDS = tuple(f"{end}_{name}" for end in ("le", "he") for name in (*_PLACE, "heading_degT"))
_RUNWAY = ("airport_ref", "airport_ident", "closed", "length_ft", *_ENDS, "width_ft")
_NO_RUNWAY = ("closed", "heliport", "balloonport")
_TEXT, _NUMBER = pa.string(), pa.float64()
_AIRPORTS = pa.schema(
    dict.fromkeys(("airport", "name", "iata", "type"), _TEXT)
    | dict.fromkeys(("latitude", "longitude", "elevation_ft"), _NUMBER)
)
_RUNWAYS = pa.schema(
    dict.fromkeys(("airport", "runway"), _TEXT)
    | dict.fromkeys(("latitude", "longitude", "elevation_ft", "heading_deg", "length_km"), _NUMBER)
)
_STRIPS = pa.schema([*_RUNWAYS, ("width_km", _NUMBER)])

Record = dict[str, Any]
_Reader = Callable[[list[str], str | None], None]


def read_airports(
    airports_path: Path | None, runways_path: Path | None, notes: list[str], remarks: list[str]
) -> dict[str, Any]:
    """OurAirports lacks the position of many runways, so that is a remark, and no fault."""
    airports: dict[str, Record] = {}
    by_id: dict[str, Record] = {}
    runways: list[Record] = []
    strips: list[Record] = []  # Each runway once, from its first end.
    unplaced: list[str] = []

    def take_airport(cells: list[str], mark: str | None) -> None:
        ident, north, east, elevation, number, kind, name, iata = cells
        latitude, longitude = read_position(north, east, mark)
        if not ident or latitude is None or longitude is None:
            raise BadRow("it lacks an ident or a position")
        if ident in airports:
            raise BadRow(f"{quoted(ident)} comes twice")
        names = ident, name or None, iata or None, kind.lower() or None
        values = *names, latitude, longitude, read_number(elevation, "elevation", mark)
        airports[ident] = by_id[_plain_id(number)] = dict(zip(_AIRPORTS.names, values, strict=True))

    def take_runway(cells: list[str], mark: str | None) -> None:
        number = _plain_id(cells[0])
        airport = (number and by_id.get(number)) or airports.get(cells[1])
        if airport and not read_flag(cells[2], "closed"):
            width_ft = read_number(cells[-1], "width_ft", mark) or _DEFAULT_WIDTH_FT
            ends = list(_ends(airport, cells, mark))
            runways.extend(ends)
            if ends and ends[0]["length_km"]:
                name = "/".join(end["runway"] or "?" for end in ends)
                strips.append(ends[0] | {"runway": name, "width_km": width_ft * _KM_PER_FT})
            elif airport["type"] not in _NO_RUNWAY and not cells[4].upper().startswith("H"):
                name = "/".join(filter(None, map(_designator, (cells[4], cells[9]))))
                unplaced.append(quoted(f"{airport['airport']} {name}".strip()))

    if airports_path:
        _read(airports_path, _AIRPORT, _PLACE[:3], take_airport, notes)
    if runways_path:
        _read(runways_path, _RUNWAY, _ENDS[:3], take_runway, notes)
        if not runways:
            problem = "none of its runways is at one of the airports, with a position"
            notes.append(f"{runways_path}: {problem}")
        if unplaced:
            count, named = counted(len(unplaced), "runway"), ", ".join(unplaced[:_MAX_NAMED])
            problem = f"the runway rules leave out {count} without a position, such as {named}"
            remarks.append(f"{runways_path}: {problem}")
    # Without a known runway, an airport is a point that can be approached from any side.
    served = {runway["airport"] for runway in runways}
    unserved = [one for one in airports.values() if one["airport"] not in served]
    runways += [one for one in unserved if one["type"] not in _NO_RUNWAY]
    return {
        "airports": pa.Table.from_pylist(list(airports.values()), _AIRPORTS),
        "runways": pa.Table.from_pylist(runways, _RUNWAYS),
        "runway_cells": _by_cell(runways, _RUNWAYS, REACH_KM),
        "runway_strips": _by_cell(strips, _STRIPS, _STRIP_REACH_KM),
    }


def _by_cell(records: list[Record], schema: Any, reach_km: float) -> Any:
    """A table with each record once for every cell within reach."""
    cells = [cells_around(one["latitude"], one["longitude"], reach_km) for one in records]
    rows = np.repeat(np.arange(len(cells)), np.array([len(one) for one in cells], int))
    cell_column = pa.array([cell for one in cells for cell in one], pa.int64())
    return pa.Table.from_pylist(records, schema).take(rows).append_column("cell", cell_column)


def _designator(cell: str) -> str | None:
    """Spreadsheets save 07 as 7, or as 7.0."""
    if number := re.fullmatch(r"(\d\d?)(?:[.,]0+| ?([LCR]))?", cell.upper()):
        return f"{int(number[1]):02}{number[2] or ''}"
    return cell or None


def _ends(airport: Record, cells: list[str], mark: str | None) -> Iterator[Record]:
    ends = cells[4:9], cells[9:14]
    places = [read_position(end[1], end[2], mark) for end in ends]
    length_ft = read_number(cells[3], "length_ft", mark)
    for known, other in (0, 1), (1, 0):
        heading = read_number(ends[known][4], "heading", mark)
        has_only_this_end = None in places[other] and None not in places[known]
        if has_only_this_end and length_ft and heading is not None:
            north, east = moved(*places[known], heading, length_ft * _KM_PER_FT)
            places[other] = float(north), float(east)
    for end, here, there in zip(ends, places, reversed(places), strict=True):
        if None in here or end[0].upper().startswith("H"):  # A helipad.
            continue
        heading, length = read_number(end[4], "heading", mark), (length_ft or 0) * _KM_PER_FT
        # Positions are more reliable than the stated heading and length.
        if None not in there and here != there:
            heading, length = float(bearings(*here, *there)), float(distances_km(*here, *there))
        elevation = read_number(end[3], "elevation", mark)
        if heading is not None:
            height = airport["elevation_ft"] if elevation is None else elevation
            values = airport["airport"], _designator(end[0]), *here, height, heading, length or None
            yield dict(zip(_RUNWAYS.names, values, strict=True))


def _plain_id(cell: str) -> str:
    """Spreadsheets group digits, and add decimals."""
    whole = cell.removesuffix(".0").removesuffix(".00").removesuffix(",00")
    return "".join(filter(str.isalnum, whole))


def _read(
    path: Path, columns: Sequence[str], required: Sequence[str], take: _Reader, notes: list[str]
) -> None:
    findings, used = Findings(), 0
    remedy = "Give a file in the format of OurAirports."
    with errors_about(path), open_sheet(path, required, remedy) as sheet:
        mark = sheet.decimal_mark(positions_of(sheet.first[1], required[1:]))
        for place, cells in sheet.select(columns, findings):
            texts = [(cell or "").strip().encode(errors="replace").decode() for cell in cells]
            with findings.reading(place):
                take(texts, mark)
                used += 1
            if used > MAX_ROWS:
                raise SourceError(f"it has over {MAX_ROWS:,} rows. Keep those of your region.")
        findings.check_any_usable(used)
    if findings.unusable:
        notes.append(f"{path}: {findings.describe_unusable()}")
