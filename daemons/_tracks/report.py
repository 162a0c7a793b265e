"""The reports that every reader of a track file produces."""

from dataclasses import dataclass
from typing import NamedTuple

from odsbus.daemons._tracks.findings import Findings, SourceError

# A track ends after this long without a report.
SILENCE_S = 60
# Why a track is stale whose reports go on, with a position that is no longer renewed.
OLD_POSITION = "no recent position"
NO_REPORT = "no recent report"  # The aircraft is silent, though its source is not.
# A file is sorted in memory, at about 350 bytes a row.
MAX_ROWS = 5_000_000


class TrackReport(NamedTuple):
    """One aircraft at one time. The fields after the address are the attributes of its track."""

    icao24: str
    time: float
    callsign: str | None
    latitude: float | None
    longitude: float | None
    altitude_ft: float | None
    groundspeed_kt: float | None
    track_deg: float | None
    vertical_rate_fpm: float | None
    on_ground: bool | None
    squawk: str | None = None  # Four octal digits.
    gnss_altitude_ft: float | None = None


@dataclass(frozen=True)
class TrackFile:
    """The reports of a whole file. Without `has_times`, their times are made up, from 0."""

    format: str
    reports: list[TrackReport]
    findings: Findings
    has_times: bool = True


def check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise SourceError(f"it has over {MAX_ROWS:,} rows. Split it into shorter periods.")
