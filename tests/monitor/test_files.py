"""Airports, zones, plans and rasters, good and bad, and the command's arguments."""

import gzip

import numpy as np
import pyproj
import pytest
import rasterio

from odsbus.daemons.monitor.airspace.rasters import read_period, read_raster
from tests import needs
from tests.commands.helpers import imported_by
from tests.monitor.helpers import (
    AIRPORTS,
    RUNWAYS,
    T0,
    alerts_of,
    arrival,
    by_rule,
    flight,
    invoke,
    periods,
    saved,
    square,
    through,
    tracks_file,
)

RY, RW = (f"weather/raa01-{product}_10000-1408102050-dwd---bin.gz" for product in ("ry", "rw"))
RADOLAN_TIME = 1407703800
RADOLAN_GRID = "+proj=stere +lat_0=90 +lat_ts=60 +lon_0=10 +R=6370040 +units=km"


def geotiff(path, values, transform, crs="EPSG:4326", **options):
    shape = {"height": len(values), "width": len(values[0]), "count": 1, "dtype": "float32"}
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=rasterio.Affine(*transform), **shape, **options
    ) as tiff:
        tiff.write(np.array(values, "float32"), 1)
    return path


@pytest.mark.parametrize(
    ("name", "most_mm_h", "unknown", "valid_s"),
    [(RY, 129.48, 202_093, 900), (RW, 38.6, 179_061, 4200)],
)
def test_every_cell_of_a_real_composite_is_where_proj_puts_it(name, most_mm_h, unknown, valid_s):
    raster = read_raster(needs.data_file(name))
    rows, columns = np.indices((900, 900)).reshape(2, -1)
    east, north = pyproj.Proj(RADOLAN_GRID)(
        columns + 0.5 - 523.4622, rows + 0.5 - 4658.645, inverse=True
    )
    values = raster.at(north, east)
    np.testing.assert_array_equal(values, raster.values.ravel())
    assert (np.nanmax(values), np.isnan(values).sum()) == (pytest.approx(most_mm_h), unknown)
    assert read_period(needs.data_file(name)) == (RADOLAN_TIME, valid_s, 0)


def test_an_aircraft_meets_real_rain_once_the_times_are_shifted(tmp_path):
    mm_h = read_raster(needs.data_file(RY)).values
    row, column = np.unravel_index(np.nanargmax(mm_h), mm_h.shape)
    east, north = pyproj.Proj(RADOLAN_GRID)(
        column + 0.5 - 523.4622, row + 0.5 - 4658.645, inverse=True
    )
    path = tracks_file(tmp_path, through("aaaaa1", north, east, 5000, 90, 200, 40, 40))
    words = "--weather", needs.data_file(RY).parent, "--only", "weather"
    [alert] = alerts_of(path, *words, "--weather-shift", T0 - RADOLAN_TIME)["weather"]
    assert alert["mm_h"] == 129.48
    unshifted = invoke(path, *words)
    assert (unshifted.stdout, "no raster is recent enough" in unshifted.stderr) == ("", True)


def test_a_series_of_geotiffs_is_followed_and_its_end_is_no_all_clear(tmp_path):
    (folder := tmp_path / "rain").mkdir()
    geotiff(folder / "20231114T2213.tif", [[0, 99], [0, 99]], (10, 0, 170, 0, -10, 10), nodata=99)
    geotiff(folder / "20231114T2215.tif", [[0, 50], [0, 0]], (10, 0, 170, 0, -10, 10))
    geotiff(folder / "r_2023-11-14_22-16.tif", [[0]], (2e6, 0, -2e7, 0, -1e6, 1e6), "EPSG:3857")
    geotiff(
        folder / "202311142217.tif",
        [[20]],
        (2e6, 0, -2e7, 0, -1e6, 1e6),
        "EPSG:3857",
        compress="lzw",
    )
    path = tracks_file(tmp_path, flight("aaaaa1", 5, -175, 5000, 90, 200, (1400, 0)))
    found = alerts_of(path, "--weather", folder, "--only", "weather")["weather"]
    assert periods(found) == [("aaaaa1", 100, 156), ("aaaaa1", 220, 1120)]
    assert [(one["mm_h"], one.get("stale")) for one in found] == [(50, None), (20, True)]


def test_airports_from_a_spreadsheet_mean_the_same(tmp_path):
    def german(name, text):
        text = "Exported list\r\n" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
        (tmp_path / name).write_bytes(gzip.compress(text.encode("utf-16")))
        return tmp_path / name

    words = (
        "--airports",
        german("a.csv", AIRPORTS + "4,DDDD,,,95,0,,\n"),
        "--runways",
        german("r.csv", RUNWAYS),
    )
    result = invoke(tracks_file(tmp_path, arrival("aaaaa1")), *words, "--json")
    assert [(one["airport"], one["runway"]) for one in by_rule(result)["landing"]] == [
        ("AAAA", "09")
    ]
    assert "line 6: latitude '95' is not between" in result.stderr


