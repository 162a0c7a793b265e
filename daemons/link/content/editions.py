"""Decides when one of an aerodrome's TAFs or METARs takes the place of another."""

from math import inf
from typing import NamedTuple

from odsbus.daemons.link.content import validity
from odsbus.daemons.link.content.documents import Element, child, name_of
from odsbus.daemons.link.content.structure import required

_CLOCK_ERROR_S = 600
_MAX_LEAD_S = 12 * 3600  # Between a TAF's issue and its start, or an observation and its issue.


class Edition(NamedTuple):
    """One report's times. An observation has no start or end."""

    observed: float  # 0 for a forecast.
    issued: float
    amends: bool
    start: float
    end: float
    is_empty: bool  # It is NIL, or its translation to XML has failed.


def edition_of(report: Element, amends: bool) -> Edition | None:
    """None if its times are unreadable or contradict each other."""
    bodies = (child(report, name) for name in ("observation", "baseForecast"))
    is_empty = "translationFailedTAC" in report.attrib
    is_empty |= any(one is not None and not len(one) for one in bodies)
    try:
        issued = validity.instant_of(required(report, "issueTime"))
        if name_of(report) == "TAF":
            observed, (start, end) = 0.0, validity.report_period(report)
            is_plausible = start - _MAX_LEAD_S <= issued <= end < inf
        else:
            observed, start, end = _observed(report), -inf, inf
            is_plausible = -_CLOCK_ERROR_S <= issued - observed <= _MAX_LEAD_S
    except ValueError:
        return None
    return Edition(observed, issued, amends, start, end, is_empty) if is_plausible else None


def superseded_at(old: Edition | None, new: Edition | None, now: float) -> float:
    """The time from which `new` leaves nothing of `old`. It is infinite if that is in doubt."""
    if old is None or new is None or new.is_empty or new.issued > now + _CLOCK_ERROR_S:
        return inf
    is_later = (new.observed, new.issued, new.amends) > (old.observed, old.issued, old.amends)
    if not is_later or new.end < old.end:
        return inf
    return new.start if new.start > old.start else -inf


def _observed(report: Element) -> float:
    """The element may be a link to the time of issue."""
    holder = required(report, "observationTime")
    links = {one.removeprefix("#") for one in holder.attrib.values()}
    issue = required(report, "issueTime")
    if not len(holder) and any(links & set(one.attrib.values()) for one in issue.iter("*")):
        holder = issue
    return validity.instant_of(holder)
