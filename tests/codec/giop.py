"""GIOP 1.2 Requests and Replies, and the Request that each record stands for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.messages.base import checked
from odsbus._protocol.record_contexts import read_reply, read_request, read_text
from odsbus._protocol.records import Batch, Cursor, context
from odsbus._protocol.values.cdr import Reader, Writer
from odsbus._protocol.values.decode import read_any, read_value
from odsbus._protocol.values.encode import write_any
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._protocol.values.typecode import TypeCode

_MAGIC = b"GIOP\x01\x02"
_HEADER_BYTES = 12
_REQUEST, _REPLY = 0, 1
_CODE_SETS_CONTEXT = 1
_UTF8_AND_UTF16 = bytes.fromhex("00000000 05010001 00010109")
_ODS_CONTEXT = 0x4F445300  # The publisher's name; a record's own contexts follow it.
_REMOTE_ERROR_ID = "IDL:ODS/RemoteError:1.0"
_CARRIED_CONTEXTS = (kinds.HEADERS_CONTEXT, kinds.CLAIM_CONTEXT)

# The TCKind of the value that each of RealPublisher's setters takes.
_SETTERS = {
    "set_long": 3,
    "set_float": 6,
    "set_double": 7,
    "set_boolean": 8,
    "set_any": 11,
    "set_object": 14,
    "set_string": 18,
}
_SETTER_FOR_TYPECODE = {kind: name for name, kind in _SETTERS.items()}
_OPERATIONS = {
    kinds.MESSAGE: "publish",
    kinds.UPDATE: "set_attributes",
    kinds.CREATE: "obj_created",
    kinds.DELETE: "obj_deleted",
}
_KINDS = {name: kind for kind, name in _OPERATIONS.items()}


@dataclass(frozen=True, slots=True)
class Request:
    request_id: int
    response_expected: bool
    object_key: bytes
    operation: str
    contexts: dict[int, bytes]
    body: bytes
    big_endian: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    request_id: int
    status: int
    contexts: dict[int, bytes]
    body: bytes
    big_endian: bool = False


def write_message(message: Request | Reply) -> bytes:
    out = Writer(message.big_endian)
    out.origin = -_HEADER_BYTES
    out.number(message.request_id, 4)
    if isinstance(message, Request):
        out.raw(bytes([3 if message.response_expected else 0, 0, 0, 0]))
        out.number(0, 2)  # Addressed by object key.
        out.octets(message.object_key)
        out.string(message.operation)
    else:
        out.number(message.status, 4)
    out.number(len(message.contexts), 4)
    for number, data in message.contexts.items():
        out.number(number, 4)
        out.octets(data)
    if message.body:
        out.align(8)
        out.raw(message.body)
    rest = out.take()
    out.raw(_MAGIC)
    out.raw(bytes([not message.big_endian, _REQUEST if isinstance(message, Request) else _REPLY]))
    out.number(len(rest), 4)
    return out.take() + rest


def read_message(data: bytes) -> Request | Reply:
    reader = Reader(data)
    if reader.raw(len(_MAGIC)) != _MAGIC:
        raise DecodeError("not a GIOP 1.2 message")
    flags, message_type = reader.raw(2)
    if flags & 2 or message_type not in (_REQUEST, _REPLY):
        raise DecodeError("not a whole GIOP Request or Reply")
    reader.big_endian = big_endian = not flags & 1
    if reader.number(4) != len(data) - _HEADER_BYTES:
        raise DecodeError("a GIOP message is not of the size that it states")
    request_id = reader.number(4)
    if message_type == _REPLY:
        return Reply(request_id, reader.number(4), *_contexts_and_body(reader), big_endian)
    response_expected = bool(reader.raw(4)[0] & 1)
    if reader.number(2) != 0:
        raise DecodeError("a GIOP Request is not addressed by object key")
    key, operation = reader.octets(), reader.string()
    contexts, body = _contexts_and_body(reader)
    return Request(request_id, response_expected, key, operation, contexts, body, big_endian)


def _contexts_and_body(reader: Reader) -> tuple[dict[int, bytes], bytes]:
    contexts = {reader.number(4): reader.octets() for _ in range(reader.count())}
    if reader.position < reader.end:
        reader.align(8)
    return contexts, reader.raw(reader.end - reader.position)


@contextmanager
def _within_limits() -> Iterator[None]:
    """Some values can be read but not written again, such as an unsigned one over 63 bits."""
    try:
        yield
    except ValueError as error:
        raise DecodeError(str(error)) from None


@_within_limits()
def expand(record: Cursor, request_id: int = 0, big_endian: bool = False) -> Request:
    """The one-way Request that an application's record stands for."""
    body = Writer(big_endian)
    if record.kind == kinds.SET:
        ((name, value),) = record.attributes().items()
        operation = _write_setter(body, name, value)
    elif record.kind in _OPERATIONS:
        operation = _OPERATIONS[record.kind]
        if record.kind == kinds.MESSAGE:
            write_any(body, record.value())
        elif record.kind != kinds.DELETE:
            attributes = record.attributes()
            body.number(len(attributes), 4)
            for name, value in attributes.items():
                body.string(name)
                write_any(body, value)
    else:
        raise DecodeError(f"a record of kind {record.kind} is the bus's own")
    contexts = {_CODE_SETS_CONTEXT: _UTF8_AND_UTF16, _ODS_CONTEXT: record.publisher}
    for number in _CARRIED_CONTEXTS:
        if (data := record.context(number)) is not None:
            contexts[_ODS_CONTEXT + number] = data
    key = record.subject()
    return Request(request_id, False, key, operation, contexts, body.take(), big_endian)


