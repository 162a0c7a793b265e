"""A stamp: an object's revision, and the times of the attributes in one record.

The owner stamps each write. The revision starts at a random number when the object is created, and
rises by one with each write, so it needs no agreement between hosts. A time is in microseconds
since 1970. A stamp has one time for all attributes, one for each in their order, or none.
"""

import struct
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import Final

UNKNOWN_TIME: Final = -(1 << 63)
NUMBER_BYTES: Final = 8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_EARLIEST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND


def pack(numbers: Collection[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def unpack(stamp: bytes | None) -> tuple[int, ...]:
    """The revision, and then the times. A stamp that is absent or malformed has revision 0."""
    if not stamp or len(stamp) % NUMBER_BYTES:
        return (0,)
    return struct.unpack(f"<{len(stamp) // NUMBER_BYTES}q", stamp)


def microseconds(at: object) -> int:
    if not isinstance(at, datetime):
        raise TypeError(f"at must be a datetime, not {type(at).__name__}")
    if at.utcoffset() is None:
        raise ValueError("at needs a time zone, such as tzinfo=datetime.UTC")
    return (at - _EPOCH) // _MICROSECOND


def datetimes(times: Iterable[tuple[str, int]]) -> dict[str, datetime]:
    """By attribute, without those whose time is not known."""
    converted, last, at = {}, UNKNOWN_TIME, _EPOCH
    for name, time in times:
        if _EARLIEST <= time <= _LATEST:
            if time != last:
                last, at = time, _EPOCH + timedelta(0, 0, time)
            converted[name] = at
    return converted


def checked_revision(revision: object) -> int | None:
    if revision is None or (type(revision) is int and 0 <= revision < 1 << 63):
        return revision
    raise TypeError(f"if_revision must be an object's revision, not {revision!r:.60}")
