"""The framing on a link between two routers. While a link is up it loses and reorders nothing."""

import json
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from odsbus import relay
from odsbus.daemons.router.paths import Path, SubjectRules
from odsbus.transports.curve.addresses import Address

VERSION = 1
HELLO, BEAT, PATHS, OPEN, PARCEL, END = range(1, 7)

_HEADER = struct.Struct("<IBQ")  # The body's size, the kind, and a circuit's label.
# Each piece also shows that the link is alive, so it must arrive in time even on a slow link.
PIECE_BYTES = 8 * 1024
MAX_QUEUED_BYTES = 128 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class PeerRouter:
    """Another router, as the configuration lists it."""

    site: str
    public_key: str
    connect: Address | None
    rules: SubjectRules


class Link:
    """The state of one connection to a peer. It splits frames into pieces, and joins them again."""

    def __init__(self, peer: PeerRouter, now: float) -> None:
        self.peer = peer
        self.router = 0  # The peer's router id, or 0 until its hello has come.
        self.paths: list[Path] = []  # Paths through this peer, narrowed by our rules for it.
        self.advertised: list[Path] | None = None
        self.heard_at = self.beat_at = now
        self.fault: str | None = None  # Why the link must be closed.
        self.queued_bytes = 0
        self._queue: deque[bytes | memoryview] = deque()
        self._received = bytearray()

    def fail(self, why: str) -> None:
        self.fault = self.fault or why

    def send(self, kind: int, label: int = 0, body: bytes = b"") -> None:
        if self.queued_bytes + len(body) > MAX_QUEUED_BYTES:
            self.fail("128 MB wait for it")
        if not self.fault:
            self._queue += [_HEADER.pack(len(body), kind, label), body]
            self.queued_bytes += _HEADER.size + len(body)

    def send_fields(self, kind: int, label: int = 0, **fields: object) -> None:
        self.send(kind, label, json.dumps(fields).encode())

    def take_piece(self) -> bytes:
        """The next bytes to send, if any."""
        parts, room = [], PIECE_BYTES
        while self._queue and room:
            part = self._queue.popleft()
            if len(part) > room:
                self._queue.appendleft(memoryview(part)[room:])
            parts.append(part[:room])
            room -= len(parts[-1])
        self.queued_bytes -= PIECE_BYTES - room
        return b"".join(parts)

    def frames(self, piece: bytes) -> Iterator[tuple[int, int, bytes]]:
        """The kind, label and body of each frame that the piece completes."""
        received = self._received
        received += piece
        while len(received) >= _HEADER.size:
            size, kind, label = _HEADER.unpack_from(received)
            if size > relay.MAX_PARCEL_BYTES:
                raise ValueError(f"a frame of {size} bytes is too large")
            if len(received) < _HEADER.size + size:
                return
            body = bytes(received[_HEADER.size : _HEADER.size + size])
            del received[: _HEADER.size + size]
            yield kind, label, body


def read_fields(body: bytes, **types: type) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except RecursionError:
        fields = None
    for name, wanted in types.items():
        if type(fields) is not dict or type(fields.get(name)) is not wanted:
            raise ValueError(f"the field {name!r} is missing or of the wrong type")
    return dict(fields)
