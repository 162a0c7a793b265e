"""The exchange of snapshots, by which watches get their initial state.

A host puts a request in its stream, and every host puts a snapshot in its own, between live
changes. The host serves its own watches in the same way. Once all snapshots have come, those
watches get `Synced`.
"""

from dataclasses import dataclass
from functools import cache, partial

from odsbus._protocol import kinds
from odsbus._protocol.messages.snapshots import SnapshotBegin, SnapshotEnd, SnapshotRequestMessage
from odsbus.daemons.host.hosts.snapshot_requests import SnapshotRequests
from odsbus.daemons.host.hosts.source_host import SnapshotRequest, SourceHost
from odsbus.daemons.host.objects.incoming_runs import IncomingRuns
from odsbus.daemons.host.objects.last_known_state import LastKnownState
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.objects.snapshot_server import SnapshotQuery, SnapshotServer, query_of
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem


@dataclass(eq=False)
class Snapshots(Subsystem):
    """Sends this host's requests, has others' served, and follows the snapshots that come."""

    _requests: SnapshotRequests
    _owners: Owners
    _publishers: RealPublishers
    _registration: Registration
    _last_known: LastKnownState
    _runs: IncomingRuns
    has_ended: bool = False  # A snapshot has ended since the last `settle`.

    def __post_init__(self, shared: SharedServices) -> None:
        super().__post_init__(shared)
        rate, add_kept = self._settings.state_bytes_per_s, self._last_known.add_to_snapshot
        self.server = SnapshotServer(self._owners, self._send, rate, add_kept)
        self.own_server = SnapshotServer(self._owners, self._deliver_here, None)

    def request_own(self, request: SnapshotRequest) -> None:
        own = self._roster.own
        if request.number in own.pending:
            doubts = self._may_show_deleted(request)
            query = SnapshotQuery(own.incarnation, request.number, request.patterns, False, doubts)
            self.own_server.request(query, 0.0, self._clock.now)

    def send_requests(self, interest_number: int) -> None:
        for request in self._requests.poll_due(self._clock.now):
            patterns = [pattern.decode() for pattern in request.patterns]
            doubts = self._may_show_deleted(request)
            message = SnapshotRequestMessage(
                request.number, patterns, request.claims, request.of, interest_number, 0, doubts
            )
            self._stream.add_message(kinds.SNAPSHOT_REQUEST, message)

    def handle_request(self, source: SourceHost, message: SnapshotRequestMessage) -> None:
        roster = self._roster
        if message.of not in (0, roster.own.incarnation):
            return
        query = query_of(source, message)
        if query.is_relayed or source is not roster.own:
            if query.claims:  # The sender has missed some of this host's stream.
                roster.expected.send_list_soon()
            self.server.request(query, roster.spacing_s, self._clock.now)

    def handle_begin(self, source: SourceHost, marker: SnapshotBegin) -> None:
        for request in self._served(source, marker):
            source.begun = max(source.begun, request.number)
            request.begun.add(source.host)

    def handle_end(self, source: SourceHost, marker: SnapshotEnd) -> None:
        for request in self._served(source, marker):
            if source.host in request.begun and request.number in source.pending:
                del source.pending[request.number]
                source.restored.update(marker.restored)
                self._runs.handle_snapshot_end(source, request)
                self._publishers.handle_snapshot_end(source, request)
                self.has_ended = True

    def settle(self) -> bool:
        """Delete what the snapshots lack, then send Synced. Returns whether it has finished."""
        now = self._clock.now
        are_served = cache(partial(self._roster.are_served, now=now))
        self._publishers.delete_absent(are_served)
        if self._publishers.jobs.queue:
            return False
        self.has_ended = False
        self._registration.settle(self._roster.missing(now), are_served)
        return True

    def is_complete_for(self, watch: WatchFeed) -> bool:
        """Whether the watch has been sent all that can be had of its objects."""
        is_served = self._roster.are_served(watch.request_number, self._clock.now)
        return watch.last_synced is not None and is_served and not self._publishers.jobs.queue

    def _served(self, source: SourceHost, marker: SnapshotBegin) -> list[SnapshotRequest]:
        """This host's open requests that a SNAPSHOT_BEGIN or SNAPSHOT_END names."""
        if not source.is_up:
            return []
        own = self._roster.own.incarnation
        numbers = [number for requester, number in marker.served() if requester == own]
        return [source.pending[number] for number in numbers if number in source.pending]

    def _may_show_deleted(self, request: SnapshotRequest) -> bool:
        """Whether watches here may show objects that have been deleted."""
        return request.claims or bool(self._publishers.unreachable)

    def _send(self, payload: bytes, count: int) -> None:
        self._roster.expected.send(self._clock.now)
        self._stream.send_whole(payload, count)

    def _deliver_here(self, payload: bytes, count: int) -> None:
        self._stream.looped_back.emit(payload)
