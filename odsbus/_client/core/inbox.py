"""Turns the records of one channel into events, one at a time, as the application asks."""

from collections import deque
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.cpython.object import Py_TYPE
from cython.cimports.odsbus._protocol.records import Cursor, cursor_on

from odsbus._client.core.connection import DaemonConnection
from odsbus._errors import DecodeError
from odsbus._events import Gap, Message, attach
from odsbus._protocol import frames, kinds
from odsbus._protocol.values.decode import decode

_DELETE = cython.declare(cython.int, kinds.DELETE)
# The daemon measures a reader's rate by its credits. A fast reader reports more records in each
# credit, but never leaves so many unreported that it would seem to be behind.
_CREDIT_STEP = cython.declare(cython.Py_ssize_t, 128)
_CREDIT_RECORDS = cython.declare(cython.Py_ssize_t, frames.UNCREDITED_RECORDS - _CREDIT_STEP)
_CREDIT_S = cython.declare(cython.double, 0.01)
_CREDIT_BYTES = cython.declare(cython.Py_ssize_t, 128 * 1024)
_HEADER_BYTES = cython.declare(cython.Py_ssize_t, frames.EVENTS_HEADER.size)
_MAX_OUTAGES = 64  # Each can leave one window of unread records behind.
_CATCH_UP_S = 0.2
DAEMON_LOST = "the daemon was lost"

# The commonest events are filled in through their slots: a frozen dataclass's own __init__ would
# cost more than all the decoding.
_MESSAGE = cython.declare(type, Message)
_MESSAGE_SLOTS = cython.declare(tuple, tuple([vars(Message)[name] for name in Message.__slots__]))


def fill_slot(event: object, slot: object, value: object) -> cython.int:
    return Py_TYPE(slot).tp_descr_set(slot, event, value)  # type: ignore[no-any-return]


def pop_or_raise(inbox: Any) -> Any:
    """The condition that `get` waits on: the next event, or the error that has ended the inbox."""
    if (event := inbox.pop()) is None and (error := inbox.ended) is not None:
        raise type(error)(*error.args)
    return event


def extended_timeout(inbox: Any, timeout: Any) -> Any:
    """After a gap for slowness, `get` waits for the current state even with a time-out of 0.
    Otherwise a program that polls rarely would find that state too old again each time."""
    if timeout is not None and inbox.is_catching_up:
        return max(timeout, _CATCH_UP_S)
    return timeout


