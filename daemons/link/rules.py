"""Checks the rules that a client or a dispatcher gives."""

from collections.abc import Callable, Collection
from math import isfinite
from typing import Any

from odsbus._protocol.subjects import check_pattern
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._service.config import suggestion
from odsbus.daemons.link.content import documents, kinds
from odsbus.daemons.link.content.shapes import Shape
from odsbus.daemons.link.content.validity import MIN_SECONDS, read_end, read_time
from odsbus.transports.datalink.packing import METHODS
from odsbus.transports.datalink.terms import MAX_PRIORITY

MAX_RULES = 100
MAX_BYTES = 256 << 10
MAX_POINTS = 500
_LOWEST_LEVEL, _HIGHEST_LEVEL = 10, 660
_TIMES = ("issued", "effective", "expiry", "during")

Rule = dict[str, Any]
_Check = Callable[[Any], Any]  # Returns the value to keep, or raises ValueError.


def check_rules(
    given: Any,
    modules: Collection[str],
    links: Collection[str],
    dictionaries: Collection[str],
    is_restored: bool = False,
) -> list[Rule]:
    """Raises ValueError, which names the rule and the setting.

    Restored rules keep a misspelt kind or an implausible range, which withholds nothing, so that
    the rest are not lost.
    """
    if type(given) is not list or len(given) > MAX_RULES or len(to_json(given)) > MAX_BYTES:
        raise ValueError(
            f"the rules are a list of up to {MAX_RULES}, with up to {MAX_BYTES >> 10} kB"
        )
    link, method = _one_of(*links), _one_of(*METHODS, *(f"zstd:{name}" for name in dictionaries))

    def compression(value: Any) -> Any:
        if type(value) is dict:
            return {link(name): method(one) for name, one in value.items()}
        return method(value)

    checks = {name: MODULES[module][name] for name, module in MODULE_OF.items()}
    checks["match"] = lambda value: check_pattern(value).decode()
    checks |= {"links": lambda value: _list(value, link, 1), "compression": compression}
    if is_restored:
        checks["kinds"] = _list
    checked: list[Rule] = []
    for number, rule in enumerate(given, 1):
        if type(rule) is not dict or "match" not in rule:
            raise ValueError(f"rule {number} is not a dict with a pattern under match")
        one: Rule = {}
        checked.append(one)
        for name, value in rule.items():
            try:
                if name not in checks:
                    hint = suggestion(name, checks, "settings")
                    raise ValueError(f"there is no such setting: {hint}")
                if name != "match" and MODULE_OF[name] not in modules:
                    raise ValueError(f"it needs the module {MODULE_OF[name]}")
                one[name] = checks[name](value)
                if not is_restored:
                    _check_plausible(name, one[name])
            except (TypeError, ValueError, OverflowError) as error:
                raise ValueError(f"rule {number}: {name[:40]}: {error}") from None
        if ("corridor" in one) != ("corridor_km" in one):
            raise ValueError(f"rule {number}: corridor and corridor_km go together")
        if (first := one.get("effective", [None])[0]) is not None:
            last = one.get("expiry", [None, None])[1]
            if last is not None and last < first:
                raise ValueError(f"rule {number}: nothing can expire before it is effective")
    return checked


def is_like_flight_levels(band: list[float | None]) -> bool:
    """A band from the ground, such as a drone's 0 to 400 ft, is not."""
    low, high = band
    return low is not None and high is not None and _LOWEST_LEVEL <= low <= high <= _HIGHEST_LEVEL


def _check_plausible(name: str, value: Any) -> None:
    if name == "band_ft" and is_like_flight_levels(value):
        raise ValueError(
            f"it is in feet: write {[one * 100 for one in value]} for those flight levels, "
            "or start a band near the ground at 0"
        )
    if name in _TIMES and value[1] is not None and value[1] < MIN_SECONDS:
        raise ValueError(
            f"as Unix seconds, {value[1]:.0f} is before March 1973: write a date as text, "
            'such as "2027-01-05"'
        )


