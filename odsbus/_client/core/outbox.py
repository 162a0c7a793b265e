"""The records that a client has published, until they are written to its daemon."""

from collections.abc import Callable

import cython
from cython.cimports.odsbus._protocol.frames import frame
from cython.cimports.odsbus._protocol.records import Batch, Cursor, cursor_on
from cython.cimports.odsbus._protocol.subjects import check_publishable

from odsbus._errors import BufferFull, Refused
from odsbus._protocol import frames, kinds
from odsbus._protocol.permitted_subjects import PermittedSubjects
from odsbus._protocol.records import context
from odsbus._protocol.values.encode import encode

_FRAME_BYTES = cython.declare(cython.Py_ssize_t, 56 * 1024)
_QUEUE_BYTES = cython.declare(cython.Py_ssize_t, 160 * 1024)
_DATA = cython.declare(cython.int, frames.DATA)
_MESSAGE = cython.declare(cython.int, kinds.MESSAGE)
_ONEWAY = cython.declare(cython.int, kinds.ONEWAY)
_LOSS = cython.declare(cython.int, kinds.LOSS)
# What is kept while the daemon is away. Objects are restored by value instead.
_BUFFERED = (kinds.MESSAGE, kinds.ONEWAY, kinds.LOSS, kinds.PURGE)
_MAX_HEADERS_BYTES = 64 * 1024
_CACHED_SUBJECTS = 4096


