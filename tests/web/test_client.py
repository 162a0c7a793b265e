"""odsbus.js in Chromium, against a real gateway and daemon."""

import re
import signal
import threading
from datetime import UTC, datetime, timedelta, timezone
from importlib.resources import files
from types import SimpleNamespace

import pytest

import odsbus
from tests.processes import PATIENCE_S, wait_until
from tests.web.rig import Gateway


def brief(events):
    return sorted((event["kind"], event.get("tag")) for event in events)


def test_a_watch_has_the_events_of_the_python_client(calm_host, connect):
    owner = calm_host.connect().domain("FRA")
    flight = owner.create("FDS.1", {"CTD": "12:30", "stand": "A1"})
    python = owner.watch(attributes=["CTD"])
    page = connect(Gateway(calm_host))
    events = page.watch(options="{attributes: ['CTD']}")
    flight.set("stand", "A2")
    flight.set("CTD", "12:44")
    flight.mark_stale()
    events += page.events_until("stale")
    assert page.objects == {"FDS.1": {"attributes": {"CTD": "12:44"}, "stale": True}}
    flight.set("CTD", "12:50")
    flight.delete()
    events += page.events_until("deleted")
    expected = [python.get(PATIENCE_S)]
    while expected[-1].kind != "deleted":
        expected.append(python.get(PATIENCE_S))
    fields = [{name: getattr(one, name) for name in ("kind", *one.__slots__)} for one in expected]
    assert events == fields
    assert page.objects == {}


def test_values_cross_unchanged_both_ways(calm_host, connect):
    when = datetime(2024, 3, 5, 12, 0, 1, 250_000, UTC)
    values = [
        None,
        True,
        -1,
        0.5,
        1e300,
        2**53 - 1,
        2**53 + 1,
        -(2**63),
        'é\u2028"\\ 9007199254740993,',
    ]
    values += [b"\0\xff", when, float("inf"), float("nan"), odsbus.ObjectRef.for_subjects("WX")]
    values += [{"$bytes": "text"}, {"$float": "12"}, {"__proto__": {"a": 1}}, [[{"k": [b""]}]]]
    got = []
    bus = calm_host.connect()
    bus.serve("echo", SimpleNamespace(take=lambda *arguments: got.extend(arguments)))
    page = connect(Gateway(calm_host, "--allow-invoke", "echo"))
    page.run("bus.subscribe('v', take).ready")
    bus.publish("v", values, headers={"h": 1})
    wait_until(lambda: page.run("events.length"))
    kinds = page.run("events[0].value.slice(5, 13).map((one) => one.constructor.name).join()")
    assert kinds == "Number,BigInt,BigInt,String,Uint8Array,Date,Number,Number"
    assert page.run("[events[0].publisher, events[0].headers, ({}).a]") == [
        bus.name,
        {"h": 1},
        None,
    ]
    page.run("bus.invoke('echo', 'take', events[0].value)")
    assert repr(got) == repr(values)


