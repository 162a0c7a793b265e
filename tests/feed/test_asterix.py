"""ASTERIX, against what Wireshark's own decoder reads in the same bytes."""

import gzip
import json
import math
import random
import struct
import subprocess
from datetime import UTC, datetime

import pytest

from odsbus.daemons._tracks.asterix.file import is_asterix
from odsbus.daemons._tracks.asterix.radar_site import RadarSite
from odsbus.daemons._tracks.files import read_track_file
from odsbus.daemons._tracks.findings import SourceError
from tests import needs
from tests.commands.test_trace import NOON, framed, pcap, pcapng


@pytest.fixture
def read(tmp_path):
    needs.module("asterix.generated")

    def read(data, **options):
        (tmp_path / "feed").write_bytes(data)
        return read_track_file(tmp_path / "feed", **options)

    return read


def sample(name):
    return needs.data_file(f"tracks/asterix/{name}").read_bytes()


def wireshark(path, *names):
    """A row for each record."""
    needs.programs("tshark")
    command = ["tshark", "-r", path, "-d", "udp.port==1-65535,asterix", "-T", "fields"]
    output = subprocess.run(
        command + [f"-easterix.{name}" for name in names], capture_output=True, text=True
    )
    return list(zip(*(cell.split(",") for cell in output.stdout.strip().split("\t")), strict=True))


def track_block(seconds, number=1, status=0):
    """CAT062 with only a source, a time, a track number and a status."""
    record = b"\x91\x0c\x01\x02" + (seconds * 128).to_bytes(3) + struct.pack(">H", number)
    record += bytes([1, status])
    return struct.pack(">BH", 62, 3 + len(record)) + record


def test_system_tracks_are_what_wireshark_reads(read, tmp_path):
    recording = read(sample("cat_062_065.pcap"))
    names = "380_ADR_VALUE 380_ID_VALUE 070_VALUE 105_LAT 105_LON 136_VALUE 185_VX 185_VY 220_VALUE"
    rows = wireshark(tmp_path / "feed", *(f"062_{name}" for name in names.split()))
    assert len(rows) == 2
    for report, (address, callsign, *numbers) in zip(recording.reports, rows, strict=True):
        of_day, latitude, longitude, level, east, north, rate = map(float, numbers)
        assert (report.icao24, report.callsign) == (f"{int(address, 0):06x}", callsign.strip())
        assert report.time == 1393286400 + of_day  # The capture is of 2014-02-25.
        motion = (math.hypot(east, north) / 0.514444, math.degrees(math.atan2(east, north)) % 360)
        assert report[3:5] == pytest.approx((latitude, longitude), abs=1e-9)
        assert report[5:9] == pytest.approx((level * 100, *motion, rate), abs=0.01)
    assert recording.findings.notes == ["left out 1 block of CAT065"]


def test_an_ads_b_report_is_what_wireshark_reads_however_it_is_packed(read, tmp_path):
    block = sample("cat021ed2.1.bin")
    [report] = read(pcap(framed([b"other traffic", block]))).reports
    (tmp_path / "one.pcap").write_bytes(pcap(framed([block])))
    names = ["080_VALUE", "170_VALUE", "073_VALUE", "130_LAT", "130_LON", "145_VALUE"]
    [(address, callsign, *numbers)] = wireshark(tmp_path / "one.pcap", *(f"021_{n}" for n in names))
    of_day, latitude, longitude, level = map(float, numbers)
    assert (report.icao24, report.callsign) == (f"{int(address, 0):06x}", callsign.strip())
    assert report[3:6] == pytest.approx((latitude, longitude, level * 100), abs=1e-9)
    assert (report.time % 86400, abs(report.time - NOON) <= 43200) == (of_day, True)
    assert read(pcapng(framed([block]))).reports == [report]
    day = datetime.fromtimestamp(report.time, UTC).date()
    assert read(gzip.compress(block), first_day=day).reports == [report]


def test_tracks_without_an_address_go_on_through_midnight_and_simulated_ones_are_left_out(read):
    blocks = [track_block(86399), track_block(86398, 2), track_block(1), track_block(2, 3, 0x80)]
    recording = read(b"".join(blocks) + track_block(3)[:-2])
    second, first, again = recording.reports
    assert [one.time for one in recording.reports] == [86398, 86399, 86401]
    assert first.icao24 == again.icao24 != second.icao24 >= "f10000"
    assert "left out 1 simulated or test report" in recording.findings.notes
    assert recording.findings.listed == ["byte 56: a block is cut short or damaged"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_is_not_taken_for_it(encoding):
    assert not is_asterix(("0," * 2000).encode(encoding))


def test_real_plots_need_their_radar_s_position_and_are_what_wireshark_reads(read, tmp_path):
    capture = sample("cat_034_048.pcap")
    unplaced = read(capture).findings.listed
    assert "has not sent its position: give --radar 25/" in unplaced[0]
    radars = {f"25/{code}": RadarSite(45, 15) for code in range(256)}
    reports = read(capture, radars=radars).reports
    needs.programs("tshark")
    command = ["tshark", "-r", tmp_path / "feed", "-d", "udp.port==1-65535,asterix", "-T", "json"]
    text = subprocess.run([*command, "--no-duplicate-keys"], capture_output=True, text=True).stdout
    records, compared = [], 0
    json.loads(text, object_hook=lambda one: records.append(one) or one)
    by_time = {(one.icao24, one.time % 86400): one for one in reports}
    for record in records:
        if all(f"asterix.048_{item}" in record for item in ("220", "040", "090", "070")):
            items = [one for one in record.values() if isinstance(one, dict)]
            value = {key[12:]: cell for one in items for key, cell in one.items()}
            report = by_time[f"{int(value['220_VALUE'], 0):06x}", float(value["140_VALUE"])]
            assert report.squawk == f"{int(value['070_MODE3A']):04o}"
            if (level := float(value["090_FL"])) < 2048:  # Wireshark reads it without its sign.
                assert report.altitude_ft == level * 100
            north, east = report.latitude - 45, (report.longitude - 15) * math.cos(math.pi / 4)
            assert 60 * math.hypot(north, east) == pytest.approx(float(value["040_RHO"]), 0.03, 2)
            compared += 1
    assert compared > 100


@pytest.mark.parametrize("name", ["cat021ed2.1.bin", "cat_062_065.pcap"])
def test_damage_is_reported_and_never_a_crash(read, name):
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        data = bytearray(sample(name))
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            outcomes.add(bool(read(data).reports))
        except SourceError:
            outcomes.add(False)
    assert outcomes == {True, False}
