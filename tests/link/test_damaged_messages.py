"""Removing or garbling parts of a message that passes a filter never makes the filter drop it.

Some changes give another complete message, which no reader could tell from a true one: a digit
that becomes another digit, one member less in a list, or an optional qualifier less. Those are
not made here.
"""

import random
from copy import deepcopy
from functools import partial
from itertools import islice

import pytest
from lxml import etree

from odsbus.daemons.link.content.documents import name_of
from tests.link import samples as s
from tests.link.samples import hour, near, outcome

MEMBERS = ("meteorologicalInformation", "timeInterval")
QUALIFIERS = ("maximumLimit", "dayTil", "estimatedEnd")
ARC = """<gml:ArcByCenterPoint><gml:pos>0 0</gml:pos><gml:radius uom="km">111.2</gml:radius>
    <gml:startAngle uom="deg">-90</gml:startAngle><gml:endAngle uom="deg">90</gml:endAngle>
    </gml:ArcByCenterPoint>"""
LINE = s.tags(centreline=s.curve(s.segment("0 0 0 5"), system=s.WGS84))
LATER = s.analysis(s.box(0, 1, 6, 7), "", "forecastPositionAnalysis", "SIGMETPosition")
ELSEWHERE = s.sigmet(s.levels(10, 20) + s.box(-9, -8, 50, 51), hours=(-9, -5))
TWO = s.bulletin(ELSEWHERE, s.sigmet())
SCHEDULED = s.notam(s.sheet("SUN", dayTil="TUE") + s.sheet("WED", timeReference="UTC+2"))
PLACE = {"latitude": 46, "longitude": 7, "radius_km": 90}
TIMES = {"valid_from": s.stamp(0), "valid_until": s.stamp(4), "issued": s.stamp(0)}

# By filter: messages, each with settings that it passes, and settings that drop it or None.
CASES = {
    "corridor": [
        (s.sigmet(), near(45.2, -10), near(44, -10)),
        (
            s.sigmet(s.box(system='srsName="urn:ogc:def:crs:OGC:1.3:CRS84"')),
            near(46, 0),
            near(0, 46),
        ),
        (s.sigmet(motion='<speedOfMotion uom="km/h">90</speedOfMotion>'), near(50, 0), near(53, 0)),
        (s.sigmet(s.box(0, 1, 0, 1), "", LATER), near(0.5, 6.5), near(0.5, 9)),
        (s.airspace(s.ring(s.segment("0 1 -3 1 -3 -1 0 -1"), ARC)), near(0.9, 0), near(2, 0)),
        (s.airspace(LINE + '<width uom="NM">60</width>'), near(0.4, 2), near(1, 2)),
        (s.notam(radius="090"), near(47, 7), near(48, 7)),
        (s.notam(number=2, refers=1), near(0, 0), None),
        (TWO, near(46, 0), near(0, 0)),
        (PLACE, near(46.5, 7), near(47, 7)),
    ],
    "area": [
        (one, {"area": [[45.9, 6], [47, 7], [45.9, 8]]}, {"area": [[0, 0], [1, 1], [0, 2]]})
        for one in (s.sigmet(), s.taf(), s.notam(), TWO, PLACE)
    ],
    "band_ft": [
        (s.sigmet(s.levels() + '<maximumLimit xsi:nil="true"/>'), [30_000, None], [0, 5000]),
        (s.airspace(s.levels() + s.limit("minimumLimit", 50)), [0, 6000], [0, 4000]),
        (s.airspace(s.limit("upperLimit", 900, "M", "SFC")), [9000, None], None),
        (s.notam(lowerLimit="SFC", upperLimit="FL300"), [20_000, None], [31_000, None]),
        (TWO, [15_000, None], [21_000, None]),
        ({"floor_ft": 0, "ceiling_ft": 9000}, [5000, 6000], [9001, None]),
    ],
    "kinds": [
        (s.bulletin(s.taf(), s.sigmet()), ["SIGMET"], ["NOTAM"]),
        (s.notam(), ["RWY.CLS"], ["TWY.CLS"]),
        (s.notam(), ["Runway"], ["Taxiway"]),
        ({"type": "closure"}, ["closure"], ["works"]),
    ],
    "issued": [(one, [hour(-2), None], [hour(1), None]) for one in (TWO, s.notam(), TIMES)],
    "effective": [(one, [hour(-1), None], [hour(1), None]) for one in (TWO, s.notam(), TIMES)],
    "expiry": [(one, [hour(3), hour(80)], [hour(80), None]) for one in (TWO, s.notam(), TIMES)],
    "during": [
        (SCHEDULED, [hour(30), hour(31)], [hour(35), hour(36)]),
        (SCHEDULED, [hour(54), hour(55)], [hour(56), hour(60)]),
        (TWO, [hour(1), hour(2)], [hour(-3), hour(-2)]),
    ],
    "validity": [
        (one, {"validity": "drop", "at": passes}, drops and {"validity": "drop", "at": drops})
        for one, passes, drops in (
            (TWO, 1, 5),
            (SCHEDULED, 30, 60),
            (TIMES, 1, 5),
            (s.taf("AMENDMENT"), 1, None),
            (s.taf("AMENDMENT"), 30, None),
            (s.notam(hours=(0, None)), 999, -1),
            (s.notam(estimatedEnd="YES"), 999, -1),
            (s.notam(number=2, refers=1), 999, None),
            (s.airspace(s.box(), correction=1), 999, None),
            (s.message(s.feature("VOR", "", s.instant(5), "PERMDELTA")), 1, None),
        )
    ],
}


