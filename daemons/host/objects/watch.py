"""The daemon's side of one watch: which attributes it gets, how often, and its initial state."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol

import cython

from odsbus._protocol import frames, kinds
from odsbus._protocol.channel_specs import is_filtered, watched_keys
from odsbus._protocol.kinds import Claim
from odsbus._protocol.records import Cursor, context
from odsbus._protocol.subjects import covers, literal_prefix, modify_prefix
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import StandbyRole
from odsbus.daemons.host.jobs import SLICE_ITEMS
from odsbus.daemons.host.objects.watch_filter import WatchFilter
from odsbus.daemons.host.stream import add_object

_GONE = Claim(status=kinds.PURGED)
_FILTERED = Claim(status=kinds.FILTERED)
# The initial state is written only as it is read, so that it is fresh and holds nobody back.
_AHEAD_RECORDS = frames.UNCREDITED_RECORDS
_AHEAD_BYTES = 512 * 1024
_PACED_RECORDS = 8


class WatchedObject(Protocol):
    """What a watch needs of a RealPublisher."""

    key: bytes
    watches: list["WatchFeed"]
    is_second_hand: bool

    @property
    def claim(self) -> Claim: ...
    @property
    def attributes(self) -> Any: ...


class WatchFeed:
    """Writes objects' states and changes to one watch's channel, filtered and rate-limited."""

    def __init__(
        self,
        channel: ClientChannel,
        merging: dict["WatchFeed", None],
        table: Mapping[bytes, WatchedObject],
    ) -> None:
        spec = channel.spec
        self.channel = channel
        self.pattern = watched_keys(spec)
        self.keeps = bool(spec.get("keeps"))  # A recorder's: it keeps the objects of lost hosts.
        self.is_exact = literal_prefix(self.pattern) == self.pattern
        self.started = self.closed = self.in_gap = self.has_unknown_seeds = False
        self.seeds: dict[bytes, None] = {}  # What its client already shows.
        self.unvisited: deque[bytes] | None = None  # None until its first visit.
        self.request_number = 0  # It is synced once the requests up to this one are served.
        # Its last Synced: the missing hosts, and whether it is complete. None while one is owed.
        self.last_synced: tuple[list[str], bool] | None = None
        self.release_at = 0.0
        self.is_paced = False
        self._ahead_records, self._credited_at = _AHEAD_RECORDS, 0.0
        self._names = None if spec["attributes"] is None else frozenset(spec["attributes"])
        self._interval_s = 1 / spec["max_rate"] if spec["max_rate"] else 0.0
        self._merging = merging
        self._table = table
        self.role = StandbyRole(spec["group"], self.pattern) if "group" in spec else None
        self._merged: dict[bytes, dict[str, Any]] = {}
        self.filter: Any = WatchFilter(spec) if is_filtered(spec) else None
        # Most watches want a change as it came.
        self.plain: cython.bint = self._names is None and not (self._interval_s or self.filter)

    def _list(self, table: Mapping[bytes, WatchedObject]) -> deque[bytes]:
        if self.is_exact:
            keys = [self.pattern] if self.pattern in table else []
        else:
            prefix = literal_prefix(self.pattern)
            keys = [key for key in table if key.startswith(prefix)]
        return deque([*(key for key in keys if key not in self.seeds), *self.seeds])

    @property
    def has_room(self) -> bool:
        records, size = self.channel.unread_records, int(self.channel.backlog_bytes)
        return records < self._ahead_records and size < _AHEAD_BYTES

    def start_pacing(self, now: float) -> None:
        """Its reader has been too slow. Write only as much initial state as it reads in a moment,
        or changes would wait behind that state, and be too late again."""
        self.is_paced, self._ahead_records, self._credited_at = True, _PACED_RECORDS, now

    def adapt_pacing(self, now: float, lease_s: float) -> None:
        took_s, self._credited_at = now - self._credited_at, now
        if took_s < lease_s / 30:
            self._ahead_records = min(2 * self._ahead_records, _AHEAD_RECORDS)
        elif took_s > lease_s / 6:
            self._ahead_records = max(self._ahead_records // 2, 1)

    def visit(self, table: Mapping[bytes, WatchedObject]) -> int:
        """Write a slice of the initial state. Returns how much work that was, in objects."""
        work = 1
        if self.unvisited is None:
            self.unvisited = self._list(table)
            work += 0 if self.is_exact else len(table) // 50
        while self.unvisited and self.has_room and work <= SLICE_ITEMS:
            work += 1
            key = self.unvisited.popleft()
            entry, seeded = table.get(key), key in self.seeds
            if entry is None:
                if seeded:
                    self.show_status(key, _GONE)
            elif self in entry.watches or not covers(self.pattern, key):
                continue
            elif entry.attributes is not None and not (seeded and entry.is_second_hand):
                entry.watches.append(self)
                self.show(entry)
            elif seeded:
                entry.watches.append(self)
                self.show_status(key, entry.claim)
        if not self.unvisited:
            self.seeds = {}
        return work

    def show(self, entry: WatchedObject) -> None:
        assert entry.attributes is not None
        if self.filter is not None and not self._passes(entry):
            self.show_status(entry.key, _FILTERED)
            return
        self._release(entry.key)
        wanted = self._wanted(entry.attributes)
        if self.filter is not None:
            self.filter.shown[entry.key] = {}
            self.filter.note_sent(entry.key, wanted)
        add_object(self.channel, kinds.STATE, entry.key, entry.claim, wanted)

    def show_status(self, key: bytes, claim: Claim) -> None:
        if self.filter is not None and not self._passes_status(key, claim):
            return
        self._release(key)
        add_object(self.channel, kinds.STATUS, key, claim)

    def show_unmerged(self, key: bytes, record: Cursor) -> None:
        self._release(key)
        self.channel.copy(record)

    def show_set(self, record: Cursor, value: object) -> None:
        if self._interval_s or record.contexts_size or self.filter is not None:
            self.show_change(record.key(), record, {record.attribute(): value})
        elif self._names is None or record.attribute() in self._names:
            self.channel.copy(record)

    def show_change(self, key: bytes, record: Cursor, attributes: dict[str, Any]) -> None:
        wanted = self._wanted(attributes)
        if self.filter is not None:
            self._show_filtered(key, record, attributes, wanted)
        elif wanted:
            self._show_wanted(key, record, attributes, wanted)

    def apply_filter(self, key: bytes) -> None:
        """Send the object, or its deletion, if it has entered or left the filter."""
        if self.filter is not None and self._passes(self._table[key]) != (key in self.filter.shown):
            self.show(self._table[key])

    def _show_wanted(
        self, key: bytes, record: Cursor, attributes: dict[str, Any], wanted: dict[str, Any]
    ) -> None:
        if record.contexts_size and (request := record.context(kinds.REQUEST_CONTEXT)):
            self._release(key)  # A confirmed change is never merged, or kept waiting.
            self._write_change(key, wanted, context(kinds.REQUEST_CONTEXT, request))
        elif self._interval_s:
            self._merged.setdefault(key, {}).update(wanted)
            self._merging[self] = None
        elif len(wanted) == len(attributes):
            self.channel.copy(record)
        else:
            self._write_change(key, wanted)

    def release_merged(self, now: float) -> None:
        self.release_at = now + self._interval_s
        merged, self._merged = self._merged, {}
        for key, attributes in merged.items():
            self._write_change(key, attributes)

    def _passes(self, entry: WatchedObject) -> bool:
        """While an owner's changes are held back, its object may have come to match unseen."""
        return entry.claim.status == kinds.HELD_BACK or bool(self.filter.matches(entry.attributes))

    def _passes_status(self, key: bytes, claim: Claim) -> bool:
        """Whether the client may have the object. Before the start, not all seeds have come."""
        may_have = key in self.filter.shown or key in self.seeds or not self.started
        if claim.status >= kinds.DELETED:
            self.filter.shown.pop(key, None)
        elif key in self.seeds:
            self.filter.shown.setdefault(key, {})
        elif not may_have and claim.status == kinds.HELD_BACK:
            self.show(self._table[key])
        return may_have

    def _show_filtered(
        self, key: bytes, record: Cursor, changes: dict[str, Any], wanted: dict[str, Any]
    ) -> None:
        """A change that moves an object in or out is not sent itself, unless it must be confirmed.
        It then comes after the object, or before its deletion."""
        was_shown = is_shown = key in self.filter.shown
        if self.filter.depends_on(changes):
            is_shown = self._passes(self._table[key])
        if is_shown and not was_shown:
            self.show(self._table[key])
        if record.contexts_size and record.context(kinds.REQUEST_CONTEXT):
            wanted = wanted if was_shown or is_shown else {}
        else:
            wanted = self.filter.beyond_deadband(key, wanted) if was_shown and is_shown else {}
        if wanted:
            self.filter.note_sent(key, wanted)
            self._show_wanted(key, record, changes, wanted)
        if was_shown and not is_shown:
            self.show_status(key, _FILTERED)

    def _release(self, key: bytes) -> None:
        if self._merged and (attributes := self._merged.pop(key, None)):
            self._write_change(key, attributes)

    def _write_change(self, key: bytes, attributes: dict[str, Any], contexts: bytes = b"") -> None:
        # A member cannot count the writes itself, since it gets them merged.
        if self.role and (entry := self._table.get(key)) and (history := entry.claim.history):
            contexts += context(kinds.HISTORY_CONTEXT, history)
        try:
            self.channel.add(kinds.UPDATE, modify_prefix(key) + b"special", attributes, contexts)
        except ValueError:  # See add_object.
            add_object(self.channel, kinds.STATUS, key, Claim(status=kinds.DATA_LOST))

    def _wanted(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if self._names is None:
            return attributes
        return {name: value for name, value in attributes.items() if name in self._names}
