"""Hosts that we hear but that have not answered our JOIN, tracked so that we can report them.

Such a host may be joining, may not hear us, or may be a recording. Only a recording that is
replayed in real time can pass for a live host. No join depends on this state.
"""

from math import inf

from odsbus.transports.pgm.control_packets import Heartbeat
from odsbus.transports.pgm.events import PeerChange
from odsbus.transports.pgm.settings import EngineLimits

_FIRST_JOIN_RETRY_S = 0.02


class UnjoinedHost:
    """Times the JOINs to one unjoined host, and decides whether that host is live."""

    def __init__(
        self, heartbeat: Heartbeat, address: bytes, limits: EngineLimits, now: float
    ) -> None:
        self.identity = heartbeat.sender
        self.address = address
        self.heard_at = self.join_at = now
        self.live = False  # It has answered, or its clock has kept time with ours for a lease.
        self.may_be_replay = False  # It has failed to prove in time that it is live.
        self.is_one_way = False  # It is live, but has not answered for a lease.
        self._limits = limits
        self._first_heard_at = self._advanced_at = self._steady_since = self._unanswered_since = now
        self._uptime_s = heartbeat.uptime_s
        self._started_at = now - heartbeat.uptime_s
        self._joins = 0

    @property
    def live_since(self) -> float:
        """When it was first heard, or infinity until it has proved to be live."""
        return self._first_heard_at if self.live else inf

    def handle_heartbeat(self, uptime_s: float, answered: bool, now: float) -> None:
        self.heard_at = now
        if answered:
            self._unanswered_since, self.live, self.may_be_replay = now, True, False
        if uptime_s <= self._uptime_s:
            return
        self._uptime_s, self._advanced_at = uptime_s, now
        limits = self._limits
        if abs(now - uptime_s - self._started_at) > limits.lease_s / 3:
            self._started_at, self._steady_since = now - uptime_s, now
        elif now - self._steady_since >= limits.lease_s - limits.heartbeat_s:
            self.live, self.may_be_replay = True, False

    def handle_join_sent(self, now: float) -> None:
        wait_s = _FIRST_JOIN_RETRY_S * 1.5 ** min(self._joins, 20)
        self.join_at = now + min(wait_s, self._limits.heartbeat_s)
        self._joins += 1

    def review(self, now: float) -> PeerChange | None:
        lease_s, was_one_way = self._limits.lease_s, self.is_one_way
        if now - self._advanced_at > lease_s:
            self.live, self.may_be_replay, self.is_one_way = False, True, False
            return PeerChange.VANISHED if was_one_way else None
        if not self.live:
            self.may_be_replay |= now - self._first_heard_at > 2 * lease_s
        elif self._advanced_at - self._unanswered_since > lease_s and not was_one_way:
            self.is_one_way = True
            return PeerChange.ONE_WAY
        return None
