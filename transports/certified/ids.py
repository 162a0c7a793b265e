"""The ids that a ledger remembers in order to recognise a repeated message.

An id is stored as a 12-byte key: an 80-bit keyed hash of the publisher and all but the last two
bytes of the id, followed by those two bytes. Ids that count upwards therefore share a page, so a
transaction of many such messages writes few pages. With 100 million ids stored, the chance that a
new one is mistaken for a repeat is below 1e-16.

Keys carry no time. They are grouped in buckets, each of which covers a sixth of `remember_ids_s`
and is forgotten whole once its newest id is old enough. A lookup searches each bucket's part of
the B-tree, so about seven times.

A ledger of format 1 stored ids as text. Those stay in the table `old_ids`, where lookups find them,
until `tidy` has converted them. It does so a few thousand to a commit, so an upgrade neither delays
the daemon's start nor loses an id in a crash.
"""

import hashlib
import itertools
from typing import NamedTuple

from odsbus.transports.certified.ledger import Ledger
from odsbus.transports.certified.limits import ROWS_PER_TIDY, WARNING_SHARE, LedgerLimits

_BUCKETS = 6
_HASH_BYTES, _TAIL_BYTES = 10, 2
_IDS_PER_QUERY = 500
_FORECAST_SHARE = 0.05  # A shorter burst than this share of the budget says little about a day.


class _Bucket(NamedTuple):
    """A row of `id_buckets`: the ids that were stored between two times."""

    number: int
    first_at: float
    last_at: float
    size: int


def keys_of(ledger: Ledger, publisher: str, ids: list[str]) -> dict[str, bytes]:
    name = publisher.encode()
    start = hashlib.blake2b(b"%d %b" % (len(name), name), digest_size=_HASH_BYTES, key=ledger.key)
    heads, keys = dict[bytes, bytes](), {}
    for id in ids:
        # The prefix gives even the shortest id a tail. No UTF-8 text contains that byte.
        text = b"\xff\xff" + id.encode()
        head = text[:-_TAIL_BYTES]
        if head not in heads:
            hasher = start.copy()
            hasher.update(head)
            heads[head] = hasher.digest()
        keys[id] = heads[head] + text[-_TAIL_BYTES:]
    return keys


def known(ledger: Ledger, publisher: str, keys: dict[str, bytes], keep_s: float) -> set[str]:
    """Which of these ids are remembered."""
    ids, found, execute = list(keys), set[str](), ledger.database.execute
    for start in range(0, len(ids), _IDS_PER_QUERY):
        some = ids[start : start + _IDS_PER_QUERY]
        places = ",".join("?" * len(some))
        rows = execute(
            "SELECT key FROM ids WHERE bucket IN (SELECT number FROM id_buckets WHERE last_at >= ?)"
            f" AND key IN ({places})",
            [ledger.now - keep_s, *[bytearray(keys[id]) for id in some]],
        )
        if stored := {key for (key,) in rows}:
            found.update(id for id in some if keys[id] in stored)
        if ledger.has_old_ids:
            query = f"SELECT id FROM old_ids WHERE publisher = ? AND id IN ({places})"
            found.update(id for (id,) in execute(query, [publisher, *some]))
    return found


def remember(ledger: Ledger, keys: list[bytes], at: float, keep_s: float) -> None:
    if not keys:
        return
    execute, buckets = ledger.database.execute, _buckets(ledger)
    fitting = [one.number for one in buckets if 0 <= at - one.first_at < keep_s / _BUCKETS]
    if fitting:
        number = fitting[0]
        query = "UPDATE id_buckets SET last_at = max(last_at, ?), size = size + ? WHERE number = ?"
        execute(query, (at, len(keys), number))
    else:
        # Numbers are used again, because every key's row holds one and a small one is a byte.
        number = min(set(range(len(buckets) + 1)) - {one.number for one in buckets})
        execute("INSERT INTO id_buckets VALUES (?, ?, ?, ?)", (number, at, at, len(keys)))
    with ledger.charging("ids"):
        ledger.insert("ids", "?, column1", (number,), [(bytearray(key),) for key in keys])


def forget(ledger: Ledger, publisher: str, id: str, stored_at: float) -> None:
    """Forget the id that was remembered at that time, but not a later use of the same id."""
    key, execute = keys_of(ledger, publisher, [id])[id], ledger.database.execute
    with ledger.charging("ids"):
        for number, first_at, last_at, _ in _buckets(ledger):
            query = "DELETE FROM ids WHERE bucket = ? AND key = ?"
            if first_at <= stored_at <= last_at and execute(query, (number, key)).rowcount:
                execute("UPDATE id_buckets SET size = size - 1 WHERE number = ?", (number,))


def count(ledger: Ledger) -> int:
    old = ledger.scalar("SELECT count(*) FROM old_ids") if ledger.has_old_ids else 0
    return int(old + sum(one.size for one in _buckets(ledger)))


def tidy(ledger: Ledger, keep_s: float) -> bool:
    """Delete some ids that are too old, or convert some of format 1. Returns whether it did."""
    if ledger.has_old_ids and _convert_some(ledger, keep_s):
        return True
    execute = ledger.database.execute
    number = ledger.scalar("SELECT number FROM id_buckets WHERE last_at < ?", ledger.now - keep_s)
    if number is None:
        return False
    with ledger.charging("ids"):
        deleted = execute(
            "DELETE FROM ids WHERE bucket = ?1 AND key IN "
            f"(SELECT key FROM ids WHERE bucket = ?1 LIMIT {ROWS_PER_TIDY})",
            (number,),
        ).rowcount
    if deleted < ROWS_PER_TIDY:
        execute("DELETE FROM id_buckets WHERE number = ?", (number,))
    else:
        execute("UPDATE id_buckets SET size = size - ? WHERE number = ?", (deleted, number))
    return True


def warning(ledger: Ledger, limits: LedgerLimits) -> str | None:
    """What to tell the operator if the budget is used up, nearly so, or will be at this rate."""
    used, buckets = ledger.space().ids, _buckets(ledger)
    cure = "raise id_bytes, lower remember_ids_s, or publish without ids"
    if used >= limits.id_bytes:
        return f"remembered ids fill their budget, so messages with a new id are refused: {cure}"
    if used >= WARNING_SHARE * limits.id_bytes:
        return f"remembered ids use over {WARNING_SHARE:.0%} of their budget: {cure}"
    if used < _FORECAST_SHARE * limits.id_bytes or not buckets:
        return None
    age_s = ledger.now - min(one.first_at for one in buckets)
    if used * limits.remember_ids_s * (1 + 1 / _BUCKETS) > limits.id_bytes * age_s:
        return f"at this rate, remembered ids will fill their budget: {cure}"
    return None


def _buckets(ledger: Ledger) -> list[_Bucket]:
    return [_Bucket(*row) for row in ledger.database.execute("SELECT * FROM id_buckets")]


def _convert_some(ledger: Ledger, keep_s: float) -> bool:
    query = f"SELECT rowid, publisher, id, stored FROM old_ids ORDER BY 1 LIMIT {ROWS_PER_TIDY}"
    rows = ledger.database.execute(query).fetchall()
    for _, group in itertools.groupby(rows, lambda row: row[3] // (keep_s / _BUCKETS)):
        some = list(group)
        keys = [keys_of(ledger, publisher, [id])[id] for _, publisher, id, _ in some]
        remember(ledger, keys, max(row[3] for row in some), keep_s)
    if rows:
        ledger.database.execute("DELETE FROM old_ids WHERE rowid <= ?", (rows[-1][0],))
    return bool(rows)
