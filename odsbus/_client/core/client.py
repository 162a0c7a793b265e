"""The client's side of the local protocol, free of I/O.

    away --handle_connected--> hello sent --welcome--> connected --handle_lost--> away

Channels are opened along with `hello`, and data waits for `welcome`, which a starting daemon holds
back. So after a restart every subscriber is in place before any publisher's buffer arrives.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from odsbus._client.core.calls.caller import Caller
from odsbus._client.core.calls.observer_inbox import ObserverInbox
from odsbus._client.core.calls.servant_inbox import ServantInbox
from odsbus._client.core.certified.acks import PendingAcks
from odsbus._client.core.certified.commits import Commits
from odsbus._client.core.certified.durable_inbox import DurableInbox
from odsbus._client.core.channels import ClientChannels
from odsbus._client.core.connection import BUFFER_BYTES, DaemonConnection
from odsbus._client.core.daemon_requests import PendingRequests
from odsbus._client.core.frame_dispatch import FrameDispatcher
from odsbus._client.core.inbox import Inbox
from odsbus._client.core.lease import MIN_LEASE_S, ClientLease
from odsbus._client.core.model_conversion import WatchModelFilter, apply_to_message
from odsbus._client.core.objects.freshness import RecentReports, read_report
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.ownership import Ownership
from odsbus._client.core.objects.standby_member import StandbyMember
from odsbus._client.core.objects.view import RememberedObjects
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.core.objects.writes import Creation
from odsbus._client.core.pending_result import Pending
from odsbus._errors import (
    Closed,
    DecodeError,
    LedgerFull,
    NameHeld,
    NoDaemon,
    NoListener,
    NoServant,
    NotOwner,
    Refused,
    Timeout,
)
from odsbus._protocol import frames, kinds, stamps
from odsbus._protocol.channel_specs import Spec, max_age_s
from odsbus._protocol.messages import to_client
from odsbus._protocol.records import Cursor
from odsbus._protocol.subjects import create_subject
from odsbus._protocol.values.models import ModelType

_ERRORS_BY_CODE: dict[str | None, type[Exception]] = {
    "full": LedgerFull,
    "name_held": NameHeld,
    "no_listener": NoListener,
    "no_servant": NoServant,
    "timeout": Timeout,
}


class ClientCore(FrameDispatcher):
    """Wires the parts of the core together, and passes each what the daemon and the driver report.

    After any call, write `poll_output()`. Call `handle_tick` at least ten times a lease.
    """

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
        wall_clock: Callable[[], int] = lambda: stamps.UNKNOWN_TIME,
    ) -> None:
        connection = DaemonConnection(name, session, clock, buffer_bytes, keeps_types)
        self.connection = connection
        self.requests = PendingRequests(connection)
        self.channels = ClientChannels(connection, self.requests, named)
        self.ownership = Ownership(connection, wall_clock)
        self.lease = ClientLease(
            connection, watchdog_s, self.ownership.owned, self.channels.handle_lapse
        )
        self.calls = Caller(connection)
        self.commits = Commits(connection, self.requests)
        self.acks = PendingAcks(connection)
        self.edit_servant: Pending | None = None  # Its opening, once an object takes edits.
        self._members: list[StandbyMember] = []
        self._reports = RecentReports(self.lease.lease_s)
        super().__init__(connection, self.channels.by_number)

        self.name, self.warnings, self.check_open = name, connection.warnings, connection.check_open
        self.goodbye_reason = ""  # Why the daemon last closed the connection.
        self.has_been_welcomed = False
        self._hello = {"pid": pid, "named": named, "secret": secret, "says_bye": True}
        self._hello_at = math.inf
        self._must_announce_loss = False  # Subscribers may have missed this client's messages.

    @property
    def closed(self) -> str | None:
        return self.connection.closed

    @property
    def lease_s(self) -> float:
        return self.lease.lease_s

    @property
    def tick_s(self) -> float:
        return self.lease.tick_s

    # What the application does.

    def open(
        self,
        spec: Spec,
        remembered: RememberedObjects | None = None,
        model: ModelType | None = None,
    ) -> tuple[Any, Pending]:
        """The inbox for a registration. Wait for the `Pending` before using it."""
        if model and spec.get("attributes") is not None:
            raise ValueError(
                "a watch takes attributes or a model, not both: a field that is left out would "
                "show its default"
            )
        inbox = self._new_inbox(spec)
        if remembered and isinstance(inbox, WatchInbox):
            inbox.view.remember(remembered)
        if model and isinstance(inbox, WatchInbox):
            inbox.filter = WatchModelFilter(model, inbox.view.entries)
        elif model:
            inbox.filter = partial(apply_to_message, model)
        return inbox, self.channels.open(inbox)

    def join(
        self, watch: WatchInbox, handle_for: Callable[[OwnedState], Any], on_edit: Any = None
    ) -> StandbyMember:
        """Become a member of the standby group for which `watch` was opened."""
        parts = self.connection, self.lease, self.ownership
        self._members.append(StandbyMember(*parts, watch, handle_for, on_edit))
        return self._members[-1]

    def create(self, key: bytes, creation: Creation) -> tuple[OwnedState, Pending]:
        self.check_open()
        if not self.connected:  # Else the daemon's answer is awaited.
            self.outbox.check_permitted(create_subject(key))
        if creation.interval_s:
            self.connection.require_additions("expect_every")
        owned = self.ownership.new_object(key)
        return owned, self.creator_for(key, creation)(owned, creation)

    def creator_for(
        self, key: bytes, creation: Creation
    ) -> Callable[[OwnedState, Creation], Pending]:
        """An object of a standby group is created through its member, which must be active."""
        self._members = [one for one in self._members if one.ended is None]
        governing = [one for one in self._members if one.governs(key)]
        if not governing:
            return self.ownership.create
        if creation.on_edit:
            raise ValueError(
                "give the on_edit of a group's objects to standby(), so that every member has it"
            )
        if active := next((one for one in governing if one.check_active()), None):
            return active.create
        tag, group = key.decode().partition(".")[2], governing[0].spec["group"]
        raise NotOwner(f"{tag} belongs to the group {group}, in which this client is not active")

    def purge(self, pattern: bytes) -> None:
        self.outbox.check_permitted(create_subject(pattern))
        self.outbox.add(kinds.PURGE, b"", pattern.decode())

    def close(self, reason: str = "the connection to the bus is closed") -> None:
        self.connection.closed = reason
        self.outbox.closed = True
        self.ownership.stop_waiting(Closed(reason))
        self.calls.fail(Closed, reason)
        commits = [pending for _, pending in self.commits.open.values() if not pending.done]
        for pending in self.requests.waiting() + commits:
            pending.finish(error=Closed(reason))
        self.channels.end_all(reason)

    def say_goodbye(self) -> None:
        """Unless the daemon gets this and all data before it, subscribers are told of a gap."""
        if self.connected:
            self.connection.send_control("bye", end=self.outbox.end)

    def has_published(self) -> bool:
        if self.connected:
            return bool(self.outbox.used)
        return bool(self.outbox.unsent() or self.ownership.has_owned or self._must_announce_loss)

    def describe_unconfirmed(self) -> str | None:
        """What closing now would lose, in words."""
        flushes = len(self.requests.flushes)
        unsent = self.outbox.unsent() - (flushes + len(self.channels.withdrawals)) * self.connected
        if unsent > 0:
            return f"{unsent} messages or changes that the daemon had not taken"
        if self.acks.settled < self.acks.given:
            return "acknowledgements, whose messages may then come again"
        if self.requests.has_unreported_loss:
            return "messages in flight when the daemon was lost"
        if self.ownership.has_owned and not self.connected:
            return "whatever its objects were set to since the daemon was lost"
        if flushes and self.connected:
            return "messages or changes that the daemon did not confirm"
        return None

    def _new_inbox(self, spec: Spec) -> Inbox:
        connection, channels = self.connection, self.channels
        if spec["kind"] == "watch":
            max_age = max_age_s(spec, self.lease_s)
            return WatchInbox(connection, spec, max_age, self._reports, channels.reopen)
        if spec["kind"] == "serve":
            return ServantInbox(connection, spec, self.lease, channels, self.acks, self._is_active)
        if spec["kind"] == "observe":
            return ObserverInbox(connection, spec)
        if "durable" in spec:
            return DurableInbox(connection, spec, self.lease, channels, self.acks)
        return Inbox(connection, spec)

    def _is_active(self, group: str) -> bool:
        return any(one.spec["group"] == group and one.active for one in self._members)

    # What the driver reports.

    def handle_connected(self) -> None:
        self._hello_at = self.clock()
        state = {"returning": self.has_been_welcomed, "restoring": self.ownership.has_owned}
        self._say_hello(**self._hello, **state)
        self.channels.handle_connected()

    def handle_tick(self) -> bool:
        """Returns false if the daemon's lease has run out. Read the socket before calling."""
        now = self.clock()
        self.lease.handle_tick(now)
        self.calls.handle_tick(now)
        for member in self._members:
            member.handle_tick()
        # The lease runs from the time in the last report, because a report that lay in the socket
        # while this process was stopped proves nothing. While frames still arrive, though, a newer
        # report may be behind them.
        expired = now >= self._reports.latest.due_at
        return not (self.connected and expired and now - self._heard_at >= self.lease_s / 10)

    def poll_lapsed(self) -> bool:
        """Queue the watch events that only the passing of time causes. Returns whether any wait."""
        now, has_events = self.clock(), any(one.has_input() for one in self._members)
        has_events |= self.channels.expire_late(now - self.lease_s / 10)
        if self._reports.poll_changed(now):
            for inbox in list(self.channels.inboxes):
                has_events |= isinstance(inbox, WatchInbox) and inbox.handle_clock()
        return has_events

    def handle_lost(self) -> None:
        was_welcomed = self.connected
        super().handle_lost()
        self.lease.handle_lost()
        # The ledger has the latest commits, but plain subscribers may never get them.
        if self.commits.open or self.clock() - self.commits.last_at < self.lease_s:
            self._must_announce_loss = True
        self.acks.handle_lost()
        self.calls.fail(NoDaemon, "the daemon was lost before the answer came: it may have run")
        if self.outbox.handle_lost():
            self._must_announce_loss = True
            self.requests.report_loss()
        self.requests.handle_lost(self.channels.by_number)
        self.ownership.stop_waiting()
        self.channels.handle_lost(was_welcomed)

    # What the daemon sends.

    def _handle_events(self, channel: int, body: bytes) -> None:
        if channel == frames.REPLIES_CHANNEL:
            self.calls.handle_replies(Cursor(body, frames.EVENTS_HEADER.size))

    def _handle_control(self, body: bytes) -> None:
        match message := to_client.read_to_client(body):
            case to_client.DaemonPing():
                self.lease.handle_ping(message.clock, self._heard_at)
                self._handle_report(message)
                self.outbox.handle_progress(message.taken, message.safe)
            case to_client.RequestReply():
                self._handle_reply(message)
            case to_client.ObjectOwned():
                self.ownership.handle_owned(message)
            case to_client.ObjectLost():
                self.ownership.handle_object_lost(message)
            case to_client.ObjectReclaimed():
                self.ownership.handle_reclaimed(message)
            case to_client.VersionMerged():
                self.ownership.handle_merged(message.key)
            case to_client.CallAccepted() if call := self.calls.open.get(message.id):
                call.handle_accepted(message.names)
            case to_client.ServantsGone() if call := self.calls.open.get(message.id):
                call.handle_gone(message.names)
            case to_client.CallUndecided() if call := self.calls.open.get(message.id):
                call.is_undecided = True
            case to_client.CallCancelled():
                self.connection.cancelled_calls[message.session, message.number] = None
            case to_client.Welcome():
                self._handle_welcome(message)
            case to_client.RulesChanged():
                self.outbox.restrict(message.publish)
            case to_client.RecordsDropped():
                self.requests.report_drop(message.error)
            case to_client.Goodbye():
                self._handle_goodbye(message)

    def _handle_welcome(self, welcome: to_client.Welcome) -> None:
        if not welcome.lease >= MIN_LEASE_S:
            self.goodbye_reason = f"its lease of {welcome.lease} s is too short to keep"
            raise DecodeError(self.goodbye_reason)
        self.lease.handle_welcome(welcome.lease, self._hello_at, welcome.clock, self._heard_at)
        self._handle_report(welcome)
        self.has_been_welcomed, self.outbox.denied = True, None
        self.name = self.connection.name = welcome.name or self.name
        self.outbox.restrict(welcome.publish)
        self.connection.has_additions = welcome.additions >= frames.ADDITIONS
        buffered = self.outbox.handle_welcome(welcome.window)
        self.lease.ping()
        if self._must_announce_loss:
            self.outbox.add(kinds.LOSS, b"", f"{self.name} lost its daemon with messages in flight")
            self._must_announce_loss = False
        self.ownership.restore(welcome.remember)
        self.commits.handle_welcome()
        self.acks.send()
        self.outbox.requeue(buffered)
        self.requests.handle_welcome()

    def _handle_report(self, message: to_client.WithFreshness) -> None:
        offset, reports = self.connection.clock_offset, self._reports
        reports.add(read_report(message, offset, self.lease_s, self.tick_s), self._heard_at)
        self.channels.handle_held(
            {held.channel: reports.last_before(held.since + offset) for held in message.held}
        )
        for active in message.active:
            for member in self._members:
                member.extend(active.channel, active.until)

    def _handle_reply(self, reply: to_client.RequestReply) -> None:
        number, value = reply.id, reply.value
        error = _ERRORS_BY_CODE.get(reply.code, Refused)(reply.error) if reply.error else None
        if number and number == self.acks.request:
            if error:
                self.requests.report_drop(f"{reply.error}: what it acknowledged will come again")
            self.acks.handle_settled()
        elif call := self.calls.open.get(number):
            call.error = error
        elif number in self.commits.open:
            self.commits.open[number][1].finish(value, error)
        elif self.channels.handle_reply(number, value, error):
            pass
        elif pending := self.requests.take(number):
            pending.finish(value, error)

    def _handle_goodbye(self, goodbye: to_client.Goodbye) -> None:
        self.goodbye_reason = reason = goodbye.reason
        if goodbye.denied:
            if self.has_been_welcomed and not self.outbox.denied:
                self.warnings.append(f"{reason}; trying on")
            self.outbox.denied = reason
            self.requests.fail_flushes(Refused(reason))
        raise DecodeError(reason)
