"""Estimates one aircraft's state from its noisy reports."""

from __future__ import annotations

import struct
from collections.abc import Collection

import cython
from cython.cimports.libc.math import INFINITY, M_PI, NAN, atan2, cos, hypot, isnan, sin

from odsbus.daemons._tracks.report import TrackReport
from odsbus.daemons.monitor import sphere

STALE_S = 30
_MAX_SPEED_KT = cython.declare(cython.double, 1500)
_FLYING_KT = cython.declare(cython.double, 40)
_MAX_ROLLING_KT = cython.declare(cython.double, 200)
_LIFT_FT = cython.declare(cython.double, 200)
_MAX_LIFT_FT = cython.declare(cython.double, 1000)  # A greater jump is noise.
_MAX_RATE_FPM = cython.declare(cython.double, 20_000)
_ALTITUDE_NOISE_FT = cython.declare(cython.double, 800)
_POSITION_NOISE_KM = cython.declare(cython.double, 3)
_MAX_SPIKE_S = cython.declare(cython.double, 8)  # A jump that lasts so long was no spike.
_SPEED_S = cython.declare(cython.double, 4)
_FROZEN_S = cython.declare(cython.double, 10)
_TREND_S = cython.declare(cython.double, 10)
_COURSE_S = cython.declare(cython.double, 20)
_KM_S_PER_KT = cython.declare(cython.double, sphere.KM_S_PER_KT)
_RADIUS_KM = cython.declare(cython.double, sphere.RADIUS_KM)

# The packed state has a double for each of these. Unknown values are NaN.
FIELDS = (
    "time",
    "latitude",
    "longitude",
    "altitude_ft",
    "groundspeed_kt",
    "track_deg",
    "vertical_rate_fpm",
    "on_ground",
    "airborne",
    "climb_fpm",
    "course_deg",
    "turn_deg_s",
    "acceleration_kt_s",
    "origin_time",
    "origin_latitude",
    "origin_longitude",
    "origin_altitude_ft",
    "origin_track_deg",
    "gained_ft",
    "turned_deg",
    "first_time",
    "gnss_altitude_ft",
    "squawk",  # Its four digits, read as a decimal number.
)
_STATE = struct.Struct(f"{len(FIELDS)}d")
_pack = _STATE.pack
_MOTION = ("altitude_ft", "groundspeed_kt", "track_deg", "vertical_rate_fpm")
_REMOVABLE = (*_MOTION, "gnss_altitude_ft", "squawk")


@cython.final
@cython.cclass
class Trend:
    """The rate of change over the last 10 to 20 s, which is long enough to even out noise."""

    old: cython.double
    old_at: cython.double
    middle: cython.double
    middle_at: cython.double

    def __init__(self) -> None:
        self.old = self.middle = NAN
        self.old_at = self.middle_at = -INFINITY

    @cython.cfunc
    def rate(self, time: cython.double, value: cython.double) -> cython.double:
        if isnan(value):
            return NAN
        if time - self.middle_at >= _TREND_S:
            self.old, self.old_at = self.middle, self.middle_at
            self.middle, self.middle_at = value, time
        return (value - self.old) / (time - self.old_at)


@cython.final
@cython.cclass
class Fix:
    """A position at a time. `measure_from` sets `east_km` and `north_km` from an earlier fix."""

    time: cython.double
    latitude: cython.double
    longitude: cython.double
    east_km: cython.double
    north_km: cython.double

    @cython.cfunc
    def measure_from(self, earlier: Fix) -> cython.double:
        """Returns the distance."""
        before: cython.double = earlier.latitude * M_PI / 180
        after: cython.double = self.latitude * M_PI / 180
        turn: cython.double = (self.longitude - earlier.longitude) * M_PI / 180
        self.east_km = _RADIUS_KM * cos(before) * sin(turn)
        self.north_km = _RADIUS_KM * (
            sin(after) * cos(before) * cos(turn) - cos(after) * sin(before)
        )
        return hypot(self.east_km, self.north_km)

    @cython.cfunc
    def direction(self) -> cython.double:
        return atan2(self.east_km, self.north_km) * 180 / M_PI % 360


