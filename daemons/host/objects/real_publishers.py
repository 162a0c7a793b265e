"""The table of RealPublishers: creates them, turns them stale and deletes them."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.kinds import LIVE, Claim
from odsbus._protocol.records import Cursor
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.hosts.source_host import SnapshotRequest, SourceHost
from odsbus.daemons.host.jobs import SLICE_ITEMS, Jobs, slices
from odsbus.daemons.host.objects.conflicts import outranks
from odsbus.daemons.host.objects.outranked_owners import OutrankedOwners
from odsbus.daemons.host.objects.real_publisher import RealPublisher
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions, diverges, lacks_writes
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.daemons.host.subsystem_callbacks import Callbacks

_MAX_PASSED_ON = 1000


class RealPublishers(Subsystem):
    """Applies hosts' states, statuses and deletions to the watched objects, by the rank of their
    claims. Changes of attributes go straight to each `RealPublisher`."""

    def __init__(self, shared: SharedServices, unmerged: UnmergedVersions) -> None:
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
        self._ended: list[tuple[SourceHost, object, SnapshotRequest]] = []
        self._sweep_queued = False

    # Records from a trusted source.

    def handle_state(self, source: SourceHost, key: bytes, claim: Claim, record: Cursor) -> None:
        entry = self.table.get(key)
        if entry and entry.following is source.token and entry.claim == claim:
            return  # Part of a snapshot for another host.
        is_followed = entry and entry.following is source.token
        if not (is_followed or self._is_routed_for(source, key, source.begun)):
            return
        if self._is_outranked(source, key, entry, claim):
            if entry and entry.attributes is None:  # The winner's values may never come.
                self.fill(entry, record.attributes(), record.stamp())
            return
        # An object in conflict is shown as stale even where its deletion was seen.
        if self._would_undo(key, entry, claim) and (entry or claim.status != kinds.CONFLICT):
            return
        if entry is None or entry.attributes is None or entry.is_second_hand:
            watches = list(dict.fromkeys(self.watches.match(key)))  # Patterns can overlap.
            if not watches:
                return
            attributes = record.attributes()
            self.tombstones.discard(key)
            entry = entry or self._insert(key, claim, source)
            entry.watches, entry.is_second_hand = watches, False
        else:
            attributes = record.attributes()
        entry.load(attributes, record.stamp())
        self._follow(entry, source, claim)
        for watch in entry.watches:
            if watch.plain:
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
        if entry and self._would_undo(key, entry, claim):
            return
        if entry:
            if entry.source.host != claim.host and not same_owner:
                self._note_displaced(entry)
            self._replace_with_tombstone(entry, claim)
        elif claim.status == kinds.DELETED and self.watches.match(key):
            self.tombstones.add(key, claim, self._clock.now)

    def awaits_snapshot(self, source: SourceHost, key: bytes) -> bool:
        """Whether a snapshot that has yet to begin brings that object to every watch of it."""
        if (entry := self.table.get(key)) and entry.following is entry.source.token:
            return False
        numbers = {watch.request_number for watch in self.watches.match(key)}
        for request in source.pending.values():
            is_for_all = request.number == source.resynced_by or numbers == {request.number}
            is_to_come = is_for_all and source.host not in request.begun
            if is_to_come and any(covers(pattern, key) for pattern in request.patterns):
                return True
        return False

    # When a host is lost, or its snapshot ends.

    def mark_stale(self, source: SourceHost, status: int) -> None:
        """Some of the source's changes may have been missed: all its objects are stale."""
        source.token = object()
        if source.objects:
            self.jobs.add(self._mark_all_stale(source, status))
        if status in (kinds.HOST_SILENT, kinds.HOST_RESTARTED):
            # Its last deletions may have reached this host, and not the others.
            for key, claim in self.tombstones.latest_of(source.incarnation, _MAX_PASSED_ON):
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

    def seed(self, key: bytes, claim: Claim, source: SourceHost, next_request: int) -> bool:
        """Add an object that a watch remembers. Returns whether a snapshot is needed to learn its
        state."""
        tombstone = self.tombstones.get(key)
        if key in self.table or (tombstone and tombstone[:2] >= claim[:2]):
            return False
        self.tombstones.discard(key)
        entry = self._insert(key, claim._replace(status=kinds.DAEMON_LOST, history=b""), source)
        entry.seeded_at = next_request
        self.unreachable[key] = self._clock.now
        return True

    def fill(self, entry: RealPublisher, attributes: dict[str, Any], stamp: bytes | None) -> None:
        """Give an object that is only remembered some values, to be shown as stale.

        A watch that remembers it keeps its own, which may be later ones.
        """
        entry.load(attributes, stamp)
        entry.is_second_hand = True
        for watch in self.watches.match(entry.key):
            if watch.started and watch not in entry.watches and entry.key not in watch.seeds:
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
        self.jobs.add(self._purge_all(pattern))

    def expire_objects_of(self, source: SourceHost) -> None:
        if not self.jobs.queue:  # It is called again for as long as any are left.
            self.jobs.add(self._drop_all(source))

    def expire(self, keeps_deletions: bool) -> None:
        now = self._clock.now
        if not keeps_deletions:
            self.tombstones.expire(now)
        self._outranked.repeat(self.table)
        if self._next_expired(now) and not self.cleanup.queue:
            self.cleanup.add(self._expire_all(now))

    def _purge_all(self, pattern: bytes) -> Iterator[None]:
        """Purge only the lost objects. The owners' hosts purge the others."""
        for keys in slices(list(self.unreachable)):
            for entry in [self.table[key] for key in keys if key in self.unreachable]:
                if entry.is_lost and covers(pattern, entry.key):
                    self._drop(entry, kinds.PURGED)
            yield

    def _next_expired(self, now: float) -> bytes | None:
        key, since = next(iter(self.unreachable.items()), (None, now))
        return key if now - since > self._settings.remember_s else None

    def _expire_all(self, now: float) -> Iterator[None]:
        """An object's time starts to run once its host is back without it, or is forgotten."""
        for count in itertools.count(1):
            if (key := self._next_expired(now)) is None:
                return
            source = self.table[key].source
            since = source.since if source.is_up else now
            if source.name and now - since <= self._settings.remember_s:
                self.unreachable[key] = since
                self.unreachable.move_to_end(key)
            else:
                self._drop(self.table[key], kinds.EXPIRED)
            if count % SLICE_ITEMS == 0:
                yield

    def _drop_all(self, source: SourceHost) -> Iterator[None]:
        for entries in slices(list(source.objects.values())):
            for entry in entries:
                if self._belongs(entry, source) and not source.is_up:
                    self._drop(entry, kinds.EXPIRED)
            yield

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
            del entry.source.objects[entry.key]
            entry.source, source.objects[entry.key] = source, entry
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

    def _would_undo(self, key: bytes, entry: RealPublisher | None, claim: Claim) -> bool:
        """Whether a member's claim lacks a write or a deletion that this host has seen. The watches
        then keep what they have, until the active member has merged the two."""
        known = claim.history and (entry.claim if entry else self.tombstones.get(key))
        # An unrelated version is merely old, unless a member here still has it: the new owner has
        # then created the tag while that member was out of reach.
        is_at_member = entry and any(watch.role and not watch.closed for watch in entry.watches)
        loses_writes = lacks_writes if is_at_member else diverges
        if not (known and known[:2] < claim[:2] and loses_writes(claim, known)):
            return False
        self._unmerged.keep_state(key, known, entry, claim)
        if entry and not version_vectors.includes(known.history, claim.history):
            entry.turn_stale(kinds.CONFLICT)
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
        self, source: SourceHost, token: object, request: SnapshotRequest | None
    ) -> Iterator[None]:
        """An absent object counts as deleted only if its host would know of it: the daemon is the
        incarnation that last had it, or the owner's session has restored all its objects to the new
        one."""
        requested = Trie()
        for pattern in request.patterns if request else ():
            requested.add(pattern, True)
        doubtful = [entry for entry in source.objects.values() if entry.following is not token]
        for entries in slices(doubtful):
            if source.token is not token:
                return
            for entry in entries:
                if not self._belongs(entry, source) or entry.following is token:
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
            if not entry.watches and not self.watches.match(key):
                self._remove(entry)

    def _insert(self, key: bytes, claim: Claim, source: SourceHost) -> RealPublisher:
        entry = self.table[key] = source.objects[key] = RealPublisher(key, claim, source)
        return entry

    def _replace_with_tombstone(self, entry: RealPublisher, claim: Claim) -> None:
        self._outranked.warn(entry.key, claim)
        self._drop(entry, claim.status)
        # Only a deletion by the owner is final. The owner can restore an expired object.
        if claim.status == kinds.DELETED:
            self.tombstones.add(entry.key, claim, self._clock.now)

    def _drop(self, entry: RealPublisher, status: int) -> None:
        self._remove(entry)
        entry.show_status(entry.claim.having(status))

    def _remove(self, entry: RealPublisher) -> None:
        del self.table[entry.key], entry.source.objects[entry.key]
        self.unreachable.pop(entry.key, None)
