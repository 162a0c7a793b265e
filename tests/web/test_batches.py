"""Batches, removals, times and reasons on a page."""

from datetime import UTC, datetime

import pytest

from tests.processes import PATIENCE_S, wait_until
from tests.web.rig import Gateway

NOON, LATER = (datetime(2024, 3, 5, 12, 0, second, tzinfo=UTC) for second in (0, 30))
# At every event, it notes the runways that the flights and the runway object have.
LOOK = """(event) => {
    const runways = [...watch.objects.values()].map((one) => one.attributes.runway);
    if (runways.length) seen.add(`${runways.length} on ${[...new Set(runways)]}`);
    take({ kind: event.kind, more: event.more });
}"""


def details(page, tag):
    return page.run(f"JSON.parse(JSON.stringify(watch.objects.get('{tag}')))")


@pytest.mark.slow
def test_a_page_never_shows_part_of_a_batch(calm_host, connect):
    fra = calm_host.connect().domain("FRA")
    fra.create("WX.wind", {"runway": "not watched"})
    with fra.batch() as batch:  # More events than a frame has otherwise.
        tags = ["RWY.active", *(f"FDS.{number}" for number in range(1100))]
        objects = [batch.create(tag, {"runway": "25C"}) for tag in tags]

    def change_to(runway):
        with fra.batch() as batch:
            for one in objects:
                batch.update(one, {"runway": runway})

    def await_runway(page, runway):
        wait_until(lambda: page.run(f"seen.has('1101 on {runway}')"))

    gateway = Gateway(calm_host)
    plain, limited = pages = connect(gateway), connect(gateway)
    for page, options in (plain, "{}"), (limited, "{maxRate: 5}"):
        page.run("void (window.seen = new Set())")
        page.watch(tags=["FDS.>", "RWY.*"], callback=LOOK, options=options)
    assert plain.run("watch.pattern") == "FDS.> RWY.*"
    change_to("07C")
    await_runway(plain, "07C")
    assert plain.run("events.map((one) => one.more)") == [True] * 1100 + [False]
    change_to("18")
    await_runway(limited, "18")
    gateway.process.kill()
    change_to("07L")
    gateway.start()
    for page in pages:
        await_runway(page, "07L")
        whole = {f"1101 on {runway}" for runway in ("25C", "07C", "18", "07L")}
        assert set(page.run("[...seen]")) <= whole


@pytest.mark.slow
def test_a_page_has_removals_times_owners_and_reasons_also_after_a_break(calm_host, connect):
    sensor = calm_host.connect("sensor")
    fra = sensor.domain("FRA")
    wind = fra.create("wind", {"kt": 10, "gust": 25, "deg": 240}, at=NOON)
    emptied = fra.create("emptied", {"n": 1}, stale="off")
    gateway = Gateway(calm_host)
    page = connect(gateway)
    page.watch()
    assert details(page, "emptied")["reason"] == "off"
    wind.update({"kt": 12}, at=LATER, remove=["gust"])
    assert page.events_until("changed") == [
        {"kind": "changed", "tag": "wind", "attributes": {"kt": 12}, "removed": ["gust"]}
    ]
    assert details(page, "wind") == {
        "attributes": {"kt": 12, "deg": 240},
        "times": {"kt": "2024-03-05T12:00:30.000Z", "deg": "2024-03-05T12:00:00.000Z"},
        "revision": str(wind.revision),
        "owner": "sensor",
        "stale": False,
        "reason": None,
    }
    for reason in "iced", "thawing":
        wind.mark_stale(reason)
        assert page.events_until("stale") == [{"kind": "stale", "tag": "wind", "reason": reason}]
    wind.update({"kt": 12}, at=NOON, stale=True)  # The same value, so no watch has an event.
    wait_until(lambda: details(page, "wind")["revision"] == str(wind.revision))
    assert details(page, "wind")["times"]["kt"] == "2024-03-05T12:00:00.000Z"

    gateway.process.kill()
    wind.update(remove=["deg"], stale=True)
    emptied.update(remove=["n"], stale=True)
    sensor.flush()
    gateway.start()
    changes = [one for one in page.events_until("synced") if one["kind"] == "changed"]
    assert {one["tag"]: one["removed"] for one in changes} == {"wind": ["deg"], "emptied": ["n"]}
    assert details(page, "emptied")["attributes"] == {}
    assert details(page, "wind") == {
        "attributes": {"kt": 12},
        "times": {"kt": "2024-03-05T12:00:00.000Z"},
        "revision": str(wind.revision),
        "owner": "sensor",
        "stale": True,
        "reason": "thawing",
    }
    sensor.close()  # The objects are stale already, but no longer for their owner's reasons.
    told = page.events_until("stale")[0]
    assert told["reason"] not in ("thawing", "off")
    assert details(page, told["tag"])["reason"] == told["reason"]


@pytest.mark.slow
def test_a_page_that_fell_behind_gets_the_revision_of_an_object_with_the_same_values(calm_host):
    bus = calm_host.connect()
    flight = bus.domain("FRA").create("F", {"n": 0})
    with Gateway(calm_host).session() as page:
        page.ask("watch", domain="FRA", max_age=0.1, states=True)
        page.events_until("synced")
        for number in 1, 0:
            flight.set("n", number)
        bus.flush(PATIENCE_S)
        page.idle_for(0.2)
        events = page.events_until("synced")
    assert [one["kind"] for one in events] == ["gap", "state", "synced"]
    assert events[1]["state"]["revision"] == str(flight.revision)


def test_a_client_of_the_first_release_gets_whole_batches_and_null_for_a_removal(calm_host):
    fra = calm_host.connect().domain("FRA")
    wind, runway = fra.create("wind", {"kt": 10, "gust": 25}), fra.create("runway")
    with Gateway(calm_host).session() as page:
        page.ask("watch", domain="FRA")
        page.events_until("synced")
        with fra.batch() as batch:
            batch.update(wind, {"kt": 12}, remove=["gust"])
            batch.update(runway, {"name": "07C"})
        changes = [one["attributes"] for one in page.ask("more", count=1)["events"]]
    assert changes == [{"kt": 12, "gust": None}, {"name": "07C"}]
