"""Publishing and subscribing through real daemons."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pytest

import odsbus
from tests.processes import PATIENCE_S, read_until, wait_until


def drained(bus, subscription, subject):
    """All that the subscription has up to now: order makes a last message the proof."""
    bus.publish(subject, "the end")
    return up_to_the_end(subscription)


def up_to_the_end(subscription):
    events = [subscription.get(PATIENCE_S)]
    while events[-1].value != "the end":
        events.append(subscription.get(PATIENCE_S))
    return [(event.subject, event.value) for event in events[:-1]]


def test_a_message_reaches_subscribers_here_and_on_other_hosts(site):
    hosts = site.hosts("a", "b")
    subscriptions = [host.connect().subscribe("WX.*.wind") for host in hosts]
    value = {"dir": 250, "gusts": [12.5, None], "at": datetime.now(UTC), "raw": b"\0", "é": "風"}
    hosts[0].connect("wx").publish("WX.EDDF.wind", value, headers={"source": "mast 3"})
    for subscription in subscriptions:
        message = subscription.get(PATIENCE_S)
        assert message == odsbus.Message("WX.EDDF.wind", value, "wx", {"source": "mast 3"})
        assert message.kind == "message"
    with pytest.raises(dataclasses.FrozenInstanceError):
        message.value = 1


def test_whatever_is_published_after_subscribe_returns_arrives(site):
    near, far = (host.connect() for host in site.hosts("a", "b"))
    for number in range(200):
        with far.subscribe(f"round.{number}") as subscription:
            near.publish(f"round.{number}", number)
            assert subscription.get(PATIENCE_S).value == number


def test_each_matching_subscription_gets_a_message_exactly_once(host):
    bus = host.connect()
    subscriptions = [bus.subscribe(one) for one in ("a.b", "a.b", "a.*", "*.b", "a.>", ">")]
    for subject in ("a.b", "a", "a.b.c"):
        bus.publish(subject, 1)
    bus.publish("a.b", "the end")
    got = [[subject for subject, _ in up_to_the_end(one)] for one in subscriptions]
    assert got == [["a.b"]] * 4 + [["a.b", "a.b.c"], ["a.b", "a", "a.b.c"]]


@pytest.mark.parametrize("pattern", ["a.b>", "a.>.b", "a..b", "", "a b", "a.", "x" * 256])
def test_a_bad_pattern_is_refused_at_the_call(host, pattern):
    with pytest.raises(ValueError, match="bad pattern"):
        host.connect().subscribe(pattern)


def test_a_bad_call_sends_nothing_and_harms_nothing(host):
    bus = host.connect()
    subscription = bus.subscribe(">")
    for subject in ("a.*", "a.>", "_ODS.host.up", "ODS.FRA.create.X"):
        with pytest.raises(ValueError, match="bad subject"):
            bus.publish(subject, 1)
    for subject, value, headers in ((b"a", 1, None), ("a", [1, {2}], None), ("a", 1, [])):
        with pytest.raises(TypeError):
            bus.publish(subject, value, headers=headers)
    assert drained(bus, subscription, "a") == []


def test_values_are_copied_at_the_call(host):
    bus = host.connect()
    subscription = bus.subscribe("a")
    value = [0]
    for value[0] in range(100):
        bus.publish("a", value)
    assert drained(bus, subscription, "a") == [("a", [number]) for number in range(100)]


def test_order_holds_across_subjects_and_sizes_up_to_the_largest(site):
    near, far = (host.connect() for host in site.hosts("a", "b"))
    subscription = far.subscribe(">")
    sent = [(f"s{size}", os.urandom(size)) for size in (1, 70_000, 0, 16 << 20, 2, 9000)]
    for subject, value in sent:
        near.publish(subject, value)
    assert drained(near, subscription, "end") == sent
    with pytest.raises(ValueError, match="at most 16 MB"):
        near.publish("s", bytes(17 << 20))


def test_threads_share_a_connection(host):
    bus = host.connect()
    results = {}

    def echo(name):
        subscription = bus.subscribe(name)
        results[name] = []
        for number in range(300):
            bus.publish(name, number)
            results[name].append(subscription.get(PATIENCE_S).value)

    threads = [threading.Thread(target=echo, args=(f"t{n}",)) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {f"t{n}": list(range(300)) for n in range(6)}


def test_the_end_of_a_burst_goes_out_though_the_publisher_does_nothing_more(host):
    subscription = host.connect().subscribe("burst")
    host.python(
        "import odsbus\n"
        "bus = odsbus.connect()\n"
        "for number in range(50): bus.publish('burst', number)\n"
        "input()"
    )
    assert [subscription.get(PATIENCE_S).value for _ in range(50)] == list(range(50))


def test_flush_waits_for_every_flow_controlled_host(site):
    near, far = site.hosts("a", "b", lease_s=30)
    bus = near.connect()
    far.process.signal(signal.SIGSTOP)
    bus.publish("a", 1)
    with pytest.raises(odsbus.Timeout) as timeout:
        bus.flush(timeout=0.3)
    assert isinstance(timeout.value, TimeoutError)
    far.process.signal(signal.SIGCONT)
    bus.flush(timeout=PATIENCE_S)


def test_closing_ends_iteration_in_another_thread(host):
    bus = host.connect()
    first, second = bus.subscribe("a"), bus.subscribe("a")
    seen = []
    threads = [threading.Thread(target=seen.extend, args=(one,)) for one in (first, second)]
    for thread in threads:
        thread.start()
    bus.publish("a", 1)
    wait_until(lambda: len(seen) == 2)
    first.close()
    threads[0].join(PATIENCE_S)
    assert [thread.is_alive() for thread in threads] == [False, True]
    bus.close()
    threads[1].join(PATIENCE_S)
    assert not threads[1].is_alive()
    for call in (second.get, bus.flush, lambda: bus.publish("a", 1), lambda: bus.subscribe("a")):
        with pytest.raises(odsbus.Closed):
            call()


def test_advisories_reach_only_those_who_name_them(site):
    (first,) = site.hosts("a")
    bus = first.connect()
    advisories, everything = bus.subscribe("_ODS.host.*"), bus.subscribe(">")
    second = site.daemon("b").start()
    assert advisories.get(PATIENCE_S) == odsbus.Message(
        "_ODS.host.up", {"text": "b is up", "host": "b"}, "a"
    )
    second.stop()
    assert read_until(advisories, odsbus.Message)[0].value["text"] == "b has left"
    assert drained(bus, everything, "a") == []


def test_with_no_daemon_the_error_says_how_to_start_one(tmp_path):
    with pytest.raises(odsbus.NoDaemon, match=f"`odsbus daemon --socket {tmp_path}/none.sock`"):
        odsbus.connect(socket=tmp_path / "none.sock")


def test_connect_can_wait_for_a_daemon(site):
    daemon = site.daemon("late")
    with pytest.raises(odsbus.NoDaemon):
        daemon.connect(timeout=0.1)
    daemon.launch()
    assert daemon.connect(timeout=None).status()["host"] == "late"


def test_local_buses_are_private_and_leave_nothing_behind():
    with odsbus.testing.local_bus() as one, odsbus.testing.local_bus("two") as two:
        subscription = two.subscribe(">")
        one.publish("a", 1)
        one.flush(PATIENCE_S)
        with odsbus.connect(socket=two.socket) as other:
            assert drained(other, subscription, "a") == []
    assert not os.path.exists(os.path.dirname(one.socket))


def test_importing_the_client_loads_none_of_the_heavy_libraries():
    source = "import odsbus, sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", source], text=True).split())
    assert "odsbus" in loaded
    assert not loaded & {"trio", "anyio", "click", "rich", "construct"}