def test_a_call_says_how_it_failed_and_is_never_queued(calm_host, connect):
    started, release = threading.Event(), threading.Event()
    servant = SimpleNamespace(divide=lambda n: 6 // n, hang=lambda: (started.set(), release.wait()))
    calm_host.connect().serve("a", servant)
    gateway = Gateway(calm_host, "--allow-invoke", "a", "--allow-invoke", "b")
    page = connect(gateway)
    wait_until(lambda: page.run("bus.connected"))
    assert page.run("bus.invoke('a', 'divide', [2])") == 3
    name, _, kind = page.failure_of("bus.invoke('a', 'divide', [0])")
    assert (name, kind) == ("RemoteError", "ZeroDivisionError")
    assert page.failure_of("bus.invoke('b', 'divide')")[0] == "NoServant"
    assert page.failure_of("bus.invoke('c', 'divide')")[0] == "Refused"
    assert page.failure_of("bus.invoke('a', 'divide', [new Map()])")[0] == "TypeError"
    assert page.failure_of("bus.subscribe('a..b', take).ready")[0] == "ValueError"
    assert "empty token" in page.events_until("gap")[0]["reason"]
    page.run("void (window.call = bus.invoke('a', 'hang', [], {timeout: 60})).catch(() => {})")
    assert started.wait(PATIENCE_S)
    gateway.process.kill()
    assert "may have run" in page.failure_of("call")[1]
    release.set()
    assert page.failure_of("bus.invoke('a', 'divide', [2])")[0] == "NotConnected"


def test_only_a_page_that_has_shown_a_change_confirms_it(calm_host, connect):
    flight = calm_host.connect().domain("FRA").create("F")
    gateway = Gateway(calm_host, "--allow-name", "*")
    connect(gateway, name="taxi").watch(callback="(one) => (take(one), one.confirm())")
    idle = connect(gateway, name="idle")
    idle.watch()
    flight.set("n", 1, confirm=["taxi"], timeout=PATIENCE_S)
    with pytest.raises(odsbus.NotConfirmed) as failure:
        flight.set("n", 2, confirm=["idle"], timeout=0.5)
    assert failure.value.missing == ["idle"]
    wait_until(lambda: idle.objects["F"]["attributes"] == {"n": 2})


def test_a_page_can_filter_its_watch(calm_host, connect):
    domain = calm_host.connect().domain("FRA")
    low, _ = (domain.create(tag, {"feet": feet}) for tag, feet in [("low", 900), ("high", 9000)])
    page = connect(Gateway(calm_host))
    page.watch(options="{where: {feet: {high: 1000}}, deadband: {feet: 50}}")
    assert list(page.objects) == ["low"]
    for feet in 910, 1000, 1001:
        low.set("feet", feet)
    assert page.events_until("deleted") == [
        {"kind": "changed", "tag": "low", "attributes": {"feet": 1000}, "removed": []},
        {"kind": "deleted", "tag": "low", "reason": "filtered"},
    ]


def test_after_a_break_only_what_was_deleted_is_deleted(calm_host, connect):
    owner, doomed = calm_host.connect(), calm_host.connect()
    kept, deleted = (owner.domain("FRA").create(tag, {"n": 1}) for tag in ("kept", "deleted"))
    doomed.domain("FRA").create("orphan", {"n": 1})
    gateway = Gateway(calm_host)
    page = connect(gateway)
    page.watch()
    page.run("window.heard = []; bus.subscribe('a', (one) => heard.push(one.kind)).ready")
    gateway.process.kill()
    wait_until(lambda: not page.run("watch.synced || bus.connected"))
    tags = ["deleted", "kept", "orphan"]
    assert brief(page.run("events.splice(0)")) == [("gap", None), *(("stale", one) for one in tags)]

    # The orphan's owner and its daemon both end, so nobody on the bus knows of it any more.
    doomed.close()
    calm_host.kill()
    calm_host.start()
    kept.set("n", 2)
    deleted.delete()
    owner.domain("FRA").create("new")
    wait_until(lambda: owner.connected)
    owner.flush()
    gateway.start()
    events = brief(page.events_until("synced"))
    assert events == [
        ("created", "new"),
        ("deleted", "deleted"),
        ("live", "kept"),
        ("synced", None),
    ]
    assert page.objects == {
        "kept": {"attributes": {"n": 2}, "stale": False},
        "orphan": {"attributes": {"n": 1}, "stale": True},
        "new": {"attributes": {}, "stale": False},
    }
    wait_until(lambda: owner.publish("a", 1) or page.run("heard.length > 1"))
    assert page.run("heard.slice(0, 2)") == ["gap", "message"]


def test_a_gateway_on_another_host_can_take_over(site, connect):
    first, second = site.hosts("a", "b", lease_s=60)
    flight = first.connect().domain("FRA").create("F", {"n": 1})
    gateway = Gateway(first)
    page = connect(gateway)
    page.watch()
    gateway.process.kill()
    flight.set("n", 2)
    gateway.start(second)
    assert [one["kind"] for one in page.events_until("synced")] == [
        "gap",
        "stale",
        "live",
        "synced",
    ]
    assert page.objects == {"F": {"attributes": {"n": 2}, "stale": False}}


def test_a_gateway_that_hangs_turns_everything_stale(site, connect):
    host = site.daemon("a", discovery_s=0, lease_s=2).start()
    flight = host.connect().domain("FRA").create("F", {"n": 1})
    gateway = Gateway(host)
    page = connect(gateway)
    page.watch()
    gateway.process.signal(signal.SIGSTOP)
    page.events_until("stale")
    wait_until(lambda: not page.run("bus.connected"))
    assert page.run("[bus.connected, bus.problem]") == [
        False,
        "the gateway does not answer in time",
    ]
    flight.set("n", 2)
    gateway.process.signal(signal.SIGCONT)
    wait_until(lambda: page.objects == {"F": {"attributes": {"n": 2}, "stale": False}})


def test_a_page_that_was_frozen_for_a_lease_takes_no_old_news(site, connect):
    host = site.daemon("a", discovery_s=0, lease_s=2).start()
    bus = host.connect()
    flight = bus.domain("FRA").create("F", {"n": 0})
    bus.serve("go", SimpleNamespace(go=lambda: [flight.set("n", n) for n in range(1, 101)]))
    page = connect(Gateway(host, "--allow-invoke", "go"))
    page.watch()
    page.run("""() => {
        bus.invoke("go", "go").catch(() => {});
        for (const end = Date.now() + 2500; Date.now() < end; );
    }""")
    events = page.events_until("synced")
    assert [one["kind"] for one in events] == ["gap", "stale", "live", "synced"]
    assert events[2]["attributes"] == {"n": 100}


def test_a_slow_page_gets_the_present_and_not_every_change(site, connect):
    host = site.daemon("a", discovery_s=0).start()
    flight = host.connect().domain("FRA").create("F", {"n": 0})
    page = connect(Gateway(host))
    slow = "(one) => { take(one); for (const end = Date.now() + 10; Date.now() < end; ); }"
    page.watch(callback=slow, options="{maxAge: 0.5}")
    for number in range(1, 10_001):
        flight.set("n", number)
    wait_until(lambda: page.objects == {"F": {"attributes": {"n": 10_000}, "stale": False}})
    kinds = page.run("events.map((one) => one.kind)")
    assert "gap" in kinds
    assert len(kinds) < 1000


def test_it_waits_for_a_daemon_and_survives_a_callback_that_throws(site, connect, open_page):
    host = site.daemon("a", discovery_s=0, lease_s=60)
    page = connect(Gateway(host))
    wait_until(lambda: "no odsbus daemon" in page.run("bus.problem"))
    host.start().connect().domain("FRA").create("F")
    page.watch(callback="(one) => { take(one); throw new Error('mine'); }")
    assert len(open_page.faults) >= 2
    assert all("mine" in fault for fault in open_page.faults)
    open_page.faults.clear()
    page.run("bus.close()")
    assert page.objects == {"F": {"attributes": {}, "stale": True}}
    assert page.run("events") == []
    wait_until(lambda: not any(client["watches"] for client in host.status()["clients"]))


def test_the_declarations_name_all_that_is_public(calm_host, connect):
    page = connect(Gateway(calm_host))
    declarations = (files("odsbus.daemons.web") / "static/odsbus.d.ts").read_text()
    members = """(object) => {
        const names = [];
        for (; object && object !== Object.prototype; object = Object.getPrototypeOf(object)) {
            names.push(...Object.getOwnPropertyNames(object));
        }
        return names.filter((name) => name[0] !== "_" && name !== "constructor");
    }"""
    for interfaces, value in {
        "Bus": "bus",
        "Domain": "bus.domain('FRA')",
        "Subscription": "bus.subscribe('a', take)",
        "Watch|Subscription": "bus.domain('FRA').watch('>', take)",
    }.items():
        bodies = re.findall(rf"interface (?:{interfaces}) .*?\n}}", declarations, re.DOTALL)
        declared = re.findall(r"^  (?:readonly )?(\w+)[(:]", "".join(bodies), re.MULTILINE)
        assert set(page.run(f"({members})({value})")) == set(declared)
    exported = re.findall(r"export (?:function|class) (\w+)", declarations)
    assert sorted(page.run("Object.keys(odsbus)")) == sorted(exported)


def test_rare_values_arrive_and_what_cannot_be_read_is_a_gap(calm_host, connect):
    long_ago = datetime(1890, 1, 1, tzinfo=timezone(timedelta(minutes=53, seconds=28)))
    values = {"large": 2**62, "lines": "\n" * 4_000_000, "time": long_ago}
    flight = calm_host.connect().domain("FRA").create("F", values)
    page = connect(Gateway(calm_host))
    page.run("void (window.watch = bus.domain('FRA').watch('>', ({ kind }) => take({ kind })))")
    page.events_until("synced")
    read = "({ large, lines, time }) => [String(large), lines.length, +time]"
    shown = page.run(f"({read})(watch.objects.get('F').attributes)")
    assert shown == [str(2**62), 4_000_000, long_ago.timestamp() * 1000]
    page.run("void (window.atob = () => { throw new Error('out of memory') })")
    flight.update({"lines": "", "bytes": b"x"})
    page.events_until("stale")
    assert page.run("watch.synced") is False
