"""Ledger tasks that take things in: messages, registrations and acknowledgements."""

from dataclasses import dataclass

import cython
from cython.cimports.odsbus._codec.records import Batch, Cursor

from odsbus._codec import contexts, kinds
from odsbus._codec.records import context
from odsbus._subjects import check_publishable_bytes
from odsbus.transports.certified import envelope
from odsbus.transports.certified.accounts import Account
from odsbus.transports.certified.envelope import Envelope, Feed
from odsbus.transports.certified.facts import Acks, Enrolment
from odsbus.transports.certified.ledger import Ledger, Refusal, checksum

_IDS_PER_QUERY = 500
_ROW_BYTES = 64  # What a row and its index entry take, beside its text.


@dataclass(frozen=True, slots=True)
class Commit:
    """One transaction of a client's, or one message."""

    session: int
    number: int
    oldest_open: int
    publisher: str
    records: bytes


@cython.final
@cython.cclass
class _Entry:
    record: bytes
    given_id: str | None
    expires_s: float
    listeners: list[Account]

    def __init__(
        self, record: bytes, given_id: str | None, expires_s: float, listeners: list[Account]
    ) -> None:
        self.record = record
        self.given_id = given_id
        self.expires_s = expires_s
        self.listeners = listeners


def commit(ledger: Ledger, request: Commit) -> list[Envelope]:
    """Store what is new of it, and return that for sending."""
    one: _Entry
    ticket, now = (request.session, request.number), ledger.now
    if ledger.scalar("SELECT 1 FROM tickets WHERE session = ? AND number = ?", *ticket):
        return []  # Sent again by a client that lost its daemon before the reply.
    entries = _without_repeats(ledger, request.publisher, _read(ledger, request))
    if not entries:
        return []
    ids = [(one.given_id,) for one in entries if one.given_id]
    needed = sum([2 * (len(request.publisher) + len(id)) + _ROW_BYTES for (id,) in ids])
    for one in entries:
        if one.listeners:
            needed += len(one.record) + _ROW_BYTES * (1 + len(one.listeners))
    ledger.check_room(needed)
    ledger.save_accounts()
    ledger.insert("ids", "?, column1, ?", (request.publisher, now), ids)
    if len(ids) < len(entries):  # Else its ids will show if it comes again.
        forgotten = (request.session, request.oldest_open)
        ledger.database.execute("DELETE FROM tickets WHERE session = ? AND number < ?", forgotten)
        ledger.insert("tickets", "?, ?, column1", ticket, [(now,)])
    envelopes, start, size = [], 0, 0
    for end, one in enumerate(entries, 1):
        size += len(one.record)
        if (
            size >= envelope.MAX_BYTES
            or end - start == envelope.MAX_MESSAGES
            or end == len(entries)
        ):
            envelopes.append(_store(ledger, request.publisher, entries[start:end], now))
            start, size = end, 0
    return envelopes


def learn(
    ledger: Ledger, enrolments: list[tuple[Enrolment, bool]], forgotten: list[str], acks: Acks
) -> None:
    """Each enrolment comes with whether it drops the listener's backlog."""
    for name in forgotten:
        ledger.accounts.forget(name)
    for enrolment, drops_backlog in enrolments:
        ledger.accounts.enrol(enrolment, drops_backlog)
    ledger.accounts.replace_acks(acks)
    ledger.save_accounts()


def certify(ledger: Ledger, pattern: str, names: list[str]) -> None:
    if refusal := ledger.accounts.expect(names, pattern):
        raise Refusal(refusal)
    ledger.save_accounts()


def acknowledge(ledger: Ledger, acks: Acks) -> None:
    for (name, _), ranges in acks.items():
        if account := ledger.accounts.by_name.get(name):
            ledger.release(account.id, ranges)


def _read(ledger: Ledger, request: Commit) -> list[_Entry]:
    record: Cursor = Cursor(request.records)
    alone: Batch = Batch()
    entries: list[_Entry] = []
    publisher, matching = request.publisher.encode(), ledger.accounts.matching
    try:
        while record.next():
            record.publisher, subject = publisher, record.subject()
            if record.kind not in (kinds.MESSAGE, kinds.ONEWAY):
                raise ValueError(f"a record of kind {record.kind} cannot be certified")
            check_publishable_bytes(subject)
            given_id = expires_s = None
            if record.contexts_size:
                given_id = contexts.read_text(record, kinds.ID_CONTEXT)
                expires_s = contexts.read_seconds(record, kinds.EXPIRY_CONTEXT)
            if expires_s is not None and not 0 < expires_s < float("inf"):
                raise ValueError("an expiry must be above zero and finite")
            if given_id:
                alone.copy(record)
            else:
                made_up = f"{request.session:x}-{request.number}-{len(entries)}"
                alone.extend(record, context(kinds.ID_CONTEXT, made_up.encode()))
            listeners = matching(subject, record.kind == kinds.ONEWAY)
            entries.append(_Entry(alone.take(), given_id, expires_s or 0.0, listeners))
    except ValueError as error:
        raise Refusal(str(error)) from None
    return entries


def _without_repeats(ledger: Ledger, publisher: str, entries: list[_Entry]) -> list[_Entry]:
    entry: _Entry
    given, seen = [entry.given_id for entry in entries if entry.given_id], set[str]()
    for start in range(0, len(given), _IDS_PER_QUERY):
        some = given[start : start + _IDS_PER_QUERY]
        query = f"SELECT id FROM ids WHERE publisher = ? AND id IN ({','.join('?' * len(some))})"
        seen.update(id for (id,) in ledger.database.execute(query, [publisher, *some]))
    fresh = []
    for entry in entries:
        if entry.given_id not in seen:
            fresh.append(entry)
            if entry.given_id:
                seen.add(entry.given_id)
    return fresh


def _store(ledger: Ledger, publisher: str, entries: list[_Entry], now: float) -> Envelope:
    entry: _Entry
    sequences = list(range(ledger.sequence + 1, ledger.sequence + 1 + len(entries)))
    ledger.sequence = sequences[-1]
    rows, picked = [], dict[Account, list[int]]()
    for index, (sequence, entry) in enumerate(zip(sequences, entries, strict=True)):
        if entry.listeners:
            expires = now + entry.expires_s if entry.expires_s else 0.0
            check = checksum(sequence, expires, entry.record)
            # sqlite3 takes a long way round to bind None or bytes.
            rows.append((sequence, expires, check, bytearray(entry.record)))
            for account in entry.listeners:
                picked.setdefault(account, []).append(index)
    ledger.insert(
        "messages", "column1, ?, ?, nullif(column2, 0), column3, column4", (publisher, now), rows
    )
    feeds = []
    for account, indexes in picked.items():
        if holder := ledger.holders.get(account.name):
            last = ledger.scalar("SELECT max(sequence) FROM owed WHERE listener = ?", account.id)
            upto = sequences[indexes[-1]]
            again = ledger.accounts.note_sent(account, holder, upto)
            picks = envelope.picks_of(indexes, len(entries))
            feeds.append(Feed(holder, last or 0, upto, again, picks))
        ledger.insert("owed", "?, column1", (account.id,), [(sequences[one],) for one in indexes])
    records = envelope.compacted([entry.record for entry in entries])
    return Envelope(ledger.id, True, sequences, feeds, records)
