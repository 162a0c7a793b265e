"""Points, lines and polygons on the Earth, and whether two of them meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, product
from math import (
    asin,
    asinh,
    atan,
    atan2,
    ceil,
    cos,
    degrees,
    dist,
    hypot,
    pi,
    radians,
    sin,
    sinh,
    tan,
)

_RADIUS_KM = 6371.0
_ELLIPSOID = 1.006  # Distances on WGS 84 differ from those on the sphere by less than this.
_MAX_COMPARISONS = 20_000
# A great circle between points so near leaves a line that is straight in degrees by under 0.6 km.
_STEP_DEGREES, _STEP_ERROR_KM = 2, 0.6

Place = tuple[float, float]  # Latitude and longitude.
Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Shape:
    """Everything within `km` of a point, a line or a polygon. Edges are great circles."""

    points: tuple[Vector, ...]
    km: float = 0
    is_closed: bool = False

    @staticmethod
    def of(places: Sequence[Sequence[float]], km: float = 0, is_closed: bool = False) -> "Shape":
        """From latitudes and longitudes. Raises ValueError."""
        is_on_earth = all(abs(north) <= 90 and abs(east) <= 360 for north, east in places)
        if not (places and km >= 0 and is_on_earth):
            raise ValueError("a place is [latitude, longitude], in degrees")
        angles = [(radians(north), radians(east)) for north, east in places]
        points = tuple((cos(a) * cos(b), cos(a) * sin(b), sin(a)) for a, b in angles)
        return Shape(points, km, is_closed)

    @cached_property
    def _edges(self) -> list[tuple[Vector, Vector]]:
        returns_to_start = self.is_closed or len(self.points) == 1
        return list(pairwise(self.points + self.points[:1] if returns_to_start else self.points))

    @cached_property
    def _reach(self) -> float:
        """The greatest angle between its first point and any other."""
        furthest = max(_angle(self.points[0], one) for one in self.points)
        return furthest if furthest < pi / 2 else pi

    @cached_property
    def _middle(self) -> tuple[float, ...]:
        return tuple(map(sum, zip(*self.points, strict=True)))

    @cached_property
    def _has_clear_inside(self) -> bool:
        """An outline that no hemisphere holds could enclose either of its sides."""
        return not self.is_closed or all(_dot(one, self._middle) > 1e-6 for one in self.points)

    def meets(self, other: "Shape") -> bool | None:
        """None if that is in doubt, or too costly to compute."""
        margin = (self.km + other.km) * _ELLIPSOID / _RADIUS_KM
        if _angle(self.points[0], other.points[0]) > self._reach + other._reach + margin:
            return False
        if len(self.points) * len(other.points) > _MAX_COMPARISONS:
            return None
        if not (self._has_clear_inside and other._has_clear_inside):
            return None
        if self._contains(other.points[0]) or other._contains(self.points[0]):
            return True
        near = chain(product(self.points, other._edges), product(other.points, self._edges))
        if any(_to_edge(point, *edge) <= margin for point, edge in near):
            return True
        return any(_cross_each_other(*a, *b) for a, b in product(self._edges, other._edges))

    def _contains(self, point: Vector) -> bool:
        """Whether the polygon contains the point, by its winding number.

        The outline also winds around the point's antipode, so the far hemisphere is excluded first.
        """
        if not self.is_closed or _dot(point, self._middle) <= 0:
            return False
        turns = (
            atan2(_dot(point, _cross(a, b)), _dot(a, b) - _dot(a, point) * _dot(b, point))
            for a, b in self._edges
        )
        return abs(sum(turns)) > pi


def straight_in_degrees(places: Sequence[Sequence[float]]) -> tuple[list[Place], float]:
    """Adds points, so that great circles follow edges that are straight in latitude and longitude.

    Also returns a margin in km, which covers the same edges on a Mercator chart. Raises ValueError
    if it is in doubt which way an edge goes around the Earth.
    """
    found, margin = [(places[0][0], places[0][1])], 0.0
    for (north, east), (to_north, to_east) in pairwise(places):
        up, across = to_north - north, to_east - east
        if abs(across) > 180:
            across = (across + 180) % 360 - 180
            if not 0 < abs(across) <= 90:
                raise ValueError("an edge may go either way around the Earth")
        steps = ceil(max(abs(up), abs(across)) / _STEP_DEGREES) if across else 1
        shares = (step / steps for step in range(1, steps + 1))
        found += [(north + up * one, (east + across * one + 180) % 360 - 180) for one in shares]
        if len(found) > _MAX_COMPARISONS:
            raise ValueError("it has too many points")
        if across:
            middle = atan(sinh(sum(asinh(tan(radians(one))) for one in (north, to_north)) / 2))
            apart = abs(middle - radians(north + up / 2)) * abs(across) / hypot(across, up)
            margin = max(margin, 1.5 * apart * _RADIUS_KM + _STEP_ERROR_KM)
    return found, margin


def km_between(one: Place, other: Place) -> float:
    return _angle(*Shape.of([one, other]).points) * _RADIUS_KM


def travel(start: Place, bearing: float, km: float) -> Place:
    north, turn, far = radians(start[0]), radians(bearing), km / _RADIUS_KM
    height = max(-1, min(1, sin(north) * cos(far) + cos(north) * sin(far) * cos(turn)))
    across = atan2(sin(turn) * sin(far) * cos(north), cos(far) - sin(north) * height)
    return degrees(asin(height)), (start[1] + degrees(across) + 180) % 360 - 180


def circle_around(shapes: Sequence[Shape]) -> Shape:
    """A circle that holds the shapes, and so every path from one of them to another."""
    x, y, z = map(sum, zip(*(point for one in shapes for point in one.points), strict=True))
    centre = Shape.of([(degrees(atan2(z, hypot(x, y))), degrees(atan2(y, x)))]).points
    km = max(
        _angle(centre[0], point) * _RADIUS_KM + one.km for one in shapes for point in one.points
    )
    return Shape(centre, km if km < _RADIUS_KM * pi / 2 else _RADIUS_KM * pi)


def _dot(a: Sequence[float], b: Sequence[float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _angle(a: Vector, b: Vector) -> float:
    return 2 * asin(min(1, dist(a, b) / 2))


def _to_edge(point: Vector, a: Vector, b: Vector) -> float:
    normal = _cross(a, b)
    is_beside = _dot(_cross(a, point), normal) >= 0 and _dot(_cross(point, b), normal) >= 0
    if is_beside and (size := hypot(*normal)) > 1e-12:
        return asin(min(1, abs(_dot(point, normal)) / size))
    return min(_angle(point, a), _angle(point, b))


def _cross_each_other(a: Vector, b: Vector, c: Vector, d: Vector) -> bool:
    one, other = _cross(a, b), _cross(c, d)
    sides = -_dot(one, c), _dot(one, d), -_dot(other, b), _dot(other, a)
    return all(side > 0 for side in sides) or all(side < 0 for side in sides)
