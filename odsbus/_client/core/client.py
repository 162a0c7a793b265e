"""The client's side of the local protocol, free of I/O.

    away --handle_connected--> greeting --welcome--> connected --handle_lost--> away

Channels are opened along with `hello` and data waits for `welcome`, which a starting daemon holds
back. So after a restart every subscriber is in place before any publisher's buffer arrives.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from odsbus._client.core.calls.caller import Caller
from odsbus._client.core.calls.servant_inbox import ServantInbox
from odsbus._client.core.certified.commits import Commits, PendingAcks
from odsbus._client.core.certified.durable_inbox import DurableInbox
from odsbus._client.core.frame_dispatch import FrameDispatcher
from odsbus._client.core.inbox import Inbox, WatchInbox
from odsbus._client.core.objects.freshness import FreshnessReport, read_report
from odsbus._client.core.objects.ownership import Ownership
from odsbus._client.core.objects.view import RememberedObjects
from odsbus._client.core.outbox import Outbox
from odsbus._client.core.pending import Pending
from odsbus._errors import (
    Closed,
    DecodeError,
    LedgerFull,
    NoDaemon,
    NoListener,
    NoServant,
    Refused,
    Timeout,
)
from odsbus._protocol import frames, kinds
from odsbus._protocol.frames import control, field, list_field
from odsbus._protocol.records import Cursor
from odsbus._protocol.specs import Spec, is_resumable, makes_offer, max_age_s
from odsbus._protocol.subjects import create_subject

BUFFER_BYTES = 16 * 1024 * 1024 + 128 * 1024  # The largest message fits, with its headers.
_SEEDS_PER_FRAME = 500
_REFUSALS_PER_PING = 50
_CLOCK_SLACK_S = 0.05  # The daemon reads its clock once for each step.
_MIN_LEASE_S = 0.1  # The least that a daemon can be set to.
_AWAKE_SHARE = 0.8  # Of the lease. Soon after, the daemon lets others have this client's names.
_ERRORS = {
    "full": LedgerFull,
    "no_listener": NoListener,
    "no_servant": NoServant,
    "timeout": Timeout,
}
_NEVER = float("inf")
_KEPT_REPORTS = 32  # More than come in a lease.


class _Closing(NamedTuple):
    channel: int
    spec: Spec | None
    pending: Pending


class ClientCore(FrameDispatcher):
    """After any call, write `poll_output()`. Call `handle_tick` at least ten times a lease."""

    def __init__(
        self,
        name: str,
        clock: Callable[[], float],
        *,
        session: int,
        secret: bytes = b"",
        pid: int = 0,
        named: bool = False,
        watchdog_s: float | None = None,
        buffer_bytes: int = BUFFER_BYTES,
        keeps_types: bool = False,
    ) -> None:
        super().__init__(Outbox(buffer_bytes, self._refuse), clock)
        self.name = name
        self.session = session
        self.keeps_types = keeps_types
        self.ownership = Ownership(self.outbox, clock, session)
        self.calls = Caller(self)
        self.commits = Commits(self)
        self.acks = PendingAcks(self)
        # How an event's `ack` and `confirm` reach this core. A driver puts its locking here.
        self.perform: Callable[..., None] = lambda action, *arguments: action(*arguments)
        self.warnings: deque[str] = deque(maxlen=100)  # For the driver to log.
        self.closed: str | None = None
        self.farewell = ""  # Why the daemon last closed the connection.
        self.lease_s = 3.0
        self.has_been_welcomed = False
        self._hello = {"version": frames.VERSION, "name": name, "session": session}
        self._hello |= {"pid": pid, "named": named, "secret": secret, "says_bye": True}
        self._watchdog_s = watchdog_s or _NEVER
        self._alive_at = clock()
        self._has_crashed = False
        self._ping_at = _NEVER
        self.said_well = True
        self.report = FreshnessReport(
            -_NEVER, -_NEVER, {}, self.lease_s, 0.0
        )  # The daemon's latest.
        self._reports: deque[FreshnessReport] = deque(maxlen=_KEPT_REPORTS)
        self._held: list[WatchInbox] = []  # Watches for which the daemon holds events back.
        self._overdue: dict[int, int] = {}
        self._has_recovered = False  # A report has come after the one before it had run out.
        self.new_id = itertools.count(1).__next__
        self.inboxes: dict[Inbox, None] = {}
        self._late: dict[Any, float] = {}  # Watches that fell behind, and when they reopened.
        self._unsaved: list[Spec] = []
        self._requests: dict[int, Pending] = {}
        self._flushes: dict[int, tuple[Pending, bytes]] = {}
        self._opening: dict[Inbox, Pending] = {}  # Listeners, whose opening outlasts a daemon.
        # Offers to withdraw, by the servant whose call or the flush whose reply they wait for.
        self._closing: dict[Inbox | int, _Closing] = {}
        self._loss_untold = self._in_doubt = False
        self._spoke_at = self._hello_at = _NEVER
        self._dropped: Refused | None = None  # For the next flush to raise.
        self._refusals_told = 0  # Since the last ping.

    @property
    def connected(self) -> bool:
        return bool(self.outbox.connected)

    def check_open(self) -> None:
        self._check_not_closed()
        if self.outbox.denied:
            raise Refused(self.outbox.denied)

    def has_room(self) -> bool | None:
        """Whether a record would go to the daemon now, or else raise Closed."""
        outbox = self.outbox
        return True if outbox.closed or (outbox.connected and not outbox.full) else None

    # What the application does.

    def alive(self) -> None:
        self._check_not_closed()
        self._alive_at = self.clock()
        if not self.said_well:
            self._ping()

    def give_up(self) -> None:
        """The application has crashed. From now on it counts as one whose watchdog has expired."""
        self._has_crashed = True
        self._ping()

    def purge(self, pattern: bytes) -> None:
        self.outbox.check_permitted(create_subject(pattern))
        self.outbox.add(kinds.PURGE, b"", pattern.decode())

    def flush(self, taken_only: bool = False) -> Pending:
        pending, number = Pending(), self.new_id()
        self._flushes[number] = (pending, kinds.TAKEN_ONLY if taken_only else b"")
        self.outbox.add(kinds.FLUSH, self._flushes[number][1], number)
        self._fail_flushes_in_doubt()
        if self._dropped and self._fail_flushes(self._dropped):
            self._dropped = None
        return pending

    def abandon(self, pending: Pending) -> None:
        """Nobody waits for this flush or request any more."""
        if pending.done:
            return
        self._requests = {n: one for n, one in self._requests.items() if one is not pending}
        self._flushes = {n: entry for n, entry in self._flushes.items() if entry[0] is not pending}

    def request(self, op: str, **fields: object) -> Pending:
        if not self.connected:
            raise NoDaemon("the daemon is away")
        pending, number = Pending(), self.new_id()
        self._requests[number] = pending
        self.controls.append(control(op, id=number, **fields))
        return pending

    def open(self, spec: Spec, remembered: RememberedObjects | None = None) -> tuple[Any, Pending]:
        """The inbox for a registration. Wait for the other result before using it."""
        inbox = self._new_inbox(spec)
        if remembered and isinstance(inbox, WatchInbox):
            inbox.view.remember(remembered)
        self.inboxes[inbox] = None
        pending = Pending(done=not self.connected and "durable" not in spec)
        if not self.connected:
            inbox.handle_lost()
        if self.connected or (self._framer and not isinstance(inbox, WatchInbox)):
            self._send_open(inbox)
        if "durable" in spec:
            self._opening[inbox] = pending
        elif self.connected:
            self._requests[inbox.channel] = pending
        return inbox, pending

    def close_inbox(self, inbox: Inbox, unsave: bool = True) -> Pending:
        """The result is done once the other hosts know, if they need to."""
        if inbox not in self.inboxes:
            inbox.end(inbox.ended or Closed("it is closed"))
            return Pending(done=True)
        self._end_inbox(inbox, Closed("it is closed"))
        spec = inbox.spec if unsave and is_resumable(inbox.spec) else None
        closing = _Closing(inbox.channel, spec, Pending())
        if not self._framer:
            if spec and self._hello["named"] and spec not in self._unsaved:
                self._unsaved.append(spec)
        elif not (self.connected and makes_offer(inbox.spec)):
            self.controls.append(control("close", channel=inbox.channel, spec=spec))
        elif isinstance(inbox, ServantInbox) and inbox.running:
            self._closing[inbox] = closing
            return closing.pending
        else:
            self._close_in_turn(closing)
            return closing.pending
        return Pending(done=True)

    def close(self, reason: str = "the connection to the bus is closed") -> None:
        self.closed = reason
        self.outbox.closed = True
        self.ownership.stop_waiting(Closed(reason))
        self.calls.fail(Closed, reason)
        waiting = [*self._requests.values(), *(pending for pending, _ in self._flushes.values())]
        for pending in waiting + [one for _, one in self.commits.open.values() if not one.done]:
            pending.finish(error=Closed(reason))
        for inbox in list(self.inboxes):
            self._end_inbox(inbox, Closed(reason))

    def say_goodbye(self) -> None:
        """Unless the daemon gets this, and all before it, subscribers are told of a gap."""
        if self.connected:
            self.controls.append(control("bye", end=self.outbox.end))

    def has_passed(self, time: float) -> bool:
        """A time on the daemon's clock."""
        return bool(self.clock() - self._clock_offset >= time)

    def is_well(self) -> bool:
        return self._is_well(self.clock())

    def has_published(self) -> bool:
        if self.connected:
            return bool(self.outbox.used)
        return bool(self.outbox.unsent() or self.ownership.has_owned or self._loss_untold)

    def leftovers(self) -> str | None:
        """What closing now would lose, in words."""
        unsent = self.outbox.unsent() - (len(self._flushes) + len(self._closing)) * self.connected
        if unsent > 0:
            return f"{unsent} messages or changes that the daemon had not taken"
        if self.acks.settled < self.acks.given:
            return "acknowledgements, whose messages may then come again"
        if self._in_doubt:
            return "messages in flight when the daemon was lost"
        if self.ownership.has_owned and not self.connected:
            return "whatever its objects were set to since the daemon was lost"
        unconfirmed = self._flushes and self.connected
        return "messages or changes that the daemon did not confirm" if unconfirmed else None

    # What inboxes ask for.

    def credit(self, channel: int, records: int, size: int) -> None:
        self.controls.append(control("credit", channel=channel, records=records, size=size))

    def reopen(self, inbox: Inbox, late: bool) -> None:
        if late:
            self._late[inbox] = self.clock()
        if self._framer:
            self._send_open(inbox, late)

    def check_awake(self) -> None:
        """After this process was stopped, a listener's unread messages may be another's."""
        if self.clock() - self._spoke_at > self.lease_s * _AWAKE_SHARE:
            self._ping()

    def renew(self, inbox: Inbox) -> None:
        """Drop what a listener has not read, and have the daemon feed it from the start."""
        channel = inbox.channel
        inbox.handle_lost()
        inbox.channel = channel
        self.reopen(inbox, late=False)

    def handle_call_finished(self, inbox: Inbox) -> None:
        if closing := self._closing.pop(inbox, None):
            self._close_in_turn(closing)

    # What the driver reports.

    def handle_connected(self) -> None:
        self._framer, self._hello_at = frames.Framer(), self.clock()
        self.controls.append(
            control(
                "hello",
                **self._hello,
                returning=self.has_been_welcomed,
                restoring=self.ownership.has_owned,
            )
        )
        self.controls.extend(control("close", channel=0, spec=spec) for spec in self._unsaved)
        self._unsaved.clear()
        for inbox in self.inboxes:
            if not (isinstance(inbox, WatchInbox) and inbox.broken):
                self._send_open(inbox)

    def handle_tick(self) -> bool:
        """Returns false if the daemon's lease has run out. Read what has come before asking."""
        now = self.clock()
        if now >= self._ping_at or self.said_well != self._is_well(now):
            self._ping()
        self.calls.handle_tick(now)
        for membership in self.ownership.memberships:
            membership.handle_tick()
        # The lease runs from the time in the last report: one that lay in the socket while this
        # process was stopped proves nothing. A newer one may still be behind a backlog, though.
        expired = now >= self.report.due_at
        return not (self.connected and expired and now - self._heard_at >= self.lease_s / 10)

    def poll_overdue(self) -> bool:
        """Give the watches the events that the clock calls for. Returns whether any has some."""
        now, has_events = self.clock(), any(one.has_input() for one in self.ownership.memberships)
        for inbox in [inbox for inbox, at in self._late.items() if at < now - self.lease_s / 10]:
            del self._late[inbox]
            has_events |= inbox.give_up_waiting()
        if now < self.report.due_at:
            overdue = self.report.overdue(now, self._overdue)
            if overdue.keys() != self._overdue.keys() or self._has_recovered:
                self._overdue, self._has_recovered = overdue, False
                for inbox in list(self.inboxes):
                    has_events |= isinstance(inbox, WatchInbox) and inbox.handle_clock()
        return has_events

    @property
    def tick_s(self) -> float:
        return min(0.1, self.lease_s / 30, self._watchdog_s / 4)

    def handle_lost(self) -> None:
        was_welcomed, self._framer = self.connected, None
        self._ping_at = self._spoke_at = _NEVER
        self.controls.clear()
        # The ledger has what was committed just now, but plain subscribers may never get it.
        commits = self.commits
        self._loss_untold |= bool(commits.open) or self.clock() - commits.last_at < self.lease_s
        self.acks.handle_lost()
        self.calls.fail(NoDaemon, "the daemon was lost before the answer came: it may have run")
        if self.outbox.handle_lost():
            self._loss_untold = self._in_doubt = True
            self._fail_flushes_in_doubt()
        for number, pending in self._requests.items():
            lost = NoDaemon("the daemon was lost before it answered")
            pending.finish(error=None if number in self._channels else lost)
        self.ownership.stop_waiting()
        for closing in self._closing.values():
            closing.pending.finish()
        for inbox in self._channels.values():
            if was_welcomed:
                inbox.handle_lost()
            inbox.channel = 0  # Else it has its gap already: a dying daemon can still be reached.
        for table in (self._requests, self._closing, self._channels):
            table.clear()

    def _handle_replies(self, replies: Cursor) -> None:
        self.calls.handle_replies(replies)

    def _handle_control(self, fields: dict[str, Any]) -> None:
        op = fields["op"]
        if op == "ping":
            offset = self._heard_at - field(fields, "clock", float)
            self._clock_offset = min(self._clock_offset, offset)
            self._handle_report(fields)
            self.outbox.handle_progress(field(fields, "taken", int), field(fields, "safe", int))
        elif op == "reply":
            self._handle_reply(fields)
        elif op == "owned":
            self.ownership.handle_owned(fields)
        elif op in ("lost", "reclaimed"):
            self.ownership.handle_contested(fields)
        elif op in ("accepted", "gone"):
            if poll := self.calls.open.get(field(fields, "id", int)):
                handle = poll.handle_gone if op == "gone" else poll.handle_accepted
                handle(list_field(fields, "names", str))
        elif op == "undecided":
            if poll := self.calls.open.get(field(fields, "id", int)):
                poll.is_undecided = True
        elif op == "welcome":
            self._handle_welcome(fields)
        elif op == "rules":
            self.outbox.restrict(list_field(fields, "publish", str))
        elif op == "dropped":
            self._handle_dropped(field(fields, "error", str))
        elif op == "goodbye":
            self.farewell = field(fields, "reason", str)
            if fields.get("denied"):
                if self.has_been_welcomed and not self.outbox.denied:
                    self.warnings.append(f"{self.farewell}; trying on")
                self.outbox.denied = self.farewell
                self._fail_flushes(Refused(self.farewell))
            raise DecodeError(self.farewell)

    def _handle_report(self, fields: dict[str, Any]) -> None:
        self._has_recovered |= self._heard_at >= self.report.first_due_at
        self.report = read_report(fields, self._clock_offset, self.lease_s, self.tick_s)
        self._reports.append(self.report)
        while self._held:
            self._held.pop().held_report = None
        for held in list_field(fields, "held", dict) if "held" in fields else ():
            if isinstance(inbox := self._channels.get(field(held, "channel", int)), WatchInbox):
                since = field(held, "since", float) + self._clock_offset
                earlier = (one for one in reversed(self._reports) if one.sent_at < since)
                inbox.held_report = next(earlier, self._reports[0])
                self._held.append(inbox)
        for role in list_field(fields, "active", dict) if "active" in fields else ():
            for membership in self.ownership.memberships:
                membership.extend(field(role, "channel", int), field(role, "until", float))

    def _handle_reply(self, fields: dict[str, Any]) -> None:
        number, value, error = field(fields, "id", int), fields.get("value"), fields.get("error")
        refusal = _ERRORS.get(str(fields.get("code")), Refused)(error) if error else None
        pending = self._requests.pop(number, None)
        if number and number == self.acks.request:
            if refusal:
                self._handle_dropped(f"{error}: what it acknowledged will come again")
            self.acks.handle_settled()
        elif closing := self._closing.pop(number, None):
            self._requests[number] = closing.pending
            self.controls.append(
                control("close", id=number, channel=closing.channel, spec=closing.spec)
            )
        elif poll := self.calls.open.get(number):
            poll.error = refusal
        elif number in self.commits.open:
            _, pending = self.commits.open[number]
        elif inbox := self._channels.get(number):
            pending = self._opening.pop(inbox, pending)
        if number in self._flushes:
            pending, _ = self._flushes.pop(number)
        if pending:
            pending.finish(value, refusal)
        if refusal and (inbox := self._channels.get(number)):
            is_plain = inbox.spec["kind"] in ("subscribe", "watch") and "durable" not in inbox.spec
            self._end_inbox(inbox, refusal, after_gap=is_plain and not pending)
            if not pending:  # Nobody waits for it, and a callback would just fall silent.
                self.warnings.append(f"the daemon has ended {inbox.spec['pattern']}: {error}")

    def _handle_welcome(self, fields: dict[str, Any]) -> None:
        if not (lease_s := field(fields, "lease", float)) >= _MIN_LEASE_S:
            self.farewell = f"its lease of {lease_s} s is too short to keep"
            raise DecodeError(self.farewell)
        self.lease_s = lease_s
        # The two share a clock, unless a container has one of its own. Only then is it estimated.
        sent_at = field(fields, "clock", float)
        is_shared = self._hello_at - _CLOCK_SLACK_S <= sent_at <= self._heard_at
        self._clock_offset = 0.0 if is_shared else self._heard_at - sent_at
        self._handle_report(fields)
        self.has_been_welcomed, self.outbox.denied = True, None
        is_free = fields.get("publish") is None
        self.outbox.restrict(None if is_free else list_field(fields, "publish", str))
        buffered = self.outbox.handle_welcome(field(fields, "window", int))
        self._ping()
        if self._loss_untold:
            self.outbox.add(kinds.LOSS, b"", f"{self.name} lost its daemon with messages in flight")
            self._loss_untold = False
        self.ownership.restore(field(fields, "remember", float))
        self.commits.handle_welcome()
        self.acks.send()
        self.outbox.requeue(buffered)
        for number, (_, subject) in self._flushes.items():
            self.outbox.add(kinds.FLUSH, subject, number)

    def _new_inbox(self, spec: Spec) -> Inbox:
        if spec["kind"] == "watch":
            return WatchInbox(self, spec, max_age_s(spec, self.lease_s))
        if spec["kind"] == "serve":
            return ServantInbox(self, spec)
        return DurableInbox(self, spec) if "durable" in spec else Inbox(self, spec)

    def _send_open(self, inbox: Inbox, late: bool = False) -> int:
        replaces, channel = inbox.channel, self.new_id()
        self._channels.pop(replaces, None)
        self._channels[channel] = inbox
        inbox.channel = channel
        seeds = inbox.view.seeds() if isinstance(inbox, WatchInbox) else []
        options = {"seeded": bool(seeds), "late": late, "paced": late, "replaces": replaces}
        self.controls.append(control("open", channel=channel, spec=inbox.spec, **options))
        for start in range(0, len(seeds), _SEEDS_PER_FRAME):
            tags, claims = zip(*seeds[start : start + _SEEDS_PER_FRAME], strict=True)
            last = start + _SEEDS_PER_FRAME >= len(seeds)
            self.controls.append(
                control("seed", channel=channel, tags=tags, claims=b"".join(claims), last=last)
            )
        return channel

    def hand_over(self, inbox: WatchInbox) -> None:
        """A seed has no attributes, and the daemon needs them for what no host has answered for."""
        for tag, shown in inbox.view.shown.items():
            if shown.stale and self.connected and inbox.channel:
                kept = {"tag": tag, "claim": shown.claim, "attributes": shown.copy_attributes()}
                with contextlib.suppress(ValueError):  # Another client library wrote it.
                    self.controls.append(control("keep", channel=inbox.channel, **kept))

    def _end_inbox(self, inbox: Inbox, error: Exception, after_gap: bool = False) -> None:
        self.inboxes.pop(inbox, None)
        self._channels.pop(inbox.channel, None)
        (inbox.part if after_gap else inbox.end)(error)
        if pending := self._opening.pop(inbox, None):
            pending.finish(error=error)

    def _check_not_closed(self) -> None:
        if self.outbox.closed:
            raise Closed(self.closed or "the connection to the bus is closing")

    def _refuse(self, subject: bytes) -> Refused:
        if self.connected and self._refusals_told < _REFUSALS_PER_PING:
            self._refusals_told += 1
            self.controls.append(control("refused", subject=subject.decode()))
        return Refused(f"no rule lets {self.name} publish on {subject.decode()}")

    def _handle_dropped(self, problem: str) -> None:
        """The call that sent it has returned, so a flush has to say it."""
        self.warnings.append(
            f"the daemon dropped what was sent before its rules changed: {problem}"
        )
        self._dropped = None if self._fail_flushes(Refused(problem)) else Refused(problem)

    def _is_well(self, now: float) -> bool:
        return now - self._alive_at < self._watchdog_s and not self._has_crashed

    def _ping(self) -> None:
        if self.connected:
            now = self.clock()
            was_well, self.said_well = self.said_well, self._is_well(now)
            # An owner's values count as being as old as its last ping, so it sends more of them.
            self._ping_at = now + self.lease_s / (15 if self.ownership.owned else 6)
            self._refusals_told = 0
            progress = {"clock": float(now), "at": now - self._clock_offset, "end": self.outbox.end}
            self.controls.append(control("ping", well=self.said_well, **progress))
            slept, self._spoke_at = now - self._spoke_at > self.lease_s * _AWAKE_SHARE, now
            if slept or was_well != self.said_well:
                self._handle_lapse(is_over=self.said_well)

    def _handle_lapse(self, is_over: bool) -> None:
        for inbox in [one for one in self.inboxes if "durable" in one.spec]:
            if is_over:
                self.renew(inbox)
            else:
                self.warnings.append(
                    f"{inbox.spec['durable']} gets nothing until alive() is called"
                )

    def _close_in_turn(self, closing: _Closing) -> None:
        """A control frame would overtake its last replies and changes."""
        number = self.new_id()
        self._closing[number] = closing
        self.outbox.add(kinds.FLUSH, kinds.TAKEN_ONLY, number)

    def _fail_flushes_in_doubt(self) -> None:
        if self._in_doubt:
            text = "the daemon was lost with messages in flight: they may not have arrived"
            self._in_doubt = not self._fail_flushes(NoDaemon(text))

    def _fail_flushes(self, error: Exception) -> bool:
        """Returns whether any was waiting."""
        strict = [number for number, (_, subject) in self._flushes.items() if not subject]
        for number in strict:
            self._flushes.pop(number)[0].finish(error=error)
        return bool(strict)
