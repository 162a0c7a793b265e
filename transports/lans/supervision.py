"""Finds out which LAN has failed, for which host, and in which direction.

Six times a lease, a host sends a numbered supervision frame on each LAN. Every second pair has the
full packet size. A frame counts as lost only if its partner has come by the other LAN, so a host
that is down is no fault of either LAN. Each frame also lists the faults that its sender has found,
which tells a host about its own outgoing direction.
"""

import re
from collections import deque
from collections.abc import Container, Iterator
from enum import IntEnum
from itertools import islice, takewhile
from math import inf
from typing import Annotated, Literal, NamedTuple

import msgspec

from odsbus.transports.msgpack_messages import ArrayMessage, Unsigned, decode

LAN_NAMES = "AB"

_IN_A_ROW = 4  # So many lost frames make a failure, and so many that arrive end it.
_SAMPLE_FRAMES = 64
_LOSSY_FRAMES = 5  # Of the sample. The fault ends when half a sample has come without loss.
# Where the LANs are joined, only some frames are first to arrive on the wrong one.
_MISWIRED_INTERVALS = 20
_MAX_OPEN_PAIRS = 64
_MAX_LISTED_FAULTS = 30  # They fit the smallest packet.

_Lan = Literal[0, 1]
_InterfaceName = Annotated[str, msgspec.Meta(max_length=15, pattern=r"^[!-~]*\Z")]


class LanFault(IntEnum):
    """What is wrong with the frames from one host to another on one LAN."""

    SILENT = 1
    SMALL_PACKETS_ONLY = 2
    LOSSY = 3
    MISWIRED = 4  # They arrive on the receiver's other LAN.


class SupervisionFrame(ArrayMessage, frozen=True):
    """`faults` has a sender's incarnation, a LAN and a `LanFault`."""

    lan: _Lan
    number: Unsigned
    interfaces: tuple[_InterfaceName, _InterfaceName]
    usable: tuple[bool, bool]
    faults: list[tuple[Unsigned, _Lan, Unsigned]]
    padding: bytes = b""


class _Sample(NamedTuple):
    is_full_size: bool
    has_arrived: bool


