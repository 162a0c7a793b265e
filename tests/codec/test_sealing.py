"""Sealed packets: what opens, what does not, and what a failure leaves behind."""

from dataclasses import replace
from random import Random

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from hypothesis import given
from hypothesis import strategies as st

from odsbus.transports.pgm import control_packets, declared_formats, packets
from odsbus.transports.pgm.settings import EngineCounters
from odsbus.transports.security.keys import BusKey
from odsbus.transports.security.sealing import KeyOwner, Sealer, UnauthenticatedHost
from tests.simulation.world import path

KEY, OTHER = BusKey(bytes(32)), BusKey(b"\1" * 32)
PATH, PORT = path(1), 7500
SECRET = b"WX.EDDF.wind is a secret"
HEARTBEAT = control_packets.Heartbeat(
    control_packets.Identity(5, 6, "tower"), 1, 2, 3, acks=[(1, 2, 3, 4)]
)
(DATA,) = packets.write_data(5, PORT, 7, 0, SECRET, 1472)
EVERY_KIND = [
    DATA,
    packets.write_repair(DATA, 3),
    *packets.write_data(5, PORT, 7, 0, SECRET * 4, 100),
    *control_packets.write_heartbeat(HEARTBEAT, PATH),
    control_packets.write_nak(
        packets.NAK, control_packets.Nak(9, PATH.address, [1, 2], 5, 0.1), PATH
    ),
    control_packets.write_nak(packets.NCF, control_packets.Nak(5, PATH.address, [1]), PATH),
]


def sealer(*keys, seed=0):
    counters = EngineCounters()
    made = Sealer(list(keys), counters, 2, Random(seed))
    made.counters = counters
    return made


def join(receiver, sealed, run=5):
    """As if the engine had made that packet's run a peer."""
    assert len(receiver.open(sealed, PORT)) == len(sealed)
    receiver.follow({run})
    return receiver


def kept(receiver):
    return len(receiver._incarnations), len(receiver._sessions), len(receiver._unjoined)


def with_good_checksum(data):
    return packets.join(bytes(data), b"")


def test_every_kind_of_packet_opens_as_it_was_and_hides_its_payload():
    sealed = sealer(KEY).seal(EVERY_KIND)
    assert sealer(OTHER, KEY).open(sealed, PORT) == EVERY_KIND
    assert not any(b"secret" in packet for packet in sealed)
    assert [packets.read_packet(one).type for one in sealed] == [one[4] for one in EVERY_KIND]


def test_a_full_packet_still_fits_its_path_when_sealed():
    sender = sealer(KEY)
    size = sender.inner_path(PATH).packet_bytes
    for length in (size - 24, size, 10 * size):
        sealed = sender.seal(packets.write_data(5, PORT, 0, 0, bytes(length), size))
        assert max(map(len, sealed)) <= PATH.packet_bytes


def test_the_format_is_the_documented_one():
    (sealed,) = sealer(KEY).seal([DATA])
    packet = declared_formats.Packet.parse(sealed)
    seal = packet.options.list[0].body
    assert seal.key == HKDF(SHA256(), 4, None, b"odsbus 1 id").derive(bytes(32))
    key = HKDF(SHA256(), 32, seal.key + seal.session, b"odsbus 1 session").derive(bytes(32))
    nonce, head = seal.key + seal.counter.to_bytes(8), DATA[:6] + bytes(2) + DATA[8:24]
    assert AESGCM(key).decrypt(nonce, packet.payload + seal.tag, head) == SECRET


