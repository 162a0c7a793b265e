"""Tells a live source's new data from data that is repeated or late."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from math import inf
from statistics import median_low

from odsbus._bounded import BoundedDict
from odsbus.daemons._tracks.merging import MAX_AIRCRAFT
from odsbus.daemons._tracks.report import SILENCE_S

_MAX_REMEMBERED = 100_000
# Several messages can tell of one moment, and two networks can each bring a copy.
_SAME_MOMENT_S = 1.0
# By how much the delays of one source's reports can differ.
_TOLERANCE_S = 5.0
# The longest that a report holds up those with earlier times.
_MAX_HOLD_S = 15.0
_SAMPLES = 31


class Repeats:
    """Recognises what has come before, until it has stayed away for SILENCE_S."""

    def __init__(self) -> None:
        self._seen = BoundedDict[int, tuple[float, float]](_MAX_REMEMBERED)  # First, and last.

    def is_repeat(self, data: Hashable, now: float) -> bool:
        key = hash(data)
        first, last = self._seen.get(key, (now, now))
        if now - last > SILENCE_S:
            first = now
        self._seen[key] = first, now
        return now - first > _SAME_MOMENT_S


@dataclass(slots=True)
class _Latest:
    """An aircraft's last report that was taken. An offset is a report's time less its arrival."""

    time: float
    came_at: float
    is_on_time: bool  # By this machine's clock.
    earlier_offset: float | None  # Of the report before it.
    late_time: float = inf  # Of the last report that was left out since.


class ReportOrder:
    """Keeps each aircraft's reports in order: a slower radar must not move it back along its way.

    A report with a time too far ahead must not hold up the later ones either. No one clock can be
    trusted to show that, so it is compared with the aircraft's and the source's other reports.
    """

    def __init__(self) -> None:
        self._latest = BoundedDict[str, _Latest](MAX_AIRCRAFT)
        self._offsets = deque[float](maxlen=_SAMPLES)

    def admit(self, address: str, time: float, now: float, wall_time: float) -> bool:
        """Returns False for a late report."""
        self._offsets.append(time - now)
        last = self._latest.get(address)
        if last and now - last.came_at > SILENCE_S:
            last = None
        if last and time < last.time and not self._is_outdated(last, time, now):
            last.late_time = time
            return False
        earlier = last.time - last.came_at if last and time >= last.time else None
        self._latest[address] = _Latest(time, now, abs(time - wall_time) <= _TOLERANCE_S, earlier)
        return True

    def _is_outdated(self, last: _Latest, time: float, now: float) -> bool:
        """Whether `last` gives way to a report with an earlier time."""
        if now - last.came_at >= _MAX_HOLD_S and time > last.late_time:
            return True  # Only the earlier times go on, as after a clock was set back.
        if last.is_on_time:
            return False
        return any(
            abs(time - now - usual) <= _TOLERANCE_S < last.time - last.came_at - usual
            for usual in (last.earlier_offset, median_low(self._offsets))
            if usual is not None
        )
