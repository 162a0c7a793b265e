"""Allow rules, at every way into the bus."""

import os
import re
from types import SimpleNamespace

import anyio
import pytest

import odsbus
from odsbus.daemons.host.clients.access_rules import AccessRule, Grant, permissions_to_open
from tests.daemon.rules import (
    ALL,
    FLIGHTS,
    USUAL,
    allow,
    change_rules,
    refused,
    reload,
    values,
)
from tests.processes import PATIENCE_S, read_until, wait_until


def test_every_way_to_publish_is_refused_at_the_call_and_sends_nothing(guarded, free):
    bus, heard, calls = guarded.connect("fdps"), free.subscribe(">"), []
    free.serve(">", SimpleNamespace(reset=lambda: calls.append(odsbus.current_call().subject)))
    advisories = bus.subscribe("_ODS.access.refused")

    def transaction(subject):
        with bus.transaction() as tx:
            tx.publish("WX.EDDF.wind", "part of it")
            tx.publish(subject, 1)

    ways = [
        lambda subject: bus.publish(subject, 1),
        lambda subject: bus.publish(subject, 1, certified=True),
        transaction,
        lambda subject: bus.invoke(subject, "reset"),
        lambda subject: bus.invoke_all(subject, "reset"),
        lambda subject: bus.invoke_oneway(subject, "reset"),
        lambda subject: bus.invoke_oneway(subject, "reset", certified=True),
        lambda subject: bus.certify(subject, ["engine"]),
    ]
    for number, way in enumerate(ways):
        with refused(f"publish on RWY.{number}"):
            way(f"RWY.{number}")
        advisory = advisories.get(PATIENCE_S).value
        assert advisory == {
            "text": f"no rule lets fdps (uid {os.geteuid()}) publish on RWY.{number}",
            "client": "fdps",
            "user": os.geteuid(),
            "pid": os.getpid(),
            "action": "publish",
            "subject": f"RWY.{number}",
        }
    bus.publish("WX.EDDF.wind", "plain")
    bus.publish("WX.EDDF.wind", "certified", certified=True, require_listener=False)
    assert values(heard, 2) == ["plain", "certified"]
    bus.invoke("ILS.25C", "reset")
    assert calls == ["ILS.25C"]


def test_a_refused_command_exits_with_the_reason_and_the_daemon_logs_it(guarded):
    command = guarded.command("pub", "RWY.typed", "closed")
    assert command.wait() == 1
    assert re.fullmatch(r"Error: no rule lets \S+ publish on RWY.typed\n", command.stderr)
    wait_until(lambda: "publish on RWY.typed" in guarded.process.stderr)


def test_objects_are_named_by_the_subject_of_their_creation(guarded, free):
    bus, watch = guarded.connect(), free.domain("FRA").watch("*.named")
    read_until(watch, odsbus.Synced)
    fra = bus.domain("FRA")
    with refused("publish on ODS.FRA.create.RWY.named"):
        fra.create("RWY.named")
    with refused("publish on ODS.MUC.create.FDS.named"):
        bus.domain("MUC").create("FDS.named")
    with refused("publish on ODS.FRA.create.>"):
        fra.purge(">")
    with refused("subscribe to ODS.FRA.create.*.named"):
        fra.watch("*.named")
    shown = fra.watch("FDS.named")
    fra.purge("FDS.*")
    flight = fra.create("FDS.named", {"n": 0})
    flight.set("n", 1)
    flight.delete()
    assert [one.kind for one in read_until(watch, odsbus.Deleted)] == [
        "created",
        "changed",
        "deleted",
    ]
    assert read_until(shown, odsbus.Deleted)[-1].tag == "FDS.named"


def test_a_registration_must_lie_wholly_within_one_rule(guarded):
    bus, servant = guarded.connect(), SimpleNamespace(mode=lambda: "CAT3")
    for pattern in (">", "*.EDDF.wind", "WX", "ODS.FRA.modify.FDS.>"):
        with refused(f"subscribe to {pattern}"):
            bus.subscribe(pattern)
    with refused("serve ILS.*"):
        bus.serve(["ILS.25C", "ILS.*"], servant)
    with refused("publish on WX.*.>"):
        bus.certify("WX.*.>", ["engine"])
    bus.subscribe("WX.*.>")
    bus.serve("ILS.25C", servant)
    assert bus.invoke("ILS.25C", "mode") == "CAT3"


