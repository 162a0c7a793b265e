"""Surveys on the simulated network: their bounds, and what they do not disturb."""

import zlib

import pytest

import odsbus
from odsbus._protocol.values.encode import encode
from odsbus.daemons._survey.load import load_between
from odsbus.daemons._survey.reports import Survey, read_report
from odsbus.daemons.host.diagnostics.status import describe
from odsbus.daemons.tools import status, top_screen, why
from odsbus.daemons.tools.doctor import key_checks, network_checks, setup_checks, trouble_checks
from odsbus.daemons.tools.doctor.findings import Evidence
from odsbus.daemons.tools.trace.decoding import Decoder
from odsbus.transports.udp.captured_frames import Datagram
from tests import needs
from tests.commands.helpers import HOSTILE, HOSTILE_AS_JSON
from tests.simulation.engines import is_data
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.routers import are_joined
from tests.simulation.sites import build
from tests.simulation.world import World


def start(client, **fields):
    pending = client.core.requests.send("survey", **fields)
    client.write()
    return pending


def survey(client, **fields):
    pending = start(client, **fields)
    client.world.run_until(lambda: pending.done, within_s=10, step_s=0.01)
    return pending.result()


def surveyed(client, topic, **fields):
    """As the commands have it."""
    own, answer = (
        describe(client.host.core.subsystems.view),
        survey(client, topic=topic, **fields),
    )
    reports = [read_report(topic, one["data"]) | one for one in answer["reports"]]
    return Survey(own, reports, answer["unanswered"])


def as_shown(host):
    """The lines of its status, and of its metrics."""
    needs.module("prometheus_client")
    exposition = needs.module("odsbus.daemons.tools.metrics.families").exposition
    report = describe(host.core.subsystems.view) | {
        "local_only": True,
        "group": None,
        "keys": [],
        "ledger": None,
    }
    return list(status._lines(report)), exposition(report, True).decode().splitlines()


def test_top_gives_the_true_rate_and_puts_loss_on_the_host_that_has_it():
    world = World(seed=5)
    sender, sound, lossy = ready_hosts(world, 3)
    radar, requester = connected(sender, "radar"), connected(sound, "top")
    world.every(0.005, lambda: radar.publish("PLOT", 1))
    world.drops = lambda _, receiver, data: receiver is lossy and world.rng.random() < 0.1
    before = surveyed(requester, "load")
    world.run_for(5)
    load = load_between(before, surveyed(requester, "load"), "top")
    assert [row["name"] for row in load["hosts"]] == [lossy.name, sender.name, sound.name]
    third, first, second = load["hosts"]  # A host with a trouble comes first.
    assert first["published_per_s"] == pytest.approx(200, rel=0.01)
    assert first["repairs_per_s"] == pytest.approx(202, abs=2)  # A repeat each; 1% lose both
    assert (first["loss_percent"], second["loss_percent"]) == (0, 0)
    assert third["loss_percent"] == pytest.approx(10, rel=0.3)
    assert [(one["name"], round(one["published_per_s"], -1)) for one in load["clients"]] == [
        ("radar", 200)
    ]

    before = surveyed(requester, "load")
    sender.kill()
    sender.start()
    world.run_for(1)
    rows = load_between(before, surveyed(requester, "load"), "top")["hosts"]
    restarted = next(row for row in rows if row["name"] == sender.name)
    assert (restarted["state"], restarted["published_per_s"]) == ("up", None)


def test_what_another_host_says_stays_text():
    world = World(seed=6)
    here, there = ready_hosts(world, 2)
    requester = connected(here, "top")
    connected(there, "reader").subscribe(None, "A.\u202e")
    there.core.advisories.begin("any", "data.lost", HOSTILE)
    load = surveyed(requester, "load")
    found = why._gather(surveyed(requester, "subject", subject="A.\u202e", listen_s=0.0))
    found |= {"subject": "A.\u202e", "seconds": 0.0}
    found["verdict"] = why._verdict(found)
    for text in (
        top_screen.as_text(load_between(load, load, ""), None),
        "\n".join(why._lines(found)),
    ):
        assert HOSTILE_AS_JSON in text and text.replace("\n", "").isprintable()


