"""Publishes a file's reports at the pace of their times, or a receiver's as they arrive."""

import time
from collections.abc import Callable, Sequence
from math import inf

from odsbus.daemons._tracks.report import NO_REPORT, TrackReport
from odsbus.daemons.feed.publisher import TrackPublisher
from odsbus.daemons.feed.source_state import Receiver, SourceState

# A file can have days between flights. While there is no track, pauses are cut to this.
MAX_EMPTY_WAIT_S = 10.0
# The longest that a request to stop goes unnoticed.
POLL_S = 0.1
# One aircraft may be silent this many times longer than the source: a radar turns in up to 12 s.
AIRCRAFT_PATIENCE = 3


def play(
    reports: Sequence[TrackReport],
    publisher: TrackPublisher,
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
            while (expiry := publisher.next_expiry()) < report.time and not stopping():
                wait_for(expiry)
                publisher.expire(expiry)
                now = expiry
            if expiry == inf:
                started -= max(0.0, (report.time - now) / speed - MAX_EMPTY_WAIT_S)
            now = report.time
            wait_for(now)
        if stopping():
            return
        publisher.publish(report, now)


def follow(
    receiver: Receiver,
    publisher: TrackPublisher,
    source: SourceState,
    stopping: Callable[[], bool],
) -> None:
    """Publishes reports as they arrive. Tracks age by the clock, even if nothing arrives."""
    while not stopping():
        arrivals = receiver.poll()
        now = arrivals.now
        source.observe(arrivals)
        publisher.expire(now)
        for report in arrivals.reports:
            publisher.publish(report, now)
        if source.problem:
            publisher.mark_stale(now, source.problem)
        else:
            publisher.mark_stale(now - AIRCRAFT_PATIENCE * source.stale_after_s, NO_REPORT)
