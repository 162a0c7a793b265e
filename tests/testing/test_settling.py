"""What `settle` and `drain` wait for, and what they say when it does not happen."""

import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from typing import Protocol

import pytest

import odsbus

ECHO = """
import odsbus, sys
bus = odsbus.connect("echo")
bus.domain("FRA").create("ECHO", {})
bus.subscribe("ping", callback=print)
print("ready", flush=True)
for line in sys.stdin:
    for number in range(int(line)):
        bus.publish("numbers", number)
    print("sent", flush=True)
"""


@contextmanager
def program():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ECHO], text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def test_callbacks_have_run_and_so_have_those_that_they_caused(site):
    got, buses = [], [site.connect(host=one) for one in site.hosts]
    buses[1].subscribe("a", callback=lambda message: buses[1].publish("b", message.value))
    buses[2].subscribe("b", callback=lambda message: got.append(message.value))
    for number in range(3000):
        buses[0].publish("a", number)
    site.settle()
    assert got == list(range(3000))


def test_a_watch_with_a_callback_has_recovered_when_a_restart_returns(site):
    site.connect(host="alpha").domain("FRA").create("A", {})
    events = []
    watch = site.connect(host="bravo").domain("FRA").watch(callback=events.append)
    site.restart("bravo")
    assert [one.kind for one in events] == ["created", "synced", "gap", "stale", "live", "synced"]
    assert watch.synced


def test_events_are_left_unread(site):
    watch = site.connect(host="bravo").domain("FRA").watch()
    site.connect().domain("FRA").create("A", {})
    site.settle()
    assert not watch.objects
    assert {watch.get(0).kind, watch.get(0).kind} == {"created", "synced"}


def test_drain_takes_a_state_that_is_sent_only_as_it_is_read(site):
    site.connect().domain("FRA").create_all({f"T{number}": {} for number in range(2500)})
    watch = site.connect(host="bravo").domain("FRA").watch()
    assert len(site.drain(watch)) == 2501
    assert watch.synced


def test_changes_that_max_rate_holds_back_have_come(site):
    wind = site.connect().domain("FRA").create("WIND", {"kt": 0})
    watch = site.connect(host="bravo").domain("FRA").watch(max_rate=0.1)
    for knots in (1, 2, 3):
        wind.set("kt", knots)
        site.drain(watch)
        assert watch.objects["WIND"].attributes == {"kt": knots}


def test_clients_that_never_stop_sending_do_not_keep_a_fault_from_returning(site):
    bus, counts = site.connect(), []
    bus.subscribe("again", callback=lambda message: (counts.append(1), bus.publish("again", 1)))
    watch = site.connect(host="bravo").domain("FRA").watch()
    bus.publish("again", 1)
    site.partition("charlie")
    assert site.drain(watch)[-1] == odsbus.Synced(["charlie"])
    assert len(counts) > 8


def test_a_callback_that_does_not_return_is_named(site):
    bus, release = site.connect("slow"), threading.Event()
    bus.subscribe("work", callback=lambda _: release.wait())
    bus.publish("work", 1)
    try:
        site.waits_for_callbacks = False
        site.settle()
        site.waits_for_callbacks, site.timeout = True, 0.05
        bus.flush()
        messages = set()
        while not any("callback" in one for one in messages):  # A slow run may time out earlier.
            with pytest.raises(odsbus.Timeout, match="the site did not settle within") as raised:
                site.settle()
            messages.add(str(raised.value))
            site.timeout *= 2
        assert str(raised.value).endswith("the callback of slow for work did not finish")
    finally:
        release.set()


def test_servants_and_dispatched_callbacks_are_not_waited_for(site):
    class Work(Protocol):
        def work(self) -> None: ...

    class Slow:
        def work(self):
            entered.set()
            release.wait()

    entered, release, queued = threading.Event(), threading.Event(), []
    bus = site.connect(dispatch=queued.append)
    bus.subscribe("work", callback=print)
    bus.publish("work", 1)
    site.connect(host="bravo").serve("SLOW", Slow())
    errors = []

    def call():
        with pytest.raises(odsbus.Error) as raised:
            bus.proxy("SLOW", Work, timeout=100).work()
        errors.append(raised.value)

    caller = threading.Thread(target=call)
    caller.start()
    try:
        assert entered.wait(30)
        site.stop("bravo", crash=True)
        caller.join()
    finally:
        release.set()
    assert len(queued) == len(errors) == 1


@pytest.mark.slow
def test_a_program_in_another_process(site):
    display = site.connect(host="bravo")
    numbers, watch = display.subscribe("numbers"), display.domain("FRA").watch()
    with program() as process:
        print(2000, file=process.stdin, flush=True)
        assert process.stdout.readline() == "sent\n"
        site.restart("alpha", crash=False)
        assert [one.value for one in site.drain(numbers)] == list(range(2000))
        site.drain(watch)
        assert not watch.objects["ECHO"].stale
        site.silence(process.pid)
        assert watch.get(0) == odsbus.Stale("ECHO", "owner silent")


@pytest.mark.slow
def test_a_stopped_program_is_named_and_is_not_taken_for_silent(site):
    watch = site.connect(host="bravo").domain("FRA").watch()
    with program() as process:
        site.drain(watch)
        process.send_signal(signal.SIGSTOP)
        site.timeout, message = 0.25, ""
        while "echo did not read" not in message or "," in message:  # A slow run may name others.
            with pytest.raises(odsbus.Timeout) as raised:
                site.partition("charlie")
            message, site.timeout = str(raised.value), site.timeout * 2
        process.send_signal(signal.SIGCONT)
        site.timeout = 30
        site.partition("charlie")
        assert site.drain(watch) == [odsbus.Synced(["charlie"])]


def test_clients_are_patient_until_their_daemon_is_stopped(site):
    bus = site.connect()
    assert (bus.status()["lease_s"], bus._driver.core.lease_s) == (3, 3600)
    site.stop("alpha")
    assert bus._driver.core.lease_s == 3
    site.start("alpha")
    assert bus._driver.core.lease_s == 3600
