"""Checks the rules that a client or a dispatcher gives."""

from collections.abc import Callable, Collection
from math import isfinite
from typing import Any

from odsbus._protocol.subjects import check_pattern
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._service.config import suggestion
from odsbus.daemons.link.content import documents
from odsbus.daemons.link.content.geography import Shape
from odsbus.daemons.link.content.validity import read_time
from odsbus.transports.datalink.packing import METHODS
from odsbus.transports.datalink.terms import MAX_PRIORITY

MAX_RULES = 100
MAX_BYTES = 256 << 10
MAX_POINTS = 500
MODULES = {
    "priority": ("priority", "ttl_s"),
    "links": ("links",),
    "validation": ("validity", "latency_s", "interval_s", "tolerance_s"),
    "filtering": (
        *(
            "drop",
            "kinds",
            "issued",
            "effective",
            "expiry",
            "area",
            "corridor",
            "corridor_km",
            "band_ft",
        ),
        *(
            "attributes",
            "xpath",
            "mask",
            "strip",
            "summarise",
            "window_s",
            "prefer",
            "prefer_s",
            "same",
        ),
    ),
    "compression": ("compression",),
    "provenance": ("provenance",),
}
MODULE_OF = {name: module for module, names in MODULES.items() for name in names}

Rule = dict[str, Any]


def check_rules(
    given: Any, modules: Collection[str], links: Collection[str], dictionaries: Collection[str]
) -> list[Rule]:
    """Raises ValueError, which names the rule and the setting."""
    if type(given) is not list or len(given) > MAX_RULES or len(to_json(given)) > MAX_BYTES:
        raise ValueError(
            f"the rules are a list of up to {MAX_RULES}, with up to {MAX_BYTES >> 10} kB"
        )
    methods = [*METHODS, *(f"zstd:{name}" for name in dictionaries)]
    checks = _CHECKS | {
        "links": lambda value: _list(value, _one_of(*links), 1),
        "compression": lambda value: (
            {_one_of(*links)(link): _one_of(*methods)(one) for link, one in value.items()}
            if type(value) is dict
            else _one_of(*methods)(value)
        ),
    }
    checked: list[Rule] = []
    for number, rule in enumerate(given, 1):
        if type(rule) is not dict or "match" not in rule:
            raise ValueError(f"rule {number} is not a dict with a pattern under match")
        one: Rule = {}
        checked.append(one)
        for name, value in rule.items():
            try:
                if name not in checks:
                    raise ValueError(
                        f"there is no such setting: {suggestion(name, checks, 'settings')}"
                    )
                if name != "match" and MODULE_OF[name] not in modules:
                    raise ValueError(f"it needs the module {MODULE_OF[name]}")
                one[name] = checks[name](value)
            except (TypeError, ValueError, OverflowError) as error:
                raise ValueError(f"rule {number}: {name[:40]}: {error}") from None
        if ("corridor" in one) != ("corridor_km" in one):
            raise ValueError(f"rule {number}: corridor and corridor_km go together")
    return checked


def _number(low: float, high: float, *kinds: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) not in (kinds or (int, float)) or not low <= value <= high:
            raise ValueError(
                f"it is a {'whole ' * bool(kinds)}number from {low:g} to {high:g}, "
                f"not {value!r:.40}"
            )
        return value

    return check


def _one_of(*choices: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not any(type(value) is type(one) and value == one for one in choices):
            raise ValueError(f"{value!r:.40} is not one of {', '.join(map(str, choices))}")
        return value

    return check


def _text(value: Any) -> str:
    if type(value) is not str or not 0 < len(value) <= 500:
        raise ValueError(f"{value!r:.40} is not text of up to 500 characters")
    return value


def _list(
    value: Any, check: Callable[[Any], Any] = _text, least: int = 0, most: int = 100
) -> list[Any]:
    if type(value) is not list or not least <= len(value) <= most:
        raise ValueError(
            f"it is a list of {least if least == most else f'{least} to {most}'}, not {value!r:.40}"
        )
    return [check(one) for one in value]


def _range(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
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


def _places(least: int) -> Callable[[Any], Any]:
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
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "match": lambda value: check_pattern(value).decode(),
    "priority": _number(0, MAX_PRIORITY, int),
    "validity": _one_of("flag", "drop", "drop-expired"),
    "tolerance_s": _number(0, 1e8),
    "window_s": _number(0.001, 3600),
    "area": _places(3),
    "corridor": _places(1),
    "corridor_km": _number(0, 10_000),
    "band_ft": _range(_number(-1e6, 1e6)),
    "xpath": lambda value: _list(value, lambda one: documents.check_path(_text(one)), 1, 20),
    "mask": _mask,
    "strip": lambda value: _list(value, _one_of("comments", "empty", "nil")),
    "same": _text,
    **dict.fromkeys(("ttl_s", "latency_s", "interval_s", "prefer_s"), _SECONDS),
    **dict.fromkeys(("drop", "provenance"), _one_of(True, False)),
    **dict.fromkeys(("kinds", "attributes", "summarise", "prefer"), _list),
    **dict.fromkeys(("issued", "effective", "expiry"), _range(_time)),
}
