import select
import time
from contextlib import closing

import pytest

from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons.feed.player import follow
from odsbus.daemons.feed.publisher import TrackPublisher
from odsbus.daemons.feed.sbs_receiver import SbsReceiver
from odsbus.daemons.feed.source_state import SourceState
from tests.feed.helpers import Clock, NotingDomain, sbs_line


class Live:
    def __init__(self, decoder):
        self.clock, self.told = Clock(), []
        self.domain = NotingDomain(self.clock)
        self.publisher = TrackPublisher(self.domain)
        self.source = SourceState("tcp://decoder:1", "decoder", 5, None, lambda _: None)
        self.receiver = SbsReceiver(
            decoder.getsockname(),
            self.told.append,
            clock=self.clock,
            wall_clock=lambda: 1_700_000_000.25,
            sleep=self.clock.sleep,
        )

    def until(self, condition):
        deadline = time.monotonic() + 30
        parts = self.receiver, self.publisher, self.source
        follow(*parts, lambda: condition() or time.monotonic() > deadline)
        assert condition()


@pytest.fixture
def live(decoder):
    live = Live(decoder)
    with closing(live.receiver):
        yield live


def test_messages_cut_anywhere_are_merged_and_get_their_time_of_arrival(decoder, live):
    second = sbs_line(lat=47.5, lon=8.5).replace("\n", "\r\n").encode()
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line(callsign="SWR40").encode() + second[:40])
        live.until(lambda: live.publisher.published == 1)
        connection.sendall(second[40:])
        live.until(lambda: live.publisher.published == 2)
    last = live.domain.attributes[-1]
    assert (last["time"], last["callsign"], last["latitude"]) == (1_700_000_000.25, "SWR40", 47.5)


def test_tracks_expire_while_the_source_is_quiet(decoder, live):
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line().encode())
        live.until(lambda: live.publisher.published == 1)
        live.clock.now = 61
        live.until(lambda: len(live.domain.events) == 2)
    assert live.domain.events[1] == (61, "deleted", "4b1900")
    assert len(live.told) == 1


def test_a_dropped_connection_is_made_again_and_its_last_part_forgotten(decoder, live):
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line().encode() + b"MSG,3,1")
    live.until(lambda: len(live.told) == 3)
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line(clock="12:00:01.000").encode())
        live.until(lambda: live.publisher.published == 2)
    assert [line.split()[0] for line in live.told] == ["connected", "lost", "connected"]
    assert live.domain.kinds() == [(kind, "4b1900") for kind in ("created", "stale", "changed")]


def test_tracks_expire_while_the_source_is_away(decoder, live):
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line().encode())
        decoder.close()
    live.until(lambda: len(live.domain.events) == 3)
    assert (live.domain.events[1], live.source.state) == ((0, "stale", "4b1900"), "disconnected")
    assert 60 <= live.domain.events[2][0] < 61


def test_bad_lines_are_counted_and_the_rest_goes_on(decoder, live):
    line = sbs_line().encode()
    with decoder.accept()[0] as connection:
        connection.sendall(line + b"x" * 20_000 + b"\n\n\xff\x1b\n" + line)
        live.until(lambda: live.publisher.published == 2)
    assert live.receiver.findings.listed == [
        "line 2: it has over 1,024 bytes",
        r"line 4: '\udcff\x1b' does not start an SBS-1 message",
    ]


def test_a_port_with_another_format_is_an_error(decoder, live):
    with decoder.accept()[0] as connection:
        connection.sendall(b"*8d4b190058c382d690c8ac2863a7;\n" * 200)
        with pytest.raises(SourceError, match=r"does not send SBS-1.*30003"):
            live.until(lambda: False)


def test_tracks_turn_stale_when_a_connected_source_falls_silent_or_sends_junk(decoder, live):
    with decoder.accept()[0] as connection:
        connection.sendall(sbs_line().encode())
        live.until(lambda: live.source.state == "receiving")
        live.clock.now = 5
        live.until(lambda: live.source.state == "silent")
        connection.sendall(b"junk\n")
        live.until(lambda: live.source.state == "unusable")
        connection.sendall(sbs_line(clock="12:00:05.000").encode())
        live.until(lambda: live.source.state == "receiving")
    assert live.domain.events[1:] == [(5, "stale", "4b1900"), (5, "changed", "4b1900")]


def test_an_aircraft_that_is_no_longer_heard_turns_stale_while_others_go_on(decoder, live):
    with decoder.accept()[0] as connection:
        for count, (now, address) in enumerate([(0, "AAAAAA"), (14, "BBBBBB"), (15, "BBBBBB")], 1):
            connection.sendall(sbs_line(address, f"12:00:{now:02}").encode())
            live.clock.now = now
            select.select([live.receiver._socket], [], [], 30)
            live.until(lambda count=count: live.publisher.published == count)
    assert [event for event in live.domain.events if event[1] == "stale"] == [
        (15, "stale", "aaaaaa")
    ]
