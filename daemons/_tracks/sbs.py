"""Reads SBS-1 (BaseStation) messages, each of which tells part of an aircraft's state."""

import re
from datetime import date
from itertools import chain
from operator import attrgetter

from odsbus.daemons._tracks.addresses import read_address
from odsbus.daemons._tracks.cells import (
    read_callsign,
    read_flag,
    read_number,
    read_position,
    read_squawk,
)
from odsbus.daemons._tracks.days import NO_DATE_NOTE, DayCounter
from odsbus.daemons._tracks.delimited_text import Sheet
from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, counted, quoted
from odsbus.daemons._tracks.merging import merge_all
from odsbus.daemons._tracks.report import TrackFile, TrackReport, check_row_count
from odsbus.daemons._tracks.times import TimeReader

UNTIMED_LINES_PER_S = 100

_FIELDS = 22
_ADDRESS, _GENERATED, _LOGGED, _CALLSIGN, _ALTITUDE, _SPEED, _TRACK = 4, 6, 8, 10, 11, 12, 13
_LATITUDE, _LONGITUDE, _VERTICAL_RATE, _SQUAWK, _ON_GROUND = 14, 15, 16, 17, 21
_FROM_AIRCRAFT = {"MSG", "MLAT"}
# Status lines about the BaseStation program's own display and lists.
_FROM_BASESTATION = {"SEL", "ID", "AIR", "STA", "CLK"}
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")


def is_sbs(cells: list[str]) -> bool:
    # The second field tells a message from a header whose first column is `id` or `msg`.
    return (
        len(cells) >= _CALLSIGN
        and cells[0].strip().upper() in _FROM_AIRCRAFT | _FROM_BASESTATION
        and not any(map(str.isalpha, cells[1]))
    )


def has_time(cells: list[str]) -> bool:
    return bool(cells[_GENERATED + 1].strip() or cells[_LOGGED + 1].strip())


def read_message(
    cells: list[str], time: float, place: str, findings: Findings, mark: str | None = "."
) -> TrackReport | None:
    """Returns the partial report in one line, or None for a status line."""
    kind = cells[0].strip().upper()
    if kind in _FROM_BASESTATION:
        return None
    if kind not in _FROM_AIRCRAFT:
        raise BadRow(f"{quoted(cells[0])} does not start an SBS-1 message")
    if len(cells) < _FIELDS:
        raise BadRow(f"it has {len(cells)} fields, and an SBS-1 message has {_FIELDS}")
    latitude, longitude = read_position(cells[_LATITUDE], cells[_LONGITUDE], mark)
    if (latitude is None) != (longitude is None):
        raise BadRow("it has only one of latitude and longitude")
    if latitude == longitude == 0:  # Some decoders write zeros until they have a position.
        latitude = longitude = None
    altitude = read_number(cells[_ALTITUDE].strip().removesuffix("H"), "altitude", mark)
    is_gnss = cells[_ALTITUDE].strip().endswith("H")
    return TrackReport(
        read_address(cells[_ADDRESS]),
        time,
        # Some decoders pad with @, the character of code 0.
        read_callsign(cells[_CALLSIGN].rstrip("@ ")),
        latitude,
        longitude,
        None if is_gnss else altitude,
        read_number(cells[_SPEED], "ground speed", mark),
        read_number(cells[_TRACK], "track", mark),
        read_number(cells[_VERTICAL_RATE].removesuffix("H"), "vertical rate", mark),
        read_flag(cells[_ON_GROUND], "on ground"),
        read_squawk(cells[_SQUAWK], place, findings),
        altitude if is_gnss else None,
    )


def read_sbs(sheet: Sheet, findings: Findings, first_day: date | None) -> TrackFile:
    mark = sheet.decimal_mark((_LATITUDE, _LONGITUDE))
    times = TimeReader(mark)
    timed: list[TrackReport] = []
    untimed: list[tuple[int, TrackReport]] = []
    others, has_times = 0, False
    days, clock_only = DayCounter(first_day), list[tuple[int, TrackReport]]()
    # A capture often starts in the middle of a line, which is a lost message and not a title.
    damaged = [row for row in sheet.above if len(row[1]) > 2 and any(map(str.isdigit, row[1]))]
    for number, cells in chain(damaged, [sheet.first], sheet.rows):
        place = f"line {number}"
        try:
            message = read_message(cells, 0, place, findings, mark)
            if message is None:
                others += 1
            elif time_text := _date_and_time(cells, _GENERATED) or _date_and_time(cells, _LOGGED):
                if clock := _CLOCK.fullmatch(time_text):
                    hour, minute, second = (float(one.replace(",", ".")) for one in clock.groups())
                    time = days.time_of(hour * 3600 + minute * 60 + second)
                    clock_only.append((number, message._replace(time=time)))
                else:
                    has_times = True
                    timed.append(message._replace(time=times.read(time_text, place)))
            else:
                untimed.append((number, message))
        except BadRow as reason:
            findings.reject(place, reason)
        check_row_count(len(timed) + len(untimed) + len(clock_only))
    if others:
        findings.notes.append(f"left out {counted(others, 'status line')} of BaseStation")
    if first_day and (has_times or not clock_only):
        has = "dates of its own" if has_times else "no times of day"
        raise SourceError(f"it has {has}. Leave out --date.")
    if has_times:
        for number, _ in clock_only:
            findings.reject(f"line {number}", "the date is missing")
    elif clock_only:
        timed, has_times = [message for _, message in clock_only], days.knows_date
        if not has_times:
            findings.notes.append(NO_DATE_NOTE)
    if has_times or timed:
        for number, _ in untimed:
            findings.reject(f"line {number}", "the time is missing")
        times.resolve(timed, findings)
        findings.notes.append("SBS-1 times have no zone, and are read as UTC")
        messages = sorted(timed, key=attrgetter("time"))
    else:
        findings.notes.append(
            f"the messages have no times, so time is unknown and {UNTIMED_LINES_PER_S} of them "
            "count as a second"
        )
        messages = [
            message._replace(time=index / UNTIMED_LINES_PER_S)
            for index, (_, message) in enumerate(untimed)
        ]
    return TrackFile("SBS-1", merge_all(messages), findings, has_times)


def _date_and_time(cells: list[str], date_at: int) -> str:
    return f"{cells[date_at].strip()} {cells[date_at + 1].strip()}".strip()
