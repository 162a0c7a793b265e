"""The inbox of a servant, which turns records into the calls that it is to run."""

from collections.abc import Callable
from typing import Any

from odsbus._client.core.calls.invocation import Invocation
from odsbus._client.core.certified.durable_inbox import CertifiedInbox, misdirected
from odsbus._errors import DecodeError
from odsbus._events import Gap
from odsbus._protocol import contexts, kinds
from odsbus._protocol.records import Cursor
from odsbus._results import Call


class ServantInbox(CertifiedInbox):
    """Yields `Invocation`s, and a `Gap` where one-way calls may have been missed.

    Each invocation must be finished before the next is taken.
    """

    running = False
    _has_told_gap = False  # Of several in a row, only the first is handed out.

    def has_input(self) -> bool:
        return not self.core.outbox.closed and super().has_input()

    def pop(self) -> Invocation | Gap | None:
        if self.core.outbox.closed:  # A method that used the bus would only fail.
            return None
        event: Invocation | Gap | None = super().pop()
        while type(event) is Gap and self._has_told_gap:
            event = super().pop()
        self._has_told_gap = type(event) is Gap and super().has_input()
        self.running |= type(event) is Invocation
        return event

    def read_plain(self, record: Cursor, sent_at: float) -> object:
        if record.kind == kinds.GAP:
            return Gap(str(record.value()))
        question = contexts.read_question(record) if record.kind == kinds.CALL else None
        deadline = contexts.read_seconds(record, kinds.DEADLINE_CONTEXT)
        if deadline is not None and self.core.has_passed(deadline):
            return None if question else Gap("a one-way call expired while this servant was busy")
        group = self.spec.get("while_active")
        if group and not self.core.ownership.is_active_in(group):
            return None if question else Gap("a one-way call came as this member stood down")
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
