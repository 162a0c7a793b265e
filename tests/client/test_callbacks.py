"""Callbacks, and `dispatch=` for GUIs."""

import queue
import threading

import pytest

import odsbus
from tests.processes import PATIENCE_S, wait_until


def test_a_callback_that_raises_is_logged_and_gets_the_next_event(host, caplog):
    bus, seen = host.connect(), []

    def fragile(message):
        seen.append(message.value)
        raise SystemExit if message.value else ZeroDivisionError("in the application")

    bus.subscribe("a", callback=fragile)
    for number in range(3):
        bus.publish("a", number)
    wait_until(lambda: seen == [0, 1, 2])
    assert "the callback for a raised" in caplog.text
    assert "ZeroDivisionError: in the application" in caplog.text


def test_callbacks_that_block_hold_up_no_other(host):
    bus, release, blocked, seen = host.connect(), threading.Event(), [], []
    for _ in range(20):
        bus.subscribe("a", callback=lambda message: (blocked.append(message.value), release.wait()))
    bus.subscribe("a", callback=lambda message: seen.append(message.value))
    polled = bus.subscribe("a")
    for number in range(3000):
        bus.publish("a", number)
    wait_until(lambda: seen == list(range(3000)))
    assert polled.get(PATIENCE_S).value == 0
    assert blocked == [0] * 20
    release.set()
    wait_until(lambda: len(blocked) == 20 * 3000)


def test_a_callback_can_use_the_bus_in_every_way(host):
    bus, results = host.connect(), queue.Queue()

    def busy(message):
        inner = bus.subscribe("inner")
        for number in range(100_000):  # Far more than the buffers hold.
            bus.publish("outer", number)
        bus.publish("inner", "echo")
        bus.flush(PATIENCE_S)
        bus.domain("FRA").create("F")
        outer.close()
        echo = inner.get(PATIENCE_S).value
        bus.close()
        results.put((message.value, echo))

    outer = bus.subscribe("outer", callback=busy)
    host.connect().publish("outer", "go")
    assert results.get(timeout=PATIENCE_S) == ("go", "echo")


def test_one_callback_never_runs_twice_at_once(host):
    bus, running, seen = host.connect(), threading.Lock(), []

    def exclusive(message):
        seen.append((message.value, running.acquire(blocking=False)))
        bus.status()
        running.release()

    bus.subscribe("a", callback=exclusive)
    for number in range(300):
        bus.publish("a", number)
    wait_until(lambda: seen == [(number, True) for number in range(300)])


def test_dispatch_runs_callbacks_on_the_gui_thread_one_call_at_a_time(host):
    calls, seen = queue.Queue(), []
    flight = host.connect().domain("FRA").create("F", {"n": 0})
    bus = host.connect(dispatch=calls.put)

    def show(event):
        seen.append((threading.current_thread(), watch.objects["F"].attributes["n"]))

    watch = bus.domain("FRA").watch(callback=show, max_age=None)
    waiting = calls.get(timeout=PATIENCE_S)
    proof = bus.domain("FRA").watch()
    for number in range(1, 500):
        flight.set("n", number)
    while "F" not in proof.objects or proof.objects["F"].attributes["n"] < 499:
        proof.get(PATIENCE_S)
    assert calls.empty()
    assert watch.objects == {}
    waiting()
    while len(seen) < 501:
        calls.get(timeout=PATIENCE_S)()
    assert seen == [(threading.current_thread(), n) for n in (0, 0, *range(1, 500))]


def test_the_library_leaves_no_thread_behind(host):
    before, seen = set(threading.enumerate()), []
    with odsbus.connect(socket=host.socket) as bus:
        subscription = bus.subscribe("a", callback=seen.append)
        bus.publish("a", 1)
        wait_until(lambda: seen)
        with pytest.raises(RuntimeError, match="callback"):
            subscription.get()
    wait_until(lambda: set(threading.enumerate()) <= before, within_s=5)


def test_a_dispatch_that_fails_is_tried_again(host, caplog):
    failures, seen = [RuntimeError("no main loop yet")] * 2, []

    def dispatch(call):
        if failures:
            raise failures.pop()
        call()

    host.connect(dispatch=dispatch).domain("FRA").watch(callback=seen.append)
    wait_until(lambda: seen == [odsbus.Synced([])])
    assert caplog.text.count("dispatch failed") == 1
