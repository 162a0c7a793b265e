"""Cycles that are evaluated together, and the rows that a table has in each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odsbus.daemons.monitor.sphere import KM_S_PER_KT, RADIUS_KM, Array, headings, unit_vectors
from odsbus.daemons.monitor.tracking.aircraft import FIELDS
from odsbus.daemons.monitor.tracking.tracker import Cycle, MissingTrack

CYCLE = "_cycle"
_MISSING = pa.schema(
    dict.fromkeys(MissingTrack._fields, pa.float64())
    | dict.fromkeys(("address", "callsign", "squawk"), pa.string())
    | {"airborne": pa.bool_()}
)


@dataclass(frozen=True)
class CycleRows:
    """A table over a batch. Cycle `n` has the rows from `starts[n]` up to `ends[n]`."""

    table: Any
    starts: Array
    ends: Array

    @staticmethod
    def in_order(table: Any, cycles: Array, count: int) -> "CycleRows":
        bounds = np.searchsorted(cycles, np.arange(count + 1))
        return CycleRows(table, bounds[:-1], bounds[1:])

    @cached_property
    def sizes(self) -> Array:
        return np.asarray(self.ends - self.starts)

    @cached_property
    def cycles(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def at(self, cycle: int) -> Any:
        if self.sizes[cycle] == self.table.num_rows:
            return self.table
        return self.table.slice(self.starts[cycle], self.sizes[cycle])

    @cached_property
    def numbered(self) -> Any:
        """The rows of all cycles, with the cycle's index in an extra column."""
        table = self.table
        if len(self.cycles) != table.num_rows or (self.starts[1:] != self.ends[:-1]).any():
            table = table.take(ranges(self.starts, self.sizes))
        return table.append_column(CYCLE, pa.array(self.cycles))


def ranges(starts: Array, sizes: Array) -> Array:
    """Concatenates `range(start, start + size)` for each start and size."""
    return np.asarray(np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes))


@dataclass(frozen=True)
class CycleBatch:
    """The tracks of consecutive cycles, as columns with one element per track and cycle."""

    cycles: Sequence[Cycle]
    cycle_of: Array  # The index of each track's cycle.
    aircraft: Any
    callsigns: Any
    fields: dict[str, Array]
    ahead_s: float = 0  # For a prediction, how far the cycles' times have been put forward.

    @staticmethod
    def of(cycles: Sequence[Cycle]) -> "CycleBatch":
        states = np.frombuffer(b"".join([one.states for one in cycles])).reshape(-1, len(FIELDS))
        return CycleBatch(
            cycles,
            np.repeat(np.arange(len(cycles)), [len(one.aircraft) for one in cycles]),
            pa.array(list(chain.from_iterable(one.aircraft for one in cycles)), pa.string()),
            pa.array(list(chain.from_iterable(one.callsigns for one in cycles)), pa.string()),
            dict(zip(FIELDS, np.ascontiguousarray(states.T), strict=True)),
        )

    @cached_property
    def times(self) -> Array:
        return np.array([one.now for one in self.cycles], float)

    def rows(self, columns: dict[str, Any], tracks: Array) -> CycleRows:
        """Builds a table with a row for each of `tracks`, which are ascending indexes."""
        table = pa.table({"aircraft": self.aircraft.take(tracks)} | columns)
        return CycleRows.in_order(table, self.cycle_of[tracks], len(self.cycles))

    @cached_property
    def tracks(self) -> CycleRows:
        numbers = dict(self.fields)
        flags = {name: numbers.pop(name) != 0 for name in ("on_ground", "airborne")}
        numbers["now"] = self.times[self.cycle_of]
        numbers["age_s"] = numbers["now"] - numbers["time"]
        place = numbers["latitude"], numbers["longitude"]
        speed = numbers["groundspeed_kt"] * KM_S_PER_KT
        velocity = np.nan_to_num(headings(*place, numbers["track_deg"]) * speed)
        position = unit_vectors(*place) * RADIUS_KM + velocity * numbers["age_s"]
        numbers.update(zip(("x", "y", "z", "vx", "vy", "vz"), (*position, *velocity), strict=True))
        columns = {name: pa.array(values, from_pandas=True) for name, values in numbers.items()}
        columns["squawk"] = pc.utf8_lpad(columns["squawk"].cast("int16").cast("string"), 4, "0")
        table = pa.table({"aircraft": self.aircraft, "callsign": self.callsigns} | columns | flags)
        return CycleRows.in_order(table, self.cycle_of, len(self.cycles))

    def missing_tracks(self) -> CycleRows:
        rows = [row._asdict() for one in self.cycles for row in one.missing]
        cycles = np.repeat(np.arange(len(self.cycles)), [len(one.missing) for one in self.cycles])
        table = pa.Table.from_pylist(rows, _MISSING)
        table = table.append_column("now", pa.array(self.times[cycles]))
        return CycleRows.in_order(table, cycles, len(self.cycles))
