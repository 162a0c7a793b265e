"""Formats in which a line tells only part of the state, or has no date."""

import json
from datetime import date

import pytest

from odsbus.daemons._tracks import json_table
from odsbus.daemons._tracks.files import read_track_file
from odsbus.daemons._tracks.findings import SourceError
from tests.feed.helpers import OPENSKY, sbs_line

T = 1_700_000_000
AIRBORNE = {"hex": "3c6444", "flight": "DLH1    ", "lat": 50.25, "lon": 8.5, "seen_pos": 1.5}
AIRBORNE |= {"alt_baro": 5000, "alt_geom": 5150, "gs": 180, "track": 249.5, "geom_rate": -1000}
AIRBORNE |= {"squawk": "0421", "seen": 0.1}
REPORT = ("3c6444", T + 0.5, "DLH1", 50.25, 8.5, 5000, 180, 249.5, -1000, False, "0421", 5150)
STATE = ["3c6444", "DLH1  ", "Germany", T + 0.5, T + 2, 8.5, 50.25, 1524, False, 92.6, 249.5]
STATE += [-5.08, None, 1569.72, "0421", False, 0]


def lines(*records):
    return "\n".join(map(json.dumps, records))


def test_an_address_with_a_tilde_is_not_the_aircraft_with_those_digits(read):
    reports = read(sbs_line("~4B1900", altitude=900) + sbs_line("4B1900")).reports
    assert [(one.icao24, one.altitude_ft) for one in reports] == [
        ("~4b1900", 900),
        ("4b1900", None),
    ]


def test_touchdown_ends_the_altitudes_and_the_rate_of_descent(read):
    landing = sbs_line(altitude=1500, rate=-700, speed=130, ground=0) + sbs_line(altitude="1600H")
    last = read(landing + sbs_line(ground=-1, speed=110) + sbs_line()).reports[-1]
    assert last[5:] == (None, 110, None, None, True, None, None)


def test_each_measurement_lasts_a_minute_and_the_squawk_as_long_as_the_track(read):
    text = sbs_line(altitude=9000, speed=250, squawk="7600") + sbs_line(clock="12:00:50", speed=240)
    last = read(text + sbs_line(clock="12:01:01")).reports[-1]
    assert (last.altitude_ft, last.groundspeed_kt, last.squawk) == (None, 240, "7600")


def test_zeros_are_no_sbs_position(read):
    assert read(sbs_line(lat=47.5, lon=8.5) + sbs_line(lat=0, lon=0)).reports[1][3:5] == (47.5, 8.5)


def test_json_messages_are_completed_in_time_order(read):
    def message(second, **fields):
        return {"timestamp": T + second, "icao24": "4b1900"} | fields

    position = message(1, latitude=47.5, longitude=8.5, altitude=3000)
    text = lines(message(2, groundspeed=210, altitude=None), message(0, callsign="SWR4"), position)
    assert read(text).reports[2][2:7] == ("SWR4", 47.5, 8.5, 3000, 210)
    assert read("[" + text.replace("\n", ",") + "]").reports == read(text).reports
    assert read(lines(position, message(2, longitude=9.5))).reports[1][3:5] == (47.5, 8.5)
    table = lines(position, position | {"timestamp": T + 2, "altitude": None})
    assert read(table).reports[1].altitude_ft is None


@pytest.mark.parametrize(
    "text",
    [
        lines({"now": T + 2} | AIRBORNE),
        json.dumps({"now": T + 2, "messages": 9, "aircraft": [AIRBORNE]}, indent=1),
        lines({"ac": [AIRBORNE], "now": (T + 2) * 1000}),
        lines({"time": T, "states": None}, {"time": T + 2, "states": [STATE]}),
        lines({"states": [STATE], "time": T + 2}),
    ],
    ids=["readsb port", "aircraft.json", "readsb API", "OpenSky", "OpenSky, time last"],
)
def test_a_receiver_s_json_has_the_time_of_the_position(read, text):
    assert read(text).reports == [REPORT]


def test_large_snapshots_with_vehicles_and_bad_entries(read, monkeypatch):
    monkeypatch.setattr(json_table, "_CHUNK_CHARS", 100_000)
    aircraft = [{"hex": "~000a01", "alt_baro": "ground"}, 7, {"hex": "3c6444", "seen": "x"}]
    recording = read(lines(*[{"now": T, "aircraft": aircraft, "pad": "x" * 250_000}] * 2))
    assert [(one.icao24, one.altitude_ft, one.on_ground) for one in recording.reports] == [
        ("~000a01", None, True)
    ] * 2
    assert recording.findings.listed[2] == "line 2, record 2, aircraft 2: 7 is not a JSON object"


def test_times_of_day_get_the_date_that_is_given(tmp_path):
    def times(text, day=date(2024, 3, 4)):
        (tmp_path / "file").write_text(text)
        recording = read_track_file(tmp_path / "file", first_day=day)
        return recording.has_times and [one.time - 1_709_596_800 for one in recording.reports]

    sbs = sbs_line(date="", clock="23:59:59.500") + sbs_line(date="", clock="00:00:01.000")
    assert times(sbs) == [-0.5, 1]
    assert times(sbs, None) is False
    assert times("time,icao24,lat,lon\n86390,3c6444,1.5,2.5") == [-10]
    for dated in OPENSKY, sbs_line():
        with pytest.raises(SourceError, match="Leave out --date"):
            times(dated)
