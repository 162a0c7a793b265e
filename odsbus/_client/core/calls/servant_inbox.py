"""The inbox of a servant, which turns records into the calls that it is to run."""

import math
from collections.abc import Callable
from typing import Any

from odsbus._client.core.calls.declared_errors import read_declared
from odsbus._client.core.calls.invocation import Invocation, WaitingCaller
from odsbus._client.core.certified.acks import PendingAcks
from odsbus._client.core.certified.durable_inbox import CertifiedInbox, misdirected
from odsbus._client.core.channels import ClientChannels
from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.lease import ClientLease
from odsbus._errors import DecodeError
from odsbus._events import Gap
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.channel_specs import Spec
from odsbus._protocol.records import Cursor
from odsbus._results import Call, attach_caller


class ServantInbox(CertifiedInbox):
    """Yields `Invocation`s, and a `Gap` where one-way calls may have been missed.

    Each invocation must be finished before the next is taken.
    """

    def __init__(
        self,
        connection: DaemonConnection,
        spec: Spec,
        lease: ClientLease,
        channels: ClientChannels,
        acks: PendingAcks,
        is_active_in: Callable[[str], bool],
    ) -> None:
        super().__init__(connection, spec, lease, channels, acks)
        self._is_active_in = is_active_in
        self._is_running = False
        self._follows_gap = False  # Of several gaps in a row, only the first is handed out.

    def is_running_call(self) -> bool:
        return self._is_running

    def has_input(self) -> bool:
        return not self._connection.outbox.closed and super().has_input()

    def pop(self) -> Invocation | Gap | None:
        if self._connection.outbox.closed:  # A method that used the bus would only fail.
            return None
        event: Invocation | Gap | None = super().pop()
        while type(event) is Gap and self._follows_gap:
            event = super().pop()
        self._follows_gap = type(event) is Gap and super().has_input()
        self._is_running |= type(event) is Invocation
        return event

    def read_plain(self, record: Cursor) -> object:
        if record.kind == kinds.GAP:
            return Gap(str(record.value()))
        request = record_contexts.read_request(record) if record.kind == kinds.CALL else None
        deadline = record_contexts.read_seconds(record, kinds.DEADLINE_CONTEXT)
        if deadline is not None and self._lease.has_passed(deadline):
            return None if request else Gap("a one-way call expired while this servant was busy")
        if request and request[:2] in self._connection.cancelled_calls:
            return None
        group = self.spec.get("while_active")
        if group and not self._is_active_in(group):
            return None if request else Gap("a one-way call came as this member stood down")
        replies = (
            request and self.spec["reply"] == "always" and request.expects(self._connection.name)
        )
        invocation = self._invocation(record, request if replies else None, None, False)
        if request:
            ends_at = math.inf if deadline is None else deadline + self._connection.clock_offset
            attach_caller(invocation.call, WaitingCaller(self._connection, request, ends_at))
        return invocation

    def read_certified(self, record: Cursor, ack: Callable[[], None], redelivered: bool) -> Any:
        if record.kind != kinds.ONEWAY:
            self._connection.warnings.append(misdirected(self.listener, "message", record))
            return None
        return self._invocation(record, None, ack, redelivered)

    def _invocation(
        self,
        record: Cursor,
        request: record_contexts.RequestHeader | None,
        ack: Callable[[], None] | None,
        redelivered: bool,
    ) -> Invocation:
        arguments = record.value()
        if type(arguments) is not list:
            raise DecodeError("a call's arguments are not a list")
        call = Call(
            record.subject_text(),
            record_contexts.read_text(record, kinds.METHOD_CONTEXT) or "",
            record.publisher.decode(errors="replace"),
            record_contexts.read_text(record, kinds.ID_CONTEXT),
            redelivered,
        )
        finished, declared = self._handle_finished, read_declared(record)
        names = (record_contexts.read_text(record, kinds.PARAMETERS_CONTEXT) or "").split()
        connection = self._connection
        return Invocation(connection, call, arguments, request, ack, finished, declared, names)

    def _handle_finished(self) -> None:
        self._is_running = False
        self._channels.handle_call_finished(self)
