"""What becomes of clients, and of all they have open, when the allow rules change."""

import queue
from types import SimpleNamespace

import pytest

import odsbus
from tests.daemon.rules import ALL, USUAL, allow, change_rules, hang_up, refused, reload, values
from tests.processes import PATIENCE_S, read_until, wait_until


def test_a_reload_ends_what_is_open_and_a_display_is_told(guarded, free):
    reload(guarded, allow(**ALL))
    free.domain("FRA").create("RWY.25C", {"open": True})
    bus, shown = guarded.connect(), queue.Queue()
    kept, lost, advisories = map(bus.subscribe, ("WX.kept", "RWY.lost", "_ODS.config.>"))
    watch = bus.domain("FRA").watch("RWY.25C", callback=shown.put)
    bus.serve("RWY.lights", SimpleNamespace(on=lambda: True))
    assert [shown.get(timeout=PATIENCE_S).kind for _ in range(2)] == ["created", "synced"]
    change_rules(guarded, bus, **USUAL)
    assert advisories.get(PATIENCE_S).subject == "_ODS.config.reloaded"
    assert [shown.get(timeout=PATIENCE_S).kind for _ in range(2)] == ["gap", "stale"]
    assert watch.objects["RWY.25C"].stale and not watch.synced
    free.publish("RWY.lost", 1)
    free.publish("WX.kept", 2)
    assert values(kept, 1) == [2]
    assert "subscribe to RWY.lost" in lost.get(PATIENCE_S).reason
    with refused("subscribe to RWY.lost"):
        lost.get(PATIENCE_S)

    def is_unserved():
        try:
            assert not free.invoke_all("RWY.lights", "on", timeout=PATIENCE_S).values
        except odsbus.NoServant:
            return True

    wait_until(is_unserved)


def test_a_reload_stops_a_publisher_and_turns_its_objects_stale(guarded, free):
    reload(guarded, allow(**ALL))
    bus, watch = guarded.connect(), free.domain("FRA").watch("*.barred")
    lost, kept = (bus.domain("FRA").create(tag, {"n": 0}) for tag in ("RWY.barred", "FDS.barred"))
    bus.publish("RWY.state", 0)
    bus.flush(PATIENCE_S)
    change_rules(guarded, bus, **USUAL)
    assert read_until(watch, odsbus.Stale)[-1] == odsbus.Stale("RWY.barred", "owner gone")
    with refused("publish on RWY.state"):
        bus.publish("RWY.state", 1)
    bus.flush(PATIENCE_S)
    with refused("publish on ODS.FRA.create.RWY.barred"):
        lost.set("n", 1)
    kept.set("n", 1)
    assert read_until(watch, odsbus.Changed)[-1].tag == "FDS.barred"
    late = bus.domain("FRA")
    change_rules(guarded, bus, **ALL)
    assert late.watch("RWY.barred").get(PATIENCE_S) == odsbus.Created("RWY.barred", {"n": 0}, True)
    late.create("RWY.barred", {"n": 2})
    assert read_until(watch, odsbus.Live)[-1].attributes == {"n": 2}


def test_an_active_member_that_loses_its_group_stands_by_and_leaves_nothing_live(guarded, free):
    bus, watch = guarded.connect(), free.domain("FRA").watch("FDS.grouped")
    member = bus.domain("FRA").standby("taxi-group", "FDS.grouped")
    read_until(member, odsbus.Active)
    bus.domain("FRA").create("FDS.grouped")
    change_rules(guarded, bus, **USUAL | {"names": []})
    assert "use the name 'taxi-group'" in member.get(PATIENCE_S).reason
    assert not member.active
    assert read_until(watch, odsbus.Stale)[-1].tag == "FDS.grouped"


def test_a_client_that_loses_its_name_is_refused_until_the_rule_is_back(guarded, free):
    bus, watch = guarded.connect("fdps"), free.domain("FRA").watch("FDS.back")
    flight, messages = bus.domain("FRA").create("FDS.back", {"n": 0}), bus.subscribe("WX.back")
    reload(guarded, allow(**USUAL | {"names": []}))
    read_until(watch, odsbus.Stale)
    assert messages.get(PATIENCE_S).kind == "gap"
    for call in (lambda: flight.set("n", 1), lambda: bus.publish("WX.a.wind", 1), bus.flush):
        with refused("use the name 'fdps'"):
            call()
    reload(guarded, allow(**USUAL))
    assert read_until(watch, odsbus.Live)[-1].attributes == {"n": 0}
    free.publish("WX.back", 1)
    assert values(messages, 1) == [1]


def test_saved_registrations_are_resumed_all_or_none_and_outlast_a_mistaken_rule(guarded):
    with guarded.connect("taxi-saved") as bus:
        bus.subscribe("_ODS.host.>"), bus.subscribe("WX.saved")
        change_rules(guarded, bus, **USUAL | {"subscribe": ["_ODS.>"]})
    bus = guarded.connect("taxi-saved")
    with refused("subscribe to WX.saved, which is saved"):
        bus.resume()
    change_rules(guarded, bus, **USUAL)
    assert [one.pattern for one in bus.resume()] == ["_ODS.host.>", "WX.saved"]


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (allow(publsh=[">"]), "allow[1].publsh: unknown key: did you mean publish?"),
        (allow(**ALL)[:-5], "at end of document"),
        ("", "no rule is left"),
    ],
    ids=["misspelt", "cut short", "empty"],
)
def test_a_bad_file_keeps_the_old_rules_and_is_a_trouble_until_it_is_mended(guarded, tables, words):
    bus = guarded.connect()
    advisories = bus.subscribe("_ODS.config.>")
    hang_up(guarded.configure(tables), "The old rules stay in use")
    assert advisories.get(PATIENCE_S).subject == "_ODS.config.failed"
    assert any(words in trouble for trouble in bus.status()["troubles"])
    with refused("subscribe to RWY"):
        bus.subscribe("RWY")
    reload(guarded, "lease_s = 5\n" + allow(**USUAL))
    assert advisories.get(PATIENCE_S).value["restart"] == ["limits.lease_s"]
    assert not any(words in trouble for trouble in bus.status()["troubles"])


def test_a_daemon_that_returns_with_narrower_rules_deletes_nothing_and_hides_nothing(site):
    site.use_key()
    guarded, free = site.start(site.daemon("a").configure(allow(**ALL)), site.daemon("b"))
    bus, observer = guarded.connect(), free.connect()
    watch, messages = observer.domain("FRA").watch(max_age=None), bus.subscribe("RWY.state")
    lost, kept = bus.domain("FRA").create("RWY.25C"), bus.domain("FRA").create("FDS.1")
    bus.flush(PATIENCE_S)
    guarded.stop()
    assert messages.get(PATIENCE_S).kind == "gap"
    bus.publish("RWY.state", "buffered while the daemon was away")
    guarded.configure(allow(**USUAL)).start()
    with refused("publish on RWY.state"):
        bus.flush(PATIENCE_S)
    with refused("publish on ODS.FRA.create.RWY.25C"):
        lost.set("n", 1)
    with refused("subscribe to RWY.state"):
        read_until(messages, odsbus.Message)
    read_until(watch, odsbus.Live)
    kept.set("n", 1)
    bus.flush(PATIENCE_S)
    read_until(observer.domain("FRA").watch("*.*"), odsbus.Synced)
    observer.domain("FRA").create("last")
    wait_until(lambda: getattr(watch.get(PATIENCE_S), "tag", "") == "last")
    assert (watch.objects["RWY.25C"].stale, watch.objects["FDS.1"].stale) == (True, False)
