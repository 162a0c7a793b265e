"""A CDR `any`, after a byte that gives its byte order and whether IDL types are dropped."""

from odsbus._errors import DecodeError
from odsbus._protocol.values.cdr import Reader
from odsbus._protocol.values.decode import decode, read_any
from odsbus._protocol.values.encode import encode
from tests.codec import cdr
from tests.codec.cdr import u32
from tests.codec.strategies import nested
from tests.fuzz.mutation import changed_any, foreign_any
from tests.fuzz.samples import VALUES

_BIG_ENDIAN, _FLATTEN = 1, 2
_FREE_CONTAINERS = 65536
_WRITERS_LIMITS = ("64 bits", "levels deep", "whole seconds", "16 MB")


def seeds():
    attribute = cdr.struct_of(name=cdr.STRING, value=cdr.ANY)
    attributes = cdr.alias_of(cdr.sequence_of(attribute), "IDL:ODS/AttrSeq:1.0")
    foreign = [
        attributes + u32(1) + cdr.string("CTD") + cdr.LONG + u32(5),
        cdr.union_of(cdr.enum_of("on", "off"), u32(0), cdr.STRING) + u32(0) + cdr.string("a"),
        cdr.array_of(cdr.WSTRING, 2) + (u32(4) + b"\0a\0b") * 2,
        cdr.recursive(lambda tree: cdr.struct_of(cdr.sequence_of(tree))) + u32(1) + u32(0),
        cdr.sequence_of(nested(20, cdr.struct_of, cdr.OCTET)) + u32(8) + bytes(8),
    ]
    own = [
        bytes([flags]) + encode(value, flags == _BIG_ENDIAN)
        for value in VALUES
        for flags in (0, _BIG_ENDIAN, _FLATTEN)
    ]
    return own + [b"\0" + data for data in foreign]


def mutate(data, rng):
    changed = foreign_any(rng) if rng.random() < 0.5 else changed_any(data[1:], rng)
    return bytes([rng.choice([0, _FLATTEN])]) + changed


def run(data):
    flags, data = sum(data[:1]), data[1:]
    big_endian = bool(flags & _BIG_ENDIAN)
    try:
        value = decode(data, big_endian, bool(flags & _FLATTEN))
    except DecodeError:
        return False
    assert _count_parts(value) <= _FREE_CONTAINERS + 2 * len(data)
    _check_extent(data, big_endian)
    _check_round_trip(value)
    return True


def _count_parts(value):
    count, waiting = 0, [value]
    while waiting:
        count, part = count + 1, waiting.pop()
        if type(part) in (list, dict):
            waiting += part.values() if type(part) is dict else part
    return count


def _check_extent(data, big_endian):
    """What follows a value is no part of it, and its last byte is."""
    reader = Reader(data, big_endian)
    value, size = read_any(reader), reader.position
    assert repr(decode(data[:size], big_endian)) == repr(value)
    try:
        decode(data[: size - 1], big_endian)
    except DecodeError:
        return
    raise AssertionError("a value was read without its last byte")


def _check_round_trip(value):
    try:
        little, big = encode(value), encode(value, True)
    except ValueError as error:
        assert any(limit in str(error) for limit in _WRITERS_LIMITS), error
        return
    assert repr(decode(little)) == repr(decode(big, True)) == repr(value)
