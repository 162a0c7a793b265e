"""The simulation: departures, runways and weather. It knows nothing of the bus or of real time."""

from dataclasses import dataclass
from random import Random
from typing import Any

DOMAIN = "FRA"
STEPS_PER_MINUTE = 4
MAX_FLIGHTS = 12
RUNWAYS = ("25C", "18")


@dataclass(frozen=True, slots=True)
class Phase:
    """One stage of a departure."""

    name: str
    owner: str | None  # The controller in charge.
    steps: tuple[int, int]  # The shortest and the longest duration, in simulation steps.


PHASES = (
    Phase("planned", None, (18, 28)),
    Phase("start-up", "startup", (16, 24)),
    Phase("push-back", "taxi", (8, 12)),
    Phase("taxi", "taxi", (18, 28)),
    Phase("line-up", "runway", (6, 6)),
    Phase("take-off", "runway", (6, 6)),
)
_START_UP, _LINE_UP, _TAKE_OFF = 1, len(PHASES) - 2, len(PHASES) - 1
CONFIRMED = "confirmed"

# Airline, aircraft type, destination, departure route, runway.
_SERVICES = (
    ("DLH", "A321", "EGLL", "OBOKA", "25C"),
    ("DLH", "B748", "KORD", "MARUN", "25C"),
    ("SAS", "A20N", "EKCH", "MARUN", "25C"),
    ("KLM", "E190", "EHAM", "OBOKA", "25C"),
    ("FIN", "A320", "EFHK", "TOBAK", "25C"),
    ("UAL", "B789", "KSFO", "MARUN", "25C"),
    ("DLH", "A319", "LEMD", "ANEKI", "18"),
    ("AFR", "BCS3", "LFPG", "SOBRA", "18"),
    ("SWR", "BCS1", "LSZH", "ANEKI", "18"),
    ("AUA", "A320", "LOWW", "CINDY", "18"),
    ("SIA", "A359", "WSSS", "SULUS", "18"),
    ("CFG", "A339", "GCTS", "ANEKI", "18"),
)
_STANDS = [f"{pier}{number}" for pier in "AB" for number in range(11, 29)]
_AMBULANCE = ("AMB", "LJ45", "LSZH", "ANEKI", "18")
_AMBULANCE_STEPS = (2, 2, 2, 3, 2, 6)


@dataclass(slots=True)
class _Departure:
    """One departing flight's plan and progress."""

    plan: dict[str, str]
    steps_left: list[int]  # For each phase.
    urgent: bool
    phase: int = 0
    handover: str | None = None  # The outcome of the handover from start-up to taxi.

    @property
    def steps_to_runway(self) -> int:
        return sum(self.steps_left[:_LINE_UP])


