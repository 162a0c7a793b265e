"""Turns one recorder's events for an object into its past states, and the holes between them."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from odsbus._errors import Refused
from odsbus._events import ObjectState
from odsbus._protocol import stamps
from odsbus._protocol.history import PastEvent, times_by_name
from odsbus._protocol.values.json_form import from_json
from odsbus._results import Hole, PastState

MAX_ENTRIES = 100_000
MAX_VALUES = 2_000_000  # The attributes of all states together.
MAX_BYTES = 64 * 1024 * 1024  # Of the events' values, as JSON.


@dataclass(frozen=True, slots=True)
class Shown:
    """The state that a watch shows, and the epoch of its owner's claim."""

    state: ObjectState
    epoch: int


@dataclass(slots=True)
class _Entry:
    """A state, the object's absence or a hole. It lasts until the next entry."""

    time: float
    state: ObjectState | None
    reason: str | None
    is_hole: bool = False
    epoch: int = 0


class Timeline:
    """Takes events in their order. All times are the recorder's until `result` is called."""

    def __init__(self, tag: str) -> None:
        self.until = -math.inf
        self._tag = tag
        self._entries: list[_Entry] = []
        self._state: ObjectState | None = None
        self._epoch = 0
        self._newest = (0, 0)  # The place of the last state, even after its deletion.
        self._why_absent = "absent"
        self._gap: str | None = None  # Why the recorder does not know the object's state.
        self._missing: list[str] = []
        self._batch_time: float | None = None  # The last entry is of a batch that has more events.
        self._values = self._bytes = 0

    def take(self, event: PastEvent) -> None:
        """Raises Refused past the bounds, and ValueError or TypeError for a malformed event."""
        time, value = max(event.time, self.until), from_json(event.value)
        self.until = time
        self._bytes += len(event.value)
        if event.kind == "gap":
            self._gap = event.reason or "the recorder was not in sync"
        elif event.kind == "synced":
            self._gap, self._missing = None, list(value)
        elif event.kind == "late":
            self._add(_Entry(time, None, event.reason, is_hole=True))
            self.until = time = max(time, float(value))
        else:
            self._apply(event, value)
        entry = self._present(time)
        if event.kind == "changed" or not self._entries or _is_news(entry, self._entries[-1]):
            self._add(entry)
            self._batch_time = time if event.more and not entry.is_hole else None

    def end(self, now: float, problem: str | None) -> None:
        """With a `problem`, the time since `until` is a hole."""
        if problem:
            self._add(_Entry(self.until, None, problem, is_hole=True))
        self.until = max(self.until, now)

    def has_reached(self, shown: Shown) -> bool:
        return self._newest >= _place(shown.epoch, shown.state)

    def end_at(self, shown: Shown) -> None:
        """Drop what is newer than the watch's state, and make that state the last entry."""
        entries, state = self._entries, shown.state
        states = [(at, one.state) for at, one in enumerate(entries) if one.state]
        same = [(at, one) for at, one in states if one.revision == state.revision]
        alike = [at for at, one in same if one.stale == state.stale]
        if equal := [at for at in alike if entries[at].reason == state.reason] or alike:
            del entries[equal[-1] + 1 :]
            return
        if same:
            count = same[-1][0] + 1
        else:
            place = _place(shown.epoch, state)
            newer = (at for at, one in states if _place(entries[at].epoch, one) > place)
            count = next(newer, len(entries))
        time = entries[count].time if count < len(entries) else self.until
        del entries[count:]
        if entries and not (same or entries[-1].is_hole):
            why = "the recorder lacks the state that the watch shows"
            entries.append(_Entry(entries[-1].time, None, why, is_hole=True))
        entries.append(_Entry(time, state, state.reason))

    def shortfall(self) -> tuple[bool, float, float]:
        """Less is better: whether it lacks the object, and the seconds without live values, and
        of those the seconds in holes. An absence counts only for the first."""
        holes_s = stale_s = 0.0
        for entry, end in self._spans():
            holes_s += end - entry.time if entry.is_hole else 0
            stale_s += end - entry.time if entry.state and entry.state.stale else 0
        return not any(one.state for one in self._entries), holes_s + stale_s, holes_s

    def result(self, offset_s: float) -> list[PastState | Hole]:
        def moment(time: float) -> datetime:
            return datetime.fromtimestamp(time + offset_s, UTC)

        return [
            Hole(moment(one.time), moment(end), one.reason or "")
            if one.is_hole
            else PastState(moment(one.time), one.state, one.reason)
            for one, end in self._spans()
        ]

    def _spans(self) -> list[tuple[_Entry, float]]:
        ends = [*(one.time for one in self._entries[1:]), self.until]
        return list(zip(self._entries, ends, strict=False))

    def _apply(self, event: PastEvent, value: Any) -> None:
        old, stamp = self._state, event.stamp or [0]
        if event.kind == "deleted":
            self._state, self._why_absent = None, event.reason or "deleted"
            return
        if event.kind in ("created", "live"):
            times = stamps.datetimes(times_by_name(value, stamp).items())
            reason = (event.reason or "stale") if event.stale else None
            new = ObjectState(dict(value), event.stale, reason, times, stamp[0], event.owner)
        elif old is None:
            raise ValueError(f"{event.kind!r} came for an object that does not exist")
        elif event.kind == "changed":
            attributes = old.attributes | value
            times = {name: at for name, at in old.times.items() if name not in value}
            times |= stamps.datetimes(times_by_name(value, stamp).items())
            for name in event.removed:
                attributes.pop(name, None)
                times.pop(name, None)
            new = ObjectState(attributes, old.stale, old.reason, times, stamp[0], old.owner)
        else:
            new = replace(_copy(old), stale=True, reason=event.reason)
        self._state, self._epoch = new, event.epoch or self._epoch
        self._newest = _place(self._epoch, new)
        if not new.stale:  # The recorder follows this object again, if not yet all others.
            self._gap = None

    def _present(self, time: float) -> _Entry:
        if self._gap:
            return _Entry(time, None, self._gap, is_hole=True)
        if self._state:
            return _Entry(time, self._state, self._state.reason, epoch=self._epoch)
        if self._missing:  # The object may be on one of those hosts.
            return _Entry(time, None, f"nothing came from {', '.join(self._missing)}", True)
        return _Entry(time, None, self._why_absent)

    def _add(self, entry: _Entry) -> None:
        if self._batch_time == entry.time:  # Nobody saw the object in the middle of a batch.
            self._entries.pop()
        self._batch_time = None
        if entry.is_hole and self._entries and self._entries[-1].is_hole:
            return
        self._entries.append(entry)
        self._values += len(entry.state.attributes) if entry.state else 0
        if len(self._entries) > MAX_ENTRIES or self._values > MAX_VALUES or self._bytes > MAX_BYTES:
            raise Refused(
                f"the history of {self._tag} has over {MAX_ENTRIES:,} states, {MAX_VALUES:,} "
                f"values or {MAX_BYTES // 2**20} MB: ask for fewer seconds, or use `odsbus query`"
            )


def _is_news(entry: _Entry, last: _Entry) -> bool:
    return entry.state is not last.state or entry.is_hole != last.is_hole


def _place(epoch: int, state: ObjectState) -> tuple[int, int]:
    """Orders the states of one tag: a later creation has a higher epoch, and a write adds one."""
    return epoch, state.revision


def _copy(state: ObjectState) -> ObjectState:
    return replace(state, attributes=dict(state.attributes), times=dict(state.times))
