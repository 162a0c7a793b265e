"""The one configuration file. Each server reads its own tables, and leaves the others alone."""

import difflib
import math
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from odsbus._errors import Error
from odsbus._protocol.subjects import check_pattern
from odsbus._text_files import decode_text

FORMAT_VERSION = 1
_TABLES = ("daemon", "limits", "allow", "log", "router", "metrics", "web", "link")
_MAX_FILE_BYTES = 1024 * 1024
_T = TypeVar("_T")


class ConfigError(Error):
    """The configuration is unreadable or wrong. The message names the file and the key."""


def load(
    path: Path | None, key_tables: Mapping[str, Collection[str]] | None = None
) -> "ConfigTable":
    """Reads the whole file. A path of None gives an empty table.

    `key_tables` lists the keys of each of the caller's tables, so that the error for a misplaced
    key can say where it belongs.
    """
    document = ConfigTable(_read(path) if path else {}, path or Path(), "", key_tables or {})
    version = document._values.get("version", FORMAT_VERSION)
    if type(version) is not int or version != FORMAT_VERSION:
        raise document.error(
            "version", f"this release reads version {FORMAT_VERSION} (a number), not {version!r}"
        )
    return document.only("version", *_TABLES)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigError(f"{path}: it is over 1 MB, so it cannot be a configuration file")
        return tomllib.loads(decode_text(data))
    except OSError as error:
        raise ConfigError(f"{path}: it cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8: save the file as UTF-8") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path}: its values are nested too deeply") from None


def spelling_hint(word: str, known: Collection[str]) -> str | None:
    close = difflib.get_close_matches(word.lower().replace("-", "_"), known, n=1)
    return f"did you mean {close[0]}?" if close else None


def suggestion(word: str, known: Collection[str], what: str = "keys") -> str:
    return spelling_hint(word, known) or f"the {what} are {', '.join(known)}"


def one_of(known: Collection[str], what: str = "choices") -> Callable[[str], str]:
    """A parser that takes only the `known` texts."""

    def parse(text: str) -> str:
        if text not in known:
            hint = suggestion(text, known, what) if known else f"there are no {what}"
            raise ValueError(f"{text!r:.60} is unknown: {hint}")
        return text

    return parse


def pattern(text: str) -> str:
    """A parser for a pattern of subjects."""
    return check_pattern(text).decode()


@dataclass(eq=False)
class ConfigTable:
    """Typed access to one TOML table. An absent key gives the default; a bad one, ConfigError.

    A parser turns a key's text into its value, or raises ValueError or OSError with the cause.
    """

    _values: dict[str, Any] = field(repr=False)
    _file: Path
    _prefix: str  # The table's name and a dot, except for the whole file.
    _key_tables: Mapping[str, Collection[str]]

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def error(self, key: str, problem: str) -> ConfigError:
        """For the caller to raise. An empty key means the table as a whole."""
        return ConfigError(f"{self._file}: {(self._prefix + key).rstrip('.')}: {problem}")

    def only(self, *known: str) -> "ConfigTable":
        for key in [key for key in self._values if key not in known]:
            home = next((name for name, keys in self._key_tables.items() if key in keys), None)
            # A key that is only the singular or plural of a known one is taken for a typo.
            if home and not {f"{key}s", key.removesuffix("s")} & set(known):
                raise self.error(key, f"it belongs under [{home}]")
            if key == "version":
                raise self.error(key, "it belongs above the first table")
            raise self.error(key, f"unknown key: {suggestion(key, known)}")
        return self

    def require(self, *keys: str) -> "ConfigTable":
        for key in [key for key in keys if key not in self._values]:
            raise self.error(key, "it is missing")
        return self

    def table(self, key: str) -> "ConfigTable":
        how = f"a table: write [{self._prefix}{key}] on a line of its own"
        values = self._get(key, {}, dict, how)
        return ConfigTable(values, self._file, f"{self._prefix}{key}.", self._key_tables)

    def tables(self, key: str) -> list["ConfigTable"]:
        """The tables written `[[key]]`. Errors number them from 1."""
        how = f"a list of tables: write [[{self._prefix}{key}]] above each"
        return [
            ConfigTable(values, self._file, f"{self._prefix}{key}[{place}].", self._key_tables)
            for place, values in enumerate(self._list(key, dict, how), 1)
        ]

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._get(key, default, bool, "true or false, without quotes"))

    def path(self, key: str) -> Path | None:
        return self.parsed(key, self.resolve)

    def resolve(self, text: str) -> Path:
        """The parser for paths. A relative one starts at the file's folder, not the working one."""
        if text.startswith("~"):
            raise ValueError("~ is not expanded here: write the whole path")
        return self._file.absolute().parent / text

    def parsed(self, key: str, parse: Callable[[str], _T]) -> _T | None:
        return self.required(key, parse) if key in self else None

    def required(self, key: str, parse: Callable[[str], _T]) -> _T:
        text = self.require(key)._get(key, "", str, "text, in quotes")
        if not text or "\0" in text:
            raise self.error(key, "it is empty, or holds a NUL: give a value, or leave the key out")
        return self._parse(key, text, parse)

    def each(self, key: str, parse: Callable[[str], _T]) -> list[_T]:
        """A list of texts, each given to `parse`; use `str` to take them as they are."""
        texts = self._list(key, str, 'a list of texts, such as ["a", "b"]')
        return [self._parse(key, text, parse) for text in texts]

    def one_or_more(self, key: str) -> list[str]:
        """A text, or a list of texts."""
        if isinstance(self._values.get(key, []), list):
            return self.each(key, str)
        return [self.required(key, str)]

    def number(self, key: str, default: float, at_least: float | None = None) -> float:
        """Above zero, unless `at_least` is given."""
        value = self._values.get(key, default)
        if type(value) not in (int, float) or not abs(value) < 1 << 63:
            raise self.error(key, f"it must be a number, without quotes or unit, not {value!r:.60}")
        if value <= 0 if at_least is None else value < at_least:
            least = "above zero" if at_least is None else f"at least {at_least}"
            raise self.error(key, f"it must be {least}, not {value}")
        return float(value)

    def integer(self, key: str, default: int, at_least: float | None = None) -> int:
        value = self.number(key, default, at_least)
        if value != math.floor(value):
            raise self.error(key, f"it must be a whole number, not {value}")
        return int(value)

    def _get(self, key: str, default: object, kind: type, how: str) -> Any:
        value = self._values.get(key, default)
        if key in self and type(value) is not kind:
            shown = "" if type(value) is dict or kind is dict else f", not {value!r:.60}"
            raise self.error(key, f"it must be {how}{shown}")
        return value

    def _list(self, key: str, kind: type, how: str) -> list[Any]:
        items: list[Any] = self._get(key, [], list, how)
        for item in [item for item in items if type(item) is not kind]:
            raise self.error(key, f"it must be {how}, but holds {item!r:.60}")
        return items

    def _parse(self, key: str, text: str, parse: Callable[[str], _T]) -> _T:
        try:
            return parse(text)
        except (OSError, ValueError) as error:
            raise self.error(key, str(error)) from None
