"""Under rules, users cannot take or push out each other's names."""

import os
import re
from types import SimpleNamespace

import pytest

import odsbus
from tests.daemon.rules import ALL, FLIGHTS, allow, as_user, refused, reload
from tests.daemon.test_users import OPEN, alone
from tests.processes import PATIENCE_S, wait_until


def test_a_default_name_is_the_same_to_its_client_and_to_all_others(guarded, free):
    reload(guarded, allow(**ALL, edit=[FLIGHTS]))
    bus, callers = guarded.connect(), []
    assert re.fullmatch(rf"uid{os.geteuid()}:.+-{os.getpid()}-[0-9a-f]{{6}}", bus.name)
    assert not free.name.startswith("uid")
    bus.serve("ILS.25C", SimpleNamespace(state=lambda: "on"))
    assert free.invoke_all("ILS.25C", "state", expect=[bus.name]).values == {bus.name: "on"}
    free.domain("FRA").create("FDS.edited", on_edit=lambda edit: callers.append(edit.caller))
    bus.domain("FRA").edit("FDS.edited", {"n": 1}, timeout=PATIENCE_S)
    assert callers == [bus.name]


def test_a_client_is_renamed_once_when_rules_come_and_still_drains_its_earlier_messages(site):
    host = alone(site)
    bus = host.connect()
    plain = bus.name
    bus.certify("WF.>", ["engine"])
    bus.publish("WF.step", 1, certified=True)
    for tables in allow(**ALL), allow(**ALL), "":
        host.stop()
        host.configure(tables).start()
        wait_until(lambda: any(one["name"].endswith(plain) for one in host.status()["clients"]))
        with pytest.raises(odsbus.Timeout):
            bus.drain(0.3)
        wait_until(lambda: bus.name == f"uid{os.geteuid()}:{plain}")
    host.connect().subscribe("WF.>", durable="engine").get(PATIENCE_S).ack()
    assert bus.drain(PATIENCE_S) == 0


def test_which_listeners_a_publisher_may_certify_for(guarded, free):
    others = allow(users=["60001"], names=["workflow", "desk-*"], subscribe=["WF.step.>"])
    reload(guarded, allow(publish=["WF.>"], names=["own"], listeners=["far-*"]) + others)
    free.subscribe("RWY.>", durable="registered")
    bus = guarded.connect()
    bus.certify("WF.step.*", ["own", "far-1", "workflow", "registered"])
    for pattern, name in [
        ("WF.step.*", "stranger"),
        ("WF.step.*", "desk-1"),
        ("WF.step.*", "desk-*"),
        ("WF.>", "workflow"),  # It would be owed what it may not read.
    ]:
        with refused(f"certify for {name!r}, which needs that name in listeners"):
            bus.certify(pattern, ["far-2", name])
    patterns = {one.name: list(one.patterns) for one in bus.listeners()}
    expected = {name: ["WF.step.*"] for name in ("own", "far-1", "workflow")}
    assert patterns == expected | {"registered": ["RWY.>"]}
    with refused("use the name 'far-1'"):  # The right to name a listener is none to be it.
        guarded.connect("far-1")


@pytest.mark.parametrize("limit", [{"max_saved_names": 6}, {"saved_bytes": 1000}])
def test_a_user_who_saves_without_end_pushes_out_only_their_own(site, limit):
    host = alone(site, OPEN + allow(users=["*"], **ALL, inspect=True), **limit)

    def save_as(uid, *names):
        source = f"""
for name in {names}:
    with odsbus.connect(name) as bus:
        bus.subscribe("WX.>")
"""
        assert as_user(host, source, uid).wait() == 0
        return sorted(host.connect()._request("saved"))

    save_as(60001, "display-1", "display-2")
    host.stop()
    host.start()  # It remembers whose each name is.
    held = [host.connect(f"flood-{number:02}") for number in range(12)]
    for bus in held:
        bus.subscribe("WX.>")
    saved = save_as(0, *(f"flood-{number}" for number in range(12, 20)))
    assert saved[:2] == ["display-1", "display-2"] and len(saved) <= 6
    after = save_as(60002, "late")  # Nor can it keep others from saving.
    assert [name for name in after if "flood" not in name] == ["display-1", "display-2", "late"]
    assert len(after) == len(saved)
