"""The frames that have come over a circuit."""

from collections import deque

from odsbus._errors import DecodeError
from odsbus._protocol import frames, kinds
from odsbus._protocol.messages.circuits import CREDIT, CircuitCredit
from odsbus._protocol.records import Batch, Cursor
from odsbus.daemons.host.sites.relay.circuit_state import CircuitPart, CircuitState
from odsbus.transports.pgm.lease import PeerLease

_MAX_WAITING_BYTES = 2 * frames.MAX_FRAME_BYTES  # A window and the largest frame, with room over.
_BYTES_PER_TURN = 64 * 1024
_WIRE_RETRY_S = 0.001


class InboundFrames(CircuitPart):
    """Queues frames until this bus has room for them, and gives the far relay credit."""

    def __init__(self, state: CircuitState) -> None:
        super().__init__(state)
        self._channel = state.channel
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = self._turn_bytes = self._turn_records = 0
        self._floor_at = 0.0
        self._lease: PeerLease | None = None

    def receive(self, body: bytes) -> None:
        record = Cursor(body, frames.EVENTS_HEADER.size)
        if record.next() and record.kind == kinds.CIRCUIT and record.subject() == CREDIT:
            credit = CircuitCredit.read(record.value())
            self._channel.handle_credit(credit.records, credit.size)
            return
        sent_at, now = self.sent_at(body), self._clock.now
        if not abs(sent_at) < 1e12:
            raise DecodeError("a circuit frame's time is out of range")
        self._lease = self._lease or PeerLease(sent_at, now)
        self._lease.handle_heartbeat(0, sent_at, -float("inf"), now)
        self._waiting.append(body)
        self._waiting_bytes += len(body)
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            raise DecodeError("it sent more than it had credit for")

    @staticmethod
    def sent_at(body: bytes) -> float:
        return float(frames.EVENTS_HEADER.unpack_from(body)[1])

    def age_s(self, sent_at: float) -> float:
        """The age of a time on the far clock, taking the quickest frame's delay as zero."""
        return self._lease.age_s(sent_at, self._clock.now) if self._lease else 0.0

    def pop(self) -> bytes | None:
        """The next frame, if there is room. Call `count` for each, and then `end_turn`."""
        if not self._waiting:
            return None
        if self._engine.sender.backed_up:
            self._clock.wake(self._clock.now + _WIRE_RETRY_S)
        elif self._clock.now < self._floor_at and self._is_throttled():
            self._clock.wake(min(self._floor_at, self._clock.now + _WIRE_RETRY_S))
        elif self._turn_bytes >= _BYTES_PER_TURN:
            self._clock.wake()
        else:
            body = self._waiting.popleft()
            self._waiting_bytes -= len(body)
            self._turn_bytes += len(body)
            return body
        return None

    def _is_throttled(self) -> bool:
        """Whether a reader is throttling. Circuits do not count, or two sites that both send would
        each wait for the other."""
        return any(one.spec["kind"] != "circuit" for one in self._state.local.backlogs.throttling)

    def count(self, records: int) -> None:
        self._turn_records += records
        floor_s = min(records / self._settings.floor_messages_per_s, 1.0)
        self._floor_at = self._clock.now + floor_s

    def end_turn(self) -> None:
        """Send credit outside the channel, which may itself be waiting for credit."""
        if self._turn_bytes:
            batch, credit = Batch(), CircuitCredit(self._turn_records, self._turn_bytes)
            batch.add(kinds.CIRCUIT, CREDIT, credit.as_dict())
            frame = frames.events_frame(self._channel.number, self._clock.now, batch.take())
            self._channel.connection.send_events(frame)
            self._turn_bytes = self._turn_records = 0
