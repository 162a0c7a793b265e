"""The objects that a client owns, kept by value so that a restarted daemon can be given them."""

from collections.abc import Callable, Mapping
from random import Random
from typing import Any

import cython
from cython.cimports.odsbus._client.core.outbox import Outbox
from cython.cimports.odsbus._protocol.records import new_stamp_context
from cython.cimports.odsbus._protocol.values.encode import is_scalar

from odsbus._client.core.objects.writes import PLAIN, Creation, WriteOptions
from odsbus._errors import Conflict, NotOwner, Refused
from odsbus._protocol import kinds, stamps
from odsbus._protocol.record_contexts import seconds_context
from odsbus._protocol.records import claim_context, context, removed_context, stamp_context
from odsbus._protocol.subjects import (
    MAX_SUBJECT_BYTES,
    check_attribute,
    create_subject,
    modify_prefix,
)
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import MAX_VALUE_BYTES, encode
from odsbus._protocol.values.models import attributes_of
from odsbus._protocol.version_vectors import written

DELETED = "was deleted"
_NOT_CREATED = "has not been created: that happens when its batch ends without an error"
_CACHED_NAMES = 65536
_MAX_SUBJECT = cython.declare(cython.Py_ssize_t, MAX_SUBJECT_BYTES)
# With room for the attributes to be framed otherwise, as when there come to be more than 64.
_MAX_BYTES = cython.declare(cython.Py_ssize_t, MAX_VALUE_BYTES - 65536)
_ATTRIBUTE_BYTES = cython.declare(cython.Py_ssize_t, 512)  # Its name and framing, at most.
_SET = cython.declare(cython.int, kinds.SET)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_MARKED = cython.declare(cython.int, kinds.MARKED)
_CONFLICT = cython.declare(cython.int, kinds.CONFLICT)
_KEEPS_STATUS = context(kinds.KEEPS_STATUS_CONTEXT, b"")

_checked = cython.declare(dict, {})


class StampSource:
    """The clocks and the random numbers that a client's objects are stamped from."""

    def __init__(self, clock: Callable[[], float], now_us: Callable[[], int], rng: Random) -> None:
        self.clock = clock
        self.now_us = now_us  # The wall clock, in microseconds since 1970.
        self._rng = rng

    def first_revision(self) -> int:
        return int(self._rng.getrandbits(62)) + 1


