"""Keeps one link of a client connected."""

import contextlib
from typing import Any

import zmq

from odsbus.transports.curve import sockets as curve
from odsbus.transports.curve.addresses import Address
from odsbus.transports.curve.keys import KeyPair
from odsbus.transports.curve.sockets import Socket
from odsbus.transports.datalink.connection import LinkConnection
from odsbus.transports.datalink.sockets import HANDSHAKE_S, new_socket

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 5.0
_ENDINGS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_HANDSHAKE_FAILED_AUTH


class GatewayDialer:
    """The client's socket for one address of the gateway, with back-off between attempts.

    A link is exactly one TCP connection. After `hang_up`, call `dial` again when `is_due`.
    """

    def __init__(self, address: Address, key: KeyPair, gateway_key: str) -> None:
        self.address = address
        self.problem = "it is connecting"
        self.connection: LinkConnection | None = None
        self.sockets: list[Socket] = []  # The data socket and its monitor, while dialled.
        self._key, self._gateway_key = key, gateway_key
        # A context for each dialer, or a slow name server would block all links.
        self._context: zmq.Context[Socket] = zmq.Context()
        self._dial_at = self._dialled_at = 0.0
        self._pause_s = _FIRST_PAUSE_S
        self._attempts = 0

    def is_due(self, now: float) -> bool:
        return not self.sockets and now >= self._dial_at

    def dial(self, hello: bytes, now: float) -> None:
        self._attempts, self._dialled_at = self._attempts + 1, now
        data = new_socket(self._context, zmq.DEALER, self._key)
        curve.prepare_client(data, self.address, self._gateway_key)
        data.connect_timeout = 5000
        self.sockets = [
            data,
            data.get_monitor_socket(
                _ENDINGS | zmq.EVENT_CONNECT_RETRIED, f"inproc://{self._attempts}"
            ),
        ]
        try:
            data.connect(f"tcp://{self.address}")
            data.send(hello, zmq.NOBLOCK)
        except zmq.ZMQError as error:
            self.hang_up(f"it cannot be reached: {error}", now)

    def receive(self) -> list[bytes]:
        found: list[bytes] = []
        with contextlib.suppress(zmq.Again):
            while self.sockets and len(found) < 256:
                found.append(self.sockets[0].recv(zmq.NOBLOCK))
        return found

    def fault(self, now: float) -> str:
        with contextlib.suppress(zmq.Again):
            event: Any = int.from_bytes(
                self.sockets[1].recv_multipart(zmq.NOBLOCK)[0][:2], "little"
            )
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                return f"the gateway does not know this client's key, {self._key.public}"
            if self.connection:
                return "the connection was closed"
            if event == zmq.EVENT_DISCONNECTED:
                return "it closed the connection at once: check gateway_key"
            return "nothing answers there"
        return (
            "it does not answer"
            if not self.connection and now - self._dialled_at > HANDSHAKE_S
            else ""
        )

    def send(self, packet: bytes) -> bool:
        try:
            self.sockets[0].send(packet, zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def hang_up(self, problem: str, now: float) -> None:
        is_proven = self.connection and now - self._dialled_at > _LONGEST_PAUSE_S
        self._pause_s = _FIRST_PAUSE_S if is_proven else min(_LONGEST_PAUSE_S, 1.5 * self._pause_s)
        self.problem, self.connection, self._dial_at = problem, None, now + self._pause_s
        if self.sockets:
            self.sockets[0].disable_monitor()
        for one in self.sockets:
            one.close(0)
        self.sockets = []

    def close(self) -> None:
        if self.sockets:  # Linger briefly, so that the goodbye is sent.
            self.sockets[0].disable_monitor()
            self.sockets.pop(0).close(100 if self.connection else 0)
        self.hang_up("the session is closed", 0)
        self._context.term()
