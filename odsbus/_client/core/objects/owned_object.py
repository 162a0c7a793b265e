"""The objects that a client owns, kept by value so that a restarted daemon can be given them."""

from collections.abc import Mapping
from typing import Any

import cython
from cython.cimports.odsbus._client.core.outbox import Outbox
from cython.cimports.odsbus._protocol.values.encode import is_scalar

from odsbus._errors import NotOwner, Refused
from odsbus._protocol import kinds
from odsbus._protocol.records import claim_context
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
_CACHED_NAMES = 65536
_MAX_SUBJECT = cython.declare(cython.Py_ssize_t, MAX_SUBJECT_BYTES)
_MAX_BYTES = cython.declare(cython.Py_ssize_t, MAX_VALUE_BYTES // 2)
_ATTRIBUTE_BYTES = cython.declare(cython.Py_ssize_t, 512)  # Its name and framing, at most.
_SET = cython.declare(cython.int, kinds.SET)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)

_MARKED = cython.declare(cython.int, kinds.MARKED)
_checked = cython.declare(dict, {})


class OwnedState(AttributeStore):
    """One owned object: checks each write, queues its record, and keeps the current values."""

    def __init__(
        self,
        outbox: Outbox,
        key: bytes,
        attributes: object,
        status: int = kinds.LIVE,
        history: bytes = b"",
    ) -> None:
        """Queues the creation."""
        self.key = key
        self.tag = key.partition(b".")[2].decode()
        self.ended: str | None = None  # Why it can no longer be written.
        self.denied = False  # By a rule or a limit.
        self.unanswered = 0  # Creations that the daemon has yet to give an epoch.
        self.before_write: Any = None  # For an object of a standby group. It may raise.
        self._outbox = outbox
        self._prefix = modify_prefix(key)
        self.create(attributes, status, history)

    @property
    def history(self) -> bytes:
        return written(self._history, self._writes)

    def create(self, attributes: object, status: int, history: bytes) -> None:
        """Queue a creation, which replaces all attributes and gets a new epoch."""
        copy = self._copied(attributes)
        claim = kinds.Claim(status=status, history=history)
        contexts = claim_context(claim) if status or history else b""
        # At least the size of all attributes together.
        self._size_bound = self._outbox.add(kinds.CREATE, create_subject(self.key), copy, contexts)
        AttributeStore.__init__(self, copy)
        self.epoch = 0  # Until a daemon has given it one.
        self.status, self._history, self._writes = status, history, 0

    def set(self, name: Any, value: object) -> None:
        """Queue a SET record, and keep the value. While the daemon is away, only keep the value.

        The driver writes the record at once or, in a burst, within about a millisecond. It arrives
        at `handle_bytes` in daemons/host/local_protocol/server.py.
        """
        self._check_owner()
        change = self._outbox.encoded(_SET, self._prefix + self._checked_name(name), value)
        size: cython.Py_ssize_t = _ATTRIBUTE_BYTES + len(change._type) + change.data_size
        if self._size_bound + size > _MAX_BYTES:
            self._check_size({name: value})
        self._outbox.add_change(change)
        self._size_bound += size
        if not self.replace(change):  # In place, if the old value is stored encoded.
            self.put(change, value if is_scalar(value) else change.value())
        self._count_write()

    def update(self, attributes: object, contexts: bytes = b"") -> None:
        self._check_owner()
        changes = self._copied(attributes)
        if self._size_bound + _size_hint(changes) > _MAX_BYTES:
            self._check_size(changes)
        self._size_bound += self._outbox.add(_UPDATE, self._prefix + b"special", changes, contexts)
        self.all_decoded().update(changes)
        self._count_write()

    def mark_stale(self) -> None:
        self._check_owner()
        if self.status != kinds.CONFLICT:
            self.mark(kinds.MARKED)

    def mark(self, status: int) -> None:
        self.status = status
        self._outbox.add(kinds.STATUS, create_subject(self.key), None, self._claim())

    def delete(self) -> None:
        if self.ended != DELETED:
            self._check_owner()
            self._outbox.add(kinds.DELETE, self._prefix + b"delete", None)
            self._writes += 1
            self.ended = DELETED

    def restore(self) -> None:
        kind = kinds.STATE if self.epoch else kinds.CREATE
        self._outbox.add(kind, create_subject(self.key), self.all_decoded(), self._claim())

    def send_for_merge(self) -> None:
        """Send the values of a lost object, whose last writes the daemon dropped, to be merged."""
        self._outbox.add(
            kinds.UNMERGED, create_subject(self.key), self.all_decoded(), self._claim()
        )

    def error(self) -> Exception:
        if self.denied:
            return Refused(f"{self.tag} can no longer be written: {self.ended}")
        return NotOwner(f"{self.tag} {self.ended}")

    def _claim(self) -> bytes:
        return claim_context(kinds.Claim(self.epoch, status=self.status, history=self.history))

    def _check_owner(self) -> None:
        if self.before_write is not None and self.ended is None:
            self.before_write(self)
        if self.ended is not None:
            raise self.error()

    def _count_write(self) -> None:
        self._writes += 1
        if self.status == _MARKED:
            self.status = 0

    def _check_size(self, changes: dict[str, Any]) -> None:
        """The whole object must stay one value, or it could be neither restored nor shown to a
        late watcher. Measuring it is costly, so that is done only when it may be near the limit."""
        try:
            self._size_bound = len(encode(self.all_decoded() | changes))
        except ValueError as error:
            raise ValueError(f"all attributes of {self.tag} are one value: {error}") from None

    def _copied(self, attributes: Any) -> dict[str, Any]:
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
