"""The data path: the two loops that every record passes through. Rarer records are handed on."""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.libc.string import memcmp
from cython.cimports.odsbus._codec.records import Batch, Cursor

from odsbus._codec import kinds
from odsbus._codec.contexts import receipt_context
from odsbus._errors import DecodeError
from odsbus._subjects import check_publishable
from odsbus.daemons.host.access import Need
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.gate import check_no_receipt
from odsbus.daemons.host.owners import ATTRIBUTE_BYTES, Owners
from odsbus.daemons.host.publishers import RealPublishers
from odsbus.daemons.host.sources import Source
from odsbus.daemons.host.subscriptions import Subscriptions

_MESSAGE = cython.declare(cython.int, kinds.MESSAGE)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_DELETE = cython.declare(cython.int, kinds.DELETE)
_ATTRIBUTE_BYTES = cython.declare(cython.Py_ssize_t, ATTRIBUTE_BYTES)
_CACHED_SUBJECTS = 65536
_CLIENT_SUBJECTS = cython.declare(cython.Py_ssize_t, 4096)

_publishable = cython.declare(set, set())


def admit(
    connection: Connection,
    records: bytes,
    out: Batch,
    owners: Owners,
    handle_other: Callable[[Connection, Cursor], None],
) -> int:
    """Put a client's records in this host's stream. Returns how many there were."""
    table: dict[bytes, Any] = owners.table
    publisher: bytes = connection.publisher
    subjects: set[bytes] = connection.subjects
    gate: Any = connection.gate
    record: Cursor = Cursor(records)
    count: cython.Py_ssize_t = 0
    while record.next():
        count += 1
        record.publisher = publisher
        if gate is not None and record.contexts_size:
            check_no_receipt(record)
        if record.kind == _MESSAGE:
            subject = record.subject()
            if subject not in subjects:
                _check_publishable(subject)
                if gate is not None and not gate.publishable.covers(subject):
                    gate.drop(subject)
                    continue
                if len(subjects) >= _CLIENT_SUBJECTS:
                    subjects.clear()
                subjects.add(subject)
            out.copy(record)
        elif _MESSAGE < record.kind <= _UPDATE:
            entry = table.get(record.key())
            if entry is not None and entry.writer is connection:  # Else it has been told it lost.
                if gate is not None:
                    _check_is_change(record.subject())
                attributes: dict[str, Any] = entry.attributes
                changes: dict[str, Any] = record.attributes()
                grows = record.data_size > _ATTRIBUTE_BYTES or _adds_names(attributes, changes)
                if grows and not owners.make_room(entry, changes, record.data_size):
                    continue
                attributes.update(changes)
                if entry.marked and record.contexts_size:  # Only a live one can be confirmed.
                    owners.mark(entry, False)
                out.copy(record)
                if entry.marked:
                    owners.mark(entry, False)
        else:
            handle_other(connection, record)
    return count


def deliver(
    source: Source,
    records: bytes,
    start: cython.Py_ssize_t,
    subscriptions: Subscriptions,
    publishers: RealPublishers,
    handle_other: Callable[[Source, Cursor], None],
) -> None:
    """Give the records of a host's stream to those here who want them."""
    cache: dict[bytes, Any] = subscriptions.cache
    table: dict[bytes, Any] = publishers.table
    subscribed: cython.bint = len(subscriptions.channels) > 0
    on_objects: cython.bint = subscriptions.on_objects > 0
    has_messages: cython.bint = False
    record: Cursor = Cursor(records, start)
    while record.next():
        kind: cython.int = record.kind
        if subscribed if kind == _MESSAGE else on_objects and 0 < kind <= _DELETE:
            subject = record.subject()
            channels: list[Any] | None = cache.get(subject)
            for channel in subscriptions.find(subject) if channels is None else channels:
                channel.copy(record)
        if kind == _MESSAGE:
            has_messages = True
        elif not _MESSAGE < kind <= _UPDATE:
            handle_other(source, record)
        elif table:
            entry = table.get(record.key())
            if entry is not None and entry.following is source.token:
                _change(entry, record)
    if has_messages:
        source.has_published = True


def deliver_certified(
    records: bytes, subscriptions: Subscriptions, servants: Subscriptions
) -> None:
    """To those who are not listeners, these are plain messages and calls."""
    record: Cursor = Cursor(records)
    while record.next():
        takers = subscriptions if record.kind == _MESSAGE else servants
        if takers.channels and record.kind in (_MESSAGE, kinds.ONEWAY):
            subject = record.subject()
            channels: list[Any] | None = cython.cast(dict, takers.cache).get(subject)
            for channel in takers.find(subject) if channels is None else channels:
                if "durable" not in channel.spec:
                    channel.copy(record)


def feed(channel: Any, envelope: Any, terms: Any, after: cython.longlong) -> bool:
    """Give a listener its messages above `after`. Returns false if its channel overflowed."""
    record: Cursor = Cursor(envelope.records)
    overflows, ledger, takes_all = channel.overflows, envelope.ledger, not terms.picks
    redelivered_upto: cython.longlong = terms.redelivered_upto
    gate: Any = channel.connection.gate
    sequence: cython.longlong
    for index, sequence in enumerate(envelope.sequences):
        if record.next() and sequence > after and (takes_all or terms.takes(index)):
            if gate is not None and _is_barred(channel, record):
                return False
            channel.extend(record, receipt_context(ledger, sequence, sequence <= redelivered_upto))
            if channel.overflows != overflows:
                return False
    return True


@cython.cfunc
def _is_barred(channel: Any, record: Cursor) -> cython.bint:
    """A name can be owed more than its holder asked for. What is barred stays in the ledger."""
    connection, action = channel.connection, "subscribe" if record.kind == _MESSAGE else "serve"
    if record.kind == kinds.GAP or connection.gate.grant.subjects[action].covers(record.subject()):
        return False
    refusal = connection.gate.refusal([Need(action, record.subject_text())])
    connection.barred[channel] = f"{refusal}, on which {channel.spec['durable']} is owed a message"
    channel.close()
    return True


@cython.cfunc
def _adds_names(attributes: dict[str, Any], changes: dict[str, Any]) -> cython.bint:
    for name in changes:  # noqa: SIM110 - a generator would not be compiled to a plain loop.
        if name not in attributes:
            return True
    return False


@cython.cfunc
def _check_is_change(subject: bytes) -> cython.int:
    """Its key was made without the first token and the verb, but subscribers go by those too."""
    start: cython.p_char = subject
    verb: cython.Py_ssize_t = 4
    while start[verb] != ord("."):  # It has one here, or it would have had no key.
        verb += 1
    if memcmp(start, b"ODS.", 4) or memcmp(start + verb, b".modify.", 8):
        raise DecodeError("a change has a subject that is not its object's")
    return 0


@cython.cfunc
def _change(entry: Any, record: Cursor) -> cython.int:
    attributes: dict[str, Any] = record.attributes()
    if entry.attributes is None:
        return 0
    cython.cast(dict, entry.attributes).update(attributes)
    if not entry.claim.status:  # A stale object's watches get all of it when it is live again.
        for watch in cython.cast(list, entry.watches):
            if watch.plain:
                watch.channel.copy(record)
            else:
                watch.show_change(entry.key, record, attributes)
    return 0


@cython.cfunc
def _check_publishable(subject: bytes) -> cython.int:
    if subject in _publishable:
        return 0
    try:
        check_publishable(subject.decode())
    except ValueError as error:
        raise DecodeError(str(error)) from None
    if len(_publishable) >= _CACHED_SUBJECTS:
        _publishable.clear()
    _publishable.add(subject)
    return 0
