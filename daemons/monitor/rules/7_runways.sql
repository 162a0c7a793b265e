-- Where each aircraft near a runway is, from its first end, and how fast it moves along it. One
-- without any altitude may be low, if it is slow enough to land.
CREATE VIEW runway_positions WITH (alerts = false) AS
WITH seen AS (
    SELECT aircraft, airport, runway, length_km, width_km, vertical_rate_fpm,
           aircraft IN (SELECT aircraft FROM airfield_tracks) AS is_down,
           coalesce(altitude_ft, gnss_altitude_ft) - coalesce(elevation_ft, 0) AS height_ft,
           radians(heading_deg) AS heading,
           coalesce(groundspeed_kt * cos(radians(track_deg - heading_deg)), 0) AS along_kt,
           abs(sin(radians(track_deg - heading_deg))) < 0.35 AS is_aligned,
           (t.latitude - r.latitude) * 111.2 AS north_km,
           turn_deg(r.longitude, t.longitude) * 111.2 * cos(radians(r.latitude)) AS east_km
    FROM tracks t JOIN runway_strips r ON r.cell = cell(t.latitude, t.longitude)
    WHERE is_down OR coalesce(height_ft < 1200, groundspeed_kt < 200)
)
SELECT * EXCLUDE (heading, north_km, east_km),
       north_km * cos(heading) + east_km * sin(heading) AS along_km,
       abs(east_km * cos(heading) - north_km * sin(heading)) AS aside_km,
       -- The margin is for wings and for errors. Holding points are further out.
       is_down AND aside_km < width_km / 2 + 0.02
       AND along_km BETWEEN -0.05 AND length_km + 0.05 AS is_on_runway
FROM seen
WHERE aside_km < 0.3;

CREATE VIEW runway_occupied WITH (confirm = 2, ttl = 4) AS
SELECT aircraft || '-' || airport || '-' || runway AS key, aircraft, airport, runway
FROM runway_positions
WHERE is_on_runway;

-- One lands or rolls towards another that is on the runway, and is not rolling away. At a busy
-- airport the arrival before is often still turning off at the far end, so there it counts later.
CREATE VIEW runway_incursion WITH (confirm = 2, ttl = 8, peak = 'min(distance_km)') AS
WITH pairs AS (
    SELECT a.aircraft AS moving, b.aircraft AS occupant, airport, runway, a.length_km,
           sign(a.along_kt) AS way,
           if(way > 0, a.along_km, a.length_km - a.along_km) AS moving_km,
           if(way > 0, b.along_km, a.length_km - b.along_km) AS occupant_km,
           -moving_km / (abs(a.along_kt) * 1.852 / 3600) AS threshold_s
    FROM runway_positions a JOIN runway_positions b USING (airport, runway)
    WHERE b.is_on_runway AND a.aircraft <> b.aircraft AND a.is_aligned AND abs(a.along_kt) > 50
      AND b.along_kt * sign(a.along_kt) < 40
      AND (a.is_on_runway
           OR (a.aside_km < 0.15 + 0.05 * -moving_km AND moving_km < 0.5
               AND coalesce(a.vertical_rate_fpm < 300, true)
               AND (coalesce(a.height_ft > 100, true) OR moving_km < 0)))
)
SELECT [moving, occupant] AS aircraft, airport, runway, moving, occupant,
       round(occupant_km - moving_km, 1) AS distance_km
FROM pairs
WHERE occupant_km > moving_km AND threshold_s < if(occupant_km < length_km / 2, 30, 10);
