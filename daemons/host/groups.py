"""Hot standby: which member of a group is active. Each host decides for its own members.

The heaviest member is to be active; of equals, one that already is, and then the oldest. It waits
until no other is, and one that is outranked stands down first. So while hosts hear each other, two
are never active at once.

A newcomer is cold until it has seen an active member, and comes after all who are warm. If the last
owner's host has restarted, only they still have the objects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from odsbus._codec import kinds
from odsbus.daemons.host.channels import Channel
from odsbus.daemons.host.directory import MEMBER, Directory, Offer
from odsbus.daemons.host.parts import Parts
from odsbus.daemons.host.registry import Registry
from odsbus.daemons.host.watches import Watch

_POLL_S = 0.01


@dataclass(slots=True, eq=False)
class _Member:
    watch: Watch
    offer: Offer | None = None
    heard: bool = False  # Every live host has seen its offer, and this one theirs.
    warm: bool = False
    told_active: bool | None = None
    unanswered: int = 0  # How often it was told to stand by, and has not yet said that it does.
    wants_renewal: bool = False
    renew_at: float = 0.0


class Groups:
    def __init__(
        self,
        parts: Parts,
        directory: Directory,
        registry: Registry,
        is_settled: Callable[[Watch], bool],
    ) -> None:
        self._parts = parts
        self._directory = directory
        self._registry = registry
        self._is_settled = is_settled
        self._members: dict[Channel, _Member] = {}

    def open(self, watch: Watch, is_returning: bool) -> None:
        self._members[watch.channel] = _Member(watch, warm=is_returning)
        self._parts.wake()

    def close(self, channel: Channel) -> Offer | None:
        """Returns its offer, to be withdrawn once its last changes are on the bus."""
        member = self._members.pop(channel, None)
        return member.offer if member else None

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
        for member in list(self._members.values()):
            if not self._parts.is_fit(member.watch.channel.connection):
                self._suspend(member)
            elif member.offer is None:
                self._join(member)
            elif member.heard and not member.unanswered:
                self._elect(member, member.offer)

    def _suspend(self, member: _Member) -> None:
        self._stand_by(member, "it was silent, or neglected its watchdog")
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
        alive = [one for one in offers if parts.is_heard(one.source)]
        if not offer.warm and any(one.active for one in alive):
            member.warm, offer.warm, member.heard = True, True, False
            self._directory.announce(offer)
            self._registry.roll_call(partial(self._handle_heard, member, offer))
            return
        best = max(alive, key=lambda one: (one.warm, one.weight, one.active, -one.epoch, one.id))
        if best is not offer:
            self._stand_by(member, f"a member on {best.source.name} comes first")
            return
        # Two groups that claim the same tags take them from each other, but not flat out.
        wanted = not offer.active or (member.wants_renewal and parts.now >= member.renew_at)
        if not wanted or any(one.active for one in alive if one is not offer):
            return
        if self._knows_enough(member):
            member.watch.release_merged(parts.now)
            member.watch.channel.add(kinds.ROLE, b"", None)
            member.told_active, member.wants_renewal = True, False
            member.renew_at = parts.now + (parts.settings.lease_s / 3 if offer.active else 0)
            offer.active = offer.warm = member.warm = True
            self._directory.announce(offer)

    def _stand_by(self, member: _Member, reason: str) -> None:
        if member.told_active is not False:
            member.told_active = False
            member.unanswered += 1
            member.watch.channel.add(kinds.ROLE, b"", reason)

    def _knows_enough(self, member: _Member) -> bool:
        """Who else there is, and the latest state of the group's objects."""
        if self._directory.is_complete() and self._is_settled(member.watch):
            return True
        self._parts.wake(self._parts.now + _POLL_S)
        return False
