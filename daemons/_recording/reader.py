"""Reads a recording: its period, its log entries, and the state at any time."""

import json
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import odsbus
from odsbus._cli.text import listed
from odsbus._protocol.values.json_form import from_json
from odsbus.daemons._recording.backends import open_database
from odsbus.daemons._recording.database import Database, StoreError
from odsbus.daemons._recording.event_details import stamp_of
from odsbus.daemons._recording.recorded_state import WATCHES_PART, RecordedState
from odsbus.daemons._recording.schema import read_header
from odsbus.daemons._recording.scope import matches

# The rows that bear on one object. The parameters are its domain and its tag.
ABOUT_ONE_OBJECT = "((domain = ? AND name = ?) OR kind IN ('gap', 'synced', 'start', 'hole'))"
_PAGE_EVENTS = 10_000
_PENDING_S = 1.5  # Events this recent may not have been committed yet.


class LogEntry(NamedTuple):
    """One row of the table `log`, with `value` decoded. The field names are column names."""

    id: int
    time: float
    kind: str
    domain: str | None
    name: str | None
    value: Any
    reason: str | None
    stale: int | None
    claim: str | None
    headers: str | None
    publisher: str | None

    @property
    def details(self) -> dict[str, Any]:
        """Of an object's event: see `event_details`."""
        return json.loads(self.headers) if self.headers and self.domain else {}

    @property
    def more(self) -> bool:
        """Whether more events of the same batch follow."""
        return bool(self.domain and self.headers and '"more"' in self.headers)


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


@contextmanager
def open_recording(location: str) -> Iterator["Recording"]:
    with closing(open_database(location, "read")) as database:
        yield Recording(database)


class Recording:
    """Read access to the recording in an open database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def period(self) -> tuple[float, float]:
        header = read_header(self._database)
        if header.since is None or header.until is None:
            raise StoreError(f"{self._database.name} holds nothing yet")
        return header.since, header.until

    def domains(self) -> list[str]:
        return sorted(name for (name,) in self._database.run("SELECT name FROM domains"))

    def holes(self, limit: int, before: float = 1e99) -> list[tuple[float, float]]:
        """The latest periods in which the recorder did not run."""
        sql = "SELECT time, value FROM log WHERE kind = 'hole' AND time <= ?"
        rows = self._database.run(f"{sql} ORDER BY id DESC LIMIT ?", before, limit)
        return [(start, from_json(value)["until"]) for start, value in rows]

    def snapshot(
        self, domain: str, at: float, tags: str = ">"
    ) -> tuple[list[odsbus.Created], odsbus.Synced | odsbus.Gap]:
        """Returns the objects at a time, and whether the recorder was in sync with them then."""
        while self.period()[1] < at < time.time() < at + _PENDING_S:
            time.sleep(0.05)
        state, _ = self.state_at(at, domain)
        created = [
            odsbus.Created(tag, recorded.attributes, recorded.stale)
            for tag, recorded in sorted(state.domains.get(domain, {}).items())
            if tags == ">" or matches(tags, tag)
        ]
        return created, state.sync_status(domain, tags, at)

    def state_at(self, at: float, domain: str | None = None) -> tuple[RecordedState, int]:
        """Returns the state of one domain or all, and the id of the last entry applied."""
        with self._database.transaction(), self._detecting_damage():
            since, until = self.period()
            if at < since:
                raise StoreError(f"{self._database.name} begins later, at {iso(since)}")
            state, last = self._rebuild(at, domain)
        if at > until:
            reason = f"the recording ends at {iso(until)}"
            state.apply("hole", None, None, None, reason, None, None)
        return state, last

    def object_near(self, at: float, domain: str, tag: str) -> tuple[RecordedState, float, int]:
        """As `state_at` for one object and the nearest recorded time, which it also returns."""
        with self._database.transaction(), self._detecting_damage():
            since, until = self.period()
            at = min(max(at, since), until)
            state, last = self._rebuild(at, domain, tag)
        return state, at, last

    def entries(self, after: int, end: float, domain: str | None) -> Iterator[LogEntry]:
        """Yields a domain's events and all messages. No transaction stays open between pages."""
        last = self._last_id(end)
        for start in range(after, last, _PAGE_EVENTS):
            with self._database.transaction(), self._detecting_damage():
                if not self._database.run("SELECT 1 FROM log WHERE id = ?", start + 1):
                    raise StoreError(f"{self._database.name} has dropped the rest as too old")
                page = list(self._entries(start, min(start + _PAGE_EVENTS, last), domain, True))
            yield from page

    def _rebuild(
        self, at: float, domain: str | None, tag: str | None = None
    ) -> tuple[RecordedState, int]:
        last = self._last_id(at)
        state, after = self._checkpoint(last, domain, tag)
        for entry in self._entries(after, last, domain, False, tag):
            state.apply(*entry[2:9], stamp_of(entry.details), entry.publisher)
        return state, last

    def _last_id(self, at: float) -> int:
        run = self._database.run
        found = run("SELECT id FROM log WHERE time <= ? ORDER BY time DESC, id DESC LIMIT 1", at)
        return int((found or run("SELECT min(after) FROM checkpoints"))[0][0])

    def _checkpoint(
        self, last: int, domain: str | None, tag: str | None
    ) -> tuple[RecordedState, int]:
        run, state = self._database.run, RecordedState()
        [[after]] = run("SELECT max(after) FROM checkpoints WHERE after <= ?", last)
        sql = "SELECT domain, data FROM checkpoints WHERE after = ?"
        if domain is None:
            parts = run(sql, after)
        else:
            parts = run(f"{sql} AND domain IN (?, ?)", after, WATCHES_PART, domain)
        if not parts:
            raise ValueError("a checkpoint is missing")
        for name, data in parts:
            state.load_checkpoint_part(name, data, tag)
        return state, after

    def _entries(
        self, after: int, last: int, domain: str | None, messages: bool, tag: str | None = None
    ) -> Iterator[LogEntry]:
        sql = f"SELECT {', '.join(LogEntry._fields)} FROM log WHERE id > ? AND id <= ?"
        sql += "" if messages else " AND kind <> 'message'"
        if tag is not None:
            sql += f" AND {ABOUT_ONE_OBJECT}"
        elif domain is not None:
            sql += " AND (domain IS NULL OR domain IN ('*', ?))"
        names = [one for one in (domain, tag) if one is not None]
        rows = self._database.run(f"{sql} ORDER BY id", after, last, *names)
        # One call for all values is several times quicker than one for each.
        values = from_json(f"[{','.join([row[5] or 'null' for row in rows])}]")
        for row, value in zip(rows, values, strict=True):
            yield LogEntry(*row[:5], value, *row[6:])  # type: ignore[call-arg]

    @contextmanager
    def _detecting_damage(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, zlib.error) as error:
            raise StoreError(f"{self._database.name} is damaged: {error!r:.200}") from None


def warn_of_missing(at: float, hosts: list[str]) -> None:
    if hosts:
        print(f"incomplete at {iso(at)}: nothing came from {listed(hosts)}", file=sys.stderr)
