"""When a bounded listener counts for a publisher that requires a listener, and what it then keeps.

It counts while it is connected, and for a minute after, so that a restart of it or of a daemon
refuses nobody. After that it has lapsed, until it connects again. A message that is accepted for
bounded listeners alone is required: it is never dropped before a listener has acknowledged it.

Only a ledger that has needed them has the tables, so that other ledgers run no triggers.
"""

import json
import sqlite3
from collections.abc import Container, Iterable

from odsbus._sqlite import has_table
from odsbus.transports.certified.listener_accounts import Account

_LAPSE_S = 60.0
_REQUIRED_TABLES = (
    "CREATE TABLE required (sequence INTEGER PRIMARY KEY, bytes INTEGER NOT NULL)",
    "CREATE TABLE required_space (bytes INTEGER NOT NULL)",
    "INSERT INTO required_space VALUES (0)",
    "CREATE TRIGGER required_added AFTER INSERT ON required "
    "BEGIN UPDATE required_space SET bytes = bytes + new.bytes; END",
    "CREATE TRIGGER required_removed AFTER DELETE ON required "
    "BEGIN UPDATE required_space SET bytes = bytes - old.bytes; END",
    "CREATE TRIGGER message_removed AFTER DELETE ON messages "
    "BEGIN DELETE FROM required WHERE sequence = old.sequence; END",
)
_ROW_BYTES = 128  # What a message's rows and index entries take, beside its record.


class Absences:
    """Finds the bounded listeners that have lapsed. Only the daemon's running time counts."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._away_since: dict[str, float] = {}
        self._lapsed = self._stored()

    def has_lapsed(self, account: Account) -> bool:
        return account.is_bounded and account.name in self._lapsed

    def handle_connected(self, name: str) -> None:
        self._away_since.pop(name, None)
        self._lapsed.discard(name)

    def update(self, bounded: Iterable[str], connected: Container[str], now: float) -> None:
        away = {name: self._away_since.get(name, now) for name in bounded if name not in connected}
        self._away_since = away
        self._lapsed = {one for one in away if one in self._lapsed or now - away[one] >= _LAPSE_S}
        if self._lapsed != self._stored():
            execute = self._database.execute
            execute("CREATE TABLE IF NOT EXISTS lapsed (name TEXT NOT NULL)")
            execute("DELETE FROM lapsed")
            names = json.dumps(sorted(self._lapsed))
            execute("INSERT INTO lapsed SELECT value FROM json_each(?)", (names,))

    def _stored(self) -> set[str]:
        if not has_table(self._database, "lapsed"):
            return set()
        return {name for (name,) in self._database.execute("SELECT name FROM lapsed")}


def require(database: sqlite3.Connection, sequences: list[int]) -> None:
    """Marks stored messages as required."""
    if not sequences:
        return
    if not has_table(database, "required"):
        for statement in _REQUIRED_TABLES:
            database.execute(statement)
    database.execute(
        f"INSERT OR IGNORE INTO required SELECT sequence, length(record) + {_ROW_BYTES} "
        "FROM messages WHERE sequence IN (SELECT value FROM json_each(?))",
        (json.dumps(sequences),),
    )


def release(database: sqlite3.Connection, listener: int, after: int, upto: int) -> None:
    """The listener has acknowledged these. Call it while they are still owed."""
    if has_table(database, "required"):
        database.execute(
            "DELETE FROM required WHERE sequence IN "
            "(SELECT sequence FROM owed WHERE listener = ? AND sequence > ? AND sequence <= ?)",
            (listener, after, upto),
        )


def required_bytes(database: sqlite3.Connection) -> int:
    if not has_table(database, "required"):
        return 0
    return int(database.execute("SELECT bytes FROM required_space").fetchall()[0][0])


def is_required_sql(database: sqlite3.Connection) -> str:
    """A condition on a row of `messages`."""
    if not has_table(database, "required"):
        return "0"
    return "EXISTS (SELECT 1 FROM required WHERE sequence = messages.sequence)"
