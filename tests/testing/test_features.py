"""Standby groups, calls, edits and certified messages, across a site's hosts and its faults."""

from typing import Protocol

import pytest

import odsbus
from odsbus import Active, Standby


class ClockProtocol(Protocol):
    def remaining(self) -> float: ...


class Clock:
    def remaining(self):
        return odsbus.current_call().remaining


@pytest.fixture
def members(site):
    """The first is active, and owns a flight."""
    first = site.connect("first", host="alpha").domain("FRA")
    active = first.standby("fdps", "FDS.>", weight=2)
    assert isinstance(site.drain(active)[-1], Active)
    first.create("FDS.LH1", {"stand": 1})
    backup = site.connect("second", host="bravo").domain("FRA").standby("fdps", "FDS.>", weight=1)
    assert [type(one) for one in site.drain(backup)] == [Standby]
    return active, backup


@pytest.mark.parametrize(
    ("fault", "undo"),
    [
        (lambda site: site.partition("alpha"), lambda site: site.heal()),
        (lambda site: site.silence("first"), lambda site: site.resume("first")),
        (lambda site: site.stop("alpha"), lambda site: site.start("alpha")),
        (lambda site: site.stop("alpha", crash=True), lambda site: site.start("alpha")),
    ],
    ids=["partition", "silence", "stop", "crash"],
)
def test_a_standby_takes_over_and_hands_back(site, members, fault, undo):
    first, second = members
    watch = site.connect(host="charlie").domain("FRA").watch()
    fault(site)
    assert (first.active, second.active) == (False, True)
    site.drain(second)[-1].objects["FDS.LH1"].set("stand", 2)
    undo(site)
    assert (first.active, second.active) == (True, False)
    site.drain(watch)
    state = watch.objects["FDS.LH1"]
    assert (state.attributes, state.stale, state.owner) == ({"stand": 2}, False, "first")


def test_a_successor_starts_only_when_its_predecessor_has_stopped(site):
    def note(event):
        if isinstance(event, Active):
            overlaps.append(first.active)

    overlaps = []
    first = site.connect("first").domain("FRA").standby("fdps", ">", weight=2)
    site.settle()
    site.connect(host="bravo").domain("FRA").standby("fdps", ">", callback=note)
    site.partition("alpha")
    site.heal()
    site.silence("first")
    assert overlaps == [False, False]


def test_a_fault_elsewhere_leaves_the_active_member_alone(site, members):
    site.partition("charlie")
    site.heal()
    site.restart("charlie", crash=True)
    assert [site.drain(one) for one in members] == [[], []]


@pytest.mark.parametrize("odsbus_hosts", [["left", "right"]])
def test_two_hosts_have_two_active_members_in_a_partition(site):
    members = [site.connect(host=one).domain("FRA").standby("fdps", ">") for one in site.hosts]
    site.partition("left")
    assert [one.active for one in members] == [True, True]
    site.heal()
    assert sorted(one.active for one in members) == [False, True]


@pytest.mark.slow
def test_calls_cross_hosts_and_keep_their_time_after_a_fault(site):
    site.connect("clock", host="alpha").serve("CLOCK", Clock())
    clock = site.connect(host="bravo").proxy("CLOCK", ClockProtocol, timeout=1000)
    site.partition("alpha")
    with pytest.raises(odsbus.NoServant):
        clock.remaining()
    site.heal()
    site.silence("clock")
    with pytest.raises(odsbus.NoServant):
        clock.remaining()
    site.resume("clock")
    for _ in range(20):  # The daemons' clock gains more than 80 s.
        site.partition("charlie")
    assert 940 < clock.remaining() < 1060


def test_an_edit_reaches_the_owner_after_a_restart(site):
    site.connect(host="alpha").domain("FRA").create("FDS.LH1", {"stand": 1}, on_edit=lambda _: None)
    fra = site.connect(host="bravo").domain("FRA")
    watch = fra.watch()
    site.restart("alpha")
    site.drain(watch)
    fra.edit("FDS.LH1", {"stand": 2}, if_revision=watch.objects["FDS.LH1"].revision)
    assert site.drain(watch) == [odsbus.Changed("FDS.LH1", {"stand": 2})]


@pytest.mark.parametrize(
    ("fault", "undo"),
    [
        (lambda site: site.partition("bravo"), lambda site: site.heal()),
        (lambda site: site.drop_data("bravo"), lambda site: site.heal()),
        (lambda site: site.silence("billing"), lambda site: site.resume("billing")),
        (lambda site: site.stop("bravo", crash=True), lambda site: site.start("bravo")),
    ],
    ids=["partition", "loss", "silence", "crash"],
)
def test_certified_messages_outlast_a_fault_and_a_crash_of_their_ledger(site, fault, undo):
    got = []
    listener, publisher = site.connect("billing", host="bravo"), site.connect(host="alpha")
    listener.subscribe("fees", durable="billing", callback=got.append)
    publisher.publish("fees", 1, certified=True)
    fault(site)
    publisher.publish("fees", 2, certified=True)
    site.restart("alpha", crash=True)
    undo(site)
    assert [one.value for one in got if isinstance(one, odsbus.Message)] == [1, 2]
