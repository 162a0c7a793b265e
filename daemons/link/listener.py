"""Accepts clients' connections, on one socket for each class of link."""

import json
import logging

import msgspec
import zmq

from odsbus.daemons._service import audit
from odsbus.daemons.link.sessions.session import ClientSession
from odsbus.daemons.link.sessions.table import SessionTable
from odsbus.transports.curve import sockets as curve
from odsbus.transports.curve.sockets import Socket
from odsbus.transports.datalink import packets
from odsbus.transports.datalink.connection import LinkConnection
from odsbus.transports.datalink.packets import LinkFault
from odsbus.transports.datalink.sockets import new_socket

_AT_ONCE = 256
_DEAD_S = 120

_log = logging.getLogger("odsbus.link")

Route = tuple[str, bytes]  # A class of link, and ZeroMQ's name for a connection there.


class ClientListener:
    """Authenticates clients, and moves packets between the sockets and the sessions' channels.

    In each turn of the loop call `read` and `collect`, commit the store, and then call `send`.
    """

    def __init__(self, sessions: SessionTable) -> None:
        self._sessions, self._context = sessions, sessions.context
        self._zmq: zmq.Context[Socket] = zmq.Context()
        self._authenticator = curve.ZapAuthenticator(self._zmq)
        self._sockets: dict[str, Socket] = {}
        self._connections: dict[Route, tuple[ClientSession, LinkConnection]] = {}
        self._outgoing: list[tuple[Route, bytes]] = []
        self.apply_settings()
        for name, link in self._context.settings.links.items():
            self._sockets[name] = new_socket(self._zmq, zmq.ROUTER, self._context.settings.key)
            try:
                curve.listen(self._sockets[name], link.listen, _DEAD_S)
            except OSError:
                self.close()
                raise

    @property
    def sockets(self) -> list[Socket]:
        return [self._authenticator.socket, *self._sockets.values()]

    def apply_settings(self) -> None:
        self._clients = {one.public_key: one for one in self._context.settings.clients.values()}

    def close(self) -> None:
        self._zmq.destroy(0)

    def read(self, now: float) -> None:
        for address, key in self._authenticator.answer_requests(self._clients):
            audit.log_refusal(
                "refused a client at %s: its public key %s is not listed", address, key
            )
        for link, socket in self._sockets.items():
            for routing_id, key, packet in curve.receive_from_clients(socket, _AT_ONCE):
                self._handle((link, routing_id), key, packet, now)

    def collect(self, now: float, wall: float) -> None:
        routes = {connection: route for route, (_, connection) in self._connections.items()}
        for session in self._sessions.by_name.values():
            for connection, packet in session.channel.poll(now, wall, session.lags):
                self._outgoing.append((routes[connection], packet))
            session.compliance.save()
        for route, (session, connection) in list(self._connections.items()):
            if not session.channel.has(connection):
                self._drop(route, "it has given this link up")

    def send(self) -> None:
        """Sends what `collect` gathered. Call it only after the store's commit."""
        outgoing, self._outgoing, failed = self._outgoing, [], set()
        for route, packet in outgoing:
            try:
                if route not in failed:
                    self._sockets[route[0]].send_multipart([route[1], packet], zmq.NOBLOCK)
            except zmq.ZMQError:
                failed.add(route)
                self._drop(route, "")

    def _handle(self, route: Route, key: str, packet: bytes, now: float) -> None:
        session, connection = self._connections.get(route, (None, None))
        # A client can choose its routing id, so check that the connection belongs to its key.
        if session and session.client.public_key != key:
            return
        kind = packet[:1]
        try:
            if kind == packets.GOODBYE:
                self._drop(route, "")
            elif kind == packets.HELLO and not session and key in self._clients:
                self._welcome(route, key, packet, now)
            elif (
                kind == packets.DATA and session and connection and session.channel.has(connection)
            ):
                session.channel.handle_packet(connection, packet, now)
            else:
                raise LinkFault("it has given this link up")
        except LinkFault as error:
            self._drop(route, str(error))

    def _welcome(self, route: Route, key: str, packet: bytes, now: float) -> None:
        try:
            hello = msgspec.json.decode(packet[1:], type=packets.Hello)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise LinkFault("the hello cannot be read") from None
        if hello.version < packets.VERSION:
            raise LinkFault(f"it speaks version {packets.VERSION} of the protocol")
        session = self._sessions.open(self._clients[key], hello)
        lease_s = self._context.settings.lease_s
        self._connections[route] = session, session.channel.attach(route[0], lease_s, now)
        welcome = {
            "version": packets.VERSION,
            "link": route[0],
            "run": session.incarnation,
            "epoch": session.saved["epoch"],
            "lease_s": lease_s,
            "signer": self._context.signer.public,
        } | {name: getattr(session.terms, name) for name in packets.WELCOME_TERMS}
        self._outgoing.append((route, packets.WELCOME + json.dumps(welcome).encode()))
        _log.info("%s is connected by %s", session.client.name, route[0])

    def _drop(self, route: Route, goodbye: str) -> None:
        if route in self._connections:
            session, connection = self._connections.pop(route)
            session.channel.detach(connection)
            cause = goodbye and f": {goodbye}"
            _log.info("%s is no longer connected by %s%s", session.client.name, route[0], cause)
        if goodbye:
            self._outgoing.append((route, packets.GOODBYE + goodbye.encode()))
