"""Reliable delivery in both directions, over whichever links are up. It has no socket or clock."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from odsbus.transports.datalink import packets
from odsbus.transports.datalink.connection import BEATS_IN_LEASE, LinkConnection
from odsbus.transports.datalink.outbox import LinkOutbox, SentPiece
from odsbus.transports.datalink.packets import Record
from odsbus.transports.datalink.reassembly import Reassembler
from odsbus.transports.datalink.scheduler import FULL, NEARLY_FULL
from odsbus.transports.datalink.terms import ROUTINE_SHARE

_RECORD_BYTES = 8
_ANSWERS_IN_PACKET = 2000


@dataclass(eq=False)
class ReliableChannel:
    """One end of a session's transport.

    Pass it packets, call `poll`, commit the store, and only then send the packets from `poll`.
    """

    outbox: LinkOutbox
    reassembler: Reassembler
    _on_beat: Callable[[float | None, Any], None] = lambda *_: None

    def __post_init__(self) -> None:
        self.connections: dict[str, LinkConnection] = {}
        self.max_age_s = inf  # The shortest of any watch. Beats are sent often enough for it.
        self._fullness = self._other_fullness = 0

    def attach(self, link: str, lease_s: float, now: float) -> LinkConnection:
        if link in self.connections:
            self.detach(self.connections[link])
        connection = self.connections[link] = LinkConnection(link, lease_s, now)
        return connection

    def detach(self, connection: LinkConnection) -> None:
        if self.has(connection):
            del self.connections[connection.link]
            for packet in connection.in_flight:
                for piece in packet.pieces:
                    self.outbox.lose(piece)

    def detach_all(self) -> None:
        for connection in list(self.connections.values()):
            self.detach(connection)

    def has(self, connection: LinkConnection) -> bool:
        return self.connections.get(connection.link) is connection

    def beat_soon(self) -> None:
        for connection in self.connections.values():
            connection.beat_at = -inf

    def set_filled(self, share: float) -> None:
        """Reports how full our inbox is, so the other end pauses routine, then urgent, items."""
        fullness = FULL if share >= 1 else NEARLY_FULL if share >= ROUTINE_SHARE else 0
        if fullness != self._fullness:
            self._fullness = fullness
            self.beat_soon()

    def handle_packet(self, connection: LinkConnection, packet: bytes, now: float) -> None:
        """Raises LinkFault."""
        connection.heard_at, has_pieces = now, False
        acknowledged, records = packets.read_data(packet)
        for kind, numbers, data in records:
            if kind == packets.PIECE:
                answer = self.reassembler.handle_piece(data, connection.link, *numbers)
                connection.answers += [answer] if answer else []
            elif kind == packets.CANCEL:
                connection.answers.append(self.reassembler.handle_cancel(*numbers))
            elif kind == packets.DONE:
                self.outbox.handle_done(*numbers)
            elif kind == packets.HAVE:
                self.outbox.handle_have(*numbers)
            elif kind == packets.LACK:
                self.outbox.handle_lack(*numbers)
            else:
                sent_after, self._other_fullness, payload = connection.handle_beat(data, now)
                self._on_beat(sent_after, payload)
            has_pieces = has_pieces or kind in (packets.PIECE, packets.CANCEL)
        connection.received += has_pieces
        for piece in connection.acknowledge(acknowledged, now):
            self.outbox.confirm(piece)

    def poll(
        self, now: float, wall: float, payload: Callable[[], Any] = lambda: None
    ) -> list[tuple[LinkConnection, bytes]]:
        """The packets to send. Drops links silent for a lease. `payload` fills each beat."""
        for connection in list(self.connections.values()):
            if now - connection.heard_at > connection.lease_s:
                self.detach(connection)
        self.outbox.expire(wall)
        links = self.connections.values()
        return [(one, packet) for one in links for packet in self._packets(one, now, payload)]

    def _packets(
        self, connection: LinkConnection, now: float, payload: Callable[[], Any]
    ) -> Iterator[bytes]:
        records, connection.answers = connection.answers, []
        # These repeat the old acknowledgement, since the new one must not overtake answers.
        while len(records) > _ANSWERS_IN_PACKET:
            yield packets.write_data(connection.last_ack, records[:_ANSWERS_IN_PACKET])
            del records[:_ANSWERS_IN_PACKET]
        if now - connection.beat_at >= min(connection.lease_s, self.max_age_s) / BEATS_IN_LEASE:
            records.append(connection.beat(self._fullness, payload(), now))
        owes_ack = connection.last_ack < connection.received
        while (pieces := self._fill(connection, records)) or records or owes_ack:
            packet = packets.write_data(connection.received, records)
            if pieces:
                connection.note_sent(len(packet), pieces, now)
            records, connection.last_ack, owes_ack = [], connection.received, False
            yield packet

    def _fill(self, connection: LinkConnection, records: list[Record]) -> list[SentPiece]:
        """Adds one packet's worth of pieces to `records`, if the window has room."""
        link, size, pieces = connection.link, connection.piece_bytes, []
        room = size if connection.has_room else 0
        while room > 4 * _RECORD_BYTES and (
            piece := self.outbox.take(link, self.connections, self._other_fullness, size, room)
        ):
            records.append(piece.record)
            pieces.append(piece)
            room -= len(piece.record.data) + _RECORD_BYTES
        return pieces
