"""The inbox of a watch, which applies each record to the watch's view as it is read."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.libc.math import INFINITY
from cython.cimports.odsbus._client.core.inbox import Inbox, fill_slot
from cython.cimports.odsbus._client.core.objects.freshness import FreshnessReport
from cython.cimports.odsbus._protocol.records import Cursor, cursor_on
from cython.cimports.odsbus._protocol.values.attribute_store import AttributeStore
from cython.cimports.odsbus._protocol.values.copies import copied_value

from odsbus._client.core.calls.answerer import confirmation
from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.inbox import DAEMON_LOST
from odsbus._client.core.objects.batch_events import as_batch
from odsbus._client.core.objects.freshness import RecentReports
from odsbus._client.core.objects.standby_event_reader import read_for_member
from odsbus._client.core.objects.view import View, ViewEntry
from odsbus._errors import DecodeError
from odsbus._events import Changed, Gap, attach
from odsbus._protocol import frames, kinds

_SET = cython.declare(cython.int, kinds.SET)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_CREATE = cython.declare(cython.int, kinds.CREATE)
_STATE = cython.declare(cython.int, kinds.STATE)
_STATUS = cython.declare(cython.int, kinds.STATUS)
_HEADER_BYTES = cython.declare(cython.Py_ssize_t, frames.EVENTS_HEADER.size)
_CHANGED = cython.declare(type, Changed)
_CHANGED_SLOTS = cython.declare(
    tuple, tuple([getattr(Changed, name) for name in ("tag", "attributes", "removed", "more")])
)
_IN_BATCH = cython.declare(object, object())  # In place of an event that waits in `_batch_events`.


@cython.final
@cython.cclass
class WatchInbox(Inbox):
    """Turns a watch's records into events, and decides how fresh the view is.

    After a gap it reopens its channel with the claims in its view. The daemon then sends each
    object whole, or says that it is gone, and the view turns that into the difference.

    The view is as fresh as the last report that came before the oldest unread change. Frames that
    only add objects, or delete ones that are not shown as live, do not count: they outdate no live
    value.
    """

    view = cython.declare(object, visibility="readonly")
    # The daemon was lost. The channel is reopened only when the application has read up to there.
    broken = cython.declare(cython.bint, visibility="readonly")
    # While the daemon holds events back for lack of credit: the last report before those.
    held_report = cython.declare(FreshnessReport, visibility="public")
    _entries: dict[str, ViewEntry]
    _reports: Any
    _reopen_channel: Any
    _queued: Any
    _lapsed: dict[int, int]
    _max_age_s: cython.double
    _max_age_is_lease: cython.bint  # The default.
    _interrupted: cython.bint
    _was_doubted: cython.bint  # The view was read as out of date, and no event has said so.
    _has_whole_keys: cython.bint
    _is_member: cython.bint
    _stale_sent_on: object  # A channel.
    # The unread frames that only add objects, and then all later ones. Each is noted as the
    # freshness report that came before it, and the time at which it was sent.
    _additions: Any
    _changes: Any
    _added_tags: set[str]
    _is_in_frame: cython.bint
    _batch_events: Any  # Already applied to the view, and not yet handed out.
    _batch_edges: cython.longlong  # It is odd while a batch is being applied.
    _batch_lock: Any  # Held meanwhile. Only a reader that has collided with a batch takes it.

    def __init__(
        self,
        connection: DaemonConnection,
        spec: dict[str, Any],
        max_age_s: float,
        reports: RecentReports,
        reopen_channel: Callable[[Any, bool], None],
    ) -> None:
        Inbox.__init__(self, connection, spec)
        self._reports = reports
        self._reopen_channel = reopen_channel
        self.view = View()
        self._entries = self.view.entries
        self._queued = self.view.queued
        self._lapsed = self.view.lapsed
        self._max_age_s = max_age_s
        self._max_age_is_lease = spec["max_age"] == "lease"
        self._is_member = "group" in spec
        self._has_whole_keys = "keeps" in spec
        self._additions, self._changes, self._added_tags = deque(), deque(), set()
        self._batch_events, self._batch_lock = deque(), connection.new_lock()

    def has_input(self) -> bool:
        return bool(self._queued or self._batch_events) or Inbox.has_input(self)

    def handle_chunk(self, sent_at: float, body: bytes) -> None:
        """Keep a frame from the daemon's `WatchFeed`, undecoded, until `pop` asks for an event."""
        is_addition: cython.bint = not self._changes and self._only_adds(body)
        (self._additions if is_addition else self._changes).append((self._latest(), sent_at))
        Inbox.handle_chunk(self, sent_at, body)

    def handle_lost(self) -> None:
        self.broken = True
        if not self._chunks or self._chunks[-1] is not None:
            self._changes.append((self._latest(), INFINITY))
        self.held_report = None
        Inbox.handle_lost(self)

    def handle_clock(self) -> bool:
        """Queue the events that the reports now call for. Returns whether any are queued."""
        self._update_lapsed(self._clock())
        self._queue_synced_if_doubted()
        if self._queued and self.on_ready is not None:
            self.on_ready()
        return len(self._queued) > 0

    @cython.ccall
    def pop(self) -> Any:
        """The next event for `get()`. A change goes through `_next_event` to `_read_change`."""
        if self._interrupted and self.ended is None:
            self._interrupted = False
            return self._reopen("reading an event was interrupted", False)
        self._interrupted = True  # It stays set if Ctrl-C strikes with an event half applied.
        event = _IN_BATCH if self._batch_events else self._next_event()
        while self.filter is not None and event is not None and event is not _IN_BATCH:
            if (event := self.filter(event)) is not None:
                break
            event = self._next_event()
        if event is _IN_BATCH:
            event = self._batch_events.popleft()
            if not self._batch_events:
                self._finish_frame_if_read()
        self._interrupted = False
        return event

    def end(self, error: Exception) -> None:
        Inbox.end(self, error)
        self._batch_events.clear()
        self.view.end()

    def give_up_waiting(self) -> bool:
        """Turn the objects stale if this watch fell behind, and their new state has not come."""
        if not self.is_catching_up or self._chunk_channel == self.channel or self.has_input():
            return False
        self.view.queue_stale_by_status(kinds.TOO_SLOW)
        if self.on_ready is not None:
            self.on_ready()
        return True

    # Any thread may call these, without a lock. Call them before reading the view.

    def staleness_test(self) -> Callable[[ViewEntry], bool]:
        report: FreshnessReport = self.report_in_effect()
        now: cython.double = self._clock()
        has_expired: cython.bint = now >= report.expires_at
        self._was_doubted |= has_expired
        confirmed_after = self.view.broken_at
        return lambda entry: (
            has_expired
            or entry.stale
            or entry.confirmed <= confirmed_after
            or not report.vouches_for_owner(entry.claim, now)
        )

    def between_batches(self, read: Callable[[], Any]) -> Any:
        """The result of `read`, from a time when no batch was half applied to the view."""
        edges: cython.longlong = self._batch_edges
        if not edges & 1:
            result = read()
            if edges == self._batch_edges:
                return result
        with self._batch_lock:
            return read()

    @cython.ccall
    def report_in_effect(self) -> FreshnessReport:
        """The report that says how fresh the events handed out so far are."""
        report: FreshnessReport = self._changes[0][0] if self._changes else self._latest()
        return report

    def is_synced(self) -> bool:
        report: FreshnessReport = self._before_unread()
        if not (self.view.synced and self.view.is_complete):
            return False
        is_fresh = report.vouches_for_domain(self.spec["domain"], self._clock())
        self._was_doubted |= not is_fresh
        return is_fresh

    def missing_hosts(self) -> list[str]:
        """Those that the last `Synced` named, and those that have become a lease late since."""
        report: FreshnessReport = self._before_unread()
        named = self.view.missing
        late = report.missing_hosts(self._clock()).difference(named)
        self._was_doubted |= bool(late)
        return sorted([*named, *late])

    @cython.cfunc
    def _before_unread(self) -> FreshnessReport:
        report: FreshnessReport = (
            self._additions[0][0] if self._additions else self.report_in_effect()
        )
        return report

    @cython.cfunc
    def _latest(self) -> FreshnessReport:
        latest: FreshnessReport = (
            self._reports.latest if self.held_report is None else self.held_report
        )
        return latest

    @cython.cfunc
    def _only_adds(self, body: bytes) -> cython.bint:
        record: Cursor = cursor_on(body, _HEADER_BYTES)
        try:
            while record.next():
                is_deletion = record.kind == _STATUS and record.claim().status >= kinds.DELETED
                if is_deletion or record.kind in (_CREATE, _STATE):
                    tag = self._tag(record)
                    if tag in self._added_tags or self.view.is_confirmed_live(tag):
                        return False
                    self._added_tags.add(tag)
                elif record.kind not in (kinds.SYNCED, kinds.ATOMIC_BEGIN, kinds.ATOMIC_END):
                    return False
        except DecodeError:
            return False
        return True

    @cython.cfunc
    def _next_event(self) -> object:
        if self._changes or self._lapsed:
            now: cython.double = self._clock()
            if self._is_too_slow(now):
                return self._reopen("this watch fell too far behind", True)
            self._update_lapsed(now)
        while self._queued:
            if (event := self.view.pop_queued()) is not None:
                return event
        event = Inbox.pop(self)  # Passes the oldest unread record to `_read`.
        if event is not _IN_BATCH:  # A frame counts as unread until its last event is handed out.
            self._finish_frame_if_read()
        if event is None and self._queued:
            return self._next_event()
        return event

    @cython.cfunc
    def _finish_frame_if_read(self) -> None:
        if self._cursor is not None and self._cursor.is_on_last():
            self._cursor = None
        if self._cursor is None and self._is_in_frame:
            self._finish_frame()

    @cython.cfunc
    def _is_too_slow(self, now: cython.double) -> cython.bint:
        if not self._changes:
            return False
        report: FreshnessReport
        sent_at: cython.double
        report, sent_at = self._changes[0]
        if sent_at == INFINITY:  # It marks the loss of the daemon, which reopens the watch anyway.
            return False
        return now - sent_at > self._max_age_s or (self._max_age_is_lease and now >= report.due_at)

    @cython.cfunc
    def _update_lapsed(self, now: cython.double) -> None:
        report: FreshnessReport = self.report_in_effect()
        if self._changes and not self._max_age_is_lease:
            # With a longer `max_age`, judge staleness as of the oldest unread frame, so that Stale
            # and Live come in their place among the changes.
            now = self._changes[0][1]
        if (self._lapsed or now >= report.first_due_at) and now < report.due_at:
            self.view.follow_lapsed(report.lapsed(now, self._lapsed))

    @cython.cfunc
    def _start(self, chunk: Any) -> None:
        if self._is_in_frame:
            self._finish_frame()
        self._is_in_frame = True
        Inbox._start(self, chunk)

    @cython.cfunc
    def _finish_frame(self) -> None:
        self._is_in_frame = False
        (self._additions or self._changes).popleft()
        if self._added_tags and not self._additions:
            self._added_tags.clear()
        if self.is_catching_up and self._chunk_channel == self.channel:  # The daemon paces it.
            self._send_credit()
            self._read_records = self._read_bytes = 0
        if self._lapsed or self._changes:
            self._update_lapsed(self._clock())
        if self._was_doubted:
            self._queue_synced_if_doubted()

    @cython.cfunc
    def _queue_synced_if_doubted(self) -> None:
        """A display that has drawn the view as out of date needs an event to draw it again."""
        if self._was_doubted and not (self._additions or self._changes or self._queued):
            report: FreshnessReport = self._latest()
            now: cython.double = self._clock()
            is_named = report.missing_hosts(now).issubset(self.view.missing)
            if is_named and report.vouches_for_domain(self.spec["domain"], now):
                self._was_doubted = False
                self.view.queue_synced()

    @cython.ccall
    def _discard(self) -> None:
        self.view.mark_unconfirmed()  # First, since the unread frames are what shows it to be old.
        self._additions.clear()
        self._changes.clear()
        self._added_tags.clear()
        self._is_in_frame, self.held_report = False, None
        Inbox._discard(self)

    @cython.ccall
    def _daemon_lost(self) -> object:
        self.view.queue_stale_by_status(kinds.DAEMON_LOST)
        return self._reopen(DAEMON_LOST, False)

    @cython.cfunc
    def _last_gap(self) -> object:
        self.view.queue_stale("watch refused")
        self._discard()
        self.is_catching_up = False
        return Gap(str(self._final_error))

    @cython.cfunc
    def _undecodable(self, reason: str) -> object:
        return self._reopen(reason, False)

    @cython.cfunc
    def _reopen(self, reason: str, is_late: cython.bint) -> object:
        if self._outages:
            self.view.queue_stale_by_status(kinds.DAEMON_LOST)
        elif self.is_catching_up and is_late:  # Too slow even for the current state.
            self.view.queue_stale_by_status(kinds.TOO_SLOW)
        self.is_catching_up = is_late
        self._discard()
        self.broken = False
        self._reopen_channel(self, is_late)
        return Gap(reason)

    def _send_stale_objects(self) -> None:
        """Give a recorder's stale objects to the daemon, which serves them while their host is
        lost. Opening the watch has told it only their tags and claims."""
        stale = [(tag, entry) for tag, entry in self._entries.items() if entry.stale]
        last: dict[str, Any] = {}
        for tag, entry in stale if self._connection.connected and self.channel else ():
            kept: dict[str, Any] = {"channel": self.channel, "tag": tag, "claim": entry.claim}
            kept |= {"attributes": entry.copy_attributes(), "stamp": entry.stamp()}
            kept["owner"] = entry.owner or ""
            kept["has_batches"] = self.view.has_batches or "had_batches" in self.spec
            with contextlib.suppress(ValueError):  # Another client library wrote the value.
                self._connection.send_control("keep", more=True, **kept)
                last = kept
        if last:
            self._connection.send_control("keep", **last)

    @cython.cfunc
    def _tag(self, record: Cursor) -> str:
        return record.key().decode(errors="replace") if self._has_whole_keys else record.tag()

    @cython.ccall
    def _read(self, record: Cursor) -> object:
        kind: cython.int = record.kind
        if kind in (_SET, _UPDATE):
            return self._read_change(record)
        if kind == _STATUS:
            return self.view.apply_status(self._tag(record), record.claim())
        if kind in (_CREATE, _STATE):
            self._update_lapsed(self._clock())
            tag, claim = self._tag(record), record.claim()
            return self.view.apply_state(tag, claim, record.attributes(), record.stamp())
        if kind == kinds.ATOMIC_BEGIN:
            return None if self._batch_edges & 1 else self._read_batch(record)
        if kind == kinds.SYNCED:
            self.is_catching_up = self._was_doubted = False
            if self.spec.get("keeps") and self._stale_sent_on != self.channel:
                self._stale_sent_on = self.channel
                self._send_stale_objects()
            return self.view.apply_synced(record.value(), record.subject() == kinds.COMPLETE)
        if kind in (kinds.ROLE, kinds.UNMERGED):
            return read_for_member(record) if self._is_member else None
        if kind == kinds.DELETE and self._is_member:
            self.view.deletions[self._tag(record)], self.view.has_batches = record.claim(), True
        if kind != kinds.GAP:
            return None
        if record.subject() == kinds.REOPEN:
            return self._reopen(str(record.value()), False)
        self.view.synced = False
        return Gap(str(record.value()))

    @cython.cfunc
    def _read_batch(self, record: Cursor) -> object:
        """Apply all records of an atomic run to the view, and keep their events."""
        events: list[Any] = []
        self.view.has_batches = self._at_credit_step = True
        with self._batch_lock:
            self._batch_edges += 1
            try:
                while self._cursor is record and record.next():
                    self._read_records += 1
                    if record.kind == kinds.ATOMIC_END:
                        break
                    self._keep(events, self._read(record))
                    while self._queued:
                        self._keep(events, self.view.pop_queued())
            finally:
                self._batch_edges += 1
                self._batch_events.extend(as_batch(events))
        return _IN_BATCH if self._batch_events else None

    @cython.cfunc
    def _keep(self, events: list[Any], event: object) -> None:
        if event is not None and self.filter is not None:
            event = self.filter(event)
        if event is not None:
            events.append(event)

    @cython.cfunc
    def _read_change(self, record: Cursor) -> object:
        """Apply a `set()` or `update()` to what `watch.objects` shows, and return its `Changed`."""
        tag = self._tag(record)
        entry: AttributeStore | None = self._entries.get(tag)
        if entry is None:
            return None
        if record.kind == _SET:
            value = record.value()
            attributes = {record.attribute(): value}
            if not entry.replace(record):
                entry.put(record, copied_value(value))
        else:
            attributes = record.attributes()
            entry.merge(record, copied_value(attributes))
        event, removed = _CHANGED.__new__(_CHANGED), record.removed()
        for name in removed:
            attributes.pop(name, None)
        fill_slot(event, _CHANGED_SLOTS[0], tag)
        fill_slot(event, _CHANGED_SLOTS[1], attributes)
        fill_slot(event, _CHANGED_SLOTS[2], removed)
        fill_slot(event, _CHANGED_SLOTS[3], False)
        if not record.is_plain():
            if self._is_member:
                self._entries[tag].history = record.history()
            attach(event, (confirmation(self._connection, record), None, False))
        return event
