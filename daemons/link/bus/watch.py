"""A watch on the bus, as the gateway's loop sees it."""

import threading
from collections.abc import Callable
from functools import partial
from math import inf

import odsbus
from odsbus.daemons._service.watch_internals import current_as_of, is_in_callback
from odsbus.daemons.link.bus.work_queue import WorkQueue


class BusWatch:
    """Hands a watch's events to the loop, and keeps track of how current those are.

    `handle` gets each event, and the watch's `synced` as of a `Synced`. `as_of` is the time before
    which `handle` has had every change. It moves on after each event, and in `refresh`.
    """

    def __init__(
        self,
        bus: odsbus.Bus,
        work_queue: WorkQueue,
        handle: Callable[[odsbus.WatchEvent, bool], None],
    ) -> None:
        self.as_of = -inf
        self._bus, self._work_queue, self._handle = bus, work_queue, handle
        self._watch: odsbus.Watch | None = None
        self._has_opened = threading.Event()
        self._is_closed = False
        self._posted = self._handled = 0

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
