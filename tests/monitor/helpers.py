"""Made-up flights, and running the monitor on them."""

import csv
import json
import math
from collections import defaultdict
from contextlib import closing
from operator import attrgetter

from click.testing import CliRunner

from odsbus.daemons._tracks.report import TrackReport
from odsbus.daemons.monitor.airspace.tables import AirspaceFiles
from odsbus.daemons.monitor.command import monitor
from odsbus.daemons.monitor.scheduler import CycleScheduler
from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
from tests import needs

T0 = 1_700_000_000
KM_PER_DEGREE = 6371 * math.pi / 180
AIRPORTS = """id,ident,type,name,latitude_deg,longitude_deg,elevation_ft,iata_code
1,AAAA,large_airport,Alpha,50,8.02,300,AAA
2,BBBB,medium_airport,Beta,50.012,7.95,320,BBB
3,CCCC,large_airport,Gamma,52,13,100,CCC
"""
# Alpha's runs east from 8 E. Beta lies right beside its final approach, and runs north.
RUNWAYS = """airport_ref,airport_ident,closed,le_ident,le_latitude_deg,le_longitude_deg,\
he_ident,he_latitude_deg,he_longitude_deg
1,AAAA,0,09,50,8,27,50,8.04
2,BBBB,0,36,50.003,7.95,18,50.021,7.95
"""


def onward(latitude, longitude, track, km):
    """The place and the track after so far on a great circle."""
    north, course, angle = math.radians(latitude), math.radians(track), km / 6371
    sine = math.sin(north) * math.cos(angle) + math.cos(north) * math.sin(angle) * math.cos(course)
    across = math.sin(course) * math.cos(north)
    east = math.atan2(across * math.sin(angle), math.cos(angle) - math.sin(north) * sine)
    ahead = math.cos(angle) * math.cos(north) * math.cos(course) - math.sin(north) * math.sin(angle)
    return (
        math.degrees(math.asin(sine)),
        (longitude + math.degrees(east) + 180) % 360 - 180,
        math.degrees(math.atan2(across, ahead)) % 360,
    )


def flight(name, latitude, longitude, feet, track, knots, *legs, start=T0, every=4, turn=0):
    """A leg is its seconds and its vertical rate, and perhaps a speed."""
    reports, time = [], start
    for seconds, rate, *speed in legs:
        knots = speed[0] if speed else knots
        for _ in range(int(seconds / every)):
            motion = feet, knots, track, rate, knots < 40
            reports.append(
                TrackReport(name, time, f"X{name.upper()}", latitude, longitude, *motion)
            )
            latitude, longitude, track = onward(
                latitude, longitude, track, knots * 1.852 * every / 3600
            )
            time, feet, track = time + every, feet + rate * every / 60, (track + turn * every) % 360
    return reports


def through(name, latitude, longitude, feet, track, knots, before_s, after_s, **options):
    """Level, and over that place after `before_s`."""
    north, east, back = onward(latitude, longitude, track + 180, knots * 1.852 * before_s / 3600)
    return flight(
        name, north, east, feet, (back + 180) % 360, knots, (before_s + after_s, 0), **options
    )


def arrival(name, *legs, latitude=50, longitude=8, track=90, **options):
    """From 15 km before that threshold, which takes 208 s on the glide path."""
    north, east, back = onward(latitude, longitude, track + 180, 15)
    legs = legs or ((208, -743), (12, 0, 100), (40, 0, 20))
    return flight(name, north, east, 2880, (back + 180) % 360, 140, *legs, **options)


def in_order(*flights):
    return sorted((report for one in flights for report in one), key=attrgetter("time"))


def tracks_file(folder, *flights):
    path = folder / "tracks.csv"
    with path.open("w", newline="") as file:
        header = "icao24 timestamp callsign latitude longitude altitude groundspeed track"
        header += " vertical_rate onground squawk geoaltitude"
        csv.writer(file).writerows([header.split(), *in_order(*flights)])
    return path


def saved(folder, name, content):
    path = folder / name
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def airport_options(folder):
    return (
        "--airports",
        saved(folder, "airports.csv", AIRPORTS),
        "--runways",
        saved(folder, "runways.csv", RUNWAYS),
    )


def square(name, west, south, east, north, **properties):
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "properties": {"name": name, **properties}, "geometry": geometry}


def invoke(*words):
    return CliRunner().invoke(monitor, [str(word) for word in words], catch_exceptions=False)


def by_rule(result):
    found = defaultdict(list)
    for line in result.stdout.splitlines():
        alert = json.loads(line)
        found[alert.pop("rule")].append(alert)
    return found


def alerts_of(path, *words):
    result = invoke(path, "--json", *words)
    assert result.exit_code == 0, result.stderr
    return by_rule(result)


def own_alerts(folder, rules, *flights, name="mine", words=()):
    path, rules = tracks_file(folder, *flights), saved(folder, "rules.sql", rules)
    return alerts_of(path, "--rules", rules, "--only", name, *words)[name]


def periods(alerts):
    return [(*alert["aircraft"], alert["start"] - T0, alert["end"] - T0) for alert in alerts]


def opened(folder, rules, **settings):
    return closing(Monitor(MonitorSettings(rules=(saved(folder, "rules.sql", rules),), **settings)))


def airport_files():
    return AirspaceFiles(
        *(needs.data_file(f"airports/{one}.csv") for one in ("airports", "runways"))
    )


def raised_on(reports, rules, files, own_rules=()):
    """The alerts by rule, each with the cycle in which it was `raised`, which follows `start`."""
    raised = {}
    with closing(Monitor(MonitorSettings(files, own_rules, only=rules))) as opened:
        assert not opened.faults()
        for rule in opened.engine.rules.values():

            def step(cycle, *rest, rule=rule, original=rule.step):
                alerts = original(cycle, *rest)
                for change in rule.changes(alerts):
                    raised.setdefault(change.alert, (change, cycle.now))
                return alerts

            rule.step = step
        scheduler = CycleScheduler(opened.engine, 4, lambda result: None)
        for report in reports:
            scheduler.take(report)
        scheduler.end_cycle()
        scheduler.flush()
    found = defaultdict(list)
    for alert, (change, now) in raised.items():
        times = {"start": alert.start, "end": alert.end, "raised": now}
        values = change.attributes(alert.peak)
        found[change.view.name].append({"aircraft": list(alert.aircraft)} | times | values)
    return found
