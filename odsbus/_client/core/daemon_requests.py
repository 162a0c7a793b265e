"""The requests and flushes that wait for a reply from the daemon."""

import math
from collections.abc import Container
from typing import Any

from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.pending_result import Pending, Steps
from odsbus._errors import NoDaemon, Refused, Timeout
from odsbus._protocol import kinds


class PendingRequests:
    """Matches the daemon's replies to requests and flushes, by number.

    A request fails when the daemon is lost. A flush is sent again to the next daemon, unless it
    has to report that messages may have been lost.
    """

    def __init__(self, connection: DaemonConnection) -> None:
        self.flushes: dict[int, tuple[Pending, bytes]] = {}  # Each with its record's subject.
        self.has_unreported_loss = False  # For the next flush to raise.
        self._connection = connection
        self._requests: dict[int, Pending] = {}
        self._unreported_drop: Refused | None = None  # Likewise.

    def send(self, op: str, **fields: object) -> Pending:
        if not self._connection.connected:
            raise NoDaemon("the daemon is away")
        pending, number = Pending(), self._connection.new_id()
        self._requests[number] = pending
        self._connection.send_control(op, id=number, **fields)
        return pending

    def ask(self, op: str, timeout: float | None, **fields: object) -> Steps[Any]:
        """Send a request, and return the value of its reply."""
        self._connection.check_open()
        deadline = math.inf if timeout is None else self._connection.clock() + timeout
        pending = self.send(op, **fields)
        if not (yield from self.await_reply(pending, deadline)):
            raise Timeout(f"the daemon was silent within {timeout} s")
        return pending.result()

    def expect(self, number: int, pending: Pending) -> None:
        """Wait for the reply to a control frame that the caller sends itself."""
        self._requests[number] = pending

    def flush(self, taken_only: bool = False) -> Pending:
        """With `taken_only`, wait only for this host's daemon, and not for the other hosts."""
        pending, number = Pending(), self._connection.new_id()
        subject = kinds.TAKEN_ONLY if taken_only else b""
        self.flushes[number] = (pending, subject)
        self._connection.outbox.add(kinds.FLUSH, subject, number)
        if self.has_unreported_loss:
            self.report_loss()
        if self._unreported_drop and self.fail_flushes(self._unreported_drop):
            self._unreported_drop = None
        return pending

    def await_reply(self, pending: Pending, deadline: float) -> Steps[bool]:
        """Whether a request or a flush was answered in time. If it was not, it is forgotten."""
        try:
            return bool((yield pending.ready, deadline))
        finally:
            if not pending.done:
                self._requests = {n: one for n, one in self._requests.items() if one is not pending}
                self.flushes = {n: one for n, one in self.flushes.items() if one[0] is not pending}

    def take(self, number: int) -> Pending | None:
        """Remove and return the request or flush that a reply answers."""
        if number in self.flushes:
            return self.flushes.pop(number)[0]
        return self._requests.pop(number, None)

    def report_loss(self) -> None:
        """Fail the waiting flushes, or else the next one, since messages may have been lost."""
        text = "the daemon was lost with messages in flight: they may not have arrived"
        self.has_unreported_loss = not self.fail_flushes(NoDaemon(text))

    def report_drop(self, problem: str) -> None:
        """The call that sent the dropped records has returned, so a flush raises in its place."""
        self._connection.warnings.append(
            f"the daemon dropped what was sent before its rules changed: {problem}"
        )
        self._unreported_drop = None if self.fail_flushes(Refused(problem)) else Refused(problem)

    def fail_flushes(self, error: Exception) -> bool:
        """Fail those that wait for the other hosts. Returns whether there were any."""
        failing = [number for number, (_, subject) in self.flushes.items() if not subject]
        for number in failing:
            self.flushes.pop(number)[0].finish(error=error)
        return bool(failing)

    def waiting(self) -> list[Pending]:
        return [*self._requests.values(), *(pending for pending, _ in self.flushes.values())]

    def handle_welcome(self) -> None:
        for number, (_, subject) in self.flushes.items():
            self._connection.outbox.add(kinds.FLUSH, subject, number)

    def handle_lost(self, channels: Container[int]) -> None:
        """A request that opens a channel succeeds, since the channel is opened again later."""
        for number, pending in self._requests.items():
            lost = NoDaemon("the daemon was lost before it answered")
            pending.finish(error=None if number in channels else lost)
        self._requests.clear()
