-- An aircraft without a position can squawk too. Its alert names it only by the key.
CREATE VIEW emergency WITH (confirm = 2, ttl = 20) AS
SELECT address || '-' || squawk AS key, aircraft, callsign, squawk,
       CASE squawk WHEN '7500' THEN 'unlawful interference' WHEN '7600' THEN 'radio failure'
            ELSE 'emergency' END AS meaning
FROM (SELECT aircraft AS address, aircraft, callsign, squawk FROM tracks
      UNION ALL
      SELECT address, NULL, callsign, squawk FROM missing_tracks WHERE now - heard_time <= 30)
WHERE squawk IN ('7500', '7600', '7700');

-- When the monitor starts, all tracks are new to it, so those of its first 30 s are left out.
CREATE VIEW new_track WITH (confirm = 2) AS
SELECT aircraft, callsign, altitude_ft
FROM tracks t, clock
WHERE t.now - first_time < 30 AND running_s - (t.now - first_time) > 30
  AND airborne AND origin_time = first_time AND gained_ft IS NULL;

-- Coverage often ends on a final approach. Its key names the aircraft, which has no track any more.
CREATE VIEW lost_track AS
SELECT address AS key, callsign, time AS last_time, latitude, longitude, altitude_ft
FROM missing_tracks
WHERE airborne AND now - time <= 120
  AND address NOT IN (SELECT address FROM approach_outcomes
                      WHERE has_landed AND start > time - 600);

-- A sample of each turn of the last eight minutes, every 20 s.
CREATE VIEW recent_turns WITH (alerts = false, ttl = 480) AS
SELECT aircraft || '-' || floor(now / 20) AS key, aircraft, turned_deg, latitude, longitude,
       altitude_ft
FROM tracks
WHERE airborne AND abs(turn_deg_s) > 1 AND groundspeed_kt > 90;

-- It has turned full circle, and is back where it was. A circuit with an approach does not count.
CREATE VIEW holding WITH (confirm = 3, ttl = 90) AS
SELECT aircraft, round(t.altitude_ft, -2) AS altitude_ft
FROM recent_turns r JOIN tracks t USING (aircraft)
WHERE airborne AND r.start > origin_time AND now - r.start > 100
  AND abs(t.turned_deg - r.turned_deg) > 330 AND t.altitude_ft < r.altitude_ft + 1000
  AND distance_km(t.latitude, t.longitude, r.latitude, r.longitude) < 4
  AND aircraft NOT IN (SELECT address FROM approach_outcomes WHERE start > now - 600)
GROUP BY ALL;
