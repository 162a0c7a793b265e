"""Puts each instance's inputs in order, and gives them to the rules. It does no I/O of its own."""

import heapq
import logging
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf
from typing import Any

import cython

import odsbus
from odsbus._protocol.values.json_form import from_json
from odsbus.daemons._recording.database import StoreError
from odsbus.daemons.derive.rule_call import RuleCall
from odsbus.daemons.derive.store import StoredInput
from odsbus.daemons.derive.working_set import InstanceEntry, WorkingSet

MAX_WAITING_EACH = 100_000
MAX_WAITING, MAX_WAITING_BYTES = 1_000_000, 512 * 1024 * 1024
_LONGEST_PAUSE_S = 60.0
_USER_ERRORS = (Exception, SystemExit)

_log = logging.getLogger("odsbus.derive")

Source = odsbus.derive.Source[Any]
_Place = tuple[str, int, bool]  # An input's key and number, and whether it is a snapshot.


@dataclass(slots=True, eq=False)
class _Stall:
    """One instance's inputs from one source that wait for a missing or failing input."""

    source: Source
    key: str
    # By sequence number, in order of arrival, each with its arrival time.
    inputs: dict[int, tuple[StoredInput, float]] = field(default_factory=dict)
    highest: float = -inf
    error: str | None = None
    tries: int = 0
    due_at: float = 0.0

    @property
    def overdue_at(self) -> float:
        return next(iter(self.inputs.values()))[1] + self.source._patience


