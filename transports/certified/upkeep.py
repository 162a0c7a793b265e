"""Ledger tasks for maintenance: expiry, freeing space, and operators' requests."""

import json
import sqlite3
from collections import Counter
from typing import Any, NamedTuple

from odsbus.transports.certified import bounded_listeners, ids, retention, shedding
from odsbus.transports.certified.file import is_whole
from odsbus.transports.certified.ledger import Ledger, Refusal
from odsbus.transports.certified.limits import ROWS_PER_TIDY, LedgerLimits
from odsbus.transports.certified.sending import last_owed

_SMALL_BYTES = 4 * 1024 * 1024
_RETURN_S = 60.0  # After a start, time for clients to send again what they had in flight.
_TICKETS_S = 86400.0
_MAX_PROBLEMS = 100


class Tidied(NamedTuple):
    """What one round of `tidy` found, and when the next is due."""

    expired: dict[tuple[str, str | None], int]  # As `Ledger.expired`.
    last_owed: dict[int, int]
    again_in_s: float
    is_retaining: bool
    warnings: dict[str, str | None]  # By the topic of the advisory.
    shed: list[str]  # The bounded listeners that have begun to lose messages.


def tidy(ledger: Ledger, limits: LedgerLimits, knows_all_listeners: bool) -> Tidied:
    database, now = ledger.database, ledger.now
    if ledger.accounts.has_unsaved:  # First, since retained messages may be owed to them.
        ledger.save_accounts()
    query = f"SELECT sequence FROM messages WHERE expires <= ? LIMIT {ROWS_PER_TIDY}"
    due = [sequence for (sequence,) in database.execute(query, (now,))]
    ledger.expire(due)
    ledger.was_tidied = True
    busy = bool(due)
    busy |= retention.tidy(ledger, limits, knows_all_listeners)
    busy |= shedding.tidy(ledger)
    busy |= ids.tidy(ledger, limits.remember_ids_s)
    if ledger.uptime_s > _RETURN_S:
        busy |= _forget_tickets(ledger, now - max(limits.remember_ids_s, _TICKETS_S))
    soonest = ledger.scalar("SELECT min(expires) FROM messages WHERE expires IS NOT NULL")
    again_in_s = 0.0 if busy else float("inf") if soonest is None else soonest - now
    warnings = {
        "ledger.ids": ids.warning(ledger, limits),
        "ledger.retention": retention.warning(ledger, limits),
    }
    owed, is_retaining = last_owed(ledger, ledger.holders), retention.is_in_use(ledger)
    expired, ledger.expired = ledger.expired, Counter()
    shed, ledger.newly_shed = sorted(ledger.newly_shed), set()
    return Tidied(expired, owed, again_in_s, is_retaining, warnings, shed)


def _forget_tickets(ledger: Ledger, before: float) -> bool:
    """Returns whether there may be more to forget."""
    oldest = ledger.scalar("SELECT stored FROM tickets ORDER BY rowid LIMIT 1")
    if oldest is None or oldest >= before:
        return False
    deleted = ledger.database.execute(
        "DELETE FROM tickets WHERE stored < ? AND rowid IN "
        f"(SELECT rowid FROM tickets ORDER BY rowid LIMIT {ROWS_PER_TIDY})",
        (before,),
    )
    return deleted.rowcount == ROWS_PER_TIDY


def shrink_if_due(ledger: Ledger) -> None:
    """Give free pages back to the disk, outside any transaction. A busy ledger keeps a few to use
    again."""
    if not ledger.was_tidied:
        return
    busy, ledger.written_since_tidy, ledger.was_tidied = ledger.written_since_tidy, False, False
    try:
        spare = ledger.scalar("PRAGMA freelist_count") * ledger.scalar("PRAGMA page_size")
        if ledger.may_shrink and (not busy or spare > _SMALL_BYTES):
            ledger.may_shrink = ledger.medium.shrink(is_idle=not busy)
    except sqlite3.Error:
        ledger.may_shrink = False  # The next write finds the same trouble, and reports it.


class Waiting(NamedTuple):
    """The first of a publisher's messages that is still here, and the last that is waited for."""

    first: int
    last: int


