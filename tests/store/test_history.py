"""`history()` against real recorders, and its timeline against written recordings."""

import itertools
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import anyio
import pytest

import odsbus
from odsbus import Hole, ObjectState, PastState
from odsbus._client.core.history import fetching, timeline
from odsbus._client.core.history.timeline import Shown, Timeline
from odsbus._protocol import kinds
from odsbus._protocol.history import METHOD
from odsbus.daemons._recording.backends import open_database
from odsbus.daemons.store import history_pages
from odsbus.daemons.store.history_pages import HistoryPages
from tests.processes import read_until, wait_until
from tests.store.helpers import await_rows, stop, written

NOON = datetime(2026, 3, 5, 12, tzinfo=UTC)
# A busy machine must cause no hole.
PATIENT = """
from odsbus.daemons.store import event_queue, recorder
event_queue._PAUSE_S = recorder._CATCH_UP_S = recorder._SYNC_S = 60
import odsbus._cli; odsbus._cli.main()
"""


@pytest.fixture(autouse=True)
def patient_client(monkeypatch):
    for name in ("_PAGE_S", "_OTHERS_S", "_JOIN_S"):
        monkeypatch.setattr(fetching, name, 15)


def recorder(host, store, pattern, patch=""):
    process = host.python(patch + PATIENT, "record", pattern, "--store", store)
    assert process.line().startswith("ready ")
    return process


def states(history):
    return [one.state for one in history if isinstance(one, PastState) and one.state]


def numbers(history):
    return [one.attributes["n"] for one in states(history)]


@pytest.mark.slow
def test_it_has_every_state_up_to_the_last_write_and_marks_what_was_not_recorded(host, store):
    fra = host.connect("mast").domain("FRA")
    with pytest.raises(odsbus.NoServant, match="no running recorder records WX in FRA"):
        fra.history("WX", seconds=60)
    recording = recorder(host, store, "ODS.FRA.create.WX")
    wind = fra.create("WX", {"n": 0, "gust": b"\xff"}, at=NOON)
    wind.update({"n": 1}, remove=["gust"], at=NOON)
    with fra.batch() as batch:
        batch.update(wind, {"n": 2})
        batch.update(wind, {"n": 3})
    wind.mark_stale("iced")
    history = fra.history("WX", seconds=600)
    assert states(history) == [
        ObjectState({"n": 0, "gust": b"\xff"}, False),
        ObjectState({"n": 1}, False),
        ObjectState({"n": 3}, False),
        ObjectState({"n": 3}, True),
    ]
    second, last = states(history)[1], states(history)[-1]
    assert (second.times, second.revision) == ({"n": NOON}, wind.revision - 2)
    assert (last.owner, last.reason, last.revision) == ("mast", "iced", wind.revision)
    assert history[0].reason.startswith("the recording begins at")
    assert history[0].until == history[1].time
    with pytest.raises(odsbus.NoServant):
        fra.history("RWY", seconds=60)

    recording.kill()
    wind.set("n", 4)
    recorder(host, store, "ODS.FRA.create.WX")
    wind.delete()

    async def ask():
        async with odsbus.open_bus(socket=host.socket) as bus:
            return await bus.domain("FRA").history("WX", seconds=600)

    history = anyio.run(ask)
    after = [isinstance(one, PastState) and one.reason for one in history].index("iced")
    assert isinstance(history[after + 1], Hole)
    assert (numbers(history)[-1], history[-1].state, history[-1].reason) == (4, None, "deleted")


@pytest.mark.slow
def test_a_trend_joins_a_watch_under_a_fast_writer(site, file_store):
    archive, tower = site.hosts("archive", "tower", lease_s=60)
    recorder(archive, file_store, "ODS.FRA.>")
    owner, fra = tower.connect(), tower.connect().domain("FRA")
    wind, done = owner.domain("FRA").create("WX", {"n": 0}), threading.Event()
    watch = fra.watch("WX", max_age=None)
    read_until(watch, odsbus.Synced)
    await_rows(file_store, "kind = 'created'")
    room = threading.Semaphore(1000)  # It writes at full speed, but not without bound.

    def write():
        for number in itertools.count(1):
            room.acquire()
            if done.is_set():
                return
            wind.set("n", number)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(4):
            room.release(1000)
            trend = numbers(fra.history("WX", seconds=600, watch=watch))
            assert trend[-1] == watch.objects["WX"].attributes["n"]
            trend += [watch.get(20).attributes["n"] for _ in range(900)]
            assert trend == list(range(len(trend)))
    finally:
        done.set()
        room.release()
        writer.join()
    assert len(trend) > 3600


