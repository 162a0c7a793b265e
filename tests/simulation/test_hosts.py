"""Whole hosts on virtual time: a sample of random days, and the promises that name a time."""

import pytest

import odsbus
from odsbus._codec import kinds
from odsbus.daemons.host import answers
from odsbus.daemons.host.publishers import RealPublishers
from odsbus.daemons.host.settings import Settings
from odsbus.transports.pgm.ledger import Ledger
from odsbus.transports.pgm.window import Window
from tests.simulation.engines import is_data
from tests.simulation.hosts import HostNode, connected, ready_hosts
from tests.simulation.scenario import LEASE_S, Scenario
from tests.simulation.world import World


@pytest.mark.parametrize("first", range(0, 100, 10))
def test_displays_are_right_or_know_it_through_random_faults(first):
    seen = set().union(*(Scenario(seed).run().kinds_seen for seed in range(first, first + 10)))
    assert seen == {"created", "changed", "deleted", "stale", "live", "synced", "gap"}


@pytest.mark.parametrize("seed", [14, 243, 495, 724, 2444, 3216, 4188, 4311])
def test_days_with_rare_coincidences(seed):
    assert "stale" in Scenario(seed).run().kinds_seen


@pytest.mark.parametrize("seed", range(10))
def test_a_day_without_faults_shows_no_staleness_and_no_gap(seed):
    scenario = Scenario(seed, faults=False).run()
    assert {"created", "changed", "synced"} <= scenario.kinds_seen
    assert not {"stale", "gap"} & scenario.kinds_seen
    assert not any(program.listener.gaps for program in scenario.programs)


def never_repair(monkeypatch):
    monkeypatch.setattr(Ledger, "repair", lambda *_: None)


def hide_losses(monkeypatch):
    monkeypatch.setattr(Window, "_report_loss", lambda self: None)


def leave_objects_out_of_snapshots(monkeypatch):
    add = answers.add_object
    monkeypatch.setattr(
        answers,
        "add_object",
        lambda batch, kind, key, *rest: key[-1:] == b"1" or add(batch, kind, key, *rest),
    )


def snapshot_old_values(monkeypatch):
    add, first = answers.add_object, {}

    def broken(batch, kind, key, claim, attributes=None):
        if kind == kinds.STATE:
            attributes = first.setdefault((key, claim.epoch, claim.session), dict(attributes))
        add(batch, kind, key, claim, attributes)

    monkeypatch.setattr(answers, "add_object", broken)


def never_doubt(monkeypatch):
    monkeypatch.setattr(RealPublishers, "doubt", lambda *_: None)


@pytest.mark.parametrize(
    "sabotage",
    [never_repair, hide_losses, leave_objects_out_of_snapshots, snapshot_old_values, never_doubt],
)
def test_the_simulation_fails_if_the_product_is_broken(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError) as failure:
        for seed in range(100):
            Scenario(seed).run()
    assert "simulation seed" in failure.value.__notes__[0]


class Tower:
    """An owner of FDS.1 on one host, and a synced display on another."""

    def __init__(self, hosts=2, settings=None, **owner_options):
        self.world = World(0)
        self.hosts = ready_hosts(self.world, hosts, settings)
        self.owner = connected(self.hosts[0], "fdps", **owner_options)
        self.flight = self.owner.create("FDS.1", {"CTD": 1})
        self.events = []
        self.display = connected(self.hosts[-1], "display")
        self.watch = self.display.watch(self.events.append)
        self.expect(odsbus.Created("FDS.1", {"CTD": 1}), odsbus.Synced([]))

    def expect(self, *events, within_s=1):
        self.world.run_until(lambda: len(self.events) >= len(events), within_s, step_s=0.001)
        assert self.events == list(events)
        self.events.clear()

    def expect_nothing(self, for_s):
        self.world.run_for(for_s)
        assert self.events == []

    def set(self, value):
        self.flight.set("CTD", value)
        self.owner.write()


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
    tower.expect(odsbus.Stale("FDS.1", "host silent"), within_s=LEASE_S + 0.01)
    tower.world.heal()
    gap = odsbus.Gap("host1 was out of reach")
    tower.expect(gap, odsbus.Live("FDS.1", {"CTD": 2}), odsbus.Synced([]))


