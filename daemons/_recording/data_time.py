"""Finds a period of a recording by the time of its tracks, which differs in a replay."""

from collections.abc import Iterator, Mapping
from math import inf, isfinite, nextafter
from typing import Any, NamedTuple

from odsbus.daemons._recording.database import StoreError
from odsbus.daemons._recording.reader import Recording, iso
from odsbus.daemons._recording.recorded_state import RecordedObject

TRACK = "TRACK."
_LAST_TIME = 1e11
_OBJECT_EVENTS = ("created", "changed", "live", "stale", "deleted")


class EmptyPeriodError(StoreError):
    """The recording has nothing in a period. The message says which periods it has."""


class Period(NamedTuple):
    """What was recorded from `start` to `end`, with tracks from `data_start` to `data_end`."""

    start: float
    end: float
    data_start: float = -inf
    data_end: float = inf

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
    """If neither time lies within the recording, they are first tried as times of the tracks."""
    since, until = recording.period()
    as_recorded = Period(max(start, since), end)
    given = list(filter(isfinite, (start, end)))
    if not given or any(since <= one <= until for one in given):
        return as_recorded
    first, last, earliest, latest = inf, -inf, inf, -inf
    for at, tag, recorded in object_states(recording, domain, Period(since, until)):
        if recorded and tag.startswith(TRACK):
            time = time_of(recorded.attributes, at)
            earliest, latest = min(earliest, time), max(latest, time)
            if start <= time <= end:
                first, last = min(first, at), at
    if first <= last:
        return Period(max(since, nextafter(first, -inf)), last, start, end)
    if start <= until and end >= since:
        return as_recorded
    tracks = f"tracks from {iso(earliest)} to {iso(latest)}" if earliest <= latest else "no tracks"
    raise EmptyPeriodError(
        f"{domain} has nothing in that period: it was recorded from {iso(since)} to {iso(until)}, "
        f"and has {tracks}"
    )
