"""Reads a zone's floor and ceiling from the properties of a GeoJSON feature.

There is no standard for these. A level's unit is in its value, or else in its key, or else in a
property for that level, such as `ceiling_uom`, or for both, such as `unit`. Whether it is above the
ground is told in the same ways. What may be a level or a unit, and is not used, is reported.
"""

import re
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from odsbus.daemons._tracks.findings import BadRow, quoted
from odsbus.daemons.monitor.airspace.json_files import number_of
from odsbus.daemons.monitor.airspace.volumes import FEET_PER_UNIT, NAMED_LEVELS

_MAX_FLOOR_FT = 99_000
# Keys are compared without their punctuation.
_STEMS = {
    side: rf"(?:(?:{words})(?:limit|level|alt|altitude)?|{extreme}alt(?:itude)?)"
    for side, words, extreme in (
        ("floor", "floor|lower|bottom|base", "min"),
        ("ceiling", "ceiling|upper|top", "max"),
    )
}
_BOTH = "(?:alt|altitude|height|level|limit|vert|vertical)s?"
_KEYS = {side: re.compile(rf"{stem}(?:val|value)?(ft|m|fl)?") for side, stem in _STEMS.items()}
_UNIT_KEY, _REFERENCE_KEY = "(?:units?|uom)", "(?:ref|reference|referencedatum|datum)"
_QUALIFIER_KEY = re.compile(f"{_UNIT_KEY}|{_REFERENCE_KEY}|code")
_UNITS = {"ft": "ft", "feet": "ft", "foot": "ft", "f": "ft", "fl": "fl", "flightlevel": "fl"}
_UNITS |= dict.fromkeys(("m", "meter", "meters", "metre", "metres"), "m")
_GROUND, _SEA = ("agl", "sfc", "asfc", "gnd"), ("msl", "amsl", "std")
_QUALIFIER = re.compile(f"({'|'.join(_UNITS)})?({'|'.join(_GROUND + _SEA)})?")
_LEVEL = re.compile(r"fl\s*(\d{1,3})|(-?\d+(?:\.\d+)?)\s*(ft|m)?\s*(a?msl|agl|a?sfc|gnd)?")
_LEVEL_KEY = re.compile(
    r"floor|ceil|lower|upper|bottom|level|height|vert|(\b|_|min|max)alt|_(ft|fl)$"
)
_LEVEL_TEXT = re.compile(r"fl\s*\d{2,3}|\d+\s*ft\b.{0,6}|sfc|gnd|unl")


class Levels(NamedTuple):
    """A zone's levels, and the keys that did not count."""

    floor_ft: float
    ceiling_ft: float
    unread: list[str]
    impossible: list[str]  # Such as a ceiling of -9998, which stands for none.


class _Qualifier(NamedTuple):
    """A property that may give a level's unit or reference. With neither, it is not understood."""

    key: str
    text: str
    unit: str | None
    reference: str | None
    is_own_unit: bool  # Its key says that it is the unit of this very level.


def read_levels(fields: dict[str, Any], ground_ft: Callable[[], float]) -> Levels:
    """Of several keys for one level, the first counts."""
    levels: dict[str, float] = {}
    unread, impossible, doubtful, used = [], [], [], set[str]()
    for side, pattern in _KEYS.items():
        qualifiers, own = _qualifiers(fields, side), (f"{side}_ft", side)
        for key in sorted(fields, key=lambda one: (*own, one).index(one)):
            if not (match := pattern.fullmatch(_plain(key))):
                continue
            try:
                feet, agl, agreeing = _level(fields[key], key, match[1], key in own, qualifiers)
            except BadRow:
                if key in own and side not in levels:
                    raise
                continue
            feet += ground_ft() if agl else 0
            used |= {key, *agreeing}
            doubtful += [one.key for one in qualifiers]
            if feet <= 0 if side == "ceiling" else feet >= _MAX_FLOOR_FT:
                impossible.append(key)
            elif abs(levels.setdefault(side, feet) - feet) > 50:
                unread.append(key)
    if len(levels) < 2:
        doubtful += [key for key, one in fields.items() if _may_be_level(key, one)]
    unread += [key for key in doubtful if key not in used]
    return Levels(levels.get("floor", -inf), levels.get("ceiling", inf), unread, impossible)


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text)


def _qualifiers(fields: dict[str, Any], side: str) -> list[_Qualifier]:
    """Those for this level come before those for both."""
    found = []
    keys = [key for key in fields if _QUALIFIER_KEY.search(key)]
    for stem, is_own in (_STEMS[side], True), (_BOTH, False), ("", False):
        for kind in _UNIT_KEY, _REFERENCE_KEY, *["code"] * is_own:
            for key in keys:
                if not re.fullmatch(f"{stem}{kind}|{kind}{stem}", _plain(key)):
                    continue
                match = _QUALIFIER.fullmatch(_plain(str(fields[key]).lower()))
                unit, reference = match.groups() if match else (None, None)
                is_unit = kind == _UNIT_KEY
                if stem or is_unit or reference:  # A bare `ref` is mostly something else.
                    unit = _UNITS.get(unit or "") if is_unit else None
                    text = quoted(fields[key])
                    found.append(_Qualifier(key, text, unit, reference, is_own and is_unit))
    return found


def _level(
    value: Any, key: str, unit: str | None, is_own: bool, qualifiers: list[_Qualifier]
) -> tuple[float, bool, list[str]]:
    """Returns the feet, whether they are above the ground, and the qualifiers that agree."""
    reference = None
    if isinstance(value, str):
        word = value.strip().lower()
        if word in NAMED_LEVELS:
            return NAMED_LEVELS[word], False, [one.key for one in qualifiers]
        if re.search(r"\d[.,]\d{3}(?!\d)", word):
            raise BadRow(f"{key} {quoted(value)} is ambiguous: write feet without separators")
        if level := _LEVEL.fullmatch(word):
            value, unit = level[1] or level[2], "fl" if level[1] else level[3] or unit
            reference = level[4]
    for one in qualifiers:
        if one.is_own_unit and not (unit or one.unit or one.reference):
            raise BadRow(f"{one.key} {one.text} is not ft, m or FL")
        unit, reference = unit or one.unit, reference or one.reference
    number, unit = number_of(value, key), unit or ("ft" if is_own else None)
    if number is None or unit is None:
        raise BadRow(f"{key} has no unit")
    is_above_ground = reference in _GROUND and unit != "fl"
    agreeing = [
        one.key
        for one in qualifiers
        if (one.unit or one.reference)
        and one.unit in (None, unit)
        and (not one.reference or (one.reference in _GROUND) == is_above_ground)
    ]
    if is_above_ground and not number:
        return -inf, False, agreeing
    return number * FEET_PER_UNIT[unit], is_above_ground, agreeing


def _may_be_level(key: str, value: Any) -> bool:
    is_known = any(one.fullmatch(_plain(key)) for one in _KEYS.values())
    if is_known or (_LEVEL_KEY.search(key) and re.search(r"\d", str(value))):
        return True
    return key != "name" and isinstance(value, str) and bool(_LEVEL_TEXT.fullmatch(value.lower()))
