"""Sources that repeat themselves, are late, or have a wrong clock."""

import json
import select
import socket
from contextlib import closing

import pytest
from click.testing import CliRunner

from odsbus.daemons.feed.asterix_receiver import AsterixReceiver
from odsbus.daemons.feed.command import feed
from odsbus.daemons.feed.player import follow
from odsbus.daemons.feed.publisher import TrackPublisher
from odsbus.daemons.feed.source_state import SourceState
from tests import needs
from tests.feed.asterix_blocks import ads_b, north_marker
from tests.feed.helpers import Clock, NotingDomain, report, sbs_line
from tests.feed.test_receiver import Live
from tests.processes import follow_until

MIDNIGHT, NOON = 1_709_596_800, 43_200


class Radar:
    """A live feed on a real socket, with clocks that start at noon."""

    def __init__(self, sender):
        self.sender, self.clock, self.told, self.shown = sender, Clock(), [], []
        self.domain = NotingDomain(self.clock)
        self.publisher = TrackPublisher(self.domain)
        self.source = SourceState("udp://radar:1", "radar", 2, self, self.told.append)
        self.receiver = AsterixReceiver(("127.0.0.1", 0), self.told.append, None, None, {})
        self.receiver.clock = self.clock
        self.receiver.wall_clock = lambda: MIDNIGHT + NOON + self.clock()

    def create(self, tag, attributes, stale):
        self.shown.append(attributes)

    def send(self, now, datagram):
        self.clock.now = now
        self.sender.sendto(datagram, self.receiver._socket.getsockname())
        assert select.select([self.receiver._socket], [], [], 30)[0]
        follow(self.receiver, self.publisher, self.source, iter([False, True]).__next__)

    def times(self):
        return [one["time"] - MIDNIGHT - NOON for one in self.domain.attributes]


@pytest.fixture
def radar():
    needs.module("asterix.generated")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        radar = Radar(sender)
        with closing(radar.receiver):
            yield radar


@pytest.mark.parametrize("count", [1, 5])
def test_a_sender_that_repeats_itself_is_frozen_and_its_track_does_not_come_back(radar, count):
    for now in range(0, 140, 2):
        time = NOON + now % (2 * count)
        radar.send(now, ads_b(time) + north_marker(time))
    kinds = [kind for kind, _ in radar.domain.kinds()]
    assert kinds == ["created", *["changed"] * (count - 1), "stale", "deleted"]
    assert [one["state"] for one in radar.shown] == ["receiving", "frozen"]
    radar.send(140, ads_b(NOON + 140))
    assert (radar.source.state, radar.domain.kinds()[-1][0]) == ("receiving", "created")


def test_a_repeated_aircraft_turns_stale_while_others_go_on(radar):
    for now in range(0, 10, 2):
        radar.send(now, ads_b(NOON, 0xAAAAAA) + ads_b(NOON + now, 0xBBBBBB))
    assert [one for one in radar.domain.events if one[1] == "stale"] == [(6, "stale", "aaaaaa")]


def test_two_messages_of_one_moment_both_count(radar):
    radar.send(0, ads_b(NOON))
    radar.send(0.5, ads_b(NOON, i070=b"\x0f\xc0"))
    assert [one["squawk"] for one in radar.domain.attributes] == [None, "7700"]


@pytest.mark.parametrize("error_s", [0, -600, 600])
@pytest.mark.parametrize("ahead_s", [25, 3600])
@pytest.mark.parametrize("wrong", [[0], [3], [3, 4]])
def test_a_time_that_is_ahead_holds_up_no_later_report(radar, error_s, ahead_s, wrong):
    times = [now + error_s + ahead_s * (now in wrong) for now in range(8)]
    for now, time in enumerate(times):
        radar.send(now, ads_b(NOON + time))
    assert radar.times() == times


