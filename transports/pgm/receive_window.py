"""The receive window: puts one sender's packets in order, and its fragments together."""

import cython
from cython.cimports.odsbus.transports.pgm.packets import signed_distance

from odsbus.transports.pgm.control_packets import Identity
from odsbus.transports.pgm.events import Delivered, Event, PeerChange, PeerChanged
from odsbus.transports.pgm.gaps import MAX_HOLES, Gaps
from odsbus.transports.pgm.packets import RDATA, Packet
from odsbus.transports.pgm.settings import EngineCounters

MAX_PAYLOAD_BYTES = 17 * 1024 * 1024
_MAX_PAYLOAD_BYTES = cython.declare(cython.Py_ssize_t, MAX_PAYLOAD_BYTES)
_RDATA = cython.declare(cython.int, RDATA)


class ReceiveWindow:
    """Delivers one sender's payloads in order, and reports those that cannot be repaired.

    Every packet below `next` is delivered or reported lost. Every packet below `end` is known to
    exist.
    """

    def __init__(
        self,
        sender: Identity,
        first: int,
        gaps: Gaps,
        reorder_packets: int,
        events: list[Event],
        counters: EngineCounters,
    ) -> None:
        self.next = self.end = first
        self.gaps = gaps
        self._sender = sender
        self._reorder_packets = reorder_packets
        self._events = events
        self._counters = counters
        self._early: dict[int, Packet] = {}
        self._searched = first
        self._fragments: list[bytes] = []
        self._fragment_bytes = 0

    def handle_data(self, packet: Packet, now: float) -> None:
        number: cython.longlong = self.next + signed_distance(packet.number, self.next)
        if number == self.end == self.next:
            if packet.type == _RDATA:  # The original was lost, though nothing had shown it yet.
                self._counters.repairs_received += 1
                self.gaps.found += 1
            self.end += 1
            self._deliver(packet)
            return
        if number < self.next or number in self._early:
            self._counters.dropped_duplicate += 1
            return
        self._counters.repairs_received += packet.type == RDATA
        self.gaps.filled(number, packet.type == RDATA, now)
        self._early[number] = packet
        self.handle_edges(packet.trail, number)
        if len(self._early) > self._reorder_packets:
            self._skip_to(self.end)  # Repairs cannot keep up: go on from the present.

    def handle_edges(self, trail: cython.longlong, lead: cython.longlong) -> None:
        self.end = max(self.end, self.next + signed_distance(lead, self.next) + 1)
        oldest = min(self.next + signed_distance(trail, self.next), self.end)
        if oldest > self.next:
            self._skip_to(oldest)
        while self.next in self._early:
            self._deliver(self._early.pop(self.next))

    def poll_new_holes(self) -> list[int]:
        room: cython.Py_ssize_t = MAX_HOLES - len(self.gaps.holes)
        holes: list[int] = []
        number: cython.longlong = max(self._searched, self.next)
        while number < self.end and len(holes) < room:
            if number not in self._early:
                holes.append(number)
            number += 1
        self._searched = number
        return holes

    def _skip_to(self, target: int) -> None:
        for number in [*sorted(n for n in self._early if n < target), target]:
            if number > self.next:
                self.next = number
                self._report_loss()
            if number < target:
                self._deliver(self._early.pop(number))
        self.gaps.give_up_below(target)

    def _report_loss(self) -> None:
        self._fragments, self._fragment_bytes = [], 0
        self._counters.unrepaired_losses += 1
        loss = PeerChanged(self._sender, PeerChange.LOST)
        if self._events[-1:] != [loss]:
            self._events.append(loss)

    def _deliver(self, packet: Packet) -> None:
        self.next += 1
        if packet.offset != self._fragment_bytes or packet.total > _MAX_PAYLOAD_BYTES:
            # Skip silently the rest of a payload that began before the join or a reported loss.
            if self._fragments or packet.offset == 0:
                self._report_loss()
            return
        if len(packet.payload) == packet.total and not self._fragments:
            self._events.append(Delivered(self._sender, packet.payload, self.next))
            return
        self._fragments.append(packet.payload)
        self._fragment_bytes += len(packet.payload)
        if self._fragment_bytes >= packet.total:
            self._events.append(Delivered(self._sender, b"".join(self._fragments), self.next))
            self._fragments, self._fragment_bytes = [], 0
        elif not packet.payload:
            self._report_loss()
