"""The subscriptions and watches that are saved under clients' names, for `resume()`."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from odsbus._protocol.channel_specs import Spec, is_resumable
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.saved_state import SavedState, WriteQueue
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.subsystem_callbacks import Callbacks

_UNKNOWN_USER = -1  # The first release did not save the user.


@dataclass(slots=True, eq=False)
class _Share:
    """What one user has saved."""

    names: dict[str, None] = field(default_factory=dict)  # The oldest first.
    size: int = 0


class SavedRegistrations:
    """Saves named clients' registrations. They outlast the connection, but not their own closing.

    When a new client opens a registration without resuming, those saved under its name that no
    connection holds are removed. At a limit, the user who has the most loses a name. So a user who
    saves without end pushes out only their own.
    """

    def __init__(self, state: SavedState, disk: WriteQueue, settings: Settings) -> None:
        self.pushed_out = Callbacks[Connection, str]()  # That client has cost this name its place.
        self.refused = Callbacks[Connection, str]()  # Its registration is open, but not saved.
        self._saved = state.registrations
        self._disk = disk
        self._settings = settings
        self._held: dict[str, Counter[str]] = {}  # By name: how many channels have each spec.
        self._inherited: dict[Connection, list[str]] = {}
        self._users: dict[str, int] = {}  # By name: who has last registered under it.
        self._shares: dict[int, _Share] = {}  # By user.
        self._size = 0
        for name in self._saved:
            self._charge(name, state.users.get(name, _UNKNOWN_USER))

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
        uid = connection.user.uid
        if name not in self._saved and len(self._saved) >= self._settings.max_saved_names:
            share = self._largest_share(uid, 1, lambda one: len(one.names))
            self._push_out(connection, self._oldest_unheld(share) or next(iter(share.names)))
        self._give(name, uid)
        specs, most = self._saved.get(name, {}), self._settings.max_registrations
        if text in specs:
            return
        if len(specs) >= most or not self._fit(connection, text):
            limit = "max_registrations" if len(specs) >= most else "saved_bytes"
            self.refused.emit(connection, f"a registration is not saved for resume() ({limit})")
        else:
            self._saved.setdefault(name, specs)
            self._give(name, uid)
            specs[text] = None
            self._resize(name, _size(text))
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
        if is_saved := name in self._saved:
            self._drop(name)
        return is_saved

    def _remove_unheld(self, name: str, text: str) -> None:
        specs = self._saved.get(name, {})
        if text in specs and text not in self._held.get(name, ()):
            del specs[text]
            self._resize(name, -_size(text))
            self._disk.write("unsave", name, text)
            if not specs:
                self._drop(name)

    def _push_out(self, connection: Connection, name: str) -> None:
        self.forget(name)
        self.pushed_out.emit(connection, name)

    def _fit(self, connection: Connection, text: str) -> bool:
        uid = connection.user.uid
        while self._size + _size(text) > self._settings.saved_bytes:
            if uid not in self._shares and all(
                one.size <= _size(text) for one in self._shares.values()
            ):
                return False
            share = self._largest_share(uid, _size(text), lambda one: one.size)
            oldest = self._oldest_unheld(share)
            if oldest is None and share is self._shares.get(uid):
                return False
            self._push_out(connection, oldest or next(iter(share.names)))
        return True

    def _largest_share(self, uid: int, wanted: int, measure: Callable[[_Share], int]) -> _Share:
        """Counts what `uid` wants as theirs. Of equal shares, it is theirs."""
        own = self._shares.get(uid)
        return max(
            self._shares.values(),
            key=lambda one: (measure(one) + wanted * (one is own), one is own),
        )

    def _oldest_unheld(self, share: _Share) -> str | None:
        return next((name for name in share.names if name not in self._held), None)

    # Each saved name is in the share of one user.

    def _give(self, name: str, uid: int) -> None:
        if name in self._saved and self._users.get(name) != uid:
            if name in self._users:
                self._discharge(name)
            self._charge(name, uid)
            self._disk.write("saved_user", name, uid)

    def _drop(self, name: str) -> None:
        self._discharge(name)
        del self._saved[name]
        self._disk.write("forget_user", name)

    def _charge(self, name: str, uid: int) -> None:
        self._users[name] = uid
        self._shares.setdefault(uid, _Share()).names[name] = None
        self._resize(name, sum(map(_size, self._saved[name])))

    def _discharge(self, name: str) -> None:
        self._resize(name, -sum(map(_size, self._saved[name])))
        uid = self._users.pop(name)
        del self._shares[uid].names[name]
        if not self._shares[uid].names:
            del self._shares[uid]

    def _resize(self, name: str, change: int) -> None:
        self._shares[self._users[name]].size += change
        self._size += change


def _size(text: str) -> int:
    return len(text) + 128


def _text(spec: Spec) -> str:
    return json.dumps(spec, sort_keys=True)
