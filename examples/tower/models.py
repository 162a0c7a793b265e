"""The objects that the tower's programs share. On the bus each field is an attribute."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

import msgspec

Controller = Literal["planning", "startup", "taxi", "runway", "departure"]
Minutes = Annotated[int, msgspec.Meta(ge=0, le=60)]


@dataclass
class Flight:
    callsign: str
    type: str
    wake: str
    destination: str
    SID: str  # The departure route.
    runway: str
    stand: str
    slot: datetime
    CTD: datetime  # The calculated time of departure.
    controller: Controller
    phase: str
    since: datetime  # When it was last handed over, or that was asked for.
    handover: Literal["pending", "confirmed", "failed"] | None = None
    problem: str | None = None  # Why the handover failed.
    deicing: Literal["requested"] | Minutes | None = None


@dataclass
class Weather:
    sky: str
    visibility_m: int
    temperature_c: int
    qnh_hpa: int
