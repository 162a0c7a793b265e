"""`tracks` and `alerts` in `odsbus query`, and the monitor's period, by the time of the data."""

import json

import pytest

from tests.monitor.helpers import T0, alerts_of, flight, invoke, saved, tracks_file
from tests.store.helpers import iso, written
from tests.store.test_query import query

RECORDED = 1_772_713_800
NEAR_ENCOUNTER = """
SELECT DISTINCT t.callsign FROM alerts a JOIN tracks t ON t.time BETWEEN a.start AND a.end
WHERE a.rule = 'encounter' AND distance_km(a.latitude, a.longitude, t.latitude, t.longitude) < 30
ORDER BY 1"""


def replay(store):
    """Three tracks, replayed at 100 times their speed, of which each event has only the changes."""

    def report(name, step, north):
        changes = {"time": T0 + 10 * step, "longitude": 8 + step / 100}
        first = {"callsign": name.upper(), "latitude": north, "altitude_ft": 9000, "squawk": "0421"}
        first |= {"groundspeed_kt": 150}
        kind, value = ("changed", changes) if step else ("created", first | changes)
        return kind, "FRA", f"TRACK.{name}", value

    alert = {"rule": "encounter", "aircraft": ["a", "b"], "start": T0 + 20, "measured_km": 9}
    batches = [
        [
            RECORDED + 1 + step / 10,
            report("a", step, 50),
            report("b", step, 50.2),
            report("c", step, 50.4),
        ]
        for step in range(10)
    ]
    batches[7] += [
        ("created", "FRA", "ALERT.encounter.a-b", alert),
        ("changed", "FRA", "ALERT.encounter.a-b", {"measured_km": 2, "end": T0 + 40}),
        ("deleted", "FRA", "ALERT.encounter.a-b"),
        ("created", "FRA", "ALERT.odd.x", {"aircraft": 7, "start": "soon", "latitude": [1]}),
        ("created", "FRA", "STAND.A1", {"time": T0}),
    ]
    return written(store, (RECORDED,), *batches)


def answer(store, sql, *words):
    result = query(store, sql, "--json", *words)
    assert result.exit_code == 0, result.output
    return [tuple(json.loads(line).values()) for line in result.output.splitlines()]


def test_the_flights_near_an_encounter_are_a_short_query(store):
    assert answer(replay(store), NEAR_ENCOUNTER) == [("A",), ("B",)]
    sql = "SELECT utc, callsign, latitude, longitude, squawk FROM tracks WHERE aircraft = 'c'"
    assert answer(store, sql, "--from", iso(T0 + 45), "--to", iso(T0 + 55)) == [
        ("2023-11-14T22:14:10.000Z", "C", 50.4, 8.05, "0421")
    ]
    sql = "SELECT key, aircraft, other, start, end, open, value ->> 'measured_km' FROM alerts"
    assert answer(store, sql) == [
        ("a-b", "a", "b", T0 + 20, T0 + 40, 0, 2),
        ("x", None, None, T0 + 90, T0 + 90, 1, None),
    ]
    assert len(answer(store, sql, "--from", iso(T0), "--to", iso(T0 + 30))) == 1
    assert answer(store, "SELECT count(*) AS tracks FROM events WHERE tag = 'alerts'") == [(0,)]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["SELECT * FROM tracks", "--to", iso(T0 - 1)], "has tracks from 2023-11-14T22:13:20"),
        (["SELECT * FROM tracks", "--from", iso(T0 + 91)], "has nothing in that period"),
        (["SELECT * FROM tracks", "--from", iso(RECORDED - 1e6)], "has nothing in that period"),
        (["SELECT * FROM tracks", "--from", iso(T0 + 91), "--to", iso(RECORDED + 1.5)], "nothing"),
        (["SELECT * FROM events", "--to", iso(T0)], "apply to `tracks` and `alerts`"),
        (["SELECT * FROM events, tracks"], "reads only those two"),
        (["SELECT height FROM tracks"], "no such column: height"),
        (["DELETE FROM tracks"], "can only read"),
    ],
)
def test_a_query_that_cannot_be_answered_says_why(file_store, words, cause):
    result = query(replay(file_store), *words)
    assert (bool(result.exit_code), cause in result.output) == (True, True), result.output


