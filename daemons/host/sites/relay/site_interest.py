"""A relay gathers what the hosts of its site want, and asks the far relay for the sum."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.messages import circuits
from odsbus._protocol.messages.circuits import CircuitInterest
from odsbus._protocol.messages.sites import InterestApplied, InterestChange
from odsbus._protocol.subjects import literal_prefix
from odsbus.daemons.host.hosts.source import HostState, Source
from odsbus.daemons.host.sites.interest import MAX_WANTS, OBJECTS, Tally, read_wants, written
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState


@dataclass(slots=True)
class _Share:
    incarnation: int
    number: int = 0
    wants: dict[bytes, None] = field(default_factory=dict)


class SiteInterest:
    def __init__(self, across: CircuitState, unwatch: Callable[[list[bytes] | None], None]) -> None:
        self._across = across
        self._local = across.local
        self._unwatch = unwatch
        # A want lingers, so that a display that is restarted finds its state still here.
        self._tally = Tally(linger_s=across.local.settings.lease_s)
        self._shares: dict[Source, _Share] = {}
        self._sent = self._effective = self._last_adding = self._last_watching = 0
        self._in_flight: deque[tuple[list[bytes], list[bytes]]] = deque()
        self._promised: dict[Source, deque[tuple[int, int]]] = {}  # Our number, and the host's.

    def handle_wants(self, source: Source, change: InterestChange) -> None:
        number, share = change.number, self._shares.get(source)
        added, removed = read_wants(change.add), read_wants(change.remove)
        if source.state is not HostState.UP:
            return
        if change.all:
            share = self._shares.setdefault(source, _Share(source.incarnation))
            kept = set(added)
            removed = [want for want in share.wants if want not in kept]
        elif share is None or number != share.number + 1:
            return  # It will say all of them again.
        share.number = number
        for want in added:
            if want not in share.wants and self._may_cross(want):
                share.wants[want] = None
                self._tally.add(want)
        for want in removed:
            if want in share.wants:
                del share.wants[want]
                self._tally.remove(want)
        if len(share.wants) > 3 * MAX_WANTS:
            raise DecodeError("a host wants too many patterns")
        self._send()
        promised = self._promised.setdefault(source, deque(maxlen=MAX_WANTS))
        promised.append((self._last_adding, number))
        self._local.clock.wake()

    def handle_down(self, source: Source) -> None:
        """It may still hear this relay, and must not rely on what it has asked for."""
        if share := self._shares.pop(source, None):
            self._promised.pop(source, None)
            self._tell([share.incarnation, 0])
            for want in share.wants:
                self._tally.remove(want)

    def needs(self, source: Source, number: int) -> int | None:
        """Which of our wants must be answered for an ask that followed that host's `number`."""
        share = self._shares.get(source)
        return self._last_watching if share and share.number >= number else None

    def handle_wanted(self) -> None:
        """From here on in the circuit, the far relay goes by the next change."""
        if not self._in_flight:
            raise DecodeError("it confirmed wants that it was never told")
        self._effective += 1
        added, removed = self._in_flight.popleft()
        self._across.wanted_here.change(added, removed)
        if patterns := [want[1:] for want in removed if want.startswith(OBJECTS)]:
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
        added, removed = self._tally.poll(self._local.clock.now)
        if added or removed:
            self._sent += 1
            self._in_flight.append((added, removed))
            self._across.tell(circuits.INTEREST, CircuitInterest(written(added), written(removed)))
            self._last_adding = self._sent if added else self._last_adding
            if any(want.startswith(OBJECTS) for want in added):
                self._last_watching = self._sent

    def _tell(self, numbers: list[int]) -> None:
        self._local.stream.add_message(kinds.WANTED, InterestApplied(self._across.id, numbers))

    def _may_cross(self, want: bytes) -> bool:
        imports = self._across.imports
        return (imports.meets_keys if want.startswith(OBJECTS) else imports.meets_subjects)(
            want[1:]
        )
