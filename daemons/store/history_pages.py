"""Reads the events of one object from a recording, in pages that each take a bounded effort."""

import json
import math
from collections.abc import Iterator

import odsbus
from odsbus._protocol import kinds
from odsbus._protocol.history import PastEvent
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._recording.database import Database, Row, StoreError
from odsbus.daemons._recording.event_details import removed_by, stamp_of
from odsbus.daemons._recording.reader import ABOUT_ONE_OBJECT, Recording, iso
from odsbus.daemons._recording.schema import read_header
from odsbus.daemons._recording.scope import matches

_PAGE_EVENTS = 1000
_PAGE_BYTES = 512 * 1024  # The event that passes it is the page's last.
_SEARCHED_ROWS = 100_000  # The log has no index of tags, which would slow every write.
_NOT_RECORDED = "it was not being recorded"


class HistoryPages:
    """`key` is the object's domain and tag. A place is the id of a row of the log."""

    def __init__(self, database: Database, key: str) -> None:
        self._database = database
        self._key = key
        self._domain, _, self._tag = key.partition(".")

    def state_at(self, start: float) -> tuple[list[PastEvent], int]:
        """Returns events that give the object's state at that time, and their place."""
        recording = Recording(self._database)
        state, at, after = recording.object_near(start, self._domain, self._tag)
        time, events = max(start, at), []
        if start < at:
            events.append(PastEvent(start, "gap", reason=f"the recording begins at {iso(at)}"))
        if one := state.domains.get(self._domain, {}).get(self._tag):
            created = PastEvent(time, "created", to_json(one.attributes), one.reason, [], one.stale)
            created.owner, created.epoch = one.owner, _epoch(one.claim)
            created.stamp, created.more = list(one.stamp()), True  # A gap may replace it.
            events.append(created)
        status = state.sync_status(self._domain, self._tag, math.inf)
        if isinstance(status, odsbus.Gap):
            events.append(PastEvent(time, "gap", reason=status.reason))
        else:
            events.append(PastEvent(time, "synced", json.dumps(status.missing), more=True))
        if time < state.late[0]:
            events.append(PastEvent(time, "late", json.dumps(state.late[0]), state.late[1]))
        return events, after

    def events(self, after: int, last: int) -> tuple[list[PastEvent], int]:
        """Returns the next events up to the place `last`, and the place that they reach."""
        if after >= last:
            return [], after
        run, reached = self._database.run, min(last, after + _SEARCHED_ROWS)
        with self._database.transaction():
            if not run("SELECT 1 FROM log WHERE id = ?", after + 1):
                since = iso(read_header(self._database).since or 0)
                raise StoreError(f"what is before {since} has just been dropped as too old")
            sql = (
                f"SELECT id, length(value) FROM log WHERE id > ? AND id <= ? AND {ABOUT_ONE_OBJECT}"
            )
            sql += f" ORDER BY id LIMIT {_PAGE_EVENTS}"
            ids, size = [], 0
            for number, length in run(sql, after, reached, self._domain, self._tag):
                ids.append(number)
                size += length or 0
                if size >= _PAGE_BYTES or len(ids) == _PAGE_EVENTS:
                    reached = number
                    break
            sql = "SELECT time, kind, domain, name, value, reason, stale, claim, headers, publisher"
            rows = run(f"{sql} FROM log WHERE id AMONG(?) ORDER BY id", ids) if ids else []
        return [event for row in rows for event in self._events_of(row)], reached

    def _events_of(self, row: Row) -> Iterator[PastEvent]:
        time, kind, domain, name, value, reason, stale, claim, headers, owner = row
        if kind == "hole":
            yield PastEvent(time, "gap", reason=reason)
        elif kind == "start":
            is_recorded = any(matches(one, self._key) for one in json.loads(value)["objects"])
            why = "the recorder was starting" if is_recorded else _NOT_RECORDED
            yield PastEvent(time, "gap", reason=why)
        elif kind == "gap" and domain is None:
            if value:  # Or else it is a subscription's.
                yield PastEvent(time, "late", json.dumps(json.loads(value)["until"]), reason)
        elif kind in ("gap", "synced"):
            if matches(f"{domain}.{name}", self._key):
                yield PastEvent(time, kind, value or "null", reason)
        else:
            details, removed = json.loads(headers or "{}"), removed_by(kind, reason)
            event = PastEvent(time, kind, value or "null", reason, removed, bool(stale), owner)
            event.epoch, event.stamp = _epoch(claim), list(stamp_of(details))
            event.more = details.get("more", False)
            yield event


def _epoch(claim: str | None) -> int:
    return kinds.unpack_claim(bytes.fromhex(claim)).epoch if claim else 0
