"""What the items of a CAT021, CAT048 or CAT062 record say about an aircraft."""

import math
from dataclasses import dataclass

from odsbus.daemons._tracks.addresses import NOT_ICAO
from odsbus.daemons._tracks.asterix.records import ADS_B, RADAR, SYSTEM_TRACKS, Record
from odsbus.daemons._tracks.cells import read_callsign, read_position
from odsbus.daemons._tracks.column_layouts import METRES_PER_FOOT, METRES_PER_NAUTICAL_MILE
from odsbus.daemons._tracks.findings import BadRow
from odsbus.daemons._tracks.report import TrackReport

_TEST = "simulated or test report"
_ICAO_ADDRESS, _DUPLICATE_ADDRESS = 0, 1  # In item 040 of CAT021.
_INVALID_ALTITUDE, _HEIGHT_OUT_OF_RANGE = 3, 0x7FFF
# In item 030 of CAT048: a reflection, a side lobe, a second-time-around reply and a phantom.
_FALSE_PLOTS, _DUPLICATE_ADDRESS_WARNING = {1, 2, 4, 10}, 16
_ON_GROUND_BY_STATUS: dict[int | None, bool] = {0: False, 1: True, 2: False, 3: True}


@dataclass(slots=True)
class Target:
    """One record. The time of its `report` is a time of day, and its address may be empty."""

    report: TrackReport
    track_number: int | None
    left_out_as: str | None = None  # Why it must not be shown, as a noun.
    ends_track: bool = False
    has_duplicate_address: bool = False  # Another aircraft has it too, so it is not used.
    # From a radar: the slant range, the azimuth and the height, in metres and degrees.
    polar: tuple[float, float, float | None] | None = None


def _ads_b(record: Record) -> Target:
    def in_range(item: str, part: str, times: float = 1) -> float | None:
        """With RE set, the value is only the end of the item's range."""
        return None if record.has_flag(item, "RE") else record.number(item, part, times=times)

    address, address_type = _address(record.integer("080")), record.integer("040", "ATP")
    if address_type == _DUPLICATE_ADDRESS and record.has("161"):
        address = ""
    elif address and address_type not in (None, _ICAO_ADDRESS):
        address = NOT_ICAO + address
    position = "131" if record.has("131") else "130"
    has_altitude = record.integer("040", "ARC") != _INVALID_ALTITUDE
    report = TrackReport(
        address,
        _time_of_day(record, "071", "073", "072", "075", "077"),
        _callsign(record.text("170")),
        *read_position(record.number(position, "LAT"), record.number(position, "LON"), "."),
        record.number("145", times=100) if has_altitude else None,
        in_range("160", "GS", 3600),
        record.number("160", "TA"),
        _first(in_range("155", "BVR"), in_range("157", "GVR")),
        # An extension is sent only if one of its bits is set.
        record.has_flag("040", "GBS") if record.has("040") else None,
        record.octal("070", "MODE3A"),
        None if record.integer("140") == _HEIGHT_OUT_OF_RANGE else record.number("140"),
    )
    target = Target(report, record.integer("161", "TRNUM"))
    target.has_duplicate_address = address_type == _DUPLICATE_ADDRESS and not address
    if record.has_flag("040", "SIM", "TST", "RAB"):
        target.left_out_as = _TEST
    elif record.has_flag("040", "IPC", "NOGO", "CPR", "LDPJ", "RCF"):
        target.left_out_as = "suspect report"
    return target


def _radar(record: Record) -> Target:
    warnings, altitude_ft = record.integers("030"), None
    level = record.integer("090", "FL")
    if level is not None and not record.has_flag("090", "V", "G"):
        altitude_ft = 25.0 * (level - (level >> 13 << 14))  # 14 bits, with a sign.
    report = TrackReport(
        "" if _DUPLICATE_ADDRESS_WARNING in warnings else _address(record.integer("220")),
        _time_of_day(record, "140"),
        _callsign(record.text("240")),
        None,
        None,
        altitude_ft,
        record.number("200", "GSP", times=3600),
        record.number("200", "HDG"),
        None,
        _ON_GROUND_BY_STATUS.get(record.integer("230", "STAT")),
        None if record.has_flag("070", "V", "G") else record.octal("070", "MODE3A"),
    )
    target = Target(report, record.integer("161", "TRN"), None, record.has_flag("170", "TRE"))
    target.has_duplicate_address = _DUPLICATE_ADDRESS_WARNING in warnings
    range_m = record.number("040", "RHO", times=METRES_PER_NAUTICAL_MILE)
    east, north = (record.number("042", axis, times=METRES_PER_NAUTICAL_MILE) for axis in "XY")
    height_ft = _first(altitude_ft, record.number("110", "3DH"))
    height_m = None if height_ft is None else height_ft * METRES_PER_FOOT
    if record.has_flag("020", "SIM", "TST", "RAB"):
        target.left_out_as = _TEST
    elif record.has_flag("170", "GHO") or warnings & _FALSE_PLOTS:
        target.left_out_as = "false plot"
    elif record.integer("020", "TYP") == 0:
        target.left_out_as = "undetected target"
    elif record.has_flag("020", "ERR"):
        raise BadRow("its range is beyond the 256 NM of item 040")
    elif range_m is not None:
        target.polar = range_m, record.number("040", "THETA") or 0.0, height_m
    elif east is not None and north is not None:
        target.polar = math.hypot(east, north), math.degrees(math.atan2(east, north)), None
    return target


def _system_track(record: Record) -> Target:
    east, north = record.number("185", "VX"), record.number("185", "VY")
    speed = track = None
    if east is not None and north is not None:
        speed = round(math.hypot(east, north) * 3600 / METRES_PER_NAUTICAL_MILE, 2)
        track = round(math.degrees(math.atan2(east, north)), 2) % 360 if speed else None
    names = record.text("380", "ID"), record.text("245", "CHR"), record.text("390", "CS")
    on_ground = record.integer("380", "SAB", "GBS")
    report = TrackReport(
        _address(record.integer("380", "ADR")),
        _time_of_day(record, "070"),
        next(filter(None, map(_callsign, names)), None),
        *read_position(record.number("105", "LAT"), record.number("105", "LON"), "."),
        _first(record.number("136", times=100), record.number("135", "CTB", times=100)),
        speed,
        track,
        record.number("220"),
        None if on_ground is None else bool(on_ground),
        None if record.has_flag("060", "V", "G") else record.octal("060", "MODE3A"),
        record.number("380", "GAL"),
    )
    left_out_as = _TEST if record.has_flag("080", "SIM") else None
    return Target(report, record.integer("040"), left_out_as, record.has_flag("080", "TSE"))


TARGET_READERS = {ADS_B: _ads_b, RADAR: _radar, SYSTEM_TRACKS: _system_track}


def _first(*values: float | None) -> float | None:
    return next((one for one in values if one is not None), None)


def _address(number: int | None) -> str:
    return f"{number:06x}" if number else ""


def _callsign(text: str | None) -> str | None:
    """Radars send zeros, which are no characters, until they have read the callsign."""
    return read_callsign(text and text.rstrip("@? "))


def _time_of_day(record: Record, *items: str) -> float:
    seconds = _first(*map(record.number, items))
    if seconds is None or seconds > 86_400:
        raise BadRow("its time of day is missing or impossible")
    return seconds
