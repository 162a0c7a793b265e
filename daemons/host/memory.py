"""What the daemon remembers across restarts, and the writes that keep the disk up with it."""

import json
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from odsbus._client.specs import Spec, is_resumable
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.settings import Settings

# An epoch's upper half. Each run starts a new one, so its creations beat those of the run before.
ERA_BITS = 32

Write = tuple[Any, ...]  # The name of a statement in store.py, and its arguments.


@dataclass(slots=True)
class Remembered:
    host: int
    era: int = 0
    starts: int = 0
    roster: dict[int, tuple[str, float]] = field(default_factory=dict)  # Name, seconds silent.
    registrations: dict[str, dict[str, None]] = field(default_factory=dict)  # Specs, as JSON.


class Disk:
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


class SavedRegistrations:
    """Those of named clients. They outlast the connection; closing one removes it.

    A new client that opens registrations without resuming replaces the ones nobody holds.
    """

    def __init__(self, saved: dict[str, dict[str, None]], disk: Disk, settings: Settings) -> None:
        self._saved = saved
        self._disk = disk
        self._settings = settings
        self._holders: Counter[tuple[str, str]] = Counter()
        self._inherited: dict[Connection, list[str]] = {}

    def listing(self) -> dict[str, list[Spec]]:
        return {name: [json.loads(text) for text in specs] for name, specs in self._saved.items()}

    def handle_hello(self, connection: Connection) -> None:
        if connection.named:
            self._inherited[connection] = list(self._saved.get(connection.name, ()))

    def handle_closed(self, connection: Connection) -> None:
        self._inherited.pop(connection, None)

    def resume(self, connection: Connection) -> list[Spec]:
        connection.returning = True
        held = {_text(channel.spec) for channel in connection.channels.values()}
        inherited = self._inherited.pop(connection, ())
        return [json.loads(text) for text in inherited if text not in held]

    def hold(self, connection: Connection, spec: Spec) -> None:
        if not (connection.named and is_resumable(spec)):
            return
        name, text = connection.name, _text(spec)
        self._holders[name, text] += 1
        if not connection.returning:
            connection.returning = True
            for old in list(self._saved.get(name, ())):
                self._remove_unheld(name, old)
        if name not in self._saved and len(self._saved) >= self._settings.max_saved_names:
            self._forget_oldest()
        specs = self._saved.setdefault(name, {})
        if text not in specs and len(specs) < self._settings.max_registrations:
            specs[text] = None
            self._disk.write("save", name, text)

    def release(self, connection: Connection, spec: Spec) -> None:
        if connection.named and is_resumable(spec):
            key = (connection.name, _text(spec))
            self._holders[key] -= 1
            if not self._holders[key]:
                del self._holders[key]

    def remove(self, connection: Connection, spec: Spec) -> None:
        if connection.named:
            self._remove_unheld(connection.name, _text(spec))

    def forget(self, name: str) -> bool:
        self._disk.write("forget", name)
        return self._saved.pop(name, None) is not None

    def _remove_unheld(self, name: str, text: str) -> None:
        specs = self._saved.get(name, {})
        if text in specs and (name, text) not in self._holders:
            del specs[text]
            self._disk.write("unsave", name, text)
            if not specs:
                del self._saved[name]

    def _forget_oldest(self) -> None:
        held = {name for name, _ in self._holders}
        self.forget(
            next((name for name in self._saved if name not in held), next(iter(self._saved)))
        )


def _text(spec: Spec) -> str:
    return json.dumps(spec, sort_keys=True)
