"""The ledger's thread. It takes all tasks that wait, so that they share one commit."""

import queue
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from odsbus._clock import boottime
from odsbus.daemons.host.ledger_queue import LedgerSummary
from odsbus.daemons.host.settings import Settings
from odsbus.transports.certified import upkeep
from odsbus.transports.certified.file import LedgerFile, UnusableLedger
from odsbus.transports.certified.ledger import Ledger, Task

_IDLE_CHECK_S = 1.0
_IF_DISPLACED = (
    "so no certified message is taken. What it owes is still sent: restart the daemon once "
    "`odsbus ledger` shows no backlog"
)


class LedgerThread:
    """Opens the ledger, and runs its tasks. If it cannot be opened, `summary` says why."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._queue: queue.SimpleQueue[list[Task] | None] = queue.SimpleQueue()
        self._file: LedgerFile | None = None
        self.ledger: Ledger | None = None
        try:
            self._file = LedgerFile(folder)
            self.ledger = Ledger(self._file, settings.ledger_bytes, boottime, time.time)
            self.summary = LedgerSummary.of(self.ledger)
        except UnusableLedger as error:
            cure = "Mend that, or move it away and lose what it holds, and restart the daemon"
            problem = f"cannot use {folder / 'ledger.db'}: {error}. {cure}"
            self.summary = LedgerSummary(problem=problem)

    def submit(self, tasks: list[Task]) -> None:
        self._queue.put(tasks)

    def stop(self) -> None:
        self._queue.put(None)

    def run(self, report: Callable[[list[Any]], None]) -> None:
        stopping = False
        while self.ledger and self._file and not stopping:
            groups = []
            with suppress(queue.Empty):
                groups.append(self._queue.get(timeout=_IDLE_CHECK_S))
            groups += [self._queue.get() for _ in range(self._queue.qsize())]
            problem = self._file.guard.check()
            self.ledger.refusal = problem and f"{problem}, {_IF_DISPLACED}"
            stopping = None in groups
            if tasks := [task for group in groups if group for task in group]:
                report(self.ledger.run(tasks))
                upkeep.shrink_if_due(self.ledger)

    def close(self) -> None:
        if self._file:
            self._file.close()
