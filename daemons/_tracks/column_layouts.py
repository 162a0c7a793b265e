"""The column names and units of each kind of table, whichever file format holds it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from odsbus.daemons._tracks.findings import SourceError

METRES_PER_FOOT = 0.3048
METRES_PER_NAUTICAL_MILE = 1852

# A row for each field of a TrackReport, with its name in each layout.
_TRAFFIC_NAMES, _OPENSKY_NAMES, _EUROCONTROL_NAMES = zip(
    ("icao24", "icao24", "flight_id"),
    ("timestamp", "time", "timestamp"),
    ("callsign", "callsign", None),
    ("latitude", "lat", "latitude"),
    ("longitude", "lon", "longitude"),
    ("altitude", "baroaltitude", "altitude"),
    ("groundspeed", "velocity", "speed_gnd"),
    ("track", "heading", "track_gnd"),
    ("vertical_rate", "vertrate", "vert_speed"),
    ("onground", "onground", None),
    ("squawk", "squawk", None),
    ("geoaltitude", "geoaltitude", None),
    strict=True,
)


@dataclass(frozen=True)
class Layout:
    """One data source's column names, and the units of its values and numeric times."""

    name: str
    columns: tuple[Any, ...]  # For each field of a TrackReport, a name or None.
    metric: bool = False
    ticks_per_second: int = 1

    @property
    def required(self) -> tuple[str, ...]:
        identity, time, _, latitude, longitude, *_ = self.columns
        return identity, time, latitude, longitude


TRAFFIC = Layout("traffic", _TRAFFIC_NAMES, ticks_per_second=1000)
OPENSKY = Layout("OpenSky", _OPENSKY_NAMES, metric=True)
EUROCONTROL = Layout("EUROCONTROL", _EUROCONTROL_NAMES)
LAYOUTS = (TRAFFIC, OPENSKY, EUROCONTROL)


def plain_name(name: str) -> str:
    """`Vertical Rate`, `verticalRate` and `vertical_rate` are one column."""
    return re.sub(r"[\W_]", "", name).lower()


def missing_from(header: Iterable[str], wanted: Iterable[str | None]) -> list[str]:
    present = {plain_name(name) for name in header}
    return [name for name in wanted if name and plain_name(name) not in present]


def find_layout(header: Sequence[str]) -> Layout | None:
    fitting = [layout for layout in LAYOUTS if not missing_from(header, layout.required)]
    return max(fitting, key=lambda layout: _matches(header, layout), default=None)


def layout_of(header: Sequence[str]) -> Layout:
    if layout := find_layout(header):
        return layout
    raise no_layout([header])


def no_layout(headers: Iterable[Sequence[str]]) -> SourceError:
    """Returns an error that says what is wrong with the likeliest of these headers."""
    pairs = [(header, layout) for header in headers for layout in LAYOUTS]
    if any(not missing_from(header, ("flight_id", "aircraft_address")) for header, _ in pairs):
        return SourceError(
            "it lists flights and has no positions. Give the positions file, and this one with "
            "--flights."
        )
    best = max(pairs, key=lambda pair: _matches(*pair), default=None)
    if best and _matches(*best) >= 3:
        header, layout = best
        return SourceError(
            f"it looks like {layout.name} data, but has no column "
            f"{' or '.join(missing_from(header, layout.required))}. Add or rename the column."
        )
    known = "; ".join(f"{layout.name}: {', '.join(layout.required)}" for layout in LAYOUTS)
    return SourceError(
        f"its format is not known. Give SBS-1 messages, or CSV, JSON or parquet with one of these "
        f"sets of columns. {known}."
    )


def positions_of(header: Sequence[str], wanted: Iterable[str | None]) -> list[int | None]:
    """Where each wanted column is in the header."""
    names = [plain_name(name) for name in header]
    positions: list[int | None] = []
    for name in wanted:
        found = [at for at, present in enumerate(names) if name and present == plain_name(name)]
        if len(found) > 1:
            raise SourceError(f"it has {len(found)} columns named {name}. Keep one of them.")
        positions.append(found[0] if found else None)
    return positions


def names_in(header: Sequence[str], layout: Layout) -> list[str | None]:
    """How the header spells each of the layout's columns."""
    return [None if at is None else header[at] for at in positions_of(header, layout.columns)]


def _matches(header: Sequence[str], layout: Layout) -> int:
    return sum(map(bool, layout.columns)) - len(missing_from(header, layout.columns))
