"""What single ASTERIX items mean for a track."""

import math
from datetime import date

import pytest

from odsbus.daemons._tracks.asterix.radar_site import RadarSite
from odsbus.daemons._tracks.files import read_track_file
from odsbus.daemons._tracks.findings import SourceError
from tests import needs
from tests.feed.asterix_blocks import ads_b, north_marker, plot

DAY, MIDNIGHT = date(2024, 3, 5), 1_709_596_800
SITE = RadarSite(45, 11.25, 400)


@pytest.fixture
def read(tmp_path):
    needs.module("asterix.generated")

    def read(*blocks, first_day=DAY, radars=None):
        (tmp_path / "feed").write_bytes(b"".join(blocks))
        return read_track_file(tmp_path / "feed", None, first_day, radars)

    return read


def values(recording, name):
    return [getattr(report, name) for report in recording.reports]


def test_without_the_extension_of_item_040_an_aircraft_is_airborne(read):
    recording = read(ads_b(1, i040=b"\x01\x40"), ads_b(2, i145=b"\0\x28"), ads_b(3, i040=b"\1\x40"))
    assert values(recording, "on_ground") == [True, False, True]
    assert values(recording, "altitude_ft") == [None, 1000, None]


@pytest.mark.parametrize("size", [b"\x01\x05", b"\x01\x50"], ids=["edition 2.1", "later"])
def test_item_271_is_read_in_each_edition(read, size):
    assert values(read(ads_b(1, i271=size)), "icao24") == ["4b1900"]


def test_only_an_icao_address_names_that_aircraft(read):
    kinds = [(0, 1), (1, 2), (1, 3), (2, 4), (3, 5)]
    blocks = [ads_b(n, i040=bytes([kind << 5]), i161=bytes([0, n])) for kind, n in kinds]
    own, twin, other_twin, vehicle, anonymous = values(read(*blocks), "icao24")
    assert (own, vehicle, anonymous) == ("4b1900", "~4b1900", "~4b1900")
    assert "f10000" <= min(twin, other_twin) < max(twin, other_twin)


@pytest.mark.parametrize(
    ("items", "name", "value"),
    [
        ({"i070": b"\x0f\xc0"}, "squawk", "7700"),
        ({"i070": b"\0\x11"}, "squawk", "0021"),
        ({"i140": b"\x06\x40"}, "gnss_altitude_ft", 10_000),
        ({"i140": b"\x7f\xff"}, "gnss_altitude_ft", None),
        ({"i145": b"\xff\xfc"}, "altitude_ft", -100),
        ({"i145": b"\0\x28", "i040": b"\x18"}, "altitude_ft", None),
        ({"i155": b"\xbf\xff", "i157": b"\0\x10"}, "vertical_rate_fpm", 100),
        ({"i160": b"\xff\xff\x40\0"}, "groundspeed_kt", None),
        ({"i071": None, "i075": b"\0\x01\0"}, "time", MIDNIGHT + 2),
        ({"i170": bytes(6)}, "callsign", None),
    ],
)
def test_ads_b_values(read, items, name, value):
    assert values(read(ads_b(1, **items)), name) == [value]


@pytest.mark.parametrize(
    ("block", "note"),
    [
        (ads_b(2, i040=b"\x02"), "simulated or test report"),
        (ads_b(2, i040=b"\x01\x03\x08"), "suspect report"),
        (plot(2, i020=b"\xa2"), "simulated or test report"),
        (plot(2, i020=b"\x00"), "undetected target"),
        (plot(2, i170=b"\x01\x40"), "false plot"),
        (plot(2, i030=b"\x23\x02"), "false plot"),
        (plot(2, address=None), "untracked plot"),
        (north_marker(1, i050=b"\x80\x80") + plot(2), "non-operational report"),
    ],
)
def test_what_is_no_aircraft_is_left_out_and_counted(read, block, note):
    recording = read(ads_b(1), block, radars={None: SITE})
    assert (len(recording.reports), recording.findings.notes) == (1, [f"left out 1 {note}"])


