"""ZeroMQ sockets with CURVE: a ROUTER at the server, and a DEALER at each client.

The caller sets the options that depend on its traffic, such as queue sizes and time-outs, between
`new_socket` and `listen` or `prepare_client`.
"""

import contextlib
from collections.abc import Container, Iterator

import zmq

from odsbus.transports.curve.addresses import Address
from odsbus.transports.curve.keys import KeyPair

_HANDSHAKES_AT_ONCE = 256

Socket = zmq.Socket[bytes]


def new_socket(context: zmq.Context[Socket], kind: int, key: KeyPair) -> Socket:
    socket = context.socket(kind)
    socket.curve_secretkey, socket.curve_publickey = key.secret, bytes.fromhex(key.public)
    return socket


def listen(socket: Socket, address: Address, dead_after_s: int) -> None:
    """Binds a ROUTER, or raises OSError. Its context must already have a `ZapAuthenticator`."""
    socket.curve_server, socket.zap_domain = True, b"odsbus"
    socket.router_mandatory, socket.ipv6 = True, ":" in address.host
    # A ROUTER cannot close a single connection, so the kernel must find the dead ones.
    detect_dead_peer(socket, dead_after_s)
    try:
        socket.bind(f"tcp://{address}")
    except zmq.ZMQError as error:
        raise OSError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None


def prepare_client(socket: Socket, address: Address, server_key: str) -> None:
    """Sets a DEALER up for a single connection: reconnecting would lose messages unnoticed."""
    socket.curve_serverkey = bytes.fromhex(server_key)
    socket.reconnect_ivl, socket.ipv6 = -1, ":" in address.host


def detect_dead_peer(socket: Socket, after_s: int) -> None:
    """Has TCP probe a connection that is idle, and close one whose data is not acknowledged."""
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_maxrt = 1, after_s, after_s * 1000


def receive_waiting(socket: Socket, limit: int) -> Iterator[list[zmq.Frame]]:
    """Up to `limit` messages that have already arrived."""
    with contextlib.suppress(zmq.Again):
        for _ in range(limit):
            yield socket.recv_multipart(zmq.NOBLOCK, copy=False)


def client_key(message: list[zmq.Frame]) -> str:
    """The authenticated public key of the client from which a ROUTER received the message."""
    return str(message[-1].get("User-Id"))


class ZapAuthenticator:
    """Decides which public keys may connect to the servers of one context.

    It answers ZeroMQ's authentication protocol (ZAP), without which any key would be let in. Call
    `answer_requests` whenever `socket` is readable.
    """

    def __init__(self, context: zmq.Context[Socket]) -> None:
        self.socket = context.socket(zmq.REP)
        self.socket.linger = 0
        self.socket.bind("inproc://zeromq.zap.01")

    def answer_requests(self, allowed_keys: Container[str]) -> list[tuple[str, str]]:
        """Returns the IP address and the public key of each client that was refused."""
        refused = []
        for request in receive_waiting(self.socket, _HANDSHAKES_AT_ONCE):
            version, number, _, address, _, mechanism, *credentials = (one.bytes for one in request)
            key = credentials[0].hex() if mechanism == b"CURVE" and credentials else ""
            status = b"200" if key in allowed_keys else b"400"
            self.socket.send_multipart([version, number, status, b"", key.encode(), b""])
            if key not in allowed_keys:
                refused.append((address.decode(errors="replace"), key))
        return refused
