-- A view with a ttl is a sliding window: it keeps each key for so long after its last row.

-- An approach has ended in a landing once the aircraft is down, or its track has ended on the way.
CREATE VIEW approach_outcomes WITH (alerts = false, ttl = 3600) AS
SELECT aircraft || '-' || l.start AS key, aircraft AS address, l.airport,
       coalesce(f.seen, l.start) AS final_time,
       aircraft NOT IN (SELECT aircraft FROM missed_approaches)
       AND (NOT coalesce(airborne AND origin_time <= l.start, false)
            OR aircraft IN (SELECT aircraft FROM airfield_tracks)
            OR aircraft IN (SELECT aircraft FROM approaches WHERE is_on_runway)) AS has_landed
FROM landing l LEFT JOIN tracks USING (aircraft) LEFT JOIN recent_finals f USING (aircraft);

CREATE VIEW approaches_on_ground WITH (alerts = false, ttl = 120) AS
SELECT aircraft || '-' || start AS key
FROM landing JOIN tracks USING (aircraft)
WHERE NOT airborne OR origin_time > start;

-- One that is only low, or out of coverage, may still go around. So it counts after a minute. A
-- prediction takes it to land.
CREATE VIEW landed WITH (alerts = false) AS
SELECT key, address AS aircraft, start, airport
FROM approach_outcomes, clock
WHERE has_landed
  AND (is_prediction OR now - final_time > 60 OR key IN (SELECT key FROM approaches_on_ground));

CREATE VIEW landings_per_hour WITH (peak = 'max(count)') AS
SELECT airport AS key, airport, count(*) AS count,
       round((max(start) - min(start)) / nullif(count(*) - 1, 0)) AS mean_interval_s,
       max(running_s) < 3600 AS is_partial
FROM landed, clock
GROUP BY airport;

CREATE VIEW visited WITH (alerts = false, ttl = 3600) AS
SELECT aircraft || '-' || zone AS key, aircraft, zone FROM inside;

CREATE VIEW flights_per_hour WITH (peak = 'max(count)') AS
SELECT zone AS key, zone, count(*) AS count, max(running_s) < 3600 AS is_partial
FROM visited, clock
GROUP BY zone;

-- The aircraft in each cell, in each cycle of the last minute. A few count as none.
CREATE VIEW crowds WITH (alerts = false, ttl = 59.99) AS
SELECT cell || '-' || now AS key, cell, count
FROM (SELECT now, cell(latitude, longitude) AS cell, count(*) AS count 
      FROM tracks WHERE airborne GROUP BY ALL)
WHERE count > 3;

CREATE VIEW dense_area WITH (ttl = 30, peak = 'max(mean_aircraft)') AS
SELECT cell AS key, (cell // 720 + 0.5) / 2 - 90 AS latitude,
       (cell % 720 + 0.5) / 2 - 180 AS longitude,
       round(sum(count) / ceil(60 / cycle_s)) AS mean_aircraft
FROM crowds, clock
GROUP BY cell, cycle_s
HAVING sum(count) / ceil(60 / cycle_s) >= 10;
