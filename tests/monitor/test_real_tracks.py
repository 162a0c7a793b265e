"""The shipped rules on recorded traffic."""

import bisect
import csv
from collections import Counter, defaultdict

import pytest

from odsbus.daemons._tracks.files import read_track_file
from tests import needs
from tests.monitor.helpers import alerts_of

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
    assert set(found) <= {rule, "phase", "landings_per_hour"}


def test_swiss_traffic_has_no_landing_and_no_encounter_between_separated_levels():
    reports = reports_by_aircraft("switzerland.json.gz")
    found = alerts("switzerland.json.gz", "landing", "takeoff", "encounter")

    def latest(name, time):
        return reports[name][bisect.bisect(reports[name], time, key=lambda one: one.time) - 1]

    assert set(found) == {"encounter"}
    for alert in found["encounter"]:
        for time in alert["start"], alert["end"]:
            one, other = (latest(name, time) for name in alert["aircraft"])
            are_level = max(abs(one.vertical_rate_fpm), abs(other.vertical_rate_fpm)) <= 500
            assert not are_level or abs(one.altitude_ft - other.altitude_ft) < 900, alert


def test_a_parked_aircraft_that_reports_wild_speeds_does_not_land():
    found = alerts("zurich_airport.json.gz", "landing", "takeoff")
    movements = [one for rule in ("landing", "takeoff") for one in found[rule]]
    assert {one["airport"] for one in movements} == {"LSZH"}
    assert ["4b17e5"] not in [one["aircraft"] for one in movements]
