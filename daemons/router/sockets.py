"""Links over ZeroMQ with CURVE: those that peers make, and those that this router makes.

A link is one TCP connection. ZeroMQ may not make it anew by itself, as that would lose pieces.
"""

import contextlib
import logging
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from odsbus.daemons.router.core import Router
from odsbus.daemons.router.link import PIECE_BYTES, Link, Peer
from odsbus.transports.curve.keys import Address, KeyPair

# The first byte of each message. A goodbye has the reason.
_FIRST, _NEXT, _GOODBYE = b"\0", b"\1", b"\2"
_QUEUED_PIECES = 256
_PIECES_AT_ONCE = 128
_LINKS_PER_PEER = 4
_REDIAL_S = 0.25
_TCP_TIMEOUT_S = 20
_FAILURES: dict[int, str] = {
    zmq.EVENT_CLOSED: "nothing listens there, or there is no route to it",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "this router's public key is not on its list of peers",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the handshake failed: is public_key that router's?",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the handshake failed: is public_key that router's?",
    zmq.EVENT_DISCONNECTED: "it closed the connection",
}

log = logging.getLogger("odsbus.router")
Socket = zmq.Socket[bytes]


def _new_socket(context: zmq.Context[Socket], kind: int, key: KeyPair) -> Socket:
    made = context.socket(kind)
    made.curve_secretkey, made.curve_publickey = key.secret, bytes.fromhex(key.public)
    made.linger, made.maxmsgsize = 100, 2 * PIECE_BYTES
    made.sndhwm = made.rcvhwm = _QUEUED_PIECES
    made.handshake_ivl = 5000
    made.tcp_maxrt = _TCP_TIMEOUT_S * 1000
    made.tcp_keepalive, made.tcp_keepalive_idle = 1, _TCP_TIMEOUT_S
    return made


def _waiting(source: Socket) -> Iterator[list[zmq.Frame]]:
    with contextlib.suppress(zmq.Again):
        for _ in range(_PIECES_AT_ONCE):
            yield source.recv_multipart(zmq.NOBLOCK, copy=False)


class _Pipe:
    """One link's messages, on a socket that it may share."""

    def __init__(self, router: Router, link: Link, target: Socket, envelope: list[bytes]) -> None:
        self.link = link
        self._router = router
        self._socket = target
        self._envelope = envelope
        self._unsent = _FIRST + link.take_piece()

    def receive(self, message: bytes, now: float) -> None:
        if message.startswith(_GOODBYE):
            self.link.fault = f"it hung up: {message[1:300].decode(errors='replace')}"
        else:
            self._router.handle_piece(self.link, message[1:], now)

    def send(self) -> bool:
        """Returns whether anything is left."""
        try:
            while self._unsent or self.link.queued_bytes:
                self._unsent = self._unsent or _NEXT + self.link.take_piece()
                self._socket.send_multipart([*self._envelope, self._unsent], zmq.NOBLOCK)
                self._unsent = b""
        except zmq.Again:
            return True
        except zmq.ZMQError:
            self.link.fault = self.link.fault or _FAILURES[zmq.EVENT_DISCONNECTED]
        return False

    def say_goodbye(self) -> None:
        _say_goodbye(self._socket, self._envelope, self.link.fault or "")


def _say_goodbye(target: Socket, envelope: list[bytes], reason: str) -> None:
    with contextlib.suppress(zmq.ZMQError):
        target.send_multipart([*envelope, _GOODBYE + reason.encode()[:300]], zmq.NOBLOCK)


