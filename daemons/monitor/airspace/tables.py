"""Gathers the tables that rules can read besides the tracks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons.monitor.airspace.airport_coverage import AirportCoverage
from odsbus.daemons.monitor.airspace.airports import read_airports
from odsbus.daemons.monitor.airspace.flight_plans import read_plans
from odsbus.daemons.monitor.airspace.raster_series import RAIN, RasterSeries
from odsbus.daemons.monitor.airspace.slow_flights import SlowFlights
from odsbus.daemons.monitor.airspace.zones import Zones
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows
from odsbus.daemons.monitor.tracking.tracker import Cycle
from odsbus.daemons.monitor.tracking.whole_tracks import WholeTracks

_COMPUTED = ("clock", "overflights", "missing_tracks")


@dataclass(frozen=True)
class AirspaceFiles:
    """The paths of the files that describe the airspace."""

    airports: Path | None = None
    runways: Path | None = None
    zones: tuple[Path, ...] = ()
    plans: tuple[Path, ...] = ()
    weather: tuple[Path, ...] = ()
    weather_shift_s: float = 0
    rasters: tuple[tuple[str, Path], ...] = ()  # Each with the name of its table.


class AirspaceTables:
    """Holds the `fixed` tables, and computes the others for each batch.

    Raises SourceError for a file that cannot be used. `notes` lists the parts that were left out,
    and `remarks` those that a sound file can lack.
    """

    def __init__(self, files: AirspaceFiles, cycle_s: float) -> None:
        self.notes: list[str] = []
        self.remarks: list[str] = []
        self._cycle_s = cycle_s
        self.fixed = read_airports(files.airports, files.runways, self.notes, self.remarks)
        self.slow_flights = SlowFlights(self.fixed["airports"])
        self.coverage = AirportCoverage(files.airports, self.fixed["airports"])
        self._zones = Zones(files.zones, self.fixed["airports"], self.notes)
        self.fixed |= read_plans(files.plans, self.notes) | {"zones": self._zones.table}
        self.rasters = {RAIN: RasterSeries(RAIN, files.weather, files.weather_shift_s)}
        taken = self.fixed.keys() | self.schemas()
        for name in dict(files.rasters):
            if name in taken:
                raise SourceError(f"--raster {name}: a table of the monitor has that name")
            paths = [path for other, path in files.rasters if other == name]
            self.rasters[name] = RasterSeries(name, paths, files.weather_shift_s)
        given = (
            ("--airports", files.airports, ("airports", "runways", "runway_cells")),
            ("--runways", files.runways, ("runway_strips",)),
            ("--zones", files.zones, ("zones", "overflights")),
            ("--plans", files.plans, ("plans", "legs")),
            ("--weather", files.weather, (RAIN,)),
        )
        # The tables whose file was not given, each with the option that would give it.
        self.lacking = {name: option for option, file, names in given if not file for name in names}

    def schemas(self) -> dict[str, Any]:
        """The schemas of the tables that change from cycle to cycle."""
        batch = CycleBatch.of([Cycle(0, [], [], b"", (), (), ())])
        schemas = dict.fromkeys(("tracks", "history"), batch.tracks.table.schema)
        schemas["whole_tracks"] = WholeTracks().add(batch).table.schema
        for name in (*_COMPUTED, *self.rasters):
            schemas[name] = self.rows(name, batch, {}, {}, 0).table.schema
        return schemas

    def rows(
        self,
        name: str,
        batch: CycleBatch,
        unanswered: dict[int, str],
        unknown: dict[int, set[str]],
        since: float,
    ) -> CycleRows:
        """Computes one table. `RasterSeries.rows` says what is added to the two dicts."""
        if name == "overflights":
            return self._zones.overflights(batch)
        if name == "missing_tracks":
            return batch.missing_tracks()
        if name in self.rasters:
            return self.rasters[name].rows(batch, unanswered, unknown)
        count = len(batch.cycles)
        cycle_s = np.full(count, float(self._cycle_s))
        clock = pa.table({"now": batch.times, "cycle_s": cycle_s, "running_s": batch.times - since})
        clock = clock.append_column("is_prediction", pa.array([batch.ahead_s > 0] * count))
        return CycleRows.in_order(clock, np.arange(count), count)