@pytest.mark.slow
def test_the_best_recorder_answers_and_another_when_that_dies(host, file_store):
    """The first has the longer recording, and a clock that is ahead. It dies on reading n = 7."""
    fra = host.connect().domain("FRA")
    dying = """
import os, time
from odsbus.daemons.store import history_pages as pages
now, events = time.time, pages.HistoryPages.events
time.time, pages._PAGE_EVENTS = lambda: now() + 7200, 2
def read(self, after, last):
    found = events(self, after, last)
    if self._tag == "LATER" and any('"n": 7' in one.value for one in found[0]):
        os._exit(0)
    return found
pages.HistoryPages.events = read
"""
    first = recorder(host, file_store, "ODS.FRA.>", dying)
    fra.create("OLD", {"n": 1}).delete()
    later = fra.create("LATER", {"n": 0})
    later.set("n", 1)
    second = recorder(host, f"{file_store}2", "ODS.FRA.>")
    host.connect().serve(">", type("Bystander", (), {"history": lambda *_: "wrong"})())

    before = datetime.now(UTC)
    history = fra.history("OLD", seconds=600)
    start = history[0].time + timedelta(seconds=600)
    slack = datetime.now(UTC) - before
    assert (numbers(history), before - slack <= start <= before + 2 * slack) == ([1], True)
    assert numbers(fra.history("LATER", seconds=600)) == [0, 1]
    for number in range(2, 9):
        later.set("n", number)
    assert numbers(fra.history("LATER", seconds=600)) == list(range(1, 9))
    assert first.wait() == 0
    assert fra.history("NEVER", seconds=600)[-1].reason == "absent"
    stop(second)
    with pytest.raises(odsbus.NoServant):
        fra.history("LATER", seconds=600)


@pytest.mark.slow
def test_it_takes_the_right_to_subscribe_and_only_a_relay_may_answer(site, file_store):
    site.use_key()
    rule = '[[allow]]\nusers = ["*"]\npublish = ["ODS.FRA.create.>", "ODS.MUC.>"]\n'
    rule += 'subscribe = ["ODS.FRA.create.WX.>"]\n'
    host = site.daemon("alpha", discovery_s=0, lease_s=60).configure(rule).start()
    bus = host.connect()
    with pytest.raises(odsbus.Refused, match="serve"):
        bus.serve("ODS.FRA.history.any.WX.>", object())
    recording = recorder(host, file_store, "ODS.FRA.create.WX.>")
    wait_until(lambda: "cannot answer history()" in recording.stderr)
    bus.domain("FRA").create("WX.wind", {"n": 1})
    await_rows(file_store, "kind = 'created'")
    stop(recording)
    host.stop()

    bus = host.configure(f"{rule}relay = true").start().connect()
    recorder(host, file_store, "ODS.FRA.create.WX.>")
    assert numbers(bus.domain("FRA").history("WX.wind", seconds=600))[0] == 1
    for domain in ("FRA", "MUC"):
        with pytest.raises(odsbus.Refused, match=f"subscribe to ODS.{domain}.create.FDS.A"):
            bus.domain(domain).history("FDS.A", seconds=600)
    with pytest.raises(odsbus.Refused, match="subscribe"):
        bus.invoke("ODS.MUC.history.abcdef.FDS.A", METHOD, "since", 600.0)
    with pytest.raises(odsbus.Refused, match="serve"):
        bus.serve("ODS.FRA.history.any.FDS.>", object())


def test_bad_arguments_are_named(host):
    fra = host.connect().domain("FRA")
    for tag, options, error, cause in [
        ("WX.>", {"seconds": 1}, ValueError, "wildcards"),
        ("WX", {"seconds": 0}, ValueError, "seconds must be above zero"),
        ("WX", {"seconds": 1e12}, ValueError, "seconds must be at most"),
        ("WX", {"seconds": None}, TypeError, "seconds must be a number"),
        ("WX", {"seconds": 1, "watch": fra.watch(attributes=["kt"])}, ValueError, "skips writes"),
        ("WX", {"seconds": 1, "watch": fra.watch(deadband={"kt": 1})}, ValueError, "skips writes"),
        ("WX", {"seconds": 1, "watch": "WX"}, TypeError, "watch must be a watch"),
        ("WX", {"seconds": 1, "watch": fra.watch()}, ValueError, "does not show WX"),
    ]:
        with pytest.raises(error, match=cause):
            fra.history(tag, **options)


