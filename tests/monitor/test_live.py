"""The monitor on a real bus, and on a recording of it."""

import json
from contextlib import closing

import pytest

import odsbus
from odsbus.daemons.monitor.live import LiveMonitor
from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
from tests.commands.helpers import run
from tests.monitor.helpers import (
    T0,
    airport_options,
    alerts_of,
    arrival,
    flight,
    saved,
    through,
    tracks_file,
)
from tests.processes import follow_until, read_until, wait_until
from tests.store.helpers import await_rows, iso, recorder, started, stop

HIGH = "CREATE VIEW high AS SELECT aircraft, altitude_ft FROM tracks WHERE altitude_ft > 9000;\n"


class Sky:
    """Level flights, a cycle at a time."""

    def __init__(self, host, time=T0):
        self.bus, self.time, self.tracks = host.connect(), time, {}

    def step(self, cycles=1, **feet):
        for _ in range(cycles):
            self.time += 4
            for name, altitude in feet.items():
                self.report(name, altitude, self.time)

    def report(self, name, feet, time):
        place = {"latitude": ord(name[0]) % 50, "longitude": time % 10_000 / 1000}
        attributes = {
            "time": time,
            "altitude_ft": feet,
            "groundspeed_kt": 200,
            "track_deg": 90,
            **place,
        }
        if name in self.tracks:
            self.tracks[name].update(attributes)
        else:
            self.tracks[name] = self.bus.domain("FRA").create(f"TRACK.{name}", attributes)


class Display:
    def __init__(self, host):
        self.watch = host.connect().domain("FRA").watch(max_age=None)
        self.events = read_until(self.watch, odsbus.Synced)

    def alerts(self):
        return {
            tag[6:]: one.stale
            for tag, one in self.watch.objects.items()
            if tag.startswith("ALERT.")
        }

    def shows(self, alerts):
        self.events += follow_until(self.watch, lambda: self.alerts() == alerts)

    def until(self, tag, name, condition):
        objects = self.watch.objects
        self.events += follow_until(
            self.watch, lambda: tag in objects and condition(objects[tag].attributes[name])
        )
        return objects[tag].attributes[name]


@pytest.fixture
def host(site):
    return site.daemon("alpha", discovery_s=0, lease_s=30).start()


def monitor(host, folder, rules=HIGH, *words):
    return started(
        host,
        "monitor",
        "--domain",
        "FRA",
        "--rules",
        saved(folder, "rules.sql", rules),
        "--without",
        "phase",
        *("--without", "new_track", "--without", "lost_track"),
        *words,
    )


def test_a_file_the_bus_and_its_recording_give_the_same_alerts(host, tmp_path):
    words, store = (
        # Only on the bus does time go on after the last report, so that the last track is lost.
        (*airport_options(tmp_path), "--without", "landings_per_hour", "--without", "lost_track"),
        str(tmp_path / "store.db"),
    )
    path = tracks_file(
        tmp_path,
        arrival("aaaaa1"),
        through("aaaaa2", 50, 7.95, 900, 20, 100, 156, 40, every=1),
        flight("aaaaa3", 52, 13, 100, 90, 20, (20, 0), (100, 2000, 160), start=T0 + 86400),
    )
    in_file = alerts_of(path, *words)
    expected = {
        (rule, one["start"], *one["aircraft"]) for rule, alerts in in_file.items() for one in alerts
    }
    recording, live, display = (
        recorder(host, store, "ODS.FRA.>"),
        started(host, "monitor", "--domain", "FRA", *words),
        Display(host),
    )
    assert run(host, "feed", path, "--domain", "FRA", "--speed", "max").status == 0
    display.until("MONITOR", "time", lambda time: time and T0 + 86500 < time < T0 + 90000)
    display.shows({})
    created = {
        one.tag: one.attributes
        for one in display.events
        if one.kind == "created" and one.tag.startswith("ALERT.")
    }
    assert {(one["rule"], one["start"], *one["aircraft"]) for one in created.values()} == expected
    assert created["ALERT.landing.aaaaa1"]["airport"] == "AAAA"
    assert {"landing", "takeoff", "encounter", "critical_landing"} < set(in_file)
    await_rows(store, "kind = 'deleted' AND tag = 'TRACK.aaaaa3'")
    stop(live)
    stop(recording)

    def stored(*more):
        done = run(host, "monitor", "--store", store, *words, "--json", *more)
        assert done.status == 0, done.stderr
        return {
            (one["rule"], one["start"], *one["aircraft"]) for one in map(json.loads, done.lines)
        }

    assert stored() == expected
    assert stored("--region", "12,51,14,53") == {one for one in expected if "aaaaa3" in one}
    assert stored("--from", iso(4e9)) == set()
    by_data_time = stored("--from", iso(T0 + 86000), "--to", iso(T0 + 87000))
    assert by_data_time == {one for one in expected if "aaaaa3" in one}

    sql = "SELECT start, end, value ->> 'distance_km' AS km FROM alerts"
    sql += " WHERE rule = 'separation_loss'"
    [loss], [row] = (
        in_file["separation_loss"],
        run(host, "query", "--store", store, "--json", sql).lines,
    )
    assert json.loads(row) == {
        "start": loss["start"],
        "end": loss["end"],
        "km": loss["distance_km"],
    }


