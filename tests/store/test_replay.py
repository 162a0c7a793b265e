"""`odsbus replay`, and a recorded run of real traffic against a live watcher."""

import bisect
import functools
import random
import time

import pytest

import odsbus
from odsbus.daemons._recording.reader import open_recording
from odsbus.daemons._tracks.files import read_track_file
from odsbus.daemons.feed.publisher import TrackPublisher
from tests import needs
from tests.commands.helpers import run
from tests.processes import read_until
from tests.store.helpers import column, iso, recorder, started, stop, written


def replayed(host, store, *words):
    """The events of a watch on the replay's domain, up to where its owner has gone."""
    with host.connect().domain("REVIEW").watch(max_age=None) as watch:
        read_until(watch, odsbus.Synced)
        events, player = [], host.command("replay", "--store", store, "--domain", "REVIEW", *words)
        while player.popen.poll() is None or not all(one.stale for one in watch.objects.values()):
            events += drained(watch)
        assert player.wait() == 0, player.stderr
        events += drained(watch)
    return [one for one in events if getattr(one, "reason", "") != "owner gone"]


def drained(watch):
    try:
        while True:
            yield watch.get(0.2)
    except odsbus.Timeout:
        return


@functools.cache
def real_reports():
    """Enough of them for a second checkpoint."""
    return read_track_file(needs.data_file("tracks/opensky_japan_korea.csv.gz")).reports[:26_000]


def test_real_traffic_is_recorded_as_a_live_watcher_saw_it_and_replays_the_same(site, store):
    """The watcher and the recorder are on different hosts. Both have stood still at each moment."""
    reports, rng = real_reports(), random.Random(9)
    server, tower = site.hosts("server", "tower", lease_s=60)
    recording = recorder(server, store, "ODS.KIX.>")
    owner, watch = server.connect("radar"), tower.connect().domain("KIX").watch(max_age=None)
    read_until(watch, odsbus.Synced)
    pauses = set(rng.sample(range(len(reports)), 100))
    tracks, events, shown = TrackPublisher(owner.domain("KIX")), [], []
    counter = owner.domain("KIX").create("COUNT", {"n": -1})
    for number, report in enumerate(reports):
        tracks.expire(report.time)
        tracks.publish(report, report.time)
        if number in pauses:
            counter.set("n", number)
            while not events or events[-1] != odsbus.Changed("COUNT", {"n": number}):
                events.append(watch.get(20))
            shown.append(dict(watch.objects.items()))
    counter.delete()
    while events[-1] != odsbus.Deleted("COUNT"):
        events.append(watch.get(20))
    stop(recording)

    times = column(store, "SELECT time FROM events WHERE domain = 'KIX' ORDER BY id")
    marks = column(
        store, "SELECT time FROM events WHERE tag = 'COUNT' AND kind = 'changed' ORDER BY id"
    )
    assert column(store, "SELECT count(DISTINCT after) FROM checkpoints")[0] > 1
    with open_recording(store) as past:
        for mark, objects in zip(marks, shown, strict=True):
            at = mark + (times[bisect.bisect(times, mark)] - mark) * rng.random() / 2
            found, standing = past.snapshot("KIX", at)
            assert {
                one.tag: odsbus.ObjectState(one.attributes, one.stale) for one in found
            } == objects
            assert standing == odsbus.Synced([])
    assert max(map(len, shown)) > 10
    # The feed marks a track stale while its position is not renewed.
    assert {"created", "changed", "stale", "live", "deleted"} == {event.kind for event in events}
    assert replayed(tower, store, "--speed", "max") == events


