"""The part of the client's core that every frame passes through."""

from typing import Any

import cython
from cython.cimports.odsbus._client.core.outbox import Outbox
from cython.cimports.odsbus._protocol.frames import Framer, read_events_header

from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.lease import ClientLease
from odsbus._protocol import frames
from odsbus._protocol.records import Cursor

_EVENTS = cython.declare(cython.int, frames.EVENTS)


@cython.cclass
class FrameDispatcher:
    """The compiled base of `ClientCore`: sorts incoming frames, and collects outgoing ones."""

    outbox = cython.declare(Outbox, visibility="readonly")
    controls = cython.declare(list, visibility="readonly")
    clock = cython.declare(object, visibility="readonly")
    _framer = cython.declare(Framer, visibility="public")  # None without a socket.
    _heard_at = cython.declare(cython.double, visibility="readonly")
    _lease: Any
    _inboxes_by_channel: dict[int, Any]

    def __init__(
        self, connection: DaemonConnection, lease: ClientLease, inboxes_by_channel: dict[int, Any]
    ) -> None:
        self.outbox = connection.outbox
        self.controls = connection.controls
        self.clock = connection.clock
        self._lease = lease
        self._inboxes_by_channel = inboxes_by_channel
        self._heard_at = self.clock()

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
                    inbox.handle_chunk(sent_at + self._lease.clock_offset, body)
                elif channel == frames.REPLIES_CHANNEL:
                    self._handle_replies(Cursor(body, frames.EVENTS_HEADER.size))
            elif kind == frames.CONTROL:
                self._handle_control(body)

    def poll_output(self) -> bytes:
        out = self.controls[:]
        del self.controls[: len(out)]
        self.outbox.poll_frames(out)
        return b"".join(out)

    def _handle_replies(self, replies: Cursor) -> None:
        raise NotImplementedError

    def _handle_control(self, body: bytes) -> None:
        raise NotImplementedError
