"""Finds a period of a recording by the time of its tracks, which differs in a replay."""

import sys
from collections.abc import Iterator, Mapping
from math import inf, isfinite, nextafter
from typing import Any, NamedTuple

from odsbus.daemons._recording.database import StoreError
from odsbus.daemons._recording.reader import Recording, iso
from odsbus.daemons._recording.recorded_state import RecordedObject

TRACK = "TRACK."
_LAST_TIME = 1e11
_NEAR_S = 86_400
_OBJECT_EVENTS = ("created", "changed", "live", "stale", "deleted")


class EmptyPeriodError(StoreError):
    """The recording has nothing in a period. The message says which periods it has."""


class Period(NamedTuple):
    """What was recorded from `start` to `end`, with tracks from `data_start` to `data_end`."""

    start: float
    end: float
    data_start: float = -inf
    data_end: float = inf

    @property
    def is_by_data(self) -> bool:
        return isfinite(self.data_start) or isfinite(self.data_end)

    def has(self, data_time: float) -> bool:
        return self.data_start <= data_time <= self.data_end


def time_of(attributes: Mapping[str, Any], recorded_at: float) -> float:
    """A track's own time, if it has one."""
    time = attributes.get("time")
    return time if type(time) in (int, float) and 0 <= time <= _LAST_TIME else recorded_at  # type: ignore[return-value,operator]


def object_states(
    recording: Recording, domain: str, period: Period
) -> Iterator[tuple[float, str, RecordedObject | None]]:
    """Yields the objects at the start, and then each after its every event: None once deleted."""
    state, after = recording.state_at(period.start, domain)
    for tag, recorded in state.domains.get(domain, {}).items():
        yield period.start, tag, recorded
    for entry in recording.entries(after, period.end, domain):
        state.apply(*entry[2:9])
        if entry.kind in _OBJECT_EVENTS and entry.name:
            yield entry.time, entry.name, state.domains.get(domain, {}).get(entry.name)


def find_period(recording: Recording, domain: str, start: float, end: float) -> Period:
    """A time outside the recording is a time of the tracks.

    It can still be meant as a time of the recording if it is within a day of that: when the other
    time is inside, or when it selects no track and is nearer to the recording than to the tracks.
    """
    since, until = recording.period()
    as_recorded = Period(max(start, since), end)
    given = list(filter(isfinite, (start, end)))
    outside = [one for one in given if not since <= one <= until]
    off_s = min((max(since - one, one - until) for one in outside), default=0)
    if not outside or (outside != given and off_s <= _NEAR_S and start <= until and end >= since):
        return as_recorded
    has_start, has_end = (since <= one <= until for one in (start, end))
    period = Period(
        *(start if has_start else since, end if has_end else until),
        *(-inf if has_start else start, inf if has_end else end),
    )
    first, last, earliest, latest = inf, -inf, inf, -inf
    for at, tag, recorded in object_states(recording, domain, period):
        if recorded and tag.startswith(TRACK):
            time = time_of(recorded.attributes, at)
            earliest, latest = min(earliest, time), max(latest, time)
            if period.has(time):
                first, last = min(first, at), at
    if first <= last:
        first = max(period.start, nextafter(first, -inf))
        return period._replace(start=first, end=end if has_end else last)
    if start <= until and end >= since:
        if earliest > latest:
            return as_recorded
        if off_s <= min(_NEAR_S, *(max(earliest - one, one - latest) for one in outside)):
            note = f"{domain} has no track of that period, so this is what was recorded in it"
            print(note, file=sys.stderr)
            return as_recorded
    tracks = f"tracks from {iso(earliest)} to {iso(latest)}" if earliest <= latest else "no tracks"
    raise EmptyPeriodError(
        f"{domain} has nothing in that period: it was recorded from {iso(since)} to {iso(until)}, "
        f"and has {tracks}"
    )
