"""No heartbeat keeps a value live past the bus's lease, even if the gateway dies just after it."""

import itertools
import signal
import time

import pytest

from tests.processes import follow_until, wait_until

BUS_LEASE_S, LEASE_S = 3.0, 1.5
LEASE_MS = 1500
DELIVERY_S = 0.15  # From the gateway's decision to the subscriber's clock, on a busy machine.
OWNER = """
import odsbus
flight = odsbus.connect().domain("FRA").create("FAR", {"n": 1})
input()
"""


def calls(program):
    return program.ask("calls", "display")


def heartbeats(some_calls):
    return [at for at, name, *_ in some_calls if name == "heartbeat"]


def trusted_until(program, tag):
    """When the lease from the last heartbeat before the object's first `stale` would have ended."""
    before = itertools.takewhile(lambda call: call[1:3] != ("stale", tag), calls(program))
    return heartbeats(before)[-1] + LEASE_S


def subscribe_to_both(program, gateway):
    with gateway.host.connect().domain("FRA").watch(max_age=None) as watch:
        follow_until(watch, lambda: len(watch.objects) == 2)
    program.subscribe(gateway, lease_ms=LEASE_MS)
    program.until("synced")


@pytest.mark.parametrize("hung", ["host", "owner"])
def test_only_the_objects_of_a_late_source_turn_stale_and_in_time(
    site, host, program, gateway, fra, hung
):
    beta = site.daemon("beta").start()
    wait_until(lambda: host.sees(beta))
    owner, near = beta.python(OWNER), fra.create("NEAR")
    subscribe_to_both(program, gateway)
    time.sleep(BUS_LEASE_S)
    assert {call[1] for call in calls(program)} == {"heartbeat", "created", "synced"}

    process = beta.process if hung == "host" else owner
    process.signal(signal.SIGSTOP)
    hung_at = time.monotonic()
    *before, stale = program.until("stale")
    assert stale[1] == "FAR"
    assert trusted_until(program, "FAR") < hung_at + BUS_LEASE_S + DELIVERY_S
    if hung == "host":
        assert before == [("gap", "news from the bus is late")]
        assert program.until("synced")[-1] == ("synced", ["beta"])
    near.set("n", 2)
    assert program.next() == ("changed", "NEAR", {"n": 2})
    process.signal(signal.SIGCONT)
    assert program.until("live")[-1] == ("live", "FAR", {"n": 1})
    assert ("stale", "NEAR") not in [call[1:3] for call in calls(program)]
    times = heartbeats(calls(program))
    assert max(later - at for at, later in itertools.pairwise(times)) < LEASE_S


def test_a_host_that_catches_up_within_the_lease_is_live_and_synced_again(
    site, host, program, gateway, fra
):
    beta = site.daemon("beta").start()
    wait_until(lambda: host.sees(beta))
    beta.python(OWNER)
    fra.create("NEAR")
    subscribe_to_both(program, gateway)
    beta.process.signal(signal.SIGSTOP)
    program.until("stale")
    beta.process.signal(signal.SIGCONT)
    wait_until(lambda: ("live", "FAR") in [call[1:3] for call in calls(program)])
    assert program.until("synced")[-1] == ("synced", [])


def test_heartbeats_stop_early_when_the_gateways_daemon_hangs(host, program, gateway, fra):
    fra.create("NEAR")
    program.subscribe(gateway, lease_ms=LEASE_MS)
    program.until("synced")
    host.process.signal(signal.SIGSTOP)
    hung_at = time.monotonic()
    program.until("stale")
    assert trusted_until(program, "NEAR") < hung_at + BUS_LEASE_S + DELIVERY_S
    host.process.signal(signal.SIGCONT)
    wait_until(lambda: program.next() in [("live", "NEAR", {}), ("created", "NEAR", {}, False)])


def test_a_restarted_gateway_marks_everything_stale_before_its_first_heartbeat(
    program, gateway, fra
):
    fra.create("NEAR")
    program.subscribe(gateway)
    program.until("synced")
    gateway.kill()
    earlier = len(calls(program))
    gateway.start()
    program.until("synced")
    assert [call[1] for call in calls(program)[earlier:]][:3] == ["gap", "stale", "heartbeat"]


@pytest.mark.parametrize("lease_ms", [LEASE_MS, 3000])
def test_a_subscriber_that_needs_several_leases_for_the_state_gets_it(
    program, gateway, fra, lease_ms
):
    clock = fra.create("CLOCK")
    fra.create_all({f"F{number}": {} for number in range(300)})
    program.ask("delay", "display", 0.02)
    program.subscribe(gateway, lease_ms=lease_ms)

    def is_synced():
        clock.set("at", time.monotonic())
        time.sleep(0.2)
        return any(call[1] == "synced" for call in calls(program))

    wait_until(is_synced, within_s=60)
    latest = {call[2]: call for call in calls(program) if call[1] in ("created", "live", "stale")}
    assert len(latest) == 301
    assert all(call[1] == "live" or call[-1] is False for call in latest.values())
