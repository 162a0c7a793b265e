"""Parses the times that users type and save, to Unix seconds. A time without a zone is UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

MAX_TIME_CHARS = 80
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>.{6,40}?)(?:,?\s+(?:at\s+)?|t)"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?"
    r"\s*(?:(?P<sign>[-+])(?P<zone_hours>[01]?\d)(?::?(?P<zone_minutes>[0-5]\d))?)?"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")


def parse_time(text: str) -> float:
    """Reads ISO 8601, or a date and time such as `5 Mar 2026 1:30 pm`. Raises ValueError."""
    text = text.strip()
    readings: dict[str, float] = {}
    if not re.fullmatch(r"\d{9,}(\.\d*)?", text):  # Python would read Unix time as a date.
        with suppress(ValueError):
            return parse_iso(text.upper())
        with suppress(ValueError):
            readings, _ = readings_of(text)
    if not readings:
        raise ValueError(f"{text!r} is not a time in ISO 8601, such as 2026-03-05T12:30:00Z")
    if len(readings) > 1:
        raise ValueError(f"{text!r} may have the day or the month first: write year-month-day")
    [seconds] = readings.values()
    return seconds


def parse_iso(text: str) -> float:
    """Also reads two forms of XML Schema: the hour 24:00, and a date that is followed by Z."""
    if "T24:00" in text:
        return parse_iso(text.replace("T24:00", "T00:00")) + 86_400
    return timestamp(datetime.fromisoformat(text[:10] if text[10:] == "Z" else text))


def readings_of(text: str) -> tuple[dict[str, float], bool]:
    """Returns each time that a date and clock may mean, and whether the clock shows seconds.

    The times are keyed by the order that they assume: "day first", "month first", or "plain" if
    the spelling leaves no doubt. Raises ValueError.
    """
    if len(text) > MAX_TIME_CHARS or not (match := _DATE_AND_CLOCK.fullmatch(text.lower())):
        raise ValueError(text)
    times = {order: _on_date(date, match) for order, date in _dates_of(match["date"]).items()}
    return times, bool(match["second"])


def timestamp(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@lru_cache(1024)  # A file has many rows, but few dates.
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
    return timestamp(moment) + (offset_s if clock["sign"] == "-" else -offset_s)
