"""State outlives its host: a recorder's daemon serves the objects that are out of reach."""

import pytest

import odsbus
from odsbus._protocol.channel_specs import watch_spec
from odsbus._protocol.kinds import Claim
from odsbus.daemons.host.settings import Settings
from tests.simulation.hosts import DOMAIN, HostNode, connected
from tests.simulation.scenario import LEASE_S, Scenario
from tests.simulation.tower import Tower

KEPT = odsbus.Created("FDS.1", {"CTD": 1}, stale=True)


class Recorded(Tower):
    """The recorder is beside the display. The middle host has never watched anything."""

    def __init__(self, settings=None):
        super().__init__(3, settings)
        self.recorder = connected(self.hosts[2], "recorder")
        self.kept = self.recorder.keep(lambda _: None)
        self.world.run_for(0.1)

    def lose_owner(self):
        self.hosts[0].kill()
        stale = odsbus.Stale("FDS.1", "host silent")
        self.expect(stale, odsbus.Synced(["host1"]), within_s=LEASE_S + 0.01)
        self.world.run_for(0.1)

    def newcomer(self, host=None, tags=">"):
        events = []
        connected(host or self.hosts[1], "newcomer").watch(events.append, tags)
        self.world.run_for(0.5)
        return events


def test_a_new_watch_gets_the_last_known_objects_as_stale_before_it_is_synced():
    tower = Recorded()
    tower.lose_owner()
    assert tower.newcomer() == [KEPT, odsbus.Synced(["host1"])]
    assert tower.newcomer(tags="WX.>") == [odsbus.Synced(["host1"])]
    assert tower.newcomer(HostNode(tower.world)) == [KEPT, odsbus.Synced(["host1"])]


def test_without_a_recorder_nobody_answers_for_a_lost_host():
    tower = Recorded()
    tower.recorder.kill()
    tower.lose_owner()
    assert tower.newcomer() == [odsbus.Synced(["host1"])]


@pytest.mark.parametrize("after_s", [0, 1, 2.4, 2.9])
def test_so_does_a_watch_that_opens_before_the_host_is_given_up(after_s):
    tower = Recorded()
    tower.hosts[0].kill()
    tower.world.run_for(after_s)
    events = tower.newcomer()
    tower.world.run_for(LEASE_S)
    assert [event for event in events if event.kind != "synced"] == [KEPT]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_owner_has_the_last_word_when_it_is_back(is_deleted):
    tower = Recorded()
    tower.lose_owner()
    events = tower.newcomer()
    tower.owner.core.ownership.delete(tower.flight) if is_deleted else tower.set(2)
    tower.hosts[0].start()
    tower.world.run_for(2)
    last = odsbus.Deleted("FDS.1") if is_deleted else odsbus.Live("FDS.1", {"CTD": 2})
    assert [event for event in events if event.kind not in ("gap", "synced")] == [KEPT, last]
    assert is_deleted or tower.flight.ended is None


def test_they_are_kept_while_the_host_is_back_and_their_owner_is_not():
    tower = Recorded()
    tower.lose_owner()
    tower.owner.kill()
    tower.hosts[0].start()
    tower.world.run_for(2)
    assert tower.newcomer() == [KEPT, odsbus.Synced([])]


def test_they_outlive_a_restart_of_the_recorder_and_its_daemon():
    tower = Recorded()
    tower.lose_owner()
    remembered = {key: (one.claim, one.attributes) for key, one in tower.kept.view.entries.items()}
    assert list(remembered) == [f"{DOMAIN}.FDS.1"]
    tower.recorder.kill()
    tower.hosts[2].kill()
    tower.hosts[2].start()
    connected(tower.hosts[2], "recorder").keep(lambda _: None, remembered)
    tower.world.run_for(LEASE_S + 1)
    assert tower.newcomer() == [KEPT, odsbus.Synced(["host1"])]


def test_a_display_that_knows_a_later_value_does_not_go_back():
    tower = Recorded()
    events = tower.newcomer()
    tower.world.split(tower.hosts[2:])
    tower.set(2)
    tower.world.run_for(0.1)
    tower.hosts[0].kill()
    tower.hosts[1].kill()
    tower.world.heal()
    tower.hosts[1].start()
    tower.world.run_for(2 * LEASE_S)
    assert [one.attributes["CTD"] for one in events if hasattr(one, "attributes")] == [1, 2]
    assert tower.newcomer()[0] == KEPT


def test_what_has_expired_is_not_passed_round_for_ever():
    tower = Recorded(Settings(remember_s=20))
    tower.lose_owner()
    tower.owner.kill()
    tower.hosts[0].start()
    tower.world.run_for(10)
    connected(tower.hosts[1], "second recorder").keep(lambda _: None)
    events = tower.newcomer()
    tower.world.run_for(11)
    assert events[0] == KEPT
    assert odsbus.Deleted("FDS.1", "expired") in events
    assert tower.newcomer(tower.hosts[2]) == [odsbus.Synced([])]


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", [0, 10, 70])
def test_recorders_break_no_promise_on_random_days(first_seed):
    days = [Scenario(seed, recorders=True).run() for seed in range(first_seed, first_seed + 10)]
    assert any("stale" in day.kinds_seen for day in days)


@pytest.mark.parametrize("epoch", [1, 2**59])
def test_a_watch_that_remembers_another_claim_does_not_hide_a_kept_object(epoch):
    tower = Recorded()
    tower.lose_owner()
    remembered = {"FDS.1": (Claim(epoch, host=77).pack(), {"CTD": 9})}
    spec = watch_spec(DOMAIN, ">", None, None, None)
    connected(tower.hosts[1], "other")._open(spec, lambda _: None, remembered)
    tower.world.run_for(0.5)
    assert tower.newcomer() == [KEPT, odsbus.Synced(["host1"])]
