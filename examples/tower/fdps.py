"""The flight data processor: it owns the departures, and carries out what controllers clear.

Run `fdps.py`, and on another host `fdps.py standby`. All that it knows is in its objects, so the
standby can go on from wherever the other has stopped.
"""

import contextlib
import random
import sys
from datetime import UTC, datetime, timedelta

import msgspec
from models import Controller, Flight

import odsbus

TICK_S, CONFIRM_S, HANDOVER_S = 0.2, 2, 10
PLAN_EVERY_S, ON_RUNWAY_S, SHOWN_AFTER_TAKE_OFF_S = 15, 8, 30
SEPARATION = timedelta(minutes=2)
RUNWAYS = {"FDS.RWY.25C": "25C", "FDS.RWY.18": "18"}
STAGES: dict[Controller, tuple[str, int]] = {  # The phase, and the minutes to go.
    "planning": ("planned", 12),
    "startup": ("at stand", 10),
    "taxi": ("pushed back", 7),
    "runway": ("holding", 1),
    "departure": ("taking off", 0),
}
NEXT = dict(zip(STAGES, list(STAGES)[1:], strict=False))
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
Flights = dict[str, Flight]  # By tag.
Objects = dict[str, odsbus.OwnedObject]


def check(edit: odsbus.Edit) -> None:
    """Controllers and the workflow edit a flight to ask for something. An exception refuses."""
    flight = msgspec.convert(edit.attributes | edit.changes, Flight)  # It must still fit.
    if edit.caller == "workflow":
        is_allowed = edit.changes.keys() == {"deicing"}
    elif edit.caller == flight.controller:
        is_allowed = edit.changes in ({"handover": "pending"}, {"deicing": "requested"})
    else:
        raise ValueError("it is not under your control")
    if edit.removed or not is_allowed:
        raise ValueError(f"{edit.caller} may not change that")
    if "handover" in edit.changes:
        edit.changes["since"] = now()


def tick(fra: odsbus.Domain, objects: Objects, is_first: bool) -> Objects:
    """Works on copies, and writes all that has changed as one batch, unless an edit was quicker."""
    pending = {tag: one for tag, one in flights_in(objects).items() if one.handover == "pending"}
    problems = {tag: ask_displays(objects[tag], flight) for tag, flight in pending.items()}
    revisions = {tag: one.revision for tag, one in objects.items()}
    before, flights = flights_in(objects), flights_in(objects)
    for tag, problem in problems.items():
        hand_over(flights[tag], problem, flights)
    advance(flights)
    calculate_departures(flights)
    wanted = {tag: {"occupied_by": occupant(name, flights)} for tag, name in RUNWAYS.items()}
    wanted |= {tag: vars(flight) for tag, flight in flights.items()}
    created: Objects = {}
    with fra.batch() as batch:
        for tag, attributes in wanted.items():
            if tag not in objects:
                created[tag] = batch.create(tag, attributes)
            elif is_first or attributes != objects[tag].attributes:  # It may have come to us stale.
                batch.update(objects[tag], attributes, if_revision=revisions[tag])
        for tag in before.keys() - flights.keys():
            batch.delete(objects[tag])
    return {tag: one for tag, one in (objects | created).items() if one.owned}


def flights_in(objects: Objects) -> Flights:
    flights: Flights = {}
    for tag, owned in objects.items():
        with contextlib.suppress(msgspec.ValidationError):  # A runway, or another program's object.
            flights[tag] = msgspec.convert(owned.attributes, Flight)
    return flights


def ask_displays(owned: odsbus.OwnedObject, flight: Flight) -> str | None:
    """A handover counts only once both controllers' displays have shown it. Returns why not."""
    if (now() - flight.since).total_seconds() > HANDOVER_S or flight.controller not in NEXT:
        return "it was interrupted"
    both = {flight.controller, NEXT[flight.controller]} - {"departure"}
    try:
        owned.set("handover", "pending", confirm=both, timeout=CONFIRM_S)
    except odsbus.NotConfirmed as error:
        return f"{' and '.join(error.missing)} did not confirm"
    return None


