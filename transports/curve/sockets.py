"""ZeroMQ sockets with CURVE: a ROUTER at the server, and a DEALER at each client.

The caller sets the options that depend on its traffic, such as queue sizes and time-outs, between
`new_socket` and `listen` or `ClientConnection`.
"""

import contextlib
import itertools
from collections.abc import Container, Iterator

import zmq
from zmq.utils.monitor import recv_monitor_message

from odsbus.transports.curve.addresses import Address
from odsbus.transports.curve.keys import KeyPair

_HANDSHAKES_AT_ONCE = 256
_monitor_numbers = itertools.count()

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


def detect_dead_peer(socket: Socket, after_s: int) -> None:
    """Has TCP probe a connection that is idle, and close one whose data is not acknowledged."""
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_maxrt = 1, after_s, after_s * 1000


def receive_waiting(socket: Socket, limit: int) -> Iterator[list[zmq.Frame]]:
    """Up to `limit` messages that have already arrived."""
    with contextlib.suppress(zmq.Again):
        for _ in range(limit):
            yield socket.recv_multipart(zmq.NOBLOCK, copy=False)


def receive_from_clients(socket: Socket, limit: int) -> Iterator[tuple[bytes, str, bytes]]:
    """For each message at a ROUTER: its routing id, its sender's public key, and its bytes.

    The key is authenticated, but a client can choose its routing id.
    """
    for frames in receive_waiting(socket, limit):
        yield frames[0].bytes, str(frames[-1].get("User-Id")), frames[-1].bytes


class ClientConnection:
    """A DEALER for a single TCP connection: reconnecting would lose messages unnoticed."""

    def __init__(self, socket: Socket, server_key: str, events: int) -> None:
        socket.curve_serverkey, socket.reconnect_ivl = bytes.fromhex(server_key), -1
        self.socket = socket
        self.monitor = socket.get_monitor_socket(events, f"inproc://{next(_monitor_numbers)}")

    def connect(self, address: Address) -> None:
        self.socket.ipv6 = ":" in address.host
        self.socket.connect(f"tcp://{address}")

    def receive(self, limit: int) -> list[bytes]:
        return [frames[-1].bytes for frames in receive_waiting(self.socket, limit)]

    def poll_event(self) -> int | None:
        """The next of `events` that has happened to the connection, if any."""
        return recv_monitor_message(self.monitor)["event"] if self.monitor.poll(0) else None

    def close(self, linger_ms: int) -> None:
        self.socket.disable_monitor()
        self.socket.close(linger_ms)
        self.monitor.close(0)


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
