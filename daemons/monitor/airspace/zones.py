"""Gathers the table `zones` from its files, and computes the table `overflights`."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons.monitor.airspace.aixm_zones import AixmFiles, is_xml
from odsbus.daemons.monitor.airspace.geojson_zones import read_geojson
from odsbus.daemons.monitor.airspace.volumes import Volume, Zone
from odsbus.daemons.monitor.sphere import distances_km
from odsbus.daemons.monitor.tracking.batch import CycleBatch, CycleRows

MAX_ZONES = 100_000
_GROUND_REACH_KM = 100

_SCHEMA = pa.schema(
    {
        "zone": pa.string(),
        "floor_ft": pa.float64(),
        "ceiling_ft": pa.float64(),
        "alert": pa.bool_(),
        "properties": pa.string(),
    }
)


class Zones:
    """Holds the zones' volumes in a spatial index, to find those under each aircraft."""

    def __init__(self, paths: Sequence[Path], airports: Any, notes: list[str]) -> None:
        self._records: dict[str, dict[str, Any]] = {}
        self._volumes: list[tuple[int, Volume]] = []  # Each with the row of its zone.
        self._airports = airports.select(["latitude", "longitude", "elevation_ft"]).drop_null()
        aixm = AixmFiles([path for path in paths if is_xml(path)])
        for path in paths:
            read = aixm.read if path in aixm.paths else read_geojson
            for zone in read(path, partial(self._ground_ft, path, notes), notes):
                self._add(zone)
            if len(self._records) > MAX_ZONES:
                raise SourceError(f"{path}: there can be {MAX_ZONES:,} zones")
        self.table = pa.Table.from_pylist(list(self._records.values()), _SCHEMA)
        shapes = [one.shape for _, one in self._volumes]
        shapely.prepare(shapes)
        self._tree = shapely.STRtree(shapes)
        rows = [(at, v.floor_ft, v.ceiling_ft, v.since, v.until) for at, v in self._volumes]
        self._limits = np.array(rows, float).reshape(-1, 5)

    def overflights(self, batch: CycleBatch) -> CycleRows:
        tracks = volumes = np.empty(0, int)
        if self._volumes and len(batch.cycle_of):
            x, y = batch.fields["longitude"], batch.fields["latitude"]
            tracks, volumes = self._tree.query(shapely.points(x, y))
            is_in = shapely.intersects_xy(self._tree.geometries[volumes], x[tracks], y[tracks])
            now, (since, until) = batch.times[batch.cycle_of[tracks]], self._limits[volumes, 3:].T
            is_in &= (since <= now) & (now < until)
            tracks, volumes = tracks[is_in], volumes[is_in]
        zones, floors, ceilings = self._limits[volumes, :3].T
        columns = {
            "altitude_ft": pa.array(batch.fields["altitude_ft"][tracks], from_pandas=True),
            "airborne": batch.fields["airborne"][tracks] != 0,
            "zone": self.table.column("zone").take(zones.astype(int)),
            "floor_ft": floors,
            "ceiling_ft": ceilings,
            "alert": self.table.column("alert").take(zones.astype(int)),
        }
        return batch.rows(columns, tracks)

    def _add(self, zone: Zone) -> None:
        row = len(self._records)
        name = zone.name or f"zone{row + 1}"
        while name in self._records:  # Such as the steps of one terminal area.
            name = f"{name}_{row + 1}"
        floor = min(one.floor_ft for one in zone.volumes)
        ceiling = max(one.ceiling_ft for one in zone.volumes)
        values = name, floor, ceiling, zone.alert, json.dumps(zone.properties)
        self._records[name] = dict(zip(_SCHEMA.names, values, strict=True))
        self._volumes += [(row, one) for one in zone.volumes]

    def _ground_ft(self, path: Path, notes: list[str], shape: Any) -> float:
        """The monitor has no terrain, so it takes the elevation of the nearest airport."""
        latitude, longitude, elevation = (one.to_numpy() for one in self._airports.columns)
        point = shape.representative_point()
        km = distances_km(latitude, longitude, [point.y], [point.x])
        if len(km) and km.min() <= _GROUND_REACH_KM:
            return float(elevation[km.argmin()])
        note = f"{path}: levels above the ground count from sea level where no airport is near"
        if note not in notes:
            notes.append(note)
        return 0