def garbled(text, rng):
    at = rng.randrange(len(text) + 1)
    return text[:at] + rng.choice("?#\ufffd") + text[at + rng.randrange(2) :]


def changes(element, rng):
    """A function for each way to damage the element."""

    def rename_attribute(key, one):
        one.set(f"{key}x", one.attrib.pop(key))

    name = name_of(element)
    if name not in (*MEMBERS, *QUALIFIERS) and element.getparent() is not None:
        yield lambda one: one.getparent().remove(one)
    if name != "estimatedEnd":
        yield lambda one: one.clear()
    yield lambda one: setattr(one, "tag", f"{one.tag}x")
    if not len(element):
        yield lambda one: setattr(one, "text", garbled(one.text or "", rng))
    for key, value in element.attrib.items():
        yield lambda one, key=key: one.attrib.pop(key)
        yield lambda one, key=key, value=value: one.set(key, garbled(value, rng))
        yield partial(rename_attribute, key)


def damaged_documents(text, rng):
    """Each single change, then some cuts, and some pairs of a change and a garbled character."""
    original, singles = etree.fromstring(text), []
    for index, element in enumerate(original.iter()):
        for change in changes(element, rng):
            root = deepcopy(original)
            change(next(islice(root.iter(), index, None)))
            singles.append(etree.tostring(root, encoding="unicode"))
    yield from singles
    for _ in range(20):
        yield text[: rng.randrange(len(text))]
        yield garbled(rng.choice(singles), rng)


def damaged_fields(fields, rng):
    for name, value in fields.items():
        if name != "radius_km":
            yield {key: one for key, one in fields.items() if key != name}
        for bad in None, "", [value], float("nan"), 10**400, True, garbled(str(value), rng):
            if bad is not None or not name.startswith("valid"):
                yield fields | {name: bad}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CASES)
def test_damage_never_makes_a_filter_drop_a_message(name, seed):
    rng = random.Random(seed)
    for value, passes, drops in CASES[name]:
        wanted, unwanted = ({name: one} if type(one) is list else one for one in (passes, drops))
        assert outcome(value, **wanted) in ("passes", "not understood")
        assert unwanted is None or outcome(value, **unwanted) not in ("passes", "not understood")
        for one in (damaged_fields if type(value) is dict else damaged_documents)(value, rng):
            assert outcome(one, **wanted) in ("passes", "not understood"), one
