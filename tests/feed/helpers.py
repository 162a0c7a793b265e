"""Small recordings, and a domain and a clock that only take notes."""

import odsbus
from odsbus.daemons._tracks.report import TrackReport

OPENSKY = """\
time,icao24,lat,lon,velocity,heading,vertrate,callsign,onground,baroaltitude
1700000010,3c6444,50.25,8.5,92.6,249.5,-5.08,DLH1    ,False,1524.0
1700000000,040133,-8.75,38.125,,,,,True,
1700000010,3946e4,47.5,-2.5,185.2,10.25,0,AFR2,False,10668.0
"""
OPENSKY_REPORTS = [
    TrackReport("040133", 1700000000, None, -8.75, 38.125, None, None, None, None, True),
    TrackReport("3c6444", 1700000010, "DLH1", 50.25, 8.5, 5000.0, 180.0, 249.5, -1000.0, False),
    TrackReport("3946e4", 1700000010, "AFR2", 47.5, -2.5, 35000.0, 360.0, 10.25, 0.0, False),
]
SBS_FIELDS = {
    "callsign": 10,
    "altitude": 11,
    "speed": 12,
    "track": 13,
    "lat": 14,
    "lon": 15,
    "rate": 16,
    "squawk": 17,
    "ground": 21,
}


def sbs_line(address="4B1900", clock="12:00:00.000", date="2024/03/05", **fields):
    stamp = [date, clock] if clock else ["", ""]
    cells = ["MSG", "3", "1", "1", address, "1", *stamp, *stamp, *[""] * 12]
    for name, value in fields.items():
        cells[SBS_FIELDS[name]] = str(value)
    return ",".join(cells) + "\n"


def report(address, time):
    return TrackReport(address, time, "TEST1", 47.0, 8.0, 1000.0, None, None, None, None)


class Clock:
    def __init__(self):
        self.now = 0.0
        self.sleeps = 0

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.sleeps += 1
        self.now += max(seconds, 1e-9)


class NotingDomain:
    """`events` holds (when, kind, address), and `attributes` what each write carried."""

    def __init__(self, clock=None, write_s=0.0):
        self.clock = clock or Clock()
        self.write_s = write_s
        self.events = []
        self.attributes = []
        self.taken = set()

    def create(self, tag, attributes):
        self.taken.discard(tag)
        self.note("created", tag, attributes)
        return NotingTrack(self, tag)

    def note(self, kind, tag, attributes=None):
        if tag in self.taken:
            raise odsbus.NotOwner(tag)
        self.events.append((round(self.clock(), 6), kind, tag.removeprefix("TRACK.")))
        if attributes is not None:
            self.attributes.append(attributes)
        self.clock.now += self.write_s

    def kinds(self):
        return [event[1:] for event in self.events]


class NotingTrack:
    def __init__(self, domain, tag):
        self.domain, self.tag = domain, tag

    def update(self, attributes, stale=False):
        self.domain.note("changed stale" if stale else "changed", self.tag, attributes)

    def mark_stale(self, reason):
        self.domain.note("stale", self.tag)

    def delete(self):
        self.domain.note("deleted", self.tag)