def drained(ledger: Ledger, publisher: str, waiting: Waiting | None) -> int | Waiting:
    """Once none of its messages is left, how many went unacknowledged. No row is passed twice.

    A retained message is waited for only while it requires a listener and none has matched.
    A bounded listener is waited for only while it is connected, or if the message is required.
    """
    first, last = waiting or (0, ledger.sequence)
    last = max(last, ledger.last_renumbered)
    chosen = "sequence BETWEEN ? AND ? AND publisher = ?"
    accounts = ledger.accounts.by_name.values()
    away = [one.id for one in accounts if one.is_bounded and one.name not in ledger.holders]
    is_awaited = (
        "(EXISTS (SELECT 1 FROM owed WHERE sequence = messages.sequence "
        "AND listener NOT IN (SELECT value FROM json_each(?))) "
        f"OR {bounded_listeners.is_required_sql(ledger.database)})"
    )
    query = (
        "SELECT min(sequence) FROM (SELECT min(sequence) AS sequence FROM messages "
        f"WHERE {is_awaited} AND {chosen} "
        f"UNION ALL SELECT min(sequence) FROM retained WHERE unmatched AND {chosen})"
    )
    if left := ledger.scalar(query, json.dumps(away), *(first, last, publisher) * 2):
        return Waiting(left, last)
    return ledger.unacknowledged(publisher)


def describe(ledger: Ledger) -> dict[str, Any]:
    listeners = []
    for name, account in sorted(ledger.accounts.by_name.items()):
        backlog, first = ledger.database.execute(
            "SELECT count(*), min(sequence) FROM owed WHERE listener = ?", (account.id,)
        ).fetchone()
        stored = ledger.scalar("SELECT stored FROM messages WHERE sequence = ?", first)
        if account.patterns or backlog:
            listeners.append(
                {
                    "name": name,
                    "patterns": list(account.patterns),
                    "registered": account.is_registered,
                    "connected": name in ledger.holders,
                    "backlog": backlog,
                    "oldest_s": round(ledger.now - stored, 1) if type(stored) is float else None,
                }
            )
    return {
        "messages": ledger.scalar("SELECT count(*) FROM messages"),
        "ids": ids.count(ledger),
        "id_bytes": ledger.space().ids,
        "retained": ledger.scalar("SELECT count(*) FROM retained"),
        "retained_bytes": ledger.space().retained,
        "used_bytes": ledger.used_bytes(),
        "limit_bytes": ledger.limit_bytes,
        "listeners": listeners,
    }


def has_listener(ledger: Ledger, name: str) -> bool:
    account = ledger.accounts.by_name.get(name)
    return bool(account and account.patterns)


def verify(ledger: Ledger) -> dict[str, Any]:
    database, problems, damaged, count = ledger.database, [], list[int](), 0
    if ledger.lost_commits:
        problems.append(f"its last {ledger.lost_commits} commits were lost before it was opened")
    try:
        for row in database.execute("SELECT sequence, expires, checksum, record FROM messages"):
            count += 1
            if not is_whole(*row) and len(damaged) < _MAX_PROBLEMS:
                damaged.append(row[0])
        missing = database.execute(
            "SELECT DISTINCT sequence FROM owed WHERE sequence NOT IN "
            f"(SELECT sequence FROM messages) LIMIT {_MAX_PROBLEMS}"
        )
        damaged += [sequence for (sequence,) in missing]
        lines = database.execute(f"PRAGMA integrity_check({_MAX_PROBLEMS})").fetchall()
        problems += [f"its structure is damaged: {line}" for (line,) in lines if line != "ok"]
    except (sqlite3.Error, ValueError) as error:
        problems.append(f"it cannot be read after {count} messages: {error}")
    problems += [f"message {sequence} is damaged" for sequence in damaged]
    return {"messages": count, "problems": problems, "damaged": damaged}


def discard(ledger: Ledger, sequence: int, text: str) -> None:
    """Give up a damaged message. Its listeners get a gap in its place."""
    query = "SELECT sequence, expires, checksum, record FROM messages WHERE sequence = ?"
    row = ledger.database.execute(query, (sequence,)).fetchone()
    is_owed = ledger.scalar("SELECT 1 FROM owed WHERE sequence = ?", sequence)
    if (row and is_whole(*row)) or not is_owed:
        raise Refusal(f"no damaged message has the number {sequence}: see `odsbus ledger verify`")
    publisher = ledger.scalar("SELECT publisher FROM messages WHERE sequence = ?", sequence)
    ledger.count_unacknowledged(str(publisher), 1)
    ledger.put_notice(sequence, "", text)
