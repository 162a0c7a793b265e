import json
import sys
from datetime import UTC, datetime

import pytest

from odsbus.daemons._tracks.files import read_track_file
from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons._tracks.report import TrackReport
from tests import needs
from tests.feed.helpers import sbs_line

RECORDS = [
    {"timestamp": 1700000001500, "icao24": "040133", "latitude": 1.5, "longitude": 2.5},
    {"timestamp": 1700000000000, "icao24": "3946e4", "latitude": 3.5, "longitude": 4.5},
]
RECORDS[0] |= {"altitude": 1525, "groundspeed": float("nan"), "onground": True}
RECORDS[1] |= {"altitude": None, "groundspeed": 140.5, "onground": None}
REPORTS = [
    TrackReport("3946e4", 1700000000, None, 3.5, 4.5, None, 140.5, None, None, None),
    TrackReport("040133", 1700000001.5, None, 1.5, 2.5, 1525.0, None, None, None, True),
]
COLUMNS = {key: [record[key] for record in RECORDS] for key in RECORDS[0]}
JSON = {
    "records": json.dumps(RECORDS),
    "indented, UTF-16": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "lines": "\n".join(json.dumps({"serials": [1]} | record) for record in RECORDS),
    "nulls left out": json.dumps([{k: v for k, v in r.items() if v is not None} for r in RECORDS]),
    "columns": json.dumps({key: dict(enumerate(cells)) for key, cells in COLUMNS.items()}),
    "lists": json.dumps(COLUMNS),
}
POSITIONS = """\
flight_id,timestamp,latitude,longitude,altitude,speed_gnd,track_gnd,vert_speed
one,2023-11-14T22:13:20Z,51.5,-0.5,-Inf,-3.5,270,NA
two,2023-11-14T22:13:20Z,51.6,-0.6,900,150,270,-700
three,2023-11-14T22:13:25Z,51.7,-0.7,950,150,270,-700
"""
FLIGHTS = "flight_id,callsign,aircraft_address\none,BAW1,0x400A25\ntwo,BAW1,0x400A25\n"


@pytest.mark.parametrize("content", JSON.values(), ids=JSON)
def test_every_shape_of_json_gives_the_same_reports(read, content):
    recording = read(content)
    assert recording.reports == REPORTS
    assert "column track is missing or empty, so track_deg is unknown" in recording.findings.notes


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_parquet_times_are_read_in_their_own_unit(read, tmp_path, unit):
    pyarrow, parquet = needs.module("pyarrow"), needs.module("pyarrow.parquet")
    times = [datetime.fromtimestamp(ms / 1000, UTC) for ms in COLUMNS["timestamp"]]
    column = pyarrow.array(times, pyarrow.timestamp(unit, "UTC"))
    parquet.write_table(pyarrow.table(COLUMNS | {"timestamp": column}), tmp_path / "whole")
    content = (tmp_path / "whole").read_bytes()
    assert read(content).reports == REPORTS
    with pytest.raises(SourceError, match="cut short or damaged"):
        read(content[:-20])


def test_parquet_without_pyarrow_gives_the_install_command(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SourceError, match=r"pip install 'odsbus\[parquet\]'"):
        read(b"PAR1....")


def test_flights_of_one_aircraft_share_its_track(read, tmp_path):
    (tmp_path / "list").write_text(FLIGHTS)
    recording = read(POSITIONS, tmp_path / "list")
    one, two, three = recording.reports
    assert one[:10] == ("400a25", 1700000000, "BAW1", 51.5, -0.5, None, -3.5, 270, None, None)
    assert two.icao24 == "400a25"
    assert three.icao24 >= "f10000"
    notes = "\n".join(recording.findings.notes)
    assert "stand-in addresses (f10000 and up) for 1 flight" in notes
    assert "overlap in time for 1 aircraft, such as 400a25" in notes


def test_a_flight_keeps_its_stand_in_address_in_any_file(read):
    header, _, _, last = POSITIONS.splitlines()
    recording = read(POSITIONS)
    assert len({report.icao24 for report in recording.reports}) == 3
    assert read(f"{header}\n{last}").reports == recording.reports[2:]
    assert "--flights" in recording.findings.notes[-1]


def test_the_flights_file_is_found_beside_the_positions(tmp_path):
    (tmp_path / "lszh-positions.csv").write_text(POSITIONS)
    (tmp_path / "lszh-flights.csv").write_text(FLIGHTS + "three,BAW3,3.95E+07\n")
    recording = read_track_file(tmp_path / "lszh-positions.csv")
    assert [report.callsign for report in recording.reports] == ["BAW1", "BAW1", "BAW3"]
    assert "line 4: address '3.95E+07'" in "".join(recording.findings.notes)


