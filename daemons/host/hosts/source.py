"""The hosts that objects can come from, this one included, and the asks for their state."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from odsbus._protocol.messages.sites import FarHost
from odsbus.daemons.host.clients.channel import Channel
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.hosts.host_facts import HostFacts
from odsbus.daemons.host.hosts.route_scope import RouteScope
from odsbus.transports.pgm.freshness import Freshness

MAX_SOURCES = 4096


def spacing_s(hosts: int) -> float:
    """The least time between a host's packets of asks, and between its answers.

    Every host hears them all, so on a large bus each packet must serve many.
    """
    return min(0.01 * max(0, hosts - 2), 0.25)


class HostState(Enum):
    EXPECTED = "expected"  # Known from the disk or from another host, and not yet heard.
    UP = "up"
    SILENT = "silent"
    GONE = "gone"


@dataclass(slots=True, eq=False)
class SnapshotRequest:
    number: int
    patterns: list[bytes]
    claims: bool
    of: int  # The run that is asked, or 0 for all.
    asked_at: float
    repeat_at: float
    begun: set[int] = field(default_factory=set)  # The hosts whose answer has begun.


@dataclass(slots=True, eq=False)
class Source:
    host: int
    name: str  # Empty if it is known only from the objects that a watch remembers.
    state: HostState
    since: float
    incarnation: int = 0
    # Replaced whenever some of its changes may have been missed. An object is kept current by its
    # changes only while it holds the present token.
    token: object = field(default_factory=object)
    # After a break, what it says of objects counts again from the answer to this ask on.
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
    # It counts as missing until it has answered the asks up to this number.
    missing_upto: int = 0
    echoed_at: float = -float("inf")  # Up to when it is known to have heard this host.
    known_at: float = 0.0  # When this host learned of it.
    # Every host with a member of a standby group must have heard of it, so it may be a witness.
    is_voter: bool = False
    delivered_upto: int | None = None  # The sequence number after the last batch of its stream.
    has_holes: bool = False  # It went down before it had made up for a break in its stream.
    # Its previous incarnation, how far that was delivered, and whether with holes.
    previous: tuple[int, int | None, bool] = (0, None, False)
    has_left: bool = False  # Its daemon was stopped, and has not been heard since.
    was_named: bool = False  # As missing, since it went down.
    resynced_by: int = 0  # The last ask for all that it has.
    missed_changes: bool = False
    as_of: float = 0.0  # All that its owners did before then has come here.
    is_late: bool = False  # It is heard, but `as_of` is more than a lease ago.
    route: "Route | None" = None  # By which a host of another site is heard.
    # How far each of its runs has been heard that way, and when.
    relayed_ends: dict[int, tuple[int, float]] = field(default_factory=dict)

    @property
    def is_far(self) -> bool:
        return "@" in self.name

    @property
    def is_near(self) -> bool:
        return bool(self.name) and not self.is_far

    @property
    def trusted(self) -> bool:
        return self.state is HostState.UP and self.begun >= self.trusted_from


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
    id: int
    epoch: int
    site: str
    here: str  # What its relay calls this site.
    hops: int
    relay: Source
    imports: RouteScope
    hosts: dict[int, FarHost]
    followed_at: float
    reach: int = 0  # The hosts that are up, at both ends.
    freshness: Freshness | None = None  # Of the far site's objects, once its relay has said.
    is_late: bool = False
    late_since: float = 0.0
    confirmed: int = 0  # This host's wants up to that number are in effect.
    # Only a subscription whose want is in effect gets anything, or it could get just some of it.
    subscriptions: Subscriptions = field(default_factory=Subscriptions)
    waiting: dict[Channel, int] = field(default_factory=dict)  # For that number.

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.id
