"""Changes to values and records that keep their encoding whole, and so reach what reads them."""

import math
import zlib
from datetime import UTC, datetime

import msgspec

from odsbus import IdlValue, ObjectRef
from odsbus._protocol import kinds
from odsbus._protocol.records import Batch, Cursor, context
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode, encode_encapsulated
from tests.codec import cdr
from tests.codec.strategies import nested

# The encoder refuses an int over 63 bits, which others can send. This one is swapped for it.
STAND_IN = 0x5A5A5A5A5A5A5A5A
_EDGES = {
    int: [0, 1, 2, 3, -1, 255, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63), STAND_IN],
    float: [0.0, -1.0, 5e-324, 1e-9, 1e308, math.inf, -math.inf, math.nan],
    str: ["", " ", ".", ">", "*", "a.>", "a b", "a\0b", "\n", "é" * 128, "x" * 255, "x" * 300],
    bytes: [b"", b"\0", b"\xff", b"\xff" * 40, bytes(300)],
    bool: [False, True],
}
_OTHERS = [
    None,
    [],
    {},
    [[]],
    [None],
    {"": 0},
    nested(30, lambda inner: [inner]),
    datetime.max.replace(tzinfo=UTC),
    ObjectRef("", ()),
    IdlValue(b""),
    IdlValue(encode_encapsulated([1, "a"])),
    IdlValue(b"\1\0\0\0" + cdr.ULONGLONG + b"\xff" * 8),
]
_ANY = [*_OTHERS, *(value for edges in _EDGES.values() for value in edges)]
_KINDS = range(48)
_CONTEXTS = range(1, 16)
_PLAIN_TYPES = [cdr.u32(kind) for kind in (*range(12), 23, 24, 26)] + [cdr.STRING, cdr.WSTRING]
_TYPE_IDS = ["", *(f"IDL:ODS/{name}:1.0" for name in ("Time", "Text", "Dict", "Typed", "AttrSeq"))]
_MEMBERS = [("a",), ("a", "b", "c"), ("name", "value"), ("microseconds", "utc_offset"), ()]


def changed_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    new = rng.choice([rng.randbytes(1), bytes([rng.randrange(4)]), b".", b"\xff" * 8, bytes(8)])
    return data[:at] + rng.choice([new + data[at + len(new) :], new + data[at:], b""])


def changed_value(value, rng):
    if type(value) in (dict, list) and value and rng.random() < 0.9:
        value = value.copy()
        place = rng.choice(list(value) if type(value) is dict else range(len(value)))
        if rng.random() < 0.1:
            del value[place]
        elif type(value) is list and rng.random() < 0.2:
            value.append(value[place])
        else:
            value[place] = changed_value(value[place], rng)
        return value
    if type(value) is bytes and rng.random() < 0.5:
        return changed_bytes(value, rng)
    if type(value) is int and rng.random() < 0.3:
        return value ^ rng.choice([1, 2, 3])
    return rng.choice(_EDGES.get(type(value), _ANY) if rng.random() < 0.7 else _ANY)


def changed_any(data, rng):
    try:
        return widened(encode(changed_value(decode(data), rng)))
    except ValueError:
        return changed_bytes(data, rng)


def changed_records(data, rng):
    try:
        cursor, records = Cursor(data), []
        while cursor.next():
            records.append(_Record(cursor))
        if not records:
            return changed_bytes(data, rng)
        index = rng.randrange(len(records))
        if rng.random() < 0.15:
            records.insert(rng.randrange(len(records)), records[index])
        elif rng.random() < 0.1:
            del records[index]
        else:
            records[index].change(rng)
        batch = Batch()
        for record in records:
            record.add_to(batch)
        return widened(batch.take())
    except (ValueError, TypeError, zlib.error):
        return changed_bytes(data, rng)


def foreign_any(rng):
    """A random type, of the kinds that only other ORBs write too, and data that may fit it."""
    words = [0, 0, 0, 1, 1, 2, 3, 4, -1, rng.getrandbits(32)]
    return _typecode(rng, 0) + b"".join(map(cdr.u32, rng.choices(words, k=rng.randrange(40))))


