"""Retention: copies of messages, kept for listeners that this host may not know of yet.

While another host is out of reach, a listener may be registered there without this host knowing.
So each new message is also copied to the table `retained`, with the names of the listeners that it
was owed to. When the ledger learns of a listener, the copies that match become owed to it like any
other message. The copies are deleted once the host knows all listeners again.

Retention has its own limits of age and size, so that it never makes the ledger refuse a message.
Past them the oldest copies are deleted, and a listener that is learned of later gets a gap.
"""

import json
from collections.abc import Sequence
from typing import Any

from odsbus._protocol import kinds, record_contexts
from odsbus.transports.certified import bounded_listeners, ids
from odsbus.transports.certified.envelope import first_record
from odsbus.transports.certified.file import is_whole
from odsbus.transports.certified.ledger import Ledger
from odsbus.transports.certified.limits import ROWS_PER_TIDY, WARNING_SHARE, LedgerLimits
from odsbus.transports.certified.listener_accounts import Account

# Retained messages are numbered in steps of two. That leaves a free number before each, for a gap.
SEQUENCE_STEP = 2
_START_S = 60.0


def names_of(listeners: Sequence[Account]) -> str:
    return json.dumps([one.name for one in listeners])


def retain(ledger: Ledger, publisher: str, now: float, rows: list[Any]) -> None:
    """A row has the sequence number, expiry, checksum, record, `names_of` its listeners, and
    whether it requires a listener and has none."""
    columns = "column1, ?, ?, nullif(column2, 0), column3, column4, column5, column6"
    with ledger.charging("retained"):
        ledger.insert("retained", columns, (publisher, now), rows)


def keep_within(ledger: Ledger, limit_bytes: int) -> None:
    while (excess := ledger.space().retained - limit_bytes) > 0:
        oldest = []
        rows = ledger.database.execute("SELECT sequence, length(record) FROM retained ORDER BY 1")
        while excess > 0 and (row := rows.fetchone()):
            oldest.append(row[0])
            excess -= row[1]
        rows.close()
        if not oldest:
            return
        _give_up(ledger, oldest)


def tidy(ledger: Ledger, limits: LedgerLimits, knows_all_listeners: bool) -> bool:
    """Delete some copies that are no longer needed or too old. Returns whether it did."""
    execute, now = ledger.database.execute, ledger.now
    query = f"SELECT sequence FROM retained WHERE expires <= ? LIMIT {ROWS_PER_TIDY}"
    expired = [sequence for (sequence,) in execute(query, (now,))]
    _delete(ledger, expired)
    # A daemon that was stopped for long gets time to hear of listeners before it deletes anything.
    may_age = ledger.uptime_s > min(_START_S, limits.retention_s)
    oldest = []
    rows = execute(f"SELECT sequence, stored FROM retained ORDER BY 1 LIMIT {ROWS_PER_TIDY}")
    for sequence, stored in rows:
        if not (knows_all_listeners or (may_age and stored < now - limits.retention_s)):
            break
        oldest.append(sequence)
    rows.close()
    if knows_all_listeners:
        _delete(ledger, oldest)
        execute("UPDATE retention SET gap_at = NULL WHERE gap_at IS NOT NULL")
    elif oldest:
        _give_up(ledger, oldest)
    return ROWS_PER_TIDY in (len(expired), len(oldest))


def handle_acknowledged(ledger: Ledger, account: Account, after: int, upto: int) -> None:
    """A bounded listener that did not count has taken these after all."""
    if ledger.scalar("SELECT 1 FROM retained LIMIT 1"):
        _match(ledger, [account], "sequence > ? AND sequence <= ?", (after, upto))


def _match(ledger: Ledger, accounts: list[Account], chosen: str, values: Any) -> list[int]:
    """Counts chosen copies as matched if one of the listeners is owed the message, and not a gap
    in its place. Returns those that were unmatched."""
    with ledger.charging("retained"):
        rows = ledger.database.execute(
            f"UPDATE retained SET unmatched = 0 WHERE {chosen} AND unmatched AND EXISTS "
            "(SELECT 1 FROM owed JOIN messages USING (sequence) WHERE sequence = retained.sequence "
            "AND messages.checksum = retained.checksum "
            "AND listener IN (SELECT value FROM json_each(?))) RETURNING sequence",
            (*values, json.dumps([one.id for one in accounts])),
        ).fetchall()
    return [sequence for (sequence,) in rows]


def is_in_use(ledger: Ledger) -> bool:
    return bool(ledger.scalar("SELECT gap_at OR EXISTS (SELECT 1 FROM retained) FROM retention"))


def warning(ledger: Ledger, limits: LedgerLimits) -> str | None:
    """What to tell the operator if a limit is reached, or nearly so."""
    what = "messages retained for listeners that this host may not know of"
    cure = "bring back the missing hosts, or forget them (see `odsbus status`)"
    if ledger.scalar("SELECT gap_at FROM retention"):
        return f"{what} are past retention_s or retention_bytes, so the oldest are deleted: {cure}"
    stored = ledger.scalar("SELECT stored FROM retained ORDER BY sequence LIMIT 1")
    is_old = stored is not None and ledger.now - stored >= WARNING_SHARE * limits.retention_s
    if is_old or ledger.space().retained >= WARNING_SHARE * limits.retention_bytes:
        return f"{what} are at {WARNING_SHARE:.0%} of retention_s or retention_bytes: {cure}"
    return None


def _give_up(ledger: Ledger, oldest: list[int]) -> None:
    ledger.database.execute("UPDATE retention SET gap_at = ?", (oldest[-1] - 1,))
    _delete(ledger, oldest)


def _delete(ledger: Ledger, sequences: list[int]) -> None:
    """A message that no listener ever matched was not kept after all, so its id is forgotten.

    Of the bounded listeners that did not count when it was stored, those that are connected do now.
    """
    if not sequences:
        return
    listed, execute = (json.dumps(sequences),), ledger.database.execute
    chosen = "sequence IN (SELECT value FROM json_each(?))"
    accounts = ledger.accounts.by_name
    if back := [one for one in map(accounts.get, ledger.holders) if one and one.is_bounded]:
        bounded_listeners.require(ledger.database, _match(ledger, back, chosen, listed))
    for sequence, expires, check, record, publisher, stored, is_required in execute(
        "SELECT sequence, expires, checksum, record, publisher, stored, unmatched FROM retained "
        f"WHERE {chosen} AND (unmatched OR listeners = '[]')",
        listed,
    ):
        if is_required:
            ledger.count_unmatched(publisher)
        if is_whole(sequence, expires, check, record):
            id = record_contexts.read_text(first_record(record), kinds.ID_CONTEXT)
            ids.forget(ledger, publisher, id or "", stored)
    with ledger.charging("retained"):
        execute(f"DELETE FROM retained WHERE {chosen}", listed)
