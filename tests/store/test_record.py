"""`odsbus record` and `odsbus state`, with real daemons and both kinds of database."""

import json
import signal
import sqlite3
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

import odsbus
from odsbus.daemons._recording.backends import open_database
from odsbus.daemons._recording.database import StoreError
from odsbus.daemons._recording.reader import open_recording
from odsbus.daemons._recording.scope import Scope, scope_of
from odsbus.daemons.store import event_queue, log_rows, writer
from tests import needs
from tests.commands.helpers import HOSTILE, run
from tests.processes import follow_until, read_until, wait_until
from tests.store.helpers import (
    await_rows,
    column,
    iso,
    recorder,
    rows,
    started,
    state_at,
    stop,
    written,
)

AWKWARD = {
    "text": HOSTILE + "\0'; DROP TABLE log; -- ? %s",
    "bytes": b"\0\xff",
    "time": datetime(2026, 3, 5, 12, tzinfo=UTC),
    "large": 2**63 - 1,
    "nested": {"$bytes": [1.0, None, float("inf")]},
}


def created(tag, attributes, stale=False):
    return {"kind": "created", "tag": tag, "attributes": attributes, "stale": stale}


def test_state_prints_what_a_snapshot_printed_then(host, store):
    owner = host.connect("fdps")
    fra = owner.domain("FRA")
    flight = fra.create("FDS.A", AWKWARD)
    recording = recorder(host, store)
    fra.create("FDS.B", {"CTD": 1}).mark_stale()
    fra.create("FDS.C").delete()
    owner.domain("MUC").create("FDS.A", {"CTD": 9})
    flight.set("CTD", 2)
    owner.publish("WX.wind", {"kt": 12}, headers={"from": "mast"})
    await_rows(store, "kind IN ('changed', 'message')", 2)
    then = time.time()
    snapshots = [run(host, "watch", "FRA", "--snapshot", *form) for form in ([], ["--json"])]
    flight.delete()
    owner.flush()
    stop(recording)

    for snapshot, form in zip(snapshots, ([], ["--json"]), strict=True):
        assert run(host, "state", "FRA", "--store", store, "--at", iso(then), *form) == snapshot
    assert len(snapshots[0].lines) == 3
    assert state_at(host, store, then, "MUC")[1][0] == created("FDS.A", {"CTD": 9})
    messages = "SELECT subject, value, publisher, headers FROM events WHERE kind = 'message'"
    assert rows(store, messages) == [("WX.wind", '{"kt": 12}', "fdps", '{"from": "mast"}')]
    assert column(store, "SELECT tag FROM events WHERE kind = 'deleted'") == ["FDS.C", "FDS.A"]


def test_a_crash_leaves_a_marked_hole_and_loses_no_certified_message(host, store):
    owner = host.connect("fdps")
    flights = [owner.domain("FRA").create(f"FDS.{n}", {"CTD": 0}) for n in range(2)]
    recording, sent_at = recorder(host, store), []
    while len(sent_at) < 100 or time.time() - sent_at[0] < 1.5:
        owner.publish("WF.step", len(sent_at), certified=True)
        owner.publish("plain", len(sent_at))
        sent_at.append(time.time())
    recording.kill()
    in_hole = time.time()
    assert state_at(host, store, in_hole)[0] == 1
    flights[0].set("CTD", 1)
    flights[1].delete()
    owner.publish("WF.step", len(sent_at), certified=True)
    recording = recorder(host, store)
    assert owner.drain(20) == 0

    values = "SELECT value FROM events WHERE subject = ? AND kind = 'message' ORDER BY id"
    assert column(store, values, "WF.step") == [str(n) for n in range(len(sent_at) + 1)]
    plain = column(store, values, "plain")
    assert plain == [str(n) for n in range(len(plain))]
    [(start, value)] = rows(store, "SELECT time, value FROM events WHERE kind = 'hole'")
    assert start < in_hole < json.loads(value)["until"]
    assert len(plain) >= sum(at < start - 0.5 for at in sent_at) > 0
    status, [*objects, last] = state_at(host, store, in_hole)
    assert objects == [created(f"FDS.{n}", {"CTD": 0}, stale=True) for n in range(2)]
    assert (status, last["kind"]) == (1, "gap")
    assert last["reason"].startswith("nothing was recorded from")
    synced = {"kind": "synced", "missing": []}
    assert state_at(host, store) == (0, [created("FDS.0", {"CTD": 1}), synced])


