"""Builds the daemon's subsystems, and wires them together. No other module does either.

A subsystem gets the `SharedServices`, and any other lower ones that it calls, as arguments. It
reaches higher ones only through `Callbacks`, or through the tables of handlers for records and
requests that are filled in here.
"""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, TypeVar

from odsbus._protocol import kinds
from odsbus._protocol.messages.base import WireMessage
from odsbus._protocol.messages.certified import AckList, FetchRequest, LastOwed
from odsbus._protocol.messages.directory import BarrierReply, BarrierRequest, OfferList
from odsbus._protocol.messages.snapshots import SnapshotBegin, SnapshotEnd, SnapshotRequestMessage
from odsbus._protocol.messages.standby import TakeoverQuery, TakeoverReply
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.calls.dispatcher import CALL_KINDS, CallDispatcher
from odsbus.daemons.host.calls.servants import Servants
from odsbus.daemons.host.certified.ack_tracker import AckTracker
from odsbus.daemons.host.certified.durable_subscriptions import DurableSubscriptions
from odsbus.daemons.host.certified.ledger_requests import LEDGER_OPS, LedgerRequests
from odsbus.daemons.host.certified.publisher import CertifiedPublisher
from odsbus.daemons.host.clients.channel import Backlogs
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.diagnostics import status
from odsbus.daemons.host.diagnostics.discovery import Discovery
from odsbus.daemons.host.diagnostics.inspected_subsystems import InspectedState
from odsbus.daemons.host.diagnostics.lag import LagWarnings
from odsbus.daemons.host.diagnostics.loss import LossMeter
from odsbus.daemons.host.diagnostics.survey import Surveys
from odsbus.daemons.host.diagnostics.survey_reports import SurveyReports
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import Directory
from odsbus.daemons.host.directory.tag_reservations import TagReservations
from odsbus.daemons.host.forwarding.from_clients import ClientForwarder
from odsbus.daemons.host.forwarding.from_network import NetworkForwarder
from odsbus.daemons.host.hosts.expected_hosts import ExpectedHosts
from odsbus.daemons.host.hosts.roster import Roster
from odsbus.daemons.host.hosts.snapshot_requests import SnapshotRequests
from odsbus.daemons.host.hosts.source_host import HostState, SourceHost
from odsbus.daemons.host.ledger_queue import LedgerQueue, LedgerSummary
from odsbus.daemons.host.local_protocol.channel_requests import ChannelRequests
from odsbus.daemons.host.local_protocol.offered_channels import OfferedChannels
from odsbus.daemons.host.local_protocol.saved_registrations import SavedRegistrations
from odsbus.daemons.host.local_protocol.server import LocalServer
from odsbus.daemons.host.objects.conflicts import Conflicts
from odsbus.daemons.host.objects.freshness import FreshnessReports
from odsbus.daemons.host.objects.group_batches import GroupBatches
from odsbus.daemons.host.objects.incoming_runs import IncomingRuns
from odsbus.daemons.host.objects.last_known_state import LastKnownState
from odsbus.daemons.host.objects.overdue_objects import OverdueObjects
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.objects.restoration import Restoration
from odsbus.daemons.host.objects.snapshots import Snapshots
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions
from odsbus.daemons.host.saved_state import SavedState, WriteQueue
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sites.own_interest import HostInterest
from odsbus.daemons.host.sites.relay.circuit_state import LocalBus
from odsbus.daemons.host.sites.relay.circuits import Circuits
from odsbus.daemons.host.sites.routes import ROUTE_KINDS, Routes
from odsbus.daemons.host.standby.groups import StandbyGroups
from odsbus.daemons.host.standby.quorum import Quorum
from odsbus.daemons.host.standby.takeover_checks import TakeoverChecks
from odsbus.daemons.host.stream import Stream
from odsbus.daemons.host.subsystem_base import SharedServices
from odsbus.transports.pgm.engine import Engine

_Message = TypeVar("_Message", bound=WireMessage)


def _reading(
    message_type: type[_Message], handler: Callable[[SourceHost, _Message], None]
) -> Callable[[SourceHost, Cursor], None]:
    """A handler of records that reads each one's value as that type."""
    return lambda source, record: handler(source, message_type.read(record.value()))


