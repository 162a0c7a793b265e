"""Plays a recording at the pace of its times, or a receiver as it comes."""

import time
from collections.abc import Callable, Sequence
from math import inf

from odsbus.daemons._tracks.report import Report
from odsbus.daemons.feed.receiver import Receiver
from odsbus.daemons.feed.tracks import Tracks

# Recordings can have days between flights. With no track to show, nobody wants to sit them out.
MAX_EMPTY_WAIT_S = 10.0
# The longest that a request to stop goes unnoticed.
POLL_S = 0.1


def play(
    reports: Sequence[Report],
    tracks: Tracks,
    speed: float,
    *,
    stopping: Callable[[], bool] = lambda: False,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], object] = time.sleep,
) -> None:
    """Publishes each report when it is due; at once if that is past, or if `speed` is infinite.

    Times are measured from the start, so a delay is made up and never adds up.
    """
    if not reports:
        return
    first = now = reports[0].time
    started = clock()

    def wait_for(moment: float) -> None:
        while not stopping() and (left := started + (moment - first) / speed - clock()) > 0:
            sleep(min(left, POLL_S))

    for report in reports:
        if report.time > now:
            while (expiry := tracks.next_expiry()) < report.time and not stopping():
                wait_for(expiry)
                tracks.expire(expiry)
                now = expiry
            if expiry == inf:
                started -= max(0.0, (report.time - now) / speed - MAX_EMPTY_WAIT_S)
            now = report.time
            wait_for(now)
        if stopping():
            return
        tracks.publish(report, now)


def follow(receiver: Receiver, tracks: Tracks, stopping: Callable[[], bool]) -> None:
    """Publishes what arrives. Tracks expire by the clock, also while nothing does."""
    while not stopping():
        now, reports = receiver.poll()
        tracks.expire(now)
        for report in reports:
            tracks.publish(report, now)
