"""Stops a sender from repeating repairs that never reach the receiver that asks for them.

A receiver should back off by itself (see `gaps`), but the sender does not rely on that, since
every host receives each repair. It follows one of the packets that the receiver asks for, the
probe. A receiver repeats its NAK until the repair arrives, so when the NAKs for the probe stop,
repairs are getting through. If they go on for a lease, only the probe is repaired until they stop.
"""

from math import inf

from odsbus.transports.pgm.settings import EngineLimits
from odsbus.transports.pgm.transmit_window import TransmitWindow

_ARRIVED_AFTER_S = 0.5  # More than two of a receiver's longest time-outs.
_MIN_FUTILE_AFTER_S = 2.0  # Time for enough NAKs that random loss is not the cause.
_HARMLESS_PER_S = 20.0  # A receiver that asks for fewer packets is never limited.
_HARMLESS_BURST = 10.0


class RepairBackoff:
    """Detects that one receiver's repairs are not arriving, and then limits them to the probe."""

    def __init__(self, limits: EngineLimits) -> None:
        self.probe: int | None = None
        # A receiver that hears nothing stops asking after a lease, so an outage is never limited.
        self._futile_after_s = max(limits.lease_s, _MIN_FUTILE_AFTER_S)
        self._reorder_packets = limits.reorder_packets
        self._probe_nak_at = self._futile_since = self._nak_at = -inf
        self._tokens = 0.0
        self._have = 0

    def select_repairs(
        self, requested: list[int], have: int, window: TransmitWindow, now: float
    ) -> list[int]:
        """The requested packets to repair, probe first. All must be in the transmit window."""
        is_harmless = self._count_requests(len(requested), now)
        is_futile = now - self._futile_since > self._futile_after_s
        # The NAKs also stop if the packet has expired, or the receiver has skipped its backlog.
        has_skipped, self._have = have - self._have > self._reorder_packets, have
        probe = self.probe
        if probe is not None and (probe < window.trail or (is_futile and has_skipped)):
            probe = None
        has_arrived = probe is not None and now - self._probe_nak_at > _ARRIVED_AFTER_S
        if is_harmless or has_arrived:
            probe, self._futile_since, is_futile = None, now, False
        if probe is None or is_futile:
            # Small packets may pass where large ones do not, and the newest expires last.
            largest = max(requested, key=lambda number: (window.size_of(number), number))
            if probe is None or window.size_of(largest) > window.size_of(probe):
                probe = largest
        self.probe = probe
        others = [] if is_futile else [number for number in requested if number != probe]
        if probe not in requested:
            return others
        self._probe_nak_at = now
        return [probe, *others]

    def _count_requests(self, packets: int, now: float) -> bool:
        """Returns whether the receiver has lately asked for few packets, by a token bucket."""
        tokens = min(self._tokens + _HARMLESS_PER_S * (now - self._nak_at), _HARMLESS_BURST)
        self._tokens, self._nak_at = max(0.0, tokens - packets), now
        return tokens == _HARMLESS_BURST