def timeline_of(store, start):
    with closing(open_database(store, "read")) as database:
        pages, taken = HistoryPages(database, "FRA.A"), Timeline("A")
        events, after = pages.state_at(start)
        [[last]] = database.run("SELECT last FROM recording")
        while after < last:
            more, after = pages.events(after, last)
            events += more
    for event in events:
        taken.take(event)
    taken.end(100.0, None)
    return taken


def brief(taken):
    return [
        (
            one.time.timestamp(),
            "hole" if isinstance(one, Hole) else one.reason or one.state.revision,
        )
        for one in taken.result(0)
    ]


def whole(kind, revision, epoch=1):
    claim = kinds.Claim(epoch).pack().hex()
    return (kind, "FRA", "A", {"n": revision}, None, None, claim, (revision, 0))


def change(revision):
    return ("changed", "FRA", "A", {"n": revision}, None, None, None, (revision, 0))


EVENTS = [
    (10.0, ("created", "FRA", "B", {}), ("created", "MUC", "A", {})),
    (11.0, whole("created", 1)),
    (12.0, change(2), ("gap", None, "WX.>", None, "of a subscription")),
    (13.0, ("gap", "FRA", ">", None, "too slow"), ("gap", "MUC", ">", None, "of another")),
    (14.0, change(5)),
    (15.0, ("synced", "FRA", ">", [])),
    (16.0, ("gap", None, None, {"until": 18.0}, "stood still")),
    (19.0, ("stale", "FRA", "A", None, "iced")),
    (20.0, whole("live", 3, epoch=2)),
    (21.0, ("deleted", "FRA", "A", None, "expired")),
    (22.0, ("synced", "FRA", ">", ["beta"])),
    (23.0, ("synced", "FRA", ">", [])),
]
BRIEF = [
    *[(10, "absent"), (11, 1), (12, 2), (13, "hole"), (14, 5), (16, "hole"), (18, 5)],
    *[(19, "iced"), (20, 3), (21, "expired"), (22, "hole"), (23, "expired")],
]


def test_every_kind_of_hole_is_marked_wherever_the_period_starts(store, monkeypatch):
    monkeypatch.setattr(history_pages, "_SEARCHED_ROWS", 3)
    monkeypatch.setattr(history_pages, "_PAGE_BYTES", 10)
    written(store, *EVENTS)
    assert brief(timeline_of(store, 5.0)) == [(5, "hole"), *BRIEF]
    assert brief(timeline_of(store, 12.5)) == [(12.5, 2), *BRIEF[3:]]
    assert brief(timeline_of(store, 13.5)) == [(13.5, "hole"), *BRIEF[4:]]
    assert brief(timeline_of(store, 17.0)) == [(17, "hole"), (18.1, 5), *BRIEF[7:]]
    assert brief(timeline_of(store, 19.5)) == [(19.5, "iced"), *BRIEF[8:]]


@pytest.mark.parametrize(
    ("epoch", "revision", "stale", "expected"),
    [
        (1, 2, False, BRIEF[:3]),
        (1, 4, False, [*BRIEF[:4], (14, 4)]),  # The recorder had a gap then.
        (1, 5, True, BRIEF[:8]),
        (1, 2, True, [*BRIEF[:3], (13, "host silent")]),  # Only the watch lost the owner.
        (1, 6, False, [*BRIEF[:8], (19, "hole"), (20, 6)]),
        (3, 9, False, [*BRIEF, (23, "hole"), (100, 9)]),  # The recorder is behind.
    ],
)
def test_a_joined_history_ends_at_the_watch_s_state(file_store, epoch, revision, stale, expected):
    taken = timeline_of(written(file_store, *EVENTS), 10.0)
    state = ObjectState({}, stale, "host silent" if stale else None, revision=revision)
    assert taken.has_reached(Shown(state, epoch)) == (epoch < 3)
    taken.end_at(Shown(state, epoch))
    assert brief(taken) == expected


@pytest.mark.parametrize("bound", ["MAX_ENTRIES", "MAX_VALUES", "MAX_BYTES"])
def test_a_history_that_is_too_long_is_refused(file_store, monkeypatch, bound):
    monkeypatch.setattr(timeline, bound, 4)
    with pytest.raises(odsbus.Refused, match="ask for fewer seconds"):
        timeline_of(written(file_store, *EVENTS), 10.0)
