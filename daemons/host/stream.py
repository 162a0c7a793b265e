"""This host's one ordered stream of records, for both the network and its own clients."""

from typing import Protocol

import cython

from odsbus._protocol import kinds
from odsbus._protocol.kinds import BATCH_PREFIX, Claim
from odsbus._protocol.messages.base import WireMessage
from odsbus._protocol.records import Batch, claim_context, stamp_context
from odsbus._protocol.subjects import create_subject, modify_prefix
from odsbus.daemons.host.subsystem_callbacks import Callbacks
from odsbus.transports.pgm.engine import Engine

ABOUT_AN_OBJECT = frozenset(
    (kinds.CREATE, kinds.DELETE, kinds.STATE, kinds.STATUS, kinds.HIGHER_CLAIM)
)
ATOMIC_MARKERS = (kinds.ATOMIC_BEGIN, kinds.ATOMIC_END)
BATCH_BYTES = 28 * 1024  # A batch is ended once it is this large, but never inside an atomic run.


class RecordSink(Protocol):
    """A batch, or a channel to a client."""

    def add(self, kind: int, subject: bytes, value: object, contexts: bytes, /) -> object: ...


def add_object(
    batch: RecordSink,
    kind: int,
    key: bytes,
    claim: Claim,
    attributes: object = None,
    stamp: bytes | None = None,
) -> None:
    subject = modify_prefix(key) + b"delete" if kind == kinds.DELETE else create_subject(key)
    try:
        batch.add(kind, subject, attributes, stamp_context(stamp) + claim_context(claim))
    except ValueError:  # Another client library has sent what can be read here, but not written.
        batch.add(kind, subject, {}, claim_context(claim.having(kinds.DATA_LOST)))


class Stream:
    """Batches records, gives each batch to the engine, and loops it back to this host."""

    def __init__(self, engine: Engine) -> None:
        self.batch = Batch(BATCH_PREFIX)
        self.sent = Callbacks[bytes, int]()  # A payload, and the number after its last packet.
        self.looped_back = Callbacks[bytes]()  # A payload for this host's own clients.
        # The data path calls the handlers itself, so that it runs no interpreted code.
        self._sent, self._looped_back = self.sent.handlers, self.looped_back.handlers
        self._wrapped = 0
        self._engine = engine
        self._ended: list[tuple[bytes, int]] = []

    def add(self, kind: int, value: object) -> None:
        self.batch.add(kind, b"", value)
        self._added()

    def add_message(self, kind: int, message: WireMessage) -> None:
        self.add(kind, message.as_dict())

    def add_record(self, kind: int, subject: bytes, value: object, contexts: bytes) -> None:
        self.batch.add(kind, subject, value, contexts)
        self._added()

    def add_object(
        self,
        kind: int,
        key: bytes,
        claim: Claim,
        attributes: object = None,
        stamp: bytes | None = None,
    ) -> None:
        add_object(self.batch, kind, key, claim, attributes, stamp)
        self._added()

    def begin_atomic(self) -> None:
        self.batch.begin_atomic()

    def end_atomic(self) -> None:
        self.batch.end_atomic()
        self._added()

    def wrap(self, kind: int, records: bytes, contexts: bytes, count: int) -> None:
        """Add a record that holds `count` others."""
        if self.batch.size + len(records) > 2 * BATCH_BYTES:
            self.cut()
        self.batch.wrap(kind, records, contexts)
        self._wrapped += count - 1
        self._added()

    def cut(self) -> None:
        """End the batch. It is not sent yet, since that may call back into whoever is adding."""
        if (count := self.batch.count) and not self.batch.atomic_depth:
            while self.batch.finished:
                self._ended.append(self.batch.finished.pop(0))
            self._ended.append((self.batch.take(), count + self._wrapped))
            self._wrapped = 0

    def send(self) -> None:
        self.cut()
        while self._ended:
            payload, count = self._ended.pop(0)
            self._put(payload, count)
            for deliver in self._looped_back:
                deliver(payload)
            self.cut()

    def send_whole(self, payload: bytes, count: int) -> None:
        """Send a batch that is for other hosts only, after all that has been added."""
        self.send()
        self._put(payload, count)

    def _put(self, payload: bytes, count: cython.Py_ssize_t) -> None:
        self._engine.send(payload, count)
        for export in self._sent:
            export(payload, self._engine.sender.queued_end)

    def _added(self) -> None:
        if self.batch.size >= BATCH_BYTES or self.batch.finished:
            self.cut()