class Listener:
    def __init__(
        self, context: zmq.Context[Socket], router: Router, key: KeyPair, address: Address
    ) -> None:
        self.peers: dict[str, Peer] = {}
        self._router = router
        self._pipes: dict[bytes, _Pipe] = {}
        # Without an answer from here, ZeroMQ would let in any key at all.
        self._gate = context.socket(zmq.REP)
        self._gate.linger = 0
        self._gate.bind("inproc://zeromq.zap.01")
        self._socket = _new_socket(context, zmq.ROUTER, key)
        self._socket.curve_server, self._socket.zap_domain = True, b"odsbus"
        self._socket.router_mandatory, self._socket.ipv6 = True, ":" in address.host
        try:
            self._socket.bind(f"tcp://{address}")
        except zmq.ZMQError as error:
            raise OSError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None

    @property
    def sockets(self) -> list[Socket]:
        return [self._gate, self._socket]

    def read(self, now: float) -> None:
        for request in _waiting(self._gate):
            self._judge([frame.bytes for frame in request])
        for frames in _waiting(self._socket):
            route, message = frames[0].bytes, frames[-1].bytes
            key = str(frames[-1].get("User-Id"))
            if route not in self._pipes and message.startswith(_FIRST) and key in self.peers:
                self._accept(route, self.peers[key], now)
            pipe = self._pipes.get(route)
            # A peer can choose its routing id, so it must not get another's link by that.
            if pipe and pipe.link.peer.public_key == key:
                pipe.receive(message, now)
            elif not (pipe or message.startswith(_GOODBYE)):
                _say_goodbye(self._socket, [route], "it had given this link up")

    def write(self) -> bool:
        for route in [route for route, pipe in self._pipes.items() if pipe.link.fault]:
            pipe = self._pipes.pop(route)
            pipe.say_goodbye()
            if not pipe.link.router:  # One that had been up is reported by the router.
                text, extra = "no link from %s: %s", {"topic": "link.failed"}
                log.warning(text, pipe.link.peer.site, pipe.link.fault, extra=extra)
        return sum(pipe.send() for pipe in self._pipes.values()) > 0

    def _accept(self, route: bytes, peer: Peer, now: float) -> None:
        others = [pipe.link for pipe in self._pipes.values() if pipe.link.peer == peer]
        for link in others[: 1 - _LINKS_PER_PEER]:
            link.fault = "newer links have its key"
        link = self._router.add_link(peer, now)
        self._pipes[route] = _Pipe(self._router, link, self._socket, [route])

    def _judge(self, request: list[bytes]) -> None:
        version, number, _, address, _, mechanism, *credentials = request
        key = credentials[0].hex() if mechanism == b"CURVE" and credentials else ""
        is_allowed = key in self.peers
        self._gate.send_multipart(
            [version, number, b"200" if is_allowed else b"400", b"", key.encode(), b""]
        )
        if not is_allowed:
            text = "refused a router at %s: its public key %s is not on the list of peers"
            log.warning(
                text, address.decode(errors="replace"), key, extra={"topic": "peer.refused"}
            )


class Dialer:
    """Keeps a link to one peer."""

    def __init__(
        self, context: zmq.Context[Socket], router: Router, key: KeyPair, peer: Peer
    ) -> None:
        self.sockets: list[Socket] = []  # The link's, and its monitor.
        self._context = context
        self._router = router
        self._key = key
        self._peer = peer
        self._pipe: _Pipe | None = None
        self._lookup: Future[list[Any]] | None = None
        self._dial_at = 0.0
        self._attempts = 0
        self._told = ""

    def read(self, now: float) -> None:
        if self._pipe is None:
            self._dial(now)
            return
        link, (data, monitor) = self._pipe.link, self.sockets
        for frames in _waiting(data):
            self._pipe.receive(frames[-1].bytes, now)
        while not link.fault and monitor.poll(0) and not data.poll(0):
            link.fault = _FAILURES.get(recv_monitor_message(monitor)["event"])
        if link.fault:
            self._hang_up(now, "" if link.router else link.fault)

    def write(self) -> bool:
        return bool(self._pipe and not self._pipe.link.fault and self._pipe.send())

    def close(self, why: str) -> None:
        if self._pipe:
            self._pipe.link.fault = self._pipe.link.fault or why
            self._pipe.say_goodbye()
            self.sockets[0].disable_monitor()
        for one in self.sockets:
            one.close()
        self._pipe, self.sockets = None, []

    def _hang_up(self, now: float, failure: str) -> None:
        """A link that had been up is reported by the router."""
        self.close(failure)
        is_refused = "key" in failure or "hung up" in failure
        self._dial_at = now + _REDIAL_S * (4 if is_refused else 1)
        if failure and failure != self._told:
            site, address = self._peer.site, self._peer.connect
            extra = {"topic": "link.failed", "fields": {"site": site}}
            log.warning("no link to %s at %s: %s", site, address, failure, extra=extra)
        self._told = failure

    def _dial(self, now: float) -> None:
        assert self._peer.connect
        if self._lookup is None and now >= self._dial_at:
            self._lookup = _look_up(self._peer.connect)
        if self._lookup is None or not self._lookup.done():
            return
        lookup, self._lookup = self._lookup, None
        if error := lookup.exception():
            self._hang_up(now, f"its name cannot be looked up: {error}")
            return
        found = lookup.result()
        address = Address(*found[self._attempts % len(found)][4][:2])
        self._attempts += 1
        data = _new_socket(self._context, zmq.DEALER, self._key)
        data.curve_serverkey = bytes.fromhex(self._peer.public_key)
        data.reconnect_ivl, data.ipv6 = -1, ":" in address.host
        name = f"inproc://monitor-{id(self)}-{self._attempts}"
        self.sockets = [data, data.get_monitor_socket(sum(_FAILURES), name)]
        data.connect(f"tcp://{address}")
        self._pipe = _Pipe(self._router, self._router.add_link(self._peer, now), data, [])


def _look_up(address: Address) -> Future[list[Any]]:
    """ZeroMQ would ask the name server on the thread that carries every link."""
    answer: Future[list[Any]] = Future()

    def ask() -> None:
        try:
            answer.set_result(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            answer.set_exception(error)

    threading.Thread(target=ask, name="lookup", daemon=True).start()
    return answer
