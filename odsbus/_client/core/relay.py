"""A router's side of the local protocol, free of I/O: it opens circuits and carries their data."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from odsbus._errors import DecodeError
from odsbus._protocol import frames
from odsbus._protocol.channel_specs import circuit_spec
from odsbus._protocol.frames import control
from odsbus._protocol.messages.circuits import STANDBY_CODE, STANDBY_PREFIX
from odsbus._protocol.messages.to_client import (
    Goodbye,
    RequestReply,
    ToClient,
    Welcome,
    read_to_client,
)
from odsbus._protocol.session_number import default_name, session_of

_CHANNEL = struct.Struct("<I")
_WELCOME_S = 5.0
_PINGS_PER_LEASE = 6


@dataclass(frozen=True, slots=True)
class Parcel:
    """Bytes for the daemon at the circuit's other end: each once, and in order."""

    circuit: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Ended:
    """The circuit is closed, or could not be opened."""

    circuit: int
    reason: str
    standby: bool = False  # Nothing is wrong: it is not needed now.


class RelayCore:
    """The state behind `Relay`. After any call, write `output` and take `events`."""

    def __init__(self, clock: Callable[[], float], secret: bytes, pid: int = 0) -> None:
        session = session_of(secret)
        name = default_name("router", pid, session)
        self.connected = False
        self.goodbye_reason = ""
        self.output: list[bytes] = []
        self.events: list[Parcel | Ended] = []
        self._hello = {"name": name, "session": session, "secret": secret, "pid": pid}
        self._clock = clock
        self._framer = frames.Framer()
        self._last = 0
        self._open: dict[int, None] = {}
        self._lease_s = _WELCOME_S
        self._heard_at = self._pinged_at = 0.0

    def open(
        self, site: str, far_site: str, hops: int, imports: Iterable[str], exports: Iterable[str]
    ) -> int:
        spec = circuit_spec(site, far_site, hops, imports, exports)
        self._last = number = self._last % 0xFFFFFFFF + 1
        if self.connected:
            self._open[number] = None
            self.output.append(control("open", channel=number, replaces=0, spec=spec, seeded=False))
        else:
            self.events.append(Ended(number, "its daemon is not running"))
        return number

    def send(self, circuit: int, data: bytes) -> None:
        if not frames.EVENTS_HEADER.size <= len(data) <= frames.MAX_FRAME_BYTES:
            raise ValueError(f"no daemon makes a parcel of {len(data)} bytes")
        if circuit in self._open:
            head = frames.HEADER.pack(len(data), frames.EVENTS) + _CHANNEL.pack(circuit)
            self.output += [head, data[_CHANNEL.size :]]

    def end(self, circuit: int) -> None:
        if circuit in self._open:
            del self._open[circuit]
            self.output.append(control("close", channel=circuit))

    def handle_connected(self) -> None:
        self._framer, self.goodbye_reason = frames.Framer(), ""
        self._heard_at, self._lease_s = self._clock(), _WELCOME_S
        plain = {"named": False, "returning": False, "restoring": False}
        self.output = [control("hello", version=frames.VERSION, **self._hello, **plain)]

    def handle_lost(self) -> None:
        reason = "its daemon was lost" + (f": {self.goodbye_reason}" if self.goodbye_reason else "")
        self.events += [Ended(circuit, reason) for circuit in self._open]
        self.connected, self.output, self._open = False, [], {}

    def handle_bytes(self, data: bytes) -> None:
        """Raises DecodeError if the connection is of no more use."""
        self._heard_at = self._clock()
        for kind, body in self._framer.feed(data):
            if kind == frames.CONTROL:
                self._handle_control(read_to_client(body))
            elif kind == frames.EVENTS and len(body) >= frames.EVENTS_HEADER.size:
                (circuit,) = _CHANNEL.unpack_from(body)
                if circuit in self._open:
                    self.events.append(Parcel(circuit, body))

    def handle_tick(self) -> bool:
        """Returns false if the daemon's lease has run out. Read what has come before asking."""
        now = self._clock()
        if self.connected and now - self._pinged_at >= self._lease_s / _PINGS_PER_LEASE:
            self._pinged_at = now
            self.output.append(control("ping", well=True))
        return now - self._heard_at < self._lease_s

    def _handle_control(self, message: ToClient | None) -> None:
        match message:
            case Welcome():
                self.connected, self._lease_s = True, message.lease
            case Goodbye():
                self.goodbye_reason = message.reason
                raise DecodeError(self.goodbye_reason)
            case RequestReply(id=circuit, error=str(text)) if circuit in self._open:
                del self._open[circuit]
                is_standby = message.code == STANDBY_CODE or text.startswith(STANDBY_PREFIX)
                self.events.append(Ended(circuit, text.removeprefix(STANDBY_PREFIX), is_standby))
