"""Rules, unchanged, on the tracks as they will be."""

import pytest

from tests.monitor.helpers import (
    T0,
    airport_options,
    arrival,
    flight,
    own_alerts,
    saved,
    square,
    through,
)

WHERE = """CREATE VIEW place AS
    SELECT aircraft, latitude, longitude, altitude_ft, groundspeed_kt FROM tracks;"""


def test_a_zone_is_foreseen_by_the_span_and_the_soonest_step_is_told(tmp_path):
    rule = "CREATE VIEW mine WITH (predict = zone, span = 120, count = 3, peak = 'min(ahead_s)')"
    zones = "--zones", saved(tmp_path, "zones.json", square("z", 0, -1, 0.05, 1))
    crossing = through("aaaaa1", 0, 0.001, 5000, 90, 200, 300, 200)
    [alert] = own_alerts(
        tmp_path, rule, crossing, through("aaaaa2", 0, -0.1, 5000, 0, 200, 200, 200), words=zones
    )
    assert (alert["aircraft"], alert["zone"], alert["ahead_s"]) == (["aaaaa1"], "z", 40)
    assert alert["start"] == T0 + 300 - 120 + 4  # The rule waits for a second report.


def test_a_rule_that_reads_other_rules_and_windows_is_predicted_too(tmp_path):
    rule = "CREATE VIEW mine WITH (predict = landings_per_hour, span = 40)"
    words = *airport_options(tmp_path), "--only", "landings_per_hour"
    [soon] = own_alerts(tmp_path, rule, arrival("aaaaa1"), words=words)
    [real] = own_alerts(tmp_path, rule, arrival("aaaaa1"), words=words, name="landings_per_hour")
    # It is below 100 ft at 204 s, and is seen on the ground at 220 s.
    assert (soon["airport"], soon["count"], soon["start"]) == ("AAAA", 1, T0 + 204 - 40)
    assert real["start"] == T0 + 220


@pytest.mark.parametrize(("method", "off_km"), [("last", 6.0), ("linear", 2.4), ("rotational", 0)])
def test_only_the_rotational_method_follows_a_turn(tmp_path, method, off_km):
    turning = flight("aaaaa1", 0, 179.99, 5000, 0, 200, (121, 600), every=1, turn=0.75)
    rules = f"{WHERE} CREATE VIEW mine WITH (predict = place, position = {method})"
    [alert] = own_alerts(tmp_path, rules, turning[:61])
    north, east = (
        alert["latitude"] - turning[120].latitude,
        alert["longitude"] - turning[120].longitude,
    )
    assert 111.2 * abs(complex(north, east)) == pytest.approx(off_km, abs=0.1)
    assert alert["altitude_ft"] == pytest.approx(6200)


def test_each_attribute_can_have_a_method_of_one_s_own(tmp_path):
    rules = f"""{WHERE}
        CREATE MACRO levelled(feet, fpm, s) AS least(feet + fpm * s / 60, 6000);
        CREATE VIEW mine WITH (predict = place, span = 100, position = last,
            groundspeed_kt = linear, latitude = 'ahead_s / 100',
            altitude_ft = 'levelled(altitude_ft, vertical_rate_fpm, ahead_s)')"""
    legs = [(4, 600, 200 + number) for number in range(11)]
    [alert] = own_alerts(tmp_path, rules, flight("aaaaa1", 0, 0, 5000, 0, 200, *legs))
    assert [alert[name] for name in ("latitude", "longitude", "altitude_ft", "groundspeed_kt")] == [
        1,
        0,
        6000,
        235,
    ]
