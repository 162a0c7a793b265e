"""Reads the floor and the ceiling of an airspace volume or of a NOTAM, in feet."""

import re
from contextlib import suppress
from math import inf
from typing import NamedTuple

from odsbus.daemons.link.content.documents import Element, child, text_of
from odsbus.daemons.link.content.structure import NotUnderstood, is_nil, matched, number, required

_FEET = {"fl": 100, "ft": 1, "[ft_i]": 1, "m": 1 / 0.3048}
_WORDS = {"GND": -inf, "SFC": -inf, "UNL": inf}
_LOWEST_GROUND_FT = -1500


class Band(NamedTuple):
    """An end is None if it is unknown, and infinite if the message says that there is none."""

    floor_ft: float | None = None
    ceiling_ft: float | None = None


def band(floor: float | None, ceiling: float | None) -> Band:
    """Ends in the wrong order cannot both be right."""
    is_wrong = floor == inf or ceiling == -inf
    is_wrong |= floor is not None and ceiling is not None and floor > ceiling
    return Band() if is_wrong else Band(floor, ceiling)


def around(bands: list[Band]) -> Band:
    floors = [one.floor_ft for one in bands if one.floor_ft is not None]
    ceilings = [one.ceiling_ft for one in bands if one.ceiling_ft is not None]
    return Band(
        min(floors, default=None) if len(floors) == len(bands) else None,
        max(ceilings, default=None) if len(ceilings) == len(bands) else None,
    )


def of_volume(volume: Element, is_weather: bool) -> Band:
    """`minimumLimit` and `maximumLimit` override the limits in places, so the wider value counts.

    IWXXM writes TOP ABV FL100 as an upper limit of FL100 with a maximum that is nil.
    """
    floor = ceiling = None
    with suppress(NotUnderstood):
        floor = min(_limits(volume, "lowerLimit", "minimumLimit", is_weather))
    with suppress(NotUnderstood):
        ceiling = max(_limits(volume, "upperLimit", "maximumLimit", is_weather))
    return band(floor, ceiling)


def of_notam(notam: Element) -> Band:
    """The flight levels of its Q line, widened by its items F and G if it has them."""
    items = [text_of(child(notam, name)) for name in ("lowerLimit", "upperLimit")]
    floor = ceiling = None
    with suppress(NotUnderstood):
        level = int(matched(r"\d{3}", child(notam, "minimumFL"))[0])
        floor = min(level * 100 or -inf, _item(items[0]) if any(items) else inf)
    with suppress(NotUnderstood):
        level = int(matched(r"\d{3}", child(notam, "maximumFL"))[0])
        ceiling = max(inf if level == 999 else level * 100, _item(items[1]) if any(items) else -inf)
    return band(floor, ceiling)


def _item(text: str) -> float:
    if text in _WORDS:
        return _WORDS[text]
    if found := re.fullmatch(r"FL ?([0-9]{3})", text):
        return int(found[1]) * 100
    if found := re.fullmatch(r"([0-9]{1,6}) ?(FT|M) AMSL", text):
        return int(found[1]) * _FEET[found[2].lower()]
    raise NotUnderstood


def _limits(volume: Element, name: str, override: str, is_weather: bool) -> list[float]:
    found, other = [_limit(volume, name)], child(volume, override)
    if other is None:
        if text_of(child(volume, f"{override}Reference")):
            raise NotUnderstood
    elif is_weather or not is_nil(other) or other.get("nilReason") not in (None, "inapplicable"):
        found.append(_limit(volume, override))
    return found


def _limit(volume: Element, name: str) -> float:
    element, is_floor = required(volume, name), name in ("lowerLimit", "minimumLimit")
    if (text := text_of(element)) in _WORDS:
        return _WORDS[text]
    unit, reference = element.get("uom", "").lower(), text_of(child(volume, f"{name}Reference"))
    if unit not in _FEET:
        raise NotUnderstood
    feet = number(text) * _FEET[unit]
    if is_floor and reference == "SFC":
        return feet + _LOWEST_GROUND_FT if feet else -inf
    if reference not in ("STD", "MSL", "W84") and (reference or unit != "fl"):
        raise NotUnderstood  # Also a ceiling above the ground, whose height is not given.
    if is_floor:
        return feet or -inf
    if feet <= 0:
        raise NotUnderstood
    return inf if unit == "fl" and feet == 99_900 else feet
