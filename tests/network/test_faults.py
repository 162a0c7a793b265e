"""Real daemons in namespaces, while the network and the clocks misbehave."""

import os
import signal
from pathlib import Path

import pytest

import odsbus
from odsbus import Live, Stale, Synced
from tests import needs
from tests.processes import PATIENCE_S, Daemon, follow_until, preloadable, read_until, wait_until


def advisory(advisories, subject):
    while (message := advisories.get(PATIENCE_S)).subject != subject:
        pass
    return message.value


def flight_and_watch(near, far):
    flight = near.connect().domain("FRA").create("F", {"n": 1})
    watch = far.connect().domain("FRA").watch(max_age=None)
    assert read_until(watch, Synced) == [odsbus.Created("F", {"n": 1}), Synced([])]
    return flight, watch


def test_an_interface_is_never_guessed_and_never_used_in_the_clear_by_accident(site, lan):
    node = lan.node()
    unknown = Daemon(site, "a", ["--interface", "eth1", "--insecure"], node.prefix).launch().process
    assert unknown.wait() == 2
    assert f"choose from lo (127.0.0.1), eth0 ({node.address})" in unknown.stderr
    unkeyed = Daemon(site, "b", ["--interface", node.address], node.prefix).launch().process
    assert unkeyed.wait() == 2
    assert "--insecure" in unkeyed.stderr
    by_address = Daemon(site, "c", ["--interface", node.address, "--insecure"], node.prefix).start()
    assert "interface eth0, group 239.255.79.68:7500, no key" in by_address.ready_line


def test_without_an_interface_nothing_leaves_the_machine_or_enters_it(site, lan_daemon):
    outsider, neighbour = site.start(lan_daemon("outsider"), lan_daemon("neighbour"))
    flight_and_watch(outsider, neighbour)
    # A host's first packets can arrive before it has been joined.
    unjoined = [one.status()["counters"]["dropped_unjoined"] for one in (outsider, neighbour)]
    node = neighbour.node
    node.run("ip", "route", "add", "default", "dev", "eth0")
    first, second = site.start(*(Daemon(site, name, [], node.prefix) for name in ("x", "y")))
    messages = second.connect().subscribe("a")
    first.connect().publish("a", 1)
    assert messages.get(PATIENCE_S).value == 1
    assert [host["name"] for host in first.status()["hosts"]] == ["y"]
    assert first.status()["missing"] == []
    for daemon, before in zip((outsider, neighbour), unjoined, strict=True):
        assert len(daemon.status()["hosts"]) == 1
        assert daemon.status()["counters"]["dropped_unjoined"] == before


@pytest.mark.parametrize("fault", ["down", "renumbered"])
def test_delivery_resumes_when_the_interface_is_back(site, lan_daemon, fault):
    near, far = site.start(lan_daemon("a", lease_s=1.5), lan_daemon("b", lease_s=1.5))
    flight, watch = flight_and_watch(near, far)
    bus = near.connect()
    advisories, here = bus.subscribe("_ODS.interface.*"), bus.subscribe("a")
    near.node.run(
        "ip", *{"down": "link set eth0 down", "renumbered": "addr flush eth0"}[fault].split()
    )
    assert advisory(advisories, "_ODS.interface.down")["interface"] == "eth0"
    for number in range(20_000):
        bus.publish("a", number)
    assert [here.get(PATIENCE_S).value for _ in range(20_000)] == list(range(20_000))
    assert watch.get(PATIENCE_S) == Stale("F", "host silent")
    flight.set("n", 2)
    cure = {"down": "link set eth0 up", "renumbered": "addr add 10.79.0.99/24 dev eth0"}[fault]
    near.node.run("ip", *cure.split())
    assert "eth0 is up" in advisory(advisories, "_ODS.interface.up")["text"]
    assert read_until(watch, Live)[-1] == Live("F", {"n": 2})


def test_an_interface_that_is_down_at_the_start_is_waited_for(site, lan_daemon):
    near, far = lan_daemon("a"), lan_daemon("b").start()
    near.node.run("ip", "link", "set", "eth0", "down")
    assert "waiting for it to come up" in near.start().ready_line
    near.connect().domain("FRA").create("F")
    watch = far.connect().domain("FRA").watch(max_age=None)
    near.node.run("ip", "link", "set", "eth0", "up")
    assert read_until(watch, odsbus.Created)[-1].tag == "F"


def igmp_reports(node):
    return (
        node.run("nft", "list", "counter", "ip", "seen", "reports").split("packets ")[1].split()[0]
    )


