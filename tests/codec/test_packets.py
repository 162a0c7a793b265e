"""The PGM codec, against the declared layout and a plain checksum."""

import struct
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus._errors import DecodeError
from odsbus.transports.pgm import control_packets, declared_formats, packets
from odsbus.transports.pgm.control_packets import WRAP, Heartbeat, Identity, Nak, NetworkPath
from odsbus.transports.pgm.packets import read_packet
from tests.codec.checksum import with_checksum
from tests.codec.strategies import unsigned

PATH = NetworkPath(bytes([10, 79, 0, 1]), bytes([239, 255, 79, 68]), 7500, 1472, 64)
LISTS = {0x62: "joins", 0x63: "welcomes", 0x64: "acks", 0x65: "polls", 0x66: "unheard"}
LISTS = {0x69: "echoes"} | LISTS
WIDTHS = {"joins": "QQ", "welcomes": "QII", "acks": "QIII", "polls": "Q", "unheard": "Q"}
WIDTHS |= {"echoes": "QI"}

u32, u64 = unsigned(32) | st.just(WRAP), unsigned(64)
addresses = st.sampled_from([PATH.address, bytes(range(16))])
paths = st.builds(NetworkPath, addresses, addresses, unsigned(16), st.just(8972), st.just(64))
names = st.text("aé ✈", max_size=9) | st.just("x" * 128)


def entries(name, count):
    rng = Random(count)
    widths = [8 * struct.calcsize(code) for code in WIDTHS[name]]
    return [tuple(map(rng.getrandbits, widths)) for _ in range(count)]


def heartbeats(most_entries):
    return st.builds(
        Heartbeat,
        st.builds(Identity, unsigned(63), st.integers(1, 2**63 - 1), names, unsigned(32)),
        u32,
        u32,
        u32,
        unsigned(24).map(lambda quarters: quarters / 4),
        unsigned(62),
        st.booleans(),
        ages=st.lists(st.tuples(u64, u32), max_size=9),
        **{
            name: st.builds(entries, st.just(name), st.integers(0, most_entries)) for name in WIDTHS
        },
    )


def declared(kind, run, port, fields, options=(), payload=b""):
    """The packet as the layout builds it. An option is its type, its body's size and its body."""
    ports = (run >> 48, port)[:: -1 if kind in ("NAK", "SPMR") else 1]
    listed = [
        {"head": {"last": index == len(options), "type": number}, "length": 4 + size, "body": body}
        for index, (number, size, body) in enumerate(options, 1)
    ]
    packet = {
        "source_port": ports[0],
        "destination_port": ports[1],
        "type": kind,
        "has": {"options": bool(options), "network_significant": 2 in [one[0] for one in options]},
        "checksum": 0,
        "gsi": run.to_bytes(8)[2:],
        "payload_length": len(payload),
        "fields": fields,
        "options": {"total_length": 4 + sum(one["length"] for one in listed), "list": listed},
        "payload": payload,
    }
    built = declared_formats.Packet.build(packet)
    parsed = declared_formats.Packet.parse(built)
    assert {name: parsed.fields[name] for name in fields} == fields
    assert declared_formats.Packet.build(parsed) == built
    return with_checksum(built)


def declared_heartbeat(beat, path, extra=()):
    _, host, name, starts = beat.sender
    options = [
        (
            0x60,
            14 + len(name.encode()),
            {"version": 1, "host": host, "starts": starts, "name": name},
        ),
        (0x61, 16, {"uptime_us": int(beat.uptime_s * 1e6), "clock": beat.epoch}),
        *([(0x0E, 0, b"")] if beat.final else []),
        *extra,
    ]
    columns = {0x62: "run nonce", 0x63: "nonce first flags", 0x64: "run have allow lost"}
    columns |= {0x69: "host age_ms"}
    if beat.ages:
        ages = [{"id": who, "age_ms": age_ms} for who, age_ms in beat.ages]
        options.insert(2, (0x68, 12 * len(ages), ages))
    for number, name in LISTS.items():
        if rows := getattr(beat, name):
            body = [
                dict(zip(columns[number].split(), row, strict=True)) if row[1:] else row[0]
                for row in rows
            ]
            options.append((number, len(rows) * struct.calcsize("!" + WIDTHS[name]), body))
    fields = {"number": beat.number, "trail": beat.trail, "lead": beat.lead, "path": path.address}
    return declared("SPM", beat.sender.incarnation, path.port, fields, options)


@settings(max_examples=60)
@given(u64, unsigned(16), u32, u32, st.binary(max_size=150), st.integers(64, 120))
def test_data_and_repairs_are_as_declared(run, port, first, trail, payload, packet_bytes):
    whole = 24 + len(payload) <= packet_bytes
    offsets = [0] if whole else range(0, len(payload), packet_bytes - 44)
    written = packets.write_data(run, port, first, trail, payload, packet_bytes)
    for index, (offset, original) in enumerate(zip(offsets, written, strict=True)):
        number = (first + index) & WRAP
        part = payload if whole else payload[offset : offset + packet_bytes - 44]
        fragment = (0x01, 12, {"first": first, "offset": offset, "total": len(payload)})
        repair = packets.write_repair(original, trail + 1)
        for kind, edge, ours in (("ODATA", trail, original), ("RDATA", (trail + 1) & WRAP, repair)):
            fields = {"number": number, "trail": edge}
            theirs = declared(kind, run, port, fields, [] if whole else [fragment], part)
            assert ours == theirs
            read = read_packet(theirs)
            assert (read.type, read.incarnation, read.port) == (getattr(packets, kind), run, port)
            assert (read.number, read.trail) == (number, edge)
            assert (read.offset, read.total, read.payload) == (offset, len(payload), part)


