"""A filter drops a message only if it has understood it, and it surely does not apply."""

import pytest

from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import filters
from odsbus.daemons.link.rules import MODULES, check_rules
from tests.link import samples as s
from tests.link.samples import hour, near, outcome

PASSES, DOUBT = "passes", "not understood"
NIL_MAXIMUM = '<maximumLimit xsi:nil="true" nilReason="unknown"/>'
FAR = near(-30, 100)


@pytest.mark.parametrize(
    ("limits", "band"),
    [
        (s.levels(), (10_000, 20_000)),
        (s.limit("upperLimit", 100) + NIL_MAXIMUM, (None, None)),  # TOP ABV FL100
        (s.limit("upperLimit", 100), (None, 10_000)),
        (s.limit("lowerLimit", 100), (10_000, None)),
        (s.levels() + s.limit("maximumLimit", 300) + s.limit("minimumLimit", 50), (5000, 30_000)),
        (s.limit("upperLimit", 3000, "FT", "SFC"), (None, None)),
        (s.limit("upperLimit", 3000, "FT", None), (None, None)),
        (s.limit("upperLimit", 3048, "M", "MSL"), (None, 10_000)),
        (s.limit("upperLimit", 300, "SM"), (None, None)),
        (s.levels(300, 200), (None, None)),
    ],
)
def test_the_limits_of_a_hazard(limits, band):
    assert MessageContent("N", s.sigmet(limits + s.box())).extent.band == pytest.approx(band)


def test_a_band_drops_only_what_is_surely_outside():
    cruise = {"band_ft": [25_000, 40_000]}
    assert outcome(s.sigmet(), **cruise) == "band_ft"
    assert outcome(s.sigmet(s.levels(100, 260) + s.box()), **cruise) == PASSES
    assert outcome(s.sigmet(s.levels() + NIL_MAXIMUM + s.box()), **cruise) == DOUBT
    wind = s.tags(wind=s.tags(verticalLayer=s.tags(AirspaceLayer=s.levels(50, 50))))
    ash = f'<VolcanicAshAdvisory {s.IWXXM} reportStatus="NORMAL">{wind}</VolcanicAshAdvisory>'
    assert outcome(ash, **cruise) == DOUBT
    assert outcome(s.notam(), **cruise) == "band_ft"
    assert outcome(s.notam(lowerLimit="SFC", upperLimit="FL300"), **cruise) == PASSES
    assert outcome(s.notam(lowerLimit="SFC", upperLimit="5000FT AGL"), **cruise) == DOUBT
    assert outcome({"floor_ft": 0, "altitude_ft": 100}, **cruise) == DOUBT


def test_a_linear_ring_follows_its_parallels_and_a_geodesic_does_not():
    # At 10 W the great circles of this box are at 46.8 N and 49.8 N.
    corners = s.ring(s.segment("45 -30 48 -30 48 10 45 10 45 -30"))
    found = [
        [outcome(s.sigmet(shape), **near(north, -10)) for north in (44.9, 45.1, 47.9, 48.1)]
        for shape in (s.box(), corners)
    ]
    assert found == [
        ["corridor", PASSES, PASSES, "corridor"],
        ["corridor", "corridor", PASSES, PASSES],
    ]
    area = [[45, -30], [48, -30], [48, 10], [45, 10]]
    points = [{"latitude": north, "longitude": -10} for north in (44.9, 45.1, 49.5, 50)]
    assert [outcome(one, area=area) for one in points] == ["area", PASSES, PASSES, "area"]
    pacific = s.sigmet(s.box(west=170, east=-170))
    assert [outcome(pacific, **near(46, east)) for east in (180, 0)] == [PASSES, "corridor"]


def test_a_corridor_has_its_width_and_an_arc_its_circle():
    line = s.tags(centreline=s.curve(s.segment("0 0 0 5"), system=s.WGS84))
    airway = s.airspace(line + '<width uom="NM">60</width>')
    assert [outcome(airway, **near(one, 2)) for one in (0.49, 0.52)] == [PASSES, "corridor"]
    assert outcome(s.airspace(line), **FAR) == DOUBT
    arc = """<gml:ArcByCenterPoint><gml:pos>0 0</gml:pos><gml:radius uom="km">111.2</gml:radius>
        <gml:startAngle uom="deg">-90</gml:startAngle><gml:endAngle uom="deg">90</gml:endAngle>
        </gml:ArcByCenterPoint>"""
    arch = s.airspace(s.ring(s.segment("0 1 -3 1 -3 -1 0 -1"), arc))
    found = [outcome(arch, **near(north, 0)) for north in (1.1, 0.9, -2.9, -3.1)]
    assert found == ["corridor", PASSES, PASSES, "corridor"]