def test_blocked_multicast_is_named_and_the_group_is_joined_again(site, lan_daemon):
    limits = {"lease_s": 1.5, "lag_warning_s": 3600}  # The last events are left unread.
    near, far = site.start(lan_daemon("a", **limits), lan_daemon("b", **limits))
    flight, watch = flight_and_watch(near, far)
    here, there = (host.connect().subscribe("_ODS.multicast.*") for host in (far, near))
    far.node.drop(incoming="")
    assert watch.get(PATIENCE_S) == Stale("F", "host silent")
    assert "multicast is blocked" in advisory(here, "_ODS.multicast.blocked")["text"]
    one_way = advisory(there, "_ODS.multicast.one_way")
    assert one_way["text"] == "multicast is one-way: b is heard here, but does not hear this host"
    assert one_way["text"] in near.status()["troubles"]
    rules = "table ip seen { counter reports {}; chain out { type filter hook output priority 0; "
    far.node.run("nft", "-f", "-", stdin=rules + "ip protocol 2 counter name reports; }; }")
    wait_until(lambda: int(igmp_reports(far.node)) >= 3)
    flight.set("n", 2)
    far.node.drop()
    assert read_until(watch, Live)[-1] == Live("F", {"n": 2})
    wait_until(lambda: near.status()["troubles"] == far.status()["troubles"] == [])


def test_a_firewall_that_refuses_to_send_is_named(site, lan_daemon):
    host = lan_daemon("a").start()
    advisories = host.connect().subscribe("_ODS.multicast.*")
    host.node.drop(outgoing="")
    assert "blocked on this host" in advisory(advisories, "_ODS.multicast.blocked")["text"]
    host.node.drop()
    advisory(advisories, "_ODS.multicast.restored")


def test_a_host_that_keeps_losing_is_named_and_rejoins_flow_control_when_it_recovers(
    site, lan_daemon
):
    near, lossy = site.start(lan_daemon("a"), lan_daemon("b"))
    advisories = near.connect().subscribe("_ODS.host.*")
    lossy.node.drop(incoming="@th,96,8 4 numgen random mod 2 0")
    near.python(
        "import odsbus, time\nbus = odsbus.connect()\n"
        "while not time.sleep(0.002): bus.publish('a', 1)"
    )
    assert "b keeps losing packets" in advisory(advisories, "_ODS.host.slow")["text"]
    assert not near.status()["hosts"][0]["in_pace"]
    lossy.node.drop()
    assert advisory(advisories, "_ODS.host.recovered")["host"] == "b"
    assert near.status()["hosts"][0]["in_pace"]


def test_a_restart_with_the_same_name_pid_and_address_is_heard_at_once(site, lan_daemon):
    needs.programs("unshare")
    near, far = lan_daemon("a"), lan_daemon("b")
    near._prefix += ["unshare", "--pid", "--fork", "--kill-child"]
    site.start(near, far)
    messages = far.connect().subscribe("a")
    for run in range(2):
        with near.connect("fdps") as bus:
            bus.publish("a", run)
        assert read_until(messages, odsbus.Message)[-1].value == run
        outer = near.process.popen.pid
        inner = int(Path(f"/proc/{outer}/task/{outer}/children").read_text())
        assert f"NSpid:\t{inner}\t1\n" in Path(f"/proc/{inner}/status").read_text()
        os.kill(inner, signal.SIGKILL)
        near.process.wait()
        near.start()


OWNER = """
import odsbus, sys, time
domain = odsbus.connect().domain("FRA")
for line in sys.stdin:
    domain.create("F", {"n": int(line)})
    print(time.time())
"""


def test_clocks_that_step_or_differ_by_an_hour_change_nothing(site, lan_daemon, tmp_path):
    needs.programs("unshare")
    library = preloadable(Path(__file__).with_name("shift_clock.c"), tmp_path)
    offset = tmp_path / "offset"
    offset.write_text("-3600")
    shifted, other = lan_daemon("shifted", lease_s=1.5), lan_daemon("other", lease_s=1.5)
    shifted._prefix += ["unshare", "--time", "--monotonic", "3600", "--boottime", "3600"]
    shifted._prefix += ["env", f"LD_PRELOAD={library}", f"SHIFT={offset}"]
    site.start(shifted, other)
    owners = [shifted.python(OWNER), other.python(OWNER)]
    # One of these clients is also an hour from its own daemon's monotonic clock.
    watches = [host.connect().domain("FRA").watch() for host in (shifted, other)]
    seen, wall_clocks = [], []
    for n, step in enumerate(["-3600", "-3600", "+3600", "+3600", "-3600", "+0"]):
        (tmp_path / "next").write_text(step)
        (tmp_path / "next").rename(offset)
        owners[n % 2].tell(str(n))
        wall_clocks.append(float(owners[n % 2].line()))
        for watch in watches:
            latest = {"F": odsbus.ObjectState({"n": n}, False)}
            seen += follow_until(watch, lambda: watch.objects == latest)  # noqa: B023
        with pytest.raises(odsbus.Timeout):
            seen += read_until(watches[0], Stale | odsbus.Gap, within_s=0.4)
    assert {event.kind for event in seen} <= {"created", "live", "synced"}
    assert [
        round((a - b) / 3600) for a, b in zip(wall_clocks[::2], wall_clocks[1::2], strict=True)
    ] == [-1, 1, -1]
    owners[0].tell("9")
    follow_until(watches[1], lambda: watches[1].objects["F"].attributes == {"n": 9})
    owners[0].signal(signal.SIGSTOP)
    offset.write_text("-3600")
    assert watches[1].get(PATIENCE_S) == Stale("F", "owner silent")
