"""The client's side of the local protocol, free of I/O.

    away --handle_connected--> greeting --welcome--> connected --handle_lost--> away

Channels are opened along with `hello` and data waits for `welcome`, which a starting daemon holds
back. So after a restart every subscriber is in place before any publisher's buffer arrives.
"""

import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from typing import Any

from odsbus._client.inbox import Inbox, WatchInbox
from odsbus._client.outbox import Outbox
from odsbus._client.owned import Owned
from odsbus._client.specs import Spec, max_age_s
from odsbus._codec import frames, kinds
from odsbus._codec.frames import control, field
from odsbus._codec.records import claim_context
from odsbus._errors import Closed, DecodeError, NoDaemon, Refused
from odsbus._subjects import create_subject

BUFFER_BYTES = 16 * 1024 * 1024 + 128 * 1024  # The largest message fits, with its headers.
_SEEDS_PER_FRAME = 500
_MAX_SUPERSEDED = 100_000
_NEVER = float("inf")


class Pending:
    """The outcome of a call that waits for the daemon."""

    __slots__ = ("done", "error", "value")

    def __init__(self, done: bool = False) -> None:
        self.done = done
        self.value: Any = None
        self.error: Exception | None = None

    def finish(self, value: object = None, error: Exception | None = None) -> None:
        self.done, self.value, self.error = True, value, error

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class ClientCore:
    """After any call, write `poll_output()`. Call `handle_tick` at least ten times a lease."""

    def __init__(
        self,
        name: str,
        clock: Callable[[], float],
        *,
        session: int,
        pid: int = 0,
        named: bool = False,
        watchdog_s: float | None = None,
        buffer_bytes: int = BUFFER_BYTES,
    ) -> None:
        self.name = name
        self.outbox = Outbox(buffer_bytes)
        self.controls: list[bytes] = []
        self.warnings: deque[str] = deque(maxlen=100)  # For the driver to log.
        self.closed: str | None = None
        self.farewell = ""  # Why the daemon last closed the connection.
        self.lease_s = 3.0
        self.has_been_welcomed = False
        self.clock = clock
        self._hello = {"version": frames.VERSION, "name": name, "session": session}
        self._hello |= {"pid": pid, "named": named}
        self._watchdog_s = watchdog_s or _NEVER
        self._alive_at = self._heard_at = clock()
        self._ping_at = _NEVER
        self._said_well = True
        self._clock_offset = self._pinged_at = 0.0  # The last ping's time is on the daemon's clock.
        self._framer: frames.Framer | None = None
        self._ids = itertools.count(1)
        self._inboxes: dict[Inbox, None] = {}
        self._channels: dict[int, Inbox] = {}
        self._late: dict[Any, float] = {}  # Watches that fell behind, and when they reopened.
        self._unsaved: list[Spec] = []
        self._requests: dict[int, Pending] = {}
        self._flushes: dict[int, tuple[Pending, bytes]] = {}
        self._owned: dict[bytes, Owned] = {}
        # Epoch and time of each object lost to another owner. A restarted daemon is told of these
        # too, or a watcher that missed the takeover would take them for deleted.
        self._superseded: OrderedDict[bytes, tuple[int, float]] = OrderedDict()
        self._creating: deque[tuple[Owned, Pending]] = deque()
        self._has_owned = self._loss_untold = self._in_doubt = False

    @property
    def connected(self) -> bool:
        return bool(self.outbox.connected)

    def check_open(self) -> None:
        if self.outbox.closed:
            raise Closed(self.closed or "the connection to the bus is closing")

    # What the application does.

    def alive(self) -> None:
        self._alive_at = self.clock()
        if not self._said_well:
            self._ping()

    def create(self, key: bytes, attributes: Mapping[str, Any]) -> tuple[Owned, Pending]:
        owned = Owned(self.outbox, key, attributes)
        if earlier := self._owned.get(key):
            earlier.ended = "was created again by this client"
        self._owned[key] = owned
        self._superseded.pop(key, None)
        self._has_owned = True
        pending = Pending(done=not self.connected)
        if self.connected:
            self._creating.append((owned, pending))
        return owned, pending

    def delete(self, owned: Owned) -> None:
        owned.delete()
        self._disown(owned)

    def purge(self, pattern: bytes) -> None:
        self.outbox.add(kinds.PURGE, b"", pattern.decode())

    def flush(self, taken_only: bool = False) -> Pending:
        pending, number = Pending(), next(self._ids)
        self._flushes[number] = (pending, kinds.TAKEN_ONLY if taken_only else b"")
        self.outbox.add(kinds.FLUSH, self._flushes[number][1], number)
        self._fail_flushes_in_doubt()
        return pending

    def abandon(self, pending: Pending) -> None:
        """Nobody waits for this flush any more."""
        self._flushes = {n: entry for n, entry in self._flushes.items() if entry[0] is not pending}

    def request(self, op: str, **fields: object) -> Pending:
        if not self.connected:
            raise NoDaemon("the daemon is away")
        pending, number = Pending(), next(self._ids)
        self._requests[number] = pending
        self.controls.append(control(op, id=number, **fields))
        return pending

    def open(self, spec: Spec) -> tuple[Any, Pending]:
        """The inbox for a subscription or watch. Wait for the other result before using it."""
        if spec["kind"] == "watch":
            inbox: Inbox = WatchInbox(self, spec, max_age_s(spec, self.lease_s))
        else:
            inbox = Inbox(self, spec)
        self._inboxes[inbox] = None
        pending = Pending(done=not self.connected)
        if self.connected:
            self._requests[self._send_open(inbox)] = pending
        else:
            inbox.handle_lost()
            if self._framer and not isinstance(inbox, WatchInbox):
                self._send_open(inbox)
        return inbox, pending

    def close_inbox(self, inbox: Inbox, unsave: bool = True) -> None:
        if inbox not in self._inboxes:
            return
        self._end_inbox(inbox, Closed("it is closed"))
        if self._framer:
            spec = inbox.spec if unsave else None
            self.controls.append(control("close", channel=inbox.channel, spec=spec))
        elif unsave and self._hello["named"] and inbox.spec not in self._unsaved:
            self._unsaved.append(inbox.spec)

    def close(self, reason: str = "the connection to the bus is closed") -> None:
        self.closed = reason
        self.outbox.closed = True
        for inbox in list(self._inboxes):
            self._end_inbox(inbox, Closed(reason))
        waiting = [*self._requests.values(), *(pending for _, pending in self._creating)]
        for pending in waiting + [pending for pending, _ in self._flushes.values()]:
            pending.finish(error=Closed(reason))

    def has_published(self) -> bool:
        return bool(self.outbox.used or self._has_owned)

    def leftovers(self) -> str | None:
        """What closing now would lose, in words."""
        unsent = self.outbox.unsent() - (len(self._flushes) if self.connected else 0)
        if unsent > 0:
            return f"{unsent} messages or changes that the daemon had not taken"
        if self._in_doubt:
            return "messages in flight when the daemon was lost"
        if self._has_owned and not self.connected:
            return "whatever its objects were set to since the daemon was lost"
        return "messages or changes that the daemon did not confirm" if self._flushes else None

    # What inboxes ask for.

    def credit(self, channel: int, records: int, size: int) -> None:
        self.controls.append(control("credit", channel=channel, records=records, size=size))

    def reopen(self, inbox: Inbox, late: bool) -> None:
        if late:
            self._late[inbox] = self.clock()
        if self._framer:
            self._send_open(inbox, late)

    # What the driver reports.

    def handle_connected(self) -> None:
        self._framer = frames.Framer()
        self.controls.append(
            control(
                "hello", **self._hello, returning=self.has_been_welcomed, restoring=self._has_owned
            )
        )
        self.controls += [control("close", channel=0, spec=spec) for spec in self._unsaved]
        self._unsaved.clear()
        for inbox in self._inboxes:
            if not (isinstance(inbox, WatchInbox) and inbox.broken):
                self._send_open(inbox)

    def handle_bytes(self, data: bytes) -> None:
        """Raises DecodeError if the connection is of no more use."""
        assert self._framer
        self._heard_at = self.clock()
        for kind, body in self._framer.feed(data):
            if kind == frames.EVENTS and len(body) >= frames.EVENTS_HEADER.size:
                channel, sent_at = frames.EVENTS_HEADER.unpack_from(body)
                if inbox := self._channels.get(channel):
                    inbox.handle_chunk(sent_at + self._clock_offset, body)
            elif kind == frames.CONTROL:
                self._handle_control(frames.read_control(body))

    def handle_tick(self) -> bool:
        """Returns false if the daemon's lease has run out. Read what has come before asking."""
        now = self.clock()
        if now >= self._ping_at or self._said_well != self._is_well(now):
            self._ping()
        # The lease runs from when the last ping was sent: one that lay in the socket while this
        # process was stopped proves nothing. A newer one may still be behind a backlog, though.
        expired = now - self._clock_offset - self._pinged_at >= self.lease_s - self.tick_s
        return not (self.connected and expired and now - self._heard_at >= self.lease_s / 10)

    def poll_overdue(self) -> bool:
        """Turn stale the late watches whose present does not come. Returns whether any did."""
        before, overdue = self.clock() - self.lease_s / 10, False
        for inbox in [inbox for inbox, at in self._late.items() if at < before]:
            del self._late[inbox]
            overdue |= inbox.give_up_waiting()
        return overdue

    @property
    def tick_s(self) -> float:
        return min(0.1, self.lease_s / 30, self._watchdog_s / 4)

    def handle_lost(self) -> None:
        self._framer = None
        self._ping_at = _NEVER
        self.controls.clear()
        if self.outbox.handle_lost():
            self._loss_untold = self._in_doubt = True
            self._fail_flushes_in_doubt()
        for number, pending in self._requests.items():
            lost = NoDaemon("the daemon was lost before it answered")
            pending.finish(error=None if number in self._channels else lost)
        for _, pending in self._creating:
            pending.finish()
        for inbox in self._channels.values():
            inbox.handle_lost()
        for table in (self._requests, self._creating, self._channels):
            table.clear()

    def poll_output(self) -> bytes:
        out = self.controls.copy()
        self.controls.clear()
        self.outbox.poll_frames(out)
        return b"".join(out)

    def _handle_control(self, fields: dict[str, Any]) -> None:
        op = fields["op"]
        if op == "ping":
            self._pinged_at = field(fields, "clock", float)
            self._clock_offset = min(self._clock_offset, self._heard_at - self._pinged_at)
            self.outbox.handle_progress(field(fields, "taken", int), field(fields, "safe", int))
        elif op == "reply":
            self._handle_reply(field(fields, "id", int), fields.get("value"), fields.get("error"))
        elif op == "owned" and self._creating:
            owned, pending = self._creating.popleft()
            if error := fields.get("error"):
                owned.ended = f"was refused: {error}"
                self._disown(owned)
            owned.epoch = fields.get("epoch", 0)
            pending.finish(error=Refused(error) if error else None)
        elif op in ("lost", "reclaimed"):
            self._handle_ownership(fields)
        elif op == "welcome":
            self._handle_welcome(fields)
        elif op == "goodbye":
            self.farewell = field(fields, "reason", str)
            raise DecodeError(self.farewell)

    def _handle_reply(self, number: int, value: object, error: str | None) -> None:
        refusal = Refused(error) if error else None
        pending = self._requests.pop(number, None)
        if number in self._flushes:
            pending, _ = self._flushes.pop(number)
        if pending:
            pending.finish(value, refusal)
        if refusal and (inbox := self._channels.get(number)):
            self._end_inbox(inbox, refusal)
            if not pending:  # Nobody waits for it, and a callback would just fall silent.
                self.warnings.append(f"the daemon did not reopen {inbox.spec['pattern']}: {error}")

    def _handle_ownership(self, fields: dict[str, Any]) -> None:
        owned = self._owned.get(field(fields, "key", bytes))
        if owned is None or owned.epoch != field(fields, "epoch", int):
            return  # It was created again since.
        if fields["op"] == "reclaimed":
            owned.epoch = field(fields, "new", int)
        else:
            owned.ended = field(fields, "reason", str)
            self._disown(owned)
            if fields.get("superseded"):
                self._superseded[owned.key] = (owned.epoch, self.clock())
                if len(self._superseded) > _MAX_SUPERSEDED:
                    self._superseded.popitem(last=False)

    def _handle_welcome(self, fields: dict[str, Any]) -> None:
        self.lease_s = field(fields, "lease", float)
        # Usually next to nothing, but a container can have a monotonic clock of its own.
        self._pinged_at = field(fields, "clock", float)
        self._clock_offset = self._heard_at - self._pinged_at
        self.has_been_welcomed = True
        buffered = self.outbox.handle_welcome(field(fields, "window", int))
        self._ping()
        if self._loss_untold:
            self.outbox.add(kinds.LOSS, b"", f"{self.name} lost its daemon with messages in flight")
            self._loss_untold = False
        for owned in self._owned.values():
            owned.restore()
            if not owned.epoch:
                self._creating.append((owned, Pending()))
        for key, (epoch, lost_at) in self._superseded.items():
            if self._heard_at - lost_at < field(fields, "remember", float):
                claim = claim_context(kinds.Claim(epoch, status=kinds.SUPERSEDED))
                self.outbox.add(kinds.STATE, create_subject(key), {}, claim)
        if self._has_owned:
            self.outbox.add(kinds.RESTORED, b"", None)
        self.outbox.requeue(buffered)
        for number, (_, subject) in self._flushes.items():
            self.outbox.add(kinds.FLUSH, subject, number)

    def _send_open(self, inbox: Inbox, late: bool = False) -> int:
        replaces, channel = inbox.channel, next(self._ids)
        self._channels.pop(replaces, None)
        self._channels[channel] = inbox
        inbox.channel = channel
        seeds = inbox.view.seeds() if isinstance(inbox, WatchInbox) else []
        options = {"seeded": bool(seeds), "late": late, "replaces": replaces}
        self.controls.append(control("open", channel=channel, spec=inbox.spec, **options))
        for start in range(0, len(seeds), _SEEDS_PER_FRAME):
            tags, claims = zip(*seeds[start : start + _SEEDS_PER_FRAME], strict=True)
            last = start + _SEEDS_PER_FRAME >= len(seeds)
            self.controls.append(
                control("seed", channel=channel, tags=tags, claims=b"".join(claims), last=last)
            )
        return channel

    def _end_inbox(self, inbox: Inbox, error: Exception) -> None:
        del self._inboxes[inbox]
        self._channels.pop(inbox.channel, None)
        inbox.end(error)

    def _disown(self, owned: Owned) -> None:
        if self._owned.get(owned.key) is owned:
            del self._owned[owned.key]

    def _is_well(self, now: float) -> bool:
        return now - self._alive_at < self._watchdog_s

    def _ping(self) -> None:
        if self.connected:
            now = self.clock()
            self._said_well = self._is_well(now)
            self._ping_at = now + self.lease_s / 6
            self.controls.append(control("ping", well=self._said_well))

    def _fail_flushes_in_doubt(self) -> None:
        strict = [number for number, (_, subject) in self._flushes.items() if not subject]
        if self._in_doubt and strict:
            self._in_doubt = False
            error = NoDaemon(
                "the daemon was lost with messages in flight: they may not have arrived"
            )
            for number in strict:
                self._flushes.pop(number)[0].finish(error=error)
