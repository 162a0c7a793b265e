"""The state folder: subscribers, owners and their objects, in one SQLite file."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from odsbus._sqlite import lock, open_database
from odsbus._sqlite_guard import FileGuard
from odsbus.daemons.iiop.errors import GatewayStartError, StateWriteError, log
from odsbus.daemons.iiop.subjects import ObjectName

FORMAT_VERSION = 1

# An id is never used again, so a late write for a row that is gone changes nothing.
_SCHEMA = """
CREATE TABLE subscribers (
    id INTEGER PRIMARY KEY AUTOINCREMENT, reference TEXT NOT NULL UNIQUE, request TEXT NOT NULL);
CREATE TABLE shown (
    subscriber INTEGER NOT NULL REFERENCES subscribers ON DELETE CASCADE, tag TEXT NOT NULL,
    PRIMARY KEY (subscriber, tag));
CREATE TABLE owners (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, lease_s REAL NOT NULL);
CREATE TABLE objects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner INTEGER NOT NULL REFERENCES owners ON DELETE CASCADE,
    domain TEXT NOT NULL, tag TEXT NOT NULL, UNIQUE (domain, tag));
CREATE INDEX objects_by_owner ON objects (owner);
CREATE TABLE attributes (
    object INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
    name TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (object, name));
"""
# A file of this format may lack the table, and an object its row.
_CLAIMS = """
CREATE TABLE IF NOT EXISTS claims (
    object INTEGER PRIMARY KEY REFERENCES objects ON DELETE CASCADE,
    epoch INTEGER NOT NULL, in_doubt INTEGER NOT NULL)
"""
_SET_CLAIM = "INSERT OR REPLACE INTO claims SELECT id, ?, ? FROM objects WHERE id = ?"
_SET_ATTRIBUTE = """
INSERT INTO attributes SELECT id, ?, ? FROM objects WHERE id = ?
ON CONFLICT (object, name) DO UPDATE SET value = excluded.value
"""


@dataclass(frozen=True)
class SubscriptionRequest:
    """What a subscriber has asked for. The fields' names are stored as JSON keys."""

    domain: str
    tags: str
    attributes: list[str] | None
    lease_s: float


@dataclass(frozen=True)
class SavedSubscriber:
    """A subscriber's row, with the tags that it shows."""

    id: int
    reference: str
    request: SubscriptionRequest
    shown: list[str]


class SavedClaim(NamedTuple):
    """The epoch under which an object is owned, or 0 if that is not known."""

    epoch: int
    in_doubt: bool = False  # A missing host may have taken the object over.


@dataclass(frozen=True)
class SavedOwner:
    """An owner's row, with the row number and the claim of each of its objects."""

    id: int
    name: str
    lease_s: float
    objects: dict[ObjectName, tuple[int, SavedClaim]]


