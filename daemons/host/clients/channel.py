"""The queue from one registration to its client, with credit-based flow control."""

from collections import deque
from typing import Any

import cython
from cython.cimports.odsbus._protocol.frames import events_frame

from odsbus._protocol import frames, kinds
from odsbus._protocol.channel_specs import max_age_s, watched_keys
from odsbus._protocol.records import Batch, Cursor
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.settings import Settings

_CHUNK_BYTES = cython.declare(cython.Py_ssize_t, 60 * 1024)
_CHUNK_OVERHEAD_BYTES = 150  # Python's overhead for each waiting frame.
_WINDOW_BYTES = cython.declare(cython.Py_ssize_t, 1024 * 1024)
_HEADER_BYTES = cython.declare(cython.Py_ssize_t, frames.HEADER.size)  # No credit counts these.

# A channel that is this far behind throttles the publishers, as long as its client reads at one of
# the two rates below.
_BEHIND_RECORDS = cython.declare(cython.Py_ssize_t, 4 * frames.UNCREDITED_RECORDS)
_BEHIND_BYTES = cython.declare(cython.Py_ssize_t, 4 * 1024 * 1024)
_RECORDS_PER_S = 8000  # 10,000 is promised; credits come in steps, so the measure is coarse.
_BYTES_PER_S = 8 * 1024 * 1024
_CHECK_S = 0.25
_NAME_AFTER_S = 1.0
_MAX_LABEL = 300
_GAP = cython.declare(cython.int, kinds.GAP)


class Backlogs:
    """Flushes the channels that have new records, and tracks those that are behind. While any is
    `throttling`, publishers are slowed down."""

    def __init__(self, clock: Clock, settings: Settings, advisories: Advisories) -> None:
        self.settings = settings
        self.clock = clock
        self._advisories = advisories
        self._filling: list[ClientChannel] = []
        self.behind: dict[ClientChannel, None] = {}
        self.throttling: dict[ClientChannel, None] = {}
        self.check_at = float("inf")
        self.atomic_depth = 0
        self.gaps = 0  # That this host's clients have been given, for any cause.
        self._in_run: list[ClientChannel] = []
        # The server's periodic review enforces a user's limit. This bounds a burst between reviews.
        self._most_user_bytes = 2 * settings.user_backlog_bytes

    def begin_atomic(self) -> None:
        """Until `end_atomic`, the records that each watch is given are one atomic run."""
        self.atomic_depth += 1

    def end_atomic(self) -> None:
        self.atomic_depth -= 1
        while self._in_run and not self.atomic_depth:
            channel: ClientChannel = self._in_run.pop()
            channel._batch.end_atomic()
            if channel._batch.size >= _CHUNK_BYTES or channel._batch.finished:
                channel.flush()
            else:
                self._filling.append(channel)

    def flush(self) -> None:
        while self._filling:
            cython.cast(ClientChannel, self._filling.pop()).flush()
        if self.clock.now >= self.check_at:
            times = [channel.check_speed() for channel in list(self.behind)]
            self.check_at = min(times, default=float("inf"))

    def report_slow(self, channel: Any, why: str) -> None:
        client, spec = channel.connection.name, channel.spec
        pattern = spec["pattern"]
        text = f"{client} reads {channel.label} too slowly: {why}"
        if spec["kind"] == "circuit":
            text = f"the link to site {pattern} is too slow for the traffic routed there: {why}"
        objects = [one.decode() for one in watched_keys(spec)] if spec["kind"] == "watch" else []
        fields = {"client": client, "pattern": pattern, "kind": spec["kind"], "objects": objects}
        self._advisories.tell("consumer.slow", text, **fields)


