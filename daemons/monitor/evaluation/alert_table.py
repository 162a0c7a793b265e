"""Presents a rule's alerts as a table that other views can read."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from odsbus.daemons.monitor.evaluation.alerts import Alert
from odsbus.daemons.monitor.tracking.batch import CycleRows, ranges

_OPEN = 1 << 60


class AlertTable:
    """Keeps a row for each version of an alert, with the range of cycles in which it holds.

    Only alerts that change pass through Python.
    """

    def __init__(self, schema: Any, raised: Iterable[Alert]) -> None:
        self._schema = schema
        self._has_list = pa.types.is_list(schema.field("aircraft").type)
        self._table = schema.empty_table()
        self._ids = np.empty(0, int)
        self._current: dict[str, int] = {}
        self._next_id = 0
        self._added: list[tuple[Any, ...]] = []
        self._firsts: list[int] = []
        self._lasts: dict[int, int] = {}
        self.note(0, raised)

    def note(self, cycle: int, changed: Iterable[Alert]) -> None:
        for alert in changed:
            if (version := self._current.pop(alert.key, None)) is not None:
                self._lasts[version] = cycle
            if not alert.has_ended:
                self._current[alert.key] = self._next_id
                self._next_id += 1
                aircraft = alert.aircraft if self._has_list else next(iter(alert.aircraft), None)
                self._added.append((alert.key, aircraft, alert.start, *alert.values))
                self._firsts.append(cycle)

    def close_batch(self, count: int) -> CycleRows:
        table, ids, kept = self._table, self._ids, len(self._ids)
        if self._added:
            columns = list(map(pa.array, zip(*self._added, strict=True), self._schema.types))
            added = pa.table(columns, schema=self._schema)
            table = pa.concat_tables([table, added]).combine_chunks()
            ids = np.concatenate([ids, np.arange(self._next_id - len(self._added), self._next_id)])
        firsts, lasts = np.zeros(len(ids), int), np.full(len(ids), _OPEN)
        firsts[kept:] = self._firsts
        lasts[np.searchsorted(ids, list(self._lasts))] = list(self._lasts.values())
        self._table = table.filter(lasts == _OPEN) if self._lasts else table
        self._ids = ids[lasts == _OPEN]
        self._added, self._firsts, self._lasts = [], [], {}
        if count == 1:
            return CycleRows(self._table, np.array([0]), np.array([len(self._ids)]))
        lengths = np.minimum(lasts, count) - firsts
        cycles = ranges(firsts, lengths)
        order = np.argsort(cycles, kind="stable")
        versions = np.repeat(np.arange(len(ids)), lengths)[order]
        return CycleRows.in_order(table.take(versions), cycles[order], count)
