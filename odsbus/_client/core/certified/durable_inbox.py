"""The inboxes that take certified messages."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.odsbus._protocol.records import Cursor

from odsbus._client.core.inbox import DAEMON_LOST, PlainInbox
from odsbus._errors import DecodeError
from odsbus._events import Gap, attach
from odsbus._protocol import contexts, kinds
from odsbus._protocol.specs import Spec

if TYPE_CHECKING:
    from odsbus._client.core.client import ClientCore


class CertifiedInbox(PlainInbox):
    """Each ledger sends what it owes in order, and after any break from the oldest on. So what
    has been handed out is skipped, and a message's acknowledgement covers the numbers before it
    back to the last one."""

    def __init__(self, core: "ClientCore", spec: Spec) -> None:
        super().__init__(core, spec)
        self.core = core
        self.listener: str = spec.get("durable", "")
        self._handed: dict[int, int] = {}
        self._unacknowledged: set[tuple[int, int]] = set()
        self._interrupted = False
        self._undo: tuple[int, int] | None = None

    def has_input(self) -> bool:
        return (self.core.said_well or not self.listener) and super().has_input()

    def pop(self) -> Any:
        if not self.listener:
            return super().pop()
        if not self.core.said_well:  # Its name is free, so what is unread may go to another.
            return None
        if self._interrupted and self.ended is None:
            if self._undo:
                self._handed[self._undo[0]] = self._undo[1]
            self.core.renew(self)
        # It stays set if Ctrl-C strikes with a record read, but not handed out.
        self._interrupted, self._undo = True, None
        self.core.check_awake()
        event = super().pop()
        self._interrupted = False
        return event

    def handle_lost(self) -> None:
        if self.listener:  # Its name is free now, so what is unread may go to another holder.
            self.discard()
        super().handle_lost()

    def read(self, record: Cursor, sent_at: float) -> object:
        receipt = contexts.read_receipt(record) if record.contexts_size else None
        if receipt is None:
            return self.read_plain(record, sent_at)
        ledger, sequence, redelivered = receipt
        after: cython.longlong = self._handed.get(ledger, 0)
        if sequence <= after:
            if (ledger, sequence) not in self._unacknowledged:  # Its ledger may have forgotten.
                self._acknowledge_again(ledger, sequence)
            return None
        self._undo = (ledger, after)
        self._unacknowledged.add((ledger, sequence))
        ack = partial(self._acknowledge, ledger, after, sequence)
        try:
            if record.kind == kinds.GAP:  # It stands for messages that the ledger has lost.
                event = Gap(str(record.value()))
                ack()
            else:
                event = self.read_certified(record, ack, redelivered)
        except DecodeError as error:
            event = Gap(f"a certified message could not be decoded: {error}")
            attach(event, (partial(self.core.perform, ack), None, False))
        self._handed[ledger] = sequence
        return event

    def read_plain(self, record: Cursor, sent_at: float) -> object:
        raise NotImplementedError

    def read_certified(self, record: Cursor, ack: Callable[[], None], redelivered: bool) -> Any:
        raise NotImplementedError

    def _acknowledge_again(self, ledger: int, sequence: int) -> None:
        """The range runs as far as everything is acknowledged. A restored ledger that has used a
        number twice sees from its end that this listener is ahead of it, and sends the message
        again under a new identity."""
        later = [at - 1 for its, at in self._unacknowledged if its == ledger and at > sequence]
        self._acknowledge(ledger, sequence - 1, min(later, default=self._handed[ledger]))

    def _acknowledge(self, ledger: int, after: int, sequence: int) -> None:
        if self.core.closed:
            self.core.check_open()
        self._unacknowledged.discard((ledger, sequence))
        self.core.acks.add(self.listener, ledger, after, sequence)


class DurableInbox(CertifiedInbox):
    """A loss concerns only plain messages. Until the first of those comes, its `Gap` waits."""

    def __init__(self, core: "ClientCore", spec: Spec) -> None:
        super().__init__(core, spec)
        self._has_plain = False
        self._gap: Gap | None = None
        self._behind_gap: Any = None

    def has_input(self) -> bool:
        return self._behind_gap is not None or super().has_input()

    def pop(self) -> Any:
        if self._behind_gap is not None and self.ended is None:
            message, self._behind_gap = self._behind_gap, None
            return message
        while (event := super().pop()) is not None:
            if type(event) is not Gap or event.reason != DAEMON_LOST or self._passes(event):
                break
        return event

    def read_plain(self, record: Cursor, sent_at: float) -> object:
        if record.kind == kinds.GAP:
            gap = Gap(str(record.value()))
            return gap if record.subject() == kinds.STALLED or self._passes(gap) else None
        if record.kind > kinds.DELETE:
            return None
        message, self._has_plain = self.message(record), True
        if self._gap:
            self._behind_gap, message, self._gap = message, self._gap, None
        return message

    def read_certified(self, record: Cursor, ack: Callable[[], None], redelivered: bool) -> Any:
        if record.kind != kinds.MESSAGE:
            self.core.warnings.append(misdirected(self.listener, "call", record))
            return None
        return self.message(record, partial(self.core.perform, ack), redelivered)

    def _passes(self, gap: Gap) -> bool:
        if not self._has_plain:
            self._gap = gap
        return self._has_plain


def misdirected(listener: str, what: str, record: Cursor) -> str:
    subject = record.subject_text()
    return f"{listener} cannot take the certified {what} on {subject}, which stays in the ledger"
