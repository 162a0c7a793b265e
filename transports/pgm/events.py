"""The events that the engine reports to the daemon."""

from dataclasses import dataclass, field
from enum import Enum, auto

import cython

from odsbus.transports.pgm.control_packets import Identity
from odsbus.transports.pgm.lease import PeerLease


@cython.no_gc
@cython.cclass
class Delivered:
    """The sender's next payload, whole."""

    def __init__(self, sender: Identity, payload: bytes, end: cython.longlong) -> None:
        self.sender = sender
        self.payload = payload
        self.end = end  # The number after that of its last packet.


class PeerChange(Enum):
    """What has happened to another host."""

    JOINED = auto()  # Its stream is followed from here on.
    LOST = auto()  # Part of its stream cannot be repaired.
    LAPSED = auto()  # Its lease ran out. What it sent may still arrive, late.
    REVIVED = auto()  # Its lease is current again.
    LEFT = auto()  # It exited, and all that it sent has been delivered.
    ENDED = auto()  # Replaced by a new incarnation, or forgotten. Its last packets may be lost.
    SLOW = auto()  # It fell behind, and is excluded from flow control.
    LOSSY = auto()  # It keeps losing packets, and is excluded from flow control.
    RECOVERED = auto()  # It is flow-controlled again.
    ONE_WAY = auto()  # We hear it, but it does not hear us.
    TWO_WAY = auto()  # It hears us again.
    VANISHED = auto()  # It never heard us, never joined, and is no longer heard.
    REFUSED = auto()  # The bus is full.
    DUPLICATE_HOST_ID = auto()  # A daemon that started before this one has the same host id.


@dataclass(frozen=True, slots=True)
class PeerChanged:
    """A change in the state of one incarnation of another host."""

    peer: Identity
    change: PeerChange
    # With JOINED. The peer itself may be gone by the time that its last payloads are handled.
    lease: PeerLease | None = field(default=None, compare=False, repr=False)


Event = Delivered | PeerChanged