def test_reports_on_both_sides_of_midnight_are_seconds_apart(read):
    recording = read(ads_b(0.5), ads_b(86399.5), ads_b(1))
    assert values(recording, "time") == [MIDNIGHT - 0.5, MIDNIGHT + 0.5, MIDNIGHT + 1]


def test_without_a_date_the_time_is_unknown(read):
    recording = read(ads_b(1), first_day=None)
    assert (recording.has_times, "give --date" in recording.findings.notes[0]) == (False, True)


@pytest.mark.parametrize(
    ("items", "name", "value"),
    [
        ({"level": -2.5}, "altitude_ft", -250),
        ({"i090": b"\x41\x90"}, "altitude_ft", None),
        ({"i070": b"\x0f\xc0"}, "squawk", "7700"),
        ({"i070": b"\x4f\xc0"}, "squawk", None),
        ({"i200": b"\x08\0\x40\0"}, "groundspeed_kt", 450),
        ({"i200": b"\x08\0\x40\0"}, "track_deg", 90),
        ({"i230": b"\x04\0"}, "on_ground", True),
        ({"i230": b"\x10\0"}, "on_ground", None),
    ],
)
def test_radar_values(read, items, name, value):
    assert values(read(plot(1, **items), radars={None: SITE}), name) == [value]


def earth_centred(latitude, longitude, height):
    phi, lam, e2 = math.radians(latitude), math.radians(longitude), 0.00669437999014
    normal = 6378137 / math.sqrt(1 - e2 * math.sin(phi) ** 2)
    across = (normal + height) * math.cos(phi)
    return (
        across * math.cos(lam),
        across * math.sin(lam),
        (normal * (1 - e2) + height) * math.sin(phi),
    )


@pytest.mark.parametrize(
    ("site", "target"),
    [
        (SITE, (45.02, 11.3, 11_000)),
        (SITE, (42, 14, 12_000)),
        (RadarSite(-17.7, 177.4, 20), (-16, -179.5, 9000)),
        (RadarSite(78.2, 15.5, 900), (80, 2, 10_000)),
    ],
)
def test_a_slant_range_and_an_azimuth_lead_back_to_the_target(site, target):
    x, y, z = (b - a for a, b in zip(earth_centred(*site), earth_centred(*target), strict=True))
    phi, lam = math.radians(site.latitude), math.radians(site.longitude)
    east = y * math.cos(lam) - x * math.sin(lam)
    north = z * math.cos(phi) - (x * math.cos(lam) + y * math.sin(lam)) * math.sin(phi)
    found = site.locate(math.hypot(x, y, z), math.degrees(math.atan2(east, north)), target[2])
    assert math.dist(earth_centred(*found, target[2]), earth_centred(*target)) < 1


def test_plots_wait_for_their_radar_to_send_its_position(read):
    recording = read(plot(1), plot(1, radar=2), north_marker(2), plot(3, azimuth=0, level=13))
    assert (
        recording.reports
        == read(plot(1), plot(3, azimuth=0, level=13), radars={None: SITE}).reports
    )
    assert recording.reports[1][3:5] == pytest.approx((45.3333, 11.25), abs=1e-4)
    assert "give --radar 25/2=LAT,LON,HEIGHT" in recording.findings.listed[0]


def test_one_position_is_not_used_for_two_radars(read):
    with pytest.raises(SourceError, match="radars 25/1 and 25/2"):
        read(plot(1), plot(1, radar=2), radars={None: SITE})


def test_a_track_keeps_its_address_until_it_ends_and_its_number_is_used_again(read):
    track = {"i161": b"\0\7"}
    blocks = [plot(1, **track), plot(5, address=None, i170=b"\1\x80", **track)]
    blocks += [plot(9, address=None, i170=b"\1\x80", **track), plot(13, address=None, **track)]
    first, same, second, third = values(read(*blocks, radars={None: SITE}), "icao24")
    assert (first, same) == ("3c6444", "3c6444")
    assert "f10000" <= min(second, third) < max(second, third)
