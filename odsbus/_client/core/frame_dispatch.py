"""What every client of the local protocol does: it says hello, and then sorts frames."""

from typing import Any

import cython
from cython.cimports.odsbus._client.core.outbox import Outbox
from cython.cimports.odsbus._protocol.frames import Framer, read_events_header

from odsbus._client.core.connection import DaemonConnection
from odsbus._protocol import frames

WELCOME_S = 5.0  # How long a daemon may take to answer `hello`.
_EVENTS = cython.declare(cython.int, frames.EVENTS)


@cython.cclass
class FrameDispatcher:
    """The base of `ClientCore` and `RelayCore`: sorts incoming frames, and collects the output."""

    outbox = cython.declare(Outbox, visibility="readonly")
    controls = cython.declare(list, visibility="readonly")
    clock = cython.declare(object, visibility="readonly")
    _heard_at = cython.declare(cython.double, visibility="readonly")
    _framer: Framer | None  # None without a socket.
    _connection: Any
    _inboxes_by_channel: dict[int, Any]

    def __init__(self, connection: DaemonConnection, inboxes_by_channel: dict[int, Any]) -> None:
        self.outbox = connection.outbox
        self.controls = connection.controls
        self.clock = connection.clock
        self._connection = connection
        self._inboxes_by_channel = inboxes_by_channel

    @property
    def connected(self) -> bool:
        return bool(self.outbox.connected)

    def _say_hello(self, **fields: object) -> None:
        connection = self._connection
        self._framer, self._heard_at, connection.has_socket = Framer(), self.clock(), True
        identity = {"name": connection.name, "session": connection.session}
        connection.send_control("hello", version=frames.VERSION, **identity, **fields)

    def handle_lost(self) -> None:
        self._framer, self._connection.has_socket = None, False
        self.controls.clear()

    def handle_bytes(self, data: bytes) -> None:
        """Raises DecodeError if the connection is of no more use."""
        assert self._framer is not None
        self._heard_at = self.clock()
        kind: cython.int
        sent_at: cython.double = 0
        for kind, body in self._framer.feed(data):
            if kind == _EVENTS:
                channel = read_events_header(body, cython.address(sent_at))
                if (inbox := self._inboxes_by_channel.get(channel)) is not None:
                    inbox.handle_chunk(sent_at + self._connection.clock_offset, body)
                else:
                    self._handle_events(channel, body)
            elif kind == frames.CONTROL:
                self._handle_control(body)

    def poll_output(self) -> bytes:
        out = self.controls[:]
        del self.controls[: len(out)]
        self.outbox.poll_frames(out)
        return b"".join(out)

    def _handle_events(self, channel: int, body: bytes) -> None:
        """A frame on a channel that has no inbox."""
        raise NotImplementedError

    def _handle_control(self, body: bytes) -> None:
        raise NotImplementedError
