"""GIOP messages, and the records that they stand for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.values.encode import encode
from tests.codec import cdr, giop
from tests.codec.strategies import Record, cursor_on, plain_text, records, records_in, unsigned

octets = st.binary(max_size=12)
ending = (st.dictionaries(unsigned(32), octets, max_size=3), octets, st.booleans())
requests = st.builds(giop.Request, unsigned(32), st.booleans(), octets, plain_text, *ending)
replies = st.builds(giop.Reply, unsigned(32), unsigned(3), *ending)
PUBLISH = giop.Request(1, False, b"a", "publish", {}, encode(1))


@settings(max_examples=100)
@given(requests | replies)
def test_a_message_comes_back(message):
    assert giop.read_message(giop.write_message(message)) == message


@settings(max_examples=100)
@given(records, st.booleans())
def test_a_record_comes_back_from_its_request(record, big_endian):
    written = giop.write_message(giop.expand(cursor_on(record), 1, big_endian))
    batch = Batch()
    giop.contract(giop.read_message(written), batch)
    assert repr(records_in(batch.take())) == repr([record])


@pytest.mark.parametrize(
    ("position", "byte", "problem"),
    [
        (0, 0, "not a GIOP 1.2"),
        (5, 1, "not a GIOP 1.2"),
        (6, 3, "not a whole"),
        (7, 3, "not a whole"),
        (8, 0, "size"),
        (20, 1, "object key"),
    ],
    ids=["magic", "version", "fragment", "locate", "size", "profile address"],
)
def test_the_rest_of_giop_is_refused(position, byte, problem):
    data = bytearray(giop.write_message(PUBLISH))
    data[position] = byte
    with pytest.raises(DecodeError, match=problem):
        giop.read_message(bytes(data))


def test_the_records_of_the_bus_itself_do_not_expand():
    with pytest.raises(DecodeError, match="the bus's own"):
        giop.expand(cursor_on(Record(kinds.STATE, b"ODS.d.create.t", {})))


@pytest.mark.parametrize(
    ("key", "operation", "body"),
    [
        (b"a", "_is_a", b""),
        (b"a", "publish", b""),
        (b"a" * 256, "publish", encode(1)),
        (b"a", "publish", cdr.ULONGLONG + bytes(4) + b"\xff" * 8),
    ],
    ids=["operation", "no argument", "long key", "over 63 bits"],
)
def test_a_request_that_no_record_can_hold_adds_nothing(key, operation, body):
    batch = Batch()
    with pytest.raises(DecodeError):
        giop.contract(giop.Request(1, False, key, operation, {}, body), batch)
    assert batch.take() == b""


def test_a_record_that_cannot_be_written_again_does_not_expand():
    cursor = Cursor(b"\x01\x02\x01a\x04" + cdr.ULONGLONG + b"\x08" + b"\xff" * 8)
    assert cursor.next()
    assert cursor.value() == 2**64 - 1
    with pytest.raises(DecodeError, match="64 bits"):
        giop.expand(cursor)
