"""Sealed engines on virtual time, while recorded packets are played to them."""

import pytest

from odsbus import Synced
from odsbus.transports.pgm import packets
from odsbus.transports.pgm.events import PeerChange
from odsbus.transports.pgm.settings import EngineLimits
from odsbus.transports.security.keys import BusKey
from tests.simulation.engines import EngineNode, is_original, joined_nodes
from tests.simulation.hosts import HostNode, connected
from tests.simulation.world import World

KEYS = [BusKey(bytes(32))]


def record(world, source, only_to=None):
    """Its packets from now on, each with its time. Those to `only_to` are held back."""
    recording = []

    def tap(sender, receiver, datagram):
        if sender is source and only_to in (None, receiver):
            if not recording or recording[-1][1] is not datagram:
                recording.append((world.now, datagram))
            return receiver is only_to
        return False

    world.drops = tap
    return recording


def old_sessions(hosts, runs, seconds=1.0, keys=KEYS):
    """All that so many hosts sent in so many runs each, on a bus of another day."""
    world, recording = World(99), []
    nodes = [EngineNode(world, host=100 + number, keys=keys) for number in range(hosts)]
    world.multicast = lambda sender, datagram, send=world.multicast: (
        recording.append((world.now, datagram)),
        send(sender, datagram),
    )
    for _ in range(runs):
        for node in nodes:
            node.start()
            node.send(b"old")
        world.run_for(seconds)
    return recording


def play(recording, node):
    for _, datagram in recording:
        node.receive(datagram)


def named(node):
    return [one.identity.name for one in node.engine.members.unjoined() if one.live]


def test_a_recording_played_over_and_over_is_never_named_and_is_soon_not_waited_for():
    world, recording = World(0), old_sessions(3, 2, seconds=5)
    fresh = EngineNode(world, keys=KEYS)
    for lap in range(20):
        play(recording, fresh)
        world.run_for(0.5)
        assert named(fresh) == []
        assert lap < 7 or fresh.engine.members.unjoined() == []
    assert (fresh.changes, fresh.inbox, fresh.engine.members.peers) == ([], {}, {})
    assert (fresh.sealer._incarnations, fresh.sealer._sessions) == ({}, {})
    world.run_for(3.5)
    assert fresh.engine.members.unjoined_hosts == {}


def test_synced_names_a_host_that_is_heard_one_way_but_no_recorded_one():
    world, recording = World(0), old_sessions(2, 1, seconds=5, keys=[])
    deaf, fresh = HostNode(world), HostNode(world)
    world.split([fresh], one_way=True)
    world.every(0.1, lambda: play(recording, fresh))
    world.run_for(0.2)
    events = []
    connected(fresh, "display").watch(events.append)
    world.run_until(lambda: events, within_s=4)
    assert events == [Synced([deaf.name])]


@pytest.mark.parametrize("seed", range(3))
def test_more_recorded_runs_than_any_table_holds_keep_no_host_out_and_evict_none(seed):
    world, recording = World(seed), old_sessions(10, 3, seconds=0.05)
    limits = EngineLimits(max_hosts=3)
    receiver, sender = joined_nodes(world, 2, keys=KEYS, limits=limits)
    live = record(world, sender)
    sender.send(b"once")
    world.run_for(0.1)
    play(recording, receiver)
    assert len(receiver.engine.members.unjoined_hosts) == 2 * limits.max_hosts
    play(live, receiver)
    assert receiver.counters.dropped_replayed == len(live) > 0
    newcomer = EngineNode(world, keys=KEYS, limits=limits)
    newcomer.send(b"new")
    world.run_until(lambda: receiver.inbox[newcomer.name] == [b"new"], within_s=0.2)
    assert receiver.inbox == {sender.name: [b"once"], newcomer.name: [b"new"]}
    assert {change for _, change in receiver.changes} == {PeerChange.JOINED}