def test_every_report_comes_through_loss_in_packets_that_fit_any_mtu(monkeypatch):
    world = World(seed=1)
    hosts = ready_hosts(world, 6)
    names = [f"{world.rng.getrandbits(128):x}" for _ in range(120)]
    requester, *_ = [connected(hosts[0], "top"), *(connected(hosts[1], name) for name in names)]
    sizes, multicast = [], world.multicast

    def measured(node, datagram):
        sizes.extend([len(datagram)] * is_data(datagram))
        multicast(node, datagram)

    monkeypatch.setattr(world, "multicast", measured)
    world.loss = 0.1
    answer = survey(requester, topic="load")
    reports = {one["host"]: read_report("load", one["data"]) for one in answer["reports"]}
    assert (sorted(reports), answer["unanswered"]) == ([host.name for host in hosts], [])
    busy = reports[hosts[1].name]
    assert (busy["client_count"], len(busy["clients"])) == (120, 100)
    assert len(sizes) > 15 and max(sizes) + 48 + 44 <= 576  # With IPv6, UDP and a seal.
    assert sum(host.core.engine.counters.repairs_sent for host in hosts) > 0


def test_a_host_that_hangs_is_named_and_no_tap_stays_behind():
    world = World(seed=2)
    first, second, hung = ready_hosts(world, 3)
    requester = connected(first, "why")
    hung.frozen = True
    answer = survey(requester, topic="subject", subject="ODS.FRA.create.A", listen_s=1.0)
    assert [one["host"] for one in answer["reports"]] == [first.name, second.name]
    assert answer["unanswered"] == [hung.name]
    for host in first, second:
        subscriptions = host.core.subsystems.registration.subscriptions
        assert (subscriptions.channels, subscriptions.on_objects) == ({}, 0)
        assert host.core.subsystems.registration.servants.channels == {}


def test_counting_a_busy_subject_stops_early_and_says_so():
    world = World(seed=7)
    (host,) = ready_hosts(world, 1)
    radar, requester = connected(host, "radar"), connected(host, "why")
    world.every(0.01, lambda: [radar.publish("PLOT", 1) for _ in range(500)])
    began = world.now
    (report,) = surveyed(requester, "subject", subject="PLOT", listen_s=5.0).reports
    assert report["stopped_early"] and 10_000 <= report["seen"][0]["count"] <= 12_000
    assert world.now - began < 1


def test_hosts_of_other_sites_are_shown_and_counted_but_neither_asked_nor_blamed():
    world, decoder, traced = World(seed=8), Decoder([], {}), []

    def trace(sender, receiver, data):
        if receiver is hosts["A1"]:
            traced.extend(decoder.decode(None, Datagram("", "", 7500, data, len(data), False)))

    hosts, _, [cable] = build(world, "single")
    world.drops = trace
    world.run_until(lambda: are_joined(hosts.values()), 5)
    requester, far = connected(hosts["A1"], "why"), connected(hosts["B1"], "met")
    requester.subscribe(lambda _: None, "WX.>")
    requester.watch(lambda _: None)
    far.create("RWY.18", {})
    world.every(0.1, lambda: far.publish("WX.wind", 1))
    world.run_for(1)
    far_name, near = f"{hosts['B1'].name}@B", [hosts["A0"].name, hosts["A1"].name]
    found = why._gather(surveyed(requester, "subject", subject="WX.wind", listen_s=1.0))
    assert found["publishers"] == [{"host": None, "client": "met", "pid": None, "count": 10}]
    assert (far_name in found["not_asked"], found["unanswered"]) == (True, [])
    found = why._gather(
        surveyed(requester, "subject", subject="ODS.FRA.create.RWY.18", listen_s=0.0)
    )
    assert [(one["host"], one["state"]) for one in found["owners"]] == [(far_name, "live")]
    records = [record for packet in traced for record in packet.get("records", ())]
    assert ("WX.wind", "relayed") in {(one["subject"], one.get("within")) for one in records}
    assert not [one for one in records if one["kind"].startswith("kind ")]
    assert not [packet for packet in traced if "problem" in packet]
    shown, metrics = as_shown(hosts["A1"])
    assert f"site     B by the router on {hosts['A0'].name}, 1 hop" in shown
    assert 'odsbus_site_up{site="B"} 1.0' in metrics

    cable.is_cut = True
    world.run_until(lambda: describe(hosts["A1"].core.subsystems.view)["missing"], 5, step_s=0.01)
    assert 'odsbus_site_up{site="B"} 0.0' in as_shown(hosts["A1"])[1]
    world.run_for(3)
    shown, metrics = as_shown(hosts["A1"])
    assert any(line.split()[:4] == [far_name, "other", "site", "SILENT"] for line in shown)
    assert 'odsbus_site_up{site="B"} 0.0' in metrics
    load = surveyed(requester, "load")
    rows = {row["name"]: row for row in load_between(load, load, "")["hosts"]}
    assert (rows[far_name]["site"], rows[far_name]["state"]) == ("B", "silent")
    answers = surveyed(requester, "network")
    assert (sorted(one["host"] for one in answers.reports), answers.unanswered) == (near, [])
    network = {"interface": "eth0", "group": "239.255.79.68:7500", "carrier": "multicast"}
    evidence = Evidence(answers.status | network, answers.reports, [], [])
    findings = [
        *setup_checks.daemon(evidence),
        *network_checks.multicast(evidence),
        *trouble_checks.troubles(evidence),
    ]
    assert [(one.check, one.level) for one in findings] == [
        ("daemon", "ok"),
        ("sites", "note"),
        ("multicast", "ok"),
        ("troubles", "note"),
    ]


