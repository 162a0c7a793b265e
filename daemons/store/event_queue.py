"""The bounded queue between the reader threads and the writer."""

import threading
import time
from collections.abc import Callable

from odsbus.daemons.store.log_rows import QueuedRow, log_row

# Above these, readers wait for the writer, which slows the bus and keeps the backlog small.
_THROTTLE_EVENTS, _THROTTLE_BYTES = 10_000, 16 * 1024 * 1024
# Above these, the queue overflows.
_MAX_EVENTS, _MAX_BYTES = 500_000, 128 * 1024 * 1024
_MAX_THROTTLE_S = 1.0  # Readers stop waiting if the writer has taken nothing for this long.
_PAUSE_S = 1.5
_CLOCK_REFRESH_S = 0.01  # For this long after reading the clock, the cheaper `time.time` is used.


class MonotonicWallClock:
    """Wall time that never goes back. After a backward step it runs at half speed until level."""

    def __init__(
        self,
        earliest: float,
        wall: Callable[[], float] = time.time,
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wall = wall
        self._steady = steady
        self._last, self._last_steady = earliest, steady()

    def __call__(self) -> float:
        now, steady = self._wall(), self._steady()
        if now <= self._last:
            now = self._last + (steady - self._last_steady) / 2
        self._last, self._last_steady = now, steady
        return now


class EventQueue:
    """Timestamps log rows from any thread, and holds them for the writer.

    After an overflow it drops all further rows.
    """

    def __init__(self, clock: MonotonicWallClock) -> None:
        self.overflowed_at: float | None = None
        self.is_due = threading.Event()
        self._clock = clock
        self._latest = self._read_at = 0.0
        self._items: list[QueuedRow] = []
        self._bytes = 0
        self._taken_at = time.monotonic()
        self._lock = threading.Lock()
        self._taken = threading.Condition(self._lock)

    def take(self) -> tuple[list[QueuedRow], float]:
        """Removes and returns the queued rows, with the time up to which they are complete."""
        with self._lock:
            until = self.overflowed_at or self._now()
            items, self._items, self._bytes = self._items, [], 0
            self._taken_at = time.monotonic()
            self.is_due.clear()
            self._taken.notify_all()
            return items, until

    def add(self, fields: QueuedRow, size: int = 0) -> None:
        with self._lock:
            if len(self._items) >= _THROTTLE_EVENTS or self._bytes >= _THROTTLE_BYTES:
                self._throttle()
            if self.overflowed_at is None:
                now = time.time()
                if not self._latest < now < self._read_at + _CLOCK_REFRESH_S:
                    now = self._now()
                self._latest = now
                self._items.append((now, *fields))
                self._bytes += size

    def add_together(self, rows: list[QueuedRow]) -> None:
        """The rows get one time, and are all committed together or all dropped."""
        with self._lock:
            if len(self._items) >= _THROTTLE_EVENTS or self._bytes >= _THROTTLE_BYTES:
                self._throttle()
            if self.overflowed_at is None:
                now = self._now()
                self._items += [(now, *fields) for fields in rows]
                self._bytes += sum(len(fields[3] or "") for fields in rows)

    def now(self) -> float:
        """A time that no row which is already queued exceeds."""
        with self._lock:
            return self._now() if self.overflowed_at is None else self._clock()

    def tick(self) -> None:
        """Idle readers call this, so that a quiet bus is not mistaken for a paused process."""
        with self._lock:
            if self.overflowed_at is None:
                self._now()

    def _now(self) -> float:
        """Queues a gap if the process was paused, since events from that time are stamped late."""
        before, now = self._latest, max(self._clock(), self._latest)
        self._latest = self._read_at = now
        if before and now - before > _PAUSE_S:
            reason = f"the recorder stood still for {now - before:.1f} s"
            self._items.append((before, *log_row("gap", value={"until": now}, reason=reason)))
        return now

    def _throttle(self) -> None:
        self.is_due.set()
        if (left_s := self._taken_at + _MAX_THROTTLE_S - time.monotonic()) > 0:
            self._taken.wait(left_s)
        if len(self._items) >= _MAX_EVENTS or self._bytes >= _MAX_BYTES:
            self.overflowed_at = self.overflowed_at or self._now()
