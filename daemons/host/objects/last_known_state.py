"""State that outlives its host: a recorder's daemon serves the objects whose host is out of reach.
Any watching host does so for a standby group's objects, so that a new member can take them over.

Such objects are always stale, and keep their owner's claim. The receiving host treats them like the
objects that a reopened watch remembers, so the owner's next record about one replaces it.

An owner's batched objects travel together in a run, which begins with the patterns for which the
sender has them all. Hosts may have lost the owner at different moments, so the run is taken whole
or not at all.
"""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from odsbus._errors import DecodeError
from odsbus._protocol import kinds, record_contexts, stamps
from odsbus._protocol.atomic_runs import MAX_BATCH_CHANGES, atomically
from odsbus._protocol.kinds import Claim
from odsbus._protocol.messages.base import checked
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.messages.to_daemon import KeepObject
from odsbus._protocol.records import Batch, Cursor, claim_context, stamp_context
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import MAX_KEY_BYTES, create_subject
from odsbus._protocol.values.encode import encode
from odsbus.daemons.host.hosts.snapshot_requests import SnapshotRequests
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.hosts.unbroken_stream import UnbrokenStream
from odsbus.daemons.host.jobs import slices
from odsbus.daemons.host.objects.owners import charged_bytes
from odsbus.daemons.host.objects.real_publisher import RealPublisher
from odsbus.daemons.host.objects.real_publishers import REMEMBERED_BYTES, RealPublishers
from odsbus.daemons.host.objects.registration import Registration, is_covered
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.stream import add_object
from odsbus.daemons.host.subsystem_base import Subsystem

_SLICE_BYTES = 32 * 1024
_MAX_PATTERNS = 1000
_ANY = b">"
_RECORDING = UnbrokenStream(served_upto=sys.maxsize)  # What it lacks, no watch can get.

_Add = Callable[[int, bytes, object, bytes], object]


class _Kept(NamedTuple):
    """A LAST_KNOWN record."""

    key: bytes
    claim: Claim
    attributes: dict[str, Any]
    stamp: bytes | None
    left_s: float


