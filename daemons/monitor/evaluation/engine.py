"""Evaluates all rules on batches of cycles. It knows nothing of track files or the bus."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from odsbus.daemons.monitor.airspace.tables import AirspaceTables
from odsbus.daemons.monitor.evaluation.evaluator import ViewEvaluator, ViewOutcome
from odsbus.daemons.monitor.evaluation.rule import AlertChange, Rule
from odsbus.daemons.monitor.evaluation.unjudged import UnjudgedAircraft
from odsbus.daemons.monitor.language.catalog import ViewCatalog
from odsbus.daemons.monitor.language.statements import Statement, read_statements
from odsbus.daemons.monitor.tracking.batch import CycleBatch
from odsbus.daemons.monitor.tracking.history import HISTORY_S
from odsbus.daemons.monitor.tracking.tracker import Cycle

_SHIPPED_RULES = Path(__file__).parents[1] / "rules"
_BATCH_TRACKS = 50_000
_BATCH_CYCLES = 1000


@dataclass
class BatchResult:
    """The alert changes of one batch, and each view's outcome."""

    changes: list[AlertChange] = field(default_factory=list)
    outcomes: dict[str, ViewOutcome] = field(default_factory=dict)
    cycles: Sequence[Cycle] = ()
    seconds: float = 0


def shipped_statements() -> list[Statement]:
    return [one for path in sorted(_SHIPPED_RULES.glob("*.sql")) for one in read_statements(path)]


class RuleEngine:
    """Owns the catalog and the evaluator, and carries alerts over when the rules are reloaded."""

    def __init__(
        self, statements: list[Statement], airspace: AirspaceTables, wants: Callable[[str], bool]
    ) -> None:
        self._wants = wants
        self.unjudged = UnjudgedAircraft()
        self.suspended: dict[str, Rule] = {}  # Rules that an edit has broken, with their alerts.
        # Stateful views without alerts that are broken, or that only broken views read.
        self._suspended_windows: dict[str, Rule] = {}
        self._build(statements, airspace, None)

    def close(self) -> None:
        self.catalog.database.close()

    @property
    def rules(self) -> dict[str, Rule]:
        """The rules whose alerts are wanted."""
        return {name: one for name, one in self._evaluator.rules.items() if name in self.names}

    def reload(self, statements: list[Statement], airspace: AirspaceTables) -> list[AlertChange]:
        """A rule keeps its alerts if it keeps its columns. A broken rule's alerts turn stale."""
        alerting, database = self.rules | self.suspended, self.catalog.database
        self._evaluator.rules |= self.suspended | self._suspended_windows
        before = self._evaluator.rules
        self._build(statements, airspace, self._evaluator)
        database.close()
        rules, changes = self.rules, []
        broken, declared = self.catalog.broken, self.catalog.statements
        self.suspended = {name: one for name, one in alerting.items() if name in broken}
        idle = declared.keys() - self._evaluator.rules.keys() - alerting.keys()
        self._suspended_windows = {name: one for name, one in before.items() if name in idle}
        for name, rule in alerting.items():
            continues = name in rules and rules[name].alert_set is rule.alert_set
            if not (continues or name in self.suspended):
                changes += rule.changes(rule.alert_set.end_all())
        return changes

    def restart(self) -> list[AlertChange]:
        """Ends all alerts and forgets the past. Call it when data time has gone back."""
        rules, self._suspended_windows = self.rules | self.suspended, {}
        self._evaluator = ViewEvaluator(self.catalog, self._airspace, self.names)
        return [one for rule in rules.values() for one in rule.changes(rule.alert_set.end_all())]

    def has_room(self, cycles: int, tracks: int) -> bool:
        """Whether a batch of this size can take another cycle."""
        return cycles < _BATCH_CYCLES and tracks < self._batch_tracks

    def evaluate(self, cycles: Sequence[Cycle]) -> BatchResult:
        began = time.perf_counter()
        batch, may_fly = self._airspace.slow_flights.resolve(CycleBatch.of(cycles))
        self.unjudged.note(batch, may_fly)
        outcomes = self._evaluator.evaluate(batch)
        self._airspace.coverage.note(batch)
        changes = []
        for name, rule in self.rules.items():
            changes += rule.changes(outcomes[name].changed)
        for rule in self.suspended.values():
            changes += rule.changes(rule.step(cycles[-1], None))
        for rule in self._suspended_windows.values():
            rule.step(cycles[-1], None)
        return BatchResult(changes, outcomes, cycles, time.perf_counter() - began)

    def _build(
        self, statements: list[Statement], airspace: AirspaceTables, earlier: ViewEvaluator | None
    ) -> None:
        self._airspace = airspace
        self.catalog = ViewCatalog(statements, airspace.fixed, airspace.schemas(), airspace.lacking)
        views = self.catalog.views.values()
        self.names = {view.name for view in views if view.options.alerts and self._wants(view.name)}
        self._evaluator = ViewEvaluator(self.catalog, airspace, self.names, earlier)
        # After this long without a track, further cycles cannot change anything.
        self.memory_s = HISTORY_S + sum(view.options.ttl + view.options.lasting for view in views)
        # These two tables have many rows for each track.
        inputs = {name for view in self.catalog.needed_by(self.names) for name in view.inputs}
        rows_each = 25 if "whole_tracks" in inputs else 10 if "history" in inputs else 1
        self._batch_tracks = _BATCH_TRACKS // rows_each