class Outbox:
    """Batches records into frames, and releases them as the daemon's window allows.

    While the daemon is away it buffers messages. Offsets count the bytes of DATA on the present
    socket.
    """

    def __init__(self, buffer_bytes: int, refuse: Callable[[bytes], Exception]) -> None:
        self.denied: str | None = None  # Why the daemon's rules do not admit this client.
        self.connected = self.closed = self.used = False
        self.waiting = False  # Records wait to be written on the present connection.
        self.has_whole_frame = False  # If so, batching more gains nothing.
        self.full = False  # The publisher must wait.
        self._batch_has_messages = False
        self._queued_bytes = self._window = 0
        self._sent = self._taken = self._safe = self._last_message_end = 0
        self._batch = Batch()
        self._scratch = Batch()
        # Each frame's records, their count, and whether any is a plain message.
        self._frames: list[tuple[bytes, int, bool]] = []
        self._buffer_bytes = buffer_bytes
        self._permitted: PermittedSubjects | None = None
        self._refuse = refuse
        self._subjects: set[bytes] = set()  # A cache of permitted subjects.

    def restrict(self, patterns: list[str] | None) -> None:
        """Permit only these patterns. The daemon checks too late for `publish` to raise."""
        self._permitted = None if patterns is None else PermittedSubjects(patterns)
        self._subjects.clear()

    def check_permitted(self, subject: bytes) -> None:
        if self._permitted is not None and not self._permitted.covers(subject):
            raise self._refuse(subject)

    def permitted(self, subject: object) -> bytes:
        encoded = check_publishable(subject)
        if self._permitted is not None and encoded not in self._subjects:
            self.check_permitted(encoded)
            if len(self._subjects) >= _CACHED_SUBJECTS:
                self._subjects.clear()
            self._subjects.add(encoded)
        return encoded

    def publish(self, subject: object, value: object, headers: object) -> cython.Py_ssize_t:
        encoded: bytes = self.permitted(subject)
        return self.add(_MESSAGE, encoded, value, headers_context(headers))

    def add(
        self, kind: cython.int, subject: bytes, value: object, contexts: bytes = b""
    ) -> cython.Py_ssize_t:
        """Queue a record, and return its size."""
        if not self.connected:
            return self._add_while_away(kind, subject, value, contexts)
        size: cython.Py_ssize_t = self._batch.add(kind, subject, value, contexts, b"")
        self._added(kind)
        return size

    def begin_atomic(self) -> None:
        self._batch.begin_atomic()

    def end_atomic(self) -> None:
        self._batch.end_atomic()
        if self._batch.size >= _FRAME_BYTES or self._batch.finished:
            self._end_frame()

    def encoded(self, kind: cython.int, subject: bytes, value: object, contexts: bytes) -> Cursor:
        """A record that is encoded, and not yet queued."""
        self._scratch.add(kind, subject, value, contexts)
        record = cursor_on(self._scratch.take(), 0)
        record.next()
        return record

    def add_change(self, change: Cursor) -> None:
        if self.connected:
            self._batch.copy(change)
            self._added(change.kind)
        elif self.denied is not None:
            raise Refused(self.denied)

    def add_records(self, records: bytes, only_buffered: cython.bint = False) -> None:
        """Queue records that were encoded earlier. Without a daemon, pass `only_buffered`."""
        record: Cursor = Cursor(records)
        while record.next():
            if not only_buffered or record.kind in _BUFFERED:
                self._batch.copy(record)
                self._added(record.kind)

    def _add_while_away(
        self, kind: cython.int, subject: bytes, value: object, contexts: bytes
    ) -> cython.Py_ssize_t:
        if self.denied is not None and (kind <= _ONEWAY or kind == kinds.PURGE):
            raise Refused(self.denied)
        trial: Batch = Batch()
        size: cython.Py_ssize_t = trial.add(kind, subject, value, contexts, b"")
        if kind in _BUFFERED:
            if self._queued_bytes + self._batch.size + size > self._buffer_bytes:
                raise BufferFull(
                    f"the daemon is away, and {self._buffer_bytes} bytes cannot hold more "
                    "messages for it"
                )
            self.add_records(trial.take(), True)
        return size

    def _added(self, kind: cython.int) -> None:
        self.used = True
        self.waiting = self.connected
        self._batch_has_messages |= kind in (_MESSAGE, _ONEWAY, _LOSS)
        if self._batch.size >= _FRAME_BYTES:
            self._end_frame()

    def _end_frame(self) -> None:
        if self._batch.count and not self._batch.atomic_depth:
            while self._batch.finished:
                records, records_count = self._batch.finished.pop(0)
                self._queued_bytes += len(records)
                self._frames.append((records, records_count, self._batch_has_messages))
            count: cython.Py_ssize_t = self._batch.count
            self._queued_bytes += self._batch.size
            self._frames.append((self._batch.take(), count, self._batch_has_messages))
            self._batch_has_messages = False
            self._update_flags()

    def _update_flags(self) -> None:
        self.waiting = self.connected and self._queued_bytes + self._batch.size > 0
        self.has_whole_frame = len(self._frames) > 0 and self._sent - self._taken < self._window
        self.full = self.connected and self._queued_bytes >= _QUEUE_BYTES

    @property
    def end(self) -> int:
        """The offset after the last record that has been queued."""
        return int(self._sent + self._queued_bytes + self._batch.size)

    def unsent(self) -> int:
        """How many records wait."""
        return self._batch.count + sum([count for _, count, _ in self._frames])

    def poll_frames(self, out: list[bytes]) -> None:
        """Add to `out` what the daemon's window has room for."""
        while self._sent - self._taken < self._window:
            if not self._frames:
                self._end_frame()
                if not self._frames:
                    break
            records, _, has_messages = self._frames.pop(0)
            out.append(frame(_DATA, records))
            self._queued_bytes -= len(records)
            self._sent += len(records)
            if has_messages:
                self._last_message_end = self._sent
        self._update_flags()

    def handle_progress(self, taken: int, safe: int) -> None:
        self._taken, self._safe = taken, safe
        self._update_flags()

    def handle_welcome(self, window: int) -> list[bytes]:
        """Start afresh. Returns what was buffered, to `requeue` after whatever must go first."""
        waiting = self._take_all()
        self.connected = True
        self._window = window
        return waiting

    def handle_lost(self) -> bool:
        """Keep the unsent messages. Returns whether any that were sent may be lost."""
        in_doubt: cython.bint = self._last_message_end > self._safe
        self.connected = False
        self._window = self._sent = self._taken = self._safe = self._last_message_end = 0
        self.requeue(self._take_all())
        return in_doubt

    def requeue(self, waiting: list[bytes]) -> None:
        for records in waiting:
            self.add_records(records, True)
        self._update_flags()

    def _take_all(self) -> list[bytes]:
        self._end_frame()
        waiting = [records for records, _, _ in self._frames]
        self._frames.clear()
        self._queued_bytes = 0
        return waiting


@cython.ccall
def headers_context(headers: object) -> bytes:
    if headers is None:
        return b""
    if type(headers) is not dict:
        raise TypeError(f"headers must be a dict, not {type(headers).__name__}")
    encoded = encode(headers)
    if len(encoded) > _MAX_HEADERS_BYTES:
        raise ValueError(f"headers may take at most {_MAX_HEADERS_BYTES // 1024} kB")
    return context(kinds.HEADERS_CONTEXT, encoded) if headers else b""
