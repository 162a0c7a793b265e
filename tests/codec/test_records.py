"""Batches and cursors, against each other and against the declared layout."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus._errors import DecodeError
from odsbus._protocol import declared_formats, kinds
from odsbus._protocol.records import Batch, Cursor, context
from odsbus._protocol.subjects import create_subject, modify_prefix, object_key
from odsbus._protocol.values.decode import decode
from tests.codec import cdr
from tests.codec.strategies import Record, batch_of, cursor_on, records, records_in, unsigned

VERSION = bytes([kinds.BATCH_VERSION])
batches = st.lists(records, min_size=1, max_size=4)


@settings(max_examples=80)
@given(batches)
def test_records_come_back_and_are_laid_out_as_declared(sent):
    written = batch_of(sent, VERSION)
    assert repr(records_in(written, 1)) == repr(sent)

    declared = declared_formats.Batch.parse(written)
    assert declared_formats.Batch.build(declared) == written
    publisher, typecode = "", None
    for record, seen in zip(sent, declared.records, strict=True):
        assert seen.publisher != publisher and seen.type != typecode, "a repeat is left out"
        publisher = publisher if seen.publisher is None else seen.publisher
        typecode = seen.type or typecode
        contexts = b"".join(map(declared_formats.Context.build, seen.contexts or []))
        # Data is aligned from its own start. A struct that has a double first lets it be so.
        value = decode(wrapped(typecode) + bytes(8) + seen.data)["m1"] if seen.data else None
        parsed = Record(seen.kind, seen.subject.encode(), value, contexts, publisher.encode())
        assert repr(parsed) == repr(record)


def wrapped(typecode):
    head = cdr.struct_of(cdr.ULONGLONG, cdr.padded(typecode))
    return head + bytes(-len(head) % 8)


declared_records = st.fixed_dictionaries(
    {
        "kind": unsigned(8),
        "subject": st.text(max_size=9) | st.just("x" * 255),
        "publisher": st.none() | st.text(max_size=9),
        "type": st.none() | st.just(cdr.sequence_of(cdr.OCTET)),
        "contexts": st.dictionaries(unsigned(8), st.binary() | st.just(bytes(200)), max_size=3),
        "size": st.sampled_from([0, 1, 123, 124, 16379, 16380]),  # Around a varint's steps.
    }
)


@settings(max_examples=80)
@given(st.lists(declared_records, min_size=1, max_size=4))
def test_a_cursor_reads_what_the_layout_builds(rows):
    rows[0]["type"] = cdr.sequence_of(cdr.OCTET)
    built = [
        row
        | {
            "has": {
                name: row[name] not in (None, {}) for name in ("publisher", "type", "contexts")
            },
            "contexts": [{"id": key, "data": data} for key, data in row["contexts"].items()],
            "data": cdr.u32(row["size"]) + b"x" * row["size"],
        }
        for row in rows
    ]
    cursor, publisher = Cursor(declared_formats.Batch.build({"records": built}), 1), ""
    for row in rows:
        publisher = publisher if row["publisher"] is None else row["publisher"]
        assert cursor.next()
        assert (cursor.kind, cursor.subject_text()) == (row["kind"], row["subject"])
        assert (cursor.publisher.decode(), cursor.value()) == (publisher, b"x" * row["size"])
        found = {key: data for key in range(256) if (data := cursor.context(key)) is not None}
        assert found == row["contexts"]
    assert not cursor.next()


@settings(max_examples=60)
@given(st.lists(st.tuples(records, st.booleans()), max_size=5))
def test_any_choice_of_records_can_be_copied_without_the_others(choices):
    cursor, copies = Cursor(batch_of([record for record, _ in choices])), Batch()
    for _, chosen in choices:
        assert cursor.next()
        if chosen:
            copies.copy(cursor)
    assert copies.take() == batch_of([record for record, chosen in choices if chosen])


def test_each_batch_that_is_taken_stands_alone():
    record, batch = Record(kinds.MESSAGE, b"a", {"n": 1}, b"", b"fdps"), Batch(VERSION)
    for _ in range(2):
        batch.add(*record)
        assert (batch.count, batch.size) == (1, len(batch_of([record], VERSION)))
        assert records_in(batch.take(), 1) == [record]
    assert batch.take() == b""


@pytest.mark.parametrize("field", ["subject", "publisher"])
def test_a_subject_or_publisher_ends_at_255_bytes(field):
    record = Record(kinds.MESSAGE, b"a", None)._replace(**{field: b"x" * 255})
    assert records_in(batch_of([record])) == [record]
    with pytest.raises(ValueError, match="255 bytes"):
        batch_of([record._replace(**{field: b"x" * 256})])


@pytest.mark.parametrize(
    ("domain", "tag"), [("d", "t"), ("FRA", "FDS.LH224.leg2"), ("modify", "create.é.special")]
)
def test_a_cursor_finds_the_object_in_each_of_its_subjects(domain, tag):
    key = object_key(domain, tag)
    changes = {"höhe": 1}
    for record in (
        Record(kinds.CREATE, create_subject(key), changes),
        Record(kinds.STATE, create_subject(key), changes),
        Record(kinds.SET, modify_prefix(key) + "höhe".encode(), 1),
        Record(kinds.UPDATE, modify_prefix(key) + b"special", changes),
        Record(kinds.DELETE, modify_prefix(key) + b"delete", changes),
    ):
        cursor = cursor_on(record)
        assert (cursor.key(), cursor.tag(), cursor.attributes()) == (key, tag, changes)


@pytest.mark.parametrize("kind", [kinds.SET, kinds.CREATE])
@pytest.mark.parametrize("subject", [b"", b"ODS", b"ODS.FRA", b"ODS.FRA.create.", b"." * 9])
def test_a_subject_that_names_no_object_has_no_key(kind, subject):
    cursor = cursor_on(Record(kind, subject, {}))
    for read in (cursor.key, cursor.tag):
        with pytest.raises(DecodeError, match="names no object"):
            read()


@settings(max_examples=30)
@given(st.tuples(unsigned(62), unsigned(64), unsigned(64), unsigned(64), unsigned(8)))
def test_a_claim_is_laid_out_as_declared(fields):
    claim = kinds.Claim(*fields)
    declared = declared_formats.Claim.build(claim._asdict())
    assert claim.pack() == declared
    contexts = context(200, b"unknown") + context(kinds.CLAIM_CONTEXT, declared + b"added later")
    assert cursor_on(Record(kinds.STATUS, b"a", None, contexts)).claim() == claim
