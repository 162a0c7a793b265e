"""Reads when a message is valid: from its fields, its AIXM time slices, or its IWXXM period."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from typing import Any

from odsbus._times import parse_iso, parse_time, timestamp
from odsbus.daemons.link.content import schedules
from odsbus.daemons.link.content.documents import Element, child, children, name_of, text_of
from odsbus.daemons.link.content.schedules import Period
from odsbus.daemons.link.content.structure import (
    Members,
    NotUnderstood,
    TimeSlice,
    check_attributes,
    matched,
    parts,
    required,
    sole,
)

VALID, EARLY, EXPIRED, UNKNOWN = "valid", "not-yet-valid", "expired", "unknown"
MIN_SECONDS = 1e8  # A smaller number is a duration, a date such as 20270105, or 0 for none.
_MAX_SECONDS = 1e11  # A larger number is in milliseconds, or a date written without dashes.
_MAX_SCHEDULED_SLICES = 100
_NOTAM_TIMES_FROM = 2.5e9  # From here on, 2701051200 is more likely a NOTAM's time than Unix time.
_DATE = r"\s*\d{4}-?\d\d-?\d\d(Z|[-+]\d\d:\d\d)?\s*"
_XML_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)"


@dataclass(frozen=True)
class Validity:
    """When a message is valid, and when it was issued."""

    # The period of each member. None if unknown, and empty if the message is withdrawn.
    spans: tuple[Period, ...] | None = None
    # The parts of those in which its schedule holds, in order.
    periods: tuple[Period, ...] | None = None
    issue_times: tuple[float, ...] = ()  # Of each member. Empty if any is unknown.
    is_exact: bool = True  # If not, it may not hold throughout its periods.

    def at(self, time: float) -> str:
        if self.periods is None:
            return UNKNOWN
        if any(start <= time < end for start, end in self.periods):
            return VALID
        return EARLY if any(time < start for start, _ in self.periods) else EXPIRED

    def next_start(self, time: float) -> float:
        return min((start for start, _ in self.periods or () if start > time), default=inf)

    @property
    def end(self) -> float | None:
        return None if self.periods is None else max((end for _, end in self.periods), default=-inf)

    @property
    def issued(self) -> float | None:
        return max(self.issue_times, default=None)


def read_time(value: Any) -> float | None:
    """Reads Unix seconds, a datetime, or text such as ISO 8601. Returns None for anything else."""
    if type(value) in (int, float):
        is_notam_time = _NOTAM_TIMES_FROM <= value < 1e10 and _notam_time(str(int(value)))
        return float(value) if abs(value) < _MAX_SECONDS and not is_notam_time else None
    if type(value) is str:
        with suppress(ValueError):
            return parse_time(value)
    return timestamp(value) if isinstance(value, datetime) else None


def read_end(value: Any) -> float | None:
    """Reads the end of a period. A date alone includes its day. None if it is no plausible time."""
    if (time := read_time(value)) is None or time < MIN_SECONDS:
        return None
    return time + 86_400 * bool(type(value) is str and re.fullmatch(_DATE, value))


def of_message(fields: Mapping[str, Any], members: Members | None) -> Validity:
    """A time in the fields takes precedence, even if it is unreadable."""
    spans: tuple[Period, ...] | None = None
    periods, is_exact = spans, True
    issue_times: tuple[float, ...] = ()
    with suppress(ValueError):
        if fields.get("valid_from") is not None or fields.get("valid_until") is not None:
            spans = periods = (_period_of_fields(fields),)
        elif members:
            spans, periods, is_exact = _of_members(members)
    with suppress(ValueError):
        if "issued" in fields:
            issue_times = (_time_in(fields, "issued"),)
        elif members:
            issue_times = tuple(_issue_times(members))
    return Validity(spans, periods, issue_times, is_exact)


def period_of(holder: Element) -> Period:
    """Reads a `gml:TimePeriod`. Raises ValueError."""
    period = sole(holder, "TimePeriod")
    found = {
        name_of(one): one for one in parts(period, ("beginPosition", "endPosition", "begin", "end"))
    }
    for name in found.keys() & {"begin", "end"}:
        found[f"{name}Position"] = sole(sole(found[name], "TimeInstant"), "timePosition")
    if not found.keys() >= {"beginPosition", "endPosition"}:
        raise NotUnderstood
    start, end = _position(found["beginPosition"], -inf), _position(found["endPosition"], inf)
    if start > end:
        raise NotUnderstood
    return start, end


def instant_of(element: Element) -> float:
    """Reads a time with its zone, perhaps in a `gml:TimeInstant`. Raises ValueError."""
    return parse_iso(matched(_XML_TIME, element)[0])


def _position(element: Element, unbounded: float) -> float:
    """A time beside an unknown end is an estimate. Such a NOTAM stands until it is replaced."""
    check_attributes(element, "indeterminatePosition", "frame")
    if element.get("frame", "#ISO-8601") != "#ISO-8601":
        raise NotUnderstood
    vague = element.get("indeterminatePosition")
    if vague not in (None, "unknown", "before", "after", "now"):
        raise NotUnderstood
    return unbounded if vague else instant_of(element)


def _time_in(fields: Mapping[str, Any], name: str) -> float:
    if (time := read_time(fields[name])) is None or time < MIN_SECONDS:
        raise NotUnderstood
    return time


def _period_of_fields(fields: Mapping[str, Any]) -> Period:
    start = -inf if fields.get("valid_from") is None else _time_in(fields, "valid_from")
    end = inf if fields.get("valid_until") is None else read_end(fields["valid_until"])
    if end is None or start >= end:
        raise NotUnderstood
    return start, end


def _issue_times(members: Members) -> Iterator[float]:
    for report in members.reports:
        yield instant_of(required(report, "issueTime"))
    events = {one.identifier for one in members.slices if one.kind == "Event"} - {""}
    for one in members.slices:
        if one.kind == "Event" and (found := one.notifications()):
            yield from (instant_of(required(notam, "issued")) for notam in found)
        elif one.event not in events:
            raise NotUnderstood


def _of_members(members: Members) -> tuple[tuple[Period, ...], tuple[Period, ...], bool]:
    spans = [report_period(one) for one in members.reports]
    periods = list(spans)
    stated = [(one, _slice_period(one)) for one in _latest(members.slices)]
    slices = [(one, _with_notam_times(one, span)) for one, span in stated]
    is_exact = slices == stated
    events = {one.identifier for one, _ in slices if one.kind == "Event"} - {""}
    covered: dict[str, list[Period]] = {}
    for one, span in slices:
        spans.append(span)
        if one.kind != "Event":
            found, is_read = [span], False
            if one.event in events:
                covered.setdefault(one.event, []).append(span)
                with suppress(ValueError, OverflowError):
                    if len(slices) <= _MAX_SCHEDULED_SLICES:
                        found, is_read = schedules.active_periods(one, span), True
            is_exact &= is_read or not schedules.has_timesheets(one)
            periods += found
    # An event holds throughout, unless its features say when they are affected.
    covered = {event: schedules.merged(found) for event, found in covered.items()}
    for one, (start, end) in slices:
        known = covered.get(one.identifier, ())
        if one.kind == "Event" and not any(a <= start and end <= b for a, b in known):
            periods.append((start, end))
    spans = [one for one in spans if one[0] < one[1]]
    return tuple(spans), tuple(schedules.merged(periods)), is_exact


def _with_notam_times(one: TimeSlice, span: Period) -> Period:
    """Widens an event's period to its NOTAM's own times, since either may be the wrong one.

    A correction shortens the period, and leaves the NOTAM's text as it was.
    """
    start, end = span
    if one.kind != "Event" or one.correction or start >= end:
        return span
    for notam in one.element.iterfind("*/{*}NOTAM"):
        first, last = (
            _notam_time(text_of(child(notam, name))) for name in ("effectiveStart", "effectiveEnd")
        )
        # A NOTAM's times have no seconds.
        start = first if first and first < start - 60 else start
        end = last if last and last > end + 60 else end
    return start, end


def _notam_time(text: str) -> float | None:
    """Reads YYMMDDhhmm."""
    if re.fullmatch(r"\d{10}", text, re.ASCII):
        with suppress(ValueError):
            year, month, day, hour, minute = (int(text[at : at + 2]) for at in range(0, 10, 2))
            return datetime(2000 + year, month, day, hour, minute, tzinfo=UTC).timestamp()
    return None


def report_period(report: Element) -> Period:
    """Before IWXXM 3 a TAF had a validTime. Its cancellation has only the period cancelled."""
    for name in "validPeriod", "validTime", "cancelledReportValidPeriod":
        for holder in children(report, name):
            start, end = period_of(holder)
            if start < end:
                return start, end
    raise NotUnderstood


def _latest(slices: list[TimeSlice]) -> list[TimeSlice]:
    """A correction replaces the slice of the same feature, interpretation and sequence number."""
    latest: dict[Any, TimeSlice] = {}
    for index, one in enumerate(slices):
        feature = one.identifier or one.element.getparent().getparent()
        key: Any = feature, one.kind, one.interpretation, one.sequence
        if one.sequence is None or (key in latest and latest[key].correction == one.correction):
            key = index
        if key not in latest or (one.correction or 0) > (latest[key].correction or 0):
            latest[key] = one
    return list(latest.values())


def _slice_period(one: TimeSlice) -> Period:
    valid, life = required(one.element, "validTime"), child(one.element, "featureLifetime")
    if valid.get("nilReason") == "inapplicable" and not len(valid):
        return 0, 0
    if (instant := child(valid, "TimeInstant")) is None:
        start, end = period_of(valid)
        return start, inf if one.kind == "Event" and _has_no_fixed_end(one) else end
    start = _position(sole(instant, "timePosition"), -inf)
    if one.interpretation == "PERMDELTA":
        return start, inf  # Also one that ends its feature's life: the feature stays withdrawn.
    if one.interpretation not in ("BASELINE", "SNAPSHOT"):
        raise NotUnderstood
    if life is not None and len(life):
        born, end = period_of(life)
        # A snapshot's instant says when it was taken, and not since when it has been so.
        return born if one.interpretation == "SNAPSHOT" else start, end if end > start else inf
    if one.interpretation == "SNAPSHOT":
        raise NotUnderstood
    return start, inf


def _has_no_fixed_end(event: TimeSlice) -> bool:
    """Whether its NOTAM is permanent or has an estimated end, and no correction has ended it."""
    flags = (
        text_of(child(notam, name))
        for notam in event.notifications()
        for name in ("estimatedEnd", "permanent")
    )
    is_open = any(one not in ("", "NO") for one in flags) or any(
        re.search("EST|PERM", text_of(one)) for one in event.element.iter("{*}effectiveEnd")
    )
    is_open |= bool(text_of(child(event.element, "estimatedValidity")))
    return is_open and not event.correction
