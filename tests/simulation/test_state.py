"""Staleness, ownership and recovery, with the times that are promised."""

import pytest

import odsbus
from odsbus._protocol import kinds
from odsbus.daemons.host.settings import Settings
from tests.simulation.engines import is_data
from tests.simulation.hosts import HostNode, connected, objects_of, ready_hosts
from tests.simulation.scenario import LEASE_S
from tests.simulation.tower import Tower
from tests.simulation.world import World


def test_objects_are_stale_at_once_when_their_owner_dies():
    tower = Tower()
    tower.owner.kill()
    tower.expect(odsbus.Stale("FDS.1", "owner gone"), within_s=0.002)


@pytest.mark.parametrize("phase_s", [0, 0.13, 0.29, 0.41])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda tower: setattr(tower.owner, "frozen", True), "owner silent"),
        (lambda tower: setattr(tower.hosts[0], "frozen", True), "host silent"),
        (lambda tower: tower.hosts[0].kill(), "host silent"),
        (lambda tower: tower.world.split(tower.hosts[:1]), "host silent"),
        (lambda tower: tower.world.split(tower.hosts[:1], one_way=True), "host silent"),
    ],
)
def test_objects_are_stale_within_the_lease(fault, reason, phase_s):
    tower = Tower()
    tower.world.run_for(1 + phase_s)
    fault(tower)
    tower.expect(odsbus.Stale("FDS.1", reason), within_s=LEASE_S + 0.002)


@pytest.mark.parametrize("phase_s", [0, 0.13, 0.29, 0.41])
def test_a_frozen_local_daemon_is_given_up_within_the_lease(phase_s):
    tower = Tower()
    tower.world.run_for(1 + phase_s)
    tower.hosts[1].frozen = True
    gap, stale = odsbus.Gap("the daemon was lost"), odsbus.Stale("FDS.1", "daemon lost")
    tower.expect(gap, stale, within_s=LEASE_S + 0.002)


def test_an_object_whose_change_is_stuck_in_repair_turns_stale():
    tower = Tower()
    tower.world.drops = lambda _, __, datagram: is_data(datagram)
    tower.set(2)
    stale = odsbus.Stale("FDS.1", "host silent")
    tower.expect(stale, odsbus.Synced(["host1"]), within_s=LEASE_S + 0.01)
    tower.world.heal()
    gap = odsbus.Gap("host1 was out of reach")
    tower.expect(gap, odsbus.Live("FDS.1", {"CTD": 2}), odsbus.Synced([]))


def test_an_application_that_neglects_its_watchdog_is_stale_until_it_calls_again():
    tower = Tower(watchdog_s=1)
    for _ in range(6):
        tower.owner.core.lease.alive()
        tower.expect_nothing(for_s=0.9)
    tower.expect(odsbus.Stale("FDS.1", "owner's watchdog expired"), within_s=0.21)
    tower.owner.core.lease.alive()
    tower.owner.write()
    tower.expect(odsbus.Live("FDS.1", {"CTD": 1}), within_s=0.01)


def test_the_objects_of_a_dead_owner_expire():
    tower = Tower(settings=Settings(remember_s=30))
    tower.owner.kill()
    tower.world.run_for(LEASE_S + 0.1)
    assert [event.kind for event in tower.events] == ["stale"]
    tower.events.clear()
    tower.expect_nothing(for_s=26)
    tower.expect(odsbus.Deleted("FDS.1", "expired"), within_s=5)
    tower.world.run_for(5)
    tower.display.watch(tower.events.append)
    tower.expect(odsbus.Synced([]))


def test_an_object_marked_stale_by_a_connected_owner_never_expires():
    tower = Tower(settings=Settings(remember_s=30))
    tower.flight.mark_stale()
    tower.owner.write()
    tower.expect(odsbus.Stale("FDS.1", "marked stale by its owner"))
    tower.expect_nothing(for_s=40)
    tower.set(2)
    tower.expect(odsbus.Live("FDS.1", {"CTD": 2}))


def test_after_a_partition_every_host_picks_the_same_winner_and_the_loser_is_told():
    tower = Tower(hosts=3)
    tower.world.split(tower.hosts[1:2])
    tower.world.run_for(5)
    rival = connected(tower.hosts[1], "standby").create("FDS.1", {"CTD": 9})
    tower.world.run_for(5)
    tower.world.heal()
    tower.world.run_for(2)
    assert tower.flight.ended == "was taken over by a later create()"
    assert rival.ended is None
    assert any("had two owners: fdps here lost it" in line for line in tower.hosts[0].advisories)
    for host in tower.hosts:
        events = []
        connected(host, "late").watch(events.append)
        tower.world.run_for(0.1)
        assert events == [odsbus.Created("FDS.1", {"CTD": 9}), odsbus.Synced([])]


def test_a_live_owner_claims_again_if_the_winner_is_stale_when_the_partition_heals():
    tower = Tower()
    tower.world.split(tower.hosts[:1])
    tower.world.run_for(5)
    standby = connected(tower.hosts[1], "standby")
    standby.create("FDS.1", {"CTD": 9})
    tower.world.run_for(1)
    standby.kill()
    tower.world.run_for(1)
    tower.world.heal()
    tower.world.run_for(2)
    shown = tower.watch.view.entries["FDS.1"]
    assert (shown.attributes, shown.stale, tower.flight.ended) == ({"CTD": 1}, False, None)