class Inbox:
    """Holds one channel's frames, and decodes an event from them each time `pop` is called.

    This class serves plain subscriptions, and is the base of the other inboxes. It reports what
    has been read in `credit` messages, and the daemon sends at most a window beyond that.
    """

    def __init__(self, connection: DaemonConnection, spec: Any) -> None:
        self.spec = spec
        self.channel = 0  # Zero while it is not open at the daemon.
        self.ended: Any = None  # The error that reading now raises.
        self.on_ready: Callable[[], None] | None = None
        # With a model: gives the event to hand out in place of each, or None to skip it.
        self.filter: Callable[[Any], Any] | None = None
        self.is_catching_up = False  # For a watch that fell behind: from the Gap to the Synced.
        # A member of a standby group publishes the values again, so it needs their IDL types.
        self.keeps_types = connection.keeps_types or "group" in spec
        self._connection = connection
        self._clock = connection.clock
        # Each frame's channel, body and time. None marks where the daemon was lost.
        self._chunks: Any = deque()
        self._outages = 0  # How many such marks there are.
        self._final_error: Any = None  # Becomes `ended` once the last gap has been read.
        self._cursor: Cursor | None = None
        self._chunk_channel: Any = None
        self._credited_at = self._cursor_sent_at = 0.0
        self._at_credit_step = self._is_listed_as_unread = False
        self._read_records = self._read_bytes = 0
        self._publisher, self._publisher_text = b"", ""

    def is_running_call(self) -> bool:
        return False

    def has_input(self) -> bool:
        return self._cursor is not None or len(self._chunks) > 0 or self._final_error is not None

    def handle_chunk(self, sent_at: float, body: bytes) -> None:
        self._chunks.append((self.channel, body, sent_at))
        if not self._is_listed_as_unread:
            self._connection.unread_inboxes[self] = None
            self._is_listed_as_unread = True
        if self.on_ready is not None:
            self.on_ready()

    def poll_unread_since(self) -> float:
        """When the oldest unread event was sent. With none, the inbox leaves `unread_inboxes`."""
        if self._cursor is not None and not self._cursor.is_on_last():
            return self._cursor_sent_at
        for chunk in self._chunks:
            if chunk is not None:
                return float(chunk[2])
        self._is_listed_as_unread = False
        self._connection.unread_inboxes.pop(self, None)
        return float("inf")

    def handle_lost(self) -> None:
        self.channel = 0
        if self._outages >= _MAX_OUTAGES:
            self._discard()
        if not self._chunks or self._chunks[-1] is not None:
            self._chunks.append(None)
            self._outages += 1
        if self.on_ready is not None:
            self.on_ready()

    def end_after_gap(self, error: Exception) -> None:
        """Hand out a last `Gap` before ending, since a callback never sees the error."""
        self._discard()
        self._final_error = error
        self.handle_lost()

    def end(self, error: Exception) -> None:
        self.ended, self._final_error = error, None
        self._discard()

    def pop(self) -> Any:
        """The next event, or None if there is none yet."""
        while True:
            if self._at_credit_step:  # Deferred, so as not to delay the previous event.
                self._at_credit_step = False
                self._credit_if_due()
            is_whole: cython.bint = False
            try:
                if self._cursor is not None and self._cursor.next():
                    is_whole = True
                    self._read_records += 1
                    self._at_credit_step = self._read_records & (_CREDIT_STEP - 1) == 0
                    event = self._read(self._cursor)
                    if event is not None:
                        return event
                    continue
            except DecodeError as error:
                if not is_whole:  # There is no telling where the next record starts.
                    self._cursor = None
                return self._undecodable(f"a message could not be decoded: {error}")
            self._cursor = None
            if not self._chunks:
                if self._final_error is not None:
                    self.end(self._final_error)
                return None
            chunk = self._chunks.popleft()
            if chunk is None:
                self._outages -= 1
                event = self._daemon_lost() if self._final_error is None else self._last_gap()
                if event is not None:
                    return event
            else:
                self._start(chunk)

    def _start(self, chunk: Any) -> None:
        channel, body, self._cursor_sent_at = chunk
        self._cursor = cursor_on(body, _HEADER_BYTES)
        self._cursor.flatten(not self.keeps_types)
        if channel != self._chunk_channel:
            self._chunk_channel, self._read_records, self._read_bytes = channel, 0, 0
        self._read_bytes += len(body)
        if self._read_bytes >= _CREDIT_BYTES:
            self._credit_if_due()

    def _credit_if_due(self) -> None:
        now: cython.double = self._clock()
        much: cython.bint = (
            self._read_records >= _CREDIT_RECORDS or self._read_bytes >= _CREDIT_BYTES
        )
        if much or now - self._credited_at >= _CREDIT_S:
            if self._chunk_channel == self.channel:
                self._send_credit()
            self._credited_at = now
            self._read_records = self._read_bytes = 0

    def _send_credit(self) -> None:
        self._connection.send_control(
            "credit", channel=self.channel, records=self._read_records, size=self._read_bytes
        )

    def _discard(self) -> None:
        self._chunks.clear()
        self._cursor = None
        self._outages = 0

    def _daemon_lost(self) -> object:
        return Gap(DAEMON_LOST)

    def _last_gap(self) -> object:
        return Gap(str(self._final_error))

    def _undecodable(self, reason: str) -> object:
        return Gap(reason)

    def _read(self, record: Cursor) -> object:
        if record.kind > _DELETE:
            return Gap(str(record.value())) if record.kind == kinds.GAP else None
        return self._message(record, None, False)

    def _message(self, record: Cursor, ack: Any, redelivered: cython.bint) -> Any:
        if record.publisher is not self._publisher:
            self._publisher = record.publisher
            self._publisher_text = record.publisher.decode(errors="replace")
        encoded = record.context(kinds.HEADERS_CONTEXT) if record.contexts_size else None
        headers = {} if encoded is None else decode(encoded, False, not self.keeps_types)
        message = _MESSAGE.__new__(_MESSAGE)
        fill_slot(message, _MESSAGE_SLOTS[0], record.subject_text())
        fill_slot(message, _MESSAGE_SLOTS[1], record.value())
        fill_slot(message, _MESSAGE_SLOTS[2], self._publisher_text)
        fill_slot(message, _MESSAGE_SLOTS[3], headers)
        if record.contexts_size and (given := record.context(kinds.ID_CONTEXT)) is not None:
            attach(message, (ack, given.decode(errors="replace"), redelivered))
        return message if self.filter is None else self.filter(message)
