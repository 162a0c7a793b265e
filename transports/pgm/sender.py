"""The sending half: a queue of packets, released at the receivers' pace, and their repair."""

from collections import deque

from odsbus.transports.pgm import packets
from odsbus.transports.pgm.control import Nak, Path, write_nak
from odsbus.transports.pgm.ledger import Ledger
from odsbus.transports.pgm.pace import Pace
from odsbus.transports.pgm.settings import NEVER, Counters, Limits

_PLAIN_ROUND_TRIP_S = 0.01
_FLOOR_SLACK_S = 0.01  # How late a timer may be without slowing the floor.


class Sender:
    def __init__(self, run: int, first: int, limits: Limits, counters: Counters) -> None:
        self.ledger = Ledger(first, limits)
        self.queued_end = first
        self._run = run
        self._limits = limits
        self._counters = counters
        self._queue: deque[tuple[list[bytes], float]] = deque()  # Packets, and each one's time.
        self._floor_at = -NEVER

    @property
    def backed_up(self) -> bool:
        return bool(self._queue)

    def enqueue(self, payload: bytes, messages: int, path: Path) -> None:
        written = packets.write_data(
            self._run, path.port, self.queued_end, self.ledger.trail, payload, path.packet_bytes
        )
        self.queued_end += len(written)
        floor_s = max(
            1 / self._limits.floor_packets_per_s,
            messages / len(written) / self._limits.floor_messages_per_s,
        )
        self._queue.append((written, floor_s))

    def poll_data(self, allow: float, now: float) -> list[bytes]:
        """The packets below `allow`, and those beyond it that the floor lets out."""
        released: list[bytes] = []
        # With nobody in the pace, a window at a time still gives the other work its turn.
        room = int(min(allow - self.ledger.end, self._limits.window_packets))
        while self._queue:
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
                self._queue.popleft()
        if released:
            self.ledger.add(released, now)
            self._counters.packets_sent += len(released)
        return released

    def poll_deadline(self, allow: float) -> float:
        if not self._queue:
            return NEVER
        return -NEVER if allow > self.ledger.end else self._floor_at

    def handle_nak(self, nak: Nak, asker: Pace | None, path: Path, now: float) -> list[bytes]:
        """The repairs that a NAK calls for, and the NCF."""
        ledger, counters = self.ledger, self._counters
        counters.naks_received += 1
        allowed = asker.repairs_allowed(now) if asker else NEVER
        round_trip_s = nak.round_trip_s if nak.asker else _PLAIN_ROUND_TRIP_S
        repairs: list[bytes] = []
        confirmed = []
        for wire_number in nak.numbers:
            number = ledger.end + packets.signed_distance(wire_number, ledger.end)
            if not ledger.trail <= number < ledger.end:
                counters.repairs_too_late += 1
            elif len(repairs) + 1 > allowed:
                counters.repairs_capped += 1
            elif repair := ledger.repair(number, round_trip_s, now):
                repairs.append(repair)
                confirmed.append(number)
        if not repairs:
            return []
        counters.repairs_sent += len(repairs)
        if asker:
            asker.spend_repairs(len(repairs))
        return [*repairs, write_nak(packets.NCF, Nak(self._run, nak.source, confirmed), path)]
