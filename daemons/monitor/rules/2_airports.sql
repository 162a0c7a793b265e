-- Where each low aircraft is, as seen from the start of each runway that it flies along. An airport
-- without known runways gets one of 3 km, in the aircraft's own direction.
CREATE VIEW approaches WITH (alerts = false) AS
WITH seen AS (
    SELECT aircraft, airport, runway, groundspeed_kt,
           -- One that has been slow cannot land again before it has climbed.
           least(vertical_rate_fpm, climb_fpm) < -200 AND coalesce(vertical_rate_fpm < 500, true)
           AND coalesce(gained_ft > 200, true) AS descends,
           coalesce(abs(vertical_rate_fpm) < 300, true) AS is_level,
           coalesce(course_deg, track_deg) AS way_deg,
           altitude_ft - coalesce(elevation_ft, 0) AS height_ft,
           coalesce(length_km, 3) AS length_km,
           heading_deg IS NULL AS is_guess,
           abs(turn_deg(coalesce(heading_deg, way_deg), way_deg)) AS off_deg,
           radians(coalesce(heading_deg, way_deg)) AS heading, radians(way_deg) AS track,
           (t.latitude - r.latitude) * 111.2 AS north_km,
           turn_deg(r.longitude, t.longitude) * 111.2 * cos(radians(r.latitude)) AS east_km
    FROM tracks t JOIN runway_cells r ON r.cell = cell(t.latitude, t.longitude)
    WHERE airborne AND altitude_ft < 20000
), placed AS (
    SELECT *,
           -north_km * cos(heading) - east_km * sin(heading) - 1.5 * is_guess::INT AS distance_km,
           abs(east_km * cos(heading) - north_km * sin(heading)) AS aside_km,
           -- By which its own course misses the runway's middle.
           abs(east_km * cos(track) - north_km * sin(track) + length_km / 2 * sin(track - heading))
               AS miss_km
    FROM seen WHERE height_ft < 6000 AND off_deg < 25
), scored AS (
    -- Of several, the one whose centre line, direction and glide path of 3 degrees fit best.
    SELECT aircraft, min({
        misfit: if(is_guess, 1 + aside_km / 2, aside_km / (0.2 + 0.05 * abs(distance_km)))
                + off_deg / 10 + abs(height_ft - 172 * greatest(distance_km, 0)) / 400
                + if(length_km < 1.1 AND groundspeed_kt > 110, 2, 0),
        airport: airport, runway: runway, distance_km: distance_km, height_ft: height_ft,
        descends: descends, is_on_runway: distance_km < 0 AND height_ft < 600 AND is_level
    }) AS best
    FROM placed
    WHERE distance_km BETWEEN -length_km AND 22
      AND (aside_km < 0.1 * abs(distance_km) + if(is_guess, 1.9, 0.4) OR miss_km < 0.7)
    GROUP BY aircraft
)
SELECT aircraft, best.* FROM scored;

-- Pressure altitude can be several hundred feet off, hence the wide margin.
CREATE VIEW final_approaches WITH (alerts = false) AS
SELECT aircraft, airport, runway, round(greatest(distance_km, 0), 1) AS distance_km, now,
       coalesce(course_deg, track_deg) AS way_deg,
       greatest(a.distance_km, 0) * 3600 / 1.852 / greatest(groundspeed_kt, 40) AS threshold_s
FROM approaches a JOIN tracks USING (aircraft)
WHERE a.distance_km BETWEEN -1 AND 9 AND height_ft < 900 + 250 * a.distance_km AND descends;

-- Those that are on an airport's ground, or about to touch it. Not all say so: some are only at its
-- elevation, and some have been slow there and have not climbed since.
CREATE VIEW airfield_tracks WITH (alerts = false) AS
SELECT aircraft
FROM (
    SELECT aircraft, airborne, gained_ft, groundspeed_kt,
           distance_km(t.latitude, t.longitude, r.latitude, r.longitude) AS km,
           altitude_ft - coalesce(elevation_ft, 0) AS height_ft
    FROM tracks t JOIN runway_cells r ON r.cell = cell(t.latitude, t.longitude)
    WHERE coalesce(altitude_ft < 20000, true)
)
GROUP BY aircraft, airborne, gained_ft
HAVING min(km) < 8 AND (NOT airborne OR arg_min(height_ft, km) BETWEEN -1000 AND 100
                        OR (min(km) < 2.5 AND gained_ft < 100
                            AND coalesce(arg_min(height_ft, km) < 600, min(groundspeed_kt) < 40)));

-- Each final approach of the last two minutes, as it was last `seen`.
CREATE VIEW recent_finals WITH (alerts = false, confirm = 3, ttl = 120) AS
SELECT aircraft, airport, runway, distance_km, way_deg, now AS seen FROM final_approaches;

