"""The client's side of certified delivery: what waits for the ledger, and acknowledgements."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from odsbus._client.core.calls.caller import method_context
from odsbus._client.core.outbox import headers_context
from odsbus._client.core.pending import Pending, Steps
from odsbus._errors import NoDaemon, Timeout
from odsbus._protocol import contexts, frames, kinds
from odsbus._protocol.records import Batch, context
from odsbus._protocol.specs import checked_names, checked_timeout, positive
from odsbus._protocol.subjects import check_pattern, check_publishable
from odsbus._results import Listener

if TYPE_CHECKING:
    from odsbus._client.core.client import ClientCore

MAX_TRANSACTION_BYTES = frames.MAX_FRAME_BYTES - 512 * 1024
MAX_TRANSACTION_MESSAGES = 100_000
_RANGES_PER_REQUEST = 10_000


class CommitBatch:
    """Certified messages and calls, encoded, that are stored all or none."""

    def __init__(self, is_open: bool = True) -> None:
        self.is_open = is_open
        self._is_spoilt = False
        self._batch = Batch()

    def publish(
        self,
        subject: str,
        value: Any,
        headers: object,
        id: str | None,
        expires: float | None,
        require_listener: bool = True,
    ) -> "CommitBatch":
        extras = b"" if headers is None else headers_context(headers)
        return self._add(kinds.MESSAGE, subject, value, extras, id, expires, require_listener)

    def invoke(
        self,
        subject: str,
        method: str,
        arguments: Sequence[Any],
        id: str | None,
        expires: float | None,
        require_listener: bool = True,
    ) -> "CommitBatch":
        extras = method_context(method)
        return self._add(kinds.ONEWAY, subject, arguments, extras, id, expires, require_listener)

    def take(self) -> bytes:
        if self._is_spoilt:
            raise _too_large()
        return self._batch.take()

    def _add(
        self,
        kind: int,
        subject: str,
        value: object,
        extras: bytes,
        id: str | None,
        expires: float | None,
        require_listener: bool,
    ) -> "CommitBatch":
        if not self.is_open:
            raise RuntimeError("a transaction takes messages only inside its with block")
        if id is not None:
            extras += contexts.text_context(kinds.ID_CONTEXT, "id", id, contexts.MAX_ID_BYTES)
        if expires is not None and (seconds := positive("expires", expires)):
            extras += contexts.seconds_context(kinds.EXPIRY_CONTEXT, seconds)
        if not require_listener:
            extras += context(kinds.DROPPABLE_CONTEXT, b"")
        batch = self._batch
        batch.add(kind, check_publishable(subject), value, extras)
        if batch.size > MAX_TRANSACTION_BYTES or batch.count > MAX_TRANSACTION_MESSAGES:
            self._is_spoilt = True
            batch.take()
            raise _too_large()
        return self


def _too_large() -> ValueError:
    return ValueError(
        f"a transaction may hold {MAX_TRANSACTION_MESSAGES} messages and 16 MB; none is sent"
    )


def refuse_certified_options(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}= is for certified delivery: add certified=True")


class Commits:
    """A commit is sent again to a restarted daemon, whose ledger knows it by its number."""

    def __init__(self, core: "ClientCore") -> None:
        self.open: dict[int, tuple[bytes, Pending]] = {}
        self.last_at = -float("inf")
        self._core = core

    def commit(self, parcel: CommitBatch, timeout: float | None) -> Steps[None]:
        core, records = self._core, parcel.take()
        deadline = core.clock() + checked_timeout(timeout)
        if not records:
            return
        core.check_open()
        if not (core.has_room() or (yield core.has_room, deadline)):
            why = "the bus is backed up" if core.connected else "the daemon is away"
            raise Timeout(f"{why}, so nothing was stored within {timeout} s")
        core.check_open()
        number, pending, batch = core.new_id(), Pending(), Batch()
        oldest = next(iter(self.open), number)
        batch.wrap(kinds.COMMIT, records, contexts.ticket_context(number, oldest))
        self.open[number] = (batch.take(), pending)
        try:
            core.outbox.add_records(self.open[number][0])
            if not (yield pending.ready, deadline):
                raise Timeout(f"the ledger did not answer within {timeout} s, but may have it")
        finally:
            del self.open[number]
            self.last_at = core.clock()
        pending.result()

    def handle_welcome(self) -> None:
        for records, pending in self.open.values():
            if not pending.done:
                self._core.outbox.add_records(records)

    def certify(self, pattern: str, listeners: Iterable[str], timeout: float | None) -> Steps[None]:
        names, pattern = checked_names("listeners", listeners), check_pattern(pattern).decode()
        yield from self._ask("certify", timeout, pattern=pattern, listeners=names)

    def listeners(self, timeout: float | None) -> Steps[list[Listener]]:
        ledger = yield from self._ask("ledger", timeout)
        fields = ("name", "patterns", "connected", "backlog")
        return [Listener(*(one[name] for name in fields)) for one in ledger["listeners"]]

    def drain(self, timeout: float | None) -> Steps[int]:
        dropped: int = yield from self._ask("drain", timeout, "not every listener acknowledged")
        if dropped:  # Only now is the count used up: a drain that timed out takes none.
            counted = frames.control("counted", id=self._core.new_id(), count=dropped)
            self._core.controls.append(counted)
        return dropped

    def _ask(
        self, op: str, timeout: float | None, what: str = "the ledger did not answer", **fields: Any
    ) -> Steps[Any]:
        """For requests that do no harm when repeated: they outlast a restart of the daemon."""
        core = self._core
        deadline = core.clock() + checked_timeout(timeout)
        while (
            yield (lambda: core.closed or core.outbox.denied or core.connected or None), deadline
        ):
            core.check_open()
            pending = core.request(op, **fields)
            try:
                if not (yield pending.ready, deadline):
                    break
            finally:
                core.abandon(pending)
            if not isinstance(pending.error, NoDaemon):
                return pending.result()
        raise Timeout(f"{what if core.connected else 'the daemon was away'} within {timeout} s")


class PendingAcks:
    """Ranges of sequence numbers. One request is out at a time, and later ones gather behind it."""

    def __init__(self, core: "ClientCore") -> None:
        self.given = self.settled = 0
        self.request = 0
        self._core = core
        self._gathered: list[list[Any]] = []  # Listener, ledger, after, up to, and `given` then.
        self._sent: list[list[Any]] = []

    def add(self, listener: str, ledger: int, after: int, upto: int) -> None:
        self.given += 1
        last = self._gathered[-1] if self._gathered else None
        if last and last[3] == after and last[1] == ledger and last[0] == listener:
            last[3:] = upto, self.given
        else:
            self._gathered.append([listener, ledger, after, upto, self.given])
            self.send()

    def send(self) -> None:
        if self._gathered and not self._sent and self._core.connected:
            self._sent = self._gathered[:_RANGES_PER_REQUEST]
            del self._gathered[:_RANGES_PER_REQUEST]
            self.request = self._core.new_id()
            ranges = [one[:4] for one in self._sent]
            self._core.controls.append(frames.control("ack", id=self.request, ranges=ranges))

    def handle_settled(self) -> None:
        self.settled, self._sent, self.request = self._sent[-1][4], [], 0
        self.send()

    def handle_lost(self) -> None:
        self._gathered[:0], self._sent, self.request = self._sent, [], 0