class GatewayStore:
    """The gateway's database. Thread-safe. A write is on disk when it returns, or it raises."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "iiop.db"
        self._lock = threading.Lock()
        self._problem: str | None = None
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            lock(folder / "iiop.lock")  # Not the folder itself, which a daemon may share and lock.
            self._database = open_database(
                self._path, _SCHEMA, FORMAT_VERSION, pragmas=["foreign_keys = ON"]
            )
            self._database.execute(_CLAIMS)
            self._guard = FileGuard(self._path, self._database)
            self.subscribers = self._load_subscribers()
            self.owners = self._load_owners()
        except BlockingIOError:
            raise GatewayStartError(
                f"another gateway uses the state folder {folder}: stop it, or give this one its "
                "own --port and --state-dir"
            ) from None
        except OSError as error:
            raise GatewayStartError(
                f"cannot use the state folder {folder}: {error.strerror}. "
                "Choose another with --state-dir"
            ) from None
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise GatewayStartError(
                f"cannot read {self._path}: {error}. Move it away to start without the saved "
                "subscribers and owners"
            ) from None

    def add_subscriber(self, reference: str, request: SubscriptionRequest) -> SavedSubscriber:
        with self._transaction() as database:
            (number,) = database.execute(
                "INSERT OR REPLACE INTO subscribers VALUES (NULL, ?, ?) RETURNING id",
                (reference, json.dumps(asdict(request))),
            ).fetchone()
        return SavedSubscriber(number, reference, request, [])

    def remove_subscriber(self, subscriber: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM subscribers WHERE id = ?", (subscriber,))

    def set_shown(self, subscriber: int, tag: str, shown: bool) -> None:
        """Does not wait for the disk: a power cut outlasts the lease, so the tag ends up stale."""
        add = "INSERT OR IGNORE INTO shown SELECT id, ? FROM subscribers WHERE id = ?"
        remove = "DELETE FROM shown WHERE tag = ? AND subscriber = ?"
        with self._transaction(synchronous="NORMAL") as database:
            database.execute(add if shown else remove, (tag, subscriber))

    def add_owner(self, name: str, lease_s: float) -> SavedOwner:
        """Replaces any owner of that name, and forgets that owner's objects."""
        with self._transaction() as database:
            (number,) = database.execute(
                "INSERT OR REPLACE INTO owners VALUES (NULL, ?, ?) RETURNING id", (name, lease_s)
            ).fetchone()
        return SavedOwner(number, name, lease_s, {})

    def remove_owner(self, owner: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM owners WHERE id = ?", (owner,))

    def add_object(
        self, owner: int, key: ObjectName, claim: SavedClaim, attributes: Mapping[str, bytes]
    ) -> int:
        """Replaces any object with that key, whoever owned it."""
        with self._transaction() as database:
            (number,) = database.execute(
                "INSERT OR REPLACE INTO objects VALUES (NULL, ?, ?, ?) RETURNING id", (owner, *key)
            ).fetchone()
            database.execute(_SET_CLAIM, (*claim, number))
            database.executemany(_SET_ATTRIBUTE, [(*item, number) for item in attributes.items()])
        return int(number)

    def update_object(self, number: int, attributes: Mapping[str, bytes]) -> None:
        with self._transaction() as database:
            database.executemany(_SET_ATTRIBUTE, [(*item, number) for item in attributes.items()])

    def update_claims(self, by_object: Mapping[int, SavedClaim]) -> None:
        with self._transaction() as database:
            database.executemany(_SET_CLAIM, [(*one, row) for row, one in by_object.items()])

    def remove_object(self, number: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM objects WHERE id = ?", (number,))

    def attributes(self, number: int) -> dict[str, bytes]:
        query = "SELECT name, value FROM attributes WHERE object = ? ORDER BY rowid"
        with self._transaction() as database:
            return dict(database.execute(query, (number,)))

    def check_file(self) -> None:
        """Logs it if the file has been deleted or replaced, without waiting for the next write."""
        with self._lock:
            self._check_file()

    def _check_file(self) -> str | None:
        problem = self._guard.check()
        if problem and not self._problem:
            log.error("%s, so every change is refused: restart the gateway", problem)
        self._problem = problem
        return problem

    def close(self) -> None:
        with self._lock:
            self._guard.check()
            self._database.close()

    @contextmanager
    def _transaction(self, synchronous: str = "FULL") -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                if problem := self._check_file():
                    raise StateWriteError(f"{problem}: restart the gateway")
                self._database.execute(f"PRAGMA synchronous = {synchronous}")
                yield self._database
        except sqlite3.Error as error:
            raise StateWriteError(f"the gateway cannot write {self._path}: {error}") from None

    def _load_subscribers(self) -> list[SavedSubscriber]:
        run = self._database.execute
        return [
            SavedSubscriber(
                number,
                reference,
                SubscriptionRequest(**json.loads(request)),
                [tag for (tag,) in run("SELECT tag FROM shown WHERE subscriber = ?", (number,))],
            )
            for number, reference, request in run("SELECT * FROM subscribers").fetchall()
        ]

    def _load_owners(self) -> list[SavedOwner]:
        run = self._database.execute
        owners = {
            number: SavedOwner(number, name, lease_s, {})
            for number, name, lease_s in run("SELECT * FROM owners")
        }
        for row, owner, domain, tag, epoch, in_doubt in run(
            "SELECT objects.*, epoch, in_doubt FROM objects LEFT JOIN claims ON object = id "
            "WHERE owner IN (SELECT id FROM owners) ORDER BY id"
        ):
            claim = SavedClaim(epoch or 0, bool(in_doubt))
            owners[owner].objects[ObjectName(domain, tag)] = row, claim
        return list(owners.values())
