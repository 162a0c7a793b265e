"""Sessions with a real gateway: what they may do, and what outlasts a restart."""

import pytest

import odsbus
from tests.link.rig import take, values
from tests.processes import PATIENCE_S, wait_until


class Radio:
    def tune(self, channel):
        return [odsbus.current_call().caller, 100 / channel]


@pytest.mark.smoke
def test_a_session_subscribes_publishes_and_invokes_within_its_rules(host, gateway):
    bus, session, other = host.connect("met"), gateway.connect(), gateway.connect("DLH2")
    offer = session.offer()
    assert (offer["name"], list(offer["links"]), len(offer["modules"])) == (
        "DLH1",
        ["wifi", "satcom"],
        6,
    )
    weather, reports = session.subscribe("WX.>"), bus.subscribe("UP.>")
    sent = ["text", b"\0", {"n": 2**63 - 1, "deep": [{"$bytes": None}, 1.0]}, None]
    for value in sent:
        bus.publish("WX.EDDF", value, headers={"own": 1, "validity": "forged"})
        session.publish("UP.position", value, headers={"own": 2, "source": "forged"})
    headers = {"own": 1, "priority": 4, "security": 0, "link": "wifi"}
    assert take(weather, 4) == [odsbus.Message("WX.EDDF", one, "met", headers) for one in sent]
    headers |= {"own": 2, "source": "DLH1"}
    assert take(reports, 4) == [
        odsbus.Message("UP.position", one, "link-DLH1", headers) for one in sent
    ]
    assert session.flush() == 0

    bus.serve("RADIO", Radio())
    assert session.invoke("RADIO", "tune", 4) == ["link-DLH1", 25]
    with pytest.raises(odsbus.RemoteError, match="ZeroDivisionError"):
        session.invoke("RADIO", "tune", 0)
    with pytest.raises(odsbus.NoServant):
        session.invoke("NOBODY", "tune")
    for deed in (
        lambda: other.subscribe(">"),
        lambda: take(other.watch("FRA"), 2),
        lambda: other.invoke("RADIO", "tune", 1),
        lambda: other.publish("UP.x", 1),
        lambda: session.invoke("LINK.control", "clients"),
        lambda: session.invoke("SAT.control", "clients"),
    ):
        with pytest.raises(odsbus.Refused, match="does not let"):
            deed()
    assert other.patterns == []

    of_another_gateway = session.subscribe("SAT.>")
    bus.publish("SAT.to.ops.BAW9.copy", "private")
    bus.publish("SAT.status", "public")
    assert values(of_another_gateway, 1) == ["public"]


def test_what_is_refused_after_it_was_queued_is_told_by_flush(gateway):
    gateway.process.kill()
    session = gateway.connect()
    session.publish("FORBIDDEN", 1)
    session.publish("UP.late", 1, expires=0.01)
    with pytest.raises(odsbus.Timeout, match="no acknowledgement"):
        session.flush(0.05)
    gateway.start()
    with pytest.raises(odsbus.Refused, match="publish on FORBIDDEN"):
        session.flush(PATIENCE_S)


def test_wrong_keys_and_states_are_named(gateway, tmp_path):
    stranger = gateway.connect("gateway")
    wait_until(lambda: "does not know this client's key" in stranger.problem)
    wait_until(lambda: f"{gateway.keys['gateway']} is not listed" in gateway.process.stderr)
    misled = gateway.connect("DLH2", gateway_key=gateway.keys["DLH1"])
    wait_until(lambda: "check gateway_key" in misled.problem)
    gateway.connect().offer()
    twin = gateway.connect(state="twin")
    wait_until(lambda: "another program is connected with this key" in twin.problem)
    with pytest.raises(odsbus.Error, match="another program has it open"):
        gateway.connect()
    (gateway.folder / "text.db").write_text("not a database, and long enough to be looked at" * 9)
    with pytest.raises(odsbus.Error, match="not a database"):
        gateway.connect(state="text")


def test_messages_wait_on_disk_through_restarts_of_the_client_the_gateway_and_its_daemon(
    host, gateway
):
    bus, session = host.connect("met"), gateway.connect()
    weather, reports = session.subscribe("WX.>"), bus.subscribe("UP.>", durable="ground")
    for number in 1, 2:
        bus.publish("WX.a", number)
    assert values(weather, 2) == [1, 2]
    session.__exit__(RuntimeError)  # The second may not have been dealt with.
    bus.publish("WX.a", 3)
    gateway.await_queued(1)
    gateway.process.kill()
    bus.publish("WX.a", 4, certified=True)
    session = gateway.connect()
    session.publish("UP.x", "while the gateway was down")
    weather = session.subscribe("WX.>", timeout=0)
    again = weather.get(0)
    assert (again.value, again.redelivered) == (2, True)
    gateway.start()
    assert sorted(map(str, values(weather, 3))) == ["3", "4", "gap"]
    assert values(reports, 1) == ["while the gateway was down"]

    host.kill()
    session.publish("UP.x", "while the daemon was down")
    session.flush(PATIENCE_S)
    host.start()
    assert values(reports, 1) == ["while the daemon was down"]
    weather.close()
    wait_until(
        lambda: (
            [one.patterns for one in bus.listeners() if one.name == "link-0"] == [["LINK.unused"]]
        )
    )


