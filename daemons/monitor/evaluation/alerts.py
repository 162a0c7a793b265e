"""Raises and clears one rule's alerts, with delays that keep noise from doing either."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from odsbus.daemons.monitor.language.options import RuleError, ViewOptions
from odsbus.daemons.monitor.tracking.tracker import Cycle

MAX_ALERTS = 500_000

Row = tuple[str, tuple[str, ...], tuple[Any, ...]]  # Key, aircraft and values.


@dataclass(slots=True, eq=False)
class Alert:
    """One alert, or a candidate for one that is not yet confirmed."""

    key: str
    aircraft: tuple[str, ...]
    values: tuple[Any, ...]
    peak: tuple[Any, ...]
    start: float
    end: float  # The last cycle in which a new report supported it.
    seen: float
    count: int = 0
    unheard: set[str] | None = None  # The aircraft that must report before `count` rises.
    # The aircraft that had no altitude at its last row. It does not depend on theirs.
    without_altitude: Collection[str] = ()
    stale: bool = False
    has_ended: bool = False


class AlertSet:
    """Applies `confirm`, `lasting`, `ttl` and `peak` to a view's rows, cycle by cycle.

    A cycle's cost depends on its rows and on the alerts that end, not on how many the ttl keeps.
    """

    def __init__(self, options: ViewOptions, columns: list[str]) -> None:
        self.needs_altitude = False
        self.raised: OrderedDict[str, Alert] = OrderedDict()  # The least recently seen first.
        self._pending: dict[str, Alert] = {}
        self.configure(options, columns)

    def configure(self, options: ViewOptions, columns: list[str]) -> None:
        self._options = options
        self._peak = [(columns.index(key.column), key) for key in options.peak]

    def step(
        self,
        cycle: Cycle,
        rows: Iterable[Row] | None,
        starts: Mapping[str, float] | None = None,
        unknown: Collection[str] = (),
    ) -> list[Alert]:
        """Returns the alerts that began, changed or ended. `rows` is None if the view failed.

        An input of the view has no value for the aircraft in `unknown`.
        """
        now, fresh, stale, known = cycle.now, cycle.fresh, cycle.stale, cycle.known
        raised, changed = self.raised, []
        without_altitude = cycle.without_altitude if self._options.alerts else ()
        pending, self._pending = self._pending, {}
        for key, aircraft, values in rows or ():
            is_fresh = not aircraft
            for name in aircraft:
                if name in stale:
                    break
                is_fresh = is_fresh or name in fresh or name not in known
            else:
                alert = raised.get(key)
                if alert is None:
                    start = starts[key] if starts else now
                    alert = pending.get(key) or Alert(
                        key, aircraft, values, values, start, now, now
                    )
                    alert.aircraft = aircraft
                    if self._is_beyond(values, alert.peak):
                        alert.peak = values
                    if not self._is_confirmed(alert, cycle):
                        self._pending[key] = alert
                        continue
                    alert.values = values
                    alert.end = now
                    raised[key] = alert
                    changed.append(alert)
                else:
                    raised.move_to_end(key)
                    if alert.values != values or alert.aircraft != aircraft or alert.stale:
                        alert.aircraft, alert.values, alert.stale = aircraft, values, False
                        if self._is_beyond(values, alert.peak):
                            alert.peak = values
                        changed.append(alert)
                    if is_fresh:
                        alert.end = now
                alert.seen, alert.without_altitude = now, without_altitude
        # A candidate survives a stale track, as reports can be that far apart.
        for key, alert in pending.items() if stale else ():
            if key not in raised and any(name in stale for name in alert.aircraft):
                self._pending.setdefault(key, alert)
        changed += self._age(cycle, unknown, is_unanswered=rows is None)
        return changed

    def check_room(self, rows: int) -> None:
        if len(self.raised) + rows > MAX_ALERTS:
            raise RuleError(f"its ttl would keep over {MAX_ALERTS:,} rows")

    def end_all(self) -> list[Alert]:
        ended = list(self.raised.values())
        for alert in ended:
            alert.has_ended = True
        self.raised.clear()
        self._pending.clear()
        return ended

    def _is_confirmed(self, alert: Alert, cycle: Cycle) -> bool:
        if alert.count < self._options.confirm:
            alert.unheard = {
                name
                for name in alert.unheard or ()
                if name in alert.aircraft and name in cycle.known and name not in cycle.fresh
            }
            if not alert.unheard:
                alert.count, alert.unheard = alert.count + 1, set(alert.aircraft)
        is_old = cycle.now - alert.start >= self._options.lasting
        return is_old and alert.count >= self._options.confirm

    def _is_beyond(self, values: tuple[Any, ...], peak: tuple[Any, ...]) -> bool:
        """Without the option `peak`, the last values count."""
        for at, key in self._peak:
            new, old = values[at], peak[at]
            if key.is_absolute:
                new, old = new and abs(new), old and abs(old)
            if new != old:
                return old is None or (new is not None and (new > old) == key.is_highest)
        return not self._peak

    def _has_stale_input(self, alert: Alert, cycle: Cycle, unknown: Collection[str]) -> bool:
        without_altitude = cycle.without_altitude if self.needs_altitude else ()
        is_named = any(
            name in cycle.stale
            or name in unknown
            or (name in without_altitude and name not in alert.without_altitude)
            for name in alert.aircraft
        )
        return is_named if alert.aircraft else cycle.has_stale_on_bus

    def _age(self, cycle: Cycle, unknown: Collection[str], is_unanswered: bool) -> list[Alert]:
        now, ttl = cycle.now, self._options.ttl
        changed, returned = [], []
        for alert in self.raised.values():
            if alert.seen == now:
                break
            is_over = now - alert.seen > ttl
            if not self._options.alerts:  # The rows of a view without alerts end only by their ttl.
                if not is_over:
                    break
            elif any(name not in cycle.known for name in alert.aircraft):
                is_over = True
            elif is_unanswered or self._has_stale_input(alert, cycle, unknown):
                if not alert.stale:
                    alert.stale = True
                    changed.append(alert)
                continue
            elif alert.stale:  # One noisy report after a gap must not clear it either.
                alert.stale, is_over = False, not ttl
                alert.seen = now
                returned.append(alert)
            if is_over:
                alert.has_ended = True
                changed.append(alert)
        for alert in returned:
            self.raised.move_to_end(alert.key)
        for alert in changed:
            if alert.has_ended:
                del self.raised[alert.key]
        return changed + [alert for alert in returned if not alert.has_ended]
