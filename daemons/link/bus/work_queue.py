"""Passes work between the gateway's single-threaded loop and other threads."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

MAX_WAITING = 2000
MAX_WAITING_BYTES = 64 << 20
MAX_AT_ONCE = 200

OnDone = Callable[[Any, Exception | None], None]
LoopStep = Callable[[], None]


class WorkQueue:
    """A bounded queue of steps for the loop to run. `fd` is readable while any are waiting.

    Other threads `post` steps. `run_in_thread` does blocking work, and posts its result.
    """

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self.running = 0
        # Sizes and steps. Watch events are urgent: they must not wait behind messages.
        self._urgent: deque[tuple[int, LoopStep]] = deque()
        self._others: deque[tuple[int, LoopStep]] = deque()
        self._bytes = self._turns = 0
        self._room = threading.Condition()
        self._is_closed = False

    def post(self, step: LoopStep, size: int = 0, is_urgent: bool = False) -> None:
        """Call from another thread. It blocks while the queue is full, which slows the bus down."""
        queue = self._urgent if is_urgent else self._others
        with self._room:
            while not self._is_closed and (
                len(queue) >= MAX_WAITING or (size and self._bytes > MAX_WAITING_BYTES)
            ):
                self._room.wait()
            queue.append((size, step))
            self._bytes += size
        os.eventfd_write(self.fd, 1)

    def run_in_thread(self, work: Callable[[], Any], on_done: OnDone) -> None:
        def run() -> None:
            result, error = None, None
            try:
                result = work()
            except Exception as failure:
                error = failure
            self.post(lambda: finish(result, error))

        def finish(result: Any, error: Exception | None) -> None:
            self.running -= 1
            on_done(result, error)

        self.running += 1
        threading.Thread(target=run, daemon=True).start()

    def take(self) -> LoopStep | None:
        """Urgent steps go first, but every tenth turn goes to the others so they do not starve."""
        self._turns += 1
        queue = (self._turns % 10 and self._urgent) or self._others or self._urgent
        if not queue:
            return None
        with self._room:
            size, step = queue.popleft()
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
