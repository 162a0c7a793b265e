"""Hot standby: which member of a group is active. Each host decides for its own members.

The heaviest member is to be active; of equals, one that already is, and then the oldest. It waits
until no other is, and one that is outranked stands down first. So while hosts hear each other, two
are never active at once. When they do not, the `Quorum` decides which side may act.

A newcomer is cold until it has seen an active member, and comes after all who are warm. If the last
owner's host has restarted, only they still have the objects.
"""

from dataclasses import dataclass, field
from functools import partial

from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.messages.base import Int, checked
from odsbus._protocol.messages.hosts import MAX_GROUPS
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection, StandbyRole
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import MEMBER, Directory, Offer
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.objects.group_batches import GroupBatches
from odsbus.daemons.host.objects.snapshots import Snapshots
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.saved_state import ERA_BITS
from odsbus.daemons.host.standby.quorum import HOLD, TAKEOVER, Quorum
from odsbus.daemons.host.standby.takeover_checks import TakeoverCheck, TakeoverChecks
from odsbus.daemons.host.stream import add_object
from odsbus.daemons.host.subsystem_base import Subsystem

_POLL_S = 0.01
# Of the lease. A silent client stops acting by its own clock just before its role is given away.
_SILENCE = 0.85
# More than the epoch of a host that is out of reach can have risen, short of a thousand restarts.
_UNKNOWN_EPOCHS = 1000 << ERA_BITS


@dataclass(slots=True, eq=False)
class _Member:
    """A local member of a group, and its state in the election."""

    watch: WatchFeed
    role: StandbyRole
    offer: Offer | None = None
    heard: bool = False  # Every live host has seen its offer, and this one theirs.
    warm: bool = False
    told_active: bool | None = None
    unconfirmed: int = 0  # How often it was told to stand by, and has not yet said that it does.
    requests_renewal: bool = False
    renew_at: float = 0.0
    term: int = 0
    # Until enough hosts have heard of its term, a tie goes to the host that was active before.
    term_began_at: float | None = None
    predecessor: SourceHost | None = None
    seen_active: tuple[int, int] = (0, 0)  # The host and incarnation of the last active member.
    check: TakeoverCheck | None = None
    is_doubted: bool = False  # It has missed changes of its predecessor, and has not been told.
    # It has been active on a bus of two while the other host, which may be too, was out of reach.
    other_may_be_active: bool = False


