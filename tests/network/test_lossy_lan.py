"""Real daemons in namespaces, on a network that loses single datagrams."""

import gzip
import json
import os
from itertools import zip_longest

import pytest

import odsbus
from tests import needs
from tests.processes import PATIENCE_S, wait_until

FLAT_OUT = """
import odsbus, sys
with odsbus.connect() as bus:
    for number in range(int(sys.argv[1])):
        bus.publish(f"load.s{number % 1000}", ["DLH224", number, 35000])
    bus.flush(60)
"""
COUNT_IN_ORDER = """
import odsbus, sys
with odsbus.connect() as bus:
    messages = bus.subscribe("load.>")
    print("ready")
    for number in range(int(sys.argv[1])):
        message = messages.get(30)
        assert (message.subject, message.value[1]) == (f"load.s{number % 1000}", number), message
    print("complete")
"""


def lossy(site, daemons, percent=5):
    for daemon in daemons:
        daemon.node.lose(percent)
    return site.start(*daemons)


def assert_lost_about_five_percent(daemon):
    received, _ = daemon.node.traffic("rx")
    assert daemon.node.dropped() == pytest.approx(0.05 * received, abs=5 * (0.05 * received) ** 0.5)
    assert daemon.node.dropped() > 0


def expected_reports(path):
    rows = sorted(json.loads(gzip.decompress(path.read_bytes())), key=lambda row: row["timestamp"])
    return [
        (
            f"TRACK.{row['icao24']}",
            {
                "time": row["timestamp"] / 1000,
                "callsign": row["callsign"],
                "latitude": row["latitude"],
                "longitude": row["longitude"],
                "altitude_ft": row["altitude"],
                "groundspeed_kt": row["groundspeed"],
                "track_deg": row["track"],
                "vertical_rate_fpm": row["vertical_rate"],
                "on_ground": None,
                "squawk": None,
                "gnss_altitude_ft": None,
            },
        )
        for row in rows
    ]


def test_a_day_of_swiss_traffic_reaches_two_displays_whole_through_loss(site, lan_daemon):
    recording = needs.data_file("tracks/switzerland.json.gz")
    # A watch that is a lease behind rightly gets a gap, and on a loaded machine 3 s is not much.
    daemons = [lan_daemon(name, lease_s=60) for name in ("radar", "tower", "approach")]
    source, *displays = lossy(site, daemons)
    outputs = [display.folder / "watch.jsonl" for display in displays]
    for display, output in zip(displays, outputs, strict=True):
        with output.open("w") as file:
            display.command("watch", "ZRH", "--json", stdout=file)
        wait_until(lambda output=output: '"synced"' in output.read_text())

    feed = source.command("feed", recording, "--domain", "ZRH", "--speed", "6000")
    assert feed.wait(90) == 0, feed.stderr
    source.connect().domain("ZRH").create("END")

    expected = expected_reports(recording)
    assert len(expected) == 139_098
    for output in outputs:
        wait_until(lambda output=output: b'"END"' in output.read_bytes()[-200:])
        _, *events, _ = [json.loads(line) for line in output.read_text().splitlines()]
        # The file repeats one aircraft's position for minutes.
        stale = [one for one in events if one["kind"] in ("gap", "stale")]
        assert {one["reason"] for one in stale} == {"no recent position"}
        assert len({one["tag"] for one in stale}) == 1
        assert {one["kind"] for one in events} - {"live"} == {
            "created", "changed", "stale", "deleted"
        }  # fmt: skip
        reports = [(one["tag"], one["attributes"]) for one in events if "attributes" in one]
        # pytest would take minutes to show the difference of the whole lists.
        assert [pair for pair in zip_longest(reports, expected) if pair[0] != pair[1]][:1] == []
        kinds = [event["kind"] for event in events]
        assert kinds.count("created") == kinds.count("deleted")
    for daemon in (source, *displays):
        assert_lost_about_five_percent(daemon)
    assert all(display.node.dropped() > 300 for display in displays)


