"""What the parts of one circuit share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from odsbus._bounded import BoundedDict
from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.messages.base import WireMessage
from odsbus._protocol.messages.sites import FarHost
from odsbus.daemons.host.clients.channel import Backlogs, ClientChannel
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import Directory
from odsbus.daemons.host.hosts.routed_patterns import RouteScope
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.objects.freshness import FreshnessReports
from odsbus.daemons.host.sites.interest_patterns import Interest
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.transports.certified.listener_wire_form import Acks

_MAX_RECENT = 20_000

_MAX_LEAD = 1 << 52  # What a million restarts add to a clock.


def _recent_numbers() -> BoundedDict[int, None]:
    return BoundedDict(_MAX_RECENT)


@dataclass(frozen=True)
class LocalBus:
    """This site's side of every circuit: what a relay reads from, and publishes to."""

    shared: SharedServices
    backlogs: Backlogs
    freshness: FreshnessReports
    directory: Directory
    registry: ListenerRegistry
    hosts_of: Callable[[int], list[SourceHost]]  # Those that have a ledger.


@dataclass(slots=True)
class CircuitState:
    """What the importing and the exporting half of one circuit both know."""

    local: LocalBus
    channel: ClientChannel
    site: str
    hops: int
    imports: RouteScope
    exports: RouteScope
    id: int = 0
    hosts: dict[int, FarHost] = field(default_factory=dict)
    local_interest: Interest = field(default_factory=Interest)
    far_interest: Interest = field(default_factory=Interest)
    # The sessions whose calls were routed, so that replies to them are routed back.
    local_callers: BoundedDict[int, None] = field(default_factory=_recent_numbers)
    far_callers: BoundedDict[int, None] = field(default_factory=_recent_numbers)
    far_holders: BoundedDict[int, None] = field(default_factory=_recent_numbers)

    def tell(self, subject: bytes, message: WireMessage) -> None:
        """Send a message to the relay at the other end."""
        self.channel.add(kinds.CIRCUIT, subject, message.as_dict())

    def checked_epoch(self, epoch: int) -> int:
        """Refuse a far epoch that is implausibly high. Every host here would adopt and save it, and
        epochs could run out for good."""
        if epoch > self.local.shared.engine.epoch + _MAX_LEAD:
            raise DecodeError("its epoch clock is implausibly far ahead")
        return epoch

    def is_far_incarnation(self, incarnation: object) -> bool:
        return any(far.incarnation == incarnation for far in self.hosts.values())

    def is_served_there(self, subject: bytes) -> bool:
        routes = [offer.source.route for offer in self.local.directory.servants(subject)]
        is_served = any(one and one.id == self.id for one in routes)
        return is_served and self.exports.has_subject(subject)

    def is_ledger_here(self, ledger: int) -> bool:
        return any(host.is_near for host in self.local.hosts_of(ledger))

    def of_other_ledgers(self, acks: Acks) -> Acks:
        return {key: ranges for key, ranges in acks.items() if not self.is_ledger_here(key[1])}


class CircuitPart(Subsystem):
    """A subsystem that serves one circuit."""

    def __init__(self, state: CircuitState) -> None:
        super().__init__(state.local.shared)
        self._state = state
