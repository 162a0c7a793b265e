"""Whatever may block runs on other threads. Its result comes back to the loop."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from odsbus.daemons._service.leases import boottime

MAX_WAITING = 2000
MAX_WAITING_BYTES = 64 << 20
MAX_AT_ONCE = 200

Then = Callable[[Any, Exception | None], None]
Step = Callable[[], None]


class Errands:
    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self.running = 0
        # Each with when it came, and its size. The events of watches must not wait for messages.
        self._urgent: deque[tuple[float, int, Step]] = deque()
        self._others: deque[tuple[float, int, Step]] = deque()
        self._bytes = self._turns = 0
        self._room = threading.Condition()
        self._is_closed = False

    def post(self, step: Step, size: int = 0, is_urgent: bool = False) -> None:
        """From another thread, which waits while too many do. That holds the bus back in turn."""
        line, came_at = self._urgent if is_urgent else self._others, boottime()
        with self._room:
            while not self._is_closed and (
                len(line) >= MAX_WAITING or (size and self._bytes > MAX_WAITING_BYTES)
            ):
                self._room.wait()
            line.append((came_at, size, step))
            self._bytes += size
        os.eventfd_write(self.fd, 1)

    def urgent_wait_s(self) -> float:
        return boottime() - self._urgent[0][0] if self._urgent else 0

    def start(self, work: Callable[[], Any], then: Then) -> None:
        def run() -> None:
            result, error = None, None
            try:
                result = work()
            except Exception as failure:
                error = failure
            self.post(lambda: finish(result, error))

        def finish(result: Any, error: Exception | None) -> None:
            self.running -= 1
            then(result, error)

        self.running += 1
        threading.Thread(target=run, daemon=True).start()

    def take(self) -> Step | None:
        """Of ten, one is not urgent if any such waits."""
        self._turns += 1
        line = (self._turns % 10 and self._urgent) or self._others or self._urgent
        if not line:
            return None
        with self._room:
            _, size, step = line.popleft()
            self._bytes -= size
            self._room.notify_all()
        return step

    def rearm(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.fd)
        if self._urgent or self._others:
            os.eventfd_write(self.fd, 1)

    def close(self) -> None:
        with self._room:
            self._is_closed = True
            self._room.notify_all()
