"""Live sources, with real sockets and daemons."""

import json
import socket
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from odsbus.daemons.feed.asterix_receiver import AsterixReceiver
from odsbus.daemons.feed.command import feed
from tests import needs
from tests.commands.test_trace import framed, pcap
from tests.feed.asterix_blocks import ads_b, north_marker, plot
from tests.feed.helpers import OPENSKY, sbs_line
from tests.processes import follow_until, wait_until

REPLAY = """
import socket, sys
from odsbus.transports.udp.captured_frames import datagram_in
from odsbus.transports.udp.pcap import read_frames
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(sys.argv[2]))
for frame in read_frames(open(sys.argv[1], "rb")):
    sender.sendto(datagram_in(frame.link, frame.data).data, ("239.79.1.1", 8600))
"""


def reports_by_track(events):
    tracks = {}
    for event in events:
        if "attributes" in event:
            tracks.setdefault(event["tag"], []).append(event["attributes"])
    return tracks


def test_a_capture_replayed_over_multicast_gives_the_tracks_of_its_file(lan, site, tmp_path):
    needs.module("asterix.generated")
    datagrams = []
    for turn in range(10):
        now = (86_380 + 4 * turn) % 86_400
        datagrams += [
            plot(now, 20 + turn, level=100 + turn, i070=b"\x0f\xc0" if turn == 3 else None),
            plot(now + 1, 50, 10 * turn, address=None, i161=b"\0\7") + north_marker(now + 2),
            ads_b(now + 3, i040=b"\1\x40" if turn < 5 else b"\0", i145=bytes([0, turn])),
        ]
    (tmp_path / "radar.pcap").write_bytes(pcap(framed(datagrams)))
    options = ["--dry-run", "--date", "2024-03-04"]
    printed = CliRunner().invoke(feed, [str(tmp_path / "radar.pcap"), *options]).stdout
    expected = reports_by_track(map(json.loads, printed.splitlines()))
    assert [len(reports) for reports in expected.values()] == [10, 10, 10]

    radar, tower = lan.node(), lan.node()
    words = ["feed", "udp://239.79.1.1:8600", "--interface", "eth0", *options]
    live = site.spawn([*tower.prefix, sys.executable, "-m", "odsbus", *words])
    wait_until(lambda: "listening on 239.79.1.1 port 8600" in live.stderr)
    radar.run(sys.executable, "-c", REPLAY, str(tmp_path / "radar.pcap"), radar.address)
    events = []
    while sum("attributes" in event for event in events) < 30:
        events.append(live.json())
    assert reports_by_track(events) == expected


def test_live_asterix_has_the_clock_s_date_and_never_moves_an_aircraft_back():
    needs.module("asterix.generated")
    told, midnight = [], 1_709_596_800
    receiver = AsterixReceiver(("127.0.0.1", 0), told.append, None, None, {})
    receiver.wall_clock = lambda: midnight + 1

    def arrivals(datagram):
        sender.sendto(datagram, receiver._socket.getsockname())
        while not (arrived := receiver.poll()).has_data:
            pass
        return arrived.is_usable, [report.time - midnight for report in arrived.reports]

    with closing(receiver), socket.socket(type=socket.SOCK_DGRAM) as sender:
        assert arrivals(b"not ASTERIX") == (False, [])
        assert arrivals(plot(86_399)) == (False, [])
        assert "give --radar 25/1=" in told[-1]
        assert arrivals(north_marker(0, position=None)) == (False, [])
        assert arrivals(north_marker(0)) == (True, [-1])
        assert arrivals(north_marker(1)) == (True, [])
        assert arrivals(plot(3) + plot(2) + plot(4)) == (True, [3, 4])
    receiver.finish()
    assert receiver.findings.notes == ["left out 1 late report"]


def shown(watch):
    return {tag: (one.attributes.get("state"), one.reason) for tag, one in states(watch).items()}


def states(watch):
    return {tag: watch.objects[tag] for tag in watch.objects}