class Subsystems:
    """All parts of one host. Only `Host` and the code that does the I/O hold this."""

    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        engine: Engine,
        saved: SavedState,
        ledger: LedgerSummary,
        rng: Random,
    ) -> None:
        self.network: dict[str, Any] = {}  # Filled in by whoever does the I/O, for `status`.
        self.disk = disk = WriteQueue()
        self.advisories = advisories = Advisories(clock)
        self.stream = stream = Stream(engine)
        self.backlogs = backlogs = Backlogs(clock, settings, advisories)
        subscriptions = Subscriptions()

        # Hosts.
        me = engine.identity
        own = SourceHost(me.host, me.name, HostState.UP, clock.now, me.incarnation)
        expected = ExpectedHosts(own, engine, stream, disk, settings, saved)
        self.snapshot_requests = requests = SnapshotRequests(expected.sources, settings)
        self.roster = roster = Roster(
            clock, settings, engine, advisories, disk, expected, requests, subscriptions
        )
        shared = SharedServices(clock, settings, engine, stream, roster, advisories, rng)

        # Objects.
        self.unmerged = unmerged = UnmergedVersions(shared)
        self.owners = owners = Owners(shared, unmerged)
        restoration = Restoration(shared, owners, unmerged)
        self.overdue = OverdueObjects(shared, owners)
        group_batches = GroupBatches(shared, owners, unmerged)
        conflicts = Conflicts(shared, owners, unmerged, group_batches)
        self.publishers = publishers = RealPublishers(shared, backlogs, unmerged)
        self.registration = registration = Registration(
            shared, backlogs, subscriptions, publishers, requests
        )
        self.last_known = last_known = LastKnownState(shared, publishers, registration, requests)
        self.runs = runs = IncomingRuns(
            shared, publishers, registration, requests, last_known, group_batches
        )
        self.snapshots = snapshots = Snapshots(
            shared, requests, owners, publishers, registration, last_known, runs
        )

        # Forwarding.
        self.from_clients = from_clients = ClientForwarder(
            shared, owners, restoration, unmerged, self.overdue, backlogs
        )
        self.from_network = NetworkForwarder(
            shared, owners, conflicts, publishers, registration, last_known, unmerged, runs
        )
        self.freshness = freshness = FreshnessReports(
            shared, backlogs, owners, publishers, from_clients.waiting
        )

        # Calls, certified delivery and hot standby.
        self.ledger_queue = queue = LedgerQueue(ledger, advisories)
        self.registry = registry = ListenerRegistry(shared, queue)
        self.directory = directory = Directory(shared, registry)
        servants = registration.servants
        self.calls = CallDispatcher(shared, directory, servants)
        self.servants = Servants(clock, directory, servants)
        self.certified = CertifiedPublisher(shared, queue, directory, registry)
        self.ledger_requests = LedgerRequests(shared, queue, directory, registry, self.certified)
        self.durable = durable = DurableSubscriptions(
            shared, directory, registry, subscriptions, servants
        )
        self.acks = AckTracker(shared, registry, durable.hosts_of)
        self.reservations = TagReservations(shared, directory, registry)
        self.takeover_checks = checks = TakeoverChecks(shared, publishers, unmerged)
        self.groups = StandbyGroups(
            shared, Quorum(shared), checks, directory, registry, unmerged, snapshots, group_batches
        )

        # Other sites.
        self.interest = interest = HostInterest(shared, registration)
        self.routes = Routes(shared, registration, interest)
        local_bus = LocalBus(shared, backlogs, freshness, directory, registry, durable.hosts_of)
        self.circuits = Circuits(local_bus, interest.routes)

        # The local protocol, and diagnostics.
        self.offered = OfferedChannels(
            clock,
            directory,
            registry,
            self.servants,
            durable,
            self.groups,
            self.reservations,
            self.circuits,
            interest,
        )
        saved_specs = SavedRegistrations(saved, disk, settings)
        self.channel_requests = channels = ChannelRequests(
            shared, disk, owners, registration, last_known, freshness, self.offered, saved_specs
        )
        self.server = LocalServer(
            shared, from_clients, channels, self.calls.callers, owners, saved_specs, disk
        )
        self.view = InspectedState(
            **vars(shared),
            network=self.network,
            routes=interest.routes,
            connections=self.server.connections,
            from_clients=from_clients,
            registration=registration,
            owners=owners,
            publishers=publishers,
            snapshot_server=snapshots.server,
            directory=directory,
            registry=registry,
            ledger_queue=queue,
            loss=LossMeter(shared),
        )
        self._lag_warnings = LagWarnings(shared, self.server.connections)
        self.surveys = Surveys(shared, SurveyReports(self.view))
        self.discovery = Discovery(shared, self.surveys, directory)

        self._clock = clock
        self._connect_callbacks()
        self._enter_handlers()

    @property
    def is_idle(self) -> bool:
        """Whether nothing waits for the ledger or for another host's."""
        return self.certified.is_idle and self.acks.is_idle

    def review(self) -> None:
        """Apply the clients' leases and watchdogs to what they offer, and give early warnings."""
        self.calls.review()
        self.servants.review()
        self.durable.review()
        self.reservations.review()
        self._lag_warnings.review()
        self.view.loss.review()
        self.runs.review()
        self._clock.wake()

    def step(self, ready: bool) -> None:
        """Give a turn to each subsystem that may have called `Clock.wake`."""
        self._clock.due_at = float("inf")
        self.directory.review(ready)
        self.registry.finish_barrier()
        self.offered.step()
        self.reservations.step()
        self.calls.step()
        self.overdue.step()
        self.durable.step()
        self.groups.step()
        if self.groups.has_new_roles:
            self.groups.has_new_roles = False
            self.servants.review()
        self.certified.step()
        self.acks.step()
        self.surveys.step()
        self.discovery.step()
        self.circuits.step()
        self.interest.step()
        self.directory.send_news(ready)
        self.registry.send_barrier()  # Last, since it covers the offers before it.

    def _handle_barrier_request(self, source: SourceHost, request: BarrierRequest) -> None:
        self.directory.send_changes()  # The reply vouches for all offers that were made before it.
        self.registry.handle_barrier_request(source, request)

    def _connect_callbacks(self) -> None:
        roster, registration, server = self.roster, self.registration, self.server
        self.stream.looped_back.connect(self.from_network.deliver_own)
        self.routes.relayed.connect(self.from_network.deliver)

        roster.expected.forgot.connect(roster.handle_forgotten)
        roster.state_changed.connect(self.directory.handle_host_state, self.routes.handle_break)
        roster.changed.connect(self.circuits.handle_change)
        roster.objects_stale.connect(self.publishers.mark_stale)
        roster.objects_given_up.connect(self.publishers.expire_objects_of)
        roster.changes_lost.connect(registration.report_gap_to_watches)
        roster.messages_lost.connect(registration.report_loss)

        self.snapshot_requests.made.connect(self.snapshots.request_own)
        self.publishers.lost.connect(self.last_known.announce)
        registration.opened.connect(self.interest.handle_opened)
        registration.closed.connect(self.interest.handle_closed)
        self.directory.withdrawn.connect(self.calls.handle_withdrawn)
        self.certified.released.connect(self.ledger_requests.check_drains)

        self.from_clients.protocol_violated.connect(server.expel)
        registration.refused.connect(self.channel_requests.deny)
        self.durable.refused.connect(self.channel_requests.refuse)
        self.reservations.refused.connect(self.channel_requests.deny)
        self.circuits.refused.connect(self.channel_requests.refuse)
        server.credited.connect(registration.handle_credit, self.durable.handle_credit)
        server.circuit_frame.connect(self.circuits.handle_frame)
        self.directory.listener_changed.connect(
            self.durable.handle_listener_changed, self.certified.handle_listener_changed
        )
        server.health_changed.connect(self.review)

    def _enter_handlers(self) -> None:
        from_clients = self.from_clients.handlers
        from_clients |= dict.fromkeys(CALL_KINDS, self.calls.admit)
        from_clients |= {kinds.COMMIT: self.certified.admit, kinds.ROLE: self.groups.handle_role}

        from_network = self.from_network.handlers
        from_network |= dict.fromkeys((kinds.ONEWAY, kinds.CALL), self.calls.handle_call)
        from_network |= dict.fromkeys(ROUTE_KINDS, self.routes.deliver)
        from_network |= dict.fromkeys((kinds.SURVEY, kinds.REPORT), self.surveys.deliver)
        from_network |= {
            kinds.REPLY: self.calls.handle_reply,
            kinds.CANCEL: self.calls.handle_cancel,
            kinds.UNSERVED: self.calls.handle_outcome,
            kinds.CERTIFIED: self.durable.handle_certified,
            kinds.OFFERS_REQUEST: self.directory.handle_offers_request,
            kinds.SNAPSHOT_REQUEST: _reading(SnapshotRequestMessage, self.snapshots.handle_request),
            kinds.SNAPSHOT_BEGIN: _reading(SnapshotBegin, self.snapshots.handle_begin),
            kinds.SNAPSHOT_END: _reading(SnapshotEnd, self.snapshots.handle_end),
            kinds.OFFERS: _reading(OfferList, self.directory.handle_offers),
            kinds.BARRIER_REQUEST: _reading(BarrierRequest, self._handle_barrier_request),
            kinds.BARRIER_REPLY: _reading(BarrierReply, self.registry.handle_barrier_reply),
            kinds.TAKEOVER_QUERY: _reading(TakeoverQuery, self.takeover_checks.handle_query),
            kinds.TAKEOVER_REPLY: _reading(TakeoverReply, self.takeover_checks.handle_reply),
            kinds.LAST_OWED: _reading(LastOwed, self.durable.handle_last_owed),
            kinds.FETCH: _reading(FetchRequest, self.certified.handle_fetch),
            kinds.ACKED: _reading(AckList, self.certified.handle_acked),
            kinds.ACKS_STORED: _reading(AckList, self.acks.handle_stored),
        }

        requests = self.server.request_handlers
        requests |= {"ack": self.acks.handle_ack, "survey": self.surveys.handle_request}
        requests |= {"room": self.owners.handle_room, "domains": self.discovery.handle_domains}
        requests["servants"] = self.discovery.handle_servants
        requests |= dict.fromkeys(LEDGER_OPS, self.ledger_requests.handle)
        self.server.queries["status"] = partial(status.describe, self.view)
