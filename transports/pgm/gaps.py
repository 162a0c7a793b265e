"""The packets missing from one sender's stream (holes), and when to send a NAK for each.

Some repairs can never arrive, as when the packets exceed this host's MTU, yet they load every host.
So when the oldest holes stay open through many NAKs, only those are requested, as often as before.
No later packet could be delivered anyway. As soon as one of the oldest is filled, all the others
are requested again.
"""

import math
from dataclasses import dataclass
from itertools import islice
from random import Random

MAX_HOLES = 512
_MIN_TIMEOUT_S = 0.0005
_MAX_TIMEOUT_S = 0.2
_PROBED_HOLES = 2
# The back-off starts after this many NAKs and this long, which random loss hardly ever reaches.
_FUTILE_NAKS = 14
_FUTILE_S = 1.0


class RoundTrip:
    """Estimates the time from a NAK to its repair, smoothed as in TCP (RFC 6298)."""

    def __init__(self, first_s: float) -> None:
        self.mean_s = min(first_s, _MAX_TIMEOUT_S)
        self._deviation_s = self.mean_s / 2
        self._back_off = 1

    def sample(self, seconds: float) -> None:
        self._deviation_s += (abs(seconds - self.mean_s) - self._deviation_s) / 4
        self.mean_s += (seconds - self.mean_s) / 8
        self._back_off = 1

    def timed_out(self) -> None:
        self._back_off = min(2 * self._back_off, 512)

    @property
    def usual_s(self) -> float:
        """Shorter than any time-out, so the sender never ignores a repeated NAK as too early."""
        return min(self.mean_s + 2 * self._deviation_s, _MAX_TIMEOUT_S / 2)

    @property
    def timeout_s(self) -> float:
        base = self.mean_s + 4 * self._deviation_s + _MIN_TIMEOUT_S
        return min(base * self._back_off, _MAX_TIMEOUT_S)


def back_off_s(peers: int, round_trip_s: float, rng: Random) -> float:
    """The random wait before a NAK, which is rarely short: RFC 5401's truncated exponential."""
    if peers <= 1:
        return 0.0
    steepness = math.log(peers) + 1
    share = math.log1p(rng.random() * math.expm1(steepness)) / steepness
    return share * min(math.log2(peers) * round_trip_s, _MAX_TIMEOUT_S)


@dataclass(slots=True)
class _Hole:
    """One missing packet, and the NAKs sent for it."""

    due_at: float
    nak_at: float = math.inf
    naks_sent: int = 0


class Gaps:
    """Schedules the NAKs for one sender's missing packets. `due_at` is when the next is due."""

    def __init__(self, round_trip_s: float) -> None:
        self.round_trip = RoundTrip(round_trip_s)
        self.due_at = math.inf
        self.found = 0  # Packets that were lost. It never falls, since ACKs report it.
        self._overtaken = 0  # Those in `found` that were only late. Later holes make up for them.
        self.holes: dict[int, _Hole] = {}  # The oldest first.
        # The NAKs for the oldest holes since one of them was filled, and when the first was sent.
        self._futile_naks = 0
        self._futile_since = math.inf
        self._polled_at = -math.inf
        self._is_backed_off = False

    def add(self, numbers: list[int], due_at: float) -> None:
        for number in numbers:
            self.holes[number] = _Hole(due_at)
        excused = min(self._overtaken, len(numbers))
        self._overtaken -= excused
        self.found += len(numbers) - excused
        if not self._is_backed_off or len(self.holes) - len(numbers) < _PROBED_HOLES:
            self.due_at = min(self.due_at, due_at)

    def filled(self, number: int, by_repair: bool, now: float) -> None:
        if self._futile_naks and number in islice(self.holes, _PROBED_HOLES):
            self._end_back_off(now)
        hole = self.holes.pop(number, None)
        self._overtaken += hole is not None and not by_repair
        # After a second NAK nobody can tell which of the two was answered.
        if hole and by_repair and hole.naks_sent == 1 and hole.nak_at <= now:
            self.round_trip.sample(now - hole.nak_at)
        if not self.holes:
            self.due_at = math.inf

    def give_up_below(self, number: int) -> None:
        self.holes = {n: hole for n, hole in self.holes.items() if n >= number}

    def suppress_nak(self, number: int, now: float) -> None:
        """Another host sent this NAK, so wait for the repair. Only once, as it may be lost."""
        hole = self.holes.get(number)
        if hole and hole.naks_sent == 0:
            hole.naks_sent = 1
            hole.due_at = now + self.round_trip.timeout_s

    def poll_due(self, now: float) -> list[int]:
        """The sequence numbers to send NAKs for now."""
        if now - self._polled_at > _FUTILE_S:  # The sender was silent, or there were no holes.
            self._end_back_off(now)
        self._polled_at = now
        oldest = list(islice(self.holes, _PROBED_HOLES))
        if oldest and self.holes[oldest[0]].due_at <= now:
            self._futile_naks += 1
            self._futile_since = min(self._futile_since, now)
        if self._futile_naks > _FUTILE_NAKS and now - self._futile_since > _FUTILE_S:
            self._is_backed_off = True
        wanted = oldest if self._is_backed_off else self.holes
        due = [number for number in wanted if self.holes[number].due_at <= now]
        if any(self.holes[number].naks_sent for number in due):
            self.round_trip.timed_out()
        again_at = now + self.round_trip.timeout_s
        for number in due:
            hole = self.holes[number]
            hole.due_at, hole.nak_at, hole.naks_sent = again_at, now, hole.naks_sent + 1
        self.due_at = min([self.holes[number].due_at for number in wanted], default=math.inf)
        return due

    def _end_back_off(self, now: float) -> None:
        self._futile_naks, self._futile_since = 0, math.inf
        if self._is_backed_off:
            self._is_backed_off, self.due_at = False, now
