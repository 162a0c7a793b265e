"""The messages about other sites that a relay exchanges with the hosts of its own site."""

from typing import Annotated

from msgspec import Meta, field

from odsbus._protocol.messages.base import Epoch, Int, Unsigned, WireMessage

MAX_FAR_HOSTS = 1000


class FarHost(WireMessage):
    """A host of another site, as that site knows it. In a FAR_HOST it follows a `RouteMessage`."""

    host: Unsigned
    incarnation: Unsigned = field(name="run")
    name: str
    state: str
    has_published: bool  # Whether or not any of its messages were routed here.
    has_objects: bool
    # The domains in which it has owned objects that may be routed here. None means unknown.
    domains: list[str] | None = None


FarHosts = Annotated[list[FarHost], Meta(max_length=MAX_FAR_HOSTS)]
# The freshness of a site's objects: ids and milliseconds in turn.
Ages = Annotated[list[Unsigned], Meta(max_length=2 * (MAX_FAR_HOSTS + 1))]


class RouteMessage(WireMessage):
    """The field that every message from a relay starts with."""

    route: Int


class RouteAnnouncement(WireMessage):
    """ROUTE: the sender relays `site`. Hosts follow the route with the greatest (epoch, id)."""

    route: Unsigned
    epoch: Epoch
    site: str
    here: str  # What the relay calls this site.
    hops: Int
    imports: str  # Patterns, separated by spaces.
    hosts: FarHosts
    reach: Int  # How many hosts are up, at both ends.
    late: bool
    ended: str  # Why the route has ended, or empty.


class FarAges(RouteMessage):
    """FAR_AGES: the far site's freshness, as of the relay's uptime."""

    uptime_s: float
    ages: Ages
    hosts: FarHosts  # Those with new domains.


class InterestChange(WireMessage):
    """INTEREST: the changes to a host's interest in other sites or, with `all`, the whole of it."""

    number: Int
    all: bool
    add: list[str]
    remove: list[str]


class InterestApplied(RouteMessage):
    """INTEREST_APPLIED: these changes are in effect. Number 0 drops the host's interest."""

    numbers: list[Int]  # A host's incarnation and its `InterestChange.number` in turn.
