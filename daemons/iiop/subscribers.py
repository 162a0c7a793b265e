"""The table of CORBA subscribers."""

import threading
from time import monotonic

from omniORB import CORBA

import odsbus
from odsbus.daemons.iiop.delivery import Delivery
from odsbus.daemons.iiop.errors import StoreError, log
from odsbus.daemons.iiop.options import MAX_SUBSCRIBERS
from odsbus.daemons.iiop.store import Request, SavedSubscriber, Store

_FAREWELL_S = 1.0


class Subscribers:
    def __init__(self, bus: odsbus.Bus, store: Store, drop_after_s: float) -> None:
        self._bus = bus
        self._store = store
        self._drop_after_s = drop_after_s
        self._lock = threading.Lock()
        # Oldest first, and with those that were told to end but are still in a call.
        self._running: list[Delivery] = []

    def restore(self) -> None:
        with self._lock:
            for saved in self._store.subscribers:
                try:
                    self._start(saved, "the gateway has restarted")
                except CORBA.SystemException:
                    log.warning("dropped a subscriber whose saved reference is damaged")
                    self._store.remove_subscriber(saved.id)

    def subscribe(self, reference: str, request: Request) -> None:
        # A watch is the public way to have the patterns and names checked.
        self._bus.domain(request.domain).watch(request.tags, request.attributes).close()
        with self._lock:
            present = self._latest(reference)
            if present and not present.ending.is_set():
                if (earlier := present.saved.request) != request:
                    raise ValueError(
                        f"this callback has another subscription, to {earlier.tags} in "
                        f"{earlier.domain}: unsubscribe it first, or use a second object"
                    )
                present.start_over("you subscribed again")
            elif len(self._running) >= MAX_SUBSCRIBERS:
                raise odsbus.Refused(f"the gateway has {MAX_SUBSCRIBERS} subscribers")
            else:
                self._start(self._store.add_subscriber(reference, request), None)

    def unsubscribe(self, reference: str) -> None:
        with self._lock:
            if delivery := self._latest(reference):
                self._store.remove_subscriber(delivery.saved.id)
                delivery.end()

    def shed_backlogs(self) -> None:
        for delivery in self._running.copy():
            delivery.shed_backlog()

    def stop(self) -> None:
        """Tells those that answer promptly, which spares them the wait for their lease."""
        running, deadline = self._running.copy(), monotonic() + _FAREWELL_S
        for delivery in running:
            if not delivery.ending.is_set():
                delivery.end("the gateway has stopped")
        for delivery in running:
            delivery.ended.wait(max(0.0, deadline - monotonic()))

    def _latest(self, reference: str) -> Delivery | None:
        return next((one for one in self._running[::-1] if one.saved.reference == reference), None)

    def _start(self, saved: SavedSubscriber, gap: str | None) -> None:
        delivery = Delivery(saved, self._store, self._bus.socket, self._drop_after_s)
        arguments = (delivery, gap, self._latest(saved.reference))
        threading.Thread(target=self._run, args=arguments, name="delivery", daemon=True).start()
        self._running.append(delivery)

    def _run(self, delivery: Delivery, gap: str | None, earlier: Delivery | None) -> None:
        try:
            if earlier:
                earlier.ended.wait()  # One call at a time.
            if cause := delivery.run(gap):
                delivery.end()
                self._store.remove_subscriber(delivery.saved.id)
                request = delivery.saved.request
                log.warning(
                    "dropped a subscriber to %s in %s: %s", request.tags, request.domain, cause
                )
        except StoreError as error:
            log.warning("%s", error)
        finally:
            with self._lock:
                self._running.remove(delivery)
            delivery.ended.set()
