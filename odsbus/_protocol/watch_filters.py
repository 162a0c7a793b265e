"""A watch's `where` and `deadband`, checked and in the form that its spec holds.

They are data and never code, since the daemon applies them and saves them as JSON. In a spec, each
condition is a list of values, or a dict with some of the bounds `low`, `high` and `below`.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from odsbus._protocol.subjects import check_attribute
from odsbus._protocol.values.models import defaults_of, plain_value

_MAX_ATTRIBUTES = 32
_MAX_VALUES = 1000  # In all conditions together.
_MAX_TEXT_CHARACTERS = 255
_BOUNDS = ("low", "high", "below")


@dataclass(frozen=True, slots=True)
class Range:
    """For `where`: the numbers, or the texts, from `low` to `high`. Both are included, and None
    leaves that end open."""

    low: float | str | None = None
    high: float | str | None = None


def filter_terms(where: object, deadband: object, defaults: object = None) -> dict[str, Any]:
    """The fields of a spec. It has none for a watch without filters."""
    conditions = {name: _condition(name, one) for name, one in _by_name("where", where)}
    if sum(map(len, conditions.values())) > _MAX_VALUES:
        raise ValueError(f"where may hold at most {_MAX_VALUES} values")
    bands = {name: _band(name, one) for name, one in _by_name("deadband", deadband)}
    absent = {name: _default(name, one) for name, one in _by_name("defaults", defaults)}
    terms = {"where": conditions, "deadband": bands, "defaults": absent}
    return {name: one for name, one in terms.items() if one}


def model_defaults(model: object, where: object, deadband: object) -> dict[str, Any]:
    """What each attribute in `where` counts as while it is absent. Raises ValueError for a name
    that the model lacks, with which the watch would look complete and show nothing."""
    if model is None or not (where or deadband) or (fields := defaults_of(model)) is None:
        return {}
    for what, given in ("where", where), ("deadband", deadband):
        for name in [name for name, _ in _by_name(what, given) if name not in fields]:
            raise ValueError(f"{what}: the model has no {name}, only {', '.join(fields)}")
    return {name: fields[name] for name, _ in _by_name("where", where) if fields[name] is not None}


def is_number(value: object) -> bool:
    return type(value) is int or type(value) is float


def _by_name(what: str, given: object) -> list[tuple[str, Any]]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dict by attribute, not {type(given).__name__}")
    if len(given) > _MAX_ATTRIBUTES:
        raise ValueError(f"{what} may name at most {_MAX_ATTRIBUTES} attributes")
    return [(check_attribute(name).decode(), one) for name, one in given.items()]


def _condition(name: str, wanted: Any) -> list[Any] | dict[str, Any]:
    if isinstance(wanted, range):
        if wanted.step != 1:
            raise ValueError(f"where: the range for {name} has a step: give a set of its values")
        wanted = {"low": wanted.start, "below": wanted.stop}
    elif isinstance(wanted, Range):
        wanted = {"low": wanted.low, "high": wanted.high}
    if isinstance(wanted, Mapping):
        return _bounds(name, wanted)
    listed = wanted if isinstance(wanted, set | frozenset | list | tuple) else [wanted]
    return sorted((_value(name, one) for one in listed), key=repr)  # Equal sets give one spec.


def _bounds(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    bounds = {key: _value(name, one) for key, one in given.items() if one is not None}
    values = bounds.values()
    is_uniform = all(map(is_number, values)) or all(type(one) is str for one in values)
    if not (bounds and is_uniform and bounds.keys() <= set(_BOUNDS)):
        raise ValueError(f"where: a range for {name} needs low or high, both numbers or both text")
    if "low" in bounds and any(bounds["low"] > one for one in values):
        raise ValueError(f"where: the range for {name} starts above its end")
    return bounds


def _value(name: str, value: Any) -> Any:
    with contextlib.suppress(TypeError):  # An enum or a numpy number counts as its plain value.
        value = value if is_number(value) else plain_value(value)
    if not (value is None or type(value) in (bool, int, float, str)):
        raise TypeError(
            f"where: {name} cannot be compared with a {type(value).__name__}: give None, a bool, "
            "a number, a text, a set of these, or an odsbus.Range"
        )
    if type(value) is str and len(value) > _MAX_TEXT_CHARACTERS:
        raise ValueError(f"where: a text for {name} is over {_MAX_TEXT_CHARACTERS} characters")
    if is_number(value) and not abs(value) < 1 << 63:
        raise ValueError(f"where: a number for {name} must be finite, and within 64 bits")
    return value


def _default(name: str, value: Any) -> Any:
    try:
        return _value(name, plain_value(value, in_model=True))
    except (TypeError, ValueError):
        return []  # It meets no condition.


def _band(name: str, band: Any) -> float:
    if not is_number(band):
        raise TypeError(f"the deadband of {name} must be a number, not {type(band).__name__}")
    if not 0 < band < math.inf:
        raise ValueError(f"the deadband of {name} must be above zero and finite, not {band}")
    return float(band)
