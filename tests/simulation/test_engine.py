"""The PGM engine on virtual time."""

import pytest

from odsbus.transports.pgm import packets
from odsbus.transports.pgm.events import PeerChange
from odsbus.transports.pgm.settings import EngineLimits
from tests.simulation.engines import LOST, EngineNode, is_data, is_original, joined_nodes
from tests.simulation.world import World


def numbered(count, size=0):
    return [b"%d " % number + bytes(size) for number in range(count)]


def send_at_rate(world, sender, payloads, per_s):
    for payload in payloads:
        sender.send(payload)
        world.run_for(1 / per_s)


def all_have(receivers, sender, payloads):
    return lambda: all(node.inbox[sender.name] == payloads for node in receivers)


@pytest.mark.parametrize("seed", range(40))
def test_every_stream_arrives_whole_and_in_order_through_every_fault(seed):
    world = World(seed, loss=0.15, duplication=0.05, delay_s=0.001, jitter_s=0.01)
    # Half the runs start every counter just below its limit.
    nodes = joined_nodes(world, 4, first_number=2**32 - 20 if seed % 2 else None)
    sent = {node: [] for node in nodes}
    for _ in range(200):
        sender = world.rng.choice(nodes)
        size = world.rng.choice([0, 1, 100, 1448, 1449, 5000, 40_000])
        sent[sender].append(world.rng.randbytes(size))
        sender.send(sent[sender][-1])
        world.run_for(world.rng.choice([0, 0.001, 0.02]))
    for sender in nodes:
        others = [node for node in nodes if node is not sender]
        world.run_until(all_have(others, sender, sent[sender]), within_s=30)
        assert sender.counters.repairs_sent > 0
        assert sender.counters.dropped_duplicate > 0
        assert seed % 2 == 0 or sender.engine.sender.window.end > 2**32


def test_a_failure_names_its_seed():
    with pytest.raises(AssertionError) as failure:
        World(1234).run_until(lambda: False, within_s=1)
    assert "seed 1234" in failure.value.__notes__[0]


def test_a_lost_tail_arrives_within_a_second_though_the_sender_is_idle():
    world = World(0)
    sender, receiver = joined_nodes(world, 2)
    world.run_for(1)
    lost_until = world.now + 0.1  # The packet, and the first heartbeats that would reveal it.
    world.drops = lambda source, *_: source is sender and world.now < lost_until
    sender.send(b"last")
    world.run_until(all_have([receiver], sender, [b"last"]), within_s=1)
    assert receiver.counters.repairs_received == 1


def test_a_small_lan_repairs_in_about_a_millisecond():
    world = World(0, delay_s=0.0001)
    sender, *receivers = joined_nodes(world, 4)
    world.drops = lambda _, __, datagram: is_original(datagram) and datagram.endswith(b"first")
    sender.send(b"first", b"second")
    world.run_until(all_have(receivers, sender, [b"first", b"second"]), 0.0015, step_s=0.0001)


def test_after_a_loss_the_last_packet_before_a_pause_is_repeated_for_a_lease():
    world = World(0, delay_s=0.0001)
    sender, receiver = joined_nodes(world, 2)
    send_at_rate(world, sender, [b"clean"], 1)
    assert sender.counters.repeats_sent == 0
    world.drops = lambda _, __, datagram: is_original(datagram) and datagram.endswith(b"lost")
    send_at_rate(world, sender, [b"lost"], 10)
    assert (receiver.counters.naks_sent, sender.counters.repeats_sent) == (1, 0)

    sender.send(b"burst", b"lost")
    world.run_until(lambda: len(receiver.inbox[sender.name]) == 4, 0.0006, step_s=0.0001)
    world.run_for(sender.limits.lease_s)
    assert (receiver.counters.naks_sent, sender.counters.repeats_sent) == (1, 1)
    send_at_rate(world, sender, [b"clean"], 10)
    assert sender.counters.repeats_sent == 1
    assert receiver.inbox[sender.name] == [b"clean", b"lost", b"burst", b"lost", b"clean"]


def test_a_host_that_is_out_of_flow_control_causes_no_repeats():
    world = World(0)
    sender, lossy = joined_nodes(world, 2)
    world.drops = lambda _, __, datagram: is_data(datagram) and world.rng.random() < 0.5
    send_at_rate(world, sender, numbered(3500), 500)
    assert sender.saw(PeerChange.LOSSY, lossy)
    repairs, repeats = sender.counters.repairs_sent, sender.counters.repeats_sent
    send_at_rate(world, sender, numbered(100), 500)
    assert sender.counters.repairs_sent > repairs
    assert sender.counters.repeats_sent == repeats


