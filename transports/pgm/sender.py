"""The sending half of the engine: original data and repairs."""

import cython
from cython.cimports.libc.math import INFINITY
from cython.cimports.odsbus.transports.pgm.packets import write_data

from odsbus.transports.pgm import packets
from odsbus.transports.pgm.control_packets import Nak, NetworkPath, write_nak
from odsbus.transports.pgm.flow_control import ReceiverFlow
from odsbus.transports.pgm.settings import EngineCounters, EngineLimits
from odsbus.transports.pgm.transmit_window import TransmitWindow

_FIRST_TAIL_S = cython.declare(cython.double, 0.005)
_REPEAT_S = cython.declare(cython.double, 0.0003)
_PLAIN_ROUND_TRIP_S = 0.01
_FLOOR_SLACK_S = 0.01  # How late a timer may be without slowing the floor.


class Sender:
    """Queues packets, releases them as flow control allows, and answers NAKs.

    The floor is a minimum rate at which packets go out even if a receiver allows none, so that no
    host can stall the others. `backed_up` is true while any packet is queued.
    """

    def __init__(
        self, incarnation: int, first: int, limits: EngineLimits, counters: EngineCounters
    ) -> None:
        self.window = TransmitWindow(first, limits)
        self.queued_end = first
        self.backed_up = False
        # If no more data follows by then, an SPM must show a receiver that it lost the last.
        self.tail_at = INFINITY
        self._tail_s = _FIRST_TAIL_S
        self._repeat_at = INFINITY
        self._lossy_until = -INFINITY
        self._incarnation = incarnation
        self._limits = limits
        self._window_packets = limits.window_packets
        self._packet_floor_s = 1 / limits.floor_packets_per_s
        self._message_floor_s = 1 / limits.floor_messages_per_s
        self._counters = counters
        self._queue: list[tuple[list[bytes], float]] = []  # Packets, and the floor's interval.
        self._floor_at = -INFINITY

    def enqueue(
        self, payload: bytes, messages: cython.longlong, port: cython.int, packet_bytes: cython.int
    ) -> None:
        trail = self.window.trail
        written = write_data(self._incarnation, port, self.queued_end, trail, payload, packet_bytes)
        self.queued_end += len(written)
        floor_s = max(self._packet_floor_s, self._message_floor_s * messages / len(written))
        self._queue.append((written, floor_s))
        self.backed_up = True

    def poll_data(self, allow: float, now: float) -> list[bytes]:
        """Releases the packets below `allow`, and further ones at the floor rate."""
        released: list[bytes] = []
        waiting: list[bytes]
        floor_s: float
        count: cython.Py_ssize_t
        # At most a window at a time, even with no flow-controlled receiver, so other work can run.
        room = cython.cast(cython.Py_ssize_t, min(allow - self.window.end, self._window_packets))
        while self.backed_up:
            waiting, floor_s = self._queue[0]
            if room > len(released):
                count = room - len(released)
                self._floor_at = now + floor_s
            elif now >= self._floor_at:
                count = 1
                self._floor_at = max(self._floor_at, now - _FLOOR_SLACK_S) + floor_s
            else:
                break
            released += waiting[:count]
            del waiting[:count]
            if not waiting:
                del self._queue[0]
                self.backed_up = len(self._queue) > 0
        if released:
            self.window.add(released, now)
            self._counters.packets_sent += len(released)
            self._tail_s = _FIRST_TAIL_S
            self.tail_at = now + self._tail_s
            self._repeat_at = now + _REPEAT_S if now < self._lossy_until else INFINITY
        return released

    def poll_repeat(self, now: float) -> list[bytes]:
        """While the network loses packets, the last before a pause is sent twice.

        Its loss would show only with the next packet, and the NAK or the repair may be lost too.
        """
        if now < self._repeat_at:
            return []
        self._repeat_at = INFINITY
        if self.window.trail == self.window.end:
            return []
        self._counters.repeats_sent += 1
        return [self.window.repeat_last()]

    def poll_tail(self, now: float) -> bool:
        """Call at `tail_at`. Returns whether this is the first call since data was sent."""
        is_first: bool = self._tail_s == _FIRST_TAIL_S
        self._tail_s *= 4
        self.tail_at = now + self._tail_s if self._tail_s < self._limits.heartbeat_s else INFINITY
        return is_first

    def poll_deadline(self, allow: float) -> float:
        due_at: float = min(self.tail_at, self._repeat_at)
        if not self.backed_up:
            return due_at
        return 0.0 if allow > self.window.end else min(self._floor_at, due_at)

    def handle_nak(
        self, nak: Nak, flow: ReceiverFlow | None, path: NetworkPath, now: float
    ) -> list[bytes]:
        """The repairs that a NAK calls for, and the NCF."""
        window, counters = self.window, self._counters
        counters.naks_received += 1
        allowed = flow.repairs_allowed(now) if flow else INFINITY
        round_trip_s = nak.round_trip_s if nak.requester else _PLAIN_ROUND_TRIP_S
        repairs: list[bytes] = []
        confirmed = []
        requested = [window.end + packets.signed_distance(one, window.end) for one in nak.numbers]
        wanted = held = [number for number in requested if window.trail <= number < window.end]
        counters.repairs_too_late += len(requested) - len(held)
        if flow and held:
            wanted = flow.backoff.select_repairs(held, flow.have, window, now)
            counters.repairs_capped += len(held) - len(wanted)
            if allowed > 0 and flow.backoff.probe in wanted:
                allowed = max(allowed, 1)  # A probe that the cap withheld would seem to be lost.
        for number in wanted:
            if len(repairs) + 1 > allowed:
                counters.repairs_capped += 1
            elif repair := window.repair(number, round_trip_s, now):
                repairs.append(repair)
                confirmed.append(number)
        if not repairs:
            return []
        counters.repairs_sent += len(repairs)
        if flow:
            flow.spend_repairs(len(repairs))
        # An excluded receiver must not add traffic for the others.
        if flow and flow.is_flow_controlled:
            self._lossy_until = now + self._limits.lease_s
        confirmation = Nak(self._incarnation, nak.source, confirmed)
        return [*repairs, write_nak(packets.NCF, confirmation, path)]
