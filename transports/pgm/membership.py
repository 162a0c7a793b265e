"""Who is on the bus. An incarnation is unjoined until it returns our cookie, and then a peer.

A peer's lease can lapse and revive any number of times. A peer ends when it leaves, is replaced by
a new incarnation of its host, or is forgotten.
"""

from math import inf
from random import Random

from odsbus._bounded import BoundedDict
from odsbus.transports.pgm.control_packets import Heartbeat, Identity
from odsbus.transports.pgm.cookies import Cookies
from odsbus.transports.pgm.events import Event, PeerChange, PeerChanged
from odsbus.transports.pgm.flow_control import ReceiverFlow
from odsbus.transports.pgm.freshness import Freshness
from odsbus.transports.pgm.gaps import Gaps
from odsbus.transports.pgm.packets import signed_distance
from odsbus.transports.pgm.peer import Peer
from odsbus.transports.pgm.receive_window import ReceiveWindow
from odsbus.transports.pgm.settings import EngineCounters, EngineLimits
from odsbus.transports.pgm.transmit_window import TransmitWindow
from odsbus.transports.pgm.unjoined import UnjoinedHost

_GUESSED_ROUND_TRIP_S = 0.002


class Membership:
    """Admits and removes peers, and reports each change as a `PeerChanged` event."""

    def __init__(
        self,
        own: Identity,
        window: TransmitWindow,
        limits: EngineLimits,
        rng: Random,
        events: list[Event],
        counters: EngineCounters,
    ) -> None:
        self.peers: dict[int, Peer] = {}
        # By host id, so that replays of old incarnations cannot fill the table.
        self.unjoined_hosts: dict[int, UnjoinedHost] = {}
        self._own = own
        self._window = window
        self._limits = limits
        self._cookies = Cookies(limits.lease_s, rng)
        self._events = events
        self._counters = counters
        # The next sequence number of each ended incarnation, in case a late packet from an older
        # one ended it by mistake.
        self._ended = BoundedDict[int, int](2 * limits.max_hosts)
        # By host: its count of starts, and when it was admitted.
        self._admitted = BoundedDict[int, tuple[int, float]](2 * limits.max_hosts)
        self._challenges: dict[int, None] = {}  # Incarnations that are owed a single JOIN.

    def handle_unjoined(
        self, heartbeat: Heartbeat, address: bytes, uptime_s: float, now: float
    ) -> Peer | None:
        """Handle a heartbeat from an unjoined incarnation. Returns the new peer if it joins."""
        sender = heartbeat.sender
        starts, admitted_at = self._admitted.get(sender.host, (sender.starts, -inf))
        # A delayed WELCOME must not end an incarnation that has been admitted since.
        welcome = self._cookies.find(heartbeat, admitted_at, now)
        if welcome is None:
            if not (heartbeat.final and sender.incarnation in self._ended):
                is_trackable = sender.host != self._own.host and sender.starts >= starts
                if not (is_trackable and self._track_unjoined(heartbeat, address, False, now)):
                    self.challenge(sender.incarnation)
            return None
        if sender.host == self._own.host:
            if heartbeat.uptime_s > uptime_s:
                self.report_change(sender, PeerChange.DUPLICATE_HOST_ID)
            return None
        if not self._make_room(sender, now):
            self._track_unjoined(heartbeat, address, True, now)
            self._counters.dropped_too_many_hosts += 1
            self.report_change(sender, PeerChange.REFUSED)
            return None
        unjoined = self.unjoined_hosts.pop(sender.host, None)
        if unjoined and unjoined.is_one_way:
            self.report_change(sender, PeerChange.TWO_WAY)
        round_trip_s, first, flags = welcome
        first += max(0, signed_distance(self._ended.pop(sender.incarnation, first), first))
        peer = self.admit(heartbeat, address, first, now, round_trip_s)
        self._admitted[sender.host] = sender.starts, now
        if flags & 1 or sender.starts - starts > 1:
            self.report_change(sender, PeerChange.LOST)
        return peer

    def challenge(self, incarnation: int) -> None:
        if len(self._challenges) < 2 * self._limits.max_hosts:
            self._challenges[incarnation] = None

    def round_trip_of(self, heartbeat: Heartbeat, now: float) -> float | None:
        """The age of the JOIN that this heartbeat answers, if it is less than a lease."""
        welcome = self._cookies.find(heartbeat, -inf, now)
        return welcome[0] if welcome else None

    def join_at(self, sender: Identity) -> float:
        """When the next JOIN for that incarnation is due."""
        if sender.incarnation in self._challenges:
            return -inf
        unjoined = self.unjoined_hosts.get(sender.host)
        return unjoined.join_at if unjoined else inf

    def admit(
        self,
        heartbeat: Heartbeat,
        address: bytes,
        first: int,
        now: float,
        round_trip_s: float = _GUESSED_ROUND_TRIP_S,
    ) -> Peer:
        limits, sender = self._limits, heartbeat.sender
        gaps = Gaps(round_trip_s)
        window = ReceiveWindow(
            sender, first, gaps, limits.reorder_packets, self._events, self._counters
        )
        have, _ = self._window.start_for(heartbeat.uptime_s, now)
        flow = ReceiverFlow(have, self._window.end, limits, now)
        flow.is_flow_controlled = bool(sender.host)
        peer = self.peers[sender.incarnation] = Peer(
            heartbeat, address, window, flow, round_trip_s, now
        )
        # Its stream is delivered from up to a lease back, so that is how old its values can be.
        peer.lease.freshness = Freshness(now - min(limits.lease_s, heartbeat.uptime_s), {})
        self._events.append(PeerChanged(sender, PeerChange.JOINED, peer.lease))
        return peer

    def remove(self, peer: Peer, change: PeerChange) -> None:
        if peer.window.next < peer.window.end:
            self._counters.unrepaired_losses += 1
            self.report_change(peer.identity, PeerChange.LOST)
        del self.peers[peer.incarnation]
        self._ended[peer.incarnation] = peer.window.next
        self.report_change(peer.identity, change)

    def poll_joins(self, now: float) -> list[tuple[int, int]]:
        """The JOINs that are due."""
        incarnations, self._challenges = list(self._challenges), {}
        for unjoined in self.unjoined_hosts.values():
            if unjoined.join_at <= now:
                unjoined.handle_join_sent(now)
                incarnations.append(unjoined.identity.incarnation)
        return [(incarnation, self._cookies.make(incarnation, now)) for incarnation in incarnations]

    def unjoined(self) -> list[UnjoinedHost]:
        """The unjoined hosts that may be live, rather than replays of an ended incarnation."""
        return [
            unjoined
            for unjoined in self.unjoined_hosts.values()
            if not unjoined.may_be_replay and unjoined.identity.incarnation not in self._ended
        ]

    def next_join_at(self) -> float:
        return min([unjoined.join_at for unjoined in self.unjoined_hosts.values()], default=inf)

    def review(self, now: float) -> float:
        """Apply every time-out. Returns when the next lease runs out."""
        lease_s = self._limits.lease_s
        for host, unjoined in list(self.unjoined_hosts.items()):
            if change := unjoined.review(now):
                self.report_change(unjoined.identity, change)
            if now - unjoined.heard_at > lease_s:
                del self.unjoined_hosts[host]
        next_lapse_at = inf
        for peer in list(self.peers.values()):
            if now - peer.heard_at > max(self._limits.remember_s, 2 * lease_s):
                self.remove(peer, PeerChange.ENDED)
                continue
            if not peer.identity.host:
                continue
            if change := peer.flow.review(peer.heard_at, self._window.end, now):
                self.report_change(peer.identity, change)
            self._review_one_way(peer)
            if peer.lease.lapsed:
                continue
            lapse_at = peer.lease.current_at + lease_s
            if lapse_at <= now:
                peer.lease.lapsed = True
                self.report_change(peer.identity, PeerChange.LAPSED)
            else:
                next_lapse_at = min(next_lapse_at, lapse_at)
        return next_lapse_at

    def report_change(self, peer: Identity, change: PeerChange) -> None:
        self._events.append(PeerChanged(peer, change))

    def _track_unjoined(
        self, heartbeat: Heartbeat, address: bytes, answered: bool, now: float
    ) -> bool:
        """Returns whether the sender is tracked. Only a later incarnation replaces an entry."""
        sender = heartbeat.sender
        unjoined = self.unjoined_hosts.get(sender.host)
        if unjoined is None and len(self.unjoined_hosts) >= 2 * self._limits.max_hosts:
            self._counters.dropped_too_many_hosts += 1
            return False
        if unjoined is None or sender.starts > unjoined.identity.starts:
            if unjoined and unjoined.is_one_way:
                self.report_change(unjoined.identity, PeerChange.VANISHED)
            unjoined = self.unjoined_hosts[sender.host] = UnjoinedHost(
                heartbeat, address, self._limits, now
            )
        if unjoined.identity.incarnation != sender.incarnation:
            return False
        unjoined.handle_heartbeat(heartbeat.uptime_s, answered, now)
        return True

    def _review_one_way(self, peer: Peer) -> None:
        # A single UNHEARD is normal while a partition heals.
        since, until = peer.unheard
        if peer.heard_at - until > 3 * self._limits.heartbeat_s:
            since, until = peer.unheard = (inf, -inf)
        is_one_way = until - since > 1.5 * self._limits.heartbeat_s
        if is_one_way != peer.is_one_way:
            peer.is_one_way = is_one_way
            self.report_change(
                peer.identity, PeerChange.ONE_WAY if is_one_way else PeerChange.TWO_WAY
            )

    def _make_room(self, newcomer: Identity, now: float) -> bool:
        for peer in list(self.peers.values()):
            if peer.identity.host == newcomer.host:
                self.remove(peer, PeerChange.ENDED)
        if len(self.peers) + 1 < self._limits.max_hosts:
            return True
        oldest = min(self.peers.values(), key=lambda peer: peer.heard_at, default=None)
        if oldest is None or now - oldest.heard_at <= self._limits.lease_s:
            return False
        self.remove(oldest, PeerChange.ENDED)
        return True
