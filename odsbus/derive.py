"""What a file of rules for `odsbus derive` is written with. See docs/derive.md."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from math import inf, isnan
from typing import Any, Generic, TypeVar, cast

from odsbus._protocol.channel_specs import positive
from odsbus._protocol.subjects import (
    MAX_SUBJECT_BYTES,
    check_attribute,
    check_domain,
    check_pattern,
    check_publishable,
    modify_prefix,
    object_key,
)
from odsbus._protocol.values.copies import copied
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode

__all__ = ["Input", "Instance", "Missing", "Rules", "Source"]

_MAX_KEY_CHARACTERS = 255
_MAX_OUTPUT_BYTES = 4 * 1024 * 1024
_State = TypeVar("_State")
_Other = TypeVar("_Other")
_Field = str | Callable[[Any], Any]


@dataclass(slots=True)
class Input:
    """One input to the rules, as it was stored."""

    value: Any
    sequence: int
    origin: str  # The subject, or the tap's path.
    time: float  # When it was stored, in Unix seconds.


@dataclass(frozen=True, slots=True)
class Missing:
    """The inputs `first` to `last` have not come, or with an `error`, a rule fails on `first`."""

    first: int
    last: int
    tries: int
    error: str | None


@dataclass(eq=False, repr=False)
class Instance(Generic[_State]):
    """One flight, gate or passenger, for one input. If a rule raises, nothing has happened."""

    key: str
    state: _State
    _domain: str
    _find: "Callable[[type[Any], str], Instance[Any]]"
    _published: list[tuple[str, Any]]
    _shown: dict[str, dict[str, Any] | None] = dataclasses.field(default_factory=dict)
    _window: tuple[float, float] | None = None

    def show(self, tag: str, attributes: Mapping[str, Any]) -> None:
        """From now on the object has just these attributes."""
        size = len(modify_prefix(object_key(self._domain, tag)))
        if size + _longest_attribute(tuple(attributes)) > MAX_SUBJECT_BYTES:
            raise ValueError(f"the subject of an attribute of {tag[:60]} would be too long")
        self._shown[tag] = _copy(dict(attributes))

    def hide(self, tag: str) -> None:
        """Delete the object, if this instance shows it."""
        self._shown[tag] = None

    def publish(self, subject: str, value: Any) -> None:
        """A certified message, once the input's effect is on disk."""
        check_publishable(subject)
        self._published.append((subject, _copy(value)))

    def related(self, kind: type[_Other], key: str | int) -> "Instance[_Other]":
        """Another instance, to read or to change. It is made if it is new."""
        return self._find(kind, _checked_key(key))

    def window(
        self, start: float | datetime | None = None, end: float | datetime | None = None
    ) -> None:
        """It is in the working set, and its objects are on the bus, only between these times."""
        self._window = (_seconds(start, -inf), _seconds(end, inf))

    def roll_out(self) -> None:
        self.window(end=0)

    def roll_in(self) -> None:
        self.window()


_Rule = Callable[[Instance[_State], Input], object]
_Hook = Callable[[Instance[_State], Missing], int | None]


@dataclass(eq=False, repr=False)
class Source(Generic[_State]):
    """Inputs that share their numbering. Get one from `Rules.source()`."""

    name: str
    _kind: type[_State]
    _key: _Field
    _sequence: _Field
    _taps: list[str]
    _subjects: list[str]
    _first: int
    _patience: float
    _is_snapshot: Callable[[Any], bool] | None
    _rules: list[tuple[dict[str, Any], _Rule[_State]]] = dataclasses.field(default_factory=list)
    _hook: _Hook[_State] | None = None

    def rule(self, /, **where: object) -> Callable[[_Rule[_State]], _Rule[_State]]:
        """A decorator. The function gets, in order, each input that has these values."""

        def add(function: _Rule[_State]) -> _Rule[_State]:
            self._rules.append((where, _plain(function)))
            return function

        return add

    def on_missing(self, function: _Hook[_State]) -> _Hook[_State]:
        """A decorator. It returns the number that the state now stands at, or None to wait on."""
        if self._hook:
            raise ValueError(f"the source {self.name} has a function for what is missing already")
        self._hook = _plain(function)
        return function

    def _place_of(self, value: Any) -> tuple[str, int, bool]:
        """An input's key and number, and whether it is a snapshot."""
        key, number = _read(value, self._key), _read(value, self._sequence)
        if type(number) is not int:
            raise TypeError(f"its sequence number is {number!r:.40}, and not a whole number")
        if number < self._first:
            raise ValueError(f"its sequence number {number} is below the source's `first`")
        return _checked_key(key), number, bool(self._is_snapshot and self._is_snapshot(value))


