"""The values of CIRCUIT records, which the relays at the two ends of a circuit exchange."""

from typing import Annotated

from msgspec import Meta, field

from odsbus._protocol.messages.base import Int, Unsigned, WireMessage
from odsbus._protocol.messages.sites import Ages, FarHosts

# The subjects of the records.
TERMS = b"terms"
GREETING = b"greeting"
HEARTBEAT = b"beat"
FAR_HOST = b"host"  # The value is a `FarHost`.
INTEREST = b"wants"
INTEREST_APPLIED = b"wanted"  # The value has no fields.
SNAPSHOT_SENT = b"answered"
CREDIT = b"credit"

# The code of the reply that ends a circuit which is just not needed now. The first release knows
# no such code, and goes by the prefix of the error.
STANDBY_CODE = "standby"
STANDBY_PREFIX = "standby: "


class CircuitVersion(WireMessage):
    """The first field of terms and of a greeting. How the rest is read depends on it."""

    version: Int


class CircuitTerms(CircuitVersion):
    """Proposes a route, and describes the route in use that it would replace."""

    route: Unsigned
    epoch: Unsigned
    hosts: Int  # How many are up at the sender's site.
    current_reach: Int = field(name="rival_reach")
    current_hops: Int = field(name="rival_hops")
    current_is_failing: bool = field(name="rival_failing")


class CircuitGreeting(CircuitVersion):
    """Accepts the route, and lists the hosts of the sender's site."""

    epoch: Unsigned
    hosts: FarHosts
    heartbeat_s: float


class CircuitHeartbeat(WireMessage):
    """Renews the route's lease. The first release sends no `ages` and `hosts`."""

    epoch: Unsigned = field(name="clock")
    ends: list[Int]  # A host and the end of its stream in turn.
    ages: Ages = field(default_factory=list)
    hosts: FarHosts = field(default_factory=list)  # Those with new domains.


class CircuitInterest(WireMessage):
    """The next change to the interest of the sender's site."""

    add: list[str]
    remove: list[str]


class CircuitSnapshotSent(WireMessage):
    """All of a host's objects have been sent, for the changes of interest up to that number."""

    host: Int
    end: Annotated[int, Meta(ge=0, le=(1 << 32) - 1)]
    interest_number: Int = field(name="wants")
    restored: list[Int]


class CircuitCredit(WireMessage):
    """The sender has put this much more on its bus."""

    records: Int
    size: Int
