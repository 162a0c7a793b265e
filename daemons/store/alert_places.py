"""Gives a position to each row of the table `alerts` that has none of its own.

An alert about one aircraft is where that was at its start. One about a pair is midway between them
when they were closest, since a predicted conflict starts far from where they meet.
"""

import sqlite3
from bisect import bisect_left
from math import atan2, cos, degrees, dist, hypot, inf, radians, sin

from odsbus.daemons._recording.data_time import TRACK, Period, object_states, time_of
from odsbus.daemons._recording.reader import Recording

_MARGIN_S = 60  # A track lasts so long without a report.
_UNPLACED = "FROM alerts a WHERE domain = ? AND latitude IS NULL AND aircraft IS NOT NULL"
# The aircraft whose reports the period has cut short, with the times that their alerts need.
_CUT_SHORT = f"""
WITH named AS (SELECT domain, aircraft AS name, start, iif(other IS NULL, start, "end") AS until
               {_UNPLACED}
               UNION ALL SELECT domain, other, start, "end" {_UNPLACED} AND other IS NOT NULL)
SELECT name, min(start) - {_MARGIN_S}, max(until) + {_MARGIN_S} FROM named n
WHERE until + {_MARGIN_S} > ? OR NOT EXISTS (
    SELECT 1 FROM tracks t WHERE t.aircraft = name AND t.domain = n.domain
    AND t.time BETWEEN start - {_MARGIN_S} AND start AND t.latitude IS NOT NULL)
GROUP BY name"""
_PATH = """
SELECT time, latitude, longitude FROM tracks
WHERE domain = ? AND aircraft = ? AND time BETWEEN ? AND ?
  AND latitude BETWEEN -90 AND 90 AND longitude BETWEEN -180 AND 180
ORDER BY time"""

_Fix = tuple[float, float, float]  # Time, latitude and longitude.
_Vector = list[float]  # From the earth's centre, which knows no pole or date line.


def place_alerts(
    scratch: sqlite3.Connection, recording: Recording, domain: str, period: Period
) -> None:
    """Reports from outside the period are in `tracks` only while this runs."""
    [last_row] = scratch.execute("SELECT coalesce(max(rowid), 0) FROM tracks").fetchone()
    if period.start > recording.period()[0] or period.is_by_data:
        _add_reports_around(scratch, recording, domain, period)
    alerts = scratch.execute(f'SELECT rowid, aircraft, other, start, "end" {_UNPLACED}', [domain])
    for row, one, other, start, end in alerts:
        times = start - _MARGIN_S, (start if other is None else end) + _MARGIN_S
        path, other_path = (
            scratch.execute(_PATH, (domain, name, *times)).fetchall() for name in (one, other)
        )
        before = [fix[1:] for fix in path if fix[0] <= start]
        if place := _meeting_place(path, other_path, start, end) or (before and before[-1]):
            sql = "UPDATE alerts SET latitude = ?, longitude = ? WHERE rowid = ?"
            scratch.execute(sql, (*place, row))
    scratch.execute("DELETE FROM tracks WHERE rowid > ?", [last_row])


def _add_reports_around(
    scratch: sqlite3.Connection, recording: Recording, domain: str, period: Period
) -> None:
    cut_short = scratch.execute(_CUT_SHORT, (domain, domain, period.data_end))
    wanted = {f"{TRACK}{name}": (first, last) for name, first, last in cut_short}
    if not wanted:
        return
    # A replay has its own speed, so only its tracks can tell how far to go back.
    start, step_s, since = period.start, _MARGIN_S, recording.period()[0]
    while start > since and any(
        recorded and time_of(recorded.attributes, start) > wanted.get(tag, (inf,))[0]
        for _, tag, recorded in object_states(recording, domain, Period(start, start))
    ):
        start, step_s = max(since, start - step_s), 2 * step_s
    around = Period(start, period.end if period.is_by_data else period.start)
    add = "INSERT INTO tracks (domain, aircraft, time, latitude, longitude) VALUES (?, ?, ?, ?, ?)"
    for at, tag, recorded in object_states(recording, domain, around):
        if tag in wanted and recorded and not recorded.stale:
            time, (first, last) = time_of(recorded.attributes, at), wanted[tag]
            place = [recorded.attributes.get(name) for name in ("latitude", "longitude")]
            is_place = all(isinstance(one, int | float) and abs(one) <= 180 for one in place)
            if is_place and first <= time <= last:
                scratch.execute(add, (domain, tag.removeprefix(TRACK), time, *place))


def _meeting_place(
    one: list[_Fix], other: list[_Fix], start: float, end: float
) -> tuple[float, float] | None:
    if not one or not other:
        return None
    times = sorted({start, end, *(fix[0] for fix in one + other if start < fix[0] < end)})
    pairs = ((_place_at(one, time), _place_at(other, time)) for time in times)
    x, y, z = map(sum, zip(*min(pairs, key=lambda pair: dist(*pair)), strict=True))
    return round(degrees(atan2(z, hypot(x, y))), 6), round(degrees(atan2(y, x)), 6)


def _place_at(path: list[_Fix], time: float) -> _Vector:
    at = bisect_left(path, (time,))
    before, after = path[max(at - 1, 0)], path[min(at, len(path) - 1)]
    share = (time - before[0]) / (after[0] - before[0]) if after[0] > before[0] else 0
    return [a + (b - a) * share for a, b in zip(_vector(before), _vector(after), strict=True)]


def _vector(fix: _Fix) -> _Vector:
    north, east = radians(fix[1]), radians(fix[2])
    return [cos(north) * cos(east), cos(north) * sin(east), sin(north)]
