"""The inbox of a servant, which turns records into the calls that it is to run."""

from collections.abc import Callable
from typing import Any

from odsbus._client.inbox import DAEMON_LOST
from odsbus._client.listening import Listening, misdirected
from odsbus._client.servants import Invocation
from odsbus._codec import contexts, kinds
from odsbus._codec.records import Cursor
from odsbus._errors import DecodeError
from odsbus._events import Gap
from odsbus._results import Call


class ServantInbox(Listening):
    """Yields `Invocation`s. Each must be finished before the next is taken."""

    running = False

    def has_input(self) -> bool:
        return not self.core.outbox.closed and super().has_input()

    def pop(self) -> Invocation | None:
        if self.core.outbox.closed:  # A method that used the bus would only fail.
            return None
        while type(event := super().pop()) is Gap:
            if event.reason != DAEMON_LOST:
                self.core.warnings.append(f"the servant of {self.spec['pattern']}: {event.reason}")
        self.running |= event is not None
        return event  # type: ignore[no-any-return]

    def read_plain(self, record: Cursor, sent_at: float) -> object:
        if record.kind == kinds.GAP:
            return Gap(str(record.value()))
        question = contexts.read_question(record) if record.kind == kinds.CALL else None
        if question and self.core.clock() - sent_at > question.timeout_s + self.core.lease_s:
            return None  # Its caller gave up long ago, and may have done something else since.
        replies = question and self.spec["reply"] == "always" and question.wants(self.core.name)
        return self._invocation(record, question if replies else None, None, False)

    def read_certified(self, record: Cursor, ack: Callable[[], None], redelivered: bool) -> Any:
        if record.kind != kinds.ONEWAY:
            self.core.warnings.append(misdirected(self.listener, "message", record))
            return None
        return self._invocation(record, None, ack, redelivered)

    def _invocation(
        self,
        record: Cursor,
        question: contexts.Question | None,
        ack: Callable[[], None] | None,
        redelivered: bool,
    ) -> Invocation:
        arguments = record.value()
        if type(arguments) is not list:
            raise DecodeError("a call's arguments are not a list")
        call = Call(
            record.subject_text(),
            contexts.read_text(record, kinds.METHOD_CONTEXT) or "",
            record.publisher.decode(errors="replace"),
            contexts.read_text(record, kinds.ID_CONTEXT),
            redelivered,
        )
        return Invocation(self, call, arguments, question, ack)
