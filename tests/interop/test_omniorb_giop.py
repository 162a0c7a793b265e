"""Our GIOP messages, over loopback TCP to and from a real ORB."""

import socket
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus import ObjectRef
from odsbus._client.core.calls.caller import method_context
from odsbus._protocol import kinds
from odsbus._protocol.record_contexts import FIRST, RequestHeader, reply_context
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.values.cdr import Reader
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from tests.codec import giop
from tests.codec.strategies import Record, cursor_on, records_by_kind, records_in, values
from tests.processes import PATIENCE_S

NO_EXCEPTION, USER_EXCEPTION, SYSTEM_EXCEPTION = 0, 1, 2
PORT = slice(18, 20)  # In an IIOP profile whose host is 127.0.0.1.
CTD = b"ODS.FRA.modify.FDS.LH224.CTD"
SETTERS = [
    ("set_long", -(2**31)),
    ("set_double", 0.1),
    ("set_boolean", True),
    ("set_string", "Zürich ✈"),
    ("set_object", ObjectRef("IDL:Tower:1.0", ((0x7F000001, b"abc"),))),
    ("set_any", 2**31),
    ("set_any", "a\0b"),
    ("set_any", None),
]


def iiop_profile(reference):
    ((tag, profile),) = reference.profiles
    assert (tag, profile[8 : PORT.start]) == (0, b"127.0.0.1\0")
    return profile


def receive(connection):
    header = connection.recv(12, socket.MSG_WAITALL)
    size = int.from_bytes(header[8:], "little" if header[6] & 1 else "big")
    data = header
    while len(data) < 12 + size:
        data += connection.recv(12 + size - len(data)) or pytest.fail("the ORB hung up")
    return giop.read_message(data)


def call_for(record):
    """The operation and arguments that docs/wire.md and the IDL give a record."""
    value = record.value
    if record.kind == kinds.MESSAGE:
        return "publish", [value]
    if record.kind == kinds.DELETE:
        return "obj_deleted", []
    if record.kind != kinds.SET:
        pairs = [{"name": name, "value": item} for name, item in value.items()]
        return "obj_created" if record.kind == kinds.CREATE else "set_attributes", [pairs]
    names = {bool: "boolean", int: "long", float: "double", str: "string", ObjectRef: "object"}
    too_wide = type(value) is int and not -(2**31) <= value < 2**31
    has_nul = type(value) is str and "\0" in value
    name = "any" if too_wide or has_nul else names.get(type(value), "any")
    return f"set_{name}", [record.subject.decode().rpartition(".")[2], value]


@pytest.fixture
def connection(orb):
    """To the ORB."""
    port = int.from_bytes(iiop_profile(orb.ask("serve", b"desk"))[PORT], sys.byteorder)
    with socket.create_connection(("127.0.0.1", port), PATIENCE_S) as connected:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield connected


class Listener:
    """Stands where the ORB expects a servant."""

    def __init__(self, orb, stack):
        self._orb, self._stack = orb, stack
        self._server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._server.settimeout(PATIENCE_S)
        self._connection = None

    def called(self, key, operation, arguments, result=b"", big_endian=False):
        """Have the ORB call us. Returns its Request, and what it made of our Reply."""
        served = self._orb.ask("serve", key)
        profile = bytearray(iiop_profile(served))
        profile[PORT] = self._server.getsockname()[1].to_bytes(2, sys.byteorder)
        ours = replace(served, profiles=((0, bytes(profile)),))
        self._orb.begin("call", ours, operation, arguments)
        if self._connection is None:  # The ORB keeps it for later calls.
            self._connection = self._stack.enter_context(self._server.accept()[0])
            self._connection.settimeout(PATIENCE_S)
        request = receive(self._connection)
        reply = giop.Reply(request.request_id, NO_EXCEPTION, {7: b"odd"}, result, big_endian)
        self._connection.sendall(giop.write_message(reply))
        return request, self._orb.finish()


@pytest.fixture(scope="module")
def listener(orb):
    with ExitStack() as stack:
        yield Listener(orb, stack)


def call_made_by(record, orb, connection, big_endian):
    orb.ask("serve", record.subject)
    connection.sendall(giop.write_message(giop.expand(cursor_on(record), 1, big_endian)))
    return orb.ask("next_call")


def reply_to(request, connection):
    connection.sendall(giop.write_message(replace(request, response_expected=True)))
    reply = receive(connection)
    assert reply.request_id == request.request_id
    return reply


def to_desk(operation, body, big_endian):
    contexts = giop.expand(cursor_on(Record(kinds.MESSAGE, b"desk", None))).contexts
    return giop.Request(2**32 - 2, True, b"desk", operation, contexts, body, big_endian)


def test_the_codec_knows_exactly_the_operations_of_the_idl(orb):
    declared = orb.ask("operations", "RealPublisher") | orb.ask("operations", "Subject")
    assert declared == dict.fromkeys([*giop._SETTERS, *giop._KINDS], True)


