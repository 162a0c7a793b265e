"""Lag, loss and the causes that `why` gives, on the simulated network and its clock."""

import os
import zlib
from pathlib import Path

import pytest

from odsbus._protocol.channel_specs import watch_spec
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from odsbus.daemons._survey.load import load_between
from odsbus.daemons._survey.reports import read_report
from odsbus.daemons.host.diagnostics.near_misses import nearly_matches
from odsbus.daemons.host.diagnostics.status import describe
from odsbus.daemons.host.io.disk_watch import DiskWarnings
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.tools import top_screen, why
from odsbus.daemons.tools.doctor import trouble_checks
from odsbus.daemons.tools.doctor.findings import Evidence
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.test_survey import as_shown, surveyed
from tests.simulation.world import World

NETWORK = {"interface": "eth0", "group": "239.255.79.68:7500", "packet_bytes": None}
GB = 1024**3


def troubles(host):
    return [(one.topic, one.text) for one in host.core.advisories.conditions.values()]


def topics(host):
    return [topic for topic, _ in troubles(host)]


def client_status(host, name):
    return next(
        one for one in describe(host.core.subsystems.view)["clients"] if one["name"] == name
    )


def explained(client, subject, listen_s=0.0):
    found = why._gather(surveyed(client, "subject", subject=subject, listen_s=listen_s))
    found |= {"subject": subject, "seconds": listen_s}
    return found | {"verdict": why._verdict(found)}


def loss_findings(client):
    answers = surveyed(client, "network")
    return list(trouble_checks.loss(Evidence(answers.status | NETWORK, answers.reports, [], [])))


def test_a_reader_at_half_the_rate_is_shown_25_s_behind_until_it_catches_up():
    world = World(seed=1)
    far, near = ready_hosts(world, 2)
    met, atis, keen = connected(far, "met"), connected(near, "atis"), connected(near, "keen")
    operator, inbox = connected(far, "top"), atis.subscribe(None, "WX.>")
    keen.subscribe(lambda _: None, "WX.>")
    world.run_for(0.1)
    world.every(0.1, lambda: met.publish("WX.wind", 1))
    world.every(0.2, inbox.pop)
    world.run_for(8)
    assert client_status(near, "atis")["lag_s"] == pytest.approx(4, abs=0.5)
    assert troubles(near) == []
    world.run_for(42.5)
    assert troubles(near) == [("consumer.lagging", "atis is 25 s behind in reading WX.>")]
    assert near.core.advisories.counts["consumer.lagging"] == 1
    shown, metrics = as_shown(near)
    assert any(line.endswith("1 subscription, LAGGING 25 s behind") for line in shown)
    assert 'odsbus_client_lag_seconds{client=""} 25' in "\n".join(metrics)
    load = load_between(surveyed(operator, "load"), surveyed(operator, "load"), "top")
    rows = {row["name"]: (row["state"], round(row["lag_s"])) for row in load["clients"]}
    assert rows == {"atis": ("lagging", 25), "keen": ("up", 0), "met": ("up", 0)}
    assert [round(row["lag_s"]) for row in load["hosts"]] == [25, 0]
    verdict = explained(operator, "WX.wind", 0.2)["verdict"]
    assert verdict == "it is not being read in time by atis, 25 s behind"

    atis.handlers[inbox] = lambda _: None
    world.run_for(1)
    assert (troubles(near), near.advisories[-1]) == ([], "atis has caught up")
    assert explained(operator, "WX.wind", 0.2)["verdict"].startswith("it flows")


def test_lag_is_that_of_unread_events_and_a_watch_may_be_as_late_as_it_asked():
    world = World(seed=2)
    (host,) = ready_hosts(world, 1)
    names = "owner", "idle", "patient", "stopped"
    owner, idle, patient, stopped = (connected(host, name) for name in names)
    for client, pattern in (idle, "rare"), (stopped, "rare"):
        client.subscribe(lambda _: None, pattern)
    patient.watch(None, max_age=20)
    world.run_for(1)
    owner.publish("rare", 1)
    world.run_for(1)
    stopped.frozen = True
    world.run_for(8)
    assert troubles(host) == [] and client_status(host, "stopped")["lag_s"] == 0
    assert client_status(host, "patient")["lag_s"] == pytest.approx(10, abs=0.6)
    owner.publish("rare", 2)
    world.run_for(12)
    assert [text.split(" s ")[0].split()[0] for _, text in troubles(host)] == ["stopped", "patient"]
    assert client_status(host, "stopped")["lag_s"] == pytest.approx(12, abs=0.1)
    assert client_status(host, "idle")["lag_s"] == 0
    assert troubles(host)[1][1].endswith("behind in reading > in FRA")
    stopped.kill()
    patient.kill()
    world.run_for(1)
    assert troubles(host) == []