@dataclass(eq=False)
class LastKnownState(Subsystem):
    """Sends LAST_KNOWN records for a local recorder, and takes in those of other hosts."""

    _publishers: RealPublishers
    _registration: Registration
    _requests: SnapshotRequests
    _unannounced: set[tuple[SourceHost, int]] = field(default_factory=set)  # With the session.
    _taking_from: SourceHost | None = None  # Its last run was taken, and may have been divided.

    def add_to_snapshot(self, batch: Batch, wanted: Trie, with_deletions: bool) -> Iterator[None]:
        publishers, owners = self._publishers, dict[tuple[SourceHost, int], None]()
        if with_deletions:
            yield from self._add_deletions(batch, wanted)
        for keys in slices(list(publishers.unreachable)):
            for key in keys:
                if key in publishers.unreachable and wanted.match(key):
                    entry = publishers.table[key]
                    if not (entry.claim.history or _is_recorded(entry)):
                        continue
                    if entry.is_batched:
                        owners[entry.source, entry.claim.session] = None
                    else:
                        self._add(batch.add, entry)
                if batch.size >= _SLICE_BYTES:
                    yield
            yield
        for source, session in owners:
            with atomically(batch):
                self._add_batched(batch.add, source, session)
            yield

    def _add_batched(self, add: _Add, source: SourceHost, session: int) -> None:
        objects = source.objects.values()
        entries = [one for one in objects if one.is_batched and one.claim.session == session]
        entries = [one for one in entries if one.attributes is not None]
        if not (entries and all(one.is_lost for one in entries)):
            return
        watches = dict.fromkeys(watch for entry in entries for watch in entry.watches)
        whole = [
            one
            for one in watches
            if not one.closed and (one.may_show(entries[0]) or (one.keeps and session in one.given))
        ]
        patterns = list(dict.fromkeys(pattern for one in whole for pattern in one.patterns))
        if entries[0].values_from is _RECORDING:
            patterns = [_ANY]
        add(kinds.WHOLE_FOR, b"", [one.decode() for one in patterns[:_MAX_PATTERNS]], b"")
        for key, claim in self._publishers.tombstones.of_group_batches()[-MAX_BATCH_CHANGES:]:
            if claim.session == session:
                add(kinds.STATUS, create_subject(key), None, claim_context(claim))
        for entry in entries:
            self._add(add, entry)

    def _add_deletions(self, batch: Batch, wanted: Trie) -> Iterator[None]:
        """Add the tombstones made by daemons that are no longer up. Every host does this."""
        tombstones = self._publishers.tombstones
        for keys in slices(tombstones.keys()):
            for key in keys:
                claim = tombstones.get(key)
                if claim and wanted.match(key) and not tombstones.is_batched(key):
                    source = self._roster.sources.get(claim.host)
                    if not (source and source.is_up and source.incarnation == claim.incarnation):
                        add_object(batch, kinds.STATUS, key, claim)
            yield

    def handle_handed_over(self, watch: WatchFeed, request: KeepObject) -> None:
        """Take values from a local recorder, which knows more than this daemon if either has
        restarted. It does not know which were in batches, so each owner's all count as batched.
        If it has never seen a batch, any watch may have them."""
        if watch.is_over_limit:
            return
        key = request.tag.encode()
        known = self._publishers.table.get(key)
        attributes = request.attributes if known and known.attributes is None else {}
        claim = kinds.unpack_claim(request.claim)._replace(owner=request.owner[:128])
        if key not in watch.handed:
            size = charged_bytes(attributes, len(encode(attributes)))
            watch.handed[key] = _Kept(key, claim, attributes, request.stamp, 0.0), size
            watch.handed_bytes += size
            watch.charge()
        if request.more or watch.is_over_limit:
            return
        handed, watch.handed, watch.handed_bytes = watch.handed, {}, 0
        watch.charge()
        by_session = defaultdict[int, list[_Kept]](list)
        for kept, _ in handed.values():
            by_session[kept.claim.session].append(kept)
        patterns = list(watch.patterns) if request.has_batches else [_ANY]
        for some in [some for some in by_session.values() if self._fits(some, patterns)]:
            for kept in some:
                entry = self._publishers.table.get(kept.key)
                if entry and entry.attributes is None and entry.claim[:2] == kept.claim[:2]:
                    entry.claim, entry.is_batched = (
                        entry.claim._replace(owner=kept.claim.owner),
                        True,
                    )
                    self._publishers.fill(entry, kept.attributes, kept.stamp)
                    if not request.has_batches:
                        entry.values_from = _RECORDING
                    entry.charge(
                        watch.channel.connection.user, REMEMBERED_BYTES + handed[kept.key][1]
                    )
                    self.announce(entry)
            if request.has_batches:  # Only now, or the watches would get them one by one.
                self._give(some, patterns)
        watch.check_limit()
        self._registration.release_held()

    def handle_record(self, record: Cursor) -> None:
        self._take(_read(record), is_batched=False)

    def handle_run(self, sender: SourceHost, record: Cursor) -> set[bytes]:
        """Read a run of lost objects to its end. Returns the keys of its deletions."""
        patterns, kept, deletions = None, list[_Kept](), dict[bytes, Claim]()
        while record.kind != kinds.ATOMIC_END:
            if record.kind == kinds.WHOLE_FOR:
                patterns = [checked_pattern(one) for one in checked(record.value(), list[str])]
            elif record.kind == kinds.LAST_KNOWN:
                kept.append(_read(record))
            elif record.kind == kinds.STATUS:
                deletions[record.key()] = record.claim()
            if not record.next():
                break
        if patterns is not None:
            is_taken = sender.trusted and sender.is_near and kept and self._fits(kept, patterns)
            self._taking_from = sender if is_taken else None
            if is_taken:
                self._give(kept, patterns)
        if self._taking_from is sender:
            sender.token.has_batches = True
            for one in kept:
                self._take(one, is_batched=True)
            for key, claim in deletions.items():
                if (entry := self._publishers.table.get(key)) is None or entry.attributes is None:
                    self._publishers.handle_delete(key, claim)
            self._registration.release_held()
        return set(deletions)

    def _fits(self, kept: list[_Kept], patterns: list[bytes]) -> bool:
        """Whether they are of the same moment as what this host has of their owner's batches."""
        publishers, claim = self._publishers, kept[0].claim
        source = self._roster.sources.get(claim.host)
        objects = source.objects.values() if source else ()
        own = [one for one in objects if one.is_batched and one.claim.session == claim.session]
        own = [one for one in own if one.attributes is not None]
        if _ANY in patterns and all(one.is_second_hand for one in own):
            own = []  # Two recorders may each have other objects of the owner.
        keys = {one.key for one in kept}
        if any(one.key not in keys and is_covered(one.key, patterns) for one in own):
            return False
        is_linked = not own  # By an object that both have, with one revision.
        for one in kept:
            entry, tombstone = publishers.table.get(one.key), publishers.tombstones.get(one.key)
            if entry is None or entry.attributes is None:
                is_deleted = tombstone and tombstone[:2] >= one.claim[:2]
                if is_deleted and publishers.tombstones.is_batched(one.key):
                    return False
                if own and any(w.may_show(own[0]) for w in publishers.watches.match(one.key)):
                    return False
            elif entry.claim.session == claim.session:
                is_same = entry.revision == max(0, stamps.unpack(one.stamp)[0])
                if entry.is_batched and not is_same:
                    return False
                is_linked |= entry.is_batched
            elif one.claim.history:  # Another member has taken over.
                return False
        return is_linked

    def _give(self, kept: list[_Kept], patterns: list[bytes]) -> None:
        keys = [one.key for one in kept]
        self._registration.note_whole(kept[0].claim.session, keys, patterns)

    def _take(self, kept: _Kept, is_batched: bool) -> None:
        publishers, key, claim = self._publishers, kept.key, kept.claim
        entry, watches = publishers.table.get(key), publishers.watches.match(key)
        if not watches or (entry and entry.attributes is not None):
            return
        source = self._roster.source_for(claim.host, self._clock.now)
        if entry is None or entry.claim[:2] != claim[:2]:
            # A watch's word for another claim must not keep the object from the other watches.
            tombstone = publishers.tombstones.get(key)
            if tombstone and tombstone[:2] >= claim[:2]:
                return
            if _snapshot_lacks(source, claim, min(watch.request_number for watch in watches)):
                return
            first_request = next(iter(source.pending), self._requests.next_number)
            entry = entry or publishers.remember(key, claim, source, first_request)
            assert entry
            if key in publishers.unreachable:
                publishers.unreachable[key] -= max(0.0, self._settings.remember_s - kept.left_s)
            publishers.reassign(entry, source)
            if source.is_up and not source.pending:
                entry.absent = source.token
        entry.claim = claim.having(entry.claim.status)
        entry.is_batched |= is_batched
        entry.is_of_group = is_batched and bool(claim.history)
        publishers.fill(entry, kept.attributes, kept.stamp)

    def announce(self, entry: RealPublisher) -> None:
        """Send a lost object to the watches that got their snapshot before its host was lost."""
        # When a member's host only falls silent, a standby is likely to take over anyway.
        if not (_is_recorded(entry) or (entry.claim.history and entry.source.is_up)):
            return
        if not entry.is_batched:
            self._add(self._stream.add_record, entry)
        elif (owner := (entry.source, entry.claim.session)) not in self._unannounced:
            self._unannounced.add(owner)
            self._publishers.jobs.add(self._announce_batched(*owner))

    def _announce_batched(self, source: SourceHost, session: int) -> Iterator[None]:
        self._unannounced.remove((source, session))
        with atomically(self._stream):
            self._add_batched(self._stream.add_record, source, session)
        yield

    def _add(self, add: _Add, entry: RealPublisher) -> None:
        if not entry.is_lost:
            return
        since = self._publishers.unreachable.get(entry.key, self._clock.now)
        if entry.source.name and not entry.source.is_up:
            since = self._clock.now  # Nothing expires while its host is missing.
        left_s = since + self._settings.remember_s - self._clock.now
        if entry.attributes is not None and left_s > self._lease_s:
            extras = stamp_context(entry.stamp()) + claim_context(entry.claim)
            extras += record_contexts.seconds_context(kinds.EXPIRY_CONTEXT, left_s)
            with contextlib.suppress(ValueError):  # See add_object.
                add(kinds.LAST_KNOWN, create_subject(entry.key), entry.attributes, extras)


def _is_recorded(entry: RealPublisher) -> bool:
    return any(watch.keeps and not watch.closed for watch in entry.watches)


def _read(record: Cursor) -> _Kept:
    key, left_s = record.key(), record_contexts.read_seconds(record, kinds.EXPIRY_CONTEXT) or 0.0
    if len(key) > MAX_KEY_BYTES or not left_s > 0:
        raise DecodeError("a kept object's tag is too long, or its time is over")
    record.tag()  # Raises if a watch could not read it.
    return _Kept(key, record.claim(), record.attributes(), record.stamp(), left_s)


def _snapshot_lacks(source: SourceHost, claim: Claim, request_number: int) -> bool:
    """Whether the owner's host would know of the object, and has sent a snapshot without it."""
    is_pending = next(iter(source.pending), request_number + 1) <= request_number
    if not source.is_up or is_pending:
        return False
    return claim.incarnation == source.incarnation or claim.session in source.restored
