"""Injects conflicts into recorded traffic, and scores alerts against what really happened.

What happened is worked out here from the reports alone, with none of the monitor's code.
"""

import math
import random
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tests.monitor.helpers import KM_PER_DEGREE

LIMIT_KM, LIMIT_FT = 5.4, 800
BEFORE_S, AFTER_S = 240, 60
MAX_GAP_S = 30
STANDING_DEG = 0.0003  # A parked aircraft can report a flight level, and a position that jitters.


@dataclass
class Loss:
    """A pair's time within both limits."""

    aircraft: list[str]
    start: float
    end: float
    closest_km: float
    altitude_ft: float  # At its start.


def flights_of(reports):
    """Each aircraft's reports, cut wherever it was not heard for a while."""
    by_aircraft, flights = defaultdict(list), []
    for report in reports:
        if None not in (report.latitude, report.altitude_ft) and not report.on_ground:
            mine = by_aircraft[report.icao24]
            if not mine or math.dist(mine[-1][3:5], report[3:5]) > STANDING_DEG:
                mine.append(report)
    for mine in by_aircraft.values():
        flights.append([mine[0]])
        for before, report in pairwise(mine):
            if report.time - before.time > MAX_GAP_S:
                flights.append([])
            flights[-1].append(report)
    return flights


def injected(reports, count, seed):
    """Returns the reports of `count` intruders, and each pair with its kind.

    An intruder is five minutes of a real flight, with its noise, moved and turned so that it passes
    another within 4 km. Half are level then, at the other's flight level. The others climb or
    descend through it.
    """
    rng, moments = random.Random(seed), defaultdict(list)
    for flight in flights_of(reports):
        for one in flight:
            is_inside = flight[0].time + BEFORE_S <= one.time <= flight[-1].time - AFTER_S
            if is_inside and one.vertical_rate_fpm is not None:
                moments["any"].append((flight, one))
                if abs(one.vertical_rate_fpm) < 200:
                    moments["level"].append((flight, one))
                elif abs(one.vertical_rate_fpm) > 500:
                    moments["changing"].append((flight, one))
    added, kinds = [], {}
    for number in range(count):
        kind, name = ("level", "changing")[number % 2], f"fff{number:03x}"
        _, target = rng.choice(moments["level" if kind == "level" else "any"])
        flight, middle = rng.choice(moments[kind])
        up_ft = target.altitude_ft - middle.altitude_ft
        up_ft = (
            round(up_ft, -3) if kind == "level" and abs(up_ft - round(up_ft, -3)) < 200 else up_ft
        )
        turn, aside = (
            rng.uniform(0, 360),
            rng.uniform(0, 4) * np.exp(1j * rng.uniform(0, 2 * np.pi)),
        )
        for one in flight:
            if -BEFORE_S <= one.time - middle.time <= AFTER_S:
                east = (one.longitude - middle.longitude) * np.cos(np.radians(one.latitude))
                offset = complex(one.latitude - middle.latitude, east)
                offset = offset * np.exp(1j * np.radians(turn)) + aside / KM_PER_DEGREE
                north = target.latitude + offset.real
                added.append(
                    one._replace(
                        icao24=name,
                        time=one.time - middle.time + target.time,
                        latitude=float(north),
                        longitude=float(target.longitude + offset.imag / np.cos(np.radians(north))),
                        altitude_ft=one.altitude_ft + up_ft,
                        track_deg=None if one.track_deg is None else (one.track_deg + turn) % 360,
                    )
                )
        kinds[tuple(sorted((target.icao24, name)))] = kind
    return added, kinds


def losses(reports):
    """From straight lines between the reports, second by second."""
    paths, found = [], []
    for flight in flights_of(reports):
        times, *columns = np.array([(one.time, *one[3:6]) for one in flight], float).T
        seconds = np.arange(np.ceil(times[0]), times[-1] + 0.5)
        if len(seconds):
            path = np.array([np.interp(seconds, times, one) for one in columns])
            paths.append((int(seconds[0]), flight[0].icao24, path))
    paths.sort(key=lambda one: one[0])
    for at, (start, name, path) in enumerate(paths):
        for later, other_name, other in paths[at + 1 :]:
            if (length := min(start + path.shape[1] - later, other.shape[1])) <= 0:
                break
            north, east, up = other[:, :length] - path[:, later - start :][:, :length]
            km = KM_PER_DEGREE * np.hypot(north, east * np.cos(np.radians(other[0, :length])))
            if len(close := np.flatnonzero((km < LIMIT_KM) & (abs(up) < LIMIT_FT))):
                period = later + close[0], later + close[-1]
                found.append(
                    Loss(sorted((name, other_name)), *period, km[close].min(), other[2, close[0]])
                )
    return found


def alerts_for(loss, alerts):
    """Those of its pair that held during it, or in the half minute before."""
    return [
        one
        for one in alerts
        if one["aircraft"] == loss.aircraft
        and one["start"] <= loss.end + 10
        and one["end"] >= loss.start - 30
    ]
