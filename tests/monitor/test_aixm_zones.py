"""Zones from AIXM airspaces."""

import pytest

from odsbus.daemons.monitor.airspace.tables import AirspaceFiles, AirspaceTables
from odsbus.daemons.monitor.tracking.batch import CycleBatch
from odsbus.daemons.monitor.tracking.tracker import Tracker
from tests import needs
from tests.monitor.helpers import T0, alerts_of, flight, invoke, saved, through, tracks_file

BOX = "<g:LinearRing><g:posList>50 8 50 9 51 9 51 8 50 8</g:posList></g:LinearRing>"
CENTRE = '<g:pos>50 8</g:pos><g:radius uom="[nmi_i]">10</g:radius>'


def ring(*segments):
    curve = f"<Curve><g:segments>{''.join(segments)}</g:segments></Curve>"
    return f"<g:Ring><g:curveMember>{curve}</g:curveMember></g:Ring>"


def line(kind, positions):
    return f"<g:{kind}><g:posList>{positions}</g:posList></g:{kind}>"


def arc(start, end):
    angles = (
        f'<g:startAngle uom="deg">{start}</g:startAngle><g:endAngle uom="deg">{end}</g:endAngle>'
    )
    return f"<g:ArcByCenterPoint>{CENTRE}{angles}</g:ArcByCenterPoint>"


def surface(border=BOX, system="urn:ogc:def:crs:EPSG::4326"):
    patch = (
        f"<g:patches><g:PolygonPatch><g:exterior>{border}</g:exterior></g:PolygonPatch></g:patches>"
    )
    inner = f'<Surface srsName="{system}">{patch}</Surface>'
    return f"<horizontalProjection>{inner}</horizontalProjection>"


def levels(lower, upper):
    return f'<lowerLimit uom="FL">{lower}</lowerLimit><upperLimit uom="FL">{upper}</upperLimit>'


def part(volume, operation="BASE"):
    inner = f"<theAirspaceVolume><AirspaceVolume>{volume}</AirspaceVolume></theAirspaceVolume>"
    component = f"<AirspaceGeometryComponent><operation>{operation}</operation>{inner}"
    return f"<geometryComponent>{component}</AirspaceGeometryComponent></geometryComponent>"


def contributor(name, dependency):
    inner = f'<dependency>{dependency}</dependency><theAirspace x:href="urn:uuid:{name}"/>'
    inner = f"<AirspaceVolumeDependency>{inner}</AirspaceVolumeDependency>"
    return f"<contributorAirspace>{inner}</contributorAirspace>"


def airspace(name, *parts, kind="R", begin="2020", end="", sequence=1, correction=0):
    times = f"<g:beginPosition>{begin}-01-01T00:00:00Z</g:beginPosition>"
    times += f"<g:endPosition>{end and f'{end}-01-01T00:00:00Z'}</g:endPosition>"
    return f"""<Airspace><g:identifier>{name}</g:identifier><timeSlice><AirspaceTimeSlice>
        <g:validTime>{begin and f"<g:TimePeriod>{times}</g:TimePeriod>"}</g:validTime>
        <interpretation>BASELINE</interpretation><sequenceNumber>{sequence}</sequenceNumber>
        <correctionNumber>{correction}</correctionNumber><type>{kind}</type>
        <designator>{name}</designator>{"".join(parts)}</AirspaceTimeSlice></timeSlice></Airspace>"""


def message(*features):
    return f"""<Message xmlns="http://www.aixm.aero/schema/5.1.1" xmlns:g="http://www.opengis.net/gml/3.2"
        xmlns:x="http://www.w3.org/1999/xlink">{"".join(features)}</Message>"""


def zones_at(paths, *places, time=T0):
    """The zones at each latitude, longitude and altitude."""
    tracker = Tracker()
    for number, place in enumerate(places):
        tracker.take(flight(str(number), *(*place, 5000)[:3], 0, 100, (4, 0), start=time)[0])
    batch = CycleBatch.of([tracker.end_cycle(time)])
    rows = AirspaceTables(AirspaceFiles(zones=paths), 4).rows("overflights", batch, {}, {}, 0)
    found = [set() for _ in places]
    for row in rows.table.to_pylist():
        if row["floor_ft"] <= row["altitude_ft"] <= row["ceiling_ft"]:
            found[int(row["aircraft"])].add(row["zone"])
    return [" ".join(sorted(one)) for one in found]


CORRIDOR = f"""<width uom="KM">20</width><centreline><Curve><g:segments>
    {line("GeodesicString", "50 8 51 8")}</g:segments></Curve></centreline>"""
