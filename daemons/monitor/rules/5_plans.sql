CREATE VIEW planned WITH (alerts = false) AS
SELECT aircraft, plan, destination, arrival_time, now, airborne, groundspeed_kt, x, y, z
FROM plans p JOIN tracks t ON upper(t.callsign) = p.callsign
WHERE now >= applies_from AND now < applies_until AND NOT cancelled;

-- How far each flight is from the nearest leg of its route, and from the route's two ends.
CREATE VIEW progress WITH (alerts = false) AS
WITH placed AS (
    SELECT plan, aircraft, length_km, flown_km, route_km,
           6371 * atan2(x * along_x + y * along_y + z * along_z,
                        x * start_x + y * start_y + z * start_z) AS along_km,
           x * across_x + y * across_y + z * across_z AS across_km
    FROM planned JOIN legs USING (plan)
    WHERE airborne
), nearest AS (
    SELECT *, least(greatest(along_km, 0), length_km) AS on_leg_km FROM placed
), measured AS (
    SELECT *, sqrt(across_km ** 2 + (along_km - on_leg_km) ** 2) AS off_km
    FROM nearest
)
SELECT aircraft, max(route_km) AS route_km, min(off_km) AS off_km,
       arg_min(flown_km + on_leg_km, off_km) AS flown_km
FROM measured
GROUP BY aircraft;

-- Near its two airports, a flight goes where controllers send it.
CREATE VIEW deviation WITH (confirm = 3, ttl = 30, peak = 'max(off_km)') AS
SELECT aircraft, round(off_km) AS off_km
FROM progress
WHERE off_km > 10 AND least(flown_km, route_km - flown_km) + off_km > 60;

-- By the rest of its route at its present speed, or at 400 kt if it is slow and still far away.
CREATE VIEW delay WITH (confirm = 3, ttl = 120, peak = 'max(minutes)') AS
SELECT aircraft, destination, round(late_s / 60) AS minutes
FROM (
    SELECT aircraft, destination, coalesce(route_km - flown_km + off_km, 0) AS left_km,
           if(flown_km < 100 AND left_km > 200, 400, 60) AS least_kt,
           now - arrival_time
           + 3600 * left_km / 1.852 / greatest(groundspeed_kt, least_kt) AS late_s
    FROM planned LEFT JOIN progress USING (aircraft)
    WHERE airborne
)
WHERE late_s > 900;

CREATE VIEW diversion WITH (confirm = 3, ttl = 20) AS
SELECT aircraft, airport, destination
FROM landing JOIN planned USING (aircraft) JOIN airports USING (airport)
WHERE aircraft NOT IN (SELECT aircraft FROM missed_approaches)
  AND destination <> airport AND destination IS DISTINCT FROM iata;
