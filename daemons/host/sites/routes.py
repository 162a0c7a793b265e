"""Every host's side of routing: it follows one route to each site, whose hosts join its roster.

A far host's stream comes inside its relay's. So it is down when the route is, and any break in the
relay's stream ends the route.
"""

from msgspec.structs import replace

from odsbus._protocol import kinds
from odsbus._protocol.messages import sites
from odsbus._protocol.messages.name_checks import checked_name, checked_pattern
from odsbus._protocol.messages.sites import FarHost, RouteAnnouncement
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.hosts.expected_hosts import Cause
from odsbus.daemons.host.hosts.routed_patterns import RouteScope
from odsbus.daemons.host.hosts.source_host import HostState, Route, SourceHost
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.sites import formats
from odsbus.daemons.host.sites.own_interest import HostInterest
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.daemons.host.subsystem_callbacks import Callbacks
from odsbus.transports.pgm.control_packets import Identity
from odsbus.transports.pgm.events import PeerChanged
from odsbus.transports.pgm.packets import signed_distance

MAX_SITES = 64
ROUTE_KINDS = (kinds.RELAYED, kinds.ROUTE, kinds.FAR_HOST, kinds.FAR_AGES, kinds.INTEREST_APPLIED)
_MAX_INCARNATIONS = 4
_COMPARABLE_S = 3600.0  # In this time no host's sequence numbers get halfway round.


