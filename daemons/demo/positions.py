"""A controller's working position. All that it knows comes from its watch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import odsbus
from odsbus._protocol.values.json_form import plain
from odsbus.daemons.demo.airport import DOMAIN


@dataclass(frozen=True, slots=True)
class ControllerRole:
    """One controller's job."""

    name: str  # A flight's `owner` while this controller is in charge of it.
    title: str
    upcoming_phase: str  # The last one before the handover.


ROLES = (
    ControllerRole("startup", "Start-up", "planned"),
    ControllerRole("taxi", "Taxi", "start-up"),
    ControllerRole("runway", "Runway", "taxi"),
)


@dataclass(frozen=True, slots=True)
class DisplayedObject:
    """An object as a position knows it. A missing host makes only its own objects stale."""

    tag: str
    attributes: dict[str, Any]
    stale: bool

    def __getitem__(self, name: str) -> str:
        """Returns an attribute as escaped text, because anyone on the bus may have written it."""
        value = self.attributes.get(name)
        return "" if value is None else plain(value)


class Position:
    """One controller's connection and watch, and the flights that concern that controller."""

    def __init__(self, role: ControllerRole, host: str, socket: str) -> None:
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
        """Confirms the events from `poll`. Call it once they are on the screen."""
        while self._unconfirmed:
            self._unconfirmed.pop().confirm()

    def poll(self) -> Iterator[Any]:
        """Yields the waiting events. The position's objects are as of the event last yielded."""
        while not self.is_dead:
            try:
                event = self.watch.get(0)
            except odsbus.Timeout:
                return
            self._unconfirmed.append(event)
            yield event

    @property
    def has_daemon(self) -> bool:
        return self._bus.connected

    def item(self, tag: str) -> DisplayedObject | None:
        state = None if self.is_dead else self.watch.objects.get(tag)
        return DisplayedObject(tag, state.attributes, state.stale) if state else None

    def clock_text(self) -> str:
        clock = self.item("CLOCK")
        return clock["time"] if clock and not clock.stale else "--:--"

    def items(self, prefix: str) -> list[DisplayedObject]:
        tags = sorted(tag for tag in self.watch.objects if tag.startswith(prefix))
        return [item for tag in tags if (item := self.item(tag))]

    def active(self) -> list[DisplayedObject]:
        return self._flights("owner", self.role.name)

    def upcoming(self) -> list[DisplayedObject]:
        return self._flights("phase", self.role.upcoming_phase)

    def _flights(self, name: str, value: str) -> list[DisplayedObject]:
        """In the order of departure, also across midnight."""
        clock = self.item("CLOCK")
        now = clock["time"] if clock else ""
        flights = [flight for flight in self.items("FDS.") if flight[name] == value]
        return sorted(flights, key=lambda flight: (flight["CTD"] < now, flight["CTD"]))
