"""Warns while there is still time that a recording's disk is filling up."""

import logging
import shutil
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

_SAMPLE_S, _SAMPLES = 60.0, 6 * 60
_SHORTEST_TREND_S = 600.0  # The start of a recording is a burst.
_WARN_AHEAD_S = 3 * 86400.0
_LOW_SHARE, _LOW_BYTES = 0.1, 10 * 10**9
_REPEAT_S = 3600.0

_log = logging.getLogger("odsbus.record")


@dataclass(eq=False)
class DiskWatch:
    """Looks at the free space once a minute, and at how it has changed over six hours."""

    store: Path
    usage: Callable[[Path], tuple[int, int, int]] = shutil.disk_usage  # Total, used, free.
    _samples: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    _warned_at: float = -inf

    def check(self, now: float) -> None:
        samples = self._samples
        if samples and now < samples[-1][0] + _SAMPLE_S:
            return
        try:
            total, _, free = self.usage(self.store)
        except OSError:  # The next commit reports the cause.
            return
        samples.append((now, free))
        span_s, taken = now - samples[0][0], samples[0][1] - free
        left_s = free * span_s / taken if taken > 0 and span_s >= _SHORTEST_TREND_S else inf
        is_low = free < min(_LOW_SHARE * total, _LOW_BYTES) or left_s < _WARN_AHEAD_S
        if is_low and now >= self._warned_at + _REPEAT_S:
            self._warned_at = now
            trend = f", and at this rate is full in {left_s / 3600:.1f} h" if left_s < inf else ""
            cure = "free some space, or give --keep-days"
            _log.warning(
                "the disk of %s has %.1f GB left%s: %s", self.store, free / 1e9, trend, cure
            )
