"""Every wait ends, and no waiting thread or task holds up another."""

import logging
import signal
import sys
import threading

import anyio
import pytest

import odsbus
from tests.processes import PATIENCE_S, follow_until, preloadable, read_until

OPENINGS = ["domain('FRA').watch('G')", "serve('s', object())", "domain('FRA').standby('g', 'G')"]


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_polled_watch_turns_stale_while_another_thread_waits_for_a_stopped_daemon(site, opening):
    host = site.daemon("a", lease_s=1, discovery_s=0).start()
    host.connect().domain("FRA").create("F")
    program = host.python(
        "import odsbus, threading, time\n"
        "bus = odsbus.connect()\n"
        "watch = bus.domain('FRA').watch()\n"
        "while not watch.synced or watch.objects['F'].stale: watch.get()\n"
        "input('live\\n')\n"
        f"threading.Thread(target=lambda: bus.{opening}, daemon=True).start()\n"
        "while True:\n"
        "    try:\n"
        "        print(watch.get(timeout=0.1).kind)\n"
        "    except odsbus.Timeout:\n"
        "        time.sleep(0.01)\n"
    )
    assert program.line() == "live"
    host.process.signal(signal.SIGSTOP)
    program.tell()
    assert {program.line(), program.line()} == {"gap", "stale"}


@pytest.mark.parametrize("call", ["subscribe('a', durable='log')", "serve('s', object())"])
def test_a_client_stays_live_while_it_waits_for_a_deaf_host(site, lan_daemon, call):
    near, deaf = site.start(lan_daemon("near", lease_s=1), lan_daemon("deaf", lease_s=1))
    program = near.python(
        "import odsbus\n"
        "bus = odsbus.connect()\n"
        "bus.domain('FRA').create('F')\n"
        "input('created\\n')\n"
        f"bus.{call}\n"
        "input('returned\\n')\n"
    )
    assert program.line() == "created"
    watch = near.connect().domain("FRA").watch()
    follow_until(watch, lambda: "F" in watch.objects and not watch.objects["F"].stale)
    deaf.node.drop(incoming=f"ip saddr != {deaf.node.address}")
    program.tell()
    with pytest.raises(odsbus.Timeout):
        read_until(watch, odsbus.Stale, within_s=2.5)
    deaf.node.drop()
    assert program.line() == "returned"


def test_a_logging_handler_that_blocks_keeps_no_wait_from_ending(site):
    host = site.daemon("a", lease_s=1, discovery_s=0).start()
    bus, entered, release = host.connect(), threading.Event(), threading.Event()

    class Stuck(logging.Handler):
        def handle(self, record):
            entered.set()
            release.wait()

    logging.getLogger("odsbus").addHandler(handler := Stuck())
    try:
        host.kill()
        assert entered.wait(PATIENCE_S)
        host.start()
        assert bus.listeners(timeout=PATIENCE_S) == []
    finally:
        release.set()
        logging.getLogger("odsbus").removeHandler(handler)


def test_a_signal_handler_may_wait_for_a_thread_that_uses_the_bus(site):
    host = site.daemon("a", lease_s=600, discovery_s=0).start()
    program = host.python(
        "import odsbus, signal, sys, threading\n"
        "bus = odsbus.connect()\n"
        "def stop(*_):\n"
        "    worker = threading.Thread(target=lambda: (bus.flush(), print('flushed')))\n"
        "    worker.start()\n"
        "    worker.join()\n"
        "    sys.exit()\n"
        "quiet = bus.subscribe('quiet')\n"
        "signal.signal(signal.SIGALRM, stop)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.05)\n"
        "quiet.get()\n"
    )
    assert program.rest() == ["flushed"]


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_cancelled_task_can_use_the_bus_in_its_shielded_clean_up(host, backend):
    messages = host.connect().subscribe("a", durable="log")

    async def main():
        with anyio.CancelScope() as outer:
            async with odsbus.open_bus(socket=host.socket) as bus:
                outer.cancel()
                with anyio.fail_after(PATIENCE_S, shield=True):
                    await anyio.sleep(0.01)
                    await bus.publish("a", "goodbye", certified=True)

    anyio.run(main, backend=backend)
    assert messages.get(PATIENCE_S).value == "goodbye"


# What a suspend does to a process's clocks: only CLOCK_BOOTTIME moves on.
SUSPEND = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int asleep_s;

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_BOOTTIME) now->tv_sec += asleep_s;
    return result;
}
"""
SLEEPER = """
import anyio, ctypes, odsbus

def suspend():
    input("synced\\n")
    ctypes.c_int.in_dll(ctypes.CDLL(None), "asleep_s").value = 1000

def threaded():
    watch = odsbus.connect().domain("FRA").watch()
    while not watch.synced:
        watch.get()
    suspend()
    print(watch.get().kind)

async def awaited():
    async with odsbus.open_bus() as bus:
        watch = await bus.domain("FRA").watch()
        while not watch.synced:
            await watch.get()
        suspend()
        print((await watch.get()).kind)
"""


@pytest.mark.parametrize("client", ["threaded()", "anyio.run(awaited)"])
def test_the_lease_counts_the_time_that_the_machine_was_suspended(site, tmp_path, client):
    host = site.daemon("a", lease_s=600, discovery_s=0).start()
    (source := tmp_path / "suspend.c").write_text(SUSPEND)
    environment = {"LD_PRELOAD": str(preloadable(source, tmp_path)), "ODSBUS_SOCKET": host.socket}
    program = site.spawn([sys.executable, "-u", "-c", SLEEPER + client], environment)
    assert program.line() == "synced"
    host.process.signal(signal.SIGSTOP)
    program.tell()
    assert program.line() == "gap"