@pytest.mark.parametrize(
    "volume",
    [
        s.ring(s.segment("0 0 1 0 1 1 0 0"), more='<gml:curveMember xlink:href="urn:uuid:b"/>'),
        s.ring(s.segment("0 0 1 1 0 2", "Circle")),
        s.ring(s.segment("0 0 1 1 0 2", "Arc"), s.segment("0 2 0 0")),
        s.ring(s.segment("0 0 1 1 0 2 -1 1 0 0", "ArcString")),
        s.ring(s.segment("0 0 1 0 1 1 0 1")),  # It does not close.
        s.box(system=""),
        s.box(system='srsName="EPSG:4326"'),
        s.box(system='srsName="urn:ogc:def:crs:EPSG::24326"'),
        s.box(system=f'{s.WGS84} axisLabels="Long Lat"'),
        s.box(west=-180, east=180),
        s.box() + '<contributorAirspace xlink:href="urn:uuid:a"/>',
        s.box() + "<buffer>900</buffer>",
    ],
)
def test_geometry_that_is_not_understood_passes_everywhere(volume):
    assert outcome(s.airspace(s.box()), **FAR) == "corridor"
    assert outcome(s.airspace(volume), **FAR) == DOUBT


def test_a_hazard_applies_wherever_it_can_move_to():
    small = s.box(0, 1, 0, 1)
    moving = s.sigmet(small, '<speedOfMotion uom="[kn_i]">30</speedOfMotion>')  # 2 degrees in 4 h.
    assert [outcome(moving, **near(0.5, east)) for east in (2.9, 3.1)] == [PASSES, "corridor"]
    later = s.analysis(s.box(0, 1, 6, 7), "", "forecastPositionAnalysis", "SIGMETPosition")
    forecast = s.sigmet(small, "", later)
    assert [outcome(forecast, **near(0.5, east)) for east in (3.5, 8)] == [PASSES, "corridor"]
    assert outcome(s.sigmet(small, ""), **FAR) == DOUBT


def test_one_member_without_a_place_or_a_time_keeps_its_bulletin():
    assert outcome(s.bulletin(s.sigmet(), s.taf()), **FAR) == "corridor"
    assert outcome(s.bulletin(s.sigmet(), s.sigmet(s.levels())), **FAR) == DOUBT
    assert outcome(s.bulletin(s.sigmet(), "<Other>1</Other>"), 9, validity="drop") == DOUBT
    both = s.bulletin(s.sigmet(), s.sigmet(hours=(6, 9)))
    assert outcome(both, effective=[hour(5), None], issued=[None, hour(1)]) == PASSES
    assert outcome({"valid_until": hour(9)}, effective=[hour(0), None]) == DOUBT


def test_what_replaces_an_earlier_message_passes():
    for status in "AMENDMENT", "CORRECTION", "NORMAL":
        assert outcome(s.taf(status), 1.9, validity="drop") == PASSES
    assert [outcome(s.taf(one), 30, validity="drop") for one in ("AMENDMENT", "NORMAL")] == [
        PASSES,
        "expired",
    ]
    # An aerodrome stays where it is, but a hazard may have been moved off the route.
    assert outcome(s.taf("AMENDMENT"), **FAR) == "corridor"
    for moved in (
        s.sigmet(status="CORRECTION"),
        s.notam(number=2, refers=1),
        s.airspace(s.box(), correction=1),
        s.airspace(s.box(), sequence=2),
    ):
        assert outcome(moved, 99, **FAR, band_ft=[50_000, None], validity="drop") == PASSES


def test_a_withdrawal_is_valid_from_its_instant():
    life = s.tags(featureLifetime=s.period(-900, 5))
    withdrawal = s.message(s.feature("VOR", life, s.instant(5), "PERMDELTA"))
    validity = MessageContent("N", withdrawal).validity
    assert [validity.at(hour(one)) for one in (4, 5, 900)] == ["not-yet-valid", "valid", "valid"]
    assert outcome(withdrawal, 4, validity="drop") == PASSES


@pytest.mark.parametrize(
    ("value", "status"),
    [
        (s.notam(hours=(0, 5)), "expired"),
        (s.notam(hours=(0, 5), estimatedEnd="YES"), "valid"),
        (s.sigmet(hours=(4, 0)), "unknown"),
        (s.sigmet().replace(":00Z", ":00"), "unknown"),
        ({"valid_from": hour(0) * 1000}, "unknown"),
        ({"valid_until": 0}, "unknown"),
        ({"valid_from": hour(9), "valid_until": hour(1)}, "unknown"),
        ({"valid_until": "2030-03-04"}, "valid"),
    ],
)
def test_a_doubtful_end_does_not_expire(value, status):
    assert MessageContent("N", value).validity.at(hour(6)) == status


