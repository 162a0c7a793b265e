"""A watch on the bus, as the gateway's loop sees it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

import odsbus
from odsbus.daemons._service.gateway_watch import current_as_of, is_in_callback
from odsbus.daemons.link.bus.work_queue import WorkQueue


@dataclass(eq=False)
class BusWatch:
    """Hands a watch's events to the loop, and keeps track of how current those are.

    `_handle` gets each event, and the watch's `synced` as of a `Synced`. `as_of` is the time before
    which `_handle` has had every change. It moves on after each event, and in `refresh`. The events
    of a batch are handed over in one step of the loop.
    """

    _bus: odsbus.Bus
    _work_queue: WorkQueue
    _handle: Callable[[odsbus.WatchEvent, bool], None]
    as_of: float = -inf
    _watch: odsbus.Watch | None = None
    _has_opened: threading.Event = field(default_factory=threading.Event)
    _is_closed: bool = False
    _posted: int = 0
    _handled: int = 0
    _collected: list[tuple[odsbus.WatchEvent, bool]] = field(default_factory=list)
    _is_in_batch: bool = False

    def open(self, domain: str, tags: str, on_error: Callable[[str], None]) -> None:
        def work() -> None:
            try:
                self._watch = self._bus.domain(domain).watch(tags, callback=self._post)
            finally:
                self._has_opened.set()

        def on_done(_: None, error: Exception | None) -> None:
            if self._is_closed:
                self.close()
            elif error:
                on_error(str(error))

        self._work_queue.run_in_thread(work, on_done)

    def refresh(self) -> None:
        if watch := self._watch:
            as_of = current_as_of(self._bus, watch)  # First, since it covers events in transit.
            is_in_transit = is_in_callback(watch) or self._collected
            if not is_in_transit and self._handled == self._posted:
                self.as_of = as_of

    def close(self) -> None:
        self._is_closed = True
        if self._watch:
            self._work_queue.run_in_thread(self._watch.close, lambda *_: None)

    def _post(self, event: odsbus.WatchEvent) -> None:
        self._has_opened.wait()  # The first event can come before `watch()` has returned.
        watch = self._watch
        assert watch
        if isinstance(event, odsbus.Created) and event.stale:  # This event lacks the reason.
            self._collected.append((replace(event, more=True), False))
            reason = watch.objects[event.tag].reason or "it is stale on the bus"
            event = odsbus.Stale(event.tag, reason, more=event.more)
        self._collected.append((event, event.kind == "synced" and watch.synced))
        if not isinstance(event, odsbus.Gap | odsbus.Synced):  # These can come within a batch.
            self._is_in_batch = event.more
        if not self._is_in_batch:
            self._posted += 1
            events, self._collected = self._collected, []
            step = partial(self._deliver, events, current_as_of(self._bus, watch))
            self._work_queue.post(step, is_urgent=True)

    def _deliver(self, events: list[tuple[odsbus.WatchEvent, bool]], as_of: float) -> None:
        self._handled += 1
        for event, is_complete in events:
            if self._is_closed:
                return
            self._handle(event, is_complete)
        self.as_of = as_of
