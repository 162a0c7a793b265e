"""The state of the connection that every part of the client's core needs."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from odsbus._bounded import BoundedDict
from odsbus._client.core.outbox import Outbox
from odsbus._errors import Closed, Refused
from odsbus._protocol.frames import control
from odsbus._protocol.messages.to_daemon import MAX_UNREAD_CHANNELS

BUFFER_BYTES = 16 * 1024 * 1024 + 128 * 1024  # The largest message fits, with its headers.
_REFUSALS_PER_PING = 50
_LEAST_LAG_S = 0.05
_MAX_CANCELLED_CALLS = 10_000


@dataclass(eq=False)
class DaemonConnection:
    """Who this client is, whether it is connected, and what it has yet to write.

    It lasts from `connect()` to `close()`, across restarts of the daemon.
    """

    name: str
    session: int
    clock: Callable[[], float]
    buffer_bytes: int = BUFFER_BYTES  # For messages, while the daemon is away.
    keeps_types: bool = False  # Values with an IDL type arrive as `IdlValue`.

    def __post_init__(self) -> None:
        self.outbox = Outbox(self.buffer_bytes, self._refuse)
        self.controls: list[bytes] = []  # Control frames, which are written before any data.
        self.clock_offset = 0.0  # Add it to a time on the daemon's clock to get the client's.
        # Requests, flushes, calls, commits and channels share one series of numbers.
        self.new_id = itertools.count(1).__next__
        # Runs an event's `ack()` or `confirm()`. A driver replaces it, to lock and to write.
        self.perform: Callable[..., None] = lambda action, *arguments: action(*arguments)
        self.new_lock: Callable[[], object] = (
            nullcontext  # A driver replaces it by a reentrant one.
        )
        self.warnings: deque[str] = deque(maxlen=100)  # For the driver to log.
        self.has_socket = False  # True from `hello` on, and so before `connected` is.
        self.closed: str | None = None  # The reason, once the connection is closed for good.
        self.refusals_since_ping = 0
        self.unread_inboxes: dict[Any, None] = {}  # Those that may have events waiting.
        self.has_additions = True  # False with a daemon of the first release.
        # The calls to its servants that were cancelled, by their caller's session and number.
        self.cancelled_calls = BoundedDict[tuple[int, int], None](_MAX_CANCELLED_CALLS)

    @property
    def connected(self) -> bool:
        """Whether the daemon has welcomed this client on the present socket."""
        return bool(self.outbox.connected)

    def check_not_closed(self) -> None:
        if self.outbox.closed:
            raise Closed(self.closed or "the connection to the bus is closing")

    def check_open(self) -> None:
        self.check_not_closed()
        if self.outbox.denied:
            raise Refused(self.outbox.denied)

    def require_additions(self, what: str) -> None:
        if not self.has_additions:
            raise Refused(f"this host's daemon is too old for {what}: upgrade it")

    def can_queue(self) -> bool | None:
        """A condition to wait on: there is no back-pressure, though the daemon may be away."""
        return True if self.closed or not self.outbox.full else None

    def has_room(self) -> bool | None:
        """A condition to wait on: a record would go to the daemon now, or raise Closed."""
        outbox = self.outbox
        return True if outbox.closed or (outbox.connected and not outbox.full) else None

    def lags(self) -> list[list[float]]:
        """The channels that are furthest behind, each with the age of its oldest unread event."""
        now, ages = self.clock(), []
        for inbox in list(self.unread_inboxes):
            if (age_s := now - inbox.poll_unread_since()) >= _LEAST_LAG_S and inbox.channel:
                ages.append((age_s, inbox.channel))
        return [[channel, age_s] for age_s, channel in heapq.nlargest(MAX_UNREAD_CHANNELS, ages)]

    def send_control(self, op: str, **fields: object) -> None:
        self.controls.append(control(op, **fields))

    def _refuse(self, subject: bytes) -> Refused:
        """The error for a subject that no rule permits. The daemon is told, to report it."""
        if self.connected and self.refusals_since_ping < _REFUSALS_PER_PING:
            self.refusals_since_ping += 1
            self.send_control("refused", subject=subject.decode())
        return Refused(f"no rule lets {self.name} publish on {subject.decode()}")