USUAL = s.tags(
    availability=s.tags(
        State=s.tags(
            annotation=s.tags(Note=s.tags(note="Baseline data copy.")), operationalStatus="NORMAL"
        )
    )
)
TUESDAY_OFF = s.sheet(
    "ANY", "00:00", "00:00", dayTil="ANY", startDate="05-03", endDate="06-03", excluded="YES"
)


@pytest.mark.parametrize(
    ("value", "hours"),
    [
        (s.notam(s.sheet()), [(8, 10), (32, 34), (56, 58)]),
        (s.notam(s.sheet(), more=USUAL), [(8, 10), (32, 34), (56, 58)]),
        (s.notam(s.sheet("TUE", timeReference="UTC+2")), [(30, 32)]),
        (s.notam(s.sheet("TUE", daylightSavingAdjust="YES")), [(31, 34)]),
        (s.notam(s.sheet("SUN", dayTil="TUE")), [(0, 34)]),
        (s.notam(s.sheet("ANY", "22:00", "02:00")), [(0, 2), (22, 26), (46, 50), (70, 72)]),
        (s.notam(s.sheet("MON", end="23:59")), [(8, 24)]),
        (s.notam(s.sheet(startDate="20-12", endDate="05-03")), [(8, 10), (32, 34)]),
        (s.notam(s.sheet() + TUESDAY_OFF), [(8, 10), (56, 58)]),
        (s.notam(s.sheet("HOL") + s.sheet("HOL", excluded="YES")), [(8, 10), (32, 34), (56, 58)]),
        (s.notam(s.sheet(startEvent="SR")), [(0, 72)]),
        (s.notam(s.sheet("FRI")), [(0, 72)]),
        (s.notam(s.sheet(), more="<length>900</length>"), [(0, 72)]),
        (s.notam(s.sheet(), more=USUAL.replace("NORMAL", "LIMITED")), [(0, 72)]),
    ],
)
def test_a_schedule_gives_the_periods_in_which_a_notam_may_hold(value, hours):
    periods = MessageContent("N", value).validity.periods
    assert periods == tuple((hour(start), hour(end)) for start, end in hours)


def test_during_keeps_what_holds_at_some_time_of_a_flight():
    flights = [(11, 31), (11, 33), (58, 60)]
    found = [outcome(s.notam(s.sheet()), during=[hour(a), hour(b)]) for a, b in flights]
    assert found == ["during", PASSES, "during"]


@pytest.mark.parametrize(
    ("value", "kinds", "expected"),
    [
        (s.sigmet(kind="VolcanicAshSIGMET"), ["SIGMET"], PASSES),
        (s.sigmet(), ["sigmet"], PASSES),
        (s.sigmet(), ["TAF"], "kinds"),
        (s.sigmet(), ["thunderstorm"], DOUBT),
        (s.sigmet(kind="NewHazard"), ["TAF"], DOUBT),
        (s.notam(), ["NOTAM"], PASSES),
        (s.notam(), ["Runway"], PASSES),
        (s.notam(), ["TWY.CLS"], "kinds"),
        ({"type": "works"}, ["closure"], "kinds"),
        ({"type": "closure"}, ["closrue"], DOUBT),
        ({"type": "TWY.CLS"}, ["RWY.CLS"], "kinds"),
    ],
)
def test_kinds(value, kinds, expected):
    assert outcome(value, kinds=kinds) == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kinds": ["TAF", "SIGMTE"]}, "did you mean SIGMET"),
        ({"kinds": ["RWY.CLSD"]}, "did you mean RWY.CLS"),
        ({"kinds": []}, "a list of 1 to"),
        ({"issued": [hour(0) * 1000, None]}, "Unix seconds"),
        ({"effective": [hour(2), None], "expiry": [None, hour(1)]}, "before it is effective"),
    ],
)
def test_a_rule_that_can_never_match_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        outcome({}, **settings)


def test_a_misspelt_kind_in_saved_rules_withholds_nothing():
    [rule] = check_rules([{"match": ">", "kinds": ["SIGMTE"]}], MODULES, [], [], is_restored=True)
    for value in s.sigmet(), {"type": "SIGMET"}:
        assert filters.judge(MessageContent("N", value), rule) == filters.Verdict("", ("kinds",))


def test_cutting_down_keeps_the_hazard():
    content = MessageContent("N", text := s.sigmet(s.levels() + NIL_MAXIMUM))
    for settings in {"xpath": ["//geometrie"]}, {"mask": "<a><b/></a>"}, {"strip": ["nil"]}:
        assert filters.projected(content, settings) == (text, [])