def test_an_application_that_neglects_its_watchdog_is_stale_until_it_calls_again():
    tower = Tower(watchdog_s=1)
    for _ in range(6):
        tower.owner.core.alive()
        tower.expect_nothing(for_s=0.9)
    tower.expect(odsbus.Stale("FDS.1", "owner's watchdog expired"), within_s=0.21)
    tower.owner.core.alive()
    tower.owner.write()
    tower.expect(odsbus.Live("FDS.1", {"CTD": 1}), within_s=0.01)


@pytest.mark.parametrize(
    "fault", [lambda tower: tower.owner.kill(), lambda tower: tower.hosts[0].kill()]
)
def test_stale_objects_expire(fault):
    tower = Tower(settings=Settings(remember_s=30))
    fault(tower)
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
    shown = tower.watch.view.shown["FDS.1"]
    assert (shown.attributes, shown.stale, tower.flight.ended) == ({"CTD": 1}, False, None)


def test_an_object_deleted_by_its_new_owner_is_not_brought_back_by_the_old_one():
    tower = Tower()
    tower.hosts[0].kill()
    standby = connected(tower.hosts[1], "standby")
    standby.core.delete(standby.create("FDS.1", {"CTD": 9}))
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
    tower.owner.core.delete(tower.flight)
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


def test_max_rate_merges_changes_and_the_final_value_arrives():
    tower = Tower()
    merged = []
    tower.display.watch(merged.append, max_rate=4)
    tower.world.run_for(0.1)
    for value in range(2, 1002):
        tower.set(value)
        tower.world.run_for(0.002)
    tower.world.run_for(0.25)
    changes = [event.attributes["CTD"] for event in merged if event.kind == "changed"]
    assert 8 <= len(changes) <= 9
    assert (changes[0], changes[-1]) == (2, 1001)
    assert len(tower.events) == 1000


def test_hosts_that_ask_together_share_one_compressed_answer_between_live_changes():
    world = World(0)
    source, *others = ready_hosts(world, 6)
    owner = connected(source, "fdps")
    flights = [owner.create(f"FDS.{n}", {"route": f"{n} " + "DCT " * 250}) for n in range(2000)]
    world.run_for(1)
    sent = []
    world.drops = lambda _, to, datagram: to is others[0] and sent.append(len(datagram))
    logs = [[] for _ in others]
    for host, log in zip(others, logs, strict=True):
        connected(host, "display").watch(log.append)
        world.run_for(0.01)
    world.run_until(lambda: logs[0], within_s=1, step_s=0.001)
    flights[0].set("CTD", 1)
    owner.write()
    world.run_until(lambda: all(log[-1].kind == "synced" for log in logs), within_s=2)
    assert source.core.answerer.rounds == 1
    assert sum(sent) < 2000 * 1000 / 5
    for log in logs:
        assert len(log) == 2002
        assert log.index(odsbus.Changed("FDS.0", {"CTD": 1})) < 500


@pytest.mark.parametrize(("per_s", "holds"), [(10_000, True), (2_000, False)])
def test_only_a_subscriber_that_reads_ten_thousand_a_second_holds_the_pace(per_s, holds):
    world = World(0)
    source, sink = ready_hosts(world, 2, Settings(backlog_bytes=3_000_000))
    publisher, reader = connected(source, "flood"), connected(sink, "reader")
    inbox, got, sent = reader.subscribe(None, "flood"), [], []

    def publish_flat_out():
        for _ in range(1000):
            if not publisher.core.outbox.full:
                sent.append(len(sent))
                publisher.core.outbox.publish("flood", ["DLH224", sent[-1], 35000], None)
        publisher.write()

    def read():
        got.extend(filter(None, (inbox.pop() for _ in range(per_s // 100))))
        reader.write()

    world.every(0.01, publish_flat_out)
    world.every(0.01, read)
    world.run_for(5)
    assert (len(sent) < 5 * per_s + 60_000) == holds
    assert any("reader reads flood too slowly" in line for line in sink.advisories) != holds
    if holds:
        assert [event.value[1] for event in got] == sent[: len(got)]
        assert len(got) > 4.9 * per_s
    else:
        assert len(sent) > 400_000