-- Whether an approach ends in a landing is known only afterwards, so it is told in a column.
CREATE VIEW landing WITH (confirm = 3, ttl = 60, peak = 'max(went_around), min(distance_km)') AS
SELECT aircraft, airport, runway, distance_km, false AS went_around FROM final_approaches
UNION ALL
SELECT aircraft, f.airport, f.runway, distance_km, true
FROM recent_finals f JOIN missed_approaches USING (aircraft), clock
WHERE now - seen BETWEEN 1 AND 60;

-- The airport is told from where the aircraft left the ground, or was first seen, so it does not
-- change as it climbs out over a neighbour.
CREATE VIEW takeoff WITH (confirm = 2, ttl = 120) AS
WITH seen AS (
    SELECT aircraft, r.airport, r.runway,
           coalesce(length_km, 3) AS length_km,
           heading_deg IS NULL AS is_guess,
           abs(turn_deg(coalesce(heading_deg, origin_track_deg), origin_track_deg)) AS off_deg,
           radians(coalesce(heading_deg, origin_track_deg)) AS heading,
           (origin_latitude - r.latitude) * 111.2 AS north_km,
           turn_deg(r.longitude, origin_longitude) * 111.2 * cos(radians(r.latitude)) AS east_km
    FROM tracks t LEFT JOIN recent_finals f USING (aircraft)
         JOIN runway_cells r ON r.cell = cell(origin_latitude, origin_longitude)
    WHERE airborne AND now - origin_time < 150 AND vertical_rate_fpm > 300 AND groundspeed_kt > 40
      AND coalesce(origin_altitude_ft - coalesce(elevation_ft, 0) < 2000, true)
      AND coalesce(gained_ft, altitude_ft - origin_altitude_ft, 999) > 150
      AND altitude_ft - coalesce(elevation_ft, 0) < 5000
      -- A tracker that has lost an arrival can run it backwards. None turns round so soon.
      AND coalesce(abs(turn_deg(f.way_deg, origin_track_deg)) < 120, true)
), placed AS (
    SELECT *,
           north_km * cos(heading) + east_km * sin(heading) + 2 * is_guess::INT AS along_km,
           abs(east_km * cos(heading) - north_km * sin(heading)) AS aside_km
    FROM seen WHERE off_deg < 45
), scored AS (
    SELECT aircraft, min({
        misfit: if(is_guess, 1 + aside_km / 2, aside_km / (0.2 + 0.1 * abs(along_km)))
                + off_deg / 15 + greatest(along_km - length_km, 0) / 2,
        airport: airport, runway: runway
    }) AS best
    FROM placed
    WHERE along_km BETWEEN -0.5 AND length_km + 8
      AND aside_km < 0.3 * along_km + if(is_guess, 2.5, 0.5)
    GROUP BY aircraft
)
SELECT aircraft, best.airport, best.runway FROM scored;

-- Landing and taking off again starts a new origin, and that is no go-around.
CREATE VIEW approach_steps WITH (alerts = false) AS
SELECT t.aircraft,
       CASE WHEN NOT airborne OR groundspeed_kt < 40 THEN 'ground'
            WHEN t.vertical_rate_fpm > 500 AND climb_fpm > 300 THEN 'climb'
            WHEN t.vertical_rate_fpm < -200 THEN 'final'
            ELSE 'level' END AS step,
       airport, runway
FROM tracks t JOIN recent_finals USING (aircraft);

CREATE VIEW go_around WITH (pattern = 'final{3,} level* climb{3,}', within = 240, ttl = 30) AS
FROM approach_steps;

-- The same, for the shipped rules to read: a user's own go_around may read landing.
CREATE VIEW missed_approaches
WITH (alerts = false, pattern = 'final{3,} level* climb{3,}', within = 240, ttl = 60) AS
FROM approach_steps;

CREATE VIEW phase WITH (confirm = 3, ttl = 8) AS
SELECT aircraft || '-' || phase AS key, aircraft, phase
FROM (
    SELECT aircraft,
           CASE WHEN NOT airborne THEN 'ground'
                WHEN vertical_rate_fpm <= 300 AND aircraft IN (SELECT aircraft FROM landing)
                 AND aircraft NOT IN (SELECT aircraft FROM missed_approaches) THEN 'approach'
                WHEN vertical_rate_fpm > 300 THEN 'climb'
                WHEN vertical_rate_fpm < -300 THEN 'descent'
                WHEN vertical_rate_fpm IS NOT NULL THEN 'cruise' END AS phase
    FROM tracks
)
WHERE phase IS NOT NULL;

-- It goes by the altitudes themselves, not by the rate that the aircraft reports.
CREATE VIEW altitude_change WITH (confirm = 3, ttl = 20, peak = 'max(abs(climb_fpm))') AS
SELECT aircraft, round(climb_fpm, -2) AS climb_fpm
FROM tracks
WHERE airborne AND abs(climb_fpm) > 6000;
