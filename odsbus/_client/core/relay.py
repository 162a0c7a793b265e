"""A router's side of the local protocol, free of I/O: it opens circuits and carries their data."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.frame_dispatch import WELCOME_S, FrameDispatcher
from odsbus._errors import DecodeError
from odsbus._protocol import frames
from odsbus._protocol.channel_specs import circuit_spec
from odsbus._protocol.messages.circuits import STANDBY_CODE, STANDBY_PREFIX
from odsbus._protocol.messages.to_client import Goodbye, RequestReply, Welcome, read_to_client
from odsbus._protocol.session_number import default_name, session_of

_CHANNEL = struct.Struct("<I")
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


class RelayCore(FrameDispatcher):
    """The state behind `Relay`. After any call, write `poll_output()` and take `events`."""

    def __init__(self, clock: Callable[[], float], secret: bytes, pid: int = 0) -> None:
        session = session_of(secret)
        connection = DaemonConnection(default_name("router", pid, session), session, clock)
        super().__init__(connection, {})
        self.events: list[Parcel | Ended] = []
        self._send_control = connection.send_control
        self._hello = {"secret": secret, "pid": pid, "named": False}
        self._goodbye_reason = ""
        self._last = 0
        self._open: dict[int, None] = {}
        self._lease_s, self._pinged_at = WELCOME_S, 0.0

    def open(
        self, site: str, far_site: str, hops: int, imports: Iterable[str], exports: Iterable[str]
    ) -> int:
        spec = circuit_spec(site, far_site, hops, imports, exports)
        self._last = number = self._last % 0xFFFFFFFF + 1
        if self.connected:
            self._open[number] = None
            self._send_control("open", channel=number, replaces=0, spec=spec, seeded=False)
        else:
            self.events.append(Ended(number, "its daemon is not running"))
        return number

    def send(self, circuit: int, data: bytes) -> None:
        if not frames.EVENTS_HEADER.size <= len(data) <= frames.MAX_FRAME_BYTES:
            raise ValueError(f"no daemon makes a parcel of {len(data)} bytes")
        if circuit in self._open:
            head = frames.HEADER.pack(len(data), frames.EVENTS) + _CHANNEL.pack(circuit)
            self.controls.extend([head, data[_CHANNEL.size :]])

    def end(self, circuit: int) -> None:
        if circuit in self._open:
            del self._open[circuit]
            self._send_control("close", channel=circuit)

    def handle_connected(self) -> None:
        self._goodbye_reason, self._lease_s = "", WELCOME_S
        self._say_hello(**self._hello, returning=False, restoring=False)

    def handle_lost(self) -> None:
        super().handle_lost()
        self.outbox.handle_lost()
        cause = f": {self._goodbye_reason}" if self._goodbye_reason else ""
        self.events += [Ended(circuit, f"its daemon was lost{cause}") for circuit in self._open]
        self._open.clear()

    def handle_tick(self) -> bool:
        """Returns false if the daemon's lease has run out. Read what has come before asking."""
        now: float = self.clock()
        if self.connected and now - self._pinged_at >= self._lease_s / _PINGS_PER_LEASE:
            self._pinged_at = now
            self._send_control("ping", well=True)
        return bool(now - self._heard_at < self._lease_s)

    def _handle_events(self, channel: int, body: bytes) -> None:
        if channel in self._open:
            self.events.append(Parcel(channel, body))

    def _handle_control(self, body: bytes) -> None:
        match message := read_to_client(body):
            case Welcome():
                self.outbox.handle_welcome(message.window)
                self._lease_s = message.lease
            case Goodbye():
                self._goodbye_reason = message.reason
                raise DecodeError(self._goodbye_reason)
            case RequestReply(id=circuit, error=str(text)) if circuit in self._open:
                del self._open[circuit]
                is_standby = message.code == STANDBY_CODE or text.startswith(STANDBY_PREFIX)
                self.events.append(Ended(circuit, text.removeprefix(STANDBY_PREFIX), is_standby))
