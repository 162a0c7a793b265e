"""Simulated aircraft around Frankfurt, as TRACK. objects. Its argument is their number."""

import math
import sys
import time
from dataclasses import dataclass
from random import Random
from typing import Any

import odsbus
from odsbus.daemons.demo.airport import DOMAIN

_CENTRE = (50.03, 8.56)
_AIRLINES = ("DLH", "AFR", "KLM", "BAW", "SWR", "RYR", "EZY", "SAS", "AUA", "THY", "UAE", "LOT")
_SECTORS, _SWEEP_S = 10, 1.0  # Each aircraft reports once a sweep.
_TURN_DEG_PER_S = 1.5


@dataclass(slots=True)
class _Aircraft:
    """A simulated aircraft, which turns back towards Frankfurt when it is too far away."""

    callsign: str
    east_nm: float
    north_nm: float
    heading_deg: float
    altitude_ft: float
    cleared_ft: float

    def fly(self, seconds: float, radius_nm: float, rng: Random) -> dict[str, Any]:
        if math.hypot(self.east_nm, self.north_nm) > radius_nm:
            homeward = math.degrees(math.atan2(-self.east_nm, -self.north_nm))
            off_deg = (homeward - self.heading_deg + 180) % 360 - 180
            if abs(off_deg) > 40:
                self.heading_deg += math.copysign(_TURN_DEG_PER_S * seconds, off_deg)
        if rng.random() < seconds / 1200:
            self.cleared_ft = _random_altitude_ft(rng)
        climb_fpm = max(-1800.0, min(1800.0, (self.cleared_ft - self.altitude_ft) * 10))
        self.altitude_ft += climb_fpm * seconds / 60
        speed_kt, heading = 220 + self.altitude_ft / 160, math.radians(self.heading_deg)
        self.east_nm += speed_kt * seconds / 3600 * math.sin(heading)
        self.north_nm += speed_kt * seconds / 3600 * math.cos(heading)
        latitude = _CENTRE[0] + self.north_nm / 60
        longitude = _CENTRE[1] + self.east_nm / 60 / math.cos(math.radians(latitude))
        return {
            "time": round(time.time(), 1),
            "callsign": self.callsign,
            "latitude": round(latitude, 5),
            "longitude": round(longitude, 5),
            "altitude_ft": round(self.altitude_ft),
            "groundspeed_kt": round(speed_kt),
            "track_deg": round(self.heading_deg % 360),
            "vertical_rate_fpm": round(climb_fpm),
            "on_ground": False,
        }


def _random_altitude_ft(rng: Random) -> float:
    return 1000 * round(rng.triangular(5, 41, 37))


def main(count: int) -> None:
    rng, radius_nm = Random(0), min(12 * math.sqrt(count), 600)
    fleet = []
    for _ in range(count):
        distance, bearing = radius_nm * rng.random() ** 0.6, rng.uniform(0, math.tau)
        place = distance * math.sin(bearing), distance * math.cos(bearing)
        callsign = f"{rng.choice(_AIRLINES)}{rng.randint(10, 1999)}"
        level = _random_altitude_ft(rng)
        cleared = level if rng.random() < 0.7 else _random_altitude_ft(rng)
        fleet.append(_Aircraft(callsign, *place, rng.uniform(0, 360), level, cleared))
    with odsbus.connect("radar", timeout=None) as bus:
        domain, tracks = bus.domain(DOMAIN), []
        for address, one in enumerate(fleet, 0x3C0000):
            tracks.append((one, domain.create(f"TRACK.{address:06x}", one.fly(0, radius_nm, rng))))
        print("ready", flush=True)
        while True:
            for sector in range(_SECTORS):
                time.sleep(_SWEEP_S / _SECTORS - time.monotonic() % (_SWEEP_S / _SECTORS))
                for one, track in tracks[sector::_SECTORS]:
                    track.update(one.fly(_SWEEP_S, radius_nm, rng))


if __name__ == "__main__":
    main(int(sys.argv[1]))
