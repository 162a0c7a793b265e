"""Decides for each atomic run as a whole whether this host's watched objects take it.

The table of RealPublishers always has an owner's batched objects as they were at one moment, or the
merge of such states of several members of a standby group. A run is applied only if that stays so.
If not, it is skipped, its owner's batched objects turn stale, and a snapshot replaces them at once.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from odsbus._protocol import kinds
from odsbus._protocol.kinds import LIVE, Claim
from odsbus._protocol.messages.base import Int, checked
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.hosts.snapshot_requests import SnapshotRequests
from odsbus.daemons.host.hosts.source_host import SnapshotRequest, SourceHost
from odsbus.daemons.host.objects.group_batches import GroupBatches
from odsbus.daemons.host.objects.last_known_state import LastKnownState
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.objects.unmerged_versions import lacks_writes
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.subsystem_base import Subsystem

_CLAIMS = (kinds.CREATE, kinds.DELETE, kinds.STATE, kinds.STATUS)
# Shares of the lease: the wait before another snapshot is requested doubles between these.
_FIRST_WAIT = 1 / 30
_LONGEST_WAIT = 4


class _Record(NamedTuple):
    """What a run says about an object. A change has no claim."""

    kind: int
    key: bytes
    claim: Claim | None


@dataclass(slots=True)
class _Run:
    source: SourceHost
    is_snapshot: bool
    records: list[_Record] = field(default_factory=list)
    restored: list[int] = field(default_factory=list)  # Sessions.
    sessions: set[int] = field(default_factory=set)
    skipped: set[bytes] = field(default_factory=set)
    # The watches that remember another member's versions of its objects.
    succeeded: dict[WatchFeed, None] = field(default_factory=dict)
    has_ended: bool = False


@dataclass(eq=False)
class IncomingRuns(Subsystem):
    """Reads each run ahead of the forwarder. What a run causes here is one run too, for each watch
    and in this host's stream."""

    _publishers: RealPublishers
    _registration: Registration
    _requests: SnapshotRequests
    _last_known: LastKnownState
    _group_batches: GroupBatches
    _run: _Run | None = None
    _retries: dict[SourceHost, tuple[float, float]] = field(default_factory=dict)  # When, and wait.

    def begin(self, source: SourceHost, ahead: Cursor, is_snapshot: bool) -> None:
        """`ahead` stands before the run in the same records. It is left on the run's end."""
        self.close()
        run = self._open(source, is_snapshot)
        if source is self._roster.own:
            self._group_batches.note_own_run()
        if not self._registration.watches:
            return
        while ahead.next() and ahead.kind != kinds.ATOMIC_BEGIN:
            pass
        while ahead.next() and (kind := ahead.kind) != kinds.ATOMIC_END:
            if kind in (kinds.SET, kinds.UPDATE):
                run.records.append(_Record(kind, ahead.key(), None))
            elif kind in _CLAIMS:
                run.records.append(_Record(kind, ahead.key(), ahead.claim()))
            elif kind == kinds.RESTORED:
                run.restored.append(checked(ahead.value(), Int))
            elif kind in (kinds.WHOLE_FOR, kinds.LAST_KNOWN):
                run.is_snapshot = False
                run.skipped = self._last_known.handle_run(source, ahead)
                return
        if run.records or run.restored:
            self._decide(run)

    def skips(self, key: bytes) -> bool:
        return self._run is not None and key in self._run.skipped

    def handle_end(self) -> bool:
        """Returns whether the run goes on. That of a snapshot does until its payload ends, since
        the SNAPSHOT_END that follows it shows which objects are deleted."""
        if self._run and self._run.is_snapshot:
            self._run.has_ended = True
        else:
            self.close()
        return self._run is not None

    def handle_payload_end(self) -> bool:
        """Returns false if the payload has left a run open."""
        is_whole = self._run is None or self._run.has_ended
        self.close()
        return is_whole

    def handle_snapshot_end(self, source: SourceHost, request: SnapshotRequest) -> None:
        is_alone = self._run is None and source.token.has_batches
        run = self._open(source, is_snapshot=True) if is_alone else self._run
        self._note_served(source)
        if run:
            if request.number == source.resynced_by and not run.records:
                source.token.skipped = set()
            self._publishers.delete_absent_now(source, request, run.sessions)
            self._registration.release_held()
        if is_alone:
            self.close()

    def close(self) -> None:
        if (run := self._run) is None:
            return
        publishers, stream = self._publishers, run.source.token
        for record in run.records:
            if record.claim is None:
                publishers.finish_change(record.key, run.source)
        for session in run.restored:
            if stream.is_current and session not in stream.skipped:
                publishers.delete_unrestored(run.source, session)
        for watch in run.succeeded:
            publishers.drop_replaced_seeds(watch)
        for entry in publishers.end_run():
            if entry.following is entry.source.token:  # Its host's next snapshot may still have it.
                self._await_snapshot(entry.source, {entry.claim.session}, is_soon=True)
        self._registration.release_held(only_deletions=True)
        self._group_batches.give_up_lost()
        self._run = None
        self._registration.backlogs.end_atomic()
        self._stream.end_atomic()

    def review(self) -> None:
        """Finish what happened outside runs, and request snapshots in place of skipped ones."""
        now = self._clock.now
        self._group_batches.give_up_lost()
        self._registration.release_held(only_deletions=True)
        for source, (due_at, wait_s) in list(self._retries.items()):
            if not source.token.skipped:
                del self._retries[source]
            elif now >= due_at and not source.pending:
                self._retries[source] = now + wait_s, min(2 * wait_s, self._lease_s * _LONGEST_WAIT)
                self._requests.resync(source, False, now)

    def _open(self, source: SourceHost, is_snapshot: bool) -> _Run:
        self._registration.backlogs.begin_atomic()
        self._stream.begin_atomic()
        self._run, self._publishers.run_source = _Run(source, is_snapshot), source
        return self._run

    def _decide(self, run: _Run) -> None:
        source, stream, publishers = run.source, run.source.token, self._publishers
        claims = [one.claim for one in run.records if one.claim]
        stream.has_batches = True
        resync = source.pending.get(source.resynced_by)
        if run.is_snapshot and resync and source.host in resync.begun:
            stream.is_current, stream.skipped = True, set()
        stream.is_current |= source.trusted and resync is None
        entries = [publishers.table.get(one.key) for one in run.records]
        followed = [one for one in entries if one and one.following is stream]
        run.sessions = {one.session for one in claims} | {one.claim.session for one in followed}
        if not stream.is_current:
            run.skipped = {one.key for one in run.records}
            for one in followed:
                publishers.stop_following(one)
            if run.is_snapshot:  # Or its end would delete the skipped objects as absent.
                self._await_snapshot(source, run.sessions, is_soon=False)
            return
        self._forget_lone_deletions(run)
        if sessions := self._note_groups(run) | self._sessions_to_skip(run):
            self._skip(run, sessions)
        if run.is_snapshot:
            self._note_served(source)
        for record, entry in zip(run.records, entries, strict=True):
            if entry and record.claim is None and record.key not in run.skipped:
                publishers.prepare_change(entry, source)
        for (_, key, claim), entry in zip(run.records, entries, strict=True):
            if claim and claim.history and entry and entry.following is not stream:
                for watch in publishers.watches.match(key) if key not in run.skipped else ():
                    if key in watch.seeds and watch.seeds[key][0] != claim.session:
                        watch.successors[watch.seeds[key][0]] = source
                        run.succeeded[watch] = None

    def _forget_lone_deletions(self, run: _Run) -> None:
        """Deletions outlast the watches, and so the objects that their batches have changed. Such a
        deletion must not take one object out of an earlier member's stale set."""
        table, tombstones = self._publishers.table, self._publishers.tombstones
        stale = {
            key: claim
            for _, key, claim in run.records
            if claim and claim.history and LIVE < claim.status < kinds.DELETED
        }
        deletions = {key: one for key in stale if (one := tombstones.get(key))}
        if not deletions or len(deletions) == len(stale):
            return
        held = {one.claim.session for one in table.values() if one.attributes is not None}
        for key, deletion in deletions.items():
            is_later = deletion.session != stale[key].session and deletion[:2] > stale[key][:2]
            if is_later and tombstones.is_batched(key) and deletion.session not in held:
                tombstones.discard(key)

    def _note_groups(self, run: _Run) -> set[int]:
        """Returns the members whose part of the run some watch could not be shown whole."""
        publishers, by_session = self._publishers, defaultdict[int, list[_Record]](list)
        for record in run.records:
            if (claim := record.claim) and claim.history:
                by_session[claim.session].append(record)
                publishers.displaced.group_keys.add(record.key)
                entry = publishers.table.get(record.key)
                if entry and entry.attributes is None and entry.claim[:2] > claim[:2]:
                    for watch in entry.watches:
                        watch.outdated.add(claim.session)
        return {
            session for session, some in by_session.items() if self._awaits_merge(session, some)
        }

    def _awaits_merge(self, session: int, records: list[_Record]) -> bool:
        """Decide what becomes of the versions here whose writes the member's records lack."""
        publishers, displaced = self._publishers, self._publishers.displaced
        undone = [key for _, key, claim in records if claim and publishers.would_undo(key, claim)]
        if not undone:
            return False
        entries = [publishers.table.get(key) for key in undone]
        kept = [one for one in entries if one and one.is_batched and one.attributes is not None]

        keys = [key for _, key, claim in records if claim and claim.status < kinds.DELETED]
        samples, deletion = kept, publishers.tombstones.get(undone[0])
        if deletion and not any(entries) and not displaced.is_offered(undone[0]):
            # Deletions outlast the watches, and so the objects that their batches have changed.
            others = filter(None, map(publishers.table.get, keys))
            samples = [one for one in others if one.claim.session == deletion.session]
            is_apart = publishers.tombstones.is_batched(undone[0]) and len(keys) > len(undone)
            if is_apart and not any(one.attributes is not None for one in samples):
                displaced.partly_watched.add(session)
                return False

        def whole_for(key: bytes) -> list[WatchFeed]:
            watches = publishers.watches.match(key)
            return [watch for watch in watches if not samples or watch.has_whole(samples[0])]

        if not (any(watch.role for watch in whole_for(undone[0])) or all(map(whole_for, keys))):
            displaced.partly_watched.add(session)
            return False
        for entry in kept:
            if not all(watch.may_show(entry) for watch in publishers.watches.match(entry.key)):
                displaced.kept[entry.claim.session] = entry.source
                return True
        return False

    def _sessions_to_skip(self, run: _Run) -> set[int]:
        source = run.source
        found = run.sessions & source.token.skipped
        live = {one.session for _, _, one in run.records if one and one.status == LIVE}
        replaced: dict[bytes, bool] = {}  # Whether the run's claim replaces what is here.
        for _, key, claim in run.records:
            if claim is None:
                if not replaced.get(key) and self._misses_change(source, key, key in replaced):
                    return run.sessions
            elif claim.status == kinds.SUPERSEDED:
                # No values come, so the object would stay behind the owner's others.
                if claim.session not in live and self._is_in_doubt(key, claim):
                    found.add(claim.session)
            elif claim.history:
                replaced[key] = not self._publishers.would_undo(key, claim)
                if self._is_outranked(source, key, claim):
                    found.add(claim.session)
        return found

    def _misses_change(self, source: SourceHost, key: bytes, is_kept: bool) -> bool:
        """Whether a member changes an object of which this host has another member's version."""
        publishers = self._publishers
        entry = publishers.table.get(key)
        if entry and entry.following is source.token and not is_kept:
            return False
        known = entry.claim if entry else publishers.tombstones.get(key)
        if not (known and (known.history or (entry and entry.is_of_group))):
            return False
        if entry and not (is_kept or entry.kept_from is source.token):
            return entry.source is not source or not entry.kept_from
        # Both have written it. A display can show either version as stale, but a member needs both.
        return publishers.is_watched_by_member(key)

    def _is_in_doubt(self, key: bytes, claim: Claim) -> bool:
        entry = self._publishers.table.get(key)
        if entry is None or entry.following is entry.source.token:
            return False
        return entry.claim[:2] <= claim[:2]

    def _is_outranked(self, source: SourceHost, key: bytes, claim: Claim) -> bool:
        """Whether a member's version loses here to that of another, which lacks some of its
        writes."""
        entry = self._publishers.table.get(key)
        known = entry.claim if entry else self._publishers.tombstones.get(key)
        if known is None or known[:2] <= claim[:2] or known.session == claim.session:
            return False
        if entry and entry.attributes is None:  # It is only remembered, without its history.
            return claim.status == LIVE
        if source.route:  # Histories are not kept of another site's objects.
            return claim.status < kinds.DELETED or entry is not None
        return lacks_writes(known, claim)

    def _skip(self, run: _Run, sessions: set[int]) -> None:
        source, publishers = run.source, self._publishers
        for _, key, claim in run.records:
            entry = publishers.table.get(key)
            owner = claim or (entry.claim if entry and entry.source is source else None)
            if owner is None or owner.session in sessions:
                run.skipped.add(key)
                if entry and entry.following is source.token:
                    publishers.stop_following(entry)
        self._await_snapshot(source, sessions, is_soon=not run.is_snapshot)

    def _await_snapshot(self, source: SourceHost, sessions: set[int], is_soon: bool) -> None:
        if new := sessions - source.token.skipped:
            source.token.skipped |= new
            self._publishers.stop_following_batched(source, new)
        if is_soon or source not in self._retries:
            self._retries[source] = self._clock.now, self._lease_s * _FIRST_WAIT

    def _note_served(self, source: SourceHost) -> None:
        """A snapshot has come as far as its batched objects."""
        unserved = (one.number for one in source.pending.values() if source.host not in one.begun)
        upto = next(unserved, self._requests.next_number) - 1
        if source.trusted and upto >= source.resynced_by:
            source.token.served_upto = upto
