"""The data path: the two loops that every record passes through. Rarer records are handed on."""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.cpython.dict import PyDict_Update
from cython.cimports.libc.string import memcmp
from cython.cimports.odsbus._codec.records import cursor_on
from cython.cimports.odsbus._subjects import problem_to_publish
from cython.cimports.odsbus.daemons.host.entries import Followed, Written
from cython.cimports.odsbus.daemons.host.watches import Watch

from odsbus._codec import kinds
from odsbus._codec.contexts import receipt_context
from odsbus._codec.records import Batch, Cursor
from odsbus._errors import DecodeError
from odsbus._subjects import check_publishable_bytes
from odsbus.daemons.host.access import Need
from odsbus.daemons.host.channels import Channel
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.gate import check_no_receipt
from odsbus.daemons.host.owners import ATTRIBUTE_BYTES
from odsbus.daemons.host.publishers import RealPublisher
from odsbus.daemons.host.sources import Source
from odsbus.daemons.host.subscriptions import Subscriptions

_MESSAGE = cython.declare(cython.int, kinds.MESSAGE)
_SET = cython.declare(cython.int, kinds.SET)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_DELETE = cython.declare(cython.int, kinds.DELETE)
_MARKED = cython.declare(cython.int, kinds.MARKED)
_ATTRIBUTE_BYTES = cython.declare(cython.Py_ssize_t, ATTRIBUTE_BYTES)
_CLIENT_SUBJECTS = cython.declare(cython.Py_ssize_t, 4096)


def admit(
    connection: Connection,
    records: bytes,
    out: Batch,
    owners: Any,
    handle_other: Callable[[Connection, Cursor], None],
) -> cython.Py_ssize_t:
    """Put a client's records in this host's stream. Returns how many there were."""
    table: dict[bytes, Any] = owners.table
    publisher: bytes = connection.publisher
    gate: Any = connection.gate
    record: Cursor = cursor_on(records, 0)
    count: cython.Py_ssize_t = 0
    while record.next():
        count += 1
        record.publisher = publisher
        if gate is not None and record.contexts_size:
            check_no_receipt(record)
        if record.kind == _MESSAGE:
            if problem_to_publish(record._subject, record._subject_size) is not None:
                check_publishable_bytes(record.subject())  # It raises, with the subject's name.
            if gate is None or _is_permitted(connection, record.subject()):
                out.copy(record)
                connection.has_sent_messages = True
                connection.subjects.add(record._subject, record._subject_size)
        elif _MESSAGE < record.kind <= _UPDATE:
            entry: Written | None = table.get(record.key())
            if entry is None or entry.writer is not connection:  # It has been told that it lost.
                continue
            if gate is not None:
                _check_is_change(record.subject())
            if not _apply(record, entry, owners):
                continue
            if entry.marked == _MARKED and record.contexts_size:  # Only a live one is confirmed.
                owners.mark(entry, kinds.LIVE)
            out.copy(record)
            entry._writes += 1
            if entry.marked == _MARKED:
                owners.mark(entry, kinds.LIVE)
        else:
            handle_other(connection, record)
    return count


def deliver(
    source: Source,
    records: bytes,
    start: cython.Py_ssize_t,
    subscriptions: Subscriptions,
    watched: dict[bytes, RealPublisher],
    handle_other: Callable[[Source, Cursor], None],
) -> None:
    """Give the records of a host's stream to those here who want them."""
    subscribed: cython.bint = len(subscriptions.channels) > 0
    on_objects: cython.bint = subscriptions.on_objects > 0
    has_messages: cython.bint = False
    record: Cursor = cursor_on(records, start)
    while record.next():
        kind: cython.int = record.kind
        if subscribed if kind == _MESSAGE else on_objects and 0 < kind <= _DELETE:
            for channel in subscriptions.find(record.subject()):
                if isinstance(channel, Channel):  # As a typed call, this one is quicker.
                    cython.cast(Channel, channel).copy(record)
                else:
                    channel.copy(record)
        if kind == _MESSAGE:
            has_messages = True
        elif not _MESSAGE < kind <= _UPDATE:
            handle_other(source, record)
        elif watched:
            entry: Followed | None = watched.get(record.key())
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
            for channel in takers.find(record.subject()):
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
def _apply(record: Cursor, entry: Written, owners: Any) -> cython.bint:
    """At its owner's host. Returns false if the object has no room for the change."""
    grows: cython.bint = record.data_size > _ATTRIBUTE_BYTES
    if record.kind == _SET and not grows:
        value = record.value()
        if entry.replace(record):
            return True
        if record.attribute() in entry._decoded:
            entry.put(record, value)
            return True
    attributes: dict[str, Any] = entry._settled()
    changes: dict[str, Any] = record.attributes()
    for name in changes:
        grows = grows or name not in attributes
    if grows and not owners.make_room(entry, changes, record.data_size):
        return False
    PyDict_Update(attributes, changes)
    return True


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
def _change(entry: Followed, record: Cursor) -> cython.int:
    if entry._decoded is None:
        record.attributes()  # It must be readable all the same.
        return 0
    entry._writes += 1
    watch: Watch
    # A stale object's watches get all of it when it is live again.
    watches: list[Watch] = entry.watches if entry._is_live else []
    if record.kind == _SET:
        value = record.value()
        if not entry.replace(record):
            entry.put(record, value)
        for watch in watches:
            watch.show_set(record, value)
        return 0
    changes = record.attributes()
    PyDict_Update(entry._settled(), changes)
    for watch in watches:
        if watch.plain:
            watch.channel.copy(record)
        else:
            watch.show_change(record.key(), record, changes)
    return 0


@cython.cfunc
def _is_permitted(connection: Any, subject: bytes) -> cython.bint:
    subjects: set[bytes] = connection.permitted
    if subject not in subjects:
        if not connection.gate.publishable.covers(subject):
            connection.gate.drop(subject)
            return False
        if len(subjects) >= _CLIENT_SUBJECTS:
            subjects.clear()
        subjects.add(subject)
    return True
