"""Aircraft that have no altitude, or are slow, or are low and may still go around."""

from tests.monitor.helpers import (
    T0,
    airport_options,
    arrival,
    by_rule,
    flight,
    invoke,
    through,
    tracks_file,
)
from tests.monitor.test_shipped_rules import named, run
from tests.monitor.test_tower_rules import only, standing, without_flag


def changed(reports, **values):
    return [one._replace(**values) for one in reports]


def test_an_incursion_needs_no_altitude_and_then_ends_without_one(tmp_path):
    def blind(name, start, knots=140, **values):
        reports = through(name, 50, 8, 0, 90, knots, 100, 100, start=T0 + start)
        return changed(reports, altitude_ft=None, vertical_rate_fpm=None, **values)

    occupant = changed(standing("bbbbb2", 0.8, 0, 300, 200), altitude_ft=None, on_ground=False)
    found = run(
        tmp_path,
        *(blind("aaaaa1", 0), standing("aaaaa2", 0.8, 0, 0, 200)),
        *(blind("bbbbb1", 300), occupant),
        *(blind("ccccc1", 600, knots=400), standing("ccccc2", 0.8, 0, 600, 200)),
        *(blind("ddddd1", 900, gnss_altitude_ft=5000), standing("ddddd2", 0.8, 0, 900, 200)),
        words=only("runway_incursion"),
    )["runway_incursion"]
    assert [(one["moving"], one.get("stale")) for one in found] == [
        ("aaaaa1", None),
        ("bbbbb1", None),
    ]


def test_a_slow_aircraft_flies_if_it_is_well_above_the_ground_or_else_is_counted(tmp_path):
    def pair(name, north, east, feet):
        slow = through(f"{name}2", north, east, feet, 0, 25, 60, 20)
        return through(f"{name}1", north, east, feet, 90, 100, 60, 20), without_flag(slow)

    path = tracks_file(
        tmp_path,
        *pair("aaaaa", 50, 8.02, 3000),
        *pair("bbbbb", 52, 13, 900),  # At an airport, with a wrong pressure.
        *pair("ccccc", 50.3, 8, 900),  # It could be on a hill.
        *pair("ddddd", 40, 0, 20_000),
        through("eeeee1", 30, 0, 9000, 90, 300, 60, 20),
        changed(through("eeeee2", 30, 0, 9000, 270, 300, 60, 20), altitude_ft=None),
    )
    for words, alerts, count, slow in (
        (airport_options(tmp_path), "ad", 1, "ccccc2"),
        ((), "d", 3, "aaaaa2, bbbbb2 and ccccc2"),
    ):
        result = invoke(path, "--json", "--only=encounter", *words)
        assert [one[0][0] for one in named(by_rule(result)["encounter"])] == list(alerts)
        notes = [line for line in result.stderr.splitlines() if "not be fully judged" in line]
        assert [(int(one.split()[0]), one.split(": ")[1]) for one in notes] == [
            (1, "eeeee2"),
            (count, slow),
        ]


def test_a_helicopter_that_lifts_off_flies_and_a_wild_altitude_does_not_lift_one(tmp_path):
    lifting = flight("aaaaa1", 40, 0, 300, 0, 10, (40, 0), (100, 600))
    lifting[10:] = changed(lifting[10:], on_ground=False)
    parked = flight("aaaaa2", 41, 0, 300, 0, 0, (140, 0))
    parked[10:] = changed(parked[10:12], on_ground=False) + changed(
        parked[12:], on_ground=False, altitude_ft=30_000
    )
    assert named(run(tmp_path, lifting, parked, words=only("phase"))["phase"], "phase") == [
        ("aaaaa1", "climb"),
        ("aaaaa1", "ground"),
        ("aaaaa2", "ground"),
    ]


def test_a_go_around_is_never_counted_however_low_it_was(tmp_path):
    def going_around(name, start, *legs):
        return arrival(name, *legs, (160, 1800), start=T0 + start)

    low = going_around("aaaaa3", 800, (192, -743))
    unheard = going_around("aaaaa5", 1600, (200, -743))
    found = run(
        tmp_path,
        arrival("aaaaa1"),
        going_around("aaaaa2", 400, (208, -743)),
        [one._replace(altitude_ft=one.altitude_ft - 600) for one in low],  # High pressure.
        going_around("aaaaa4", 1200, (204, -743), (20, 0)),  # A low pass.
        unheard[:48] + unheard[58:],
        words=only("landings_per_hour"),
    )
    assert [one["count"] for one in found["landings_per_hour"]] == [1]
