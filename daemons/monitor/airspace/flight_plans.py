"""Reads flight plans from JSON into the tables `plans` and `legs`."""

from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from odsbus.daemons._tracks.cells import read_flag, read_position
from odsbus.daemons._tracks.findings import BadRow, SourceError
from odsbus.daemons._tracks.times import TimeReader
from odsbus.daemons.monitor.airspace.json_files import fields_of, read_items, take_each, text_of
from odsbus.daemons.monitor.sphere import RADIUS_KM, distances_km, unit_vectors

MAX_PLANS = 200_000
MAX_POINTS = 500
_BEFORE_S, _AFTER_S = 3600, 6 * 3600

_PLANS = pa.schema(
    {"plan": pa.int64()}
    | dict.fromkeys(("callsign", "departure", "destination"), pa.string())
    | dict.fromkeys(("departure_time", "arrival_time"), pa.float64())
    | {"cancelled": pa.bool_(), "applies_from": pa.float64(), "applies_until": pa.float64()}
)


def read_plans(paths: Sequence[Path], notes: list[str]) -> dict[str, Any]:
    """If two plans have the same callsign and departure time, the later one is used."""
    plans: dict[tuple[str, float], dict[str, Any]] = {}

    def take(plan: dict[str, Any]) -> None:
        callsign, departure, destination = (
            (text_of(plan.get(name), name) or "").upper() or None for name in _PLANS.names[1:4]
        )
        start, end = (_time(plan.get(name), name) for name in _PLANS.names[4:6])
        if not callsign:
            raise BadRow("it has no callsign")
        if end < start:
            raise BadRow("it arrives before it departs")
        cancelled = any(read_flag(plan.get(name), name) for name in ("cancelled", "canceled"))
        applies = start - _BEFORE_S, end + _AFTER_S
        values = callsign, departure, destination, start, end, cancelled, *applies
        record = dict(zip(_PLANS.names[1:], values, strict=True))
        plans[callsign, start] = record | {"route": _route(plan.get("route"))}

    for path in paths:
        take_each(path, "plan", read_items(path), take, notes)
        if len(plans) > MAX_PLANS:
            raise SourceError(f"{path}: there can be {MAX_PLANS:,} flight plans")
    records = [plan | {"plan": number} for number, plan in enumerate(plans.values())]
    _remove_overlaps(records)
    legs = _legs([plan["route"] for plan in plans.values()])
    return {"plans": pa.Table.from_pylist(records, _PLANS), "legs": legs}


def _remove_overlaps(plans: list[dict[str, Any]]) -> None:
    """Callsigns are reused daily, so give each moment to the callsign's nearest plan."""
    for earlier, later in pairwise(sorted(plans, key=itemgetter("callsign", "departure_time"))):
        if earlier["callsign"] == later["callsign"]:
            if earlier["arrival_time"] <= later["departure_time"]:
                change = (earlier["arrival_time"] + later["departure_time"]) / 2
            elif earlier["cancelled"]:  # It was filed anew, for a later time.
                change = later["applies_from"]
            else:
                change = earlier["applies_until"] if later["cancelled"] else later["departure_time"]
            until = min(earlier["applies_until"], change)
            earlier["applies_until"] = max(earlier["applies_from"], until)
            later["applies_from"] = max(later["applies_from"], earlier["applies_until"])


def _time(value: Any, name: str) -> float:
    if value is None:
        raise BadRow(f"it has no {name}")
    if isinstance(value, str) and not value.strip()[:4].isdigit():
        raise BadRow(f"its {name} is neither ISO 8601 nor Unix seconds")
    return float(TimeReader().read(value, name))


def _route(points: Any) -> list[tuple[float, float]]:
    if not isinstance(points or [], list) or len(points or []) > MAX_POINTS:
        raise BadRow(f"its route is not a list of up to {MAX_POINTS} points")
    route: list[tuple[float, float]] = []
    for point in map(fields_of, points or []):
        latitude, longitude = read_position(point.get("latitude"), point.get("longitude"), ".")
        if latitude is None or longitude is None:
            raise BadRow("a point of its route has no latitude or longitude")
        if route[-1:] != [(latitude, longitude)]:
            route.append((latitude, longitude))
    return route


def _legs(routes: list[list[tuple[float, float]]]) -> Any:
    """Builds `legs`, with unit vectors to each leg's start, along the leg, and across it."""
    rows = [(plan, *a, *b) for plan, route in enumerate(routes) for a, b in pairwise(route)]
    plan, *ends = np.array(rows, float).reshape(-1, 5).T
    plan, length = plan.astype(int), distances_km(*ends)
    start = unit_vectors(*ends[:2])
    across = np.cross(start, unit_vectors(*ends[2:]), axis=0)
    across /= np.maximum(np.linalg.norm(across, axis=0), 1e-9 / RADIUS_KM)
    flown = length.cumsum() - length
    totals = np.bincount(plan, length, len(routes))
    flown -= (totals.cumsum() - totals)[plan]
    route_km = totals[plan].astype(float)
    columns = {"plan": plan, "length_km": length, "flown_km": flown, "route_km": route_km}
    columns.update(zip(("latitude", "longitude", "to_latitude", "to_longitude"), ends, strict=True))
    along = np.cross(across, start, axis=0)
    for name, vectors in ("start", start), ("along", along), ("across", across):
        columns.update(zip((f"{name}_{axis}" for axis in "xyz"), vectors, strict=True))
    return pa.table(columns)
