"""Tracks whether each host is up, and reports what a change means for objects and subscriptions."""

import math
from collections.abc import Iterable
from dataclasses import InitVar, dataclass

from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.kinds import ANY_OTHER_HOST
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.hosts.expected_hosts import Cause, ExpectedHosts, placeholder_id
from odsbus.daemons.host.hosts.host_advisories import HostAdvisories
from odsbus.daemons.host.hosts.snapshot_requests import SnapshotRequests
from odsbus.daemons.host.hosts.source_host import (
    HostState,
    MissingHosts,
    Route,
    SourceHost,
    spacing_s,
)
from odsbus.daemons.host.saved_state import WriteQueue
from odsbus.daemons.host.settings import RESPONSIVE_SHARE, Settings
from odsbus.daemons.host.subsystem_callbacks import Callbacks
from odsbus.transports.pgm.control_packets import Identity
from odsbus.transports.pgm.engine import Engine
from odsbus.transports.pgm.events import PeerChange, PeerChanged

# The status of a host's objects after each such change, and the words for it.
_WAYS_DOWN = {
    PeerChange.LAPSED: (kinds.HOST_SILENT, "is silent"),
    PeerChange.LEFT: (kinds.HOST_LEFT, "has left"),
    PeerChange.ENDED: (kinds.HOST_RESTARTED, "has restarted"),
}


