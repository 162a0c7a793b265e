"""The records of hosts, of the snapshots that they owe this host, and of routes to other sites."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from odsbus._protocol.messages.sites import FarHost
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.hosts.host_facts import HostFacts
from odsbus.daemons.host.hosts.routed_patterns import RouteScope
from odsbus.daemons.host.hosts.unbroken_stream import UnbrokenStream
from odsbus.transports.pgm.freshness import Freshness
from odsbus.transports.pgm.lease import PeerLease

MAX_SOURCES = 4096


def spacing_s(hosts: int) -> float:
    """The least time between a host's packets of snapshot requests, and between its snapshots.

    Every host receives them all, so on a large bus each one must serve many watches.
    """
    return min(0.01 * max(0, hosts - 2), 0.25)


class HostState(Enum):
    """Whether a host is heard. A silent one may only be cut off; one that is gone has left or
    restarted."""

    EXPECTED = "expected"  # Known from the disk or from another host, and not yet heard.
    UP = "up"
    SILENT = "silent"
    GONE = "gone"


@dataclass(slots=True, eq=False)
class SnapshotRequest:
    """One of this host's requests for initial state."""

    number: int
    patterns: list[bytes]
    claims: bool
    of: int  # The incarnation that is to reply, or 0 for all.
    requested_at: float
    repeat_at: float
    begun: set[int] = field(default_factory=set)  # The hosts whose snapshot has begun.


class PreviousIncarnation(NamedTuple):
    """How far the stream of a host had come when its daemon restarted."""

    incarnation: int
    delivered_upto: int | None
    has_gaps: bool


_NO_PREVIOUS = PreviousIncarnation(0, None, False)


@dataclass(slots=True, eq=False)
class SourceHost:
    """What this host knows of one host, which may be itself or at another site."""

    host: int
    name: str  # Empty if it is known only from the objects that a watch remembers.
    state: HostState
    since: float
    incarnation: int = 0
    lease: PeerLease | None = None  # Of a host of this site. It maps that host's clock onto ours.
    # Replaced whenever some of its changes may have been missed. An object is kept current by its
    # changes only while it holds the present token.
    token: UnbrokenStream = field(default_factory=UnbrokenStream)
    # After a loss, its records about objects are trusted again once the snapshot for this request
    # begins.
    trusted_from: int = 0
    begun: int = 0
    pending: dict[int, SnapshotRequest] = field(default_factory=dict)
    restored: set[int] = field(default_factory=set)
    objects: dict[bytes, Any] = field(default_factory=dict)
    has_published: bool = False
    has_objects: bool = False
    facts: HostFacts = field(default_factory=HostFacts)
    generation: int = 0  # Rises when it is forgotten, and when it comes back after that.
    expected_until: float = 0.0
    # It counts as missing until it has served the requests up to this number.
    missing_upto: int = 0
    echoed_at: float = -float("inf")  # Up to when it is known to have heard this host.
    known_at: float = 0.0  # When this host learned of it.
    # It counts towards a majority, since all hosts with a standby member know of it by now.
    is_voter: bool = False
    had_member_at: dict[str, float] = field(default_factory=dict)  # By standby group: when last.
    delivered_upto: int | None = None  # The sequence number after the last batch of its stream.
    has_gaps: bool = False  # It went down before a snapshot had made up for a loss in its stream.
    previous: PreviousIncarnation = _NO_PREVIOUS
    has_left: bool = False  # Its daemon was stopped, and has not been heard since.
    was_reported_missing: bool = False  # Since it went down.
    resynced_by: int = 0  # The last request for all its watched objects.
    missed_changes: bool = False
    as_of: float = 0.0  # All that its owners did before then has come here.
    is_late: bool = False  # It is heard, but `as_of` is more than a lease ago.
    route: "Route | None" = None  # By which a host of another site is heard.
    # By incarnation: how far its stream has come by any route, and when.
    relayed_ends: dict[int, tuple[int, float]] = field(default_factory=dict)

    def begin_incarnation(self, incarnation: int, name: str) -> None:
        self.previous = PreviousIncarnation(self.incarnation, self.delivered_upto, self.has_gaps)
        self.incarnation, self.name, self.delivered_upto = incarnation, name, None
        self.restored = set()
        self.trusted_from = 0
        self.has_published = False

    @property
    def is_up(self) -> bool:
        return self.state is HostState.UP

    @property
    def is_far(self) -> bool:
        return "@" in self.name

    @property
    def is_near(self) -> bool:
        return bool(self.name) and not self.is_far

    @property
    def trusted(self) -> bool:
        return self.is_up and self.begun >= self.trusted_from


class MissingHosts(NamedTuple):
    """The hosts that a `Synced` names, and the domains in which they have owned objects."""

    names: list[str]
    domains: set[str] | None  # None means that one of them may have objects in any domain.

    def affects(self, domain: str) -> bool:
        if self.domains is None:
            return True
        return bool(self.domains) if domain in ("*", ">") else domain in self.domains


@dataclass(slots=True, eq=False)
class Route:
    """The way to another site, through one relay of this site."""

    id: int
    epoch: int
    site: str
    here: str  # What its relay calls this site.
    hops: int
    relay: SourceHost
    imports: RouteScope
    hosts: dict[int, FarHost]
    followed_at: float
    reach: int = 0  # The hosts that are up, at both ends.
    freshness: Freshness | None = None  # Of the far site's objects, once its relay has said.
    is_late: bool = False
    late_since: float = 0.0
    confirmed: int = 0  # The relay has applied this host's interest up to this number.
    # A subscription is added once the relay has applied its interest. Before that, it could get
    # some of its messages and miss others.
    subscriptions: Subscriptions = field(default_factory=Subscriptions)
    # With the interest number that each awaits.
    waiting: dict[ClientChannel, int] = field(default_factory=dict)

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.id
