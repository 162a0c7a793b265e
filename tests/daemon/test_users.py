"""Real users of the machine: the socket's mode, who a rule applies to, and each one's share."""

import socket

import pytest

import odsbus
from odsbus._protocol import frames
from tests.daemon.rules import allow, as_user, hang_up
from tests.daemon.test_bad_input import hello
from tests.processes import PATIENCE_S, Daemon, read_until, wait_until

OPEN = '[daemon]\nsocket_mode = "0666"\n'


def alone(site, tables="", **limits):
    limits = {"discovery_s": 0} | limits
    return Daemon(site, "a", ["--group", "none"], limits=limits).configure(tables).start()


def test_only_the_sockets_group_can_connect(site):
    host = site.daemon("a", discovery_s=0).configure('[daemon]\nsocket_group = "60100"')
    as_user(host, "", 60001).wait()  # Skips before a daemon that is not root fails to start.
    source = "attempt(odsbus.connect)"
    member, other = (
        as_user(host.start(), source, 60001, groups=[60100]),
        as_user(host, source, 60002),
    )
    assert member.line() == "done"
    assert "Permission denied. Join the socket's group" in other.line()


def test_rules_go_by_user_and_by_each_of_its_groups_and_add_up(site):
    rules = allow(users=["60001"], publish=["a"]) + allow(groups=["60100"], publish=["b"])
    host = alone(site, OPEN + rules)
    source = """
def main():
    bus = odsbus.connect()
    attempt(bus.publish, "a", 1)
    attempt(bus.publish, "b", 1)
attempt(main)
"""
    cases = [
        (as_user(host, source, 60001), ["done", "Refused", "done"]),
        (as_user(host, source, 60002, gid=60100), ["Refused", "done", "done"]),
        (as_user(host, source, 60001, groups=[*range(1, 400), 60100]), ["done"] * 3),
        (as_user(host, source, 60002), ["Refused"]),
    ]
    for process, outcomes in cases:
        assert [line.split()[0] for line in process.rest()] == outcomes
    with pytest.raises(odsbus.Refused, match=r"\(uid 0\) connect"):
        host.connect()


def test_a_user_at_its_limits_leaves_room_for_another(site):
    host = alone(site, OPEN, max_user_clients=2, max_user_registrations=2, max_user_objects=2)
    buses = [host.connect(), host.connect()]
    for number, bus in enumerate(buses):
        bus.subscribe("a"), bus.domain("FRA").create(f"F{number}")
    with pytest.raises(odsbus.NoDaemon, match="max_user_clients"):
        host.connect()
    with pytest.raises(odsbus.Refused, match="max_user_registrations"):
        bus.subscribe("b")
    with pytest.raises(odsbus.Refused, match="max_user_objects"):
        bus.domain("FRA").create("G")
    source = "bus = odsbus.connect(); bus.subscribe('a'); attempt(bus.domain('FRA').create, 'F0')"
    assert as_user(host, source, 60001).line() == "done"
    bus.domain("FRA").create("G")  # The object that was taken over no longer counts.
    buses[0].close()
    wait_until(lambda: len(bus.status()["clients"]) == 1)
    host.connect().subscribe("b")


@pytest.mark.parametrize("growth", ["values", "names"])
def test_objects_cannot_grow_past_their_users_bytes(site, growth):
    bus = alone(site, user_object_bytes=100_000).connect()
    fra = bus.domain("FRA")
    watch, steady = fra.watch(max_age=None), fra.create("steady", {"value": bytes(20_000)})
    with pytest.raises(odsbus.Refused, match="user_object_bytes"):
        fra.create("large", {"value": bytes(90_000)})
    growing = fra.create("growing")
    with pytest.raises(odsbus.Refused, match="user_object_bytes"):
        for number in range(2000):
            growing.set(
                *(("value", bytes(number * 2000)) if growth == "values" else (f"n{number}", 0))
            )
            bus.flush(PATIENCE_S)
    assert read_until(watch, odsbus.Stale)[-1].tag == "growing"
    held = watch.objects["growing"].attributes
    assert 70_000 < len(held["value"]) < 80_000 if growth == "values" else 300 < len(held) < 800
    for number in range(50):  # Replacing a value takes no more room.
        steady.set("value", bytes([number]) * 20_000)
    fra.purge("growing")
    read_until(watch, odsbus.Deleted)
    assert not watch.objects["steady"].stale
    fra.create("large", {"value": bytes(70_000)})


