"""Turns the surfaces and curves of AIXM's profile of GML into areas in degrees."""

from collections.abc import Callable
from itertools import pairwise
from math import ceil, isfinite
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from pyproj import Geod

from odsbus.daemons._tracks.findings import BadRow, quoted
from odsbus.daemons.monitor.airspace.volumes import area_within

MAX_POINTS = 200_000
_STEP_M = 10_000  # A geodesic of this length is within metres of a line in degrees.
_STEP_DEG = 1
_EARTH = Geod(ellps="WGS84")
_METRES = {"m": 1, "km": 1000, "nm": 1852, "[nmi_i]": 1852, "ft": 0.3048, "[ft_i]": 0.3048}
_METRES |= {"mi": 1609.344, "[mi_i]": 1609.344}
_CURVES = ("Ring", "Curve", "ElevatedCurve", "CompositeCurve", "segments")

Point = tuple[float, float]  # Longitude and latitude.


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def number_in(element: Element | None, what: str) -> float:
    text = "" if element is None else element.text or ""
    try:
        if isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise BadRow(f"its {what} {quoted(text)} is not a number")


def metres_in(element: Element | None, what: str) -> float:
    number, unit = number_in(element, what), "" if element is None else element.get("uom", "")
    if unit.lower() not in _METRES or not 0 < number * _METRES[unit.lower()] < 5e6:
        raise BadRow(f"its {what} of {number:g} {quoted(unit)} is not a usable length")
    return number * _METRES[unit.lower()]


class ShapeReader:
    """`target` gives what a property holds or refers to, and `system` an element's srsName.

    Raises BadRow for anything that it does not fully understand.
    """

    def __init__(
        self, target: Callable[[Element], Element], system: Callable[[Element], str]
    ) -> None:
        self._target, self._system = target, system

    def surface(self, surface: Element) -> Any:
        parts = []
        for patch in surface.findall("{*}patches/*") or [surface]:
            if (exterior := patch.find("{*}exterior")) is None:
                raise BadRow("its surface has no exterior")
            rings = [exterior, *patch.findall("{*}interior")]
            outline, *holes = (_area(self._line(self._target(one))) for one in rings)
            parts.append(outline.difference(shapely.union_all(holes)))
        return shapely.union_all(parts)

    def corridor(self, centre_line: Element, width_m: float) -> Any:
        """The area within half the width of the line."""
        points, radius = self._line(centre_line), width_m / 2
        parts = [_area(_arc(one, radius, 0, 360, 5)) for one in points]
        for one, other in pairwise(points):
            out, back, _ = _EARTH.inv(*one, *other)
            sides = (one, out - 90), (other, back + 90), (other, back - 90), (one, out + 90)
            parts.append(_area([_EARTH.fwd(*at, way, radius)[:2] for at, way in sides]))
        return shapely.union_all(parts)

    def _line(self, curve: Element) -> list[Point]:
        kind = name_of(curve)
        if kind in _CURVES:
            points: list[Point] = []
            for part in curve:
                if name_of(part) == "curveMember":
                    points += self._line(self._target(part))
                elif kind == "segments" or name_of(part) == "segments":
                    points += self._line(part)
                if len(points) > MAX_POINTS:
                    raise BadRow(f"its border has over {MAX_POINTS:,} points")
            return points
        if kind == "OrientableCurve" and (base := curve.find("{*}baseCurve")) is not None:
            return self._line(self._target(base))[:: -1 if curve.get("orientation") == "-" else 1]
        points = self._points(curve)
        if kind in ("LinearRing", "LineString", "LineStringSegment"):
            return points
        if kind in ("GeodesicString", "Geodesic"):
            return points[:1] + [one for ends in pairwise(points) for one in _geodesic(*ends)]
        if kind in ("CircleByCenterPoint", "ArcByCenterPoint") and len(points) == 1:
            return self._round_centre(curve, points[0])
        if kind in ("Arc", "Circle", "ArcString") and len(points) > 2 and len(points) % 2:
            threes = [points[at : at + 3] for at in range(0, len(points) - 1, 2)]
            return [one for three in threes for one in _through(three, kind == "Circle")]
        raise BadRow(f"its border has a {quoted(kind)} that cannot be read")

    def _round_centre(self, curve: Element, centre: Point) -> list[Point]:
        radius = metres_in(curve.find("{*}radius"), "radius")
        if name_of(curve) == "CircleByCenterPoint":
            return _arc(centre, radius, 0, 360)
        start, end = (
            number_in(curve.find(f"{{*}}{one}Angle"), "angle") for one in ("start", "end")
        )
        if abs(end - start) > 360 or any(one.get("uom") == "rad" for one in curve):
            raise BadRow("the angles of its arc are not degrees within one turn")
        # Angles run from the first axis towards the second.
        if self._is_longitude_first(curve):
            start, end = 90 - start, 90 - end
        return _arc(centre, radius, start, end)

    def _points(self, curve: Element) -> list[Point]:
        points: list[Point] = []
        for part in curve:
            if name_of(part) in ("pointProperty", "pointRep"):
                if (position := self._target(part).find(".//{*}pos")) is None:
                    raise BadRow("a point of its border has no position")
                points += self._positions(position)
            elif name_of(part) in ("pos", "posList"):
                points += self._positions(part)
            elif name_of(part) == "coordinates":
                raise BadRow("its border has gml:coordinates. Write a gml:posList")
        return points

    def _positions(self, element: Element) -> list[Point]:
        try:
            size = int(element.get("srsDimension", 2))
            pairs = np.array((element.text or "").split(), float).reshape(-1, size)[:, :2]
            x, y = pairs.T if self._is_longitude_first(element) else pairs.T[::-1]
        except ValueError:
            raise BadRow("its positions are not pairs of numbers") from None
        if not ((abs(x) <= 180).all() and (abs(y) <= 90).all()):
            raise BadRow("its positions are not degrees of latitude and longitude")
        return list(zip(x.tolist(), y.tolist(), strict=True))

    def _is_longitude_first(self, element: Element) -> bool:
        system = self._system(element)
        if system and not system.endswith(("4326", "CRS84")):
            raise BadRow(f"its positions are in {quoted(system)}, not in EPSG:4326 or CRS84")
        return system.endswith("CRS84")


