"""omniORB and our codec read each other's values."""

from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from odsbus._errors import DecodeError
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from tests.codec.strategies import nested, plain_text, signed, unsigned, values

EVERY_FORM = {
    "text": ["Zürich ✈ 😀", "a\0b", ""],
    "when": datetime(1969, 7, 20, 20, 17, 40, 1, UTC),
    "struct": {"a": 1, "b": 2**40, "c": 0.5, "d": True, "e": "x", "f": None, "g": b"\0\xff"},
    "others": [{}, {"a": 1, "A": 2}, {"not a name": 1}, {f"k{n}": n for n in range(65)}],
    "widest": {f"k{n}": n for n in range(64)},
    "deep": nested(15, lambda inner: [{"a": inner}]),
}

lights = st.sampled_from(["red", "amber", "green"])
singles = st.floats(width=32)
chars = st.characters(max_codepoint=255)
wide_chars = st.characters(codec="utf-8", min_codepoint=1, max_codepoint=0xFFFD)


def struct(**members):
    return st.tuples(*members.values()).map(lambda row: dict(zip(members, row, strict=True)))


def union(discriminator, value):
    return struct(discriminator=discriminator, value=value)


def array(item, length):
    return st.lists(item, min_size=length, max_size=length)


points = struct(x=singles, colour=lights)
TYPES = {
    "octet": unsigned(8),
    "short": signed(16),
    "ushort": unsigned(16),
    "long": signed(32),
    "ulong": unsigned(32),
    "longlong": signed(64),
    "ulonglong": unsigned(64) | st.just(2**64 - 1),
    "float": singles,
    "char": chars,
    "wchar": wide_chars,
    "wstring": plain_text | st.just("\ufeff😀"),
    "void": st.none(),
    "any": values,
    "Sample.Light": lights,
    "Sample.Reading": st.one_of(
        union(st.just("red"), signed(32)),
        union(st.just("amber"), plain_text),
        union(st.just("green"), st.none()),
    ),
    "Sample.Choice": st.one_of(
        union(st.sampled_from([-1, 2]), st.floats()),
        union(st.sampled_from([-2, 0, 1, 3]), st.booleans()),
    ),
    "Sample.Grid": array(array(signed(16), 3), 2),
    "Sample.Digest": st.binary(min_size=3, max_size=3),
    "Sample.Total": unsigned(32),
    "Sample.Callsign": st.text("DLH24", max_size=8),
    "Sample.Few": st.lists(unsigned(16), max_size=3),
    "Sample.Refused": struct(reason=plain_text, code=signed(64)),
    "Sample.Busy": st.just({}),
    "Sample.Tree": st.recursive(
        struct(name=plain_text, children=st.just([])),
        lambda trees: struct(name=plain_text, children=st.lists(trees, min_size=1, max_size=3)),
        max_leaves=6,
    ),
    "Sample.Leg": struct(start=points, end=points, via=st.lists(points, max_size=2)),
    "Sample.Uneven": struct(
        a=unsigned(8),
        b=unsigned(64),
        c=chars,
        d=signed(16),
        e=wide_chars,
        f=st.floats(),
        g=st.booleans(),
        h=plain_text,
        i=values,
    ),
}


@given(value=values)
@example(value=EVERY_FORM)
def test_omniorb_reads_our_values(orb, big_endian, value):
    assert repr(orb.ask("read", encode(value, big_endian), big_endian)) == repr(value)


@given(value=values)
@example(value=EVERY_FORM)
def test_we_read_the_same_values_from_omniorb(orb, big_endian, value):
    assert repr(decode(orb.ask("write", value, big_endian), big_endian)) == repr(value)


@pytest.mark.parametrize("type_name", TYPES)
@settings(max_examples=20)
@given(data=st.data())
def test_we_read_other_corba_types_as_plain_values(orb, type_name, data):
    value = data.draw(TYPES[type_name])
    for big_endian in (False, True):
        written = orb.ask("write_as", type_name, value, big_endian)
        assert repr(decode(written, big_endian)) == repr(value)


def test_a_repeated_typecode_is_read_through_its_indirection(orb, big_endian):
    point = {"x": 1.5, "colour": "amber"}
    leg = {"start": point, "end": point | {"x": 2.0}, "via": [point]}
    written = orb.ask("write_as", "Sample.Leg", leg, big_endian)
    assert written.count(b"IDL:Sample/Point:1.0") == 1
    assert decode(written, big_endian) == leg


def test_a_sequence_of_attributes_is_read_as_a_dict(orb, big_endian):
    pairs = [{"name": "CTD", "value": "12:44"}, {"name": "höhe", "value": [1, None]}]
    written = orb.ask("write_as", "ODS.AttrSeq", pairs, big_endian)
    assert decode(written, big_endian) == {"CTD": "12:44", "höhe": [1, None]}


@pytest.mark.parametrize(
    ("type_name", "value"), [("Sample.Price", "1.25"), ("Sample.Boxed", 1), ("TypeCode", None)]
)
def test_types_with_no_plain_form_are_refused(orb, big_endian, type_name, value):
    written = orb.ask("write_as", type_name, value, big_endian)
    with pytest.raises(DecodeError, match="not supported"):
        decode(written, big_endian)


def test_omniorb_refuses_a_value_that_is_cut_short(orb, big_endian):
    with pytest.raises(AssertionError, match="MARSHAL"):
        orb.ask("read", encode({"a": "text"}, big_endian)[:-1], big_endian)
