"""A route: the circuit to another site that this host listens to, by way of some relay."""

from dataclasses import dataclass, field

from odsbus.daemons.host.channels import Channel
from odsbus.daemons.host.sites.formats import FarHost
from odsbus.daemons.host.sites.scope import Scope
from odsbus.daemons.host.sources import Source
from odsbus.daemons.host.subscriptions import Subscriptions
from odsbus.transports.pgm.freshness import Freshness


@dataclass(slots=True, eq=False)
class Route:
    id: int
    epoch: int
    site: str
    here: str  # What its relay calls this site.
    hops: int
    relay: Source
    imports: Scope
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
