"""Ledger tasks that look after it: expiry, forgetting, and what operators ask."""

import sqlite3
from collections import Counter
from typing import Any, NamedTuple

from odsbus.transports.certified.ledger import Ledger, Refusal
from odsbus.transports.certified.sending import is_whole, last_owed

_ROWS_PER_TIDY = 5000
_SMALL_BYTES = 4 * 1024 * 1024
_RETURN_S = 60.0  # After a start, time for clients to send again what they had in flight.
_MAX_PROBLEMS = 100


class Tidied(NamedTuple):
    expired: dict[tuple[str, str], int]  # By publisher and listener.
    last_owed: dict[int, int]
    again_in_s: float


def report_lost_commits(ledger: Ledger, text: str) -> None:
    """Give each listener a gap. Any message that is left may have been delivered already."""
    ledger.sequence += 1
    listeners = [account for account in ledger.accounts.by_name.values() if account.patterns]
    for account in listeners:
        ledger.accounts.note_sent(account, 0, ledger.sequence)
    if listeners:
        ledger.put_notice(ledger.sequence, "", text)
    ledger.insert("owed", "column1, ?", [ledger.sequence], [(one.id,) for one in listeners])
    ledger.database.execute("UPDATE ledger SET id = id")  # A commit, so that it is counted anew.
    ledger.save_accounts()


def tidy(ledger: Ledger, remember_ids_s: float) -> Tidied:
    database, now = ledger.database, ledger.now
    expired, ledger.expired = ledger.expired, Counter()
    query = f"SELECT sequence FROM messages WHERE expires <= ? LIMIT {_ROWS_PER_TIDY}"
    due = [sequence for (sequence,) in database.execute(query, (now,))]
    ledger.expire(due)
    busy = bool(due)
    ledger.was_tidied = True
    for table in ("ids", "tickets") if ledger.uptime_s > _RETURN_S else ("ids",):
        oldest = ledger.scalar(f"SELECT stored FROM {table} ORDER BY rowid LIMIT 1")
        keep_s = max(remember_ids_s, 86400) if table == "tickets" else remember_ids_s
        if oldest is not None and oldest < now - keep_s:
            busy |= (
                database.execute(
                    f"DELETE FROM {table} WHERE stored < ? AND rowid IN "
                    f"(SELECT rowid FROM {table} ORDER BY rowid LIMIT {_ROWS_PER_TIDY})",
                    (now - keep_s,),
                ).rowcount
                == _ROWS_PER_TIDY
            )
    if ledger.accounts.has_unsaved:
        ledger.save_accounts()
    soonest = ledger.scalar("SELECT min(expires) FROM messages WHERE expires IS NOT NULL")
    again_in_s = 0.0 if busy else float("inf") if soonest is None else soonest - now
    return Tidied(expired, last_owed(ledger), again_in_s)


def shrink_if_due(ledger: Ledger) -> None:
    """Outside any transaction. While it is busy, a ledger keeps a little room to use again."""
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
    """Once none of its messages is left, how many went unacknowledged. No row is passed twice."""
    first, last = waiting or (0, ledger.sequence)
    query = "SELECT sequence FROM messages WHERE sequence BETWEEN ? AND ? AND publisher = ? LIMIT 1"
    if left := ledger.scalar(query, first, last, publisher):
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
        "ids": ledger.scalar("SELECT count(*) FROM ids"),
        "used_bytes": ledger.used_bytes(),
        "limit_bytes": ledger.limit_bytes,
        "listeners": listeners,
    }


def verify(ledger: Ledger) -> dict[str, Any]:
    database, problems, damaged, count = ledger.database, [], list[int](), 0
    if ledger.lost_commits:
        problems.append(f"its last {ledger.lost_commits} commits were lost before it was opened")
    try:
        for row in database.execute("SELECT sequence, expires, checksum, record FROM messages"):
            count += 1
            if not is_whole(*row) and len(damaged) < _MAX_PROBLEMS:
                damaged.append(row[0])
        damaged += [
            sequence
            for (sequence,) in database.execute(
                "SELECT DISTINCT sequence FROM owed WHERE sequence NOT IN "
                f"(SELECT sequence FROM messages) LIMIT {_MAX_PROBLEMS}"
            )
        ]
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
    if (row and is_whole(*row)) or not ledger.scalar(
        "SELECT 1 FROM owed WHERE sequence = ?", sequence
    ):
        raise Refusal(f"no damaged message has the number {sequence}: see `odsbus ledger verify`")
    publisher = ledger.scalar("SELECT publisher FROM messages WHERE sequence = ?", sequence)
    ledger.count_unacknowledged(str(publisher), 1)
    ledger.put_notice(sequence, "", text)
