"""Objects and watches through real daemons."""

import pytest

import odsbus
from odsbus import Changed, Created, Deleted, Live, ObjectState, Stale, Synced
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until


def take(watch, count):
    return [watch.get(PATIENCE_S) for _ in range(count)]


def synced_watch(domain, *arguments, **options):
    watch = domain.watch(*arguments, **options)
    read_until(watch, Synced)
    return watch


@pytest.fixture(params=["same host", "another host"])
def ends(request, site):
    """The owner's domain and the display's."""
    if request.param == "same host":
        hosts = [site.daemon("a", discovery_s=0).start()] * 2
    else:
        hosts = site.hosts("a", "b")
    return [host.connect().domain("FRA") for host in hosts]


@pytest.mark.smoke
def test_a_watch_sees_an_objects_whole_life(ends):
    owner, display = ends
    watch = display.watch("FDS.>")
    assert not watch.synced
    assert watch.get(PATIENCE_S) == Synced([])
    assert watch.synced
    flight = owner.create("FDS.LH224", {"CTD": "12:30", "runway": "25C"})
    flight.set("CTD", "12:44")
    flight.set("CTD", "12:44")
    flight.update({"CTD": "12:50", "stand": None})
    flight.delete()
    assert take(watch, 2) == [
        Created("FDS.LH224", {"CTD": "12:30", "runway": "25C"}, stale=False),
        Changed("FDS.LH224", {"CTD": "12:44"}),
    ]
    assert watch.objects == {"FDS.LH224": ObjectState({"CTD": "12:44", "runway": "25C"}, False)}
    assert take(watch, 3) == [
        Changed("FDS.LH224", {"CTD": "12:44"}),
        Changed("FDS.LH224", {"CTD": "12:50", "stand": None}),
        Deleted("FDS.LH224", "deleted"),
    ]
    assert watch.objects == {}
    flight.delete()
    with pytest.raises(odsbus.NotOwner, match="was deleted"):
        flight.set("CTD", "never")


def test_a_late_watch_gets_what_matches_as_it_is_now(ends):
    owner, display = ends
    for tag in ("FDS.LH224", "FDS.LH224.leg2", "WX.wind"):
        owner.create(tag, {"n": 0}).set("n", 1)
    owner.create("FDS.GONE").delete()
    owner._bus.domain("MUC").create("FDS.LH224")
    owner._bus.flush()
    for tags, expected in {
        "FDS.LH224": ["FDS.LH224"],
        "FDS.*": ["FDS.LH224"],
        "FDS.>": ["FDS.LH224", "FDS.LH224.leg2"],
        "*.*": ["FDS.LH224", "WX.wind"],
        "NONE.>": [],
    }.items():
        *created, synced = read_until(display.watch(tags), Synced)
        assert sorted(created, key=lambda event: event.tag) == [
            Created(tag, {"n": 1}) for tag in expected
        ]
        assert synced == Synced([])


def test_a_watch_of_some_attributes_sees_only_those(ends):
    owner, display = ends
    some, none = synced_watch(display, ">", ["CTD"]), synced_watch(display, ">", [])
    flight = owner.create("F", {"CTD": 1, "runway": "18"})
    flight.set("runway", "25C")
    flight.update({"CTD": 2, "runway": "07"})
    flight.set("CTD", 3)
    flight.delete()
    changes = [Changed("F", {"CTD": 2}), Changed("F", {"CTD": 3})]
    assert take(some, 4) == [Created("F", {"CTD": 1}), *changes, Deleted("F")]
    assert take(none, 2) == [Created("F", {}), Deleted("F")]


def test_creating_again_replaces_all_attributes_and_tells_the_former_owner(ends):
    first, second = ends
    watch = synced_watch(second)
    old = first.create("F", {"a": 1, "b": 2})
    assert watch.get(PATIENCE_S) == Created("F", {"a": 1, "b": 2})
    conflicts = first._bus.subscribe("_ODS.owner.conflict")
    new = second.create("F", {"a": 3})
    assert watch.get(PATIENCE_S) == Live("F", {"a": 3})
    assert conflicts.get(PATIENCE_S).value["tag"] == "F"
    with pytest.raises(odsbus.NotOwner, match="taken over"):
        old.set("a", 4)
    new.set("a", 5)
    assert watch.get(PATIENCE_S) == Changed("F", {"a": 5})


