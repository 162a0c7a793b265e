"""Parses the options in a view's `WITH (...)` clause."""

import re
from dataclasses import dataclass
from typing import Any

MAX_SECONDS = 86_400
MAX_STEPS = 200
MAX_COUNT = 10
METHODS = ("last", "linear", "rotational")
_MOTION = ("altitude_ft", "groundspeed_kt", "track_deg", "vertical_rate_fpm")
EXTRAPOLATED = ("position", "latitude", "longitude", *_MOTION)

_OPTION = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:[^']|'')*)'|([^\s,']+))\s*(?:,|$)")
_ELEMENT = re.compile(r"\s*(?:(\w+)|\(([\w|\s]+)\))(?:([?*+])|\{(\d{1,9})(,(\d{0,9}))?\})?\s*")
_NUMBERS = {
    "confirm": (int, 1, 10_000),
    "ttl": (float, 0, MAX_SECONDS),
    "lasting": (float, 0, MAX_SECONDS),
    "within": (float, 1, MAX_SECONDS),
    "size": (int, 2, 10_000),
    "span": (float, 1, 3600),
    "count": (int, 1, MAX_COUNT),
}
_NEEDS = {"within": "pattern", "size": "groups"}
_NEEDS |= dict.fromkeys(("span", "count", *EXTRAPOLATED), "predict")


class RuleError(Exception):
    """A rule is invalid or has failed. `position` is a byte offset in its SQL, if known."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


@dataclass(frozen=True)
class PatternStep:
    """One element of a `pattern`: the step names that match it."""

    names: frozenset[str]
    is_optional: bool
    repeats: bool


@dataclass(frozen=True)
class PeakKey:
    """One term of a `peak`. Later terms decide between rows that are equal in earlier ones."""

    column: str
    is_highest: bool
    is_absolute: bool


@dataclass(frozen=True)
class ViewOptions:
    """A view's options. Apart from `methods`, each field has the name of its option."""

    alerts: bool = True
    confirm: int = 1
    ttl: float = 0
    lasting: float = 0
    among: str = ""
    peak: tuple[PeakKey, ...] = ()
    pattern: tuple[PatternStep, ...] = ()
    within: float = 600
    groups: str = ""
    size: int = 2
    predict: str = ""
    span: float = 60
    count: int = 1
    methods: tuple[tuple[str, str], ...] = ()

    @property
    def is_stateful(self) -> bool:
        """Whether the view keeps rows from one cycle to the next."""
        steadied = self.confirm > 1 or self.ttl or self.lasting
        return bool(self.alerts or steadied or self.pattern or self.groups or self.predict)


def read_options(text: str) -> ViewOptions:
    given: dict[str, Any] = {}
    at = 0
    while text[at:].strip():
        if not (option := _OPTION.match(text, at)):
            raise RuleError(f"{text[at:].strip()[:40]!r} is not of the form option = value")
        name, at = option[1].lower(), option.end()
        if name in given:
            raise RuleError(f"the option {name} is given twice")
        given[name] = _read_value(name, option[3] or option[2].replace("''", "'"))
    for name in given:
        if name in _NEEDS and _NEEDS[name] not in given:
            raise RuleError(f"the option {name} goes only with {_NEEDS[name]}")
    if len(kinds := [one for one in ("pattern", "groups", "predict") if one in given]) > 1:
        raise RuleError(f"{' and '.join(kinds)} do not go together: make a view for each")
    if "predict" in given and "among" in given:
        raise RuleError("among goes with the rule that is predicted, not with the prediction")
    methods = tuple((name, given.pop(name)) for name in EXTRAPOLATED if name in given)
    return ViewOptions(**given, methods=methods)


def _read_value(name: str, text: str) -> Any:
    word = text.strip().strip('"').lower()
    if name in _NUMBERS:
        kind, low, high = _NUMBERS[name]
        form = r"\d{1,9}" if kind is int else r"\d+(\.\d*)?"
        if re.fullmatch(form, word) and low <= kind(word) <= high:
            return kind(word)
        unit = "a whole number" if kind is int else "a number of seconds"
        raise RuleError(f"{name} is {unit} from {low} to {high}, not {text[:40]!r}")
    match name:
        case "alerts":
            return _one_of(name, word, "true", "false") == "true"
        case "groups":
            return _one_of(name, word, "clique", "connected")
        case "position":
            return _one_of(name, word, *METHODS)
        case "among" | "predict" if word:
            return word
        case "peak":
            return tuple(map(_read_peak_key, word.split(",")))
        case "pattern":
            return _read_pattern(text)
        case _ if name in EXTRAPOLATED:
            return word if word in METHODS else text
    known = ["alerts", "among", "groups", "pattern", "peak", "predict", *_NUMBERS, *EXTRAPOLATED]
    raise RuleError(f"{name} = {text[:40]!r} is no option. There are: {', '.join(sorted(known))}")


def _one_of(name: str, word: str, *choices: str) -> str:
    if word not in choices:
        raise RuleError(f"{name} is {' or '.join(choices)}, not {word[:40]!r}")
    return word


def _read_peak_key(text: str) -> PeakKey:
    if not (key := re.fullmatch(r"(min|max)\((?:(\w+)|abs\((\w+)\))\)", "".join(text.split()))):
        raise RuleError("peak is 'min(column)', 'max(column)' or 'max(abs(column))', or a list")
    return PeakKey(key[2] or key[3], key[1] == "max", bool(key[3]))


def _read_pattern(text: str) -> tuple[PatternStep, ...]:
    steps: list[PatternStep] = []
    at = 0
    while at < len(text):
        if not (element := _ELEMENT.match(text, at)):
            raise RuleError(f"the pattern cannot be read from {text[at:][:40]!r} on")
        at = element.end()
        names = frozenset(re.findall(r"\w+", element[1] or element[2]))
        least, most = {None: (1, 1), "?": (0, 1), "*": (0, None), "+": (1, None)}[element[3]]
        if element[4]:
            least = int(element[4])
            most = (int(element[6]) if element[6] else None) if element[5] else least
        if len(steps) + max(least, most or 1) > MAX_STEPS or (most is not None and most < least):
            raise RuleError(f"a pattern has up to {MAX_STEPS} steps, and {{m,n}} needs m <= n")
        steps += [PatternStep(names, False, False)] * least
        steps += [PatternStep(names, True, most is None)] * (1 if most is None else most - least)
    if all(step.is_optional for step in steps):
        raise RuleError("the pattern needs a step that is not optional")
    return tuple(steps)
