"""The calling side of calls and confirmed changes: who has replied, and who still may."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.writes import PLAIN, WriteOptions
from odsbus._client.core.pending_result import Steps
from odsbus._errors import DecodeError, NoDaemon, NotConfirmed, RemoteError, Timeout
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.channel_specs import checked_names, checked_timeout, positive
from odsbus._protocol.record_contexts import (
    MAX_METHOD_BYTES,
    RequestHeader,
    seconds_context,
    text_context,
)
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.subjects import check_publishable, create_subject
from odsbus._results import Replies, Reply

TIMEOUT_S = 5.0


def method_context(method: object) -> bytes:
    if type(method) is str and method.startswith("odsbus."):
        raise ValueError(f"bad method {method[:60]!r}: those that start with odsbus. are the bus's")
    return text_context(kinds.METHOD_CONTEXT, "method", method, MAX_METHOD_BYTES)


class PendingCall:
    """Collects the replies to one call or confirmed change, at most one from each client name."""

    def __init__(self, request: RequestHeader, now: float) -> None:
        self.request = request
        self.asked_at = now
        self.deadline = now + request.timeout_s
        # For `invoke`: an error that counts only if no other servant has a result.
        self.first_error: RemoteError | None = None
        self.is_undecided = False  # The next reply is such an error.
        self.subject = b""
        self.unread: deque[Reply] = deque()
        self.error: Exception | None = None
        self.accepted = self.over = self.keeps_types = False
        self._expected = list(request.names)
        self._awaited = set(request.names)
        self._answered: set[str] = set()

    @property
    def missing(self) -> list[str]:
        return [name for name in self._expected if name not in self._answered]

    def handle_accepted(self, servants: Sequence[str]) -> None:
        self.accepted = True
        if self.request.mode != record_contexts.NAMED:
            self._expected, self._awaited = sorted(servants), set(servants) - self._answered

    def handle_gone(self, names: Iterable[str]) -> None:
        self._awaited.difference_update(names)

    def handle_reply(self, reply: Reply) -> None:
        if self.is_undecided:
            self.first_error, self.is_undecided = self.first_error or reply.error, False
        elif reply.name not in self._answered and self.request.expects(reply.name):
            self._answered.add(reply.name)
            self._awaited.discard(reply.name)
            self.unread.append(reply)

    def has_begun(self) -> bool | None:
        return True if self.accepted or self.error else None

    def has_ended(self) -> bool | None:
        return True if self.over or self.error or (self.accepted and not self._awaited) else None

    def has_reply_or_ended(self) -> bool | None:
        return True if self.unread else self.has_ended()


class Caller:
    """Sends calls and confirmed changes, and routes each reply to its `PendingCall`."""

    def __init__(self, connection: DaemonConnection) -> None:
        self.open: dict[int, PendingCall] = {}
        self._connection = connection

    def invoke_oneway(
        self, subject: str, method: str, arguments: Sequence[Any], expires: float | None = None
    ) -> None:
        outbox, extras = self._connection.outbox, method_context(method)
        extras += seconds_context(kinds.CALLED_AT_CONTEXT, self._connection.clock())
        if expiry_s := positive("expires", expires):
            extras += seconds_context(kinds.EXPIRY_CONTEXT, expiry_s)
        outbox.add(kinds.ONEWAY, outbox.permitted(subject), arguments, extras)

    def invoke(
        self,
        subject: str,
        method: str,
        arguments: Sequence[Any],
        timeout: float | None,
        keeps_types: bool = False,
        contexts: bytes = b"",
    ) -> Steps[Any]:
        call = self._new_call(timeout, record_contexts.FIRST)
        call.keeps_types = keeps_types
        try:
            yield from self._send(call, subject, method, arguments, contexts)
            yield call.has_reply_or_ended, call.deadline
        except BaseException:
            self._cancel(call)
            raise
        finally:
            self.end(call)
        if not call.unread:
            no_reply = f"no reply to {method} on {subject} within {timeout} s"
            raise call.first_error or call.error or Timeout(no_reply)
        if error := call.unread[0].error:
            raise call.first_error or error
        return call.unread[0].value

    def invoke_each(
        self,
        subject: str,
        method: str,
        arguments: Sequence[Any],
        expect: Iterable[str] | None,
        timeout: float | None,
    ) -> Steps[PendingCall]:
        if expect is None:
            call = self._new_call(timeout, record_contexts.ALL)
        else:
            call = self._new_call(timeout, record_contexts.NAMED, checked_names("expect", expect))
        try:
            yield from self._send(call, subject, method, arguments)
            if not (yield call.has_begun, call.deadline):
                raise Timeout(f"the daemon did not take {method} on {subject} within {timeout} s")
            if call.error and not call.accepted:
                raise call.error
        except BaseException:
            self._cancel(call)
            self.end(call)
            raise
        return call

    def next_reply(self, call: PendingCall) -> Steps[Reply | None]:
        if not call.unread:
            yield call.has_reply_or_ended, call.deadline
        if call.unread:
            return call.unread.popleft()
        self.end(call)
        if call.error:
            raise call.error
        return None

    def invoke_all(self, *arguments: Any) -> Steps[Replies]:
        call = yield from self.invoke_each(*arguments)
        replies = []
        try:
            while reply := (yield from self.next_reply(call)):
                replies.append(reply)
        except BaseException:
            self._cancel(call)
            raise
        finally:
            self.end(call)
        return Replies(
            {reply.name: reply.value for reply in replies if not reply.error},
            {reply.name: reply.error for reply in replies if reply.error},
            call.missing,
        )

    def update(
        self,
        owned: OwnedState,
        attributes: object,
        names: Iterable[str],
        timeout: float | None,
        options: WriteOptions = PLAIN,
    ) -> Steps[None]:
        """A confirmed change."""
        connection = self._connection
        call = self._new_call(timeout, record_contexts.NAMED, checked_names("confirm", names))
        # After the time-out the change is made even without room. The wait slows its caller.
        yield connection.can_queue, call.deadline
        connection.check_open()
        call.subject = create_subject(owned.key)
        owned.update(attributes, options, call.request.context())
        if connection.connected:
            self.open[call.request.number], call.accepted = call, True
            try:
                yield call.has_ended, call.deadline
            finally:
                self.end(call)
        if call.missing and owned.ended:
            raise owned.error()
        if call.missing:
            raise NotConfirmed(call.missing) from call.error

    def end(self, call: PendingCall) -> None:
        call.over = True
        self.open.pop(call.request.number, None)

    def _cancel(self, call: PendingCall) -> None:
        """The caller was cancelled or interrupted while it waited. Tell the servants."""
        connection = self._connection
        is_awaited = call.request.number in self.open and not call.has_ended()
        if (
            is_awaited
            and connection.has_additions
            and connection.connected
            and not connection.outbox.closed
        ):
            connection.outbox.add(kinds.CANCEL, call.subject, None, call.request.context())

    def abandon(self, call: PendingCall) -> None:
        self.end(call)
        call.unread.clear()

    # What the daemon says.

    def handle_replies(self, record: Cursor) -> None:
        while record.next():
            _, number, failed = record_contexts.read_reply(record)
            # A daemon with rules lets a client answer only on the subjects that it may take.
            if (call := self.open.get(number)) and record.subject() in (call.subject, b""):
                record.flatten(not (call.keeps_types or self._connection.keeps_types))
                call.handle_reply(_read_reply(record, failed))

    def handle_tick(self, now: float) -> None:
        """Forget the calls that have timed out, since the application may never ask again."""
        for number in [number for number, call in self.open.items() if call.deadline < now]:
            del self.open[number]

    def fail(self, error: type[Exception], text: str) -> None:
        for call in self.open.values():
            if not call.has_ended():
                call.error = error(text)
        self.open.clear()

    def _new_call(self, timeout: float | None, mode: int, names: Sequence[str] = ()) -> PendingCall:
        connection, timeout_s = self._connection, checked_timeout(timeout)
        header = RequestHeader(connection.session, connection.new_id(), timeout_s, mode, (*names,))
        return PendingCall(header, connection.clock())

    def _send(
        self,
        call: PendingCall,
        subject: str,
        method: str,
        arguments: Sequence[Any],
        contexts: bytes = b"",
    ) -> Steps[None]:
        connection, batch = self._connection, Batch()
        extras = method_context(method) + call.request.context() + contexts
        extras += seconds_context(kinds.CALLED_AT_CONTEXT, call.asked_at)
        call.subject = check_publishable(subject)
        batch.add(kinds.CALL, call.subject, arguments, extras)
        connection.check_open()
        if not (connection.has_room() or (yield connection.has_room, call.deadline)):
            if connection.connected:
                raise Timeout(f"the bus is backed up, so {method} on {subject} was not sent")
            raise NoDaemon(f"the daemon is away, so {method} on {subject} was not sent")
        connection.check_open()
        self.open[call.request.number] = call
        connection.outbox.add_records(batch.take())


def _read_reply(record: Cursor, failed: bool) -> Reply:
    name = record.publisher.decode(errors="replace")
    try:
        value = record.value()
        if not failed:
            return Reply(name, value)
        raised = RemoteError(str(value["type"]), str(value["message"]))
        raised._fields = value
        if "id" in value:
            raised._declared = (str(value["id"]), value["members"])
        return Reply(name, error=raised)
    except (DecodeError, KeyError, TypeError) as error:
        return Reply(name, error=RemoteError("ValueError", f"its reply is unreadable: {error}"))
