"""A watch knows which hosts it lacks, and whether that makes it incomplete."""

import pytest

import odsbus
from odsbus._client.core.objects.writes import Creation
from odsbus.daemons.host.settings import Settings
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import HostNode, connected, objects_of, ready_hosts
from tests.simulation.tower import Tower
from tests.simulation.world import World


def new_watch(host, tags=">"):
    events = []
    watch = connected(host, "display").watch(events.append, tags)
    host.world.run_for(LEASE_S + 0.5)
    return watch, events


def forget(host, name):
    operator = connected(host, "operator")
    request = operator.core.requests.send("forget_host", name=name)
    host.world.run_until(lambda: request.done, within_s=1)
    host.world.run_for(1)
    return request.result()


def test_a_watch_that_holds_none_of_a_host_s_objects_learns_that_it_is_missing():
    tower = Tower()
    watch, events = new_watch(tower.hosts[1], "ALERT.>")
    tower.world.split(tower.hosts[:1])
    tower.owner.create("ALERT.incursion", {})
    tower.world.run_for(LEASE_S + 0.01)
    assert (events[1:], watch.is_synced()) == ([odsbus.Synced(["host1"])], False)
    tower.world.heal()
    tower.world.run_until(watch.is_synced, within_s=2)
    assert events[-2:] == [odsbus.Created("ALERT.incursion", {}), odsbus.Synced([])]


def test_a_host_that_never_owned_objects_in_the_domain_is_named_but_leaves_it_synced():
    tower = Tower(hosts=3)
    elsewhere = connected(tower.hosts[1], "munich")
    elsewhere.core.create(b"MUC.FDS.1", Creation({}))
    tower.world.run_for(1)
    tower.hosts[1].kill()
    tower.expect(odsbus.Synced(["host2"]), within_s=LEASE_S + 0.01)
    assert tower.watch.is_synced()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_new_host_learns_from_its_peers_who_is_missing(restarts):
    tower = Tower()
    tower.hosts[0].kill()
    tower.world.run_for(LEASE_S + 1)
    if restarts:
        tower.hosts[1].kill()
        tower.hosts[1].start()
    watch, events = new_watch(HostNode(tower.world))
    assert (events, watch.is_synced()) == ([odsbus.Synced(["host1"])], False)


def test_a_new_host_learns_of_one_that_only_its_peer_hears():
    tower = Tower()
    late = HostNode(tower.world)
    tower.world.blocked.add((tower.hosts[0], late))
    assert new_watch(late)[1] == [odsbus.Synced(["host1"])]


def test_a_host_on_a_network_is_not_synced_until_it_has_heard_another():
    world = World(0)
    host = HostNode(world)
    host.core.roster.expect([], needs_peer=True)
    watch, events = new_watch(host)
    assert (events, watch.is_synced()) == ([odsbus.Synced(["(any other host)"])], False)
    assert any("--alone" in line for line in host.advisories)
    HostNode(world)
    world.run_until(watch.is_synced, within_s=1)
    assert events[1:] == [odsbus.Synced([])]


def test_a_configured_host_is_missing_everywhere_until_it_is_heard():
    world = World(0)
    first, second = HostNode(world), HostNode(world)
    first.core.roster.expect(["host1", "host2", "host3"], needs_peer=False)
    world.run_for(LEASE_S)
    watch, events = new_watch(second)
    assert (events, watch.is_synced()) == ([odsbus.Synced(["host3"])], False)
    HostNode(world)
    world.run_until(watch.is_synced, within_s=1)
    assert events[1:] == [odsbus.Synced([])]


def test_a_cut_off_owner_and_its_objects_are_kept_until_it_returns():
    tower = Tower(settings=Settings(remember_s=10))
    tower.world.split(tower.hosts[:1])
    tower.world.run_for(35)
    assert tower.events == [odsbus.Stale("FDS.1", "host silent"), odsbus.Synced(["host1"])]
    tower.world.heal()
    tower.world.run_until(tower.watch.is_synced, within_s=2)
    assert objects_of(tower.watch) == {"FDS.1": odsbus.ObjectState({"CTD": 1}, False)}
    assert "deleted" not in {event.kind for event in tower.events}


def test_a_silent_host_that_owned_nothing_is_forgotten():
    tower = Tower(hosts=3, settings=Settings(remember_s=10))
    tower.hosts[1].kill()
    tower.expect(odsbus.Synced(["host2"]), odsbus.Synced([]), within_s=15)


