"""Finds out what a member has missed of its predecessor, before it takes over.

A member's host may have lost the active member's host earlier than the others did. So it says how
far it has that host's stream, and each other host answers whether it has more. If so, the one that
has most is asked for its copies of the group's objects. If those are not complete, the successor's
values may be outdated, and it takes them over as stale.
"""

from dataclasses import dataclass, field

from odsbus._protocol import kinds
from odsbus._protocol.atomic_runs import atomically
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.messages.standby import TakeoverQuery, TakeoverReply
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.objects.displaced_batches import Rival
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.transports.pgm.control_packets import WRAP
from odsbus.transports.pgm.packets import signed_distance

# Shares of the lease.
_REPEAT = 1 / 30
_PATIENCE = 1 / 3
_UNKNOWN = -1  # For a sequence number.
_MAX_DELETIONS = 10_000


@dataclass(slots=True)
class TakeoverCheck:
    """One member's query to the other hosts, and their replies so far."""

    query: TakeoverQuery
    awaited: list[SourceHost]
    give_up_at: float
    repeat_at: float = 0.0
    # The best reply so far: how many packets that host is ahead, and whether it has all objects.
    best: tuple[int, bool] = (0, False)
    best_source: SourceHost | None = None
    has_missed_changes: bool = False


@dataclass(eq=False)
class TakeoverChecks(Subsystem):
    """Sends the queries of this host's members, and replies to those of other hosts."""

    _publishers: RealPublishers
    _unmerged: UnmergedVersions
    _open: dict[int, TakeoverCheck] = field(default_factory=dict)
    _count: int = 0
    _served: tuple[int, int] = (0, 0)  # The requester and id for which copies were last sent.

    def begin(self, predecessor: SourceHost, incarnation: int, pattern: bytes) -> TakeoverCheck:
        """`incarnation` is the one in which `predecessor` was last seen active, or 0."""
        now, own, self._count = self._clock.now, self._roster.own, self._count + 1
        upto, has_gaps = _position(predecessor, incarnation or predecessor.incarnation)
        upto = _UNKNOWN if has_gaps else upto
        query = TakeoverQuery(self._count, predecessor.host, incarnation, upto, pattern.decode(), 0)
        awaited = [one for one in self._roster.near if one not in (own, predecessor)]
        check = TakeoverCheck(query, awaited, now + self._lease_s * _PATIENCE)
        self._open = {number: one for number, one in self._open.items() if one.give_up_at > now}
        self._open[self._count] = check
        return check

    def is_done(self, check: TakeoverCheck) -> bool:
        """Call in each step until it returns true. Hosts that have been quiet lately are not waited
        for."""
        now = self._clock.now
        if now >= check.give_up_at or not any(map(self._may_reply, check.awaited)):
            if check.best_source is None or check.query.copies_from:
                return True
            check.query.copies_from, check.awaited = check.best_source.host, [check.best_source]
            check.repeat_at, check.give_up_at = now, now + self._lease_s * _PATIENCE
        if now >= check.repeat_at:
            check.repeat_at = now + self._lease_s * _REPEAT
            self._stream.add_message(kinds.TAKEOVER_QUERY, check.query)
        self._clock.wake(check.repeat_at)
        return False

    def rivals_for(self, watch: WatchFeed) -> list[tuple[bytes, Rival]]:
        """The versions in conflict that a member's view lacks of other members' batches."""
        rivals = self._publishers.displaced.rivals.items()
        return [(key, one) for key, one in rivals if one.is_known and watch.covers(key)]

    def handle_query(self, requester: SourceHost, query: TakeoverQuery) -> None:
        own, number, chosen = self._roster.own, query.id, query.copies_from
        if requester is own or not requester.is_near or chosen not in (0, own.host):
            return
        pattern = checked_pattern(query.pattern)
        theirs, ahead, is_whole = query.upto, 0, False
        if source := self._roster.sources.get(query.host):
            incarnation = query.incarnation or source.incarnation
            ours, _ = _position(source, incarnation)
            if ours != _UNKNOWN:
                ahead = 1 if theirs == _UNKNOWN else max(0, signed_distance(ours, theirs & WRAP))
            if ahead and incarnation == source.incarnation:
                is_whole = self._has_all(source, pattern)
            if chosen and self._served != (requester.incarnation, number):
                self._served = (requester.incarnation, number)
                with atomically(self._stream, source.token.has_batches):
                    self._send_copies(source, pattern)
        reply = TakeoverReply(requester.incarnation, number, ahead, is_whole, bool(chosen))
        self._stream.add_message(kinds.TAKEOVER_REPLY, reply)

    def handle_reply(self, source: SourceHost, reply: TakeoverReply) -> None:
        check = self._open.get(reply.id)
        is_ours = reply.incarnation == self._roster.own.incarnation
        if not (check and is_ours and source in check.awaited):
            return
        lead = reply.ahead, reply.whole
        if reply.sent:
            check.has_missed_changes = not reply.whole
        elif check.query.copies_from:
            return  # A repeat of the host's first reply.
        elif reply.ahead > 0 and lead > check.best:
            check.best, check.best_source, check.has_missed_changes = lead, source, True
        check.awaited.remove(source)
        self._clock.wake()

    def _may_reply(self, source: SourceHost) -> bool:
        return self._roster.is_heard(source, _PATIENCE)

    def _has_all(self, source: SourceHost, pattern: bytes) -> bool:
        """Whether this host watches all those objects, and each was live when `source` was lost."""
        if not source.is_up or source.resynced_by in source.pending:
            return False
        watches = self._publishers.watches.match(pattern)
        is_watched = any(one.last_synced and one.covers(pattern) for one in watches)
        entries = (entry for key, entry in source.objects.items() if covers(pattern, key))
        return is_watched and all(entry.claim.status == kinds.LIVE for entry in entries)

    def _send_copies(self, source: SourceHost, pattern: bytes) -> None:
        """Batched objects and deletions are sent only by a host that has them all."""
        tombstones = self._publishers.tombstones
        entries = [one for key, one in source.objects.items() if covers(pattern, key)]
        watches = [one for one in self._publishers.watches.match(pattern) if one.covers(pattern)]
        has_batches = any(all(map(watch.may_show, entries)) for watch in watches)
        for entry in entries:
            is_known = entry.claim.history and entry.attributes is not None
            if is_known and (has_batches or not entry.is_batched):
                self._unmerged.send_now(entry.key, entry.claim, entry)
        for key, claim in tombstones.latest_of(source.incarnation, _MAX_DELETIONS):
            is_whole = has_batches or not tombstones.is_batched(key)
            if covers(pattern, key) and claim.history and is_whole:
                self._unmerged.send_now(key, claim, None)


def _position(source: SourceHost, incarnation: int) -> tuple[int, bool]:
    """How far that incarnation's stream was delivered here, and whether something was missed."""
    if incarnation == source.incarnation:
        upto = source.delivered_upto
        has_gaps = source.has_gaps or source.resynced_by in source.pending
    elif incarnation == source.previous.incarnation:
        _, upto, has_gaps = source.previous
    else:
        return _UNKNOWN, True
    return _UNKNOWN if upto is None else upto & WRAP, has_gaps
