"""Whether a member of a standby group may be active, given which hosts hear each other.

Each host's heartbeats echo, for every host that has a member, up to when it has heard that host.
An echo is a lease: the active member may go on for `HOLD` after the time in it. It needs the echoes
of all hosts with a member of its group, or else of a majority of the expected hosts. A host whose
member or daemon has ended still counts, since it may start again while it is cut off.

To take over from a host that is out of reach, a member needs a majority that has not heard that
host for `TAKEOVER`. Two majorities share a host, and `TAKEOVER` is longer than `HOLD`, so the old
member has stopped by then. Exactly half will do if the host of the last active member is among
them. A bus of two hosts has no majority to ask.
"""

import math
from functools import partial

from odsbus._protocol.messages.hosts import MAX_GROUPS
from odsbus.daemons.host.hosts.expected_hosts import placeholder_id
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem

# Shares of the lease.
HOLD = 0.75
TAKEOVER = 0.8
_POLL_AFTER = 1 / 4
_POLL_EVERY = 1 / 20


class Quorum(Subsystem):
    """Works out from the hosts' echoes how long a member may act, and whether it may take over."""

    def __init__(self, shared: SharedServices) -> None:
        super().__init__(shared)
        self.listening_since = self._clock.now  # Silence proves nothing while this host is deaf.
        self._hosts: list[SourceHost] = []
        self._poll_at: dict[SourceHost, float] = {}
        self._is_heard = partial(shared.roster.is_heard, share=TAKEOVER)

    def refresh(self) -> None:
        """Call before the other methods, in each step."""
        self._hosts = self._roster.near
        if not self._roster.link_is_up:
            self.listening_since = self._clock.now
        for host in self._hosts:
            self._note_groups(host)
            if host is self._roster.own:
                host.echoed_at = self._engine.announced_at
            elif peer := self._engine.members.peers.get(host.incarnation):
                echoes = {} if peer.echoes is None else peer.echoes
                heard_at = peer.lease.current_at if peer.echoes is None else -math.inf
                host.echoed_at = max(host.echoed_at, echoes.get(self._roster.own.host, heard_at))

    def last_active(self, group: str) -> SourceHost | None:
        known = [one for one in self._hosts if group in one.facts.terms]
        return max(known, key=lambda one: (one.facts.terms[group], one.host), default=None)

    def heard_at(self, group: str, tie_breaker: SourceHost | None) -> float:
        """The latest time at which enough hosts are known to have heard this one."""
        own = self._roster.own
        members = [one for one in self._hosts if group in one.had_member_at and one is not own]
        if not members or not self.has_witnesses:
            return own.echoed_at
        by_members = min(one.echoed_at for one in members)
        by_majority = self._majority_at({one: one.echoed_at for one in self._hosts}, tie_breaker)
        is_urgent = self._clock.now - by_members > self._lease_s * _POLL_AFTER * 1.5
        self._poll(self._hosts if is_urgent else members, self._lease_s * _POLL_AFTER)
        return min(own.echoed_at, max(by_members, by_majority))

    def unheard_members(self, group: str) -> list[SourceHost]:
        return [one for one in self.other_members(group) if not self._is_heard(one)]

    def lacks_a_host_of(self, group: str) -> bool:
        """Whether a host is out of reach that has, or lately had, a member."""
        return any(group in one.had_member_at and not self._is_heard(one) for one in self._hosts)

    @property
    def has_witnesses(self) -> bool:
        return len(self._hosts) > 2

    def obstacle(self, group: str) -> str | None:
        """Why a member here cannot take over now, even if it comes first."""
        own = self._roster.own
        if self._roster.lacks_any_peer:
            return "this host has not heard any other host yet"
        # A host that is known only by its name may have a member.
        unknown = [one for one in self._hosts if one.host == placeholder_id(one.name)]
        members = [one for one in self._hosts if self._may_have_member(one, group)]
        away = [one for one in members + unknown if not self._is_heard(one)]
        if not away:
            return None
        last_active, silence_s = self.last_active(group), self._lease_s * TAKEOVER
        names = ", ".join(sorted(one.name for one in away))
        has_listened = self._clock.now - self.listening_since >= silence_s
        if not self.has_witnesses:
            is_allowed = has_listened or (last_active is own and not self._roster.link_is_up)
            return None if is_allowed else f"{names} is out of reach, and this host's link was down"
        witnesses = dict.fromkeys(self._hosts, -math.inf)
        witnesses |= {one: one.echoed_at for one in self._hosts if self._has_lost(one, away)}
        witnesses[own] = own.echoed_at if has_listened else -math.inf
        if self._clock.now - self._majority_at(witnesses, last_active) < self._lease_s * HOLD / 2:
            return None
        self._poll(self._hosts, 0.0)
        return f"{names} is out of reach, and no majority of the hosts is known to have lost it"

    def other_members(self, group: str) -> list[SourceHost]:
        own = self._roster.own
        return [one for one in self._hosts if group in one.facts.groups and one is not own]

    def _may_have_member(self, host: SourceHost, group: str) -> bool:
        """A host whose member has ended may have a new one that this host has not heard of, unless
        its daemon stopped too recently to have started again and taken over."""
        left_at = host.lease.current_at if host.has_left and host.lease else -math.inf
        has_just_left = self._clock.now - left_at < self._lease_s * TAKEOVER
        return group in host.facts.groups or (group in host.had_member_at and not has_just_left)

    def _note_groups(self, host: SourceHost) -> None:
        now, had_at = self._clock.now, host.had_member_at
        for group, at in list(had_at.items()) if host.is_up else ():
            if (
                now - max(at, host.since) > self._settings.remember_s
                or len(had_at) > 2 * MAX_GROUPS
            ):
                del had_at[group]
        had_at.update(dict.fromkeys(host.facts.groups, now))

    def _majority_at(self, times: dict[SourceHost, float], tie_breaker: SourceHost | None) -> float:
        # A host that the other side may not know of counts against this one, but never for it.
        own = self._roster.own
        times = {
            one: time if one.is_voter or one is own else -math.inf
            for one, time in times.items()
            if one.is_voter or one is own or not self._is_heard(one)
        }
        latest_first, half = sorted(times.values(), reverse=True), len(times) // 2
        if len(times) % 2 or tie_breaker not in times:
            return latest_first[half]
        return max(latest_first[half], min(latest_first[half - 1], times[tie_breaker]))

    def _has_lost(self, witness: SourceHost, away: list[SourceHost]) -> bool:
        peer = self._engine.members.peers.get(witness.incarnation)
        if peer is None or witness in away:
            return False
        heard_at = [(peer.echoes or {}).get(one.host, peer.started_at) for one in away]
        return all(peer.sent_at - time >= self._lease_s * TAKEOVER for time in heard_at)

    def _poll(self, hosts: list[SourceHost], older_than_s: float) -> None:
        """Ask for a heartbeat now, so that a few lost ones do not end a term."""
        up = [one for one in hosts if one.is_up and one is not self._roster.own]
        now = self._clock.now
        quiet = [one for one in up if now - one.echoed_at > older_than_s]
        # Each host has its own timer, or the polls of a lost host would delay those of a witness.
        self._poll_at = {one: at for one, at in self._poll_at.items() if at > now}
        if due := [one for one in quiet if one not in self._poll_at]:
            self._poll_at.update(dict.fromkeys(due, now + self._lease_s * _POLL_EVERY))
            self._engine.ask_for_heartbeats([one.incarnation for one in due])
        if quiet:
            self._clock.wake(self._clock.now + self._lease_s * _POLL_EVERY / 4)
