"""The core's way to the ledger: tasks go to its thread in order, and results come back so."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from odsbus._protocol.messages.directory import ListenerRecord
from odsbus.daemons.host.advisories import Advisories
from odsbus.transports.certified.ledger import Failure, Ledger, Task
from odsbus.transports.certified.listener_records import Acks

_TROUBLES = {"full": "ledger.full", "damaged": "ledger.damaged", "failed": "ledger.failed"}


@dataclass(slots=True)
class LedgerSummary:
    """What the core must know of the ledger at its start."""

    id: int = 0
    enrolments: list[ListenerRecord] = field(default_factory=list)
    acks: Acks = field(default_factory=dict)
    lost_commits: int = 0
    is_blank: bool = True
    problem: str | None = None  # Why there is none.

    @classmethod
    def of(cls, ledger: Ledger) -> "LedgerSummary":
        accounts = ledger.accounts
        enrolments = [one.enrolment for one in accounts.by_name.values() if one.enrolment]
        return cls(ledger.id, enrolments, dict(accounts.acks), ledger.lost_commits, ledger.is_blank)


class LedgerQueue:
    """Whoever runs `tasks` takes them away, and calls `handle_results` once they are on disk."""

    def __init__(self, opened: LedgerSummary, advisories: Advisories) -> None:
        self.ledger_id = opened.id
        self.tasks: list[Task] = []
        self.in_use = not opened.is_blank
        self._problem = opened.problem
        self._advisories = advisories
        self._waiting: deque[Callable[[Any], None] | None] = deque()
        if opened.problem:
            advisories.begin("ledger unusable", "ledger.failed", opened.problem)

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def submit(self, task: Task, done: Callable[[Any], None] | None = None) -> None:
        """`done` gets the result, or a `Failure`."""
        if not self._problem:
            self.in_use = True
            self.tasks.append(task)
            self._waiting.append(done)
        elif done:
            done(Failure(self._problem))

    def handle_results(self, results: list[Any]) -> None:
        for result in results:
            if isinstance(result, Failure) and (topic := _TROUBLES.get(result.cause)):
                self._advisories.begin(topic, topic, result.text)
            if done := self._waiting.popleft():
                done(result)

    def handle_stored(self) -> None:
        for trouble in ("ledger.full", "ledger.failed"):
            self._advisories.end(trouble, "ledger.recovered", "the ledger takes messages again")
