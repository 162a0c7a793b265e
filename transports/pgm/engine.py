"""One host's end of the reliable multicast."""

from math import inf
from random import Random

import cython
from cython.cimports.odsbus.transports.pgm.packets import read_packet, signed_distance

from odsbus._errors import DecodeError
from odsbus.transports.pgm import control_packets, packets
from odsbus.transports.pgm.control_packets import (
    MAX_NAK_NUMBERS,
    Heartbeat,
    Identity,
    Nak,
    NetworkPath,
)
from odsbus.transports.pgm.events import Event, PeerChange
from odsbus.transports.pgm.flow_control import ReceiverFlow
from odsbus.transports.pgm.freshness import Freshness
from odsbus.transports.pgm.gaps import back_off_s
from odsbus.transports.pgm.heartbeats import HeartbeatSender
from odsbus.transports.pgm.membership import Membership
from odsbus.transports.pgm.packets import Packet
from odsbus.transports.pgm.peer import Peer
from odsbus.transports.pgm.sender import Sender
from odsbus.transports.pgm.settings import EngineCounters, EngineLimits

_SPM_REQUEST_WAIT_S = 0.01
_ODATA = cython.declare(cython.int, packets.ODATA)
_RDATA = cython.declare(cython.int, packets.RDATA)


def new_incarnation(rng: Random) -> int:
    """Below 2**63, to fit a signed CDR integer, and with a source port that is not zero."""
    return 1 << 62 | rng.getrandbits(62)