class Airport:
    """Moves departures through their phases, one step at a time.

    It starts with traffic under way, and with an ambulance flight that goes through every phase
    quickly.
    """

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._now = 12 * 60 * STEPS_PER_MINUTE
        self._next_flight_at = self._now
        self._flights: dict[str, _Departure] = {}  # By tag, oldest first.
        self._weather = {"wind_deg": 230, "wind_kt": 12, "qnh_hpa": 1016}
        for _ in range(30 * STEPS_PER_MINUTE):
            self.step()
        self._add(_AMBULANCE, list(_AMBULANCE_STEPS), urgent=True)

    def objects(self) -> dict[str, dict[str, Any]]:
        """Returns the attributes of every object, by tag."""
        objects: dict[str, dict[str, Any]] = {"CLOCK": {"time": _clock(self._now)}}
        objects["WX.EDDF"] = dict(self._weather)
        departures: dict[str, int] = {}
        for runway in RUNWAYS:
            objects[f"RWY.{runway}"] = {"occupied_by": self._occupant(runway)}
            departures |= self._departures(runway)
        for tag, flight in self._flights.items():
            phase = PHASES[flight.phase]
            progress = {"phase": phase.name, "owner": phase.owner, "CTD": _clock(departures[tag])}
            objects[tag] = progress | {"handover": flight.handover} | flight.plan
        return objects

    def step(self) -> None:
        rng = self._rng
        self._now += 1
        for tag, flight in list(self._flights.items()):
            self._advance(tag, flight)
        if self._now >= self._next_flight_at and len(self._flights) < MAX_FLIGHTS:
            self._next_flight_at = self._now + rng.randint(8, 14)
            self._add(rng.choice(_SERVICES), [rng.randint(*phase.steps) for phase in PHASES])
        if self._now % (4 * STEPS_PER_MINUTE) == 0:
            self._drift("wind_deg", 10, 200, 260)
            self._drift("wind_kt", 2, 4, 22)
        if self._now % (60 * STEPS_PER_MINUTE) == 0:
            self._drift("qnh_hpa", 1, 1000, 1030)

    def handle_handover(self, tag: str, unconfirmed_by: list[str]) -> None:
        """If a controller did not confirm, the flight stays with start-up and tries again."""
        flight = self._flights[tag]
        flight.handover = (
            f"not confirmed by {' and '.join(unconfirmed_by)}" if unconfirmed_by else CONFIRMED
        )
        if unconfirmed_by:
            flight.phase = _START_UP
            flight.steps_left[_START_UP] = 3 * STEPS_PER_MINUTE

    def _add(self, service: tuple[str, ...], steps: list[int], urgent: bool = False) -> None:
        airline, aircraft, destination, route, runway = service
        callsign = self._unused("callsign", [f"{airline}{number}" for number in range(100, 1000)])
        plan = {
            "callsign": callsign,
            "type": aircraft,
            "stand": self._unused("stand", _STANDS),
            "runway": runway,
            "SID": route,
            "destination": destination,
        }
        self._flights[f"FDS.{callsign}"] = _Departure(plan, steps, urgent)

    def _unused(self, name: str, choices: list[str]) -> str:
        taken = {flight.plan[name] for flight in self._flights.values()}
        return self._rng.choice([choice for choice in choices if choice not in taken])

    def _advance(self, tag: str, flight: _Departure) -> None:
        left = flight.steps_left
        if flight.phase < _LINE_UP and not flight.urgent and self._rng.random() < 0.005:
            left[flight.phase] += 2 * STEPS_PER_MINUTE  # A late bag, or a tug in the way.
        left[flight.phase] = max(0, left[flight.phase] - 1)
        if left[flight.phase]:
            return
        if flight.phase == _TAKE_OFF:
            del self._flights[tag]
        elif flight.phase + 1 != _LINE_UP or self._sequence(flight.plan["runway"])[0] == tag:
            flight.phase += 1

    def _sequence(self, runway: str) -> list[str]:
        """Orders a runway's flights: the one on it, urgent ones, then the rest by arrival at it."""
        ranks = {
            tag: (flight.phase < _LINE_UP, not flight.urgent, flight.steps_to_runway)
            for tag, flight in self._flights.items()
            if flight.plan["runway"] == runway
        }
        return sorted(ranks, key=ranks.__getitem__)

    def _occupant(self, runway: str) -> str | None:
        for flight in self._flights.values():
            if flight.plan["runway"] == runway and flight.phase >= _LINE_UP:
                return flight.plan["callsign"]
        return None

    def _departures(self, runway: str) -> dict[str, int]:
        """The calculated time of departure: when each flight will leave the ground."""
        departures, free_at = {}, self._now
        for tag in self._sequence(runway):
            flight = self._flights[tag]
            lines_up_at = max(free_at, self._now + flight.steps_to_runway)
            departures[tag] = free_at = lines_up_at + sum(flight.steps_left[_LINE_UP:])
        return departures

    def _drift(self, name: str, change: int, least: int, most: int) -> None:
        value = self._weather[name] + self._rng.choice((-change, change))
        self._weather[name] = min(most, max(least, value))


def _clock(step: int) -> str:
    hours, minutes = divmod(step // STEPS_PER_MINUTE, 60)
    return f"{hours % 24:02}:{minutes:02}"
