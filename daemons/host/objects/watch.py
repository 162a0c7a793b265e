"""The daemon's side of one watch: which attributes it gets, how often, and its initial state."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol

import cython

from odsbus._protocol import frames, kinds
from odsbus._protocol.atomic_runs import MAX_RUN_RECORDS, atomically
from odsbus._protocol.channel_specs import is_filtered, watched_keys
from odsbus._protocol.kinds import Claim
from odsbus._protocol.records import Cursor, context, removed_context, stamp_context
from odsbus._protocol.subjects import covers, literal_prefix, modify_prefix
from odsbus.daemons.host.clients.channel import Backlogs, ClientChannel
from odsbus.daemons.host.clients.connection import StandbyRole
from odsbus.daemons.host.jobs import SLICE_ITEMS
from odsbus.daemons.host.objects.merged_changes import MergedChange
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
    is_batched: bool

    @property
    def claim(self) -> Claim: ...
    @property
    def attributes(self) -> Any: ...
    def stamp(self, names: Any = None) -> bytes: ...


class WatchFeed:
    """Writes objects' states and changes to one watch's channel, filtered and rate-limited."""

    def __init__(
        self,
        channel: ClientChannel,
        backlogs: Backlogs,
        merging: dict["WatchFeed", None],
        table: Mapping[bytes, WatchedObject],
    ) -> None:
        spec = channel.spec
        self.channel = channel
        self.patterns = watched_keys(spec)
        self.keeps = bool(spec.get("keeps"))  # A recorder's: it keeps the objects of lost hosts.
        self.is_exact = all(literal_prefix(one) == one for one in self.patterns)
        self.started = self.closed = self.in_gap = self.has_unknown_seeds = False
        self.is_visited = False  # All its initial state is written.
        self.seeds: dict[bytes, None] = {}  # What its client already shows.
        self._unvisited: deque[bytes] | None = None  # None until its first visit.
        self._batched: list[bytes] = []  # They are visited last, in one atomic run.
        self.request_number = 0  # It is synced once the requests up to this one are served.
        # Its last Synced: the missing hosts, and whether it is complete. None while one is owed.
        self.last_synced: tuple[list[str], bool] | None = None
        self.release_at = 0.0
        self.is_paced = False
        self._ahead_records, self._credited_at = _AHEAD_RECORDS, 0.0
        self._names = None if spec["attributes"] is None else frozenset(spec["attributes"])
        self._interval_s = 1 / spec["max_rate"] if spec["max_rate"] else 0.0
        self._backlogs = backlogs
        self._merging = merging
        self._table = table
        self.role = StandbyRole(spec["group"], self.patterns[0]) if "group" in spec else None
        self._merged: dict[bytes, MergedChange] = {}
        self._has_merged_batch = False  # If so, no merged change may be sent without the others.
        self.filter: WatchFilter | None = WatchFilter(spec) if is_filtered(spec) else None
        # Most watches want a change as it came.
        self.plain: cython.bint = self._names is None and not (self._interval_s or self.filter)

    def covers(self, key: bytes) -> bool:
        """Whether one of its patterns matches the key, or all that another pattern matches."""
        for pattern in self.patterns:  # noqa: SIM110
            if covers(pattern, key):
                return True
        return False

    # The initial state.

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

    def visit(self) -> int:
        """Write a slice of the initial state. Returns how much work that was, in objects."""
        work = 1
        if self._unvisited is None:
            self._unvisited = self._list()
            work += 0 if self.is_exact else len(self._table) // 50
        while self._unvisited and self.has_room and work <= SLICE_ITEMS:
            work += 1
            key = self._unvisited.popleft()
            entry = self._table.get(key)
            # Seeds that are gone come last. A batch may have deleted them.
            if entry.is_batched if entry else self._batched:
                self._batched.append(key)
            else:
                self._visit(key)
        if not self._unvisited and self._batched and self.has_room:
            keys, self._batched = self._batched[:MAX_RUN_RECORDS], self._batched[MAX_RUN_RECORDS:]
            work += len(keys)
            with atomically(self._backlogs):
                for key in keys:
                    self._visit(key)
        if not (self._unvisited or self._batched):
            self.seeds, self.is_visited = {}, True
        return work

    def _list(self) -> deque[bytes]:
        if self.is_exact:
            keys = [key for key in self.patterns if key in self._table]
        else:
            prefixes = tuple([literal_prefix(one) for one in self.patterns])
            keys = [key for key in self._table if key.startswith(prefixes)]
        seeds = sorted(self.seeds, key=self._is_gone)
        return deque([*(key for key in keys if key not in self.seeds), *seeds])

    def _is_gone(self, key: bytes) -> bool:
        return key not in self._table

    def _visit(self, key: bytes) -> None:
        entry, seeded = self._table.get(key), key in self.seeds
        if entry is None:
            if seeded:
                self.show_status(key, _GONE)
        elif self in entry.watches or not self.covers(key):
            return
        elif entry.attributes is not None and not (seeded and entry.is_second_hand):
            entry.watches.append(self)
            self.show(entry)
        elif seeded:
            entry.watches.append(self)
            self.show_status(key, entry.claim)

    # Whole objects, and their status.

    def show(self, entry: WatchedObject) -> None:
        assert entry.attributes is not None
        if self.filter is not None and not self.filter.admits(entry.claim, entry.attributes):
            self.show_status(entry.key, _FILTERED)
            return
        self._release(entry.key)
        wanted = self._wanted(entry.attributes)
        if self.filter is not None:
            self.filter.note_shown(entry.key, wanted)
        add_object(self.channel, kinds.STATE, entry.key, entry.claim, wanted, entry.stamp(wanted))

    def show_status(self, key: bytes, claim: Claim) -> None:
        is_shown = self.filter is None or self.filter.note_status(key, claim, key in self.seeds)
        if is_shown or not self.started:  # Before the start, not all seeds have come.
            self._release(key)
            add_object(self.channel, kinds.STATUS, key, claim)
        elif claim.status == kinds.HELD_BACK:
            self.show(self._table[key])

    def show_unmerged(self, key: bytes, record: Cursor) -> None:
        self._release(key)
        self.channel.copy(record)

    def apply_filter(self, key: bytes) -> None:
        """Send the object, or its deletion, if it has entered or left the filter."""
        if self.filter is not None:
            entry = self._table[key]
            if self.filter.admits(entry.claim, entry.attributes) != self.filter.is_shown(key):
                self.show(entry)

    # Changes.

    def show_set(self, record: Cursor, value: object) -> None:
        if self._interval_s or self.filter is not None or not record.is_plain():
            self.show_change(record.key(), record, {record.attribute(): value})
        elif self._names is None or record.attribute() in self._names:
            self.channel.copy(record)

    def show_change(self, key: bytes, record: Cursor, changes: dict[str, Any]) -> None:
        wanted = self._wanted(changes)
        if self.filter is not None:
            self._show_filtered(self.filter, key, record, changes, wanted)
        elif wanted or self._wants_empty(changes):
            self._show_wanted(key, record, changes, wanted)

    def release_merged(self, now: float) -> None:
        self.release_at = now + self._interval_s
        self._release_all()

    def _show_filtered(
        self,
        rules: WatchFilter,
        key: bytes,
        record: Cursor,
        changes: dict[str, Any],
        wanted: dict[str, Any],
    ) -> None:
        """A change that moves an object in or out is not sent itself, unless it must be confirmed.
        It then comes after the object, or before its deletion."""
        was_shown = is_shown = rules.is_shown(key)
        if rules.depends_on(changes):
            is_shown = rules.admits(self._table[key].claim, self._table[key].attributes)
        if is_shown and not was_shown:
            self.show(self._table[key])
        if _request_of(record):
            wanted = wanted if was_shown or is_shown else {}
        else:
            wanted = rules.beyond_deadband(key, wanted) if was_shown and is_shown else {}
        if wanted or (is_shown and self._wants_empty(changes)):
            rules.note_sent(key, wanted)
            self._show_wanted(key, record, changes, wanted)
        if was_shown and not is_shown:
            self.show_status(key, _FILTERED)

    def _show_wanted(
        self, key: bytes, record: Cursor, changes: dict[str, Any], wanted: dict[str, Any]
    ) -> None:
        request = _request_of(record)
        # A confirmed change is never kept waiting, nor the rest of a batch that is being sent.
        if self._interval_s and not (request or self.channel.is_in_run):
            merged = self._merged.get(key) or self._merged.setdefault(key, MergedChange())
            merged.add(record, wanted)
            self._has_merged_batch |= self._backlogs.atomic_depth > 0
            self._merging[self] = None
        elif len(wanted) == len(changes) and not (request or self._interval_s):
            self.channel.copy(record)
        else:
            self._release(key)
            removed = [name for name in record.removed() if name in wanted]
            confirm = context(kinds.REQUEST_CONTEXT, request) if request else b""
            self._write_change(key, wanted, record.stamp(), removed, confirm)

    def _release(self, key: bytes) -> None:
        """Send the merged changes that must come before a record about this object."""
        if self._has_merged_batch:
            self._release_all()
        elif self._merged and (one := self._merged.pop(key, None)):
            self._write_change(key, one.attributes, one.stamp(), list(one.removed))

    def _release_all(self) -> None:
        merged, self._merged = self._merged, {}
        is_batch, self._has_merged_batch = self._has_merged_batch, False
        with atomically(self._backlogs, is_batch):
            for key, one in merged.items():
                self._write_change(key, one.attributes, one.stamp(), list(one.removed))

    def _write_change(
        self,
        key: bytes,
        attributes: dict[str, Any],
        stamp: bytes | None,
        removed: list[str],
        more_contexts: bytes = b"",
    ) -> None:
        contexts = stamp_context(stamp) + removed_context(removed) + more_contexts
        # A member cannot count the writes itself, since it gets them merged.
        if self.role and (entry := self._table.get(key)) and (history := entry.claim.history):
            contexts += context(kinds.HISTORY_CONTEXT, history)
        try:
            self.channel.add(kinds.UPDATE, modify_prefix(key) + b"special", attributes, contexts)
        except ValueError:  # See add_object.
            add_object(self.channel, kinds.STATUS, key, Claim(status=kinds.DATA_LOST))

    def _wants_empty(self, changes: dict[str, Any]) -> bool:
        """A write without attributes still brings a revision."""
        return not changes and self._names is None

    def _wanted(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if self._names is None:
            return attributes
        return {name: value for name, value in attributes.items() if name in self._names}


@cython.cfunc
def _request_of(change: Cursor) -> bytes | None:
    """The REQUEST of a change that is to be confirmed."""
    return None if change.is_plain() else change.context(kinds.REQUEST_CONTEXT)
