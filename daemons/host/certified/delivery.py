"""Copies certified messages to channels. It runs for each message, so it is compiled."""

from typing import Any

import cython
from cython.cimports.odsbus._protocol.records import Cursor

from odsbus._protocol import kinds
from odsbus._protocol.record_contexts import receipt_context, skipped_context
from odsbus._protocol.seen_once import SeenOnce
from odsbus.daemons.host.clients.access_rules import Permission
from odsbus.daemons.host.clients.subscriptions import Subscriptions

_MESSAGE = cython.declare(cython.int, kinds.MESSAGE)
_ONCE_CONTEXT = cython.declare(cython.int, kinds.ONCE_CONTEXT)


def deliver_as_plain(
    records: bytes, subscriptions: Subscriptions, servants: Subscriptions, seen: SeenOnce
) -> None:
    """Deliver to the subscribers and servants that are not durable, as plain messages and calls."""
    record: Cursor = Cursor(records)
    while record.next():
        takers = subscriptions if record.kind == _MESSAGE else servants
        if takers.channels and record.kind in (_MESSAGE, kinds.ONEWAY):
            if record.context(_ONCE_CONTEXT) is not None and seen.is_repeat(record, object()):
                continue
            for channel in takers.find(record.subject()):
                if "durable" not in channel.spec:
                    channel.copy(record)


def feed(channel: Any, envelope: Any, terms: Any, after: cython.longlong) -> bool:
    """Give a listener its messages above `after`. Returns false if its channel overflowed."""
    record: Cursor = Cursor(envelope.records)
    overflows, ledger, takes_all = channel.overflows, envelope.ledger, not terms.picks
    redelivered_upto: cython.longlong = terms.redelivered_upto
    access_check: Any = channel.connection.access_check
    skipped = skipped_context(*envelope.skipped)  # Only the first message needs it.
    sequence: cython.longlong
    for index, sequence in enumerate(envelope.sequences):
        if record.next() and sequence > after and (takes_all or terms.takes(index)):
            if access_check is not None and _is_denied(channel, record):
                return False
            receipt = receipt_context(ledger, sequence, sequence <= redelivered_upto)
            channel.extend(record, receipt + skipped)
            skipped = b""
            if channel.overflows != overflows:
                return False
    return True


@cython.cfunc
def _is_denied(channel: Any, record: Cursor) -> cython.bint:
    """A listener's name can be owed messages that its present holder may not read. The channel is
    then closed, and the message stays in the ledger."""
    connection, action = channel.connection, "subscribe" if record.kind == _MESSAGE else "serve"
    permitted = connection.access_check.grant.subjects[action]
    if record.kind == kinds.GAP or permitted.covers(record.subject()):
        return False
    refusal = connection.access_check.refusal([Permission(action, record.subject_text())])
    connection.denied[channel] = f"{refusal}, on which {channel.spec['durable']} is owed a message"
    channel.close()
    return True
