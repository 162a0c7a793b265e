"""Who is on the bus. A run that we hear is a stranger until it echoes our nonce, then a peer.

A peer's lease lapses and revives any number of times. It ends by leaving, by being replaced with a
new run of its host, or by being forgotten.
"""

from dataclasses import dataclass
from random import Random

from odsbus.transports.pgm.control import WRAP, Heartbeat, Identity
from odsbus.transports.pgm.events import Change, Changed, Event
from odsbus.transports.pgm.gaps import Gaps
from odsbus.transports.pgm.lease import Lease
from odsbus.transports.pgm.ledger import Ledger
from odsbus.transports.pgm.pace import Pace
from odsbus.transports.pgm.packets import signed_distance
from odsbus.transports.pgm.settings import NEVER, Counters, Limits
from odsbus.transports.pgm.window import Window

_FIRST_JOIN_RETRY_S = 0.02
_GUESSED_ROUND_TRIP_S = 0.002


@dataclass(slots=True)
class Stranger:
    identity: Identity
    nonce: int
    met_at: float
    unanswered_since: float
    heard_at: float
    join_at: float
    joined_at: float = NEVER
    joins: int = 0
    deaf: bool = False


@dataclass(slots=True, eq=False)
class Peer:
    identity: Identity
    address: bytes
    window: Window
    lease: Lease
    pace: Pace
    heard_at: float
    last_heartbeat: int
    granted: int  # The allowance that we gave it.
    acked: int  # What we last told it that we have.
    ack_at: float  # It gets an ACK as soon as we have this much.
    asked_end: int = 0  # Its leading edge when it last polled us.
    polled_end: int = 0  # Our leading edge at our last heartbeat: it should have acknowledged that.
    final: bool = False
    deaf: bool = False
    unheard: tuple[float, float] = (NEVER, -NEVER)  # From when to when it said it does not hear us.


def _remember(table: dict[int, int], key: int, value: int, limits: Limits) -> None:
    table[key] = value
    if len(table) > 2 * limits.max_hosts:
        del table[next(iter(table))]


