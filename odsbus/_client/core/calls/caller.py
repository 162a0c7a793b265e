"""The asking side of calls and confirmed changes: who has answered, and who still may."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.pending import Steps
from odsbus._errors import DecodeError, NoDaemon, NotConfirmed, RemoteError, Timeout
from odsbus._protocol import contexts, kinds
from odsbus._protocol.contexts import Question
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.specs import checked_names, checked_timeout, positive
from odsbus._protocol.subjects import check_publishable, create_subject
from odsbus._results import Replies, Reply

if TYPE_CHECKING:
    from odsbus._client.core.client import ClientCore

TIMEOUT_S = 5.0


def method_context(method: object) -> bytes:
    return contexts.text_context(kinds.METHOD_CONTEXT, "method", method, contexts.MAX_METHOD_BYTES)


class PendingCall:
    """The answers to one question, one for each name."""

    def __init__(self, question: Question, now: float) -> None:
        self.question = question
        self.asked_at = now
        self.deadline = now + question.timeout_s
        # For `invoke`: an error that counts only if no other servant has a result.
        self.first_error: RemoteError | None = None
        self.is_undecided = False  # The next reply is such an error.
        self.subject = b""
        self.unread: deque[Reply] = deque()
        self.error: Exception | None = None
        self.accepted = self.over = self.keeps_types = False
        self._expected = list(question.names)
        self._awaited = set(question.names)
        self._answered: set[str] = set()

    @property
    def missing(self) -> list[str]:
        return [name for name in self._expected if name not in self._answered]

    def handle_accepted(self, servants: Sequence[str]) -> None:
        self.accepted = True
        if self.question.mode != contexts.NAMED:
            self._expected, self._awaited = sorted(servants), set(servants) - self._answered

    def handle_gone(self, names: Iterable[str]) -> None:
        self._awaited.difference_update(names)

    def handle_reply(self, reply: Reply) -> None:
        if self.is_undecided:
            self.first_error, self.is_undecided = self.first_error or reply.error, False
        elif reply.name not in self._answered and self.question.wants(reply.name):
            self._answered.add(reply.name)
            self._awaited.discard(reply.name)
            self.unread.append(reply)

    def has_begun(self) -> bool | None:
        return True if self.accepted or self.error else None

    def has_ended(self) -> bool | None:
        return True if self.over or self.error or (self.accepted and not self._awaited) else None

    def has_news(self) -> bool | None:
        return True if self.unread else self.has_ended()


class Caller:
    def __init__(self, core: "ClientCore") -> None:
        self.open: dict[int, PendingCall] = {}
        self._core = core

    def invoke_oneway(
        self, subject: str, method: str, arguments: Sequence[Any], expires: float | None = None
    ) -> None:
        outbox, extras = self._core.outbox, method_context(method)
        extras += contexts.seconds_context(kinds.CALLED_AT_CONTEXT, self._core.clock())
        if expiry_s := positive("expires", expires):
            extras += contexts.seconds_context(kinds.EXPIRY_CONTEXT, expiry_s)
        outbox.add(kinds.ONEWAY, outbox.permitted(subject), arguments, extras)

    def invoke(
        self,
        subject: str,
        method: str,
        arguments: Sequence[Any],
        timeout: float | None,
        keeps_types: bool = False,
    ) -> Steps[Any]:
        poll = self._new_poll(timeout, contexts.FIRST)
        poll.keeps_types = keeps_types
        try:
            yield from self._send(poll, subject, method, arguments)
            yield poll.has_news, poll.deadline
        finally:
            self.end(poll)
        if not poll.unread:
            no_reply = f"no reply to {method} on {subject} within {timeout} s"
            raise poll.first_error or poll.error or Timeout(no_reply)
        if error := poll.unread[0].error:
            raise poll.first_error or error
        return poll.unread[0].value

    def invoke_each(
        self,
        subject: str,
        method: str,
        arguments: Sequence[Any],
        expect: Iterable[str] | None,
        timeout: float | None,
    ) -> Steps[PendingCall]:
        if expect is None:
            poll = self._new_poll(timeout, contexts.ALL)
        else:
            poll = self._new_poll(timeout, contexts.NAMED, checked_names("expect", expect))
        try:
            yield from self._send(poll, subject, method, arguments)
            if not (yield poll.has_begun, poll.deadline):
                raise Timeout(f"the daemon did not take {method} on {subject} within {timeout} s")
            if poll.error and not poll.accepted:
                raise poll.error
        except BaseException:
            self.end(poll)
            raise
        return poll

    def next_reply(self, poll: PendingCall) -> Steps[Reply | None]:
        if not poll.unread:
            yield poll.has_news, poll.deadline
        if poll.unread:
            return poll.unread.popleft()
        self.end(poll)
        if poll.error:
            raise poll.error
        return None

    def invoke_all(self, *call: Any) -> Steps[Replies]:
        poll = yield from self.invoke_each(*call)
        replies = []
        try:
            while reply := (yield from self.next_reply(poll)):
                replies.append(reply)
        finally:
            self.end(poll)
        return Replies(
            {reply.name: reply.value for reply in replies if not reply.error},
            {reply.name: reply.error for reply in replies if reply.error},
            poll.missing,
        )

    def update(
        self,
        owned: OwnedState,
        attributes: Mapping[str, Any],
        names: Iterable[str],
        timeout: float | None,
    ) -> Steps[None]:
        """A confirmed change."""
        core = self._core
        poll = self._new_poll(timeout, contexts.NAMED, checked_names("confirm", names))
        # It is made even without room: its caller has waited, so the queue grows but slowly.
        yield (lambda: not core.outbox.full or None), poll.deadline
        core.check_open()
        poll.subject = create_subject(owned.key)
        owned.update(attributes, poll.question.context())
        if core.connected:
            self.open[poll.question.number], poll.accepted = poll, True
            try:
                yield poll.has_ended, poll.deadline
            finally:
                self.end(poll)
        if poll.missing and owned.ended:
            raise owned.error()
        if poll.missing:
            raise NotConfirmed(poll.missing) from poll.error

    def end(self, poll: PendingCall) -> None:
        poll.over = True
        self.open.pop(poll.question.number, None)

    # The answering side.

    def answer(
        self, question: Question, subject: bytes, value: object, failed: bool = False
    ) -> None:
        """Raises TypeError or ValueError for a bad value. It is dropped if the daemon is away."""
        if not self._core.closed:
            reply = contexts.answer_context(question, failed)
            self._core.outbox.add(kinds.REPLY, subject, value, reply)

    def confirmation(self, change: Cursor) -> Callable[[], None] | None:
        question = contexts.read_question(change)
        if question is None or self._core.name not in question.names:
            return None
        return partial(
            self._core.perform, self.answer, question, create_subject(change.key()), None
        )

    # What the daemon says.

    def handle_replies(self, record: Cursor) -> None:
        while record.next():
            _, number, failed = contexts.read_answer(record)
            # A daemon with rules lets a client answer only on the subjects that it may take.
            if (poll := self.open.get(number)) and record.subject() in (poll.subject, b""):
                record.flatten(not (poll.keeps_types or self._core.keeps_types))
                poll.handle_reply(_read_reply(record, failed))

    def handle_tick(self, now: float) -> None:
        """Forget the calls whose replies the application has walked away from."""
        for number in [number for number, poll in self.open.items() if poll.deadline < now]:
            del self.open[number]

    def fail(self, error: type[Exception], text: str) -> None:
        for poll in self.open.values():
            if not poll.has_ended():
                poll.error = error(text)
        self.open.clear()

    def _new_poll(self, timeout: float | None, mode: int, names: Sequence[str] = ()) -> PendingCall:
        core, timeout_s = self._core, checked_timeout(timeout)
        question = Question(core.session, core.new_id(), timeout_s, mode, tuple(names))
        return PendingCall(question, core.clock())

    def _send(
        self, poll: PendingCall, subject: str, method: str, arguments: Sequence[Any]
    ) -> Steps[None]:
        core, batch = self._core, Batch()
        extras = method_context(method) + poll.question.context()
        extras += contexts.seconds_context(kinds.CALLED_AT_CONTEXT, poll.asked_at)
        poll.subject = check_publishable(subject)
        batch.add(kinds.CALL, poll.subject, arguments, extras)
        core.check_open()
        if not (core.has_room() or (yield core.has_room, poll.deadline)):
            if core.connected:
                raise Timeout(f"the bus is backed up, so {method} on {subject} was not sent")
            raise NoDaemon(f"the daemon is away, so {method} on {subject} was not sent")
        core.check_open()
        self.open[poll.question.number] = poll
        core.outbox.add_records(batch.take())


def _read_reply(record: Cursor, failed: bool) -> Reply:
    name = record.publisher.decode(errors="replace")
    try:
        value = record.value()
        if not failed:
            return Reply(name, value)
        raised = RemoteError(str(value["type"]), str(value["message"]))
        if "id" in value:
            raised._declared = (str(value["id"]), value["members"])
        return Reply(name, error=raised)
    except (DecodeError, KeyError, TypeError) as error:
        return Reply(name, error=RemoteError("ValueError", f"its reply is unreadable: {error}"))
