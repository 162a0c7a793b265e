"""A GIOP message, or else records, which are expanded to messages."""

import dataclasses

from odsbus._errors import DecodeError
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.records import Batch, Cursor
from tests.codec import giop
from tests.codec.strategies import CLAIM, HEADERS, Record, batch_of, cursor_on
from tests.fuzz.mutation import changed_bytes, changed_records, foreign_any
from tests.fuzz.samples import SCALARS, VALUES

_CALLS = (kinds.ONEWAY, kinds.CALL, kinds.REPLY)
_SETTERS = ("any", "boolean", "double", "float", "long", "object", "string")
_OPERATIONS = ["publish", "set_attributes", "obj_created", *(f"set_{one}" for one in _SETTERS)]


def seeds():
    request = record_contexts.RequestHeader(1, 2, 5.0, record_contexts.NAMED, ("ils",))
    method = record_contexts.text_context(kinds.METHOD_CONTEXT, "method", "tune", 255)
    error = {"type": "KeyError", "message": "25C"}
    records = [
        *(Record(kinds.MESSAGE, b"WX.wind", value, HEADERS, b"met") for value in VALUES),
        *(Record(kinds.SET, b"ODS.FRA.modify.LH1.CTD", value) for value in SCALARS),
        Record(kinds.UPDATE, b"ODS.FRA.modify.LH1.special", {"CTD": 1, "gate": "A4"}),
        Record(kinds.CREATE, b"ODS.FRA.create.LH1", {"route": ["MARUN"]}, CLAIM),
        Record(kinds.DELETE, b"ODS.FRA.modify.LH1.delete", None, CLAIM),
        Record(kinds.ONEWAY, b"ILS", [], method),
        Record(kinds.CALL, b"ILS", [1, "a"], method + request.context()),
        Record(kinds.REPLY, b"", 1.5, record_contexts.reply_context(request, False)),
        Record(kinds.REPLY, b"", error, record_contexts.reply_context(request, True)),
    ]
    messages = [_expand(cursor_on(one), order) for one in records for order in (False, True)]
    return [*map(giop.write_message, messages), *(batch_of([one]) for one in records)]


def mutate(data, rng):
    try:
        message = giop.read_message(data)
    except DecodeError:
        return changed_records(data, rng)
    changes = [{"body": changed_bytes(message.body, rng)}]
    if isinstance(message, giop.Request):
        changes += [
            {"body": foreign_any(rng), "big_endian": False, "operation": "publish"},
            {"operation": rng.choice(_OPERATIONS)},
            {"object_key": changed_bytes(message.object_key, rng) * rng.choice([1, 1, 40])},
            {"contexts": {n: changed_bytes(one, rng) for n, one in message.contexts.items()}},
        ]
    return giop.write_message(dataclasses.replace(message, **rng.choice(changes)))


def run(data):
    try:
        if data.startswith(b"GIOP"):
            messages = [giop.read_message(data)]
        else:
            cursor, messages = Cursor(data), []
            while cursor.next():
                messages += [_expand(cursor, False), _expand(cursor, True)]
    except DecodeError:
        return False
    for message in messages:
        assert giop.read_message(giop.write_message(message)) == message
        if isinstance(message, giop.Request) and (record := _contract(message)):
            _check_round_trip(record)
    return bool(messages)


def _expand(record, big_endian):
    if record.kind in _CALLS:
        return giop.expand_call(record, big_endian)
    return giop.expand(record, 1, big_endian)


def _contract(request):
    batch = Batch()
    try:
        giop.contract(request, batch)
    except DecodeError:
        assert batch.take() == b"", "a refused request left part of a record"
        return None
    assert batch.count == 1
    return batch.take()


def _check_round_trip(record):
    cursor = Cursor(record)
    assert cursor.next()
    for big_endian in (False, True):
        try:
            request = giop.expand(cursor, 1, big_endian)
        except DecodeError as error:  # An object key is any bytes, and a setter's must be more.
            assert cursor.kind == kinds.SET and str(error).endswith(("no object", "UTF-8")), error
            return
        assert _contract(request) == record
