"""Circuits through this router: each joins two ends, which are links or this host's daemon.

A circuit follows a path that is fixed when it opens, and ends when any link on it does. Routers
never look into a parcel or send one twice, so nothing can loop or be repeated.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from random import Random
from typing import NamedTuple, Protocol

from odsbus import relay
from odsbus.daemons.router import link as wire
from odsbus.daemons.router.link import Link, read_fields
from odsbus.daemons.router.paths import Path, read_path

_MAX_CIRCUITS = 1024  # On one link.
_MAX_REASON = 500


class DaemonRelay(Protocol):
    """The part of `relay.Relay` that the router uses to talk to its daemon."""

    @property
    def connected(self) -> bool: ...
    def open(
        self, site: str, far_site: str, hops: int, imports: Iterable[str], exports: Iterable[str]
    ) -> int: ...
    def send(self, circuit: int, data: bytes) -> None: ...
    def end(self, circuit: int) -> None: ...


class Ending(Enum):
    """Why a circuit has ended."""

    NOT_NEEDED = auto()  # The daemons use another. On the wire this is `standby`.
    LINK_LOST = auto()  # A link of this router is down.
    FAULT = auto()


class CircuitEnd(NamedTuple):
    """One end of a circuit in this router: a link or the daemon, and the circuit's label there."""

    link: Link | None  # None for the daemon.
    label: int


@dataclass(slots=True)
class _LocalCircuit:
    """A circuit that ends at this host's daemon."""

    site: str
    # The path, until OPEN is sent. That waits until the daemon sends on the circuit.
    unsent: Path | None = None


@dataclass(eq=False)
class Switch:
    """Opens and ends circuits, and forwards each parcel to its circuit's other end."""

    _site: str
    _router: int
    _daemon: DaemonRelay
    _links: dict[Link, None]
    _rng: Random
    _on_ended: Callable[[str, str, Ending], None]  # Gets the far site, and the reason in words.

    def __post_init__(self) -> None:
        self.own: dict[int, _LocalCircuit] = {}
        self._joined: dict[CircuitEnd, CircuitEnd] = {}
        self._counts: Counter[Link | None] = Counter()

    def propose(self, link: Link, path: Path) -> None:
        """Offer the daemon a circuit on that path."""
        number = self._open_here(path.site, len(path.routers), path)
        self.own[number].unsent = path
        self._join(CircuitEnd(None, number), CircuitEnd(link, self._new_label()))

    def handle_event(self, event: relay.Parcel | relay.Ended) -> None:
        here = CircuitEnd(None, event.circuit)
        if isinstance(event, relay.Ended):
            self._end(here, event.reason, _ending(event.standby), self._site)
        elif (there := self._joined.get(here)) and there.link:
            own = self.own[event.circuit]
            if own.unsent:
                fields, own.unsent = own.unsent.fields(), None
                there.link.send_fields(wire.OPEN, there.label, origin=self._site, hops=1, **fields)
            there.link.send(wire.PARCEL, there.label, event.data)

    def handle_frame(self, link: Link, kind: int, label: int, body: bytes) -> None:
        """Raises ValueError if the peer is at fault."""
        source = CircuitEnd(link, label)
        if kind == wire.OPEN:
            if source in self._joined:
                raise ValueError("it opened a circuit twice")
            if refusal := self._handle_open(source, link, body):
                link.send_fields(wire.END, label, reason=refusal, standby=False, site=self._site)
        elif kind == wire.END:
            fields = read_fields(body, reason=str, standby=bool, site=str)
            reason, site = fields["reason"][:_MAX_REASON], fields["site"][:32]
            self._end(source, reason, _ending(fields["standby"]), site)
        elif kind == wire.PARCEL and (onward := self._joined.get(source)):
            if onward.link:
                onward.link.send(wire.PARCEL, onward.label, body)
            else:
                self._daemon.send(onward.label, body)

    def handle_link_lost(self, link: Link, why: str) -> None:
        reason = f"the link to {link.peer.site} is down: {why}"
        for end in [one for one in self._joined if one.link is link]:
            self._end(end, reason, Ending.LINK_LOST, self._site)
        del self._counts[link]

    def _handle_open(self, source: CircuitEnd, link: Link, body: bytes) -> str | None:
        """Opens the circuit, or returns why not. The frame's rules are as the origin sees them."""
        fields = read_fields(body, origin=str, hops=int)
        path, origin, hops = read_path(fields), fields["origin"], fields["hops"]
        relay.check_site(origin)
        if not 0 < hops <= relay.MAX_HOPS + 1 - len(path.routers):
            raise ValueError("a circuit has too many hops")
        if hops == 1 and origin != link.peer.site:
            raise ValueError(f"it opened a circuit in the name of {origin}")
        if path.routers[0] != self._router or not link.peer.rules.swapped().allows(path.rules):
            return "its path, or the rules on it, have changed"
        if self._counts[link] >= _MAX_CIRCUITS:
            return f"a link may carry {_MAX_CIRCUITS} circuits"
        if len(path.routers) == 1:
            if path.site != self._site or origin == self._site:
                raise ValueError(f"it opened a circuit from {origin} to {path.site} here")
            far = Path(origin, (), path.rules.swapped())
            self._join(source, CircuitEnd(None, self._open_here(origin, hops, far)))
            return None
        rest = Path(path.site, path.routers[1:], path.rules)
        for onward in self._links:
            is_free = self._counts[onward] < _MAX_CIRCUITS and onward is not link
            is_next = onward.router == rest.routers[0]
            if is_next and is_free and onward.peer.rules.allows(rest.rules):
                self._join(source, CircuitEnd(onward, label := self._new_label()))
                onward.send_fields(wire.OPEN, label, origin=origin, hops=hops + 1, **rest.fields())
                return None
        return "the next link on its path is down"

    def _open_here(self, site: str, hops: int, path: Path) -> int:
        number = self._daemon.open(self._site, site, hops, path.rules.imports, path.rules.exports)
        self.own[number] = _LocalCircuit(site)
        return number

    def _new_label(self) -> int:
        return self._rng.getrandbits(64)

    def _join(self, one: CircuitEnd, other: CircuitEnd) -> None:
        self._joined[one], self._joined[other] = other, one
        self._counts.update([one.link, other.link])

    def _end(self, source: CircuitEnd, reason: str, ending: Ending, site: str) -> None:
        """`site` is where the reason arose."""
        onward = self._joined.pop(source, None)
        if onward is None:
            return
        del self._joined[onward]
        self._counts.subtract([source.link, onward.link])
        own = next((self.own.pop(end.label) for end in (source, onward) if not end.link), None)
        if onward.link is None:
            self._daemon.end(onward.label)
        elif not (own and own.unsent):
            fields = {"reason": reason, "standby": ending is Ending.NOT_NEEDED, "site": site}
            onward.link.send_fields(wire.END, onward.label, **fields)
        if own:
            place = "" if site == self._site else f"at {site}, "
            self._on_ended(own.site, place + reason, ending)


def _ending(standby: bool) -> Ending:
    return Ending.NOT_NEEDED if standby else Ending.FAULT
