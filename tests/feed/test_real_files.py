"""Every public track file, against values worked out here with the standard library alone."""

import calendar
import csv
import gzip
import json
import math
import time

import pytest

from odsbus.daemons._tracks.files import read_track_file
from tests import needs


def csv_rows(name):
    path = needs.data_file(f"tracks/{name}")
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", newline="") as file:
        return list(csv.reader(file))


def csv_records(name):
    header, *rows = csv_rows(name)
    return [dict(zip(header, row, strict=True)) for row in rows]


def read(name):
    return read_track_file(needs.data_file(f"tracks/{name}"))


def in_time_order(rows):
    return sorted(rows, key=lambda row: row[1])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("switzerland", 139_098),
        ("zurich_airport", 17_132),
        ("noisy_landing", 848),
        ("noisy_takeoff", 730),
        ("belevingsvlucht", 16_005),
    ],
)
def test_traffic_json_keeps_every_row_and_value(name, count):
    records = json.loads(gzip.decompress(needs.data_file(f"tracks/{name}.json.gz").read_bytes()))
    if isinstance(records, dict):
        records = [{key: records[key][str(row)] for key in records} for row in range(count)]
    keys = ["callsign", "latitude", "longitude", "altitude", "groundspeed", "track"]
    keys += ["vertical_rate", "onground", "squawk", "geoaltitude"]
    expected = [(r["icao24"], r["timestamp"] / 1000, *map(r.get, keys)) for r in records]
    recording = read(f"{name}.json.gz")
    assert len(recording.reports) == count
    assert recording.reports == in_time_order(expected)
    assert {type(report.time) for report in recording.reports} == {int}


@pytest.fixture(scope="module")
def opensky():
    return read("opensky_japan_korea.csv.gz").reports


def test_opensky_csv_is_converted_from_metric(opensky):
    assert len(opensky) == 70_475
    for report, row in zip(opensky, csv_records("opensky_japan_korea.csv.gz"), strict=True):
        assert report[:3] == (row["icao24"], int(row["time"]), row["callsign"])
        assert report[3:5] == (float(row["lat"]), float(row["lon"]))
        assert abs(report.altitude_ft - float(row["baroaltitude"]) * 3.280839895) < 1e-5
        assert abs(report.groundspeed_kt - float(row["velocity"]) * 1.943844492) < 1e-5
        assert abs(report.vertical_rate_fpm - float(row["vertrate"]) * 196.8503937) < 1e-5
        assert (report.track_deg, report.on_ground) == (float(row["heading"]), False)
        assert report.squawk == (row["squawk"] or None)
        height = float(row["geoaltitude"]) * 3.280839895 if row["geoaltitude"] else None
        assert report.gnss_altitude_ft == pytest.approx(height)


def test_opensky_parquet_equals_its_csv(opensky):
    needs.module("pyarrow")
    assert read("opensky_japan_korea.parquet").reports == opensky


def test_eurocontrol_positions_are_joined_to_the_flights_beside_them():
    def finite(text):
        return None if text == "NA" or math.isinf(float(text)) else float(text)

    flights = {row["flight_id"]: row for row in csv_records("egll-flights-rt.csv")}
    keys = ["latitude", "longitude", "altitude", "speed_gnd", "track_gnd", "vert_speed"]
    expected = [
        (
            flights[row["flight_id"]]["aircraft_address"][2:].lower(),
            calendar.timegm(time.strptime(row["timestamp"], "%Y-%m-%dT%H:%M:%SZ")),
            flights[row["flight_id"]]["callsign"],
            *(finite(row[key]) for key in keys),
            *[None] * 3,
        )
        for row in csv_records("egll-positions-rt.csv.gz")
    ]
    recording = read("egll-positions-rt.csv.gz")
    assert recording.reports == in_time_order(expected)
    assert (len(expected), len({row[0] for row in expected})) == (18_574, 39)
    assert "overlap in time for 6 aircraft" in recording.findings.notes[-1]


def test_eurocontrol_positions_alone_give_a_track_a_flight(tmp_path):
    (tmp_path / "alone").symlink_to(needs.data_file("tracks/egll-positions-rt.csv.gz"))
    reports = read_track_file(tmp_path / "alone").reports
    assert (len(reports), len({report.icao24 for report in reports})) == (18_574, 45)


@pytest.mark.parametrize(
    ("name", "count", "unusable", "positions"),
    [("adsb202201082242.csv.gz", 30_778, 18, 4_884), ("los_angeles_msgs.txt", 4_184, 0, 74)],
)
def test_each_sbs_message_is_a_report_with_its_values(name, count, unusable, positions):
    rows = [row for row in csv_rows(f"sbs/{name}") if row[4] != "000000"]
    recording = read(f"sbs/{name}")
    assert (len(recording.reports), recording.findings.unusable) == (count, unusable)
    assert recording.has_times == bool(rows[0][6])
    assert sum(bool(row[14]) for row in rows) == positions
    for report, row in zip(recording.reports, rows, strict=True):
        assert report.icao24 == row[4].lower()
        if recording.has_times:
            whole = calendar.timegm([*map(int, row[6].split("/") + row[7][:8].split(":"))])
            assert abs(report.time - whole - float(row[7][8:])) < 1e-6
        assert not row[10].strip() or report.callsign == row[10].strip()
        for value, at in zip(report[3:9], (14, 15, 11, 12, 13, 16), strict=True):
            assert not row[at] or value == float(row[at])
        assert not row[17] or report.squawk == row[17]
    assert any(None not in report[:10] for report in recording.reports)
