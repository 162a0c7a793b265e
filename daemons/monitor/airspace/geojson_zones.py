"""Reads zones from GeoJSON."""

from pathlib import Path
from typing import Any

import shapely

from odsbus.daemons._tracks.cells import read_flag
from odsbus.daemons._tracks.findings import BadRow, quoted
from odsbus.daemons.monitor.airspace import json_files
from odsbus.daemons.monitor.airspace.json_files import fields_of, text_of
from odsbus.daemons.monitor.airspace.volumes import GroundLevel, Volume, Zone, area_within
from odsbus.daemons.monitor.airspace.zone_levels import read_levels

_MAX_NAMED = 10


def read_geojson(path: Path, ground: GroundLevel, notes: list[str]) -> list[Zone]:
    zones: list[Zone] = []
    unread: dict[str, None] = {}
    impossible: list[str] = []

    def take(feature: dict[str, Any]) -> None:
        given = feature.get("properties") or {}
        properties = fields_of(given)
        name = text_of(properties.get("name") or feature.get("id") or properties.get("id"), "name")
        alert = read_flag(properties.get("alert"), "alert") is not False
        shape = _shape(fields_of(feature.get("geometry") or feature))
        # People also put the levels beside the properties.
        beside = {key: one for key, one in feature.items() if key not in ("id", "properties")}
        fields = {key: one for key, one in beside.items() if one not in (None, "")}
        fields |= {key: one for key, one in properties.items() if one not in (None, "")}
        levels = read_levels(fields, lambda: ground(shape))
        unread.update(dict.fromkeys(levels.unread))
        for key in levels.impossible:
            impossible.append(f"{quoted(key)} {quoted(fields[key])} of {quoted(name or 'a zone')}")
        volume = Volume(shape, levels.floor_ft, levels.ceiling_ft)
        if volume.floor_ft > volume.ceiling_ft:
            raise BadRow("its floor is above its ceiling")
        zones.append(Zone(name, [volume], alert, given))

    json_files.take_each(path, "feature", json_files.read_items(path, "features"), take, notes)
    if unread:
        keys = ", ".join(map(quoted, list(unread)[:_MAX_NAMED]))
        remedy = "Give each level once, as floor_ft or ceiling_ft"
        notes.append(f"{path}: what may be a level or its unit is not used: {keys}. {remedy}")
    if impossible:
        named = ", ".join(impossible[:_MAX_NAMED]) + ", and more" * (len(impossible) > _MAX_NAMED)
        notes.append(f"{path}: a level that leaves no room to fly counts as no limit: {named}")
    return zones


def _shape(geometry: dict[str, Any]) -> Any:
    kind, coordinates = geometry.get("type"), geometry.get("coordinates")
    if kind not in ("Polygon", "MultiPolygon"):
        raise BadRow("its geometry is no Polygon or MultiPolygon")
    parts = []
    try:
        for rings in [coordinates] if kind == "Polygon" else coordinates or ():
            outline, *holes = map(area_within, rings or ())
            parts.append(outline.difference(shapely.union_all(holes)))
    except (TypeError, ValueError, KeyError, OverflowError, shapely.errors.ShapelyError):
        raise BadRow("its coordinates are not rings of [longitude, latitude]") from None
    if not (shape := shapely.union_all(parts)).area:
        raise BadRow("it has no area")
    return shape
