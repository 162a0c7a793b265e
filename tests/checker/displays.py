"""One display in each style of the client: polling with `get`, callbacks, and async.

Each logs the events of two watches and a subscription. A second thread or task samples what the
watches show. A third opens and closes further watches, subscriptions and servers. Each also
watches batches: see `batch_displays`.
"""

import contextlib
import itertools
import time
from functools import partial

import anyio

import odsbus
from tests.checker.batch_displays import Panes
from tests.checker.editors import edit_async
from tests.checker.journal import event_fields, loggable, now
from tests.checker.program import TICK_S, Servant

DOMAINS = ("FRA", "ALERTS")


class Screen:
    """Logs the events and the state of one display's watches, which it numbers."""

    def __init__(self, program):
        self.program = program
        self.watches = {}
        self.spare_numbers = itertools.count(len(DOMAINS))

    def show(self, number, event):
        self.program.log("event", watch=number, **event_fields(event))

    def hear(self, event):
        if isinstance(event, odsbus.Gap):
            self.program.log("news gap", reason=event.reason)
        else:
            self.program.log("news", publisher=event.publisher, number=event.value["number"])

    def sample(self):
        for number, watch in list(self.watches.items()):
            before = now()
            # These reads are not atomic, so a claim counts only if it is made on both sides.
            synced, missing = watch.synced, set(watch.missing)
            objects = dict(watch.objects.items())
            synced, missing_after = watch.synced and synced, set(watch.missing)
            self.program.log(
                "sample",
                before=before,
                watch=number,
                domain=watch.domain,
                synced=synced and missing == missing_after,
                missing=sorted(missing),
                live={
                    tag: loggable(one.attributes) for tag, one in objects.items() if not one.stale
                },
                stale={tag: one.attributes["write"] for tag, one in objects.items() if one.stale},
            )

    def spare_openers(self, bus):
        """Ways to open something other than a watch, by the name that the log gives the call."""
        return {
            "subscribe spare": partial(bus.subscribe, "SPARE"),
            "subscribe durable": partial(bus.subscribe, "SPARE", durable=self.program.name),
            "serve": partial(bus.serve, "SPARE", Servant(self.program)),
        }


def polling(program, bus):
    screen = Screen(program)
    for number, domain in enumerate(DOMAINS):
        with program.call("watch"):
            screen.watches[number] = bus.domain(domain).watch()
    with program.call("subscribe"):
        news = bus.subscribe("NEWS")

    def open_spare_watch(number):
        return bus.domain("FRA").watch()

    def read_spare_watch(number, seconds):
        until = now() + seconds
        while now() < until:
            with program.call("get", timeout=TICK_S):
                screen.show(number, screen.watches[number].get(timeout=TICK_S))

    program.start_thread(Panes(program, bus).run_threaded, False)
    _start_threads(screen, bus, open_spare_watch, read_spare_watch)
    while not program.terminated:
        with program.call("get", timeout=TICK_S):
            with contextlib.suppress(odsbus.Timeout):
                screen.show(0, screen.watches[0].get(timeout=TICK_S))
            with contextlib.suppress(odsbus.Timeout):
                screen.show(1, screen.watches[1].get(timeout=0))
            with contextlib.suppress(odsbus.Timeout):
                for _ in range(100):
                    screen.hear(news.get(timeout=0))


def callback(program, bus):
    screen = Screen(program)

    def open_watch(number, domain="FRA"):
        return bus.domain(domain).watch(callback=partial(screen.show, number))

    for number, domain in enumerate(DOMAINS):
        with program.call("watch"):
            screen.watches[number] = open_watch(number, domain)
    with program.call("subscribe"):
        bus.subscribe("NEWS", callback=screen.hear)
    program.start_thread(Panes(program, bus).run_threaded, True)
    _start_threads(screen, bus, open_watch, lambda _, seconds: time.sleep(seconds))
    for _ in program.ticks():
        pass


def _start_threads(screen, bus, open_watch, read_watch):
    program = screen.program

    def sample():
        for _ in program.ticks():
            screen.sample()

    def open_and_close():
        openers = screen.spare_openers(bus)
        for _ in program.ticks(0.3):
            if program.finishing:
                return
            number, what = next(screen.spare_numbers), program.rng.choice(sorted(openers))
            with program.call("watch") as outcome:
                screen.watches[number] = open_watch(number)
            if not outcome["error"]:
                read_watch(number, program.rng.uniform(0.1, 1.5))
                with program.call("close watch", watch=number):
                    screen.watches.pop(number).close()
            with program.call(what) as outcome:
                spare = openers[what]()
            if not outcome["error"]:
                with program.call("close"):
                    spare.close()

    program.start_thread(sample)
    program.start_thread(open_and_close)
    program.log("ready")


def run_async(program):
    anyio.run(_async_display, program, backend=program.rng.choice(["asyncio", "trio"]))


async def _async_display(program):
    screen = Screen(program)

    async def follow(events, handle):
        async for event in events:
            handle(event)

    async def open_watch(number, domain="FRA"):
        with program.call("watch"):
            screen.watches[number] = await bus.domain(domain).watch()
            tasks.start_soon(follow, screen.watches[number], partial(screen.show, number))

    async def open_and_close():
        openers = screen.spare_openers(bus)
        while not program.finishing:
            number, what = next(screen.spare_numbers), program.rng.choice(sorted(openers))
            await open_watch(number)
            await anyio.sleep(program.rng.uniform(0.1, 1.5))
            if number in screen.watches:
                with program.call("close watch", watch=number):
                    await screen.watches.pop(number).close()
            with program.call(what) as outcome:
                spare = await openers[what]()
            if not outcome["error"]:
                with program.call("close"):
                    await spare.close()
            await anyio.sleep(0.3)

    async with (
        odsbus.open_bus(program.name, timeout=None) as bus,
        anyio.create_task_group() as tasks,
    ):
        for number, domain in enumerate(DOMAINS):
            await open_watch(number, domain)
        with program.call("subscribe"):
            tasks.start_soon(follow, await bus.subscribe("NEWS"), screen.hear)
        tasks.start_soon(open_and_close)
        tasks.start_soon(Panes(program, bus).run_async, tasks)
        tasks.start_soon(edit_async, program, bus, tasks)
        program.log("ready")
        while not program.terminated:
            screen.sample()
            await anyio.sleep(TICK_S)
        tasks.cancel_scope.cancel()
