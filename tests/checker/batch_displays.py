"""The part of each display that watches batches.

It keeps one watch open, and opens and closes a second. It logs each event, and what `watch.objects`
shows at that event and to another thread.
"""

import contextlib
import itertools
import threading
import time
import zlib
from random import Random

import anyio

import odsbus
from tests.checker.batch_writers import DOMAIN, SETS, set_of
from tests.checker.journal import event_fields, loggable

_PATTERNS = ["TOKEN.>", "FLIGHT.*.*", "*.group.>", "*.*.0"]
_OPTIONS = [
    {"tags": ">"},
    {"tags": _PATTERNS},
    {"tags": ["FLIGHT.*.0", "TOKEN.>", "STAND.>"]},
    {"tags": ">", "max_rate": 1},
    {"tags": _PATTERNS, "max_rate": 4},
    {"tags": ["FLIGHT.>", "TOKEN.>"], "where": {"is_shown": True}, "max_rate": 2},
]


class Pane:
    """Logs one watch. A `view` entry has one set's objects, and is made when they have changed."""

    def __init__(self, program, number, options):
        self.number, self.options, self.watch = number, options, None
        self._program = program
        self._last_views = {}

    def show(self, event):
        self.look("events")
        more = getattr(event, "more", False)
        self._program.log("batch event", watch=self.number, more=more, **event_fields(event))

    def look(self, reader):
        states = dict(self.watch.objects.items())
        for name in SETS:
            own = {tag: one for tag, one in states.items() if set_of(tag) == name}
            view = {tag: (one, one.revision, one.times) for tag, one in own.items()}
            if view != self._last_views.get((reader, name), {}):
                self._last_views[reader, name] = view
                objects = {tag: _loggable_state(one) for tag, one in own.items()}
                self._program.log(
                    "view", watch=self.number, reader=reader, set=name, objects=objects
                )


def _loggable_state(state):
    return {
        "value": loggable(state.attributes),
        "stale": state.stale,
        "revision": state.revision,
        "times": zlib.crc32(repr(sorted(state.times.items())).encode()),
    }


class Panes:
    def __init__(self, program, bus):
        self._program, self._domain = program, bus.domain(DOMAIN)
        self._rng = Random(f"{program.seed} {program.name} panes")
        self._numbers = itertools.count()
        self._open = {}
        program.start_thread(self._sample)

    def run_threaded(self, has_callback):
        self._open_threaded(has_callback)
        while not self._is_over():
            pane = self._open_threaded(has_callback)
            time.sleep(self._rng.uniform(1, 5))
            if pane.watch is not None and not self._is_over():
                with self._program.call("close"):
                    self._open.pop(pane.number).watch.close()

    async def run_async(self, tasks):
        await self._open_async(tasks)
        while not self._is_over():
            pane = await self._open_async(tasks)
            await anyio.sleep(self._rng.uniform(1, 5))
            if pane.watch is not None and not self._is_over():
                with self._program.call("close"):
                    await self._open.pop(pane.number).watch.close()

    def _is_over(self):
        return self._program.finishing or self._program.terminated

    @contextlib.contextmanager
    def _opening(self):
        pane = Pane(self._program, next(self._numbers), self._rng.choice(_OPTIONS))
        with self._program.call("watch batches", watch=pane.number, options=pane.options):
            yield pane
            self._open[pane.number] = pane

    def _open_threaded(self, has_callback):
        opened = threading.Event()

        def show(event):
            opened.wait()  # The first event can come before `watch()` has returned.
            pane.show(event)

        def follow():
            with contextlib.suppress(odsbus.Closed):
                for event in pane.watch:
                    pane.show(event)

        with self._opening() as pane:
            pane.watch = self._domain.watch(**pane.options, callback=show if has_callback else None)
            opened.set()
            if not has_callback:
                self._program.start_thread(follow)
        return pane

    async def _open_async(self, tasks):
        async def follow():
            async for event in pane.watch:
                pane.show(event)

        with self._opening() as pane:
            pane.watch = await self._domain.watch(**pane.options)
            tasks.start_soon(follow)
        return pane

    def _sample(self):
        for _ in self._program.ticks(0.2):
            for pane in list(self._open.values()):
                pane.look("thread")