@pytest.mark.slow
def test_fifty_receivers_missing_one_packet_cause_at_most_three_repairs():
    world = World(0)
    sender, *receivers = joined_nodes(world, 51)
    world.jitter_s = 0.0002
    world.drops = lambda _, __, datagram: is_original(datagram) and datagram.endswith(b"missed")
    for round_number in range(1, 21):
        before = sender.counters.repairs_sent
        sender.send(b"missed", b"next")
        world.run_until(
            all_have(receivers, sender, [b"missed", b"next"] * round_number), within_s=1
        )
        world.run_for(0.05)
        assert 1 <= sender.counters.repairs_sent - before <= 3
    assert sum(node.counters.naks_sent for node in receivers) <= 20 * 10


def test_a_host_that_keeps_losing_is_named_and_capped_and_rejoins_when_it_recovers():
    world = World(0)
    limits = EngineLimits(capped_repairs_per_s=100)
    sender, healthy, lossy = joined_nodes(world, 3, limits=limits)
    world.drops = lambda _, to, datagram: (
        to is lossy and is_data(datagram) and world.rng.random() < 0.5
    )
    sent = numbered(3000)
    send_at_rate(world, sender, sent[:1500], 500)
    assert sender.saw(PeerChange.LOSSY, lossy)
    before = sender.counters.repairs_sent
    send_at_rate(world, sender, sent[1500:2500], 500)
    assert 100 <= sender.counters.repairs_sent - before <= 2 * 100 + 25
    assert not sender.saw(PeerChange.LOSSY, healthy)
    assert not sender.saw(PeerChange.RECOVERED, lossy)
    world.heal()
    send_at_rate(world, sender, sent[2500:], 100)
    world.run_until(all_have([healthy, lossy], sender, sent), within_s=30)
    world.run_until(lambda: sender.saw(PeerChange.RECOVERED, lossy), within_s=10)


def test_a_receiver_with_back_pressure_slows_the_sender_to_its_floor_and_stays_in():
    world = World(0)
    sender, receiver = joined_nodes(world, 2)
    receiver.engine.hold(True)
    sent = numbered(5000)
    sender.send(*sent)
    world.run_for(2)
    floor = 2 * sender.limits.floor_packets_per_s
    assert floor * 0.9 <= len(receiver.inbox[sender.name]) <= floor + 384 + 5
    receiver.engine.hold(False)
    receiver.wake_by(0)
    world.run_until(all_have([receiver], sender, sent), within_s=0.1)
    assert not sender.saw(PeerChange.SLOW, receiver)


def test_a_host_that_stops_is_dropped_from_flow_control_and_catches_up_later():
    world = World(0)
    sender, healthy, stopped = joined_nodes(world, 3)
    world.split([stopped])
    sent = numbered(5000)
    sender.send(*sent)
    world.run_until(all_have([healthy], sender, sent), within_s=1.6)
    assert sender.saw(PeerChange.SLOW, stopped)
    world.heal()
    world.run_until(all_have([stopped], sender, sent), within_s=10)
    world.run_until(lambda: sender.saw(PeerChange.RECOVERED, stopped), within_s=2)


def test_an_acknowledgement_is_asked_for_until_it_comes():
    world = World(3)
    sender, *receivers = joined_nodes(world, 4)
    world.loss = 0.3
    sender.send(b"flush me")
    world.run_for(0.0001)
    end = sender.engine.request_acks(sender.clock())
    assert sender.engine.acknowledged() < end
    sender.wake_by(0)
    world.run_until(lambda: sender.engine.acknowledged() >= end, within_s=1, step_s=0.0001)
    assert all_have(receivers, sender, [b"flush me"])()


def test_the_window_is_freed_once_all_have_it_and_bounded_if_not():
    world = World(0)
    sender, receiver = joined_nodes(world, 2, limits=EngineLimits(repair_window_bytes=200_000))
    ledger = sender.engine.sender.window
    sender.send(*numbered(50, size=1000))
    world.run_for(4)
    assert ledger.size_bytes == 0
    world.split([receiver])
    sender.send(*numbered(1000, size=1000))
    world.run_for(10)
    assert 100_000 < ledger.size_bytes <= 200_000


def test_loss_beyond_the_window_is_reported_in_its_place_and_never_as_half_a_payload():
    world = World(0)
    sender, receiver = joined_nodes(world, 2, limits=EngineLimits(repair_window_bytes=50_000))
    sent = numbered(40, size=5000)
    send_at_rate(world, sender, sent[:5], 100)
    world.split([receiver])
    send_at_rate(world, sender, sent[5:35], 100)
    world.heal()
    send_at_rate(world, sender, sent[35:], 100)
    world.run_for(1)
    got = receiver.inbox[sender.name]
    after = [payload for payload in got[5:] if payload != LOST]
    assert got[:6] == [*sent[:5], LOST]
    assert after == sent[-len(after) :]
    assert 5 <= len(after) < 35


