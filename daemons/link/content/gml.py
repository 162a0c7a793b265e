"""Reads GML geometry, as its profile for aviation (OGC 12-028) uses it.

Each function raises ValueError for anything else: another reference system, a part given by
`xlink`, an arc through three points, or a ring with a gap.
"""

import re
from dataclasses import dataclass, field, replace

from odsbus.daemons.link.content.documents import Element, name_of, text_of
from odsbus.daemons.link.content.shapes import Place, Shape, km_between, straight_in_degrees, travel
from odsbus.daemons.link.content.structure import (
    NotUnderstood,
    check_attributes,
    names,
    number,
    parts,
    required,
    sole,
)

POINTS = ("Point", "ElevatedPoint")
CURVES = ("Curve", "ElevatedCurve", "LineString")
SURFACES = ("Surface", "ElevatedSurface", "Polygon")
GEOMETRIES = (*POINTS, *CURVES, *SURFACES)

_KM = {"m": 0.001, "km": 1, "nm": 1.852, "mi": 1.609344, "ft": 0.0003048}
_KM |= {"[nmi_i]": _KM["nm"], "[ft_i]": _KM["ft"]}  # As UCUM spells them.
# The short form EPSG:4326 is left out, because programs disagree on the order of its axes.
_SYSTEM = re.compile(
    r"(?:urn:ogc:def:crs:|https?://www\.opengis\.net/def/crs/)"
    r"(?:EPSG[:/][\d.]*[:/](4326|4979)|OGC[:/][\d.]*[:/](CRS84))"
)
_SYSTEM_ATTRIBUTES = ("srsName", "srsDimension", "axisLabels", "uomLabels")
_DETAILS = names("""horizontalAccuracy elevation geoidUndulation verticalDatum verticalAccuracy
    extension""")
_POSITIONS = ("pos", "posList", "pointProperty")
_LINEAR = ("LineStringSegment", "LineString", "LinearRing")
_GEODESIC = ("GeodesicString", "Geodesic")
_ROUND = ("ArcByCenterPoint", "CircleByCenterPoint")
# Published arcs are rounded, so they do not end exactly where the next segment starts.
_MAX_GAP_KM = 1.0


@dataclass
class _Line:
    """Joined segments. An arc counts as its chord and its whole circle."""

    places: list[Place] = field(default_factory=list)
    margin_km: float = 0
    circles: list[Shape] = field(default_factory=list)

    def add(self, places: list[Place], margin_km: float = 0) -> None:
        gap_km = km_between(self.places[-1], places[0]) if self.places else 0
        if gap_km > _MAX_GAP_KM:
            raise NotUnderstood
        self.places += places
        self.margin_km = max(self.margin_km, margin_km + gap_km)

    def shapes(self, is_closed: bool = False) -> list[Shape]:
        if not self.places or (is_closed and len(self.places) < 4 and not self.circles):
            raise NotUnderstood
        if is_closed:
            self.add(self.places[:1])
        return [Shape.of(self.places, self.margin_km, is_closed), *self.circles]


def shapes_of(geometry: Element) -> list[Shape]:
    """Shapes that together cover a point, a curve or a surface. Holes count as covered."""
    name, line = name_of(geometry), _Line()
    if name in POINTS:
        return [Shape.of([_point(geometry)])]
    if name in CURVES:
        _add_curve(line, geometry)
        return line.shapes()
    if name == "Polygon":
        return _polygon(geometry)
    patches = parts(_content(geometry, "patches", "polygonPatches"), ["PolygonPatch"])
    if not patches:
        raise NotUnderstood
    return [shape for one in patches for shape in _polygon(one)]


def widened(shapes: list[Shape], km: float) -> list[Shape]:
    return [replace(one, km=one.km + km) for one in shapes]


def length_km(element: Element) -> float:
    unit, length = element.get("uom", "").lower(), number(text_of(element))
    if unit not in _KM or length < 0:
        raise NotUnderstood
    return length * _KM[unit]


def _content(geometry: Element, *known: str) -> Element:
    check_attributes(geometry, *_SYSTEM_ATTRIBUTES)
    found = [one for one in parts(geometry, {*known, *_DETAILS}) if name_of(one) in known]
    if len(found) != 1:
        raise NotUnderstood
    return found[0]


def _polygon(polygon: Element) -> list[Shape]:
    check_attributes(polygon, "interpolation", *_SYSTEM_ATTRIBUTES)
    parts(polygon, ["exterior", "interior"])
    ring, line = sole(required(polygon, "exterior"), "LinearRing", "Ring"), _Line()
    if name_of(ring) == "LinearRing":
        _add_segment(line, ring)
    else:
        for member in parts(ring, ["curveMember"]):
            _add_curve(line, sole(member, *CURVES))
    return line.shapes(is_closed=True)


def _add_curve(line: _Line, curve: Element) -> None:
    if name_of(curve) == "LineString":
        segments = [curve]
    elif not (segments := parts(_content(curve, "segments"), (*_LINEAR, *_GEODESIC, *_ROUND))):
        raise NotUnderstood
    for segment in segments:
        _add_segment(line, segment)


def _add_segment(line: _Line, segment: Element) -> None:
    check_attributes(segment, "interpolation", "numArc", *_SYSTEM_ATTRIBUTES)
    name = name_of(segment)
    found = parts(segment, (*_POSITIONS, *("radius", "startAngle", "endAngle") * (name in _ROUND)))
    holders = [one for one in found if name_of(one) in _POSITIONS]
    places = [place for one in holders for place in _places(one)]
    if not places or (len(places) == 1) != (name in _ROUND):
        raise NotUnderstood
    if name in _LINEAR:
        line.add(*straight_in_degrees(places))
    elif name in _GEODESIC:
        line.add(places)
    else:
        km = length_km(required(segment, "radius"))
        line.circles.append(Shape.of(places, km))
        if name == "ArcByCenterPoint":
            angles = (_bearing(required(segment, one)) for one in ("startAngle", "endAngle"))
            places = [travel(places[0], one, km) for one in angles]
        line.add(places)


def _bearing(angle: Element) -> float:
    """An angle turns from the first axis towards the second."""
    if angle.get("uom") != "deg":
        raise NotUnderstood
    turn = number(text_of(angle))
    return 90 - turn if _system(angle) == "CRS84" else turn


def _point(point: Element) -> Place:
    [place] = _places(_content(point, "pos"))
    return place


def _places(element: Element) -> list[Place]:
    if name_of(element) == "pointProperty":
        return [_point(sole(element, *POINTS))]
    check_attributes(element, "count", *_SYSTEM_ATTRIBUTES)
    system, numbers = _system(element), [number(one) for one in text_of(element).split()]
    step = 3 if system == "4979" else 2
    if (
        not numbers
        or len(numbers) % step
        or _inherited(element, "srsDimension") not in ("", str(step))
    ):
        raise NotUnderstood
    first, second = numbers[::step], numbers[1::step]
    axes, label = ((second, first), "lon") if system == "CRS84" else ((first, second), "lat")
    if _inherited(element, "axisLabels").lower()[:3] not in ("", label):
        raise NotUnderstood
    places = list(zip(*axes, strict=True))
    if any(abs(north) > 90 or abs(east) > 360 for north, east in places):
        raise NotUnderstood
    return places


def _system(element: Element) -> str:
    if (found := _SYSTEM.fullmatch(_inherited(element, "srsName"))) is None:
        raise NotUnderstood
    return found[1] or found[2]


def _inherited(element: Element, attribute: str) -> str:
    values = (one.get(attribute) for one in (element, *element.iterancestors()))
    return next((one for one in values if one is not None), "")
