"""What crosses a link. Each packet is one ZeroMQ message, and its first byte is its kind."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

VERSION = 1
MAX_PACKET_BYTES = 128 * 1024
# A key in a beat's payload, beside the watches' ids. Its value is the greatest age of values on
# reaching the gateway, followed by the watches that are complete despite missing hosts.
BUS = "bus"
MAX_PIECE_BYTES = 32 * 1024

HELLO, WELCOME, GOODBYE, DATA = b"H", b"W", b"G", b"D"
WELCOME_TERMS = ("links", "levels", "dictionaries")  # The session's terms that a welcome has.
PIECE, CANCEL, DONE, HAVE, LACK, BEAT = range(6)
# For each kind of record: how many numbers it has, and whether a length and bytes follow.
_SHAPES = {
    PIECE: (3, True),
    CANCEL: (1, False),
    DONE: (1, False),
    HAVE: (2, False),
    LACK: (2, False),
    BEAT: (0, True),
}


class LinkFault(Exception):
    """The link must be closed: it has failed, or the other end broke the protocol or a limit."""


_Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{8,32}\Z")]


class Hello(msgspec.Struct):
    """A client's first packet, which is JSON."""

    version: int
    session: _Id
    run: _Id  # Changes each time that the client's program starts.
    epoch: str | None
    sent: int  # The number of the last item that it had sent when that program started.
    had: int  # The highest item number that it has received.
    dictionaries: Annotated[list[_Id], msgspec.Meta(max_length=64)]


class Record(NamedTuple):
    """One entry in a data packet."""

    kind: int
    numbers: tuple[int, ...] = ()
    data: bytes = b""


def write_data(acknowledged: int, records: list[Record]) -> bytes:
    out = bytearray(DATA)
    _write_number(out, acknowledged)
    for kind, numbers, data in records:
        out.append(kind)
        for number in (*numbers, len(data)) if _SHAPES[kind][1] else numbers:
            _write_number(out, number)
        out += data
    return bytes(out)


def read_data(packet: bytes) -> tuple[int, Iterator[Record]]:
    at = 1

    def number() -> int:
        nonlocal at
        value = 0
        for count, byte in enumerate(packet[at : at + 8]):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                at += count + 1
                return value
        raise LinkFault("a number is cut short, or too long")

    def records() -> Iterator[Record]:
        nonlocal at
        while at < len(packet):
            if (kind := number()) not in _SHAPES:
                raise LinkFault(f"there is no record of kind {kind}")
            count, has_data = _SHAPES[kind]
            numbers = tuple(number() for _ in range(count))
            length = number() if has_data else 0
            if (at := at + length) > len(packet):
                raise LinkFault("a record is cut short")
            yield Record(kind, numbers, packet[at - length : at])

    return number(), records()


def _write_number(out: bytearray, number: int) -> None:
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