def _kind(value: Any) -> str:
    kinds.check_spelling(_text(value))
    return str(value)


def _number(low: float, high: float, *types: type) -> _Check:
    def check(value: Any) -> Any:
        if type(value) not in (types or (int, float)) or not low <= value <= high:
            kind = "whole number" if types else "number"
            raise ValueError(f"it is a {kind} from {low:g} to {high:g}, not {value!r:.40}")
        return value

    return check


def _one_of(*choices: Any) -> _Check:
    def check(value: Any) -> Any:
        if not any(type(value) is type(one) and value == one for one in choices):
            raise ValueError(f"{value!r:.40} is not one of {', '.join(map(str, choices))}")
        return value

    return check


def _text(value: Any) -> str:
    if type(value) is not str or not 0 < len(value) <= 500:
        raise ValueError(f"{value!r:.40} is not text of up to 500 characters")
    return value


def _list(value: Any, check: _Check = _text, least: int = 0, most: int = 100) -> list[Any]:
    if type(value) is not list or not least <= len(value) <= most:
        length = least if least == most else f"{least} to {most}"
        raise ValueError(f"it is a list of {length}, not {value!r:.40}")
    return [check(one) for one in value]


def _range(check: _Check) -> _Check:
    def check_both(value: Any) -> list[Any]:
        low, high = ends = _list(value, lambda one: None if one is None else check(one), 2, 2)
        if None not in ends and low > high:
            raise ValueError("its first end is beyond its second")
        return ends

    return check_both


def _time(value: Any) -> float:
    if (time := read_time(value)) is None or not isfinite(time):
        raise ValueError(f"{value!r:.40} is neither ISO 8601 nor Unix seconds")
    return time


def _period(value: Any) -> list[Any]:
    first, last = _list(value, lambda one: one, 2, 2)
    return _range(_time)([first, read_end(last) or last])  # type: ignore[no-any-return]


def _places(least: int) -> _Check:
    def check(value: Any) -> list[Any]:
        places = _list(value, lambda one: _list(one, _number(-360, 360), 2, 2), least, MAX_POINTS)
        Shape.of(places)
        return places

    return check


def _mask(value: Any) -> str:
    if type(value) is not str or documents.parse(value) is None:
        raise ValueError("it is not an XML document")
    return value


_SECONDS = _number(0.001, 1e8)
_FLAG = _one_of(True, False)
# Each module's settings. `check_rules` has the checks that depend on the configuration.
MODULES: dict[str, dict[str, _Check]] = {
    "priority": {"priority": _number(0, MAX_PRIORITY, int), "ttl_s": _SECONDS},
    "links": {"links": _list},
    "validation": {
        "validity": _one_of("flag", "drop", "drop-expired"),
        "preload": _FLAG,
        "latency_s": _SECONDS,
        "interval_s": _SECONDS,
        "tolerance_s": _number(0, 1e8),
    },
    "filtering": {
        "drop": _FLAG,
        "kinds": lambda value: _list(value, _kind, 1),
        **dict.fromkeys(("attributes", "summarise", "prefer"), _list),
        **dict.fromkeys(_TIMES, _period),
        "area": _places(3),
        "corridor": _places(1),
        "corridor_km": _number(0, 10_000),
        "band_ft": _range(_number(-1e6, 1e6)),
        "xpath": lambda value: _list(value, lambda one: documents.check_path(_text(one)), 1, 20),
        "mask": _mask,
        "strip": lambda value: _list(value, _one_of("comments", "empty", "nil")),
        "window_s": _number(0.001, 3600),
        "prefer_s": _SECONDS,
        "same": _text,
    },
    "compression": {"compression": _text},
    "provenance": {"provenance": _FLAG},
}
MODULE_OF = {name: module for module, names in MODULES.items() for name in names}
