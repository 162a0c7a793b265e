"""Reads JSON files and their fields, for zones and flight plans."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Any

from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, quoted
from odsbus.daemons.monitor.text_files import read_text

MAX_FILE_BYTES = 256 << 20
_BETWEEN = re.compile(r"[\s\x1e]*")
_Taker = Callable[[dict[str, Any]], None]


def read_items(path: Path, collection: str | None = None) -> list[Any]:
    """Reads JSON values in a row. A list, even under the key `collection`, stands for its items."""
    try:
        text, values, at = read_text(path, MAX_FILE_BYTES), [], 0
        decoder = json.JSONDecoder()
        while (space := _BETWEEN.match(text, at)) and space.end() < len(text):
            value, at = decoder.raw_decode(text, space.end())
            values.append(value)
    except json.JSONDecodeError as error:
        raise SourceError(f"{path}:{error.lineno}: it is not JSON: {error.msg}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise SourceError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if not values:  # Perhaps it is being written.
        raise SourceError(f"{path}: it is empty")
    items = []
    for value in values:
        if isinstance(value, dict) and isinstance(value.get(collection), list):
            value = value[collection]
        items += value if isinstance(value, list) else [value]
    return items


def take_each(path: Path, noun: str, items: list[Any], take: _Taker, notes: list[str]) -> None:
    """Calls `take` with each item's fields. Unusable items are noted, unless all are unusable."""
    findings = Findings()
    for number, item in enumerate(items, 1):
        with findings.reading(f"{noun} {number}"):
            take(fields_of(item))
    if findings.unusable:
        note = f"{path}: {findings.describe_unusable(noun)}"
        if findings.unusable == len(items):
            raise SourceError(note)
        notes.append(note)


def fields_of(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise BadRow(f"{quoted(item)} is not an object")
    # Of two names that differ only in case, a null must not hide the other.
    ordered = sorted(item.items(), key=lambda field: field[1] is not None)
    return {name.strip().lower(): value for name, value in ordered}


def text_of(value: Any, name: str) -> str | None:
    if value is None:
        return None
    if type(value) not in (str, int) or len(str(value)) > 200:
        raise BadRow(f"{name} {quoted(value)} is not text of up to 200 characters")
    return str(value).strip().encode(errors="replace").decode() or None


def number_of(value: Any, name: str) -> float | None:
    if value is None:
        return None
    with suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, bool) and isfinite(float(value)):
            return float(value)
    raise BadRow(f"{name} {quoted(value)} is not a number")
