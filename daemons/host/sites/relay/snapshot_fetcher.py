"""A relay asks the hosts of its site for the objects that the far site has come to watch."""

import itertools
from dataclasses import dataclass

from odsbus._protocol import kinds
from odsbus._protocol.messages.snapshots import SnapshotBegin, SnapshotEnd, SnapshotRequestMessage
from odsbus._protocol.subjects import narrowed
from odsbus.daemons.host.hosts.source import Source
from odsbus.daemons.host.sites.interest import MAX_WANTS, OBJECTS
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState


@dataclass(slots=True, eq=False)
class _Ask:
    message: SnapshotRequestMessage
    upto: int
    repeat_at: float = 0.0


@dataclass(slots=True)
class _Progress:
    answered: int = -1  # The wants up to that number.
    ask: _Ask | None = None
    has_begun: bool = False


class SnapshotFetcher:
    def __init__(self, across: CircuitState) -> None:
        self._across = across
        self._local = across.local
        self._numbers = itertools.count(1)
        self._patterns: dict[bytes, int] = {}  # With the number that brought each.
        self._wants = self._last_watching = 0
        self._hosts: dict[Source, _Progress] = {}

    def handle_wants(self, added: list[bytes], removed: list[bytes]) -> None:
        self._wants += 1
        for want in removed:
            if want.startswith(OBJECTS):
                self._patterns.pop(want[1:], None)
        for want in added:
            if want.startswith(OBJECTS):
                self._patterns[want[1:]] = self._last_watching = self._wants

    def handle_change(self, source: Source, is_up: bool) -> None:
        self._hosts.pop(source, None)
        if is_up:
            self._hosts[source] = _Progress()

    def awaits(self, source: Source) -> bool:
        return source in self._hosts and self._hosts[source].ask is not None

    def has_begun(self, source: Source) -> bool:
        return self._hosts[source].has_begun

    def handle_begin(self, source: Source, marker: SnapshotBegin) -> None:
        progress = self._hosts[source]
        if progress.ask and (self._across.id, progress.ask.message.id) in marker.served():
            progress.has_begun = True

    def handle_end(self, source: Source, marker: SnapshotEnd) -> int | None:
        """If it ends the snapshot for this relay, returns the interest number that it covers."""
        ask = self._hosts[source].ask
        if not (
            ask and self.has_begun(source) and (self._across.id, ask.message.id) in marker.served()
        ):
            return None
        self._hosts[source] = _Progress(ask.upto)
        self._local.clock.wake()
        return ask.upto

    def step(self) -> None:
        behind = dict[int, list[Source]]()
        for source, progress in self._hosts.items():
            if progress.ask is None and progress.answered < self._last_watching:
                behind.setdefault(progress.answered, []).append(source)
        for answered, sources in behind.items():
            ask = self._ask_after(answered, sources[0].incarnation if len(sources) == 1 else 0)
            for source in sources:
                self._hosts[source].ask = ask
        for progress in self._hosts.values():
            if (
                progress.ask
                and not progress.has_begun
                and self._local.clock.now >= progress.ask.repeat_at
            ):
                progress.ask.repeat_at = self._local.clock.now + self._local.settings.lease_s / 3
                self._local.stream.add_message(kinds.ASK, progress.ask.message)

    def _ask_after(self, answered: int, incarnation: int) -> _Ask:
        allowed = self._across.exports.keys
        patterns = narrowed([one for one, at in self._patterns.items() if at > answered], allowed)
        listed = [one.decode() for one in (patterns if len(patterns) <= MAX_WANTS else allowed)]
        message = SnapshotRequestMessage(
            next(self._numbers), listed, False, incarnation, 0, self._across.id
        )
        return _Ask(message, self._last_watching)
