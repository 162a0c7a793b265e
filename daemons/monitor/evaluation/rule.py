"""Turns the query results of a stateful view into alerts."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from odsbus.daemons.monitor.evaluation.alerts import Alert, AlertSet, Row
from odsbus.daemons.monitor.evaluation.group_matcher import GroupMatcher
from odsbus.daemons.monitor.evaluation.pattern_matcher import PatternMatcher
from odsbus.daemons.monitor.language.catalog import CheckedView
from odsbus.daemons.monitor.language.options import RuleError
from odsbus.daemons.monitor.tracking.tracker import Cycle


class AlertChange(NamedTuple):
    """An alert that has begun, changed or ended, with the view that it belongs to."""

    view: CheckedView
    alert: Alert

    def attributes(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.view.values, values, strict=True))


class Rule:
    """A stateful view, with its alerts and any pattern or group matcher.

    It takes over the state of an `earlier` version that has the same columns.
    """

    def __init__(self, view: CheckedView, earlier: "Rule | None") -> None:
        self.view = view
        options = view.options
        self._matcher: PatternMatcher | GroupMatcher | None = None
        if earlier and earlier.view.options == options:
            self._matcher = earlier._matcher
        elif options.pattern or options.groups:
            self._matcher = PatternMatcher(options) if options.pattern else GroupMatcher(options)
        if options.groups:  # The matcher applies these options, to the pairs and groups.
            options = replace(options, confirm=1, ttl=0, lasting=0)
        self.alert_set: AlertSet = earlier.alert_set if earlier else AlertSet(options, view.values)
        self.alert_set.configure(options, view.values)
        self.alert_set.needs_altitude = view.needs_altitude

    def rows_of(self, found: list[tuple[Any, ...]]) -> list[Row]:
        """Converts one cycle's result tuples (key, aircraft, values..., cycle) to rows."""
        rows: list[Row]
        if self.view.has_list:
            lists = [tuple(sorted(filter(None, row[1] or ()))) for row in found]
            rows = [
                (row[0] if self.view.has_key else "-".join(aircraft), aircraft, row[2:-1])
                for row, aircraft in zip(found, lists, strict=True)
            ]
        else:
            at = 0 if self.view.has_key else 1
            rows = [(row[at], (row[1],) if row[1] else (), row[2:-1]) for row in found]
        keys = {row[0] for row in rows}
        if None in keys or "" in keys:
            column = "key" if self.view.has_key else "aircraft"
            raise RuleError(f"a row's {column} is null or empty")
        if len(keys) < len(rows):  # Of rows with one key, keep the same one each time.
            rows = list({row[0]: row for row in sorted(rows, key=repr, reverse=True)}.values())
        return rows

    def step(
        self, cycle: Cycle, rows: list[Row] | None, unknown: Collection[str] = ()
    ) -> list[Alert]:
        if rows is None:
            return self.alert_set.step(cycle, None)
        self.alert_set.check_room(len(rows))
        if self._matcher is None:
            return self.alert_set.step(cycle, rows, None, unknown)
        rows = self._matcher.step(cycle, rows)
        return self.alert_set.step(cycle, rows, self._matcher.starts, unknown)

    def changes(self, alerts: Iterable[Alert]) -> list[AlertChange]:
        return [AlertChange(self.view, alert) for alert in alerts]
