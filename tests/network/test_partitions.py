"""Real daemons that are cut off from each other: hot standby, missing hosts and old values."""

import signal
import time

import pytest

import odsbus
from tests import needs
from tests.namespaces import plug_in
from tests.processes import read_until, wait_until

LEASE_S = 1.5


def hosts(site, lan_daemon, count):
    return site.start(*(lan_daemon(f"host{number}", lease_s=LEASE_S) for number in range(count)))


def is_missing(host, other):
    return other.name in host.status()["missing"]


def states(watch):
    return {tag: (one.attributes["state"], one.stale) for tag, one in watch.objects.items()}


def group_on(first, second):
    primary = (fra := first.connect("primary").domain("FRA")).standby("fdps", "*", weight=2)
    read_until(primary, odsbus.Active)
    objects = {tag: fra.create(tag, {"state": "open"}) for tag in ("RWY", "LH224")}
    standby = second.connect("standby").domain("FRA").standby("fdps", "*", weight=1)
    read_until(standby, odsbus.Standby)
    return primary, standby, objects


@pytest.mark.parametrize("count", [2, 3])
def test_unplugging_the_idle_standby_undoes_nothing(site, lan_daemon, count):
    first, second, *_ = all_hosts = hosts(site, lan_daemon, count)
    primary, standby, objects = group_on(first, second)
    watches = [
        host.connect("taxi").domain("FRA").watch(callback=lambda event: event.confirm())
        for host in all_hosts
    ]
    wait_until(lambda: all(watch.synced for watch in watches))
    second.node.unplug()
    wait_until(lambda: is_missing(second, first))
    objects["RWY"].set("state", "closed", confirm=["taxi"])
    objects["LH224"].delete()
    plug_in([second.node])
    wait_until(lambda: all(watch.synced and not watch.missing for watch in watches))
    wait_until(lambda: all(states(watch) == {"RWY": ("closed", False)} for watch in watches))
    assert primary.active
    with pytest.raises(odsbus.Timeout):
        read_until(standby, odsbus.Active, within_s=0)


def test_what_both_sides_of_two_hosts_wrote_is_given_to_the_active_member(site, lan_daemon):
    first, second = hosts(site, lan_daemon, 2)
    primary, standby, objects = group_on(first, second)
    watch = second.connect().domain("FRA").watch(callback=lambda _: None)
    for host in (first, second):
        host.node.drop(incoming="")
    taken = read_until(standby, odsbus.Active)[-1]
    objects["RWY"].set("state", "closed")
    taken.objects["RWY"].set("state", "wet")
    for host in (first, second):
        host.node.drop()
    active = read_until(primary, odsbus.Active)[-1]
    while not active.conflicts:
        active = read_until(primary, odsbus.Active)[-1]
    assert active.term > taken.term
    assert sorted(one["state"] for one in active.conflicts["RWY"]) == ["closed", "wet"]
    wait_until(lambda: watch.objects["RWY"].stale)
    active.objects["RWY"].set("state", "closed")
    wait_until(lambda: states(watch) == {"RWY": ("closed", False), "LH224": ("open", False)})


def test_a_watch_learns_of_a_missing_host_until_an_operator_forgets_it(site, lan_daemon):
    owner, display, other = hosts(site, lan_daemon, 3)
    owner.connect().domain("FRA").create("FDS.1")
    watch = display.connect().domain("FRA").watch("ALERT.>")
    read_until(watch, odsbus.Synced)
    owner.node.unplug()
    assert watch.get(20) == odsbus.Synced(["host0"])
    assert (watch.synced, watch.missing) == (False, ["host0"])

    newcomer = lan_daemon("newcomer", lease_s=LEASE_S).start()
    wait_until(lambda: newcomer.sees(display, other))
    late = newcomer.connect().domain("FRA").watch()
    assert (late.get(20), late.synced) == (odsbus.Synced(["host0"]), False)

    wait_until(lambda: is_missing(other, owner))
    assert other.command("saved", "forget-host", "host0").wait() == 0
    for one in (watch, late):
        assert (one.get(20), one.synced) == (odsbus.Synced([]), True)


@pytest.mark.parametrize(
    ("option", "missing"),
    [
        ([], ["(any other host)"]),
        (["--expect-hosts", "new, tower"], ["tower"]),
        (["--expect-hosts", "new"], []),
        (["--alone"], []),
    ],
)
def test_a_new_host_that_hears_nobody_is_synced_only_if_it_is_to_be_alone(
    lan_daemon, option, missing
):
    host = lan_daemon("new", lease_s=0.5)
    host._options += option
    watch = host.start().connect().domain("FRA").watch()
    assert (watch.get(20), watch.synced) == (odsbus.Synced(missing), not missing)


def test_a_large_message_on_a_slow_link_never_leaves_an_old_value_live(site, lan_daemon):
    needs.programs("tc")
    near, far = hosts(site, lan_daemon, 2)
    flight = near.connect().domain("FRA").create("FDS.1", {"n": 1})
    watch = far.connect().domain("FRA").watch(callback=lambda _: None)
    wait_until(lambda: watch.synced)
    limit = ["root", "tbf", "rate", "10mbit", "burst", "32kb", "latency", "600ms"]
    near.node.run("tc", "qdisc", "add", "dev", "eth0", *limit)
    charts = near.connect()
    charts.publish("chart", bytes(5_000_000))
    wait_until(lambda: near.status()["queued_packets"] > 1000)
    flight.set("n", 2)
    changed_at, was_stale = time.monotonic(), []

    def has_arrived():
        age_s, shown = time.monotonic() - changed_at, watch.objects["FDS.1"]
        assert shown.stale or shown.attributes["n"] == 2 or age_s < LEASE_S + 0.02
        was_stale.append(shown.stale)
        return shown == odsbus.ObjectState({"n": 2}, False)

    wait_until(has_arrived, within_s=60)
    assert any(was_stale)


WOKEN = """
import odsbus, sys
member = odsbus.connect().domain("FRA").standby("fdps", "*", weight=2)
while member.get().kind != "active":
    pass
print(member.active)
sys.setswitchinterval(5)  # So that no thread of the library gets in between.
input()
print(member.active)
input()
"""


def test_a_member_that_wakes_from_being_stopped_is_not_active(site, lan_daemon):
    first, second = hosts(site, lan_daemon, 2)
    primary = first.python(WOKEN)
    assert primary.line() == "True"
    standby = second.connect().domain("FRA").standby("fdps", "*")
    read_until(standby, odsbus.Standby)
    primary.signal(signal.SIGSTOP)
    read_until(standby, odsbus.Active)
    first.process.signal(signal.SIGSTOP)  # Or it would rightly be made active again.
    primary.tell()
    primary.signal(signal.SIGCONT)
    assert primary.line() == "False"
