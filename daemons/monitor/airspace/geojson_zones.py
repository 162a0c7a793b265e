"""Reads zones from GeoJSON."""

import re
from math import inf
from pathlib import Path
from typing import Any

import shapely

from odsbus.daemons._tracks.cells import read_flag
from odsbus.daemons._tracks.findings import BadRow, quoted
from odsbus.daemons.monitor.airspace import json_files
from odsbus.daemons.monitor.airspace.json_files import fields_of, number_of, text_of
from odsbus.daemons.monitor.airspace.volumes import (
    FEET_PER_UNIT,
    NAMED_LEVELS,
    GroundLevel,
    Volume,
    Zone,
    area_within,
)

_MAX_NAMED_KEYS = 10
# Keys are compared without their punctuation. The group is the unit.
_KEYS = {
    side: re.compile(
        rf"(?:(?:{words})(?:limit|level|alt|altitude)?|{extreme}alt(?:itude)?)(ft|m|fl)?"
    )
    for side, words, extreme in (
        ("floor", "floor|lower|bottom|base", "min"),
        ("ceiling", "ceiling|upper|top", "max"),
    )
}
_LEVEL = re.compile(r"fl\s*(\d{1,3})|(-?\d+(?:\.\d+)?)\s*(ft|m)?\s*(a?msl|agl|a?sfc|gnd)?")
_LEVEL_KEY = re.compile(
    r"floor|ceil|lower|upper|bottom|level|height|vert|(\b|_|min|max)alt|_(ft|fl)$"
)
_LEVEL_TEXT = re.compile(r"fl\s*\d{2,3}|\d+\s*ft\b.{0,6}|sfc|gnd|unl")


def read_geojson(path: Path, ground: GroundLevel, notes: list[str]) -> list[Zone]:
    zones: list[Zone] = []
    unread: dict[str, None] = {}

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
        levels = {}
        for side in _KEYS:
            found = _take_levels(fields, side)
            feet = {key: one + (ground(shape) if agl else 0) for key, (one, agl) in found.items()}
            if feet:
                levels[side] = used = next(iter(feet.values()))
                unread.update({key: None for key, one in feet.items() if abs(one - used) > 50})
        if len(levels) < 2:
            unread.update({key: None for key, one in fields.items() if _may_be_level(key, one)})
        volume = Volume(shape, levels.get("floor", -inf), levels.get("ceiling", inf))
        if volume.floor_ft > volume.ceiling_ft:
            raise BadRow("its floor is above its ceiling")
        zones.append(Zone(name, [volume], alert, given))

    json_files.take_each(path, "feature", json_files.read_items(path, "features"), take, notes)
    if unread:
        keys = ", ".join(map(quoted, list(unread)[:_MAX_NAMED_KEYS]))
        remedy = "Give each level once, as floor_ft or ceiling_ft"
        notes.append(f"{path}: what may be a level is not used: {keys}. {remedy}")
    return zones


def _take_levels(fields: dict[str, Any], side: str) -> dict[str, tuple[float, bool]]:
    """Removes and returns the fields that give the floor, or the ceiling. The first counts.

    Each is its feet, and whether they are above the ground.
    """
    found, own = {}, (f"{side}_ft", side)
    for key in sorted(fields, key=lambda one: (*own, one).index(one)):
        if match := _KEYS[side].fullmatch(re.sub(r"[\W_]", "", key)):
            try:
                found[key] = _level(fields[key], key, "ft" if key in own else match[1])
                del fields[key]
            except BadRow:
                if key in own and not found:
                    raise
    return found


def _level(value: Any, key: str, unit: str | None) -> tuple[float, bool]:
    is_above_ground = False
    if isinstance(value, str):
        word = value.strip().lower()
        if word in NAMED_LEVELS:
            return NAMED_LEVELS[word], False
        if re.search(r"\d[.,]\d{3}(?!\d)", word):
            raise BadRow(f"{key} {quoted(value)} is ambiguous: write feet without separators")
        if level := _LEVEL.fullmatch(word):
            value, unit = level[1] or level[2], "fl" if level[1] else level[3] or unit
            is_above_ground = level[4] not in (None, "msl", "amsl")
    number = number_of(value, key)
    if number is None or unit is None:
        raise BadRow(f"{key} has no unit")
    if is_above_ground and not number:
        return -inf, False
    return number * FEET_PER_UNIT[unit], is_above_ground


def _may_be_level(key: str, value: Any) -> bool:
    is_known = any(one.fullmatch(re.sub(r"[\W_]", "", key)) for one in _KEYS.values())
    if is_known or (_LEVEL_KEY.search(key) and re.search(r"\d", str(value))):
        return True
    return key != "name" and isinstance(value, str) and bool(_LEVEL_TEXT.fullmatch(value.lower()))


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
