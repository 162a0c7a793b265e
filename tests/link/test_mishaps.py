"""What must stop neither the gateway nor a session, and never goes untold."""

import shutil
import time
from math import inf

import pytest

import odsbus
from odsbus._clock import boottime
from odsbus.daemons.link.bus.watch import BusWatch
from odsbus.daemons.link.bus.work_queue import WorkQueue
from tests import needs
from tests.link.rig import take, toml, values
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until

CANCELLED = (
    "aixm/notam/DN_OBS.NEW_4_est_crane_circle-geometry_1_airport_1_FIR_with_cancellation.xml"
)


def test_a_path_that_fails_on_a_document_and_an_object_too_large_are_told(host, gateway):
    bus, session = host.connect("aim"), gateway.connect()
    session.configure([{"match": "N.>", "xpath": ["//b[@x and contains(@x)]"]}])
    notices, watch = session.subscribe("N.>"), session.watch("FRA")
    read_until(watch, odsbus.Synced)
    bus.publish("N.a", '<r><b x="1"/></r>', certified=True)
    assert "not XPath" in notices.get(PATIENCE_S).reason
    bus.domain("FRA").create("A", {"x": "\x01" * 4_500_000})
    with pytest.raises(odsbus.Refused, match="A cannot be sent"):
        take(watch, 2)
    assert session.report()["delivery"]["missed"] == 1


def test_a_message_without_a_listener_reaches_plain_subscribers_with_a_warning(host, gateway):
    heard, session = host.connect().subscribe("UP.>"), gateway.connect()
    for number in range(2):
        session.publish("UP.x", number)
        assert values(heard, 1) == [number]
    wait_until(lambda: "no listener is registered for UP.x: such" in gateway.process.stderr)


def test_a_cancellation_is_never_dropped_and_a_flag_is_as_of_its_reading(host, gateway):
    bus, session = host.connect("aim"), gateway.connect()
    session.configure([{"match": ">", "validity": "drop-expired", "expiry": [time.time(), None]}])
    notices, start = session.subscribe("N.>"), time.time() + 1
    bus.publish("N.a", needs.data_file(CANCELLED).read_text().replace("2026-0", "2020-0"))
    bus.publish("N.a", {"valid_from": start})
    wait_until(lambda: time.time() > start)
    assert [one.headers["validity"] for one in take(notices, 2)] == ["expired", "valid"]


def test_an_object_s_level_holds_for_its_changes_as_messages(host, start):
    level = toml("[[link.levels]]", {"match": "ODS.FRA.create.MIL.>", "security": 9})
    session, fra = start(more=level).connect(), host.connect().domain("FRA")
    events = session.subscribe("ODS.FRA.>")
    secret = fra.create("MIL.a", {"x": 1})
    secret.set("x", 2)
    secret.delete()
    fra.create("FDS.a")
    assert events.get(PATIENCE_S).subject == "ODS.FRA.create.FDS.a"
    with pytest.raises(odsbus.Refused, match="security level"):
        take(session.watch("FRA"), 2)


@pytest.mark.parametrize("restored", ["link.db", "DLH1.db"])
def test_a_state_from_a_backup_begins_the_session_anew(host, gateway, restored):
    bus, backup = host.connect("aim"), gateway.folder / "backup"
    reports = bus.subscribe("UP.>")
    gateway.call("save_profile", "gone", [])
    with gateway.connect() as session:
        session.configure([{"match": ">", "priority": 8}], profiles=["gone"])
        session.subscribe("N.>")
    gateway.call("save_profile", "gone", None)

    def exchange(number):
        with gateway.connect() as session:
            notices = session.subscribe("N.>")
            session.publish("UP.x", number)
            session.flush(PATIENCE_S)
            wait_until(
                lambda: [
                    one for one in bus.listeners() if one.connected and one.patterns == ["N.>"]
                ]
            )
            bus.publish("N.a", number, certified=True)
            *gaps, message = read_until(notices, odsbus.Message)
            assert (message.value, message.headers["priority"], values(reports, 1)) == (
                number,
                8,
                [number],
            )
            return gaps

    def copy(source, target):
        gateway.process.popen.terminate()
        gateway.process.wait()
        shutil.copy(source, target)
        gateway.start()

    copy(gateway.folder / restored, backup)
    exchange(1)
    copy(backup, gateway.folder / restored)
    assert exchange(2)


def test_a_watch_comes_back_when_its_client_is_listed_again(host, gateway):
    flight, watch = (
        host.connect().domain("FRA").create("A", {"n": 0}),
        gateway.connect().watch("FRA"),
    )
    read_until(watch, odsbus.Synced)
    listed, gateway.clients = gateway.clients, {}
    gateway.reload()
    read_until(watch, odsbus.Stale)
    flight.set("n", 1)
    gateway.clients = listed
    gateway.reload()
    follow_until(watch, lambda: watch.objects["A"] == odsbus.ObjectState({"n": 1}, False))


def test_a_message_that_no_link_may_carry_is_refused_and_not_kept(gateway):
    gateway.process.kill()
    session = gateway.connect()
    session.publish("UP.x", 1, headers={"security": 5})
    gateway.start()
    with pytest.raises(odsbus.Refused, match="no link may carry"):
        session.flush(PATIENCE_S)
    assert session.flush(PATIENCE_S) == 0


def test_a_watch_s_events_go_before_messages_and_their_wait_counts_as_lag(host):
    work_queue, order, bus = WorkQueue(), [], host.connect()
    work_queue.post(lambda: order.append("message"))
    source = BusWatch(bus, work_queue, lambda event, _: order.append(event.kind))
    source.open("FRA", ">", order.append)
    wait_until(lambda: work_queue._urgent)
    source.refresh()
    assert source.as_of == -inf
    while step := work_queue.take():
        step()
    assert order == ["synced", "message"]
    now = boottime()
    wait_until(lambda: source.refresh() or source.as_of > now)
