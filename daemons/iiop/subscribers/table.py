"""The table of CORBA subscribers."""

import threading
from time import monotonic

from omniORB import CORBA

import odsbus
from odsbus.daemons.iiop.errors import StateWriteError, log
from odsbus.daemons.iiop.options import MAX_SUBSCRIBERS, IiopOptions
from odsbus.daemons.iiop.store import GatewayStore, SavedSubscriber, SubscriptionRequest
from odsbus.daemons.iiop.subscribers.orb_limits import check_callback
from odsbus.daemons.iiop.subscribers.worker import SubscriberWorker

_FINAL_GAP_S = 1.0


class SubscriberTable:
    """Adds, restores and removes subscribers, and runs a thread for each."""

    def __init__(self, bus: odsbus.Bus, store: GatewayStore, options: IiopOptions) -> None:
        self._bus = bus
        self._store = store
        self._options = options
        self._lock = threading.Lock()
        # Oldest first. It includes workers that were told to end but are still in a call.
        self._running: list[SubscriberWorker] = []

    def restore(self) -> None:
        with self._lock:
            for saved in self._store.subscribers:
                try:
                    self._start(saved, "the gateway has restarted")
                except (ValueError, CORBA.SystemException):
                    log.warning("dropped a subscriber whose saved reference is damaged")
                    self._store.remove_subscriber(saved.id)

    def subscribe(self, reference: str, request: SubscriptionRequest) -> None:
        check_callback(odsbus.ObjectRef.parse(reference))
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
            if worker := self._latest(reference):
                self._store.remove_subscriber(worker.saved.id)
                worker.end()

    def shed_backlogs(self) -> None:
        for worker in self._running.copy():
            worker.shed_backlog()

    def stop(self) -> None:
        """Sends each subscriber a last gap, so that it need not wait for its lease to end."""
        running, deadline = self._running.copy(), monotonic() + _FINAL_GAP_S
        for worker in running:
            if not worker.ending.is_set():
                worker.end("the gateway has stopped")
        for worker in running:
            worker.ended.wait(max(0.0, deadline - monotonic()))

    def _latest(self, reference: str) -> SubscriberWorker | None:
        return next((one for one in self._running[::-1] if one.saved.reference == reference), None)

    def _start(self, saved: SavedSubscriber, gap: str | None) -> None:
        worker = SubscriberWorker(saved, self._store, self._bus.socket, self._options)
        arguments = (worker, gap, self._latest(saved.reference))
        threading.Thread(target=self._run, args=arguments, name="delivery", daemon=True).start()
        self._running.append(worker)

    def _run(
        self, worker: SubscriberWorker, gap: str | None, earlier: SubscriberWorker | None
    ) -> None:
        try:
            if earlier:
                earlier.ended.wait()  # One call at a time.
            if cause := worker.run(gap):
                worker.end()
                self._store.remove_subscriber(worker.saved.id)
                request = worker.saved.request
                log.warning(
                    "dropped a subscriber to %s in %s: %s", request.tags, request.domain, cause
                )
        except StateWriteError as error:
            log.warning("%s", error)
        finally:
            with self._lock:
                self._running.remove(worker)
            worker.ended.set()
