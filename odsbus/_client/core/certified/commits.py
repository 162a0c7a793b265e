"""The publisher's side of certified delivery: commits to the ledger, and queries about it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from odsbus._client.core.calls.caller import method_context
from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.daemon_requests import PendingRequests
from odsbus._client.core.outbox import headers_context
from odsbus._client.core.pending_result import Pending, Steps
from odsbus._errors import NoDaemon, Timeout
from odsbus._protocol import frames, kinds
from odsbus._protocol.channel_specs import checked_names, checked_timeout, positive
from odsbus._protocol.record_contexts import (
    MAX_ID_BYTES,
    seconds_context,
    text_context,
    ticket_context,
)
from odsbus._protocol.records import Batch, context
from odsbus._protocol.subjects import check_pattern, check_publishable
from odsbus._results import Listener

MAX_TRANSACTION_BYTES = frames.MAX_FRAME_BYTES - 512 * 1024
MAX_TRANSACTION_MESSAGES = 100_000


class CommitBatch:
    """Certified messages and calls, encoded, that are stored all or none."""

    def __init__(self, is_open: bool = True) -> None:
        self.is_open = is_open
        self._overflowed = False
        self._batch = Batch()

    def publish(
        self,
        subject: str,
        value: Any,
        headers: object,
        id: str | None,
        expires: float | None,
        require_listener: bool = True,
        once: bytes = b"",
    ) -> "CommitBatch":
        contexts = headers_context(headers) + _options(id, expires, require_listener)
        if once:
            contexts += context(kinds.ONCE_CONTEXT, once)
        return self._add(kinds.MESSAGE, subject, value, contexts)

    def invoke(
        self,
        subject: str,
        method: str,
        arguments: Sequence[Any],
        id: str | None,
        expires: float | None,
        require_listener: bool = True,
    ) -> "CommitBatch":
        contexts = method_context(method) + _options(id, expires, require_listener)
        return self._add(kinds.ONEWAY, subject, arguments, contexts)

    def take(self) -> bytes:
        if self._overflowed:
            raise _too_large()
        return self._batch.take()

    def _add(self, kind: int, subject: str, value: object, contexts: bytes) -> "CommitBatch":
        if not self.is_open:
            raise RuntimeError("a transaction takes messages only inside its with block")
        batch = self._batch
        batch.add(kind, check_publishable(subject), value, contexts)
        if batch.size > MAX_TRANSACTION_BYTES or batch.count > MAX_TRANSACTION_MESSAGES:
            self._overflowed = True
            batch.take()
            raise _too_large()
        return self


def _options(id: str | None, expires: float | None, require_listener: bool) -> bytes:
    contexts = b"" if id is None else text_context(kinds.ID_CONTEXT, "id", id, MAX_ID_BYTES)
    if seconds := positive("expires", expires):
        contexts += seconds_context(kinds.EXPIRY_CONTEXT, seconds)
    return contexts if require_listener else contexts + context(kinds.DROPPABLE_CONTEXT, b"")


def _too_large() -> ValueError:
    return ValueError(
        f"a transaction may hold {MAX_TRANSACTION_MESSAGES} messages and 16 MB; none is sent"
    )


def refuse_certified_options(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}= is for certified delivery: add certified=True")


class Commits:
    """Sends commits and waits until the ledger has stored them.

    An unanswered commit is sent again to a restarted daemon, whose ledger detects a repeat by its
    number.
    """

    def __init__(self, connection: DaemonConnection, requests: PendingRequests) -> None:
        self._requests = requests
        self.open: dict[int, tuple[bytes, Pending]] = {}
        self.last_at = -math.inf
        self._connection = connection

    def commit(self, batch: CommitBatch, timeout: float | None) -> Steps[None]:
        connection, records = self._connection, batch.take()
        deadline = connection.clock() + checked_timeout(timeout)
        if not records:
            return
        connection.check_open()
        if not (connection.has_room() or (yield connection.has_room, deadline)):
            why = "the bus is backed up" if connection.connected else "the daemon is away"
            raise Timeout(f"{why}, so nothing was stored within {timeout} s")
        connection.check_open()
        number, pending, wrapper = connection.new_id(), Pending(), Batch()
        oldest = next(iter(self.open), number)
        wrapper.wrap(kinds.COMMIT, records, ticket_context(number, oldest))
        self.open[number] = (wrapper.take(), pending)
        try:
            connection.outbox.add_records(self.open[number][0])
            if not (yield pending.ready, deadline):
                raise Timeout(f"the ledger did not answer within {timeout} s, but may have it")
        finally:
            del self.open[number]
            self.last_at = connection.clock()
        pending.result()

    def handle_welcome(self) -> None:
        for records, pending in self.open.values():
            if not pending.done:
                self._connection.outbox.add_records(records)

    def certify(self, pattern: str, listeners: Iterable[str], timeout: float | None) -> Steps[None]:
        names, pattern = checked_names("listeners", listeners), check_pattern(pattern).decode()
        yield from self._ask_until_answered("certify", timeout, pattern=pattern, listeners=names)

    def listeners(self, timeout: float | None) -> Steps[list[Listener]]:
        ledger = yield from self._ask_until_answered("ledger", timeout)
        fields = ("name", "patterns", "connected", "backlog")
        return [Listener(*(one[name] for name in fields)) for one in ledger["listeners"]]

    def drain(self, timeout: float | None) -> Steps[int]:
        dropped: int = yield from self._ask_until_answered(
            "drain", timeout, "not every listener acknowledged"
        )
        if dropped:  # Reset the daemon's count only now, so that a timed-out drain leaves it.
            self._connection.send_control("counted", id=self._connection.new_id(), count=dropped)
        return dropped

    def _ask_until_answered(
        self, op: str, timeout: float | None, what: str = "the ledger did not answer", **fields: Any
    ) -> Steps[Any]:
        """Sends the request again after a restart of the daemon, so it must be safe to repeat."""
        connection = self._connection
        deadline = connection.clock() + checked_timeout(timeout)

        def can_send_or_raise() -> object:
            return connection.closed or connection.outbox.denied or connection.connected or None

        while (yield can_send_or_raise, deadline):
            connection.check_open()
            pending = self._requests.send(op, **fields)
            if not (yield from self._requests.await_reply(pending, deadline)):
                break
            if not isinstance(pending.error, NoDaemon):
                return pending.result()
        why = what if connection.connected else "the daemon was away"
        raise Timeout(f"{why} within {timeout} s")