@pytest.mark.smoke
def test_the_loss_of_its_daemon_is_recorded(host, file_store):
    owner = host.connect()
    owner.domain("FRA").create("FDS.A", {"CTD": 0})
    recorder(host, file_store, "ODS.FRA.>", "WX.>")
    owner.publish("WX.wind", 12)
    await_rows(file_store, "kind = 'message'")
    host.kill()
    await_rows(file_store, "kind IN ('gap', 'stale')", 3)
    status, [flight, last] = state_at(host, file_store)
    assert (status, flight["stale"], last) == (
        1,
        True,
        {"kind": "gap", "reason": "the daemon was lost"},
    )
    host.start()
    await_rows(file_store, "kind = 'live'")
    await_rows(file_store, "kind = 'synced'", 2)
    assert state_at(host, file_store)[0] == 0


def test_it_rides_out_a_crash_of_the_server(host, postgres):
    store, bus = postgres.new_store(), host.connect()
    recording = recorder(host, store, "WF.>")
    postgres.crash()
    try:
        for number in range(200):
            bus.publish("WF.step", number, certified=number % 2 == 0)
        wait_until(lambda: "cannot write" in recording.stderr)
    finally:
        postgres.start()
    assert bus.drain(20) == 0
    await_rows(store, "kind = 'message'", 200)
    values = column(store, "SELECT value FROM events WHERE kind = 'message'")
    assert sorted(map(int, values)) == list(range(200))


