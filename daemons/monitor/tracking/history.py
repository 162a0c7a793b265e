"""The table `history`: the last two minutes of tracks, from the cycles in which they reported."""

from typing import Any

import numpy as np
import pyarrow as pa

from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows

HISTORY_S = 120


class History:
    """Appends and drops whole chunks of the table, so that kept rows are never copied."""

    def __init__(self) -> None:
        self._table: Any = None
        self._times = np.empty(0)  # The time of each cycle that is kept.
        self._sizes = np.empty(0, int)  # The number of rows of each.

    def add(self, batch: CycleBatch) -> CycleRows:
        flags = [name in one.fresh for one in batch.cycles for name in one.aircraft]
        is_fresh = np.array(flags, bool)
        fresh_rows = batch.tracks.table.filter(is_fresh)
        table = fresh_rows if self._table is None else pa.concat_tables([self._table, fresh_rows])
        times = np.concatenate([self._times, batch.times])
        sizes = np.bincount(batch.cycle_of[is_fresh], minlength=len(batch.cycles))
        sizes = np.concatenate([self._sizes, sizes])
        bounds = np.concatenate([[0], sizes.cumsum()])
        firsts = np.searchsorted(times, batch.times - HISTORY_S, "right")
        kept = firsts[-1]
        self._table = table.slice(bounds[kept])
        self._times, self._sizes = times[kept:], sizes[kept:]
        return CycleRows(table, bounds[firsts], bounds[-len(batch.cycles) :])
