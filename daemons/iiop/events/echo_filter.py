"""Recognises the bridge's own events, which a channel sends back as it does to all consumers."""

import hashlib
import threading
from collections import OrderedDict
from time import monotonic
from typing import Any

MAX_AWAITED = 100_000
AWAIT_S = 30.0


class EchoFilter:
    """Counts the pushed values that have not yet come back.

    An event names no sender, so it is recognised by its value. If another supplier's equal event is
    dropped by mistake, the bridge's own is published in its place.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._awaited: OrderedDict[bytes, tuple[int, float]] = OrderedDict()  # Count, last push.
        self._has_overdue = False

    def expect(self, value: Any) -> None:
        digest = _digest(value)
        with self._lock:
            self._expire()
            count, _ = self._awaited.pop(digest, (0, 0.0))
            self._awaited[digest] = (count + 1, monotonic())

    def take(self, value: Any) -> bool:
        """Whether the value was expected. If so, one expectation of it is used up."""
        digest = _digest(value)
        with self._lock:
            self._expire()
            count, pushed_at = self._awaited.get(digest, (0, 0.0))
            if count > 1:
                self._awaited[digest] = (count - 1, pushed_at)
            elif count:
                del self._awaited[digest]
        return count > 0

    def take_overdue(self) -> bool:
        """Whether a value has been given up since the last call. The channel has then lost some."""
        with self._lock:
            self._expire()
            had_overdue, self._has_overdue = self._has_overdue, False
        return had_overdue

    def _expire(self) -> None:
        while self._awaited:
            _, pushed_at = next(iter(self._awaited.values()))
            is_overdue = monotonic() - pushed_at >= AWAIT_S
            if len(self._awaited) < MAX_AWAITED and not is_overdue:
                return
            self._has_overdue |= is_overdue
            self._awaited.popitem(last=False)


def _digest(value: Any) -> bytes:
    # By repr, 1 differs from True and 1.0, and NaN equals NaN.
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()
