"""Hot standby, through real daemons."""

import signal

import pytest

import odsbus
from tests.processes import PATIENCE_S, follow_until, read_until

MEMBER = """
import sys, odsbus
with odsbus.connect() as bus:
    fra = bus.domain("FRA")
    for event in fra.standby("fdps", "FDS.>", weight=10):
        if isinstance(event, odsbus.Active) and not event.objects:
            fra.create("FDS.1", {"n": 0}).set("n", 1)
            fra.create("FDS.blind", {"n": 0}).mark_stale()
            fra.create("OTHER", {})
            bus.flush()
        print(event.kind)
"""


@pytest.fixture
def pair(site):
    return site.hosts("alpha", "beta", lease_s=1.5)


def join(host, weight=0, **options):
    fra = host.connect(**options).domain("FRA")
    return fra, fra.standby("fdps", "FDS.>", weight=weight)


@pytest.mark.parametrize("fault", ["process dies", "process hangs", "host dies"])
def test_a_standby_takes_over_the_objects_as_they_were(pair, fault):
    primary = pair[0].python(MEMBER)
    assert primary.line() == "active"
    fra, member = join(pair[1])
    assert "alpha comes first" in member.get(PATIENCE_S).reason
    assert not member.active
    watch = fra.watch("FDS.>")
    read_until(watch, odsbus.Synced)
    if fault == "host dies":
        pair[0].kill()
    else:
        primary.signal(signal.SIGKILL if fault == "process dies" else signal.SIGSTOP)
    objects = member.get(PATIENCE_S).objects
    assert member.active
    assert {tag: one.attributes for tag, one in objects.items()} == {
        "FDS.1": {"n": 1},
        "FDS.blind": {"n": 0},
    }
    objects["FDS.1"].set("n", 2)
    seen = follow_until(
        watch, lambda: watch.objects["FDS.1"] == odsbus.ObjectState({"n": 2}, False)
    )
    assert watch.objects["FDS.blind"].stale
    assert not any(isinstance(event, odsbus.Deleted) for event in seen)
    if fault != "process dies":
        pair[0].start() if fault == "host dies" else primary.signal(signal.SIGCONT)
        assert [primary.line(), primary.line()] == ["standby", "active"]
        assert isinstance(member.get(PATIENCE_S), odsbus.Standby)
        assert fra.watch("FDS.1").get(PATIENCE_S).attributes == {"n": 2}


def test_a_heavier_member_takes_over_with_the_last_write_and_an_equal_one_does_not(pair):
    fra, first = join(pair[0], weight=1)
    assert first.get(PATIENCE_S) == odsbus.Active({})
    flight = fra.create("FDS.1", {"n": 0})
    equal = join(pair[1], weight=1)[1]
    assert isinstance(equal.get(PATIENCE_S), odsbus.Standby)
    heavy, written = join(pair[1], weight=2)[1], 0
    with pytest.raises(odsbus.NotOwner):
        while True:
            flight.set("n", written + 1)
            written += 1
    assert isinstance(first.get(PATIENCE_S), odsbus.Standby)
    taken = heavy.get(PATIENCE_S).objects["FDS.1"]
    assert taken.attributes == {"n": written}
    with pytest.raises(odsbus.NotOwner, match="not active"):
        fra.create("FDS.1")
    for written in range(30_000):
        taken.set("n", written)
    heavy.close()
    assert not heavy.active
    assert first.get(PATIENCE_S).objects["FDS.1"].attributes == {"n": written}
    assert not equal.active


def test_a_member_that_neglects_its_watchdog_is_replaced(pair):
    bus = pair[0].connect(watchdog=1)
    primary = bus.domain("FRA").standby("fdps", "FDS.>", weight=1)
    while not primary.active:
        bus.alive()
    assert read_until(join(pair[1])[1], odsbus.Active)
    assert [primary.get(PATIENCE_S).kind for _ in range(2)] == ["active", "standby"]


def test_a_lone_member_keeps_its_objects_through_a_restart_of_its_daemon(host):
    fra, member = join(host)
    member.get(PATIENCE_S)
    flight = fra.create("FDS.1", {"n": 1})
    host.kill()
    assert member.get(PATIENCE_S) == odsbus.Standby("the daemon was lost")
    with pytest.raises(odsbus.NotOwner):
        flight.set("n", 2)
    host.start()
    assert member.get(PATIENCE_S).objects["FDS.1"].attributes == {"n": 1}
    flight.set("n", 3)
    watch = fra.watch()
    follow_until(watch, lambda: watch.objects == {"FDS.1": odsbus.ObjectState({"n": 3}, False)})


def test_objects_that_were_stale_before_a_member_came_stay_stale_until_it_writes(host):
    with host.connect() as earlier:
        earlier.domain("FRA").create("FDS.1", {"n": 1})
    fra, member = join(host)
    flight = member.get(PATIENCE_S).objects["FDS.1"]
    watch = fra.watch()
    assert watch.get(PATIENCE_S) == odsbus.Created("FDS.1", {"n": 1}, stale=True)
    flight.set("n", 2)
    assert read_until(watch, odsbus.Live)[-1].attributes == {"n": 2}
