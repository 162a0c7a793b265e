"""The tables `tracks` and `alerts` of `odsbus query`, which go by the time of the data.

A recording has only what changed in each event, so the tables are built for each query, in a
temporary SQLite database. That also makes them the same for a store on PostgreSQL.
"""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from math import asin, cos, floor, radians, sin, sqrt
from typing import Any

from odsbus._protocol.values.json_form import to_json
from odsbus._sqlite import error_code
from odsbus.daemons._recording.data_time import (
    TRACK,
    EmptyPeriodError,
    Period,
    find_period,
    object_states,
    time_of,
)
from odsbus.daemons._recording.database import Database, Row, StoreError
from odsbus.daemons._recording.reader import Recording
from odsbus.daemons._recording.sqlite import allow_only_reading
from odsbus.daemons._tracks.report import TrackReport
from odsbus.daemons.store.alert_places import place_alerts

_ALERT = "ALERT."
_ATTRIBUTES = TrackReport._fields[2:]
_NOT_VALUES = ("rule", "aircraft", "start", "end", "stale")
_NAMED = re.compile(r"\b(?:tracks|alerts)\b", re.I)
_SCHEMA = f"""
CREATE TABLE tracks (domain, aircraft, time,
    utc AS (strftime('%Y-%m-%dT%H:%M:%fZ', time, 'unixepoch')), {", ".join(_ATTRIBUTES)});
CREATE TABLE alerts (domain, rule, key, aircraft, other, all_aircraft, start, "end",
    utc AS (strftime('%Y-%m-%dT%H:%M:%fZ', start, 'unixepoch')), open, stale,
    latitude, longitude, value);
"""
_INDEXES = """
CREATE INDEX tracks_by_time ON tracks (time);
CREATE INDEX tracks_by_aircraft ON tracks (aircraft, time);
"""


def reads_traffic(sql: str, database: Database) -> bool:
    """Whether the statement reads `tracks` or `alerts`, and the store has no such table itself."""
    named = {name.lower() for name in _NAMED.findall(sql)}
    if not named or any(map(database.has_table, named)):
        return False
    with closing(sqlite3.connect(":memory:")) as probe:
        # The words may also be text, or the names of columns. As tables, they are missed here.
        probe.executescript("CREATE TABLE events (a); CREATE TABLE calls (a)")
        allow_only_reading(probe)
        try:
            probe.execute(f"EXPLAIN {sql}")
        except (sqlite3.Error, UnicodeError) as error:
            return bool(re.match(r"no such table: (tracks|alerts)$", str(error), re.I))
    return False


@contextmanager
def traffic_rows(
    database: Database, sql: str, start: float, end: float
) -> Iterator[tuple[list[str], Iterator[Row]]]:
    """Gives the names of the statement's columns, and its rows."""
    with closing(sqlite3.connect("")) as scratch:  # On disk, once it outgrows the cache.
        try:
            scratch.executescript(_SCHEMA)
            for name, count, function in _FUNCTIONS:
                scratch.create_function(name, count, _on_numbers(function), deterministic=True)
            scratch.execute(f"EXPLAIN {sql}")  # So that a mistake is told before the long part.
            _load(scratch, Recording(database), start, end)
            allow_only_reading(scratch)
            cursor = scratch.execute(sql)
            yield [column[0] for column in cursor.description], cursor
        except (sqlite3.Error, UnicodeError) as error:
            if error_code(error) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            if error_code(error) == sqlite3.SQLITE_AUTH:
                raise StoreError(f"{database.name}: a query can only read") from None
            hint = "A query of tracks or alerts is in SQLite's dialect, and reads only those two"
            raise StoreError(f"{database.name}: {error}. {hint}") from None


def _load(scratch: sqlite3.Connection, recording: Recording, start: float, end: float) -> None:
    periods, empty = {}, []
    for domain in recording.domains():
        try:
            periods[domain] = find_period(recording, domain, start, end)
        except EmptyPeriodError as error:
            empty.append(str(error))
    if empty and not periods:
        raise EmptyPeriodError("; ".join(empty[:5]))
    since, until = recording.period()
    for domain, period in periods.items():
        # In a replay, alerts lag behind tracks.
        if period.is_by_data and not since <= end <= until:
            periods[domain] = period._replace(end=until)
        _load_domain(scratch, recording, domain, periods[domain])
    scratch.executescript(_INDEXES)
    for domain, period in periods.items():
        place_alerts(scratch, recording, domain, period)


