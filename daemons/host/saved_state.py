"""What the daemon saves across restarts, and the queue of writes that keeps it up to date."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from odsbus._protocol.messages.base import Int, WireMessage
from odsbus._protocol.messages.hosts import ForgottenGeneration, ListedFacts
from odsbus.daemons.host.subsystem_callbacks import Action

# An era is the upper half of an epoch. Each incarnation starts a new one, so its claims beat those
# of the incarnation before.
ERA_BITS = 32

Write = tuple[Any, ...]  # The name of a statement in io/state_file.py, and its arguments.


@dataclass(slots=True)
class SavedState:
    """The contents of the state file at the daemon's start."""

    host: int
    era: int = 0
    starts: int = 0
    roster: dict[int, tuple[str, float]] = field(default_factory=dict)  # Name, seconds silent.
    registrations: dict[str, dict[str, None]] = field(default_factory=dict)  # Specs, as JSON.
    users: dict[str, int] = field(default_factory=dict)  # The uid that has saved under each name.
    facts: dict[int, str] = field(default_factory=dict)  # About hosts, as JSON.
    revocation_lists: list[bytes] = field(default_factory=list)  # In DER.


class SavedHost(ListedFacts):
    """An expected host in `SavedState.facts`."""

    generation: Int
    is_voter: bool
    has_objects: bool


class SavedForgottenHost(WireMessage):
    """A forgotten host in `SavedState.facts`."""

    generation: ForgottenGeneration
    cause: str


class WriteQueue:
    """The writes that are due. The service does them in order, and calls `handle_written`."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self._queued = self._written = 0
        self._waiting: deque[tuple[int, Action]] = deque()

    def write(self, *write: Any) -> None:
        self.writes.append(write)
        self._queued += 1

    def then(self, action: Action) -> None:
        if self._written == self._queued:
            action()
        else:
            self._waiting.append((self._queued, action))

    def handle_written(self, count: int) -> None:
        self._written += count
        while self._waiting and self._waiting[0][0] <= self._written:
            self._waiting.popleft()[1]()
