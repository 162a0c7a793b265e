"""What the monitor makes of rasters with gaps or leads, of zones' levels, and of lacking files."""

import json
from math import inf

import numpy as np
import pytest

from odsbus.daemons.monitor.airspace.rasters import read_period, read_raster
from odsbus.daemons.monitor.airspace.tables import AirspaceFiles, AirspaceTables
from tests.monitor.helpers import (
    AIRPORTS,
    RUNWAYS,
    T0,
    airport_options,
    alerts_of,
    arrival,
    flight,
    invoke,
    own_alerts,
    periods,
    saved,
    square,
    tracks_file,
)
from tests.monitor.test_files import geotiff

GRID = 0.1, 0, 0, 0, -1, 1  # Cells of 0.1 degrees, eastwards from 0 E.
EASTWARDS = flight("aaaaa1", 0.5, 0.001, 5000, 90, 216, (296, 0))  # A cell in 100 s.


def radolan(path, product="RY", more="INT   5", hundredths=100):
    header = f"{product}142210100001123BY1620134VS 3SW 2.13.1PR E-02{more}GP 900x 900MS 0\x03"
    path.write_bytes(header.encode() + np.full(900 * 900, hundredths, "<u2").tobytes())
    return path


@pytest.mark.parametrize(
    ("cells", "stale"),
    [([50, 99, 99], True), ([50, -999, -999], True), ([50], True), ([50, 99, 0], None)],
)
def test_a_weather_alert_turns_stale_where_there_is_no_data(tmp_path, cells, stale):
    raster = geotiff(tmp_path / "20231114T2210.tif", [cells], GRID, nodata=99)
    path = tracks_file(tmp_path, EASTWARDS)
    [alert] = alerts_of(path, "--weather", raster, "--only", "weather")["weather"]
    assert (alert["end"] - T0, alert.get("stale"), alert.get("open")) == (96, stale, stale)


def test_a_forecast_counts_from_its_lead_time_and_an_observation_outranks_it(tmp_path):
    (folder := tmp_path / "rain").mkdir()
    for name, mm_h in ("2213", 0), ("2213+2min", 50), ("2213+4min", 60), ("2217", 0):
        geotiff(folder / f"20231114T{name}.tif", [[mm_h] * 3], GRID)
    rule, words = "CREATE VIEW mine WITH (predict = weather, span = 60)", ("--weather", folder)
    now = own_alerts(tmp_path, rule, EASTWARDS, name="weather", words=words)
    assert (periods(now), now[0]["mm_h"]) == ([("aaaaa1", 100, 216)], 50)
    assert own_alerts(tmp_path, rule, EASTWARDS, words=words)[0]["start"] == T0 + 100 - 60 + 4


def test_radolan_headers_give_the_lead_and_the_interval(tmp_path):
    issued = T0 - 200
    assert read_period(radolan(tmp_path / "a", "RQ", "INT  60VV 120")) == (
        issued + 7200,
        4200,
        7200,
    )
    week = read_raster(radolan(tmp_path / "b", "W1", "INT   7U1", 1680))
    assert week.values[0, 0] == pytest.approx(0.1)


def test_check_reads_every_raster_to_its_end(tmp_path):
    (folder := tmp_path / "rain").mkdir()
    assert "it has no rasters" in invoke("--check", "--weather", folder).stderr
    noise = np.random.default_rng(1).random((200, 200))
    for path in radolan(folder / "short"), geotiff(folder / "20231114T2210.tif", noise, GRID):
        path.write_bytes(path.read_bytes()[:-50_000])
    radolan(folder / "reflectivity", "FX")
    radolan(folder / "whole")
    result = invoke("--check", "--weather", folder)
    named = {line.removeprefix(f"{folder}/").split(":")[0] for line in result.stderr.splitlines()}
    assert (result.exit_code, named) == (1, {"short", "20231114T2210.tif", "reflectivity"})


