"""`batch()` and watches with several patterns, through real daemons."""

import threading

import anyio
import pytest

import odsbus
from odsbus import Changed, Created, Deleted, Synced
from tests.client.test_objects import ends, synced_watch, take  # noqa: F401
from tests.processes import PATIENCE_S, follow_until, read_until


def runways(watch):
    return {one.attributes["runway"] for one in watch.objects.values()}


@pytest.fixture
def fra(host):
    return host.connect().domain("FRA")


@pytest.mark.smoke
def test_a_batch_is_applied_at_once_and_its_events_say_that_more_follow(ends):  # noqa: F811
    owner, display = ends
    old, runway = owner.create("FDS.1", {"runway": "25C"}), owner.create("RWY.A", {"runway": "25C"})
    owner.create("WX.wind", {})
    watch = synced_watch(display, ["FDS.>", "RWY.>", "*.2"])
    with owner.batch() as batch:
        batch.update(runway, {"runway": "07C"})
        new = batch.create("FDS.2", {"runway": "18"})
        batch.update(new, {"runway": "07C"})
        batch.delete(old)
    new.set("stand", 1)
    first = watch.get(PATIENCE_S)
    assert (set(watch.objects), runways(watch)) == ({"RWY.A", "FDS.2"}, {"07C"})
    events = [first, *take(watch, 4)]
    assert events == [
        Changed("RWY.A", {"runway": "07C"}),
        Created("FDS.2", {"runway": "18"}),
        Changed("FDS.2", {"runway": "07C"}),
        Deleted("FDS.1"),
        Changed("FDS.2", {"stand": 1}),
    ]
    assert [one.more for one in events] == [True, True, True, False, False]
    assert (watch.pattern, old.owned) == ("FDS.> RWY.> *.2", False)


@pytest.mark.parametrize("max_rate", [None, 50])
def test_another_thread_never_reads_half_a_batch(host, fra, max_rate):
    flights = fra.create_all({f"FDS.{n}": {"runway": 0} for n in range(300)})
    display, last = host.connect().domain("FRA"), 150
    watch = display.watch(callback=lambda _: None, max_rate=max_rate, max_age=None)

    def change():
        for number in range(1, last + 1):
            with fra.batch() as batch:
                for flight in flights.values():
                    batch.update(flight, {"runway": number})

    writer, seen = threading.Thread(target=change), set()
    writer.start()
    while seen != {last}:
        seen = runways(watch)
        assert len(seen) <= 1
    writer.join()


def test_no_half_batch_is_shown_when_the_daemon_is_lost_and_back(host, fra):
    flights = fra.create_all({f"FDS.{n}": {"runway": 0} for n in range(2000)})
    watch = synced_watch(host.connect().domain("FRA"), max_age=None)
    host.kill()
    with fra.batch() as batch:
        for flight in flights.values():
            batch.update(flight, {"runway": 1})
    host.start()
    while (event := watch.get(PATIENCE_S)).kind != "live":
        pass
    assert (event.more, runways(watch)) == (True, {1})


@pytest.mark.parametrize("problem", ["exception", "revision", "not owned", "too large"])
def test_a_batch_that_fails_changes_nothing(host, fra, problem):
    first, second = fra.create("A", {"n": 0}), fra.create("B", {"chart": bytes(15_000_000)})
    watch, revision = synced_watch(fra, "*", ["n"]), first.revision
    if problem == "not owned":
        second.delete()
        assert watch.get(PATIENCE_S) == Deleted("B")
    errors = {"exception": KeyError, "revision": odsbus.Conflict, "not owned": odsbus.NotOwner}
    with pytest.raises(errors.get(problem, ValueError)), fra.batch() as batch:
        batch.update(first, {"n": 1})
        new = batch.create("C", {"n": 1})
        batch.update(
            second,
            {"more": bytes(3_000_000 if problem == "too large" else 1)},
            if_revision=revision if problem == "revision" else None,
        )
        if problem == "exception":
            raise KeyError
    assert (first.attributes, first.revision, new.owned) == ({"n": 0}, revision, False)
    with pytest.raises(odsbus.NotOwner, match="has not been created"):
        new.set("n", 2)
    first.set("n", 5)
    assert watch.get(PATIENCE_S) == Changed("A", {"n": 5})


