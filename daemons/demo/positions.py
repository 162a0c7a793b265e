"""A controller's working position. All that it knows comes from its watch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import odsbus
from odsbus._protocol.values.json_form import plain
from odsbus.daemons.demo.airport import DOMAIN


@dataclass(frozen=True, slots=True)
class Role:
    name: str  # A flight's `owner` while this controller is in charge of it.
    title: str
    upcoming_phase: str  # The last one before the handover.


ROLES = (
    Role("startup", "Start-up", "planned"),
    Role("taxi", "Taxi", "start-up"),
    Role("runway", "Runway", "taxi"),
)


@dataclass(frozen=True, slots=True)
class Item:
    """An object as a position may show it."""

    tag: str
    attributes: dict[str, Any]
    doubtful: bool  # It is stale. A missing host does not make the objects of others so.

    def __getitem__(self, name: str) -> str:
        """As text that is safe to show: anyone on the bus may have written it."""
        value = self.attributes.get(name)
        return "" if value is None else plain(value)


class Position:
    def __init__(self, role: Role, host: str, socket: str) -> None:
        self.role = role
        self.host = host
        self._socket = socket
        self._unconfirmed: list[odsbus.WatchEvent] = []
        self.start()

    def start(self) -> None:
        self._bus = odsbus.connect(self.role.name, socket=self._socket)
        self.watch = self._bus.domain(DOMAIN).watch()
        self.is_dead = False

    def close(self) -> None:
        self.is_dead = True
        self._bus.close()

    def confirm(self) -> None:
        """Call once what `poll` handed out is on the screen."""
        while self._unconfirmed:
            self._unconfirmed.pop().confirm()

    def poll(self) -> Iterator[Any]:
        """The events that have come. The position is as of the last one handed out."""
        while not self.is_dead:
            try:
                event = self.watch.get(0)
            except odsbus.Timeout:
                return
            self._unconfirmed.append(event)
            yield event

    def item(self, tag: str) -> Item | None:
        state = None if self.is_dead else self.watch.objects.get(tag)
        return Item(tag, state.attributes, state.stale) if state else None

    def items(self, prefix: str) -> list[Item]:
        tags = sorted(tag for tag in self.watch.objects if tag.startswith(prefix))
        return [item for tag in tags if (item := self.item(tag))]

    def active(self) -> list[Item]:
        return self._flights("owner", self.role.name)

    def upcoming(self) -> list[Item]:
        return self._flights("phase", self.role.upcoming_phase)

    def _flights(self, name: str, value: str) -> list[Item]:
        """In the order of departure, also across midnight."""
        clock = self.item("CLOCK")
        now = clock["time"] if clock else ""
        flights = [flight for flight in self.items("FDS.") if flight[name] == value]
        return sorted(flights, key=lambda flight: (flight["CTD"] < now, flight["CTD"]))