def _typecode(rng, depth):
    def part():
        return _typecode(rng, depth + 1)

    def struct():
        members = {name: part() for name in rng.choice(_MEMBERS)}
        return cdr.struct_of(type_id=rng.choice(_TYPE_IDS), **members)

    if rng.random() < depth / 4:
        return rng.choice(_PLAIN_TYPES)
    makers = [
        struct,
        lambda: cdr.sequence_of(part()),
        lambda: cdr.array_of(part(), rng.choice([1, 2, 3, -1])),
        lambda: cdr.alias_of(part(), rng.choice(_TYPE_IDS)),
        lambda: cdr.union_of(rng.choice([cdr.LONG, part()]), cdr.u32(rng.randrange(2)), part()),
        lambda: cdr.enum_of(*rng.choice(_MEMBERS)),
        lambda: cdr.recursive(lambda whole: cdr.struct_of(cdr.sequence_of(whole))),
    ]
    return rng.choice(makers)()


def widened(data):
    """Turn the stand-in, and the type `long long` nearest before it, into the largest unsigned."""
    before, found, after = data.partition(STAND_IN.to_bytes(8))
    if not found:
        return data
    return cdr.ULONGLONG.join(before.rsplit(cdr.u32(23), 1)) + b"\xff" * 8 + after


class _Record:
    def __init__(self, cursor):
        self.wraps = cursor.kind in (kinds.COMMIT, kinds.CERTIFIED)
        self.kind, self.subject, self.publisher = cursor.kind, cursor.subject(), cursor.publisher
        self.value = cursor.wrapped() if self.wraps else cursor.value()
        found = {number: cursor.context(number) for number in _CONTEXTS}
        self.contexts = {number: data for number, data in found.items() if data is not None}

    def change(self, rng):
        part = rng.choice(["kind", "subject", "publisher", *["value"] * 5, *[*self.contexts] * 3])
        if part == "kind":
            self.kind = rng.choice(_KINDS)
        elif part in ("subject", "publisher"):
            setattr(self, part, changed_bytes(getattr(self, part), rng))
        elif part == "value" and self.kind == kinds.PACKED:
            self.value = zlib.compress(changed_records(zlib.decompress(self.value), rng))
        elif part == "value":
            self.value = (changed_records if self.wraps else changed_value)(self.value, rng)
        elif rng.random() < 0.1:
            self.contexts[rng.choice(_CONTEXTS)] = self.contexts.pop(part)
        else:
            holds_any = part in (kinds.HEADERS_CONTEXT, kinds.FEEDS_CONTEXT)
            change = changed_any if holds_any else changed_bytes
            self.contexts[part] = change(self.contexts[part], rng)

    def add_to(self, batch):
        contexts = b"".join(context(*entry) for entry in self.contexts.items())
        if self.wraps:
            batch.wrap(self.kind, self.value, contexts)
        else:
            batch.add(self.kind, self.subject, self.value, contexts, self.publisher)


_ODD_FIELDS = [None, True, -1, 0, 1, 2**63 - 1, 2**64 - 1, 0.5, "", "\n", b"", bytes(8), [], {}]


def changed_msgpack(data, rng):
    """Replaces, changes, repeats or drops one item somewhere inside it."""
    try:
        return msgspec.msgpack.encode(_changed_item(msgspec.msgpack.decode(data), rng))
    except (msgspec.MsgspecError, RecursionError, TypeError, ValueError):
        return changed_bytes(data, rng)


def _changed_item(value, rng):
    if isinstance(value, dict) and value and rng.random() < 0.8:
        key = rng.choice(list(value))
        return value | {key: _changed_item(value[key], rng)}
    if isinstance(value, list) and value and rng.random() < 0.9:
        at = rng.randrange(len(value))
        items = [_changed_item(value[at], rng)] * rng.choice([1] * 8 + [0, 2])
        return value[:at] + items + value[at + 1 :]
    if isinstance(value, bytes) and rng.random() < 0.8:
        return changed_bytes(value, rng)
    return rng.choice(_ODD_FIELDS)