def test_closing_is_no_deletion_and_purging_is(ends):
    owner, display = ends
    kept = display.create("FDS.KEPT")
    owner.create("FDS.1", {"a": 1})
    watch = synced_watch(display)
    owner._bus.close()
    assert watch.get(PATIENCE_S) == Stale("FDS.1", "owner gone")
    assert Created("FDS.1", {"a": 1}, stale=True) in read_until(display.watch("*.1"), Synced)
    display.purge("FDS.>")
    assert watch.get(PATIENCE_S) == Deleted("FDS.1", "deleted")
    kept.set("a", 1)
    assert watch.get(PATIENCE_S) == Changed("FDS.KEPT", {"a": 1})


def test_an_owner_can_mark_its_object_stale_until_the_next_value(ends):
    owner, display = ends
    sensor = owner.create("WX.wind", {"kt": 12, "dir": 250})
    watch = synced_watch(display)
    sensor.mark_stale()
    sensor.set("kt", 14)
    assert take(watch, 2) == [
        Stale("WX.wind", "marked stale by its owner"),
        Live("WX.wind", {"kt": 14, "dir": 250}),
    ]


def test_an_owners_attributes_are_copies(host):
    route = ["ANEKI"]
    flight = host.connect().domain("FRA").create("F", {"route": route})
    flight.set("alternate", route)
    route.append("changed")
    flight.attributes["route"].append("changed")
    assert flight.attributes == {"route": ["ANEKI"], "alternate": ["ANEKI"]}


def test_bad_names_and_values_are_refused_and_change_nothing(host):
    bus = host.connect()
    domain = bus.domain("FRA")
    flight = domain.create("F", {"big": bytes(10 << 20)})
    for call in (
        lambda: bus.domain("A.B"),
        lambda: domain.create("FDS.*"),
        lambda: domain.create("F" * 240),
        lambda: domain.create("F", {"a.b": 1}),
        lambda: flight.set("special", 1),
        lambda: flight.update({"ok": 1, "delete": 1}),
        lambda: flight.set("n" * 250, 1),
        lambda: flight.set("n", 1 << 63),
        lambda: flight.set("too_much_in_all", bytes(10 << 20)),
        lambda: domain.watch(max_rate=0),
    ):
        with pytest.raises(ValueError, match=r"bad |64 bits|16 MB|above zero"):
            call()
    for call in (lambda: flight.update({"ok": 1, "n": {1}}), lambda: domain.watch(">", "CTD")):
        with pytest.raises(TypeError):
            call()
    flight.set("big", b"small")
    assert read_until(domain.watch(), Synced)[0] == Created("F", {"big": b"small"})


def test_the_subjects_of_objects_can_be_subscribed_to(host):
    bus = host.connect("fdps")
    messages = bus.subscribe("ODS.FRA.>")
    flight = bus.domain("FRA").create("FDS.LH224", {"CTD": 1})
    flight.set("CTD", 2)
    flight.update({"CTD": 3})
    flight.delete()
    assert [(one.subject, one.value, one.publisher) for one in take(messages, 4)] == [
        ("ODS.FRA.create.FDS.LH224", {"CTD": 1}, "fdps"),
        ("ODS.FRA.modify.FDS.LH224.CTD", 2, "fdps"),
        ("ODS.FRA.modify.FDS.LH224.special", {"CTD": 3}, "fdps"),
        ("ODS.FRA.modify.FDS.LH224.delete", None, "fdps"),
    ]


def test_real_publishers_are_made_on_demand_shared_and_dropped_with_the_last_watch(site):
    near, far = site.hosts("a", "b")
    for tag in ("FDS.1", "FDS.2", "WX.1"):
        near.connect().domain("FRA").create(tag)
    domain = far.connect().domain("FRA")
    assert far.status()["watched_objects"] == 0
    wide = synced_watch(domain, "FDS.>")
    answers = near.status()["counters"]["state_answers"]
    narrow = synced_watch(domain, "FDS.1")
    assert list(narrow.objects) == ["FDS.1"]
    assert near.status()["counters"]["state_answers"] == answers
    assert far.status()["watched_objects"] == 2
    wide.close()
    wait_until(lambda: far.status()["watched_objects"] == 1)
    narrow.close()
    wait_until(lambda: far.status()["watched_objects"] == 0)