@pytest.mark.parametrize("index", range(len(EVERY_KIND)))
def test_no_bit_can_be_changed_and_a_forgery_leaves_nothing_behind(index):
    (sealed,), receiver = sealer(KEY).seal([EVERY_KIND[index]]), sealer(KEY)
    for bit in range(8 * len(sealed)):
        altered = bytearray(sealed)
        altered[bit // 8] ^= 1 << bit % 8
        mended = [] if bit // 8 in (6, 7) else [with_good_checksum(altered)]
        assert receiver.open([bytes(altered), *mended], PORT) == [], f"bit {bit}"
    assert (
        receiver.open([with_good_checksum(sealed[:size]) for size in range(8, len(sealed))], PORT)
        == []
    )
    receiver.follow({5})
    assert kept(receiver) == (0, 0, 0)
    assert receiver.counters.dropped_forged > 0
    assert receiver.open([sealed], PORT) == [EVERY_KIND[index]]


@given(st.binary(max_size=120), st.integers(0, 60))
def test_junk_opens_to_nothing(junk, length):
    (sealed,) = sealer(KEY).seal([EVERY_KIND[-3]])
    datagrams = [junk, with_good_checksum(sealed[: 8 + length] + junk)]
    assert sealer(KEY).open(datagrams, PORT) == []
    assert set(sealer().open(datagrams, PORT)) <= set(datagrams)


def test_each_packet_opens_once_in_any_order_within_the_window():
    first, *sealed = sealer(KEY).seal([DATA] * 6001)
    receiver = join(sealer(KEY), [first])
    late, shuffled = sealed[0], Random(0).sample(sealed[2000:] * 2, 8000)
    assert sum(len(receiver.open([one], PORT)) for one in shuffled) == 4000
    assert receiver.open([late], PORT) == []
    assert receiver.counters.dropped_replayed == 4001


def test_no_key_and_nonce_is_used_twice_through_repairs_reloads_and_restarts():
    sealed = []
    for start in range(5):
        sender = sealer(KEY, seed=start)
        for reload in range(10):
            sealed += sender.seal(EVERY_KIND)
            if reload == 5:
                sender.use_keys([KEY])
    seals = [packets.remove_seal(one)[1] for one in sealed]
    assert len({seal[:20] for seal in seals}) == len(sealed)
    assert len({seal[:12] for seal in seals}) == 5 * 10
    assert len({seal[12:20] for seal in seals}) == len(sealed)


def test_two_copies_of_one_daemon_use_a_key_and_nonce_only_for_the_same_packet():
    """As when a virtual machine is resumed twice, even if its random numbers repeat too."""
    copies, plain_by_nonce = [sealer(KEY), sealer(KEY)], {}
    others = packets.write_data(5, PORT, 7, 0, SECRET.upper(), 1472)
    heartbeat = EVERY_KIND[-3]
    for batches in [
        ([DATA], [DATA]),
        ([DATA], others),
        ([heartbeat, DATA], [heartbeat, *others]),
        ([DATA, heartbeat], [heartbeat]),
        ([DATA, heartbeat], [DATA, heartbeat]),  # By now their counters differ by one.
    ]:
        for copy, batch in zip(copies, batches, strict=True):
            for plain, sealed in zip(batch, copy.seal(batch), strict=True):
                key_and_nonce = packets.remove_seal(sealed)[1][:20]
                assert plain_by_nonce.setdefault(key_and_nonce, plain) == plain
    assert len(plain_by_nonce) == 14


def test_a_sender_key_opens_only_the_packets_of_its_owner_and_under_its_name():
    sender, receiver = sealer(OTHER), sealer(KEY)
    assert receiver.add_sender_key(OTHER, KeyOwner(5, "tower"))
    assert not receiver.add_sender_key(OTHER, KeyOwner(6, "apron"))
    renamed = replace(HEARTBEAT, sender=HEARTBEAT.sender._replace(name="fdps"))
    forged = control_packets.write_heartbeat(renamed, PATH)
    forged += packets.write_data(6, PORT, 7, 0, SECRET, 1472)
    assert [receiver.open(sender.seal([one]), PORT) for one in forged] == [[], []]
    assert receiver.open(sender.seal(EVERY_KIND), PORT) == EVERY_KIND
    receiver.follow({5})
    assert receiver.open(sender.seal([DATA, forged[1]]), PORT) == [DATA]


def test_every_kind_of_packet_opens_once_through_changes_of_key():
    sender, sealed = sealer(KEY), []
    receiver = join(sealer(KEY), sender.seal([DATA]))
    for key in (KEY, OTHER, KEY, KEY):
        for end in (sender, receiver):
            end.use_keys([key])
        sealed += sender.seal(EVERY_KIND)
        assert receiver.open(sealed, PORT) == EVERY_KIND
        assert [one for packet in sealed for one in receiver.open([packet], PORT)] == []
        assert kept(receiver) == (1, 1, 0)


def test_a_session_that_ended_before_the_join_opens_nothing():
    """Once sequence numbers have wrapped, the engine would take its data for new."""
    sender = sealer(KEY)
    recorded = sender.seal(EVERY_KIND)
    sender.use_keys([KEY])
    receiver = join(sealer(KEY), sender.seal([DATA] * 4096)[-1:])
    assert receiver.open(recorded, PORT) == []


def test_runs_that_do_not_join_leave_nothing_behind_and_those_that_end_make_room():
    def packet_of(run):
        return sealer(KEY, seed=run).seal(packets.write_data(run, PORT, 0, 0, b"", 1472))

    receiver = join(sealer(KEY), packet_of(5))
    for run in range(10, 100):
        assert len(receiver.open(packet_of(run), PORT)) == 1
        receiver.follow({5})
    assert kept(receiver) == (1, 1, 0)
    for run in range(10, 100):
        receiver.open(packet_of(run), PORT)
        receiver.follow({5, run})
    assert kept(receiver) == (2, 2, 0)
    assert receiver.open(packet_of(5) + packet_of(99), PORT) == []


def test_a_key_that_is_dropped_opens_nothing_more():
    first, second = sealer(KEY).seal([DATA, DATA])
    receiver = join(sealer(OTHER, KEY), [first])
    receiver.use_keys([OTHER])
    assert receiver.open([second], PORT) == []


@pytest.mark.parametrize(("theirs", "ours"), [([OTHER], [KEY]), ([], [KEY]), ([KEY], [])])
def test_a_host_with_another_key_is_named(theirs, ours):
    receiver, heartbeat = sealer(*ours), EVERY_KIND[-3]
    assert receiver.open(sealer(*theirs).seal([heartbeat]), PORT) == []
    fingerprint = theirs[0].id.hex() if theirs else None
    assert list(receiver.unauthenticated_hosts) == [
        UnauthenticatedHost("tower", 5, PATH.address, fingerprint)
    ]
