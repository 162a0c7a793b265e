"""Carries links over ZeroMQ: `LinkListener` accepts them, and `PeerDialer` opens them.

A link is exactly one TCP connection. When that breaks, the link ends and a new one is opened.
"""

import contextlib
import logging
import socket
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import zmq

from odsbus.daemons.router.core import Router
from odsbus.daemons.router.link import PIECE_BYTES, Link, PeerRouter
from odsbus.transports.curve import sockets as curve
from odsbus.transports.curve.addresses import Address
from odsbus.transports.curve.keys import KeyPair
from odsbus.transports.curve.sockets import Socket

# The first byte of each message. In a goodbye, the reason follows.
_FIRST, _NEXT, _GOODBYE = b"\0", b"\1", b"\2"
_QUEUED_PIECES = 256
_PIECES_AT_ONCE = 128
_LINKS_PER_PEER = 4
_REDIAL_S, _REDIAL_AFTER_REFUSAL_S = 0.25, 1.0
_TCP_TIMEOUT_S = 20
_LINGER_MS = 100
_REFUSALS: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "this router's public key is not on its list of peers",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the handshake failed: is public_key that router's?",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the handshake failed: is public_key that router's?",
}
_FAILURES = _REFUSALS | {
    zmq.EVENT_CLOSED: "nothing listens there, or there is no route to it",
    zmq.EVENT_DISCONNECTED: "it closed the connection",
}

log = logging.getLogger("odsbus.router")


def _new_socket(context: zmq.Context[Socket], kind: int, key: KeyPair) -> Socket:
    made = curve.new_socket(context, kind, key)
    made.linger, made.maxmsgsize = _LINGER_MS, 2 * PIECE_BYTES
    made.sndhwm = made.rcvhwm = _QUEUED_PIECES
    made.handshake_ivl = 5000
    return made


class _LinkTransport:
    """Sends and receives one link's pieces. Accepted links share a socket."""

    def __init__(self, router: Router, link: Link, target: Socket, envelope: list[bytes]) -> None:
        self.link, self._router, self._socket, self._envelope = link, router, target, envelope
        self.received_goodbye = False
        self._unsent = _FIRST + link.take_piece()

    def receive(self, message: bytes, now: float) -> None:
        if message.startswith(_GOODBYE):
            self.received_goodbye = True
            self.link.fault = f"it hung up: {message[1:300].decode(errors='replace')}"
        else:
            self._router.handle_piece(self.link, message[1:], now)

    def send(self) -> bool:
        """Sends as much as the socket takes. Returns whether anything is left."""
        try:
            while self._unsent or self.link.queued_bytes:
                self._unsent = self._unsent or _NEXT + self.link.take_piece()
                self._socket.send_multipart([*self._envelope, self._unsent], zmq.NOBLOCK)
                self._unsent = b""
        except zmq.Again:
            return True
        except zmq.ZMQError:
            self.link.fail(_FAILURES[zmq.EVENT_DISCONNECTED])
        return False

    def say_goodbye(self) -> None:
        _say_goodbye(self._socket, self._envelope, self.link.fault or "")


def _say_goodbye(target: Socket, envelope: list[bytes], reason: str) -> None:
    with contextlib.suppress(zmq.ZMQError):
        target.send_multipart([*envelope, _GOODBYE + reason.encode()[:300]], zmq.NOBLOCK)


