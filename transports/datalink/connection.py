"""The send window and the beats of one connection."""

import json
from collections import deque
from math import inf
from typing import Any, Literal, NamedTuple

import msgspec

from odsbus.transports.datalink.outbox import SentPiece
from odsbus.transports.datalink.packets import BEAT, MAX_PIECE_BYTES, LinkFault, Record

QUEUE_S = 0.45  # How long a packet may wait in the network's buffers.
BEATS_IN_LEASE = 4
MIN_MAX_AGE_S = 0.5  # Each end polls only ten times a second, and ages are rounded up to tenths.
_MIN_WINDOW, _MAX_WINDOW = 1500, 1 << 20
_MIN_PIECE = 600
_OVERHEAD = 90  # Of CURVE, TCP and IP.
_BASE_S = 600  # The shortest round trip is remembered for at least this long.
# The sender's clock, its echo of ours, how full its inbox is, and the payload.
_read_beat = msgspec.json.Decoder(tuple[float, float | None, tuple[Literal[0, 1, 2], Any]]).decode


class PacketInFlight(NamedTuple):
    """A packet with pieces that the other end has not yet acknowledged."""

    sent_at: float
    size: int
    delivered: int  # Bytes acknowledged on the connection when this packet was sent.
    was_idle: bool  # The window was not full, so the measured rate may be too low.
    pieces: list[SentPiece]


class LinkConnection:
    """Limits the bytes in flight to what the link carries in one round trip plus `QUEUE_S`.

    That keeps the network's buffers short, so an urgent item never waits long behind others.
    """

    def __init__(self, link: str, lease_s: float, now: float) -> None:
        self.link, self.lease_s = link, lease_s
        self.heard_at = now
        self.beat_at = -inf
        # How many packets with pieces have come, and how many of them we have acknowledged.
        self.received = self.last_ack = 0
        self.answers: list[Record] = []
        self.in_flight: deque[PacketInFlight] = deque()
        self._window = 3000.0
        self._bytes_in_flight = self._delivered = self._acknowledged = 0
        self._bases, self._base_at = (inf, inf), now
        # The other end's last timestamp, and when it came.
        self._stamp: tuple[float, float] | None = None

    @property
    def piece_bytes(self) -> int:
        return int(min(MAX_PIECE_BYTES, max(_MIN_PIECE, self._window / 12)))

    @property
    def has_room(self) -> bool:
        return self._bytes_in_flight + self.piece_bytes / 2 <= self._window

    def note_sent(self, size: int, pieces: list[SentPiece], now: float) -> None:
        size += _OVERHEAD
        self._bytes_in_flight += size
        self.in_flight.append(PacketInFlight(now, size, self._delivered, self.has_room, pieces))

    def acknowledge(self, count: int, now: float) -> list[SentPiece]:
        if not 0 <= count - self._acknowledged <= len(self.in_flight):
            raise LinkFault("it has acknowledged what was not sent")
        acknowledged = [self.in_flight.popleft() for _ in range(count - self._acknowledged)]
        self._acknowledged = count
        if acknowledged:
            size, last = sum(one.size for one in acknowledged), acknowledged[-1]
            self._bytes_in_flight -= size
            self._delivered += size
            trip = max(now - last.sent_at, 1e-4)
            base = self._note_trip(trip, now)
            # What the link carries in its own round trip, and in the time that buffers may add.
            fitting = (self._delivered - last.delivered) / trip * (base + QUEUE_S)
            if fitting > self._window or not last.was_idle:
                wanted = max(_MIN_WINDOW, self._window - size / 2, fitting)
                self._window = min(_MAX_WINDOW, self._window + size, wanted)
        return [piece for one in acknowledged for piece in one.pieces]

    def beat(self, fullness: int, payload: Any, now: float) -> Record:
        """Builds a beat, which echoes the other end's last timestamp, plus the time since."""
        echo = self._stamp and _rounded_down(self._stamp[0] + now - self._stamp[1])
        self.beat_at = now
        beat = [_rounded_down(now), echo, [fullness, payload]]
        return Record(BEAT, (), json.dumps(beat, separators=(",", ":")).encode())

    def handle_beat(self, data: bytes, now: float) -> tuple[float | None, int, Any]:
        """Returns the earliest time, on our clock, at which it was sent; fullness; and payload."""
        try:
            stamp, echo, (fullness, payload) = _read_beat(data)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise LinkFault("a beat cannot be read") from None
        if self._stamp is None:
            self.beat_at = -inf
        self._stamp = stamp, now
        if echo is not None:
            self._note_trip(max(0, now - echo), now)
        return echo, fullness, payload

    def _note_trip(self, seconds: float, now: float) -> float:
        if now - self._base_at > _BASE_S:
            self._bases, self._base_at = (self._bases[1], inf), now
        self._bases = self._bases[0], min(self._bases[1], seconds)
        return min(self._bases)


def _rounded_down(time: float) -> float:
    """So that no beat seems more recent than it is."""
    return round(time - 0.005, 2)
