"""A channel hands each event to all its consumers, so the bridge gets back what it pushes."""

import hashlib
import threading
from collections import OrderedDict
from time import monotonic
from typing import Any

MAX_AWAITED = 100_000
AWAIT_S = 30.0


class Echoes:
    """An event carries no sender, so an echo is known by its value.

    If an equal event of another supplier is taken for it, the echo then stands in for that event.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._awaited: OrderedDict[bytes, tuple[int, float]] = OrderedDict()  # Count, last push.

    def expect(self, value: Any) -> None:
        digest = _digest(value)
        with self._lock:
            self._expire()
            count, _ = self._awaited.pop(digest, (0, 0.0))
            self._awaited[digest] = (count + 1, monotonic())

    def take(self, value: Any) -> bool:
        """Whether the value was awaited. It then is so once less."""
        digest = _digest(value)
        with self._lock:
            self._expire()
            count, pushed_at = self._awaited.get(digest, (0, 0.0))
            if count > 1:
                self._awaited[digest] = (count - 1, pushed_at)
            elif count:
                del self._awaited[digest]
        return count > 0

    def _expire(self) -> None:
        while self._awaited:
            _, pushed_at = next(iter(self._awaited.values()))
            if len(self._awaited) < MAX_AWAITED and monotonic() - pushed_at < AWAIT_S:
                return
            self._awaited.popitem(last=False)


def _digest(value: Any) -> bytes:
    # By repr, 1 differs from True and 1.0, and NaN equals NaN.
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()