def test_a_runway_s_missing_end_is_worked_out_from_the_other(tmp_path):
    header = "airport_ident,length_ft,le_latitude_deg,le_longitude_deg,le_ident,he_ident"
    text = (
        f"{header},he_latitude_deg,he_longitude_deg,he_heading_degT\nAAAA,9380,,,09,27,50,8.04,270"
    )
    words = "--airports", saved(tmp_path, "a", AIRPORTS), "--runways", saved(tmp_path, "r", text)
    [landing] = alerts_of(tracks_file(tmp_path, arrival("aaaaa1")), *words)["landing"]
    assert (landing["airport"], landing["runway"]) == ("AAAA", "09")


PLAN = {"callsign": "A", "departure_time": T0, "arrival_time": T0}


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--airports", RUNWAYS, "no columns ident, latitude_deg"),
        ("--zones", '{\n"type": }', ":2: it is not JSON"),
        ("--zones", {"type": "Point", "coordinates": [0, 0]}, "no Polygon"),
        ("--zones", square("z", 0, 0, 1, 100), "not rings of [longitude, latitude]"),
        (
            "--zones",
            [square("z", 0, 0, 1, 1), square("y", 0, 0, 1, 1, floor=9, ceiling=1)],
            "feature 2: its floor",
        ),
        ("--zones", square("z", 0, 0, 1, 1, floor="300 yd"), "floor '300 yd' is not a number"),
        ("--zones", square("z", 0, 0, 1, 1, floor=3, floor_uom="yd"), "'yd' is not ft, m or FL"),
        ("--plans", [PLAN, PLAN | {"arrival_time": "soon"}], "plan 2: its arrival_time"),
        ("--plans", PLAN | {"route": [[0, 0]]}, "is not an object"),
        ("--plans", "", "it is empty"),
        ("--weather", "rain", "neither a RADOLAN composite nor a GeoTIFF"),
        ("--weather", "II*\0 and no more", "cannot be read as a GeoTIFF"),
        ("--rules", "CREATE\0\0", "not text in UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, option, content, cause):
    result = invoke("--check", option, path := saved(tmp_path, "given", content))
    assert (result.exit_code, str(path) in result.stderr, cause in result.stderr) == (
        1,
        True,
        True,
    ), result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Give FILE, --domain or --store"),
        (["a.csv", "--domain", "FRA"], "not both"),
        (["--domain", "FRA", "--json"], "apply to a file or a store"),
        (["a.csv", "--region", "1,2,3"], "WEST,SOUTH,EAST,NORTH"),
        (["a.csv", "--cycle", "nan"], "from 0.1 to 20"),
        (["--domain", "FRA", "--date", "2024-01-01"], "--date applies to a FILE"),
        (["a.csv", "--radar", "95,8"], "is not a position"),
        (["a.csv", "--only", "landin"], "no rule landin"),
    ],
)
def test_wrong_usage(words, cause):
    result = invoke(*words)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_a_period_and_a_region_cut_a_file_and_plain_lines_are_for_people(tmp_path):
    path = tracks_file(
        tmp_path, *(through(f"aaaaa{n}", n, 180, 5000, 90, 300, 200, 200) for n in (0, 5))
    )
    result = invoke(
        path, "--only", "phase", "--region", "179.9,-1,-179,1", "--to", "2023-11-14T22:18:20"
    )
    assert (
        result.stdout
        == "2023-11-14T22:15:28Z    172 s phase aaaaa0-cruise phase=cruise open=true\n"
    )


def test_a_file_with_only_times_of_day_gets_the_given_date_and_never_1970(tmp_path):
    lines = [
        f"MSG,3,1,1,4CA7A8,1,,10:00:{second:02}.000,,,,35000,,,51.{second:03},7.2,,,,,,0\n"
        for second in range(0, 40, 4)
    ]
    rule = saved(tmp_path, "r.sql", "CREATE VIEW mine AS SELECT aircraft FROM tracks")
    words = saved(tmp_path, "a.sbs", "".join(lines)), "--rules", rule, "--only=mine"
    assert invoke(*words, "--date=2024-01-01").stdout.startswith("2024-01-01T10:00:00Z ")
    undated = invoke(*words)
    assert undated.stdout.startswith("10:00:00 ")
    assert "give --date" in undated.stderr and "100 messages" not in undated.stderr
    assert "need a date" in invoke(*words, "--to=2024-01-01T11:00").stderr
    assert "it is not ASTERIX" in invoke(*words, "--radar=47,8").stderr


def test_its_help_loads_no_database():
    assert not {"duckdb", "numpy"} & imported_by("monitor", "--help")[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_rules_are_read_in_any_unicode_encoding(tmp_path, encoding):
    path = tmp_path / "rules.sql"
    path.write_text("CREATE VIEW mine AS SELECT aircraft FROM tracks\r\n", encoding)
    result = invoke("--check", "--rules", path)
    assert (result.exit_code, "mine" in result.stdout) == (0, True), result.stderr