class ClientChannel:
    """Batches records into frames, and sends them as the client gives credit.

    Past its limits a channel drops its backlog and sends a gap. A watch's channel then stays mute,
    since the client must reopen it.
    """

    def __init__(
        self, number: int, connection: Connection, spec: dict[str, Any], backlogs: Backlogs
    ) -> None:
        self.number = number
        self.connection = connection
        self.spec = spec
        self.mute = self.slow = self._named = False
        self.overflows = self.credited_records = 0
        # What the application has not read: waiting here, on its way, or in the client.
        self.backlog_records = self.backlog_bytes = 0
        self._sent_bytes = self._sample_records = self._sample_bytes = 0
        self._sample_at = self._slow_since = 0.0
        self._queued_at = self._unanswered_since = -1.0
        self._wrapped = 0  # Records in the batch's records, beyond one each.
        self._user = connection.user
        self._max_age_s = max_age_s(spec, backlogs.settings.lease_s)
        self._backlogs = backlogs
        self._is_watch = spec["kind"] == "watch"
        self._batch = Batch()
        self._waiting: Any = None  # A deque, once needed: an empty one takes 600 bytes.

    @property
    def label(self) -> str:
        """Its pattern, and a watch's domain, for an operator."""
        pattern = self.spec["pattern"][:_MAX_LABEL]
        return f"{pattern} in {self.spec['domain']}" if self._is_watch else str(pattern)

    @property
    def unanswered_since(self) -> float | None:
        """The time of the first frame since the client was last heard, if there was one."""
        return self._unanswered_since if self._queued_at >= self.connection.heard_at else None

    @property
    def unread_records(self) -> int:
        """The backlog, and the records that are not yet in a frame."""
        return int(self.backlog_records + self._batch.count)

    @property
    def held_since(self) -> float | None:
        """The time of the oldest frame that waits here for the client's credit."""
        return self._waiting[0][0] if self._waiting else None

    def copy(self, record: Cursor) -> None:
        if not self.mute:
            if self._backlogs.atomic_depth:
                self._join_run()
            self._batch.copy(record)
            self._added()

    def extend(self, record: Cursor, contexts: bytes) -> None:
        if not self.mute:
            if record.kind == _GAP:
                self._backlogs.gaps += 1
            self._batch.extend(record, contexts)
            self._added()

    def add(
        self,
        kind: int,
        subject: bytes,
        value: object,
        contexts: bytes = b"",
        publisher: bytes = b"",
    ) -> None:
        if not self.mute:
            if self._backlogs.atomic_depth:
                self._join_run()
            if kind == _GAP:
                self._backlogs.gaps += 1
            self._batch.add(kind, subject, value, contexts, publisher)
            self._added()

    def wrap(self, kind: int, records: bytes, contexts: bytes, count: int) -> None:
        if not self.mute:
            self._batch.wrap(kind, records, contexts)
            self._wrapped += count - 1
            self._added()

    @property
    def is_in_run(self) -> bool:
        """Whether it has been given a record of the open atomic run."""
        return bool(self._batch.atomic_depth)

    def _join_run(self) -> cython.int:
        if self._is_watch and not self._batch.atomic_depth:
            self._batch.begin_atomic()
            self._backlogs._in_run.append(self)
        return 0

    def _added(self) -> cython.int:
        if self._batch.size >= _CHUNK_BYTES:
            self.flush()
        elif self._batch.count == 1:
            self._backlogs._filling.append(self)
        return 0

    def flush(self) -> None:
        if self._batch.atomic_depth:
            return
        while self._batch.finished:
            records, count = self._batch.finished.pop(0)
            self._queue(records, count)
        if count := self._batch.count:
            count, self._wrapped = count + self._wrapped, 0
            self._queue(self._batch.take(), count)

    def _queue(self, records: bytes, count: cython.Py_ssize_t) -> None:
        now = self._backlogs.clock.now
        if self._queued_at <= self.connection.heard_at:
            self._unanswered_since = now
        self._queued_at = now
        frame = events_frame(self.number, now, records)
        size: cython.Py_ssize_t = len(frame) - _HEADER_BYTES
        user_bytes: cython.longlong = self._user.backlog_bytes
        if user_bytes + size > self._backlogs._most_user_bytes:
            self._overflow("its user's backlogs grew too large")
            return
        if self._waiting or self._sent_bytes >= _WINDOW_BYTES:
            if self._over_limit(size):
                self._overflow("its backlog grew too large")
                return
            if self._waiting is None:
                self._waiting = deque()
            self._waiting.append((now, count, frame))
        else:
            self._send(frame)
        self._account(count, size)

    def handle_credit(self, records: int, size: int) -> None:
        records = max(0, min(records, self.backlog_records))
        size = max(0, min(size, self._sent_bytes))
        self._sent_bytes -= size
        self.credited_records += records
        self._sample_records += records
        self._sample_bytes += size
        while self._waiting and self._sent_bytes < _WINDOW_BYTES:
            self._send(self._waiting.popleft()[2])
        self._account(-records, -size)

    def check_speed(self) -> float:
        """Decide whether the client reads fast enough to be waited for. Returns when to check
        again."""
        now = self._backlogs.clock.now
        elapsed_s = now - self._sample_at
        if elapsed_s < _CHECK_S * 0.99:
            return self._sample_at + _CHECK_S
        was_slow = self.slow
        self.slow = (
            self._sample_records < _RECORDS_PER_S * elapsed_s
            and self._sample_bytes < _BYTES_PER_S * elapsed_s
        )
        self._sample_at, self._sample_records, self._sample_bytes = now, 0, 0
        if self.slow and not was_slow:
            self._slow_since = now
        if self._waiting and now - self._waiting[0][0] > self._max_age_s:
            self._overflow("it fell too far behind")
        elif self.slow and now - self._slow_since >= _NAME_AFTER_S and not self._named:
            self._named = True
            self._backlogs.report_slow(self, "it is falling behind")
        self._account(0, 0)
        return now + _CHECK_S

    def close(self) -> None:
        self.mute = True
        self._batch.take()
        self._batch.finished.clear()
        self._waiting = None
        self._sent_bytes = 0
        self._account(-self.backlog_records, -self.backlog_bytes)

    def _send(self, frame: bytes) -> cython.int:
        self._sent_bytes += len(frame) - _HEADER_BYTES
        self.connection.send_events(frame)
        return 0

    def _over_limit(self, more: cython.Py_ssize_t) -> cython.bint:
        settings = self._backlogs.settings
        more += _CHUNK_OVERHEAD_BYTES * len(self._waiting or ())
        return bool(
            self.backlog_bytes + more > settings.backlog_bytes
            or self.connection.backlog_bytes + more > settings.client_backlog_bytes
        )

    def _overflow(self, why: str) -> cython.int:
        dropped, self._waiting = self._waiting or (), None
        self.overflows += 1
        self._backlogs.gaps += 1
        is_watch = self._is_watch
        self._batch.take()
        self._wrapped = 0
        self._batch.add(kinds.GAP, kinds.REOPEN if is_watch else b"", f"reading too slowly: {why}")
        now = self._backlogs.clock.now
        gap = events_frame(self.number, now, self._batch.take())
        if is_watch:
            self._send(gap)
            self.close()
        else:
            self._waiting = deque([(now, 1, gap)])
            records = sum([count for _, count, _ in dropped])
            size = sum([len(frame) - _HEADER_BYTES for _, _, frame in dropped])
            self._account(1 - records, len(gap) - _HEADER_BYTES - size)
            self.handle_credit(0, 0)
        if not self.spec["pattern"].startswith("_"):  # The report would overflow it again.
            self._backlogs.report_slow(self, f"{why}, so it gets a gap")
        return 0

    def _account(self, records: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.int:
        self.backlog_records += records
        self.backlog_bytes += size
        self.connection.backlog_bytes += size
        self._user.backlog_bytes += size
        backlogs = self._backlogs
        # Keep checking until the channel has nearly caught up, or a slow reader could hover at the
        # threshold.
        if self.backlog_records < _BEHIND_RECORDS // 4 and self.backlog_bytes < _BEHIND_BYTES // 4:
            if self in backlogs.behind:
                del backlogs.behind[self]
                backlogs.throttling.pop(self, None)
                self.slow = self._named = False
            return 0
        if self not in backlogs.behind:
            backlogs.behind[self] = None
            self._sample_at, self._sample_records, self._sample_bytes = backlogs.clock.now, 0, 0
            backlogs.check_at = min(backlogs.check_at, backlogs.clock.now + _CHECK_S)
        behind = self.backlog_records >= _BEHIND_RECORDS or self.backlog_bytes >= _BEHIND_BYTES
        if behind and not self.slow:
            backlogs.throttling[self] = None
        else:
            backlogs.throttling.pop(self, None)
        return 0
