"""The combined interest of this site's hosts in one far site."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.messages import circuits
from odsbus._protocol.messages.sites import InterestApplied, InterestChange
from odsbus._protocol.subjects import literal_prefix
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.sites import interest_patterns
from odsbus.daemons.host.sites.relay.circuit_state import CircuitPart, CircuitState


@dataclass(slots=True)
class _HostShare:
    """One host's patterns, as of its change with that number."""

    incarnation: int
    number: int = 0
    items: dict[bytes, None] = field(default_factory=dict)


class SiteInterest(CircuitPart):
    """Sends the far relay the union of the hosts' interest, and tells each host once its own is
    applied."""

    def __init__(self, state: CircuitState, unwatch: Callable[[list[bytes] | None], None]) -> None:
        super().__init__(state)
        self._unwatch = unwatch
        # A pattern lingers, so that a restarted display finds its state still mirrored.
        self._counter = interest_patterns.InterestCounter(linger_s=self._lease_s)
        self._shares: dict[SourceHost, _HostShare] = {}
        self._sent = self._effective = self._last_adding = self._last_watching = 0
        self._in_flight: deque[tuple[list[bytes], list[bytes]]] = deque()
        self._promised: dict[SourceHost, deque[tuple[int, int]]] = {}  # Our number, and the host's.

    def handle_interest(self, source: SourceHost, change: InterestChange) -> None:
        number, share = change.number, self._shares.get(source)
        added, removed = (
            interest_patterns.read_interest(change.add),
            interest_patterns.read_interest(change.remove),
        )
        if not source.is_up:
            return
        if change.all:
            share = self._shares.setdefault(source, _HostShare(source.incarnation))
            kept = set(added)
            removed = [item for item in share.items if item not in kept]
        elif share is None or number != share.number + 1:
            return  # A change was missed. The host will send its whole interest again.
        share.number = number
        for item in added:
            if item not in share.items and self._may_route(item):
                share.items[item] = None
                self._counter.add(item)
        for item in removed:
            if item in share.items:
                del share.items[item]
                self._counter.remove(item)
        if len(share.items) > 3 * interest_patterns.MAX_INTEREST_PATTERNS:
            raise DecodeError("a host's interest has too many patterns")
        self._send()
        promised = self._promised.setdefault(
            source, deque(maxlen=interest_patterns.MAX_INTEREST_PATTERNS)
        )
        promised.append((self._last_adding, number))
        self._clock.wake()

    def handle_down(self, source: SourceHost) -> None:
        """Drop a host's interest, and tell it so, since it may still hear this relay."""
        if share := self._shares.pop(source, None):
            self._promised.pop(source, None)
            self._tell([share.incarnation, 0])
            for item in share.items:
                self._counter.remove(item)

    def needs(self, source: SourceHost, number: int) -> int | None:
        """The interest number that a mirror must be complete for, to serve a request that followed
        the host's change `number`. None if that change has not come."""
        share = self._shares.get(source)
        return self._last_watching if share and share.number >= number else None

    def handle_applied(self) -> None:
        """From here on in the circuit, the far relay filters by the next change of interest."""
        if not self._in_flight:
            raise DecodeError("it confirmed interest that was never sent to it")
        self._effective += 1
        added, removed = self._in_flight.popleft()
        self._state.local_interest.change(added, removed)
        if patterns := [item[1:] for item in removed if item.startswith(interest_patterns.OBJECTS)]:
            are_exact = all(literal_prefix(one) == one for one in patterns)
            self._unwatch(patterns if are_exact else None)

    def step(self) -> None:
        self._send()
        numbers = []
        for source, promised in list(self._promised.items()):
            number = 0
            while promised and promised[0][0] <= self._effective:
                number = promised.popleft()[1]
            numbers += [source.incarnation, number] if number else []
            if not promised:
                del self._promised[source]
        if numbers:
            self._tell(numbers)

    def _send(self) -> None:
        added, removed = self._counter.poll(self._clock.now)
        if added or removed:
            self._sent += 1
            self._in_flight.append((added, removed))
            change = circuits.CircuitInterest(
                interest_patterns.written(added), interest_patterns.written(removed)
            )
            self._state.tell(circuits.INTEREST, change)
            self._last_adding = self._sent if added else self._last_adding
            if any(item.startswith(interest_patterns.OBJECTS) for item in added):
                self._last_watching = self._sent

    def _tell(self, numbers: list[int]) -> None:
        self._stream.add_message(kinds.INTEREST_APPLIED, InterestApplied(self._state.id, numbers))

    def _may_route(self, item: bytes) -> bool:
        imports = self._state.imports
        meets = (
            imports.meets_keys
            if item.startswith(interest_patterns.OBJECTS)
            else imports.meets_subjects
        )
        return meets(item[1:])