def test_any_raster_can_be_a_table_beside_rain(tmp_path):
    cloud = geotiff(tmp_path / "cloud-20231114T2210.tif", [[-60, -55.5, 10]], GRID)
    rain = geotiff(tmp_path / "rain-20231114T2210.tif", [[0, 3, 3]], GRID)
    rule = """CREATE VIEW mine AS SELECT aircraft, value, mm_h FROM cloud JOIN rain USING (aircraft)
              WHERE value < -50 AND mm_h > 0"""
    words = "--raster", f"cloud={cloud}", "--weather", rain
    found = own_alerts(tmp_path, rule, EASTWARDS, words=words)
    assert (periods(found), found[0]["value"]) == ([("aaaaa1", 100, 196)], -55.5)
    assert "a table of the monitor" in invoke("--check", "--raster", f"tracks={cloud}").stderr
    assert "is not NAME=PATH" in invoke("--check", "--raster", cloud).stderr


@pytest.mark.parametrize(
    ("properties", "floor", "ceiling", "unread"),
    [
        ({"floor_ft": None, "floor": "FL100"}, 10_000, inf, None),
        ({"Ceiling": 4000, "ceiling": None, "floor_ft": "", "floor": 500}, 500, 4000, None),
        ({"lowerLimit": "2500 ft MSL", "UPPER_LIMIT": "FL 95"}, 2500, 9500, None),
        ({"floor_m": 304.8, "top_fl": 50}, 1000, 5000, None),
        ({"floor": "GND", "ceiling": "1000 ft AGL"}, -inf, 1300, None),
        ({"speed_limit": 250, "class": "D", "base": "GND"}, -inf, inf, None),
        ({"lower": 100}, -inf, inf, "lower"),
        ({"upperLimit": {"value": 95, "unit": 6}}, -inf, inf, "upperlimit"),
        ({"untergrenze": "FL100"}, -inf, inf, "untergrenze"),
        ({"cieling_height": 3000}, -inf, inf, "cieling_height"),
        ({"celing_ft": 3000}, -inf, inf, "celing_ft"),
        ({"floor_ft": 2000, "floor": "FL100"}, 2000, inf, "floor"),
        ({"ceiling": 400, "ceiling_uom": "FL"}, -inf, 40_000, None),
        ({"floor": 50, "ceiling": "400", "unit": "FL"}, 5000, 40_000, None),
        ({"ceiling": 3048, "ceiling_unit": "Metres", "floor": 500}, 500, 10_000, None),
        ({"floor": 304.8, "ceiling": 95, "uomUpper": "FL", "alt_units": "m"}, 1000, 9500, None),
        ({"UPPER_VAL": 700, "UPPER_UOM": "FT", "UPPER_CODE": "SFC"}, -inf, 1000, None),
        ({"floor": "SFC", "floor_unit": "ft", "ceiling": 700, "datum": "AGL"}, -inf, 1000, None),
        ({"ceiling": 4000, "ref": "M", "datum": "WGS84"}, -inf, 4000, None),
        ({"floor": 500, "ceiling_ft": 4000, "ceiling_unit": "m"}, 500, 4000, "ceiling_unit"),
        ({"floor": 500, "ceiling": 4000, "unit": "Approach"}, 500, 4000, "unit"),
        ({"floor": 500, "ceiling": 4000, "ceiling_ref": 1}, 500, 4000, "ceiling_ref"),
    ],
)
def test_a_zone_s_level_is_read_or_else_named(tmp_path, properties, floor, ceiling, unread):
    zones = saved(tmp_path, "zones.json", square("z", 7.9, 49.9, 8.2, 50.1, **properties))
    tables = AirspaceTables(AirspaceFiles(saved(tmp_path, "a.csv", AIRPORTS), zones=(zones,)), 4)
    [zone] = tables.fixed["zones"].to_pylist()
    assert (zone["floor_ft"], zone["ceiling_ft"]) == pytest.approx((floor, ceiling))
    assert json.loads(zone["properties"]) == {"name": "z", **properties}
    assert [f"not used: '{unread}'." in one for one in tables.notes] == [True] * bool(unread)