def test_the_functions_are_the_monitor_s(file_store, tmp_path):
    terms = "distance_km(50, 179, -10, -170) AS km, turn_deg(350, 20) AS turn, cell(-3.3, 180) AS n"
    rule = saved(tmp_path, "r.sql", f"CREATE VIEW mine AS SELECT aircraft, {terms} FROM tracks")
    path = tracks_file(tmp_path, flight("aaaaa1", 0, 0, 0, 0, 100, (4, 0)))
    [alert] = alerts_of(path, "--rules", rule, "--only", "mine")["mine"]
    [row] = answer(replay(file_store), f"SELECT {terms}, cell(NULL, 1) AS no FROM tracks LIMIT 1")
    assert row == (pytest.approx(alert["km"]), alert["turn"], alert["n"], None)


def test_the_monitor_finds_a_period_by_either_time_or_says_what_there_is(file_store, tmp_path):
    rule = "CREATE VIEW mine AS SELECT aircraft FROM tracks WHERE aircraft = 'a'"
    words = "--store", replay(file_store), "--rules", saved(tmp_path, "r.sql", rule), "--only=mine"

    def period(*more):
        alert = json.loads(invoke(*words, "--json", *more).stdout)
        return alert["start"] - T0, alert["end"] - T0

    assert period("--from", iso(T0 + 15), "--to", iso(T0 + 65)) == (20, 60)
    assert period("--from", iso(RECORDED + 1.45)) == (40, 92)
    assert period("--from", iso(RECORDED - 3600)) == (0, 92)
    assert "has tracks from 2023-11-14T22:13:20" in invoke(*words, "--to", iso(T0 - 1)).stderr
    assert period("--from", iso(T0 + 15), "--to", iso(RECORDED + 1.65)) == (20, 60)
    assert "this is what was recorded" in invoke(*words, "--from", iso(RECORDED - 3600)).stderr
    late = invoke(*words, "--from", iso(T0 + 1e7))
    assert (late.stdout, "has nothing in that period" in late.stderr) == ("", True)


@pytest.mark.parametrize("east", [8, 180])
def test_a_pair_s_alert_is_where_they_met_whatever_the_period(file_store, east):
    def report(name, step, north, off):
        longitude = (east + off + 180) % 360 - 180
        value = {"time": T0 + 10 * step, "latitude": north, "longitude": longitude}
        return "changed" if step else "created", "FRA", f"TRACK.{name}", value | {"callsign": name}

    # A catches up with B at step 15, where C stands. D stands where A began.
    batches = [
        [
            RECORDED + 1 + 20 * step,
            report("A", step, 46, (step - 15) / 20),
            report("B", step, 46.02, (step - 15) / 100),
            report("C", step, 46.1, 0),
            report("D", step, 46, -0.75),
        ]
        for step in range(30)
    ]
    for rule, aircraft in ("encounter", ["A", "B"]), ("phase", ["A"]):
        alert = {"rule": rule, "aircraft": aircraft, "start": T0 + 10}
        batches[1].append(("created", "FRA", f"ALERT.{rule}.x", alert))
        batches[29].append(("changed", "FRA", f"ALERT.{rule}.x", {"end": T0 + 280}))
    store = written(file_store, (RECORDED,), *batches)
    for words in (
        (),
        ("--from", iso(T0 + 250)),
        ("--to", iso(T0 + 40)),
        ("--from", iso(RECORDED + 500)),
    ):
        places = answer(store, "SELECT latitude, abs(longitude) FROM alerts ORDER BY rule", *words)
        assert places == [pytest.approx((46.01, east)), pytest.approx((46, east - 0.7))], words
        assert answer(store, NEAR_ENCOUNTER, *words)[-2:] == [("B",), ("C",)]
    assert answer(store, "SELECT min(time) FROM tracks", "--from", iso(T0 + 250)) == [(T0 + 250,)]
