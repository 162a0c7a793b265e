"""Reads where a message applies: its area, and its band of altitudes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

from odsbus.daemons.link.content import gml, heights, validity
from odsbus.daemons.link.content.documents import Element, child, children, name_of, text_of
from odsbus.daemons.link.content.heights import Band
from odsbus.daemons.link.content.shapes import Shape, circle_around
from odsbus.daemons.link.content.structure import (
    AERODROME_REPORTS,
    AIRSPACE_PARTS,
    AREA_REPORTS,
    Members,
    NotUnderstood,
    TimeSlice,
    check_attributes,
    matched,
    names,
    number,
    parts,
    required,
    sole,
)

_PLACE_FIELDS = ("latitude", "longitude", "radius_km")
_HEIGHT_FIELDS = ("floor_ft", "ceiling_ft", "altitude_ft")
_VICINITY_KM = 16  # An aerodrome's weather report covers so much around it.
_MAX_CONDITIONS = 100
_KM_PER_S = {"[kn_i]": 1.852 / 3600, "km/h": 1 / 3600, "m/s": 0.001}
_Q_LINE = r"(\d\d)([0-5]\d)([NS])(\d{3})([0-5]\d)([EW])"
_VOLUME_PARTS = names("""upperLimit upperLimitReference maximumLimit maximumLimitReference
    lowerLimit lowerLimitReference minimumLimit minimumLimitReference width horizontalProjection
    centreline contributorAirspace extension""")
_REPORT_PARTS = names("""issueTime issuingAirTrafficServicesUnit issuingAirTrafficServicesRegion
    originatingMeteorologicalWatchOffice sequenceNumber validPeriod phenomenon eruptingVolcano""")
_CONDITIONS = names("SIGMETEvolvingCondition AIRMETEvolvingCondition SIGMETPosition")
_CONDITION_PARTS = names("""geometry directionOfMotion speedOfMotion cloudBase cloudTop
    surfaceVisibility surfaceVisibilityCause surfaceWindDirection surfaceWindSpeed""")
_ANALYSIS_PARTS = _CONDITIONS | names("""analysisCollection analysisAndForecastPositionAnalysis
    analysis forecastPositionAnalysis SIGMETEvolvingConditionCollection SIGMETPositionCollection
    AIRMETEvolvingConditionCollection member""")


@dataclass(frozen=True)
class Extent:
    """The area and the band of altitudes to which a message applies."""

    shapes: tuple[Shape, ...] = ()  # Empty if unknown: it may apply anywhere.
    band: Band = field(default_factory=Band)


def of_message(fields: Mapping[str, Any], members: Members | None) -> Extent:
    """A place or a height in the fields takes precedence, even if it is unreadable."""
    read = Extent()
    if members:
        with suppress(ValueError):
            read = _union(list(_of_members(members)))
    has_place = any(name in fields for name in _PLACE_FIELDS)
    has_height = any(name in fields for name in _HEIGHT_FIELDS)
    return Extent(
        _known(lambda: _circle_of_fields(fields)) if has_place else read.shapes,
        _band_of_fields(fields) if has_height else read.band,
    )


def _number_in(fields: Mapping[str, Any], name: str) -> float | None:
    value = fields.get(name)
    return (
        value
        if isinstance(value, int | float) and type(value) is not bool and abs(value) < 1e9
        else None
    )


def _circle_of_fields(fields: Mapping[str, Any]) -> list[Shape]:
    north, east, km = (_number_in({"radius_km": 0, **fields}, name) for name in _PLACE_FIELDS)
    has_other_radius = any(str(one).startswith("radius") and one != "radius_km" for one in fields)
    if north is None or east is None or km is None or has_other_radius:
        raise NotUnderstood
    return [Shape.of([(north, east)], km)]


def _band_of_fields(fields: Mapping[str, Any]) -> Band:
    floor, ceiling, altitude = (_number_in(fields, name) for name in _HEIGHT_FIELDS)
    is_range = "floor_ft" in fields or "ceiling_ft" in fields
    return heights.band(floor, ceiling) if is_range else Band(altitude, altitude)


def _known(read: Callable[[], list[Shape]]) -> tuple[Shape, ...]:
    try:
        return tuple(read())
    except ValueError:
        return ()


def _union(extents: list[Extent]) -> Extent:
    shapes = tuple(shape for one in extents for shape in one.shapes)
    band = heights.around([one.band for one in extents])
    return Extent(shapes if all(one.shapes for one in extents) else (), band)


def _of_members(members: Members) -> Iterator[Extent]:
    for report in members.reports:
        if name_of(report) in AERODROME_REPORTS:
            points = required(report, "aerodrome").findall("*/{*}timeSlice/*/{*}ARP")
            [point] = (sole(one, *gml.POINTS) for one in points)
            yield Extent(tuple(gml.widened(gml.shapes_of(point), _VICINITY_KM)))
        elif name_of(report) in AREA_REPORTS:
            yield _of_hazard(report)
        else:  # An advisory also replaces the one before, which may have been elsewhere.
            raise NotUnderstood
    events = {one.identifier for one in members.slices if one.kind == "Event"} - {""}
    for one in members.slices:
        yield from _of_slice(one, has_notam=one.event in events)


def _of_hazard(report: Element) -> Extent:
    """A SIGMET or an AIRMET applies wherever its hazard can get to while it is valid."""
    found = parts(report, _REPORT_PARTS | _ANALYSIS_PARTS)
    analyses = [one for one in found if name_of(one) in _ANALYSIS_PARTS]
    conditions = [condition for one in analyses for condition in _conditions(one)]
    is_only_forecast = all(name_of(one) == "SIGMETPosition" for one in conditions)
    if is_only_forecast or len(conditions) > _MAX_CONDITIONS:
        raise NotUnderstood
    extent = _union([_of_condition(one, report) for one in conditions])
    if extent.shapes and any(name_of(one) == "SIGMETPosition" for one in conditions):
        return Extent((circle_around(extent.shapes),), extent.band)
    return extent


def _conditions(element: Element) -> Iterator[Element]:
    if name_of(element) in _CONDITIONS:
        yield element
        return
    found = parts(element, {"phenomenonTime", *_ANALYSIS_PARTS})
    if not (inner := [one for one in found if name_of(one) != "phenomenonTime"]):
        raise NotUnderstood
    if name_of(element) == "analysisAndForecastPositionAnalysis":
        required(element, "analysis")
    for one in inner:
        yield from _conditions(one)


def _of_condition(condition: Element, report: Element) -> Extent:
    parts(condition, _CONDITION_PARTS)
    extent = _of_volume(sole(required(condition, "geometry"), "AirspaceVolume"), is_weather=True)
    shapes = _known(lambda: gml.widened(list(extent.shapes), _travel_km(condition, report)))
    has_cloud = any(child(condition, one) is not None for one in ("cloudBase", "cloudTop"))
    return Extent(shapes, Band() if has_cloud else extent.band)


def _travel_km(condition: Element, report: Element) -> float:
    """How far the hazard can move. A forecast position stands in for a speed."""
    check_attributes(condition, "intensityChange", "approximateLocation")
    if condition.get("approximateLocation", "false") not in ("false", "0"):
        raise NotUnderstood
    if (speed := child(condition, "speedOfMotion")) is None:
        holders = (one.getparent() for one in condition.iterancestors("{*}analysis"))
        has_forecast = any(child(one, "forecastPositionAnalysis") is not None for one in holders)
        if name_of(condition) == "SIGMETPosition" or has_forecast:
            return 0
        raise NotUnderstood
    if speed.get("uom") not in _KM_PER_S:
        raise NotUnderstood
    start, end = validity.period_of(required(report, "validPeriod"))
    observed = [validity.instant_of(one) for one in report.iter("{*}timePosition")]
    start = min(start, validity.instant_of(required(report, "issueTime")), *observed)
    if end - start == inf:
        raise NotUnderstood
    return abs(number(text_of(speed))) * _KM_PER_S[speed.get("uom")] * (end - start)


def _of_volume(volume: Element, is_weather: bool = False) -> Extent:
    found = {name_of(one): one for one in parts(volume, _VOLUME_PARTS)}
    if "contributorAirspace" in found:
        raise NotUnderstood

    def read() -> list[Shape]:
        shapes = []
        for one in (
            children(volume, "horizontalProjection") if "horizontalProjection" in found else ()
        ):
            shapes += gml.shapes_of(sole(one, *gml.SURFACES))
        if "centreline" in found or "width" in found:
            line = gml.shapes_of(sole(required(volume, "centreline"), *gml.CURVES))
            shapes += gml.widened(line, gml.length_km(required(volume, "width")) / 2)
        return shapes

    return Extent(_known(read), heights.of_volume(volume, is_weather))


def _of_slice(one: TimeSlice, has_notam: bool) -> Iterator[Extent]:
    """A NOTAM's Q line covers the features of its event, whose own geometry can only add to it."""
    element = one.element
    if one.kind == "Event":
        yield _union([_of_notam(notam) for notam in one.notifications()])
    elif not has_notam and one.interpretation not in ("BASELINE", "SNAPSHOT"):
        raise NotUnderstood  # A delta does not say where the rest of its feature is.
    elif one.kind == "Airspace":
        found = parts(element, AIRSPACE_PARTS)
        components = [part for part in found if name_of(part) == "geometryComponent"]
        if components or not has_notam:
            yield _union([extent for part in components for extent in _of_component(part)])
    elif has_notam:
        for geometry in element.iter(*(f"{{*}}{name}" for name in gml.GEOMETRIES)):
            if name_of(geometry.getparent()) not in ("curveMember", "pointProperty"):
                # An empty band, so that the NOTAM's levels decide.
                yield Extent(_known(partial(gml.shapes_of, geometry)), Band(inf, -inf))
    elif one.kind == "AirportHeliport":
        point = gml.shapes_of(sole(required(element, "ARP"), *gml.POINTS))
        yield Extent(tuple(gml.widened(point, _VICINITY_KM)))
    else:  # Such as a navaid, which matters far from where it stands.
        raise NotUnderstood


def _of_component(holder: Element) -> Iterator[Extent]:
    component = sole(holder, "AirspaceGeometryComponent")
    parts(component, ("operation", "operationSequence", "theAirspaceVolume", "extension"))
    if text_of(child(component, "operation")) != "SUBTR":
        yield _of_volume(sole(required(component, "theAirspaceVolume"), "AirspaceVolume"))


def _of_notam(notam: Element) -> Extent:
    def circle() -> list[Shape]:
        place = matched(_Q_LINE, child(notam, "coordinates"))
        north, east = (
            (int(place[at]) + int(place[at + 1]) / 60) * (-1 if place[at + 2] in "SW" else 1)
            for at in (1, 4)
        )
        radius = required(notam, "radius")
        if radius.get("uom", "NM") not in ("NM", "[nmi_i]"):
            raise NotUnderstood
        miles = int(matched(r"\d{1,3}", radius)[0])
        # Add a mile, since the position is rounded to that.
        return [Shape.of([(north, east)], inf if miles == 999 else 1.852 * (miles + 1))]

    return Extent(_known(circle), heights.of_notam(notam))