def test_a_batch_for_which_the_host_has_no_room_is_refused_whole(site):
    fra = site.daemon("a", discovery_s=0, max_objects=2).start().connect().domain("FRA")
    first = fra.create("A", {"n": 0})
    with pytest.raises(odsbus.Refused, match="max_objects"), fra.batch() as batch:
        batch.update(first, {"n": 1})
        batch.create("B")
        batch.create("C")
    assert synced_watch(fra).objects == {"A": odsbus.ObjectState({"n": 0}, False)}
    assert (first.owned, first.attributes) == (True, {"n": 0})


def test_misuse_of_a_batch_is_refused_with_its_cause(host, fra):
    flight, foreign = fra.create("A"), host.connect().domain("FRA").create("B")
    with fra.batch() as batch:
        for error, text, misuse in [
            (RuntimeError, "not as part of the open batch", lambda: flight.set("n", 1)),
            (RuntimeError, "not as part of the open batch", lambda: fra.create("C")),
            (RuntimeError, "cannot be nested", fra.batch().__enter__),
            (TypeError, "that create\\(\\) has returned", lambda: batch.update("A", {})),
            (ValueError, "another connection", lambda: batch.update(foreign, {})),
            (ValueError, "4 MB", lambda: batch.update(flight, {"chart": bytes(5_000_000)})),
        ]:
            with pytest.raises(error, match=text):
                misuse()
        for _ in range(4999):
            batch.update(flight, {})
        batch.delete(flight)
        with pytest.raises(odsbus.NotOwner, match="deleted earlier in this batch"):
            batch.update(flight, {})
        with pytest.raises(ValueError, match="5000 changes"):
            batch.create("D")
    with pytest.raises(RuntimeError, match="inside its with block"):
        batch.create("E")
    assert set(synced_watch(fra).objects) == {"B"}


def test_an_event_never_names_an_object_that_its_batch_has_deleted(fra):
    old, watch = fra.create("OLD"), synced_watch(fra)
    with fra.batch() as batch:
        batch.update(old, {"n": 1})
        batch.delete(batch.create("BRIEF"))
        batch.delete(old)
    fra.create("NEXT")
    assert [(one, one.more) for one in take(watch, 2)] == [
        (Deleted("OLD"), False),
        (Created("NEXT", {}), False),
    ]


def test_a_watch_of_several_patterns_is_resumed(host):
    with host.connect("hmi") as bus:
        bus.domain("FRA").watch(["FDS.>", "RWY.>"])
    host.connect().domain("FRA").create_all({"FDS.1": {}, "RWY.1": {}, "WX.1": {}})
    (watch,) = host.connect("hmi").resume()
    read_until(watch, Synced)
    assert set(watch.objects) == {"FDS.1", "RWY.1"}


@pytest.mark.parametrize("tags", [[], [f"T.{n}" for n in range(257)], ["a b"], [1], 1])
def test_bad_lists_of_patterns_are_refused(fra, tags):
    with pytest.raises((TypeError, ValueError), match="pattern"):
        fra.watch(tags)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_async_client_has_batches(host, fra, backend):
    watch = synced_watch(fra)

    async def main():
        async with odsbus.open_bus(socket=host.socket) as bus:
            async with bus.domain("FRA").batch() as batch:
                flights = [batch.create(f"FDS.{n}", {"runway": "25C"}) for n in range(3)]
            async with bus.domain("FRA").batch() as batch:
                for flight in flights:
                    batch.update(flight, {"runway": "07C"})

    anyio.run(main, backend=backend)
    events = follow_until(watch, lambda: runways(watch) == {"07C"})
    assert [one.more for one in events] == [True, True, False, True]
