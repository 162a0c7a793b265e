"""Puts clients' records in this host's stream, and applies changes to the owned objects."""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.string import memcmp
from cython.cimports.odsbus._protocol.records import cursor_on
from cython.cimports.odsbus._protocol.subjects import problem_to_publish
from cython.cimports.odsbus.daemons.host.objects.owned_entry import OwnedEntry

from odsbus._errors import DecodeError
from odsbus._protocol import kinds, record_contexts, subjects
from odsbus._protocol.losses import subjects_context
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.records import Batch, Cursor, claim_context, stamp_context
from odsbus.daemons.host.clients.access_check import check_contexts
from odsbus.daemons.host.clients.channel import Backlogs
from odsbus.daemons.host.clients.connection import WINDOW_BYTES, Connection
from odsbus.daemons.host.forwarding.client_batch import ClientBatch
from odsbus.daemons.host.objects.overdue_objects import OverdueObjects
from odsbus.daemons.host.objects.owners import Owners, mark_of
from odsbus.daemons.host.objects.restoration import Restoration
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions
from odsbus.daemons.host.stream import BATCH_BYTES
from odsbus.daemons.host.subsystem_base import SharedServices
from odsbus.daemons.host.subsystem_callbacks import Callbacks

_BYTES_PER_TURN = cython.declare(cython.Py_ssize_t, 128 * 1024)
_BATCH_BYTES = cython.declare(cython.Py_ssize_t, BATCH_BYTES)
_WINDOW_BYTES = cython.declare(cython.Py_ssize_t, WINDOW_BYTES)
_RARE_RECORD_BYTES = 1024  # What a record other than a message or a change costs of the budget.
_MAX_FLUSHES = 65536
_MESSAGE = cython.declare(cython.int, kinds.MESSAGE)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_MARKED = cython.declare(cython.int, kinds.MARKED)
_CLIENT_SUBJECTS = cython.declare(cython.Py_ssize_t, 4096)


