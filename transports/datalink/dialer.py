"""Keeps one link of a client connected."""

import zmq

from odsbus.transports.curve import sockets as curve
from odsbus.transports.curve.addresses import Address
from odsbus.transports.curve.keys import KeyPair
from odsbus.transports.curve.sockets import Socket
from odsbus.transports.datalink.connection import LinkConnection
from odsbus.transports.datalink.packets import GOODBYE, LinkFault
from odsbus.transports.datalink.sockets import HANDSHAKE_S, new_socket

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 5.0
_CLOSED = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_CONNECT_RETRIED
_PACKETS_AT_ONCE = 256


class GatewayDialer:
    """The client's socket for one address of the gateway, with back-off between attempts.

    A link is exactly one TCP connection. After `hang_up`, call `dial` again when `is_due`.
    """

    def __init__(self, address: Address, key: KeyPair, gateway_key: str) -> None:
        self.address = address
        self.problem = "it is connecting"
        self.connection: LinkConnection | None = None
        self._tcp: curve.ClientConnection | None = None  # From `dial` to `hang_up`.
        self._key, self._gateway_key = key, gateway_key
        # A context for each dialer, or a slow name server would block all links.
        self._context: zmq.Context[Socket] = zmq.Context()
        self._dial_at = self._dialled_at = 0.0
        self._pause_s = _FIRST_PAUSE_S

    @property
    def sockets(self) -> list[Socket]:
        return [self._tcp.socket, self._tcp.monitor] if self._tcp else []

    def is_due(self, now: float) -> bool:
        return not self._tcp and now >= self._dial_at

    def dial(self, hello: bytes, now: float) -> None:
        self._dialled_at = now
        socket = new_socket(self._context, zmq.DEALER, self._key)
        socket.connect_timeout = 5000
        events = _CLOSED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        self._tcp = curve.ClientConnection(socket, self._gateway_key, events)
        try:
            self._tcp.connect(self.address)
            socket.send(hello, zmq.NOBLOCK)
        except zmq.ZMQError as error:
            self.hang_up(f"it cannot be reached: {error}", now)

    def receive(self) -> list[bytes]:
        return self._tcp.receive(_PACKETS_AT_ONCE) if self._tcp else []

    def check(self, now: float) -> None:
        """Raises LinkFault if the connection has failed."""
        event = self._tcp and self._tcp.poll_event()
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise LinkFault(f"the gateway does not know this client's key, {self._key.public}")
        if event and self.connection:
            raise LinkFault("the connection was closed")
        if event == zmq.EVENT_DISCONNECTED:
            raise LinkFault("it closed the connection at once: check gateway_key")
        if event:
            raise LinkFault("nothing answers there")
        if self._tcp and not self.connection and now - self._dialled_at > HANDSHAKE_S:
            raise LinkFault("it does not answer")

    def send(self, packet: bytes) -> bool:
        try:
            self.sockets[0].send(packet, zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def hang_up(self, problem: str, now: float, linger_ms: int = 0) -> None:
        is_proven = self.connection and now - self._dialled_at > _LONGEST_PAUSE_S
        self._pause_s = _FIRST_PAUSE_S if is_proven else min(_LONGEST_PAUSE_S, 1.5 * self._pause_s)
        if self._tcp:
            self._tcp.close(linger_ms)
        self._tcp = self.connection = None
        self.problem, self._dial_at = problem, now + self._pause_s

    def close(self) -> None:
        has_said_goodbye = self.connection and self.send(GOODBYE)
        self.hang_up("the session is closed", 0, linger_ms=100 if has_said_goodbye else 0)
        self._context.term()
