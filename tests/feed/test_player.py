from math import inf

import pytest

import odsbus
from odsbus.daemons.feed.player import MAX_EMPTY_WAIT_S, POLL_S, play
from odsbus.daemons.feed.publisher import TrackPublisher
from tests.feed.helpers import NotingDomain, report


def played(rows, speed, domain=None, has_times=True, **options):
    domain = domain or NotingDomain()
    reports = [report(address, 1_700_000_000 + time) for address, time in rows]
    with TrackPublisher(domain, has_times) as publisher:
        play(reports, publisher, speed, clock=domain.clock, sleep=domain.clock.sleep, **options)
    return domain


def test_each_row_is_one_event_with_every_attribute():
    domain = played([("a", 0), ("a", 0)], inf)
    assert domain.kinds() == [("created", "a"), ("changed", "a"), ("deleted", "a")]
    attributes = {"time": 1_700_000_000, "callsign": "TEST1", "latitude": 47.0, "longitude": 8.0}
    attributes |= {"altitude_ft": 1000.0, "groundspeed_kt": None, "track_deg": None}
    attributes |= {"vertical_rate_fpm": None, "on_ground": None}
    attributes |= {"squawk": None, "gnss_altitude_ft": None}
    assert domain.attributes == [attributes, attributes]


def test_reports_and_deletions_come_when_they_are_due():
    assert played([("a", 0), ("b", 10), ("a", 20), ("a", 75), ("b", 100)], 10).events == [
        (0, "created", "a"),
        (1, "created", "b"),
        (2, "changed", "a"),
        (7, "deleted", "b"),
        (7.5, "changed", "a"),
        (10, "created", "b"),
        (10, "deleted", "a"),
        (10, "deleted", "b"),
    ]


def test_a_report_after_exactly_a_minute_is_in_time():
    domain = played([("a", 0), ("b", 60), ("a", 60), ("a", 120.001)], inf)
    kinds = [kind for kind, address in domain.kinds() if address == "a"]
    assert kinds == ["created", "changed", "deleted", "created", "deleted"]
    assert domain.clock.sleeps == 0


def test_a_player_that_is_behind_does_not_sleep_and_catches_up():
    burst = [("a", second) for second in range(20)]
    assert played(burst, 10, NotingDomain(write_s=0.2)).clock.sleeps == 0
    assert played([*burst, ("a", 70)], 10, NotingDomain(write_s=0.2)).events[-2][0] == 7


def test_a_long_stretch_with_no_track_is_cut_short():
    times = [when for when, *_ in played([("a", 0), ("b", 86_400), ("b", 86_405)], 1).events]
    assert times == [0, 60, 60 + MAX_EMPTY_WAIT_S, 65 + MAX_EMPTY_WAIT_S, 65 + MAX_EMPTY_WAIT_S]


def test_a_recording_without_times_publishes_none():
    assert played([("a", 0)], 1, has_times=False).attributes[0]["time"] is None


def test_stopping_ends_a_wait_and_deletes_the_tracks():
    domain = NotingDomain()
    played([("a", 0), ("b", 50)], 1, domain, stopping=lambda: domain.clock() > 5)
    assert domain.kinds() == [("created", "a"), ("deleted", "a")]
    assert domain.clock() < 5 + 2 * POLL_S


def test_a_track_that_another_feed_took_is_left_to_it():
    domain = NotingDomain()
    with TrackPublisher(domain) as publisher:
        for address in "abc":
            publisher.publish(report(address, 0), 0)
        domain.taken = {"TRACK.a", "TRACK.b"}
        for address in "aac":
            publisher.publish(report(address, 1), 1)
    assert domain.kinds()[3:] == [("changed", "c"), ("deleted", "c")]
    assert (publisher.published, publisher.left_to_others) == (4, 2)


def test_a_failure_is_reported_and_not_that_of_the_cleanup():
    def refuse(kind, *_):
        raise odsbus.BufferFull(kind)

    domain = NotingDomain()
    with pytest.raises(odsbus.BufferFull, match="changed"), TrackPublisher(domain) as publisher:
        publisher.publish(report("a", 0), 0)
        domain.note = refuse
        publisher.publish(report("a", 1), 1)
