CREATE MACRO look_ahead_s() AS 120;
CREATE MACRO separation_km() AS 5.4;
CREATE MACRO separation_ft() AS 800;
-- The height that a climb or descent needs in order to stop gently, at 0.03 g.
CREATE MACRO levelling_ft(rate_fpm) AS rate_fpm * rate_fpm / 7000;
-- Level flight jitters by some 100 ft a minute. A climb counts once altitudes show it.
CREATE MACRO steady_fpm(reported, measured) AS
    if(abs(reported) > 250 AND coalesce(measured / reported > 0.3, abs(reported) > 500),
       reported, 0);

-- Pairs that may come within the separation, or 1,000 ft, during the look-ahead, with the place and
-- speed of the second relative to the first. The box around each aircraft's path is laid on a grid
-- of cubes in space, which knows no pole or date line, and of layers. Only those that share a cube
-- and a layer are compared, in the first one that they share.
CREATE VIEW neighbours WITH (alerts = false) AS
WITH moving AS (
    SELECT aircraft, x, y, z, vx, vy, vz, steady_fpm(vertical_rate_fpm, climb_fpm) / 60 AS vh,
           altitude_ft + vh * age_s AS h,
           look_ahead_s() AS s, separation_km() / 2 AS margin,
           greatest(1000, separation_ft()) / 2 AS margin_ft
    FROM tracks
    WHERE airborne AND altitude_ft IS NOT NULL
), boxes AS (
    SELECT * EXCLUDE (s, margin, margin_ft),
           floor((x + least(vx, 0) * s - margin) / 60)::INT AS x0,
           floor((x + greatest(vx, 0) * s + margin) / 60)::INT AS x1,
           floor((y + least(vy, 0) * s - margin) / 60)::INT AS y0,
           floor((y + greatest(vy, 0) * s + margin) / 60)::INT AS y1,
           floor((z + least(vz, 0) * s - margin) / 60)::INT AS z0,
           floor((z + greatest(vz, 0) * s + margin) / 60)::INT AS z1,
           floor((h + least(vh, 0) * s - margin_ft) / 3000 + 0.1)::INT AS h0,
           floor((h + greatest(vh, 0) * s + margin_ft) / 3000 + 0.1)::INT AS h1
    FROM moving
), cubes AS MATERIALIZED (
    SELECT aircraft, x, y, z, h, vx, vy, vz, vh,
           x0 + n % nx AS cx, y0 + n // nx % ny AS cy,
           z0 + n // (nx * ny) % nz AS cz, h0 + n // (nx * ny * nz) AS ch,
           (cx > x0)::INT + 2 * (cy > y0)::INT + 4 * (cz > z0)::INT + 8 * (ch > h0)::INT AS later
    FROM (SELECT *, x1 - x0 + 1 AS nx, y1 - y0 + 1 AS ny, z1 - z0 + 1 AS nz,
                 unnest(range((x1 - x0 + 1) * (y1 - y0 + 1) * (z1 - z0 + 1) * (h1 - h0 + 1))) AS n
          FROM boxes)
)
SELECT a.aircraft AS one, b.aircraft AS other,
       b.x - a.x AS x, b.y - a.y AS y, b.z - a.z AS z, b.h - a.h AS up_ft,
       b.vx - a.vx AS vx, b.vy - a.vy AS vy, b.vz - a.vz AS vz, b.vh - a.vh AS up_ft_s
FROM cubes a JOIN cubes b USING (cx, cy, cz, ch)
WHERE a.aircraft < b.aircraft AND a.later & b.later = 0;

