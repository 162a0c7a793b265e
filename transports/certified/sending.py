"""Ledger tasks that read messages for listeners. A damaged message stalls its listeners."""

from collections.abc import Iterable

from odsbus._protocol.messages.certified import ListenerFeed
from odsbus.transports.certified import envelope, storing
from odsbus.transports.certified.envelope import Envelope
from odsbus.transports.certified.file import is_whole
from odsbus.transports.certified.ledger import Ledger
from odsbus.transports.certified.listener_wire_form import Acks

_MAX_FAR_BYTES = 64 * 1024  # On a thin link to another site, news waits behind it.


def apply_changes(holders: dict[str, int], changes: dict[str, int | None]) -> None:
    """`changes` has each listener's new holder, or None if it has none now."""
    for name, holder in changes.items():
        if holder is None:
            holders.pop(name, None)
        else:
            holders[name] = holder


def set_holders(ledger: Ledger, changes: dict[str, int | None]) -> dict[int, int]:
    apply_changes(ledger.holders, changes)
    for name in changes.keys() & ledger.holders.keys():
        ledger.absences.handle_connected(name)
    return last_owed(ledger, changes)


def last_owed(ledger: Ledger, names: Iterable[str]) -> dict[int, int]:
    """For the holder of each of these listeners' names, the last message that it is owed."""
    query = "SELECT max(sequence) FROM owed WHERE listener = ?"
    accounts = ledger.accounts.by_name
    return {
        ledger.holders[name]: last
        for name in names
        if name in ledger.holders
        and name in accounts
        and (last := ledger.scalar(query, accounts[name].id))
    }


def fetch(ledger: Ledger, name: str, holder: int, after: int, acked: Acks) -> Envelope | None:
    account = ledger.accounts.by_name.get(name)
    if account is None or ledger.holders.get(name) != holder:
        return None
    ledger.save_accounts()
    storing.acknowledge(ledger, acked)
    max_bytes = _MAX_FAR_BYTES if "@" in name else envelope.MAX_BYTES
    sequences, records, size = [], [], 0
    upto, more, stalled, owed, now = after, False, "", list[int](), ledger.now
    rows = ledger.database.execute(
        "SELECT owed.sequence, expires, checksum, record FROM owed LEFT JOIN messages "
        "USING (sequence) WHERE listener = ? AND owed.sequence > ? ORDER BY owed.sequence",
        (account.id, after),
    )
    for sequence, expires, check, record in rows:
        if not is_whole(sequence, expires, check, record):
            stalled = f"certified message {sequence} is damaged"
            break
        upto = sequence
        owed.append(sequence)
        if expires is None or expires > now:
            sequences.append(sequence)
            records.append(record)
            size += len(record)
        if more := len(owed) == envelope.MAX_MESSAGES or size >= max_bytes:
            break
    rows.close()
    # The table has no checksums, but its index is a second copy.
    listed = ledger.scalar(
        "SELECT group_concat(sequence) FROM owed INDEXED BY owed_by_sequence "
        "WHERE sequence > ? AND sequence <= ? AND listener = ?",
        after,
        upto if more or stalled else ledger.sequence,
        account.id,
    )
    if sorted(map(int, listed.split(",") if listed else ())) != owed:
        sequences, records, upto, more = [], [], after, False
        stalled = f"the list of what {name} is owed is damaged"
    else:
        ledger.expire(sorted(set(owed).difference(sequences)))  # Before an ack passes over them.
    again = ledger.accounts.note_sent(account, holder, upto)
    ledger.save_accounts()
    feed = ListenerFeed(holder, after, upto, again, b"", more, stalled)
    return Envelope(
        ledger.id, False, sequences, [feed], ledger.skipped, records=envelope.compacted(records)
    )
