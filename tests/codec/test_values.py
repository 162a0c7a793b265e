"""Values come back as they went, and what cannot is refused at the call."""

import tracemalloc
from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odsbus import ObjectRef
from odsbus._protocol import kinds
from odsbus._protocol.records import Batch
from odsbus._protocol.values.cdr import Writer
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode, write_any
from tests.codec import cdr
from tests.codec.strategies import Record, batch_of, cursor_on, nested, values

MIB = 1024 * 1024
WRAPS = {
    "list": lambda inner: [inner],
    "struct": lambda inner: {"a": inner},
    "dict": lambda inner: {"not a name": inner},
}


def through_a_record(value):
    return cursor_on(Record(kinds.MESSAGE, b"a", value)).value()


def subclass_of(base, *arguments):
    return type("Sub", (base,), {})(*arguments)


def assert_refused(value, error):
    """Also, the batch is as if the call had not been made."""
    before = Record(kinds.MESSAGE, b"a", {"n": 1}, b"", b"one")
    after = before._replace(value={"n": 2})
    batch = Batch()
    batch.add(*before)
    size = batch.size
    with pytest.raises(error):
        batch.add(kinds.MESSAGE, b"b", value, b"", b"other")
    assert (batch.count, batch.size) == (1, size)
    batch.add(*after)
    assert batch.take() == batch_of([before, after])


@given(values)
def test_a_value_comes_back_equal_and_of_the_same_type(value):
    assert repr(through_a_record(value)) == repr(value)
    for big_endian in (False, True):
        assert repr(decode(encode(value, big_endian), big_endian)) == repr(value)


@given(st.lists(st.dictionaries(st.sampled_from("abA"), st.sampled_from([1, 2**40, True, "", []]))))
def test_a_dict_is_not_written_as_the_type_of_one_like_it(dicts):
    assert repr(through_a_record(dicts)) == repr(dicts)


def test_more_types_of_dict_than_are_remembered():
    dicts = [{f"key{number % 5000}": number} for number in range(10_000)]
    assert through_a_record(dicts) == dicts


def test_structs_of_different_members_have_different_repository_ids():
    dicts = [{"a": 1}, {"b": 1}, {"a": "1"}, {"a": 1, "b": 1}, {"b": 1, "a": 1}, {"ab": 1}]
    ids = {encode(one)[16:].partition(b"\0")[0] for one in dicts}
    assert len(ids) == len(dicts)


def test_a_tuple_comes_back_as_a_list():
    value = ((), (1, 2), ("a", (None,)), {"a": (1.5,)})
    assert repr(through_a_record(value)) == repr([[], [1, 2], ["a", [None]], {"a": [1.5]}])


@pytest.mark.parametrize("moment", [datetime.min, datetime.max])
@pytest.mark.parametrize("seconds", [-86399, 0, 86399])
def test_the_ends_of_the_calendar_come_back_in_any_zone(moment, seconds):
    value = moment.replace(tzinfo=timezone(timedelta(seconds=seconds)))
    assert repr(through_a_record(value)) == repr(value)


@pytest.mark.parametrize(
    ("value", "typecode"),
    [
        (None, cdr.NULL),
        (True, cdr.BOOLEAN),
        (2**31 - 1, cdr.LONG),
        (2**31, cdr.u32(23)),
        (1.0, cdr.u32(7)),
        ("é", cdr.STRING),
        (b"", cdr.sequence_of(cdr.OCTET)),
        ([1, 2], cdr.sequence_of(cdr.LONG)),
        ([1, True], cdr.sequence_of(cdr.ANY)),
        ({f"k{n}": n for n in range(64)}, cdr.u32(15)),
        ({f"k{n}": n for n in range(65)}, cdr.u32(21)),
        ({"a": 1, "A": 1}, cdr.u32(21)),
    ],
)
def test_a_value_has_its_documented_typecode(value, typecode):
    assert encode(value).startswith(typecode)


class NoOffset(tzinfo):
    def utcoffset(self, moment):
        return None


