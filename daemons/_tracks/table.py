"""Converts rows of cells to reports, whether they come from CSV, JSON or parquet."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from math import isfinite
from operator import attrgetter

from odsbus.daemons._tracks.addresses import read_address
from odsbus.daemons._tracks.cells import (
    read_callsign,
    read_flag,
    read_number,
    read_position,
    read_squawk,
)
from odsbus.daemons._tracks.column_layouts import METRES_PER_FOOT, METRES_PER_NAUTICAL_MILE, Layout
from odsbus.daemons._tracks.days import FIRST_REAL_TIME, midnight_of
from odsbus.daemons._tracks.eurocontrol_flights import Flights
from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError
from odsbus.daemons._tracks.merging import merge_all
from odsbus.daemons._tracks.report import TrackFile, TrackReport, check_row_count
from odsbus.daemons._tracks.times import TimeReader


@dataclass(frozen=True)
class TrackTable:
    """Each row is its place in the file ("line 7") and its cells, in its layout's order."""

    format: str
    layout: Layout
    rows: Iterable[tuple[str, Sequence[object]]]
    decimal_mark: str | None = "."
    # Asked after the last row: whether rows tell only part of an aircraft's state.
    has_partial_rows: Callable[[], bool] = lambda: False


def read_table(
    table: TrackTable, flights: Flights | None, findings: Findings, first_day: date | None
) -> TrackFile:
    """Returns the usable rows in time order. With `flights`, rows are identified by flight id."""
    mark, metric = table.decimal_mark, table.layout.metric
    times = TimeReader(mark, table.layout.ticks_per_second)
    reports: list[TrackReport] = []
    for place, cells in table.rows:
        identity, time_cell, callsign_cell, north, east, height, speed, track, rate = cells[:9]
        ground, squawk_cell, gnss_height = cells[9:]
        try:
            time = times.read(time_cell, place)
            latitude, longitude = read_position(north, east, mark)
            altitude = read_number(height, "altitude", mark)
            gnss_altitude = read_number(gnss_height, "GNSS altitude", mark)
            groundspeed = read_number(speed, "ground speed", mark)
            track_deg = read_number(track, "track", mark)
            vertical_rate = read_number(rate, "vertical rate", mark)
            on_ground = read_flag(ground, "on ground")
            if flights is None:
                address, callsign = read_address(identity), read_callsign(callsign_cell)
            else:
                address, callsign = flights.identify(identity, time)
        except BadRow as reason:
            findings.reject(place, reason)
            continue
        if metric:
            altitude = _in_units_of(METRES_PER_FOOT, altitude)
            gnss_altitude = _in_units_of(METRES_PER_FOOT, gnss_altitude)
            groundspeed = _in_units_of(METRES_PER_NAUTICAL_MILE / 3600, groundspeed)
            vertical_rate = _in_units_of(METRES_PER_FOOT / 60, vertical_rate)
        motion = altitude, groundspeed, track_deg, vertical_rate, on_ground
        squawk = read_squawk(squawk_cell, place, findings)
        reports.append(
            TrackReport(
                address, time, callsign, latitude, longitude, *motion, squawk, gnss_altitude
            )
        )
        check_row_count(len(reports))
    times.resolve(reports, findings)
    _note_empty_columns(table.layout, reports, findings)
    reports.sort(key=attrgetter("time"))
    _add_date(reports, first_day, findings)
    if table.has_partial_rows():
        merge_all(reports)
    return TrackFile(f"{table.layout.name} {table.format}", reports, findings)


def _add_date(reports: list[TrackReport], first_day: date | None, findings: Findings) -> None:
    """Times that are too small for Unix time count from the start of a day."""
    if reports and reports[-1].time >= FIRST_REAL_TIME:
        if first_day:
            raise SourceError("it has dates of its own. Leave out --date.")
    elif first_day:
        midnight = midnight_of(first_day)
        reports[:] = [one._replace(time=midnight + one.time) for one in reports]
    elif reports:
        findings.notes.append("its times are before 1973: if they are times of day, give --date")


def _in_units_of(unit: float, value: float | None) -> float | None:
    if value is None:
        return None
    # Rounding removes only the noise of the division: 2141.22 m is 7025 ft, not 7024.999999999999.
    converted = round(value / unit, 9)
    return converted if isfinite(converted) else None


def _note_empty_columns(layout: Layout, reports: list[TrackReport], findings: Findings) -> None:
    for index, attribute in enumerate(TrackReport._fields):
        column = layout.columns[index]
        expected = column and attribute not in ("on_ground", "squawk", "gnss_altitude_ft")
        if expected and reports and all(report[index] is None for report in reports):
            findings.notes.append(f"column {column} is missing or empty, so {attribute} is unknown")
