"""The ledger's files: an SQLite database, and a count of its commits that is kept beside it.

SQLite takes any damage in its write-ahead log for a torn tail, and drops the commits behind it
without a word. The count is written after each commit is on disk, so it can lag but never lead:
a database with fewer commits has lost some that were acknowledged.
"""

import json
import os
import secrets
import sqlite3
import struct
import zlib
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from odsbus._sqlite import error_code, open_database, pragma
from odsbus._sqlite_guard import FileGuard

FORMAT_VERSION = 2

# A new ledger is created in format 1 and upgraded, so that it is the same as an upgraded one.
_FORMAT_1 = """
CREATE TABLE ledger (
    id INTEGER NOT NULL, commits INTEGER NOT NULL, sequence INTEGER NOT NULL,
    clock REAL NOT NULL, wall REAL NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE messages (
    sequence INTEGER PRIMARY KEY, publisher TEXT NOT NULL, stored REAL NOT NULL, expires REAL,
    checksum INTEGER NOT NULL, record BLOB NOT NULL);
CREATE INDEX messages_by_expiry ON messages (expires) WHERE expires IS NOT NULL;
CREATE TABLE owed (
    listener INTEGER NOT NULL, sequence INTEGER NOT NULL, PRIMARY KEY (listener, sequence)
) WITHOUT ROWID;
CREATE INDEX owed_by_sequence ON owed (sequence);
CREATE TABLE listeners (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, enrolment TEXT, expected TEXT NOT NULL,
    holder INTEGER NOT NULL, sent INTEGER NOT NULL, sent_before INTEGER NOT NULL,
    checksum INTEGER NOT NULL);
CREATE TABLE acks (
    listener TEXT NOT NULL, ledger INTEGER NOT NULL, ranges TEXT NOT NULL,
    checksum INTEGER NOT NULL, PRIMARY KEY (listener, ledger));
CREATE TABLE ids (
    publisher TEXT NOT NULL, id TEXT NOT NULL, stored REAL NOT NULL, UNIQUE (publisher, id));
CREATE TABLE tickets (
    session INTEGER NOT NULL, number INTEGER NOT NULL, stored REAL NOT NULL,
    UNIQUE (session, number));
"""

# `space` holds the bytes that ids and retained messages take, since each has a budget of its own.
_FORMAT_2 = """
ALTER TABLE ids RENAME TO old_ids;
CREATE TABLE ids (
    bucket INTEGER NOT NULL, key BLOB NOT NULL, PRIMARY KEY (bucket, key)) WITHOUT ROWID;
CREATE TABLE id_buckets (
    number INTEGER PRIMARY KEY, first_at REAL NOT NULL, last_at REAL NOT NULL,
    size INTEGER NOT NULL);
CREATE TABLE hash_key (key TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE retained (
    sequence INTEGER PRIMARY KEY, publisher TEXT NOT NULL, stored REAL NOT NULL, expires REAL,
    checksum INTEGER NOT NULL, record BLOB NOT NULL, listeners TEXT NOT NULL,
    unmatched INTEGER NOT NULL);
CREATE INDEX retained_by_expiry ON retained (expires) WHERE expires IS NOT NULL;
CREATE INDEX retained_unmatched ON retained (publisher) WHERE unmatched;
CREATE TABLE retention (gap_at INTEGER);
INSERT INTO retention VALUES (NULL);
CREATE TABLE space (ids INTEGER NOT NULL, retained INTEGER NOT NULL);
INSERT INTO space VALUES (0, 0);
"""

_CHECKED = struct.Struct("<Qd")
_COUNT_VERSION = 1
_COUNT = struct.Struct("<BQQ")  # Its version, the ledger's id, its commits.
# The log keeps this much when idle, so that acknowledgements can be written on a full disk.
_IDLE_LOG_BYTES = 128 * 1024
_BUSY_LOG_BYTES = 8 * 1024 * 1024
_VACUUM_PAGES = 4096


class UnusableLedger(Exception):
    """The ledger's file cannot be opened, or is damaged."""


class LedgerInUse(UnusableLedger):
    """Another process has the ledger's file open."""


class Medium(Protocol):
    """What a ledger is kept on. The simulation has one of its own."""

    database: sqlite3.Connection

    def counted_commits(self, ledger: int) -> int: ...
    def count_commit(self, ledger: int, commits: int) -> None: ...
    def free_bytes(self) -> int: ...
    def empty_log(self) -> None: ...
    def shrink(self, is_idle: bool) -> bool: ...


