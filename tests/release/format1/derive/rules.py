"""The rules whose state the sample holds."""

from dataclasses import dataclass, field

from odsbus.derive import Rules

rules = Rules("boarding", domain="ATL")


@dataclass
class Flight:
    seats: list = field(default_factory=list)


control = rules.source(
    "control", Flight, key="flight", sequence="seq", taps=["control.jsonl"], patience=3600
)


@control.rule(type="boarded")
def board(flight, event):
    flight.state.seats.append(event.value["seat"])
    flight.show(f"FLIGHT.{flight.key}", {"seats": list(flight.state.seats)})


@control.rule(type="closed")
def close(flight, event):
    flight.publish(f"GATE.closed.{flight.key}", flight.state.seats)


@control.rule(type="left")
def leave(flight, event):
    flight.roll_out()
