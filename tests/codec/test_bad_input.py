"""Whatever the bytes, a reader returns or raises DecodeError, with little memory."""

import contextlib
import tracemalloc
from collections import Counter
from datetime import UTC, datetime
from random import Random

import pytest

from odsbus import ObjectRef
from odsbus._errors import DecodeError
from odsbus._protocol import frames, kinds
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from odsbus.transports.pgm import control_packets, packets
from tests.codec import cdr, giop
from tests.codec.cdr import u32
from tests.codec.checksum import with_checksum
from tests.codec.strategies import CLAIM, HEADERS, Record, batch_of, cursor_on, nested

MIB = 1024 * 1024
VALUES = [
    {"a": 1, "b": "é", "c": [1.5, 2.5], "d": True},
    {"a b": "a\0b"},
    [datetime(2020, 1, 1, tzinfo=UTC), b"xy"],
    ObjectRef("IDL:a:1.0", ((9, b"abc"),)),
]
FOREIGN_VALUES = [
    cdr.union_of(cdr.alias_of(cdr.enum_of("x", "y")), u32(1), cdr.LONG) + u32(1) + u32(7),
    cdr.array_of(cdr.WSTRING, 1) + u32(4) + b"\xff\xfea\0",
    cdr.recursive(lambda tree: cdr.struct_of(cdr.sequence_of(tree))) + u32(1) + u32(0),
    cdr.alias_of(
        cdr.sequence_of(cdr.struct_of(name=cdr.STRING, value=cdr.ANY)), "IDL:ODS/AttrSeq:1.0"
    )
    + (u32(1) + cdr.string("a") + cdr.NULL),
]
RECORDS = [
    Record(kinds.MESSAGE, b"WX.wind", VALUES[0], HEADERS, b"met"),
    Record(kinds.SET, b"ODS.d.modify.t.a", "text", CLAIM),
    Record(kinds.CREATE, b"ODS.d.create.t", VALUES[1], CLAIM),
    Record(kinds.DELETE, b"ODS.d.modify.t.delete", None),
]
PATH = control_packets.NetworkPath(bytes(4), bytes(16), 7500, 1472, 64)
BEAT = control_packets.Heartbeat(
    control_packets.Identity(1, 2, "höst"),
    3,
    4,
    5,
    6,
    7,
    True,
    [(1, 2)],
    [(1, 2, 3)],
    [(1, 2, 3, 4)],
)
PACKETS = [
    *packets.write_data(1, 7500, 2, 3, b"whole", 1472),
    *packets.write_data(1, 7500, 2, 3, bytes(40), 60),
    *control_packets.write_heartbeat(BEAT, PATH),
    control_packets.write_nak(
        packets.NAK, control_packets.Nak(1, bytes(4), [2, 3, 4], 5, 0.1), PATH
    ),
]


def read_records(data):
    cursor, copies = Cursor(data), Batch()
    reads = [cursor.subject, cursor.subject_text, cursor.key, cursor.tag, cursor.value]
    reads += [cursor.attributes, cursor.claim, lambda: giop.expand(cursor)]
    try:
        while cursor.next():
            copies.copy(cursor)
            attempt(reads)
    finally:
        attempt(reads)  # Also where it stands on no record, or on half of one.


def attempt(reads):
    for read in reads:
        with contextlib.suppress(DecodeError):
            read()


def read_frames(data):
    framer = frames.Framer()
    for piece in (data[:7], data[7:]):
        for _, body in framer.feed(piece):
            frames.read_control(body)


def read_giop(data):
    message = giop.read_message(data)
    if isinstance(message, giop.Request):
        giop.contract(message, Batch())


def read_pgm(data):
    """With the checksum put right, or it would stop all damage at the door."""
    packet = packets.read_packet(with_checksum(data) if len(data) >= 8 else data)
    (control_packets.read_heartbeat if packet.type == packets.SPM else control_packets.read_nak)(
        packet
    )


READERS = {
    "value": (decode, [*map(encode, VALUES), *FOREIGN_VALUES]),
    "big-endian value": (lambda data: decode(data, True), [encode(one, True) for one in VALUES]),
    "records": (read_records, [batch_of(RECORDS[:2]), batch_of(RECORDS[1:])]),
    "frames": (read_frames, [frames.control("ping", well=True) * 2]),
    "giop": (
        read_giop,
        [
            *(giop.write_message(giop.expand(cursor_on(one))) for one in RECORDS[1:]),
            giop.write_message(giop.expand(cursor_on(RECORDS[0]._replace(contexts=b"")), 1, True)),
            giop.write_message(giop.Reply(1, 0, {1: b"a"}, b"body")),
        ],
    ),
    "pgm": (read_pgm, PACKETS),
}


