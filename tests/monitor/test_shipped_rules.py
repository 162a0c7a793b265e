"""Each rule that ships, on made-up flights."""

import itertools
import math
import random

import pytest

from tests.monitor.helpers import (
    T0,
    airport_options,
    alerts_of,
    arrival,
    flight,
    onward,
    own_alerts,
    periods,
    saved,
    square,
    through,
    tracks_file,
)


def run(folder, *flights, words=()):
    return alerts_of(tracks_file(folder, *flights), *airport_options(folder), *words)


def named(alerts, *columns):
    return sorted((*one["aircraft"], *(one[name] for name in columns)) for one in alerts)


def test_neighbouring_airports_are_told_apart_by_runway_and_direction(tmp_path):
    found = run(
        tmp_path,
        arrival("aaaaa1"),  # It passes 300 m from Beta, at 600 ft.
        arrival("aaaaa2", latitude=50.003, longitude=7.95, track=0, start=T0 + 400),
        arrival("aaaaa3", longitude=8.04, track=270, start=T0 + 800),
        flight(
            "aaaaa4",
            50,
            8.04,
            300,
            270,
            20,
            (20, 0),
            (8, 0, 120),
            (200, 2000, 160),
            start=T0 + 1200,
        ),
        through("aaaaa5", 50, 8, 1200, 90, 140, 200, 100, start=T0 + 1600),  # Low, but level.
        arrival("aaaaa6", track=135, start=T0 + 2000),
    )
    assert named(found["landing"], "airport", "runway") == [
        ("aaaaa1", "AAAA", "09"),
        ("aaaaa2", "BBBB", "36"),
        ("aaaaa3", "AAAA", "27"),
    ]
    assert named(found["takeoff"], "airport", "runway") == [("aaaaa4", "AAAA", "27")]
    phases = [one["phase"] for one in found["phase"] if one["aircraft"] in (["aaaaa1"], ["aaaaa4"])]
    assert phases == ["descent", "approach", "ground", "ground", "climb"]
    counts = {
        one["airport"]: (one["count"], one["mean_interval_s"]) for one in found["landings_per_hour"]
    }
    assert counts == {"AAAA": (2, 800), "BBBB": (1, None)}
    assert not found["go_around"]


def test_a_go_around_is_no_takeoff_and_a_stop_and_go_is_no_go_around(tmp_path):
    found = run(
        tmp_path,
        arrival("aaaaa1", (180, -743), (8, 0), (120, 1800)),
        arrival("aaaaa2", (208, -743), (20, 0, 20), (8, 0, 120), (100, 1800, 150), start=T0 + 600),
    )
    assert named(found["go_around"], "airport") == [("aaaaa1", "AAAA")]
    assert named(found["takeoff"]) == [("aaaaa2",)]


@pytest.mark.parametrize("place", [(47, 8), (0, 180), (90, 0), (-89.99, 40)])
def test_encounters_are_the_same_anywhere_on_earth(tmp_path, place):
    def passing(name, feet, track, aside_km=0.0, knots=450, before_s=200):
        north, east, way = onward(min(place[0], 89.9999), place[1], track + 90, aside_km)
        return through(name, north, east, feet, way - 90, knots, before_s, 260 - before_s)

    found = run(
        tmp_path,
        *(passing("aaaaa1", 10_000, 90), passing("aaaaa2", 10_000, 270)),  # Head on.
        *(passing("bbbbb1", 14_000, 0), passing("bbbbb2", 14_300, 0, 3)),  # Side by side.
        *(passing("ccccc1", 18_000, 0), passing("ccccc2", 18_000, 0, 7)),
        *(passing("ddddd1", 22_000, 30), passing("ddddd2", 22_900, 120)),
        *(passing("eeeee1", 26_000, 30), passing("eeeee2", 26_000, 120, before_s=140)),
        *(passing("fffff1", 30_000, 200), passing("fffff2", 30_000, 200, knots=300)),  # Overtaking.
        words=["--only", "encounter"],
    )["encounter"]
    assert named(found, "distance_km") == [
        ("aaaaa1", "aaaaa2", 0),
        ("bbbbb1", "bbbbb2", 3),
        ("fffff1", "fffff2", 0),
    ]
    assert ("aaaaa1", "aaaaa2", 72, 208) in periods(found)