@dataclass(eq=False)
class Roster:
    """Turns the engine's and the routes' events about hosts into states, events and snapshot
    requests."""

    _clock: Clock
    _settings: Settings
    _engine: Engine
    advisories: InitVar[Advisories]
    _disk: WriteQueue
    expected: ExpectedHosts
    _requests: SnapshotRequests
    _subscriptions: Subscriptions

    def __post_init__(self, advisories: Advisories) -> None:
        self.sources, self.own = self.expected.sources, self.expected.own
        self.fatal: str | None = None  # Why the daemon must exit.
        self.link_is_up = True  # Set by whoever does the I/O.
        # A host has come up or gone down. The flag says that some of its stream was missed.
        self.state_changed = Callbacks[SourceHost, bool]()
        self.changed = Callbacks[SourceHost, PeerChange | None]()  # By cause. None means forgotten.
        self.objects_stale = Callbacks[SourceHost, int]()  # They are stale, with that status.
        self.objects_given_up = Callbacks[SourceHost]()  # An operator has forgotten their host.
        self.changes_lost = Callbacks[str]()  # Watches are owed a Gap, with that reason.
        self.messages_lost = Callbacks[Route | None, str]()  # Subscriptions are owed a Gap.
        self._advisories = HostAdvisories(advisories, self._settings, self.sources)
        self._needs_peer = False
        self._lost_at = -math.inf

    def expect(self, names: Iterable[str], needs_peer: bool) -> None:
        """The configured hosts. With `needs_peer`, the bus has some other host, named or not."""
        self._needs_peer = needs_peer
        self.expected.configure(names, self.own.since)

    @property
    def near(self) -> list[SourceHost]:
        """The hosts of this site, this one included."""
        return [one for one in self.sources.values() if one.is_near]

    @property
    def lacks_any_peer(self) -> bool:
        """Whether this host is on a network, but has neither heard nor been told of another."""
        return self._needs_peer and len(self.near) == 1

    @property
    def hears_all_hosts(self) -> bool:
        """False while some host that may be running is not heard, or none has been heard yet."""
        is_out = any(one.name and not (one.is_up or one.has_left) for one in self.sources.values())
        return not (is_out or self.lacks_any_peer or self._engine.members.unjoined())

    @property
    def recovery_paused_until(self) -> float:
        """Until this time, no snapshots or offers are requested to make up for a loss."""
        return self._requests.paused_until

    @property
    def spacing_s(self) -> float:
        return spacing_s(len(self.sources))

    def is_heard(self, source: SourceHost, share: float = RESPONSIVE_SHARE) -> bool:
        """Whether the host's stream has been current within that share of the lease."""
        peer = self._engine.members.peers.get(source.incarnation)
        if peer is None or not source.is_up:
            return source is self.own
        return self._clock.now - peer.lease.current_at < self._settings.lease_s * share

    def time_of(self, source: SourceHost, uptime_s: float) -> float:
        """When a daemon of this site had been up for that long, on this host's clock."""
        now = self._clock.now
        if source is self.own:
            time = self._engine.started_at + uptime_s
        elif source.lease:
            time = now - source.lease.age_s(uptime_s, now)
        else:
            return now - self._settings.remember_s  # What cannot be dated must not look recent.
        return float(time) if -math.inf < time < now else now

    def age_s(self, source: SourceHost, call: Cursor) -> float:
        """How long the call has been on its way. A relay gives the time by its own clock."""
        sent_s = record_contexts.read_seconds(call, kinds.SENT_CONTEXT)
        sender = source.route.relay if source.route else source
        return self._clock.now - self.time_of(sender, sent_s) if sent_s else 0.0

    def source_for(self, host: int, now: float) -> SourceHost:
        if host not in self.sources:
            self.sources[host] = SourceHost(host, "", HostState.GONE, now)
        return self.sources[host]

    def others_missing(self) -> bool:
        return not all(one.is_up for one in self.near)

    def are_served(self, request_number: int, now: float) -> bool:
        """Whether a watch that waits for that snapshot request has all that it can get for now."""
        unjoined = self._engine.members.unjoined()
        is_joining = any(now - one.live_since < self._settings.lease_s for one in unjoined)
        return not is_joining and self._requests.are_served(request_number, now)

    def missing(self, now: float) -> MissingHosts:
        absent = [one for one in self.sources.values() if one.name and self._is_missing(one, now)]
        names = {one.name for one in absent}
        for source in absent:
            source.was_reported_missing = not source.is_up
        is_unknown = self.lacks_any_peer
        if is_unknown:
            names.add(ANY_OTHER_HOST)
        for unjoined_host in self._engine.members.unjoined():
            if now - unjoined_host.live_since >= self._settings.lease_s:
                names.add(unjoined_host.identity.name)
                is_unknown |= all(one.host != unjoined_host.identity.host for one in absent)
        is_unknown |= any(one.facts.any_domain for one in absent)
        domains = None if is_unknown else {domain for one in absent for domain in one.facts.domains}
        return MissingHosts(sorted(names), domains)

    def _is_missing(self, source: SourceHost, now: float) -> bool:
        if source.is_up:
            return source.is_late or self._requests.is_overdue(source, now)
        return source.state is not HostState.EXPECTED

    def handle_change(self, event: PeerChanged, now: float) -> None:
        peer, change, name = event.peer, event.change, event.peer.name
        if change is PeerChange.DUPLICATE_HOST_ID:
            self.fatal = (
                f"the daemon on {name} has the same host id as this one: their state folders are "
                "copies. Move this one's state folder aside, and start it again. Do not delete it: "
                "its ledger may hold the only copy of certified messages"
            )
        elif change is PeerChange.JOINED:
            joined = self.source_for(peer.host, now)
            joined.lease = event.lease
            self._handle_joined(joined, peer, now)
        elif change in (PeerChange.LOST, PeerChange.REVIVED, *_WAYS_DOWN):
            source = self.sources.get(peer.host)
            if source and source.incarnation == peer.incarnation:
                self._handle_break(source, change, now)
        else:
            self._advisories.report_change(peer, change)

    def handle_far_host(self, source: SourceHost, peer: Identity, is_up: bool, now: float) -> None:
        """A route reports a far host's state. The host's earlier records may be missing."""
        if source.is_up and not (is_up and source.incarnation == peer.incarnation):
            self._handle_break(source, PeerChange.ENDED if is_up else PeerChange.LAPSED, now)
        if source.incarnation != peer.incarnation:
            self._begin_incarnation(source, peer)
        if not source.name:
            source.since = now
        source.name = peer.name
        if not is_up:
            source.state = HostState.SILENT
        elif not source.is_up:
            self._come_up(source, True, now)

    def cut_off(self, source: SourceHost, now: float) -> None:
        """The route to a far host has failed. `Routes` reports that once, for the whole site."""
        source.state, source.since = HostState.SILENT, now
        source.missed_changes |= source.has_objects and bool(self._requests.patterns)
        self._disk.write("host_silent", source.host)
        self._go_down(source, kinds.SITE_LOST)

    def handle_undecodable(self, source: SourceHost, now: float) -> None:
        # An immediate request could bring the same bad bytes, without end.
        self._requests.paused_until = now + self._settings.heartbeat_s
        self._handle_loss(source, now)

    def _handle_loss(self, source: SourceHost, now: float) -> None:
        # Recovery adds traffic, which can be lost in turn. Without a pause that would never end.
        heartbeat_s = self._settings.heartbeat_s
        if now - self._lost_at < heartbeat_s and now >= self._requests.paused_until:
            self._requests.paused_until = now + heartbeat_s / 4
        self._lost_at = now
        # A host that was forgotten has no name here until its stream has caught up.
        peer = self._engine.members.peers.get(source.incarnation)
        name = source.name or (peer.identity.name if peer else "a host")
        reason = f"data from {name} was lost"
        self._advisories.report_loss(name, reason)
        self.messages_lost.emit(source.route, reason)
        self.changed.emit(source, PeerChange.LOST)
        if source.is_up:
            self.changes_lost.emit(reason)
            self.objects_stale.emit(source, kinds.DATA_LOST)
            self._resync(source, True, now)
        else:
            source.missed_changes = True

    def review(self, now: float) -> None:
        expected, settings = self.expected, self._settings
        expected.admit_voters(now)
        for source in list(self.sources.values()):
            if source.state is HostState.EXPECTED and now >= source.expected_until:
                source.state = HostState.SILENT
                if source.name:
                    self._disk.write("host_silent", source.host)
                    words = "has not been heard since this daemon started"
                    self._advisories.report_down(source, words)
            if source.state in (HostState.UP, HostState.EXPECTED):
                continue
            if source.name and source.host == placeholder_id(source.name):
                self._advisories.check_spelling(source)
            if not source.name:
                self._release(source)
            elif self._is_replaced(source, now):
                expected.forget(source, Cause.REPLACED)
            elif self._is_idle(source, now) and expected.may_forget(source):
                expected.forget(source, Cause.IDLE)
        self._advisories.check_names(now)
        if not self.lacks_any_peer:
            self._advisories.clear_no_peer()
        elif now - self.own.since >= settings.lease_s:
            self._advisories.report_no_peer()

    def forget_by_name(self, name: str) -> bool:
        """For an operator, on every host. Returns whether a host of that name was missing."""
        named = [one for one in self.sources.values() if name and one.name == name]
        absent = [one for one in named if not one.is_up]
        for source in absent:
            self.expected.forget(source, Cause.OPERATOR)
        return bool(absent)

    def _is_idle(self, source: SourceHost, now: float) -> bool:
        return source.has_left or now - source.since > self._settings.remember_s

    def _is_replaced(self, source: SourceHost, now: float) -> bool:
        """Whether a new host of that name has started since, as when a state folder is lost."""
        peers = self._engine.members.peers
        last = peers.get(source.incarnation)
        heard_at = last.heard_at if last else source.since - self._settings.lease_s
        live = [(self._engine.identity, self._engine.started_at)]
        live += [(one.identity, one.started_at) for one in peers.values() if not one.lease.lapsed]
        new = [one for one, started_at in live if one.starts == 1 and started_at > heard_at]
        if last is None and source.known_at == self.own.since:
            # It was last heard before this daemon started, so any host that is new here came later.
            saved = {one.host for one in self.sources.values() if one.known_at == self.own.since}
            new += [one for one, _ in live[1:] if one.host not in saved]
        return any(one.name == source.name and one.host != source.host for one in new)

    def handle_forgotten(self, source: SourceHost) -> None:
        self.changed.emit(source, None)
        source.name, name = "", source.name
        if source.state is HostState.EXPECTED:
            source.state = HostState.GONE
        self._advisories.clear_forgotten(name, self.others_missing())

    def _release(self, source: SourceHost) -> None:
        """Drop a host that is forgotten, or is known only from objects that a watch remembers."""
        forgotten = self.expected.forgotten.get(source.host)
        if source.objects and forgotten and forgotten.cause is Cause.OPERATOR:
            self.objects_given_up.emit(source)
        elif not source.objects and source.incarnation not in self._engine.members.peers:
            del self.sources[source.host]

    def _handle_joined(self, source: SourceHost, peer: Identity, now: float) -> None:
        if source.route and source.is_up:
            self.cut_off(source, now)
        was_far, source.route = source.is_far, None
        self._begin_incarnation(source, peer)
        self._come_up(source, was_far, now)

    def _begin_incarnation(self, source: SourceHost, peer: Identity) -> None:
        if not source.name:
            source.known_at = self._clock.now
        source.begin_incarnation(peer.incarnation, peer.name)

    def _come_up(self, source: SourceHost, after_break: bool, now: float) -> None:
        was_missing, source.has_left, source.has_gaps = source.was_reported_missing, False, False
        source.state, source.since, source.was_reported_missing = HostState.UP, now, False
        if source.missed_changes:
            self.changes_lost.emit(f"{source.name} was out of reach")
            source.missed_changes = False
        peer = self._engine.members.peers.get(source.incarnation)
        self.expected.handle_up(source, reports_domains=not peer or peer.echoes is not None)
        self._advisories.report_up(source)
        if source.is_near:
            self._needs_peer = False
        self.changed.emit(source, PeerChange.JOINED)
        self._resync(source, after_break, now)
        if was_missing:
            source.missing_upto = source.resynced_by

    def _resync(self, source: SourceHost, after_break: bool, now: float) -> None:
        self.state_changed.emit(source, after_break)
        self._requests.resync(source, after_break, now)

    def _handle_break(self, source: SourceHost, change: PeerChange, now: float) -> None:
        if change is PeerChange.LOST:
            self._handle_loss(source, now)
            return
        if change is PeerChange.REVIVED:
            source.name = self._engine.members.peers[source.incarnation].identity.name
            self._come_up(source, True, now)
            return
        was_up = source.is_up
        status, words = _WAYS_DOWN[change]
        source.state = HostState.SILENT if change is PeerChange.LAPSED else HostState.GONE
        self.changed.emit(source, change)
        self._go_down(source, status)
        if was_up:
            source.since = now
            self._disk.write("host_silent", source.host)
            self._advisories.report_down(source, words, suspicious=change is PeerChange.LAPSED)
        if change is not PeerChange.LEFT and self._may_have_lost_messages(source, was_up):
            reason = f"{source.name or 'a host'} {words}: its last messages may be missing"
            self.messages_lost.emit(source.route, reason)
        if change is PeerChange.LEFT and source.name:
            source.has_left = True
            source.facts.groups = set()  # No member is active without its daemon.
            self.expected.save(source)
            if self.expected.may_forget(source):
                self.expected.forget(source, Cause.IDLE)

    def _go_down(self, source: SourceHost, status: int) -> None:
        source.has_gaps |= source.resynced_by in source.pending
        source.pending.clear()
        self.state_changed.emit(source, True)
        self._advisories.clear_down(source)
        self.objects_stale.emit(source, status)

    def has_sent_messages(self, source: SourceHost) -> bool:
        """Also true if some of the host's packets are missing, since they may hold messages."""
        peer = self._engine.members.peers.get(source.incarnation)
        return source.has_published or (peer is not None and peer.window.next < peer.window.end)

    def _may_have_lost_messages(self, source: SourceHost, was_up: bool) -> bool:
        """A host that never published causes no gap, unless it restarted while out of reach."""
        on_objects = source.has_objects and self._subscriptions.on_objects > 0
        return not was_up or self.has_sent_messages(source) or on_objects
