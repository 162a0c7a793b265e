"""Parses aircraft addresses, and makes up stand-ins for aircraft that have none.

A spreadsheet may have taken an address for a number: `040133` comes back as `40133`, and `3946e4`
as `39460000` or `3.95E+07`. A number is turned back into an address only if exactly one address
could have become it.
"""

import re
import zlib
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from math import ceil, floor

from odsbus.daemons._tracks.cells import is_unknown
from odsbus.daemons._tracks.findings import BadRow, SourceError, quoted

# Starts an address that is not from ICAO's register, and so may equal an aircraft's.
NOT_ICAO = "~"

_MAX_CELL_CHARS = 64
_HEXADECIMAL = re.compile(r"([0-9a-f]{6})|0x([0-9a-f]{1,6})")
_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.'\s][0-9]{3})+")
_NUMBER = re.compile(r"[0-9]+(\.0+)?|[0-9](\.[0-9]+)?e\+?[0-9]{1,3}")


def read_address(cell: object) -> str:
    """Returns six lower-case hexadecimal digits, perhaps after NOT_ICAO, or raises BadRow."""
    text = cell if isinstance(cell, str) else str(cell)
    if len(text) > _MAX_CELL_CHARS:
        raise _not_an_address(text)
    address = _interpret(text)
    if isinstance(address, BadRow):
        raise BadRow(*address.args)
    return address


def _not_an_address(cell: str) -> BadRow:
    return BadRow(f"address {quoted(cell)} is not six hexadecimal digits")


# An error is returned rather than raised, so that it is cached too.
@lru_cache(maxsize=1 << 16)
def _interpret(cell: str) -> str | BadRow:
    if is_unknown(cell):
        return BadRow("the address is missing")
    # ="040133" and '040133 are the usual ways to make a spreadsheet keep a cell as text.
    text = cell.strip().strip("=\"'\0").lower().replace(",", ".")
    if re.fullmatch(f"{NOT_ICAO}[0-9a-f]{{6}}", text):
        return text
    if match := _HEXADECIMAL.fullmatch(text):
        address = (match[1] or match[2]).zfill(6)
        return BadRow("address 000000 is no aircraft") if address == "000000" else address
    if _IN_THOUSANDS.fullmatch(text):
        text = re.sub(r"\D", "", text)
    if not _NUMBER.fullmatch(text):
        return _not_an_address(cell)
    if not Decimal(text):
        return BadRow("address 000000 is no aircraft")
    match _addresses_shown_as(text):
        case []:
            return _not_an_address(cell)
        case [address]:
            return address
        case several:
            return BadRow(
                f"address {quoted(cell)} was saved as a number and could be {several[0]} or "
                f"{several[1]}. Import that column of the original as text"
            )


def _addresses_shown_as(text: str) -> list[str]:
    value = Decimal(text)
    # Scientific notation is rounded to its last digit.
    slack = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1) if "e" in text else Decimal(0)

    def mantissas(exponent: int, digits: int) -> list[str]:
        low = max(1, ceil((value - slack).scaleb(-exponent)))
        high = min(10**digits - 1, floor((value + slack).scaleb(-exponent)))
        return [str(mantissa).zfill(digits) for mantissa in islice(range(low, high + 1), 2)]

    found = mantissas(0, 6)
    for digits in (4, 3, 2, 1):
        exponent_digits = 5 - digits
        for exponent in range(max(0, value.adjusted() - 4), value.adjusted() + 1):
            if exponent < 10**exponent_digits:
                suffix = "e" + str(exponent).zfill(exponent_digits)
                found += [mantissa + suffix for mantissa in mantissas(exponent, digits)]
    return found


# ICAO has given no state these addresses, so a stand-in cannot hide a real aircraft.
_STAND_INS = range(0xF10000, 0xFFFFFF)


class StandInAddresses:
    """Makes up addresses for aircraft that have none.

    Each address is derived from a name, so that it is the same in every run.
    """

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}
        self._taken: set[int] = set()

    def __len__(self) -> int:
        return len(self._taken)

    def of(self, name: str) -> str:
        if name not in self._by_name:
            if len(self._taken) >= len(_STAND_INS) * 0.9:
                raise SourceError("too many of its aircraft lack an address. Split it.")
            index = zlib.crc32(name.encode(errors="replace")) % len(_STAND_INS)
            while index in self._taken:
                index = (index + 1) % len(_STAND_INS)
            self._taken.add(index)
            self._by_name[name] = f"{_STAND_INS[index]:06x}"
        return self._by_name[name]