def test_a_rule_that_lacks_its_file_says_so_and_so_do_airports_far_from_the_traffic(host, tmp_path):
    monitor(host, tmp_path, HIGH, *airport_options(tmp_path))
    display = Display(host)
    assert display.until("RULE.zone", "lacks", bool) == ["--zones"]
    assert display.until("RULE.zone", "error", bool) == "it needs --zones"
    display.until("RULE.landing", "error", lambda error: error is None)
    Sky(host).step(15, a=500)
    display.until("MONITOR", "problems", lambda found: "no airport near most low" in str(found))


def test_aircraft_that_cannot_be_judged_are_counted(host, tmp_path):
    monitor(host, tmp_path, HIGH)
    display = Display(host)
    Sky(host).step(3, a=500, b=None)
    assert display.until("MONITOR", "unjudged_tracks", bool) == 1
    display.until("MONITOR", "problems", lambda found: "without an altitude" in str(found))


def test_stale_tracks_raise_nothing_and_their_alerts_say_so_until_they_are_back(host, tmp_path):
    rules = HIGH + f"CREATE VIEW late AS SELECT aircraft FROM tracks WHERE now > {T0 + 40};"
    monitor(host, tmp_path, rules + "CREATE VIEW total AS SELECT 'a.b *' AS key FROM clock")
    display, lost, other = Display(host), Sky(host), Sky(host)
    lost.step(3, a=9500)
    display.shows({"high.a": False, "total.a%2Eb%20%2A": False})
    lost.bus.close()
    display.shows({"high.a": True, "total.a%2Eb%20%2A": True})
    assert display.watch.objects["ALERT.high.a"].attributes["stale"] is True
    other.time = lost.time
    other.step(40, b=1000)
    display.shows({"high.a": True, "total.a%2Eb%20%2A": True, "late.b": False})
    other.step(2, a=9500, b=1000)
    display.shows({"high.a": False, "total.a%2Eb%20%2A": False, "late.a": False, "late.b": False})
    other.step(3, a=8900, b=1000)
    other.tracks.pop("b").delete()
    other.step(2, a=8900)
    display.shows({"total.a%2Eb%20%2A": False, "late.a": False})
    assert [one.kind for one in display.events if getattr(one, "tag", "") == "ALERT.high.a"].count(
        "created"
    ) == 1


def test_rules_are_added_broken_mended_and_removed_while_it_runs(host, tmp_path):
    (folder := tmp_path / "more").mkdir()
    process, display, sky = (
        monitor(host, tmp_path, HIGH, "--rules", folder),
        Display(host),
        Sky(host),
    )
    low = "CREATE VIEW low AS\nSELECT aircraft FROM tracks WHERE altitude_ft < 9000"

    def edit(text, error, alerts):
        saved(folder, "low.sql", text)
        display.until("RULE.low", "error", lambda found: bool(found) == bool(error))
        assert error in (display.watch.objects["RULE.low"].attributes["error"] or "")
        sky.step(3, a=9500, b=1000)
        display.shows({"high.a": False} | alerts)

    edit(low, "", {"low.b": False})
    edit(low.replace("_ft", ""), "low.sql:2: low: ", {"low.b": True})
    edit(low, "", {"low.b": False})
    (folder / "low.sql").unlink()
    display.shows({"high.a": False})
    assert display.until("RULE.high", "cycle_ms", bool) > 0
    kinds = [
        (one.tag, one.kind)
        for one in display.events
        if getattr(one, "tag", "").startswith("ALERT.")
    ]
    assert [kind for tag, kind in kinds if tag == "ALERT.high.a"] == ["created"]
    assert kinds.count(("ALERT.low.b", "created")) == 1
    assert "low.sql:2: low: " in process.stderr


def test_a_new_monitor_takes_over_what_holds_and_purges_the_rest(host, tmp_path):
    first, display, sky = monitor(host, tmp_path), Display(host), Sky(host)
    sky.step(3, a=9500, b=9500)
    display.shows({"high.a": False, "high.b": False})
    first.kill()
    display.shows({"high.a": True, "high.b": True})
    sky.step(a=9500, b=8900)
    second = monitor(host, tmp_path)
    sky.step(3, a=9500, b=8900)
    display.shows({"high.a": False, "high.b": True})
    sky.step(20, a=9500, b=8900)
    display.shows({"high.a": False})

    host.kill()
    host.start()
    sky.step(3, a=9500, b=9500)
    display.shows({"high.a": False, "high.b": False})
    monitor(host, tmp_path)
    assert second.wait() == 1
    assert "another monitor has taken over in FRA" in second.stderr


