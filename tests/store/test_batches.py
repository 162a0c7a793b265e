"""Batches, removals, times and reasons in a recording, and in its replay."""

import json
import sqlite3
import zlib
from contextlib import closing
from datetime import UTC, datetime

import pytest

import odsbus
from odsbus.daemons._recording.reader import open_recording
from odsbus.daemons.store import event_queue
from odsbus.daemons.store.log_rows import log_row
from tests.processes import follow_until, read_until
from tests.store.helpers import await_rows, column, iso, recorder, rows, stop, written

NOON, ONE = (datetime(2026, 3, 5, hour, tzinfo=UTC) for hour in (12, 13))


@pytest.mark.slow
def test_a_recording_never_has_half_a_batch_even_after_a_crash(host, file_store):
    bus = host.connect()
    fra = bus.domain("FRA")
    recording = recorder(host, file_store, "ODS.FRA.create.FDS.>", "ODS.MUC.>")
    objects = [fra.create(f"FDS.{n}", {"n": 0}) for n in range(20)]
    objects.append(bus.domain("MUC").create("RWY", {"n": 0}))
    number = 0
    while column(file_store, "SELECT count(*) FROM events WHERE kind = 'changed'")[0] < 400:
        number += 1
        with fra.batch() as batch:
            for one in objects:
                batch.update(one, {"n": number})
        bus.flush()
    recording.kill()
    with fra.batch() as batch:
        for one in objects:
            batch.update(one, {"n": -1})
    stop(recorder(host, file_store, "ODS.FRA.create.FDS.>", "ODS.MUC.>"))

    sql = "SELECT DISTINCT time FROM events WHERE kind IN ('changed', 'live') ORDER BY time"
    times = column(file_store, sql)
    with open_recording(file_store) as past:
        for at in times[:10] + times[-10:]:
            numbers = [one.attributes["n"] for _, _, one in past.state_at(at)[0].objects()]
            assert numbers == numbers[:1] * 21
    assert numbers[0] == -1


def test_a_queue_that_overflows_keeps_no_part_of_a_batch(monkeypatch):
    monkeypatch.setattr(event_queue, "_MAX_THROTTLE_S", 0)
    for name in ("_MAX_EVENTS", "_THROTTLE_EVENTS"):
        monkeypatch.setattr(event_queue, name, 5)
    queue = event_queue.EventQueue(event_queue.MonotonicWallClock(0))
    for number in range(3):
        queue.add_together([log_row("changed", "FRA", tag, {"n": number}) for tag in "ABC"])
    kept = [row[11]["n"] for row in queue.take()[0] if row[1] == "changed"]
    assert (kept, bool(queue.overflowed_at)) == ([0, 0, 0, 1, 1, 1], True)


def shown_until(watch, last_tag):
    """Each event, with all that the watch shows after it but for owners and revisions."""
    seen = []
    while not (seen and seen[-1][0] == odsbus.Deleted(last_tag)):
        event = watch.get(20)
        objects = {tag: (one, one.reason, one.times) for tag, one in watch.objects.items()}
        seen.append((event, event.more, objects))
    return seen


@pytest.mark.slow
def test_a_replay_shows_what_a_live_watch_showed(host, file_store):
    bus = host.connect("mast")
    fra, live, again = (
        bus.domain("FRA"),
        *(bus.domain(name).watch(max_age=None) for name in ("FRA", "REVIEW")),
    )
    for watch in (live, again):
        read_until(watch, odsbus.Synced)
    by_attribute = bus.subscribe("ODS.REVIEW.modify.WX.kt")
    recording, other = recorder(host, file_store, "ODS.*.>"), bus.domain("MUC").create("X")
    wind = fra.create("WX", {"kt": 1, "gust": 9, "none": None}, at=NOON)
    wind.set("kt", 2)
    wind.update({"kt": 3}, at=ONE, remove=["gust"])
    wind.mark_stale("iced")
    wind.update({"fault": 1}, stale=True, remove=["none"])
    wind.mark_stale("heating")
    with fra.batch() as batch:
        runway = batch.create("RWY", {"open": False}, stale="works")
        batch.update(wind, {"kt": 4})
        batch.update(other, {"n": 1})
    with fra.batch() as batch:
        batch.update(wind, {"kt": 5}, stale=True)
        batch.delete(runway)
    wind.delete()
    seen = shown_until(live, "WX")
    await_rows(file_store, "kind = 'deleted'", 2)
    stop(recording)

    words = ["replay", "--store", file_store, "--source", "FRA", "--speed", "max"]
    host.command(*words, "--domain", "REVIEW")
    assert shown_until(again, "WX") == seen
    assert sum(more for _, more, _ in seen) >= 2
    assert by_attribute.get(20).value == 2
    [(value, headers)] = rows(file_store, "SELECT value, headers FROM events WHERE reason = 'gust'")
    assert json.loads(value) == {"kt": 3, "gust": None}
    assert json.loads(headers)["times"][0] == ONE.timestamp() * 1e6