@pytest.mark.parametrize("kind", records_by_kind)
@settings(max_examples=30)
@given(data=st.data())
def test_a_servant_gets_each_record_as_its_call(orb, connection, big_endian, kind, data):
    record = data.draw(records_by_kind[kind])
    made = call_made_by(record, orb, connection, big_endian)
    assert repr(made) == repr((record.subject, *call_for(record)))


@pytest.mark.parametrize(("operation", "value"), SETTERS)
def test_a_change_goes_to_the_setter_for_its_type(orb, connection, big_endian, operation, value):
    made = call_made_by(Record(kinds.SET, CTD, value), orb, connection, big_endian)
    assert repr(made) == repr((CTD, operation, ["CTD", value]))


def test_a_record_draws_no_reply(orb, connection, big_endian):
    call_made_by(Record(kinds.SET, CTD, 1), orb, connection, big_endian)
    first = reply_to(to_desk("echo", encode(5, big_endian), big_endian), connection)
    assert decode(first.body, first.big_endian) == 5


def test_we_read_a_reply_with_no_result(orb, connection, big_endian):
    orb.ask("serve", CTD)
    reply = reply_to(giop.expand(cursor_on(Record(kinds.SET, CTD, 1)), 8, big_endian), connection)
    assert orb.ask("next_call") == (CTD, "set_long", ["CTD", 1])
    assert (reply.status, reply.body) == (NO_EXCEPTION, b"")


@settings(max_examples=40)
@given(value=values)
def test_we_read_a_reply_with_a_result(connection, big_endian, value):
    reply = reply_to(to_desk("echo", encode(value, big_endian), big_endian), connection)
    assert reply.status == NO_EXCEPTION
    assert repr(decode(reply.body, reply.big_endian)) == repr(value)


def test_calls_and_replies_expand_to_what_omniorb_takes_and_gives(connection, big_endian):
    request, value = RequestHeader(1, 7, 5.0, FIRST), {"mode": "Zürich", "n": [1, 2]}
    batch = Batch()
    batch.add(kinds.CALL, b"desk", [value], method_context("echo") + request.context())
    batch.add(kinds.REPLY, b"", value, reply_context(request, False))
    failure = {"type": "KeyError", "message": "x"}
    batch.add(kinds.REPLY, b"", failure, reply_context(request, True))
    record = Cursor(batch.take())
    call, ours, raised = (giop.expand_call(record, big_endian) for _ in iter(record.next, False))
    connection.sendall(giop.write_message(call))
    for reply in (receive(connection), ours):
        assert (reply.request_id, reply.status) == (7, NO_EXCEPTION)
        assert decode(reply.body, reply.big_endian) == value
    body = Reader(raised.body, big_endian)
    assert raised.status == USER_EXCEPTION
    assert [body.string() for _ in range(3)] == ["IDL:ODS/RemoteError:1.0", "KeyError", "x"]


def test_we_read_a_reply_with_a_user_exception(connection, big_endian):
    reply = reply_to(to_desk("refuse", b"", big_endian), connection)
    body = Reader(reply.body, reply.big_endian)
    assert (reply.status, body.string()) == (USER_EXCEPTION, "IDL:Sample/Refused:1.0")
    assert (body.string(), body.number(8)) == ("zu spät", 2**40)


@pytest.mark.parametrize(
    ("change", "exception"),
    [
        ({"object_key": b"nobody"}, "OBJECT_NOT_EXIST"),
        ({"operation": "dance"}, "BAD_OPERATION"),
        ({"body": b"\0\0"}, "MARSHAL"),
    ],
)
def test_we_read_a_reply_with_a_system_exception(connection, big_endian, change, exception):
    request = to_desk("echo", encode(1, big_endian), big_endian)
    reply = reply_to(replace(request, **change), connection)
    assert reply.status == SYSTEM_EXCEPTION
    assert Reader(reply.body, reply.big_endian).string() == f"IDL:omg.org/CORBA/{exception}:1.0"


def contracted(request):
    batch = Batch()
    giop.contract(request, batch)
    (record,) = records_in(batch.take())
    return record


@pytest.mark.parametrize("kind", records_by_kind)
@settings(max_examples=30)
@given(data=st.data())
def test_a_request_from_omniorb_contracts_to_its_record(listener, kind, data):
    record = data.draw(records_by_kind[kind])._replace(contexts=b"", publisher=b"")
    request, _ = listener.called(record.subject, *call_for(record))
    assert request.response_expected
    assert repr(contracted(request)) == repr(record)


@pytest.mark.parametrize(("operation", "value"), [*SETTERS, ("set_float", 0.375)])
def test_each_setter_that_omniorb_calls_contracts_to_a_change(listener, operation, value):
    request, _ = listener.called(CTD, operation, ["CTD", value])
    assert request.operation == operation
    assert repr(contracted(request)) == repr(Record(kinds.SET, CTD, value))


@settings(max_examples=20)
@given(value=values)
def test_omniorb_reads_our_replies(listener, big_endian, value):
    _, result = listener.called(b"desk", "echo", [None], encode(value, big_endian), big_endian)
    assert repr(result) == repr(value)
