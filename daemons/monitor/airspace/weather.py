"""A time series of rasters, and the table `rain`: what the latest one shows under each aircraft."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons.monitor.airspace.rasters import Raster, read_period, read_raster
from odsbus.daemons.monitor.file_versions import FileVersion, versions
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows

MAX_RASTERS = 100_000
NO_RASTER = "the weather is not known: no raster is recent enough"


class Weather:
    """Indexes the raster files by time, and reads each when it is needed."""

    def __init__(self, paths: Sequence[Path], shift_s: float) -> None:
        self.problems: list[str] = []
        self._paths, self._shift_s = paths, shift_s
        self._periods: dict[FileVersion, tuple[float, float] | str] = {}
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
            self.problems.append(
                f"only the last {MAX_RASTERS:,} files of weather, by name, are used"
            )
        # Of two rasters for one time, the one with the shorter period sorts last, and is used.
        usable = {file: one for file, one in self._periods.items() if not isinstance(one, str)}
        self._series = sorted((start, -valid_s, file) for file, (start, valid_s) in usable.items())
        self._starts = np.array([one[0] + self._shift_s for one in self._series])

    def rain(self, batch: CycleBatch, unanswered: dict[int, str]) -> CycleRows:
        mm_h = np.full(len(batch.cycle_of), np.nan)
        latitude, longitude = batch.fields["latitude"], batch.fields["longitude"]
        times = batch.times - batch.ahead_s  # A prediction cannot know later rasters.
        latest = np.searchsorted(self._starts, times, "right") - 1
        for number in np.unique(latest) if self._paths else ():
            cycles = np.flatnonzero(latest == number)
            is_known = np.zeros(len(cycles), bool)
            reason = NO_RASTER
            if number >= 0:
                is_known = times[cycles] <= self._starts[number] - self._series[number][1]
            if is_known.any():
                if isinstance(raster := self._read(self._series[number][2]), str):
                    is_known[:], reason = False, raster
                else:
                    tracks = np.flatnonzero(np.isin(batch.cycle_of, cycles[is_known]))
                    mm_h[tracks] = raster.at(latitude[tracks], longitude[tracks])
            unanswered.update(dict.fromkeys(cycles[~is_known].tolist(), reason))
        tracks = np.flatnonzero(np.isfinite(mm_h))
        airborne = batch.fields["airborne"][tracks] != 0
        return batch.rows({"mm_h": mm_h[tracks].round(2), "airborne": airborne}, tracks)


def _read(version: FileVersion) -> Raster | str:
    try:
        return read_raster(version.path)
    except SourceError as error:
        return str(error)