REFUSED = {
    "int subclass": (subclass_of(int), TypeError),
    "float subclass": (subclass_of(float), TypeError),
    "str subclass": (subclass_of(str, "a"), TypeError),
    "bytes subclass": (subclass_of(bytes), TypeError),
    "list subclass": (subclass_of(list), TypeError),
    "tuple subclass": (subclass_of(tuple), TypeError),
    "dict subclass": (OrderedDict(a=1), TypeError),
    "datetime subclass": (subclass_of(datetime, 2020, 1, 1, 0, 0, 0, 0, UTC), TypeError),
    "reference subclass": (subclass_of(ObjectRef, "", ()), TypeError),
    "bytearray": (bytearray(b"a"), TypeError),
    "set": ({1}, TypeError),
    "date": (date(2020, 1, 1), TypeError),
    "decimal": (Decimal(1), TypeError),
    "complex": (1j, TypeError),
    "naive datetime": (datetime(2020, 1, 1), ValueError),
    "zone with no offset": (datetime(2020, 1, 1, tzinfo=NoOffset()), ValueError),
    "offset within a second": (
        datetime.min.replace(tzinfo=timezone(timedelta(microseconds=5))),
        ValueError,
    ),
    "int too large": (2**63, ValueError),
    "int too small": (-(2**63) - 1, ValueError),
    "surrogate": ("a\ud800", ValueError),
    "surrogate beside a NUL": ("\0\udfff", ValueError),
    "surrogate in a key": ({"\ud800": 1}, ValueError),
    "int key": ({1: 1}, TypeError),
    "bytes key": ({b"a": 1}, TypeError),
    "str subclass key": ({subclass_of(str, "a"): 1}, TypeError),
    "None key after a long one": ({"k" * 65: 1, None: 1}, TypeError),
    "int key in a large dict": ({f"k{n}": n for n in range(70)} | {1: 1}, TypeError),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_value_that_would_not_come_back_is_refused_wherever_it_lies(case):
    value, error = REFUSED[case]
    for holder in (value, [value], [1, value], ["a", value], {"a": value}, {"a b": [value]}):
        assert_refused(holder, error)


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
def test_nesting_ends_at_32_levels(wrap):
    deepest = nested(32, wrap, datetime(2020, 1, 1, tzinfo=UTC))
    assert through_a_record(deepest) == deepest
    assert_refused(wrap(deepest), ValueError)
    assert_refused(nested(32, wrap, []), ValueError)


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
def test_an_attribute_has_the_same_32_levels_among_others(wrap):
    attributes = {"x-1": nested(32, wrap)}
    assert cursor_on(Record(kinds.CREATE, b"ODS.d.create.t", attributes)).value() == attributes
    assert decode(encode(attributes)) == attributes
    with pytest.raises(ValueError, match="32 levels"):
        Batch().add(kinds.CREATE, b"ODS.d.create.t", {"x-1": nested(33, wrap)})


def test_a_cycle_is_refused():
    items, fields = [], {}
    items += [items, items]
    fields["a"] = [fields]
    assert_refused(items, ValueError)
    assert_refused(fields, ValueError)


@pytest.mark.parametrize("unit", [b"x", "x", "\0", "é"], ids=repr)
def test_bytes_and_text_end_at_exactly_16_mib(unit):
    largest = unit * (16 * MIB // (2 if unit == "é" else 1))
    came_back = through_a_record(largest) == largest  # Not a diff of 16 MiB, should it fail.
    assert came_back
    assert_refused(largest + unit, ValueError)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [bytes(MIB)] * 17,
        lambda: [0.5] * (17 * MIB // 8),
        lambda: {"a": "x" * 9 * MIB, "b": "x" * 9 * MIB},
        lambda: nested(31, lambda inner: [inner, inner]),
    ],
    ids=["bytes", "floats", "struct", "shared lists"],
)
def test_parts_that_add_up_to_more_than_16_mib_are_refused(make):
    assert_refused(make(), ValueError)


def test_a_value_is_refused_before_much_more_than_16_mib_is_written():
    out = Writer()
    with pytest.raises(ValueError, match="16 MB"):
        write_any(out, ["x" * MIB] * 100)
    assert out.size < 18 * MIB


def test_encoding_and_decoding_keep_no_memory():
    value = {"a": [1, "é", None, b"x", 2**40], "b c": datetime(2020, 1, 1, tzinfo=UTC)}
    through_a_record(value)
    tracemalloc.start()
    try:
        for _ in range(2000):
            through_a_record(value)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2000 * 16  # Less than the smallest object in each round.


@pytest.mark.parametrize("change", [list.clear, lambda items: items.append(1)])
def test_a_list_that_changes_while_it_is_written_is_not_sent(change):
    class Meddling(tzinfo):
        def utcoffset(self, moment):
            change(items)
            return timedelta(0)

    items = [datetime(2020, 1, 1, tzinfo=Meddling()), "a", None]
    assert_refused(items, RuntimeError)