def test_one_wrong_clock_or_odd_track_moves_nothing_and_a_replay_starts_anew(host, tmp_path):
    monitor(host, tmp_path)
    display, sky = Display(host), Sky(host)
    sky.step(3, a=9500, b=1000)
    sky.report("c", 9500, T0 + 10**8)
    sky.bus.domain("FRA").create(
        "TRACK.odd.one", {"time": sky.time, "latitude": "50", "longitude": [8], "callsign": 7}
    )
    sky.step(3, a=9500, b=1000)
    assert (
        "far from that of the others"
        in display.until("MONITOR", "problems", lambda found: "far" in str(found))[0]
    )
    display.until("MONITOR", "time", lambda time: time == sky.time - 4 or time == sky.time)
    assert display.alerts() == {"high.a": False}
    sky.time = T0 - 5000
    sky.step(3, a=1000, b=9500)
    display.shows({"high.b": False})


def test_while_a_host_is_missing_only_the_alerts_that_it_may_affect_are_stale(site, tmp_path):
    alpha, beta = site.hosts("alpha", "beta")
    display, sky = Display(alpha), Sky(alpha)
    beta.connect().domain("FRA").create("STAND.A1")
    follow_until(display.watch, lambda: "STAND.A1" in display.watch.objects)
    beta.kill()
    follow_until(display.watch, lambda: display.watch.missing == ["beta"])
    monitor(alpha, tmp_path, HIGH + "CREATE VIEW total AS SELECT 'all' AS key FROM clock")
    sky.step(3, a=9500)
    display.shows({"high.a": False, "total.all": True})
    display.until("MONITOR", "problems", lambda found: found == ["nothing is heard from beta"])
    assert run(alpha, "saved", "forget-host", "beta").status == 0
    sky.step(3, a=9500)
    display.shows({"high.a": False, "total.all": False})


def test_reports_that_have_waited_for_over_a_lease_are_still_used(site):
    host = site.daemon("alpha", discovery_s=0).start()
    sky, bus = Sky(host), host.connect()
    sky.step(a=9500)
    with closing(Monitor(MonitorSettings())) as opened:
        live = LiveMonitor(opened, bus, bus.domain("FRA"))
        wait_until(lambda: live._read() or live._watch.synced)
        sky.step(a=9600)
        sky.step(a=9700)
        wait_until(lambda: live._watch.objects["TRACK.a"].stale)
        live._take(live._watch.get(0))
        assert live._watch.objects["TRACK.a"].attributes["altitude_ft"] == 9600
        assert not live._clock.stale


def test_a_track_whose_position_the_feed_calls_old_is_lost_as_in_the_file(host, tmp_path):
    flown = flight("aaaaa1", 50, 8, 30000, 90, 400, (40, 0))
    repeated = [flown[-1]._replace(time=flown[-1].time + after) for after in range(4, 80, 4)]
    path = tracks_file(
        tmp_path, flown + repeated, flight("aaaaa2", 52, 8, 30000, 90, 400, (140, 0))
    )
    (expected,) = alerts_of(path, "--only", "lost_track")["lost_track"]
    started(host, "monitor", "--domain", "FRA", "--only", "lost_track")
    display = Display(host)
    assert run(host, "feed", path, "--domain", "FRA", "--speed", "max").status == 0
    display.until("MONITOR", "time", lambda time: time and T0 + 130 < time < T0 + 90000)
    created = [one for one in display.events if one.kind == "created"]
    (alert,) = [one for one in created if one.tag == "ALERT.lost_track.aaaaa1"]
    assert alert.attributes["start"] == expected["start"]


def test_an_aircraft_that_falls_silent_is_lost_though_the_feed_marks_it_stale(host):
    started(host, "monitor", "--domain", "FRA", "--only", "lost_track")
    display, domain, tracks = Display(host), host.connect().domain("FRA"), {}
    silent = flight("aaaaa1", 50, 8, 30000, 90, 400, (40, 0))
    other = flight("aaaaa2", 52, 8, 30000, 90, 400, (100, 0))
    for report in sorted(silent + other, key=lambda one: one.time):
        name, attributes = report.icao24, dict(list(report._asdict().items())[1:])
        if name in tracks:
            tracks[name].update(attributes)
        else:
            tracks[name] = domain.create(f"TRACK.{name}", attributes)
        if report == silent[-1]:
            tracks[name].mark_stale("no recent report")
    display.until("ALERT.lost_track.aaaaa1", "last_time", lambda time: time == silent[-1].time)
