"""What the daemon remembers across restarts, and the writes that keep the disk up with it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# An epoch's upper half. Each run starts a new one, so its creations beat those of the run before.
ERA_BITS = 32

Write = tuple[Any, ...]  # The name of a statement in store.py, and its arguments.


@dataclass(slots=True)
class SavedState:
    host: int
    era: int = 0
    starts: int = 0
    roster: dict[int, tuple[str, float]] = field(default_factory=dict)  # Name, seconds silent.
    registrations: dict[str, dict[str, None]] = field(default_factory=dict)  # Specs, as JSON.
    facts: dict[int, str] = field(default_factory=dict)  # About hosts, as JSON.


class WriteQueue:
    """The writes that are due. Whoever does them calls `handle_written`, in order."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self._queued = self._written = 0
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()

    def write(self, *write: Any) -> None:
        self.writes.append(write)
        self._queued += 1

    def then(self, action: Callable[[], None]) -> None:
        if self._written == self._queued:
            action()
        else:
            self._waiting.append((self._queued, action))

    def handle_written(self, count: int) -> None:
        self._written += count
        while self._waiting and self._waiting[0][0] <= self._written:
            self._waiting.popleft()[1]()
