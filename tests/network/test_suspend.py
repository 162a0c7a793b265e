"""A host sleeps for longer than a lease, and its CLOCK_MONOTONIC does not count that time."""

import signal
import struct
import time
from pathlib import Path

from odsbus import Live, Stale, Synced
from tests.processes import PATIENCE_S, preloadable, read_until, wait_until

LEASE_S = 2

DISPLAY = """
import json, odsbus, sys
bus = odsbus.connect()
own = bus.domain("FRA").create("OWN", {"n": 1})
watch = bus.domain("FRA").watch("F")

def follow_until(state):
    while not watch.synced or watch.objects.get("F") != state:
        watch.get(20)
    print("live")

follow_until(odsbus.ObjectState({"n": 1}, False))
input()
print(json.dumps(watch.objects["F"].stale))
input()
follow_until(odsbus.ObjectState({"n": 2}, False))
input()
"""


class Machine:
    """Everything that `daemon` starts from now on can be suspended."""

    def __init__(self, daemon, folder):
        self._file = folder / "asleep"
        self._file.write_bytes(bytes(8))
        library = preloadable(Path(__file__).with_name("suspend_clock.c"), folder)
        daemon._prefix += ["env", f"LD_PRELOAD={library}", f"ASLEEP={self._file}"]

    def suspend(self, *processes):
        self._processes = processes
        for process in processes:
            process.signal(signal.SIGSTOP)
        self._since_ns = time.monotonic_ns()

    @property
    def asleep_s(self):
        return (time.monotonic_ns() - self._since_ns) / 1e9

    def wake(self):
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", time.monotonic_ns() - self._since_ns))
        for process in self._processes:
            process.signal(signal.SIGCONT)


def test_leases_that_ran_out_during_a_suspend_are_over_at_the_wake_up(site, lan_daemon, tmp_path):
    sleeper, other = lan_daemon("sleeper", lease_s=LEASE_S), lan_daemon("other", lease_s=LEASE_S)
    machine = Machine(sleeper, tmp_path)
    site.start(sleeper, other)
    domain = other.connect().domain("FRA")
    flight = domain.create("F", {"n": 1})
    display = sleeper.python(DISPLAY)
    assert display.line() == "live"
    watch = domain.watch("OWN", max_age=None)
    read_until(watch, Synced)

    sleeper.node.drop(incoming="")  # A sleeping machine receives nothing.
    machine.suspend(sleeper.process, display)
    flight.set("n", 2)
    assert isinstance(watch.get(PATIENCE_S), Stale)
    wait_until(lambda: machine.asleep_s > LEASE_S + 0.1)
    display.tell()
    machine.wake()
    assert not sleeper.sees(other)
    assert display.line() == "true"

    sleeper.node.drop()
    display.tell()
    assert display.line() == "live"
    assert read_until(watch, Live)[-1] == Live("OWN", {"n": 1})
    wait_until(lambda: sleeper.sees(other) and other.sees(sleeper))
