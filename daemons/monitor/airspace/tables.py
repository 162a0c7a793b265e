"""Gathers the tables that rules can read besides the tracks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from odsbus.daemons.monitor.airspace.airports import read_airports
from odsbus.daemons.monitor.airspace.flight_plans import read_plans
from odsbus.daemons.monitor.airspace.weather import Weather
from odsbus.daemons.monitor.airspace.zones import Zones
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows
from odsbus.daemons.monitor.tracking.tracker import Cycle


@dataclass(frozen=True)
class AirspaceFiles:
    """The paths of the files that describe the airspace."""

    airports: Path | None = None
    runways: Path | None = None
    zones: tuple[Path, ...] = ()
    plans: tuple[Path, ...] = ()
    weather: tuple[Path, ...] = ()
    weather_shift_s: float = 0


class AirspaceTables:
    """Holds the `fixed` tables, and computes `clock`, `overflights` and `rain` for each batch.

    Raises SourceError for a file that cannot be used. `notes` lists the parts that were left out.
    """

    def __init__(self, files: AirspaceFiles, cycle_s: float) -> None:
        self.notes: list[str] = []
        self._cycle_s = cycle_s
        self._zones = Zones(files.zones, self.notes)
        self.weather = Weather(files.weather, files.weather_shift_s)
        self.fixed = read_airports(files.airports, files.runways, self.notes)
        self.fixed |= read_plans(files.plans, self.notes) | {"zones": self._zones.table}

    def schemas(self) -> dict[str, Any]:
        """The schemas of the tables that change from cycle to cycle."""
        batch = CycleBatch.of([Cycle(0, [], [], b"", (), (), ())])
        schemas = dict.fromkeys(("tracks", "history"), batch.tracks.table.schema)
        for name in ("clock", "overflights", "rain"):
            schemas[name] = self.rows(name, batch, {}, 0).table.schema
        return schemas

    def rows(
        self, name: str, batch: CycleBatch, unanswered: dict[int, str], since: float
    ) -> CycleRows:
        """Computes one table, and adds the cycles for which it is unknown to `unanswered`."""
        if name == "overflights":
            return self._zones.overflights(batch)
        if name == "rain":
            return self.weather.rain(batch, unanswered)
        count = len(batch.cycles)
        cycle_s = np.full(count, float(self._cycle_s))
        clock = pa.table({"now": batch.times, "cycle_s": cycle_s, "running_s": batch.times - since})
        return CycleRows.in_order(clock, np.arange(count), count)
