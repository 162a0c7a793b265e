"""Ledger tasks that take things in: messages, registrations and acknowledgements."""

from dataclasses import dataclass
from typing import NamedTuple

from odsbus._codec import contexts, kinds
from odsbus._codec.records import Batch, Cursor, context
from odsbus._subjects import check_publishable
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


class _Entry(NamedTuple):
    record: bytes
    given_id: str | None
    expires_s: float | None
    listeners: list[Account]


def commit(ledger: Ledger, request: Commit) -> list[Envelope]:
    """Store what is new of it, and return that for sending."""
    ticket, now = (request.session, request.number), ledger.now
    if ledger.scalar("SELECT 1 FROM tickets WHERE session = ? AND number = ?", *ticket):
        return []  # Sent again by a client that lost its daemon before the reply.
    entries = _without_repeats(ledger, request.publisher, _read(ledger, request))
    if not entries:
        return []
    ids = [(request.publisher, one.given_id, now) for one in entries if one.given_id]
    kept_bytes = sum(
        len(one.record) + _ROW_BYTES * (1 + len(one.listeners)) for one in entries if one.listeners
    )
    ledger.check_room(kept_bytes + sum(2 * len(name + id) + _ROW_BYTES for name, id, _ in ids))
    ledger.save_accounts()
    ledger.insert("ids", ids)
    forgotten = (request.session, request.oldest_open)
    ledger.database.execute("DELETE FROM tickets WHERE session = ? AND number < ?", forgotten)
    ledger.insert("tickets", [(*ticket, now)])
    envelopes, start, size = [], 0, 0
    for end, entry in enumerate(entries, 1):
        size += len(entry.record)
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
    record, alone, entries = Cursor(request.records), Batch(), list[_Entry]()
    publisher, checked = request.publisher.encode(), set()
    try:
        while record.next():
            record.publisher, subject = publisher, record.subject()
            if record.kind not in (kinds.MESSAGE, kinds.ONEWAY):
                raise ValueError(f"a record of kind {record.kind} cannot be certified")
            if subject not in checked:
                checked.add(check_publishable(subject.decode()))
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
            listeners = ledger.accounts.matching(subject, record.kind == kinds.ONEWAY)
            entries.append(_Entry(alone.take(), given_id, expires_s, listeners))
    except ValueError as error:
        raise Refusal(str(error)) from None
    return entries


def _without_repeats(ledger: Ledger, publisher: str, entries: list[_Entry]) -> list[_Entry]:
    given, seen = [one.given_id for one in entries if one.given_id], set[str]()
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
    sequences = list(range(ledger.sequence + 1, ledger.sequence + 1 + len(entries)))
    ledger.sequence = sequences[-1]
    rows, picked = [], dict[Account, list[int]]()
    for index, (sequence, entry) in enumerate(zip(sequences, entries, strict=True)):
        if entry.listeners:
            expires = now + entry.expires_s if entry.expires_s else None
            check = checksum(sequence, expires, entry.record)
            rows.append((sequence, publisher, now, expires, check, entry.record))
            for account in entry.listeners:
                picked.setdefault(account, []).append(index)
    ledger.insert("messages", rows)
    feeds = []
    for account, indexes in picked.items():
        if holder := ledger.holders.get(account.name):
            last = ledger.scalar("SELECT max(sequence) FROM owed WHERE listener = ?", account.id)
            upto = sequences[indexes[-1]]
            again = ledger.accounts.note_sent(account, holder, upto)
            picks = envelope.picks_of(indexes, len(entries))
            feeds.append(Feed(holder, last or 0, upto, again, picks))
        ledger.insert("owed", [(account.id, sequences[index]) for index in indexes])
    records = envelope.compacted([entry.record for entry in entries])
    return Envelope(ledger.id, True, sequences, feeds, records)
