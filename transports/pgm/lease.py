"""How current our view of one sender's stream is."""

from collections.abc import Sequence

import cython

from odsbus.transports.pgm.freshness import Freshness

_CLOCK_DRIFT = 0.001
_MAX_CHECKPOINTS = 64


class PeerLease:
    """Tracks the latest time, on our clock, up to which we have all that a peer sent.

    That time is `current_at`. `freshness` is the age that the peer then reported for its objects.
    It can be much older, since a change may wait in its owner's process, or in the peer's queue.
    """

    def __init__(self, uptime_s: float, now: float) -> None:
        self.current_at = now
        self.lapsed = False
        self.freshness = Freshness(now, {})
        self._started_at = now - uptime_s
        self._measured_at = now
        self._checkpoints: list[tuple[int, float, Sequence[tuple[int, int]]]] = []

    def handle_heartbeat(
        self,
        end: int,
        uptime_s: float,
        sent_after: float,
        now: float,
        ages: Sequence[tuple[int, int]] = (),
    ) -> None:
        """`sent_after` is a time on our clock at which the heartbeat was provably not yet sent."""
        # The quickest heartbeat so far maps the peer's clock onto ours, so a delayed one is seen to
        # be old. The mapping moves later only by drift, or by `sent_after` if that clock paused.
        slowest = self._started_at + _CLOCK_DRIFT * (now - self._measured_at)
        self._started_at = min(max(slowest, sent_after - uptime_s), now - uptime_s)
        self._measured_at = now
        points = self._checkpoints
        if points and (points[-1][0] >= end or len(points) == _MAX_CHECKPOINTS):
            points.pop()
        points.append((end, self._started_at + uptime_s, ages))

    def age_s(self, uptime_s: float, now: float) -> float:
        """The time since the peer's uptime was `uptime_s`."""
        return now - self._started_at - uptime_s

    def handle_progress(self, delivered_end: cython.longlong) -> None:
        while self._checkpoints and self._checkpoints[0][0] <= delivered_end:
            _, sent_at, ages = self._checkpoints.pop(0)
            self.current_at = max(self.current_at, sent_at)
            self.freshness = Freshness.from_ages(ages, sent_at)
