"""The state that this host keeps for each peer."""

from math import inf

import cython

from odsbus.transports.pgm.control_packets import WRAP, Heartbeat
from odsbus.transports.pgm.flow_control import ReceiverFlow
from odsbus.transports.pgm.lease import PeerLease
from odsbus.transports.pgm.receive_window import ReceiveWindow


class Peer:
    """An incarnation of another host that has joined: its stream, lease and flow control."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        address: bytes,
        window: ReceiveWindow,
        flow: ReceiverFlow,
        round_trip_s: float,
        now: float,
    ) -> None:
        self.identity = heartbeat.sender
        self.incarnation = heartbeat.sender.incarnation
        self.address = address
        self.window = window
        # The heartbeat was sent at most a round trip ago.
        self.lease = PeerLease(heartbeat.uptime_s, now - round_trip_s)
        self.challenge_at = now
        self.flow = flow
        self.heard_at = now
        self.last_heartbeat = (heartbeat.number - 1) & WRAP
        self.heartbeats_heard = 0
        self.granted = window.next  # We have allowed it to send the packets below this.
        self.acked = window.next  # Our last ACK covered the packets below this.
        self.ack_at: cython.double = window.next  # It gets an ACK as soon as we have this much.
        self.poll_lead_end = 0  # Its leading edge when it last polled us.
        self.polled_end = 0  # Our leading edge at our last heartbeat, which it should acknowledge.
        self.probed_at = -inf  # When a heartbeat of the full packet size last came.
        self.final = self.is_one_way = False
        self.sent_at = -inf  # Its latest heartbeat, on our clock.
        self.started_at = now - heartbeat.uptime_s
        # By host: up to when it has that host's stream, on our clock. None if it does not say.
        self.echoes: dict[int, float] | None = {} if heartbeat.ages else None
        self.unheard = (inf, -inf)  # From when to when it said that it does not hear us.
