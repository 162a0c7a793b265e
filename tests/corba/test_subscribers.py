"""CORBA subscribers, and what they are told in each failure."""

import itertools
import signal
import time

import pytest

from odsbus import ObjectRef
from tests.corba.rig import LEASE_MS, SHORT_LEASE_MS
from tests.processes import wait_until

TAG = "FDS.LH224"
SYNCED = ("synced", [])


def kinds(events):
    return [event[0] for event in events]


@pytest.mark.smoke
def test_a_subscriber_gets_the_state_and_then_each_event(program, gateway, fra):
    flight = fra.create(TAG, {"CTD": "12:30", "runway": "25C"})
    fra.create("WX.EDDF", {"CTD": "no flight"})
    program.subscribe(gateway, "FDS.*", ["CTD"])
    program.subscribe(gateway, "FDS.*", [], name="list")
    assert program.until("synced") == [("created", TAG, {"CTD": "12:30"}, False), SYNCED]
    assert program.until("synced", "list") == [("created", TAG, {}, False), SYNCED]
    flight.set("runway", "18")
    flight.update({"CTD": "12:44", "runway": "07"})
    assert program.next() == ("changed", TAG, {"CTD": "12:44"})
    flight.mark_stale()
    assert program.next() == ("stale", TAG, "marked stale by its owner")
    flight.set("runway", "18")
    assert program.next() == ("live", TAG, {"CTD": "12:44"})
    flight.delete()
    assert program.next() == ("deleted", TAG, "deleted")
    assert kinds(program.until("deleted", "list")) == ["stale", "live", "deleted"]


def test_subscribing_again_and_unsubscribing(program, gateway, fra):
    flight = fra.create(TAG, {"CTD": "12:30"})
    program.subscribe(gateway)
    program.until("synced")
    program.subscribe(gateway)
    assert kinds(program.until("synced")) == ["gap", "stale", "created", "synced"]
    name, reason = program.attempt(gateway.address, "subscribe", "display", "FRA", "WX.>", [], 3000)
    assert (name, "unsubscribe it first" in reason) == ("BadArgument", True)

    program.call(gateway.address, "unsubscribe", "display")
    flight.set("CTD", "12:44")
    gateway.kill()
    gateway.start()
    wait_until(lambda: program.attempt(gateway.address, "unsubscribe", "unknown") is None)
    program.subscribe(gateway, "WX.>")
    assert program.next() == SYNCED


def test_a_restarted_gateway_sends_the_present_unasked(program, gateway, fra):
    flight, gone = fra.create(TAG, {"CTD": "12:30", "runway": "18"}), fra.create("FDS.GONE")
    program.subscribe(gateway, "FDS.>", ["CTD"])
    program.until("synced")
    gateway.kill()
    flight.set("CTD", "12:44")
    gone.delete()
    fra.create("FDS.NEW", {"CTD": "13:00"})
    fra.create("WX.EDDF")
    gateway.start()
    events = program.until("synced")
    restarted = "the gateway has restarted"
    assert events[0] == ("gap", restarted)
    assert sorted(events[1:3]) == [("stale", "FDS.GONE", restarted), ("stale", TAG, restarted)]
    assert sorted(events[3:5]) == [
        ("created", TAG, {"CTD": "12:44"}, False),
        ("created", "FDS.NEW", {"CTD": "13:00"}, False),
    ]
    assert events[5:] == [("deleted", "FDS.GONE", "absent"), SYNCED]

    gateway.stop()
    assert program.next() == ("gap", "the gateway has stopped")
    assert kinds([program.next(), program.next()]) == ["stale", "stale"]


def test_heartbeats_stop_with_the_gateway_and_resume_only_after_a_gap(program, gateway, fra):
    flight = fra.create(TAG, {"CTD": "12:30"})
    program.subscribe(gateway, lease_ms=1000)
    wait_until(lambda: len(program.ask("heartbeats", "display")) > 2)
    program.until("synced")
    gateway.process.signal(signal.SIGSTOP)
    flight.set("CTD", "12:44")
    wait_until(lambda: time.monotonic() - program.ask("heartbeats", "display")[-1] > 1)
    before = program.ask("heartbeats", "display")
    program.ask("block", "display", True)
    gateway.process.signal(signal.SIGCONT)
    assert program.next() == ("gap", "the lease ran out")
    assert program.ask("heartbeats", "display") == before
    program.ask("block", "display", False)
    assert program.until("synced")[-2] == ("created", TAG, {"CTD": "12:44"}, False)
    assert len(program.ask("heartbeats", "display")) > len(before)


