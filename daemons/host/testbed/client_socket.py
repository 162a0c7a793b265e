"""The socket between one client and its daemon, which keeps the client from timing out."""

import contextlib
import fcntl
import select
import socket
import termios
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import frames
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.core import Host
from odsbus.daemons.host.io.socket_file import credentials_of

CLIENT_LEASE_S = 3600.0
_READ_BYTES = 1024 * 1024
_MAX_UNSENT_BYTES = 320 * 1024 * 1024  # As in the daemon's own event loop.


class ClientSocket:
    """Passes whole frames both ways, and can find out when the client has read them.

    The core learns of the connection only with its first frame, or a jump of the clock could use up
    the client's time to say hello.
    """

    def __init__(self, accepted: socket.socket, number: int, host: Host) -> None:
        accepted.setblocking(False)
        self.socket, self.number = accepted, number
        self.credentials = credentials_of(accepted)
        self.connection: Connection | None = None
        self.is_silent = False  # Its input is left unread, and nobody pings in its name.
        self.is_dismissed = False  # The daemon has gone or hung up, and the client has yet to.
        self.is_closed = False
        self.has_news = False  # More than pings and credits has passed, since this was reset.
        self.quiet_rounds = 0  # Of settling, since its last news.
        self._host = host
        self._framer = frames.Framer()
        self._unsent = bytearray()
        self._to_mark: int | None = None  # How much of `_unsent` lies before the mark.

    @property
    def name(self) -> str:
        return self.connection.name if self.connection else "a new client"

    @property
    def is_active_member(self) -> bool:
        roles = self.connection.roles.values() if self.connection else ()
        return not self.is_dismissed and any(role.active_until for role in roles)

    def wanted_events(self, may_write: bool) -> int:
        is_writing = may_write and self._unsent and self._to_mark != 0
        reading = select.POLLRDHUP if self.is_silent else select.POLLIN
        return reading | (select.POLLOUT if is_writing else 0)

    # From the client.

    def read(self, now: float) -> None:
        try:
            data = self.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self.close()
        elif not self.is_dismissed:
            server = self._host.server
            if self.connection is None:
                self.connection = server.handle_opened(self.number, now, self.credentials)
            try:
                for kind, body in self._framer.feed(data):
                    self._handle_frame(kind, body, now)
            except DecodeError as error:
                server.expel(self.connection, str(error))

    def _handle_frame(self, kind: int, body: bytes, now: float) -> None:
        fields = frames.read_control(body) if kind == frames.CONTROL else {}
        if fields.get("op") == "ping":  # Its times may be from before a jump of the clock.
            self._ping(fields.get("well"), now)
        else:
            self.has_news |= fields.get("op") != "credit"
            self._host.server.handle_bytes(self.number, frames.frame(kind, body), now)

    def renew_lease(self, now: float) -> None:
        if self.connection and self.connection.welcomed and not self.is_silent:
            self._ping(self.connection.well, now)

    def _ping(self, well: object, now: float) -> None:
        self._host.server.handle_bytes(self.number, frames.control("ping", well=well), now)

    # To the client.

    def queue(self, frame: bytes) -> None:
        is_control = frames.HEADER.unpack_from(frame)[1] == frames.CONTROL
        fields = frames.read_control(frame[frames.HEADER.size :]) if is_control else {}
        self.has_news |= fields.get("op") != "ping"
        if fields.get("op") == "welcome" or fields.get("active"):
            frame = frames.control(**_with_long_lease(fields))
        self._unsent += frame

    def write(self) -> None:
        if self._unsent and self._to_mark != 0:
            room = _READ_BYTES if self._to_mark is None else min(self._to_mark, _READ_BYTES)
            try:
                sent = self.socket.send(self._unsent[:room])
            except BlockingIOError:
                sent = 0
            except ConnectionError:  # The client has gone, but its last input may still wait.
                sent = min(room, len(self._unsent))
            del self._unsent[:sent]
            if self._to_mark is not None:
                self._to_mark -= sent
        if self.connection:
            self.connection.unsent_bytes = len(self._unsent)
        if len(self._unsent) > _MAX_UNSENT_BYTES:
            self.close()
        elif self.is_dismissed and not self._unsent:
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)

    def mark(self) -> None:
        """Hold back further output until the client has read all that is queued now."""
        self._to_mark = len(self._unsent)

    def is_behind_mark(self) -> bool:
        if self.is_closed or (self._to_mark == 0 and not self._has_unread_bytes()):
            self._to_mark = None
        return self._to_mark is not None

    def _has_unread_bytes(self) -> bool:
        """A Unix socket counts what it has sent as queued, until the other end has read it."""
        return any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)))

    def dismiss(self) -> None:
        self.is_dismissed, self.is_silent, self.has_news = True, False, True

    def close(self) -> None:
        self.is_closed = self.has_news = True
        self.socket.close()
        if not self.is_dismissed:
            self._host.server.handle_closed(self.number)


def _with_long_lease(fields: dict[str, Any]) -> dict[str, Any]:
    if "lease" in fields:
        fields["lease"] = CLIENT_LEASE_S
    for role in fields.get("active", ()):
        if role["until"]:
            role["until"] += CLIENT_LEASE_S
    return fields