@pytest.mark.parametrize("end", ["receiver", "sender"])
def test_loss_is_blamed_on_the_link_that_has_it_and_is_forgotten_after_the_cure(end):
    world = World(seed=3)
    first, second, bad = hosts = ready_hosts(world, 3)
    doctor, radars = connected(first, "doctor"), [connected(host, "radar") for host in hosts]
    world.every(0.1, lambda: [radar.publish("PLOT", 1) for radar in radars])
    world.run_for(60)  # An average over the daemon's life would hide what follows.
    world.drops = lambda sender, receiver, _: (
        (receiver if end == "receiver" else sender) is bad and world.rng.random() < 0.1
    )
    world.run_for(31)
    (finding,) = loss_findings(doctor)
    assert finding.level == "fault" and f"`ip -s link` of {bad.name}." in finding.cure
    losing = [bad] if end == "receiver" else [first, second]
    assert [host for host in hosts if "loss.high" in topics(host)] == losing
    percent = describe(losing[0].core.subsystems.view)["loss"]["senders"][0]["percent"]
    assert percent == pytest.approx(10, abs=4)
    world.drops = lambda *_: False
    world.run_for(32)
    assert [one.level for one in loss_findings(doctor)] == ["ok"]
    assert [troubles(host) for host in hosts] == [[], [], []]
    assert "odsbus_recent_loss_ratio 0.0" in as_shown(losing[0])[1]


def test_loss_is_found_on_an_idle_bus_and_an_outage_is_not_taken_for_it():
    world = World(seed=4)
    _, _, bad = ready_hosts(world, 3)
    for outage_s in 1.5, 8:
        world.drops = lambda _, receiver, data: receiver is bad
        world.run_for(outage_s)
        world.drops = lambda *_: False
        world.run_for(5)
    assert bad.core.advisories.counts["loss.high"] == 0
    world.drops = lambda _, receiver, data: receiver is bad and world.rng.random() < 0.1
    world.run_for(30)
    assert topics(bad) == ["loss.high"]


@pytest.mark.parametrize(
    ("pattern", "is_near"),
    [
        ("WX.EDFF.wind", True),
        ("WX.EDF.wind", True),
        ("WX.EDDDF.*", True),
        ("WX.DEDF.>", True),
        ("wx.eddf.WIND", True),
        ("WX.*", True),
        ("WX.EDDF.wind", False),
        ("WX.>", False),
        ("WX.EGLL.wind", False),
        ("WX.EDFF.wand", False),
        ("WY.>", False),
        ("WX.EDDF.wind.>", False),
        ("*", False),
    ],
)
def test_what_counts_as_a_near_miss(pattern, is_near):
    assert nearly_matches(pattern.encode(), b"WX.EDDF.wind") == is_near


def test_why_offers_near_misses_only_where_the_chain_is_broken():
    world = World(seed=5)
    far, near = ready_hosts(world, 2)
    met, display = connected(far, "met"), connected(near, "display")
    for subject in "WX.EDDF.wind", "WX.EDDF.qnh", "WX.EDDM.qnh":
        met.publish(subject, 1)
    met.create("FDS.LH224", {})
    display.subscribe(lambda _: None, "WX.EDFF.wind")
    display.subscribe(lambda _: None, "WX.EDDF.qnh")
    display._open(watch_spec("fra", "FDS.>", None, None, None), lambda _: None)
    world.run_for(1)
    flight = "FDS.LH224 --domain FRA"
    for asked, meant in {
        "WX.EDFF.wind": "WX.EDDF.wind",
        "wx.eddf.Wind": "WX.EDDF.wind",
        "WX.EDDFwind": "WX.EDDF.wind",
        "ODS.fra.create.FDS.LH224": flight,
        "ODS.FRA.create.FDS.LH242": flight,
        "ODS.MUC.create.FDS.LH224": flight,
        "FDS.LH224": flight,
    }.items():
        assert explained(display, asked)["verdict"].endswith(f". Did you mean {meant}?"), asked
    assert "mean" not in explained(display, "WX.EGLL.wind")["verdict"]
    but = f"nobody gets it, but display on {near.name}"
    assert explained(display, "WX.EDDF.wind")["verdict"] == f"{but} subscribes to WX.EDFF.wind"
    assert (
        explained(display, "ODS.FRA.create.FDS.LH224")["verdict"] == f"{but} watches FDS.> in fra"
    )
    assert "\nsimilar" not in list(why._lines(explained(display, "WX.EDDF.qnh")))