class ClientForwarder:
    """Takes one frame from each client in turn, under flow control, and replies to flushes."""

    def __init__(
        self,
        shared: SharedServices,
        owners: Owners,
        restoration: Restoration,
        unmerged: UnmergedVersions,
        overdue: OverdueObjects,
        backlogs: Backlogs,
    ) -> None:
        self.waiting: dict[Connection, None] = {}
        self.flushing: dict[Connection, None] = {}
        self.restoring: dict[Connection, None] = {}
        self.messages = 0
        self.granting = True  # Whether clients get room for more.
        self._clock, self._engine, self._stream = shared.clock, shared.engine, shared.stream
        self._owners = owners
        self._restoration = restoration
        self._unmerged = unmerged
        self._overdue = overdue
        self._batch = ClientBatch(shared.stream, owners)
        self._backlogs = backlogs
        self._floor_messages_per_s = shared.settings.floor_messages_per_s
        self._make_room = owners.make_room
        # By kind, for the records that other subsystems take in.
        self.handlers: dict[int, Callable[[Connection, Cursor], None]] = {}
        self.protocol_violated = Callbacks[Connection, str]()  # The client must be disconnected.
        self.purged = Callbacks[Connection, str]()  # With the pattern.
        self._floor_at = 0.0
        self._budget = 0
        self._flush_numbers: list[int] = []

    def receive(self, connection: Connection, records: bytes, now: float) -> None:
        if connection.received - connection.taken >= _WINDOW_BYTES or not connection.welcomed:
            raise DecodeError("it sent data that the daemon had given no room for")
        connection.received += len(records)
        connection.inbox.append((records, now))
        self.waiting[connection] = None

    def handle_closed(self, connection: Connection, discard: bool) -> None:
        """A closed client's records still go out, unless discarded. Then its objects turn stale."""
        self.flushing.pop(connection, None)
        if discard:
            connection.inbox.clear()
        if not connection.inbox:
            self.waiting.pop(connection, None)
            self.restoring.pop(connection, None)
            connection.user.connections.pop(connection, None)
            self._owners.set_status(connection, kinds.OWNER_GONE)
            is_cut_short = connection.final_end not in (None, connection.taken)
            if connection.has_sent_messages and is_cut_short:
                connection.final_end = None
                what = "ended without closing: its last messages may be missing"
                self._report_loss(connection, what)

    def _report_loss(self, connection: Connection, what: str) -> None:
        """Under rules, only those who could get the client's messages are given a gap."""
        text, access_check = f"{connection.name} {what}", connection.access_check
        if access_check is None:
            self._stream.add(kinds.LOSS, text)
        elif patterns := access_check.grant.message_patterns:
            self._stream.add_record(kinds.LOSS, b"", text, subjects_context(patterns))

    def _report_loss_on(self, connection: Connection, subject: bytes) -> None:
        """A client that passes on messages from elsewhere has missed some."""
        subjects.check_publishable_bytes(subject)
        access_check = connection.access_check
        if access_check is None or access_check.publishable.covers(subject):
            text = f"{connection.name} may have lost messages on {subject.decode()}"
            self._stream.add_record(kinds.LOSS, b"", text, subjects_context([subject]))

    def poll_deadline(self) -> float:
        if not self.waiting or self._engine.sender.backed_up:
            return INFINITY
        return self._floor_at if self._backlogs.throttling else 0.0

    def run(self, now: float, sharing: cython.bint) -> None:
        """Forward up to a turn's budget, or only one frame while snapshots are `sharing` the
        network."""
        self._budget = 1 if sharing else _BYTES_PER_TURN
        while self.waiting and self._budget > 0:
            if self._backlogs.throttling and now < self._floor_at:
                return
            connection: Connection = next(iter(self.waiting))
            del self.waiting[connection]
            count = self._take_frame(connection, now)
            self.messages += count
            connection.published += count
            self._floor_at = now + count / self._floor_messages_per_s
            if connection.inbox:
                self.waiting[connection] = None
            elif connection.closed:
                self.handle_closed(connection, discard=False)
            if self._stream.batch.size >= _BATCH_BYTES:
                self._stream.send()

    def reply_to_flushes(self) -> None:
        acknowledged = self._engine.acknowledged()
        for connection in list(self.flushing):
            flushes = connection.flushes
            while flushes and flushes[0][1] <= acknowledged:
                number, _, taken = flushes.popleft()
                if taken > connection.safe:
                    connection.safe = taken
                    connection.ping(self._clock.now)
                connection.reply(number)
            if not flushes:
                del self.flushing[connection]

    def update_safe(self, connection: Connection, acknowledged: int) -> None:
        """Call with nothing unsent in the stream."""
        if connection.checkpoint and connection.checkpoint[1] <= acknowledged:
            connection.safe = max(connection.safe, connection.checkpoint[0])
            connection.checkpoint = None
        if self._engine.sender.queued_end <= acknowledged:
            connection.safe = connection.taken
        elif connection.checkpoint is None and connection.taken > connection.safe:
            connection.checkpoint = (connection.taken, self._engine.sender.queued_end)

    def _take_frame(self, connection: Connection, now: float) -> cython.Py_ssize_t:
        records, _ = connection.inbox.popleft()
        connection.taken += len(records)
        self._budget -= len(records)
        try:
            count = self._admit(connection, records, now)
            if self._stream.batch.atomic_depth:
                raise DecodeError("a batch does not end in its frame")
        except ValueError as error:  # Also a value that it could read but not write.
            self._batch.end(connection, is_whole=False)
            connection.inbox.clear()
            self._flush_numbers.clear()
            self.protocol_violated.emit(connection, str(error))
            return 0
        if self._flush_numbers:
            self._start_flushes(connection, now)
        if self.granting and connection.taken - connection.taken_told >= _WINDOW_BYTES // 4:
            connection.ping(now)
        return count

    def _admit(self, connection: Connection, records: bytes, now: float) -> cython.Py_ssize_t:
        """Put a client's records in this host's stream. Returns how many there were."""
        out: Batch = self._stream.batch
        table: dict[bytes, Any] = self._owners.table
        publisher: bytes = connection.publisher
        access_check: Any = connection.access_check
        record: Cursor = cursor_on(records, 0)
        count: cython.Py_ssize_t = 0
        while record.next():
            count += 1
            record.publisher = publisher
            if access_check is not None and not record.is_plain():
                check_contexts(record)
            if record.kind == _MESSAGE:
                if problem_to_publish(record._subject, record._subject_size) is not None:
                    subjects.check_publishable_bytes(record.subject())  # It raises, and names it.
                if access_check is None or _is_permitted(connection, record.subject()):
                    out.copy(record)
                    connection.has_sent_messages = True
                    connection.subjects.add(record._subject, record._subject_size)
            elif _MESSAGE < record.kind <= _UPDATE:
                entry: OwnedEntry | None = table.get(record.key())
                # A client that has lost the object has been told so.
                if entry is None or entry.writer is not connection:
                    continue
                if access_check is not None:
                    _check_is_change(record.subject())
                if out.atomic_depth:
                    self._batch.add(entry)
                if not entry.apply(record, self._make_room):
                    continue
                keeps_status: cython.bint = record.keeps_status()
                if not keeps_status:
                    entry.written_at = now
                    # Watches confirm a change only if the object is live, so announce that first.
                    if entry.marked == _MARKED and record.context(kinds.REQUEST_CONTEXT):
                        self._mark(entry, kinds.LIVE, "")
                out.copy(record)
                entry._writes += 1
                if entry.marked == _MARKED and not keeps_status:
                    self._mark(entry, kinds.LIVE, "")
            else:
                self._handle(connection, record)
        return count

    def _start_flushes(self, connection: Connection, now: float) -> None:
        numbers, self._flush_numbers = self._flush_numbers, []
        self._stream.send()
        if not connection.closed:
            end = self._engine.request_acks(now)
            connection.flushes.extend((number, end, connection.taken) for number in numbers)
            self.flushing[connection] = None

    def _handle(self, connection: Connection, record: Cursor) -> None:
        kind, owners = record.kind, self._owners
        self._budget -= _RARE_RECORD_BYTES
        if connection.access_check and not connection.access_check.passes(record):
            self._batch.is_refused |= kind != kinds.STATE
            return
        if handler := self.handlers.get(kind):
            handler(connection, record)
        elif kind == kinds.CREATE:
            self._create(connection, record)
        elif kind == kinds.STATE:
            self._restoration.restore(connection, key := _checked_key(record), record)
            if (entry := owners.table.get(key)) and entry.writer is connection:
                self._start_timer(entry, record)
        elif kind == kinds.ATOMIC_BEGIN:
            self._batch.begin()
        elif kind == kinds.ATOMIC_END:
            self._batch.end(connection, is_whole=True)
        elif kind in (kinds.DELETE, kinds.STATUS):
            entry = owners.table.get(record.key())
            entry = entry if entry and entry.writer is connection else None
            if kind == kinds.DELETE and record.contexts_size:
                self._restoration.restore_deletion(connection, _checked_key(record), record.claim())
            elif entry and kind == kinds.STATUS:
                claim = record.claim() if record.contexts_size else kinds.Claim(status=kinds.MARKED)
                self._mark(entry, mark_of(claim), claim.reason)
            elif entry:
                claim = owners.replace_with_tombstone(entry, kinds.DELETED)
                self._forward(record, subjects.modify_prefix(entry.key) + b"delete", None, claim)
        elif kind == kinds.UNMERGED:
            claim = record.claim()._replace(status=kinds.CONFLICT)
            # A version is kept under the claim that beat it, which is unknown here. So it gets the
            # lowest claim above the client's own: the same epoch, and the next host id.
            host = self._engine.identity.host + 1
            claim = claim._replace(epoch=owners.bounded_epoch(claim.epoch), host=host)
            claim = claim._replace(owner=connection.name)
            key, attributes = _checked_key(record), record.attributes()
            version = self._unmerged.keep(key, claim, attributes, claim, record.stamp())
            version.add_writer(connection)
        elif kind == kinds.RESTORED:
            self._restoration.finish_restoring(connection)
            self.restoring.pop(connection, None)
        elif kind == kinds.LOSS and record.subject():
            self._report_loss_on(connection, record.subject())
        elif kind == kinds.LOSS:
            self._report_loss(connection, "lost its daemon with messages in flight")
        elif kind == kinds.PURGE:
            pattern = checked_pattern(record.value())
            owners.purge(pattern)  # At once, or it would take what the client creates next.
            self._stream.batch.add(kind, b"", pattern.decode(), b"", record.publisher)
            self.purged.emit(connection, pattern.decode())
        elif kind == kinds.FLUSH:
            number = record.value()
            if type(number) is not int or number >> 63:
                raise DecodeError("a flush has no number, or one that is out of range")
            if record.subject() == kinds.TAKEN_ONLY:
                connection.reply(number)
            elif len(connection.flushes) < _MAX_FLUSHES:
                self._flush_numbers.append(number)
            else:
                connection.reply_error(number, "too many flushes are waiting")
        else:
            raise DecodeError(f"records of kind {kind} are not known here: upgrade the daemon")

    def _create(self, connection: Connection, record: Cursor) -> None:
        has_claim = record.context(kinds.CLAIM_CONTEXT) is not None
        wanted, key = record.claim() if has_claim else kinds.Claim(), _checked_key(record)
        entry = self._owners.create(connection, key, wanted, record)
        if entry is None:
            self._batch.is_refused = True
            return
        if self._stream.batch.atomic_depth:
            self._batch.add(entry)
        self._start_timer(entry, record)
        claim = self._owners.claim(entry)
        self._forward(record, subjects.create_subject(key), entry.attributes, claim)

    def _start_timer(self, entry: Any, record: Cursor) -> None:
        """A client that restores or takes over an object says how much of its interval is left."""
        if entry.interval_s:
            left_s = record_contexts.read_seconds(record, kinds.EXPIRY_CONTEXT)
            is_known = left_s is not None and left_s < entry.interval_s
            entry.written_at = self._clock.now - (entry.interval_s - left_s if is_known else 0.0)
            self._overdue.start_timer(entry)

    def _mark(self, entry: Any, status: int, reason: str) -> None:
        self._owners.mark(entry, status, reason)
        self._overdue.start_timer(entry)

    def _forward(self, record: Cursor, subject: bytes, value: object, claim: kinds.Claim) -> None:
        contexts = stamp_context(record.stamp()) + claim_context(claim)
        self._stream.batch.add(record.kind, subject, value, contexts, record.publisher)


def _checked_key(record: Cursor) -> bytes:
    try:
        domain, _, tag = record.key().decode().partition(".")
        return subjects.object_key(domain, tag)
    except ValueError as error:
        raise DecodeError(str(error)) from None


@cython.cfunc
def _check_is_change(subject: bytes) -> cython.int:
    """The key ignores the subject's first and third tokens, but subscriptions match those too."""
    start: cython.p_char = subject
    verb: cython.Py_ssize_t = 4
    while start[verb] != ord("."):  # The subject has this dot, or it would have had no key.
        verb += 1
    if memcmp(start, b"ODS.", 4) or memcmp(start + verb, b".modify.", 8):
        raise DecodeError("a change has a subject that is not its object's")
    return 0


@cython.cfunc
def _is_permitted(connection: Any, subject: bytes) -> cython.bint:
    permitted: set[bytes] = connection.permitted
    if subject not in permitted:
        if not connection.access_check.publishable.covers(subject):
            connection.access_check.drop(subject)
            return False
        if len(permitted) >= _CLIENT_SUBJECTS:
            permitted.clear()
        permitted.add(subject)
    return True