def checksum(sequence: int, expires: float | None, record: bytes) -> int:
    return zlib.crc32(record, zlib.crc32(_CHECKED.pack(sequence, expires or 0.0)))


def is_whole(sequence: object, expires: object, check: object, record: object) -> bool:
    return (
        type(sequence) is int
        and sequence > 0
        and type(record) is bytes
        and (expires is None or type(expires) is float)
        and checksum(sequence, expires, record) == check
    )


def sealed(*row: object) -> tuple[object, ...]:
    """A row of the small tables, with its checksum last."""
    return (*row, zlib.crc32(json.dumps(row).encode()))


def read_sealed(database: sqlite3.Connection, table: str) -> list[tuple[Any, ...]]:
    rows = database.execute(f"SELECT * FROM {table}").fetchall()
    if any(sealed(*row[:-1]) != row for row in rows):
        raise ValueError(f"a row of {table} fails its checksum")
    return [row[:-1] for row in rows]


def schema(ledger: int) -> str:
    """The statements that create an empty ledger with this id."""
    first_row = f"INSERT INTO ledger VALUES {sealed(ledger, 0, 0, 0.0, 0.0)};"
    return f"{_FORMAT_1} {first_row} {_upgrade()} DROP TABLE old_ids"


def _upgrade() -> str:
    key = f"INSERT INTO hash_key VALUES {sealed(secrets.token_hex(16))};"
    return f"{_FORMAT_2} {key} PRAGMA user_version = {FORMAT_VERSION};"


class LedgerFile:
    """The ledger's files, for one thread at a time. A commit returns once it is on disk.

    Without `upgrade`, a file of an earlier format stays as it is, and can only be verified.
    """

    def __init__(self, folder: Path, upgrade: bool = True) -> None:
        self.path = folder / "ledger.db"
        try:
            self.database = open_database(
                self.path,
                schema(secrets.randbits(63) or 1),
                FORMAT_VERSION,
                auto_vacuum="INCREMENTAL",
                pragmas=["cell_size_check = ON", "secure_delete = FAST", "temp_store = MEMORY"],
                exclusive=True,
                autocommit=True,
                timeout_s=0,
            )
            self._pragma = partial(pragma, self.database)
            try:
                if upgrade and self._pragma("user_version") == 1:
                    self.database.executescript(f"BEGIN; {_upgrade()} COMMIT;")
                self.guard = FileGuard(self.path, self.database)
                self._count = os.open(folder / "ledger.count", os.O_RDWR | os.O_CREAT, 0o644)
            except BaseException:
                self.database.close()
                raise
        except (sqlite3.Error, OSError, ValueError) as error:
            is_busy = error_code(error) == sqlite3.SQLITE_BUSY
            raise (LedgerInUse if is_busy else UnusableLedger)(str(error)) from None

    def counted_commits(self, ledger: int) -> int:
        data = os.pread(self._count, _COUNT.size, 0)
        counted = _COUNT.unpack(data) if len(data) == _COUNT.size else (0, 0, 0)
        return int(counted[2]) if counted[:2] == (_COUNT_VERSION, ledger) else 0

    def count_commit(self, ledger: int, commits: int) -> None:
        os.pwrite(self._count, _COUNT.pack(_COUNT_VERSION, ledger, commits), 0)

    def free_bytes(self) -> int:
        """What the disk has left once the log is copied into the database."""
        disk = os.fstatvfs(self._count)
        whole = self._pragma("page_count") * self._pragma("page_size")
        return disk.f_bavail * disk.f_frsize - max(0, whole - self.path.stat().st_size)

    def empty_log(self) -> None:
        self._pragma("wal_checkpoint(RESTART)")

    def shrink(self, is_idle: bool) -> bool:
        """Give some free pages back to the disk. Returns whether there is more to give."""
        if self.guard.is_being_copied:
            return True
        self.database.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
        self.empty_log()
        # The first write to an emptied log cuts it. A busy log keeps its size, since syncing a
        # file that grows takes twice as long.
        self._pragma(f"journal_size_limit = {_IDLE_LOG_BYTES if is_idle else _BUSY_LOG_BYTES}")
        self._pragma(f"user_version = {FORMAT_VERSION}")
        self._pragma(f"journal_size_limit = {_BUSY_LOG_BYTES}")
        return not is_idle or self._pragma("freelist_count") > 0

    def close(self) -> None:
        self.guard.check()
        self.database.close()
        os.close(self._count)
