"""What this host knows of another run that has joined."""

import cython

from odsbus.transports.pgm.control import WRAP, Heartbeat
from odsbus.transports.pgm.flow_control import ReceiverFlow
from odsbus.transports.pgm.lease import PeerLease
from odsbus.transports.pgm.receive_window import ReceiveWindow
from odsbus.transports.pgm.settings import NEVER


class Peer:
    def __init__(
        self,
        beat: Heartbeat,
        address: bytes,
        window: ReceiveWindow,
        flow: ReceiverFlow,
        round_trip_s: float,
        now: float,
    ) -> None:
        self.identity = beat.sender
        self.incarnation = beat.sender.incarnation
        self.address = address
        self.window = window
        self.lease = PeerLease(
            beat.uptime_s, now - round_trip_s
        )  # The earliest it can have been sent.
        self.challenge_at = now
        self.flow = flow
        self.heard_at = now
        self.last_heartbeat = (beat.number - 1) & WRAP
        self.granted = window.next  # The allowance that we gave it.
        self.acked = window.next  # What we last told it that we have.
        self.ack_at: cython.double = window.next  # It gets an ACK as soon as we have this much.
        self.asked_end = 0  # Its leading edge when it last polled us.
        self.polled_end = 0  # Our leading edge at our last heartbeat, which it should acknowledge.
        self.probed_at = -NEVER  # When a heartbeat of the full packet size last came.
        self.final = self.deaf = False
        self.sent_at = -NEVER  # Its latest heartbeat, on our clock.
        self.started_at = now - beat.uptime_s
        # By host: up to when it has that host's stream, on our clock. None if it does not say.
        self.echoes: dict[int, float] | None = {} if beat.ages else None
        self.unheard = (NEVER, -NEVER)  # From when to when it said that it does not hear us.
