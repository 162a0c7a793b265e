"""Writes a recording: its events, its checkpoints, and the removal of what is too old."""

import json
import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from odsbus.daemons._recording.backends import open_database
from odsbus.daemons._recording.database import Database, DisplacedError, Row, StoreError
from odsbus.daemons._recording.reader import Recording
from odsbus.daemons._recording.recorded_state import RecordedState
from odsbus.daemons._recording.schema import LOG_COLUMNS, create_if_absent, read_header
from odsbus.daemons.store.call_log import QUEUED_KIND, CallLog
from odsbus.daemons.store.json_function import add_json_function
from odsbus.daemons.store.log_rows import QueuedRow

# A checkpoint is written after this many events, or as many as there are objects if that is more.
_CHECKPOINT_EVENTS = 20_000
_CHECKPOINT_S = 600.0
_PRUNED_AT_ONCE = 20_000
# The first release stored 30 days without being asked. So 30 in a store means that nobody has
# asked, and a request for 30 is stored as the next larger number.
_UNASKED_DAYS = 30.0
_CHANGE_COLUMNS = "id, time, kind, domain, name, value, publisher, headers"


class RecordingWriter:
    """Appends batches of rows to a recording, and holds its recorder lock.

    Call `prepare` once for each batch, then `commit`. If `commit` fails, it can be called again.
    """

    def __init__(self, location: str, keep_days: float | None) -> None:
        self.location = location
        self._token = secrets.token_hex(8)
        self._database: Database | None = None
        with self._connected() as database:
            create_if_absent(database)
        header = read_header(database)
        self._calls = CallLog(database)
        self.name, self.id, self.until = database.name, header.id, header.until
        self.is_postgres = database.is_postgres
        add_json_function(database)
        if keep_days == _UNASKED_DAYS:
            keep_days = math.nextafter(keep_days, math.inf)
        remembered = math.inf if header.keep_days == _UNASKED_DAYS else header.keep_days
        self.keep_days = keep_days or remembered
        self.listeners: list[str] = json.loads(header.listeners)
        self.state = RecordedState()
        if header.until is not None:
            self.state, _ = Recording(database).state_at(header.until)
        database.run("UPDATE recording SET recorder = ?", self._token)
        self._last = header.last
        newest = database.run("SELECT after, time FROM checkpoints ORDER BY after DESC LIMIT 1")
        self._checkpoint: Row | None = newest[0] if newest else None
        self._has_saved_batches = self.state.has_batches
        self._rows: list[Row] = []
        self._changes: list[Row] = []
        self._parts: list[Row] = []
        self._domains: set[str] = set()

    def drop_repeated(self, items: list[QueuedRow]) -> list[QueuedRow]:
        """Drops certified messages that were stored, but not acknowledged, before a crash."""
        redelivered = [item for item in items if item[-1] and item[-1].redelivered]
        if not redelivered:
            return items
        sql = "SELECT publisher, message_id FROM log WHERE message_id AMONG(?)"
        with self._connected() as database:
            stored = set(database.run(sql, [item[8] for item in redelivered]))
        return [
            one for one in items if not (one[-1] and one[-1].redelivered and one[7:9] in stored)
        ]

    def prepare(self, items: Sequence[QueuedRow], until: float) -> None:
        objects, rows, changes = self.state.domains, self._rows, self._changes
        if self._checkpoint is None:
            self._add_checkpoint(items[0][0] if items else until)
        number = self._last
        for item in items:
            if (kind := item[1]) == QUEUED_KIND:
                self._calls.add(item[0], item[2])
                continue
            number += 1
            # Most rows are changes. They go without their null columns, which are costly to bind.
            if kind == "changed" and item[5] is None:
                changes.append((number, *item[:5], item[7], item[9]))
                objects[item[2]][item[3]].change(item[11], item[12])
                continue
            rows.append((number, *item[:11]))
            if kind != "message":
                details = item[5], item[6], item[10], item[12], item[7]
                self.state.apply(kind, item[2], item[3], item[11], *details)
                if kind == "created":
                    self._domains.add(item[2])
        self._last = number
        self.until = until
        assert self._checkpoint
        after, time = self._checkpoint
        is_old = until - time > min(_CHECKPOINT_S, self.keep_days * 86400 / 4)
        is_due = is_old or self.state.has_batches != self._has_saved_batches
        if self._last - after >= (1 if is_due else max(_CHECKPOINT_EVENTS, self.state.count())):
            self._add_checkpoint(until)

    def _add_checkpoint(self, time: float) -> None:
        self._checkpoint, self._has_saved_batches = (self._last, time), self.state.has_batches
        self._domains.update(self.state.domains)
        for domain, part, data in self.state.checkpoint_parts():
            self._parts.append((self._last, domain, part, time, data))

    def commit(self) -> None:
        with self._connected() as database, database.transaction():
            self._write(database)
        self._calls.handle_committed()
        self._rows, self._changes, self._parts, self._domains = [], [], [], set()

    def _write(self, database: Database) -> None:
        sql = "SELECT recorder, last, since, until FROM recording"
        [[recorder, last, since, until]] = database.run(sql)
        if recorder != self._token:
            raise DisplacedError(f"another recorder has written to {self.name}")
        has_lost_calls = (until or 0.0) < self._calls.committed_until
        if has_lost_calls or last < self._last - len(self._rows) - len(self._changes):
            raise DisplacedError(
                f"{self.name} has lost events that it had committed, as after a failover or a "
                "restore. Start the recorder again, and it marks the hole"
            )
        if last < self._last:  # Otherwise the last try did commit, and only its reply was lost.
            database.insert("log", _CHANGE_COLUMNS, self._changes)
            database.insert("log", LOG_COLUMNS, self._rows)
        assert self.until is not None
        self._calls.write(database, self.until - self.keep_days * 86400)
        key = "after, domain, part"
        database.insert("checkpoints", f"{key}, time, data", self._parts, replacing=key)
        seen = [(name, self.until) for name in self._domains]
        database.insert("domains", "name, time", seen, replacing="name")
        since = self._prune(database, self._rows[0][1] if since is None else since)
        sql = "UPDATE recording SET since = ?, until = ?, last = ?, keep_days = ?, listeners = ?"
        database.run(sql, since, self.until, self._last, self.keep_days, json.dumps(self.listeners))

    def _prune(self, database: Database, since: float) -> float:
        """Expires the events before a checkpoint, and returns the recording's new start.

        Readers lose them all at once, but the rows are deleted a slice at a time.
        """
        assert self.until is not None
        sql = "SELECT after, time FROM checkpoints WHERE time <= ? ORDER BY time DESC, after DESC"
        for after, time in database.run(f"{sql} LIMIT 1", self.until - self.keep_days * 86400):
            [[first]] = database.run("SELECT min(id) FROM log")
            if first is not None and first <= after:
                upto = min(after, first + _PRUNED_AT_ONCE + len(self._rows) + len(self._changes))
                database.run("DELETE FROM log WHERE id <= ?", upto)
                database.run("DELETE FROM checkpoints WHERE after < ?", upto)
                database.run("DELETE FROM domains WHERE time < ?", time)
            since = max(since, time)
        return since

    @contextmanager
    def _connected(self) -> Iterator[Database]:
        """Closes the connection after a failure, so that the next use opens a new one."""
        try:
            if self._database is None:
                self._database = open_database(self.location, "create")
                if not self._database.try_lock("recorder"):
                    raise StoreError(f"another recorder is writing to {self._database.name}")
            yield self._database
        except StoreError:
            self.close()
            raise

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None
