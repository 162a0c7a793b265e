"""Reads when a message is valid: from its fields, its AIXM time slices, or its IWXXM period."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from math import inf, isfinite
from typing import Any

from odsbus._times import parse_time, timestamp
from odsbus.daemons.link.content.documents import Element, child, children, name_of, text_of

VALID, EARLY, EXPIRED, UNKNOWN = "valid", "not-yet-valid", "expired", "unknown"

Period = tuple[float, float]  # Includes its start, but not its end.


@dataclass(frozen=True)
class Validity:
    """The periods in which a message is valid, and when it was issued."""

    # None if unknown, and empty if the message is withdrawn.
    periods: tuple[Period, ...] | None = None
    issued: float | None = None
    amends: bool = False  # It corrects or cancels another, so it matters even when it has expired.

    def at(self, time: float) -> str:
        if self.periods is None:
            return UNKNOWN
        if any(start <= time < end for start, end in self.periods):
            return VALID
        return EARLY if any(time < start for start, _ in self.periods) else EXPIRED

    @property
    def start(self) -> float | None:
        return min((start for start, _ in self.periods or ()), default=None)

    @property
    def end(self) -> float | None:
        return None if self.periods is None else max((end for _, end in self.periods), default=-inf)


def read_time(value: Any) -> float | None:
    """Reads Unix seconds, a datetime, or text such as ISO 8601. Returns None for anything else."""
    if type(value) in (int, float):
        return float(value) if isfinite(value) else None
    if type(value) is str:
        with suppress(ValueError):
            return parse_time(value)
    return timestamp(value) if isinstance(value, datetime) else None


def of_fields(fields: Mapping[str, Any]) -> Validity:
    issued = read_time(fields.get("issued"))
    given = fields.get("valid_from"), fields.get("valid_until")
    start = -inf if given[0] is None else read_time(given[0])
    end = inf if given[1] is None else read_time(given[1])
    if given == (None, None) or start is None or end is None:
        return Validity(None, issued)
    return Validity(_real([(start, end)]), issued)


def of_document(root: Element) -> Validity:
    amends = (
        any(text_of(one).strip("0") for one in root.iter("{*}correctionNumber"))
        or any(text_of(child(one, "type")) in ("C", "R") for one in root.iter("{*}NOTAM"))
        or root.find(".//{*}cancelledReportValidPeriod") is not None
    )
    return replace(_of_members(root), amends=amends)


def _of_members(root: Element) -> Validity:
    """A bulletin or a collection is valid while any of its members is."""
    times = (read_time(text_of(one)) for one in root.iter("{*}issueTime", "{*}issued"))
    issued = max((one for one in times if one is not None), default=None)
    reports = [one.getparent() for one in root.iter("{*}issueTime") if "iwxxm" in one.tag]
    try:
        periods = list(map(_report_period, reports) if reports else _slice_periods(root))
    except ValueError:
        return Validity(None, issued)
    return Validity(_real(periods) if periods else None, issued)


def _report_period(report: Element) -> Period:
    """Before IWXXM 3 a TAF had a validTime. Its cancellation has only the period cancelled."""
    names = "validPeriod", "validTime", "cancelledReportValidPeriod"
    return _period(next((one for name in names for one in children(report, name)), None))


def _real(periods: list[Period]) -> tuple[Period, ...]:
    return tuple(one for one in periods if one[0] < one[1])


def _slice_periods(root: Element) -> Iterator[Period]:
    """A correction replaces the slice of the same feature, interpretation and sequence number."""
    latest: dict[Any, tuple[int, Element]] = {}
    for holder in root.iter("{*}timeSlice"):
        feature = holder.getparent()
        for one in holder.iterchildren("*") if feature is not None else ():
            identity = text_of(child(feature, "identifier")) or feature
            sequence = text_of(child(one, "sequenceNumber"))
            interpretation = text_of(child(one, "interpretation"))
            key = identity, name_of(feature), interpretation, int(sequence) if sequence else one
            correction = int(text_of(child(one, "correctionNumber")) or 0)
            if correction >= latest.get(key, (-1,))[0]:
                latest[key] = correction, one
    # For a Digital NOTAM only the event counts, since the features that it affects may exist before
    # and after it.
    events = [one for key, one in latest.items() if key[1] == "Event"]
    for _, one in events or latest.values():
        valid, life = child(one, "validTime"), child(one, "featureLifetime")
        if valid is not None and valid.get("nilReason") == "inapplicable":
            yield 0, 0
            continue
        is_snapshot = text_of(child(one, "interpretation")) == "SNAPSHOT"
        if is_snapshot and life is None:
            continue  # It says what was so at one moment, and not for how long.
        start, end = _period(valid, may_be_instant=True)
        is_instant = end == inf and child(valid, "TimePeriod") is None
        if is_instant and life is not None and child(life, "TimePeriod") is not None:
            end = _period(life)[1]
        yield start, end


def _period(holder: Element | None, may_be_instant: bool = False) -> Period:
    """Raises ValueError. An instant starts a period that has no end."""
    if holder is None:
        raise ValueError
    if may_be_instant and (instant := child(holder, "TimeInstant")) is not None:
        return _position(instant, "timePosition", "", -inf), inf
    if (period := child(holder, "TimePeriod")) is None:
        raise ValueError
    start = _position(period, "beginPosition", "begin", -inf)
    return start, _position(period, "endPosition", "end", inf)


def _position(parent: Element, name: str, nested: str, unbounded: float) -> float:
    inner = (one.iter("{*}timePosition") for one in children(parent, nested or name))
    if (found := next(chain(children(parent, name), *inner), None)) is None:
        raise ValueError
    vague, time = found.get("indeterminatePosition"), read_time(text_of(found))
    # A time beside an unknown end is an estimate. Such a NOTAM stands until it is replaced.
    if vague and (time is None or (unbounded == inf and vague in ("unknown", "after"))):
        return unbounded
    if time is None:
        raise ValueError
    return time
