"""Parses times in their many formats to Unix seconds. A time without a zone is UTC."""

import re
from datetime import UTC, datetime

from odsbus.daemons._tracks.cells import is_unknown, read_number
from odsbus.daemons._tracks.report import BadRow, Findings, SourceError, TrackReport, quoted

_YEAR_2100_S = 4_102_444_800
# Spreadsheets count days from 1899-12-30. These are the years 2000 to 2099.
_FIRST_DAY_NUMBER, _LAST_DAY_NUMBER, _DAY_NUMBER_OF_1970 = 36_526, 73_051, 25_569
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)?|\d{8}T\d{6}Z?")
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>.{6,40}?)(?:,?\s+(?:at\s+)?|t)"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?"
    r"\s*(?:(?P<sign>[-+])(?P<zone_hours>[01]?\d)(?::?(?P<zone_minutes>[0-5]\d))?)?"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_ROUNDED = re.compile(r"\s*\d([.,]\d{1,5})?[eE]\+?\d+\s*")
_MAX_CELL_CHARS = 80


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
            seconds = _timestamp(cell)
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
            if len(text) > _MAX_CELL_CHARS:
                raise ValueError(text)
            if _ISO.fullmatch(text):
                self._keep_example("exact", text, place)
                return _timestamp(datetime.fromisoformat(text))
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
        match = _DATE_AND_CLOCK.fullmatch(text.lower())
        if not match:
            raise ValueError(text)
        readings = {
            order: _on_date(date, match) for order, date in _dates_of(match["date"]).items()
        }
        self._keep_example("exact" if match["second"] else "rounded", text, place)
        if len(readings) == 1:
            [(order, seconds)] = readings.items()
            self._keep_example(order, text, place)
            return seconds
        self._keep_example("either order", text, place)
        undecided = _AmbiguousTime(readings["day first"])
        undecided.month_first = readings["month first"]
        return undecided


def _dates_of(text: str) -> dict[str, tuple[int, int, int]]:
    """Returns each (year, month, day) that `text` may mean, keyed by the order it implies."""
    words = re.findall(r"\d+|[a-z]+", _ORDINAL.sub("", _WEEKDAY.sub("", text)))
    if len(words) == 1 and len(words[0]) == 8:
        words = [words[0][:4], words[0][4:6], words[0][6:]]
    first, second, third = words
    if len(first) == 4 and first.isdigit():
        return {"plain": (int(first), _month(second), int(third))}
    year = int(third) + (2000 if len(third) == 2 else 0)
    if first.isalpha():
        return {"plain": (year, _month(first), int(second))}
    if second.isalpha() or "." in text or int(first) == int(second):
        return {"plain": (year, _month(second), int(first))}
    dates = {
        "day first": (year, int(second), int(first)),
        "month first": (year, int(first), int(second)),
    }
    possible = {order: date for order, date in dates.items() if date[1] <= 12}
    if not possible:
        raise ValueError(text)
    return possible


def _month(word: str) -> int:
    return int(word) if word.isdigit() else _MONTHS.index(word[:3]) + 1


def _on_date(date: tuple[int, int, int], clock: re.Match[str]) -> float:
    hour = int(clock["hour"])
    if max(date) > 9999 or (clock["half"] and hour > 12):
        raise ValueError(clock[0])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    microsecond = int((clock["fraction"] or "").ljust(6, "0")[:6])
    moment = datetime(*date, hour, int(clock["minute"]), int(clock["second"] or 0), microsecond)
    offset_s = int(clock["zone_hours"] or 0) * 3600 + int(clock["zone_minutes"] or 0) * 60
    return _timestamp(moment) + (offset_s if clock["sign"] == "-" else -offset_s)


def _timestamp(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def int_if_whole(seconds: float) -> float:
    """Keeps whole seconds from being published as `1700000000.0`."""
    whole = int(seconds)
    return whole if whole == seconds else seconds