class LinkListener:
    """Accepts links from the routers in `peers`, on one socket."""

    def __init__(
        self, context: zmq.Context[Socket], router: Router, key: KeyPair, address: Address
    ) -> None:
        self.peers: dict[str, PeerRouter] = {}
        self._router = router
        self._transports: dict[bytes, _LinkTransport] = {}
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
        for route, key, message in curve.receive_from_clients(self._socket, _PIECES_AT_ONCE):
            if route not in self._transports and message.startswith(_FIRST) and key in self.peers:
                self._accept(route, self.peers[key], now)
            transport = self._transports.get(route)
            # A peer can choose its routing id, so check that the link belongs to its key.
            if transport and transport.link.peer.public_key == key:
                transport.receive(message, now)
            elif not (transport or message.startswith(_GOODBYE)):
                _say_goodbye(self._socket, [route], "it had given this link up")

    def write(self) -> bool:
        for route in [route for route, one in self._transports.items() if one.link.fault]:
            transport = self._transports.pop(route)
            transport.say_goodbye()
            if not transport.link.router:  # The router logs the loss of a link that was up.
                text, extra = "no link from %s: %s", {"topic": "link.failed"}
                log.warning(text, transport.link.peer.site, transport.link.fault, extra=extra)
        return sum(transport.send() for transport in self._transports.values()) > 0

    def _accept(self, route: bytes, peer: PeerRouter, now: float) -> None:
        others = [one.link for one in self._transports.values() if one.link.peer == peer]
        for link in others[: 1 - _LINKS_PER_PEER]:
            link.fault = "newer links have its key"
        link = self._router.add_link(peer, now)
        self._transports[route] = _LinkTransport(self._router, link, self._socket, [route])


@dataclass(eq=False)
class PeerDialer:
    """Opens a link to one peer, and opens another whenever that one ends."""

    _context: zmq.Context[Socket]
    _router: Router
    _key: KeyPair
    _peer: PeerRouter
    _tcp: curve.ClientConnection | None = None  # While there is a link, as is `_transport`.
    _transport: _LinkTransport | None = None
    _lookup: Future[list[Any]] | None = None
    _dial_at: float = 0
    _attempts: int = 0
    _last_logged: str = ""

    @property
    def sockets(self) -> list[Socket]:
        return [self._tcp.socket, self._tcp.monitor] if self._tcp else []

    def read(self, now: float) -> None:
        if not (self._tcp and self._transport):
            self._dial(now)
            return
        for message in self._tcp.receive(_PIECES_AT_ONCE):
            self._transport.receive(message, now)
        link, is_refused = self._transport.link, self._transport.received_goodbye
        while not link.fault and not self._tcp.socket.poll(0) and (event := self._tcp.poll_event()):
            link.fault, is_refused = _FAILURES.get(event), event in _REFUSALS
        if link.fault and link.router:  # The router logs the loss of a link that was up.
            self._hang_up(now + _REDIAL_S, "")
        elif link.fault:
            self._hang_up(now + (_REDIAL_AFTER_REFUSAL_S if is_refused else _REDIAL_S), link.fault)

    def write(self) -> bool:
        return bool(self._transport and not self._transport.link.fault and self._transport.send())

    def close(self, why: str) -> None:
        if self._tcp and self._transport:
            self._transport.link.fail(why)
            self._transport.say_goodbye()
            self._tcp.close(_LINGER_MS)
        self._tcp = self._transport = None

    def _hang_up(self, redial_at: float, failure: str) -> None:
        self.close(failure)
        self._dial_at = redial_at
        if failure and failure != self._last_logged:
            site, address = self._peer.site, self._peer.connect
            extra = {"topic": "link.failed", "fields": {"site": site}}
            log.warning("no link to %s at %s: %s", site, address, failure, extra=extra)
        self._last_logged = failure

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
        curve.detect_dead_peer(data, _TCP_TIMEOUT_S)
        self._tcp = curve.ClientConnection(data, self._peer.public_key, sum(_FAILURES))
        self._tcp.connect(address)
        link = self._router.add_link(self._peer, now)
        self._transport = _LinkTransport(self._router, link, data, [])


def _look_up(address: Address) -> Future[list[Any]]:
    """Resolves a name on its own thread. ZeroMQ would block the thread that serves all links."""
    answer: Future[list[Any]] = Future()

    def ask() -> None:
        try:
            answer.set_result(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            answer.set_exception(error)

    threading.Thread(target=ask, name="lookup", daemon=True).start()
    return answer
