"""The parcels that have come over a circuit: they wait for room on this bus, and earn credit."""

from collections import deque

from odsbus._codec import frames, kinds
from odsbus._codec.frames import field
from odsbus._codec.records import Batch, Cursor
from odsbus._errors import DecodeError
from odsbus.daemons.host.channels import Channel
from odsbus.daemons.host.parts import Parts
from odsbus.daemons.host.sites.crossing import CREDIT
from odsbus.transports.pgm.lease import Lease

_MAX_WAITING_BYTES = 2 * frames.MAX_FRAME_BYTES  # A window, and the largest parcel, with room over.
_BYTES_PER_TURN = 64 * 1024
_WIRE_RETRY_S = 0.001


class Parcels:
    def __init__(self, parts: Parts, channel: Channel) -> None:
        self._parts = parts
        self._channel = channel
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = self._turn_bytes = self._turn_records = 0
        self._floor_at = 0.0
        self._lease: Lease | None = None

    def receive(self, body: bytes) -> None:
        record = Cursor(body, frames.EVENTS_HEADER.size)
        if record.next() and record.kind == kinds.CIRCUIT and record.subject() == CREDIT:
            credit = record.value()
            self._channel.handle_credit(field(credit, "records", int), field(credit, "size", int))
            return
        sent_at, now = self.sent_at(body), self._parts.now
        if not abs(sent_at) < 1e12:
            raise DecodeError("a parcel's time is out of range")
        self._lease = self._lease or Lease(sent_at, now)
        self._lease.handle_heartbeat(0, sent_at, -float("inf"), now)
        self._waiting.append(body)
        self._waiting_bytes += len(body)
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            raise DecodeError("it sent more than it had credit for")

    @staticmethod
    def sent_at(body: bytes) -> float:
        return float(frames.EVENTS_HEADER.unpack_from(body)[1])

    def age_s(self, sent_at: float) -> float:
        """How much longer ago that time on the far clock is than the quickest parcel took."""
        return self._lease.age_s(sent_at, self._parts.now) if self._lease else 0.0

    def pop(self) -> bytes | None:
        """The next one, if it is its turn. Call `count` for it, and at last `end_turn`."""
        parts = self._parts
        if not self._waiting:
            return None
        if parts.engine.sender.backed_up:
            parts.wake(parts.now + _WIRE_RETRY_S)
        elif parts.now < self._floor_at and self._is_held():
            parts.wake(min(self._floor_at, parts.now + _WIRE_RETRY_S))
        elif self._turn_bytes >= _BYTES_PER_TURN:
            parts.wake()
        else:
            body = self._waiting.popleft()
            self._waiting_bytes -= len(body)
            self._turn_bytes += len(body)
            return body
        return None

    def _is_held(self) -> bool:
        """Not by a circuit, or two sites that send at once would each wait for the other."""
        return any(one.spec["kind"] != "circuit" for one in self._parts.backlogs.holding)

    def count(self, records: int) -> None:
        self._turn_records += records
        floor_s = min(records / self._parts.settings.floor_messages_per_s, 1.0)
        self._floor_at = self._parts.now + floor_s

    def end_turn(self) -> None:
        """Credit goes past the channel, which may itself be waiting for some."""
        if self._turn_bytes:
            batch = Batch(frames.EVENTS_HEADER.pack(self._channel.number, self._parts.now))
            batch.add(
                kinds.CIRCUIT, CREDIT, {"records": self._turn_records, "size": self._turn_bytes}
            )
            self._channel.connection.send_events(frames.frame(frames.EVENTS, batch.take()))
            self._turn_bytes = self._turn_records = 0
