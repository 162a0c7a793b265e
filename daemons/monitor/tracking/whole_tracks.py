"""The table `whole_tracks`: the path of each aircraft since it was first seen."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from odsbus.daemons.monitor.sphere import Array
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows

MAX_POINTS = 250
_FIRST_SPACING_S = 8
_COLUMNS = (
    *("time", "latitude", "longitude", "altitude_ft", "groundspeed_kt", "track_deg"),
    *("vertical_rate_fpm", "airborne"),
)


@dataclass(slots=True)
class _Path:
    """One aircraft's points. When there are too many, every second one is dropped."""

    points: Array
    spacing_s: float = _FIRST_SPACING_S

    def extend(self, point: Array) -> Array:
        """Returns the path up to `point`, which is kept only if it is far enough from the last."""
        elapsed_s = point[0, 0] - self.points[-1, 0]
        if elapsed_s <= 0:
            return self.points
        whole = np.concatenate([self.points, point])
        if elapsed_s >= self.spacing_s:
            self.points = whole
            if len(whole) >= MAX_POINTS:
                self.points, self.spacing_s = whole[::2].copy(), 2 * self.spacing_s
        return whole


class WholeTracks:
    """Keeps a path for as long as its aircraft is known."""

    def __init__(self) -> None:
        self._paths: dict[str, _Path] = {}

    def add(self, batch: CycleBatch) -> CycleRows:
        points = np.column_stack([batch.fields[name] for name in _COLUMNS])
        paths: list[Array] = []
        for cycle in batch.cycles:
            for name in self._paths.keys() - cycle.known:
                del self._paths[name]
            for name in cycle.aircraft:
                point = points[len(paths)][np.newaxis]
                if name not in self._paths:
                    self._paths[name] = _Path(point.copy())
                paths.append(self._paths[name].extend(point))
        values = dict(zip(_COLUMNS, np.concatenate([points[:0], *paths]).T, strict=True))
        columns = {name: pa.array(one, from_pandas=True) for name, one in values.items()}
        tracks = np.repeat(np.arange(len(paths)), np.array([len(one) for one in paths], int))
        return batch.rows(columns | {"airborne": values["airborne"] != 0}, tracks)
