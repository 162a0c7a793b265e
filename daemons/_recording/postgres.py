"""A store on a PostgreSQL server."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from odsbus.daemons._recording.database import URL_FORM, Database, Mode, Row, StoreError

# Both ends must notice a dead connection: the client to reconnect, the server to free its locks.
_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 5000,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "application_name": "odsbus",
}
_WRITER_SETTINGS = (
    "idle_in_transaction_session_timeout = 5000",
    "tcp_keepalives_idle = 5",
    "tcp_keepalives_interval = 1",
    "tcp_keepalives_count = 5",
    # Tables grow faster than their statistics, and each of a writer's queries has an index.
    "plan_cache_mode = force_custom_plan",
    "enable_seqscan = off",
    "jit = off",
)


def _connection_parameters(url: str) -> dict[str, Any]:
    """Errors never quote the URL, because any part of a malformed one could be the password."""
    with suppress(psycopg.Error, ValueError):
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        place = f"{options.get('host')}{options.get('dbname')}"
        if "@" not in place and re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
    raise StoreError(f"{URL_FORM}, with %40 for @ and %2F for / in a password")


class Postgres(Database):
    """Implements `Database` with psycopg."""

    is_postgres = True

    def __init__(self, url: str, mode: Mode) -> None:
        options = _connection_parameters(url)
        self.name = f"postgresql://{options.get('host', '')}/{options.get('dbname', '')}"
        self._connection: psycopg.Connection[Row]
        with self._as_store_errors():
            self._connection = psycopg.connect(autocommit=True, **options)
            if mode == "read":
                self._connection.read_only = True
                self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        for setting in _WRITER_SETTINGS if mode != "read" else ():
            self.run(f"SET {setting}")
        if mode != "read" and self.run("SHOW synchronous_commit") == [("off",)]:
            self.run("SET synchronous_commit = local")  # What is acknowledged must be on disk.
        if (encoding := self._connection.info.parameter_status("server_encoding")) != "UTF8":
            self.close()
            raise StoreError(f"{self.name} is in {encoding}: create it with ENCODING 'UTF8'")

    def run(self, sql: str, *parameters: object) -> list[Row]:
        sql = sql.replace("AMONG(?)", "= ANY(?)").replace("?", "%s").replace("BLOB", "BYTEA")
        with self._as_store_errors():
            cursor = self._connection.execute(sql.encode(), parameters or None)
            return cursor.fetchall() if cursor.description else []

    def insert(self, table: str, columns: str, rows: Sequence[Row], replacing: str = "") -> None:
        if not rows:
            return
        target = f"new_{table}" if replacing else table
        if replacing:
            self.run(f"CREATE TEMP TABLE IF NOT EXISTS {target} (LIKE {table})")
        copying = f"COPY {target} ({columns}) FROM STDIN".encode()
        with (
            self._as_store_errors(),
            self._connection.cursor() as cursor,
            cursor.copy(copying) as copy,
        ):
            for row in rows:
                copy.write_row(row)
        if replacing:
            moved = f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {target}"
            self.run(moved + self._replacing_clause(columns, replacing))
            self.run(f"TRUNCATE {target}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._as_store_errors(), self._connection.transaction():
            yield

    def has_table(self, table: str) -> bool:
        return self.run("SELECT to_regclass(?)", table) != [(None,)]

    def query(self, sql: str) -> tuple[list[str], Iterator[Row]]:
        """A server cursor takes one statement, so the SQL cannot end the read-only transaction."""
        with self._as_store_errors():
            self._connection.autocommit = False
            cursor = self._connection.cursor("query")
            cursor.itersize = 1000
            try:
                cursor.execute(sql.encode(errors="replace"))
            except psycopg.errors.SyntaxError as error:
                cause = f"{error.diag.message_primary}. A query is one statement, and can only read"
                raise StoreError(f"{self.name}: {cause}") from None
        return [column.name for column in cursor.description or ()], self._rows(cursor)

    def _rows(self, cursor: psycopg.ServerCursor[Row]) -> Iterator[Row]:
        with self._as_store_errors(), cursor:
            yield from cursor

    def try_lock(self, role: str) -> bool:
        sql = "SELECT pg_try_advisory_lock(hashtext(? || coalesce(current_schema(), '')))"
        return bool(self.run(sql, f"odsbus {role} ")[0][0])

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = error.diag.message_primary or " ".join(str(error).split())
            raise StoreError(f"{self.name}: {cause}") from None
