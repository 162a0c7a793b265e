"""One connection. It lets so little into the network's buffers that an urgent item soon gets by."""

import json
from collections import deque
from math import inf, isfinite
from typing import Any, NamedTuple

from odsbus.transports.datalink.outbox import Sent
from odsbus.transports.datalink.packets import BEAT, MAX_PIECE_BYTES, Breach, Record

QUEUE_S = 0.45  # How long a packet should wait in those buffers.
BEATS_IN_LEASE = 4
_MIN_WINDOW, _MAX_WINDOW = 1500, 1 << 20
_MIN_PIECE = 600
_OVERHEAD = 90  # Of CURVE, TCP and IP.
_BASE_S = 600  # For so long, at least, the shortest round trip is remembered.


class Flight(NamedTuple):
    sent_at: float
    size: int
    delivered: int  # By the time that it was sent.
    was_idle: bool  # The window was not full, so its pace says little.
    pieces: list[Sent]


class LinkConnection:
    def __init__(self, link: str, lease_s: float, now: float) -> None:
        self.link, self.lease_s = link, lease_s
        self.heard_at = now
        self.beat_at = -inf
        self.received = self.told = (
            0  # Packets with pieces, and how many of them it has acknowledged.
        )
        self.answers: list[Record] = []
        self.flights: deque[Flight] = deque()
        self._window = 3000.0
        self._flying = self._delivered = self._acknowledged = 0
        self._bases, self._base_at = (inf, inf), now
        self._stamp: tuple[float, float] | None = None  # The other end's last, and when it came.

    @property
    def piece(self) -> int:
        return int(min(MAX_PIECE_BYTES, max(_MIN_PIECE, self._window / 12)))

    @property
    def has_room(self) -> bool:
        return self._flying + self.piece / 2 <= self._window

    def note_sent(self, size: int, pieces: list[Sent], now: float) -> None:
        size += _OVERHEAD
        self._flying += size
        self.flights.append(Flight(now, size, self._delivered, self.has_room, pieces))

    def acknowledge(self, count: int, now: float) -> list[Sent]:
        if not 0 <= count - self._acknowledged <= len(self.flights):
            raise Breach("it has acknowledged what was not sent")
        landed = [self.flights.popleft() for _ in range(count - self._acknowledged)]
        self._acknowledged = count
        if landed:
            size, last = sum(one.size for one in landed), landed[-1]
            self._flying, self._delivered = self._flying - size, self._delivered + size
            trip = max(now - last.sent_at, 1e-4)
            base = self._note_trip(trip, now)
            # What the link carries in its own round trip, and in the time that buffers may add.
            fitting = (self._delivered - last.delivered) / trip * (base + QUEUE_S)
            if fitting > self._window or not last.was_idle:
                self._window = min(
                    _MAX_WINDOW,
                    self._window + size,
                    max(_MIN_WINDOW, self._window - size / 2, fitting),
                )
        return [piece for one in landed for piece in one.pieces]

    def beat(self, news: Any, now: float) -> Record:
        """It echoes the other end's clock, put forward by the time for which it was held."""
        echo = self._stamp and round(self._stamp[0] + now - self._stamp[1], 2)
        self.beat_at = now
        return Record(
            BEAT, (), json.dumps([round(now, 2), echo, news], separators=(",", ":")).encode()
        )

    def handle_beat(self, data: bytes, now: float) -> tuple[float | None, Any]:
        """The earliest time, by this end's clock, at which it can have been sent; and its news."""
        try:
            stamp, echo, news = json.loads(data)
            if not (isfinite(stamp) and isfinite(echo or 0)):
                raise ValueError
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise Breach("a beat cannot be read") from None
        if self._stamp is None:
            self.beat_at = -inf
        self._stamp = stamp, now
        if echo is not None:
            self._note_trip(max(0, now - echo), now)
        return echo, news

    def _note_trip(self, seconds: float, now: float) -> float:
        if now - self._base_at > _BASE_S:
            self._bases, self._base_at = (self._bases[1], inf), now
        self._bases = self._bases[0], min(self._bases[1], seconds)
        return min(self._bases)