def test_a_display_sees_the_receiver_die_and_a_restart_clears_only_the_feed_s_aircraft(
    site, decoder
):
    host = site.daemon("alpha", discovery_s=0, lease_s=60).start()
    watch = host.connect().domain("ZRH").watch(max_age=None)
    with host.connect("other") as other:
        other.domain("ZRH").create("TRACK.aaaaaa", {})
    url = f"tcp://127.0.0.1:{decoder.getsockname()[1]}"
    words = ["feed", url, "--domain", "ZRH", "--name", "roof", "--stale-after", "60"]

    def shows(source, **tracks):
        expected = {f"TRACK.{name}": (None, reason) for name, reason in tracks.items()}
        expected |= {"FEED.roof": source, "TRACK.aaaaaa": (None, "owner gone")}
        follow_until(watch, lambda: shown(watch) == expected)

    first = host.command(*words)
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line("~4B1900").encode())
        shows(("receiving", None), **{"~4b1900": None})
    with decoder.accept()[0] as connection:
        shows(("silent", "its source is silent"), **{"~4b1900": "its source is disconnected"})
        connection.sendall(sbs_line("~4B1900", "12:00:01.000").encode())
        shows(("receiving", None), **{"~4b1900": None})
        first.kill()
    shows(("receiving", "owner gone"), **{"~4b1900": "owner gone"})
    second = host.command(*words)
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line("BBBBBB").encode())
        shows(("receiving", None), bbbbbb=None)
        second.signal(15)
        assert second.wait() == 0
    assert "cleared 1 track of an earlier run" in second.stderr
    shows(("stopped", "owner gone"))


def test_a_file_s_feed_clears_the_aircraft_of_one_that_was_killed(site, tmp_path):
    host = site.daemon("alpha", discovery_s=0, lease_s=60).start()
    watch = host.connect().domain("ZRH").watch(max_age=None)
    (tmp_path / "old").write_text(OPENSKY)
    (tmp_path / "new").write_text(sbs_line())
    first = host.command("feed", tmp_path / "old", "--domain", "ZRH", "--speed", "0.001")
    follow_until(watch, lambda: "TRACK.040133" in watch.objects)
    first.kill()
    follow_until(watch, lambda: watch.objects["TRACK.040133"].stale)
    assert host.command("feed", tmp_path / "new", "--domain", "ZRH").wait() == 0
    follow_until(watch, lambda: "TRACK.040133" not in watch.objects)


def test_a_feed_that_may_only_publish_tracks_goes_on_and_says_what_it_cannot_do(site, decoder):
    site.use_key()
    rule = '[[allow]]\nusers = ["*"]\npublish = ["ODS.ZRH.create.TRACK.>"]\n'
    rule += 'subscribe = ["ODS.ZRH.create.TRACK.4b1900"]'
    host = site.daemon("alpha", discovery_s=0, lease_s=60).configure(rule).start()
    watch = host.connect().domain("ZRH").watch("TRACK.4b1900", max_age=None)
    live = host.command("feed", f"tcp://127.0.0.1:{decoder.getsockname()[1]}", "--domain", "ZRH")
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line().encode())
        follow_until(watch, lambda: "TRACK.4b1900" in watch.objects)
        live.signal(15)
        assert live.wait() == 0, live.stderr
    assert "earlier run stay stale" in live.stderr
    assert "the source's state is not shown" in live.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["file", "--radar", "95,8"], "not a position"),
        (["file", "--radar", "nan,8"], "not a position"),
        (["file", "--radar", "47,8", "--radar", "46,7"], "each radar once"),
        (["file", "--date", "05/03/2024"], "%Y-%m-%d"),
        (["file", "--name", "roof"], "apply to a live source"),
        (["udp://127.0.0.1:1", "--name", "a.b"], "letters, digits"),
        (["udp://127.0.0.1:1", "--stale-after", "nan"], "above 0"),
        (["udp://127.0.0.1"], "udp://GROUP:PORT"),
    ],
)
def test_wrong_usage_is_named(arguments, cause):
    result = CliRunner().invoke(feed, [*arguments, "--dry-run"])
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
