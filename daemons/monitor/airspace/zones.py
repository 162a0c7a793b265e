"""Reads GeoJSON into the table `zones`, and computes the table `overflights`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from shapely.affinity import translate

from odsbus.daemons._tracks.cells import read_flag
from odsbus.daemons._tracks.findings import BadRow, SourceError, quoted
from odsbus.daemons.monitor.airspace import json_files
from odsbus.daemons.monitor.airspace.json_files import fields_of, number_of, text_of
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows

MAX_ZONES = 100_000

_SCHEMA = pa.schema(
    {
        "zone": pa.string(),
        "floor_ft": pa.float64(),
        "ceiling_ft": pa.float64(),
        "alert": pa.bool_(),
        "properties": pa.string(),
    }
)
_LEVELS = {"sfc": -np.inf, "gnd": -np.inf, "unl": np.inf}


class Zones:
    """Holds the zones' shapes in a spatial index, to find the zones under each aircraft."""

    def __init__(self, paths: Sequence[Path], notes: list[str]) -> None:
        self._records: dict[str, dict[str, Any]] = {}
        self._shapes: list[Any] = []
        for path in paths:
            features = json_files.read_items(path, "features")
            if len(features) + len(self._shapes) > MAX_ZONES:
                raise SourceError(f"{path}: there can be {MAX_ZONES:,} zones")
            json_files.take_each(path, "feature", features, self._take, notes)
        self.table = pa.Table.from_pylist(list(self._records.values()), _SCHEMA)
        shapely.prepare(self._shapes)
        self._tree = shapely.STRtree(self._shapes)

    def overflights(self, batch: CycleBatch) -> CycleRows:
        tracks = zones = np.empty(0, int)
        if self._shapes and len(batch.cycle_of):
            x, y = batch.fields["longitude"], batch.fields["latitude"]
            tracks, zones = self._tree.query(shapely.points(x, y))
            is_in = shapely.intersects_xy(self._tree.geometries[zones], x[tracks], y[tracks])
            tracks, zones = tracks[is_in], zones[is_in]
        altitude = pa.array(batch.fields["altitude_ft"][tracks], from_pandas=True)
        columns = {"altitude_ft": altitude, "airborne": batch.fields["airborne"][tracks] != 0}
        for name in _SCHEMA.names[:4]:
            columns[name] = self.table.column(name).take(zones)
        return batch.rows(columns, tracks)

    def _take(self, feature: dict[str, Any]) -> None:
        given = feature.get("properties") or {}
        properties = fields_of(given)
        name = text_of(properties.get("name") or feature.get("id") or properties.get("id"), "name")
        floor, ceiling = _level(properties, "floor", -np.inf), _level(properties, "ceiling", np.inf)
        if floor > ceiling:
            raise BadRow("its floor is above its ceiling")
        alert = read_flag(properties.get("alert"), "alert") is not False
        shape = _shape(fields_of(feature.get("geometry") or feature))
        name = name or f"zone{len(self._shapes) + 1}"
        while name in self._records:  # Such as the steps of one terminal area.
            name = f"{name}_{len(self._shapes) + 1}"
        values = name, floor, ceiling, alert, json.dumps(given)
        self._records[name] = dict(zip(_SCHEMA.names, values, strict=True))
        self._shapes.append(shape)


def _level(properties: dict[str, Any], name: str, default: float) -> float:
    value = properties.get(f"{name}_ft", properties.get(name))
    if isinstance(value, str):
        word = value.strip().lower()
        if word in _LEVELS:
            return _LEVELS[word]
        if level := re.fullmatch(r"fl\s*(\d{1,3})", word):
            return int(level[1]) * 100
        if re.search(r"\d[.,]\d{3}\b", word):
            raise BadRow(f"{name} {quoted(value)} is ambiguous: write feet without separators")
        value = word.removesuffix("ft") or None
    feet = number_of(value, name)
    return default if feet is None else feet


def _shape(geometry: dict[str, Any]) -> Any:
    kind, coordinates = geometry.get("type"), geometry.get("coordinates")
    if kind not in ("Polygon", "MultiPolygon"):
        raise BadRow("its geometry is no Polygon or MultiPolygon")
    parts = []
    try:
        for rings in [coordinates] if kind == "Polygon" else coordinates or ():
            outline, *holes = map(_ring, rings or ())
            parts.append(outline.difference(shapely.union_all(holes)))
    except (TypeError, ValueError, KeyError, OverflowError, shapely.errors.ShapelyError):
        raise BadRow("its coordinates are not rings of [longitude, latitude]") from None
    if not (shape := shapely.union_all(parts)).area:
        raise BadRow("it has no area")
    return shape


def _ring(positions: Any) -> Any:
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
