"""Asks the other hosts for snapshots of their objects, and tracks which have answered."""

from collections import Counter
from collections.abc import Iterable

from odsbus.daemons.host.hosts.source import HostState, SnapshotRequest, Source, spacing_s
from odsbus.daemons.host.jobs import slices
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.signals import Signal

_PATTERNS_PER_ASK = 1000


class SnapshotRequests:
    """Asks each host until its answer begins. Numbers only grow."""

    def __init__(self, sources: dict[int, Source], settings: Settings) -> None:
        self.next_number = 1
        self.due_at = float("inf")
        self.paused_until = 0.0
        self._unsent: list[SnapshotRequest] = []
        self._sent_at = -float("inf")
        self._last_resync = 0
        self._sources = sources
        self._settings = settings
        self.made = Signal[SnapshotRequest]()
        self.patterns: Counter[bytes] = Counter()  # Of the open watches.
        self.wanted: dict[bytes, None] = {}

    def want(self, pattern: bytes, now: float) -> int:
        """Ask every host for the objects that match, soon. Returns the number of the ask."""
        if len(self.wanted) >= _PATTERNS_PER_ASK:
            self.flush(now)
        self.wanted[pattern] = None
        return self.next_number

    def flush(self, now: float) -> None:
        if self.wanted:
            patterns, self.wanted = list(self.wanted), {}
            up = [source for source in self._sources.values() if source.state is HostState.UP]
            self._ask(up, patterns, False, 0, now)

    def resync(self, source: Source, after_break: bool, now: float) -> None:
        """Ask one host for everything, in place of what it still owed."""
        self.flush(now)
        source.pending.clear()
        if after_break:
            source.trusted_from = self.next_number
        for index, some in enumerate(list(slices(list(self.patterns), _PATTERNS_PER_ASK)) or [[]]):
            if some or after_break:
                self._last_resync = source.resynced_by = self.next_number
                self._ask([source], list(some), after_break and not index, source.incarnation, now)

    def repeat(self, now: float) -> None:
        for source in self._sources.values():
            for ask in source.pending.values():
                if source.host not in ask.begun and ask.repeat_at <= now:
                    ask.repeat_at = now + self._settings.lease_s / 3
                    self._queue(ask)

    def poll_due(self, now: float) -> list[SnapshotRequest]:
        """The asks to send now, without those that later ones have replaced."""
        owed = {number for source in self._sources.values() for number in source.pending}
        due, self._unsent = [ask for ask in self._unsent if ask.number in owed], []
        self._sent_at, self.due_at = now, float("inf")
        return due

    def are_answered(self, number: int, now: float) -> bool:
        """Whether each host has answered the asks up to `number`, or has had its time for that."""
        number = max(number, self._last_resync)
        for source in self._sources.values():
            if source.state is HostState.EXPECTED:
                return False
            owed = next(iter(source.pending.values()), None)
            if not (source.state is HostState.UP and owed and owed.number <= number):
                continue
            if source.host in owed.begun or now - owed.asked_at < self._settings.lease_s:
                return False
        return True

    def is_overdue(self, source: Source, now: float) -> bool:
        """Whether watches that are already synced lack something of a host that is up."""
        owed = next(iter(source.pending.values()), None)
        if owed is None:
            return False
        # A long answer for a new watch is no fault, and the other watches do not need it.
        is_wanted = source.host not in owed.begun or owed.number <= source.resynced_by
        if is_wanted and now - owed.asked_at >= self._settings.lease_s:
            source.missing_upto = max(source.missing_upto, owed.number)
        return owed.number <= source.missing_upto

    def _ask(
        self, sources: Iterable[Source], patterns: list[bytes], claims: bool, of: int, now: float
    ) -> None:
        ask = SnapshotRequest(
            self.next_number, patterns, claims, of, now, now + self._settings.lease_s / 3
        )
        self.next_number += 1
        for source in sources:
            source.pending[ask.number] = ask
        self.made.emit(ask)
        self._queue(ask)

    def _queue(self, ask: SnapshotRequest) -> None:
        self._unsent.append(ask)
        self.due_at = max(self._sent_at + spacing_s(len(self._sources)), self.paused_until)
