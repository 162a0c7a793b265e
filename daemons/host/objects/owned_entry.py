"""One object at its owner's host. It is kept current, so that snapshots can be served from it."""

from collections.abc import Callable
from typing import Any

import cython

from odsbus._protocol import kinds
from odsbus._protocol.records import Cursor
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus._protocol.version_vectors import written
from odsbus.daemons.host.clients.connection import Connection

ATTRIBUTE_BYTES = 128  # Python's overhead for an attribute. A smaller value needs no counting.
_ATTRIBUTE_BYTES = cython.declare(cython.Py_ssize_t, ATTRIBUTE_BYTES)
_SET = cython.declare(cython.int, kinds.SET)


class Owner:
    """One connection's objects. They outlast it, stale."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.status: int = kinds.LIVE
        self.keys: dict[bytes, None] = {}
        self.has_group_batches = False


class OwnedEntry(AttributeStore):
    """An object's attributes, and who may write them."""

    def __init__(
        self, key: bytes, epoch: int, owner: Owner, attributes: dict[str, Any], stamp: bytes | None
    ) -> None:
        AttributeStore.__init__(self, attributes, stamp)
        self.key = key
        self.epoch = epoch
        self.owner = owner
        self.writer: Any = owner.connection  # None once another claim has won.
        self.marked: cython.int = kinds.LIVE  # Or the status that its owner has given it.
        self.reason = ""  # Why its owner has marked it.
        self.interval_s = 0.0  # It is overdue if it is not written for this long.
        self.written_at: cython.double = 0.0
        self.is_timed: cython.bint = False  # `OverdueObjects` has it.
        self.history = b""
        self.size = 0  # What its user is charged.
        self.grown = 0  # It may be larger by this much since it was measured.

    @property
    def status(self) -> int:
        if self.writer is None:
            return kinds.SUPERSEDED
        return self.owner.status or self.marked

    @property
    def history(self) -> bytes:
        return written(self._history, self._writes) if self._writes else self._history

    @history.setter
    def history(self, history: bytes) -> None:
        self._history, self._writes = history, 0

    def apply(self, record: Cursor, make_room: Callable[..., bool]) -> cython.bint:
        """Take in a SET or an UPDATE. Returns false if there is no room for the object to grow."""
        grows: cython.bint = record.data_size > _ATTRIBUTE_BYTES
        if record.kind == _SET and not grows:
            value = record.value()
            if self.replace(record):
                return True
            if record.attribute() in self._decoded:
                self.put(record, value)
                return True
        attributes: dict[str, Any] = self.all_decoded()
        changes: dict[str, Any] = record.attributes()
        for name in changes:
            grows = grows or name not in attributes
        if grows and not make_room(self, changes, record.data_size):
            return False
        self.merge(record, changes)
        return True
