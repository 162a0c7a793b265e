"""Measures what share of other hosts' packets this host has missed lately.

Heartbeats count as well as data, so that a bad link is found before there is traffic to lose.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.transports.pgm.packets import signed_distance
from odsbus.transports.pgm.peer import Peer

_PERIODS_PER_LEASE = 3
_PERIODS = 30  # In the window, which is therefore ten leases.
_HIGH_SHARE, _CURED_SHARE = 0.01, 0.005
_LOSSY_PERIODS = 4  # Loss in fewer was one event, such as a burst or a switch's restart.
_MAX_LISTED = 20
_MAX_NAMED = 3

_Period = tuple[int, int]  # The packets that were missed at first, and all that were due.


def _share(periods: Sequence[_Period]) -> float:
    missed = sum(missed for missed, _ in periods)
    return missed / max(1, missed, sum(due for _, due in periods))


def _percent(periods: Sequence[_Period]) -> float:
    return round(100 * _share(periods), 2)


def _is_high(periods: Sequence[_Period], share: float) -> bool:
    return sum(missed > 0 for missed, _ in periods) >= _LOSSY_PERIODS and _share(periods) >= share


class _Sender:
    """The counts for one peer."""

    def __init__(self, peer: Peer) -> None:
        self.name = peer.identity.name
        self.periods: deque[_Period] = deque(maxlen=_PERIODS)
        self._peer = peer
        self._last = self._totals()
        self._missed = self._due = 0  # In the period that is under way.
        self._awaited: int | None = None  # The first missing packet at the last period's end.
        self._stuck_periods = 0
        self._was_interrupted = False

    def _totals(self) -> tuple[int, int, int, int]:
        peer = self._peer
        return peer.window.end, peer.window.gaps.found, peer.last_heartbeat, peer.heartbeats_heard

    def count(self) -> _Period:
        """The packets since the last call."""
        (end, found, number, heard), self._last = self._last, self._totals()
        new_end, new_found, new_number, new_heard = self._last
        heartbeats = signed_distance(new_number, number)
        due = new_end - end + heartbeats
        missed = new_found - found + heartbeats - (new_heard - heard)
        if self._stuck_periods and self._peer.window.next == self._awaited:
            missed = due = max(1, due)  # Nothing behind a packet that never comes is delivered.
        self._missed += missed
        self._due += due
        return missed, due

    def end_period(self, now: float, lease_s: float) -> None:
        window, silent_s = self._peer.window, now - self._peer.heard_at
        awaited = window.next if window.next < window.end else None
        is_stuck = awaited is not None and awaited == self._awaited and silent_s < lease_s / 2
        self._awaited, self._stuck_periods = awaited, self._stuck_periods + 1 if is_stuck else 0
        self.periods.append((self._missed, self._due))
        self._missed = self._due = 0
        self._was_interrupted |= silent_s >= lease_s or self._stuck_periods >= _PERIODS_PER_LEASE
        # An outage has its own advisories, and says nothing about the link once it is over.
        if self._was_interrupted and not is_stuck:
            self.periods.clear()
            self._was_interrupted = bool(self._peer.lease.lapsed)


class LossMeter(Subsystem):
    """Keeps a window of recent counts for each peer, and a condition while the loss is high."""

    def __init__(self, shared: SharedServices) -> None:
        super().__init__(shared)
        self._senders: dict[Peer, _Sender] = {}
        self._missed = self._due = 0  # Since the daemon started.
        self._period_ends_at = 0.0
        self._window_s = float(_PERIODS * self._lease_s / _PERIODS_PER_LEASE)
        self._percent = 0.0
        self._lossy: list[_Sender] = []  # The worst first. Empty unless the loss is high.

    def review(self) -> None:
        now = self._clock.now
        if now < self._period_ends_at:
            return
        self._period_ends_at = now + self._lease_s / _PERIODS_PER_LEASE * 0.99
        self._count()
        for sender in self._senders.values():
            sender.end_period(now, self._lease_s)
        self._judge()

    def percent_from(self, peer: Peer | None) -> float:
        sender = self._senders.get(peer) if peer else None
        return _percent(sender.periods) if sender else 0.0

    def describe(self) -> dict[str, Any]:
        self._count()
        lossy = self._lossy[:_MAX_LISTED]
        return {
            "missed": self._missed,
            "due": self._due,
            "window_s": self._window_s,
            "percent": self._percent,
            "senders": [{"name": one.name, "percent": _percent(one.periods)} for one in lossy],
        }

    def _count(self) -> None:
        peers = [one for one in self._engine.members.peers.values() if one.identity.host]
        self._senders = {peer: self._senders.get(peer) or _Sender(peer) for peer in peers}
        for sender in self._senders.values():
            missed, due = sender.count()
            self._missed += missed
            self._due += due

    def _judge(self) -> None:
        """A quiet sender's loss must not be hidden by a busy one's traffic, nor loss from all
        senders by being thinly spread."""
        senders = self._senders.values()
        losing = [one for one in senders if any(missed for missed, _ in one.periods)]
        together = _added_up([one.periods for one in senders]) if losing else []
        share = _CURED_SHARE if self._lossy else _HIGH_SHARE
        lossy = [one for one in losing if _is_high(one.periods, share)]
        self._lossy = lossy or (losing if _is_high(together, share) else [])
        self._lossy.sort(key=lambda one: -_share(one.periods))
        self._percent = _percent(together)
        if self._lossy:
            worst = [f"{_percent(one.periods):.1f}% from {one.name}" for one in self._lossy]
            named = ", ".join(worst[:_MAX_NAMED]) + ", and more" * (len(worst) > _MAX_NAMED)
            text = f"packets are lost on the way here: in the last {self._window_s:g} s, {named}"
            self._advisories.keep("loss", "loss.high", text)
        else:
            self._advisories.end("loss", "loss.recovered", "packets are no longer being lost")


def _added_up(windows: Iterable[Sequence[_Period]]) -> Sequence[_Period]:
    missed, due = [0] * _PERIODS, [0] * _PERIODS
    for periods in windows:
        for age, period in enumerate(reversed(periods)):
            missed[age] += period[0]
            due[age] += period[1]
    return list(zip(missed, due, strict=True))