class Engine:
    """Sends this host's stream, and delivers each peer's stream in order.

    It owns no socket, clock or thread, and `now` is monotonic. After any input, poll the events,
    then the datagrams, then the deadline.
    """

    def __init__(
        self,
        identity: Identity,
        path: NetworkPath,
        limits: EngineLimits,
        rng: Random,
        now: float,
        *,
        first_number: int | None = None,
        accept_plain: bool = False,
    ) -> None:
        self.identity = identity
        self.path = path
        self.started_at = now
        self.counters = EngineCounters()
        self.epoch = 0  # The largest epoch seen. Heartbeats spread it.
        # Set when a peer whose objects were late has reported again. The caller resets it.
        self.has_caught_up = False
        # How long a missing packet may still be on its way by another LAN. The caller sets it.
        self.reorder_s = 0.0
        self._late_s = limits.lease_s / 2
        self._limits = limits
        self._rng = rng
        self._accept_plain = accept_plain
        first = rng.getrandbits(32) if first_number is None else first_number
        self._events: list[Event] = []
        self._outgoing: list[bytes] = []
        self.sender = Sender(identity.incarnation, first, limits, self.counters)
        self.members = Membership(
            identity, self.sender.window, limits, rng, self._events, self.counters
        )
        # OpenPGM takes a first SPM numbered 2**31 or more for an old one.
        first_spm = 0 if accept_plain or first_number is None else first_number
        self._heartbeats = HeartbeatSender(
            identity, self.sender, self.members, limits, rng, self.counters, now, first_spm
        )
        self._peers = self.members.peers
        # Unjoined hosts share one cap on repairs, since their NAKs could be replays.
        self._unjoined_flow = ReceiverFlow(first, first, limits, now)
        self._unjoined_flow.is_flow_controlled = False
        self._holding = self._probing = False
        self._allow: float = inf
        self._review_at = now
        self._touched: dict[int, Peer] = {}
        self._repairing: dict[int, Peer] = {}

    @property
    def path(self) -> NetworkPath:
        return self._path

    @path.setter
    def path(self, path: NetworkPath) -> None:
        self._path, self._port, self._packet_bytes = path, path.port, path.packet_bytes

    def send(self, payload: bytes, messages: cython.longlong = 1) -> None:
        """Queue a payload that holds `messages` messages. Stop while `sender.backed_up`."""
        self.sender.enqueue(payload, messages, self._port, self._packet_bytes)

    def request_acks(self, now: float) -> int:
        """Poll for ACKs of all queued packets. Returns the value `acknowledged()` must reach."""
        self._heartbeats.poll_until(self.sender.queued_end, now)
        return self.sender.queued_end

    def acknowledged(self) -> int:
        """Every flow-controlled receiver has all packets below this sequence number."""
        return min([flow.have for flow in self._controlled()], default=self.sender.window.end)

    def hold(self, holding: cython.bint) -> None:
        """While holding, ACKs do not open the window, which slows the senders."""
        if self._holding and not holding:
            for peer in self._peers.values():
                if peer.granted - peer.window.next <= self.path.window_packets * 3 // 4:
                    self._heartbeats.acknowledge(peer)
        self._holding = holding

    def is_heartbeat_due(self, now: float) -> bool:
        due_at: float = self._heartbeats.due_at
        return now >= min(due_at, self.sender.tail_at)

    def next_epoch(self) -> int:
        self.epoch += 1
        return self.epoch

    def see_epoch(self, epoch: int) -> None:
        self.epoch = max(self.epoch, epoch)

    def note_freshness(self, freshness: Freshness) -> None:
        """Record the freshness of all queued data. Heartbeats report it once the data is sent."""
        self._heartbeats.note_freshness(freshness)

    def echo(self, hosts: set[int]) -> None:
        """Report in each heartbeat how current this host's copy of each host's stream is."""
        self._heartbeats.echoed_hosts = hosts

    def ask_for_heartbeats(self, incarnations: list[int]) -> None:
        self._heartbeats.poll_now(incarnations)

    @property
    def announced_at(self) -> float:
        """When the latest heartbeat was sent."""
        return float(self._heartbeats.sent_at)

    def probe(self, now: float) -> None:
        """Repeat the next heartbeat at full size, to test the MTU. Its loss delays no data."""
        self._probing = True
        self._heartbeats.send_soon(now)

    def leave(self, now: float) -> None:
        """Tell the peers that this incarnation is ending. Go on polling until `left`."""
        self._heartbeats.leave(now)

    @property
    def left(self) -> bool:
        return self._heartbeats.finals_left == 0

    def handle_datagram(self, datagram: bytes, now: float) -> None:
        try:
            packet = read_packet(datagram)
            if packet.port != self._port:
                self.counters.dropped_foreign += 1
            elif packet.type in (_ODATA, _RDATA):
                peer: Peer | None = self._peers.get(packet.incarnation)
                if peer is not None:
                    self.counters.packets_received += 1
                    peer.window.handle_data(packet, now)
                    self._touched[peer.incarnation] = peer
                elif packet.incarnation != self.identity.incarnation:
                    self.counters.dropped_unjoined += 1
            elif packet.type == packets.SPM:
                self._handle_heartbeat(packet, now)
            else:
                self._handle_request(packet, now)
        except DecodeError:
            self.counters.dropped_malformed += 1

    def poll_events(self, now: float) -> list[Event]:
        """Also applies the time-outs that are due."""
        if self._touched:
            for peer in self._touched.values():
                self._follow_up(peer, now)
            self._touched.clear()
        if now >= self._review_at:
            self._review(now)
        events = self._events[:]
        del self._events[:]
        return events

    def poll_data(self, now: float) -> list[bytes]:
        """The urgent part of `poll_datagrams`: repairs and new data."""
        out, self._outgoing = self._outgoing, []
        if self.sender.backed_up:
            out += self.sender.poll_data(self._allow, now)
        return out

    def poll_datagrams(self, now: float) -> list[bytes]:
        out = self.poll_data(now) + self.sender.poll_repeat(now)
        if self._repairing:
            self._write_naks(out, now)
        if self.sender.backed_up:  # The ACK that would open the window may have been lost.
            self._heartbeats.poll_soon(now)
        if self.is_heartbeat_due(now):
            heartbeats = self._heartbeats.poll_heartbeat(self.path, self.epoch, self._holding, now)
            out += heartbeats
            if self._probing and heartbeats:
                self._probing = False
                out.append(control_packets.padded(heartbeats[-1], self.path))
        return out

    def poll_deadline(self) -> float:
        deadline: float = self._heartbeats.due_at
        deadline = min(deadline, self._review_at, self.sender.poll_deadline(self._allow))
        for peer in self._repairing.values():
            deadline = min(deadline, peer.window.gaps.due_at)
        return deadline

    def _handle_heartbeat(self, packet: Packet, now: float) -> None:
        if packet.incarnation == self.identity.incarnation:
            return
        heartbeat = control_packets.read_heartbeat(packet)
        own = self.identity.incarnation
        for incarnation, nonce in heartbeat.joins:
            if incarnation == own:
                self._heartbeats.welcome(nonce, heartbeat.uptime_s, now)
        peer = self._peers.get(packet.incarnation) or self._handle_unknown_sender(
            heartbeat, packet.address, now
        )
        if peer and packet.payload:
            peer.probed_at = now
        if peer is None or signed_distance(heartbeat.number, peer.last_heartbeat) <= 0:
            return
        window = peer.window
        peer.last_heartbeat, peer.heard_at, peer.address = heartbeat.number, now, packet.address
        peer.heartbeats_heard += 1
        peer.final = heartbeat.final
        self.epoch = max(self.epoch, heartbeat.epoch)
        window.handle_edges(heartbeat.trail, heartbeat.lead)
        end = window.next + signed_distance(heartbeat.lead, window.next) + 1
        sent_after = self._check_delay(peer, heartbeat, now)
        peer.lease.handle_heartbeat(end, heartbeat.uptime_s, sent_after, now, heartbeat.ages)
        peer.sent_at = now - peer.lease.age_s(heartbeat.uptime_s, now)
        if heartbeat.echoes and peer.echoes is not None:
            if len(peer.echoes) > 2 * self._limits.max_hosts:
                peer.echoes.clear()
            peer.echoes.update((host, peer.sent_at - ms / 1000) for host, ms in heartbeat.echoes)
        for incarnation, have, allow, lost in heartbeat.acks:
            if incarnation == own:
                self._handle_ack(peer, have, allow, lost, now)
        if (own,) in heartbeat.polls:
            peer.poll_lead_end = end
            self._heartbeats.acknowledge(peer)
        if (own,) in heartbeat.unheard:
            peer.unheard = (min(peer.unheard[0], now), now)
        self._touched[packet.incarnation] = peer

    def _check_delay(self, peer: Peer, heartbeat: Heartbeat, now: float) -> float:
        """Returns a time after which the heartbeat was provably sent, or minus infinity.

        A heartbeat that looks old was either delayed, or our mapping of the peer's clock is wrong.
        The peer's answer to a JOIN tells which.
        """
        limits, age_s = self._limits, peer.lease.age_s(heartbeat.uptime_s, now)
        if age_s <= limits.heartbeat_s / 10 or not peer.identity.host:
            return -inf
        if (
            heartbeat.welcomes
            and (round_trip_s := self.members.round_trip_of(heartbeat, now)) is not None
        ):
            return now - round_trip_s
        if now >= peer.challenge_at or (peer.lease.lapsed and age_s > limits.heartbeat_s):
            peer.challenge_at = now + limits.lease_s / 3
            self.members.challenge(peer.incarnation)
            self._heartbeats.join_soon(self.members.join_at(peer.identity))
        return -inf

    def _handle_unknown_sender(
        self, heartbeat: Heartbeat, address: bytes, now: float
    ) -> Peer | None:
        if heartbeat.sender.host:
            uptime_s = now - self.started_at
            peer = self.members.handle_unjoined(heartbeat, address, uptime_s, now)
            if peer:
                # The peer first repairs what it sent since we started, which may be that old.
                catch_up_s = min(uptime_s, heartbeat.uptime_s, self._limits.lease_s)
                peer.lease.freshness = Freshness(now - catch_up_s, {})
                self._update_allowance()
            else:
                self._heartbeats.join_soon(self.members.join_at(heartbeat.sender))
            return peer
        if self._accept_plain and len(self._peers) < self._limits.max_hosts and not heartbeat.final:
            return self.members.admit(heartbeat, address, heartbeat.lead + 1, now)
        self.counters.dropped_foreign += 1
        return None

    def _handle_ack(self, peer: Peer, have: int, allow: int, lost: int, now: float) -> None:
        end = self.sender.window.end
        have, allow = end + signed_distance(have, end), end + signed_distance(allow, end)
        if have > end:
            raise DecodeError("an ACK is for packets that were never sent")
        if allow > peer.flow.allow:
            self._heartbeats.handle_progress(now)
        if change := peer.flow.handle_ack(have, allow, lost, end, now):
            self.members.report_change(peer.identity, change)
        self._update_allowance()

    def _update_allowance(self) -> None:
        self._allow = min([flow.allow for flow in self._controlled()], default=inf)

    def _controlled(self) -> list[ReceiverFlow]:
        return [peer.flow for peer in self._peers.values() if peer.flow.is_flow_controlled]

    def _handle_request(self, packet: Packet, now: float) -> None:
        """A NAK, an NCF or an SPM request, for our stream or another's."""
        ours = packet.incarnation == self.identity.incarnation
        if packet.type == packets.SPMR:
            if ours:
                self._heartbeats.send_soon(now + _SPM_REQUEST_WAIT_S)
        elif ours and packet.type == packets.NAK:
            nak = control_packets.read_nak(packet)
            flow = None
            if requester := self._peers.get(nak.requester):
                flow = requester.flow
            elif any(
                one.identity.incarnation == nak.requester
                for one in self.members.unjoined_hosts.values()
            ):
                flow = self._unjoined_flow
            if flow or self._accept_plain:
                self._outgoing += self.sender.handle_nak(nak, flow, self.path, now)
            else:
                self.counters.dropped_unjoined += 1
        elif source := self._repairing.get(packet.incarnation) or self._touched.get(
            packet.incarnation
        ):
            self._find_holes(source, now)
            window = source.window
            for number in control_packets.read_nak(packet).numbers:
                window.gaps.suppress_nak(window.next + signed_distance(number, window.next), now)

    def _follow_up(self, peer: Peer, now: float) -> None:
        """Update a peer's NAKs, lease and ACK, once for all packets that arrived together."""
        window, lease = peer.window, peer.lease
        if self._peers.get(peer.incarnation) is not peer:
            return
        if window.next < window.end:
            self._find_holes(peer, now)
        elif peer.final:
            self.members.remove(peer, PeerChange.LEFT)
            self._update_allowance()
            return
        before = lease.freshness
        lease.handle_progress(window.next)
        if before is not lease.freshness and (before.late or now - before.as_of > self._late_s):
            self.has_caught_up = True
        # Half a lease must be left, or a host that is always nearly a lease behind would flap.
        if lease.lapsed and now - lease.current_at < self._limits.lease_s / 2:
            lease.lapsed = False
            self.members.report_change(peer.identity, PeerChange.REVIVED)
        if window.next >= peer.ack_at and peer.identity.host:
            self._heartbeats.acknowledge(peer)

    def _find_holes(self, peer: Peer, now: float) -> None:
        gaps = peer.window.gaps
        if holes := peer.window.poll_new_holes():
            wait_s = back_off_s(len(self._peers), gaps.round_trip.mean_s, self._rng)
            gaps.add(holes, now + max(wait_s, self.reorder_s))
        if gaps.holes:
            self._repairing[peer.incarnation] = peer

    def _write_naks(self, out: list[bytes], now: float) -> None:
        for incarnation, peer in list(self._repairing.items()):
            gaps = peer.window.gaps
            silent = now - peer.heard_at > self._limits.lease_s and peer.identity.host
            if not gaps.holes or silent or incarnation not in self._peers:
                del self._repairing[incarnation]
            elif now >= gaps.due_at:
                due = gaps.poll_due(now)
                for start in range(0, len(due), MAX_NAK_NUMBERS):
                    numbers = due[start : start + MAX_NAK_NUMBERS]
                    nak = Nak(
                        incarnation,
                        peer.address,
                        numbers,
                        self.identity.incarnation,
                        gaps.round_trip.usual_s,
                    )
                    out.append(control_packets.write_nak(packets.NAK, nak, self.path))
                    self.counters.naks_sent += 1

    def _review(self, now: float) -> None:
        self._review_at = min(self.members.review(now), now + self._limits.heartbeat_s / 2)
        self._update_allowance()
        acknowledged_ends = [peer.flow.have for peer in self._peers.values() if peer.identity.host]
        # Plain receivers send no ACKs, so for them the whole window is kept.
        everyone_has = (
            -1 if self._accept_plain else min(acknowledged_ends, default=self.sender.window.end)
        )
        self.sender.window.expire(everyone_has, now)
