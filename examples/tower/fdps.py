"""The flight data processor: it owns the departures, and carries out what controllers clear.

Each controller calls a servant of their own, TOWER.<position>. What happens is told to the workflow
in certified events, WF.>, and the workflow answers with certified calls on PLAN.
"""

import asyncio
import contextlib
import random
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import odsbus

CONFIRM_S = 2
MOST_FLIGHTS = 10
PLAN_EVERY_S, ON_RUNWAY_S, SHOWN_AFTER_TAKE_OFF_S = 15, 8, 30
SEPARATION = timedelta(minutes=2)
RUNWAYS = ("25C", "18")


class Stage(NamedTuple):
    owner: str
    phase: str
    minutes_to_go: int


STAGES = [
    Stage("planning", "planned", 12),
    Stage("startup", "at stand", 10),
    Stage("taxi", "pushed back", 7),
    Stage("runway", "holding", 1),
    Stage("departure", "taking off", 0),
]
OWNERS = [stage.owner for stage in STAGES]
POSITIONS = OWNERS[1:-1]
SERVICES = [  # Airline, type, wake category, destination, departure route, runway.
    ("DLH", "A321", "M", "EGLL", "OBOKA", "25C"),
    ("DLH", "B748", "H", "KORD", "MARUN", "25C"),
    ("KLM", "E190", "M", "EHAM", "OBOKA", "25C"),
    ("UAL", "B789", "H", "KSFO", "MARUN", "25C"),
    ("FIN", "A320", "M", "EFHK", "TOBAK", "25C"),
    ("AFR", "BCS3", "M", "LFPG", "SOBRA", "18"),
    ("AUA", "A320", "M", "LOWW", "CINDY", "18"),
    ("SIA", "A359", "H", "WSSS", "SULUS", "18"),
]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def at_stage(index: int) -> dict[str, Any]:
    return {"owner": STAGES[index].owner, "phase": STAGES[index].phase, "since": now()}


def stage_of(flight: odsbus.AsyncOwnedObject) -> int:
    return OWNERS.index(flight.attributes["owner"])


def seconds_at_stage(flight: odsbus.AsyncOwnedObject) -> float:
    return float((now() - flight.attributes["since"]).total_seconds())


class Departures:
    def __init__(self, bus: odsbus.AsyncBus) -> None:
        self.bus = bus
        self.domain = bus.domain("FRA")
        self.flights: dict[str, odsbus.AsyncOwnedObject] = {}
        self.runways: dict[str, odsbus.AsyncOwnedObject] = {}

    async def start(self) -> None:
        """After a crash the flights are still on the bus, stale. Creating them makes them live."""
        async with await self.domain.watch("FDS.>") as watch:
            # Not `watch.synced`, which stays false for as long as a host is missing.
            while not isinstance(await watch.get(), odsbus.Synced):
                pass
            if watch.missing:
                hosts = ", ".join(watch.missing)
                await self.bus.publish("LOG.fdps", f"it starts without hearing from {hosts}")
            left = {tag: one.attributes for tag, one in watch.objects.items()}
        for tag, attributes in left.items():
            if attributes.get("owner") not in OWNERS or "slot" not in attributes:
                continue  # Another program's.
            flight = self.flights[tag] = await self.domain.create(tag, attributes)
            if attributes["handover"] == "pending":
                await self.take_back(flight, [])
            if attributes["deicing"] == "requested":
                await self.request_deicing(flight)
        await self.domain.purge("FDS.>")  # What displays remember, and nobody else does.
        for name in RUNWAYS:
            self.runways[name] = await self.domain.create(f"RWY.{name}", {"occupied_by": None})
        if not self.flights:
            await self.bus.publish("LOG.fdps", "no flights were left on the bus: it plans new ones")
            for stage in (3, 2, 2, 1, 1, 1, 0):
                await self.plan(stage)

    async def tick(self) -> None:
        for tag, flight in list(self.flights.items()):
            owner, seconds = flight.attributes["owner"], seconds_at_stage(flight)
            waiting = sum(one.attributes["owner"] == "startup" for one in self.flights.values())
            if owner == "planning" and seconds > PLAN_EVERY_S and waiting < 4:
                await flight.update(at_stage(1))
            elif owner == "departure" and seconds > SHOWN_AFTER_TAKE_OFF_S:
                await self.flights.pop(tag).delete()
            elif flight.attributes["phase"] == "taking off" and seconds > ON_RUNWAY_S:
                await flight.set("phase", "airborne")
        planned = [one for one in self.flights.values() if stage_of(one) == 0]
        if len(planned) < 2 and len(self.flights) < MOST_FLIGHTS:
            await self.plan(0)
        await self.recalculate()

    async def plan(self, stage: int) -> None:
        airline, aircraft, wake, destination, route, runway = random.choice(SERVICES)
        taken = {
            value for one in self.flights.values() for value in map(str, one.attributes.values())
        }
        callsign = random.choice([*{f"{airline}{number}" for number in range(100, 1000)} - taken])
        stand = random.choice([*{f"{pier}{n}" for pier in "AB" for n in range(11, 29)} - taken])
        slot = now().replace(second=0) + timedelta(minutes=STAGES[stage].minutes_to_go + 1)
        plan = {"callsign": callsign, "type": aircraft, "wake": wake, "stand": stand}
        way = {"runway": runway, "SID": route, "destination": destination}
        progress: dict[str, Any] = {
            "slot": slot,
            "CTD": slot,
            "deicing": None,
            "handover": None,
            "silent": [],
        }
        tag = f"FDS.{callsign}"
        self.flights[tag] = await self.domain.create(tag, plan | way | progress | at_stage(stage))
        await self.tell("planned", self.flights[tag])

    async def recalculate(self) -> None:
        """The calculated time of departure: when a flight is ready, and it is its turn."""
        for name, runway in self.runways.items():
            flights = [one for one in self.flights.values() if one.attributes["runway"] == name]
            free_at = now().replace(second=0)
            for flight in sorted(flights, key=ready_at):
                if flight.attributes["owner"] != "departure":
                    departure = max(free_at, ready_at(flight))
                    free_at = departure + SEPARATION
                    if flight.attributes["CTD"] != departure:
                        await flight.set("CTD", departure)
            if runway.attributes["occupied_by"] != self.occupant(name):
                await runway.set("occupied_by", self.occupant(name))

    def occupant(self, runway: str) -> str | None:
        for flight in self.flights.values():
            if (flight.attributes["runway"], flight.attributes["phase"]) == (runway, "taking off"):
                return str(flight.attributes["callsign"])
        return None

    async def hand_over(self, flight: odsbus.AsyncOwnedObject) -> bool:
        """It counts only once both controllers' displays have shown it."""
        stage = stage_of(flight)
        both = [name for name in OWNERS[stage : stage + 2] if name in POSITIONS]
        changes = at_stage(stage + 1) | {"handover": "pending", "silent": []}
        try:
            await flight.update(changes, confirm=both, timeout=CONFIRM_S)
        except odsbus.NotConfirmed as error:
            await self.take_back(flight, error.missing)
            return False
        await flight.set("handover", "confirmed")
        await self.recalculate()
        await self.tell("cleared", flight)
        return True

    async def take_back(self, flight: odsbus.AsyncOwnedObject, silent: list[str]) -> None:
        await flight.update(
            at_stage(stage_of(flight) - 1) | {"handover": "failed", "silent": silent}
        )
        await self.tell("handover.failed", flight)

    async def request_deicing(self, flight: odsbus.AsyncOwnedObject) -> None:
        await flight.set("deicing", "requested")
        # With this id, asking again after a crash cannot make two requests.
        await self.tell("deicing.requested", flight, f"{flight.tag} {flight.attributes['slot']}")

    async def tell(self, what: str, flight: odsbus.AsyncOwnedObject, id: str | None = None) -> None:
        event = flight.attributes | {"tag": flight.tag}
        await self.bus.publish(f"WF.{what}", event, certified=True, id=id)


