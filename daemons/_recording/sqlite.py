"""A store in one SQLite file."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

from odsbus._sqlite import ForeignDatabase, error_code, has_table, lock, open_database
from odsbus.daemons._recording.database import Database, DisplacedError, Mode, Row, StoreError

_ROWS_AT_ONCE = 1024
_APPLICATION_ID = 0x4F445353
_READ_ACTIONS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)


def allow_only_reading(connection: sqlite3.Connection) -> None:
    """Needs an authorizer: even a read-only connection can ATTACH or VACUUM INTO a file."""
    connection.execute("SELECT * FROM json_each('[]'), json_tree('[]')")  # First use is a write.
    connection.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in _READ_ACTIONS else sqlite3.SQLITE_DENY
    )
    connection.set_progress_handler(lambda: 0, 100_000)  # So that Ctrl-C is noticed.


class Sqlite(Database):
    """Implements `Database` with a file in WAL mode, and refuses other programs' databases."""

    is_postgres = False

    def __init__(self, location: str, mode: Mode) -> None:
        self.name = location
        self._path = Path(location).resolve()
        self._writes = mode != "read"
        self._lock_file: int | None = None
        if not (self._path.parent.is_dir() if self._writes else self._path.exists()):
            raise StoreError(f"{location}: there is no such {'folder' if self._writes else 'file'}")
        if self._path.exists() and not self._path.is_file():
            raise StoreError(f"{location} is not a file")
        with self._as_store_errors():
            self._connection = open_database(
                self._path,
                application_id=_APPLICATION_ID,
                pragmas=["cache_size = -65536", "journal_size_limit = 67108864"],
                read_only=not self._writes,
                autocommit=True,
            )
        self._inode = self._inode_now()

    def run(self, sql: str, *parameters: object) -> list[Row]:
        sql = sql.replace("AMONG(?)", "IN (SELECT value FROM json_each(?))")
        values = [json.dumps(one) if type(one) is list else one for one in parameters]
        with self._as_store_errors():
            return self._connection.execute(sql, values).fetchall()

    def insert(self, table: str, columns: str, rows: Sequence[Row], replacing: str = "") -> None:
        """Puts many rows in a statement: each releases the GIL, which is slow to regain."""
        slots, start = f"({', '.join('?' * len(columns.split(', ')))})", 0
        while start < len(rows):
            # Powers of two, so that the prepared statements are few.
            count = min(_ROWS_AT_ONCE, 1 << (len(rows) - start).bit_length() - 1)
            sql = f"INSERT INTO {table} ({columns}) VALUES {', '.join([slots] * count)}"
            values = list(chain.from_iterable(rows[start : start + count]))
            with self._as_store_errors():
                self._connection.execute(sql + self._replacing_clause(columns, replacing), values)
            start += count

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE" if self._writes else "BEGIN")
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise
        if self._writes and self._inode_now() != self._inode:  # SQLite would write on, unseen.
            raise DisplacedError(f"{self.name} has been deleted, moved or replaced while in use")

    def _inode_now(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None

    def has_table(self, table: str) -> bool:
        with self._as_store_errors():
            return has_table(self._connection, table)

    def query(self, sql: str) -> tuple[list[str], Iterator[Row]]:
        with self._as_store_errors():
            allow_only_reading(self._connection)
            cursor = self._connection.execute(sql)
        if cursor.description is None:
            raise StoreError(f"{self.name}: give a statement that returns rows, such as SELECT")
        return [column[0] for column in cursor.description], self._rows(cursor)

    def _rows(self, cursor: sqlite3.Cursor) -> Iterator[Row]:
        with self._as_store_errors():
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield from rows

    def try_lock(self, role: str) -> bool:
        try:
            self._lock_file = lock(Path(f"{self._path}-{role}"), 0o644)
        except BlockingIOError:
            return False
        except OSError as error:
            raise StoreError(f"{self.name} cannot be locked: {error.strerror}") from None
        return True

    def close(self) -> None:
        """Makes sure that the last connection to close is a read-only one.

        A writer that closed last would remove the -wal and -shm files, and users who cannot write
        to the folder could then not open the database.
        """
        with suppress(sqlite3.Error), ExitStack() as last:
            if self._writes:
                self._connection.execute("PRAGMA busy_timeout = 0")
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                reader = open_database(self._path, application_id=_APPLICATION_ID, read_only=True)
                last.enter_context(closing(reader))
            self._connection.close()
        self._connection.close()
        if self._lock_file is not None:
            os.close(self._lock_file)
            self._lock_file = None

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except ForeignDatabase:
            problem = f"{self.name} is another program's database, and is left alone"
            raise StoreError(problem) from None
        except (sqlite3.Error, UnicodeError) as error:
            code = error_code(error)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            cause = "a query can only read" if code == sqlite3.SQLITE_AUTH else error
            raise StoreError(f"{self.name}: {cause}") from None
