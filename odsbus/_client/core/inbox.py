"""Turns the records of one channel into events, one at a time, as the application asks."""

from collections import deque
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.cpython.object import Py_TYPE
from cython.cimports.libc.math import INFINITY
from cython.cimports.odsbus._client.core.objects.freshness import FreshnessReport
from cython.cimports.odsbus._protocol.records import Cursor, cursor_on
from cython.cimports.odsbus._protocol.values.attributes import AttributeStore
from cython.cimports.odsbus._protocol.values.copies import copied_value

from odsbus._client.core.objects.standby_versions import read_for_member
from odsbus._client.core.objects.view import View, ViewEntry
from odsbus._errors import DecodeError
from odsbus._events import Changed, Gap, Message, attach
from odsbus._protocol import frames, kinds
from odsbus._protocol.values.decode import decode

_SET = cython.declare(cython.int, kinds.SET)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_CREATE = cython.declare(cython.int, kinds.CREATE)
_STATE = cython.declare(cython.int, kinds.STATE)
_STATUS = cython.declare(cython.int, kinds.STATUS)
_DELETE = cython.declare(cython.int, kinds.DELETE)
# The daemon measures the reader's rate by its credits. A quick reader sends fewer, but never
# leaves so much unreported that it would seem to be behind.
_CREDIT_STEP = cython.declare(cython.Py_ssize_t, 128)
_CREDIT_RECORDS = cython.declare(cython.Py_ssize_t, frames.UNCREDITED_RECORDS - _CREDIT_STEP)
_CREDIT_S = cython.declare(cython.double, 0.01)
_CREDIT_BYTES = cython.declare(cython.Py_ssize_t, 128 * 1024)
_HEADER_BYTES = cython.declare(cython.Py_ssize_t, frames.EVENTS_HEADER.size)
_MAX_OUTAGES = 64  # Each can leave one window of unread records behind.
DAEMON_LOST = "the daemon was lost"
_TOO_SLOW = "this watch fell too far behind"

# The commonest events are filled in through their slots: a frozen dataclass's own __init__ would
# cost more than all the decoding.
_MESSAGE = cython.declare(type, Message)
_MESSAGE_SLOTS = cython.declare(tuple, tuple([vars(Message)[name] for name in Message.__slots__]))
_CHANGED = cython.declare(type, Changed)
_CHANGED_SLOTS = cython.declare(tuple, tuple([vars(Changed)[name] for name in Changed.__slots__]))


@cython.cfunc
@cython.inline
def _fill(event: object, slot: object, value: object) -> cython.int:
    return Py_TYPE(slot).tp_descr_set(slot, event, value)  # type: ignore[no-any-return]


