"""Landings on doubtful reports, runways, holding, squawks, and new and lost tracks."""

from tests.monitor.helpers import T0, arrival, flight, onward, own_alerts, periods, saved, through
from tests.monitor.test_shipped_rules import named, run


def only(*rules):
    return [f"--only={one}" for one in rules]


def without_flag(reports):
    return [one._replace(on_ground=None) for one in reports]


def test_a_go_around_is_marked_and_is_not_counted(tmp_path):
    found = run(
        tmp_path,
        arrival("aaaaa1", (180, -743), (8, 0), (120, 1800)),
        arrival("aaaaa2", (120, -743), (200, 0), start=T0 + 400),  # It stops its descent.
        arrival("aaaaa3", start=T0 + 800),
        arrival("aaaaa4", (180, -743), start=T0 + 1200),  # Coverage ends at 650 ft.
        through("bbbbb1", 40, 0, 9000, 90, 200, 0, 8, start=T0 + 1600),
        words=only("landing", "landings_per_hour", "lost_track"),
    )
    assert [one["went_around"] for one in found["landing"]] == [True, False, False, False]
    assert [one["count"] for one in found["landings_per_hour"]] == [2]
    assert [one["key"] for one in found["lost_track"]] == ["aaaaa1", "aaaaa2"]


def test_positions_are_believed_over_a_frozen_or_negative_speed(tmp_path):
    def moving(name, knots, reported, track=270):
        reports = without_flag(flight(name, 40, 0, 300, 90, knots, (80, 0), every=1))
        return [one._replace(groundspeed_kt=reported, track_deg=track) for one in reports]

    rule = """CREATE VIEW mine AS SELECT aircraft, round(groundspeed_kt) AS knots,
              round(track_deg) AS track, airborne FROM tracks"""
    flights = moving("aaaaa1", 12, 135), moving("aaaaa2", 150, -150), moving("aaaaa3", 150, 5)
    found = own_alerts(
        tmp_path, rule, *flights, moving("aaaaa4", 150, 140), moving("aaaaa5", 150, 140, 95)
    )
    assert named(found, "knots", "track", "airborne") == [
        ("aaaaa1", 12, 90, False),
        ("aaaaa2", 150, 90, True),
        ("aaaaa3", 150, 90, True),
        ("aaaaa4", 150, 90, True),
        ("aaaaa5", 140, 95, True),
    ]


def test_an_arrival_that_is_run_backwards_does_not_take_off(tmp_path):
    reports = arrival("aaaaa1", (208, -743), (12, 0, 100), (20, 0, 20))
    last = reports.pop()
    reports += flight("aaaaa1", *last[3:6], 270, 130, (60, 1000), start=last.time)
    found = run(tmp_path, without_flag(reports), words=only("landing", "takeoff"))
    assert set(found) == {"landing"}


def test_an_abnormal_change_of_altitude_gives_its_peak(tmp_path):
    legs = (40, 0), (40, -12_000), (40, -7000), (40, 0)
    found = run(
        tmp_path, flight("aaaaa1", 40, 0, 30_000, 90, 400, *legs), words=only("altitude_change")
    )
    assert named(found["altitude_change"], "climb_fpm") == [("aaaaa1", -12_000)]


def standing(name, along_km, aside_km, start, seconds):
    place = onward(*onward(50, 8, 90, along_km)[:2], 180, aside_km)[:2]
    return flight(name, *place, 300, 0, 0, (seconds, 0), start=T0 + start)


def departure(name, start):
    legs = (20, 0), (8, 0, 60), (20, 0, 120), (60, 2000, 160)
    return flight(name, 50, 8, 300, 90, 0, *legs, start=T0 + start)


def test_a_runway_is_occupied_by_those_on_it_and_not_by_those_beside_or_above(tmp_path):
    found = run(
        tmp_path,
        flight("aaaaa1", 49.999, 8.02, 300, 0, 5, (100, 0)),  # It crosses, from 111 m away.
        standing("aaaaa2", 0.1, 0.09, 0, 100),
        through("aaaaa3", 50, 8.02, 1200, 90, 100, 50, 50),
        words=only("runway_occupied"),
    )["runway_occupied"]
    assert named(found, "airport", "runway") == [("aaaaa1", "AAAA", "09/27")]
    assert periods(found) == [("aaaaa1", 28, 60)]


def test_landing_or_rolling_towards_an_occupied_runway_is_an_incursion(tmp_path):
    found = run(
        tmp_path,
        *(arrival("aaaaa1"), standing("aaaaa2", 0.8, 0, 100, 120)),
        *(departure("bbbbb1", 400), standing("bbbbb2", 2, 0, 400, 100)),
        *(arrival("ccccc1", start=T0 + 800), standing("ccccc2", 0.1, 0.09, 800, 240)),  # It holds.
        *(arrival("ddddd1", start=T0 + 1200), departure("ddddd2", 1352)),  # It rolls in time.
        *(departure("eeeee1", 1800), standing("eeeee2", 0, 0, 1832, 60)),  # It lines up behind.
        words=only("runway_incursion"),
    )["runway_incursion"]
    assert [(one["moving"], one["occupant"], one["start"] - T0) for one in found] == [
        ("aaaaa1", "aaaaa2", 180),
        ("bbbbb1", "bbbbb2", 420),
    ]


