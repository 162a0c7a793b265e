"""The frames of the local protocol, between a client and its daemon."""

import struct
from typing import Any, Final

from odsbus._codec.decode import decode
from odsbus._codec.encode import MAX_VALUE_BYTES, encode
from odsbus._errors import DecodeError

VERSION: Final = 1

CONTROL: Final = 1
DATA: Final = 2
EVENTS: Final = 3

HEADER: Final = struct.Struct("<IB")
EVENTS_HEADER: Final = struct.Struct("<Id")
REPLIES_CHANNEL: Final = 0
STANDBY: Final = "standby: "  # Starts the refusal of a circuit that is just not needed now.

# The largest value, its headers, and the small records that share its frame.
MAX_FRAME_BYTES: Final = MAX_VALUE_BYTES + 1024 * 1024

# A client that has read all it was sent leaves fewer records than this without a credit.
UNCREDITED_RECORDS: Final = 1024

_MAX_INT: Final = 2**63 - 1  # A larger one can be read, but not written in an answer.


def frame(kind: int, body: bytes) -> bytes:
    return HEADER.pack(len(body), kind) + body


def control(op: str, **fields: object) -> bytes:
    return frame(CONTROL, encode({"op": op, **fields}))


def read_control(body: bytes) -> dict[str, Any]:
    fields = decode(body)
    if type(fields) is not dict or type(fields.get("op")) is not str:
        raise DecodeError("a control frame names no operation")
    return fields


def field(fields: object, name: str, *types: type) -> Any:
    """One field of a dict that a peer sent, checked to have one of `types`."""
    if type(fields) is not dict or type(fields.get(name)) not in types:
        raise DecodeError(f"the field {name!r} is missing or of the wrong type")
    value = fields.get(name)
    if type(value) is int and value > _MAX_INT:
        raise DecodeError(f"the field {name!r} is over 63 bits")
    return value


def typed(value: object, wanted: type) -> Any:
    """A whole value that a peer sent, checked as a field is."""
    return field({"value": value}, "value", wanted)


def list_field(fields: object, name: str, item_type: type) -> list[Any]:
    items: list[Any] = field(fields, name, list)
    if any(type(item) is not item_type for item in items):
        raise DecodeError(f"the field {name!r} holds an item of the wrong type")
    if item_type is int and max(items, default=0) > _MAX_INT:
        raise DecodeError(f"the field {name!r} holds a number over 63 bits")
    return items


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
        start, end = 0, len(data)
        while start < end:
            stop = body = start + HEADER.size
            if body <= end:
                size, kind = HEADER.unpack_from(data, start)
                if size > MAX_FRAME_BYTES:
                    raise DecodeError(f"a frame of {size} bytes is too large")
                stop = body + size
            if stop > end:
                self._pieces.append(data[start:])
                self._lacking = stop - end
                break
            frames.append((kind, data[body:stop]))
            start = stop
        return frames