def test_a_session_that_the_gateway_has_lost_or_ended_comes_back_by_itself(host, gateway):
    bus, session = host.connect("met"), gateway.connect()
    session.configure([{"match": "WX.>", "priority": 8}])
    weather = session.subscribe("WX.>")
    gateway.process.kill()
    for path in gateway.folder.glob("link.db*"):
        path.unlink()
    gateway.start()
    for fault in lambda: None, lambda: gateway.call("end", "DLH1"):
        fault()
        assert "had ended the session" in weather.get(PATIENCE_S).reason
        wait_until(
            lambda: [one for one in bus.listeners() if one.connected and one.patterns == ["WX.>"]]
        )
        session.flush(PATIENCE_S)
        bus.publish("WX.a", 1)
        assert weather.get(PATIENCE_S).headers["priority"] == 8
    session.end()
    wait_until(lambda: gateway.call("clients") == {"DLH1": None, "DLH2": None})
    assert gateway.connect().patterns == []


def test_queues_are_bounded_and_keep_room_for_what_is_urgent(host, start):
    gateway = start(queue_mb=0.1)
    bus, session = host.connect("met"), gateway.connect()
    session.subscribe("WX.>")
    session.close()
    wait_until(lambda: gateway.call("clients")["DLH1"] == [])
    for number in range(12):
        bus.publish("WX.a", [number, "x" * 10_000], headers={"priority": 9 * (number == 11)})
    wait_until(lambda: gateway.call("report", "DLH1")["overflowed"] == 3)
    gateway.await_queued(10)
    session = gateway.connect(queue_mb=0.01)
    found = values(session.subscribe("WX.>"), 10)
    assert [one if one == "gap" else one[0] for one in found] == ["gap", 11, *range(8)]
    wait_until(lambda: session.report()["delivery"] == {"met": 9, "missed": 3, "rate": 0.75})
    with pytest.raises(odsbus.BufferFull):
        session.publish("UP.x", "x" * 10_000)


def test_rules_by_type_and_security_choose_among_the_links(host, gateway):
    bus, session = host.connect("met"), gateway.connect(links=("wifi", "satcom"))
    session.configure(
        [
            {"match": "WX.chart", "links": ["wifi"]},
            {"match": "WX.alert", "links": ["satcom", "wifi"]},
        ]
    )
    weather = session.subscribe("WX.>")
    wait_until(lambda: session.links == ["satcom", "wifi"])

    def publish():
        for name, level in (
            ("chart", 0),
            ("alert", 0),
            ("plain", 0),
            ("secret", 2),
            ("beyond", 3),
            ("odd", "high"),
        ):
            bus.publish(f"WX.{name}", name, headers={"security": level})

    def links(count):
        return {one.value: one.headers["link"] for one in take(weather, count)}

    publish()
    assert links(4) == {"chart": "wifi", "alert": "satcom", "plain": "wifi", "secret": "satcom"}
    for link, expected in ("satcom", ["alert", "plain", "secret"]), ("wifi", ["chart"]):
        session.close()
        wait_until(lambda: gateway.call("clients")["DLH1"] == [])
        session = gateway.connect(links=[link])
        weather = session.subscribe("WX.>")
        if link == "satcom":
            publish()
        assert links(len(expected)) == dict.fromkeys(expected, link)
    assert session.report()["withheld"] == 4
    with pytest.raises(odsbus.Refused, match="security level"):
        session.publish("UP.x", 1, headers={"security": 3})


def test_a_reload_takes_away_what_is_no_longer_allowed(gateway):
    session, other = gateway.connect(), gateway.connect("DLH2")
    everything, watch = session.subscribe(">"), session.watch("FRA")
    assert watch.get(PATIENCE_S) == odsbus.Synced([])
    other.offer()
    gateway.clients = {"DLH1": {"subscribe": ["WX.>"]}}
    gateway.reload()
    with pytest.raises(odsbus.Refused):
        everything.get(PATIENCE_S)
    assert watch.get(PATIENCE_S).kind == "gap"
    with pytest.raises(odsbus.Refused):
        watch.get(PATIENCE_S)
    wait_until(lambda: "does not know this client's key" in other.problem)


def test_a_dispatcher_edits_profiles_follows_a_client_and_hears_when_it_is_unreachable(host, start):
    gateway = start(unreachable_s=0.5)
    bus, session = host.connect("met"), gateway.connect()
    told = bus.subscribe("LINK.to.ops.>", durable="ops")
    gateway.call(
        "save_profile", "flight/DLH1", [{"match": "WX.>", "priority": 7, "attributes": ["wind"]}]
    )
    session.configure(
        [{"match": "WX.b", "priority": 1}], profiles=["flight/DLH1"], modules=["priority"]
    )
    gateway.call("follow", "ops", "DLH1", ["WX.a"], ["WX.b"])
    weather = session.subscribe("WX.>")
    for subject, priority in ("WX.a", 7), ("WX.c", 7), ("WX.b", 1):
        bus.publish(subject, {"wind": 3, "qnh": 1013})
        message = weather.get(PATIENCE_S)
        assert (message.headers["priority"], len(message.value)) == (priority, 2)
    copy, summary = take(told, 2)
    assert (copy.subject, copy.value["value"]) == ("LINK.to.ops.DLH1.copy", message.value)
    assert (summary.value["subject"], summary.value["id"], "value" in summary.value) == (
        "WX.b",
        message.id,
        False,
    )

    gateway.call("save_profile", "flight/DLH1", [{"match": ">", "priority": 9}])
    session.close()
    wait_until(lambda: gateway.call("clients")["DLH1"] == [])
    bus.publish("WX.a", "not yet acknowledged")
    assert told.get(PATIENCE_S).subject == "LINK.to.ops.DLH1.unreachable"
    assert gateway.connect().subscribe("WX.>").get(PATIENCE_S).headers["priority"] == 9
    assert [one.subject.rpartition(".")[2] for one in take(told, 2)] == ["reachable", "copy"]
    with pytest.raises(odsbus.RemoteError, match=r"rule 1: priorty: .* did you mean priority"):
        gateway.call("save_profile", "pilot/1", [{"match": ">", "priorty": 1}])
