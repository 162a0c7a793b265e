"""A time series of rasters, and its table: what the current one shows under each aircraft."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons.monitor.airspace.rasters import Period, Raster, read_period, read_raster
from odsbus.daemons.monitor.file_versions import FileVersion, versions
from odsbus.daemons.monitor.sphere import Array
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows

MAX_RASTERS = 100_000
RAIN = "rain"
NO_RASTER = "is not known: no raster is recent enough"


class RasterSeries:
    """Indexes the raster files of the table `name` by time, and reads each when it is needed."""

    def __init__(self, name: str, paths: Sequence[Path], shift_s: float) -> None:
        self.problems: list[str] = []
        self._is_rain = name == RAIN
        self._subject = "the weather" if self._is_rain else name
        self._paths, self._shift_s = paths, shift_s
        self._periods: dict[FileVersion, Period | str] = {}
        self._read = lru_cache(4)(_read)
        self.scan()

    def scan(self) -> None:
        """Scans the paths for new and changed files."""
        known, self._periods = self._periods, {}
        found = versions(self._paths, "*")
        for version in found[-MAX_RASTERS:]:
            try:
                self._periods[version] = known.get(version) or read_period(version.path)
            except SourceError as error:
                self._periods[version] = str(error)
        self.problems = [one for one in self._periods.values() if isinstance(one, str)]
        if len(found) > MAX_RASTERS:
            limit = f"only the last {MAX_RASTERS:,} files of {self._subject}, by name, are used"
            self.problems.append(limit)
        # Of two rasters for one time, the last is used: that with the shorter lead, or period.
        self._series = sorted(
            (one.start + self._shift_s, -one.lead_s, -one.valid_s, file)
            for file, one in self._periods.items()
            if not isinstance(one, str)
        )
        self._starts = np.array([one[0] for one in self._series])
        self._issued = np.array([one[0] + one[1] for one in self._series])

    def read_all(self) -> None:
        if self._paths and not self._periods:
            self.problems.append(f"{self._paths[0]}: it has no rasters")
        rasters = (_read(one[-1]) for one in self._series)
        self.problems += [one for one in rasters if isinstance(one, str)]

    def rows(
        self, batch: CycleBatch, unanswered: dict[int, str], unknown: dict[int, set[str]]
    ) -> CycleRows:
        """Adds cycles without a raster to `unanswered`, and aircraft without data to `unknown`."""
        values = np.full(len(batch.cycle_of), np.nan)
        latitude, longitude = batch.fields["latitude"], batch.fields["longitude"]
        times = batch.times - batch.ahead_s
        current = self._current(batch)
        for number in np.unique(current) if self._paths else ():
            cycles = np.flatnonzero(current == number)
            is_known = np.zeros(len(cycles), bool)
            reason = f"{self._subject} {NO_RASTER}"
            if number >= 0:
                is_known = times[cycles] <= self._starts[number] - self._series[number][2]
            if is_known.any():
                if isinstance(raster := self._read(self._series[number][-1]), str):
                    is_known[:], reason = False, raster
                else:
                    tracks = np.flatnonzero(np.isin(batch.cycle_of, cycles[is_known]))
                    values[tracks] = raster.at(latitude[tracks], longitude[tracks])
            unanswered.update(dict.fromkeys(cycles[~is_known].tolist(), reason))
        # Negative rain is a mark for no data that the file has not declared.
        has_data = np.isfinite(values) & (values >= (0 if self._is_rain else -np.inf))
        without = np.flatnonzero(~has_data & bool(self._paths))
        names = batch.aircraft.take(without).to_pylist()
        for cycle, name in zip(batch.cycle_of[without].tolist(), names, strict=True):
            unknown.setdefault(cycle, set()).add(name)
        tracks = np.flatnonzero(has_data)
        column = {"mm_h": values[tracks].round(2)} if self._is_rain else {"value": values[tracks]}
        return batch.rows(column | {"airborne": batch.fields["airborne"][tracks] != 0}, tracks)

    def _current(self, batch: CycleBatch) -> Array:
        """Each cycle's raster, or -1. A prediction can use only those that have been issued."""
        current = np.searchsorted(self._starts, batch.times, "right") - 1
        for cycle, now in enumerate(batch.times - batch.ahead_s if batch.ahead_s else ()):
            while current[cycle] >= 0 and self._issued[current[cycle]] > now:
                current[cycle] -= 1
        return current


def _read(version: FileVersion) -> Raster | str:
    try:
        return read_raster(version.path)
    except SourceError as error:
        return str(error)
