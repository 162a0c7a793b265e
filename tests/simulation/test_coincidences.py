"""Faults that must meet in just one way to do harm, which random days bring about only rarely."""

import pytest

import odsbus
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import connected
from tests.simulation.joined import Sites, shown
from tests.simulation.tower import Tower


def block(world, one, other):
    world.blocked |= {(one, other), (other, one)}


def test_a_change_that_is_lost_with_its_owner_s_connection_comes_with_the_restored_object():
    tower = Tower()
    tower.owner._connection = None  # The daemon has not noticed, so the claim stays live.
    tower.set(2)
    tower.owner.core.poll_output()
    tower.owner.core.handle_lost()
    tower.world.run_for(1)
    assert shown(tower.watch.view) == {"FDS.1": ({"CTD": 2}, False)}


class UnseenTakeover(Tower):
    """The display's host hears both the first owner and a winner, which cannot hear each other."""

    def __init__(self):
        super().__init__(hosts=3)
        self.losers_host, self.winners_host, self.displays_host = self.hosts
        block(self.world, self.losers_host, self.winners_host)
        self.world.run_for(LEASE_S + 1)
        self.winner = connected(self.winners_host, "standby")

    def take_over(self):
        taken = self.winner.create("FDS.1", {"CTD": 9})
        self.world.run_for(0.1)
        return taken


@pytest.mark.parametrize("deaf_for_s", [0, 2 * LEASE_S])
def test_an_owner_that_never_heard_of_the_winner_claims_again_when_that_dies(deaf_for_s):
    tower = UnseenTakeover()
    tower.take_over()
    assert shown(tower.watch.view) == {"FDS.1": ({"CTD": 9}, False)}
    tower.winner.kill()
    tower.world.run_for(0.1)
    tower.winners_host.kill()
    tower.world.run_for(LEASE_S - 0.5)
    tower.world.blocked.add((tower.displays_host, tower.losers_host))
    tower.world.run_for(deaf_for_s)
    tower.world.heal()
    tower.world.run_for(LEASE_S)
    assert shown(tower.watch.view) == {"FDS.1": ({"CTD": 1}, False)}


def test_an_owner_that_missed_a_takeover_is_told_by_a_host_that_saw_only_the_deletion():
    tower = UnseenTakeover()
    block(tower.world, tower.winners_host, tower.displays_host)
    tower.world.run_for(LEASE_S + 1)
    tower.winner.core.ownership.delete(tower.take_over())
    tower.winner.write()
    tower.world.run_for(0.1)
    tower.world.heal()
    block(tower.world, tower.losers_host, tower.winners_host)
    tower.world.run_for(LEASE_S)
    assert (shown(tower.watch.view), tower.flight.ended) == ({}, "was taken over, and deleted")


def test_an_object_lost_to_an_unseen_owner_is_not_deleted_when_the_loser_s_daemon_restarts():
    tower = Tower(hosts=3)
    losers_host, winners_host, displays_host = tower.hosts
    block(tower.world, winners_host, displays_host)
    connected(winners_host, "standby").create("FDS.1", {"CTD": 9})
    tower.world.run_for(LEASE_S + 1)
    assert tower.flight.ended == "was taken over by a later create()"
    losers_host.kill()
    losers_host.start()
    tower.world.run_for(2 * LEASE_S)
    assert shown(tower.watch.view) == {"FDS.1": ({"CTD": 1}, True)}


def test_a_daemon_that_wakes_does_not_pass_on_as_live_what_has_waited_in_its_sockets():
    tower = Tower()
    tower.hosts[0].frozen = True
    tower.owner.create("FDS.2", {})
    tower.owner.kill()
    tower.world.run_for(0.85 * LEASE_S)
    tower.hosts[0].thaw()
    tower.world.run_for(0.1)
    assert odsbus.Created("FDS.2", {}, stale=True) in tower.events


def test_an_attribute_that_is_set_just_before_its_lapsed_object_turns_live_is_kept():
    tower = Tower()
    tower.owner.frozen = True
    tower.expect(odsbus.Stale("FDS.1", "owner silent"), within_s=LEASE_S)
    assert tower.watch.view.lapsed  # By the display's clock: the daemon has not said so yet.
    tower.display.handlers[tower.watch] = None
    tower.owner.thaw()
    # The first of these removes CTD. The second gives no event, so the display reads past it.
    tower.owner.create("FDS.1", {})
    tower.flight = tower.owner.create("FDS.1", {})
    tower.world.run_for(1.5)
    tower.set(2)
    tower.world.run_for(0.01)
    assert list(iter(tower.watch.pop, None))[:3] == [
        odsbus.Changed("FDS.1", {}, removed=["CTD"]),
        odsbus.Changed("FDS.1", {"CTD": 2}),
        odsbus.Live("FDS.1", {"CTD": 2}),
    ]


def test_a_far_object_is_not_deleted_by_the_snapshot_for_a_watch_that_has_closed():
    sites = Sites(delay_s=0.2)
    sites.client("A1").create("FDS.1", {"n": 0})
    display, early, late = sites.client("B1"), [], []
    first = display.watch(early.append, "FDS.*")
    sites.world.run_until(first.is_synced, 3)
    sites.cables[0].is_cut = True
    sites.world.run_for(2 * LEASE_S)
    sites.cables[0].mend()
    # With the gap, the host requests a snapshot for the first watch. Replace it before that comes.
    sites.world.run_until(lambda: early[-1].kind == "gap", 10)
    second = display.watch(late.append, ">")
    display.close(first)
    sites.world.run_for(LEASE_S)
    assert "deleted" not in [event.kind for event in late]
    assert shown(second.view) == {"FDS.1": ({"n": 0}, False)}