def damaged(sound, rng):
    """Every cut, telling numbers at every place, then random edits, splices and noise."""
    for data in sound:
        for at in range(len(data)):
            yield data[:at]
            for byte in (0, 1, 0x7F, 0x80, 0xFF, data[at] ^ 1, (data[at] + 4) % 256):
                yield data[:at] + bytes([byte]) + data[at + 1 :]
        for at in range(0, len(data), 4):
            for number in (-1, -8, 2**31 - 1, 2**31, *range(34)):
                yield data[:at] + u32(number) + data[at + 4 :]
    for _ in range(1000):
        edited, other = bytearray(rng.choice(sound)), rng.choice(sound)
        for _ in range(rng.randint(2, 5)):
            edited[rng.randrange(len(edited))] = rng.choice([rng.randrange(32), rng.randrange(256)])
        yield bytes(edited)
        yield rng.choice(sound)[: rng.randrange(100)] + other[rng.randrange(len(other)) :]
        yield rng.randbytes(rng.randrange(80))


@contextlib.contextmanager
def memory_below(limit_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS)
def test_damage_raises_nothing_but_decode_error(name):
    read, sound = READERS[name]
    for data in sound:
        read(data)
    outcomes = Counter()
    with memory_below(16 * MIB):
        for data in damaged(sound, Random(name)):
            try:
                read(data)
                outcomes["read"] += 1
            except DecodeError:
                outcomes["refused"] += 1
            except Exception as error:
                error.add_note(f"input: {data.hex()}")
                raise
    assert min(outcomes["read"], outcomes["refused"]) > 100


@pytest.mark.parametrize("data", READERS["value"][1], ids=lambda data: data[:8].hex())
def test_no_part_of_a_value_is_taken_for_the_whole(data):
    for size in range(len(data)):
        with pytest.raises(DecodeError):
            decode(data[:size])


def ods(name, content):
    return cdr.alias_of(content, f"IDL:ODS/{name}:1.0")


def many(element, count):
    return cdr.sequence_of(element) + u32(count) + bytes(count)


TIME = cdr.struct_of(type_id="IDL:ODS/Time:1.0", utc_offset=cdr.LONG, microseconds=cdr.LONG)
CRAFTED = {
    "huge string": (cdr.STRING + u32(-1), "count exceeds"),
    "huge sequence": (cdr.sequence_of(cdr.LONG) + u32(2**31), "count exceeds"),
    "huge array": (cdr.array_of(cdr.array_of(cdr.LONG, -1), -1) + bytes(64), "ends too soon"),
    "huge array of octets": (cdr.array_of(cdr.OCTET, -1), "ends too soon"),
    "array of nulls": (cdr.array_of(cdr.NULL, -1), "has no type"),
    "array of empty structs": (cdr.array_of(cdr.struct_of(), -1), "no members"),
    "array of empty arrays": (cdr.array_of(cdr.array_of(cdr.LONG, 0), -1), "no elements"),
    "each byte in 60 structs": (many(nested(60, cdr.struct_of, cdr.OCTET), 20_000), "too many"),
    "each byte in 60 arrays": (
        many(nested(60, lambda inner: cdr.array_of(inner, 1), cdr.BOOLEAN), 20_000),
        "too many",
    ),
    "any in any": (cdr.ANY * 100_000, "too deeply"),
    "deep typecode": (nested(1000, cdr.sequence_of, cdr.LONG), "too deeply"),
    "struct in itself": (cdr.recursive(cdr.struct_of), "too deeply"),
    "alias of itself": (cdr.recursive(cdr.alias_of), "too deeply"),
    "union switched by itself": (
        cdr.recursive(lambda union: cdr.union_of(union, u32(0), cdr.LONG)),
        "discriminator",
    ),
    "union switched by an endless alias": (
        cdr.union_of(cdr.recursive(cdr.alias_of), u32(0), cdr.LONG),
        "discriminator",
    ),
    "indirection to nowhere": (cdr.sequence_of(cdr.indirection(-4)), "points at no"),
    "enum out of range": (cdr.enum_of("x") + u32(1), "out of range"),
    "string without NUL": (cdr.STRING + u32(1) + b"a", "final NUL"),
    "string not UTF-8": (cdr.STRING + u32(2) + b"\xff\0", "not UTF-8"),
    "half a surrogate pair": (cdr.WSTRING + u32(2) + b"\xd8\0", "not UTF-16"),
    "text of numbers": (ods("Text", cdr.LONG) + u32(1), "does not fit"),
    "key with no value": (ods("Dict", cdr.sequence_of(cdr.ANY)) + u32(1) + cdr.NULL, "not fit"),
    "key that is a number": (ods("Dict", cdr.array_of(cdr.LONG, 2)) + bytes(8), "not text"),
    "offset of a day": (TIME + u32(86400) + u32(0), "out of range"),
}


@pytest.mark.parametrize("case", CRAFTED)
def test_a_crafted_value_is_refused_for_its_own_reason(case):
    data, reason = CRAFTED[case]
    with memory_below(32 * MIB), pytest.raises(DecodeError, match=reason):
        decode(data)


def test_a_long_sequence_of_small_structs_is_not_taken_for_a_crafted_one():
    data = cdr.sequence_of(cdr.struct_of(cdr.LONG)) + u32(100_000) + u32(7) * 100_000
    assert decode(data) == [{"m0": 7}] * 100_000
