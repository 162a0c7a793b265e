"""Batches, edits and exclusive creation on virtual time."""

from collections import Counter

import pytest

import odsbus
from odsbus._client.core.objects.ownership import Ownership
from odsbus._client.core.objects.writes import PLAIN, WriteOptions
from odsbus._protocol import atomic_runs, edits
from odsbus.daemons.host.objects import snapshot_server
from odsbus.daemons.host.settings import Settings
from tests.simulation.batches import BatchDay, allow
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import connected, objects_of, ready_hosts
from tests.simulation.joined import Sites
from tests.simulation.sites import SitesBatchDay
from tests.simulation.standby_group import Group
from tests.simulation.world import World


@pytest.mark.parametrize("first_seed", range(0, 30, 6))
def test_no_half_batch_is_seen_and_no_edit_is_lost_through_random_faults(first_seed):
    days = [BatchDay(seed).run() for seed in range(first_seed, first_seed + 6)]
    counts = sum((day.counts for day in days), Counter())
    assert all(counts[what] for what in ("batches", "more", "edits", "Conflict"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1081, id="a new watch's snapshot comes before the one that follows a loss"),
        pytest.param(1175, id="a deletion outlasts the rest of its batch"),
    ],
)
def test_no_half_batch_is_seen_in_a_rare_order_of_events(seed):
    assert BatchDay(seed).run().counts["more"]


@pytest.mark.parametrize("seed", range(3))
def test_without_faults_exactly_one_of_two_edits_succeeds(seed):
    counts = BatchDay(seed, faults=False).run().counts
    assert counts["Conflict"] >= counts["edits"] > 10


@pytest.mark.slow
def test_batches_and_edits_cross_routers_through_random_faults():
    assert all(SitesBatchDay(seed).run().counts["edits"] for seed in range(8))


def restore_one_by_one(monkeypatch):
    restore = Ownership.restore

    def broken(ownership, remember_s):
        ownership.has_batched = False
        restore(ownership, remember_s)

    monkeypatch.setattr(Ownership, "restore", broken)


def snapshot_one_by_one(monkeypatch):
    monkeypatch.setattr(
        snapshot_server, "atomically", lambda sink: atomic_runs.atomically(sink, False)
    )


def ignore_revisions(monkeypatch):
    monkeypatch.setattr("odsbus._protocol.stamps.checked_revision", lambda _: None)


@pytest.mark.slow
@pytest.mark.parametrize("sabotage", [restore_one_by_one, snapshot_one_by_one, ignore_revisions])
def test_the_simulation_fails_if_the_product_is_broken(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=r"half a batch|two edits"):
        for seed in range(100):
            BatchDay(seed).run()


class Two:
    """An owner on one host, and a display on another."""

    def __init__(self, settings=None):
        self.world, self.events = World(0), []
        self.hosts = ready_hosts(self.world, 2, settings)
        self.owner, self.display = connected(self.hosts[0], "fdps"), connected(self.hosts[1], "hmi")
        self.watch = self.display.watch(self.events.append)
        self.world.run_for(0.1)

    @property
    def shown(self):
        return objects_of(self.watch)


def test_a_batch_that_outgrows_a_limit_leaves_all_its_objects_stale():
    two = Two(Settings(user_object_bytes=100_000))
    small, large = two.owner.create("A", {"n": 0}), two.owner.create("B", {"n": 0})
    two.world.run_for(0.1)
    with two.owner.batch() as batch:
        batch.update(small, {"n": 1}, PLAIN)
        batch.update(large, {"n": 1, "text": "x" * 200_000}, PLAIN)
    two.world.run_for(0.1)
    assert [one.stale for one in two.shown.values()] == [True, True]
    assert [one.more for one in two.events[3:]] == [True, True, False]
    assert (small.denied, large.denied) == (True, True)


def test_objects_too_large_for_one_run_are_still_restored_and_shown():
    two = Two()
    objects = [two.owner.create(f"CHART.{n}", {"image": bytes(7_000_000)}) for n in range(3)]
    with two.owner.batch() as batch:
        for owned in objects:
            batch.update(owned, {"n": 1}, PLAIN)
    two.hosts[0].kill()
    two.hosts[0].start()
    two.world.run_for(LEASE_S)
    two.world.run_until(lambda: [one.stale for one in two.shown.values()] == [False] * 3, 20, 1)
    late = two.display.watch(lambda _: None)
    two.world.run_until(lambda: len(late.view.entries) == 3, 5)
    assert [one.attributes["n"] for one in objects_of(late).values()] == [1, 1, 1]


@pytest.mark.parametrize("delay_s", [0, 0.0001, 0.00021, 0.00022, 0.00023, 0.0003, 0.001])
@pytest.mark.parametrize("hosts", [(0, 0), (0, 1), (1, 0)])
def test_of_two_that_create_a_tag_without_taking_over_one_succeeds(hosts, delay_s):
    two = Two()
    clients, outcomes = [connected(two.hosts[n], f"fdps{at}") for at, n in enumerate(hosts)], []
    for client in clients:
        outcomes.append(client.run(client.create_unless_owned("LOCK", {"by": client.name})))
        two.world.run_for(delay_s)
    two.world.run_for(1)
    (winner,) = [one for one, outcome in zip(clients, outcomes, strict=True) if not outcome.error]
    assert {type(one.error) for one in outcomes} == {type(None), odsbus.Conflict}
    assert two.shown["LOCK"] == odsbus.ObjectState({"by": winner.name}, False)


