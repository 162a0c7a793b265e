"""Works out how old the values of objects can be, and reports that to the clients with watches.

A value passes from its owner to the owner's daemon, through the network and perhaps through
routers, to the display's daemon, and into the display. It can be held up at each step, and each
step can fail. If every step had a time-out of its own, those time-outs would add up. So each step
passes on a time instead: everything that the owners did before it has come this far. The display
compares that time with its own clock, and needs nobody to be alive to find that a value is old.
"""

from dataclasses import dataclass, field
from typing import Any

from odsbus._protocol import kinds
from odsbus.daemons.host.clients.channel import Backlogs
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.transports.pgm.freshness import Freshness

# Shares of the lease. An owner or a host that is further behind is listed by itself.
_LATE_OWNER = 1 / 6
_LATE_HOST = 1 / 3


@dataclass(eq=False)
class FreshnessReports(Subsystem):
    """Combines the times of local owners, hosts and routes into the report that goes with each
    ping."""

    _backlogs: Backlogs
    _owners: Owners
    _publishers: RealPublishers
    _backlogged: dict[Connection, None]  # The clients whose records wait for the stream.
    _report: dict[str, Any] = field(default_factory=dict)
    _held: dict[Connection, list[dict[str, Any]]] = field(default_factory=dict)

    def of_own_objects(self) -> Freshness:
        """As of the present end of this host's stream."""
        now = as_of = self._clock.now
        late_before, late = now - self._lease_s * _LATE_OWNER, dict[int, float]()
        connections = [owner.connection for owner in self._owners.shown_live if owner.keys]
        # What these have sent may be their first object.
        connections += [one for one in self._backlogged if one.status == kinds.LIVE]
        for connection in connections:
            if (time := connection.as_of()) < late_before:
                late[connection.session] = min(time, late.get(connection.session, now))
            else:
                as_of = min(as_of, time)
        return Freshness(as_of, late)

    def of_this_site(self) -> Freshness:
        """For a relay to pass on."""
        return self._gather(self._roster.near)

    def refresh(self) -> bool:
        """Make the report anew. Returns whether any host has become late, or has caught up."""
        sources = self._roster.sources
        freshness = self._gather(list(sources.values()))
        late = [self._describe(sources.get(who), who, at) for who, at in freshness.late.items()]
        self._report = {"as_of": freshness.as_of, "late": late}
        self._held = {}
        for channel in self._backlogs.behind:
            if channel.spec["kind"] == "watch" and (since := channel.held_since) is not None:
                held = {"channel": channel.number, "since": since}
                self._held.setdefault(channel.connection, []).append(held)
        has_changed = False
        for source in sources.values():
            allowed_s = self._lease_s * (0.5 if source.is_late else 1)
            is_late = source.is_up and self._clock.now - source.as_of > allowed_s
            has_changed |= is_late != source.is_late
            source.is_late = is_late
        return has_changed

    def report_for(self, connection: Connection) -> dict[str, Any]:
        """The fields that a ping to a client with watches has in addition."""
        report = dict(self._report)
        if held := self._held.get(connection):
            report["held"] = held
        if connection.roles:
            roles = connection.roles.items()
            report["active"] = [{"channel": n, "until": one.active_until} for n, one in roles]
        return report

    def _gather(self, sources: list[SourceHost]) -> Freshness:
        now, lease_s = self._clock.now, self._lease_s
        as_of, late = now, dict[int, float]()
        is_turning_stale = bool(self._publishers.jobs.queue)
        for source in sources:
            if source.is_up:
                freshness = self._of(source)
                late.update(freshness.late)
                if source.trusted or not is_turning_stale:
                    source.as_of = freshness.as_of
            elif not source.incarnation or (now - source.since > lease_s and not is_turning_stale):
                continue  # By now the watches have been told that its objects are stale.
            if now - source.as_of > lease_s * _LATE_HOST:
                late[source.host] = source.as_of
            elif source.is_up:  # Even a host without objects may create its first.
                as_of = min(as_of, source.as_of)
        return Freshness(as_of, late)

    def _of(self, source: SourceHost) -> Freshness:
        if source is self._roster.own:
            return self.of_own_objects()
        if source.route is None:
            peer = self._engine.members.peers.get(source.incarnation)
            return peer.lease.freshness if peer else Freshness(source.as_of, {})
        far = source.route.freshness or self._of(source.route.relay)
        return Freshness(min(far.as_of, far.late.get(source.host, far.as_of)), far.late)

    def _describe(self, source: SourceHost | None, who: int, as_of: float) -> dict[str, Any]:
        """`domains` are those in which a watch is incomplete without it. None means all."""
        late: dict[str, Any] = {"id": who, "as_of": as_of}
        if source is None:
            return late | {"status": kinds.OWNER_SILENT, "domains": []}
        status = kinds.HOST_SILENT
        if source.route:
            far = source.route.freshness
            if not (far and who in far.late and far.late[who] <= as_of):
                status = kinds.SITE_LOST
        elif source.is_up and self._roster.is_heard(source, _LATE_HOST):
            status = kinds.HOST_LATE
        domains = source.facts.listed_domains()
        return late | {"status": status, "host": source.name, "domains": domains}