def test_one_command_forgets_a_host_everywhere_and_also_on_hosts_that_were_down():
    tower = Tower(hosts=4)
    tower.hosts[0].kill()
    tower.hosts[1].kill()
    tower.world.run_for(LEASE_S + 1)
    tower.events.clear()
    assert forget(tower.hosts[2], "host1")
    assert set(map(str, tower.events)) == {
        str(odsbus.Deleted("FDS.1", "expired")),
        str(odsbus.Synced(["host2"])),
    }
    tower.hosts[1].start()
    assert new_watch(tower.hosts[1])[1] == [odsbus.Synced([])]
    assert tower.watch.view.missing == []


def test_a_forgotten_host_that_returns_is_expected_again_even_by_one_that_missed_that():
    tower = Tower(hosts=3)
    tower.world.split(tower.hosts[:1])
    tower.world.run_for(LEASE_S + 1)
    forget(tower.hosts[1], "host1")
    tower.hosts[1].kill()
    tower.world.heal()
    tower.world.run_for(2)
    tower.hosts[0].kill()
    tower.world.run_for(LEASE_S + 1)
    tower.hosts[1].start()
    assert new_watch(tower.hosts[1])[1] == [odsbus.Synced(["host1"])]
    assert tower.watch.view.missing == ["host1"]


@pytest.mark.parametrize("away", ["network", "daemon"])
def test_a_deletion_that_one_display_missed_reaches_it_from_the_others(away):
    tower = Tower(hosts=3)
    new_watch(tower.hosts[1])
    if away == "network":
        tower.world.blocked.add((tower.hosts[0], tower.hosts[2]))
    else:
        tower.hosts[2].kill()
    tower.owner.core.ownership.delete(tower.flight)
    tower.world.run_for(0.2)
    tower.owner.kill()
    tower.hosts[0].kill()
    if away == "daemon":
        tower.world.run_for(LEASE_S + 1)
        tower.hosts[2].start()
    tower.world.run_until(lambda: odsbus.Deleted("FDS.1") in tower.events, within_s=LEASE_S + 1)


def test_a_stale_copy_under_an_older_claim_does_not_take_a_display_back():
    world, events = World(0), []
    first, second, third = ready_hosts(world, 3)
    old = connected(first, "old")
    old.create("FDS.1", {"n": 1})
    display = connected(third, "display")
    display.watch(events.append)
    world.run_for(1)
    old.kill()
    world.split([first])
    connected(second, "new").create("FDS.1", {"n": 2})
    world.run_for(1)
    second.kill()
    third.kill()
    display.frozen = True  # So that its restarted daemon gets the older copy first.
    world.heal()
    third.start()
    new_watch(third)
    display.thaw()
    world.run_for(LEASE_S)
    assert [one.attributes["n"] for one in events if hasattr(one, "attributes")] == [1, 2]


def test_an_expected_name_that_nearly_matches_a_host_is_pointed_out():
    world = World(0)
    host, _ = ready_hosts(world, 2)
    host.core.roster.expect(["HOST2.example.org"], needs_peer=True)
    world.run_for(LEASE_S + 1)
    (trouble,) = [one.text for one in host.core.advisories.conditions.values()]
    assert trouble.startswith("HOST2.example.org is in expect_hosts")
    assert "but host2 is up" in trouble
    host.core.roster.forget_by_name("HOST2.example.org")
    assert not host.core.advisories.conditions


def test_a_host_that_lost_its_state_while_all_were_down_replaces_its_old_self():
    world = World(0)
    *others, wiped = hosts = ready_hosts(world, 3)
    connected(wiped, "fdps").create("F", {"n": 1})
    world.run_for(1)
    for host in hosts:
        host.kill()
    fresh = HostNode(world)
    fresh.kill()
    fresh.name, fresh._starts = wiped.name, iter([1])
    fresh.start()
    world.run_for(7)
    for host in others:
        host.start()
    world.run_for(2 * LEASE_S)
    assert [one.core.roster.missing(one.clock()).names for one in (*others, fresh)] == [[]] * 3


def test_a_loss_from_a_forgotten_host_that_comes_back_has_its_name():
    world = World(0)
    near, far = ready_hosts(world, 2)
    events, publisher = [], connected(far, "met")
    connected(near, "atis").subscribe(events.append, "WX.>")
    world.run_for(1)
    world.split([far])
    publisher.publish("WX.wind", 1)
    world.run_for(LEASE_S + 1)
    assert forget(near, far.name)
    world.run_for(70)  # Past the time for which packets are kept for repair.
    world.heal()
    world.run_for(LEASE_S)
    assert events[-1] == odsbus.Gap(f"data from {far.name} was lost")
