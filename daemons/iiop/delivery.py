"""One CORBA subscriber's thread. It has its own connection to the daemon, so it delays nobody.

It takes an event only when the last call has returned, and has no queue: the watch itself turns a
backlog into a gap and the present. After any break it starts over with a gap and a new watch.
"""

import threading
from contextlib import suppress
from time import monotonic

from omniORB import CORBA

import odsbus
from odsbus.daemons._service.leases import lease_of
from odsbus.daemons.iiop.callback import Callback, Lapsed
from odsbus.daemons.iiop.display import Display
from odsbus.daemons.iiop.errors import StoreError, log
from odsbus.daemons.iiop.orb import describe
from odsbus.daemons.iiop.store import SavedSubscriber, Store

_RETRY_S = 0.1
_LONGEST_RETRY_S = 1.0
_LAPSED = "the lease ran out"


class Delivery:
    def __init__(
        self, saved: SavedSubscriber, store: Store, socket: str, drop_after_s: float
    ) -> None:
        self.saved = saved
        self.ending = threading.Event()
        self.ended = threading.Event()
        self._socket = socket
        self._patience_s = max(drop_after_s, saved.request.lease_s)
        self._callback = Callback(saved.reference, saved.request.lease_s, self._patience_s)
        self._display = Display(saved, self._callback, store)
        self._bus: odsbus.Bus | None = None
        self._interruption: str | None = None
        self._farewell: str | None = None

    def run(self, gap: str | None) -> str | None:
        """Returns why the subscriber is to be dropped, or None if it was told to end."""
        while not self.ending.is_set():
            try:
                self._follow(gap)
            except (Lapsed, odsbus.Closed):
                gap = self._interruption or _LAPSED
            except (odsbus.Error, StoreError) as error:
                log.warning("cannot serve the subscriber to %s: %s", self.saved.request.tags, error)
                gap = "the gateway is in trouble"
                self.ending.wait(_LONGEST_RETRY_S)
            except CORBA.SystemException as error:
                silent_s = monotonic() - self._callback.unanswered_since
                if isinstance(error, CORBA.OBJECT_NOT_EXIST) or silent_s >= self._patience_s:
                    return describe(error)
                gap = "a call to you failed"
                self.ending.wait(min(max(_RETRY_S, silent_s), _LONGEST_RETRY_S))
        if self._farewell:
            with suppress(Lapsed, CORBA.SystemException):
                self._display.begin(self._farewell)
        return None

    def start_over(self, reason: str) -> None:
        """From any thread, as are the methods below."""
        self._interruption = reason
        self._disconnect()

    def shed_backlog(self) -> None:
        """While a call hangs, the daemon would keep events that will never be sent."""
        bus = self._bus  # Read first: a later connection comes with a new lease.
        if bus and self._callback.lapsed:
            bus.close()

    def end(self, farewell: str | None = None) -> None:
        self._farewell = farewell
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
            while True:
                self._check_wanted()
                self._callback.keep_lease()
                try:
                    event = watch.get(self._callback.heartbeat_in_s)
                except odsbus.Timeout:
                    continue
                self._display.show(event, watch)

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
