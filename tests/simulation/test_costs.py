"""The work for one request does not grow with what a client or a daemon already holds."""

import pytest

from odsbus._client.core.objects import owned_object
from odsbus._protocol.values.encode import MAX_VALUE_BYTES, encode
from odsbus.daemons.host.certified import durable_subscriptions, publisher
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.world import World


def counted(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *words: calls.append(1) or original(*words))
    return calls


def test_a_new_listener_costs_no_work_for_each_earlier_one(monkeypatch):
    world = World(0)
    client = connected(ready_hosts(world, 2)[1], "engine")
    lookups = [counted(monkeypatch, one, "holder_of") for one in (durable_subscriptions, publisher)]
    costs = []
    for number in range(40):
        client.subscribe(None, f"WF.{number}", durable=f"listener{number}")
        world.run_until(lambda: client.opening.done, within_s=1)
        costs.append(sum(map(len, lookups)) - sum(costs))
    assert 0 < costs[-1] <= max(costs[:3])


def test_small_writes_do_not_measure_a_large_object_which_still_cannot_outgrow_a_value(monkeypatch):
    client = connected(ready_hosts(World(0), 1)[0], "radar")
    radar = client.create("R", {"image": bytes(MAX_VALUE_BYTES - 1_000_000), "sweep": 0})
    measurements = counted(monkeypatch, owned_object, "encode")
    for number in range(5000):
        radar.set("sweep", number)
    assert measurements == []
    with pytest.raises(ValueError, match="all attributes of R are one value"):
        for number in range(200):
            radar.set(f"line{number}", bytes(10_000))
    assert MAX_VALUE_BYTES - 11_000 < len(encode(radar.attributes)) <= MAX_VALUE_BYTES