CHURN = """
import json, odsbus, random, select, sys
rng = random.Random(1)
with odsbus.connect() as bus:
    domain, objects, n = bus.domain("FRA"), {}, 0
    while not select.select([sys.stdin], [], [], 0.001)[0]:
        for _ in range(40):
            n, tag = n + 1, f"F.{rng.randrange(3000)}"
            if tag not in objects:
                objects[tag] = domain.create(tag, {"n": n})
            elif rng.random() < 0.1:
                objects.pop(tag).delete()
            else:
                objects[tag].set("n", n)
        if n == 8000:
            print("busy")
    domain.create("END", {"n": n})
    print(json.dumps({tag: one.attributes for tag, one in objects.items()} | {"END": {"n": n}}))
    sys.stdin.read()
"""


def test_watches_that_join_during_updates_never_go_back_and_end_equal_to_the_publisher(site):
    near, *others = site.hosts("a", "b", "c")
    publisher = near.python(CHURN)
    assert publisher.line() == "busy"
    watches, events = [], []
    for host in (*others, near, *others):
        watches.append(host.connect().domain("FRA").watch(max_age=None))
        events.append(read_until(watches[-1], Synced))
    publisher.tell()
    final = publisher.json()
    for watch, seen in zip(watches, events, strict=True):
        seen += follow_until(watch, lambda watch=watch: "END" in watch.objects)
        assert {tag: state.attributes for tag, state in watch.objects.items()} == final
        highest = {}
        for event in seen:
            assert event.kind in ("created", "changed", "deleted", "synced")
            if event.kind in ("created", "changed"):
                assert event.attributes["n"] > highest.get(event.tag, 0)
                highest[event.tag] = event.attributes["n"]
    assert {"changed", "deleted"} <= {event.kind for event in events[0]}


def test_changing_what_a_watch_hands_out_does_not_change_the_watch(host):
    domain = host.connect().domain("FRA")
    watch = synced_watch(domain)
    domain.create("F", {"route": ["A"]}).set("stands", {"next": ["B"]})
    created, changed = take(watch, 2)
    created.attributes["route"].clear()
    changed.attributes["stands"]["next"].clear()
    watch.objects["F"].attributes["route"].append("wrong")
    assert watch.objects["F"].attributes == {"route": ["A"], "stands": {"next": ["B"]}}
    watch.close()
    assert watch.objects["F"].stale
    assert not watch.synced


def test_a_watch_recovers_from_an_interrupt_in_the_middle_of_an_event(host, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    domain = host.connect().domain("FRA")
    flight, watch = domain.create("F"), synced_watch(domain)
    flight.mark_stale()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("odsbus._client.core.objects.view.View.apply_state", interrupt)
        watch.get(PATIENCE_S)
    assert [event.kind for event in read_until(watch, Synced)] == ["gap", "stale", "synced"]


def test_many_objects_are_created_at_once_and_one_can_start_stale(host):
    fra = host.connect().domain("FRA")
    watch = host.connect().domain("FRA").watch(max_age=None)
    assert watch.get(20) == odsbus.Synced([])
    objects = {f"FDS.{number}": {"n": number} for number in range(1200)}
    with pytest.raises(ValueError, match="bad tag"):
        fra.create_all(objects | {"bad tag": {}})
    fra.create_all(objects)["FDS.7"].set("n", -1)
    fra.create("WX", stale=True)
    expected = [odsbus.Created(*one) for one in objects.items()]
    expected += [odsbus.Changed("FDS.7", {"n": -1}), odsbus.Created("WX", {}, stale=True)]
    assert [watch.get(20) for _ in expected] == expected


def test_creating_many_raises_a_refusal(site):
    fra = site.daemon("alpha", discovery_s=0, max_objects=5).start().connect().domain("FRA")
    with pytest.raises(odsbus.Refused, match="max_objects"):
        fra.create_all({f"FDS.{number}": {} for number in range(600)})


def test_a_filtered_watch_is_resumed_with_its_filters(host):
    flight = host.connect().domain("FRA").create("F", {"runway": "18", "kt": 10})
    first = host.connect("display")
    first.domain("FRA").watch(where={"runway": {"25C", "25L"}}, deadband={"kt": 5})
    first.close()
    (watch,) = host.connect("display").resume()
    assert watch.get(PATIENCE_S) == odsbus.Synced([])
    for name, value in ("runway", "25L"), ("kt", 11), ("runway", "18"):
        flight.set(name, value)
    assert watch.get(PATIENCE_S) == odsbus.Created("F", {"runway": "25L", "kt": 10})
    assert watch.get(PATIENCE_S) == odsbus.Deleted("F", "filtered")
