"""The SQLite file in which each end keeps its unsent items, received items and session state."""

import os
import sqlite3
from collections.abc import Iterable
from typing import Any

from odsbus._errors import Error
from odsbus._protocol.values.json_form import from_json, to_json
from odsbus._sqlite import ForeignDatabase, error_code, open_database
from odsbus.transports.datalink.packing import Codecs

FORMAT = 1
CLIENT, GATEWAY = 0x6F646C63, 0x6F646C67  # As SQLite's application_id.

_TABLES = """
CREATE TABLE facts (owner TEXT, name TEXT, value TEXT, PRIMARY KEY (owner, name)) WITHOUT ROWID;
CREATE TABLE outbox (id INTEGER PRIMARY KEY, owner TEXT, number INTEGER, label TEXT, data BLOB);
CREATE TABLE parts (owner TEXT, number INTEGER, start INTEGER, data BLOB,
    PRIMARY KEY (owner, number, start));
CREATE TABLE inbox (id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT, queue TEXT, rank INTEGER,
    begun INTEGER DEFAULT 0, data BLOB);
CREATE TABLE dictionaries (content BLOB PRIMARY KEY);
CREATE INDEX outbox_by_owner ON outbox (owner);
CREATE INDEX inbox_in_order ON inbox (owner, queue, rank, id);
"""


class LinkStore:
    """One transaction is always open. Send and acknowledge nothing before `commit`.

    `get`, `put` and `all` keep JSON values by owner and name.
    """

    def __init__(self, path: str | os.PathLike[str], kind: int, tables: str = "") -> None:
        try:
            self.connection = open_database(
                path,
                _TABLES + tables,
                FORMAT,
                application_id=kind,
                auto_vacuum="FULL",
                exclusive=True,
                private=True,
                timeout_s=1,
            )
        except OSError as error:
            raise Error(f"cannot open {path}: {error.strerror}") from None
        except ForeignDatabase:
            end = "client" if kind == CLIENT else "gateway"
            raise Error(f"cannot use {path}: it is not the state of a link's {end}") from None
        except sqlite3.Error as error:
            is_locked = error_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
            cause = "another program has it open" if is_locked else error
            raise Error(f"cannot use {path}: {cause}") from None

    def run(self, sql: str, *parameters: Any) -> list[Any]:
        return self.connection.execute(sql, parameters).fetchall()

    def insert(self, table: str, *row: Any) -> int:
        """Adds a row, or replaces the one with its key. Returns the row's id."""
        sql = f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})"
        return self.connection.execute(sql, row).lastrowid or 0

    def delete(self, table: str, **columns: Any) -> None:
        """Deletes the rows whose columns have these values."""
        where = " AND ".join(f"{name} = ?" for name in columns) or "TRUE"
        self.run(f"DELETE FROM {table} WHERE {where}", *columns.values())

    def commit(self) -> None:
        self.connection.commit()

    def close(self) -> None:
        self.connection.close()

    def get(self, owner: str, name: str, default: Any = None) -> Any:
        found = self.run("SELECT value FROM facts WHERE owner = ? AND name = ?", owner, name)
        return from_json(found[0][0]) if found else default

    def put(self, owner: str, name: str, value: Any) -> None:
        if value is None:
            self.delete("facts", owner=owner, name=name)
        else:
            self.insert("facts", owner, name, to_json(value))

    def all(self, owner: str) -> dict[str, Any]:
        found = self.run("SELECT name, value FROM facts WHERE owner = ?", owner)
        return {name: from_json(value) for name, value in found}

    def codecs(self, dictionaries: Iterable[bytes]) -> Codecs:
        """Saves the dictionaries for good, since an item in transit may need an old one."""
        for content in dictionaries:
            self.run("INSERT OR IGNORE INTO dictionaries VALUES (?)", content)
        return Codecs(content for (content,) in self.run("SELECT content FROM dictionaries"))
