"""When this host sends a heartbeat (SPM), and which options it carries."""

from collections import deque
from math import inf
from random import Random

from odsbus.transports.pgm.control_packets import (
    WRAP,
    Heartbeat,
    Identity,
    NetworkPath,
    write_heartbeat,
)
from odsbus.transports.pgm.freshness import Freshness, age_ms
from odsbus.transports.pgm.membership import Membership
from odsbus.transports.pgm.peer import Peer
from odsbus.transports.pgm.sender import Sender
from odsbus.transports.pgm.settings import EngineCounters, EngineLimits

_FINAL_SPACING_S = 0.005
_FIRST_POLL_S = 0.003
_JOIN_SPACING_S = 0.00025  # Per known host, so that on a large bus one SPM answers many.
_DISCOVERY_HEARTBEATS = 10
_FINAL_HEARTBEATS = 5
_MAX_WELCOMES = 1024
_MAX_UNSENT_FRESHNESS = 64


class HeartbeatSender:
    """Sends the periodic SPMs, and extra ones that carry JOINs, WELCOMEs, polls and ACKs.

    `due_at` is the earliest of three timers: heartbeat, join and poll. The sender's `tail_at` is a
    fourth, which the engine checks separately.
    """

    def __init__(
        self,
        own: Identity,
        sender: Sender,
        members: Membership,
        limits: EngineLimits,
        rng: Random,
        counters: EngineCounters,
        now: float,
        first_number: int,
    ) -> None:
        self.due_at = self.started_at = self.sent_at = now
        self.echoed_hosts: set[int] = set()
        self.finals_left: int | None = None
        self._own = own
        self._sender = sender
        self._members = members
        self._limits = limits
        self._rng = rng
        self._counters = counters
        self._number = first_number
        self._ack_wanted_end = sender.queued_end
        self._heartbeat_at = now
        self._join_at = self._poll_at = inf
        self._poll_s = _FIRST_POLL_S
        self._joined_at = -inf
        self._acks_due: dict[int, Peer] = {}
        self._welcomes: dict[int, float] = {}  # By nonce: when that joiner started.

        self._polled: list[int] = []
        self._freshness: Freshness | None = None  # Of the packets that have been sent.
        self._unsent_freshness: deque[tuple[int, Freshness]] = deque()  # By `queued_end`.

    def note_freshness(self, freshness: Freshness) -> None:
        unsent, end = self._unsent_freshness, self._sender.queued_end
        if unsent and (unsent[-1][0] == end or len(unsent) == _MAX_UNSENT_FRESHNESS):
            unsent.pop()
        unsent.append((end, freshness))
        self._freshness = self._freshness or Freshness(self.started_at, {})

    def poll_now(self, incarnations: list[int]) -> None:
        self._polled += incarnations
        self._schedule()

    def acknowledge(self, peer: Peer) -> None:
        self._acks_due[peer.incarnation] = peer
        self.due_at = -inf

    def welcome(self, nonce: int, uptime_s: float, now: float) -> None:
        if len(self._welcomes) < _MAX_WELCOMES:
            self._welcomes[nonce] = now - uptime_s
            self.join_soon(now)

    def join_soon(self, at: float) -> None:
        known = len(self._members.peers) + len(self._members.unjoined_hosts)
        self._join_at = min(self._join_at, max(at, self._joined_at + known * _JOIN_SPACING_S))
        self._schedule()

    def poll_soon(self, now: float) -> None:
        if self._poll_at == inf:
            self._poll_at, self._poll_s = now + _FIRST_POLL_S, 2 * _FIRST_POLL_S
            self._schedule()

    def poll_until(self, wanted: int, now: float) -> None:
        self._ack_wanted_end = wanted
        self._poll_at, self._poll_s = now, _FIRST_POLL_S
        self._schedule()

    def handle_progress(self, now: float) -> None:
        """An ACK opened the window further, so reset the back-off of the polls."""
        if self._poll_at != inf:
            self._poll_s = _FIRST_POLL_S
            self._poll_at = min(self._poll_at, now + 2 * _FIRST_POLL_S)
            self._schedule()

    def send_soon(self, at: float) -> None:
        self._heartbeat_at = min(self._heartbeat_at, at)
        self._schedule()

    def leave(self, now: float) -> None:
        self.finals_left = _FINAL_HEARTBEATS
        self.send_soon(now)

    def poll_heartbeat(
        self, path: NetworkPath, epoch: int, holding: bool, now: float
    ) -> list[bytes]:
        window = self._sender.window
        heartbeat = Heartbeat(self._own, self._number, window.trail, window.end - 1)
        heartbeat.uptime_s, heartbeat.epoch = now - self.started_at, epoch
        # Even an ACK says so. A peer that has seen this host leave would else admit it again.
        heartbeat.final = self.finals_left is not None
        needed = bool(self._acks_due)
        if now >= self._heartbeat_at:
            needed = True
            self._add_periodic(heartbeat, now)
        if now >= self._sender.tail_at:
            needed |= self._sender.poll_tail(now) or bool(self._members.peers)
        if now >= self._join_at:
            self._add_joins(heartbeat, now)
        if now >= self._poll_at:
            self._add_polls(heartbeat, now)
        for peer in self._acks_due.values():
            self._add_ack(heartbeat, peer, path.window_packets, holding)
        self._acks_due.clear()
        if self._polled:
            heartbeat.polls = list({*heartbeat.polls, *((one,) for one in self._polled)})
            self._polled = []
        self._schedule()
        if not (needed or heartbeat.joins or heartbeat.welcomes or heartbeat.polls):
            return []
        self._add_ages(heartbeat, now)
        self.sent_at = now
        written = write_heartbeat(heartbeat, path)
        self._number += len(written)
        self._counters.heartbeats_sent += len(written)
        return written

    def _schedule(self) -> None:
        timers = min(self._heartbeat_at, self._join_at, self._poll_at)
        self.due_at = -inf if self._acks_due or self._polled else timers

    def _add_ages(self, heartbeat: Heartbeat, now: float) -> None:
        unsent = self._unsent_freshness
        while unsent and unsent[0][0] <= self._sender.window.end:
            self._freshness = unsent.popleft()[1]
        if self._freshness:
            heartbeat.ages = self._freshness.ages(now)
        if self.echoed_hosts:
            heartbeat.echoes = [
                (peer.identity.host, age_ms(now - peer.lease.current_at))
                for peer in self._members.peers.values()
                if peer.identity.host in self.echoed_hosts
            ]

    def _add_periodic(self, heartbeat: Heartbeat, now: float) -> None:
        limits = self._limits
        wait_s = limits.heartbeat_s * self._rng.uniform(0.9, 1.0)
        if now - self.started_at < limits.discovery_s:
            wait_s = min(wait_s, limits.discovery_s / _DISCOVERY_HEARTBEATS)
        if self.finals_left:
            self.finals_left -= 1
            wait_s = _FINAL_SPACING_S
        self._heartbeat_at = now + wait_s
        for incarnation, peer in self._members.peers.items():
            if not peer.identity.host:
                continue
            if now - peer.heard_at > limits.lease_s:
                heartbeat.unheard.append((incarnation,))
                continue
            if peer.acked != peer.window.next:
                self._acks_due[incarnation] = peer
            # A poll also prompts a heartbeat from a peer whose last ones were lost.
            quiet = now - peer.heard_at > 2.2 * limits.heartbeat_s
            if quiet or not peer.flow.is_flow_controlled or peer.flow.have < peer.polled_end:
                heartbeat.polls.append((incarnation,))
            peer.polled_end = heartbeat.lead + 1

    def _add_joins(self, heartbeat: Heartbeat, now: float) -> None:
        heartbeat.joins = self._members.poll_joins(now)
        for nonce, started_at in self._welcomes.items():
            first, missed = self._sender.window.start_for(now - started_at, now)
            heartbeat.welcomes.append((nonce, first & WRAP, int(missed)))
        self._welcomes.clear()
        self._joined_at, self._join_at = now, inf
        self.join_soon(self._members.next_join_at())

    def _add_polls(self, heartbeat: Heartbeat, now: float) -> None:
        blocked_at = heartbeat.lead + 1 if self._sender.backed_up else -1
        late = [
            (incarnation,)
            for incarnation, peer in self._members.peers.items()
            if peer.flow.is_flow_controlled
            and (peer.flow.have < self._ack_wanted_end or peer.flow.allow <= blocked_at)
        ]
        heartbeat.polls += [entry for entry in late if entry not in heartbeat.polls]
        self._poll_at = now + self._poll_s if late else inf
        self._poll_s = min(2 * self._poll_s, self._limits.heartbeat_s / 4)

    def _add_ack(
        self, heartbeat: Heartbeat, peer: Peer, window_packets: int, holding: bool
    ) -> None:
        have = peer.acked = peer.window.next
        peer.granted = max(peer.granted, have if holding else have + window_packets)
        peer.ack_at = have + max(1, window_packets // 4)
        if have < peer.poll_lead_end:
            peer.ack_at = min(peer.ack_at, peer.poll_lead_end)
        lost = peer.window.gaps.found
        heartbeat.acks.append((peer.incarnation, have & WRAP, peer.granted & WRAP, lost & WRAP))
