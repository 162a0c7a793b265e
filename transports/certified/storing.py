"""Ledger tasks that take things in: messages, registrations and acknowledgements."""

from dataclasses import dataclass

import cython
from cython.cimports.odsbus._protocol.records import Batch, Cursor

from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.messages.certified import ListenerFeed
from odsbus._protocol.messages.directory import ListenerRecord
from odsbus._protocol.records import context
from odsbus._protocol.subjects import check_publishable_bytes
from odsbus.transports.certified import bounded_listeners, envelope, ids, retention, shedding
from odsbus.transports.certified.envelope import Envelope
from odsbus.transports.certified.file import checksum
from odsbus.transports.certified.ledger import Ledger, Refusal
from odsbus.transports.certified.limits import LedgerLimits
from odsbus.transports.certified.listener_accounts import Account
from odsbus.transports.certified.listener_wire_form import Acks

_MAX_NAMED_SUBJECTS = 5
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
    """One message of a commit, with the listeners that it is owed to."""

    record: bytes
    given_id: str | None
    expires_s: float
    listeners: list[Account]
    is_unmatched: cython.bint  # It has no listener that counts, and its publisher requires one.
    is_required: cython.bint  # Its publisher requires a listener, and only bounded ones count.

    def __init__(
        self,
        record: bytes,
        given_id: str | None,
        expires_s: float,
        listeners: list[Account],
        is_unmatched: cython.bint,
    ) -> None:
        self.record = record
        self.given_id = given_id
        self.expires_s = expires_s
        self.listeners = listeners
        self.is_unmatched = is_unmatched
        self.is_required = False


def commit(ledger: Ledger, request: Commit, limits: LedgerLimits, retains: bool) -> list[Envelope]:
    """Store the messages that are not repeats, and return them for sending.

    `retains` says that this host may not know all listeners.
    """
    one: _Entry
    ticket, now, publisher = (request.session, request.number), ledger.now, request.publisher
    if ledger.scalar("SELECT 1 FROM tickets WHERE session = ? AND number = ?", *ticket):
        return []  # Sent again by a client that lost its daemon before the reply.
    given = _read(ledger, request)
    keys = ids.keys_of(ledger, publisher, [one.given_id for one in given if one.given_id])
    seen = ids.known(ledger, publisher, keys, limits.remember_ids_s)
    entries, new_keys = [], []
    for one in given:
        if one.given_id not in seen:
            entries.append(one)
            if one.given_id and (one.listeners or retains):
                seen.add(one.given_id)
                new_keys.append(keys[one.given_id])
    if not entries:
        return []
    if not retains:
        _check_listeners(entries)
    _check_room(ledger, entries, len(new_keys), limits, retains)
    ledger.save_accounts()
    ids.remember(ledger, new_keys, now, limits.remember_ids_s)
    if len(new_keys) < len(entries):  # Else its ids will show if it comes again.
        forgotten = (request.session, request.oldest_open)
        ledger.database.execute("DELETE FROM tickets WHERE session = ? AND number < ?", forgotten)
        ledger.insert("tickets", "?, ?, column1", ticket, [(now,)])
    envelopes, start, size = [], 0, 0
    for end, one in enumerate(entries, 1):
        size += len(one.record)
        is_full = size >= envelope.MAX_BYTES or end - start == envelope.MAX_MESSAGES
        if is_full or end == len(entries):
            envelopes.append(_store(ledger, publisher, entries[start:end], now, retains))
            start, size = end, 0
    if retains:
        retention.keep_within(ledger, limits.retention_bytes)
    return envelopes


def learn(
    ledger: Ledger, news: list[tuple[ListenerRecord, bool]], forgotten: list[str], acks: Acks
) -> dict[str, int]:
    """Each listener's record comes with whether it drops that listener's backlog. Returns the
    size of each backlog that is dropped."""
    dropped = {}
    for name in forgotten:
        ledger.accounts.forget(name)
    for listener_record, drops_backlog in news:
        ledger.accounts.register(listener_record, drops_backlog)
        ledger.shed_upto = 0  # It may have become bounded.
        if drops_backlog:
            account = ledger.accounts.by_name[listener_record.name]
            query = "SELECT count(*) FROM owed WHERE listener = ?"
            dropped[account.name] = ledger.scalar(query, account.id)
    ledger.accounts.replace_acks(acks)
    ledger.save_accounts()
    return dropped


def certify(ledger: Ledger, pattern: str, names: list[str]) -> None:
    if refusal := ledger.accounts.expect(names, pattern):
        raise Refusal(refusal)
    ledger.save_accounts()


def acknowledge(ledger: Ledger, acks: Acks) -> int:
    """Returns the ledger's id, which this may change.

    If a listener acknowledges a number that the ledger has not reached, the ledger was restored
    from a backup with the clock set back. The listener would take new messages for ones that it has
    had, and acknowledge them unread. Under a new id it gets everything that it is owed.
    """
    for (name, ledger_id), ranges in acks.items():
        account = ledger.accounts.by_name.get(name)
        if account is None or ledger_id != ledger.id or not ranges:
            continue
        if ranges[-1][1] > ledger.sequence and ledger.id == ledger.id_at_open:
            ledger.change_id()
            text = "a ledger was restored from a backup: messages may be missing or come again"
            report_lost_commits(ledger, text)
        else:
            for after, upto in ranges:
                bounded_listeners.release(ledger.database, account.id, after, upto)
                if account.is_bounded:
                    retention.handle_acknowledged(ledger, account, after, upto)
            ledger.release(account.id, ranges)
    return int(ledger.id)