def test_a_display_that_may_only_watch_can_confirm(guarded, free):
    reload(guarded, allow(subscribe=[FLIGHTS], names=["taxi"]))
    flight = free.domain("FRA").create("FDS.confirmed")
    watch = (
        guarded.connect("taxi")
        .domain("FRA")
        .watch("FDS.confirmed", callback=lambda event: event.kind == "changed" and event.confirm())
    )
    wait_until(lambda: watch.synced)
    flight.update({"owner": "taxi"}, confirm=["taxi"], timeout=PATIENCE_S)
    assert watch.objects["FDS.confirmed"].attributes == {"owner": "taxi"}


def test_names_of_clients_listeners_and_groups_need_a_rule(guarded):
    with refused("use the name 'tower'"):
        guarded.connect("tower", timeout=None)
    bus = guarded.connect("taxi-east")
    with refused("use the name 'engine'"):
        bus.subscribe("WX.>", durable="engine")
    with refused("use the name 'engine'"):
        bus.serve("ILS.25C", SimpleNamespace(), durable="engine")
    with refused("use the name 'engine'"):
        bus.domain("FRA").standby("engine", "FDS.member.>")
    with refused("use the name 'engine'"):
        bus._request("ack", ranges=[["engine", 1, 0, 100]])
    member = bus.domain("FRA").standby("fdps", "FDS.member.>")
    assert read_until(member, odsbus.Active)[-1].objects == {}
    change_rules(guarded, bus, **USUAL | {"publish": []})
    with refused("publish on ODS.FRA.create.FDS.other"):
        bus.domain("FRA").standby("fdps", "FDS.other")


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_the_async_client_is_refused_alike(guarded, backend):
    async def main():
        with refused("use the name 'tower'"):
            async with odsbus.open_bus("tower", socket=guarded.socket, timeout=None):
                pass
        async with odsbus.open_bus(socket=guarded.socket) as bus:
            with refused("publish on RWY"):
                await bus.publish("RWY", 1)
            with refused("subscribe to RWY"):
                await bus.subscribe("RWY")

    anyio.run(main, backend=backend)


def test_administration_and_inspection_need_their_own_rules(guarded):
    bus = guarded.connect()
    changes = ("forget", "forget_host", "retire", "discard", "not yet invented")
    for op in ("saved", "survey", "verify"):
        with refused(f"ask for '{op}', which needs inspect = true"):
            bus._request(op)
    assert bus.status()["host"] == "guarded"
    change_rules(guarded, bus, inspect=True)
    assert bus._request("verify")["problems"] == []
    for op in changes:
        with refused(f"ask for '{op} nobody', which needs admin = true"):
            bus._request(op, name="nobody", sequence=1)
    change_rules(guarded, bus, admin=True)
    assert bus._request("forget", name="nobody") is False
    assert "nobody" not in bus._request("saved")


def test_only_relay_allows_a_circuit():
    (need,) = permissions_to_open({"kind": "circuit", "pattern": "apron"})
    everything = {key: tuple(patterns) for key, patterns in ALL.items()}
    assert not Grant([AccessRule(**everything, admin=True)]).permits(need)
    assert Grant([AccessRule(relay=True)]).permits(need)


def test_a_listener_never_gets_a_backlog_that_it_may_not_read(guarded, free, both):
    free.certify("RWY.owed", ["taxi-owed"])
    free.publish("RWY.owed", "secret", certified=True)
    with refused("subscribe to RWY.owed, on which taxi-owed is owed a message"):
        guarded.connect().subscribe("WX.owed", durable="taxi-owed").get(PATIENCE_S)
    wait_until(lambda: not any(one.connected for one in free.listeners()))
    assert free.subscribe("RWY.owed", durable="taxi-owed").get(PATIENCE_S).value == "secret"


def test_a_flood_of_refusals_gives_few_advisories(guarded):
    bus = guarded.connect()
    advisories = bus.subscribe("_ODS.>")
    for _ in range(500):
        with refused("subscribe to RWY.flood"):
            bus.subscribe("RWY.flood")
    reload(guarded, allow(**USUAL))
    subjects = []
    while "_ODS.config.reloaded" not in subjects:
        subjects.append(advisories.get(PATIENCE_S).subject)
    assert 1 <= subjects.count("_ODS.access.refused") < 10
