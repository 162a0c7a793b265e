"""Hypothesis strategies for values and records. Compare results by `repr`.

It tells apart what == does not (1, 1.0 and True; 0.0 and -0.0; time zones; the order of keys), and
finds a NaN equal to itself.
"""

from datetime import timedelta, timezone
from typing import Any, NamedTuple

from hypothesis import strategies as st

from odsbus import ObjectRef
from odsbus._protocol import kinds
from odsbus._protocol.records import Batch, Cursor, claim_context, context
from odsbus._protocol.values.encode import encode


def unsigned(bits):
    return st.integers(0, 2**bits - 1)


def signed(bits):
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return st.integers(low, high) | st.sampled_from([low, high])


plain_text = st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=12)
text = plain_text | st.builds("{}\0{}".format, plain_text, plain_text)
integers = signed(32) | signed(64) | st.sampled_from([2**31, -(2**31) - 1])
zones = st.integers(-86399, 86399).map(lambda seconds: timezone(timedelta(seconds=seconds)))
datetimes = st.datetimes(timezones=zones).map(lambda moment: moment.replace(fold=0))
# No ORB knows these tags, so the references lead nowhere.
profiles = st.tuples(st.integers(0x7F000000, 0xFFFFFFFF), st.binary(max_size=9))
references = st.builds(
    ObjectRef,
    st.sampled_from(["", "IDL:Tower:1.0", "IDL:a/b:1.0"]),
    st.lists(profiles, max_size=2).map(tuple),
)
leaves = st.one_of(
    st.none(),
    st.booleans(),
    integers,
    st.floats(),
    text,
    st.binary(max_size=12),
    datetimes,
    references,
)
identifiers = st.sampled_from(["a", "A", "b2", "CTD", "on_ground", "class", "None", "k" * 64])
keys = st.one_of(identifiers, text, st.sampled_from(["_a", "1a", "k" * 65]))
uniform_lists = st.one_of(
    *(st.lists(one, max_size=4) for one in (st.booleans(), integers, st.floats(), plain_text))
)
values = st.recursive(
    leaves | uniform_lists,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.dictionaries(identifiers, inner, max_size=4),
        st.dictionaries(keys, inner, max_size=3),
    ),
    max_leaves=8,
)


def nested(levels, wrap, value=1):
    for _ in range(levels):
        value = wrap(value)
    return value


class Record(NamedTuple):
    """In the order of the arguments of `Batch.add`."""

    kind: int
    subject: bytes
    value: Any
    contexts: bytes = b""
    publisher: bytes = b""


def batch_of(records, prefix=b""):
    batch = Batch(prefix)
    for record in records:
        batch.add(*record)
    return batch.take()


def cursor_on(record):
    cursor = Cursor(batch_of([record]))
    assert cursor.next()
    return cursor


def records_in(data, start=0):
    cursor, found = Cursor(data, start), []
    while cursor.next():
        carried = [(number, cursor.context(number)) for number in (1, 2)]
        contexts = b"".join(context(*entry) for entry in carried if entry[1] is not None)
        found.append(
            Record(cursor.kind, cursor.subject(), cursor.value(), contexts, cursor.publisher)
        )
    return found


HEADERS = context(kinds.HEADERS_CONTEXT, encode({"trace": "é" * 100}))
CLAIM = claim_context(kinds.Claim(1, 2, 3, 4))
attributes = st.dictionaries(st.sampled_from(["CTD", "höhe", "x-1", "a"]), values, max_size=3)


def _records(kind, subjects, value):
    return st.builds(
        Record,
        st.just(kind),
        st.sampled_from([subject.encode() for subject in subjects]),
        value,
        st.sampled_from([b"", HEADERS, CLAIM, HEADERS + CLAIM]),
        st.sampled_from([b"", b"fdps", "tür".encode()]),
    )


_MODIFY = "ODS.FRA.modify.FDS.LH224"
records_by_kind = {
    "message": _records(kinds.MESSAGE, ["a", "WX.Zürich", "WX.EDDF.wind"], values),
    "set": _records(kinds.SET, [f"{_MODIFY}.CTD", f"{_MODIFY}.höhe"], leaves | values),
    "update": _records(kinds.UPDATE, [f"{_MODIFY}.special"], attributes),
    "create": _records(kinds.CREATE, ["ODS.FRA.create.FDS.LH224"], attributes),
    "delete": _records(kinds.DELETE, [f"{_MODIFY}.delete"], st.none()),
}
records = st.one_of(*records_by_kind.values())
