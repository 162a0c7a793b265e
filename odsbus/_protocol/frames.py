"""The frames of the local protocol, between a client and its daemon."""

import struct
from typing import Any, Final

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.libc.string import memcpy

from odsbus._errors import DecodeError
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import MAX_VALUE_BYTES, encode

VERSION: Final = 1
ADDITIONS: Final = 1  # To that version. See `Welcome.additions`.

CONTROL: Final = 1
DATA: Final = 2
EVENTS: Final = 3

HEADER: Final = struct.Struct("<IB")
EVENTS_HEADER: Final = struct.Struct("<Id")
REPLIES_CHANNEL: Final = 0

# The largest value, its headers, and the small records that share its frame.
MAX_FRAME_BYTES: Final = MAX_VALUE_BYTES + 1024 * 1024

# A client that has read all it was sent leaves fewer records than this without a credit.
UNCREDITED_RECORDS: Final = 1024

_HEADER_BYTES = cython.declare(cython.Py_ssize_t, HEADER.size)
_EVENTS_HEADER_BYTES = cython.declare(cython.Py_ssize_t, EVENTS_HEADER.size)
_MAX_FRAME_BYTES = cython.declare(cython.Py_ssize_t, MAX_FRAME_BYTES)
_EVENTS = cython.declare(cython.int, EVENTS)


def frame(kind: cython.int, body: bytes) -> bytes:
    return _frame(kind, 0, body)


def events_frame(channel: cython.uint, sent_at: float, records: bytes) -> bytes:
    framed = _frame(_EVENTS, _EVENTS_HEADER_BYTES, records)
    body: cython.p_uchar = cython.cast(cython.p_uchar, framed) + _HEADER_BYTES
    bits: cython.ulonglong = 0
    memcpy(cython.address(bits), cython.address(sent_at), 8)
    _put(body, 4, channel)
    _put(body + 4, 8, bits)
    return framed


def read_events_header(body: bytes, sent_at: cython.p_double) -> cython.longlong:
    """The channel, or -1 if the body is too short."""
    if len(body) < _EVENTS_HEADER_BYTES:
        return -1
    start: cython.p_const_uchar = body
    bits: cython.ulonglong = _get(start + 4, 8)
    memcpy(sent_at, cython.address(bits), 8)
    return _get(start, 4)


@cython.cfunc
def _frame(kind: cython.int, room: cython.Py_ssize_t, rest: bytes) -> bytes:
    """Its body starts with `room` bytes for the caller to fill."""
    framed: bytes = PyBytes_FromStringAndSize(cython.NULL, _HEADER_BYTES + room + len(rest))
    start: cython.p_uchar = framed
    _put(start, 4, room + len(rest))
    start[4] = kind
    memcpy(start + _HEADER_BYTES + room, cython.cast(cython.p_const_char, rest), len(rest))
    return framed


@cython.cfunc
@cython.inline
def _put(target: cython.p_uchar, width: cython.int, value: cython.ulonglong) -> cython.int:
    index: cython.int
    for index in range(width):
        target[index] = value >> (8 * index) & 0xFF
    return 0


@cython.cfunc
@cython.inline
def _get(source: cython.p_const_uchar, width: cython.int) -> cython.ulonglong:
    value: cython.ulonglong = 0
    index: cython.int
    for index in range(width):
        value |= cython.cast(cython.ulonglong, source[index]) << (8 * index)
    return value


def control(op: str, **fields: object) -> bytes:
    return frame(CONTROL, encode({"op": op, **fields}))


def read_control(body: bytes) -> dict[str, Any]:
    fields = decode(body)
    if type(fields) is not dict or type(fields.get("op")) is not str:
        raise DecodeError("a control frame names no operation")
    return fields


class Framer:
    """Cuts a byte stream into frames."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._lacking = 0

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The type and body of each frame that `data` completes."""
        if self._pieces:
            self._pieces.append(data)
            self._lacking -= len(data)
            if self._lacking > 0:
                return []
            data = b"".join(self._pieces)
            self._pieces = []
        frames = []
        source: cython.p_const_uchar = data
        start: cython.Py_ssize_t = 0
        end: cython.Py_ssize_t = len(data)
        while start < end:
            body: cython.Py_ssize_t = start + _HEADER_BYTES
            stop: cython.Py_ssize_t = body
            if body <= end:
                size: cython.longlong = _get(source + start, 4)
                if size > _MAX_FRAME_BYTES:
                    raise DecodeError(f"a frame of {size} bytes is too large")
                stop = body + size
            if stop > end:
                self._pieces.append(data[start:])
                self._lacking = stop - end
                break
            frames.append((source[start + 4], data[body:stop]))
            start = stop
        return frames
