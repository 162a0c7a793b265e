"""The table of RealPublishers: creates them, turns them stale and deletes them."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.atomic_runs import SEED_OF_GROUP
from odsbus._protocol.kinds import LIVE, Claim
from odsbus._protocol.records import Cursor
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus.daemons.host.clients.audit import report_purged
from odsbus.daemons.host.clients.channel import Backlogs
from odsbus.daemons.host.hosts.source_host import SnapshotRequest, SourceHost
from odsbus.daemons.host.hosts.unbroken_stream import UnbrokenStream
from odsbus.daemons.host.jobs import Jobs, slices
from odsbus.daemons.host.objects.conflicts import outranks
from odsbus.daemons.host.objects.displaced_batches import DisplacedBatches, Rival
from odsbus.daemons.host.objects.lost_objects import LostObjects
from odsbus.daemons.host.objects.outranked_owners import OutrankedOwners
from odsbus.daemons.host.objects.real_publisher import RealPublisher
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions, diverges, lacks_writes
from odsbus.daemons.host.objects.watch import WatchFeed, WatchSets
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.daemons.host.subsystem_callbacks import Callbacks

_MAX_PASSED_ON = 1000
_MAX_REMEMBERED_SESSIONS = 256
REMEMBERED_BYTES = 1024  # What a user is charged for an object that only its client remembers.


class RealPublishers(Subsystem):
    """Applies hosts' states, statuses and deletions to the watched objects, by the rank of their
    claims. Changes of attributes go straight to each `RealPublisher`."""

    def __init__(
        self, shared: SharedServices, backlogs: Backlogs, unmerged: UnmergedVersions
    ) -> None:
        super().__init__(shared)
        self.table: dict[bytes, RealPublisher] = {}
        self.watches = Trie()
        self.jobs = Jobs()  # Until these are done, some watch may show what it should not.
        self.cleanup = Jobs()
        self.unreachable: OrderedDict[bytes, float] = OrderedDict()  # With the time since when.
        # The owner's host is out of reach, or lacks the object.
        self.lost = Callbacks[RealPublisher]()
        self._unmerged = unmerged
        self.tombstones = Tombstones(shared.settings)
        self._outranked = OutrankedOwners(shared.stream)
        self._ended: list[tuple[SourceHost, UnbrokenStream, SnapshotRequest]] = []
        self._sweep_queued = False
        self.watch_sets = WatchSets()
        self.run_source: SourceHost | None = None  # Of the atomic run that is being applied.
        self.displaced = DisplacedBatches(self.tombstones, unmerged)
        self._lost_objects = LostObjects(shared, backlogs, self.table, self.unreachable, self._drop)

    # Records from a trusted source.

    def handle_state(self, source: SourceHost, key: bytes, claim: Claim, record: Cursor) -> None:
        entry = self.table.get(key)
        if entry and entry.following is source.token and entry.claim == claim:
            return  # Part of a snapshot for another host.
        is_followed = entry and entry.following is source.token
        if not (is_followed or self._is_routed_for(source, key, source.begun)):
            return
        # A watch's word for a later claim must not keep a stale object from the other watches.
        is_remembered = entry and entry.attributes is None and claim.status != LIVE
        if not is_remembered and self._is_outranked(source, key, entry, claim):
            if entry and entry.attributes is None:  # The winner's values may never come.
                entry.is_batched |= self.run_source is not None
                self.fill(entry, record.attributes(), record.stamp())
            return
        # An object in conflict is shown as stale even where its deletion was seen.
        is_shown_anyway = entry is None and claim.status == kinds.CONFLICT
        if self._keeps_version(source, key, claim, record) and not is_shown_anyway:
            return
        is_new = entry is None or entry.attributes is None or entry.is_second_hand
        watches: list[WatchFeed] = []
        if is_new or self.run_source or (entry and entry.is_batched):
            watches = list(dict.fromkeys(self.watches.match(key)))  # Patterns can overlap.
            if not watches:
                return
        attributes = record.attributes()
        self.displaced.note_applied(key, claim, entry)
        entry = entry or self._insert(key, claim, source)
        if is_new:
            self.tombstones.discard(key)
            entry.is_second_hand = False
            entry.charge(None)
        entry.load(attributes, record.stamp())
        entry.values_from, entry.kept_from, entry.has_unshown_changes = source.token, None, False
        entry.is_of_group = key in self.displaced.group_keys
        entry.is_batched = self.run_source is not None
        self._follow(entry, source, claim)
        if watches:
            earlier = set(entry.watches)
            entry.watches = [one for one in watches if one.takes(entry, one in earlier)]
        for watch in entry.watches:
            if watch.plain and not watch.seeds:
                watch.channel.copy(record)
            else:
                watch.show(entry)

    def handle_status(self, source: SourceHost, key: bytes, claim: Claim) -> None:
        entry = self.table.get(key)
        if claim.status == LIVE or self._is_outranked(source, key, entry, claim) or entry is None:
            return
        is_same = entry.claim[:2] == claim[:2]
        in_doubt = entry.following is not entry.source.token
        if claim.status == kinds.SUPERSEDED and (is_same or in_doubt):
            claim = claim._replace(history=entry.claim.history)  # That of the values kept here.
            self._follow(entry, source, claim)  # No state will come, and it is not deleted.
            entry.values_from = entry.values_from.after_break()  # Nor will the rest of its batch.
        elif not is_same:
            return
        entry.turn_stale(claim.status, even_if_stale=True)

    def handle_delete(self, key: bytes, claim: Claim) -> None:
        self._outranked.forget(key, claim.host)
        entry = self.table.get(key)
        known = entry.claim if entry else self.tombstones.get(key)
        # A host that has lost its state folder restores its objects under a new id.
        same_owner = known and (known.epoch, known.session) == (claim.epoch, claim.session)
        if known and known[:2] > claim[:2] and not same_owner:
            return
        if entry and self._keeps_version(self.run_source, key, claim, None):
            return
        self.displaced.note_applied(key, claim, entry)
        if entry:
            if entry.source.host != claim.host and not same_owner:
                self._note_displaced(entry)
            self._replace_with_tombstone(entry, claim)
        elif claim.status == kinds.DELETED and self.watches.match(key):
            self.tombstones.add(key, claim, self._clock.now, self.run_source is not None)
        if self.run_source and claim.history and claim.status == kinds.DELETED and claim != known:
            for watch in self.watches.match(key):
                watch.tell_member_of_deletion(key, claim)

    # Atomic runs.

    def is_watched_by_member(self, key: bytes) -> bool:
        return any(watch.role for watch in self.watches.match(key))

    def would_undo(self, key: bytes, claim: Claim) -> bool:
        """Whether a member's claim lacks a write or a deletion that this host has seen."""
        entry = self.table.get(key)
        known = claim.history and (entry.claim if entry else self.tombstones.get(key))
        if not (known and known[:2] < claim[:2]):
            return False
        # An unrelated version is merely old, unless a member here still has it: the new owner has
        # then created the tag while that member was out of reach.
        is_at_member = entry and any(watch.role and not watch.closed for watch in entry.watches)
        return (lacks_writes if is_at_member else diverges)(claim, known)

    def prepare_change(self, entry: RealPublisher, source: SourceHost) -> None:
        """A run from that host is about to change the object."""
        if entry.kept_from is source.token:
            entry.turn_stale(kinds.CONFLICT)
        elif not entry.is_batched and entry.source is source:
            entry.is_batched, entry.is_of_group = True, bool(entry.claim.history)
            entry.watches = [one for one in entry.watches if one.takes(entry, is_shown=True)]

    def finish_change(self, key: bytes, source: SourceHost) -> None:
        """Watches get no changes of a stale object, but they have got the rest of the batch."""
        entry = self.table.get(key)
        if entry and entry.following is source.token and entry.has_unshown_changes:
            entry.has_unshown_changes = False
            for watch in entry.watches:
                watch.show(entry)

    def handle_skipped(self, source: SourceHost, key: bytes, claim: Claim) -> None:
        """The record is not applied, but its owner must still learn if it has lost."""
        if claim.status == LIVE:
            self._is_outranked(source, key, self.table.get(key), claim)

    def stop_following(self, entry: RealPublisher) -> None:
        entry.following, entry.is_batched = None, True
        entry.turn_stale(kinds.AWAITS_BATCH)

    def stop_following_batched(self, source: SourceHost, sessions: set[int]) -> None:
        ended = source.token.after_break()
        for entry in source.objects.values():
            if entry.is_batched and entry.claim.session in sessions:
                self.stop_following(entry)
                if entry.values_from is source.token:
                    entry.values_from = ended

    def delete_absent_now(
        self, source: SourceHost, request: SnapshotRequest, sessions: set[int]
    ) -> None:
        """A batch may have deleted what the snapshot lacks of those sessions' objects, and of any
        batched ones. So that cannot wait for the other hosts' snapshots."""
        doubtful = [one for one in source.objects.values() if one.following is not source.token]
        batched = [one for one in doubtful if one.is_batched or one.claim.session in sessions]
        for _ in self._delete_all_absent(source, source.token, request, batched):
            pass

    def delete_unrestored(self, source: SourceHost, session: int) -> None:
        """The run has restored all that the session still has."""
        for entry in [one for one in source.objects.values() if one.following is not source.token]:
            is_routed = self._is_routed_for(source, entry.key, source.begun)
            if entry.claim.session == session and is_routed and not entry.kept_from:
                self._outranked.warn(entry.key, entry.claim.having(kinds.PURGED))
                self._drop(entry, kinds.PURGED)

    def end_run(self) -> list[RealPublisher]:
        """Returns the displaced objects that it has dropped."""
        for entry in (dropped := self.displaced.end_run()):
            self._drop(entry, kinds.PURGED)
        self.run_source = None
        return dropped

    # When a host is lost, or its snapshot ends.

    def mark_stale(self, source: SourceHost, status: int) -> None:
        """Some of the source's changes may have been missed: all its objects are stale."""
        source.token = source.token.after_break()
        if source.objects:
            self.jobs.add(self._mark_all_stale(source, status))
        if status in (kinds.HOST_SILENT, kinds.HOST_RESTARTED):
            # Its last deletions may have reached this host, and not the others.
            for key, claim in self.tombstones.latest_of(source.incarnation, _MAX_PASSED_ON):
                if not self.tombstones.is_batched(key):
                    self._stream.add_object(kinds.STATUS, key, claim)

    def handle_snapshot_end(self, source: SourceHost, request: SnapshotRequest) -> None:
        if source.objects and request.patterns:
            self._ended.append((source, source.token, request))

    def delete_absent(self, all_have_served: Callable[[int], bool]) -> None:
        """Delete the objects that snapshots lack, once all hosts have sent theirs: an object that
        one host lacks may have been taken over by another."""
        ended, self._ended = self._ended, []
        for source, token, request in ended:
            if all_have_served(request.number):
                self.jobs.add(self._delete_all_absent(source, token, request))
            elif token is source.token:
                self._ended.append((source, token, request))

    def handle_restored(self, source: SourceHost, session: int) -> None:
        source.restored.add(session)
        if source.objects:
            self.jobs.add(self._delete_all_absent(source, source.token, None))

    # What watches need.

    def seed(
        self, watch: WatchFeed, key: bytes, claim: Claim, source: SourceHost, next_request: int
    ) -> None:
        """Note an object that a watch remembers, and whether it takes a snapshot to learn its
        state."""
        deleted_by: SourceHost | None = None
        if entry := self.remember(key, claim, source, next_request):
            entry.charge(watch.channel.connection.user, REMEMBERED_BYTES)
        if entry := self.table.get(key):
            key, deleted_by = entry.key, entry.source  # All watches then share the key's bytes.
            watch.has_unknown_seeds |= entry.attributes is None
            if claim.status == SEED_OF_GROUP and entry.claim[:2] < claim[:2]:
                watch.outdated.add(entry.claim.session)
            if claim.status == SEED_OF_GROUP and entry.attributes is not None:
                is_taken_over = entry.is_of_group and entry.claim.session != claim.session
                is_taken_over &= not entry.is_second_hand
                if is_taken_over and len(watch.successors) < _MAX_REMEMBERED_SESSIONS:
                    watch.successors[claim.session] = entry.source
        elif (tombstone := self.tombstones.get(key)) and self.tombstones.is_batched(key):
            deleted_by = self._roster.source_for(tombstone.host, self._clock.now)
            deleted_by.token.has_batches = True  # Another host may have told of it.
        if len(watch.remembered) < _MAX_REMEMBERED_SESSIONS:
            watch.remembered.add(claim.session)
        watch.add_seed(key, claim.session)
        watch.hold(key, deleted_by)

    def drop_replaced_seeds(self, watch: WatchFeed) -> None:
        """Another member's values replace some that the watch remembers, which may be later ones.
        So the first member's other objects go with them."""
        for key, (session, _) in list(watch.seeds.items()) if watch.successors else ():
            entry, host = self.table.get(key), watch.successors.get(session)
            if host and entry and entry.attributes is None and entry.is_of_group:
                self._drop(entry, kinds.PURGED, host)
            elif host and entry is None:  # Its deletion need not wait for the first member's host.
                watch.hold(key, host)
        watch.successors.clear()

    def remember(
        self, key: bytes, claim: Claim, source: SourceHost, next_request: int
    ) -> RealPublisher | None:
        """Add an object without values, unless it is known, or known to be deleted."""
        tombstone = self.tombstones.get(key)
        if key in self.table or (tombstone and tombstone[:2] >= claim[:2]):
            return None
        entry = self._insert(key, claim._replace(status=kinds.DAEMON_LOST, history=b""), source)
        entry.seeded_at, entry.is_of_group = next_request, claim.status == SEED_OF_GROUP
        self.unreachable[key] = self._clock.now
        return entry

    def reassign(self, entry: RealPublisher, source: SourceHost) -> None:
        if entry.source is not source:
            del entry.source.objects[entry.key]
            entry.source, source.objects[entry.key], entry.absent = source, entry, None

    def fill(self, entry: RealPublisher, attributes: dict[str, Any], stamp: bytes | None) -> None:
        """Give an object that is only remembered some values, to be shown as stale.

        A watch that remembers it keeps its own, which may be later ones.
        """
        entry.load(attributes, stamp)
        entry.is_second_hand = True
        entry.charge(None)
        for watch in dict.fromkeys(self.watches.match(entry.key)):
            is_new = watch.started and watch not in entry.watches and entry.key not in watch.seeds
            if is_new and watch.takes(entry, is_shown=False):
                entry.watches.append(watch)
                watch.show(entry)

    def release(self, watch: WatchFeed) -> None:
        """Drop the objects that the closed watch was the last to want."""
        if watch.is_exact:
            for key in watch.patterns:
                self._release(key)
        elif not self._sweep_queued:
            self._sweep_queued = True
            self.cleanup.add(self._sweep())

    def purge(self, pattern: bytes) -> None:
        report = partial(report_purged, self._advisories, pattern, whose="of lost hosts")
        self.jobs.add(self._lost_objects.purge(pattern, report))

    def expire_objects_of(self, source: SourceHost) -> None:
        if not self.jobs.queue:  # It is called again for as long as any are left.
            self.jobs.add(self._lost_objects.give_up(source))

    def expire(self, keeps_deletions: bool) -> None:
        now = self._clock.now
        if not keeps_deletions:
            self.tombstones.expire(now)
        self._outranked.repeat(self.table)
        if self._lost_objects.next_expired(now) and not self.cleanup.queue:
            self.cleanup.add(self._lost_objects.expire(now))

    def _is_routed_for(self, source: SourceHost, key: bytes, request_number: int) -> bool:
        """Whether a far object's changes are routed here. Only a snapshot that was requested for a
        watch which is still open shows that."""
        if source.route is None:
            return True
        watches = self.watches.match(key)
        is_watched = any(watch.request_number <= request_number for watch in watches)
        return is_watched and source.route.imports.has_key(key)  # It may have had a wider route.

    def _follow(self, entry: RealPublisher, source: SourceHost, claim: Claim) -> None:
        if entry.source is not source:
            self._note_displaced(entry)
            self.reassign(entry, source)
        entry.claim, entry.following = claim, source.token
        self._outranked.stop_warning(entry.key)
        self.unreachable.pop(entry.key, None)

    def _note_displaced(self, entry: RealPublisher) -> None:
        if entry.claim.status == LIVE and entry.following is entry.source.token:
            self._outranked.note(entry.key, entry.source)

    def _is_outranked(
        self, source: SourceHost, key: bytes, entry: RealPublisher | None, claim: Claim
    ) -> bool:
        self._outranked.forget(key, source.host)
        known = entry.claim if entry else self.tombstones.get(key)
        if known is None or known[:2] < claim[:2]:
            return False
        if known[:2] == claim[:2]:
            return entry is None
        if claim.status == LIVE:
            self._outranked.note(key, source)
            if entry is None or entry.following is not entry.source.token:
                self._outranked.warn(key, known)
        elif entry is None and outranks(known, claim):
            self._stream.add_object(kinds.HIGHER_CLAIM, key, known)
        return True

    def _keeps_version(
        self, source: SourceHost | None, key: bytes, claim: Claim, record: Cursor | None
    ) -> bool:
        """If the claim would undo a write, the watches keep what they have until the active member
        has merged the two."""
        entry = self.table.get(key)
        known = entry.claim if entry else self.tombstones.get(key)
        if not (known and self.would_undo(key, claim)):
            return False
        if self.tombstones.is_batched(key) and not self.watches.match(key):
            return False  # The rest of its batch went when the last watch closed.
        displaced, host = self.displaced, self._roster.sources.get(known.host)
        if claim.session in displaced.partly_watched and (not entry or entry.is_of_group):
            displaced.replaced[known.session] = host
            return False
        self._unmerged.keep_state(key, known, entry, claim)
        is_conflict = not version_vectors.includes(known.history, claim.history)
        if entry:
            entry.kept_from = source and source.token
            if entry.source is source:  # The changes that follow are those of the new claim.
                entry.following, entry.values_from = None, entry.values_from.after_break()
            if is_conflict:
                entry.turn_stale(kinds.CONFLICT)
        if self.run_source:
            # A snapshot's run also has the unbatched objects that follow in its payload.
            is_batched = entry.is_of_group if entry else self.tombstones.is_batched(key)
            if is_batched:
                displaced.kept[known.session] = host
            displaced.rivals.pop(key, None)
            if is_conflict:
                state = None
                if record and self.is_watched_by_member(key):
                    state = AttributeStore(record.attributes(), record.stamp())
                displaced.rivals[key] = Rival(claim, self.run_source, state)
        return True

    def _mark_all_stale(self, source: SourceHost, status: int) -> Iterator[None]:
        for entries in slices(list(source.objects.values())):
            for entry in entries:
                if self._belongs(entry, source) and entry.following is not source.token:
                    entry.turn_stale(status)
                    self._outranked.warn(entry.key, entry.claim)
                    self.unreachable.setdefault(entry.key, self._clock.now)
                    self.lost.emit(entry)
            yield

    def _delete_all_absent(
        self,
        source: SourceHost,
        token: UnbrokenStream,
        request: SnapshotRequest | None,
        doubtful: list[RealPublisher] | None = None,
    ) -> Iterator[None]:
        """An absent object counts as deleted only if its host would know of it: the daemon is the
        incarnation that last had it, or the owner's session has restored all its objects to the new
        one."""
        requested = Trie()
        for pattern in request.patterns if request else ():
            requested.add(pattern, True)
        if doubtful is None:
            doubtful = [entry for entry in source.objects.values() if entry.following is not token]
        for entries in slices(doubtful):
            if source.token is not token:
                return
            for entry in entries:
                if not self._belongs(entry, source) or entry.following is token:
                    continue
                if entry.claim.session in token.skipped or entry.kept_from is token:
                    continue
                if request and entry.seeded_at <= request.number and requested.match(entry.key):
                    is_absent = self._is_routed_for(source, entry.key, request.number)
                    entry.absent = token if is_absent else entry.absent
                claim = entry.claim
                if entry.absent is not token:
                    continue
                if claim.incarnation == source.incarnation or claim.session in source.restored:
                    self._outranked.warn(entry.key, claim.having(kinds.PURGED))
                    self._drop(entry, kinds.PURGED)
                else:
                    self._outranked.warn(entry.key, claim.having(kinds.HOST_RESTARTED))
                    if request:
                        self.lost.emit(entry)
            yield

    def _belongs(self, entry: RealPublisher, source: SourceHost) -> bool:
        """The object may have been dropped, or taken over, since a job listed it."""
        return source.objects.get(entry.key) is entry

    def _sweep(self) -> Iterator[None]:
        self._sweep_queued = False
        for keys in slices(list(self.table)):
            for key in keys:
                self._release(key)
            yield

    def _release(self, key: bytes) -> None:
        if entry := self.table.get(key):
            entry.watches = [watch for watch in entry.watches if not watch.closed]
            if entry.watches:
                return
            watches = self.watches.match(key)
            is_unwanted = entry.attributes is None and not any(key in one.seeds for one in watches)
            if is_unwanted or not watches:
                self._remove(entry)

    def _insert(self, key: bytes, claim: Claim, source: SourceHost) -> RealPublisher:
        entry = self.table[key] = source.objects[key] = RealPublisher(key, claim, source)
        return entry

    def _replace_with_tombstone(self, entry: RealPublisher, claim: Claim) -> None:
        self._outranked.warn(entry.key, claim)
        self._drop(entry, claim.status)
        # Only a deletion by the owner is final. The owner can restore an expired object.
        if claim.status == kinds.DELETED:
            self.tombstones.add(entry.key, claim, self._clock.now, self.run_source is not None)

    def _drop(
        self, entry: RealPublisher, status: int, batch_from: SourceHost | None = None
    ) -> None:
        batch_from = batch_from or self.run_source
        self._remove(entry)
        key, claim = entry.key, entry.claim.having(status)
        for watch in entry.watches:
            watch.handle_dropped(key, claim, batch_from)
        for watch in self.watches.match(key) if self.watch_sets.holding else ():
            if key in watch.held and watch not in entry.watches:
                watch.handle_held_dropped(key, claim, batch_from)

    def _remove(self, entry: RealPublisher) -> None:
        del self.table[entry.key], entry.source.objects[entry.key]
        self.unreachable.pop(entry.key, None)
        entry.charge(None)
