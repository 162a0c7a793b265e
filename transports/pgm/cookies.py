"""The nonces of JOINs. Each encodes when it was made, so checking it needs no stored state."""

import hashlib
from random import Random

from odsbus.transports.pgm.control_packets import Heartbeat

_TICK_S = 1e-5
_MASK = (1 << 64) - 1


class Cookies:
    """Makes and checks nonces: the time plus a keyed hash of the challenged incarnation.

    A nonce made before this daemon restarted, or for another incarnation, is as good as a random
    number: it passes with a chance of 2**-45 at the default lease.
    """

    def __init__(self, valid_s: float, rng: Random) -> None:
        self._secret = rng.randbytes(32)
        self._valid_s = valid_s

    def make(self, incarnation: int, now: float) -> int:
        return (self._offset(incarnation) + int(now / _TICK_S)) & _MASK

    def find(self, heartbeat: Heartbeat, since: float, now: float) -> tuple[float, int, int] | None:
        """Finds a WELCOME that returns a recent nonce of ours, made after `since`.

        Returns the nonce's age, and the WELCOME's first sequence number and flags.
        """
        if heartbeat.welcomes:
            present = self.make(heartbeat.sender.incarnation, now)
            for nonce, first, flags in reversed(heartbeat.welcomes):
                age_s = ((present - nonce) & _MASK) * _TICK_S
                if age_s < min(self._valid_s, now - since - _TICK_S):
                    return age_s, first, flags
        return None

    def _offset(self, incarnation: int) -> int:
        digest = hashlib.blake2b(incarnation.to_bytes(8), key=self._secret, digest_size=8).digest()
        return int.from_bytes(digest)
