"""The transmit window: packets that were sent, kept in memory for repairs and late joiners."""

from collections import deque
from math import inf

import cython

from odsbus.transports.pgm.packets import write_repair
from odsbus.transports.pgm.settings import EngineLimits

# The memory that Python needs for each stored packet, beyond its bytes.
_PACKET_OVERHEAD_BYTES = cython.declare(cython.Py_ssize_t, 200)
_SHORT_CATCH_UP = 32


class TransmitWindow:
    """Holds the packets from `trail` up to, but without, `end`. Its numbers never wrap."""

    def __init__(self, first: int, limits: EngineLimits) -> None:
        self.trail = self.end = first
        self.size_bytes = 0
        self._limits = limits
        self._max_bytes = limits.repair_window_bytes
        self._packets: dict[int, bytes] = {}
        self._repaired_at: dict[int, float] = {}
        self._bursts: deque[tuple[float, int, int]] = deque()  # When, its end, its size.
        self._last_freed_sent_at = -inf

    def add(self, packets: list[bytes], now: float) -> None:
        size: cython.Py_ssize_t = 0
        for packet in packets:
            self._packets[self.end] = packet
            self.end += 1
            size += len(packet) + _PACKET_OVERHEAD_BYTES
        self._bursts.append((now, self.end, size))
        self.size_bytes += size
        while self.size_bytes > self._max_bytes and len(self._bursts) > 1:
            self._free_oldest()

    def expire(self, acknowledged: int, now: float) -> None:
        """Free old packets. Acknowledged ones are kept for a lease, for hosts yet to join."""
        while self._bursts:
            sent_at, end, _ = self._bursts[0]
            keep_s = self._limits.lease_s if end <= acknowledged else self._limits.repair_window_s
            if now - sent_at <= min(keep_s, self._limits.repair_window_s):
                break
            self._free_oldest()

    def repair(self, number: int, round_trip_s: float, now: float) -> bytes | None:
        """The RDATA for a packet, or None if it was repaired less than a round trip ago."""
        if now - self._repaired_at.get(number, -inf) < round_trip_s:
            return None
        self._repaired_at[number] = now
        return write_repair(self._packets[number], self.trail)

    def size_of(self, number: int) -> int:
        return len(self._packets[number])

    def repeat_last(self) -> bytes:
        return write_repair(self._packets[self.end - 1], self.trail)

    def start_for(self, listening_s: float, now: float) -> tuple[int, bool]:
        """A joiner's first sequence number, and whether it missed any in its `listening_s`."""
        since = now - min(listening_s, self._limits.lease_s)
        start, earlier_at = self.trail, self._last_freed_sent_at
        for sent_at, end, _ in reversed(self._bursts):
            if sent_at < since:
                start, earlier_at = end, sent_at
                break
        missed = earlier_at >= now - listening_s
        # A joiner with a gap gets only a short catch-up, since every host receives the repairs.
        return max(start, self.end - _SHORT_CATCH_UP) if missed else start, missed

    def _free_oldest(self) -> None:
        self._last_freed_sent_at, end, size = self._bursts.popleft()
        for number in range(self.trail, end):
            del self._packets[number]
            self._repaired_at.pop(number, None)
        self.trail = end
        self.size_bytes -= size
