"""Reliable delivery both ways over whichever links are up. It owns no socket and no clock.

Hand it packets, then `poll`; commit the store, and only then send what that gave.
"""

from collections.abc import Callable
from math import inf
from typing import Any

from odsbus.transports.datalink import packets as packets
from odsbus.transports.datalink.assembly import Assembly
from odsbus.transports.datalink.connection import BEATS_IN_LEASE, LinkConnection
from odsbus.transports.datalink.outbox import LinkOutbox, Sent
from odsbus.transports.datalink.packets import Breach, Record
from odsbus.transports.datalink.queue import FULL, NEARLY_FULL
from odsbus.transports.datalink.terms import ROUTINE_SHARE

_RECORD_BYTES = 8
_ANSWERS_IN_PACKET = 2000


class ReliableChannel:
    def __init__(
        self, outbox: LinkOutbox, assembly: Assembly, hear: Callable[[float | None, Any], None]
    ) -> None:
        self.outbox, self.assembly = outbox, assembly
        self.wires: dict[str, LinkConnection] = {}
        self._hear = hear
        self._fullness = self._other_fullness = 0

    def attach(self, link: str, lease_s: float, now: float) -> LinkConnection:
        if link in self.wires:
            self.detach(self.wires[link])
        wire = self.wires[link] = LinkConnection(link, lease_s, now)
        return wire

    def detach(self, wire: LinkConnection) -> None:
        if self.has(wire):
            del self.wires[wire.link]
            for flight in wire.flights:
                for piece in flight.pieces:
                    self.outbox.lose(piece)

    def has(self, wire: LinkConnection) -> bool:
        return self.wires.get(wire.link) is wire

    def beat_soon(self) -> None:
        for wire in self.wires.values():
            wire.beat_at = -inf

    def set_filled(self, share: float) -> None:
        """Asks the other end to hold back its routine messages, and then the urgent ones too."""
        fullness = FULL if share >= 1 else NEARLY_FULL if share >= ROUTINE_SHARE else 0
        if fullness != self._fullness:
            self._fullness = fullness
            self.beat_soon()

    def handle_packet(self, wire: LinkConnection, packet: bytes, now: float) -> None:
        """Raises Breach."""
        wire.heard_at, has_pieces = now, False
        acknowledged, records = packets.read_data(packet)
        for kind, numbers, data in records:
            if kind == packets.PIECE:
                answer = self.assembly.handle_piece(
                    numbers[0], numbers[1], numbers[2], data, wire.link
                )
                wire.answers += [answer] if answer else []
            elif kind == packets.CANCEL:
                wire.answers.append(self.assembly.handle_cancel(*numbers))
            elif kind == packets.DONE:
                self.outbox.handle_done(*numbers)
            elif kind == packets.HAVE:
                self.outbox.handle_have(*numbers)
            elif kind == packets.LACK:
                self.outbox.handle_lack(*numbers)
            else:
                sent_after, news = wire.handle_beat(data, now)
                if (
                    type(news) is not list
                    or len(news) != 2
                    or news[0] not in (0, NEARLY_FULL, FULL)
                ):
                    raise Breach("a beat cannot be read")
                self._other_fullness = news[0]
                self._hear(sent_after, news[1])
            has_pieces = has_pieces or kind in (packets.PIECE, packets.CANCEL)
        wire.received += has_pieces
        for piece in wire.acknowledge(acknowledged, now):
            self.outbox.confirm(piece)

    def poll(
        self, now: float, wall: float, news: Callable[[], Any] = lambda: None
    ) -> list[tuple[LinkConnection, bytes]]:
        """Drops the links that have been silent for a lease. `news` goes out with each beat."""
        for wire in [one for one in self.wires.values() if now - one.heard_at > one.lease_s]:
            self.detach(wire)
        self.outbox.expire(wall)
        found = []
        for wire in self.wires.values():
            records, wire.answers = wire.answers, []
            while (
                len(records) > _ANSWERS_IN_PACKET
            ):  # The acknowledgement must not come before them.
                found.append((wire, packets.write_data(wire.told, records[:_ANSWERS_IN_PACKET])))
                del records[:_ANSWERS_IN_PACKET]
            if now - wire.beat_at >= wire.lease_s / BEATS_IN_LEASE:
                records.append(wire.beat([self._fullness, news()], now))
            while (pieces := self._fill(wire, records)) or records or wire.told < wire.received:
                packet = packets.write_data(wire.received, records)
                if pieces:
                    wire.note_sent(len(packet), pieces, now)
                found.append((wire, packet))
                records, wire.told = [], wire.received
        return found

    def _fill(self, wire: LinkConnection, records: list[Record]) -> list[Sent]:
        pieces, room = [], wire.piece if wire.has_room else 0
        while room > 4 * _RECORD_BYTES and (
            taken := self.outbox.take(wire.link, self.wires, self._other_fullness, wire.piece, room)
        ):
            records.append(taken[0])
            pieces.append(taken[1])
            room -= len(taken[0].data) + _RECORD_BYTES
        return pieces