def test_staleness_is_replayed_and_nothing_stale_ever_shows_as_live(host, file_store):
    written(
        file_store,
        (10.0, ("created", "FRA", "A", {"n": 0}), ("created", "FRA", "B", {"n": 0}, None, 1)),
        (11.0, ("changed", "FRA", "A", {"n": 1})),
        (12.0, ("stale", "FRA", "A", None, "host silent"), ("changed", "FRA", "B", {"n": 1})),
        (13.0, ("live", "FRA", "A", {"m": 2}), ("deleted", "FRA", "B", None, "expired")),
        (14.0, ("changed", "FRA", "A", {"m": 3})),
    )
    assert replayed(host, file_store, "--from", iso(11.5), "--to", iso(13.5), "--speed", "20") == [
        odsbus.Created("A", {"n": 1}),
        odsbus.Created("B", {"n": 0}, stale=True),
        odsbus.Stale("A", "host silent"),
        odsbus.Changed("B", {"n": 1}),
        odsbus.Live("A", {"m": 2}),
        odsbus.Deleted("B"),
    ]
    again = replayed(host, file_store, "--to", iso(10), "--speed", "max")
    assert again[:2] == [odsbus.Deleted("A"), odsbus.Created("A", {"n": 0})]


def test_messages_are_replayed_at_their_pace_and_never_on_their_own_subject(host, file_store):
    message = ("message", None, "WX.wind", {"kt": 12})
    written(file_store, (9.0,), (10.0, message), (15.0, message))
    heard = host.connect().subscribe(">")
    before = time.monotonic()
    started(host, "replay", "--store", file_store, "--domain", "REVIEW", "--speed", "5")
    events = [heard.get(20), heard.get(20)]
    assert time.monotonic() - before >= 1
    assert [(one.subject, one.value) for one in events] == [("REVIEW.WX.wind", {"kt": 12})] * 2


@pytest.mark.parametrize(
    ("domain", "stale", "cause"),
    [("REVIEW", False, "has 1 live object, such as X"), ("FRA", True, "its owners may come back")],
)
def test_a_domain_that_is_in_use_is_refused(host, file_store, domain, stale, cause):
    written(file_store, (10.0, ("created", "FRA", "X", {"n": 0})))
    owned = host.connect().domain(domain).create("X", stale=stale)
    done = run(host, "replay", "--store", file_store, "--domain", domain)
    assert (done.status, cause in done.stderr, owned.owned) == (1, True, True)


def test_of_several_domains_one_must_be_chosen(host, file_store):
    written(file_store, (10.0, ("created", "FRA", "X", {}), ("created", "MUC", "Y", {})))
    done = run(host, "replay", "--store", file_store, "--domain", "REVIEW")
    assert (done.status, "FRA and MUC: choose one with --source" in done.stderr) == (2, True)
    assert replayed(host, file_store, "--source", "MUC") == [odsbus.Created("Y", {})]


@pytest.mark.parametrize("start", [10, 500])
def test_a_hole_is_named_and_not_sat_out(host, file_store, start):
    hole = ("hole", None, None, {"until": 86400.0}, "nothing was recorded")
    written(file_store, (10.0,), (11.0, hole), (86400.0, ("created", "FRA", "A", {})))
    words = ["--domain", "REVIEW", "--from", iso(start), "--speed", "10"]
    done = run(host, "replay", "--store", file_store, *words)
    assert (done.status, "nothing was recorded" in done.stderr) == (0, True)


def test_a_domain_whose_owner_is_missing_is_refused(site, file_store):
    alpha, beta = site.hosts("alpha", "beta")
    beta.connect().domain("MUC").create("X")
    with alpha.connect().domain("MUC").watch(max_age=None) as watch:
        read_until(watch, odsbus.Created)
        beta.kill()
        read_until(watch, odsbus.Stale)
    written(file_store, (10.0, ("created", "FRA", "X", {})))
    done = run(alpha, "replay", "--store", file_store, "--domain", "MUC")
    assert (done.status, "owners on a missing host (beta)" in done.stderr) == (1, True)
    assert run(alpha, "replay", "--store", file_store, "--domain", "REVIEW").status == 0


@pytest.mark.parametrize("start", [10, 11.5])
def test_a_host_that_was_missing_in_the_recording_is_named(host, file_store, start):
    missing = ("synced", "FRA", ">", ["beta"])
    written(file_store, (10.0, ("created", "FRA", "A", {})), (11.0, missing), (12.0,))
    words = ["--store", file_store, "--from", iso(start)]
    done = run(host, "replay", *words, "--domain", "REVIEW", "--speed", "max")
    assert (done.status, "nothing came from beta" in done.stderr) == (0, True)