class OwnedState(AttributeStore):
    """One owned object: checks each write, queues its record, and keeps the current values."""

    def __init__(self, outbox: Outbox, source: StampSource, key: bytes) -> None:
        """It cannot be written until `create` is called."""
        AttributeStore.__init__(self, {})
        self.key = key
        self.tag = key.partition(b".")[2].decode()
        self.ended: str | None = _NOT_CREATED  # Why it cannot be written.
        self.denied = False  # By a rule or a limit.
        self.unanswered = 0  # Creations that the daemon has yet to give an epoch.
        self.epoch = 0  # Until a daemon has given it one.
        self.member: Any = None  # For an object of a standby group.
        self.on_edit: Any = None
        self.on_written: Callable[[], None] | None = None
        self._outbox = outbox
        self._source = source
        self._prefix = modify_prefix(key)
        self._history = b""

    @property
    def history(self) -> bytes:
        return written(self._history, self._writes)

    def belongs_to(self, outbox: Outbox) -> bool:
        return self._outbox is outbox

    def create(self, creation: Creation, history: bytes) -> None:
        """Queue a creation, which replaces all attributes and gets a new epoch."""
        attributes, source = self.checked_attributes(creation.attributes), self._source
        times = stamps.pack([source.now_us()]) if creation.times is None else creation.times
        stamp = stamps.pack([source.first_revision()]) + times
        written_at = source.clock() if creation.written_at is None else creation.written_at
        claim = kinds.Claim(status=creation.status, history=history, reason=creation.reason)
        contexts = stamp_context(stamp)
        if creation.status or history or creation.interval_s:
            contexts += self._claim_contexts(claim, creation.interval_s, written_at)
        self._note_size(
            self._outbox.add(kinds.CREATE, create_subject(self.key), attributes, contexts)
        )
        self.load(attributes, stamp)
        self.epoch, self.ended, self.on_edit = 0, None, creation.on_edit
        self.status, self.reason = creation.status, creation.reason
        self._interval_s, self._written_at = creation.interval_s, written_at
        self._history, self._writes = history, 0
        self.is_batched |= self._outbox._batch.atomic_depth > 0

    def as_creation(self) -> Creation:
        """What would create it again as it is."""
        times = self.stamp()[stamps.NUMBER_BYTES :]
        timing = self._interval_s, self._written_at
        attributes = self.copy_attributes()
        return Creation(attributes, self.status, self.reason, times, *timing, self.on_edit)

    def set(self, name: Any, value: object) -> None:
        """Queue a SET record, and keep the value. While the daemon is away, only keep the value.

        The driver writes the record at once or, in a burst, within about a millisecond. It arrives
        at `handle_bytes` in daemons/host/local_protocol/server.py.
        """
        self.check_owner()
        self._settle_conflict()
        stamp = new_stamp_context(self.revision + 1, self._source.now_us())
        change = self._outbox.encoded(_SET, self._prefix + self._checked_name(name), value, stamp)
        size: cython.Py_ssize_t = _ATTRIBUTE_BYTES + len(change._type) + change.data_size
        if size > self._unmeasured_room and not self.can_replace(change):
            self._measure({name: value})
        self._outbox.add_change(change)
        if not self.replace(change):  # In place, if the old value is stored encoded.
            self._unmeasured_room -= size
            self.put(change, value if is_scalar(value) else change.value())
        self._count_write(False)

    def update(
        self, attributes: object, options: WriteOptions = PLAIN, contexts: bytes = b""
    ) -> None:
        self.check_owner()
        changes = self.checked_changes(attributes, options)
        if options is not PLAIN:
            self.check_revision(options.if_revision)
        self.check_size(changes)
        self.write(changes, options, contexts)

    # The parts of `update`, for a batch, which does all its checks before its first write.

    def check_owner(self) -> None:
        if self.member is not None and self.ended is None and self.member.ended is None:
            self.member.check_active()
        if self.ended is not None:
            raise self.error()

    def checked_changes(self, attributes: object, options: WriteOptions) -> dict[str, Any]:
        """A copy of the attributes, with None for those to remove."""
        changes = self.checked_attributes({} if attributes is None else attributes)
        for name in () if options is PLAIN else options.removed:
            if name in changes:
                raise ValueError(f"{name!r} cannot be both set and removed")
            self._checked_name(name)
            changes[name] = None
        return changes

    def check_revision(self, expected: int | None) -> None:
        if expected is not None and expected != self.revision:
            raise Conflict(f"{self.tag} has changed since that revision", self.revision)

    def check_size(self, changes: dict[str, Any]) -> None:
        if _size_hint(changes) > self._unmeasured_room:
            self._measure(changes)

    def write(self, changes: dict[str, Any], options: WriteOptions, contexts: bytes) -> None:
        self._settle_conflict()
        time: cython.longlong = self._source.now_us()
        keeps_status: cython.bint = False
        if options is not PLAIN:
            time = time if options.time_us is None else options.time_us
            keeps_status = options.keeps_status
            contexts += removed_context(options.removed) + (_KEEPS_STATUS if keeps_status else b"")
            is_new = self.status == _MARKED and options.reason not in ("", self.reason)
            if options.stale and (is_new or self.status == kinds.LIVE):
                encode(changes)  # A bad value must raise before anything has changed.
                self.mark(kinds.MARKED, options.reason)
        contexts = new_stamp_context(self.revision + 1, time) + contexts
        self._unmeasured_room -= self._outbox.add(
            _UPDATE, self._prefix + b"special", changes, contexts
        )
        self.merge_write(changes, self.revision + 1, time)
        if options is not PLAIN:
            self.remove(options.removed)
        self.is_batched |= self._outbox._batch.atomic_depth > 0
        self._count_write(keeps_status)

    def mark_stale(self, reason: str = "") -> None:
        self.check_owner()
        self._settle_conflict()
        if self.status != _CONFLICT:
            self.mark(kinds.MARKED, reason)

    def mark(self, status: int, reason: str = "") -> None:
        self.status, self.reason = status, reason
        self._outbox.add(kinds.STATUS, create_subject(self.key), None, self._claim())

    def delete(self) -> None:
        """Call `check_owner` first."""
        self._settle_conflict()
        self._outbox.add(kinds.DELETE, self._prefix + b"delete", None)
        self._writes += 1
        self.ended = DELETED

    def restore(self) -> None:
        self._send_whole(kinds.STATE if self.epoch else kinds.CREATE)

    def send_for_merge(self) -> None:
        """Send the values of a lost object, whose last writes the daemon dropped, to be merged."""
        self._send_whole(kinds.UNMERGED)

    def error(self) -> Exception:
        if self.denied:
            return Refused(f"{self.tag} can no longer be written: {self.ended}")
        return NotOwner(f"{self.tag} {self.ended}")

    def _send_whole(self, kind: int) -> None:
        contexts = stamp_context(self.stamp()) + self._claim()
        self._outbox.add(kind, create_subject(self.key), self.all_decoded(), contexts)

    def _claim(self) -> bytes:
        claim = kinds.Claim(
            self.epoch, status=self.status, history=self.history, reason=self.reason
        )
        return self._claim_contexts(claim, self._interval_s, self._written_at)

    def _claim_contexts(self, claim: Any, interval_s: float, written_at: float) -> bytes:
        """The daemon times the interval. A new one is told how much of it is left."""
        if not interval_s:
            return claim_context(claim)
        left_s = written_at + interval_s - self._source.clock()
        if left_s <= 0 and claim.status == kinds.LIVE:
            claim = claim._replace(status=kinds.MARKED, reason=kinds.OVERDUE)
        packed = claim_context(claim._replace(interval_s=interval_s))
        return packed + seconds_context(kinds.EXPIRY_CONTEXT, left_s)

    def _settle_conflict(self) -> None:
        if self.status == _CONFLICT and self.member is not None:
            self.member.settle_conflict(self)

    def _count_write(self, keeps_status: cython.bint) -> None:
        self._writes += 1
        if self.on_written is not None:
            self.on_written()
        if keeps_status:
            return
        if self.status == _MARKED:
            self.status, self.reason = 0, ""
        if self._interval_s:
            self._written_at = self._source.clock()

    def _measure(self, changes: dict[str, Any]) -> None:
        """The whole object must stay one value, or it could be neither restored nor shown to a
        late watcher. Measuring it is costly, so that is done only when it may be near the limit."""
        try:
            self._note_size(len(encode(self.all_decoded() | changes)))
        except ValueError as error:
            raise ValueError(f"all attributes of {self.tag} are one value: {error}") from None

    def _note_size(self, size: cython.Py_ssize_t) -> None:
        """Changes may add up to half of the room that is left, before the next measurement."""
        self._unmeasured_room = (_MAX_BYTES - size) // 2

    def checked_attributes(self, attributes: Any) -> dict[str, Any]:
        """A copy, as plain values."""
        if type(attributes) is not dict and not isinstance(attributes, Mapping):
            attributes = attributes_of(attributes)
        copy: dict[str, Any] = dict(attributes)
        flat: cython.bint = True
        for name, value in copy.items():
            self._checked_name(name)
            flat = flat and is_scalar(value)
        return copy if flat else decode(encode(copy))

    def _checked_name(self, name: Any) -> bytes:
        encoded: bytes | None = _checked.get(name) if type(name) is str else None
        if encoded is None:
            if type(name) is not str:
                raise TypeError(f"an attribute name must be a str, not {type(name).__name__}")
            encoded = check_attribute(name)
            if len(_checked) >= _CACHED_NAMES:
                _checked.clear()
            _checked[name] = encoded
        if len(self._prefix) + len(encoded) > _MAX_SUBJECT:
            raise ValueError(
                f"bad attribute name {name[:60]!r}: its subject would exceed {_MAX_SUBJECT} bytes"
            )
        return encoded


@cython.cfunc
def _size_hint(changes: dict[str, Any]) -> cython.Py_ssize_t:
    """At least the size of `changes`."""
    size: cython.Py_ssize_t = 0
    for value in changes.values():
        size += _ATTRIBUTE_BYTES
        if type(value) is str or type(value) is bytes:
            size += 4 * len(value)
        elif not is_scalar(value):
            size += len(encode(value))
    return size
