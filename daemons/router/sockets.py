"""Links over ZeroMQ with CURVE: those that peers make, and those that this router makes.

A link is one TCP connection. ZeroMQ may not make it anew by itself, as that would lose pieces.
"""

import contextlib
import logging
import socket
import threading
from concurrent.futures import Future
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from odsbus.daemons.router.core import Router
from odsbus.daemons.router.link import PIECE_BYTES, Link, Peer
from odsbus.transports.curve import sockets as curve
from odsbus.transports.curve.addresses import Address
from odsbus.transports.curve.keys import KeyPair
from odsbus.transports.curve.sockets import Socket

# The first byte of each message. A goodbye has the reason.
_FIRST, _NEXT, _GOODBYE = b"\0", b"\1", b"\2"
_QUEUED_PIECES = 256
_PIECES_AT_ONCE = 128
_LINKS_PER_PEER = 4
_REDIAL_S, _REDIAL_AFTER_REFUSAL_S = 0.25, 1.0
_TCP_TIMEOUT_S = 20
_REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH,
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL,
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL,
)
_FAILURES: dict[int, str] = {
    zmq.EVENT_CLOSED: "nothing listens there, or there is no route to it",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "this router's public key is not on its list of peers",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the handshake failed: is public_key that router's?",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the handshake failed: is public_key that router's?",
    zmq.EVENT_DISCONNECTED: "it closed the connection",
}

log = logging.getLogger("odsbus.router")


def _new_socket(context: zmq.Context[Socket], kind: int, key: KeyPair) -> Socket:
    made = curve.new_socket(context, kind, key)
    made.linger, made.maxmsgsize = 100, 2 * PIECE_BYTES
    made.sndhwm = made.rcvhwm = _QUEUED_PIECES
    made.handshake_ivl = 5000
    return made


class _Pipe:
    """One link's messages, on a socket that it may share."""

    def __init__(self, router: Router, link: Link, target: Socket, envelope: list[bytes]) -> None:
        self.link = link
        self.received_goodbye = False
        self._router = router
        self._socket = target
        self._envelope = envelope
        self._unsent = _FIRST + link.take_piece()

    def receive(self, message: bytes, now: float) -> None:
        if message.startswith(_GOODBYE):
            self.received_goodbye = True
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
        self._authenticator = curve.ZapAuthenticator(context)
        self._socket = _new_socket(context, zmq.ROUTER, key)
        curve.listen(self._socket, address, _TCP_TIMEOUT_S)

    @property
    def sockets(self) -> list[Socket]:
        return [self._authenticator.socket, self._socket]

    def read(self, now: float) -> None:
        for address, key in self._authenticator.answer_requests(self.peers):
            text = "refused a router at %s: its public key %s is not on the list of peers"
            log.warning(text, address, key, extra={"topic": "peer.refused"})
        for frames in curve.receive_waiting(self._socket, _PIECES_AT_ONCE):
            route, message = frames[0].bytes, frames[-1].bytes
            key = curve.client_key(frames)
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
        for frames in curve.receive_waiting(data, _PIECES_AT_ONCE):
            self._pipe.receive(frames[-1].bytes, now)
        is_refused = self._pipe.received_goodbye
        while not link.fault and monitor.poll(0) and not data.poll(0):
            event = recv_monitor_message(monitor)["event"]
            link.fault, is_refused = _FAILURES.get(event), event in _REFUSALS
        if link.fault and link.router:  # The router logs the loss of a link that was up.
            self._hang_up(now + _REDIAL_S, "")
        elif link.fault:
            self._hang_up(now + (_REDIAL_AFTER_REFUSAL_S if is_refused else _REDIAL_S), link.fault)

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

    def _hang_up(self, redial_at: float, failure: str) -> None:
        self.close(failure)
        self._dial_at = redial_at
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
            self._hang_up(now + _REDIAL_S, f"its name cannot be looked up: {error}")
            return
        found = lookup.result()
        address = Address(*found[self._attempts % len(found)][4][:2])
        self._attempts += 1
        data = _new_socket(self._context, zmq.DEALER, self._key)
        curve.prepare_client(data, address, self._peer.public_key)
        curve.detect_dead_peer(data, _TCP_TIMEOUT_S)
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
