"""Reads the AIXM timesheets that say when, within its period, a NOTAM's closure or activity holds.

Where a timesheet leaves room, as with holidays and summer time, the longer reading is taken.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from odsbus.daemons.link.content.documents import Element, child, name_of, text_of
from odsbus.daemons.link.content.structure import (
    AIRSPACE_PARTS,
    SLICE_PARTS,
    NotUnderstood,
    TimeSlice,
    matched,
    names,
    parts,
    sole,
)

MAX_SHEET_DAYS = 5000  # A slice's timesheets times its days.
_DAY_S, _HOUR_S = 86_400, 3600
_WEEK = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_CALENDAR_DAYS = names("WORK_DAY BEF_WORK_DAY AFT_WORK_DAY HOL BEF_HOL AFT_HOL BUSY_FRI")
_STATES = ("availability", "activation")
_STATE_PARTS = names("""timeInterval specialDateAuthority operationalStatus status warning usage
    activity levels user aircraft signalType extension""")
_NORMAL = ("NORMAL", "OPERATIONAL", "INACTIVE", "AVBL_FOR_ACTIVATION")
_SHEET_PARTS = names("""timeReference startDate endDate day dayTil startTime endTime
    daylightSavingAdjust excluded""")
_SUN_PARTS = names("""startEvent startTimeRelativeEvent startEventInterpretation endEvent
    endTimeRelativeEvent endEventInterpretation""")

Period = tuple[float, float]  # Includes its start, but not its end.


def active_periods(one: TimeSlice, period: Period) -> list[Period]:
    """The parts of the period in which the slice's state holds. Raises ValueError."""
    is_new_airspace = (one.kind, one.interpretation) == ("Airspace", "BASELINE")
    if not is_new_airspace and one.interpretation != "TEMPDELTA":
        raise NotUnderstood
    known = AIRSPACE_PARTS if is_new_airspace else {*SLICE_PARTS, *_STATES}
    holders = [holder for holder in parts(one.element, known) if name_of(holder) in _STATES]
    found = [state for holder in holders for state in holder.iterchildren("*")]
    statuses = set(map(_status, found))
    if len(found) != len(holders) or statuses <= {*_NORMAL}:
        raise NotUnderstood
    # These are usual states even without a mark.
    usual = {"INACTIVE"} if is_new_airspace else {"NORMAL"} if "CLOSED" in statuses else set()
    states = [
        [part for part in parts(state, _STATE_PARTS) if name_of(part) == "timeInterval"]
        for state in found
        if _status(state) not in usual and not _is_marked_as_usual(state)
    ]
    days = (period[1] - period[0]) / _DAY_S + 9
    if not (states and all(states)) or sum(map(len, states)) * days > MAX_SHEET_DAYS:
        raise NotUnderstood
    return merged(active for sheets in states for active in _of_state(sheets, period))


def has_timesheets(one: TimeSlice) -> bool:
    """Whether it has any, other than those of the feature's usual states."""
    states = one.element.findall("*/*")
    is_closure = any(_status(state) == "CLOSED" for state in states)
    return any(
        state.find("{*}timeInterval") is not None
        and not (_is_marked_as_usual(state) or (is_closure and _status(state) == "NORMAL"))
        for state in states
    )


def merged(periods: Iterable[Period]) -> list[Period]:
    found: list[Period] = []
    for start, end in sorted(one for one in periods if one[0] < one[1]):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def _status(state: Element) -> str:
    return text_of(child(state, "operationalStatus")) or text_of(child(state, "status"))


def _is_marked_as_usual(state: Element) -> bool:
    """A Digital NOTAM repeats the feature's usual states beside its own."""
    notes = (text_of(one).lower() for one in state.iterfind("{*}annotation//{*}note"))
    return _status(state) in _NORMAL and any(one.startswith("baseline data copy") for one in notes)


def _of_state(holders: list[Element], period: Period) -> list[Period]:
    included: list[Period] = []
    excluded: list[Period] = []
    for sheet in (sole(one, "Timesheet") for one in holders):
        is_excluded = matched("YES|NO", child(sheet, "excluded"))[0] == "YES"
        (excluded if is_excluded else included).extend(_of_sheet(sheet, period, is_excluded))
    edges = [period[0], *(edge for one in merged(excluded) for edge in one), period[1]]
    allowed = list(zip(edges[::2], edges[1::2], strict=True))
    found = merged(
        (max(start, first, period[0]), min(end, last, period[1]))
        for start, end in merged(included)
        for first, last in allowed
        if first < end and start < last
    )
    if not found:
        raise NotUnderstood  # Nobody issues a NOTAM that never holds.
    return found


def _of_sheet(sheet: Element, period: Period, is_excluded: bool) -> Iterator[Period]:
    """All times that an included sheet may cover, or those that an excluded one surely does."""
    given = {name_of(one): one for one in parts(sheet, _SHEET_PARTS | _SUN_PARTS)}
    if given.keys() & _SUN_PARTS:
        raise NotUnderstood
    zone_s = int(matched(r"UTC([-+]1?\d)?", given.get("timeReference"))[1] or 0) * _HOUR_S
    summer_s = _HOUR_S * (matched("YES|NO", given.get("daylightSavingAdjust"))[0] == "YES")
    start_s, end_s = (_clock(given.get(name)) for name in ("startTime", "endTime"))
    if end_s == _DAY_S - 60 and not is_excluded:
        end_s = _DAY_S  # A NOTAM writes the end of a day as 23:59.
    day, last_day = (
        text_of(given.get("day")),
        matched(r"\w+", given["dayTil"])[0] if "dayTil" in given else "",
    )
    if day in _WEEK and last_day in _WEEK:
        nights = (_WEEK.index(last_day) - _WEEK.index(day)) % 7 or 7 * (end_s <= start_s)
    elif day not in (*_WEEK, *_CALENDAR_DAYS, "ANY") or last_day not in ("", "ANY"):
        raise NotUnderstood
    elif is_excluded:
        nights = int(bool(last_day) and end_s <= start_s)
    else:
        nights = int(bool(last_day) or end_s <= start_s)
    dates = [
        _date(given.get(one))
        for one in ("startDate", "endDate")
        if given.keys() & {"startDate", "endDate"}
    ]
    if is_excluded and day in _CALENDAR_DAYS:
        return
    for number in range(int(period[0] // _DAY_S) - 8, int(period[1] // _DAY_S) + 2):
        date = datetime.fromtimestamp(number * _DAY_S, UTC)
        is_on = (day not in _WEEK or _WEEK[date.weekday()] == day) and _is_within(date, dates)
        start = number * _DAY_S + start_s - zone_s
        end = (number + nights) * _DAY_S + end_s - zone_s
        if is_on and not is_excluded:
            yield start - summer_s, end
        elif is_on and _is_within(date + timedelta(nights), dates):
            yield start, end - summer_s


def _clock(element: Element | None) -> int:
    hours, minutes = matched(r"([01]\d|2[0-3]):[0-5]\d|24:00", element)[0].split(":")
    return int(hours) * _HOUR_S + int(minutes) * 60


def _date(element: Element | None) -> tuple[int, int]:
    found = matched(r"(0[1-9]|[12]\d|3[01])-(0[1-9]|1[0-2])", element)
    return int(found[2]), int(found[1])


def _is_within(date: datetime, dates: list[tuple[int, int]]) -> bool:
    if not dates:
        return True
    (first, last), today = dates, (date.month, date.day)
    return first <= today <= last if first <= last else not last < today < first