def _area(points: list[Point]) -> Any:
    if len(points) < 3:
        raise BadRow("its border has fewer than three points")
    return area_within(points)


def _geodesic(one: Point, other: Point) -> list[Point]:
    between = int(_EARTH.inv(*one, *other)[2] // _STEP_M)
    return [*(_EARTH.npts(*one, *other, between) if between else ()), other]


def _arc(
    centre: Point, radius_m: float, start: float, end: float, step_deg: float = _STEP_DEG
) -> list[Point]:
    """From one true bearing to another: clockwise if they rise."""
    ways = np.linspace(start, end, 2 + ceil(abs(end - start) / step_deg))
    x, y, radii = (np.full(len(ways), one, float) for one in (*centre, radius_m))
    x, y, _ = _EARTH.fwd(x, y, ways, radii)
    return list(zip(x.tolist(), y.tolist(), strict=True))


def _through(points: list[Point], is_circle: bool) -> list[Point]:
    """The arc through three points, worked out in a plane that touches the earth at the first."""
    seen = [_EARTH.inv(*points[0], *one) for one in points[1:]]
    b, c = (metres * np.exp(1j * np.radians(way)) for way, _, metres in seen)
    turn = (b.conjugate() * c).imag  # Positive if clockwise.
    if abs(turn) < 1:
        return points
    middle = (abs(b) ** 2 * c - abs(c) ** 2 * b) / (2j * turn)
    centre = _EARTH.fwd(*points[0], np.degrees(np.angle(middle)), abs(middle))[:2]
    start, end = (_EARTH.inv(*centre, *one)[0] for one in (points[0], points[2]))
    sweep = 360 if is_circle else (end - start) % 360 - (360 if turn < 0 else 0)
    return _arc(centre, abs(middle), start, start + sweep)
