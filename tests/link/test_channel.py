"""The protocol in the seeded simulation. ODSBUS_LINK_SEEDS asks for more seeds."""

import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odsbus.transports.datalink import packets
from odsbus.transports.datalink.packing import MAX_ITEM_BYTES, Codecs, pack
from tests.link.simulation import World

RULES = [
    {"match": "urgent", "priority": 9},
    {"match": "bulk", "priority": 1, "links": ["fast"]},
    {"match": "voice", "links": ["slow", "fast"]},
]


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ODSBUS_LINK_SEEDS", "25"))))
def test_all_that_has_not_expired_arrives_once_and_in_order_through_any_faults(seed):
    world = World(RULES, seed)
    rng, lasting = world.rng, {end: set() for end in world.ends}
    for _ in range(120):
        end, link = rng.choice(world.ends), rng.choice(["fast", "slow"])
        for _ in range(rng.choice([0, 1, 1, 5])):
            expires = rng.choice([None, None, 1, 10])
            size = rng.choice([0, 50, 700, 5000, 30_000])
            number = end.send(
                rng.choice(["urgent", "bulk", "voice", "other"]), noise(size), expires
            )
            lasting[end] |= set() if expires else {number}
        if (deed := rng.random()) < 0.25:
            world.connect(link, *((40_000, 0.05) if link == "fast" else (4000, 0.6)))
        elif deed < 0.35:
            world.cut(link)
        world.run(rng.choice([0.05, 0.5, 2]), crash_chance=0.002)
    world.connect("fast", 400_000, 0.05)
    world.connect("slow", 400_000, 0.05)
    world.run_until_idle(60)
    for sender, receiver in world.ends, world.ends[::-1]:
        arrived = receiver.arrived()
        numbers = [row[0] for row in arrived]
        assert len(numbers) == len(set(numbers))
        assert lasting[sender] <= set(numbers)
        assert set(numbers) | sender.expired == set(sender.sent)
        assert all(
            data == sender.sent[n][1] and (link == "fast" or sender.sent[n][0] != "bulk")
            for n, link, _, data in arrived
        )
        for subject in "urgent", "bulk", "voice", "other":
            own = [
                one for one in numbers if one in lasting[sender] and sender.sent[one][0] == subject
            ]
            assert own == sorted(own)
        assert sender.outbox.bytes == 0
        assert receiver.store.run("SELECT * FROM parts") == []
        assert len(receiver.store.get("", "done")) == 2
    assert any(end.expired for end in world.ends)


@pytest.mark.parametrize(
    ("bytes_per_s", "delay_s"), [(4000, 0.6), (4000, 0.3), (1200, 0.3), (200_000, 0.3)]
)
def test_an_urgent_item_overtakes_a_large_one_that_fills_the_link(bytes_per_s, delay_s):
    world = World(RULES)
    sender, receiver = world.ends
    world.connect("slow", bytes_per_s, delay_s)
    large, sent_at = sender.send("other", noise(100 * bytes_per_s)), {}
    for _ in range(10):
        world.run(8.13)
        sent_at[sender.send("urgent", noise(200))] = world.now
    world.run_until_idle(100)
    times = {number: time for number, _, time, _ in receiver.arrived()}
    assert max(times[one] - sent_at[one] for one in sent_at) < delay_s + 0.8 + 2000 / bytes_per_s
    assert times[large] < 128


def test_the_sooner_expiry_goes_first_and_nothing_starves():
    world = World(RULES)
    sender, receiver = world.ends
    order = [sender.send("other", noise(300), expires) for expires in (None, 500, 100)]
    world.connect("fast")
    world.run_until_idle(10)
    assert [row[0] for row in receiver.arrived()] == order[::-1]
    low = sender.send("bulk", noise(5000))
    for _ in range(30):
        sender.send("urgent", noise(6000))
        world.run(1)
    assert low in [row[0] for row in receiver.arrived()]
    assert len(sender.outbox.items) > 10


def test_a_large_item_goes_on_where_it_was_after_a_cut_and_after_restarts():
    world = World()
    sender, receiver = world.ends
    sender.send("other", noise(300_000))
    for fault in lambda: world.cut("slow"), sender.restart, receiver.restart, lambda: None:
        world.connect("slow")
        world.run(20)
        fault()
    world.run_until_idle(60)
    assert len(receiver.arrived()) == 1
    assert world.bytes < 1.5 * 300_000


def test_a_full_receiver_holds_messages_back_and_loses_none():
    world = World(RULES)
    sender, receiver = world.ends
    receiver.channel.set_filled(0.9)
    world.connect("fast")
    world.run(1)
    sender.send("other", b"waits")
    urgent = sender.send("urgent", b"passes")
    world.run(30)
    assert [row[0] for row in receiver.arrived()] == [urgent]
    receiver.channel.set_filled(1)
    world.run(1)
    sender.send("urgent", b"waits too")
    world.run(30)
    assert len(receiver.arrived()) == 1
    receiver.channel.set_filled(0)
    world.run_until_idle(5)
    assert len(receiver.arrived()) == 3


@given(
    st.lists(
        st.binary(max_size=30) | st.lists(st.integers(0, 6), max_size=12).map(bytes), max_size=5
    )
)
def test_any_bytes_are_taken_or_named_a_breach(given):
    world = World()
    end = world.ends[0]
    end.send("other", noise(2000))
    world.connect("slow")
    world.run(0.05)
    for data in given:
        try:
            end.channel.handle_packet(end.channel.connections["slow"], packets.DATA + data, 1)
        except (
            packets.LinkFault,
            ValueError,
            KeyError,
        ):  # The last two from this test's own reader of items.
            break
    end.channel.poll(2, 2)
    assert end.outbox.bytes == sum(item.size for item in end.outbox.items.values())


@pytest.mark.parametrize("method", ["gzip", "zstd"])
def test_an_item_cannot_unpack_to_more_than_the_limit(method):
    bomb = Codecs().compress(pack({"value": b""}) + bytes(MAX_ITEM_BYTES), method)
    with pytest.raises(ValueError, match="too large"):
        Codecs().unpack(bomb)