def test_old_runs_of_a_deaf_host_do_not_hide_it_and_its_end_is_told():
    world, recording = World(0), old_sessions(1, 3)
    receiver, deaf = EngineNode(world, keys=KEYS), EngineNode(world, host=100, keys=KEYS)
    deaf.starts = 10
    deaf.start()
    world.split([receiver], one_way=True)
    play(recording, receiver)
    world.every(0.1, lambda: play(recording, receiver))
    world.run_until(lambda: receiver.saw(PeerChange.ONE_WAY, deaf), within_s=4)
    assert named(receiver) == [deaf.name]
    deaf.engine = None
    world.run_until(lambda: receiver.saw(PeerChange.VANISHED, deaf), within_s=4)
    assert named(receiver) == []


def test_an_earlier_run_of_a_known_host_is_not_noted_even_at_its_own_pace():
    world = World(0)
    receiver, sender = joined_nodes(world, 2, keys=KEYS)
    recording = record(world, sender, only_to=receiver)
    world.run_for(10)
    world.heal()
    sender.start()
    world.run_for(0.1)
    changes = receiver.changes.copy()
    for at, datagram in recording:
        world.at(at + 10.1, receiver.receive, datagram)
    for _ in range(10):
        world.run_for(1)
        assert receiver.engine.members.unjoined_hosts == {}
    assert receiver.changes == changes


@pytest.mark.parametrize("restarted", [True, False])
def test_an_answer_that_was_held_back_admits_nobody(restarted):
    world = World(0)
    receiver, sender = EngineNode(world, keys=KEYS), EngineNode(world, keys=KEYS)
    world.run_for(0.0003)  # Each has heard the other's first heartbeat.
    held = record(world, sender, only_to=receiver)
    world.run_for(0.1)
    world.heal()
    if restarted:
        sender.start()
    else:
        sender.engine = None
    world.run_for(0.1 if restarted else 3)
    play(held, receiver)
    world.run_for(0.1)
    assert receiver.changes == [(sender.name, PeerChange.JOINED)] * restarted


def test_a_stream_that_is_held_back_for_longer_than_a_lease_never_counts_as_current():
    world = World(0)
    receiver, sender = joined_nodes(world, 2, keys=KEYS)

    def delay(source, _, datagram):
        if source is sender:
            world.after(10, receiver.receive, datagram)
        return source is sender

    world.drops = delay
    sender.send(b"late")
    world.run_for(30)
    assert receiver.inbox[sender.name] == [b"late"]
    assert receiver.saw(PeerChange.LAPSED, sender)
    assert not receiver.saw(PeerChange.REVIVED, sender)
    world.heal()
    world.run_until(lambda: receiver.saw(PeerChange.REVIVED, sender), within_s=1)


def test_a_host_whose_clock_stood_still_revives():
    world = World(0)
    receiver, sender = joined_nodes(world, 2, keys=KEYS)
    engine, sender.engine = sender.engine, None
    world.run_for(10)
    sender.engine = engine
    sender.clock_offset_s -= 10
    sender.wake_by(0)
    assert receiver.saw(PeerChange.LAPSED, sender)
    world.run_until(lambda: receiver.saw(PeerChange.REVIVED, sender), within_s=0.6)


def test_a_replayed_nak_of_a_host_that_has_not_joined_draws_repairs_only_up_to_the_cap():
    world = World(0)
    sender, requester = (
        EngineNode(world, keys=KEYS, limits=EngineLimits(capped_repairs_per_s=20, max_hosts=hosts))
        for hosts in (1, 2)
    )
    world.run_until(lambda: requester.saw(PeerChange.JOINED, sender), within_s=1)
    naks = []

    def lose_originals(_, __, datagram):
        if datagram[4] == packets.NAK:
            naks.append((world.now, datagram))
        return is_original(datagram)

    world.drops = lose_originals
    sender.send(b"repaired")
    world.run_until(lambda: requester.inbox[sender.name] == [b"repaired"], within_s=1)
    world.every(0.005, lambda: play(naks, sender))
    world.run_for(2)
    assert sender.counters.repairs_capped > 100
    assert sender.counters.repairs_sent <= 2 * 20 + 6


def test_daemons_that_can_never_join_do_not_answer_each_other_without_end():
    world = World(0)
    twins = [EngineNode(world, host=1, keys=KEYS) for _ in range(2)]
    world.run_for(1)
    before = twins[0].counters.heartbeats_sent
    world.run_for(10)
    assert twins[0].counters.heartbeats_sent - before < 120
