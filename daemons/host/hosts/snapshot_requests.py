"""Numbers this host's snapshot requests, and tracks which hosts have served them."""

from collections import Counter

from odsbus.daemons.host.hosts.source_host import HostState, SnapshotRequest, SourceHost, spacing_s
from odsbus.daemons.host.jobs import slices
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.subsystem_callbacks import Callbacks

_PATTERNS_PER_REQUEST = 1000


class SnapshotRequests:
    """Batches patterns into requests, and repeats each until every host's snapshot has begun."""

    def __init__(self, sources: dict[int, SourceHost], settings: Settings) -> None:
        self.next_number = 1
        self.due_at = float("inf")
        self.paused_until = 0.0
        self._unsent: list[SnapshotRequest] = []
        self._sent_at = -float("inf")
        self._last_resync = 0
        self._sources = sources
        self._settings = settings
        self.made = Callbacks[SnapshotRequest]()
        self.patterns: Counter[bytes] = Counter()  # Of the open watches.
        self.new_patterns: dict[bytes, None] = {}

    def request_all(self, pattern: bytes, now: float) -> int:
        """Request the matching objects from every host, soon. Returns the request's number."""
        if len(self.new_patterns) >= _PATTERNS_PER_REQUEST:
            self.flush(now)
        self.new_patterns[pattern] = None
        return self.next_number

    def flush(self, now: float) -> None:
        if self.new_patterns:
            patterns, self.new_patterns = list(self.new_patterns), {}
            up = [source for source in self._sources.values() if source.is_up]
            self._request(up, patterns, False, 0, now)

    def resync(self, source: SourceHost, after_break: bool, now: float) -> None:
        """Request all watched objects from one host, in place of its pending requests."""
        self.flush(now)
        source.pending.clear()
        if after_break:
            source.trusted_from = self.next_number
        batches = list(slices(list(self.patterns), _PATTERNS_PER_REQUEST))
        for index, some in enumerate(batches or [[]]):
            if some or after_break:
                self._last_resync = source.resynced_by = self.next_number
                claims = after_break and not index
                self._request([source], list(some), claims, source.incarnation, now)

    def repeat(self, now: float) -> None:
        for source in self._sources.values():
            for request in source.pending.values():
                if source.host not in request.begun and request.repeat_at <= now:
                    request.repeat_at = now + self._settings.lease_s / 3
                    self._queue(request)

    def poll_due(self, now: float) -> list[SnapshotRequest]:
        """The requests to send now, without those that later ones have replaced."""
        owed = {number for source in self._sources.values() for number in source.pending}
        due, self._unsent = [request for request in self._unsent if request.number in owed], []
        self._sent_at, self.due_at = now, float("inf")
        return due

    def are_served(self, number: int, now: float) -> bool:
        """Whether each host has served the requests up to `number`, or has had a lease to begin."""
        number = max(number, self._last_resync)
        for source in self._sources.values():
            if source.state is HostState.EXPECTED:
                return False
            owed = next(iter(source.pending.values()), None)
            if not (source.is_up and owed and owed.number <= number):
                continue
            if source.host in owed.begun or now - owed.requested_at < self._settings.lease_s:
                return False
        return True

    def is_overdue(self, source: SourceHost, now: float) -> bool:
        """Whether watches that are already synced lack something of a host that is up."""
        owed = next(iter(source.pending.values()), None)
        if owed is None:
            return False
        # A long snapshot for a new watch is no fault, and the other watches do not need it.
        is_wanted = source.host not in owed.begun or owed.number <= source.resynced_by
        if is_wanted and now - owed.requested_at >= self._settings.lease_s:
            source.missing_upto = max(source.missing_upto, owed.number)
        return owed.number <= source.missing_upto

    def _request(
        self, sources: list[SourceHost], patterns: list[bytes], claims: bool, of: int, now: float
    ) -> None:
        repeat_at = now + self._settings.lease_s / 3
        request = SnapshotRequest(self.next_number, patterns, claims, of, now, repeat_at)
        self.next_number += 1
        for source in sources:
            source.pending[request.number] = request
        self.made.emit(request)
        self._queue(request)

    def _queue(self, request: SnapshotRequest) -> None:
        self._unsent.append(request)
        self.due_at = max(self._sent_at + spacing_s(len(self._sources)), self.paused_until)
