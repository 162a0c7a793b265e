"""Tells whether a slow aircraft without an on-ground flag flies, such as a helicopter."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from odsbus.daemons.monitor.sphere import Array, distances_km
from odsbus.daemons.monitor.tracking.batch import CycleBatch

_HIGHEST_AIRPORT_FT = 15_000
_MARGIN_FT = 1000  # Pressure altitude can be several hundred feet off.
_AIRPORT_KM = 8
_GROUND_REACH_KM = 100


class SlowFlights:
    """The monitor has no terrain, so it takes the ground to be at the nearest airport's level."""

    def __init__(self, airports: Any) -> None:
        self._latitude, self._longitude, self._elevation = (
            airports.column(name).to_numpy() for name in ("latitude", "longitude", "elevation_ft")
        )

    @cached_property
    def _tree(self) -> Any:
        return shapely.STRtree(_points(self._latitude, self._longitude))

    def resolve(self, batch: CycleBatch) -> tuple[CycleBatch, Array]:
        """Makes those `airborne` that are well above the ground.

        Also returns the indexes of the tracks that are neither that nor at an airport.
        """
        fields = batch.fields
        slow = np.flatnonzero((fields["airborne"] == 0) & (fields["on_ground"] == 0))
        if not len(slow):
            return batch, slow
        ground_ft, km = np.full(len(slow), _HIGHEST_AIRPORT_FT), np.full(len(slow), np.inf)
        if len(self._latitude):
            place = fields["latitude"][slow], fields["longitude"][slow]
            near = self._tree.nearest(_points(*place))
            km = distances_km(*place, self._latitude[near], self._longitude[near])
            elevation = np.nan_to_num(self._elevation[near], nan=_HIGHEST_AIRPORT_FT)
            ground_ft = np.where(km <= _GROUND_REACH_KM, elevation, 0)
        flies = fields["altitude_ft"][slow] > ground_ft + _MARGIN_FT
        airborne = fields["airborne"].copy()
        airborne[slow[flies]] = 1
        undecided = slow[~flies & (km > _AIRPORT_KM)]
        return replace(batch, fields=fields | {"airborne": airborne}), undecided


def _points(latitude: Array, longitude: Array) -> Any:
    """In a stereographic projection, which keeps circles and has no date line."""
    radius, angle = np.tan(np.radians(90 - latitude) / 2), np.radians(longitude)
    return shapely.points(radius * np.cos(angle), radius * np.sin(angle))
