"""What the services need of a database. SQL is written with `?`, in what both kinds understand."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

import odsbus

Row = tuple[Any, ...]
Mode = Literal["read", "create"]

URL_FORM = "write a store on PostgreSQL as postgresql://USER@HOST:PORT/DATABASE"


class StoreError(odsbus.Error):
    """Its text names the store."""


class Database(Protocol):
    """One connection, for one thread at a time. Every failure is a StoreError."""

    name: str  # Without any password.
    is_postgres: bool

    def run(self, sql: str, *parameters: object) -> list[Row]:
        """A list as a parameter goes with `AMONG(?)` in the SQL."""

    def insert(self, table: str, columns: str, rows: Sequence[Row], replacing: str = "") -> None:
        """`replacing` names the columns of a key, whose earlier rows give way."""

    def transaction(self) -> AbstractContextManager[None]:
        """All that is read in it is of one moment. What is written is on disk at its end."""

    def has_table(self, table: str) -> bool: ...

    def query(self, sql: str) -> tuple[list[str], Iterator[Row]]:
        """A user's statement, which can change nothing. Returns its columns' names too."""

    def try_lock(self, role: str) -> bool:
        """Until this connection ends."""

    def close(self) -> None: ...


def open_database(place: str, mode: Mode) -> Database:
    scheme, is_url, _ = place.partition("://")
    if not is_url:
        if re.search(r"^postgres(ql)?:|\b(password|dbname)=", place):
            raise StoreError(URL_FORM)
        from odsbus.daemons._recording.sqlite import Sqlite

        return Sqlite(place, mode)
    if scheme not in ("postgres", "postgresql"):
        raise StoreError(f"a store is a file's path or a postgresql:// URL, not {scheme[:20]}://")
    try:
        from odsbus.daemons._recording.postgres import Postgres
    except ImportError as error:
        raise StoreError(
            f"PostgreSQL needs psycopg ({error}). Install it with: pip install 'odsbus[postgres]'"
        ) from None
    return Postgres(place, mode)


def replacing_clause(columns: str, key: str) -> str:
    others = [name for name in columns.split(", ") if name not in key.split(", ")]
    changes = ", ".join(f"{name} = excluded.{name}" for name in others)
    return f" ON CONFLICT ({key}) DO UPDATE SET {changes}" if key else ""


def check_format(database: Database, found: int, known: int) -> None:
    if found != known:
        raise StoreError(
            f"{database.name} is of format {found}, and this release reads {known}: upgrade odsbus"
        )
