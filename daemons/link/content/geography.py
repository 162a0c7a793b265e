"""Reads where a message applies, and tests it against an area or a corridor.

When the answer is unknown or too costly to compute, the message counts as inside.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import asin, atan2, cos, dist, hypot, inf, isfinite, pi, radians, sin
from typing import Any

from odsbus.daemons.link.content.documents import Element, child, name_of, text_of

_RADIUS_KM = 6371.0
_MAX_COMPARISONS = 20_000
_KM = {
    "m": 0.001,
    "km": 1,
    "nm": 1.852,
    "[nmi_i]": 1.852,
    "ft": 0.0003048,
    "[ft_i]": 0.0003048,
    "mi": 1.609344,
}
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
        if (
            not places
            or not km >= 0
            or not all(abs(north) <= 90 and abs(east) <= 360 for north, east in places)
        ):
            raise ValueError("a place is [latitude, longitude], in degrees")
        angles = [(radians(north), radians(east)) for north, east in places]
        return Shape(
            tuple((cos(a) * cos(b), cos(a) * sin(b), sin(a)) for a, b in angles), km, is_closed
        )

    @cached_property
    def _edges(self) -> list[tuple[Vector, Vector]]:
        return list(
            pairwise([*self.points, *self.points[: self.is_closed or len(self.points) == 1]])
        )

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
        for one, another in (self, other), (other, self):
            if any(
                _to_edge(point, *edge) <= margin for point in one.points for edge in another._edges
            ):
                return True
        return any(
            _cross_each_other(*one, *another) for one in self._edges for another in other._edges
        )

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

    try:
        shapes = (
            Shape.of([(number("latitude"), number("longitude"))], number("radius_km", default=0)),
        )
    except (TypeError, ValueError):
        shapes = ()  # type: ignore[assignment]
    return Extent(
        shapes,
        number("floor_ft", "altitude_ft", default=-inf),
        number("ceiling_ft", "altitude_ft", default=inf),
    )


def of_document(root: Element) -> Extent:
    try:
        shapes = (*_gml_shapes(root), *_notam_circles(root))
    except (ValueError, KeyError):
        shapes = ()
    # Prefer a NOTAM's own flight levels, which are meant for filtering. Limits count only if every
    # volume has them.
    names = (
        ("minimumFL", "maximumFL")
        if root.find(".//{*}maximumFL") is not None
        else ("lowerLimit", "upperLimit")
    )
    floors, ceilings = (
        [_feet(one, limit) for one in root.iter(f"{{*}}{name}")]
        for name, limit in zip(names, (-inf, inf), strict=True)
    )
    volumes = sum(1 for _ in root.iter("{*}AirspaceVolume", "{*}NOTAM"))
    if names[0] == "minimumFL":
        volumes = sum(1 for _ in root.iter("{*}NOTAM"))
    floor = min(floors) if floors and len(floors) >= max(volumes, len(ceilings)) else -inf
    return Extent(
        shapes,
        floor,
        max(ceilings) if ceilings and len(ceilings) >= max(volumes, len(floors)) else inf,
    )


def _feet(element: Element, unbounded: float) -> float:
    """A limit in feet, or `unbounded` if unreadable, FL 0, FL 999 or a ceiling above ground."""
    name, text = name_of(element), text_of(element)
    unit = element.get("uom", "FL" if name.endswith("FL") else "").lower()
    if (
        not re.fullmatch(r"\d+(\.\d*)?", text)
        or unit not in _FEET
        or (unit == "fl" and float(text) in (0, 999))
    ):
        return unbounded
    if unbounded == inf and text_of(child(element.getparent(), f"{name}Reference")) == "SFC":
        return inf
    return float(text) * _FEET[unit]


def _gml_shapes(root: Element) -> Iterator[Shape]:
    """An arc counts as its whole circle."""
    outlines: dict[Element, list[tuple[float, float]]] = {}
    for element in root.iter("{*}pos", "{*}posList"):
        chain = [element, *element.iterancestors()]
        system = next(filter(None, (one.get("srsName") for one in chain)), "4326")
        step = int(next(filter(None, (one.get("srsDimension") for one in chain)), 2))
        if not system.endswith(("4326", "4979", "CRS84")):
            raise ValueError
        numbers = [float(one) for one in text_of(element).split()]
        pair = numbers[::step], numbers[1::step]
        places = list(zip(*(reversed(pair) if system.endswith("CRS84") else pair), strict=True))
        if (
            arc := next((one for one in chain[:4] if name_of(one).endswith("ByCenterPoint")), None)
        ) is not None:
            if (radius := child(arc, "radius")) is None:
                raise ValueError
            yield Shape.of(places, float(text_of(radius)) * _KM[radius.get("uom", "").lower()])
        owner = next((one for one in chain if name_of(one) in ("exterior", "interior")), element)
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
    if (size := hypot(*normal)) > 1e-12 and _dot(_cross(a, point), normal) >= 0 <= _dot(
        _cross(point, b), normal
    ):
        return asin(min(1, abs(_dot(point, normal)) / size))
    return min(_angle(point, a), _angle(point, b))


def _cross_each_other(a: Vector, b: Vector, c: Vector, d: Vector) -> bool:
    one, other = _cross(a, b), _cross(c, d)
    sides = -_dot(one, c), _dot(one, d), -_dot(other, b), _dot(other, a)
    return all(side > 0 for side in sides) or all(side < 0 for side in sides)