def test_of_a_users_clients_the_one_that_leaves_most_unread_is_disconnected(site):
    host = alone(site, user_backlog_bytes=3_000_000)
    bus, deaf = host.connect("reader"), host.connect("deaf")
    read, unread = bus.subscribe("a"), deaf.subscribe("a")
    for _ in range(40):
        bus.publish("a", bytes(100_000))
        assert read.get(PATIENCE_S).kind == "message"
    wait_until(lambda: "user_backlog_bytes" in host.process.stderr)
    assert "deaf was disconnected" in host.process.stderr
    assert len(read_until(unread, odsbus.Gap)) < 40


def test_frames_that_are_never_finished_count_against_their_user(site):
    host = alone(site, user_backlog_bytes=1_000_000)
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect(host.socket)
        raw.sendall(hello() + frames.HEADER.pack(10_000_000, frames.CONTROL) + bytes(1_000_001))
        wait_until(lambda: "user_backlog_bytes" in host.process.stderr)


def test_replies_that_are_never_read_count_against_their_user(site):
    host = alone(site, user_backlog_bytes=200_000)
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect(host.socket)
        raw.sendall(hello() + frames.control("status", id=1) * 3000)
        wait_until(lambda: "user_backlog_bytes" in host.process.stderr)


def test_long_registrations_count_for_what_they_hold(site):
    bus = alone(site, max_user_registrations=20).connect()
    with pytest.raises(odsbus.Refused, match="max_user_registrations"):
        bus.domain("FRA").watch(attributes=[f"a{number}" for number in range(200)])
    servers = [bus.serve([f"s{n}.{m}" for m in range(1000)], object()) for n in range(15)]
    with pytest.raises(odsbus.Refused, match="a user may have 15000 servants' patterns"):
        bus.serve("more", object())
    servers[0].close()
    assert bus.serve("more", object()).patterns == ["more"]


def test_one_message_to_many_subscriptions_does_not_fill_the_memory(site):
    host = alone(site, user_backlog_bytes=10_000_000)
    bus = host.connect()
    bus.subscribe("_ODS.>")
    subscriptions = [bus.subscribe("a") for _ in range(300)]
    bus.publish("a", bytes(2_000_000))
    assert subscriptions[-1].get(PATIENCE_S).kind == "gap"
    with open(f"/proc/{host.process.popen.pid}/status") as status:
        peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak_kb < 250_000  # The copies would take 600 MB.


def test_saved_registrations_make_room_by_forgetting_those_not_connected(site):
    host = alone(site, saved_bytes=400)
    held = host.connect("held")
    held.subscribe("a")
    for name in ("first", "second"):
        with host.connect(name) as bus:
            bus.subscribe("a")
        wait_until(lambda: len(held.status()["clients"]) == 1)
    assert list(held._request("saved")) == ["held", "second"]


def test_rules_need_a_key_even_on_loopback(site):
    host = Daemon(site, "a", ["--group", site.group]).configure(allow())
    assert host.launch().process.wait() == 1
    assert "rules need a key, even on loopback" in host.process.stderr
    host.configure("discovery_s = 0").start()
    hang_up(host.configure('[daemon]\nkey_file = "new.key"\n' + allow()), "restart with it")
    assert host.connect().subscribe("a").pattern == "a"  # As before: the rule was not taken.