def test_a_store_that_is_away_for_too_long_gets_a_hole(host, file_store):
    small = "from odsbus.daemons.store import event_queue as q"
    small += "; q._MAX_EVENTS = q._THROTTLE_EVENTS = 50"
    quick = "from odsbus.daemons._recording import sqlite; sqlite._BUSY_S = 0.01"
    script = f"{small}; {quick}; import odsbus._cli; odsbus._cli.main()"
    recording = host.python(script, "record", ">", "--store", file_store)
    assert recording.line().startswith("ready")
    bus = host.connect()
    flight = bus.domain("FRA").create("FDS.A", {"n": 0})
    with closing(sqlite3.connect(file_store)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        wait_until(lambda: "cannot write" in recording.stderr)
        for number in range(1, 30_001):  # It must read some before the daemon sends more.
            flight.set("n", number)
        bus.publish("WF.step", 1, certified=True)
        wait_until(
            lambda: not any(one["backlog_bytes"] > 200_000 for one in bus.status()["clients"])
        )
    assert bus.drain(20) == 0
    await_rows(file_store, "kind = 'live'")
    assert column(file_store, "SELECT count(*) FROM events WHERE kind IN ('hole', 'message')") == [
        2
    ]
    assert state_at(host, file_store)[1][0] == created("FDS.A", {"n": 30_000})


def test_new_displays_get_the_objects_of_a_dead_host_from_the_recorder(site, file_store):
    server, archive, tower = site.hosts("server", "archive", "tower")
    flight = server.connect("fdps").domain("FRA").create("FDS.A", {"CTD": 1})
    recording = recorder(archive, file_store, "ODS.FRA.>")
    server.kill()
    await_rows(file_store, "kind = 'stale'")
    recording.kill()
    recorder(archive, file_store, "ODS.FRA.>")

    watch = tower.connect().domain("FRA").watch(max_age=None)
    assert read_until(watch, odsbus.Created)[-1] == odsbus.Created("FDS.A", {"CTD": 1}, stale=True)
    flight.set("CTD", 2)
    server.start()
    assert read_until(watch, odsbus.Live)[-1].attributes == {"CTD": 2}


def test_after_a_long_absence_only_the_objects_of_a_missing_host_are_kept(site, file_store):
    server, archive = site.hosts("server", "archive")
    server.connect().domain("FRA").create("KEPT", {"n": 1})
    archive.connect().domain("ZRH").create("OLD")
    words = ["record", "ODS.FRA.>", "ODS.ZRH.>", "--store", file_store]
    first = started(archive, *words)
    await_rows(file_store, "kind = 'created'", 2)
    stop(first)
    server.kill()
    wait_until(lambda: archive.status()["missing"])

    later = "import time; now = time.time; time.time = lambda: now() + 7200"
    second = archive.python(f"{later}; import odsbus._cli; odsbus._cli.main()", *words)
    assert second.line().startswith("ready ")
    archive.connect().domain("FRA").create("NEW")
    await_rows(file_store, "tag = 'NEW'")
    assert column(file_store, "SELECT tag FROM events WHERE reason = 'expired'") == ["OLD"]
    watch = archive.connect().domain("FRA").watch("KEPT", max_age=None)
    assert read_until(watch, odsbus.Created)[-1] == odsbus.Created("KEPT", {"n": 1}, stale=True)

    assert run(archive, "saved", "forget-host", "server").status == 0
    await_rows(file_store, "kind = 'deleted' AND tag = 'KEPT'")


def test_without_the_right_to_relay_it_records_and_says_what_it_cannot_do(site, file_store):
    site.use_key()
    rule = '[[allow]]\nusers = ["*"]\nsubscribe = ["ODS.FRA.>"]\npublish = [">"]'
    host = site.daemon("alpha", discovery_s=0).configure(rule).start()
    recording = recorder(host, file_store, "ODS.FRA.>")
    host.connect().domain("FRA").create("FDS.A")
    await_rows(file_store, "kind = 'created'")
    wait_until(lambda: "will not get the objects of a lost host" in recording.stderr)
    stop(recording)
    assert run(host, "record", "ODS.*.>", "--store", file_store).status == 1


def test_patterns_that_overlap_record_each_event_once(host, file_store):
    recording = recorder(
        host, file_store, "ODS.FRA.>", "ODS.*.*.FDS.>", "WF.*", "*.step", "WF.step"
    )
    bus = host.connect()
    for domain, tag in ("FRA", "FDS.A"), ("FRA", "WX"), ("MUC", "FDS.A"), ("MUC", "WX"):
        bus.domain(domain).create(tag)
    bus.publish("WF.step", 1, certified=True)
    assert bus.drain(20) == 0
    stop(recording)
    sql = "SELECT domain, name FROM log WHERE kind IN ('created', 'message') ORDER BY 1, 2"
    expected = [(None, "WF.step"), ("FRA", "FDS.A"), ("FRA", "WX"), ("MUC", "FDS.A")]
    assert rows(file_store, sql) == expected


def test_it_leaves_no_listener_behind_if_told_so(host, file_store):
    stop(recorder(host, file_store, ">", "--no-durable"))
    assert host.connect().listeners() == []
    stop(recording := recorder(host, file_store))
    [listener] = host.connect().listeners()
    assert f"odsbus ledger retire {listener.name}" in recording.stderr


def test_a_store_takes_one_recorder(host, store):
    recorder(host, store)
    second = run(host, "record", ">", "--store", store)
    assert second.status == 1
    assert "another recorder is writing" in second.stderr


@pytest.mark.parametrize(
    ("patterns", "scope"),
    [
        ([">", "WX.>"], Scope(["*.>"], [">"])),
        (["ODS.FRA.>", "ODS.FRA.create.FDS.*"], Scope(["FRA.>"], [])),
        (["ODS.*.*.TRACK.>", "_ODS.>"], Scope(["*.TRACK.>"], ["_ODS.>"])),
    ],
)
def test_what_patterns_mean(patterns, scope):
    assert scope_of(patterns) == scope


def test_old_events_go_and_the_state_after_them_stays_whole(store, monkeypatch):
    monkeypatch.setattr(writer, "_PRUNED_AT_ONCE", 3)
    hours = [(3600.0 * n, *[("changed", "FRA", "B", {"n": n})] * 5) for n in range(1, 100)]
    first = (
        1.0,
        ("created", "FRA", "A", {"old": 1}),
        ("created", "FRA", "B", {}),
        ("created", "X", "C", {}),
        ("deleted", "X", "C"),
    )
    written(store, first, *hours, keep_days=1)
    with open_recording(store) as recording:
        assert recording.period() == (3600 * 75, 3600 * 99)
        assert recording.domains() == ["FRA"]
        for hour in (75, 80, 99):
            objects, standing = recording.snapshot("FRA", 3600 * hour)
            assert objects == [odsbus.Created("A", {"old": 1}), odsbus.Created("B", {"n": hour})]
            assert standing == odsbus.Synced([])
        with pytest.raises(StoreError, match="begins later, at 1970-01-04T03:00"):
            recording.snapshot("FRA", 3600 * 74)
    assert column(store, "SELECT count(*) FROM log") == [24 * 5]
    with closing(writer.RecordingWriter(store, None)) as again:
        assert again.keep_days == 1


def test_a_commit_whose_answer_was_lost_is_not_written_twice(file_store):
    with closing(writer.RecordingWriter(file_store, None)) as out:
        out.prepare([(1.0, *log_rows.log_row("message", name="a", value=1))], 1.0)
        out._write(out._database)
        out.commit()
    assert column(file_store, "SELECT value FROM log") == ["1"]


def test_times_never_go_back_and_meet_the_clock_again():
    now = {"wall": 1000.0, "steady": 0.0}
    clock, times = event_queue.MonotonicWallClock(0, lambda: now["wall"], lambda: now["steady"]), []
    for second in range(30):
        now = {"wall": 1000.0 + second - (10 if second >= 3 else 0), "steady": float(second)}
        times.append(clock())
    assert times == sorted(set(times))
    assert times[-1] == now["wall"]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["record", "ODS.FRA.modify.>"], 2, "recorded whole"),
        (["record", ">", "--keep-days", "nan"], 2, "not a number of days"),
        (["state", "FRA", "--at", "yesterday"], 2, "ISO 8601"),
        (["state", "FRA", "--at", "1772713800"], 2, "ISO 8601"),
        (["state", "FRA", "--at", "1970-01-01T00:00:01"], 1, "begins later"),
        (["state", "MUC", "--at", "1970-01-01T01:00:10+01:00"], 1, "was not being recorded"),
    ],
)
def test_bad_arguments_are_named(host, file_store, words, status, cause):
    done = run(host, *words, "--store", written(file_store, (10.0,)))
    assert (done.status, cause in done.stderr) == (status, True), done.stderr


