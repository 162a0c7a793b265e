"""The thread that writes `host.db`. It takes all writes that wait, so that they share a commit."""

import queue
import sqlite3
from collections.abc import Callable
from contextlib import suppress

from odsbus._sqlite import error_code
from odsbus.daemons.host.io.state_file import StateFile
from odsbus.daemons.host.saved_state import Write

_IDLE_CHECK_S = 1.0
_MAX_UNWRITTEN = 100_000  # Kept while the disk is full. Further ones are dropped.


class StateWriter:
    """Its queue is bounded by the clients, each of which waits for its own writes."""

    def __init__(self, store: StateFile) -> None:
        self.displacement: str | None = None  # How the file was deleted or replaced, if it was.
        self._store = store
        self._queue: queue.SimpleQueue[list[Write] | None] = queue.SimpleQueue()
        self._unwritten: list[Write] = []

    def submit(self, writes: list[Write]) -> None:
        self._queue.put(writes)

    def stop(self) -> None:
        """What was submitted before is still written."""
        self._queue.put(None)

    def run(self, report: Callable[[int, str | None], None]) -> None:
        """`report` gets the count of new writes that were tried, and why they failed, if so."""
        stopping = False
        while not stopping:
            groups = []
            with suppress(queue.Empty):
                groups.append(self._queue.get(timeout=_IDLE_CHECK_S))
            groups += [self._queue.get() for _ in range(self._queue.qsize())]
            stopping = None in groups
            writes = [write for group in groups if group for write in group]
            if writes or self._unwritten:
                report(len(writes), self._write(self._unwritten + writes))
            self.displacement = self._store.guard.check()

    def _write(self, writes: list[Write]) -> str | None:
        self._unwritten = []
        try:
            self._store.apply(writes)
        except sqlite3.Error as error:
            if error_code(error) == sqlite3.SQLITE_FULL:
                self._unwritten = writes[:_MAX_UNWRITTEN]
            return f"the state folder cannot be written, so nothing new is saved: {error}"
        return None
