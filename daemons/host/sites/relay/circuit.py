"""One circuit, at the daemon that a router has opened it on.

the site with the lesser name                   the other
             terms  ------------------------->  is it better than the route that we have?
  announces the route  <----------------------  greeting
          greeting  ------------------------->  announces the route
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from odsbus._errors import DecodeError
from odsbus._protocol import frames, kinds
from odsbus._protocol.messages import circuits, sites
from odsbus._protocol.messages.snapshots import SnapshotRequestMessage
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.hosts.source_host import Route, SourceHost
from odsbus.daemons.host.objects.snapshot_server import query_of
from odsbus.daemons.host.sites import formats
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState
from odsbus.daemons.host.sites.relay.exporter import Exporter
from odsbus.daemons.host.sites.relay.importer import Importer
from odsbus.daemons.host.sites.relay.inbound_frames import InboundFrames
from odsbus.daemons.host.sites.relay.site_interest import SiteInterest
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.transports.pgm.control_packets import WRAP
from odsbus.transports.pgm.freshness import Freshness

VERSION = 1
_PATIENCE = 0.9  # Of the lease, so that the news has reached every display by its end.
_HANDSHAKE_LEASES = 2
_MIN_HEARTBEAT_S = 0.01
_MAX_LATE_S = 60.0  # A new circuit starts without a backlog, and measures the far clock anew.
_WIRE_RETRY_S = 0.001


class Fault(NamedTuple):
    """Why a circuit is to be closed, as its router is told."""

    text: str
    code: str | None = None


_TOO_SLOW = Fault("the link is too slow for the routed traffic")


class Circuit(Subsystem):
    """Runs the handshake and the heartbeats with the far relay, and announces the route."""

    def __init__(
        self, state: CircuitState, review_terms: Callable[["Circuit", circuits.CircuitTerms], None]
    ) -> None:
        super().__init__(state.local.shared)
        self.state = state
        self.epoch = 0
        self.fault: Fault | None = None
        self.is_exporting = self.is_announced = False
        self._review_terms = review_terms
        self._inbound = InboundFrames(state)
        self._importer = Importer(state, self._inbound.age_s)
        self._exporter = Exporter(state, self._handle_request)
        self._interest = SiteInterest(state, self._importer.drop_unwatched)
        self._opened_at = self._current_at = self._clock.now
        self._heartbeat_at = self._announce_at = 0.0
        self._heartbeat_s = self._settings.heartbeat_s
        self._is_late = False
        self._domains_told: dict[int, list[str] | None] = {}  # By host of this site.

    def propose(self, hosts: int, current: Route | None, current_is_failing: bool) -> None:
        self.state.id = self._rng.getrandbits(62) + 1
        epoch = self._engine.next_epoch()
        reach, hops = (current.reach, current.hops) if current else (0, 0)
        terms = circuits.CircuitTerms(
            VERSION, self.state.id, epoch, hosts, reach, hops, current_is_failing
        )
        self.state.tell(circuits.TERMS, terms)

    def greet(self) -> None:
        self.is_exporting = True
        listed = []
        for source in self._roster.near:
            self._exporter.fetcher.handle_change(source)
            listed.append(self._far(source, formats.UP if source.is_up else formats.SILENT))
        greeting = circuits.CircuitGreeting(VERSION, self.epoch, listed, float(self._heartbeat_s))
        self.state.tell(circuits.GREETING, greeting)

    # From this site.

    def export(self, source: SourceHost, payload: bytes, end: int) -> None:
        if self.is_exporting and not self.fault and source.is_near:
            try:
                self._exporter.take(source, payload, end)
            except ValueError:
                self.handle_change(source, formats.LOST)

    def handle_change(self, source: SourceHost, host_state: str) -> None:
        if not self.is_exporting:
            return
        self._exporter.fetcher.handle_change(source)
        self._exporter.ends.pop(source.host, None)
        self.state.tell(circuits.FAR_HOST, self._far(source, host_state))
        if not source.is_up:
            self._interest.handle_down(source)
        self._announce_soon()

    def _handle_request(self, source: SourceHost, record: Cursor) -> None:
        """A request for all offers or claims comes from a host that has started or lost data.
        That host may not know the route, and would ignore snapshots from it, so announce it."""
        value = record.value()
        if record.kind == kinds.INTEREST:
            self._interest.handle_interest(source, sites.InterestChange.read(value))
        elif record.kind == kinds.OFFERS_REQUEST:
            self._announce_soon()
        else:
            self._handle_snapshot_request(source, SnapshotRequestMessage.read(value))

    def _handle_snapshot_request(self, source: SourceHost, request: SnapshotRequestMessage) -> None:
        query = query_of(source, request)
        if query.is_relayed:
            return
        if query.claims:
            self._announce_soon()
        if (needs := self._interest.needs(source, request.interest_number)) is not None:
            for host, mirror in self._importer.mirrors.items():
                if request.of in (0, self.state.hosts[host].incarnation):
                    mirror.request(query, needs)

    # From the far site.

    def handle_frame(self, body: bytes) -> None:
        try:
            self._inbound.receive(body)
        except DecodeError as error:
            self.fault = self.fault or Fault(f"the far relay is at fault: {error}")
        self._clock.wake()

    def _unpack(self, body: bytes) -> None:
        record, count = Cursor(body, frames.EVENTS_HEADER.size), 0
        while record.next() and not self.fault:
            if record.kind == kinds.RELAYED and self.is_announced:
                origin = formats.read_origin(record)
                self._importer.take(origin, record.wrapped())
                count += origin.records
                continue
            count += 1
            if record.kind == kinds.GAP:
                self.fault = _TOO_SLOW
            elif record.kind == kinds.CIRCUIT:
                self._handle_message(record.subject(), record.value(), InboundFrames.sent_at(body))
        self._inbound.count(count)

    def _handle_message(self, subject: bytes, value: object, sent_at: float) -> None:
        if subject in (circuits.TERMS, circuits.GREETING):
            if (version := circuits.CircuitVersion.read(value).version) != VERSION:
                raise DecodeError(f"it speaks version {version}, and this daemon {VERSION}")
            if subject == circuits.TERMS:
                self._handle_terms(circuits.CircuitTerms.read(value))
            else:
                self._handle_greeting(circuits.CircuitGreeting.read(value))
        elif not self.is_announced:
            raise DecodeError("it did not begin with a greeting")
        elif subject == circuits.HEARTBEAT:
            self._handle_heartbeat(circuits.CircuitHeartbeat.read(value), sent_at)
        elif subject == circuits.FAR_HOST:
            far = formats.checked_far_host(sites.FarHost.read(value))
            self._handle_far_host(far)
            route = sites.RouteMessage(self.state.id)
            self._stream.add(kinds.FAR_HOST, route.as_dict() | far.as_dict())
            self._announce_soon()
        elif subject == circuits.INTEREST:
            self._exporter.handle_interest(circuits.CircuitInterest.read(value))
        elif subject == circuits.INTEREST_APPLIED:
            self._interest.handle_applied()
        elif subject == circuits.SNAPSHOT_SENT:
            self._importer.handle_snapshot_end(circuits.CircuitSnapshotSent.read(value))

    def _handle_terms(self, terms: circuits.CircuitTerms) -> None:
        self._engine.see_epoch(self.state.checked_epoch(terms.epoch))
        if not self.state.id:
            self.state.id = terms.route or 1
            self._review_terms(self, terms)

    def _handle_greeting(self, greeting: circuits.CircuitGreeting) -> None:
        self._engine.see_epoch(self.state.checked_epoch(greeting.epoch))
        if not self.state.id or self.is_announced:
            return
        # Each end applies its own lease, so the shorter one sets the interval.
        self._heartbeat_s = min(self._heartbeat_s, max(_MIN_HEARTBEAT_S, greeting.heartbeat_s))
        for far in [formats.checked_far_host(one) for one in greeting.hosts]:
            self._handle_far_host(far)
        if not self.fault:
            if not self.is_exporting:
                self.epoch = greeting.epoch
                self.greet()
            self.is_announced, self._current_at = True, self._clock.now
            self.announce()

    def _handle_far_host(self, far: sites.FarHost) -> None:
        twin = self._roster.sources.get(far.host)
        if twin and twin.is_near and twin.is_up and far.state == formats.UP:
            self.fault = Fault(
                f"{far.name} there has the id of {twin.name} here: both routers are on one bus, or "
                "a state folder was copied"
            )
        self._importer.handle_host(far)

    def _handle_heartbeat(self, heartbeat: circuits.CircuitHeartbeat, sent_at: float) -> None:
        """Only a heartbeat renews the lease, since it follows all that the far relay knew of its
        hosts."""
        self._engine.see_epoch(self.state.checked_epoch(heartbeat.epoch))
        then = self._clock.now - self._inbound.age_s(sent_at)
        self._current_at = max(self._current_at, then)
        hosts = [formats.checked_far_host(one) for one in heartbeat.hosts]
        self._pass_on(formats.read_freshness(heartbeat.ages, then), hosts)
        for host, end in zip(heartbeat.ends[::2], heartbeat.ends[1::2], strict=False):
            if mirror := self._importer.mirrors.get(host):
                mirror.end = end & WRAP
                mirror.tombstones.expire(self._clock.now)

    def _pass_on(self, freshness: Freshness, with_new_domains: list[sites.FarHost]) -> None:
        hosts = self.state.hosts
        for far in with_new_domains:
            if far.host in hosts:
                hosts[far.host] = replace(hosts[far.host], domains=far.domains)
        now = self._clock.now
        uptime_s, ages = now - self._engine.started_at, formats.written_ages(freshness, now)
        message = sites.FarAges(self.state.id, uptime_s, ages, with_new_domains)
        self._stream.add_message(kinds.FAR_AGES, message)

    # Timers.

    def step(self) -> None:
        state = self.state
        try:
            while not self.fault and (body := self._inbound.pop()):
                self._unpack(body)
            self._inbound.end_turn()
            if self.is_announced and not self.fault:
                self._advance()
        except ValueError as error:
            self.fault = Fault(f"the far relay is at fault: {error}")
        if state.channel.overflows:
            self.fault = _TOO_SLOW
        waited_s = self._clock.now - self._opened_at
        if not self.is_announced and waited_s > _HANDSHAKE_LEASES * self._lease_s:
            self.fault = Fault("the far relay does not answer")

    def _advance(self) -> None:
        state = self.state
        lease_s, age_s = self._lease_s, self._clock.now - self._current_at
        is_late = age_s >= lease_s * (0.5 if self._is_late else _PATIENCE)
        if is_late != self._is_late or self._clock.now >= self._announce_at:
            self._is_late = is_late
            self.announce()
        if age_s > lease_s + _MAX_LATE_S:
            self.fault = _TOO_SLOW
        if not is_late:
            self._clock.wake(self._current_at + lease_s * _PATIENCE)
        self._interest.step()
        self._exporter.fetcher.step()
        if self._engine.sender.backed_up:
            self._clock.wake(self._clock.now + _WIRE_RETRY_S)
        else:
            for mirror in self._importer.mirrors.values():
                mirror.work()
        if self._clock.now >= self._heartbeat_at:
            self._heartbeat_at = self._clock.now + self._heartbeat_s
            self._stream.send()  # The heartbeat covers all that clients have sent.
            ends = [number for pair in self._exporter.ends.items() for number in pair]
            self._exporter.ends.clear()
            ages = formats.written_ages(state.local.freshness.of_this_site(), self._clock.now)
            epoch, hosts = self._engine.epoch, self._with_new_domains()
            state.tell(circuits.HEARTBEAT, circuits.CircuitHeartbeat(epoch, ends, ages, hosts))
        self._clock.wake(self._heartbeat_at)

    def _announce_soon(self) -> None:
        self._announce_at = 0.0
        self._clock.wake()

    def announce(self, ended: str = "") -> None:
        state = self.state
        self._announce_at = self._clock.now + self._lease_s / 3
        near = [one.is_up for one in self._roster.near]
        are_up = near + [one.state == formats.UP for one in state.hosts.values()]
        announcement = sites.RouteAnnouncement(
            route=state.id,
            epoch=self.epoch,
            site=state.site,
            here=state.channel.spec["site"],
            hops=state.hops,
            imports=state.imports.text,
            hosts=list(state.hosts.values()),
            reach=sum(are_up),
            late=self._is_late,
            ended=ended,
        )
        self._stream.add_message(kinds.ROUTE, announcement)

    def _far(self, source: SourceHost, host_state: str) -> sites.FarHost:
        has_published = self._roster.has_sent_messages(source)
        domains = self._domains_told[source.host] = source.facts.listed_domains()
        if domains is not None:
            domains = [one for one in domains if self.state.exports.meets_keys(f"{one}.>".encode())]
        who = source.host, source.incarnation, source.name
        return sites.FarHost(*who, host_state, has_published, source.has_objects, domains)

    def _with_new_domains(self) -> list[sites.FarHost]:
        told, sources = self._domains_told, self._roster.sources
        for host in told.keys() - sources.keys():
            del told[host]
        changed = [host for host in told if told[host] != sources[host].facts.listed_domains()]
        return [self._far(sources[host], formats.UP) for host in changed if sources[host].is_near]
