"""Opens and closes the channels on which the daemon sends events to this client's inboxes."""

from collections.abc import Mapping
from typing import NamedTuple

from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.daemon_requests import PendingRequests
from odsbus._client.core.inbox import Inbox
from odsbus._client.core.objects.freshness import FreshnessReport
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.core.pending_result import Pending
from odsbus._errors import Closed
from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import Spec, is_resumable, makes_offer, spec_to_open

_SEEDS_PER_FRAME = 500


class _Withdrawal(NamedTuple):
    """A channel that is being closed, and whose offer the other hosts still know of."""

    channel: int
    spec: Spec | None  # For the daemon to remove from its saved state.
    pending: Pending


class ClientChannels:
    """Keeps a channel open at the daemon for each inbox.

    An inbox outlasts its channel: it gets a new one, with a new number, when the daemon restarts
    or when the inbox has to start again.
    """

    def __init__(
        self, connection: DaemonConnection, requests: PendingRequests, is_named: bool
    ) -> None:
        self.inboxes: dict[Inbox, None] = {}
        self.by_number: dict[int, Inbox] = {}
        # By the servant whose running call, or the number of the flush, that each waits for.
        self.withdrawals: dict[Inbox | int, _Withdrawal] = {}
        self._connection = connection
        self._requests = requests
        self._is_named = is_named  # The daemon saves only a named client's registrations.
        self._opening: dict[Inbox, Pending] = {}  # Listeners, which wait across restarts.
        self._to_unsave: list[Spec] = []  # Of inboxes that were closed while the daemon was away.
        self._late: dict[WatchInbox, float] = {}  # Watches that fell behind, and when.
        self._held: list[WatchInbox] = []  # Watches for which the daemon holds events back.

    def open(self, inbox: Inbox) -> Pending:
        connected, is_durable = self._connection.connected, "durable" in inbox.spec
        self.inboxes[inbox] = None
        pending = Pending(done=not connected and not is_durable)
        if not connected:
            inbox.handle_lost()
        if connected or (self._connection.has_socket and not isinstance(inbox, WatchInbox)):
            self._send_open(inbox)
        if is_durable:
            self._opening[inbox] = pending
        elif connected:
            self._requests.expect(inbox.channel, pending)
        return pending

    def close(self, inbox: Inbox, unsave: bool = True) -> Pending:
        """The result is done once the other hosts know, if they need to."""
        if inbox not in self.inboxes:
            inbox.end(inbox.ended or Closed("it is closed"))
            return Pending(done=True)
        self._end(inbox, Closed("it is closed"))
        spec = inbox.spec if unsave and is_resumable(inbox.spec) else None
        if self._connection.connected and makes_offer(inbox.spec):
            withdrawal = _Withdrawal(inbox.channel, spec, Pending())
            if inbox.is_running_call():
                self.withdrawals[inbox] = withdrawal
            else:
                self._withdraw_after_flush(withdrawal)
            return withdrawal.pending
        if self._connection.has_socket:
            self._connection.send_control("close", channel=inbox.channel, spec=spec)
        elif spec and self._is_named and spec not in self._to_unsave:
            self._to_unsave.append(spec)
        return Pending(done=True)

    def end_all(self, reason: str) -> None:
        for inbox in list(self.inboxes):
            self._end(inbox, Closed(reason))

    def reopen(self, inbox: Inbox, late: bool) -> None:
        """Replace the inbox's channel. `late` says that a watch has fallen too far behind."""
        if late and isinstance(inbox, WatchInbox):
            self._late[inbox] = self._connection.clock()
        if self._connection.has_socket:
            self._send_open(inbox, late)

    def restart_listener(self, inbox: Inbox) -> None:
        """Drop a listener's unread messages, and have the daemon send all unacknowledged ones."""
        channel = inbox.channel
        inbox.handle_lost()
        inbox.channel = channel
        self.reopen(inbox, late=False)

    def expire_late(self, before: float) -> bool:
        """Stop waiting for the state of watches that fell behind before that time.

        Returns whether that gave any of them events.
        """
        has_events = False
        for inbox in [inbox for inbox, at in self._late.items() if at < before]:
            del self._late[inbox]
            has_events |= inbox.give_up_waiting()
        return has_events

    def handle_held(self, reports: Mapping[int, FreshnessReport]) -> None:
        """By channel: the last report before the events that the daemon now holds back."""
        while self._held:
            self._held.pop().held_report = None
        for number, report in reports.items():
            if isinstance(inbox := self.by_number.get(number), WatchInbox):
                inbox.held_report = report
                self._held.append(inbox)

    def handle_call_finished(self, inbox: Inbox) -> None:
        if withdrawal := self.withdrawals.pop(inbox, None):
            self._withdraw_after_flush(withdrawal)

    def handle_lapse(self, is_over: bool) -> None:
        """During a lapse of the lease, another client may take a listener's name and messages."""
        for inbox in [one for one in self.inboxes if "durable" in one.spec]:
            if is_over:
                self.restart_listener(inbox)
            else:
                self._connection.warnings.append(
                    f"{inbox.spec['durable']} gets nothing until alive() is called"
                )

    def handle_reply(self, number: int, value: object, error: Exception | None) -> bool:
        """Returns whether the reply was about a channel."""
        if withdrawal := self.withdrawals.pop(number, None):
            self._requests.expect(number, withdrawal.pending)
            channel, spec, _ = withdrawal
            self._connection.send_control("close", id=number, channel=channel, spec=spec)
            return True
        if (inbox := self.by_number.get(number)) is None:
            return False
        if pending := self._opening.pop(inbox, self._requests.take(number)):
            pending.finish(value, error)
        if error:
            is_plain = inbox.spec["kind"] in ("subscribe", "watch") and "durable" not in inbox.spec
            self._end(inbox, error, after_gap=is_plain and not pending)
            if not pending:  # No call raises the error, and a callback would just fall silent.
                warning = f"the daemon has ended {inbox.spec['pattern']}: {error}"
                self._connection.warnings.append(warning)
        return True

    def handle_connected(self) -> None:
        for spec in self._to_unsave:
            self._connection.send_control("close", channel=0, spec=spec)
        self._to_unsave.clear()
        for inbox in self.inboxes:
            if not (isinstance(inbox, WatchInbox) and inbox.broken):
                self._send_open(inbox)

    def handle_lost(self, was_welcomed: bool) -> None:
        for withdrawal in self.withdrawals.values():
            withdrawal.pending.finish()
        for inbox in self.by_number.values():
            # A dying daemon can still accept a socket. Then the inbox has had its gap already.
            if was_welcomed:
                inbox.handle_lost()
            inbox.channel = 0
        self.withdrawals.clear()
        self.by_number.clear()

    def _send_open(self, inbox: Inbox, late: bool = False) -> None:
        send = self._connection.send_control
        replaces, channel = inbox.channel, self._connection.new_id()
        self.by_number.pop(replaces, None)
        self.by_number[channel] = inbox
        inbox.channel = channel
        seeds = inbox.view.seeds() if isinstance(inbox, WatchInbox) else []
        options = {"seeded": bool(seeds), "late": late, "paced": late, "replaces": replaces}
        send("open", channel=channel, spec=spec_to_open(inbox.spec), **options)
        for start in range(0, len(seeds), _SEEDS_PER_FRAME):
            tags, claims = zip(*seeds[start : start + _SEEDS_PER_FRAME], strict=True)
            last = start + _SEEDS_PER_FRAME >= len(seeds)
            send("seed", channel=channel, tags=tags, claims=b"".join(claims), last=last)

    def _end(self, inbox: Inbox, error: Exception, after_gap: bool = False) -> None:
        self.inboxes.pop(inbox, None)
        self.by_number.pop(inbox.channel, None)
        (inbox.end_after_gap if after_gap else inbox.end)(error)
        if pending := self._opening.pop(inbox, None):
            pending.finish(error=error)

    def _withdraw_after_flush(self, withdrawal: _Withdrawal) -> None:
        """Sent at once, `close` would overtake the last replies and changes, which are data."""
        number = self._connection.new_id()
        self.withdrawals[number] = withdrawal
        self._connection.outbox.add(kinds.FLUSH, kinds.TAKEN_ONLY, number)
