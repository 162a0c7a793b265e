"""The demo's simulation, without a bus."""

from collections import defaultdict
from random import Random

import pytest

from odsbus.daemons.demo.airport import MAX_FLIGHTS, PHASES, Airport
from odsbus.daemons.demo.processor import STEP_S

NAMES = [phase.name for phase in PHASES]


def flights_of(airport):
    return {tag: one for tag, one in airport.objects().items() if tag.startswith("FDS.")}


@pytest.mark.parametrize("seed", range(30))
def test_one_flight_goes_through_every_phase_within_four_seconds(seed):
    airport, seen = Airport(Random(seed)), defaultdict(dict)
    for _ in range(int(4 / STEP_S)):
        for tag, flight in flights_of(airport).items():
            seen[tag][flight["phase"]] = None
        airport.step()
    assert NAMES in [list(phases) for phases in seen.values()]


def test_traffic_keeps_flowing_and_bounded_past_midnight_with_one_flight_to_a_runway():
    airport, departed = Airport(Random(1)), 0
    before = flights_of(airport)
    for _ in range(4000):
        airport.step()
        flights = flights_of(airport)
        assert 0 < len(flights) <= MAX_FLIGHTS + 1  # And the ambulance.
        runways = [one["runway"] for one in flights.values() if one["owner"] == "runway"]
        assert len(runways) == len(set(runways))
        for tag, old in before.items():
            if tag in flights and flights[tag]["stand"] == old["stand"]:
                assert NAMES.index(flights[tag]["phase"]) - NAMES.index(old["phase"]) in (0, 1)
            else:
                assert (old["phase"], old["CTD"]) == (
                    "take-off",
                    airport.objects()["CLOCK"]["time"],
                )
                departed += 1
        before = flights
    assert departed > 300
    assert airport.objects()["CLOCK"]["time"] == "05:10"