WIDE = "50 -40 50 -10 55 -10 55 -40 50 -40"
SHAPES = {
    "straight in degrees": (surface(line("LinearRing", WIDE)), (50.5, -25), (55.5, -25)),
    "geodesic": (surface(ring(line("GeodesicString", WIDE))), (55.5, -25), (50.5, -25)),
    "circle": (
        surface(ring(f"<g:CircleByCenterPoint>{CENTRE}</g:CircleByCenterPoint>")),
        (50, 8.255),
        (50, 8.262),
    ),
    "clockwise": (surface(ring(arc(0, 180))), (50, 8.2), (50, 7.8)),
    "anticlockwise": (surface(ring(arc(0, -180))), (50, 7.8), (50, 8.2)),
    "three points": (surface(ring(line("Arc", "0 0 1 1 0 2"))), (0.65, 0.3), (-0.1, 1)),
    "and back": (surface(ring(line("Arc", "0 2 1 1 0 0"))), (0.65, 0.3), (0.75, 0.3)),
    "whole circle": (surface(ring(line("Circle", "0 0 1 1 0 2"))), (-0.95, 1), (-1.05, 1)),
    "longitude first": (surface(BOX, "urn:ogc:def:crs:OGC:1.3:CRS84"), (8.5, 50.5), (50.5, 8.5)),
    "corridor": (CORRIDOR, (50.5, 8.13), (50.5, 8.15)),
    "date line": (
        surface(ring(line("GeodesicString", "0 179 0 -179 1 -179 1 179"))),
        (0.5, 180),
        (0.5, 0),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_kind_of_border(tmp_path, shape):
    volume, inside, outside = SHAPES[shape]
    path = saved(tmp_path, "a.xml", message(airspace("A", part(volume))))
    assert zones_at((path,), inside, outside) == ["A", ""]


def test_volumes_are_combined_with_their_own_levels_also_across_files(tmp_path):
    west = surface(line("LinearRing", "50 7 50 8.5 51 8.5 51 7"))
    base = part(surface() + levels(20, 100))
    first = message(
        airspace(
            "U", part(contributor("B", "FULL_GEOMETRY")), part(west + levels(60, 100), "UNION")
        ),
        airspace("S", base, part(west + levels(40, 60), "SUBTR")),
        airspace("I", base, part(west + levels(40, 200), "INTERS")),
        airspace("H", part(contributor("B", "HORZ_PROJECTION") + levels(101, 200))),
    )
    paths = saved(tmp_path, "a.xml", first), saved(tmp_path, "b.xml", message(airspace("B", base)))
    places = (50.5, 7.5), (50.5, 7.5, 7000), (50.5, 8.2), (50.5, 8.2, 3000), (50.5, 8.7, 15_000)
    assert zones_at(paths, *places) == ["", "U", "B I U", "B S U", "H"]


def test_only_the_time_slice_that_is_in_force_counts(tmp_path):
    low, high = part(surface() + levels(0, 40)), part(surface() + levels(45, 90))
    text = message(
        *(airspace("A", low), airspace("A", high, begin="2022", sequence=2)),
        *(airspace("B", high), airspace("B", low, correction=1)),
        *(airspace("C", high), airspace("C", begin="", correction=1)),
        *(airspace("D", high, end="2023"), airspace("E", high, begin="2030")),
    )
    path = saved(tmp_path, "a.xml", text)
    assert zones_at((path,), (50.5, 8.5), (50.5, 8.5, 3000)) == ["A", "B"]


def test_a_restricted_area_alerts_and_a_control_zone_is_only_counted(tmp_path):
    text = message(airspace("R1", part(surface())), airspace("C1", part(surface()), kind="CTR"))
    path = tracks_file(tmp_path, through("aaaaa1", 50.5, 8.5, 5000, 90, 200, 20, 20))
    found = alerts_of(path, "--zones", saved(tmp_path, "a.xml", text))
    assert [one["zone"] for one in found["zone"]] == ["R1"]
    assert {one["zone"] for one in found["flights_per_hour"]} == {"R1", "C1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            airspace("A", part(surface('<g:Ring><g:curveMember x:href="#b"/></g:Ring>'))),
            "'#b' is in none",
        ),
        (airspace("A", part(surface(ring(line("Bezier", WIDE))))), "'Bezier' that cannot be read"),
        (airspace("A", part(surface(BOX, "EPSG:3857"))), "not in EPSG:4326"),
        (airspace("A", part(surface() + "<upperLimit>95</upperLimit>")), "upperLimit has no unit"),
        (airspace("A", part(surface(line("LinearRing", "50 8 50")))), "not pairs of numbers"),
        (airspace("A", part(contributor("A", "FULL_GEOMETRY"))), "round in a circle"),
        (airspace("A"), "no time slice with a validTime and a geometry"),
        ("", "no AIXM 5 Airspace"),
        ("<open>", "it is not XML"),
    ],
    ids=range(9),
)
def test_what_is_not_understood_is_named(tmp_path, text, cause):
    result = invoke("--check", "--zones", saved(tmp_path, "a.xml", message(text)))
    assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr


def test_a_doctype_is_refused(tmp_path):
    path = saved(tmp_path, "a.xml", '<!DOCTYPE a [<!ENTITY b "c">]>' + message("&b;"))
    assert "it has a DOCTYPE" in invoke("--check", "--zones", path).stderr


def test_all_airspaces_of_the_official_example_are_read():
    paths = (needs.data_file("aixm/baseline/Donlon_Airspace.xml"),)
    assert AirspaceTables(AirspaceFiles(zones=paths), 4).fixed["zones"].num_rows == 60
    # EAR1 is a sector that runs clockwise from west to south-east, up to 1,525 m.
    places = (55.5, -36.17, 4000), (55.0, -36.3, 4000), (55.5, -36.17, 6000)
    assert ["EAR1" in one.split() for one in zones_at(paths, *places, time=1.8e9)] == [
        True,
        False,
        False,
    ]