class Membership:
    def __init__(
        self,
        own: Identity,
        ledger: Ledger,
        limits: Limits,
        rng: Random,
        events: list[Event],
        counters: Counters,
    ) -> None:
        self.peers: dict[int, Peer] = {}
        self.strangers: dict[int, Stranger] = {}
        self._own = own
        self._ledger = ledger
        self._limits = limits
        self._rng = rng
        self._events = events
        self._counters = counters
        # Where each ended run stood, in case a late packet of an older run ended it by mistake.
        self._ended: dict[int, int] = {}
        self._starts: dict[int, int] = {}  # By host.

    def handle_stranger(
        self, beat: Heartbeat, address: bytes, uptime_s: float, now: float
    ) -> Peer | None:
        """Note a heartbeat from a run that is no peer; returns the peer that it has become."""
        run = beat.sender.run
        stranger = self.strangers.get(run)
        if stranger is None:
            if len(self.strangers) >= 2 * self._limits.max_hosts:
                self._counters.dropped_too_many_hosts += 1
            elif not (beat.final and run in self._ended):
                nonce = self._rng.getrandbits(64)
                self.strangers[run] = Stranger(beat.sender, nonce, now, now, now, now)
            return None
        stranger.heard_at = now
        answer = next((entry for entry in beat.welcomes if entry[0] == stranger.nonce), None)
        if answer is None:
            return None
        stranger.unanswered_since = now  # It hears us, even if it cannot become a peer.
        if beat.sender.host == self._own.host:
            if beat.uptime_s > uptime_s:
                self.tell(beat.sender, Change.OLDER_TWIN)
            return None
        if not self._make_room(beat.sender, now):
            self._counters.dropped_too_many_hosts += 1
            self.tell(beat.sender, Change.REFUSED)
            return None
        del self.strangers[run]
        if stranger.deaf:
            self.tell(beat.sender, Change.HEARING)
        _, first, flags = answer
        first += max(0, signed_distance(self._ended.pop(run, first), first))
        timed = stranger.joins == 1
        round_trip_s = now - stranger.joined_at if timed else _GUESSED_ROUND_TRIP_S
        peer = self.admit(beat, address, first, now, round_trip_s)
        starts = beat.sender.starts
        missed_a_run = starts - self._starts.pop(beat.sender.host, starts) > 1
        _remember(self._starts, beat.sender.host, starts, self._limits)
        if flags & 1 or missed_a_run:
            self.tell(beat.sender, Change.LOST)
        return peer

    def admit(
        self,
        beat: Heartbeat,
        address: bytes,
        first: int,
        now: float,
        round_trip_s: float = _GUESSED_ROUND_TRIP_S,
    ) -> Peer:
        limits, sender = self._limits, beat.sender
        gaps = Gaps(round_trip_s)
        window = Window(sender, first, gaps, limits.reorder_packets, self._events, self._counters)
        have, _ = self._ledger.start_for(beat.uptime_s, now)
        pace = Pace(have, self._ledger.end, limits, now)
        pace.counts = bool(sender.host)
        lease = Lease(beat.uptime_s, now)
        before = (beat.number - 1) & WRAP
        peer = Peer(sender, address, window, lease, pace, now, before, first, first, first)
        self.peers[sender.run] = peer
        self.tell(sender, Change.JOINED)
        return peer

    def remove(self, peer: Peer, change: Change) -> None:
        if peer.window.next < peer.window.end:
            self._counters.unrepaired_losses += 1
            self.tell(peer.identity, Change.LOST)
        del self.peers[peer.identity.run]
        _remember(self._ended, peer.identity.run, peer.window.next, self._limits)
        self.tell(peer.identity, change)

    def poll_joins(self, now: float) -> list[tuple[int, int]]:
        """The JOINs that are due."""
        joins = []
        for run, stranger in self.strangers.items():
            if stranger.join_at <= now:
                wait_s = _FIRST_JOIN_RETRY_S * 1.5 ** min(stranger.joins, 20)
                stranger.join_at = now + min(wait_s, self._limits.heartbeat_s)
                stranger.joined_at = now
                stranger.joins += 1
                joins.append((run, stranger.nonce))
        return joins

    def unjoined(self) -> list[Stranger]:
        """The strangers that may be live hosts, and not echoes of a run that has ended."""
        return [
            stranger
            for run, stranger in self.strangers.items()
            if run not in self._ended and stranger.identity.host != self._own.host
        ]

    def next_join_at(self) -> float:
        return min([stranger.join_at for stranger in self.strangers.values()], default=NEVER)

    def review(self, now: float) -> float:
        """Apply every time-out. Returns when the next lease runs out."""
        lease_s = self._limits.lease_s
        for run, stranger in list(self.strangers.items()):
            if now - stranger.heard_at > lease_s:
                del self.strangers[run]
            elif stranger.heard_at - stranger.unanswered_since > lease_s and not stranger.deaf:
                stranger.deaf = True
                self.tell(stranger.identity, Change.DEAF)
        next_lapse_at = NEVER
        for peer in list(self.peers.values()):
            if now - peer.heard_at > max(self._limits.remember_s, 2 * lease_s):
                self.remove(peer, Change.ENDED)
                continue
            if not peer.identity.host:
                continue
            if change := peer.pace.judge(peer.heard_at, self._ledger.end, now):
                self.tell(peer.identity, change)
            self._review_hearing(peer)
            if peer.lease.lapsed:
                continue
            lapse_at = peer.lease.current_at + lease_s
            if lapse_at <= now:
                peer.lease.lapsed = True
                self.tell(peer.identity, Change.LAPSED)
            else:
                next_lapse_at = min(next_lapse_at, lapse_at)
        return next_lapse_at

    def tell(self, peer: Identity, change: Change) -> None:
        self._events.append(Changed(peer, change))

    def _review_hearing(self, peer: Peer) -> None:
        # Saying so once is normal as a partition heals.
        since, until = peer.unheard
        if peer.heard_at - until > 3 * self._limits.heartbeat_s:
            since, until = peer.unheard = (NEVER, -NEVER)
        deaf = until - since > 1.5 * self._limits.heartbeat_s
        if deaf != peer.deaf:
            peer.deaf = deaf
            self.tell(peer.identity, Change.DEAF if deaf else Change.HEARING)

    def _make_room(self, newcomer: Identity, now: float) -> bool:
        for peer in list(self.peers.values()):
            if peer.identity.host == newcomer.host:
                self.remove(peer, Change.ENDED)
        if len(self.peers) + 1 < self._limits.max_hosts:
            return True
        oldest = min(self.peers.values(), key=lambda peer: peer.heard_at, default=None)
        if oldest is None or now - oldest.heard_at <= self._limits.lease_s:
            return False
        self.remove(oldest, Change.ENDED)
        return True
