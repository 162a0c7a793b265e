"""Numbers, flags and callsigns, as programs and spreadsheets write them."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import NoReturn

from odsbus.daemons._tracks.findings import BadRow, Findings, quoted

MAX_CALLSIGN_CHARS = 32

_UNKNOWN = {"", "-", "na", "n/a", "#n/a", "#nv", "nan", "nat", "<na>", "null", "none", "\\n"}
_TRUE = {"true", "t", "yes", "y", "1", "-1", "wahr", "vrai", "vero", "verdadero", "waar"}
_FALSE = {"false", "f", "no", "n", "0", "falsch", "faux", "falso", "onwaar"}
_FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
# The lone surrogate is a no-break space in a Windows code page.
_GROUPING = " '\u2019\u00a0\u2009\u202f\udca0"
_NUMBER_WITH = {
    mark: re.compile(
        rf"([-+]?(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+|\d*))"
        rf"(?:[{mark}](\d*))?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TYPESET = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")
_NEGATIVE_AS_IN_ACCOUNTS = re.compile(r"^\((.+)\)$|^(.+)-$")
_DEGREES = re.compile(r"\s*[-+]?\d{1,3}([.,])\d+([eE][-+]?\d+)?\s*")
# A spreadsheet drops a squawk's leading zeros, and may add decimals or a thousands separator.
_SQUAWK = re.compile(rf"([0-7]{{1,4}}|[1-7][.,{_GROUPING}][0-7]{{3}})(?:[.,]00?)?")


def is_unknown(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _UNKNOWN)


def decimal_mark_of(coordinates: Iterable[str]) -> str | None:
    """Degrees never reach a thousand, so the mark in them is the file's decimal mark."""
    marks = Counter(match[1] for cell in coordinates if (match := _DEGREES.fullmatch(cell)))
    return marks.most_common(1)[0][0] if marks else None


def read_number(cell: object, name: str, mark: str | None) -> float | None:
    """Returns a finite number or None. Without a decimal `mark`, ambiguous numbers are refused."""
    if type(cell) is float:
        number = cell
    elif isinstance(cell, str):
        try:
            number = float(cell) if mark == "." else _read_formatted_number(cell, name, mark)
        except ValueError:
            if is_unknown(cell):
                return None
            number = _read_formatted_number(cell, name, mark)
    elif cell is None:
        return None
    elif isinstance(cell, int | Decimal) and not isinstance(cell, bool):
        number = float(Decimal(cell))
    else:
        raise BadRow(f"{name} {quoted(cell)} is not a number")
    return number if isfinite(number) else None


def _read_formatted_number(cell: str, name: str, mark: str | None) -> float:
    text = _NEGATIVE_AS_IN_ACCOUNTS.sub(r"-\1\2", cell.strip().translate(_TYPESET))
    if is_unknown(text) or text.lstrip("+-").lower() in ("inf", "infinity", "\u221e"):
        return float("nan")
    readings = set()
    for candidate in mark or ".,":
        match = _NUMBER_WITH[candidate].fullmatch(text)
        if match and (match[1].strip("+-") or match[2]):
            whole = re.sub(r"[^-\d]", "", match[1])
            readings.add(float(f"{whole}.{match[2] or 0}{match[3] or ''}"))
    if len(readings) > 1:
        raise BadRow(
            f"{name} {quoted(cell)} is ambiguous: no position shows whether the decimal mark is a "
            "point or a comma. Save numbers without thousands separators"
        )
    if not readings:
        hint = f" with the file's decimal mark {mark!r}" if mark and _DEGREES.match(text) else ""
        raise BadRow(f"{name} {quoted(cell)} is not a number{hint}")
    return readings.pop()


def read_position(
    latitude_cell: object, longitude_cell: object, mark: str | None
) -> tuple[float | None, float | None]:
    latitude = read_number(latitude_cell, "latitude", mark)
    longitude = read_number(longitude_cell, "longitude", mark)
    if latitude is not None and not -90 <= latitude <= 90:
        raise BadRow(f"latitude {quoted(latitude_cell)} is not between -90 and 90")
    if longitude is not None and not -180 <= longitude <= 180:
        raise BadRow(f"longitude {quoted(longitude_cell)} is not between -180 and 180")
    return latitude, longitude


def read_flag(cell: object, name: str) -> bool | None:
    if cell is None or isinstance(cell, bool):
        return cell
    word = str(cell).strip().lower().removesuffix(".0").removesuffix(",0")
    if word in _FLAGS or word in _UNKNOWN:
        return _FLAGS.get(word)
    raise BadRow(f"{name} {quoted(cell)} is neither true nor false")


def read_squawk(cell: object, place: str, findings: Findings) -> str | None:
    """Returns four octal digits. A bad squawk is noted, and does not cost the row its position."""
    try:
        return None if cell is None else _clean_squawk(str(cell)[:64])
    except BadRow as reason:
        findings.note_once("squawk", f"{place}: {reason}. Such squawks are unknown")
        return None


@lru_cache(maxsize=1 << 13)
def _clean_squawk(cell: str) -> str | None:
    text = cell.strip().strip("=\"'")
    if match := _SQUAWK.fullmatch(text):
        return re.sub(r"\D", "", match[1]).zfill(4)
    if is_unknown(text):
        return None
    raise BadRow(f"squawk {quoted(cell)} is not four octal digits")


def read_callsign(cell: object) -> str | None:
    if isinstance(cell, str):
        return _clean_callsign(cell) if len(cell) <= 4 * MAX_CALLSIGN_CHARS else _refuse(cell)
    if cell is None or (isinstance(cell, float) and not isfinite(cell)):
        return None
    return _clean_callsign(str(cell)) if type(cell) is int else _refuse(cell)


# The cache also lets the rows of a flight share one string.
@lru_cache(maxsize=1 << 14)
def _clean_callsign(cell: str) -> str | None:
    callsign = cell.replace("\0", " ").strip()
    if len(callsign) > MAX_CALLSIGN_CHARS or not callsign.isprintable():
        _refuse(cell)
    return None if is_unknown(callsign) else callsign


def _refuse(callsign: object) -> NoReturn:
    raise BadRow(
        f"callsign {quoted(callsign)} is not plain text of up to {MAX_CALLSIGN_CHARS} characters"
    )