class DerivationEngine:
    """Applies each instance's inputs in sequence, holding back early ones and dropping repeats.

    `now` is monotonic, and `time` is wall time. At each commit, the caller stores and empties
    `finished`, `rejected` and `messages`.
    """

    def __init__(
        self,
        rules: odsbus.derive.Rules,
        working_set: WorkingSet,
        alive: Callable[[], None] = lambda: None,
    ) -> None:
        self.finished: list[int] = []
        self.rejected: list[tuple[StoredInput, str]] = []
        self.messages: list[tuple[str, str]] = []
        self.counts = Counter[str]()
        self.waiting = Counter[str]()  # By origin.
        self._rules = rules
        self._alive = alive
        self._call = RuleCall(working_set, rules.domain)
        self._working_set = working_set
        self._stalls: dict[tuple[str, str], _Stall] = {}
        self._timers: list[tuple[float, str, str]] = []
        self._waiting_count = self._waiting_bytes = 0
        self._now = self._time = 0.0

    @property
    def stalled(self) -> int:
        return len(self._stalls)

    def take(self, inputs: Iterable[StoredInput], now: float, time: float) -> None:
        self._now, self._time = now, time
        placed = []
        for stored in inputs:
            try:
                if not (source := self._rules._sources.get(stored.source)):
                    raise ValueError("the rules no longer have its source")
                value = from_json(stored.value)
                placed.append((source, stored, value, source._place_of(value)))
            except _USER_ERRORS as error:
                self.reject(stored, f"{error or type(error).__name__}")
        names = ((source._kind.__name__, place[0]) for source, _, _, place in placed)
        self._working_set.ensure_loaded(names)
        for source, stored, value, place in placed:
            try:
                self._offer(source, stored, value, place)
            except OverflowError as error:
                self.reject(stored, str(error))

    def check_stalls(self, now: float, time: float, grace_s: float = 0.0) -> None:
        """Retries or reports the stalls that have lasted their source's patience plus `grace_s`."""
        self._now, self._time = now, time
        while self._timers and self._timers[0][0] + grace_s <= now:
            due_at, source_name, key = heapq.heappop(self._timers)
            stall = self._stalls.get((source_name, key))
            if stall and stall.due_at == due_at:
                try:
                    self._time_out(stall)
                except OverflowError:  # There is no room for its instance yet.
                    self._wake_at(stall, now + _LONGEST_PAUSE_S)

    def reject(self, stored: StoredInput, reason: str) -> None:
        reason = reason[:1000].encode(errors="replace").decode().replace("\0", " ")
        _log.warning(
            "input %d from %s is in the table rejected: %s", stored.id, stored.origin, reason
        )
        self.counts["rejected"] += 1
        self.finished.append(stored.id)
        self.rejected.append((stored, reason))

    def _offer(self, source: Source, stored: StoredInput, value: Any, place: _Place) -> None:
        key, number, is_snapshot = place
        entry = self._working_set.get((source._kind.__name__, key))
        expected = entry.next.get(source.name, source._first)
        stall = self._stalls.get((source.name, key))
        same_number = stall and stall.inputs.get(number)
        is_correction = same_number and number == expected and same_number[0].value != stored.value
        if number < expected or (same_number and not (is_snapshot or is_correction)):
            self.counts["duplicates"] += 1
            self.finished.append(stored.id)
        elif number > expected and not is_snapshot:
            self._hold(source, key, number, stored)
        elif not (error := self._apply(source, entry, stored, value, number)):
            if stall:
                self._resume(stall, entry, skips=number > expected or bool(same_number))
            elif entry.stale_causes:  # From before a restart.
                self._set_stale(_Stall(source, key), entry, False)
        elif same_number:
            self.reject(stored, error)
        elif stall := self._hold(source, key, number, stored):
            stall.error = error if number == expected else stall.error
            self._set_stale(stall, entry, True)

    def _hold(self, source: Source, key: str, number: int, stored: StoredInput) -> _Stall | None:
        stall = self._stalls.get((source.name, key)) or _Stall(source, key)
        is_full: cython.bint = (
            self._waiting_count >= MAX_WAITING or self._waiting_bytes >= MAX_WAITING_BYTES
        )
        if stall.inputs and (is_full or len(stall.inputs) >= MAX_WAITING_EACH):
            # Keep the highest number, or nothing would show that the instance is behind.
            dropped = stored if number < stall.highest else self._release(stall, int(stall.highest))
            self.reject(dropped, "too many inputs wait for earlier ones")
            if dropped is stored:
                return None
        stall.highest = max(stall.highest, number)
        stall.inputs[number] = (stored, self._now - max(0.0, self._time - stored.time))
        self._count_waiting(stored, 1)
        if (source.name, key) not in self._stalls:
            self._stalls[source.name, key] = stall
            self._wake_at(stall, stall.overdue_at)
        return stall

    def _resume(self, stall: _Stall, entry: InstanceEntry, skips: bool) -> None:
        """Applies the waiting inputs now in sequence. With `skips`, rejects those passed over."""
        source, inputs = stall.source, stall.inputs
        for number in [one for one in inputs if one < entry.next[source.name]] if skips else ():
            self.reject(self._release(stall, number), "its instance was resynchronised past it")
        stall.error = None
        while (number := entry.next.get(source.name, source._first)) in inputs:
            stored = inputs[number][0]
            stall.error = self._apply(source, entry, stored, from_json(stored.value), number)
            if stall.error:
                break
            self._release(stall, number)
        if not inputs:
            del self._stalls[source.name, stall.key]
        elif stall.tries and not stall.error:  # The instance now waits for a different input.
            stall.tries = 0
            self._wake_at(stall, max(stall.overdue_at, self._now))
        is_late = bool(stall.error or (inputs and stall.overdue_at <= self._now))
        if is_late or entry.stale_causes:
            self._set_stale(stall, entry, is_late)

    def _time_out(self, stall: _Stall) -> None:
        source = stall.source
        if stall.overdue_at > self._now:
            return self._wake_at(stall, stall.overdue_at)
        entry = self._working_set.get((source._kind.__name__, stall.key))
        if stall.error:
            self._resume(stall, entry, skips=False)
            if not stall.inputs:
                return None
        first = entry.next.get(source.name, source._first)
        stall.tries += 1
        last = max(first, min(stall.inputs) - 1)
        missing = odsbus.derive.Missing(first, last, stall.tries, stall.error)
        if not stall.error:
            _log.warning("%s %s lacks %d to %d from %s", *entry.name, first, last, source.name)
        pause_s = min(source._patience * 2 ** min(stall.tries - 1, 20), _LONGEST_PAUSE_S)
        self._wake_at(stall, self._now + max(pause_s, source._patience))
        self._set_stale(stall, entry, True)
        if source._hook and (number := self._resynchronise(source, entry, missing)) is not None:
            entry.next[source.name] = number + 1
            self._resume(stall, entry, skips=True)
        return None

    def _resynchronise(
        self, source: Source, entry: InstanceEntry, missing: odsbus.derive.Missing
    ) -> int | None:
        assert source._hook
        self._alive()
        try:
            number = source._hook(self._call.begin(source._kind, entry), missing)
            if number is not None and (type(number) is not int or number < missing.first):
                raise ValueError(f"it must return None, or {missing.first} or more, not {number!r}")
            self._call.commit(self._time, self.messages)
        except StoreError:
            raise
        except _USER_ERRORS as error:
            _log.error("on_missing failed for %s %s: %s", *entry.name, describe_error(error))
            return None
        return number

    def _apply(
        self, source: Source, entry: InstanceEntry, stored: StoredInput, value: Any, number: int
    ) -> str | None:
        """Runs the rules for one input. Returns None, or a description of their error."""
        self._alive()
        given = odsbus.derive.Input(value, number, stored.origin, stored.time)
        fields = (value if type(value) is dict else {}).items()
        try:
            instance = self._call.begin(source._kind, entry)
            for where, rule in source._rules:
                if where.items() <= fields:
                    rule(instance, given)
            self._call.commit(self._time, self.messages)
        except StoreError:
            raise
        except _USER_ERRORS as error:
            why = describe_error(error)
            _log.error("%s %s is stalled at %d from %s: %s", *entry.name, number, source.name, why)
            return why
        entry.next[source.name] = number + 1
        self.finished.append(stored.id)
        self.counts["applied"] += 1
        return None

    def _set_stale(self, stall: _Stall, entry: InstanceEntry, is_stale: bool) -> None:
        """Marks or unmarks the instance as stale, and all the instances that its rules used."""
        label = entry.label + stall.source.name
        if (label in entry.stale_causes) == is_stale:
            return
        for one in [entry, *(self._working_set.get((kind, key)) for kind, key in entry.related)]:
            others = [other for other in one.stale_causes if other != label]
            one.stale_causes = [*others, label] if is_stale else others
            self._working_set.mark_changed(one)

    def _release(self, stall: _Stall, number: int) -> StoredInput:
        stored, _ = stall.inputs.pop(number)
        self._count_waiting(stored, -1)
        return stored

    def _count_waiting(self, stored: StoredInput, sign: int) -> None:
        self._waiting_count += sign
        self._waiting_bytes += sign * len(stored.value)
        self.waiting[stored.origin] += sign
        if not self.waiting[stored.origin]:
            del self.waiting[stored.origin]

    def _wake_at(self, stall: _Stall, due_at: float) -> None:
        stall.due_at = due_at
        heapq.heappush(self._timers, (due_at, stall.source.name, stall.key))


def describe_error(error: BaseException) -> str:
    """Describes an error, with the innermost file and line of the user's own code."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        is_odsbus = frame.f_globals.get("__name__", "").partition(".")[0] == "odsbus"
        if not (is_odsbus or frame.f_code.co_filename.startswith("<")):
            place = f"{frame.f_code.co_filename}:{line}: "
    return f"{place}{type(error).__name__}: {error}"
