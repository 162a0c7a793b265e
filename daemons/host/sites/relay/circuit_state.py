"""What the parts of one circuit share."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.messages.base import WireMessage
from odsbus._protocol.messages.sites import FarHost
from odsbus.daemons.host.clients.channel import Backlogs, ClientChannel
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import Directory
from odsbus.daemons.host.hosts.route_scope import RouteScope
from odsbus.daemons.host.objects.freshness import FreshnessReports
from odsbus.daemons.host.sites.interest import Interest
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem

_MAX_RECENT = 20_000
_MAX_CACHED = 65536
_MAX_LEAD = 1 << 52  # What a million restarts add to a clock.


class RecentNumbers(OrderedDict[int, None]):
    """A bounded set that forgets the number which was noted longest ago."""

    def note(self, number: int) -> None:
        self[number] = None
        self.move_to_end(number)
        if len(self) > _MAX_RECENT:
            self.popitem(last=False)


class FilterCache(dict[bytes, bool]):
    """Caches whether each recent subject passes a filter."""

    def __init__(self, decide: Callable[[bytes], bool]) -> None:
        self._decide = decide

    def __missing__(self, subject: bytes) -> bool:
        if len(self) >= _MAX_CACHED:
            self.clear()
        verdict = self[subject] = self._decide(subject)
        return verdict


def changed_key(subject: bytes) -> bytes:
    """The object that a SET or an UPDATE is of, or else a key that nothing matches."""
    match subject.split(b".", 3):
        case [b"ODS", domain, b"modify", rest] if b"." in rest:
            return domain + b"." + rest.rpartition(b".")[0]
    return b"_"


@dataclass(frozen=True, kw_only=True)
class LocalBus(SharedServices):
    """This site's side of every circuit: what a relay reads from, and publishes to."""

    backlogs: Backlogs
    freshness: FreshnessReports
    directory: Directory
    registry: ListenerRegistry
    ledgers: dict[int, int]  # By host.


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
    local_callers: RecentNumbers = field(default_factory=RecentNumbers)
    far_callers: RecentNumbers = field(default_factory=RecentNumbers)
    far_holders: RecentNumbers = field(default_factory=RecentNumbers)

    def tell(self, subject: bytes, message: WireMessage) -> None:
        """Send a message to the relay at the other end."""
        self.channel.add(kinds.CIRCUIT, subject, message.as_dict())

    def checked_epoch(self, epoch: int) -> int:
        """Refuse a far epoch that is implausibly high. Every host here would adopt and save it, and
        epochs could run out for good."""
        if epoch > self.local.engine.epoch + _MAX_LEAD:
            raise DecodeError("its epoch clock is implausibly far ahead")
        return epoch

    def is_far_incarnation(self, incarnation: object) -> bool:
        return any(far.incarnation == incarnation for far in self.hosts.values())

    def is_served_there(self, subject: bytes) -> bool:
        routes = [offer.source.route for offer in self.local.directory.servants(subject)]
        return any(one and one.id == self.id for one in routes) and self.exports.has_subject(
            subject
        )

    def is_ledger_here(self, ledger: int) -> bool:
        sources = self.local.roster.sources
        return any(
            its == ledger and host in sources and sources[host].is_near
            for host, its in self.local.ledgers.items()
        )


class CircuitPart(Subsystem):
    """A subsystem that serves one circuit."""

    def __init__(self, state: CircuitState) -> None:
        super().__init__(state.local)
        self._state = state
