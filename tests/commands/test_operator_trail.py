"""What an operator can find afterwards: in the logs, the metrics, `why` and a recording."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import odsbus
from odsbus.daemons._service import logs
from odsbus.daemons.tools import why
from tests import needs
from tests.client.test_certified import backlogs, send
from tests.commands.helpers import run
from tests.commands.test_backup import succeed
from tests.commands.test_top_why import explained
from tests.daemon.rules import ALL, allow, hang_up, reload
from tests.daemon.test_audit import ME, QUIET, lines, subjects
from tests.daemon.test_service import logged
from tests.daemon.test_users import alone
from tests.processes import PATIENCE_S, read_until, wait_until
from tests.store.helpers import await_rows, recorder, rows
from tests.web.rig import Gateway

UID = os.getuid()


def test_a_backup_is_logged_and_so_is_the_first_start_from_it(site):
    host, backup = alone(site, QUIET + allow(subscribe=["WX.>"])), Path(site.folder) / "monday"
    succeed(host, "backup", backup)
    assert "needs admin" in run(host, "ledger", "retire", "engine").stderr
    host.stop()
    assert subjects(host.process, action="backup", user=UID) == [str(backup.resolve())]
    assert subjects(host.process, action="admin", user=UID) == ["retire engine"]
    succeed(host, "restore", backup, "--replace")
    host.start().stop()
    [line] = lines(host.process, action="restore", user=UID, host="a")
    assert line["subject"] == str(backup.resolve()) and "backup of host a with id" in line["text"]
    assert not list(host.folder.glob("restored-*"))


def test_names_limits_and_purges_are_logged_with_their_user(site):
    host = alone(site, QUIET, max_user_objects=1, max_registrations=2, max_saved_names=1)
    with host.connect("taxi-1") as first:
        first.subscribe("WX.>")
        first.domain("FRA").create("A", stale=True)
    second = host.connect("taxi-2")
    with pytest.raises(odsbus.Refused, match="max_user_objects"):
        second.domain("FRA").create("B")
    with pytest.raises(odsbus.Refused, match="max_registrations"):
        for subject in "abc":
            second.subscribe(subject)
    for tags in "nothing", "A":
        second.domain("FRA").purge(tags)
    wait_until(lambda: lines(host.process, topic="objects.purged"))
    host.stop()

    def found(field, **fields):
        return [one[field] for one in lines(host.process, host="a", **fields)]

    assert found("client", topic="client.connected", **ME) == ["taxi-1", "taxi-2"]
    refusals = found("text", topic="limit.refused", client="taxi-2", **ME)
    assert [one.split()[-1] for one in refusals] == ["(max_user_objects)", "(max_registrations)"]
    assert found("subject", action="push_out", client="taxi-2", **ME) == ["taxi-1"]
    assert found("count", topic="objects.purged") == [1]
    assert all("has asked" in text for text in found("text", action="purge"))


def test_the_web_gateway_logs_the_user_behind_a_page(site):
    needs.module("hypercorn")
    host = alone(site, lease_s=60)
    owner = host.connect()
    owner.serve("ILS", SimpleNamespace(run=lambda: None))
    owner.domain("FRA").create("A", on_edit=lambda _: None)
    allowed = "--allow-invoke", "ILS", "--allow-edit", "FRA.A", "--allow-name", "taxi-1"
    gateway = Gateway(host, *allowed, "--log-format", "json")
    with gateway.session(name="taxi-1") as page:
        assert page.ask("invoke", subject="ILS", method="run")["op"] == "result"
        assert page.ask("edit", domain="FRA", tag="A", changes={"n": 1})["op"] == "result"
        assert page.ask("edit", domain="FRA", tag="B")["op"] == "error"
    wait_until(lambda: lines(gateway.process, topic="access.refused", user=UID, host="a"))
    acts = lines(gateway.process, client="taxi-1", user=UID, host="a")
    found = [(one["action"], one.get("subject")) for one in acts]
    assert found == [("connect", None), ("call", "ILS"), ("edit", "FRA.A")]


def test_the_manual_s_queries_find_who_has_edited_and_purged(site):
    host, store = alone(site, lease_s=60), str(Path(site.folder) / "store.db")
    recorder(host, store, "ODS.FRA.>")
    flight = host.connect("fdps").domain("FRA").create("A", on_edit=lambda _: None)
    host.connect("desk").domain("FRA").edit("A", {"n": 1}, timeout=PATIENCE_S)
    flight.set("n", 2)
    await_rows(store, "kind = 'changed'", 2)
    flight.mark_stale()
    await_rows(store, "kind = 'stale'")
    host.connect("operator").domain("FRA").purge(">")
    page = (Path(__file__).parents[2] / "docs/store.md").read_text()
    edited, purged = re.findall(r"(?s)```sql\n(SELECT events\.utc.*?)```", page)
    assert [row[1:] for row in wait_until(lambda: rows(store, purged))] == [("A", "operator", ">")]
    assert [row[1:] for row in rows(store, edited)] == [("A", '{"n": 1}', "desk")]


def test_at_the_level_of_warnings_the_end_of_each_is_logged_too(site, capfd):
    def write(log):
        for topic in "host.up", "host.down", "disk.recovered", "host.up":
            (log.warning if topic == "host.down" else log.info)(topic, extra={"topic": topic})
        for text in "first", "lost", "back", "more":
            (log.warning if text == "lost" else log.info)(text)

    written = logged(capfd, logs.LogStyle(level="warning"), write)
    assert [line.split()[-1] for line in written] == ["host.down", "host.up", "lost", "back"]
    host = alone(site, QUIET)
    for _ in range(2):
        hang_up(host.configure("[[allow"), "The old rules stay")
    reload(host, QUIET)
    assert [one["trouble"] for one in lines(host.process, topic="trouble.ended")] == [
        "config.failed"
    ]


def test_gaps_are_counted_whatever_their_cause(site):
    host = alone(site, lease_s=60)
    bus, publisher = host.connect(), host.connect()
    messages = bus.subscribe("WX.>")
    source = "import odsbus; b = odsbus.connect(); b.publish('WX.a', 1); b.flush(); input()"
    program = host.python(source)
    messages.get(PATIENCE_S)
    assert bus.status()["counters"]["gaps"] == 0
    program.kill()
    read_until(messages, odsbus.Gap)
    assert bus.status()["counters"]["gaps"] == 1
    host.kill()
    host.start()
    read_until(messages, odsbus.Gap)
    wait_until(lambda: bus.connected and publisher.connected)
    publisher.status()
    publisher.subscribe("RWY")
    assert bus.status()["counters"]["gaps"] == 1


def test_a_listener_that_only_another_host_expects_can_be_retired(site):
    near, far = site.hosts("alpha", "beta", discovery_s=0)
    bus = near.connect()
    bus.certify("WF.>", ["engine"])
    send(bus, 1)
    assert "no listener is named 'enigne'" in run(far, "ledger", "retire", "enigne").stderr
    succeed(far, "ledger", "retire", "engine")
    wait_until(lambda: backlogs(bus) == {})


def test_why_blames_a_rule_only_for_the_step_that_fails_and_offers_a_served_subject(site):
    rights = ALL | {"subscribe": ["WX.>"], "inspect": True}
    host = alone(site, allow(**rights), lease_s=60)
    bus = host.connect()
    with pytest.raises(odsbus.Refused):
        bus.subscribe(">")
    bus.serve("ILS.25C", SimpleNamespace())
    bus.subscribe("WX.wind")
    for subject in "WX.wind", "RWY":
        bus.publish(subject, 1)
    bus.flush()
    taken, mistyped, barred = explained(host, "WX.wind", "ILS.25c", "RWY")
    assert taken["verdict"] == "nothing was published in 1 s" and taken["events"]
    assert mistyped["verdict"].endswith("connected client. Did you mean ILS.25C?")
    assert barred["verdict"] == "nobody gets it. An access rule has refused it: see below"
    barred["events"][0]["ago_s"] = 3600.0
    assert why._verdict(barred) == "nobody gets it"
