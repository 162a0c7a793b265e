"""`odsbus top` and `odsbus why`, on real daemons."""

import json
import os
import re
import signal
import threading
from contextlib import contextmanager

import pytest

import odsbus
from tests.commands.helpers import LEAVE_SCREEN, finish, run, terminal
from tests.daemon.rules import allow
from tests.processes import PATIENCE_S, read_until, wait_until

MARKUP = "[bold]x[/nope]"


@contextmanager
def repeating(*actions):
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.005):
            for action in actions:
                action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def by_name(rows):
    return {row["name"]: row for row in rows}


def explained(host, *questions):
    """What `why` says to each question, asked side by side."""
    asking = [
        host.command("why", *words.split(), "--json", "--seconds", "1") for words in questions
    ]
    results = [finish(process) for process in asking]
    assert [(result.status, result.stderr) for result in results] == [(0, "")] * len(results)
    return [json.loads(result.lines[0]) for result in results]


def test_top_shows_the_whole_bus_and_says_when_it_knows_nothing(site):
    alpha, beta = site.hosts("alpha", "beta")
    radar, display = beta.connect("radar"), alpha.connect(MARKUP)
    display.subscribe("PLOT", callback=lambda _: None)
    radar.domain("FRA").create("RWY.18")
    radar.certify("WF.>", listeners=["audit"])
    for _ in range(3):
        radar.publish("WF.step", 1, certified=True)
    with repeating(lambda: radar.publish("PLOT", 1)):
        with terminal(100, 20) as (screen, device):
            live = alpha.command("top", "--interval", "0.2", stdout=device)
        piped = beta.command("top", "--interval", "0.2")
        status, [line], _ = run(alpha, "top", "--once", "--json", "--interval", "1")
    load = json.loads(line)
    hosts, clients = by_name(load["hosts"]), by_name(load["clients"])
    assert (status, [host["state"] for host in hosts.values()]) == (0, ["up", "up"])
    assert hosts["beta"]["published_per_s"] > 0 == hosts["alpha"]["published_per_s"]
    assert hosts["alpha"]["packets_received_per_s"] > 0
    assert (hosts["beta"]["objects"], hosts["beta"]["owed"]) == (1, 3)
    assert clients["radar"]["published_per_s"] > 0 == clients["radar"]["delivered_per_s"]
    assert clients[MARKUP]["delivered_per_s"] > 0 == clients[MARKUP]["published_per_s"]
    assert (clients["radar"]["host"], clients["radar"]["pid"]) == ("beta", os.getpid())
    (audit,) = load["listeners"]
    assert audit.pop("oldest_s") >= 0
    assert audit == {"host": "beta", "name": "audit", "connected": False, "backlog": 3}
    status, lines, _ = finish(piped)
    assert status == 0 and lines[0].startswith("2 hosts up, ")
    assert any(re.fullmatch(r"audit +AWAY +3 +[\d.]+ s +beta", line) for line in lines)

    screen.await_frame("2 hosts up", MARKUP, "radar", "not shown: ")
    beta.kill()
    status, [line], stderr = run(alpha, "top", "--once", "--json", "--interval", "0.2")
    dead = json.loads(line)["hosts"][0]
    assert (status, dead["name"], dead["published_per_s"]) == (1, "beta", None)
    assert "no report from beta" in stderr
    assert "radar" not in "".join(screen.await_frame("1 HOST MISSING", "SILENT"))
    alpha.kill()
    assert "alpha" not in "".join(screen.await_frame("NO FIGURES")).replace(alpha.socket, "")
    alpha.start()
    screen.await_frame("1 host up")
    live.signal(signal.SIGTERM)
    assert live.wait() == 0
    assert LEAVE_SCREEN in screen.await_end().raw


def test_why_finds_the_broken_link_of_each_chain(site):
    alpha, beta = site.hosts("alpha", "beta")
    met, display = alpha.connect("met"), beta.connect("display")
    for pattern in ("WX.*.wind", "ATIS.>", "RWY.state"):
        display.subscribe(pattern, callback=lambda _: None)
    flight = met.domain("FRA").create("FDS.LH224", {"CTD": "12:30"})
    watch = display.domain("FRA").watch("FDS.>", ["CTD"], max_age=None)
    with alpha.connect("tower") as tower:
        tower.domain("FRA").create("FDS.BA901")
    with beta.connect() as audit:
        audit.subscribe("WF.>", durable="audit")
    for subject in "ATIS.EDDF", "WF.step":
        met.publish(subject, 1)
    met.flush()
    with repeating(
        lambda: met.publish("WX.EDDF.wind", 1),
        lambda: met.publish("WX.EDDF.qnh", 1),
        lambda: flight.set("stand", "A1"),
        lambda: flight.set("CTD", "12:44"),
    ):
        text = beta.command("why", "WX.EDDF.wind")
        flows, unheard, rare, silent, tracked, filtered, stale, unknown, away = explained(
            beta,
            "WX.EDDF.wind",
            "WX.EDDF.qnh",
            "ATIS.EDDF",
            "RWY.state",
            "FDS.LH224 --domain FRA",
            "ODS.FRA.modify.FDS.LH224.stand",
            "FDS.BA901 --domain FRA",
            "FDS.none --domain FRA",
            "WF.step",
        )
        lines = text.rest()
    (publisher,), (taker,) = flows["publishers"], flows["takers"]
    assert (publisher["client"], publisher["host"]) == ("met", "alpha")
    assert (taker["client"], taker["host"], taker["pattern"]) == ("display", "beta", "WX.*.wind")
    assert publisher["count"] > 0 and taker["arrived"] > 0
    assert flows["verdict"].startswith("it flows")
    assert lines[0].startswith("WX.EDDF.wind: it flows")
    assert any(line.startswith("  display on beta subscribes to WX.*.wind: ") for line in lines)
    assert unheard["verdict"] == "nobody gets it"
    assert rare["verdict"] == "nothing was published in 1 s"
    assert [(one["client"], one["count"]) for one in rare["publishers"]] == [("met", 0)]
    assert silent["verdict"].startswith("nobody publishes it")
    assert tracked["verdict"].startswith("it flows")
    assert tracked["owners"] == [{"host": "alpha", "client": "met", "state": "live"}]
    assert [one["pattern"] for one in tracked["takers"]] == [watch.pattern]
    assert "the watches leave this attribute out" in filtered["verdict"]
    assert stale["verdict"] == "its object is stale: owner gone"
    assert unknown["verdict"] == "nobody owns such an object"
    assert (away["away"], away["verdict"]) == (["audit"], "nobody gets it now: audit away")


