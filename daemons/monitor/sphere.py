"""Geometry on a spherical earth. It uses vectors, which work at the poles and the date line."""

from typing import Any

import numpy as np

RADIUS_KM = 6371.0
KM_S_PER_KT = 1.852 / 3600
CELLS_PER_DEGREE = 2  # As in the macro `cell`.

Array = np.ndarray[Any, Any]


def unit_vectors(latitude: Any, longitude: Any) -> Array:
    """Three rows: x, y and z."""
    north, east = np.radians(latitude), np.radians(longitude)
    return np.array([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def headings(latitude: Any, longitude: Any, track_deg: Any) -> Array:
    """Unit vectors along the surface."""
    north, east, track = np.radians(latitude), np.radians(longitude), np.radians(track_deg)
    inwards, eastwards = np.cos(track) * np.sin(north), np.sin(track)
    return np.array(
        [
            -inwards * np.cos(east) - eastwards * np.sin(east),
            -inwards * np.sin(east) + eastwards * np.cos(east),
            np.cos(track) * np.cos(north),
        ]
    )


def moved(latitude: Any, longitude: Any, track_deg: Any, distance_km: Any) -> tuple[Array, Array]:
    """Returns the latitude and longitude reached along a great circle."""
    angle = distance_km / RADIUS_KM
    here, ahead = unit_vectors(latitude, longitude), headings(latitude, longitude, track_deg)
    x, y, z = here * np.cos(angle) + ahead * np.sin(angle)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def distances_km(latitude: Any, longitude: Any, to_latitude: Any, to_longitude: Any) -> Array:
    chord = unit_vectors(latitude, longitude) - unit_vectors(to_latitude, to_longitude)
    half: Array = np.minimum(np.linalg.norm(chord, axis=0) / 2, 1)
    return np.asarray(2 * RADIUS_KM * np.arcsin(half))


def bearings(latitude: Any, longitude: Any, to_latitude: Any, to_longitude: Any) -> Array:
    there = unit_vectors(to_latitude, to_longitude)
    east, north = ((headings(latitude, longitude, way) * there).sum(axis=0) for way in (90, 0))
    return np.asarray(np.degrees(np.arctan2(east, north)) % 360)


def cells_around(latitude: float, longitude: float, radius_km: float) -> list[int]:
    """Returns the grid cells that may come within `radius_km` of the position."""
    reach, columns = np.degrees(radius_km / RADIUS_KM), 360 * CELLS_PER_DEGREE
    narrowest = np.cos(np.radians(min(90, abs(latitude) + reach)))
    width = min(180, reach / max(narrowest, 1e-9))

    def span(low: float, high: float) -> range:
        return range(int(low * CELLS_PER_DEGREE // 1), int(high * CELLS_PER_DEGREE // 1) + 1)

    eastings = {one % columns for one in span(longitude + 180 - width, longitude + 180 + width)}
    rows = span(max(0, latitude + 90 - reach), min(180, latitude + 90 + reach))
    return [row * columns + column for row in rows for column in sorted(eastings)]