class Routes(Subsystem):
    """Follows the best announced route to each site, and unwraps the far hosts' batches."""

    def __init__(
        self, shared: SharedServices, registration: Registration, interest: HostInterest
    ) -> None:
        super().__init__(shared)
        self.by_site = interest.routes
        self.relayed = Callbacks[SourceHost, bytes]()  # A batch of that far host's stream has come.
        self._interest = interest
        self._by_id: dict[int, Route] = {}
        self._ignored_until: dict[int, float] = {}  # Routes that are not followed again until then.
        self._registration = registration

    def deliver(self, relay: SourceHost, record: Cursor) -> None:
        if not relay.is_up or relay.route:
            return
        if record.kind == kinds.RELAYED:
            self._handle_relayed(relay, record)
        elif record.kind == kinds.ROUTE:
            self._handle_route(relay, RouteAnnouncement.read(record.value()))
        else:
            news = record.value()
            route = self._by_id.get(sites.RouteMessage.read(news).route)
            if route is None or route.relay is not relay:
                return
            if record.kind == kinds.FAR_HOST:
                self._handle_far_host(route, formats.checked_far_host(FarHost.read(news)))
            elif record.kind == kinds.FAR_AGES:
                self._handle_ages(route, sites.FarAges.read(news))
            else:
                self._handle_interest_applied(route, sites.InterestApplied.read(news).numbers)

    def handle_break(self, relay: SourceHost, after_break: bool) -> None:
        now, pause_s = self._clock.now, self._lease_s / 3
        for route in [one for one in self.by_site.values() if one.relay is relay]:
            # Following a route takes a burst of packets, which may be what keeps being lost.
            if now - route.followed_at < pause_s:
                ignored = self._ignored_until.items()
                self._ignored_until = {number: until for number, until in ignored if until > now}
                self._ignored_until[route.id] = now + pause_s
            self._end(route, f"this host lost track of its router on {relay.name}")

    def _handle_relayed(self, relay: SourceHost, record: Cursor) -> None:
        origin = formats.read_origin(record)
        route = self._by_id.get(origin.route)
        far = route.hosts.get(origin.host) if route and route.relay is relay else None
        source = self._source_of(route, far) if route and far else None
        if far is None or source is None:
            return
        # Whatever an earlier route has brought must not come again, nor any older state.
        ends, now = source.relayed_ends, self._clock.now
        last, heard_at = ends.get(far.incarnation, (0, -float("inf")))
        ahead = signed_distance(origin.end, last) if now - heard_at < _COMPARABLE_S else 1
        if ahead > 0 or (ahead == 0 and origin.is_snapshot):
            ends[far.incarnation] = (origin.end, now)
            if len(ends) > _MAX_INCARNATIONS:
                del ends[next(iter(ends))]
            self.relayed.emit(source, record.wrapped())
        else:
            self._engine.counters.dropped_duplicate += 1

    def _handle_route(self, relay: SourceHost, news: RouteAnnouncement) -> None:
        number, site = news.route, checked_name(news.site)
        epoch, ended = news.epoch, news.ended
        self._engine.see_epoch(epoch)
        route = self.by_site.get(site)
        if route and route.id == number and route.relay is relay:
            if ended:
                self._end(route, ended)
            else:
                self._update(route, news)
        elif not ended and (route.rank < (epoch, number) if route else self._may_follow(number)):
            imports = [checked_pattern(one).decode() for one in news.imports.split()]
            hosts = {one.host: one for one in [formats.checked_far_host(far) for far in news.hosts]}
            here, hops = checked_name(news.here), news.hops
            if route:
                self._end(route, f"the router on {relay.name} takes over")
            scope = RouteScope(" ".join(imports))
            route = Route(number, epoch, site, here, hops, relay, scope, hosts, self._clock.now)
            self._follow(route, news)

    def _may_follow(self, number: int) -> bool:
        has_room = len(self.by_site) < MAX_SITES and number not in self._by_id
        return has_room and self._clock.now >= self._ignored_until.get(number, 0.0)

    def _follow(self, route: Route, news: RouteAnnouncement) -> None:
        self.by_site[route.site] = self._by_id[route.id] = route
        self._interest.handle_followed(route)
        # Other hosts that it does not list stay missing: its router may be cut off from them.
        roster = self._roster
        names = {self._identity(route, far).name for far in route.hosts.values()}
        for source in list(roster.sources.values()):
            is_replaced = source.name in names and source.host not in route.hosts
            if is_replaced and not source.is_up:
                source.state = HostState.GONE
                roster.expected.forget(source, Cause.REPLACED)
        route.is_late = True
        self._update(route, news)

    def _update(self, route: Route, news: RouteAnnouncement) -> None:
        route.reach = news.reach
        was_late, route.is_late = route.is_late, news.late
        if route.is_late and not was_late:
            route.late_since = self._clock.now
            self._cut_off(route, "nothing recent has come over the link")
        elif was_late and not route.is_late:
            for far in route.hosts.values():
                self._show(route, far)
            text = f"site {route.site} is within reach, by the router on {route.relay.name}"
            self._advisories.clear(f"site {route.site}")
            self._advisories.tell("site.up", text, site=route.site)

    def _end(self, route: Route, why: str) -> None:
        del self.by_site[route.site]
        self._by_id.pop(route.id, None)
        self._cut_off(route, why)
        for source in self._roster.sources.values():
            if source.route is route:
                source.route = None

    def _cut_off(self, route: Route, why: str) -> None:
        text = f"site {route.site} is out of reach: {why}"
        for source in list(self._roster.sources.values()):
            if source.route is route and source.is_up:
                self._roster.cut_off(source, self._clock.now)
        self._registration.report_loss(route, text)
        self._advisories.begin(f"site {route.site}", "site.down", text, site=route.site)
        self._clock.wake()

    def _handle_far_host(self, route: Route, far: FarHost) -> None:
        formats.note(route.hosts, far)
        source, roster = self._source_of(route, far), self._roster
        if source is None:
            return
        if source.incarnation == far.incarnation:
            source.has_published |= far.has_published
            source.has_objects |= far.has_objects
        if far.state == formats.UP and not route.is_late:
            self._show(route, far)
        elif far.state == formats.FORGOTTEN:
            if source.is_up:
                roster.cut_off(source, self._clock.now)
            if source.state is HostState.SILENT:
                reason = f"{source.name} is given up: messages may be missing"
                self._registration.report_loss(route, reason)
            if source.name:
                cause = Cause.OPERATOR if source.has_objects else Cause.IDLE
                roster.expected.forget(source, cause)
        elif change := formats.BREAKS.get(far.state):
            roster.handle_change(PeerChanged(self._identity(route, far), change), self._clock.now)

    def _show(self, route: Route, far: FarHost) -> None:
        if source := self._source_of(route, far):
            identity, is_up = self._identity(route, far), far.state == formats.UP
            self._roster.handle_far_host(source, identity, is_up, self._clock.now)
            self._roster.expected.note_domains(source, far.domains)

    def _handle_ages(self, route: Route, news: sites.FarAges) -> None:
        before = route.freshness
        then = self._roster.time_of(route.relay, news.uptime_s)
        route.freshness = formats.read_freshness(news.ages, then)
        for far in [formats.checked_far_host(far) for far in news.hosts]:
            if known := route.hosts.get(far.host):
                route.hosts[far.host] = replace(known, domains=far.domains)
            if (source := self._roster.sources.get(far.host)) and source.route is route:
                self._roster.expected.note_domains(source, far.domains)
        if before is None or before.late or self._clock.now - before.as_of > self._lease_s / 2:
            self._engine.has_caught_up = True

    def _handle_interest_applied(self, route: Route, pairs: list[int]) -> None:
        for incarnation, number in zip(pairs[::2], pairs[1::2], strict=False):
            if incarnation == self._roster.own.incarnation and number:
                self._interest.handle_confirmed(route, number)
            elif incarnation == self._roster.own.incarnation:
                self._end(route, f"its router on {route.relay.name} does not hear this host")
                return

    def _source_of(self, route: Route, far: FarHost) -> SourceHost | None:
        """None if that host is heard by some other way, or that incarnation of it has ended."""
        source = self._roster.source_for(far.host, self._clock.now)
        if source.route is not route:
            if source.is_up or far.incarnation in list(source.relayed_ends)[:-1]:
                return None
            source.route = route
        return source

    def _identity(self, route: Route, far: FarHost) -> Identity:
        return Identity(far.incarnation, far.host, f"{far.name}@{route.site}", 0)