def test_a_racetrack_is_a_holding_and_a_half_turn_or_a_climbing_circle_is_not(tmp_path):
    def turning(name, north, rate, *turns):
        reports = flight(name, north, 0, 9000, 90, 220, (4, 0))
        for turn in turns:
            last = reports.pop()
            reports += flight(
                name, *last[3:6], last.track_deg, 220, (64, rate), start=last.time, turn=turn
            )
        return reports

    found = run(
        tmp_path,
        turning("aaaaa1", 10, 0, 0, *[3, 0] * 4, 0, 0, 0, 0),
        turning("aaaaa2", 20, 0, 0, 3, 0, -3, 0, 3, 0),
        turning("aaaaa3", 30, 1500, 0, 3, 3, 3, 0),
        words=only("holding"),
    )["holding"]
    assert named(found, "altitude_ft") == [("aaaaa1", 9000)]
    assert 240 <= found[0]["start"] - T0 <= 320 and "open" not in found[0]


def test_an_emergency_squawk_counts_with_or_without_a_position_but_not_in_passing(tmp_path):
    def squawking(name, *codes, **changes):
        reports = flight(name, 40, 0, 9000, 90, 200, (4 * len(codes), 0))
        return [
            one._replace(squawk=code, **changes) for one, code in zip(reports, codes, strict=True)
        ]

    found = run(
        tmp_path,
        squawking("aaaaa1", "0421", "7700", None, None, None),
        squawking("aaaaa2", "7000", "7500", "7400", "7400", "7400"),
        squawking("aaaaa3", *["7600"] * 5, latitude=None, longitude=None),
        words=only("emergency"),
    )["emergency"]
    assert sorted((one["key"], one["aircraft"], one["meaning"]) for one in found) == [
        ("aaaaa1-7700", ["aaaaa1"], "emergency"),
        ("aaaaa3-7600", [], "radio failure"),
    ]


def test_tracks_are_new_and_lost_only_in_flight_and_not_by_leaving_the_region(tmp_path):
    interrupted = flight("aaaaa4", 48, 8, 9000, 90, 200, (600, 0))
    found = run(
        tmp_path,
        flight("aaaaa1", 49, 8, 9000, 90, 200, (100, 0), start=T0 + 100),
        departure("aaaaa2", 500),
        standing("aaaaa3", 0, 1, 100, 60),
        interrupted[:50] + interrupted[62:],
        flight("aaaaa5", 47, 9.9, 9000, 90, 200, (600, 0)),
        words=[*only("new_track", "lost_track"), "--region", "7,46,10,51"],
    )
    assert periods(found["new_track"]) == [("aaaaa1", 100, 128)]
    assert sorted(
        (one["key"], one["start"] - T0, one["end"] - T0) for one in found["lost_track"]
    ) == [
        ("aaaaa1", 228, 316),
        ("aaaaa4", 228, 244),
    ]


def test_a_rule_reads_a_flight_s_whole_track_in_a_bounded_number_of_points(tmp_path):
    rule = f"""CREATE VIEW late WITH (alerts = false) AS
               SELECT aircraft FROM tracks WHERE now > {T0 + 2990};
        CREATE VIEW mine WITH (among = late) AS
        SELECT aircraft, min(time) AS first, max(time) AS last,
               round(max(altitude_ft)) AS top, count(*) AS points
        FROM whole_tracks GROUP BY aircraft"""
    legs = (600, 1000), (600, 0), (600, -1000), (1200, 0)
    earlier = flight("aaaaa2", 41, 0, 20_000, 90, 200, (100, 0))
    again = flight("aaaaa2", 42, 0, 5000, 90, 200, (100, 0), start=T0 + 2900)
    found = own_alerts(
        tmp_path, rule, flight("aaaaa1", 40, 0, 1000, 90, 200, *legs), earlier, again
    )
    assert named(found, "first", "last", "top") == [
        ("aaaaa1", T0, T0 + 2996, 11_000),
        ("aaaaa2", T0 + 2900, T0 + 2996, 5000),
    ]
    assert 125 <= found[0]["points"] <= 250


def test_a_view_may_have_the_name_of_a_table_that_the_first_release_lacked(tmp_path):
    rules = """CREATE VIEW whole_tracks AS SELECT aircraft, 1 AS n FROM tracks;
               CREATE VIEW mine AS SELECT aircraft, n FROM whole_tracks"""
    assert named(own_alerts(tmp_path, rules, arrival("aaaaa1")), "n") == [("aaaaa1", 1)]


def test_a_shipped_rule_can_be_replaced_by_one_with_only_its_first_release_s_columns(tmp_path):
    rules = """
        CREATE VIEW landing AS SELECT aircraft, airport, runway, distance_km FROM approaches;
        CREATE VIEW go_around AS SELECT aircraft, airport, runway FROM landing WHERE false;
        CREATE VIEW encounter AS
        SELECT [one, other] AS aircraft, 1.0 AS distance_km, 0 AS vertical_ft FROM neighbours"""
    words = "--rules", saved(tmp_path, "rules.sql", rules)
    found = run(tmp_path, arrival("aaaaa1"), arrival("aaaaa2", start=T0 + 20), words=words)
    assert named(found["critical_landing"], "distance_km") == [("aaaaa1", "aaaaa2", 1)]
