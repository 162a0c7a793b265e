"""The release's ledger. make/ledger.py shows what happened to it."""

import queue
import sqlite3
from contextlib import closing

import pytest

import odsbus
from odsbus import Message
from tests.processes import PATIENCE_S, wait_until
from tests.release.samples import FOREVER_S, copy, json_output
from tests.release.values import EVERY_TYPE


def daemon(site, name):
    host = site.daemon(name, discovery_s=0, lease_s=60, remember_ids_s=FOREVER_S)
    copy(f"ledger/{name}", host.folder)
    return host


@pytest.fixture
def alpha(site):
    return daemon(site, "alpha").start()


def take(messages, count):
    return [messages.get(PATIENCE_S) for _ in range(count)]


def test_it_is_whole_before_any_daemon_has_opened_it(site):
    host = daemon(site, "alpha")
    [report] = json_output(host, "ledger", "verify", "--state-dir", host.folder)
    assert (report["messages"], report["problems"]) == (7, [])


def test_each_listener_gets_its_backlog_in_order(alpha):
    bus = alpha.connect()
    wait_until(lambda: bus.status()["advisories"].get("ledger.expired"))  # The one for an hour.
    assert {one.name: (one.patterns, one.backlog) for one in bus.listeners()} == {
        "auditor": (["WF.audit.>"], 1),
        "engine": (["WF.>"], 4),
        "printer": (["PRINT.>"], 2),
        "weather": (["WX.>"], 0),
    }
    backlog = take(bus.subscribe("WF.>", durable="engine"), 4)
    cleared = Message("WF.audit.cleared", "LH224", "tower")
    assert backlog == [
        Message("WF.step", 2, "fdps"),
        Message("WF.plan", EVERY_TYPE, "fdps", {"priority": 9}),
        Message("WF.slot", "for a century", "fdps"),
        cleared,
    ]
    assert [one.id for one in backlog] == ["step-2", "plan", "century", "cleared"]
    assert [one.redelivered for one in backlog] == [True, False, False, False]
    assert take(bus.subscribe("WF.audit.>", durable="auditor"), 1) == [cleared]

    for message in backlog:
        message.ack()
    wait_until(lambda: {one.name: one.backlog for one in bus.listeners()}["engine"] == 0)
    assert "ledger.damaged" not in bus.status()["advisories"]


def test_certified_calls_run_in_order(alpha):
    calls = queue.Queue()

    class Printer:
        def print_strip(self, flight, copies):
            call = odsbus.current_call()
            calls.put((call.subject, call.caller, call.id, flight, copies))

    alpha.connect().serve("PRINT.>", Printer(), durable="printer")
    assert [calls.get(timeout=PATIENCE_S) for _ in range(2)] == [
        ("PRINT.strips", "tower", "strip-1", "LH224", 2),
        ("PRINT.strips", "fdps", "strip-2", "BA901", 1),
    ]


def test_a_repeated_id_is_dropped_even_if_its_message_has_left(alpha):
    fdps = alpha.connect("fdps")
    # Steps 1 and 3 were acknowledged, "hour" has expired, and "cleared" was another publisher's.
    for id in "step-1", "step-2", "step-3", "plan", "hour", "century", "strip-2", "cleared", "new":
        fdps.publish("WX.again", id, certified=True, id=id, timeout=PATIENCE_S)
    messages = alpha.connect().subscribe("WX.>", durable="weather")
    assert [one.id for one in take(messages, 2)] == ["cleared", "new"]


def test_first_time_knows_the_ids_that_the_release_recorded(alpha):
    backlog = take(alpha.connect().subscribe("WF.>", durable="engine"), 2)
    with closing(sqlite3.connect(copy("ledger", alpha.folder / "all") / "engine.db")) as database:
        options = {"listener": "engine", "remember": FOREVER_S}
        assert [odsbus.first_time(database, one, **options) for one in backlog] == [False, True]


def test_an_acknowledgement_kept_for_another_hosts_ledger_reaches_it(site):
    alpha, _ = site.start(daemon(site, "alpha"), daemon(site, "bravo"))
    [message] = take(alpha.connect().subscribe("WX.>", durable="weather"), 1)
    assert (message, message.id) == (Message("WX.EDDF", 2, "metar"), "metar-2")