@_within_limits()
def expand_call(record: Cursor, big_endian: bool = False) -> Request | Reply:
    """What a call or a reply stands for: an operation whose arguments and result are anys."""
    body, contexts = Writer(big_endian), {_ODS_CONTEXT: record.publisher}
    value = record.value()
    if record.kind == kinds.REPLY:
        _, number, failed = read_reply(record)
        if failed:
            for text in (
                _REMOTE_ERROR_ID,
                *(checked(checked(value, dict).get(key), str) for key in ("type", "message")),
            ):
                body.string(text.replace("\0", ""))
        else:
            write_any(body, value)
        return Reply(number & 0xFFFFFFFF, int(failed), contexts, body.take(), big_endian)
    method, request = read_text(record, kinds.METHOD_CONTEXT), read_request(record)
    if method is None or type(value) is not list:
        raise DecodeError("a call lacks its method or its arguments")
    for argument in value:
        write_any(body, argument)
    number = request.number & 0xFFFFFFFF if request else 0
    contexts = {_CODE_SETS_CONTEXT: _UTF8_AND_UTF16} | contexts
    return Request(
        number, bool(request), record.subject(), method, contexts, body.take(), big_endian
    )


def _write_setter(body: Writer, name: str, value: Any) -> str:
    """Write the arguments of the setter that takes `value` as it is, and name that setter."""
    typed = Writer(body.big_endian)
    write_any(typed, value)
    reader = Reader(typed.take(), body.big_endian)
    operation = _SETTER_FOR_TYPECODE.get(reader.number(4), "set_any")
    body.string(name)
    if operation == "set_any":
        write_any(body, value)
    elif isinstance(value, ObjectRef):
        value._write(body)
    elif isinstance(value, str):
        body.string(value)
    else:
        width = {"set_boolean": 1, "set_long": 4, "set_double": 8}[operation]
        body.number(reader.number(width), width)
    return operation


@_within_limits()
def contract(request: Request, batch: Batch) -> None:
    """Add the record for `request` to `batch`: the reverse of `expand`."""
    reader = Reader(request.body, request.big_endian)
    kind = kinds.SET if request.operation in _SETTERS else _KINDS.get(request.operation)
    value = None
    if kind is None:
        raise DecodeError(f"the operation {request.operation!r} is not one of the bus")
    if kind == kinds.SET:
        reader.string()  # The subject names the attribute too.
        value = read_value(reader, TypeCode(_SETTERS[request.operation]))
    elif kind == kinds.MESSAGE:
        value = read_any(reader)
    elif kind != kinds.DELETE:
        value = {reader.string(): read_any(reader) for _ in range(reader.count())}
    contexts = b"".join(
        context(number, request.contexts[_ODS_CONTEXT + number])
        for number in _CARRIED_CONTEXTS
        if _ODS_CONTEXT + number in request.contexts
    )
    batch.add(kind, request.object_key, value, contexts, request.contexts.get(_ODS_CONTEXT, b""))