def test_a_publisher_running_flat_out_loses_nothing(site, lan_daemon):
    source, *others = lossy(site, [lan_daemon(name) for name in ("a", "b", "c")])
    subscribers = [daemon.python(COUNT_IN_ORDER, 500_000) for daemon in (source, *others)]
    assert [subscriber.line() for subscriber in subscribers] == ["ready"] * 3
    publisher = source.python(FLAT_OUT, 500_000)
    assert [subscriber.line(90) for subscriber in subscribers] == ["complete"] * 3
    assert publisher.wait() == 0, publisher.stderr
    for daemon in (source, *others):
        assert_lost_about_five_percent(daemon)
    assert source.status()["counters"]["repairs_sent"] > 1000


def test_a_large_value_crosses_a_small_mtu_without_ip_fragments(site, lan_daemon):
    sender, receiver = lossy(site, [lan_daemon(name, mtu=1280) for name in ("a", "b")])
    messages = receiver.connect().subscribe("radar.picture")
    picture = os.urandom(1 << 20)
    sender.connect().publish("radar.picture", picture)
    assert messages.get(PATIENCE_S).value == picture
    assert receiver.node.dropped() > 10
    assert sender.node.ip_counter("FragCreates") == receiver.node.ip_counter("ReasmReqds") == 0


def test_a_lost_last_datagram_arrives_though_its_publisher_has_exited(site, lan_daemon):
    sender, receiver = site.start(lan_daemon("a"), lan_daemon("b"))
    messages = receiver.connect().subscribe("last.word")
    receiver.node.drop(incoming="@th,96,8 4")  # Every ODATA: only repairs get through.
    publisher = sender.python("import odsbus; odsbus.connect().publish('last.word', 'goodbye')")
    assert publisher.wait() == 0
    assert messages.get(PATIENCE_S).value == "goodbye"
    assert receiver.node.dropped() > 0


def test_a_new_senders_first_packet_arrives_though_it_was_lost(site, lan_daemon):
    receiver, sender = lan_daemon("b").start(), lan_daemon("a")
    messages = receiver.connect().subscribe("first.word")
    receiver.node.drop(incoming="")  # It hears nothing of the sender until that has published.
    bus = sender.start().connect()
    bus.publish("first.word", "hello")
    wait_until(lambda: sender.status()["counters"]["packets_sent"])
    assert receiver.node.dropped() > 0
    receiver.node.drop()
    assert messages.get(PATIENCE_S).value == "hello"


def test_a_stopping_daemon_first_repairs_what_it_sent(site, lan_daemon):
    sender, receiver = site.start(lan_daemon("a"), lan_daemon("b"))
    messages = receiver.connect().subscribe("last.words")
    receiver.node.drop(incoming="@th,96,8 { 4, 5 }")  # ODATA and RDATA.
    with sender.connect() as bus:
        for number in range(1000):
            bus.publish("last.words", number)
    sender.process.signal(15)
    receiver.node.drop()
    assert [messages.get(PATIENCE_S).value for _ in range(1000)] == list(range(1000))
    assert sender.process.wait() == 0
    assert not os.path.exists(sender.socket)
    wait_until(lambda: receiver.status()["hosts"] == [])
    with pytest.raises(odsbus.Timeout):
        messages.get(0)


def test_loss_beyond_the_repair_window_is_a_gap(site, lan_daemon):
    sender, receiver = site.start(lan_daemon("a", repair_window_bytes=20_000), lan_daemon("b"))
    messages = receiver.connect().subscribe("bulk")
    receiver.node.drop(incoming="@th,96,8 { 4, 5 }")
    bus = sender.connect()
    for number in range(100):
        bus.publish("bulk", [number, bytes(2000)])
    wait_until(lambda: sender.status()["counters"]["records_published"] == 100)
    receiver.node.drop()
    bus.publish("bulk", [100, b""])
    events = [messages.get(PATIENCE_S)]
    while events[-1].kind == "gap" or events[-1].value[0] != 100:
        events.append(messages.get(PATIENCE_S))
    assert events[0] == odsbus.Gap("data from a was lost")
    numbers = [event.value[0] for event in events if event.kind == "message"]
    assert numbers == list(range(numbers[0], 101))
    assert numbers[0] > 0