@dataclass(eq=False)
class StandbyGroups(Subsystem):
    """Elects the active members, and tells this host's members when to act and when to stand by."""

    quorum: Quorum
    _checks: TakeoverChecks
    _directory: Directory
    _registry: ListenerRegistry
    _unmerged: UnmergedVersions
    _snapshots: Snapshots
    _group_batches: GroupBatches
    has_new_roles: bool = False  # Since this was last reset.
    _members: dict[ClientChannel, _Member] = field(default_factory=dict)

    def open(self, watch: WatchFeed, is_returning: bool) -> None:
        assert watch.role
        self._members[watch.channel] = _Member(watch, watch.role, warm=is_returning)
        watch.channel.connection.roles[watch.channel.number] = watch.role
        self._publish_groups(watch.channel.spec["domain"])
        self._clock.wake()

    def close(self, channel: ClientChannel) -> Offer | None:
        """Returns the member's offer, to be withdrawn once its last changes are on the bus."""
        member = self._members.pop(channel, None)
        if member is None:
            return None
        del channel.connection.roles[channel.number]
        self.has_new_roles = True
        self._publish_groups()
        return member.offer

    def handle_role(self, connection: Connection, record: Cursor) -> None:
        channel = connection.channels.get(checked(record.value(), Int))
        member = self._members.get(channel) if channel else None
        if member is None:
            return
        if record.subject() == kinds.RENEW:
            member.requests_renewal = True
        elif record.subject() == kinds.TAKING_OVER:
            self._group_batches.handle_taking_over(connection.session, member.role.pattern)
        elif member.unconfirmed:
            member.unconfirmed -= 1
            if member.offer and member.offer.active:
                member.offer.active = False
                self._directory.announce(member.offer)
        self._clock.wake()

    def step(self) -> None:
        if self._roster.expected.has_changed:
            self._roster.expected.has_changed = False
            self._engine.echo({one.host for one in self._roster.near if one.facts.groups})
        if self._members or not self._roster.link_is_up:
            self.quorum.refresh()
        for member in list(self._members.values()):
            connection, until = member.watch.channel.connection, self._may_act_until(member)
            if not connection.is_healthy(self._clock.now):
                self._suspend(member, "it was silent, or neglected its watchdog")
            elif until <= self._clock.now:
                self._suspend(member, self._why_not_heard(member))
            elif member.offer is None:
                self._join(member)
            elif member.heard and not member.unconfirmed:
                self._elect(member, member.offer)
            if member.told_active:
                member.role.active_until = self._client_until(member)
                self._clock.wake(until)
            member.role.may_merge = bool(member.told_active) and self._is_sole(member)

    def _why_not_heard(self, member: _Member) -> str:
        if self.quorum.lacks_a_host_of(member.role.group):
            return "a member is out of reach, and this host has no majority"
        return "the other members' hosts have not yet confirmed that they hear this one"

    def _is_sole(self, member: _Member) -> bool:
        offers = self._directory.named(MEMBER, member.role.group)
        other_is_active = any(one.active for one in offers if one is not member.offer)
        return self._directory.is_complete() and not other_is_active

    def _publish_groups(self, domain: str | None = None) -> None:
        """A member counts as an owner in its domain, since it may take over while it is cut off."""
        roster, groups = self._roster, {one.role.group for one in self._members.values()}
        facts = roster.own.facts
        if groups != facts.groups or (domain and domain not in facts.domains):
            facts.groups = groups
            roster.expected.note_domains(roster.own, [domain] if domain else [])
            roster.expected.change_own_facts()

    def _may_act_until(self, member: _Member) -> float:
        quorum, group = self.quorum, member.role.group
        began_at = member.term_began_at if member.told_active else None
        if began_at is not None and quorum.heard_at(group, None) > began_at:
            began_at = member.term_began_at = None
        tie_breaker = quorum.last_active(group) if began_at is None else member.predecessor
        return quorum.heard_at(group, tie_breaker) + self._lease_s * HOLD

    def _client_until(self, member: _Member) -> float:
        silent_at = member.watch.channel.connection.heard_at + self._lease_s * _SILENCE
        return min(self._may_act_until(member), silent_at)

    def _suspend(self, member: _Member, reason: str) -> None:
        self._stand_by(member, reason)
        if member.offer:
            self._directory.withdraw(member.offer)
            member.offer, member.heard = None, False

    def _join(self, member: _Member) -> None:
        if self._knows_enough(member):
            spec, epoch = member.watch.channel.spec, self._engine.next_epoch()
            member.warm |= any(one.active for one in self._directory.named(MEMBER, spec["group"]))
            terms = {"weight": spec["weight"], "epoch": epoch, "warm": member.warm}
            member.offer = self._directory.offer(MEMBER, spec["group"], **terms)
            self._registry.barrier(partial(self._handle_barrier, member, member.offer))

    def _handle_barrier(self, member: _Member, offer: Offer, _: str | None) -> None:
        member.heard |= member.offer is offer

    def _elect(self, member: _Member, offer: Offer) -> None:
        offers = self._directory.named(MEMBER, offer.name)
        alive = [one for one in offers if self._roster.is_heard(one.source, TAKEOVER)]
        if active := next((one for one in alive if one.active), None):
            member.seen_active = (active.source.host, active.source.incarnation)
            member.check = None
        if active and not offer.warm:
            member.warm, offer.warm, member.heard = True, True, False
            self._directory.announce(offer)
            self._registry.barrier(partial(self._handle_barrier, member, offer))
            return
        for one in alive:
            if peer := self._engine.members.peers.get(one.source.incarnation):
                self._clock.wake(peer.lease.current_at + self._lease_s * TAKEOVER)
        best = max(alive, key=lambda one: (one.warm, one.weight, one.active, -one.epoch, one.id))
        if best is not offer:
            self._stand_by(member, f"a member on {best.source.name} comes first", kinds.HANDOVER)
            return
        # Two groups that claim the same tags take them from each other, but not flat out.
        session, pattern = member.watch.channel.connection.session, member.role.pattern
        needs_renewal = member.requests_renewal or self._group_batches.has_lost(session, pattern)
        is_renewal_due = needs_renewal and self._clock.now >= member.renew_at
        is_renewal_due |= member.watch.has_versions_to_merge and self._is_sole(member)
        needs_term = not offer.active or self.quorum.last_active(offer.name) is not self._roster.own
        needs_term |= self._outbid_forgotten_member(member)
        other_is_active = any(one.active for one in alive if one is not offer)
        if other_is_active or not (needs_term or is_renewal_due):
            return
        if needs_term and (obstacle := self.quorum.obstacle(offer.name)):
            self._stand_by(member, obstacle)
        elif self._knows_enough(member) and (offer.active or self._has_checked(member)):
            if needs_term:
                self._begin_term(member)
            self._activate(member, offer)

    def _outbid_forgotten_member(self, member: _Member) -> bool:
        """An operator has forgotten the other host of two, whose last term is not known here.
        Devices would refuse this member's term if that one was higher."""
        quorum, group = self.quorum, member.role.group
        if quorum.other_members(group):
            is_alone = not quorum.has_witnesses and bool(quorum.unheard_members(group))
            member.other_may_be_active = is_alone
        elif member.other_may_be_active:
            member.other_may_be_active = False
            self._engine.see_epoch(self._engine.epoch + _UNKNOWN_EPOCHS)
            self._roster.own.facts.terms.pop(group, None)
            return True
        return False

    def _has_checked(self, member: _Member) -> bool:
        """Whether the other hosts have said what they have of its predecessor's last changes."""
        predecessor = self.quorum.last_active(member.role.group)
        if predecessor is None or predecessor is self._roster.own:
            return True
        host, incarnation = member.seen_active
        incarnation = incarnation if host == predecessor.host else 0
        is_same = incarnation in (0, predecessor.incarnation)
        if is_same and self._roster.is_heard(predecessor, TAKEOVER):
            return True  # The predecessor's daemon is up, so its stream has everything.
        if member.check is None:
            member.check = self._checks.begin(predecessor, incarnation, member.role.pattern)
        if not self._checks.is_done(member.check):
            return False
        member.is_doubted, member.check = member.check.has_missed_changes, None
        return True

    def _begin_term(self, member: _Member) -> None:
        group = member.role.group
        member.predecessor, member.term_began_at = self.quorum.last_active(group), self._clock.now
        self._engine.see_epoch(member.predecessor.facts.terms[group] if member.predecessor else 0)
        terms = self._roster.own.facts.terms
        terms.pop(group, None)
        member.term = terms[group] = self._engine.next_epoch()
        if len(terms) > MAX_GROUPS:
            del terms[next(iter(terms))]
        self._roster.expected.change_own_facts()

    def _activate(self, member: _Member, offer: Offer) -> None:
        watch = member.watch
        member.told_active, member.requests_renewal, self.has_new_roles = True, False, True
        member.role.active_until = self._client_until(member)
        watch.release_merged(self._clock.now)
        versions = self._unmerged.matching(member.role.pattern)
        rivals, watch.has_versions_to_merge = self._checks.rivals_for(watch), False
        term = record_contexts.term_context(member.term, member.role.active_until)
        with watch.atomically(bool(rivals) or any(one.is_batched for _, one in versions)):
            for key, one in versions:
                add_object(watch.channel, kinds.UNMERGED, key, one.claim, one.attributes, one.stamp)
            for key, (claim, _, state) in rivals:
                values = (state.attributes, state.stamp()) if state else ()
                add_object(watch.channel, kinds.UNMERGED, key, claim, *values)
            watch.channel.add(kinds.ROLE, kinds.DOUBTED if member.is_doubted else b"", None, term)
        member.is_doubted, member.role.is_successor = False, member.predecessor is not None
        member.renew_at = self._clock.now + (self._lease_s / 3 if offer.active else 0)
        offer.active = offer.warm = member.warm = True
        self._directory.announce(offer)

    def _stand_by(self, member: _Member, reason: str, subject: bytes = b"") -> None:
        member.check = None
        if member.told_active is not False:
            member.told_active, member.role.active_until, self.has_new_roles = False, 0.0, True
            member.role.may_merge = False
            member.unconfirmed += 1
            member.watch.channel.add(kinds.ROLE, subject, reason)

    def _knows_enough(self, member: _Member) -> bool:
        """Whether the other members, and the latest state of the group's objects, are known."""
        if self._directory.is_complete() and self._snapshots.is_complete_for(member.watch):
            return True
        self._clock.wake(self._clock.now + _POLL_S)
        return False
