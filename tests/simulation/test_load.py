"""Large states, slow readers and back-pressure."""

import pytest

import odsbus
from odsbus.daemons.host.settings import Settings
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.scenario import LEASE_S
from tests.simulation.tower import Tower
from tests.simulation.world import World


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
    assert source.core.subsystems.snapshots.server.rounds == 1
    assert sum(sent) < 2000 * 1000 / 5
    for log in logs:
        assert len(log) == 2002
        assert log.index(odsbus.Changed("FDS.0", {"CTD": 1})) < 500


@pytest.mark.parametrize(("per_s", "holds"), [(10_000, True), (2_000, False)])
def test_only_a_subscriber_that_reads_ten_thousand_a_second_applies_back_pressure(per_s, holds):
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


def test_a_second_display_on_a_host_gets_a_large_state_from_the_first_ones_copies():
    tower = Tower()
    for number in range(5000):
        tower.owner.create(f"T.{number}", {})
    tower.world.run_for(1)
    late = []
    connected(tower.hosts[1], "late").watch(late.append)
    tower.world.run_until(lambda: late and late[-1].kind == "synced", within_s=1)
    assert len(late) == 5002


def flood(tower, publishers):
    """Publishers run flat out at a subscriber that is just quick enough for back-pressure."""
    reader = connected(tower.hosts[1], "reader")
    inbox = reader.subscribe(None, "flood")

    def go_on():
        for publisher in publishers:
            while not publisher.core.outbox.full:
                publisher.core.outbox.publish("flood", ["DLH224", 1, 35000], None)
            publisher.write()
        for _ in range(120):
            inbox.pop()
        reader.write()

    tower.world.every(0.01, go_on)


def test_staleness_overtakes_a_flood():
    tower = Tower()
    for number in range(5000):
        tower.owner.create(f"T.{number}", {})
    tower.world.run_for(1)
    flood(tower, [connected(tower.hosts[0], "flood")])
    tower.world.run_for(2)
    tower.owner.kill()
    shown = tower.watch.view.entries.values()
    tower.world.run_until(lambda: all(one.stale for one in shown), LEASE_S, step_s=0.1)
    assert len(shown) == 5001


def test_an_owner_whose_changes_are_held_back_too_long_is_shown_as_stale():
    tower = Tower()
    flood(tower, [tower.owner, *(connected(tower.hosts[0], f"flood{n}") for n in range(7))])
    tower.expect(odsbus.Stale("FDS.1", "owner held back"), within_s=LEASE_S)


def test_a_watch_that_is_too_slow_even_for_the_present_says_that_its_objects_are_stale():
    tower = Tower()
    tower.display.handlers[tower.watch] = None
    events = []
    for value in (1, 2):
        tower.world.run_for(0.1)
        tower.set(value)
        tower.world.run_for(LEASE_S + 0.5)
        events += iter(tower.watch.pop, None)
        tower.display.write()
    assert [event.kind for event in events] == ["gap", "gap", "stale"]
    tower.world.run_for(0.1)
    assert list(iter(tower.watch.pop, None)) == [
        odsbus.Live("FDS.1", {"CTD": 2}),
        odsbus.Synced([]),
    ]
