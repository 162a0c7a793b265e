"""Repairs that cannot arrive, as at a host whose MTU is too small, on virtual time."""

from math import inf

import pytest

from odsbus.transports.pgm import gaps
from odsbus.transports.pgm.settings import EngineLimits
from tests.simulation.engines import LOST, is_data, joined_nodes
from tests.simulation.test_engine import all_have, numbered, send_at_rate
from tests.simulation.world import World


@pytest.fixture(params=["backs off", "keeps asking"])
def backs_off(request, monkeypatch):
    """Whether the receiver backs off by itself. If not, it is all up to the sender."""
    if request.param == "keeps asking":
        monkeypatch.setattr(gaps, "_FUTILE_S", inf, raising=False)
    return request.param == "backs off"


def limit_mtu(world, node, small_loss=0.0):
    world.drops = lambda _, to, datagram: (
        to is node
        and (len(datagram) > 1272 or (is_data(datagram) and world.rng.random() < small_loss))
    )


def repairs_per_s(world, sender, payloads, per_s):
    before = sender.counters.repairs_sent
    send_at_rate(world, sender, payloads, per_s)
    return (sender.counters.repairs_sent - before) * per_s / len(payloads)


@pytest.mark.slow
@pytest.mark.parametrize("small_loss", [0, 0.05])
def test_a_small_mtu_costs_a_trickle_and_the_host_recovers_once_it_is_corrected(
    backs_off, small_loss
):
    world = World(0)
    sender, healthy, narrow = joined_nodes(world, 3)
    limit_mtu(world, narrow, small_loss)
    sent = numbered(1500, size=2000)  # One large packet and one small packet each.
    send_at_rate(world, sender, sent[:500], 100)
    naks = narrow.counters.naks_sent
    assert 1 <= repairs_per_s(world, sender, sent[500:], 100) <= 11
    assert not backs_off or narrow.counters.naks_sent - naks <= 11 * 10
    assert healthy.inbox[sender.name] == sent
    world.heal()
    # 1,500 repairs take half a second at `capped_repairs_per_s`, and a NAK is repeated in 0.2 s.
    world.run_until(all_have([narrow], sender, sent), within_s=1.2 if backs_off else 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "limits",
    [
        EngineLimits(repair_window_s=8),
        EngineLimits(repair_window_bytes=2_000_000),
        EngineLimits(reorder_packets=700),
    ],
    ids=["expired", "crowded out", "skipped"],
)
def test_giving_up_on_old_packets_does_not_restart_the_storm(backs_off, limits):
    world = World(0)
    sender, narrow = joined_nodes(world, 2, limits=limits)
    limit_mtu(world, narrow)
    sent = numbered(3000, size=2000)
    send_at_rate(world, sender, sent[:500], 100)
    assert repairs_per_s(world, sender, sent[500:2500], 100) <= 25
    assert LOST in narrow.inbox[sender.name]
    world.heal()
    send_at_rate(world, sender, sent[2500:2700], 100)
    world.run_until(lambda: narrow.inbox[sender.name][-200:] == sent[2500:2700], within_s=0.1)


@pytest.mark.parametrize("outage_s", [0.5, 1.5, 2.5, 8])
@pytest.mark.parametrize("one_way", [False, True])
def test_recovery_from_an_outage_is_not_delayed(backs_off, outage_s, one_way):
    world = World(0)
    sender, receiver = joined_nodes(world, 2)
    sent = numbered(300, size=1000)
    world.drops = lambda _, __, datagram: is_data(datagram)
    sender.send(*sent)
    world.run_for(0.1)  # The receiver now knows of the holes, and asks for them.
    world.split([sender], one_way)
    world.run_for(outage_s)
    world.heal()
    # After a lease of silence, the receiver asks again only when it hears a heartbeat.
    limits = sender.limits
    within_s = 0.21 if outage_s < limits.lease_s else limits.heartbeat_s + 0.01
    world.run_until(all_have([receiver], sender, sent), within_s)


@pytest.mark.parametrize("seed", range(5))
def test_heavy_random_loss_is_not_taken_for_futility(seed):
    world = World(seed)
    sender, receiver = joined_nodes(world, 2, limits=EngineLimits(capped_repairs_per_s=1e6))
    world.loss = 0.4
    sent = numbered(2000, size=1000)
    send_at_rate(world, sender, sent, 200)
    world.run_until(all_have([receiver], sender, sent), within_s=3)
    assert sender.counters.repairs_capped == 0