def test_a_flood_of_surveys_is_refused_past_its_bound_and_spaced_out():
    world = World(seed=3)
    requester = connected(ready_hosts(world, 2)[0], "top")
    began = world.now
    flood = [start(requester, topic="load") for _ in range(17)]
    world.run_until(lambda: all(one.done for one in flood), within_s=10, step_s=0.01)
    assert all(len(one.result()["reports"]) == 2 for one in flood[:16])
    assert world.now - began >= 15 * 0.05
    with pytest.raises(odsbus.Refused, match="16 surveys are under way"):
        flood[16].result()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"topic": "weather"}, "does not know that survey"),
        ({"topic": "subject"}, "lacks `subject`"),
        ({"topic": "subject", "subject": "A.*", "listen_s": 0.0}, "wildcards"),
        ({"topic": "subject", "subject": "A", "listen_s": float("nan")}, "0 to 60 s"),
    ],
)
def test_a_bad_survey_is_refused(fields, cause):
    requester = connected(ready_hosts(World(seed=4), 1)[0], "why")
    with pytest.raises(odsbus.Refused, match=cause):
        survey(requester, **fields)


def test_the_report_of_another_release_is_read_as_far_as_it_fits():
    strange = {"version": "9.0", "mtu": "large", "keys": ["a", 1], "new": 1, "counters": []}
    report = read_report("network", zlib.compress(encode(strange)))
    assert (report["version"], report["mtu"], report["keys"]) == ("9.0", 0, ["a", ""])
    assert report["counters"]["packets_sent"] == 0 and "new" not in report
    for data in b"", b"noise", zlib.compress(b"noise"), zlib.compress(encode([1])):
        assert read_report("network", data) is None


def test_a_ledger_whose_disk_hangs_is_shown_as_unknown_and_not_with_its_old_figures():
    world = World(seed=1)
    (host,) = ready_hosts(world, 1)
    client = connected(host, "top")
    stored = client.core.requests.send("certify", pattern="WF.>", listeners=["engine"])
    client.write()
    world.run_until(lambda: stored.done, within_s=10)

    def owed():
        load = load_between(surveyed(client, "load"), surveyed(client, "load"), "top")
        assert "None" not in top_screen.as_text(load, None)
        return load["hosts"][0]["owed"]

    assert owed() == 0
    host.disk.sync_s = (1000, 1000)
    world.run_for(20)
    assert owed() is None
    assert "odsbus_ledger_up 0.0" in as_shown(host)[1]


def test_doctor_notes_an_old_key_that_every_host_still_takes():
    status = {"keys": ["new", "old"], "conditions": [], "local_only": False, "host": "a"}
    status["certificate"] = {"serial": ""}
    (finding,) = key_checks.keys(Evidence(status, [status], [], []))
    assert (finding.level, "old still opens" in finding.text) == ("note", True)