def test_why_lists_only_the_gaps_of_what_takes_the_subject():
    world = World(seed=6)
    source, bystander, near = ready_hosts(world, 3, Settings(backlog_bytes=100_000))
    owner, slow = connected(source, "owner"), connected(near, "slow")
    slow.watch(None, max_age=None)
    slow.subscribe(None, "FDS.>")
    world.run_for(1)
    for number in range(30):
        owner.create(f"FDS.{number}", {"plan": bytes(50_000)})
        owner.publish("FDS.0", bytes(50_000))
        world.run_for(0.1)
    for lost in source, bystander:
        near.core.roster._advisories.report_loss(lost.name, f"data from {lost.name} was lost")

    def events(subject):
        return sorted(
            {one["text"].split(" too ")[0] for one in explained(owner, subject)["events"]}
        )

    lost = f"data from {source.name} was lost"
    assert events("ODS.FRA.create.FDS.0") == [lost, "slow reads > in FRA"]
    assert events("FDS.0") == [lost, "slow reads FDS.>"]
    assert events("ODS.MUC.create.FDS.0") == events("WX.wind") == []


def test_why_blames_the_owner_for_a_stale_object_only_if_it_marked_it():
    world = World(seed=7)
    (host,) = ready_hosts(world, 1)
    met, first = connected(host, "met"), connected(host, "first")
    met.create("WX.late", {}, interval_s=1.0)
    met.create("WX.iced", {}).mark_stale()
    member = first.join(lambda _: None, "fdps", "FDS.>")
    world.run_until(lambda: member.active, within_s=5)
    first.create("FDS.left", {})
    world.run_for(1)
    first.kill()
    world.run_for(10)
    member = connected(host, "second").join(lambda _: None, "fdps", "FDS.>")
    world.run_until(lambda: member.active, within_s=5)
    world.run_for(1)
    causes = [
        explained(met, f"ODS.FRA.create.{tag}")["verdict"].removeprefix("its object is stale: ")
        for tag in ("WX.iced", "WX.late", "FDS.left")
    ]
    assert causes == [
        "marked stale by its owner",
        "overdue: not written within its expect_every of 1 s",
        "a standby member took it over as stale, and has not written it since",
    ]


def test_a_report_without_lag_and_loss_shows_them_as_unknown():
    """As a host of the first release sends it."""
    world = World(seed=8)
    host, _ = ready_hosts(world, 2)
    operator, _ = connected(host, "top"), connected(host, "display")

    def stripped(topic):
        answers = surveyed(operator, topic)
        for report in answers.reports:
            old = decode(zlib.decompress(report["data"]))
            for part in old, *old.get("clients", ()):
                for name in "loss", "lag_s", "lagging":
                    part.pop(name, None)
            report |= read_report(topic, zlib.compress(encode(old)))
        return answers

    load = load_between(stripped("load"), stripped("load"), "top")
    assert {(row["lag_s"], row["loss_percent"]) for row in load["hosts"]} == {(None, None)}
    assert [(row["state"], row["lag_s"]) for row in load["clients"]] == [("up", None)]
    assert "None" not in top_screen.as_text(load, None)
    answers = stripped("network")
    assert list(trouble_checks.loss(Evidence(answers.status, answers.reports, [], []))) == []


def disk(free_bytes, inodes=1000, flags=0):
    return os.statvfs_result(
        (1, 1, 100 * GB, free_bytes, free_bytes, 9999, inodes, inodes, flags, 0)
    )


def test_a_disk_that_fills_steadily_is_named_early_and_one_large_file_is_not():
    (host,) = ready_hosts(World(seed=9), 1)
    warnings = DiskWarnings(host.core, Path("/state"))
    for minute in range(10):
        warnings.handle_reading(disk(90 * GB if minute < 5 else 30 * GB), minute * 60.0)
        assert troubles(host) == []
    for minute in range(10, 18):
        warnings.handle_reading(disk((39 - minute) * GB), minute * 60.0)
    text = "will be full in about 22 min at this rate: /state has 22 GB free of 100 GB"
    assert troubles(host) == [("disk.low", f"the state folder's disk {text}")]
    for reading, expected in (
        (disk(80 * GB), []),
        (disk(80 * GB, inodes=0), ["disk.full"]),
        (disk(80 * GB, flags=os.ST_RDONLY), ["disk.failed"]),
    ):
        warnings.handle_reading(reading, 18 * 60.0)
        assert topics(host) == expected