def report_lost_commits(ledger: Ledger, text: str) -> None:
    """Give each listener a gap. Any message that is left may have been delivered already."""
    ledger.save_accounts()
    ledger.sequence += 1
    listeners = [account for account in ledger.accounts.by_name.values() if account.patterns]
    for account in listeners:
        ledger.accounts.note_sent(account, 0, ledger.sequence)
    if listeners:
        ledger.put_notice(ledger.sequence, "", text)
    ledger.insert("owed", "column1, ?", [ledger.sequence], [(one.id,) for one in listeners])
    ledger.remember_loss(text, listeners)


def _read(ledger: Ledger, request: Commit) -> list[_Entry]:
    record: Cursor = Cursor(request.records)
    alone: Batch = Batch()
    entry: _Entry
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
                given_id = record_contexts.read_text(record, kinds.ID_CONTEXT)
                expires_s = record_contexts.read_seconds(record, kinds.EXPIRY_CONTEXT)
            if expires_s is not None and not 0 < expires_s < float("inf"):
                raise ValueError("an expiry must be above zero and finite")
            if given_id:
                alone.copy(record)
            else:
                made_up = f"{request.session:x}-{request.number}-{len(entries)}"
                alone.extend(record, context(kinds.ID_CONTEXT, made_up.encode()))
            listeners = matching(subject, record.kind == kinds.ONEWAY)
            lacks_listener = _are_bounded(listeners) and (
                record.context(kinds.DROPPABLE_CONTEXT) is None
            )
            entry = _Entry(alone.take(), given_id, expires_s or 0.0, listeners, lacks_listener)
            if lacks_listener and not all(map(ledger.absences.has_lapsed, listeners)):
                entry.is_unmatched, entry.is_required = False, True
            entries.append(entry)
    except ValueError as error:
        raise Refusal(str(error)) from None
    return entries


def _are_bounded(listeners: list[Account]) -> bool:
    """Whether all are. It runs for each message, and the first listener usually decides it."""
    return not listeners or (listeners[0].is_bounded and all(one.is_bounded for one in listeners))


def _check_listeners(entries: list[_Entry]) -> None:
    entry: _Entry
    subjects, lapsed = dict[str, bool](), ""
    for entry in entries:
        if entry.is_unmatched and len(subjects) < _MAX_NAMED_SUBJECTS:
            subjects[envelope.first_record(entry.record).subject_text()] = True
            if entry.listeners:
                lapsed = f", except the bounded listener {entry.listeners[0].name}, which is away"
    if subjects:
        raise Refusal(f"no listener is registered for {', '.join(subjects)}{lapsed}", "no_listener")


def _check_room(
    ledger: Ledger, entries: list[_Entry], new_ids: int, limits: LedgerLimits, retains: bool
) -> None:
    entry: _Entry
    if new_ids and ledger.space().ids >= limits.id_bytes:
        raise Refusal(
            f"remembered ids fill their budget of {limits.id_bytes} bytes (id_bytes): "
            "until some are forgotten (remember_ids_s), only messages without an id are taken",
            "ids_full",
        )
    owed_bytes, other_bytes = 0, new_ids * _ROW_BYTES
    relied_on: list[Account] = []
    for entry in entries:
        if entry.is_required:
            relied_on = entry.listeners
        if entry.listeners:
            owed_bytes += len(entry.record) + _ROW_BYTES * (1 + len(entry.listeners))
        if retains:
            other_bytes += len(entry.record) + _ROW_BYTES
    if relied_on:
        shedding.check_required_room(ledger, relied_on)
    shedding.make_room(ledger, owed_bytes)
    ledger.check_room(owed_bytes, other_bytes)


def _store(
    ledger: Ledger, publisher: str, entries: list[_Entry], now: float, retains: bool
) -> Envelope:
    entry: _Entry
    step = retention.SEQUENCE_STEP if retains else 1
    sequences = list(range(ledger.sequence + step, ledger.sequence + step * len(entries) + 1, step))
    ledger.sequence = sequences[-1]
    rows, copies, picked = [], [], dict[Account, list[int]]()
    required = []
    for index, (sequence, entry) in enumerate(zip(sequences, entries, strict=True)):
        if entry.listeners or retains:
            expires = now + entry.expires_s if entry.expires_s else 0.0
            check = checksum(sequence, expires, entry.record)
            # sqlite3 takes a long way round to bind None or bytes.
            row = (sequence, expires, check, bytearray(entry.record))
            if entry.listeners:
                rows.append(row)
            if entry.is_required:
                required.append(sequence)
            if retains:
                copies.append((*row, retention.names_of(entry.listeners), entry.is_unmatched))
            for account in entry.listeners:
                picked.setdefault(account, []).append(index)
    if retains:
        retention.retain(ledger, publisher, now, copies)
    columns = "column1, ?, ?, nullif(column2, 0), column3, column4"
    ledger.insert("messages", columns, (publisher, now), rows)
    bounded_listeners.require(ledger.database, required)
    feeds = []
    for account, indexes in picked.items():
        if holder := ledger.holders.get(account.name):
            last = ledger.scalar("SELECT max(sequence) FROM owed WHERE listener = ?", account.id)
            upto = sequences[indexes[-1]]
            again = ledger.accounts.note_sent(account, holder, upto)
            picks = envelope.picks_of(indexes, len(entries))
            feed = ListenerFeed(holder, last or 0, upto, again, picks, more=False, stalled="")
            feeds.append(feed)
        ledger.insert("owed", "?, column1", (account.id,), [(sequences[one],) for one in indexes])
    records = envelope.compacted([entry.record for entry in entries])
    return Envelope(ledger.id, True, sequences, feeds, ledger.skipped, records=records)
