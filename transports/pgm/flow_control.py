"""Flow control: how far one receiver lets us send, and whether we still wait for it."""

from math import inf

from odsbus.transports.pgm.control_packets import WRAP
from odsbus.transports.pgm.events import PeerChange
from odsbus.transports.pgm.repair_backoff import RepairBackoff
from odsbus.transports.pgm.settings import EngineLimits

_LOSS_SAMPLE_PACKETS = 50
_LOSSY_SAMPLES = 2  # One bad sample may be a short outage.


class ReceiverFlow:
    """Tracks one receiver's ACKs, and excludes it from flow control while it is slow or lossy.

    The receiver has all packets below `have`, and accepts those below `allow`. `end` is always the
    number after the last packet that we sent.
    """

    def __init__(self, have: int, end: int, limits: EngineLimits, now: float) -> None:
        self.have = have
        self.allow = have + limits.window_packets
        self.is_flow_controlled = True  # We wait for its ACKs.
        self.exclusion: PeerChange | None = None
        self.backoff = RepairBackoff(limits)
        self._limits = limits
        self._progress_at = now
        self._overrun_since = inf
        self._lost = 0
        self._sample = (now, end, 0)
        self._bad_samples = 0
        self._repair_tokens = 0.0
        self._tokens_at = -inf

    def handle_ack(
        self, have: int, allow: int, lost: int, end: int, now: float
    ) -> PeerChange | None:
        progressed = have > self.have or have == end
        self.have, self.allow, self._lost = have, allow, lost
        if not progressed:
            return None
        self._progress_at = now
        if end - have > self._limits.window_packets:
            return None
        self._overrun_since = inf
        if self._bad_samples >= _LOSSY_SAMPLES:
            return None
        self.is_flow_controlled = True
        return self._set_exclusion(None)

    def review(self, heard_at: float, end: int, now: float) -> PeerChange | None:
        """Apply the time-outs. Returns SLOW or LOSSY if the receiver has just become so."""
        limits = self._limits
        if now - heard_at > limits.lease_s:  # Silence is reported as a lapse.
            self.is_flow_controlled = False
            self._progress_at, self._overrun_since = now, inf
            return None
        if self.have >= end:
            self._progress_at = now
        if end - self.have > limits.window_packets:
            self._overrun_since = min(self._overrun_since, now)
        self._sample_loss(end, now)
        if self._bad_samples >= _LOSSY_SAMPLES:
            self.is_flow_controlled = False
            return self._set_exclusion(PeerChange.LOSSY)
        overrun = now - self._overrun_since >= limits.pace_timeout_s
        if overrun or now - self._progress_at > limits.lease_s:
            self.is_flow_controlled = False
            return self._set_exclusion(PeerChange.SLOW)
        return None

    def repairs_allowed(self, now: float) -> float:
        if self.is_flow_controlled:
            return inf
        rate = self._limits.capped_repairs_per_s
        earned = self._repair_tokens + rate * (now - self._tokens_at)
        self._repair_tokens, self._tokens_at = min(earned, max(1.0, rate / 4)), now
        return self._repair_tokens

    def spend_repairs(self, count: int) -> None:
        if not self.is_flow_controlled:
            self._repair_tokens -= count

    def _sample_loss(self, end: int, now: float) -> None:
        since, end_then, lost_then = self._sample
        sent, lost = end - end_then, (self._lost - lost_then) & WRAP
        if now - since < self._limits.pace_timeout_s:
            return
        if sent >= _LOSS_SAMPLE_PACKETS:
            # Recovery needs half the share, so that a host on the edge does not flap.
            lossy = self._bad_samples >= _LOSSY_SAMPLES
            bad = lost >= sent * self._limits.lossy_share * (0.5 if lossy else 1)
            self._bad_samples = self._bad_samples + 1 if bad else 0
        elif now - since > self._limits.lease_s and self.have >= end:
            self._bad_samples = 0
        else:
            return
        self._sample = (now, end, self._lost)

    def _set_exclusion(self, exclusion: PeerChange | None) -> PeerChange | None:
        if exclusion == self.exclusion:
            return None
        self.exclusion = exclusion
        return exclusion or PeerChange.RECOVERED
