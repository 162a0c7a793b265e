"""Predicted conflicts and measured losses of separation, on made-up flights."""

import pytest

from tests.monitor.helpers import T0, alerts_of, arrival, flight, saved, through, tracks_file
from tests.monitor.test_shipped_rules import named, run

ONLY = "--only", "encounter", "--only", "separation_loss"


def test_a_loss_has_its_real_closest_approach_and_a_prediction_says_that_it_is_one(tmp_path):
    turning_away = through("bbbbb2", 40, 8, 30_000, 270, 450, 150, 0)[:25]
    last = turning_away.pop()
    turning_away += flight("bbbbb2", *last[3:6], 0, 450, (100, 0), start=last.time)
    found = run(
        tmp_path,
        through("aaaaa1", 47, 8, 30_000, 90, 450, 150, 60),  # They pass between two cycles.
        through("aaaaa2", 47.01, 8, 30_300, 270, 450, 150, 60),
        through("bbbbb1", 40, 8, 30_000, 90, 450, 150, 60),
        turning_away,
        words=ONLY,
    )
    assert named(found["separation_loss"], "distance_km", "vertical_ft") == [
        ("aaaaa1", "aaaaa2", 1.11, 300)
    ]
    assert named(found["encounter"], "predicted", "measured_km") == [
        ("aaaaa1", "aaaaa2", False, 1.4),
        ("bbbbb1", "bbbbb2", True, 26.9),
    ]


def test_a_climb_that_levels_off_below_is_no_conflict_and_one_that_goes_on_is(tmp_path):
    path = tracks_file(
        tmp_path,
        flight("aaaaa1", 40, 0, 30_000, 90, 400, (240, 0)),
        flight("aaaaa2", 40.01, 0, 26_000, 90, 400, (60, 2000), (60, 1000), (120, 0)),
        flight("bbbbb1", 41, 0, 30_000, 90, 400, (240, 0)),
        flight("bbbbb2", 41.01, 0, 34_010, 90, 400, (120, -2000), (120, 0)),
    )
    found = alerts_of(path, *ONLY)
    [warned], [loss] = found["encounter"], found["separation_loss"]
    assert warned["aircraft"] == loss["aircraft"] == ["bbbbb1", "bbbbb2"]
    assert (warned["start"] - T0, loss["start"] - T0) == (80, 100)
    straight = saved(tmp_path, "rules.sql", "CREATE MACRO levelling_ft(rate_fpm) AS 1e9")
    assert len(alerts_of(path, *ONLY, "--rules", straight)["encounter"]) == 2


@pytest.mark.parametrize("knots", [120, 60])
def test_one_that_has_landed_and_is_said_to_fly_on_makes_no_landing_critical(tmp_path, knots):
    ahead = [one._replace(on_ground=None) for one in arrival("aaaaa1", (208, -743))]
    ahead += flight("aaaaa1", 50, 8, 300, 250, knots, (200, 0), start=T0 + 208)
    ahead = [one._replace(on_ground=None) for one in ahead[:-20]]
    found = run(tmp_path, ahead, arrival("aaaaa2", start=T0 + 90))
    assert (len(found["landing"]), found["critical_landing"]) == (2, [])