def test_the_grid_loses_no_pair_and_gives_none_twice(tmp_path):
    rng = random.Random(1)
    flights = [
        flight(
            f"{0xA00000 + number:x}",
            *onward(*centre, rng.uniform(0, 360), 60 * math.sqrt(rng.random()))[:2],
            *(rng.uniform(20_000, 30_000), rng.uniform(0, 360), rng.uniform(100, 700)),
            (4, rng.choice([0, 0, 3000, -3000])),
        )
        for number, centre in enumerate([(89.9, 0), (10, 180), (48, 8)] * 80)
    ]

    def path(report):
        for seconds in range(0, 121, 4):
            km = report.groundspeed_kt * 1.852 * seconds / 3600
            north, east = map(math.radians, onward(*report[3:5], report.track_deg, km)[:2])
            place = (
                math.cos(north) * math.cos(east),
                math.cos(north) * math.sin(east),
                math.sin(north),
            )
            yield place, report.altitude_ft + report.vertical_rate_fpm * seconds / 60

    paths = {one[0].icao24: list(path(one[0])) for one in flights}
    close = {
        (one, other)
        for one, other in itertools.combinations(paths, 2)
        for (here, feet), (there, other_feet) in zip(paths[one], paths[other], strict=True)
        if abs(feet - other_feet) < 1000 and math.dist(here, there) * 6371 < 5.3
    }
    rule = """CREATE VIEW mine AS
        SELECT [one, other] AS aircraft, count(*) AS n FROM neighbours GROUP BY ALL"""
    found = own_alerts(tmp_path, rule, *flights)
    assert len(close) > 30
    assert close <= {tuple(one["aircraft"]) for one in found}
    assert {one["n"] for one in found} == {1}
    assert len(found) < 3 * 80 * 79 / 2 / 2


def test_a_climb_into_another_s_level_is_an_encounter_and_on_final_it_is_critical(tmp_path):
    found = run(
        tmp_path,
        flight("aaaaa1", 40, 0, 30_000, 90, 400, (200, 0)),
        flight("aaaaa2", 40.01, 0, 24_000, 90, 400, (200, 2000)),
        arrival("bbbbb1"),
        through("bbbbb2", 50, 7.95, 900, 20, 100, 156, 40),
    )
    assert ("aaaaa1", "aaaaa2", 140, 196) in periods(found["encounter"])  # The loss is at 156 s.
    assert named(found["critical_landing"], "landing", "airport") == [
        ("bbbbb1", "bbbbb2", "bbbbb1", "AAAA")
    ]


def test_a_formation_must_last_ten_minutes(tmp_path):
    def wing(name, north, seconds, feet=5000):
        return flight(name, north, 0, feet, 90, 120, (seconds, 0))

    flights = (
        wing("aaaaa1", 0, 800),
        wing("aaaaa2", 0.02, 800),
        wing("aaaaa3", 0.01, 500),
        wing("aaaaa4", 0.01, 800, 6100),
    )
    assert periods(run(tmp_path, *flights)["formation"]) == [("aaaaa1", "aaaaa2", 0, 796)]


def test_only_a_lasting_change_of_altitude_is_abnormal(tmp_path):
    spiked = flight("aaaaa2", 41, 0, 30_000, 90, 400, (200, 0), every=1)
    for at in (50, 90, 91, 92):
        spiked[at] = spiked[at]._replace(altitude_ft=12_000)
    found = run(
        tmp_path,
        flight("aaaaa1", 40, 0, 30_000, 90, 400, (60, 0), (60, -9000), (60, 0)),
        spiked,
        flight("aaaaa3", 42, 0, 10_000, 90, 400, (200, 4000)),
    )
    assert named(found["altitude_change"]) == [("aaaaa1",)]


def test_zones_have_floors_ceilings_and_holes_and_may_span_the_date_line_or_a_pole(tmp_path):
    ring = square("ring", 20, -1, 22, 1)
    ring["geometry"]["coordinates"] += square("", 20.2, -0.5, 21.8, 0.5)["geometry"]["coordinates"]
    cap = square("cap", 0, 0, 0, 0)
    cap["geometry"]["coordinates"] = [[[east, 88] for east in (0, 90, 180, -90, 0)]]
    zones = [
        square("ED-R 1", 0, -0.1, 0.5, 0.1, floor_ft=2000, ceiling="FL100"),
        square("date", 179.8, -1, -179.8, 1),
        square("region", -1, -1, 1, 1, alert=False),
        *(ring, cap),
    ]
    found = run(
        tmp_path,
        *(
            through(f"aaaaa{n}", 0, 0.001, feet, 90, 300, 100, 500)
            for n, feet in enumerate([1000, 6000, 11_000])
        ),
        through("bbbbb1", 0, 180, 9000, 90, 300, 200, 200),
        through("ccccc1", 0, 21, 9000, 90, 300, 100, 100),
        through("ddddd1", 89, -120, 9000, 90, 300, 40, 40),
        words=[
            "--zones",
            saved(tmp_path, "zones.json", {"type": "FeatureCollection", "features": zones}),
        ],
    )
    assert named(found["zone"], "zone") == [
        ("aaaaa1", "ED-R 1"),
        ("bbbbb1", "date"),
        ("ddddd1", "cap"),
    ]
    assert {("aaaaa1", 100, 456), ("bbbbb1", 56, 344)} < set(periods(found["zone"]))
    assert {one["zone"]: one["count"] for one in found["flights_per_hour"]}["region"] == 3