@cython.cfunc
def _fix(time: cython.double, latitude: cython.double, longitude: cython.double) -> Fix:
    made: Fix = Fix.__new__(Fix)
    made.time, made.latitude, made.longitude = time, latitude, longitude
    return made


@cython.final
@cython.cclass
class Aircraft:
    """Filters spikes out of one aircraft's reports, and derives its trends and origin."""

    callsign = cython.declare(object, visibility="readonly")
    squawk = cython.declare(object, visibility="readonly")
    state = cython.declare(bytes, visibility="readonly")  # As FIELDS.
    heard = cython.declare(cython.double, visibility="readonly")
    # The time of its last accepted position.
    time = cython.declare(cython.double, visibility="readonly")
    # It is in flight, at an unknown altitude.
    lacks_altitude = cython.declare(cython.bint, visibility="readonly")
    _place: Fix
    _speed_fix: Fix  # Speed and track are measured from this fix.
    _course_fix: Fix  # The course is measured from this older fix.
    _next_course_fix: Fix
    _origin: Fix
    _origin_altitude: cython.double
    _origin_track: cython.double
    _outliers_since: cython.double
    _measured_speed: cython.double
    _measured_track: cython.double
    _course: cython.double
    _course_speed: cython.double
    _reported_speed: cython.double
    _reported_track: cython.double
    _reported_since: cython.double
    _is_frozen: cython.bint  # The reported motion never changes, and positions contradict it.
    _first_time: cython.double
    _gnss_altitude: cython.double
    _gnss_at: cython.double
    _altitude: cython.double
    _altitude_at: cython.double
    _spikes_since: cython.double
    _lowest: cython.double  # The lowest altitude since it was last slow, if it ever was.
    _gained: cython.double
    _turned: cython.double  # The track, not wrapped at 360.
    _climb: Trend
    _turn: Trend
    _acceleration: Trend
    _on_ground: cython.bint
    _lift_altitude: cython.double  # The first altitude since it last said that it is on the ground.

    def __init__(self) -> None:
        self.state = b""
        self.heard = self.time = self._altitude_at = -INFINITY
        self._place = self._speed_fix = self._origin = _fix(-INFINITY, NAN, NAN)
        self._course_fix = self._next_course_fix = self._place
        self._outliers_since = self._spikes_since = INFINITY
        self._measured_speed = self._measured_track = self._course = self._turned = NAN
        self._altitude = self._lowest = self._gained = self._gnss_altitude = NAN
        self._course_speed = self._reported_speed = self._reported_track = self._first_time = NAN
        self._lift_altitude = NAN
        self._climb, self._turn, self._acceleration = Trend(), Trend(), Trend()

    def take(self, report: TrackReport) -> bool:
        """Updates the state. Returns False if the position is absent, repeated or an outlier."""
        moment, callsign, latitude, longitude, altitude, knots, degrees, fpm, flag = report[1:10]
        time: cython.double = moment
        speed: cython.double = NAN if knots is None else knots
        rate: cython.double = NAN if fpm is None else fpm
        before_at: cython.double = self.time
        self.heard, self.callsign = time, callsign or self.callsign
        self.squawk = report.squawk or self.squawk
        if report.gnss_altitude_ft is not None:
            self._gnss_altitude, self._gnss_at = report.gnss_altitude_ft, time
        if speed < 0:  # Its direction is then wrong too.
            degrees = None
        if not 0 <= speed <= _MAX_SPEED_KT:
            speed = NAN
        if not -_MAX_RATE_FPM <= rate <= _MAX_RATE_FPM:
            rate = NAN
        may_stand: cython.bint = flag or (
            self._is_frozen and speed == self._reported_speed and self._course_speed < _FLYING_KT
        )
        if (
            latitude is None
            or longitude is None
            or not self._update_position(_fix(time, latitude, longitude), 0 if may_stand else speed)
        ):
            return False
        if isnan(self._first_time):
            self._first_time = time
        self._update_frozen(time, speed, NAN if degrees is None else degrees)
        if self._is_frozen:  # Speed, track and vertical rate come in one message.
            speed, degrees, rate = NAN, None, NAN
        if isnan(speed):
            speed = self._measured_speed
        track: cython.double = self._measured_track if degrees is None else degrees % 360
        if not isnan(track):
            before: cython.double = track if isnan(self._turned) else self._turned
            self._turned = before + (track - before + 180) % 360 - 180

        # The on-ground flag flickers both ways, and a parked aircraft can report any speed.
        if flag:
            flies: cython.bint = speed > _MAX_ROLLING_KT or abs(rate) > 500
            self._on_ground = not (flies and self._measured_speed >= _FLYING_KT)
            self._lift_altitude = NAN
        elif speed >= _FLYING_KT and not self._measured_speed < _FLYING_KT:
            self._on_ground = False
        elif self._on_ground and altitude is not None:  # A helicopter leaves it without speed.
            if isnan(self._lift_altitude):
                self._lift_altitude = altitude
            self._on_ground = not _LIFT_FT < altitude - self._lift_altitude < _MAX_LIFT_FT
        is_slow: cython.bint = self._on_ground or speed < _FLYING_KT
        if self._on_ground:  # Transponders on the ground send wild altitudes.
            self._altitude, self._climb = NAN, Trend()
        elif altitude is not None:
            self._update_altitude(time, altitude)
        elif time - self._altitude_at > STALE_S:
            self._altitude = NAN
        climb: cython.double = self._climb.rate(self._altitude_at, self._altitude) * 60
        self._update_origin(is_slow, track)
        self.state = _pack(
            self.time,
            self._place.latitude,
            self._place.longitude,
            self._altitude,
            speed,
            track,
            climb if isnan(rate) else rate,
            self._on_ground,
            not self._on_ground and (flag is False or not is_slow),
            climb,
            self._course,
            self._turn.rate(time, self._turned),
            self._acceleration.rate(time, speed),
            self._origin.time,
            self._origin.latitude,
            self._origin.longitude,
            self._origin_altitude,
            self._origin_track,
            self._gained,
            self._turned,
            self._first_time,
            NAN if time - self._gnss_at > STALE_S else self._gnss_altitude,
            NAN if self.squawk is None else int(self.squawk),
        )
        self.lacks_altitude = isnan(self._altitude) and not is_slow
        return bool(self.time > before_at)

    def last(self, *names: str) -> list[float | None]:
        """The fields as of its last position."""
        state = dict(zip(FIELDS, _STATE.unpack(self.state), strict=True)) if self.state else {}
        values = [state.get(name, NAN) for name in names]
        return [None if isnan(value) else value for value in values]

    def remove_attributes(self, names: Collection[str]) -> None:
        """Forgets what was reported for these. Without a position, the aircraft is stale."""
        if "callsign" in names:
            self.callsign = None
        if "squawk" in names:
            self.squawk = None
        if "gnss_altitude_ft" in names:
            self._gnss_altitude = NAN
        if "on_ground" in names:
            self._on_ground = False
        if "latitude" in names or "longitude" in names:
            self.time, self._place = -INFINITY, _fix(-INFINITY, NAN, NAN)
        if "altitude_ft" in names and not isnan(self._altitude):
            self._altitude, self._climb, self.lacks_altitude = NAN, Trend(), True
        if self.state:
            state = dict(zip(FIELDS, _STATE.unpack(self.state), strict=True))
            state |= {name: NAN for name in _REMOVABLE if name in names}
            state["on_ground"] = self._on_ground
            self.state = _pack(*state.values())

    @cython.cfunc
    def _update_position(self, place: Fix, speed: cython.double) -> cython.bint:
        time: cython.double = place.time
        if place.latitude == self._place.latitude and place.longitude == self._place.longitude:
            if speed >= _FLYING_KT:  # A receiver repeats what it last knew.
                return True
        elif (
            place.measure_from(self._place)
            > _POSITION_NOISE_KM + (time - self.time) * _MAX_SPEED_KT * _KM_S_PER_KT
        ):
            self._outliers_since = min(self._outliers_since, time)
            if time - self._outliers_since < _MAX_SPIKE_S:
                return False
            self._speed_fix = self._course_fix = self._next_course_fix = _fix(-INFINITY, NAN, NAN)
        self.time, self._place, self._outliers_since = time, place, INFINITY
        if time - self._speed_fix.time >= _SPEED_S:
            knots: cython.double = (
                place.measure_from(self._speed_fix) / (time - self._speed_fix.time) / _KM_S_PER_KT
            )
            self._measured_speed = _MAX_SPEED_KT if knots > _MAX_SPEED_KT else knots
            self._measured_track, self._speed_fix = place.direction(), place
            if time - self._next_course_fix.time >= _COURSE_S:
                self._course_fix, self._next_course_fix = self._next_course_fix, place
            km: cython.double = place.measure_from(self._course_fix)
            self._course = place.direction() if km > 0 else NAN
            self._course_speed = km / (time - self._course_fix.time) / _KM_S_PER_KT
        return True

    @cython.cfunc
    def _update_frozen(
        self, time: cython.double, speed: cython.double, track: cython.double
    ) -> None:
        """Positions are noisy, so both the recent and the longer measurement must disagree."""
        recent: cython.double = self._measured_speed
        mean: cython.double = self._course_speed
        recent_off: cython.double = abs((self._measured_track - track + 180) % 360 - 180)
        mean_off: cython.double = abs((self._course - track + 180) % 360 - 180)
        if speed != self._reported_speed or abs(track - self._reported_track) > 0:
            self._reported_speed, self._reported_track = speed, track
            self._reported_since, self._is_frozen = time, False
        elif max(abs(recent - speed), abs(mean - speed)) < 0.2 * speed and not mean_off > 10:
            self._is_frozen = False
        elif time - self._reported_since >= _FROZEN_S:
            is_slower: cython.bint = recent < 0.5 * speed and mean < 0.5 * speed
            is_faster: cython.bint = recent > 2 * speed + 60 and mean > 2 * speed + 60
            has_turned: cython.bint = recent_off > 20 and mean_off > 20
            if ((is_slower or has_turned) and speed >= _FLYING_KT) or is_faster:
                self._is_frozen = True

    @cython.cfunc
    def _update_altitude(self, time: cython.double, altitude: cython.double) -> None:
        elapsed: cython.double = min(time, self._spikes_since) - self._altitude_at
        if abs(altitude - self._altitude) > _ALTITUDE_NOISE_FT + elapsed * _MAX_RATE_FPM / 60:
            self._spikes_since = min(self._spikes_since, time)
            if time - self._spikes_since < _MAX_SPIKE_S:
                return
            self._climb = Trend()
        self._altitude, self._altitude_at, self._spikes_since = altitude, time, INFINITY

    @cython.cfunc
    def _update_origin(self, is_slow: cython.bint, track: cython.double) -> None:
        if is_slow or isnan(self._origin.latitude):
            self._origin, self._origin_track = self._place, NAN
            self._origin_altitude = NAN if is_slow else self._altitude
        if is_slow:
            self._gained, self._lowest = 0, NAN
            return
        if isnan(self._origin_track):
            self._origin_track = track
        if isnan(self._lowest) or self._altitude < self._lowest:
            self._lowest = self._altitude
        if self._altitude - self._lowest > self._gained:
            self._gained = self._altitude - self._lowest