def ready_at(flight: odsbus.AsyncOwnedObject) -> datetime:
    attributes, minutes = flight.attributes, STAGES[stage_of(flight)].minutes_to_go
    ready: datetime = max(attributes["slot"], now().replace(second=0) + timedelta(minutes=minutes))
    deicing = attributes["deicing"]
    return ready + timedelta(minutes=deicing if isinstance(deicing, int) else 0)


class Desk:
    """What a controller can do. A refusal reaches the page as a RemoteError."""

    def __init__(self, departures: Departures, position: str) -> None:
        self._departures = departures
        self._position = position

    async def clear(self, tag: str) -> bool:
        flight = self._own_flight(tag)
        runway = flight.attributes["runway"]
        if self._position == "runway" and (other := self._departures.occupant(runway)):
            raise ValueError(f"runway {runway} is occupied by {other}")
        return await self._departures.hand_over(flight)

    async def deice(self, tag: str) -> None:
        flight = self._own_flight(tag)
        if flight.attributes["deicing"] is None:
            await self._departures.request_deicing(flight)

    def _own_flight(self, tag: str) -> odsbus.AsyncOwnedObject:
        if odsbus.current_call().caller != self._position:
            raise ValueError(f"only the {self._position} position may do that")
        flight = self._departures.flights.get(tag)
        if flight is None or flight.attributes["owner"] != self._position:
            raise ValueError("it is not under your control")
        if flight.attributes["handover"] == "pending":
            raise ValueError("its handover is not confirmed yet")
        return flight


class Planner:
    """What the workflow can do. A certified call can come twice, and then changes nothing."""

    def __init__(self, departures: Departures) -> None:
        self._departures = departures

    async def allow_for_deicing(self, tag: str, minutes: int) -> None:
        if flight := self._departures.flights.get(tag):
            await flight.set("deicing", minutes)
            await self._departures.recalculate()

    async def deice_at_stands(self) -> None:
        for flight in list(self._departures.flights.values()):
            if stage_of(flight) <= 1 and flight.attributes["deicing"] is None:
                await self._departures.request_deicing(flight)


async def main() -> None:
    async with odsbus.open_bus("fdps", timeout=None) as bus:
        await bus.certify("WF.>", ["workflow"])  # Its events are kept, also before its first start.
        departures = Departures(bus)
        await departures.start()
        for position in POSITIONS:
            await bus.serve(f"TOWER.{position}", Desk(departures, position))
        await bus.serve("PLAN", Planner(departures), durable="planner")
        print("ready", flush=True)
        while True:
            await departures.tick()
            await asyncio.sleep(1)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main())