class _Arrivals:
    """Judges one peer's frames on one LAN."""

    def __init__(self) -> None:
        self.fault: LanFault | None = None
        self.miswired_at = -inf
        self._samples: deque[_Sample] = deque(maxlen=_SAMPLE_FRAMES)  # The newest first.

    def add(self, sample: _Sample) -> None:
        samples = self._samples
        samples.appendleft(sample)
        arrived = _count_leading([one.has_arrived for one in samples])
        lost = _count_leading([not one.has_arrived for one in samples])
        lost_if_full = _count_leading([one.has_arrived != one.is_full_size for one in samples])
        if lost >= _IN_A_ROW:
            self.fault = LanFault.SILENT
        elif lost_if_full >= 2 * _IN_A_ROW:
            self.fault = LanFault.SMALL_PACKETS_ONLY
        elif self.fault is None:
            if sum(not one.has_arrived for one in samples) >= _LOSSY_FRAMES:
                self.fault = LanFault.LOSSY
        elif arrived >= (_SAMPLE_FRAMES // 2 if self.fault is LanFault.LOSSY else _IN_A_ROW):
            self.fault = None
            samples.clear()


def _count_leading(flags: list[bool]) -> int:
    return len(list(takewhile(bool, flags)))


class SupervisedPeer:
    """Another host that has two interfaces."""

    def __init__(self, frame: SupervisionFrame) -> None:
        self.frame = frame  # Its latest.
        self.incoming: list[LanFault | None] = [None, None]  # By LAN, as found here.
        self.outgoing: list[LanFault | None] = [None, None]  # As it reports.
        self._arrivals = [_Arrivals(), _Arrivals()]
        # By number: when the first frame of a pair came, and the LANs of those that have.
        self._open_pairs: dict[int, tuple[float, set[int]]] = {}
        self._judged_upto = -1

    def handle_frame(self, frame: SupervisionFrame, lan: int, now: float) -> None:
        if frame.number >= self.frame.number:
            self.frame = frame
        if frame.lan != lan:
            self._arrivals[frame.lan].miswired_at = now
        if frame.number > self._judged_upto:
            self._open_pairs.setdefault(frame.number, (now, set()))[1].add(frame.lan)
        if len(self._open_pairs) > _MAX_OPEN_PAIRS:
            del self._open_pairs[min(self._open_pairs)]

    def judge(
        self, own_incarnation: int, usable: list[bool], interval_s: float, now: float
    ) -> None:
        """The second frame of a pair may take an interval longer than the first."""
        for number, (came_at, lans) in sorted(self._open_pairs.items()):
            if now - came_at < interval_s:
                break
            self._judged_upto = number
            del self._open_pairs[number]
            for lan, arrivals in enumerate(self._arrivals):
                arrivals.add(_Sample(_is_full_size(number), lan in lans))
        for lan in (0, 1):
            if not (usable[lan] and self.frame.usable[lan]):  # Those losses have a known cause.
                self._arrivals[lan] = _Arrivals()
        self.incoming = [
            LanFault.MISWIRED
            if now - one.miswired_at < _MISWIRED_INTERVALS * interval_s
            else one.fault
            for one in self._arrivals
        ]
        self.outgoing = [None, None]
        for incarnation, lan, code in self.frame.faults:
            if incarnation == own_incarnation:
                self.outgoing[lan] = next((one for one in LanFault if one == code), None)


def _is_full_size(number: int) -> bool:
    return number % 2 == 1


class LanSupervisor:
    """Writes this host's supervision frames, and judges those of its peers."""

    def __init__(self, incarnation: int, interfaces: tuple[str, str], interval_s: float) -> None:
        self.peers: dict[int, SupervisedPeer] = {}  # By incarnation.
        self.usable = [True, True]  # Whether each interface can send. Set by whoever does the I/O.
        self.due_at = -inf
        self._incarnation = incarnation
        first, second = (re.sub("[^!-~]", "?", name)[:15] for name in interfaces)
        self._interfaces = first, second
        self._interval_s = interval_s
        self._number = 0

    @property
    def hears_both_lans(self) -> bool:
        return all(self.usable) and any(
            all(peer.frame.usable) and LanFault.SILENT not in peer.incoming
            for peer in self.peers.values()
        )

    def handle_frame(self, payload: bytes, incarnation: int, lan: int, now: float) -> None:
        """Only for a peer's frames, which keeps `peers` within the engine's bound."""
        frame = decode(payload, SupervisionFrame)
        if incarnation not in self.peers:
            self.peers[incarnation] = SupervisedPeer(frame)
        self.peers[incarnation].handle_frame(frame, lan, now)

    def poll_frames(self, heard: Container[int], full_bytes: int, now: float) -> list[bytes]:
        """The payload for each LAN. Call it at `due_at`, with the peers whose lease is current."""
        self.due_at = now + self._interval_s
        self._number += 1
        self.peers = {number: peer for number, peer in self.peers.items() if number in heard}
        for peer in self.peers.values():
            peer.judge(self._incarnation, self.usable, self._interval_s, now)
        return [self._write(lan, full_bytes) for lan in (0, 1)]

    def _write(self, lan: _Lan, full_bytes: int) -> bytes:
        faults: Iterator[tuple[int, _Lan, int]] = (
            (incarnation, its_lan, int(fault))
            for incarnation, peer in self.peers.items()
            for its_lan in (0, 1)
            if (fault := peer.incoming[its_lan])
        )
        usable, listed = (self.usable[0], self.usable[1]), list(islice(faults, _MAX_LISTED_FAULTS))
        frame = SupervisionFrame(lan, self._number, self._interfaces, usable, listed)
        if _is_full_size(self._number):
            # The padding's length may take a byte more than it does while empty.
            padding = bytes(max(0, full_bytes - len(frame.encode()) - 1))
            frame = msgspec.structs.replace(frame, padding=padding)
        return frame.encode()