def test_the_loss_of_the_daemon_is_passed_on(program, gateway, host, fra):
    fra.create(TAG, {"CTD": "12:30"})
    program.subscribe(gateway)
    program.until("synced")
    host.kill()
    assert program.until("stale") == [("gap", "the daemon was lost"), ("stale", TAG, "daemon lost")]
    program.subscribe(gateway, name="meanwhile")
    host.start()
    assert program.until("live")[-1] == ("live", TAG, {"CTD": "12:30"})
    assert program.until("created", "meanwhile")[-1][:3] == ("created", TAG, {"CTD": "12:30"})


def test_hung_and_dead_subscribers_delay_nobody_and_are_dropped(new_program, new_gateway, fra):
    healthy, stopped, dead = new_program(), new_program(), new_program()
    gateway = new_gateway("--drop-after", "3").start()
    flight = fra.create(TAG, {"n": 0})
    blocked = [f"blocked {number}" for number in range(6)]
    displays = [(stopped, "display"), (dead, "display"), *((healthy, name) for name in blocked)]
    for program, name in [*displays, (healthy, "display")]:
        program.subscribe(gateway, lease_ms=LEASE_MS, name=name)
        program.until("synced", name)
    for name in blocked:
        healthy.ask("block", name, True)
    stopped.process.signal(signal.SIGSTOP)
    dead.process.kill()

    for number in range(1, 50):
        flight.set("n", number)
        assert healthy.next() == ("changed", TAG, {"n": number})
    assert "dropped" not in gateway.process.stderr  # So all that came while the others hung.
    wait_until(lambda: gateway.process.stderr.count("dropped a subscriber") == len(displays))
    flight.set("n", 50)
    assert healthy.next() == ("changed", TAG, {"n": 50})


def test_a_subscriber_that_hung_gets_a_gap_and_the_present(program, gateway, host, fra):
    flight = fra.create(TAG, {"n": 0})
    program.subscribe(gateway, lease_ms=SHORT_LEASE_MS)
    program.until("synced")
    program.ask("block", "display", True)
    for number in range(1, 1001):
        flight.set("n", number)
    wait_until(lambda: not any(client["watches"] for client in host.status()["clients"]))
    program.ask("block", "display", False)
    program.until("gap")
    assert program.until("synced")[-2:] == [("created", TAG, {"n": 1000}, False), SYNCED]

    program.ask("block", "display", True)
    flight.set("n", 0)
    program.next()
    gateway.stop()  # It does not wait for the call.


def test_a_slow_subscriber_gets_a_gap_and_the_present(program, gateway, fra):
    flight = fra.create(TAG, {"n": 0})
    program.subscribe(gateway, lease_ms=SHORT_LEASE_MS)
    program.until("synced")
    program.ask("delay", "display", 0.02)
    for number in range(1, 2001):
        flight.set("n", number)
    events = list(
        itertools.takewhile(lambda event: {"n": 2000} not in event, iter(program.next, 0))
    )
    assert "gap" in kinds(events)
    assert len(events) < 500


def test_a_callback_that_throws_is_logged_and_goes_on(program, gateway, fra):
    program.subscribe(gateway)
    program.until("synced")
    program.ask("throw_in", "display", "deleted")
    fra.create(TAG).delete()
    fra.create("FDS.NEXT")
    assert kinds(program.next() for _ in range(3)) == ["created", "deleted", "created"]
    wait_until(lambda: "deleted threw" in gateway.process.stderr)


def test_a_destroyed_callback_is_dropped_at_once(program, gateway):
    program.subscribe(gateway, lease_ms=SHORT_LEASE_MS)
    program.until("synced")
    program.ask("destroy", "display")
    wait_until(lambda: "dropped a subscriber to > in FRA" in gateway.process.stderr)


def test_a_value_that_cannot_be_passed_on_turns_its_object_stale(new_program, gateway, fra):
    program = new_program(code_set="ISO-8859-1")
    flight = fra.create(TAG, {"to": "Zürich"})
    program.subscribe(gateway)
    assert program.until("synced")[0] == ("created", TAG, {"to": "Zürich"}, False)
    damaged = ObjectRef("IDL:Tower:1.0", ((0, b"\1"),))
    for unfit in "東京", damaged, bytes(3_000_000):  # omniORB takes 2 MB by default.
        flight.set("to", unfit)
        while "cannot be passed" not in program.until("stale")[-1][2]:
            assert isinstance(unfit, bytes)
        flight.set("to", "Genève")
        assert program.until("created")[-1] == ("created", TAG, {"to": "Genève"}, False)
    fra.create("東").delete()
    events = [event for event in program.until("deleted") if event != SYNCED]
    assert events[0] == ("created", "\\u6771", {}, True)
    assert events[-1] == ("deleted", "\\u6771", "deleted")


def test_subscribers_are_bounded(program, gateway):
    for number in range(250):
        program.subscribe(gateway, name=f"{number}")
    refusal = program.attempt(gateway.address, "subscribe", "more", "FRA", ">", [], 3000)
    assert refusal == ("Refused", "the gateway has 250 subscribers")
    assert program.next("249") == SYNCED
