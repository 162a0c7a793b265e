"""The tables in which `odsbus derive` keeps its inputs, instances and unsent outputs."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from odsbus.daemons._recording.backends import open_database
from odsbus.daemons._recording.database import DisplacedError, Row, StoreError

FORMAT = 1
INSTANCE_COLUMNS = "kind, key, state, objects, progress, is_in, due"
MAX_REJECTED = 1_000_000

_TABLES = (
    """CREATE TABLE derivation (format INTEGER NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL,
        holder TEXT NOT NULL, commits BIGINT NOT NULL, last BIGINT NOT NULL)""",
    "CREATE TABLE taps (tap TEXT PRIMARY KEY, position TEXT NOT NULL)",
    """CREATE TABLE inputs (id {id} PRIMARY KEY, time DOUBLE PRECISION NOT NULL,
        source TEXT NOT NULL, origin TEXT NOT NULL, value TEXT NOT NULL)""",
    """CREATE TABLE rejected (id {id} PRIMARY KEY, time DOUBLE PRECISION NOT NULL,
        source TEXT NOT NULL, origin TEXT NOT NULL, value TEXT NOT NULL, reason TEXT NOT NULL)""",
    """CREATE TABLE instances (kind TEXT NOT NULL, key TEXT NOT NULL, state TEXT NOT NULL,
        objects TEXT NOT NULL, progress TEXT NOT NULL, is_in INTEGER NOT NULL,
        due DOUBLE PRECISION, PRIMARY KEY (key, kind))""",
    "CREATE INDEX instances_by_due ON instances (due) WHERE due IS NOT NULL",
    "CREATE INDEX instances_in ON instances (is_in) WHERE is_in = 1",
    "CREATE TABLE outbox (id {id} PRIMARY KEY, subject TEXT, value TEXT NOT NULL)",
)


class StoredInput(NamedTuple):
    """One row of the table `inputs`. `origin` is a tap's path or a subject; `value` is JSON."""

    id: int
    time: float
    source: str
    origin: str
    value: str


class Output(NamedTuple):
    """One row of the table `outbox`: a message to publish, or an object to delete."""

    id: int
    subject: str | None  # None if `value` is the tag of an object to delete.
    value: str


class DerivationStore:
    """Reads and commits the engine's state.

    Only the engine that last called `take_over` can commit. Any other gets DisplacedError.
    """

    def __init__(self, location: str, name: str) -> None:
        self._database = database = open_database(location, "create")
        self.name = database.name
        self._token = secrets.token_hex(8)
        self._last = 0
        try:
            header = (FORMAT, secrets.token_hex(6), name, "", 0, 0)
            database.create_tables(_TABLES, "derivation", header)
            database.check_format(database.run("SELECT format FROM derivation")[0][0], FORMAT)
            [[self.id, owner]] = database.run("SELECT id, name FROM derivation")
            if owner != name:
                raise StoreError(f"{self.name} belongs to the rules {owner}: give {name} its own")
        except StoreError:
            database.close()
            raise

    def commits(self) -> int:
        """Counts the commits. The count rises every second while an engine is active."""
        return int(self._database.run("SELECT commits FROM derivation")[0][0])

    def take_over(self) -> None:
        sql = "UPDATE derivation SET holder = ? RETURNING last"
        [[self._last]] = self._database.run(sql, self._token)

    def new_id(self) -> int:
        """Returns an id for an input or output. A committed id is never reused."""
        self._last += 1
        return self._last

    def positions(self) -> dict[str, str]:
        return dict(self._database.run("SELECT tap, position FROM taps"))

    def inputs(self, after: int, count: int) -> list[StoredInput]:
        sql = "SELECT id, time, source, origin, value FROM inputs WHERE id > ? ORDER BY id LIMIT ?"
        return [StoredInput(*row) for row in self._database.run(sql, after, count)]

    def outputs(self) -> list[Output]:
        rows = self._database.run("SELECT id, subject, value FROM outbox ORDER BY id")
        return [Output(*row) for row in rows]

    def instances_in_window(self) -> list[Row]:
        """Returns the instances that are within their time window."""
        return self._database.run(f"SELECT {INSTANCE_COLUMNS} FROM instances WHERE is_in = 1")

    def instances(self, kind: str, keys: list[str]) -> list[Row]:
        sql = f"SELECT {INSTANCE_COLUMNS} FROM instances WHERE kind = ? AND key AMONG(?)"
        return self._database.run(sql, kind, keys)

    def due(self, now: float, count: int) -> list[Row]:
        sql = "SELECT kind, key FROM instances WHERE due <= ? ORDER BY due LIMIT ?"
        return self._database.run(sql, now, count)

    def add_inputs(self, inputs: Sequence[StoredInput], positions: dict[str, str]) -> None:
        with self._commit():
            self._database.insert("inputs", "id, time, source, origin, value", inputs)
            self._database.insert("taps", "tap, position", list(positions.items()), "tap")

    def checkpoint(
        self,
        instances: Sequence[Row],
        forgotten: Sequence[tuple[str, str]],
        finished: list[int],
        rejected: Sequence[tuple[StoredInput, str]],
        outputs: Sequence[Output],
        sent_upto: int,
    ) -> None:
        database = self._database
        with self._commit():
            database.insert("instances", INSTANCE_COLUMNS, instances, replacing="key, kind")
            for kind, key in forgotten:
                database.run("DELETE FROM instances WHERE kind = ? AND key = ?", kind, key)
            if finished:
                database.run("DELETE FROM inputs WHERE id AMONG(?)", finished)
            rows = [(*stored, reason) for stored, reason in rejected]
            database.insert("rejected", "id, time, source, origin, value, reason", rows)
            database.run("DELETE FROM outbox WHERE id <= ?", sent_upto)
            database.insert("outbox", "id, subject, value", outputs)

    def drop_old_rejects(self, keep_s: float) -> None:
        newest = "SELECT id FROM rejected ORDER BY id DESC LIMIT 1 OFFSET ?"
        sql = f"DELETE FROM rejected WHERE time < ? OR id <= ({newest})"
        with self._commit():
            self._database.run(sql, time.time() - keep_s, MAX_REJECTED)

    @contextmanager
    def _commit(self) -> Iterator[None]:
        sql = "UPDATE derivation SET commits = commits + 1, last = ? WHERE holder = ? RETURNING 1"
        with self._database.transaction():
            if not self._database.run(sql, self._last, self._token):
                raise DisplacedError(f"another engine has taken {self.name}")
            yield

    def close(self) -> None:
        self._database.close()
