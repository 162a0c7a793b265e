"""The daemon's record of one client connection."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cython
from msgspec import UNSET

from odsbus._protocol import frames, kinds
from odsbus._protocol.messages.to_client import ObjectLost, RequestReply, ToClient
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.clients.access_check import AccessCheck
from odsbus.daemons.host.clients.access_rules import Credentials, Permission
from odsbus.daemons.host.clients.published_subjects import PublishedSubjects
from odsbus.daemons.host.clients.user_limits import User
from odsbus.daemons.host.settings import RESPONSIVE_SHARE

# How much DATA a client may send beyond what has been put on the bus.
WINDOW_BYTES = 256 * 1024
_MAX_UNREACHED_PINGS = 64


@dataclass(slots=True)
class StandbyRole:
    """A client's place in a standby group."""

    group: str
    pattern: bytes  # Of the group's objects.
    active_until: float = 0.0  # Zero while it stands by.
    # The member is known to be the only active one. Two that both merged would take objects from
    # each other.
    may_merge: bool = False
    is_successor: bool = False  # Some member was active before its present term.


class Connection:
    """One client's identity, lease, unprocessed input, channels and unwritten output."""

    def __init__(
        self, number: int, unwritten: dict["Connection", None], now: float, lease_s: float
    ) -> None:
        self.number = number
        self.name = ""  # Empty until its hello.
        self.credentials: Credentials | None = None
        self.user = User()
        self.access_check: AccessCheck | None = None
        self.is_proven = False  # The client knows its session's secret.
        self.restored_in_part = False
        self.publisher = b""
        self.session = self.pid = 0
        self.named = self.returning = self.restoring = self.welcomed = False
        self.has_lost_daemon = False  # The channels that it opens now have had a gap for that.
        self.framer = frames.Framer()
        self.unframed_bytes = 0
        self.heard_at: cython.double = now
        self.pinged_at = now
        self.well = True
        self.status: int = kinds.LIVE  # Of the objects that it owns, or will create.
        self._as_of = now
        self._pings: deque[tuple[int, float]] = deque()  # Offsets in its DATA, and their times.
        self.closed = self.has_sent_messages = False
        self.clock_offset = 0.0  # Add it to a time on the client's clock.
        # Where its DATA ends: -1 until its goodbye, and None if it will say none.
        self.final_end: int | None = None
        self.roles: dict[int, StandbyRole] = {}  # By channel.

        self.inbox: deque[tuple[bytes, float]] = deque()  # Records, and when they came.
        self.held_back = False  # The inbox is so late that the client's objects are out of date.
        # Offsets in its DATA: read from the socket, put in the stream, reported to the client as
        # such, and acknowledged by the other hosts.
        self.received = self.taken = self.taken_told = self.safe = 0
        self.published = 0  # Records.
        self.subjects = PublishedSubjects()  # Of its recent messages.
        self.permitted: set[bytes] = set()  # Subjects that have passed the access check.
        self.checkpoint: tuple[int, int] | None = None  # `taken`, and our stream's end with it.
        self.flushes: deque[tuple[int, int, int]] = deque()  # Request id, stream's end, `taken`.

        self.channels: dict[int, Any] = {}
        self.watches = 0  # How many of its channels are watches.
        self.report: dict[str, Any] = {}  # While it has watches: how old the objects can be.
        self.denied: dict[Any, str] = {}  # Listeners' channels that are to be refused, and why.
        self.backlog_bytes = 0
        self.unread: dict[int, float] | None = None  # By channel: its lag at the last ping.
        self.output: list[bytes] = []
        self.unsent_bytes = 0  # Output that the event loop has taken, and has yet to write.
        self._early: list[bytes] = []
        self._unwritten = unwritten
        self._responsive_s = lease_s * RESPONSIVE_SHARE

    def send(self, frame: bytes) -> None:
        if not self.closed:
            self.output.append(frame)
            self._unwritten[self] = None

    def send_events(self, frame: bytes) -> None:
        """Events wait for the welcome, since until then the client holds no lease."""
        if self.welcomed:
            self.send(frame)
        else:
            self._early.append(frame)

    def welcome(self, now: float, **terms: object) -> None:
        self.welcomed, self.heard_at, self._as_of = True, now, now
        terms = {"version": frames.VERSION, "clock": now, "window": WINDOW_BYTES} | terms
        self.tell("welcome", additions=frames.ADDITIONS, **terms, **self.report)
        while self._early:
            self.send(self._early.pop(0))

    def tell(self, op: str, **fields: object) -> None:
        self.send(frames.control(op, **fields))

    def send_message(self, message: ToClient) -> None:
        self.tell(**message.as_dict())

    def reply(self, number: int, value: object = UNSET) -> None:
        try:
            self.send_message(RequestReply(number, value))
        except ValueError:
            self.reply_error(number, "the answer is over 16 MB")

    def reply_error(self, number: int, error: str, code: str | None = None) -> None:
        self.send_message(RequestReply(number, error=error, code=code))

    def identity(self) -> dict[str, Any]:
        """The fields of an audit line. The user and the pid are the kernel's, not the client's."""
        pid = self.credentials.pid if self.credentials else None
        return {"client": self.name or "a client", "user": self.user.uid, "pid": pid}

    def refusal(self, required: Iterable[Permission]) -> str | None:
        """Why the access rules forbid that. Without rules, `required` is not read."""
        return self.access_check.refusal(required) if self.access_check else None

    def is_responsive(self, now: float) -> bool:
        return bool(now - self.heard_at < self._responsive_s)

    def is_healthy(self, now: float) -> bool:
        """Whether the client may be a servant, a listener or an active member."""
        return self.well and self.is_responsive(now)

    def roles_for(self, key: bytes) -> list[StandbyRole]:
        return [role for role in self.roles.values() if covers(role.pattern, key)]

    def is_active_in(self, group: str) -> bool:
        return any(role.group == group and role.active_until for role in self.roles.values())

    def tell_denied(self, key: bytes, epoch: int, reason: str) -> None:
        """Tell the client that it may no longer write this object, which is now stale."""
        self.send_message(ObjectLost(key, epoch, reason, superseded=True, denied=True))

    def ping(self, now: float) -> None:
        self.pinged_at, self.taken_told = now, self.taken
        self.tell("ping", clock=now, taken=self.taken, safe=self.safe, **self.report)

    def handle_ping(self, end: int, at: float) -> None:
        """All that the client did before the time `at` lies before the offset `end`."""
        self.as_of()
        if len(self._pings) == _MAX_UNREACHED_PINGS:
            self._pings.pop()
        self._pings.append((end, at))

    def as_of(self) -> float:
        """All that the client did before this time has been put in the host's stream."""
        while self._pings and self._pings[0][0] <= self.taken:
            self._as_of = self._pings.popleft()[1]
        return self._as_of
