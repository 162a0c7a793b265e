"""The subscriptions and watches that are saved under clients' names, for `resume()`."""

import json
from collections import Counter

from odsbus._protocol.channel_specs import Spec, is_resumable
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.saved_state import WriteQueue
from odsbus.daemons.host.settings import Settings


class SavedRegistrations:
    """Saves named clients' registrations. They outlast the connection, but not their own closing.

    When a new client opens a registration without resuming, those saved under its name that no
    connection holds are removed.
    """

    def __init__(
        self, saved: dict[str, dict[str, None]], disk: WriteQueue, settings: Settings
    ) -> None:
        self._saved = saved
        self._disk = disk
        self._settings = settings
        self._held: dict[str, Counter[str]] = {}  # By name: how many channels have each spec.
        self._size = sum(_size(text) for specs in saved.values() for text in specs)
        self._inherited: dict[Connection, list[str]] = {}

    def listing(self) -> dict[str, list[Spec]]:
        return {name: [json.loads(text) for text in specs] for name, specs in self._saved.items()}

    def handle_hello(self, connection: Connection) -> None:
        if connection.named:
            self._inherited[connection] = list(self._saved.get(connection.name, ()))

    def handle_closed(self, connection: Connection) -> None:
        self._inherited.pop(connection, None)

    def resumable(self, connection: Connection) -> list[Spec]:
        held = {_text(channel.spec) for channel in connection.channels.values()}
        inherited = self._inherited.get(connection, ())
        return [json.loads(text) for text in inherited if text not in held]

    def resume(self, connection: Connection) -> list[Spec]:
        specs, connection.returning = self.resumable(connection), True
        self._inherited.pop(connection, None)
        return specs

    def hold(self, connection: Connection, spec: Spec) -> None:
        if not (connection.named and is_resumable(spec)):
            return
        name, text = connection.name, _text(spec)
        self._held.setdefault(name, Counter())[text] += 1
        if not connection.returning:
            connection.returning = True
            for old in list(self._saved.get(name, ())):
                self._remove_unheld(name, old)
        if name not in self._saved and len(self._saved) >= self._settings.max_saved_names:
            self.forget(self._oldest_unheld() or next(iter(self._saved)))
        specs = self._saved.get(name, {})
        if text not in specs and len(specs) < self._settings.max_registrations and self._fit(text):
            self._saved.setdefault(name, specs)[text] = None
            self._size += _size(text)
            self._disk.write("save", name, text)

    def release(self, connection: Connection, spec: Spec) -> None:
        if connection.named and is_resumable(spec):
            held, text = self._held[connection.name], _text(spec)
            held[text] -= 1
            if not held[text]:
                del held[text]
            if not held:
                del self._held[connection.name]

    def remove(self, connection: Connection, spec: Spec) -> None:
        if connection.named:
            self._remove_unheld(connection.name, _text(spec))

    def forget(self, name: str) -> bool:
        self._disk.write("forget", name)
        self._size -= sum(map(_size, self._saved.get(name, ())))
        return self._saved.pop(name, None) is not None

    def _remove_unheld(self, name: str, text: str) -> None:
        specs = self._saved.get(name, {})
        if text in specs and text not in self._held.get(name, ()):
            del specs[text]
            self._size -= _size(text)
            self._disk.write("unsave", name, text)
            if not specs:
                del self._saved[name]

    def _fit(self, text: str) -> bool:
        while self._size + _size(text) > self._settings.saved_bytes:
            if (oldest := self._oldest_unheld()) is None:
                return False
            self.forget(oldest)
        return True

    def _oldest_unheld(self) -> str | None:
        return next((name for name in self._saved if name not in self._held), None)


def _size(text: str) -> int:
    return len(text) + 128


def _text(spec: Spec) -> str:
    return json.dumps(spec, sort_keys=True)