def hand_over(flight: Flight, problem: str | None, flights: Flights) -> None:
    if flight.controller == "runway" and (other := occupant(flight.runway, flights)):
        problem = f"runway {flight.runway} is occupied by {other}"
    flight.handover, flight.problem = "failed" if problem else "confirmed", problem
    if not problem:
        move_on(flight)


def move_on(flight: Flight) -> None:
    flight.controller, flight.since = NEXT[flight.controller], now()
    flight.phase = STAGES[flight.controller][0]


def advance(flights: Flights) -> None:
    """What happens without a controller: flights are planned, reach their stands, and leave."""
    if not flights:
        for controller in "runway", "taxi", "taxi", "startup", "startup", "startup":
            plan(controller, flights)
    for tag, flight in list(flights.items()):
        seconds = (now() - flight.since).total_seconds()
        at_stands = sum(one.controller == "startup" for one in flights.values())
        if flight.controller == "planning" and seconds > PLAN_EVERY_S and at_stands < 4:
            move_on(flight)
        elif flight.controller == "departure" and seconds > SHOWN_AFTER_TAKE_OFF_S:
            del flights[tag]
        elif flight.controller == "departure" and seconds > ON_RUNWAY_S:
            flight.phase = "airborne"
    if sum(one.controller == "planning" for one in flights.values()) < 2 and len(flights) < 10:
        plan("planning", flights)


def plan(controller: Controller, flights: Flights) -> None:
    airline, aircraft, wake, to, route, runway = random.choice(SERVICES)
    taken = {name for one in flights.values() for name in (one.callsign, one.stand)}
    callsign = random.choice([*{f"{airline}{number}" for number in range(100, 1000)} - taken])
    stand = random.choice([*{f"{pier}{n}" for pier in "AB" for n in range(11, 29)} - taken])
    phase, minutes = STAGES[controller]
    slot = in_minutes(minutes + 1)
    flights[f"FDS.{callsign}"] = Flight(
        callsign, aircraft, wake, to, route, runway, stand, slot, slot, controller, phase, now()
    )


def calculate_departures(flights: Flights) -> None:
    """A flight departs when it is ready, and it is its turn on its runway."""
    free_at: dict[str, datetime] = {}
    for flight in sorted(flights.values(), key=lambda one: (ready_at(one), one.callsign)):
        if flight.controller != "departure":
            flight.CTD = max(ready_at(flight), free_at.get(flight.runway, in_minutes(0)))
            free_at[flight.runway] = flight.CTD + SEPARATION


def ready_at(flight: Flight) -> datetime:
    deicing = timedelta(minutes=flight.deicing if isinstance(flight.deicing, int) else 0)
    return max(flight.slot, in_minutes(STAGES[flight.controller][1])) + deicing


def occupant(runway: str, flights: Flights) -> str | None:
    rolling = (one for one in flights.values() if (one.runway, one.phase) == (runway, "taking off"))
    return next((one.callsign for one in rolling), None)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def in_minutes(minutes: int) -> datetime:
    return now().replace(second=0) + timedelta(minutes=minutes)


def main(is_standby: bool) -> None:
    with odsbus.connect("fdps-standby" if is_standby else "fdps", timeout=None) as bus:
        fra = bus.domain("FRA")
        member = fra.standby("fdps", "FDS.>", weight=0 if is_standby else 1, on_edit=check)
        print("ready", flush=True)
        objects: Objects | None = None
        is_first = True
        while True:
            with contextlib.suppress(odsbus.Timeout):
                role, is_first = member.get(TICK_S), True
                objects = role.objects if isinstance(role, odsbus.Active) else None
                bus.publish("LOG.fdps", f"{bus.name} is now {role.kind}")
            if objects is not None:
                with contextlib.suppress(odsbus.Conflict, odsbus.NotOwner):  # Try again.
                    objects, is_first = tick(fra, objects, is_first), False


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main(sys.argv[1:] == ["standby"])
