"""Evaluates the views for a batch: each at most once, and a shared one only if it is needed."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odsbus.daemons.monitor.airspace.tables import AirspaceTables
from odsbus.daemons.monitor.evaluation.alert_table import AlertTable
from odsbus.daemons.monitor.evaluation.alerts import Alert, Row
from odsbus.daemons.monitor.evaluation.queries import Query, as_rows
from odsbus.daemons.monitor.evaluation.rule import Rule
from odsbus.daemons.monitor.language.catalog import CheckedView, ViewCatalog
from odsbus.daemons.monitor.language.options import RuleError
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows
from odsbus.daemons.monitor.tracking.extrapolation import extrapolated
from odsbus.daemons.monitor.tracking.history import History
from odsbus.daemons.monitor.tracking.whole_tracks import WholeTracks


@dataclass
class ViewOutcome:
    """What one view did in a batch."""

    seconds: float = 0
    queries: int = 0
    changed: list[Alert] = field(default_factory=list)
    unanswered: dict[int, str] = field(default_factory=dict)  # The failed cycles, and why.
    # By cycle, the aircraft for which a raster that it reads has no data.
    unknown: dict[int, set[str]] = field(default_factory=dict)

    def inherit_unknown(self, read: "ViewOutcome") -> None:
        for cycle, names in read.unknown.items():
            self.unknown[cycle] = names.union(self.unknown.get(cycle, ()))


class ViewEvaluator:
    """Evaluates the `wanted` views and the views that they read, batch after batch.

    It takes over the state of an `earlier` evaluator. `read` names a rule whose table the caller
    needs. A prediction has a nested evaluator for each of its future times.
    """

    def __init__(
        self,
        catalog: ViewCatalog,
        airspace: AirspaceTables,
        wanted: Iterable[str],
        earlier: "ViewEvaluator | None" = None,
        read: str = "",
    ) -> None:
        self._catalog, self._airspace = catalog, airspace
        views = catalog.needed_by(wanted)
        inputs = {name for view in views for name in view.inputs} | {read}
        self._since: float | None = earlier._since if earlier else None
        self._queries = {view.name: Query(view, catalog.database) for view in views}
        kept = earlier._past if earlier else {}
        self._past: dict[str, History | WholeTracks] = {
            name: kept.get(name) or make()
            for name, make in (("history", History), ("whole_tracks", WholeTracks))
            if name in inputs and name not in catalog.statements
        }
        self.rules: dict[str, Rule] = {}
        self._alert_tables: dict[str, AlertTable] = {}
        self._predictors: dict[str, list[ViewEvaluator]] = {}
        for view in views:
            if view.options.is_stateful:
                self._add_rule(view, earlier)
                if view.name in inputs:
                    raised = self.rules[view.name].alert_set.raised.values()
                    self._alert_tables[view.name] = AlertTable(view.schema, raised)
        self._tables: dict[str, CycleRows] = {}
        self._outcomes: dict[str, ViewOutcome] = {}

    def _add_rule(self, view: CheckedView, earlier: "ViewEvaluator | None") -> None:
        before = earlier.rules.get(view.name) if earlier else None
        form = view.schema, view.options.alerts
        if before and (before.view.schema, before.view.options.alerts) != form:
            before = None
        self.rules[view.name] = Rule(view, before)
        if original := view.options.predict:
            is_same = earlier and before and before.view.options == view.options
            predictors: list[Any] = earlier._predictors[view.name] if earlier and is_same else []
            self._predictors[view.name] = [
                ViewEvaluator(self._catalog, self._airspace, [original], one, original)
                for one in predictors or [None] * view.options.count
            ]

    def evaluate(self, batch: CycleBatch) -> dict[str, ViewOutcome]:
        self._batch = batch
        if self._since is None:
            self._since = batch.cycles[0].now
        self._outcomes = defaultdict(ViewOutcome)
        self._tables = {"tracks": batch.tracks}
        self._tables |= {name: past.add(batch) for name, past in self._past.items()}
        for rule in self.rules.values():
            self._apply(rule)
        return self._outcomes

    def _table(self, name: str) -> CycleRows:
        if name not in self._tables:
            outcome = self._outcomes[name]
            if name in self._queries:
                query = self._queries[name]
                self._tables[name] = as_rows(query.view, self._run(query), len(self._batch.cycles))
            else:
                began = time.perf_counter()
                self._tables[name] = self._airspace.rows(
                    name, self._batch, outcome.unanswered, outcome.unknown, self._since or 0
                )
                outcome.seconds += time.perf_counter() - began
        return self._tables[name]

    def _run(self, query: Query) -> list[Any]:
        view, outcome = query.view, self._outcomes[query.view.name]
        if view.lacks:
            return []
        among = view.options.among
        inputs: dict[str, CycleRows] = {}
        is_wanted = np.ones(len(self._batch.cycles), bool)
        # Inputs that are already computed go first: if one is empty, the rest may not be needed.
        for name in sorted(view.inputs, key=lambda one: (one != among, one not in self._tables)):
            rows = self._table(name)
            if among and (name == "tracks" or name in self._past):
                rows = _narrowed(rows, inputs[among])
            inputs[name] = rows
            outcome.inherit_unknown(self._outcomes[name])
            for cycle, reason in self._outcomes[name].unanswered.items():
                if is_wanted[cycle]:
                    outcome.unanswered[cycle], is_wanted[cycle] = reason, False
            if not rows.sizes.all() and self._catalog.needs_rows_from(view, name):
                is_wanted &= rows.sizes > 0
            if not is_wanted.any():
                return []
        began, cycles = time.perf_counter(), np.flatnonzero(is_wanted).tolist()
        pieces = query.run(inputs, cycles, self._batch.times, outcome.unanswered)
        outcome.seconds += time.perf_counter() - began
        outcome.queries += 1
        return pieces

    def _apply(self, rule: Rule) -> None:
        view, cycles = rule.view, self._batch.cycles
        outcome, alert_table = self._outcomes[view.name], self._alert_tables.get(view.name)
        pieces = [] if view.options.predict else self._run(self._queries[view.name])
        began = time.perf_counter()
        found = self._predict(view) if view.options.predict else _by_cycle(pieces, len(cycles))
        changed: dict[Alert, None] = {}
        for number, cycle in enumerate(cycles):
            try:
                rows: list[Row] | None = None
                if number not in outcome.unanswered:
                    rows = rule.rows_of(found[number]) if found[number] else []
                alerts = rule.step(cycle, rows, outcome.unknown.get(number, ()))
            except RuleError as error:
                outcome.unanswered[number] = view.statement.describe_fault(error)
                alerts = rule.step(cycle, None)
            if alerts:
                changed.update(dict.fromkeys(alerts))
                if alert_table:
                    alert_table.note(number, alerts)
        if alert_table:
            self._tables[view.name] = alert_table.close_batch(len(cycles))
        outcome.changed = list(changed)
        outcome.seconds += time.perf_counter() - began

    def _predict(self, view: CheckedView) -> list[list[tuple[Any, ...]]]:
        """Runs copies of the predicted rule, and of all that it reads, on extrapolated tracks."""
        options, unanswered = view.options, self._outcomes[view.name].unanswered
        soonest: list[dict[str, tuple[Any, ...]]] = [{} for _ in self._batch.cycles]
        for number, predictor in enumerate(self._predictors[view.name], 1):
            ahead_s = options.span * number / options.count
            try:
                batch = extrapolated(self._batch, ahead_s, options, self._catalog.database)
            except RuleError as error:
                reason = view.statement.describe_fault(str(error))
                unanswered.update(dict.fromkeys(range(len(soonest)), reason))
                break
            predicted = predictor.evaluate(batch)[options.predict]
            unanswered.update(predicted.unanswered)
            self._outcomes[view.name].inherit_unknown(predicted)
            columns = predictor._tables[options.predict].numbered.to_pydict().values()
            for key, aircraft, _, *values, cycle in zip(*columns, strict=True):
                soonest[cycle].setdefault(key, (key, aircraft, *values, ahead_s, cycle))
        return [list(rows.values()) for rows in soonest]


def _by_cycle(pieces: list[Any], count: int) -> list[list[tuple[Any, ...]]]:
    if count == 1:
        return pieces or [[]]
    found: list[list[tuple[Any, ...]]] = [[] for _ in range(count)]
    for piece in pieces:
        for row in piece:
            found[row[-1]].append(row)
    return found


def _narrowed(rows: CycleRows, candidates: CycleRows) -> CycleRows:
    """Keeps the rows of the aircraft that `candidates` names in the same cycle."""
    count, table = len(rows.sizes), rows.numbered
    named, cycles = candidates.numbered.column("aircraft").combine_chunks(), candidates.cycles
    if pa.types.is_list(named.type):
        named, cycles = named.flatten(), cycles[pc.list_parent_indices(named).to_numpy()]
    names = named.unique()

    def codes(aircraft: Any) -> Any:
        return pc.index_in(aircraft, names).fill_null(-1).to_numpy().astype(int) * count

    is_kept = np.isin(codes(table.column("aircraft")) + rows.cycles, codes(named) + cycles)
    kept = table.select(rows.table.column_names).filter(is_kept)
    return CycleRows.in_order(kept, rows.cycles[is_kept], count)
