"""The circuits of this host's routers. Of all that could join two sites, one is in use.

Routers keep opening circuits, and daemons refuse those that are no better than the route that they
have. One is better if more hosts are up at its two ends, or as many and it has fewer hops. So a
router that is cut off from its own site loses the route to one that is not. Any is better
than one that has worked, and has now been late for a lease.
"""

from odsbus._errors import DecodeError
from odsbus._protocol import frames
from odsbus._protocol.messages.circuits import STANDBY_CODE, STANDBY_PREFIX, CircuitTerms
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.hosts.routed_patterns import RouteScope
from odsbus.daemons.host.hosts.source_host import Route, SourceHost
from odsbus.daemons.host.sites import formats
from odsbus.daemons.host.sites.relay.circuit import Circuit, Fault
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState, LocalBus
from odsbus.daemons.host.sites.routes import MAX_SITES
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.daemons.host.subsystem_callbacks import Callbacks
from odsbus.transports.pgm.control_packets import WRAP
from odsbus.transports.pgm.events import PeerChange

# What a path waits for each extra hop. Otherwise ever shorter paths would each be used in turn.
_HEAD_START_S = 0.6
_MAX_HEAD_START_S = 1.5
_PROVEN_S = 30.0
_STATES = {PeerChange.JOINED: formats.UP, PeerChange.REVIVED: formats.UP, None: formats.FORGOTTEN}
_STATES |= {change: state for state, change in formats.BREAKS.items()}


class Circuits(Subsystem):
    """Opens circuits, compares each with the route in use, and closes those that fail or lose."""

    def __init__(self, local: LocalBus, routes: dict[str, Route]) -> None:
        super().__init__(local.shared)
        self.by_channel: dict[ClientChannel, Circuit] = {}
        # The channel must be closed, with that error and code.
        self.refused = Callbacks[ClientChannel, str, str | None]()
        self._local = local
        self._routes = routes
        self._challenged_at: dict[str, float] = {}
        self._sought: dict[str, tuple[float, float]] = {}  # When first and last, without a route.

    def open(self, channel: ClientChannel) -> None:
        spec = channel.spec
        imports, exports = RouteScope(spec["imports"]), RouteScope(spec["exports"])
        state = CircuitState(self._local, channel, spec["pattern"], spec["hops"], imports, exports)
        if not self.by_channel:  # Only now, so that other hosts pay nothing for each batch.
            self._stream.sent.connect(self._export_own)
        circuit = self.by_channel[channel] = Circuit(state, self._review_terms)
        circuit.fault = self._refusal(spec["site"])
        if spec["site"] < state.site and not circuit.fault:
            self._propose(circuit)
        self._clock.wake()

    def close(self, channel: ClientChannel) -> None:
        circuit = self.by_channel.pop(channel, None)
        if circuit and not self.by_channel:
            self._stream.sent.handlers.remove(self._export_own)
        if circuit and circuit.is_announced:
            why = circuit.fault.text if circuit.fault else "its router, or the link, is lost"
            circuit.announce(ended=why)

    def handle_frame(self, connection: Connection, body: bytes) -> None:
        if len(body) < frames.EVENTS_HEADER.size:
            raise DecodeError("a circuit frame is cut short")
        channel = connection.channels.get(frames.EVENTS_HEADER.unpack_from(body)[0])
        if channel in self.by_channel:
            self.by_channel[channel].handle_frame(body)

    def export(self, source: SourceHost, payload: bytes, end: int) -> None:
        for circuit in self.by_channel.values():
            circuit.export(source, payload, end & WRAP)

    def _export_own(self, payload: bytes, end: int) -> None:
        self.export(self._roster.own, payload, end)

    def handle_change(self, source: SourceHost, change: PeerChange | None) -> None:
        for circuit in self.by_channel.values() if source.is_near else ():
            circuit.handle_change(source, _STATES[change])

    def step(self) -> None:
        for channel, circuit in list(self.by_channel.items()):
            route, state = self._routes.get(circuit.state.site), circuit.state
            if circuit.is_exporting and route and route.rank > (circuit.epoch, state.id):
                circuit.fault = _standby(f"the router on {route.relay.name} has taken over")
            elif not channel.connection.is_responsive(self._clock.now):
                circuit.fault = Fault("its router is silent")
            circuit.step()
            if circuit.fault:
                self.refused.emit(channel, *circuit.fault)

    def _refusal(self, site: str) -> Fault | None:
        if other := next((one for one in self._routes.values() if one.here != site), None):
            relay = other.relay.name
            return Fault(f"the router on {relay} calls this site {other.here}, and not {site}")
        if len(self.by_channel) > 2 * MAX_SITES:
            return Fault(f"a host may have {2 * MAX_SITES} circuits")
        if not self._local.directory.is_complete():  # Other routers may yet announce routes.
            return _standby("the daemon is still meeting the hosts of its site")
        return None

    def _propose(self, circuit: Circuit) -> None:
        state, route = circuit.state, self._routes.get(circuit.state.site)
        head_start_s = min((state.hops - 1) * _HEAD_START_S, _MAX_HEAD_START_S)
        if route:
            self._sought.pop(state.site, None)
            again_at = self._challenged_at.get(state.site, 0.0) + self._lease_s / 6
            if self._clock.now < again_at:
                circuit.fault = _in_use(route)
                return
            challenged = self._challenged_at.items()
            self._challenged_at = {site: at for site, at in challenged if site in self._routes}
            self._challenged_at[state.site] = self._clock.now
        elif self._sought_for_s(state.site) < head_start_s:
            circuit.fault = _standby("a shorter path may yet be found")
            return
        circuit.propose(self._steady_hosts(), route, self._is_failing(route))

    def _is_failing(self, route: Route | None) -> bool:
        """A route that was late from its start does not count: any other would be late under the
        same load."""
        if not (route and route.is_late and route.late_since - route.followed_at >= _PROVEN_S):
            return False
        return self._clock.now - route.late_since >= self._lease_s

    def _sought_for_s(self, site: str) -> float:
        now, keep_s = self._clock.now, max(self._lease_s, 2)
        self._sought = {key: at for key, at in self._sought.items() if now - at[1] < keep_s}
        first, _ = self._sought[site] = (self._sought.get(site, (now, now))[0], now)
        return now - first

    def _review_terms(self, circuit: Circuit, terms: CircuitTerms) -> None:
        state, route = circuit.state, self._routes.get(circuit.state.site)
        offered = (terms.hosts + self._steady_hosts(), -state.hops)
        current = (terms.current_reach, -terms.current_hops)
        if terms.current_is_failing or self._is_failing(route):
            route, current = None, (0, 0)
        if route and offered <= (route.reach, -route.hops):
            circuit.fault = _in_use(route)
        elif offered <= current:
            circuit.fault = _standby("the route in use reaches as many hosts")
        else:
            circuit.epoch = self._engine.next_epoch()
            circuit.greet()

    def _steady_hosts(self) -> int:
        """Counts this site's hosts, without those that are just coming or going, since the route in
        use may count those differently."""
        long_ago, roster = self._clock.now - self._lease_s, self._roster
        steady = [one for one in roster.near if one.since <= long_ago and roster.is_heard(one)]
        return len({roster.own, *steady})


def _standby(reason: str) -> Fault:
    return Fault(STANDBY_PREFIX + reason, STANDBY_CODE)


def _in_use(route: Route) -> Fault:
    return _standby(f"the router on {route.relay.name} has the route")