class Rules:
    """The engine's `name` on the bus, and the domain of its objects. A file makes one."""

    def __init__(self, name: str, domain: str) -> None:
        self.name = _checked_name(name)
        self.domain = check_domain(domain).decode()
        self._sources: dict[str, Source[Any]] = {}

    def source(
        self,
        name: str,
        kind: type[_State],
        *,
        key: _Field,
        sequence: _Field,
        taps: Iterable[str | os.PathLike[str]] = (),
        subjects: Iterable[str] = (),
        first: int = 1,
        patience: float = 3.0,
        is_snapshot: Callable[[Any], bool] | None = None,
    ) -> Source[_State]:
        """`kind` is the dataclass of an instance's state. `key` and `sequence` find an input's
        instance and its number there: each is the name of a field, or a function of the value."""
        if _checked_name(name) in self._sources:
            raise ValueError(f"there is a source {name} already")
        if isinstance(taps, str | os.PathLike) or isinstance(subjects, str):
            raise TypeError('taps and subjects are lists, such as ["a.jsonl"]')
        if type(first) is not int:
            raise TypeError(f"first must be an int, not {type(first).__name__}")
        if not all(isinstance(one, str) or callable(one) for one in (key, sequence)):
            raise TypeError("key and sequence must each be a field's name, or a function")
        _field_names(cast(Hashable, kind))
        paths = list(dict.fromkeys(os.fspath(one) for one in taps))
        patterns = list(dict.fromkeys(check_pattern(one).decode() for one in subjects))
        patience = positive("patience", patience) or inf
        if not (paths or patterns):
            raise ValueError(f"the source {name} needs taps or subjects")
        source = Source(name, kind, key, sequence, paths, patterns, first, patience, is_snapshot)
        self._sources[name] = source
        return source


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise TypeError(f"an instance's state must be a dataclass, and {kind!r:.60} is none")
    names = tuple(field.name for field in dataclasses.fields(kind))
    try:
        encode({name: getattr(kind(), name) for name in names})
    except (TypeError, AttributeError) as error:
        cure = "each field needs a default, and must hold a value that the bus can carry"
        raise TypeError(f"{kind.__name__} cannot be a state: {cure} ({error})") from None
    return names


def _state_of(kind: Any, fields: dict[str, Any]) -> Any:
    state, fields = kind(), copied(fields)
    for name in _field_names(kind):
        if name in fields:
            object.__setattr__(state, name, fields[name])
    return state


def _fields_of(kind: Any, instance: Instance[Any]) -> Any:
    """Just as they would come from the store, so that a restart changes nothing."""
    state, fields, names = instance.state, {}, _field_names(kind)
    if type(state) is not kind:
        raise TypeError(f"the state of {instance.key} must stay a {kind.__name__}")
    for name in names:
        fields[name] = getattr(state, name)
    try:
        return decode(encode(fields))
    except (TypeError, ValueError) as error:
        raise TypeError(f"the state of {instance.key} cannot be stored: {error}") from None


@lru_cache(1000)
def _longest_attribute(names: tuple[str, ...]) -> int:
    return max([len(check_attribute(name)) for name in names], default=0)


def _copy(value: Any) -> Any:
    if len(data := encode(value)) > _MAX_OUTPUT_BYTES:
        raise ValueError("an object or a message that is derived may have 4 MB")
    return decode(data)


def _plain(function: Any) -> Any:
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{function.__name__} must be a plain function, without async or yield")
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise TypeError(f"{function.__name__} must take the instance, and one more") from None
    return function


def _read(value: Any, field: _Field) -> Any:
    if not isinstance(field, str):
        return field(value)
    if type(value) is not dict or field not in value:
        raise ValueError(f"it has no field {field!r}")
    return value[field]


def _checked_key(key: object) -> str:
    text = str(key) if type(key) is int else key
    if not (type(text) is str and text.isprintable() and 0 < len(text) <= _MAX_KEY_CHARACTERS):
        raise ValueError(f"the key {key!r:.40} is neither a whole number nor 1 to 255 characters")
    return text


def _checked_name(name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,32}", name)):
        raise ValueError(f"bad name {name!r:.60}: it must be 1 to 32 of A-Z, a-z, 0-9, _ and -")
    return name


def _seconds(moment: float | datetime | None, default: float) -> float:
    if isinstance(moment, datetime) and moment.tzinfo:
        return moment.timestamp()
    if moment is not None and (not isinstance(moment, int | float) or isnan(moment)):
        raise TypeError(f"a time is Unix seconds or a datetime with a zone, not {moment!r:.60}")
    return default if moment is None else float(moment)


def __dir__() -> list[str]:
    return __all__