@pytest.mark.slow
def test_a_replay_starts_with_each_attribute_s_time_and_plays_a_long_batch_whole(host, file_store):
    noon, one = (int(at.timestamp() * 1e6) for at in (NOON, ONE))
    tags = [f"FDS.{n}" for n in range(2600)]
    both = [
        (kind, "FRA", tag, value, None, None, None, (), None, (kind, tag) != ("changed", tags[-1]))
        for tag in tags
        for kind, value in (("stale", None), ("changed", {"n": 1}))
    ]
    wind = ("created", "FRA", "WX", {"a": 1, "b": 2}, "iced", 1, None, (7, noon, one))
    created = [("created", "FRA", tag, {"n": 0}) for tag in tags]
    written(file_store, (10.0, wind, *created), (11.0, *both), (12.0, ("deleted", "FRA", "WX")))
    watch = host.connect().domain("REVIEW").watch(max_age=None)
    read_until(watch, odsbus.Synced)
    words = ["--domain", "REVIEW", "--from", iso(10.5), "--speed", "max"]
    host.command("replay", "--store", file_store, *words)
    follow_until(watch, lambda: "WX" in watch.objects)
    assert (watch.objects["WX"].times, watch.objects["WX"].reason) == (
        {"a": NOON, "b": ONE},
        "iced",
    )
    read_until(watch, odsbus.Stale)
    assert {watch.objects[tag].attributes["n"] for tag in tags} == {1}


@pytest.mark.slow
def test_a_late_display_gets_a_lost_object_s_details_after_a_restart(site, file_store):
    host = site.daemon("alpha", discovery_s=0).start()
    recording, owner = recorder(host, file_store, "ODS.FRA.>"), host.connect("mast")
    wind = owner.domain("FRA").create("WX", {"a": 1, "b": 1, "c": 1}, at=NOON)
    wind.update({"b": 2}, at=ONE, remove=["c"])
    await_rows(file_store, """value LIKE '%"b": 2%'""")
    recording.kill()
    owner.close()
    host.kill()
    recorder(host.start(), file_store, "ODS.FRA.>")

    watch = host.connect().domain("FRA").watch(max_age=None)
    read_until(watch, odsbus.Created)
    shown = watch.objects["WX"]
    assert shown == odsbus.ObjectState({"a": 1, "b": 2}, stale=True)
    assert (shown.times, shown.revision) == ({"a": NOON, "b": ONE}, wind.revision)
    assert shown.owner == "mast"


def test_a_checkpoint_keeps_the_details_where_the_first_release_does_not_look(file_store):
    wind = ("created", "FRA", "WX", {"a": 1, "b": 2}, "iced", 1, "00", (7, 100, 200), "mast")
    written(file_store, (10.0, wind), (1000.0,))
    with closing(sqlite3.connect(file_store)) as database, database:
        database.execute("DELETE FROM log")
        database.execute("DELETE FROM checkpoints WHERE after = 0")
    with open_recording(file_store) as past:
        [(_, _, one)] = past.state_at(1000)[0].objects()
    assert (one.reason, one.owner, one.stamp()) == ("iced", "mast", [7, 100, 200])
    [data] = column(file_store, "SELECT data FROM checkpoints WHERE domain = 'FRA'")
    assert json.loads(zlib.decompress(data)) == [["WX", {"a": 1, "b": 2}, True, "00"]]
