"""A restarted gateway's objects never beat those of an owner that came later."""

import signal
import socket
import time

import pytest

from odsbus import ObjectState
from tests.processes import follow_until, wait_until

TAG = "FDS.LH224"
OLD, NEW = {"by": "corba"}, {"by": "standby"}


@pytest.fixture
def beta(site, host):
    daemon = site.daemon("beta").start()
    wait_until(lambda: host.sees(daemon) and daemon.sees(host))
    return daemon


def take_over(daemon):
    bus = daemon.connect()
    taken = bus.domain("FRA").create(TAG, NEW)
    bus.flush()
    return taken


def watch_on(daemon):
    return daemon.connect().domain("FRA").watch(max_age=None)


def await_state(watch, tag, attributes, stale):
    follow_until(watch, lambda: watch.objects.get(tag) == ObjectState(attributes, stale))


def restart(gateway, program, owner):
    gateway.start()
    wait_until(lambda: program.attempt(owner, "alive") is None)


def assert_is_lost(program, publisher):
    assert wait_until(lambda: program.attempt(publisher, "set_long", "n", 1))[0] == "NotOwner"


@pytest.mark.parametrize("daemon_restarts", [False, True])
def test_a_later_owner_on_a_missing_host_keeps_the_object(
    site, host, beta, program, gateway, daemon_restarts
):
    gamma = site.daemon("gamma").start()
    display = watch_on(gamma)
    owner, flight = program.own(gateway, TAG, OLD)
    program.call(other := program.call(owner, "publisher", "FRA", "OTHER"), "obj_created", {})
    await_state(display, TAG, OLD, False)
    gateway.kill()
    taken = take_over(beta)
    await_state(display, TAG, NEW, False)
    beta.process.signal(signal.SIGSTOP)
    await_state(display, TAG, NEW, True)
    if daemon_restarts:
        host.kill()
        host.start()
    wait_until(lambda: host.status()["missing"] == ["beta"])

    for number in range(2):  # A second restart must not forget the doubt.
        restart(gateway, program, owner)
        program.call(other, "set_long", "n", number)
        if not daemon_restarts:  # The daemon has heard of no other claim on this one.
            await_state(display, "OTHER", {"n": number}, False)
        time.sleep(1)  # Time for the display's host to tell of the later claim.
        assert is_stale_or_absent(gamma, TAG)
        assert is_stale_or_absent(gamma, "OTHER") == daemon_restarts
        if number == 0:
            gateway.kill()

    beta.process.signal(signal.SIGCONT)
    await_state(display, TAG, NEW, False)
    await_state(display, "OTHER", {"n": 1}, False)
    assert_is_lost(program, flight)
    assert taken.owned


def is_stale_or_absent(daemon, tag):
    with watch_on(daemon) as watch:
        while watch.get(20).kind != "synced":
            pass
        return tag not in watch.objects or watch.objects[tag].stale


@pytest.mark.parametrize("end", ["delete", "mark_stale"])
def test_an_object_that_a_later_owner_deleted_or_left_stale_does_not_come_back(
    host, beta, program, gateway, watch, end
):
    owner, flight = program.own(gateway, TAG, OLD)
    await_state(watch, TAG, OLD, False)
    gateway.kill()
    taken = take_over(beta)
    await_state(watch, TAG, NEW, False)
    getattr(taken, end)()
    follow_until(watch, lambda: TAG not in watch.objects or watch.objects[TAG].stale)
    restart(gateway, program, owner)
    assert program.attempt(flight, "set_long", "n", 1)[0] == "NotOwner"
    assert is_stale_or_absent(host, TAG)


def test_a_call_that_comes_while_the_gateway_starts_waits_for_it(host, new_program, gateway):
    program = new_program(call_timeout_ms=500)
    owner = wait_until(lambda: registered(program, gateway))
    gateway.kill()
    host.process.signal(signal.SIGSTOP)  # The gateway listens, and then waits for its daemon.
    gateway.launch()
    wait_until(lambda: is_listening(gateway.port))
    outcomes = {program.attempt(owner, "alive")[0] for _ in range(3)}
    host.process.signal(signal.SIGCONT)
    assert "TIMEOUT" in outcomes
    assert "OBJECT_NOT_EXIST" not in outcomes  # That would tell it that its objects are lost.
    wait_until(lambda: program.attempt(owner, "alive") is None)


def registered(program, gateway):
    owner = program.attempt(gateway.address, "register_owner", "fdps", 60_000)
    return not isinstance(owner, tuple) and owner


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_gateway_that_cannot_start_exits_although_a_call_waits_for_it(host, gateway):
    gateway.kill()
    host.process.signal(signal.SIGSTOP)
    gateway.launch()
    wait_until(lambda: is_listening(gateway.port))
    with socket.create_connection(("127.0.0.1", gateway.port)):
        host.kill()
        assert gateway.process.wait() == 1
    assert "daemon" in gateway.process.stderr
