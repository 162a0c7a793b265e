"""Made-up IWXXM reports and Digital NOTAMs, and what a rule makes of a message."""

from datetime import UTC, datetime

from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import pipeline
from odsbus.daemons.link.rules import MODULES, check_rules

SPACES = (
    'xmlns:gml="http://www.opengis.net/gml/3.2" xmlns:xlink="http://www.w3.org/1999/xlink" '
    'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
)
IWXXM = f'xmlns="http://icao.int/iwxxm/2023-1" {SPACES}'
AIXM = f'xmlns="http://www.aixm.aero/schema/5.1.1" {SPACES}'
WGS84 = 'srsName="urn:ogc:def:crs:EPSG::4326"'
MONDAY = datetime(2030, 3, 4, tzinfo=UTC).timestamp()
STILL = '<speedOfMotion uom="[kn_i]">0</speedOfMotion>'


def hour(number):
    return MONDAY + number * 3600


def stamp(hours):
    return datetime.fromtimestamp(hour(hours), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def outcome(value, at=1, **settings):
    """The setting that drops it at that hour, or else "passes" or "not understood"."""
    [rule] = check_rules([{"match": ">", **settings}], MODULES, [], [])
    verdict = pipeline.judge(MessageContent("N", value), rule, hour(at))
    return verdict.reason or ("not understood" if verdict.not_understood else "passes")


def near(north, east, km=1):
    return {"corridor": [[north, east]], "corridor_km": km}


def tags(**values):
    return "".join(f"<{name}>{one}</{name}>" for name, one in values.items() if one is not None)


def period(start, end):
    last = (
        '<gml:endPosition indeterminatePosition="unknown"/>'
        if end is None
        else f"<gml:endPosition>{stamp(end)}</gml:endPosition>"
    )
    first = f"<gml:beginPosition>{stamp(start)}</gml:beginPosition>"
    return f"<gml:TimePeriod>{first}{last}</gml:TimePeriod>"


def instant(hours):
    return f"<gml:TimeInstant><gml:timePosition>{stamp(hours)}</gml:timePosition></gml:TimeInstant>"


def surface(ring, system=WGS84):
    patch = f"<gml:PolygonPatch><gml:exterior>{ring}</gml:exterior></gml:PolygonPatch>"
    return tags(
        horizontalProjection=f"<Surface {system}><gml:patches>{patch}</gml:patches></Surface>"
    )


def box(south=45, north=48, west=-30, east=10, system=WGS84):
    corners = [(south, west), (north, west), (north, east), (south, east), (south, west)]
    text = " ".join(f"{b} {a}" if "CRS84" in system else f"{a} {b}" for a, b in corners)
    return surface(f"<gml:LinearRing><gml:posList>{text}</gml:posList></gml:LinearRing>", system)


def curve(*segments, system=""):
    return f"<Curve {system}><gml:segments>{''.join(segments)}</gml:segments></Curve>"


def ring(*segments, more=""):
    return surface(
        f"<gml:Ring><gml:curveMember>{curve(*segments)}</gml:curveMember>{more}</gml:Ring>"
    )


def segment(text, kind="GeodesicString"):
    return f"<gml:{kind}><gml:posList>{text}</gml:posList></gml:{kind}>"


def limit(name, value, unit="FL", reference="STD"):
    return f'<{name} uom="{unit}">{value}</{name}>' + tags(**{f"{name}Reference": reference})


def levels(lower=100, upper=200):
    return limit("upperLimit", upper) + limit("lowerLimit", lower)


def analysis(volume, motion=STILL, name="analysis", kind="SIGMETEvolvingCondition"):
    condition = tags(**{kind: tags(geometry=tags(AirspaceVolume=volume)) + motion})
    return tags(**{name: tags(**{f"{kind}Collection": tags(member=condition)})})


def sigmet(volume=None, motion=STILL, more="", kind="SIGMET", status="NORMAL", hours=(0, 4)):
    region = tags(Airspace=tags(timeSlice=tags(AirspaceTimeSlice=tags(designator="XXXX"))))
    head = tags(issueTime=instant(hours[0]), issuingAirTrafficServicesRegion=region)
    head += tags(sequenceNumber=1, validPeriod=period(*hours))
    body = analysis(levels() + box() if volume is None else volume, motion)
    return f'<{kind} {IWXXM} reportStatus="{status}">{head}{body}{more}</{kind}>'


def taf(status="NORMAL", hours=(2, 26), issued=0, code="XAAA"):
    point = f"<ElevatedPoint {WGS84}><gml:pos>46 7</gml:pos></ElevatedPoint>"
    place = tags(AirportHeliportTimeSlice=tags(locationIndicatorICAO=code, ARP=point))
    aerodrome = tags(AirportHeliport=tags(timeSlice=place))
    body = tags(issueTime=instant(issued), aerodrome=aerodrome, validPeriod=period(*hours))
    return f'<TAF {IWXXM} reportStatus="{status}">{body}</TAF>'


def bulletin(*reports):
    members = "".join(tags(meteorologicalInformation=one) for one in reports)
    return f"<MeteorologicalBulletin>{members}</MeteorologicalBulletin>"


def feature(kind, body, time, meaning="BASELINE", sequence=1, correction=0, id="f1"):
    head = f"<gml:validTime>{time}</gml:validTime>"
    head += tags(interpretation=meaning, sequenceNumber=sequence, correctionNumber=correction)
    held = tags(timeSlice=tags(**{f"{kind}TimeSlice": head + body}))
    return tags(hasMember=tags(**{kind: f"<gml:identifier>{id}</gml:identifier>{held}"}))


def message(*features):
    return f"<AIXMBasicMessage {AIXM}>{''.join(features)}</AIXMBasicMessage>"


def airspace(volume, **options):
    component = tags(AirspaceGeometryComponent=tags(theAirspaceVolume=tags(AirspaceVolume=volume)))
    return message(feature("Airspace", tags(geometryComponent=component), period(0, 9), **options))


def sheet(day="ANY", start="08:00", end="10:00", **more):
    given = {"timeReference": "UTC", "day": day, "startTime": start, "endTime": end}
    given |= {"daylightSavingAdjust": "NO", "excluded": "NO"} | more
    return tags(timeInterval=tags(Timesheet=tags(**given)))


def notam(sheets="", hours=(0, 72), number=1, refers=None, more="", **items):
    """Closes a runway at 46 N, 7 E. `refers` is the number of the NOTAM that it replaces."""
    given = {"series": "A", "number": number, "year": 2030, "issued": stamp(hours[0] - 1)}
    given |= {"type": "N", "location": "XAAA", "coordinates": "4600N00700E", "radius": "005"}
    given |= {"minimumFL": "000", "maximumFL": "050", "estimatedEnd": "NO"}
    if refers:
        given |= {
            "type": "R",
            "referredSeries": "A",
            "referredNumber": refers,
            "referredYear": 2030,
        }
    body = tags(scenario="RWY.CLS", notification=tags(NOTAM=tags(**given | items)))
    state = tags(ManoeuvringAreaAvailability=sheets + tags(operationalStatus="CLOSED"))
    link = tags(extension=tags(Extension=f'<theEvent xlink:href="urn:uuid:e{number}"/>'))
    change = tags(availability=state) + more + link
    return message(
        feature("Event", body, period(*hours), id=f"e{number}"),
        feature("RunwayDirection", change, period(*hours), "TEMPDELTA", sequence=number),
    )
