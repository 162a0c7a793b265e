"""A watch on the bus, as the gateway's loop sees it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import inf

import odsbus
from odsbus.daemons._service.gateway_watch import current_as_of, is_in_callback
from odsbus.daemons.link.bus.work_queue import WorkQueue


@dataclass(eq=False)
class BusWatch:
    """Hands a watch's events to the loop, and keeps track of how current those are.

    `_handle` gets each event, and the watch's `synced` as of a `Synced`. `as_of` is the time before
    which `_handle` has had every change. It moves on after each event, and in `refresh`.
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
            if not is_in_callback(watch) and self._handled == self._posted:
                self.as_of = as_of

    def close(self) -> None:
        self._is_closed = True
        if self._watch:
            self._work_queue.run_in_thread(self._watch.close, lambda *_: None)

    def _post(self, event: odsbus.WatchEvent) -> None:
        self._has_opened.wait()  # The first event can come before `watch()` has returned.
        assert self._watch
        is_complete = event.kind == "synced" and self._watch.synced
        step = partial(self._deliver, event, is_complete, current_as_of(self._bus, self._watch))
        self._posted += 1
        self._work_queue.post(step, is_urgent=True)

    def _deliver(self, event: odsbus.WatchEvent, is_complete: bool, as_of: float) -> None:
        self._handled += 1
        if not self._is_closed:
            self._handle(event, is_complete)
            self.as_of = as_of
