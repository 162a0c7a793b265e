"""`growth.py JOB NUMBER [NAME]`: prints the seconds that one of the jobs below takes."""

import sys
from time import monotonic

import odsbus

SETS = 20_000


def listeners(bus: odsbus.Bus, count: int) -> float:
    start = monotonic()
    for number in range(count):
        bus.subscribe(f"WF.F{number}.>", durable=f"listener{number}")
    return monotonic() - start


def watches(bus: odsbus.Bus, count: int) -> float:
    start, domain = monotonic(), bus.domain("BENCH")
    for number in range(count):
        domain.watch(f"FDS.F{number}")
    return monotonic() - start


def small_sets(bus: odsbus.Bus, large_bytes: int) -> float:
    """For each `set()`, beside an attribute of that size."""
    radar = bus.domain("BENCH").create("radar", {"image": bytes(large_bytes), "sweep": 0})
    bus.flush()
    start = monotonic()
    for number in range(SETS):
        radar.set("sweep", number)
    bus.flush()
    return (monotonic() - start) / SETS


if __name__ == "__main__":
    job = {"listeners": listeners, "watches": watches, "small-sets": small_sets}[sys.argv[1]]
    with odsbus.connect(*sys.argv[3:]) as connected:
        print(job(connected, int(sys.argv[2])))