def test_what_is_no_store_of_this_release_is_left_alone(host, file_store):
    def refusal(place):
        before = Path(place).exists() and Path(place).read_bytes()
        done = run(host, "record", ">", "--store", place)
        assert (done.status, Path(place).exists() and Path(place).read_bytes()) == (1, before)
        return done.stderr

    with closing(sqlite3.connect(written(file_store, (10.0,)))) as later, later:
        later.execute("UPDATE recording SET format = 2")
    assert "is of format 2" in refusal(file_store)
    with closing(sqlite3.connect(other := f"{file_store}.other")) as foreign:
        foreign.execute("CREATE TABLE log (x)")
    assert "another program's database" in refusal(other)
    Path(other).write_text("callsign,CTD\n" * 50)
    assert "not a database" in refusal(other)
    assert "no such folder" in refusal(f"{other}.d/store.db")
    assert "postgresql:// URL" in refusal("mysql://x/y")
    absent = refusal(f"postgresql://odsbus:hunter2@/db?host={Path(other).parent}")
    assert "No such file" in absent
    assert "hunter2" not in absent


@pytest.mark.parametrize(
    "place",
    [
        "postgresql:///db?host=/nowhere&password=ab@hunter2",
        "dbname=tower password=hunter2",
        "postgresql:/odsbus:hunter2@/x",
        "postgresql://odsbus:hunter2/x",
        "postgresql://odsbus:a@hunter2@/x?host=/nowhere",
    ],
)
def test_a_password_is_never_quoted(place):
    needs.module("psycopg")
    with pytest.raises(StoreError) as refusal:
        open_database(place, "create")
    assert "hunter2" not in str(refusal.value)


