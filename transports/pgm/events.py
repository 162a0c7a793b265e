"""What the engine tells the layer above it."""

from dataclasses import dataclass
from enum import Enum, auto

import cython

from odsbus.transports.pgm.control import Identity


@cython.no_gc
@cython.cclass
class Delivered:
    """The sender's next payload, whole."""

    def __init__(self, sender: Identity, payload: bytes, end: cython.longlong) -> None:
        self.sender = sender
        self.payload = payload
        self.end = end  # The number after that of its last packet.


class PeerChange(Enum):
    JOINED = auto()  # Its stream is followed from here on.
    LOST = auto()  # Part of its stream cannot be repaired.
    LAPSED = auto()  # Its lease ran out. What it sent may still arrive, late.
    REVIVED = auto()
    LEFT = auto()  # It exited, and all that it sent has been delivered.
    ENDED = auto()  # A new run replaced it, or it was forgotten. Its last packets may be lost.
    SLOW = auto()  # It no longer holds the pace.
    LOSSY = auto()
    RECOVERED = auto()
    DEAF = auto()  # We hear it, but it does not hear us.
    HEARING = auto()
    VANISHED = auto()  # It was deaf, never joined, and is no longer heard.
    REFUSED = auto()  # The bus is full.
    OLDER_TWIN = auto()  # A daemon that started before this one has the same host id.


@dataclass(frozen=True, slots=True)
class PeerChanged:
    peer: Identity
    change: PeerChange


Event = Delivered | PeerChanged
