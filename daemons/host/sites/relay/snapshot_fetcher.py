"""Requests from this site's hosts the objects that the far site has begun to watch."""

import itertools
from dataclasses import dataclass

from odsbus._protocol import kinds
from odsbus._protocol.messages.snapshots import SnapshotBegin, SnapshotEnd, SnapshotRequestMessage
from odsbus._protocol.subjects import narrowed
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.sites.interest_patterns import MAX_INTEREST_PATTERNS, OBJECTS, written
from odsbus.daemons.host.sites.relay.circuit_state import CircuitPart, CircuitState


@dataclass(slots=True, eq=False)
class _PendingRequest:
    """A snapshot request that covers the far site's interest up to the number `upto`."""

    message: SnapshotRequestMessage
    upto: int
    repeat_at: float = 0.0


@dataclass(slots=True)
class _Progress:
    """How far one host has served the far site's interest."""

    served_upto: int = -1  # The number of a change of interest.
    request: _PendingRequest | None = None
    has_begun: bool = False


class SnapshotFetcher(CircuitPart):
    """Keeps one request open to each host that has not served the latest interest."""

    def __init__(self, state: CircuitState) -> None:
        super().__init__(state)
        self._numbers = itertools.count(1)
        self._patterns: dict[bytes, int] = {}  # With the number that brought each.
        self._interest_number = self._last_watching = 0
        self._hosts: dict[SourceHost, _Progress] = {}

    def handle_interest(self, added: list[bytes], removed: list[bytes]) -> None:
        self._interest_number += 1
        for item in removed:
            if item.startswith(OBJECTS):
                self._patterns.pop(item[1:], None)
        for item in added:
            if item.startswith(OBJECTS):
                self._patterns[item[1:]] = self._last_watching = self._interest_number

    def handle_change(self, source: SourceHost) -> None:
        self._hosts.pop(source, None)
        if source.is_up:
            self._hosts[source] = _Progress()

    def awaits(self, source: SourceHost) -> bool:
        return source in self._hosts and self._hosts[source].request is not None

    def has_begun(self, source: SourceHost) -> bool:
        return self._hosts[source].has_begun

    def handle_begin(self, source: SourceHost, marker: SnapshotBegin) -> None:
        if self._served_request(source, marker):
            self._hosts[source].has_begun = True

    def _served_request(self, source: SourceHost, marker: SnapshotBegin) -> _PendingRequest | None:
        request = self._hosts[source].request
        is_served = request and (self._state.id, request.message.id) in marker.served()
        return request if is_served else None

    def handle_end(self, source: SourceHost, marker: SnapshotEnd) -> int | None:
        """If it ends the snapshot for this relay, returns the interest number that it covers."""
        request = self._served_request(source, marker)
        if not (request and self.has_begun(source)):
            return None
        self._hosts[source] = _Progress(request.upto)
        self._clock.wake()
        return request.upto

    def step(self) -> None:
        behind = dict[int, list[SourceHost]]()
        for source, progress in self._hosts.items():
            if progress.request is None and progress.served_upto < self._last_watching:
                behind.setdefault(progress.served_upto, []).append(source)
        for served_upto, sources in behind.items():
            request = self._request_after(served_upto, sources)
            for source in sources:
                self._hosts[source].request = request
        for progress in self._hosts.values():
            pending = progress.request
            if pending and not progress.has_begun and self._clock.now >= pending.repeat_at:
                pending.repeat_at = self._clock.now + self._lease_s / 3
                self._stream.add_message(kinds.SNAPSHOT_REQUEST, pending.message)

    def _request_after(self, served_upto: int, sources: list[SourceHost]) -> _PendingRequest:
        allowed, of = self._state.exports.keys, sources[0].incarnation if len(sources) == 1 else 0
        unserved = [one for one, number in self._patterns.items() if number > served_upto]
        patterns = narrowed(unserved, allowed)
        listed = written(patterns if len(patterns) <= MAX_INTEREST_PATTERNS else allowed)
        message = SnapshotRequestMessage(next(self._numbers), listed, False, of, 0, self._state.id)
        return _PendingRequest(message, self._last_watching)
