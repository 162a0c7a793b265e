"""The hosts that objects can come from, this one included, and the asks for their state."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from odsbus.daemons.host.host_facts import HostFacts
from odsbus.daemons.host.jobs import slices
from odsbus.daemons.host.settings import Settings

if TYPE_CHECKING:
    from odsbus.daemons.host.sites.route import Route

_PATTERNS_PER_ASK = 1000
MAX_SOURCES = 4096


def spacing_s(hosts: int) -> float:
    """The least time between a host's packets of asks, and between its answers.

    Every host hears them all, so on a large bus each packet must serve many.
    """
    return min(0.01 * max(0, hosts - 2), 0.25)


class Standing(Enum):
    EXPECTED = "expected"  # Known from the disk or from another host, and not yet heard.
    UP = "up"
    SILENT = "silent"
    GONE = "gone"


@dataclass(slots=True, eq=False)
class Ask:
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
    standing: Standing
    since: float
    run: int = 0
    # Replaced whenever some of its changes may have been missed. An object is kept current by its
    # changes only while it holds the present token.
    token: object = field(default_factory=object)
    # After a break, what it says of objects counts again from the answer to this ask on.
    trusted_from: int = 0
    begun: int = 0
    pending: dict[int, Ask] = field(default_factory=dict)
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
        return self.standing is Standing.UP and self.begun >= self.trusted_from


class Missing(NamedTuple):
    """The hosts that a `Synced` names, and the domains in which they have owned objects."""

    names: list[str]
    domains: set[str] | None  # None means that one of them may have objects in any domain.

    def affects(self, domain: str) -> bool:
        if self.domains is None:
            return True
        return bool(self.domains) if domain in ("*", ">") else domain in self.domains


class Asks:
    """Asks each host until its answer begins. Numbers only grow."""

    def __init__(
        self, sources: dict[int, Source], settings: Settings, ask_here: Callable[[Ask], None]
    ) -> None:
        self.next_number = 1
        self.due_at = float("inf")
        self.paused_until = 0.0
        self._unsent: list[Ask] = []
        self._sent_at = -float("inf")
        self._last_resync = 0
        self._sources = sources
        self._settings = settings
        self._ask_here = ask_here
        self.wanted: dict[bytes, None] = {}

    def want(self, pattern: bytes, now: float) -> int:
        """Ask every host for the objects that match, soon. Returns the number of the ask."""
        if len(self.wanted) >= _PATTERNS_PER_ASK:
            self.flush(now)
        self.wanted[pattern] = None
        return self.next_number

    def flush(self, now: float) -> None:
        if self.wanted:
            patterns, self.wanted = list(self.wanted), {}
            up = [source for source in self._sources.values() if source.standing is Standing.UP]
            self._ask(up, patterns, False, 0, now)

    def resync(self, source: Source, patterns: list[bytes], after_break: bool, now: float) -> None:
        """Ask one host for everything, in place of what it still owed."""
        self.flush(now)
        source.pending.clear()
        if after_break:
            source.trusted_from = self.next_number
        for index, some in enumerate(list(slices(patterns, _PATTERNS_PER_ASK)) or [[]]):
            if some or after_break:
                self._last_resync = source.resynced_by = self.next_number
                self._ask([source], list(some), after_break and not index, source.run, now)

    def repeat(self, now: float) -> None:
        for source in self._sources.values():
            for ask in source.pending.values():
                if source.host not in ask.begun and ask.repeat_at <= now:
                    ask.repeat_at = now + self._settings.lease_s / 3
                    self._queue(ask)

    def poll_due(self, now: float) -> list[Ask]:
        """The asks to send now, without those that later ones have replaced."""
        owed = {number for source in self._sources.values() for number in source.pending}
        due, self._unsent = [ask for ask in self._unsent if ask.number in owed], []
        self._sent_at, self.due_at = now, float("inf")
        return due

    def are_answered(self, number: int, now: float) -> bool:
        """Whether each host has answered the asks up to `number`, or has had its time for that."""
        number = max(number, self._last_resync)
        for source in self._sources.values():
            if source.standing is Standing.EXPECTED:
                return False
            owed = next(iter(source.pending.values()), None)
            if not (source.standing is Standing.UP and owed and owed.number <= number):
                continue
            if source.host in owed.begun or now - owed.asked_at < self._settings.lease_s:
                return False
        return True

    def is_overdue(self, source: Source, now: float) -> bool:
        """Whether watches that are already synced lack something of a host that is up."""
        owed = next(iter(source.pending.values()), None)
        if owed is None:
            return False
        # A long answer for a new watch is no fault, and the other watches do not need it.
        is_wanted = source.host not in owed.begun or owed.number <= source.resynced_by
        if is_wanted and now - owed.asked_at >= self._settings.lease_s:
            source.missing_upto = max(source.missing_upto, owed.number)
        return owed.number <= source.missing_upto

    def _ask(
        self, sources: Iterable[Source], patterns: list[bytes], claims: bool, of: int, now: float
    ) -> None:
        ask = Ask(self.next_number, patterns, claims, of, now, now + self._settings.lease_s / 3)
        self.next_number += 1
        for source in sources:
            source.pending[ask.number] = ask
        self._ask_here(ask)
        self._queue(ask)

    def _queue(self, ask: Ask) -> None:
        self._unsent.append(ask)
        self.due_at = max(self._sent_at + spacing_s(len(self._sources)), self.paused_until)