def test_why_names_a_standby_group_that_has_no_active_member(site):
    alpha, beta, gamma = site.hosts("alpha", "beta", "gamma")
    first = alpha.connect("first").domain("FRA").standby("fdps", "FDS.>", weight=2)
    wait_until(lambda: first.get(PATIENCE_S).kind == "active")
    second = beta.connect("second").domain("FRA").standby("fdps", "FDS.>")
    assert second.get(PATIENCE_S).kind == "standby"
    [before] = explained(beta, "FDS.LH224 --domain FRA")
    assert before["verdict"] == "nobody owns such an object"
    assert [(one["group"], one["active"]) for one in before["takers"]] == [
        ("fdps", True),
        ("fdps", False),
    ]
    alpha.kill()
    gamma.kill()  # So beta has no majority.
    lines = run(beta, "why", "FDS.LH224", "--domain", "FRA", "--seconds", "0").lines
    assert "no member of the standby group fdps is known to be active. Nothing is" in lines[0]
    assert "  second on beta watches FDS.>: standing by in fdps, 0 reached its host" in lines


def test_why_names_a_reader_that_was_given_a_gap(site):
    host = site.daemon("alpha", discovery_s=0, backlog_bytes=100_000).start()
    slow, bus = host.connect("slow").subscribe("RADAR.>"), host.connect("radar")
    for _ in range(60):
        bus.publish("RADAR.plots", bytes(50_000))
    wait_until(lambda: host.status()["advisories"].get("consumer.slow"))
    dropped, other = explained(host, "RADAR.plots", "WX.wind")
    assert dropped["takers"][0]["gaps"] > 0
    assert f"slow reads {slow.pattern} too slowly" in dropped["events"][0]["text"]
    assert other["events"] == []


def test_why_shows_what_the_rules_of_another_host_refused(site):
    site.use_key()
    rules = allow(publish=["WX.>"], names=["*"])
    guarded, free = site.start(site.daemon("guarded").configure(rules), site.daemon("free"))
    bus = guarded.connect("fdps")
    for attempt in (
        lambda: bus.publish("RWY.state", 1),
        lambda: bus.subscribe("RWY.>"),
        lambda: bus.domain("FRA").create("FDS.LH224"),
        lambda: bus.domain("FRA").watch("FDS.>"),
    ):
        with pytest.raises(odsbus.Refused):
            attempt()
    wait_until(lambda: guarded.status()["advisories"].get("access.refused") == 4)
    barred = guarded.command("why", "RWY.state")
    plain, change, other = explained(free, "RWY.state", "ODS.FRA.modify.FDS.LH224.CTD", "WX.wind")
    assert "An access rule has refused it" in plain["verdict"]
    assert [one["text"].rpartition(") ")[2] for one in plain["events"] + change["events"]] == [
        "publish on RWY.state",
        "subscribe to RWY.>",
        "publish on ODS.FRA.create.FDS.LH224",
        "subscribe to ODS.FRA.create.FDS.>",
    ]
    assert (plain["events"][0]["host"], other["events"]) == ("guarded", [])
    assert barred.wait() == 1 and "no rule lets" in barred.stderr


def test_why_gives_an_owners_reason_and_names_the_watches_that_leave_an_object_out(host):
    fra, display = host.connect("met").domain("FRA"), host.connect("display").domain("FRA")
    held = [
        fra.create("WX.iced", stale="live"),
        fra.create("WX.wind", {"kt": 3}),
        display.watch(["RWY.>", "WX.*"], where={"kt": odsbus.Range(low=20)}),
    ]
    read_until(held[-1], odsbus.Synced)
    lines = host.command("why", "WX.wind", "--domain", "FRA", "--seconds", "0.1")
    [iced] = explained(host, "WX.iced --domain FRA")
    assert iced["verdict"] == "its object is stale: marked stale by its owner: live"
    first, *_, last = lines.rest()
    assert first.endswith("nobody gets it (the watches leave this object out)")
    assert last.startswith("  display on alpha watches WX.*: NOT THIS OBJECT")
