"""What the readers of zones produce: areas with a floor and a ceiling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

FEET_PER_UNIT = {"ft": 1, "m": 1 / 0.3048, "fl": 100, "sm": 10 / 0.3048}
NAMED_LEVELS = {"sfc": -np.inf, "gnd": -np.inf, "unl": np.inf}

GroundLevel = Callable[[Any], float]  # Gives the elevation of the ground under a shape, in feet.


@dataclass(frozen=True)
class Volume:
    """An area in degrees, between two altitudes, from `since` until `until` in Unix seconds."""

    shape: Any
    floor_ft: float
    ceiling_ft: float
    since: float = -np.inf
    until: float = np.inf


@dataclass(frozen=True)
class Zone:
    """A zone as its file has it. An aircraft is inside if it is in any of the volumes."""

    name: str | None
    volumes: list[Volume]
    alert: bool
    properties: dict[str, Any]


def area_within(positions: Any) -> Any:
    """An edge takes the short way, over the date line if need be. One from -180 to 180 does not."""
    x, y = np.array([position[:2] for position in (*positions, positions[0])], float).T
    if not ((abs(x) <= 360).all() and (abs(y) <= 90).all()):
        raise ValueError
    steps = np.diff(x)
    turns = np.where(abs(steps) == 360, 0, np.round(steps / 360))
    x = x - 360 * np.concatenate([[0], turns.cumsum()])
    points = list(zip(x, y, strict=True))
    if turns.sum():  # It goes round a pole.
        pole = np.copysign(90, y.mean())
        points += [(x[-1], pole), (x[0], pole)]
    area = shapely.make_valid(shapely.Polygon(points)).buffer(0)
    shifts = [east for east in (-360, 0, 360) if x.min() + east <= 180 and x.max() + east >= -180]
    return shapely.union_all([translate(area, east) for east in shifts])