def test_a_flights_file_in_the_wrong_place_is_explained(read, tmp_path):
    with pytest.raises(SourceError, match="Give the positions file, and this one with --flights"):
        read(FLIGHTS)
    with pytest.raises(SourceError, match="Leave out --flights"):
        read(JSON["records"], tmp_path / "list")
    with pytest.raises(SourceError, match=r"its flights file .*list: No such file"):
        read(POSITIONS, tmp_path / "list")


def test_sbs_messages_add_up_in_time_order(read):
    reports = read(
        sbs_line(clock="00:00:01.500", speed=200, track=90, rate=-64, ground=-1)
        + sbs_line(clock="23:59:59.000", date="2024/03/04", callsign="SWR40   ")
        + sbs_line(clock="00:00:00.000", altitude=2500, lat=47.5, lon=8.5)
        + sbs_line("ABCDEF", clock="00:00:02.000")
        + "STA,,5,179,4B1900,1,2024/03/05,00:00:03.000,2024/03/05,00:00:03.000,RM\n"
    ).reports
    assert [report[:10] for report in reports] == [
        ("4b1900", 1709596799, "SWR40", *[None] * 7),
        ("4b1900", 1709596800, "SWR40", 47.5, 8.5, 2500, None, None, None, None),
        ("4b1900", 1709596801.5, "SWR40", 47.5, 8.5, None, 200, 90, -64, True),
        ("abcdef", 1709596802, *[None] * 8),
    ]


def test_sbs_forgets_an_old_position_and_a_silent_aircraft(read):
    first = sbs_line(callsign="SWR40", lat=47.5, lon=8.5)
    later = [sbs_line(clock=clock) for clock in ("12:01:00", "12:01:01", "12:02:02")]
    reports = read(first + "".join(later)).reports
    known = [(report.callsign, report.latitude) for report in reports]
    assert known == [("SWR40", 47.5), ("SWR40", 47.5), ("SWR40", None), (None, None)]


def test_sbs_without_times_keeps_the_order_of_the_file(read):
    recording = read(sbs_line("BBBBBB", clock="") + sbs_line("AAAAAA", clock=""))
    assert not recording.has_times
    assert [report[:2] for report in recording.reports] == [("bbbbbb", 0), ("aaaaaa", 0.01)]


def test_sbs_from_a_spreadsheet_is_the_same(read):
    line = sbs_line(clock="12:00:00.250", lat=47.5, lon=8.5)
    saved = line.replace(",", ";").replace(".", ",").replace("2024/03/05", "05.03.2024")
    recording = read("Receiver 1;;\r\n" + saved)
    assert (recording.reports, recording.findings.unusable) == (read(line).reports, 0)


def test_damaged_sbs_lines_are_counted(read):
    line = sbs_line(lat=47.5, lon=8.5)
    recording = read(line[6:] + line + sbs_line(clock="") + sbs_line(lat=47.5) + line[:-12])
    assert len(recording.reports) == 1
    places = sorted(entry.partition(":")[0] for entry in recording.findings.listed)
    assert places == ["line 1", "line 3", "line 4", "line 5"]


@pytest.mark.parametrize(
    ("cell", "squawk"),
    [("7700", "7700"), ("21", "0021"), ("1000.0", "1000"), ("'0421", "0421"), ("7 600", "7600")],
)
def test_a_squawk_is_four_octal_digits_however_it_was_saved(read, cell, squawk):
    table = f"time,icao24,lat,lon,squawk,geoaltitude\n1700000000,3c6444,50.5,8.5,{cell},304.8"
    assert read(table).reports[0][10:] == (squawk, 1000)
    assert read(sbs_line(squawk=cell)).reports[0].squawk == squawk


def test_a_bad_squawk_is_noted_and_the_row_is_kept(read):
    recording = read(sbs_line(squawk="7800", lat=47.5, lon=8.5))
    assert [(one.squawk, one.latitude) for one in recording.reports] == [(None, 47.5)]
    assert "line 1: squawk '7800' is not four octal digits" in recording.findings.notes[0]


def test_an_sbs_height_marked_h_is_not_barometric(read):
    reports = read(sbs_line(altitude="12350H") + sbs_line(altitude=12000)).reports
    heights = [(one.altitude_ft, one.gnss_altitude_ft) for one in reports]
    assert heights == [(None, 12350), (12000, 12350)]
