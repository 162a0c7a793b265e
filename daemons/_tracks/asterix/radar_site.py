"""Where a radar stands, and where on the WGS 84 ellipsoid its plots are."""

from math import atan2, cos, degrees, hypot, radians, sin, sqrt
from typing import NamedTuple

_EQUATOR_M, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3


class RadarSite(NamedTuple):
    """Degrees, and the antenna's height in metres."""

    latitude: float
    longitude: float
    height_m: float = 0.0

    def locate(
        self, slant_range_m: float, azimuth_deg: float, height_m: float | None
    ) -> tuple[float, float]:
        """Returns a latitude and a longitude. Without a height, the target is taken as level."""
        latitude, azimuth = radians(self.latitude), radians(azimuth_deg)
        normal_m = _normal_radius_m(latitude)
        meridian_m = normal_m**3 * (1 - _ECCENTRICITY_SQUARED) / _EQUATOR_M**2
        up = 0.0
        if height_m is not None:
            # The law of cosines, with the earth's curvature in the direction of the target.
            radius_m = 1 / (cos(azimuth) ** 2 / meridian_m + sin(azimuth) ** 2 / normal_m)
            own, other = radius_m + self.height_m, radius_m + height_m
            up = (other**2 - own**2 - slant_range_m**2) / (2 * own)
        # Overhead, a pressure altitude can exceed the range.
        up = max(-slant_range_m, min(slant_range_m, up))
        level = sqrt(slant_range_m**2 - up**2)
        east, north = level * sin(azimuth), level * cos(azimuth)
        # From the earth's centre, with the first axis in the radar's meridian.
        outward = (normal_m + self.height_m + up) * cos(latitude) - north * sin(latitude)
        polar = (normal_m * (1 - _ECCENTRICITY_SQUARED) + self.height_m + up) * sin(latitude)
        polar += north * cos(latitude)
        from_axis = hypot(outward, east)
        for _ in range(4):
            offset = _ECCENTRICITY_SQUARED * _normal_radius_m(latitude) * sin(latitude)
            latitude = atan2(polar + offset, from_axis)
        longitude = (self.longitude + degrees(atan2(east, outward)) + 180) % 360 - 180
        return round(degrees(latitude), 6), round(longitude, 6)


def _normal_radius_m(latitude: float) -> float:
    return _EQUATOR_M / sqrt(1 - _ECCENTRICITY_SQUARED * sin(latitude) ** 2)
