"""The client's pings, which renew its lease, and the watchdog that they report on."""

import math
from collections.abc import Callable, Sized

from odsbus._client.core.connection import DaemonConnection

MIN_LEASE_S = 0.1  # The shortest that a daemon can be configured with.
_CLOCK_SLACK_S = 0.05  # The daemon reads its clock only once for each step.
_SAFE_SHARE = 0.8  # Of the lease. Soon after, the daemon frees this client's listener names.


class ClientLease:
    """Tells the daemon regularly whether the application is well, and tracks the daemon's clock.

    A lapse is a time in which the daemon may count this client as hung, because the watchdog has
    expired or the process was stopped. `on_lapse` is called with False when the watchdog expires,
    and with True when a lapse is over.
    """

    def __init__(
        self,
        connection: DaemonConnection,
        watchdog_s: float | None,
        owned: Sized,
        on_lapse: Callable[[bool], None],
    ) -> None:
        self.lease_s = 3.0
        self.reported_well = True  # What the last ping said.
        self._connection = connection
        self._clock = connection.clock
        self._watchdog_s = watchdog_s or math.inf
        self._owned = owned
        self._on_lapse = on_lapse
        self._alive_at = self._clock()
        self._has_crashed = False
        self._next_ping_at = self._pinged_at = math.inf

    @property
    def tick_s(self) -> float:
        return min(0.1, self.lease_s / 30, self._watchdog_s / 4)

    def has_passed(self, daemon_time: float) -> bool:
        return self._clock() - self._connection.clock_offset >= daemon_time

    def is_well(self) -> bool:
        return self._clock() - self._alive_at < self._watchdog_s and not self._has_crashed

    def alive(self) -> None:
        self._connection.check_not_closed()
        self._alive_at = self._clock()
        if not self.reported_well:
            self.ping()

    def report_crash(self) -> None:
        """From now on the application counts as if its watchdog had expired."""
        self._has_crashed = True
        self.ping()

    def check_for_lapse(self) -> None:
        """Notice now, and not at the next tick, that this process was stopped for a while."""
        if self._clock() - self._pinged_at > self.lease_s * _SAFE_SHARE:
            self.ping()

    def handle_welcome(self, lease_s: float, hello_at: float, sent_at: float, now: float) -> None:
        self.lease_s = lease_s
        # Client and daemon share a clock, unless a container has its own. Only then is the offset
        # estimated.
        is_shared = hello_at - _CLOCK_SLACK_S <= sent_at <= now
        self._connection.clock_offset = 0.0 if is_shared else now - sent_at

    def handle_ping(self, sent_at: float, now: float) -> None:
        self._connection.clock_offset = min(self._connection.clock_offset, now - sent_at)

    def handle_tick(self, now: float) -> None:
        if now >= self._next_ping_at or self.reported_well != self.is_well():
            self.ping()

    def handle_lost(self) -> None:
        self._next_ping_at = self._pinged_at = math.inf

    def ping(self) -> None:
        connection = self._connection
        if not connection.connected:
            return
        now = self._clock()
        was_well, self.reported_well = self.reported_well, self.is_well()
        # An owner's values count as being as old as its last ping, so an owner pings more often.
        self._next_ping_at = now + self.lease_s / (15 if self._owned else 6)
        connection.refusals_since_ping = 0
        at, end = now - connection.clock_offset, connection.outbox.end
        progress = {"clock": float(now), "at": at, "end": end, "unread": connection.lags()}
        connection.send_control("ping", well=self.reported_well, **progress)
        was_stopped, self._pinged_at = now - self._pinged_at > self.lease_s * _SAFE_SHARE, now
        if was_stopped or was_well != self.reported_well:
            self._on_lapse(self.reported_well)
