"""What every reader produces: reports, and an account of the rows that it could not use."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

# A track ends after this long without a report.
SILENCE_S = 60
# A file is sorted in memory, at about 350 bytes a row.
MAX_ROWS = 5_000_000
MAX_LISTED_ROWS = 20
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxlevel = 1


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


class SourceError(Exception):
    """The file or receiver cannot be used. The message gives the cause and the remedy."""


class BadRow(Exception):
    """One row cannot be used; the others may be."""


@dataclass
class Findings:
    """Collects unusable rows and notes for the user. Text from the source is always escaped."""

    unusable: int = 0
    listed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def reject(self, place: str, reason: object) -> None:
        self.unusable += 1
        if len(self.listed) < MAX_LISTED_ROWS:
            self.listed.append(f"{place}: {reason}")

    def describe_unusable(self, noun: str = "row") -> str:
        lines = [counted(self.unusable, f"unusable {noun}") + ":", *self.listed]
        if self.unusable > len(self.listed):
            lines.append(f"and {self.unusable - len(self.listed):,} more")
        return "\n  ".join(lines)

    def check_any_usable(self, used: int) -> None:
        if self.unusable and not used:
            raise SourceError(f"no row can be used. {self.describe_unusable()}")


@dataclass(frozen=True)
class TrackFile:
    """The reports of a whole file. Without `has_times`, their times are made up, from 0."""

    format: str
    reports: list[TrackReport]
    findings: Findings
    has_times: bool = True


@contextmanager
def errors_about(source: object, also: type[Exception] = SourceError) -> Iterator[None]:
    """Starts the text of a SourceError, or of an error of the type `also`, with the file's name."""
    try:
        yield
    except (SourceError, also) as error:
        raise SourceError(f"{source}: {error}") from error


def check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise SourceError(f"it has over {MAX_ROWS:,} rows. Split it into shorter periods.")


def quoted(value: object) -> str:
    """A value from a file, short and safe for a terminal."""
    return _SHORT.repr(value)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
