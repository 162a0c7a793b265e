"""Hot standby: which member of a group is active. Each host decides for its own members.

The heaviest member is to be active; of equals, one that already is, and then the oldest. It waits
until no other is, and one that is outranked stands down first. So while hosts hear each other, two
are never active at once. When they do not, the `Quorum` decides which side may act.

A newcomer is cold until it has seen an active member, and comes after all who are warm. If the last
owner's host has restarted, only they still have the objects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from odsbus._codec import contexts, kinds
from odsbus.daemons.host.channels import Channel
from odsbus.daemons.host.connection import Role
from odsbus.daemons.host.directory import MEMBER, Directory, Offer
from odsbus.daemons.host.host_facts import MAX_GROUPS
from odsbus.daemons.host.parts import Parts
from odsbus.daemons.host.quorum import HOLD, TAKEOVER, Quorum
from odsbus.daemons.host.registry import Registry
from odsbus.daemons.host.sources import Source
from odsbus.daemons.host.unmerged import UnmergedVersions
from odsbus.daemons.host.watches import Watch

_POLL_S = 0.01
# Of the lease. A silent client stops acting by its own clock just before its role is given away.
_SILENCE = 0.85


@dataclass(slots=True, eq=False)
class _Member:
    watch: Watch
    role: Role
    offer: Offer | None = None
    heard: bool = False  # Every live host has seen its offer, and this one theirs.
    warm: bool = False
    told_active: bool | None = None
    unanswered: int = 0  # How often it was told to stand by, and has not yet said that it does.
    wants_renewal: bool = False
    renew_at: float = 0.0
    term: int = 0
    # Until enough hosts have heard of its term, a tie goes to the host that was active before.
    term_began_at: float | None = None
    predecessor: Source | None = None


class Groups:
    def __init__(
        self,
        parts: Parts,
        directory: Directory,
        registry: Registry,
        unmerged: UnmergedVersions,
        is_settled: Callable[[Watch], bool],
    ) -> None:
        self.quorum = Quorum(parts)
        self.has_new_roles = False  # Since this was last reset.
        self._parts = parts
        self._directory = directory
        self._registry = registry
        self._unmerged = unmerged
        self._is_settled = is_settled
        self._members: dict[Channel, _Member] = {}

    def open(self, watch: Watch, is_returning: bool) -> None:
        assert watch.role
        self._members[watch.channel] = _Member(watch, watch.role, warm=is_returning)
        watch.channel.connection.roles[watch.channel.number] = watch.role
        self._publish_groups()
        self._parts.wake()

    def close(self, channel: Channel) -> Offer | None:
        """Returns its offer, to be withdrawn once its last changes are on the bus."""
        member = self._members.pop(channel, None)
        if member is None:
            return None
        del channel.connection.roles[channel.number]
        self.has_new_roles = True
        self._publish_groups()
        return member.offer

    def handle_role(self, channel: Channel | None, renew: bool) -> None:
        member = self._members.get(channel) if channel else None
        if member is None:
            return
        if renew:
            member.wants_renewal = True
        elif member.unanswered:
            member.unanswered -= 1
            if member.offer and member.offer.active:
                member.offer.active = False
                self._directory.announce(member.offer)
        self._parts.wake()

    def step(self) -> None:
        parts = self._parts
        if parts.roster.expected.has_changed:
            parts.roster.expected.has_changed = False
            sources = parts.roster.sources.values()
            parts.engine.echo({one.host for one in sources if one.facts.groups and one.is_near})
        if self._members or not parts.roster.link_is_up:
            self.quorum.refresh()
        for member in list(self._members.values()):
            connection, until = member.watch.channel.connection, self._may_act_until(member)
            if not parts.is_fit(connection):
                self._suspend(member, "it was silent, or neglected its watchdog")
            elif until <= parts.now:
                self._suspend(member, "a member is out of reach, and its host has no majority")
            elif member.offer is None:
                self._join(member)
            elif member.heard and not member.unanswered:
                self._elect(member, member.offer)
            if member.told_active:
                member.role.active_until = self._client_until(member)
                parts.wake(until)
            member.role.may_merge = bool(member.told_active) and self._is_sole(member)

    def _is_sole(self, member: _Member) -> bool:
        offers = self._directory.named(MEMBER, member.role.group)
        is_rivalled = any(one.active for one in offers if one is not member.offer)
        return self._directory.is_complete() and not is_rivalled

    def _publish_groups(self) -> None:
        roster, groups = self._parts.roster, {one.role.group for one in self._members.values()}
        if groups != roster.own.facts.groups:
            roster.own.facts.groups = groups
            roster.expected.change_own_facts()

    def _may_act_until(self, member: _Member) -> float:
        quorum, group = self.quorum, member.role.group
        began_at = member.term_began_at if member.told_active else None
        if began_at is not None and quorum.heard_at(group, None) > began_at:
            began_at = member.term_began_at = None
        tie_breaker = quorum.last_active(group) if began_at is None else member.predecessor
        return quorum.heard_at(group, tie_breaker) + self._parts.settings.lease_s * HOLD

    def _client_until(self, member: _Member) -> float:
        silent_at = (
            member.watch.channel.connection.heard_at + self._parts.settings.lease_s * _SILENCE
        )
        return min(self._may_act_until(member), silent_at)

    def _suspend(self, member: _Member, reason: str) -> None:
        self._stand_by(member, reason)
        if member.offer:
            self._directory.withdraw(member.offer)
            member.offer, member.heard = None, False

    def _join(self, member: _Member) -> None:
        if self._knows_enough(member):
            spec, epoch = member.watch.channel.spec, self._parts.next_epoch()
            member.warm |= any(one.active for one in self._directory.named(MEMBER, spec["group"]))
            terms = {"weight": spec["weight"], "epoch": epoch, "warm": member.warm}
            member.offer = self._directory.offer(MEMBER, spec["group"], **terms)
            self._registry.roll_call(partial(self._handle_heard, member, member.offer))

    def _handle_heard(self, member: _Member, offer: Offer, _: str | None) -> None:
        member.heard |= member.offer is offer

    def _elect(self, member: _Member, offer: Offer) -> None:
        parts = self._parts
        offers = self._directory.named(MEMBER, offer.name)
        alive = [one for one in offers if parts.is_heard(one.source, TAKEOVER)]
        if not offer.warm and any(one.active for one in alive):
            member.warm, offer.warm, member.heard = True, True, False
            self._directory.announce(offer)
            self._registry.roll_call(partial(self._handle_heard, member, offer))
            return
        for one in alive:
            if peer := parts.engine.members.peers.get(one.source.run):
                parts.wake(peer.lease.current_at + parts.settings.lease_s * TAKEOVER)
        best = max(alive, key=lambda one: (one.warm, one.weight, one.active, -one.epoch, one.id))
        if best is not offer:
            self._stand_by(member, f"a member on {best.source.name} comes first", kinds.HANDOVER)
            return
        # Two groups that claim the same tags take them from each other, but not flat out.
        is_renewal_due = member.wants_renewal and parts.now >= member.renew_at
        needs_term = not offer.active or self.quorum.last_active(offer.name) is not parts.roster.own
        if not (needs_term or is_renewal_due) or any(
            one.active for one in alive if one is not offer
        ):
            return
        if needs_term and (obstacle := self.quorum.obstacle(offer.name)):
            self._stand_by(member, obstacle)
        elif self._knows_enough(member):
            if needs_term:
                self._begin_term(member)
            self._activate(member, offer)

    def _begin_term(self, member: _Member) -> None:
        parts, group = self._parts, member.role.group
        member.predecessor, member.term_began_at = self.quorum.last_active(group), parts.now
        parts.see_epoch(member.predecessor.facts.terms[group] if member.predecessor else 0)
        terms = parts.roster.own.facts.terms
        terms.pop(group, None)
        member.term = terms[group] = parts.next_epoch()
        if len(terms) > MAX_GROUPS:
            del terms[next(iter(terms))]
        parts.roster.expected.change_own_facts()

    def _activate(self, member: _Member, offer: Offer) -> None:
        parts, watch = self._parts, member.watch
        member.told_active, member.wants_renewal, self.has_new_roles = True, False, True
        member.role.active_until = self._client_until(member)
        watch.release_merged(parts.now)
        self._unmerged.show_all(watch.channel, watch.pattern)
        term = contexts.term_context(member.term, member.role.active_until)
        watch.channel.add(kinds.ROLE, b"", None, term)
        member.renew_at = parts.now + (parts.settings.lease_s / 3 if offer.active else 0)
        offer.active = offer.warm = member.warm = True
        self._directory.announce(offer)

    def _stand_by(self, member: _Member, reason: str, subject: bytes = b"") -> None:
        if member.told_active is not False:
            member.told_active, member.role.active_until, self.has_new_roles = False, 0.0, True
            member.role.may_merge = False
            member.unanswered += 1
            member.watch.channel.add(kinds.ROLE, subject, reason)

    def _knows_enough(self, member: _Member) -> bool:
        """Who else there is, and the latest state of the group's objects."""
        if self._directory.is_complete() and self._is_settled(member.watch):
            return True
        self._parts.wake(self._parts.now + _POLL_S)
        return False