-- The neighbours that are meant to keep apart, and by how much. Those in trail on an approach, or
-- on parallel runways, are meant to be closer. One on a final approach will not level off, and
-- flies only as far as the runway.
CREATE VIEW separated_pairs WITH (alerts = false) AS
WITH near_runway AS MATERIALIZED (
    SELECT aircraft, bool_or(is_down) AS is_down, min(flies_s) AS flies_s
    FROM (SELECT aircraft, is_on_runway AS is_down, NULL AS flies_s FROM approaches
          UNION ALL SELECT aircraft, false, threshold_s + 10 FROM final_approaches
          UNION ALL SELECT aircraft, false, NULL FROM takeoff
          UNION ALL SELECT aircraft, true, NULL FROM airfield_tracks
          -- It has landed and slowed down. A tracker may go on to make up a path for it.
          UNION ALL SELECT address, true, NULL
          FROM approach_outcomes JOIN tracks t ON t.aircraft = address
          WHERE has_landed AND gained_ft < 400 AND now - start < 900)
    GROUP BY aircraft
), flying AS MATERIALIZED (
    SELECT aircraft, altitude_ft, flies_s, is_down IS NOT NULL AS is_lined_up,
           steady_fpm(vertical_rate_fpm, climb_fpm) AS fpm,
           if(flies_s IS NULL, levelling_ft(fpm), 1e9) AS levelling_ft
    FROM tracks LEFT JOIN near_runway USING (aircraft)
    WHERE is_down IS NOT true
)
SELECT n.*, if(a.is_lined_up AND b.is_lined_up, 1, separation_km()) AS limit_km,
       least(look_ahead_s(), a.flies_s, b.flies_s) AS horizon_s,
       sqrt(x * x + y * y + z * z) AS now_km,
       b.altitude_ft - a.altitude_ft AS reported_up_ft,
       -- Each reported at its own time, so the two ways to compare their altitudes must agree.
       greatest(abs(up_ft), abs(reported_up_ft)) < separation_ft() AS is_same_level,
       is_same_level AND now_km < limit_km AS is_too_close,
       -- How far apart in height they stay, if each that moves towards the other levels off now.
       abs(reported_up_ft) - if(a.fpm * reported_up_ft > 0, a.levelling_ft, 0)
                           - if(b.fpm * reported_up_ft < 0, b.levelling_ft, 0) AS levelled_ft
FROM neighbours n JOIN flying a ON a.aircraft = one JOIN flying b ON b.aircraft = other;

-- Measured: the closest that they have been since the last cycle.
CREATE VIEW separation_loss WITH (confirm = 2, ttl = 12, peak = 'min(distance_km)') AS
SELECT [one, other] AS aircraft, round(km, 2) AS distance_km, round(abs(up_ft), -1) AS vertical_ft
FROM (
    SELECT *, least(0, greatest(-cycle_s,
               -(x * vx + y * vy + z * vz) / (vx * vx + vy * vy + vz * vz + 1e-12))) AS s,
           sqrt((x + vx * s) ** 2 + (y + vy * s) ** 2 + (z + vz * s) ** 2) AS km
    FROM separated_pairs, clock
    WHERE is_same_level
)
WHERE km < limit_km;

-- Predicted: the closest approach, within the time in which they are too close in height. Nearly
-- every climb towards another aircraft stops 1,000 ft short, so one that still can is left out.
CREATE VIEW encounter WITH (confirm = 2, ttl = 12, peak = 'min(predicted), min(measured_km)') AS
WITH heights AS (
    SELECT *,
           CASE WHEN up_ft_s = 0 THEN 0
                ELSE greatest(0, -up_ft / up_ft_s - separation_ft() / abs(up_ft_s)) END AS first_s,
           CASE WHEN up_ft_s = 0 THEN if(abs(up_ft) < separation_ft(), horizon_s, -1)
                ELSE least(horizon_s, -up_ft / up_ft_s + separation_ft() / abs(up_ft_s))
           END AS last_s
    FROM separated_pairs
    WHERE levelled_ft < separation_ft()
), closest AS (
    SELECT *, least(last_s, greatest(first_s,
               -(x * vx + y * vy + z * vz) / (vx * vx + vy * vy + vz * vz + 1e-12))) AS s
    FROM heights WHERE first_s <= last_s
), apart AS (
    SELECT *, sqrt((x + vx * s) ** 2 + (y + vy * s) ** 2 + (z + vz * s) ** 2) AS km FROM closest
)
SELECT [one, other] AS aircraft, NOT is_too_close AS predicted,
       round(now_km, 1) AS measured_km, round(abs(up_ft), -1) AS measured_ft,
       round(km, 1) AS distance_km, round(abs(up_ft + up_ft_s * s), -1) AS vertical_ft,
       round(s) AS in_s
FROM apart
WHERE km < limit_km;

CREATE VIEW critical_landing WITH (peak = 'min(predicted), min(measured_km)') AS
SELECT e.aircraft, l.aircraft AS landing, airport, is_too_close IS NOT true AS predicted,
       round(now_km, 1) AS measured_km, e.distance_km
FROM (SELECT aircraft, distance_km, unnest(aircraft) AS either FROM encounter) e
     JOIN landing l ON l.aircraft = either
     LEFT JOIN separated_pairs ON one = e.aircraft[1] AND other = e.aircraft[2]
WHERE l.aircraft NOT IN (SELECT aircraft FROM missed_approaches);

CREATE VIEW formation WITH (groups = clique, size = 2, lasting = 600, ttl = 20) AS
SELECT [one, other] AS aircraft
FROM neighbours
WHERE abs(up_ft) < 300 / 0.3048 AND x * x + y * y + z * z < separation_km() ** 2;
