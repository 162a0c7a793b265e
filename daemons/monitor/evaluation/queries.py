"""Runs a view's query for the cycles of a batch, and backs off if it keeps failing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from odsbus.daemons.monitor.language.catalog import CheckedView
from odsbus.daemons.monitor.language.database import RuleDatabase, TooSlow
from odsbus.daemons.monitor.language.options import RuleError
from odsbus.daemons.monitor.tracking.batch import CYCLE, CycleRows

MAX_ROWS = 1_000_000
MAX_SECONDS = 2.0
MAX_BACKOFF_S = 3600
_MAX_BATCH_ROWS = 5_000_000
_MIN_JOINT_CYCLES = 4  # For fewer, planning the joint query costs more than it saves.


@dataclass
class Query:
    """Runs one view for all cycles in a single statement if it can, or else cycle by cycle.

    Each consecutive failure doubles the time for which the view is not tried.
    """

    view: CheckedView
    database: RuleDatabase
    _can_join_cycles: bool = True
    _backoff_s: float = 0
    _retry_at: float = -np.inf
    _failure: str = ""

    def run(
        self, inputs: dict[str, CycleRows], cycles: list[int], times: Any, failed: dict[int, str]
    ) -> list[Any]:
        """Returns Arrow tables, or lists of tuples for a stateful view, with the cycle last.

        Adds each cycle that has no answer to `failed`, with the reason.
        """
        database = self.database
        fetch = database.rows if self.view.options.is_stateful else database.table
        if len(cycles) >= _MIN_JOINT_CYCLES and self._can_join_cycles and not self._backoff_s:
            for name, rows in inputs.items():
                database.register(f"_all_{name}", rows.numbered)
            database.register("_wanted", pa.table({CYCLE: cycles}))
            try:
                found = fetch(self._joint_sql(list(inputs)), MAX_SECONDS * 5)
                if len(found) <= _MAX_BATCH_ROWS:
                    return [found]
            except RuleError as error:
                self._can_join_cycles = not isinstance(error, TooSlow)
        pieces = []
        for cycle in cycles:
            if times[cycle] < self._retry_at:
                failed[cycle] = self._failure
                continue
            for name, rows in inputs.items():
                database.register(name, rows.at(cycle))
            sql = f"SELECT *, {cycle}::BIGINT AS {CYCLE} FROM ({self.view.sql})"
            try:
                if len(found := fetch(f"{sql} LIMIT {MAX_ROWS + 1}", MAX_SECONDS)) > MAX_ROWS:
                    raise RuleError(f"it gave over {MAX_ROWS:,} rows")
                pieces.append(found)
                self._backoff_s = 0
            except RuleError as error:
                self._retry_at = times[cycle] + self._backoff_s
                self._backoff_s = min(MAX_BACKOFF_S, 2 * self._backoff_s or 4)
                failed[cycle] = self._failure = self.view.statement.describe_fault(str(error))
        return pieces

    def _joint_sql(self, inputs: list[str]) -> str:
        """DuckDB makes this one plan, with the cycle as a further key of each join and group."""
        tables = ", ".join(
            f'"{name}" AS NOT MATERIALIZED (SELECT * EXCLUDE ({CYCLE}) FROM "_all_{name}" AS _one '
            f"WHERE _one.{CYCLE} = _wanted.{CYCLE})"
            for name in inputs
        )
        body = f"{f'WITH {tables} ' if tables else ''}FROM ({self.view.sql})"
        return (
            f"SELECT _found.*, _wanted.{CYCLE} FROM _wanted, LATERAL ({body}) AS _found "
            f"LIMIT {_MAX_BATCH_ROWS + 1}"
        )


def as_rows(view: CheckedView, pieces: list[Any], count: int) -> CycleRows:
    if not pieces:
        return CycleRows.in_order(view.schema.empty_table(), np.empty(0, int), count)
    table = pa.concat_tables(pieces)
    cycles, table = table.column(CYCLE).to_numpy(), table.drop_columns(CYCLE)
    if count > 1:
        order = np.argsort(cycles, kind="stable")
        table, cycles = table.take(order), cycles[order]
    return CycleRows.in_order(table, cycles, count)
