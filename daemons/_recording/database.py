"""The interface to a store's database. SQL must suit both backends, and use `?` for parameters."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

import odsbus

Row = tuple[Any, ...]
Mode = Literal["read", "create"]

URL_FORM = "write a store on PostgreSQL as postgresql://USER@HOST:PORT/DATABASE"

# What `create_tables` puts in place of the names in braces.
_SQLITE = {
    "id": "INTEGER",
    "time": "time",
    "utc": "strftime('%Y-%m-%dT%H:%M:%fZ', time, 'unixepoch')",
}
_POSTGRES = {
    "id": "BIGINT",
    "time": "time, id",
    "utc": """to_char(to_timestamp(time) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')""",
}


class StoreError(odsbus.Error):
    """A store cannot be opened, read or written. The message names the store."""


class DisplacedError(StoreError):
    """The store is no longer as this writer left it, usually since another has taken over."""


class Database(Protocol):
    """One connection, for one thread at a time. Every failure is a StoreError."""

    name: str  # Without any password.
    is_postgres: bool

    def run(self, sql: str, *parameters: object) -> list[Row]:
        """Returns the statement's rows. To test against a list parameter, write `AMONG(?)`."""

    def insert(self, table: str, columns: str, rows: Sequence[Row], replacing: str = "") -> None:
        """If `replacing` names the columns of a key, rows with the same key are overwritten."""

    def transaction(self) -> AbstractContextManager[None]:
        """Reads see one consistent snapshot. Writes are on disk when the block ends."""

    def has_table(self, table: str) -> bool: ...

    def query(self, sql: str) -> tuple[list[str], Iterator[Row]]:
        """Runs a user's statement read-only, and returns the column names and the rows."""

    def try_lock(self, role: str) -> bool:
        """Takes the exclusive lock for `role` if it is free, until this connection closes."""

    def close(self) -> None: ...

    def create_tables(self, statements: Iterable[str], header: str, row: Row) -> None:
        """Runs the statements unless the table `header` exists, and gives it any one `row`."""
        if self.has_table(header):
            return
        with self.transaction():
            if self.is_postgres:  # Two programs may start at once.
                self.run("SELECT pg_advisory_xact_lock(hashtext(?))", f"odsbus {header}")
            if not self.has_table(header):
                for sql in statements:
                    self.run(sql.format_map(_POSTGRES if self.is_postgres else _SQLITE))
                if row:
                    self.run(f"INSERT INTO {header} VALUES ({', '.join('?' * len(row))})", *row)

    def check_format(self, found: int, known: int) -> None:
        if found != known:
            raise StoreError(
                f"{self.name} is of format {found}, and this release reads {known}: upgrade odsbus"
            )

    def _replacing_clause(self, columns: str, key: str) -> str:
        others = [name for name in columns.split(", ") if name not in key.split(", ")]
        changes = ", ".join(f"{name} = excluded.{name}" for name in others)
        return f" ON CONFLICT ({key}) DO UPDATE SET {changes}" if key else ""
