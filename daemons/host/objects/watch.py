"""The daemon's side of one watch: which attributes it gets, how often, and its initial state."""

from collections import OrderedDict, deque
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
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.hosts.unbroken_stream import UnbrokenStream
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
_AWAITS_BATCH = Claim(status=kinds.AWAITS_BATCH)
# What its user is charged for each object: shown, shown through a filter or a rate, or to be shown.
_SHOWN_BYTES = 16
_TRACKED_BYTES = 512
_WAITING_BYTES = 64


class WatchedObject(Protocol):
    """What a watch needs of a RealPublisher."""

    key: bytes
    watches: list["WatchFeed"]
    is_second_hand: bool
    is_batched: bool
    source: SourceHost
    values_from: UnbrokenStream

    @property
    def claim(self) -> Claim: ...
    @property
    def attributes(self) -> Any: ...
    def stamp(self, names: Any = None) -> bytes: ...


class WatchSets:
    """The watches that need a later turn, by cause."""

    def __init__(self) -> None:
        self.merging: dict[WatchFeed, None] = {}
        self.holding: dict[WatchFeed, None] = {}
        # Those whose initial state is being written, or that have taken their user past its limit.
        self.visiting: OrderedDict[WatchFeed, None] = OrderedDict()


class WatchFeed:
    """Writes objects' states and changes to one watch's channel, filtered and rate-limited.

    This host may have only some of an owner's batched objects, for its other watches. So those are
    held until the snapshot for this watch has brought the rest, and are then sent in one run.
    """

    def __init__(
        self,
        channel: ClientChannel,
        backlogs: Backlogs,
        sets: WatchSets,
        table: Mapping[bytes, WatchedObject],
    ) -> None:
        spec = channel.spec
        self.channel = channel
        self.patterns = watched_keys(spec)
        self.keeps = bool(spec.get("keeps"))  # A recorder's: it keeps the objects of lost hosts.
        self.is_exact = all(literal_prefix(one) == one for one in self.patterns)
        self.started = self.closed = self.in_gap = self.has_unknown_seeds = False
        self.is_visited = False  # All its initial state is written.
        # What its client shows and has not been sent again, with each owner's session and the
        # bytes charged.
        self.seeds: dict[bytes, tuple[int, int]] = {}
        self.holds_deletions = False
        # What it is yet to be sent, with the host whose snapshot a deletion of it waits for.
        self.held: dict[bytes, SourceHost | None] = {}
        self.remembered: set[int] = set()  # The sessions of its seeds.
        self.outdated: set[int] = set()  # Sessions of members whose successor it remembers.
        self.successors: dict[int, SourceHost] = {}  # By a seed's session: who has taken over.
        self.given: set[int] = set()  # Sessions whose lost objects another host has given it whole.
        self.handed: dict[bytes, tuple[Any, int]] = {}  # By its recorder so far, with their sizes.
        self.handed_bytes = 0
        self._is_single = self.is_exact and len(self.patterns) == 1  # It has any batch whole.
        self._takes_batches = False  # The rest of its initial state is written.
        self._unvisited: deque[bytes] | None = None  # None until its first visit.
        self._objects = self._seed_bytes = self._charged_bytes = 0
        self.is_over_limit = self.has_versions_to_merge = False
        self.first_request_number = 0  # Without the request that its seeds may have needed.
        self.request_number = 0  # It is synced once the requests up to this one are served.
        # Its last Synced: the missing hosts, and whether it is complete. None while one is owed.
        self.last_synced: tuple[list[str], bool] | None = None
        self.release_at = 0.0
        self.is_paced = False
        self._ahead_records, self._credited_at = _AHEAD_RECORDS, 0.0
        self._names = None if spec["attributes"] is None else frozenset(spec["attributes"])
        self._interval_s = 1 / spec["max_rate"] if spec["max_rate"] else 0.0
        self._backlogs = backlogs
        self._sets = sets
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
            self._visit(self._unvisited.popleft())
        if not self._unvisited and (self.has_room or not self.held):
            work += len(self.held)
            is_first, self._takes_batches = not self._takes_batches, True
            self.is_visited = self.release_held()
            for key in self.held if is_first and self.is_visited else ():
                if key in self.seeds:
                    self.show_status(key, _AWAITS_BATCH)
        self.charge()
        return work

    def release_held(self) -> bool:
        """Send what need not be held any longer. Returns false if one run was too short for it."""
        if self._takes_batches and self.held:
            keys = self._due_keys()
            with atomically(self._backlogs):
                for key in keys[:MAX_RUN_RECORDS]:
                    self._send_initial(key)
            if len(keys) > MAX_RUN_RECORDS:
                return False
        if not self.held:
            self._sets.holding.pop(self, None)
        return True

    def _due_keys(self) -> list[bytes]:
        """A deletion waits as long as the client keeps its own values of that owner's batches."""
        due = [key for key in self.held if self._is_due(key)]
        gone = [key for key in self.held if key in self.seeds and key not in self._table]
        self.holds_deletions = bool(gone)
        if not gone:
            return due
        entries = [(self._table.get(key), session) for key, (session, _) in self.seeds.items()]
        behind = {
            session
            for entry, session in entries
            if entry and entry.is_batched and entry.attributes is not None
            if entry.is_second_hand or not self.may_show(entry)
        }
        waiting = {key for key in gone if self.held[key] and self.seeds[key][0] in behind}
        return [key for key in due if key not in waiting]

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

    def _is_due(self, key: bytes) -> bool:
        if entry := self._table.get(key):
            return self._keeps_own(entry) or self.may_show(entry)
        return key not in self.seeds or self.may_show_deletion(self.held.get(key))

    def _keeps_own(self, entry: WatchedObject) -> bool:
        """Whether this host has no values of it, or perhaps older ones than the client."""
        return entry.attributes is None or (entry.is_second_hand and entry.key in self.seeds)

    def _visit(self, key: bytes) -> None:
        entry = self._table.get(key)
        if entry and not self.covers(key):
            return
        if self._is_due(key) and (entry or not self._is_batched_deletion(self.held.get(key))):
            self._send_initial(key)
        else:
            self.hold(key, entry.source if entry else self.held[key])

    def _send_initial(self, key: bytes) -> None:
        entry = self._table.get(key)
        self.held.pop(key, None)
        if entry is None:
            if key in self.seeds:
                self.show_status(key, _GONE)
        elif self in entry.watches:
            if not self._keeps_own(entry):
                self._forget_seed(key)
        elif key in self.seeds or entry.attributes is not None:
            entry.watches.append(self)
            self._objects += 1
            if self._keeps_own(entry):
                self.show_status(key, entry.claim)
            else:
                self.show(entry)

    # Which objects it gets, and what they cost.

    def may_show(self, entry: WatchedObject) -> bool:
        if not entry.is_batched or self._is_single:
            return True
        if not self._takes_batches:
            return False
        if not (self.outdated or self.given or entry.is_second_hand):
            return entry.values_from.served_upto >= self.request_number
        session = entry.claim.session
        # What its client remembers is of a later moment, or may be of another.
        if entry.claim.status and session in self.outdated:
            return False
        is_served = entry.values_from.served_upto >= self.request_number
        if session in self.remembered:
            return is_served and not entry.is_second_hand
        return is_served or session in self.given

    def has_whole(self, entry: WatchedObject) -> bool:
        """Whether this host has all that it asks for of that object's batches."""
        is_served = entry.values_from.served_upto >= self.first_request_number
        return is_served or entry.claim.session in self.given

    def may_show_deletion(self, batch_from: SourceHost | None) -> bool:
        if not (batch_from and batch_from.name and self._is_batched_deletion(batch_from)):
            return True
        return self._takes_batches and batch_from.token.served_upto >= self.request_number

    def _is_batched_deletion(self, batch_from: SourceHost | None) -> bool:
        return not self._is_single and batch_from is not None and batch_from.token.has_batches

    def takes(self, entry: WatchedObject, is_shown: bool) -> bool:
        """Whether it is to be among the object's watches. If not, it holds the object."""
        if not self.may_show(entry):
            self.hold(entry.key, entry.source, entry.claim if is_shown else None)
            return False
        if not is_shown:
            self.held.pop(entry.key, None)
            self._objects += 1
            self.charge()
        return True

    def hold(self, key: bytes, source: SourceHost | None, shown: Claim | None = None) -> None:
        """`shown` is the claim, if it has just ceased to be among the object's watches."""
        if self.closed:
            return
        if shown:
            self._objects -= 1
            self.show_status(key, _AWAITS_BATCH)
            self.add_seed(key, shown.session)
        self.held[key] = source
        self.holds_deletions |= key not in self._table
        self._sets.holding[self] = None
        self.charge()

    def handle_dropped(self, key: bytes, claim: Claim, batch_from: SourceHost | None) -> None:
        is_remembered = key in self.seeds and self._is_batched_deletion(batch_from)
        if self.may_show_deletion(batch_from) and not is_remembered:
            self._objects -= 1
            self.show_status(key, claim)
            self.charge()
        else:
            self.hold(key, batch_from, claim)

    def handle_held_dropped(self, key: bytes, claim: Claim, batch_from: SourceHost | None) -> None:
        self.held[key] = batch_from
        if key in self.seeds and self._is_batched_deletion(batch_from):
            self.holds_deletions = True
        elif self.started:
            del self.held[key]
            if key in self.seeds:
                self.show_status(key, claim)
            self.charge()

    def add_seed(self, key: bytes, session: int) -> None:
        if key not in self.seeds:
            size = _WAITING_BYTES + (0 if key in self._table else len(key))
            self.seeds[key] = session, size
            self._seed_bytes += size

    def _forget_seed(self, key: bytes) -> None:
        if seed := self.seeds.pop(key, None):
            self._seed_bytes -= seed[1]

    def charge(self) -> None:
        """Bring its user's total up to date. The watch that takes that past the limit is ended."""
        user, size = self.channel.connection.user, 0
        if not self.closed:
            is_tracked = self._interval_s or self.filter is not None
            size = self._objects * (_TRACKED_BYTES if is_tracked else _SHOWN_BYTES)
            size += self._seed_bytes + self.handed_bytes + len(self.held) * _WAITING_BYTES
            size += len(self._unvisited or ()) * _SHOWN_BYTES
        grown, self._charged_bytes = size - self._charged_bytes, size
        user.watch_bytes += grown
        if grown > 0:
            self.check_limit()

    def check_limit(self) -> None:
        if self.channel.connection.user.watch_bytes > self._backlogs.settings.user_watch_bytes:
            self.is_over_limit = True
            self._sets.visiting[self] = None

    def close(self) -> None:
        self.closed, self._unvisited = True, None
        self.seeds, self.held, self.handed = {}, {}, {}
        self.charge()

    # Whole objects, and their status.

    def show(self, entry: WatchedObject) -> None:
        assert entry.attributes is not None
        if self.filter is not None and not self.filter.admits(entry.claim, entry.attributes):
            self.show_status(entry.key, _FILTERED)
            return
        self._forget_seed(entry.key)
        self._release(entry.key)
        wanted = self._wanted(entry.attributes)
        if self.filter is not None:
            self.filter.note_shown(entry.key, wanted)
        add_object(self.channel, kinds.STATE, entry.key, entry.claim, wanted, entry.stamp(wanted))

    def show_status(self, key: bytes, claim: Claim) -> None:
        is_shown = self.filter is None or self.filter.note_status(key, claim, key in self.seeds)
        if claim.status >= kinds.DELETED:
            self._forget_seed(key)
        if is_shown or not self.started:  # Before the start, not all seeds have come.
            self._release(key)
            add_object(self.channel, kinds.STATUS, key, claim)
        elif claim.status == kinds.HELD_BACK:
            self.show(self._table[key])

    def atomically(self, is_needed: bool) -> Any:
        return atomically(self._backlogs, is_needed)

    def tell_member_of_deletion(self, key: bytes, claim: Claim) -> None:
        """A member keeps the deletions of its group's batches, for a takeover or a merge."""
        if self.role and self.is_visited:
            self._release(key)
            add_object(self.channel, kinds.DELETE, key, claim)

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
            self._sets.merging[self] = None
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