def test_a_window_forgets_and_a_crowd_is_averaged_over_a_minute(tmp_path):
    crowd = [
        flight(f"bbbb{n:02}", 10.1, 10.1, 3000 + 2000 * n, 45, 100, (120, 0)) for n in range(12)
    ]
    found = run(tmp_path, arrival("aaaaa1"), arrival("aaaaa2", start=T0 + 40 * 86400), *crowd)
    first, second = found["landings_per_hour"]
    assert 3600 < first["end"] - first["start"] < 3900
    assert (first["count"], second["count"], second["open"]) == (1, 1, True)
    [dense] = found["dense_area"]
    assert (dense["latitude"], dense["longitude"], dense["mean_aircraft"]) == (10.25, 10.25, 12)
    assert dense["start"] == T0 + 48


def test_flight_plans_give_deviation_delay_and_diversion_unless_cancelled(tmp_path):
    def plan(name, minutes=60, day=0, **more):
        start = T0 + 86400 * day - 1200
        route = [{"latitude": 0, "longitude": east} for east in (178, -178, -176)]
        times = {"departure_time": start, "arrival_time": start + 60 * minutes}
        return {"callsign": f"X{name}", "destination": "CCCC", "route": route, **times, **more}

    def leg(name, north):
        return flight(name, north, 179.8, 30_000 + 2000 * int(name[-1]), 90, 450, (300, 0))

    plans = [
        *(plan("aaaaa1"), plan("aaaaa2"), plan("aaaaa3", 30), plan("aaaaa1", 5, day=-1)),
        *(plan("aaaaa4", 30, cancelled=True), plan("aaaaa4", day=1), plan("aaaaa5", 1, route=None)),
        *(
            plan("bbbbb1", route=[]),
            plan("bbbbb2", route=[], destination="AAA"),
            plan("bbbbb3", cancelled=True),
        ),
    ]
    found = run(
        tmp_path,
        *(
            leg("aaaaa1", 0.05),
            leg("aaaaa2", 0.2),
            leg("aaaaa3", 0),
            leg("aaaaa4", 1),
            leg("aaaaa5", 2),
        ),
        *(arrival(f"bbbbb{n}", start=T0 + 300 * n) for n in (1, 2, 3)),
        words=["--plans", saved(tmp_path, "plans.json", plans)],
    )
    assert named(found["deviation"], "off_km") == [("aaaaa2", 22)]
    assert named(found["delay"], "minutes") == [("aaaaa3", 24), ("aaaaa5", 24)]
    assert named(found["diversion"], "airport", "destination") == [("bbbbb1", "AAAA", "CCCC")]


def test_an_encounter_is_stale_and_not_cleared_when_an_altitude_is_lost(tmp_path):
    one, other = (through(f"aaaaa{n}", 47, 8, 30_000, 90 + 180 * n, 450, 200, 0) for n in (0, 1))
    other[25:] = [report._replace(altitude_ft=None) for report in other[25:]]
    [alert] = run(tmp_path, one, other)["encounter"]
    assert (alert["stale"], alert["open"]) == (True, True)


def test_ordinary_departures_and_a_roll_without_a_flag_are_no_encounters(tmp_path):
    def departure(name, start):
        legs = (8, 0), (24, 0, 100), (120, 2000, 160)
        return [
            one._replace(on_ground=None)
            for one in flight(name, 50, 8, 300, 90, 20, *legs, start=start)
        ]

    found = run(
        tmp_path, departure("aaaaa1", T0 + 40), departure("aaaaa2", T0 + 100), arrival("aaaaa3")
    )
    assert (len(found["takeoff"]), len(found["landing"]), found["encounter"]) == (2, 1, [])
