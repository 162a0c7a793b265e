"""Reads a file's column of times: Unix time in any unit, day numbers, or dates and clocks."""

import re
from datetime import datetime

from odsbus._times import MAX_TIME_CHARS, parse_iso, readings_of, timestamp
from odsbus.daemons._tracks.cells import is_unknown, read_number
from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, quoted
from odsbus.daemons._tracks.report import TrackReport

_YEAR_2100_S = 4_102_444_800
# Spreadsheets count days from 1899-12-30. These are the years 2000 to 2099.
_FIRST_DAY_NUMBER, _LAST_DAY_NUMBER, _DAY_NUMBER_OF_1970 = 36_526, 73_051, 25_569
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)?|\d{8}T\d{6}Z?")
_ROUNDED = re.compile(r"\s*\d([.,]\d{1,5})?[eE]\+?\d+\s*")


class _AmbiguousTime(float):
    """A time with an ambiguous date, such as 02/08/2017. Its value is the day-first reading."""

    month_first: float


class TimeReader:
    """Parses the times of one file.

    Call `resolve` at the end of the file, because a later row can show whether the day or the month
    comes first in an earlier one.
    """

    def __init__(self, decimal_mark: str | None = ".", ticks_per_second: int = 1) -> None:
        self._decimal_mark = decimal_mark
        self._ticks_per_second = ticks_per_second
        # The first example of each kind of time, for messages.
        self._seen: dict[str, str] = {}

    def read(self, cell: object, place: str) -> float:
        if isinstance(cell, str):
            seconds = self._read_text(cell.strip(), place)
        elif isinstance(cell, datetime):
            seconds = timestamp(cell)
        elif type(cell) is int:
            seconds = self._from_ticks(cell)
        else:
            seconds = self._from_ticks(self._read_number(cell))
        if not 0 <= seconds < _YEAR_2100_S:
            raise BadRow(f"time {quoted(cell)} is not between 1970 and 2100")
        return seconds if isinstance(seconds, _AmbiguousTime) else int_if_whole(seconds)

    def resolve(self, reports: list[TrackReport], findings: Findings) -> None:
        """Settles the order of day and month. Refuses ambiguous or rounded times."""
        seen = self._seen
        if "rounded" in seen and "exact" not in seen:
            raise SourceError(
                f"the times have lost their seconds ({seen['rounded']}). Save the original again "
                "with that column as text, or in a format that shows every digit."
            )
        if "day first" in seen and "month first" in seen:
            raise SourceError(
                f"some dates have the day first ({seen['day first']}) and some the month "
                f"({seen['month first']}). Save dates as year-month-day."
            )
        if "day number" in seen:
            findings.notes.append(f"times are a spreadsheet's day numbers ({seen['day number']})")
        if "either order" not in seen:
            return
        if "day first" not in seen and "month first" not in seen:
            raise SourceError(
                f"the dates are ambiguous ({seen['either order']}): nothing shows whether the day "
                "or the month comes first. Save dates as year-month-day."
            )
        for index, report in enumerate(reports):
            if isinstance(report.time, _AmbiguousTime):
                seconds = report.time.month_first if "month first" in seen else float(report.time)
                reports[index] = report._replace(time=int_if_whole(seconds))

    def _keep_example(self, kind: str, cell: str, place: str) -> None:
        if kind not in self._seen:
            self._seen[kind] = f"{place}: {quoted(cell)}"

    def _read_number(self, cell: object) -> float:
        number = read_number(cell, "time", self._decimal_mark)
        if number is None:
            raise BadRow("the time is missing")
        return number

    def _from_ticks(self, ticks: float) -> float:
        # From 1973 on, the size of a number tells its unit.
        for ticks_per_second in (10**9, 10**6, 10**3, 1):
            if 10**8 * ticks_per_second <= ticks < 10**20:
                return ticks / ticks_per_second
        return ticks / self._ticks_per_second if abs(ticks) < 10**8 else -1

    def _read_text(self, text: str, place: str) -> float:
        if is_unknown(text):
            raise BadRow("the time is missing")
        try:
            if len(text) > MAX_TIME_CHARS:
                raise ValueError(text)
            if _ISO.fullmatch(text):
                self._keep_example("exact", text, place)
                return parse_iso(text)
            if ":" in text:
                return self._read_formatted(text, place)
            number = self._read_number(text)
        except (ValueError, BadRow):
            raise BadRow(
                f"time {quoted(text)} is neither Unix time nor a date and time such as "
                "2017-08-02 11:44:08"
            ) from None
        self._keep_example("rounded" if _ROUNDED.fullmatch(text) else "exact", text, place)
        if _FIRST_DAY_NUMBER <= number < _LAST_DAY_NUMBER:
            self._keep_example("day number", text, place)
            return round((number - _DAY_NUMBER_OF_1970) * 86_400, 3)
        return self._from_ticks(number)

    def _read_formatted(self, text: str, place: str) -> float:
        readings, has_seconds = readings_of(text)
        self._keep_example("exact" if has_seconds else "rounded", text, place)
        if len(readings) == 1:
            [(order, seconds)] = readings.items()
            self._keep_example(order, text, place)
            return seconds
        self._keep_example("either order", text, place)
        undecided = _AmbiguousTime(readings["day first"])
        undecided.month_first = readings["month first"]
        return undecided


def int_if_whole(seconds: float) -> float:
    """Keeps whole seconds from being published as `1700000000.0`."""
    whole = int(seconds)
    return whole if whole == seconds else seconds
