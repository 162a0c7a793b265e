"""Notices when the airports file does not cover the traffic, so that no landing can be found."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from odsbus.daemons.monitor.tracking.batch import CycleBatch

_LOW_FT = 2000
_MIN_POSITIONS = 10
_MAX_POSITIONS = 20_000  # Older positions count for less and less beyond this.
_SAMPLES = 2000  # Of one batch.


@dataclass
class _Share:
    """Counts positions, and those of them that are over `reach_deg` from any airport."""

    reach_deg: float
    far: float = 0
    total: float = 0
    example: str = ""


class AirportCoverage:
    """The file falls short if no aircraft is near an airport, or most of the low ones are not."""

    def __init__(self, path: Path | None, airports: Any) -> None:
        self._path, self._airports = path, airports
        self._low, self._all = _Share(0.3), _Share(2)

    @cached_property
    def _tree(self) -> Any:
        x, y = (self._airports.column(name).to_numpy() for name in ("longitude", "latitude"))
        return shapely.STRtree(shapely.points(np.r_[x - 360, x, x + 360], np.tile(y, 3)))

    def note(self, batch: CycleBatch) -> None:
        if not self._path:
            return
        fields = batch.fields
        is_low = (fields["altitude_ft"] < _LOW_FT) | (fields["on_ground"] != 0)
        for share, all_tracks in (
            (self._low, np.flatnonzero(is_low)),
            (self._all, np.arange(len(is_low))),
        ):
            step = 1 + len(all_tracks) // _SAMPLES
            x, y = (fields[name][all_tracks[::step]] for name in ("longitude", "latitude"))
            height = share.reach_deg
            width = np.minimum(180, height / np.cos(np.radians(y)))
            near, _ = self._tree.query(shapely.box(x - width, y - height, x + width, y + height))
            far = np.setdiff1d(np.arange(len(x)), near)
            weight = min(1, _MAX_POSITIONS / max(1, share.total))
            share.far = share.far * weight + len(far) * step
            share.total = share.total * weight + len(x) * step
            if len(far) and not share.example:
                share.example = f"{y[far[0]]:.2f}, {x[far[0]]:.2f}"

    def notes(self) -> list[str]:
        for share, limit, which in (self._low, 0.5, "most low"), (self._all, 0.99, "the"):
            if share.total >= _MIN_POSITIONS and share.far > limit * share.total:
                problem = f"it has no airport near {which} aircraft, such as at {share.example}"
                return [f"{self._path}: {problem}. Their landings and take-offs are not found"]
        return []