def test_an_object_deleted_by_its_new_owner_is_not_brought_back_by_the_old_one():
    tower = Tower()
    tower.hosts[0].kill()
    standby = connected(tower.hosts[1], "standby")
    standby.core.ownership.delete(standby.create("FDS.1", {"CTD": 9}))
    standby.write()
    tower.expect(odsbus.Live("FDS.1", {"CTD": 9}), odsbus.Deleted("FDS.1"))
    tower.hosts[0].start()
    tower.expect_nothing(for_s=2)
    assert tower.flight.ended == "was taken over, and deleted"


def test_an_owner_that_is_slow_to_reconnect_causes_no_deletion_until_it_has_spoken():
    tower = Tower()
    tower.owner.create("FDS.2", {})
    tower.expect(odsbus.Created("FDS.2", {}))
    tower.hosts[0].kill()
    tower.world.run_for(0.01)
    tower.owner.frozen = True
    tower.owner.core.ownership.delete(tower.flight)
    tower.hosts[0].start()
    tower.expect(odsbus.Stale("FDS.1", "host restarted"), odsbus.Stale("FDS.2", "host restarted"))
    tower.expect_nothing(for_s=20)
    tower.owner.thaw()
    tower.expect(odsbus.Live("FDS.2", {}), odsbus.Deleted("FDS.1"))


def test_a_restarted_daemon_names_the_hosts_of_its_roster_that_stay_silent():
    tower = Tower()
    tower.world.split(tower.hosts[:1])
    tower.hosts[1].kill()
    tower.expect(odsbus.Gap("the daemon was lost"), odsbus.Stale("FDS.1", "daemon lost"))
    tower.hosts[1].start()
    tower.expect_nothing(for_s=LEASE_S - 0.1)
    tower.expect(odsbus.Synced(["host1"]), within_s=0.4)
    tower.world.heal()
    tower.expect(odsbus.Live("FDS.1", {"CTD": 1}), odsbus.Synced([]))


def test_a_host_that_is_heard_but_does_not_hear_is_named_as_missing():
    world = World(0)
    deaf, mute = HostNode(world), HostNode(world)
    world.split([mute], one_way=True)
    events = []
    connected(mute, "display").watch(events.append)
    world.run_until(lambda: events, within_s=LEASE_S + 0.5)
    assert events == [odsbus.Synced([deaf.name])]


def test_a_message_that_died_with_a_daemon_out_of_reach_is_a_gap():
    tower, heard = Tower(), []
    tower.display.subscribe(heard.append, "a")
    tower.world.split(tower.hosts[:1])
    tower.world.run_for(LEASE_S + 1)
    tower.owner.publish("a", "the first")
    tower.world.run_for(1)
    tower.hosts[0].kill()
    tower.world.run_for(0.01)
    tower.hosts[0].start()
    tower.world.heal()
    tower.owner.publish("a", "the second")
    tower.world.run_for(2)
    assert [event.kind for event in heard] == ["gap", "message"]


def test_a_host_that_lost_its_state_folder_can_delete_what_it_restored():
    world, events = World(0), []
    display_host, owner_host = ready_hosts(world, 2)
    owner_host.kill()
    owner_host.number = 9
    owner_host.start()
    owner = connected(owner_host, "fdps")
    flight = owner.create("FDS.1", {})
    connected(display_host, "display").watch(events.append)
    world.run_for(0.1)
    owner_host.kill()
    owner_host.number = 5  # A smaller id, so its claim is the lower.
    owner_host.start()
    world.run_for(0.5)
    owner.core.ownership.delete(flight)
    owner.write()
    world.run_until(lambda: events[-1] == odsbus.Deleted("FDS.1"), within_s=0.1)


def test_a_purge_reaches_the_objects_of_a_dead_host_and_spares_the_live():
    tower = Tower()
    tower.display.create("FDS.2", {})
    tower.hosts[0].kill()
    stale = odsbus.Stale("FDS.1", "host silent")
    tower.expect(odsbus.Created("FDS.2", {}), stale, odsbus.Synced(["host1"]), within_s=4)
    tower.display.core.purge(b"FRA.>")
    tower.display.write()
    tower.expect(odsbus.Deleted("FDS.1"))
    tower.expect_nothing(for_s=1)


def test_a_purge_spares_a_stale_object_that_is_created_after_it():
    tower = Tower()
    tower.flight.mark(kinds.MARKED)
    tower.owner.core.purge(b"FRA.>")
    later = tower.owner.create("FDS.2", {}, status=kinds.MARKED)
    tower.world.run_for(1)
    assert (list(objects_of(tower.watch)), later.ended) == (["FDS.2"], None)


def test_a_creation_that_starts_stale_takes_over_from_another_host():
    tower = Tower(hosts=3)
    successor = connected(tower.hosts[1], "successor")
    owned = successor.create("FDS.1", {"CTD": 9}, status=kinds.MARKED)
    successor.write()
    tower.world.run_for(LEASE_S)
    assert objects_of(tower.watch)["FDS.1"] == odsbus.ObjectState({"CTD": 9}, True)
    owned.set("CTD", 10)
    successor.write()
    tower.world.run_for(0.1)
    assert objects_of(tower.watch)["FDS.1"] == odsbus.ObjectState({"CTD": 10}, False)