def _load_domain(
    scratch: sqlite3.Connection, recording: Recording, domain: str, period: Period
) -> None:
    add_track = f"INSERT INTO tracks VALUES (?, ?, ?{', ?' * len(_ATTRIBUTES)})"
    last_rows: dict[str, Row] = {}
    alerts: dict[str, tuple[dict[str, Any], bool]] = {}  # Those that hold, and whether stale.
    now = 0.0  # The time of the track that was last changed.

    def add_alert(tag: str, is_open: bool) -> None:
        attributes, stale = alerts.pop(tag)
        start = time_of({"time": attributes.get("start")}, now)
        end = time_of({"time": attributes.get("end")}, max(start, now))
        if start <= period.data_end and end >= period.data_start:
            rule, _, key = tag.removeprefix(_ALERT).partition(".")
            aircraft = attributes.get("aircraft")
            aircraft = aircraft if isinstance(aircraft, list) else []
            values = {name: one for name, one in attributes.items() if name not in _NOT_VALUES}
            row = (
                *(domain, rule, key, *[*aircraft, None, None][:2], to_json(aircraft)),
                *(start, end, is_open, stale, values.get("latitude"), values.get("longitude")),
                to_json(values),
            )
            scratch.execute(f"INSERT INTO alerts VALUES (?{', ?' * 12})", list(map(_cell, row)))

    for at, tag, recorded in object_states(recording, domain, period):
        if tag.startswith(TRACK) and recorded is None:
            last_rows.pop(tag, None)
        elif tag.startswith(TRACK) and recorded:
            now = time_of(recorded.attributes, at)
            row = (now, *(_cell(recorded.attributes.get(name)) for name in _ATTRIBUTES))
            if period.has(now) and last_rows.get(tag) != row and not recorded.stale:
                scratch.execute(add_track, (domain, tag.removeprefix(TRACK), *row))
                last_rows[tag] = row
        elif tag.startswith(_ALERT):
            held = alerts.get(tag)
            # A new monitor raises it anew, and a replay can begin again, without any deletion.
            if held and (not recorded or recorded.attributes.get("start") != held[0].get("start")):
                add_alert(tag, is_open=False)
            if recorded:
                alerts[tag] = dict(recorded.attributes), recorded.stale
    for tag in list(alerts):
        add_alert(tag, is_open=True)


def _cell(value: Any) -> Any:
    """Anyone can publish a track, so a value may be of any type."""
    if value is None or type(value) in (float, bool):
        return value
    if type(value) is int:
        return value if abs(value) < 1 << 63 else str(value)
    return (value if type(value) is str else to_json(value)).encode(errors="replace").decode()


def _on_numbers(function: Callable[..., float]) -> Callable[..., float | None]:
    """Makes it give null for anything else."""

    def call(*values: Any) -> float | None:
        are_numbers = all(type(one) in (int, float) and abs(one) < 1e15 for one in values)
        return function(*values) if are_numbers else None

    return call


def _distance_km(
    latitude: float, longitude: float, to_latitude: float, to_longitude: float
) -> float:
    north, east = radians(to_latitude - latitude), radians(to_longitude - longitude)
    narrowing = cos(radians(latitude)) * cos(radians(to_latitude))
    return 12742 * asin(min(1, sqrt(abs(sin(north / 2) ** 2 + narrowing * sin(east / 2) ** 2))))


# The monitor's macros of these names, each with its number of arguments.
_FUNCTIONS: list[tuple[str, int, Callable[..., float]]] = [
    ("distance_km", 4, _distance_km),
    ("turn_deg", 2, lambda one, other: (other - one + 180) % 360 - 180),
    ("cell", 2, lambda north, east: floor((north + 90) * 2) * 720 + floor((east + 180) * 2) % 720),
]