@pytest.mark.parametrize("late_s", [3, 30, 600])
def test_a_slower_source_never_moves_an_aircraft_back(radar, late_s):
    for now in range(0, 40, 2):
        late = [ads_b(NOON + now - late_s + part) for part in (0, 0.25, 0.5)]
        radar.send(now, ads_b(NOON + now) + b"".join(late))
    assert radar.times() == list(range(0, 40, 2))


def test_tracks_follow_a_clock_that_was_set_back(radar):
    for now in range(30):
        radar.send(now, ads_b(NOON + now - 600 * (now >= 10)))
    assert radar.times() == [*range(10), *range(24 - 600, 30 - 600)]


def test_the_lag_of_even_one_aircraft_is_shown_and_its_track_stays_live(radar):
    for now in range(20):
        lag_s = 600 if 3 <= now < 10 else 0
        radar.send(now, ads_b(NOON + now) + ads_b(NOON + now - lag_s, 0xA00000 + lag_s))
    assert [one["lag_s"] for one in radar.shown] == [0, 600, 0]
    assert len({one["since"] for one in radar.shown}) == 1
    assert [one for one in radar.told if "clock" in one] == [
        "udp://radar:1: reports are up to 600 s behind this machine's clock"
    ]
    assert len(radar.times()) == 40
    assert (15, "stale", "a00258") in radar.domain.events


@pytest.mark.parametrize(("clock", "state"), [("12:00:00.000", "frozen"), ("", "receiving")])
def test_a_repeated_sbs_line_is_known_by_its_time(decoder, clock, state):
    live = Live(decoder)
    with closing(live.receiver), decoder.accept()[0] as connection:
        for count, live.clock.now in enumerate((0, 3, 6), 1):
            connection.sendall(sbs_line(clock=clock).encode())
            live.until(lambda count=count: live.receiver._line_number == count)
    assert (live.source.state, live.publisher.published) == (state, 1 if clock else 3)


def repeated_positions():
    rows = ["time,icao24,lat,lon,velocity,onground,squawk"]
    for time in range(0, 70, 10):
        latitude, squawk = 47 + (time == 60), 7700 if time == 50 else 1000
        rows.append(f"{MIDNIGHT + time},aaaaaa,{latitude},8,200,False,{squawk}")
        rows.append(f"{MIDNIGHT + time},bbbbbb,47,9,200,True,1000")
        rows.append(f"{MIDNIGHT + time},cccccc,47,10,1,False,1000")
    return "\n".join(rows)


def test_a_position_that_is_repeated_in_flight_is_stale_and_each_row_still_comes(site, tmp_path):
    (tmp_path / "states").write_text(repeated_positions())
    printed = CliRunner().invoke(feed, [str(tmp_path / "states"), "--dry-run"]).stdout
    stale = [one["tag"] for one in map(json.loads, printed.splitlines()) if one["kind"] == "stale"]
    assert stale == ["TRACK.aaaaaa"]

    host = site.daemon("alpha", discovery_s=0, lease_s=60).start()
    watch = host.connect().domain("ZRH").watch("TRACK.aaaaaa", max_age=None)
    follow_until(watch, lambda: watch.synced)
    host.command("feed", tmp_path / "states", "--domain", "ZRH", "--speed", "max")
    shown = {}
    while (event := watch.get(30)).kind != "deleted":
        if event.kind in ("created", "changed", "live"):
            state = watch.objects[event.tag]
            shown[state.attributes["time"] - MIDNIGHT] = state.reason, state.attributes["squawk"]
    assert event.tag == "TRACK.aaaaaa"
    assert shown == dict.fromkeys((0, 10, 20, 30, 60), (None, "1000")) | {
        40: ("no recent position", "1000"),
        50: ("no recent position", "7700"),
    }


def test_an_old_position_does_not_take_a_track_back_from_another_feed():
    domain = NotingDomain()
    publisher = TrackPublisher(domain)
    for time in (0, 40, 50, 55):
        publisher.publish(report("a", time)._replace(groundspeed_kt=200), time)
        domain.taken = {"TRACK.a"} if time >= 40 else set()
    assert domain.kinds() == [("created", "a"), ("changed stale", "a")]