def test_a_joiner_gets_what_was_sent_since_it_started_and_nothing_older():
    world = World(0)
    (sender,) = joined_nodes(world, 1)
    sender.send(b"before")
    world.run_for(0.1)
    joiner = EngineNode(world)
    world.split([joiner])
    world.run_for(0.1)
    sender.send(b"while it was joining")
    world.run_for(1)
    world.heal()
    world.run_until(all_have([joiner], sender, [b"while it was joining"]), within_s=2)


def test_a_joiner_that_was_cut_off_for_long_is_told_that_it_missed_something():
    world = World(0)
    sender, joiner = EngineNode(world), EngineNode(world)
    world.split([joiner])
    world.run_for(0.1)
    sender.send(b"too old")
    world.run_for(5)
    world.heal()
    sender.send(b"recent")
    world.run_until(all_have([joiner], sender, [LOST, b"recent"]), within_s=2)


def test_a_restarted_host_is_heard_at_once_and_its_old_run_never_again():
    world = World(0)
    sender, receiver = joined_nodes(world, 2, first_number=7)
    recorded = []
    world.drops = lambda source, _, datagram: source is sender and recorded.append(datagram)
    sender.send(b"old 1", b"old 2")
    world.run_for(1)
    world.heal()
    sender.start(first_number=7)
    sender.send(b"new 1")
    world.run_for(0.1)
    fresh = EngineNode(world)
    for datagram in recorded:
        receiver.receive(datagram)
        fresh.receive(datagram)
    world.run_for(0.01)
    sender.send(b"new 2")
    world.run_for(5)
    assert receiver.inbox[sender.name] == [b"old 1", b"old 2", b"new 1", b"new 2"]
    assert fresh.inbox[sender.name] == [b"new 2"]
    assert receiver.saw(PeerChange.ENDED, sender)
    assert not receiver.saw(PeerChange.ONE_WAY, sender)


def test_a_stuck_repair_lets_the_lease_lapse_though_heartbeats_arrive():
    world = World(0)
    sender, receiver = joined_nodes(world, 2)
    world.drops = lambda _, __, datagram: is_data(datagram)
    sender.send(b"stuck")
    world.run_until(lambda: receiver.saw(PeerChange.LAPSED, sender), within_s=3.01)
    assert not receiver.saw(PeerChange.REVIVED, sender)
    world.heal()
    world.run_until(lambda: receiver.saw(PeerChange.REVIVED, sender), within_s=1)
    assert receiver.inbox[sender.name] == [b"stuck"]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_one_way_multicast_is_recognised_by_the_host_that_is_not_heard(from_the_start):
    world = World(0)
    mute, other = EngineNode(world), EngineNode(world)
    world.run_for(0 if from_the_start else 1)
    world.split([mute], one_way=True)
    world.run_until(lambda: mute.saw(PeerChange.ONE_WAY, other), within_s=6)
    world.heal()
    world.run_until(lambda: mute.saw(PeerChange.TWO_WAY, other), within_s=4)
    assert not other.saw(PeerChange.ONE_WAY, mute)


def test_a_host_past_the_limit_is_refused_until_a_silent_one_makes_room():
    world = World(0)
    first, second = joined_nodes(world, 2, limits=EngineLimits(max_hosts=2))
    third = EngineNode(world)
    world.run_until(lambda: first.saw(PeerChange.REFUSED, third), within_s=1)
    second.engine = None
    world.run_until(lambda: first.saw(PeerChange.JOINED, third), within_s=5)


def test_only_the_younger_of_two_daemons_with_one_host_id_is_told_to_go():
    world = World(0)
    older = EngineNode(world, host=1)
    world.run_for(1)
    younger = EngineNode(world, host=1)
    world.run_for(1)
    assert younger.saw(PeerChange.DUPLICATE_HOST_ID, older)
    assert not older.changes


def test_stray_datagrams_are_counted_and_harm_nothing():
    world = World(0)
    sender, receiver = joined_nodes(world, 2)
    sample = packets.write_data(5, 7500, 0, 0, b"from nobody", 1472)[0]
    other_port = packets.write_data(
        sender.engine.identity.incarnation, 9, 0, 0, b"other bus", 1472
    )[0]
    plain_spm = packets.write_control(packets.SPM, 5, 7500, bytes(13) + b"\x01" + bytes(6), [])
    for datagram in (b"", sample[:20], sample[:-1] + b"?", sample, other_port, plain_spm):
        receiver.engine.handle_datagram(datagram, receiver.clock())
    sender.send(b"real")
    world.run_until(all_have([receiver], sender, [b"real"]), within_s=1)
    counters = receiver.counters
    assert (counters.dropped_malformed, counters.dropped_unjoined) == (3, 1)
    assert counters.dropped_foreign == 2