def test_a_client_that_hangs_while_it_creates_does_not_keep_the_tag_from_others():
    two = Two()
    two.owner.run(two.owner.create_unless_owned("LOCK", {}))
    two.world.run_for(0.00005)
    two.owner.frozen = True
    waiting = two.display.run(two.display.create_unless_owned("LOCK", {}))
    assert two.world.run_until(lambda: waiting.done, LEASE_S + 0.5) > 1
    two.owner.thaw()
    two.world.run_for(1)
    assert two.shown["LOCK"].owner == "hmi"


def test_an_object_is_overdue_on_time_even_if_its_owner_is_stopped():
    two = Two()
    wind = two.owner.create("WX", {"kt": 1}, interval_s=0.5)
    for _ in range(5):
        two.world.run_for(0.45)
        wind.set("kt", 2)
        two.owner.write()
    two.owner.frozen = True
    assert "stale" not in [one.kind for one in two.events]
    assert 0.5 <= two.world.run_until(lambda: two.shown["WX"].stale, 1) <= 0.53
    assert two.events[-1] == odsbus.Stale("WX", "overdue")
    two.owner.thaw()
    wind.set("kt", 3)
    two.owner.write()
    two.world.run_until(lambda: not two.shown["WX"].stale, 0.02)
    assert 0.48 <= two.world.run_until(lambda: two.shown["WX"].stale, 1) <= 0.53


@pytest.mark.parametrize("restart_at_s", [1, 6])
def test_a_daemon_s_restart_does_not_restart_the_interval(restart_at_s):
    two = Two()
    two.owner.create("WX", {"kt": 1}, interval_s=5)
    two.world.run_for(restart_at_s)
    two.hosts[0].kill()
    two.hosts[0].start()
    two.world.run_for(3.9)
    assert two.shown["WX"].reason == (None if restart_at_s == 1 else "overdue")
    two.world.run_for(0.2)
    assert two.shown["WX"].reason == "overdue"


def test_a_successor_inherits_times_reasons_and_intervals():
    group = Group()
    wind = group.primary.create("WIND", {"kt": 1, "gust": 2}, interval_s=8)
    wind.update({"kt": 3}, WriteOptions(time_us=1_000_000, removed=("gust",)))
    group.primary.objects["RWY"].mark_stale("sensor iced")
    group.primary.write()
    group.world.run_for(4)
    before = objects_of(group.watches[2])
    group.primary.kill()
    group.world.run_for(3.8)
    after = objects_of(group.watches[2])
    assert after == before
    for tag in before:
        assert (after[tag].times, after[tag].reason) == (before[tag].times, before[tag].reason)
        assert (before[tag].owner, after[tag].owner) == ("primary", "standby")
        assert after[tag].revision != before[tag].revision
    assert (after["RWY"].reason, after["WIND"].attributes) == ("sensor iced", {"kt": 3})
    group.world.run_for(0.4)
    assert objects_of(group.watches[2])["WIND"].reason == "overdue"


def test_an_edit_reaches_the_successor():
    group = Group()
    group.standby.take_edits()
    group.standby.membership._on_edit = allow
    group.primary.kill()
    group.world.run_for(0.5)
    display = group.displays[2]
    revision = display.finish(display.edit("RWY", {"state": "closed"}))
    state = objects_of(group.watches[2])["RWY"]
    assert (state.attributes, state.revision) == ({"state": "closed"}, revision)


@pytest.mark.parametrize(
    ("back", "error"), [(["ODS.FRA.edit.*"], type(None)), (["WX.>"], odsbus.Refused)]
)
def test_an_edit_crosses_only_routers_that_pass_edits(back, error):
    objects = ["ODS.FRA.create.>"]
    sites = Sites(rules=(back, objects), others_rules=(objects, back))
    owner, display = sites.client("A1"), sites.client("B1")
    owner.take_edits()
    flight = owner.create("FDS.1", {"stand": 1}, on_edit=allow)
    sites.world.run_for(0.5)
    outcome = display.run(display.edit("FDS.1", {"stand": 2}))
    sites.world.run_until(lambda: outcome.done, 2)
    assert type(outcome.error) is error
    assert flight.attributes == {"stand": 1 if outcome.error else 2}


def test_a_far_site_cannot_edit_an_object_that_does_not_cross_to_it():
    objects, back = ["ODS.FRA.create.FDS.>"], ["ODS.FRA.>"]
    sites = Sites(rules=(back, objects), others_rules=(objects, back))
    owner, display = sites.client("A1"), sites.client("B1")
    owner.take_edits()
    runway = owner.create("RWY.18", {"state": "open"}, on_edit=allow)
    sites.world.run_for(0.5)
    subject = edits.edit_subject("FRA", owner.core.connection.session)
    arguments = ["RWY.18", {"state": "closed"}, [], None]
    with pytest.raises(odsbus.Timeout):
        display.finish(display.core.calls.invoke(subject, edits.METHOD, arguments, 1))
    assert runway.attributes == {"state": "open"}
