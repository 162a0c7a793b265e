"""Whatever fails, a value that is read as live was its owner's less than one lease ago."""

import pytest

import odsbus
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import HostNode, connected, objects_of, ready_hosts
from tests.simulation.tower import Tower
from tests.simulation.world import World


def freeze(thing):
    thing.frozen = True


FAULTS = {
    "owner hangs": lambda tower: freeze(tower.owner),
    "host is cut off": lambda tower: tower.world.split(tower.hosts[:1]),
    "display's daemon hangs": lambda tower: freeze(tower.hosts[-1]),
    "display hangs": lambda tower: freeze(tower.display),
}


@pytest.mark.parametrize("after_s", [1, 2, 2.4, 2.8])
@pytest.mark.parametrize(
    ("first", "second"),
    [(one, other) for at, one in enumerate(FAULTS) for other in list(FAULTS)[at + 1 :]],
)
def test_two_failures_in_a_row_take_one_lease(first, second, after_s):
    tower = Tower()
    tower.world.run_for(1)
    FAULTS[first](tower)
    tower.world.run_for(after_s)
    FAULTS[second](tower)
    tower.world.run_for(LEASE_S - after_s + 0.002)
    assert objects_of(tower.watch)["FDS.1"].stale
    assert tower.display.frozen or "stale" in {event.kind for event in tower.events}


@pytest.mark.parametrize("fault", ["owner hangs", "host is cut off"])
def test_one_late_owner_leaves_the_objects_of_others_live(fault):
    tower = Tower(hosts=3)
    connected(tower.hosts[0 if fault == "owner hangs" else 1], "other").create("FDS.2", {})
    tower.expect(odsbus.Created("FDS.2", {}))
    FAULTS[fault](tower)
    for _ in range(600):
        tower.world.run_for(0.01)
        assert not objects_of(tower.watch)["FDS.2"].stale
    assert {getattr(event, "tag", "FDS.1") for event in tower.events} == {"FDS.1"}


@pytest.mark.parametrize("second", ["display's daemon hangs", "display hangs"])
@pytest.mark.parametrize("after_s", [0.3, 0.9, 2, 2.8])
def test_a_host_without_objects_is_missing_within_a_lease_without_any_event(second, after_s):
    tower = Tower(hosts=3)
    tower.world.run_for(1)
    tower.world.split(tower.hosts[1:2])
    tower.world.run_for(after_s)
    FAULTS[second](tower)
    tower.world.run_for(LEASE_S - after_s + 0.002)
    is_named = tower.watch.missing_hosts() == [tower.hosts[1].name]
    assert is_named or not tower.watch.is_synced()
    assert is_named or after_s < 2
    tower.world.run_for(3 * LEASE_S)
    assert after_s < 2 or tower.hosts[1].name in tower.watch.missing_hosts()


def test_a_large_message_on_a_slow_link_turns_its_host_s_objects_stale_until_it_has_passed():
    tower = Tower()
    tower.hosts[0].link_bytes_per_s = 1_250_000
    connected(tower.hosts[0], "charts").publish("chart", bytes(8_000_000))
    tower.world.run_for(0.01)
    tower.set(2)
    tower.world.run_for(LEASE_S)
    assert objects_of(tower.watch)["FDS.1"] == odsbus.ObjectState({"CTD": 1}, True)
    assert (tower.events[0].kind, tower.watch.is_synced()) == ("stale", False)
    tower.world.run_until(tower.watch.is_synced, within_s=10)
    tower.world.run_for(1)
    assert objects_of(tower.watch)["FDS.1"] == odsbus.ObjectState({"CTD": 2}, False)
    assert tower.watch.view.entries["FDS.1"].stale is False


def test_an_unread_change_makes_the_watch_stale_and_an_unread_nothing_does_not():
    tower = Tower()
    tower.display.handlers[tower.watch] = None
    tower.world.run_for(3 * LEASE_S)
    assert (objects_of(tower.watch)["FDS.1"].stale, tower.watch.is_synced()) == (False, True)
    tower.set(2)
    tower.world.run_for(LEASE_S + 0.002)
    assert (objects_of(tower.watch)["FDS.1"].stale, tower.watch.is_synced()) == (True, False)