@pytest.mark.parametrize("level", [{"ceiling_ft": -9998}, {"ceiling": 0}, {"floor": "FL999"}])
def test_a_level_that_stands_for_none_is_no_limit_and_is_named(tmp_path, level):
    zones = saved(tmp_path, "zones.json", square("z", 0, 0, 1, 1, **level))
    tables = AirspaceTables(AirspaceFiles(zones=(zones,)), 4)
    [zone], [note], [(key, value)] = tables.fixed["zones"].to_pylist(), tables.notes, level.items()
    assert (zone["floor_ft"], zone["ceiling_ft"]) == (-inf, inf)
    assert note.endswith(f"counts as no limit: {key!r} {value!r} of 'z'")


def test_a_runway_without_a_position_is_named_and_is_no_fault(tmp_path):
    runways = saved(tmp_path, "r.csv", RUNWAYS + "3,CCCC,0,7,,,25,,\n3,CCCC,0,H1,,,,,\n")
    result = invoke("--check", "--airports", saved(tmp_path, "a", AIRPORTS), "--runways", runways)
    assert "leave out 1 runway without a position, such as 'CCCC 07/25'\n" in result.stderr
    assert result.exit_code == 0


def test_a_rule_that_is_asked_for_and_cannot_run_fails_the_command(tmp_path):
    path = tracks_file(tmp_path, EASTWARDS)
    for words, cause in (
        ((path, "--only=zone"), "give --zones for zone"),
        (("--domain=FRA", "--only=zone"), "give --zones for zone"),
        ((path, "--only=neighbours"), "leave none that gives alerts"),
    ):
        result = invoke(*words)
        assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
    partly = invoke(path, "--only=zone", "--only=phase")
    assert (partly.exit_code, "cruise" in partly.stdout) == (1, True)
    assert invoke("--check", "--only=zone").exit_code == 1


def test_runways_get_their_designators_back_from_a_spreadsheet(tmp_path):
    text = RUNWAYS.replace(",09,", ",9,").replace(",36,", ",36.0,").replace(",27,", ",7l,")
    files = AirspaceFiles(saved(tmp_path, "a.csv", AIRPORTS), saved(tmp_path, "r.csv", text))
    names = AirspaceTables(files, 4).fixed["runways"].column("runway").to_pylist()
    assert names == ["09", "07L", "36", "18", None]


def test_airports_that_do_not_cover_the_traffic_and_rules_without_files_are_named(tmp_path):
    def complaints(*flights):
        return invoke(tracks_file(tmp_path, *flights), *airport_options(tmp_path)).stderr

    assert "no airport near most low aircraft" in complaints(arrival("aaaaa1", latitude=51))
    assert "no airport near the aircraft, such as at 0.50, 0.00" in complaints(EASTWARDS)
    covered = complaints(arrival("aaaaa1"), EASTWARDS)
    assert "no airport" not in covered
    assert "not run without --zones: zone, flights_per_hour\n" in covered


def test_check_says_which_file_a_rule_lacks_and_an_optional_file_is_not_lacking(tmp_path):
    rules = """CREATE VIEW wet AS SELECT aircraft FROM weather;
               CREATE VIEW dry AS SELECT aircraft FROM tracks ANTI JOIN rain USING (aircraft)"""
    lines = invoke("--check", "--rules", saved(tmp_path, "r.sql", rules)).stdout.splitlines()
    needs = {line.split()[0]: line.partition("(needs ")[2] for line in lines}
    assert [needs[one] for one in ("wet", "dry", "encounter", "landings_per_hour")] == [
        "--weather)",
        "",
        "",
        "--airports)",
    ]
