"""The thread that serves one CORBA subscriber.

Each has its own connection to the daemon, so a slow subscriber delays no other. It reads the next
event only when the last call has returned, and needs no queue: the watch itself replaces a backlog
with a gap and the current state. After any failure it sends a gap and opens a new watch.
"""

import threading
from contextlib import suppress
from time import monotonic

from omniORB import CORBA

import odsbus
from odsbus.daemons._service.gateway_watch import lease_of
from odsbus.daemons.iiop.errors import StateWriteError, log
from odsbus.daemons.iiop.options import IiopOptions
from odsbus.daemons.iiop.orb import describe
from odsbus.daemons.iiop.store import GatewayStore, SavedSubscriber
from odsbus.daemons.iiop.subscribers.callback import LeaseExpired, SubscriberCallback
from odsbus.daemons.iiop.subscribers.display_state import DisplayState
from odsbus.daemons.iiop.subscribers.freshness import SubscriberFreshness
from odsbus.daemons.iiop.subscribers.orb_limits import OrbLimits

_RETRY_S = 0.1
_LONGEST_RETRY_S = 1.0
_REPORTS_PER_LEASE = 12  # How often the daemon says how old the values are.
_LAPSED = "the lease ran out"


class SubscriberWorker:
    """Passes a watch's events to one subscriber. Other threads may call all but `run`."""

    def __init__(
        self, saved: SavedSubscriber, store: GatewayStore, socket: str, options: IiopOptions
    ) -> None:
        self.saved = saved
        self.ending = threading.Event()
        self.ended = threading.Event()
        self._socket = socket
        self._timeout_s = max(options.drop_after_s, saved.request.lease_s)
        reference = odsbus.ObjectRef.parse(saved.reference)
        self._callback = SubscriberCallback(reference, saved.request.lease_s, self._timeout_s)
        limits = OrbLimits(reference, options.address)
        self._display = DisplayState(saved, self._callback, store, limits)
        self._bus: odsbus.Bus | None = None
        self._interruption: str | None = None
        self._final_gap: str | None = None

    def run(self, gap: str | None) -> str | None:
        """Returns why the subscriber is to be dropped, or None if it was told to end."""
        while not self.ending.is_set():
            try:
                self._follow(gap)
            except (LeaseExpired, odsbus.Closed):
                gap = self._interruption or _LAPSED
            except (odsbus.Error, StateWriteError) as error:
                log.warning("cannot serve the subscriber to %s: %s", self.saved.request.tags, error)
                gap = "the gateway is in trouble"
                self.ending.wait(_LONGEST_RETRY_S)
            except CORBA.SystemException as error:
                silent_s = monotonic() - self._callback.unanswered_since
                if isinstance(error, CORBA.OBJECT_NOT_EXIST) or silent_s >= self._timeout_s:
                    return describe(error)
                gap = "a call to you failed"
                self.ending.wait(min(max(_RETRY_S, silent_s), _LONGEST_RETRY_S))
        if self._final_gap:
            with suppress(LeaseExpired, CORBA.SystemException):
                self._display.begin(self._final_gap)
        return None

    def start_over(self, reason: str) -> None:
        """Sends the subscriber a gap with this reason, and then the current state."""
        self._interruption = reason
        self._disconnect()

    def shed_backlog(self) -> None:
        """Disconnects if a hung call has outlasted the lease, so the daemon stops queueing."""
        bus = self._bus  # Read before `lapsed`: a newer connection has a new lease.
        if bus and self._callback.lapsed:
            bus.close()

    def end(self, final_gap: str | None = None) -> None:
        self._final_gap = final_gap
        self.ending.set()
        self._disconnect()

    def _disconnect(self) -> None:
        if bus := self._bus:
            bus.close()

    def _follow(self, gap: str | None) -> None:
        request = self.saved.request
        self._interruption = None
        self._display.begin(gap)
        with self._connect() as bus:
            self._bus = bus
            domain = bus.domain(request.domain)
            # A long lease of the subscriber's must not let values get older than the bus allows.
            is_short = request.lease_s < lease_of(bus)
            watch = domain.watch(
                request.tags, request.attributes, max_age=request.lease_s if is_short else "lease"
            )
            freshness = SubscriberFreshness(watch, lease_of(bus), request.lease_s)
            report_s = min(lease_of(bus) / _REPORTS_PER_LEASE, request.lease_s / 8)
            self._display.follow(watch, freshness, patience_s=report_s)
            while True:
                self._check_wanted()
                self._display.review()
                self._callback.keep_lease()
                # No event says that a report has come, so look for one while it is awaited.
                wait_s = self._callback.heartbeat_in_s or report_s
                if freshness.has_late_sources:
                    wait_s = min(wait_s, report_s)
                try:
                    event = watch.get(0 if self._display.has_spare_work else wait_s)
                except odsbus.Timeout:
                    self._display.do_spare_work()
                else:
                    self._display.show(event)

    def _connect(self) -> odsbus.Bus:
        while True:
            self._check_wanted()
            with suppress(odsbus.NoDaemon):
                return odsbus.connect(socket=self._socket, idl_types=True)
            self._callback.keep_lease()  # The subscriber already shows nothing as live.
            self.ending.wait(_RETRY_S)

    def _check_wanted(self) -> None:
        if self._interruption or self.ending.is_set():
            raise odsbus.Closed("the watch is not wanted any more")