def test_the_deletion_of_a_stale_object_is_never_too_old():
    tower = Tower()
    flight = tower.owner.create("FDS.2", {})
    flight.mark_stale()
    tower.owner.write()
    tower.world.run_for(0.1)
    tower.events.clear()
    handler, tower.display.handlers[tower.watch] = tower.display.handlers[tower.watch], None
    tower.owner.core.ownership.delete(flight)
    tower.owner.write()
    tower.world.run_for(2 * LEASE_S)
    tower.display.handlers[tower.watch] = handler
    tower.world.run_for(1)
    assert tower.events == [odsbus.Deleted("FDS.2")]


def test_a_display_that_read_its_watch_as_old_gets_an_event_when_it_is_not():
    tower = Tower()
    freeze(tower.display)
    tower.world.run_for(2 * LEASE_S)
    assert not tower.watch.is_synced()
    tower.display.thaw()
    tower.expect(odsbus.Synced([]))
    assert tower.watch.is_synced()


@pytest.mark.parametrize(("changes_per_s", "most_gaps"), [(0, 0), (5, 1)])
def test_a_display_that_takes_20_ms_an_event_syncs_with_500_objects(changes_per_s, most_gaps):
    world, events = World(0), []
    near, far = ready_hosts(world, 2)
    owner, display = connected(near, "fdps"), connected(far, "display")
    flights = [owner.create(f"FDS.{number}", {"n": 0}) for number in range(500)]
    world.run_for(0.5)
    watch = display.watch(None)

    def read_one():
        if event := watch.pop():
            events.append(event)
        display.write()

    def change_one():
        world.rng.choice(flights).set("n", world.now)
        owner.write()

    world.every(0.02, read_one)
    if changes_per_s:
        world.every(1 / changes_per_s, change_one)
    world.run_until(watch.is_synced, within_s=14)
    assert sum(event.kind == "gap" for event in events) <= most_gaps
    assert [one.stale for one in objects_of(watch).values()] == [False] * 500


def test_a_watch_that_may_lag_gets_no_live_for_the_old_values_of_a_host_that_has_returned():
    tower = Tower()
    watch = tower.display.watch(None, max_age=None)
    tower.world.run_for(0.1)
    assert [event.kind for event in iter(watch.pop, None)] == ["created", "synced"]
    tower.world.split(tower.hosts[:1])
    tower.world.run_until(lambda: watch.pop() == odsbus.Stale("FDS.1", "host silent"), LEASE_S)
    tower.world.run_for(3 * LEASE_S)
    tower.set(2)
    tower.world.heal()
    tower.world.run_for(LEASE_S)
    lives = [event for event in iter(watch.pop, None) if event.kind == "live"]
    assert lives == [odsbus.Live("FDS.1", {"CTD": 2})]


def test_what_a_host_sent_before_a_late_join_is_stale_until_its_stream_has_caught_up():
    world = World(0)
    (near,) = ready_hosts(world, 1)
    events = []
    watch = connected(near, "display").watch(events.append)
    far = HostNode(world)
    world.split([far])
    world.run_for(LEASE_S)
    owner = connected(far, "fdps")
    flight = owner.create("FDS.1", {"CTD": 1})
    world.run_for(0.2)
    flight.set("CTD", "changed")
    owner.write()
    world.run_for(LEASE_S / 2)
    world.heal()
    world.drops = lambda sender, receiver, datagram: b"changed" in datagram
    world.run_until(lambda: objects_of(watch), within_s=1)
    assert odsbus.Created("FDS.1", {"CTD": 1}, stale=True) in events
    world.heal()
    current = {"FDS.1": odsbus.ObjectState({"CTD": "changed"}, stale=False)}
    world.run_until(lambda: objects_of(watch) == current, within_s=1)
