"""The shipped rules on recorded traffic."""

import csv
from collections import Counter, defaultdict

import pytest

from odsbus.daemons._tracks.files import read_track_file
from tests import needs
from tests.monitor import conflicts
from tests.monitor.helpers import airport_files, alerts_of, raised_on

KANSAI = "9999999,RJBB,large_airport,Kansai,34.427,135.244,26" + "," * 16 + "\n"


def alerts(name, *rules, airports=None, runways=True):
    words = ["--airports", airports or needs.data_file("airports/airports.csv")]
    words += ["--runways", needs.data_file("airports/runways.csv")] * runways
    return alerts_of(needs.data_file(f"tracks/{name}"), *words, *(f"--only={one}" for one in rules))


def reports_by_aircraft(name):
    found = defaultdict(list)
    for report in read_track_file(needs.data_file(f"tracks/{name}")).reports:
        found[report.icao24].append(report)
    return found


@pytest.mark.parametrize("runways", [True, False])
def test_each_heathrow_arrival_lands_once_and_there(runways):
    with needs.data_file("tracks/egll-flights-rt.csv").open() as file:
        flights = Counter(
            row["aircraft_address"][2:].lower().zfill(6) for row in csv.DictReader(file)
        )
    single = [address for address, count in flights.items() if count == 1]
    landings = alerts("egll-positions-rt.csv.gz", "landing", runways=runways)["landing"]
    found = sorted(
        (*one["aircraft"], one["airport"]) for one in landings if one["aircraft"][0] in single
    )
    assert len(single) == 33
    assert found == sorted((address, "EGLL") for address in single)


def test_each_aircraft_first_seen_low_at_kansai_takes_off_once(tmp_path):
    airports = tmp_path / "airports.csv"
    airports.write_text(needs.data_file("airports/airports.csv").read_text() + KANSAI)
    firsts = [reports[0] for reports in reports_by_aircraft("opensky_japan_korea.csv.gz").values()]
    low = [
        one.icao24
        for one in firsts
        if one.altitude_ft < 400 / 0.3048 and abs(one.longitude - 135.244) < 0.2
    ]
    found = alerts("opensky_japan_korea.csv.gz", "takeoff", "landing", airports=airports)
    assert len(low) >= 18
    takeoffs = Counter((*one["aircraft"], one["airport"]) for one in found["takeoff"])
    assert set(takeoffs) >= {(one, "RJBB") for one in low}
    assert set(takeoffs.values()) == {1}
    assert len(takeoffs) == len(low) + 1  # One is first seen at 600 m, as it climbs out.
    assert not found["landing"]


@pytest.mark.parametrize("runways", [True, False])
@pytest.mark.parametrize(("rule", "runway"), [("landing", "14"), ("takeoff", "28")])
def test_a_noisy_flight_gives_its_one_alert_and_no_false_one(rule, runway, runways):
    found = alerts(f"noisy_{rule}.json.gz", runways=runways)
    assert [(one["airport"], one["runway"]) for one in found[rule]] == [
        ("LSZH", runway if runways else None)
    ]
    assert set(found) <= {rule, "phase", "landings_per_hour", "runway_occupied"}


def test_swiss_traffic_has_no_landing_no_conflict_and_no_holding():
    rules = "landing", "takeoff", "encounter", "separation_loss", "holding"
    assert not alerts("switzerland.json.gz", *rules)


def test_conflicts_injected_into_swiss_traffic_are_all_found_with_their_closest_approach():
    reports = read_track_file(needs.data_file("tracks/switzerland.json.gz")).reports
    reports = [one for one in reports if 6 <= (one.time - reports[0].time) / 3600 < 7]
    intruders, kinds = conflicts.injected(reports, 20, seed=3)
    reports = sorted(reports + intruders, key=lambda one: one.time)
    found = raised_on(reports, ("encounter", "separation_loss"), airport_files())
    losses = [one for one in conflicts.losses(reports) if tuple(one.aircraft) in kinds]
    assert len(losses) == 20
    for loss in losses:
        assert conflicts.alerts_for(loss, found["encounter"]), loss
        closest = min(
            one["distance_km"] for one in conflicts.alerts_for(loss, found["separation_loss"])
        )
        assert closest == pytest.approx(loss.closest_km, abs=0.5)


def test_the_tails_of_heathrow_s_arrivals_are_no_takeoffs_and_few_are_critical():
    found = alerts("egll-positions-rt.csv.gz", "takeoff", "go_around", "critical_landing")
    assert set(found) == {"critical_landing"}
    assert len(found["critical_landing"]) <= 9


def test_a_speed_that_freezes_at_touchdown_gives_no_second_landing():
    found = alerts("belevingsvlucht.json.gz", "landing", "runway_occupied")
    assert [one["runway"] for one in found["landing"] + found["runway_occupied"]] == ["06", "06/24"]


def test_a_parked_aircraft_that_reports_wild_speeds_does_not_land():
    found = alerts("zurich_airport.json.gz", "landing", "takeoff")
    movements = [one for rule in ("landing", "takeoff") for one in found[rule]]
    assert {one["airport"] for one in movements} == {"LSZH"}
    assert ["4b17e5"] not in [one["aircraft"] for one in movements]