def test_a_recorder_that_stood_still_does_not_vouch_for_that_time(host, file_store):
    flight = host.connect().domain("FRA").create("FDS.A", {"n": 0})
    recording = recorder(host, file_store)
    recording.signal(signal.SIGSTOP)
    flight.set("n", 1)
    stopped_at = time.time()
    wait_until(lambda: time.time() > stopped_at + 1.6)
    recording.signal(signal.SIGCONT)
    await_rows(file_store, "kind = 'changed'")
    status, lines = state_at(host, file_store, stopped_at + 1)
    assert (status, "stood still" in lines[-1]["reason"]) == (1, True)


def test_a_store_that_has_lost_commits_is_not_written_on(file_store):
    with closing(writer.RecordingWriter(written(file_store, (10.0,)), None)) as out:
        out._database.run("UPDATE recording SET last = last - 1")
        out.prepare([], 11.0)
        with pytest.raises(StoreError, match="has lost events"):
            out.commit()


def test_a_quiet_store_drops_old_events_too(store):
    burst = (1.0, ("created", "FRA", "A", {}))
    written(store, burst, (1000.0,), (2 * 86400.0,), keep_days=1)
    assert column(store, "SELECT count(*) FROM log") == [0]
    with open_recording(store) as recording:
        assert recording.snapshot("FRA", 86400) == ([odsbus.Created("A", {})], odsbus.Synced([]))


def test_tags_that_were_not_recorded_are_not_said_to_be_absent(file_store):
    start = ("start", None, None, {"objects": ["*.FDS.>"]})
    written(file_store, (10.0, start, ("synced", "*", "FDS.>", [])))
    with open_recording(file_store) as recording:
        assert recording.snapshot("FRA", 10, "FDS.A") == ([], odsbus.Synced([]))
        assert recording.snapshot("FRA", 10, "WX")[1] == odsbus.Gap("FRA.WX was not being recorded")


def test_a_reader_needs_no_right_to_write_beside_the_store(site, file_store):
    needs.root()
    written(file_store, (10.0,))
    Path(site.folder).chmod(0o755)
    script = "import os, sqlite3, sys; os.setuid(65534)"
    script += "; print(*sqlite3.connect(sys.argv[1]).execute('SELECT last FROM recording'))"
    assert site.spawn([sys.executable, "-c", script, file_store]).line() == "(2,)"


def test_a_recorder_whose_file_is_deleted_says_so_and_ends(host, file_store):
    process = recorder(host, file_store, ">")
    for path in Path(file_store).parent.glob(f"{Path(file_store).name}*"):
        path.unlink()
    assert (process.wait(), "has been deleted" in process.stderr) == (1, True)


def test_a_recording_remembers_that_it_has_a_part_of_a_batch(site, file_store):
    near, far = site.hosts("near", "far")
    recording, fra = recorder(near, file_store, "ODS.FRA.create.FDS.>"), far.connect().domain("FRA")
    with fra.batch() as batch:
        batch.create("FDS.A", {"runway": "07C"})
        batch.create("RWY.active", {"runway": "07C"})
    await_rows(file_store, "kind = 'created'")
    for process in (recording, far, near):
        process.kill()
    recorder(near.start(), file_store, "ODS.FRA.create.FDS.>")
    fra = near.connect().domain("FRA")
    narrow = fra.watch("FDS.>")
    follow_until(narrow, lambda: "FDS.A" in narrow.objects)
    assert read_until(fra.watch(">"), odsbus.Synced) == [odsbus.Synced(["far"])]
