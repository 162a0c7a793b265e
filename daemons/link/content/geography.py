"""Reads where a message applies, and tests it against an area or a corridor.

When the answer is unknown or too costly to compute, the message counts as inside.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, product
from math import asin, atan2, cos, dist, hypot, inf, isfinite, pi, radians, sin
from typing import Any

from odsbus.daemons.link.content.documents import Element, child, name_of, text_of

_RADIUS_KM = 6371.0
_MAX_COMPARISONS = 20_000
_KM = {"m": 0.001, "km": 1, "nm": 1.852, "mi": 1.609344, "ft": 0.0003048}
_KM |= {"[nmi_i]": _KM["nm"], "[ft_i]": _KM["ft"]}  # As UCUM spells them.
_FEET = {"fl": 100, "ft": 1, "[ft_i]": 1, "m": 1 / 0.3048}
_Q_LINE = re.compile(r"(\d\d)(\d\d)([NS])(\d{3})(\d\d)([EW])")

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

    def meets(self, other: "Shape") -> bool:
        margin = (self.km + other.km) / _RADIUS_KM
        if _angle(self.points[0], other.points[0]) > self._reach + other._reach + margin:
            return False
        if len(self.points) * len(other.points) > _MAX_COMPARISONS:
            return True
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
        if not self.is_closed or _dot(point, tuple(map(sum, zip(*self.points, strict=True)))) <= 0:
            return False
        turns = (
            atan2(_dot(point, _cross(a, b)), _dot(a, b) - _dot(a, point) * _dot(b, point))
            for a, b in self._edges
        )
        return abs(sum(turns)) > pi


@dataclass(frozen=True)
class Extent:
    """The area and the band of altitudes to which a message applies."""

    shapes: tuple[Shape, ...] = ()  # Empty if unknown: it may apply anywhere.
    floor_ft: float = -inf
    ceiling_ft: float = inf


def of_fields(fields: Mapping[str, Any]) -> Extent:
    def number(*names: str, default: Any = None) -> Any:
        values = (fields.get(name) for name in names)
        return next((one for one in values if type(one) in (int, float) and isfinite(one)), default)  # type: ignore[arg-type]

    shapes: tuple[Shape, ...] = ()
    with suppress(TypeError, ValueError):
        place = number("latitude"), number("longitude")
        shapes = (Shape.of([place], number("radius_km", default=0)),)
    floor = number("floor_ft", "altitude_ft", default=-inf)
    return Extent(shapes, floor, number("ceiling_ft", "altitude_ft", default=inf))


def of_document(root: Element) -> Extent:
    try:
        shapes = (*_gml_shapes(root), *_notam_circles(root))
    except (ValueError, KeyError):
        shapes = ()
    # Prefer a NOTAM's own flight levels, which are meant for filtering. Limits count only if every
    # volume has them.
    if root.find(".//{*}maximumFL") is not None:
        lower, upper, holders = "{*}minimumFL", "{*}maximumFL", ["{*}NOTAM"]
    else:
        lower, upper, holders = "{*}lowerLimit", "{*}upperLimit", ["{*}NOTAM", "{*}AirspaceVolume"]
    floors = [_feet(one, -inf) for one in root.iter(lower)]
    ceilings = [_feet(one, inf) for one in root.iter(upper)]
    volumes = max(1, len(list(root.iter(*holders))), len(floors), len(ceilings))
    floor = min(floors) if len(floors) == volumes else -inf
    return Extent(shapes, floor, max(ceilings) if len(ceilings) == volumes else inf)


def _feet(element: Element, unbounded: float) -> float:
    """A limit in feet, or `unbounded` if unreadable, FL 0, FL 999 or a ceiling above ground."""
    name, text = name_of(element), text_of(element)
    unit = element.get("uom", "FL" if name.endswith("FL") else "").lower()
    is_readable = re.fullmatch(r"\d+(\.\d*)?", text) and unit in _FEET
    if not is_readable or (unit == "fl" and float(text) in (0, 999)):
        return unbounded
    if unbounded == inf and text_of(child(element.getparent(), f"{name}Reference")) == "SFC":
        return inf
    return float(text) * _FEET[unit]


def _gml_shapes(root: Element) -> Iterator[Shape]:
    """An arc counts as its whole circle."""
    outlines: dict[Element, list[tuple[float, float]]] = {}
    for element in root.iter("{*}pos", "{*}posList"):
        parents = [element, *element.iterancestors()]
        system = next(filter(None, (one.get("srsName") for one in parents)), "4326")
        step = int(next(filter(None, (one.get("srsDimension") for one in parents)), 2))
        if not system.endswith(("4326", "4979", "CRS84")):
            raise ValueError
        numbers = [float(one) for one in text_of(element).split()]
        pair = numbers[::step], numbers[1::step]
        places = list(zip(*(reversed(pair) if system.endswith("CRS84") else pair), strict=True))
        arc = next((one for one in parents[:4] if name_of(one).endswith("ByCenterPoint")), None)
        if arc is not None:
            if (radius := child(arc, "radius")) is None:
                raise ValueError
            yield Shape.of(places, float(text_of(radius)) * _KM[radius.get("uom", "").lower()])
        owner = next((one for one in parents if name_of(one) in ("exterior", "interior")), element)
        outlines.setdefault(owner, []).extend(places)
    for owner, places in outlines.items():
        if name_of(owner) != "interior":
            yield Shape.of(places, is_closed=name_of(owner) == "exterior")


def _notam_circles(root: Element) -> Iterator[Shape]:
    for notam in root.iter("{*}NOTAM"):
        if place := _Q_LINE.fullmatch(text_of(child(notam, "coordinates"))):
            north, east = (
                (int(place[at]) + int(place[at + 1]) / 60) * (-1 if place[at + 2] in "SW" else 1)
                for at in (1, 4)
            )
            miles = float(text_of(child(notam, "radius")))
            # Add a mile, since the position is rounded to that.
            yield Shape.of([(north, east)], inf if miles == 999 else 1.852 * (miles + 1))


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
