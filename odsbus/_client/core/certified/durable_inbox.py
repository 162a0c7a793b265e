"""The inboxes that take certified messages."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import cython
from cython.cimports.odsbus._protocol.records import Cursor

from odsbus._client.core.certified.acks import PendingAcks
from odsbus._client.core.certified.delivered import DeliveredNumbers, Span
from odsbus._client.core.channels import ClientChannels
from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.inbox import DAEMON_LOST, Inbox
from odsbus._client.core.lease import ClientLease
from odsbus._errors import DecodeError
from odsbus._events import Gap, attach
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.channel_specs import Spec
from odsbus._protocol.seen_once import MAY_BE_REPEAT, SeenOnce

_RESTORED = "a ledger was restored from a backup: certified messages may be missing"


class CertifiedInbox(Inbox):
    """Hands out each certified message once, with the action that acknowledges it.

    Each ledger sends its unacknowledged messages in order, and after any break starts again from
    the oldest. So messages that were already handed out are skipped. An acknowledgement covers the
    sequence numbers back to the previous message of the same span.
    """

    def __init__(
        self,
        connection: DaemonConnection,
        spec: Spec,
        lease: ClientLease,
        channels: ClientChannels,
        acks: PendingAcks,
    ) -> None:
        super().__init__(connection, spec)
        self._lease = lease
        self._channels = channels
        self._acks = acks
        self.listener: str = spec.get("durable", "")
        self._delivered = defaultdict[int, DeliveredNumbers](DeliveredNumbers)  # By ledger.
        self._unacknowledged: set[tuple[int, int]] = set()
        self._seen_once = SeenOnce()
        self._interrupted = False
        self._undo: tuple[Span, int] | None = None
        self._behind_gap: Any = None  # An event that follows the gap that was just handed out.

    def has_input(self) -> bool:
        may_read = self._lease.reported_well or not self.listener
        return may_read and (self._behind_gap is not None or super().has_input())

    def pop(self) -> Any:
        if not self.listener:
            return super().pop()
        if not self._lease.reported_well:  # Another client may have its name and messages.
            return None
        if self._interrupted and self.ended is None:
            if self._undo:
                self._undo[0].upto, self._behind_gap = self._undo[1], None
            self._channels.restart_listener(self)
        elif self._behind_gap is not None and self.ended is None:
            event, self._behind_gap = self._behind_gap, None
            return event
        # It stays set if Ctrl-C strikes with a record read, but not handed out.
        self._interrupted, self._undo = True, None
        self._lease.check_for_lapse()
        event = super().pop()
        self._interrupted = False
        return event

    def handle_lost(self) -> None:
        if self.listener:  # Another client may now take its name, and get the unread messages.
            self._discard()
        super().handle_lost()

    def _read(self, record: Cursor) -> object:
        receipt = record_contexts.read_receipt(record) if record.contexts_size else None
        if receipt is None:
            return self.read_plain(record)
        ledger, sequence, redelivered = receipt
        delivered, skipped = self._delivered[ledger], record_contexts.read_skipped(record)
        restored = Gap(_RESTORED) if skipped and delivered.handle_skipped(*skipped) else None
        span = delivered.span_for(sequence)
        after: cython.longlong = span.upto
        if sequence <= after:
            if (ledger, sequence) not in self._unacknowledged:  # Its ledger may have forgotten.
                self._acknowledge_again(ledger, sequence, after)
            return restored
        self._undo = (span, after)
        self._unacknowledged.add((ledger, sequence))
        ack = partial(self._acknowledge, ledger, after, sequence)
        once = record.context(kinds.ONCE_CONTEXT)
        if once is not None and self._seen_once.is_repeat(record, (ledger, sequence)):
            ack()
            span.upto = sequence
            return restored
        try:
            if record.kind == kinds.GAP:  # It stands for messages that the ledger has lost.
                event = Gap(str(record.value()))
                ack()
            else:
                event = self.read_certified(record, ack, redelivered or once == MAY_BE_REPEAT)
        except DecodeError as error:
            event = Gap(f"a certified message could not be decoded: {error}")
            attach(event, (partial(self._connection.perform, ack), None, False))
        if restored and record.kind != kinds.GAP:
            self._behind_gap, event = event, restored
        span.upto = sequence
        return event

    def read_plain(self, record: Cursor) -> object:
        raise NotImplementedError

    def read_certified(self, record: Cursor, ack: Callable[[], None], redelivered: bool) -> Any:
        raise NotImplementedError

    def _acknowledge_again(self, ledger: int, sequence: int, upto: int) -> None:
        """The range extends as far as its span is acknowledged. If a ledger was restored from a
        backup and has reused a number, the end of the range shows it that this listener is ahead,
        and it sends the message again under a new identity."""
        later = [at - 1 for its, at in self._unacknowledged if its == ledger and at > sequence]
        self._acknowledge(ledger, sequence - 1, min(upto, min(later, default=upto)))

    def _acknowledge(self, ledger: int, after: int, sequence: int) -> None:
        if self._connection.closed:
            self._connection.check_open()
        self._unacknowledged.discard((ledger, sequence))
        self._acks.add(self.listener, ledger, after, sequence)


class DurableInbox(CertifiedInbox):
    """The inbox of a durable subscription, which gets certified and plain messages.

    Only plain messages can be lost, so a `Gap` is deferred until the first plain message has come.
    """

    _has_plain = False
    _gap: Gap | None = None  # The deferred one.

    def _daemon_lost(self) -> Gap | None:
        gap = Gap(DAEMON_LOST)
        return gap if self._deliver_or_defer(gap) else None

    def read_plain(self, record: Cursor) -> object:
        if record.kind == kinds.GAP:
            gap = Gap(str(record.value()))
            return gap if record.subject() == kinds.STALLED or self._deliver_or_defer(gap) else None
        if record.kind > kinds.DELETE:
            return None
        message, self._has_plain = self._message(record, None, False), True
        if self._gap:
            self._behind_gap, message, self._gap = message, self._gap, None
        return message

    def read_certified(self, record: Cursor, ack: Callable[[], None], redelivered: bool) -> Any:
        if record.kind != kinds.MESSAGE:
            self._connection.warnings.append(misdirected(self.listener, "call", record))
            return None
        return self._message(record, partial(self._connection.perform, ack), redelivered)

    def _deliver_or_defer(self, gap: Gap) -> bool:
        """Returns whether to hand out the gap now. Otherwise it is kept for later."""
        if not self._has_plain:
            self._gap = gap
        return self._has_plain


def misdirected(listener: str, what: str, record: Cursor) -> str:
    subject = record.subject_text()
    return f"{listener} cannot take the certified {what} on {subject}, which stays in the ledger"
