"""The core's queue to the ledger's thread. Tasks run in order, and results come back in order."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from odsbus._protocol.messages.directory import ListenerRecord
from odsbus.daemons.host.advisories import Advisories
from odsbus.transports.certified.ledger import Failure, Ledger, Task
from odsbus.transports.certified.listener_wire_form import Acks

_TOPICS_BY_CAUSE = {"full": "ledger.full", "damaged": "ledger.damaged", "failed": "ledger.failed"}


@dataclass(slots=True)
class LedgerSummary:
    """What the core must know of the ledger at its start."""

    id: int = 0
    listener_records: list[ListenerRecord] = field(default_factory=list)
    acks: Acks = field(default_factory=dict)
    lost_commits: int = 0
    is_blank: bool = True
    problem: str | None = None  # Why the ledger could not be opened.

    @classmethod
    def of(cls, ledger: Ledger) -> "LedgerSummary":
        accounts = ledger.accounts
        records = [one.listener_record for one in accounts.by_name.values() if one.listener_record]
        return cls(ledger.id, records, dict(accounts.acks), ledger.lost_commits, ledger.is_blank)


class LedgerQueue:
    """Holds tasks and their callbacks. The event loop takes `tasks` away, and calls
    `handle_results` once they are on disk."""

    def __init__(self, summary: LedgerSummary, advisories: Advisories) -> None:
        self.ledger_id = summary.id
        self.tasks: list[Task] = []
        self.in_use = not summary.is_blank
        self.at_start = summary
        self._advisories = advisories
        self._waiting: deque[Callable[[Any], None] | None] = deque()
        if summary.problem:
            advisories.begin("ledger unusable", "ledger.failed", summary.problem)

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def submit(self, task: Task, done: Callable[[Any], None] | None = None) -> None:
        """`done` gets the result, or a `Failure`."""
        if not self.at_start.problem:
            self.in_use = True
            self.tasks.append(task)
            self._waiting.append(done)
        elif done:
            done(Failure(self.at_start.problem))

    def handle_results(self, results: list[Any]) -> None:
        for result in results:
            if isinstance(result, Failure) and (topic := _TOPICS_BY_CAUSE.get(result.cause)):
                self._advisories.begin(topic, topic, result.text)
            if done := self._waiting.popleft():
                done(result)

    def handle_stored(self) -> None:
        for condition in ("ledger.full", "ledger.failed"):
            self._advisories.end(condition, "ledger.recovered", "the ledger takes messages again")