@settings(max_examples=60)
@given(heartbeats(12), paths)
def test_a_heartbeat_is_as_declared(beat, path):
    theirs = declared_heartbeat(beat, path)
    assert control_packets.write_heartbeat(beat, path) == [theirs]
    packet = read_packet(theirs)
    assert (packet.type, packet.port, packet.address) == (packets.SPM, path.port, path.address)
    assert control_packets.read_heartbeat(packet) == beat


def test_an_unknown_option_is_skipped():
    beat = Heartbeat(Identity(1, 2, "a"), 3, 4, 5, polls=[(6,)])
    packet = declared_heartbeat(beat, PATH, extra=[(0x7E, 3, b"new")])
    assert control_packets.read_heartbeat(read_packet(packet)) == beat


@settings(max_examples=60)
@given(heartbeats(300), addresses, st.sampled_from([400, 548, 1252, 1472, 8972]))
def test_long_lists_are_split_over_heartbeats_that_fit(beat, address, packet_bytes):
    path = PATH._replace(address=address, packet_bytes=packet_bytes)
    written = control_packets.write_heartbeat(beat, path)
    assert max(map(len, written)) <= packet_bytes
    read = [control_packets.read_heartbeat(read_packet(packet)) for packet in written]
    for name in WIDTHS:
        assert [entry for part in read for entry in getattr(part, name)] == getattr(beat, name)
    no_lists = {name: [] for name in WIDTHS}
    for number, part in enumerate(read, beat.number):
        assert replace(part, **no_lists) == replace(beat, number=number & WRAP, **no_lists)


@settings(max_examples=60)
@given(
    st.sampled_from(["NAK", "NCF"]),
    st.builds(Nak, u64, addresses, st.lists(u32, min_size=1) | st.just(list(range(63))), u64),
    paths,
)
def test_a_nak_is_as_declared(kind, nak, path):
    first, *rest = nak.numbers
    options = [(0x02, 4 * len(rest), rest)] if rest else []
    nak = nak._replace(round_trip_s=0.125 if nak.requester else 0.0)
    if nak.requester:
        options.append((0x67, 12, {"run": nak.requester, "round_trip_us": 125_000}))
    fields = {"number": first, "source": nak.source, "group": path.group}
    theirs = declared(kind, nak.incarnation, path.port, fields, options)
    assert control_packets.write_nak(getattr(packets, kind), nak, path) == theirs
    packet = read_packet(theirs)
    assert (packet.type, packet.port) == (getattr(packets, kind), path.port)
    assert control_packets.read_nak(packet) == nak


def test_a_request_for_an_spm_is_read():
    packet = read_packet(declared("SPMR", 2**62 + 5, 7500, {}))
    assert (packet.type, packet.incarnation, packet.port) == (packets.SPMR, 2**62 + 5, 7500)


def test_every_flipped_bit_of_a_data_packet_is_noticed():
    first, _ = packets.write_data(1, 7500, 2, 3, Random(0).randbytes(50), 71)
    for bit in range(8 * len(first)):
        with pytest.raises(DecodeError):
            read_packet((int.from_bytes(first) ^ 1 << bit).to_bytes(len(first)))


def test_only_packets_without_data_may_lack_a_checksum():
    (data,) = packets.write_data(1, 7500, 2, 3, b"data", 1472)
    nak = control_packets.write_nak(packets.NAK, Nak(1, PATH.address, [2]), PATH)
    assert read_packet(nak[:6] + bytes(2) + nak[8:]).number == 2
    with pytest.raises(DecodeError, match="checksum"):
        read_packet(data[:6] + bytes(2) + data[8:])


def test_a_checksum_of_zero_is_sent_as_all_ones():
    (blank,) = packets.write_data(1, 7500, 2, 3, bytes(2), 1472)
    (packet,) = packets.write_data(1, 7500, 2, 3, blank[6:8], 1472)
    assert packet[6:8] == b"\xff\xff"
    assert read_packet(packet).payload == blank[6:8]


@pytest.mark.parametrize("packet_bytes", [-1, 0, 40, 44, 65536])
def test_a_packet_size_that_cannot_hold_a_fragment_is_refused(packet_bytes):
    with pytest.raises(ValueError, match="cannot take"):
        packets.write_data(1, 7500, 2, 3, bytes(100), packet_bytes)


def test_a_repair_is_not_written_past_the_end_of_a_short_packet():
    with pytest.raises(ValueError, match="only a data packet"):
        packets.write_repair(bytes(23), 1)


@given(unsigned(40), st.integers(-(2**31), 2**31 - 1))
def test_distances_hold_across_the_wrap(origin, distance):
    assert packets.signed_distance((origin + distance) & WRAP, origin) == distance