@cython.cclass
class Inbox:
    """A subscription's. The daemon sends at most a window beyond what `credit` has reported."""

    spec = cython.declare(dict, visibility="readonly")
    channel = cython.declare(object, visibility="public")  # 0 while it is not open at the daemon.
    ended = cython.declare(object, visibility="public")  # The error that reading it now raises.
    on_ready = cython.declare(object, visibility="public")
    # From a gap for slowness to the next Synced.
    awaits_present = cython.declare(cython.bint, visibility="readonly")
    keeps_types = cython.declare(cython.bint, visibility="public")
    _core: Any
    _clock: Callable[[], float]
    _credited_at: cython.double
    _at_credit_step: cython.bint
    _chunks: Any  # Channel, time and frame; None where the daemon was lost.
    _outages: cython.int
    _parting: Any  # The error that it ends with, once its last events are read.
    _cursor: Cursor | None
    _chunk_channel: object
    _chunk_time: cython.double
    _read_records: cython.Py_ssize_t
    _read_bytes: cython.Py_ssize_t
    _publisher: bytes
    _publisher_text: str

    def __init__(self, core: Any, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.channel = 0
        self.ended = self.on_ready = None
        self.keeps_types = core.keeps_types or "group" in spec  # A member publishes them again.
        self._core = core
        self._clock = core.clock
        self._chunks = deque()
        self._publisher, self._publisher_text = b"", ""

    def has_input(self) -> bool:
        return self._cursor is not None or len(self._chunks) > 0 or self._parting is not None

    def handle_chunk(self, sent_at: float, body: bytes) -> None:
        self._chunks.append((self.channel, sent_at, body))
        if self.on_ready is not None:
            self.on_ready()

    def handle_lost(self) -> None:
        self.channel = 0
        if self._outages >= _MAX_OUTAGES:
            self._discard()
        if not self._chunks or self._chunks[-1] is not None:
            self._chunks.append(None)
            self._outages += 1
        if self.on_ready is not None:
            self.on_ready()

    def part(self, error: Exception) -> None:
        """End after a gap. A callback hears of no error, and must not just fall silent."""
        self._discard()
        self._parting = error
        self.handle_lost()

    def end(self, error: Exception) -> None:
        self.ended, self._parting = error, None
        self._discard()

    def pop(self) -> Any:
        """The next event, or None if there is none yet."""
        return self._pop()

    @cython.cfunc
    @cython.final
    def _pop(self) -> Any:
        while True:
            if self._at_credit_step:  # Not earlier, or the event before would have waited for it.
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
                if self._parting is not None:
                    self.end(self._parting)
                return None
            chunk = self._chunks.popleft()
            if chunk is None:
                self._outages -= 1
                return self._daemon_lost() if self._parting is None else self._last_gap()
            self._start(chunk)

    @cython.cfunc
    def _start(self, chunk: tuple[Any, ...]) -> cython.int:
        channel, self._chunk_time, body = chunk
        self._cursor = cursor_on(body, _HEADER_BYTES)
        self._cursor.flatten(not self.keeps_types)
        if channel != self._chunk_channel:
            self._chunk_channel, self._read_records, self._read_bytes = channel, 0, 0
        self._read_bytes += len(body)
        if self._read_bytes >= _CREDIT_BYTES:
            self._credit_if_due()
        return 0

    @cython.cfunc
    def _credit_if_due(self) -> cython.int:
        now: cython.double = self._clock()
        much: cython.bint = (
            self._read_records >= _CREDIT_RECORDS or self._read_bytes >= _CREDIT_BYTES
        )
        if much or now - self._credited_at >= _CREDIT_S:
            if self._chunk_channel == self.channel:
                self._core.credit(self.channel, self._read_records, self._read_bytes)
            self._credited_at = now
            self._read_records = self._read_bytes = 0
        return 0

    @cython.cfunc
    def _discard(self) -> cython.int:
        self._chunks.clear()
        self._cursor = None
        self._outages = 0
        return 0

    @cython.cfunc
    def _daemon_lost(self) -> object:
        return Gap(DAEMON_LOST)

    @cython.cfunc
    def _last_gap(self) -> object:
        return Gap(str(self._parting))

    @cython.cfunc
    def _undecodable(self, reason: str) -> object:
        return Gap(reason)

    @cython.cfunc
    def _read(self, record: Cursor) -> object:
        if record.kind > _DELETE:
            return Gap(str(record.value())) if record.kind == kinds.GAP else None
        return self._message(record, None, False)

    @cython.cfunc
    @cython.final
    def _message(self, record: Cursor, ack: Any, redelivered: cython.bint) -> object:
        if record.publisher is not self._publisher:
            self._publisher = record.publisher
            self._publisher_text = record.publisher.decode(errors="replace")
        headers = record.context(kinds.HEADERS_CONTEXT) if record.contexts_size else None
        message = _MESSAGE.__new__(_MESSAGE)
        _fill(message, _MESSAGE_SLOTS[0], record.subject_text())
        _fill(message, _MESSAGE_SLOTS[1], record.value())
        _fill(message, _MESSAGE_SLOTS[2], self._publisher_text)
        _fill(
            message,
            _MESSAGE_SLOTS[3],
            {} if headers is None else decode(headers, False, not self.keeps_types),
        )
        if record.contexts_size and (given := record.context(kinds.ID_CONTEXT)) is not None:
            attach(message, (ack, given.decode(errors="replace"), redelivered))
        return message


@cython.cclass
class PlainInbox(Inbox):
    """The base of the inboxes that are not compiled."""

    def read(self, record: Cursor, sent_at: float) -> object:
        raise NotImplementedError

    def message(self, record: Cursor, ack: Any = None, redelivered: bool = False) -> Any:
        return self._message(record, ack, redelivered)

    def discard(self) -> None:
        self._discard()

    @cython.cfunc
    def _read(self, record: Cursor) -> object:
        return self.read(record, self._chunk_time)


@cython.final
@cython.cclass
class WatchInbox(Inbox):
    """A watch's. After a break it opens anew with what it shows, and so gets the difference.

    What it shows is as fresh as the last report that came before its oldest unread change. Frames
    that only add objects do not count: however long they wait, they outdate nothing.
    """

    view = cython.declare(object, visibility="readonly")
    # Closed at the daemon, and not to be opened again until the application has reached the break.
    broken = cython.declare(cython.bint, visibility="readonly")
    # While the daemon holds events back for lack of credit: the last report before those.
    held_report = cython.declare(FreshnessReport, visibility="public")
    _shown: dict[str, ViewEntry]
    _owed: Any
    _overdue: dict[int, int]
    _max_age_s: cython.double
    _keeps_lease: cython.bint  # Its `max_age` is the default.
    _interrupted: cython.bint
    _was_doubted: cython.bint  # It has been read as out of date, and no event has said so.
    _has_whole_keys: cython.bint
    _is_member: cython.bint
    _handed_over_on: object  # A channel.
    # For each unread frame: the report before it, and its time. All additions come first.
    _additions: Any
    _changes: Any
    _added_tags: set[str]
    _is_in_frame: cython.bint

    def __init__(self, core: Any, spec: dict[str, Any], max_age_s: float) -> None:
        Inbox.__init__(self, core, spec)
        self.view = View()
        self._shown = self.view.shown
        self._owed = self.view.owed
        self._overdue = self.view.overdue
        self._max_age_s = max_age_s
        self._keeps_lease = spec["max_age"] == "lease"
        self._is_member = "group" in spec
        self._has_whole_keys = "keeps" in spec
        self._additions, self._changes, self._added_tags = deque(), deque(), set()

    def has_input(self) -> bool:
        return len(self._owed) > 0 or Inbox.has_input(self)

    def handle_chunk(self, sent_at: float, body: bytes) -> None:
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
        """Owe the events that the reports now call for. Returns whether there are any."""
        self._review(self._clock())
        self._owe_synced_if_doubted()
        if self._owed and self.on_ready is not None:
            self.on_ready()
        return len(self._owed) > 0

    def pop(self) -> Any:
        if self._interrupted and self.ended is None:
            self._interrupted = False
            return self._reopen("reading an event was interrupted")
        self._interrupted = True  # It stays set if Ctrl-C strikes with an event half applied.
        event = self._next_event()
        self._interrupted = False
        return event

    def end(self, error: Exception) -> None:
        Inbox.end(self, error)
        self.view.end()

    def give_up_waiting(self) -> bool:
        """What it shows is old, and if nothing newer has come it must say so."""
        if not self.awaits_present or self._chunk_channel == self.channel or self.has_input():
            return False
        self.view.owe_staleness(kinds.TOO_SLOW)
        if self.on_ready is not None:
            self.on_ready()
        return True

    # Any thread may call these, without a lock. Ask before reading what they vouch for.

    def staleness_test(self) -> Callable[[ViewEntry], bool]:
        report: FreshnessReport = self._in_effect()
        now: cython.double = self._clock()
        has_expired: cython.bint = now >= report.expires_at
        self._was_doubted |= has_expired
        confirmed_after = self.view.broken_at
        return lambda shown: (
            has_expired
            or shown.stale
            or shown.confirmed <= confirmed_after
            or not report.vouches_for_owner(shown.claim, now)
        )

    def report_in_effect(self) -> FreshnessReport:
        """The one that vouches for all that has been handed out."""
        return self._in_effect()

    def is_synced(self) -> bool:
        report: FreshnessReport = self._additions[0][0] if self._additions else self._in_effect()
        if not (self.view.synced and self.view.is_complete):
            return False
        is_fresh = report.vouches_for_domain(self.spec["domain"], self._clock())
        self._was_doubted |= not is_fresh
        return is_fresh

    @cython.cfunc
    def _latest(self) -> FreshnessReport:
        latest: FreshnessReport = (
            self._core.report if self.held_report is None else self.held_report
        )
        return latest

    @cython.cfunc
    def _in_effect(self) -> FreshnessReport:
        report: FreshnessReport = self._changes[0][0] if self._changes else self._latest()
        return report

    @cython.cfunc
    def _only_adds(self, body: bytes) -> cython.bint:
        record: Cursor = cursor_on(body, _HEADER_BYTES)
        try:
            while record.next():
                if record.kind in (_CREATE, _STATE):
                    tag = self._tag(record)
                    if tag in self._added_tags or self.view.is_confirmed_live(tag):
                        return False
                    self._added_tags.add(tag)
                elif record.kind != kinds.SYNCED:
                    return False
        except DecodeError:
            return False
        return True

    @cython.cfunc
    def _next_event(self) -> object:
        if self._changes or self._overdue:
            now: cython.double = self._clock()
            if self._is_too_slow(now):
                return self._reopen(_TOO_SLOW)
            self._review(now)
        while self._owed:
            if (event := self.view.pop_owed()) is not None:
                return event
        event = self._pop()
        if self._cursor is not None and self._cursor.is_on_last():
            self._cursor = None
        if self._cursor is None and self._is_in_frame:
            self._finish_frame()
        if event is None and self._owed:
            return self._next_event()
        return event

    @cython.cfunc
    def _is_too_slow(self, now: cython.double) -> cython.bint:
        if not self._changes:
            return False
        report: FreshnessReport
        sent_at: cython.double
        report, sent_at = self._changes[0]
        if sent_at == INFINITY:  # The daemon was lost here. What is before that is of no more use.
            return False
        return now - sent_at > self._max_age_s or (self._keeps_lease and now >= report.due_at)

    @cython.cfunc
    def _review(self, now: cython.double) -> cython.int:
        report: FreshnessReport = self._in_effect()
        if self._changes and not self._keeps_lease:
            # A watch that is allowed to lag gets the events that it would have got in time.
            now = self._changes[0][1]
        if (self._overdue or now >= report.first_due_at) and now < report.due_at:
            self.view.follow_overdue(report.overdue(now, self._overdue))
        return 0

    @cython.cfunc
    def _start(self, chunk: tuple[Any, ...]) -> cython.int:
        if self._is_in_frame:
            self._finish_frame()
        self._is_in_frame = True
        return Inbox._start(self, chunk)

    @cython.cfunc
    def _finish_frame(self) -> cython.int:
        self._is_in_frame = False
        (self._additions or self._changes).popleft()
        if self._added_tags and not self._additions:
            self._added_tags.clear()
        if self.awaits_present and self._chunk_channel == self.channel:  # The daemon paces it.
            self._core.credit(self.channel, self._read_records, self._read_bytes)
            self._read_records = self._read_bytes = 0
        if self._overdue or self._changes:
            self._review(self._clock())
        if self._was_doubted:
            self._owe_synced_if_doubted()
        return 0

    @cython.cfunc
    def _owe_synced_if_doubted(self) -> cython.int:
        """A display that drew it as out of date needs an event to draw it again."""
        if self._was_doubted and not (self._additions or self._changes or self._owed):
            report: FreshnessReport = self._latest()
            if report.vouches_for_domain(self.spec["domain"], self._clock()):
                self._was_doubted = False
                self.view.owe_synced()
        return 0

    @cython.cfunc
    def _discard(self) -> cython.int:
        self.view.break_off()  # First, since the unread frames are what shows it to be old.
        self._additions.clear()
        self._changes.clear()
        self._added_tags.clear()
        self._is_in_frame, self.held_report = False, None
        return Inbox._discard(self)

    @cython.cfunc
    def _daemon_lost(self) -> object:
        self.view.owe_staleness(kinds.DAEMON_LOST)
        return self._reopen(DAEMON_LOST)

    @cython.cfunc
    def _last_gap(self) -> object:
        self.view.owe_stale("watch refused")
        self._discard()
        self.awaits_present = False
        return Gap(str(self._parting))

    @cython.cfunc
    def _undecodable(self, reason: str) -> object:
        return self._reopen(reason)

    @cython.cfunc
    def _reopen(self, reason: str) -> object:
        if self._outages:
            self.view.owe_staleness(kinds.DAEMON_LOST)
        elif self.awaits_present and reason == _TOO_SLOW:  # Too slow even for the present.
            self.view.owe_staleness(kinds.TOO_SLOW)
        self.awaits_present = reason == _TOO_SLOW
        self._discard()
        self.broken = False
        self._core.reopen(self, reason == _TOO_SLOW)
        return Gap(reason)

    @cython.cfunc
    def _tag(self, record: Cursor) -> str:
        return record.key().decode(errors="replace") if self._has_whole_keys else record.tag()

    @cython.cfunc
    def _read(self, record: Cursor) -> object:
        kind: cython.int = record.kind
        if kind in (_SET, _UPDATE):
            return self._read_change(record)
        if kind in (_CREATE, _STATE, _STATUS):
            claim = record.context(kinds.CLAIM_CONTEXT)
            if claim is None or len(claim) < kinds.CLAIM_BYTES:
                raise DecodeError("a record lacks its claim")
            if kind == _STATUS:
                return self.view.apply_status(self._tag(record), claim)
            self._review(self._clock())
            tag = self._tag(record)
            event = self.view.apply_state(tag, claim, record.attributes())
            if self._is_member and self._shown[tag].claim is claim:
                self._shown[tag].history = record.history()
            return event
        if kind == kinds.SYNCED:
            self.awaits_present = self._was_doubted = False
            if self.spec.get("keeps") and self._handed_over_on != self.channel:
                self._handed_over_on = self.channel
                self._core.hand_over(self)
            return self.view.apply_synced(record.value(), record.subject() == kinds.COMPLETE)
        if kind in (kinds.ROLE, kinds.UNMERGED):
            return read_for_member(record) if self._is_member else None
        if kind != kinds.GAP:
            return None
        if record.subject() == kinds.REOPEN:
            return self._reopen(str(record.value()))
        self.view.synced = False
        return Gap(str(record.value()))

    @cython.cfunc
    def _read_change(self, record: Cursor) -> object:
        tag = self._tag(record)
        shown: AttributeStore | None = self._shown.get(tag)
        if shown is None:
            return None
        if record.kind == _SET:
            value = record.value()
            attributes = {record.attribute(): value}
            if not shown.replace(record):
                shown.put(record, copied_value(value))
        else:
            attributes = record.attributes()
            shown._settled().update(copied_value(attributes))
        if self._overdue:
            self.view.note_change(tag, attributes)
        event = _CHANGED.__new__(_CHANGED)
        _fill(event, _CHANGED_SLOTS[0], tag)
        _fill(event, _CHANGED_SLOTS[1], attributes)
        if record.contexts_size:
            if self._is_member:
                self._shown[tag].history = record.history()
            attach(event, (self._core.calls.confirmation(record), None, False))
        return event
