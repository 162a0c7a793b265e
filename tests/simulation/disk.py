"""The real ledger on a disk that loses, at a crash, what has not been synced."""

import sqlite3

from odsbus.daemons.host.ledger_queue import LedgerSummary
from odsbus.transports.certified import upkeep
from odsbus.transports.certified.file import schema
from odsbus.transports.certified.ledger import Ledger

_WALL_CLOCK_AT_START = 1.8e9


class Disk:
    """A group of tasks is written at once and synced a little later. Only then is it reported."""

    reports_before_sync = False  # What a broken ledger would do.
    sync_s = (0.0005, 0.02)

    def __init__(self, node):
        self._node, self._world = node, node.world
        self.database = self.ledger = self._synced = None
        self._queue, self._syncing = [], False

    def open(self, report):
        """`report` takes the results of tasks."""
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        if self._synced is None:
            self.database.executescript(schema(self._node.number))
        else:
            self.database.deserialize(self._synced)
        self._report, self._queue, self._syncing = report, [], False
        limit_bytes = self._node.settings.ledger_bytes
        self.ledger = Ledger(self, limit_bytes, self._node.clock, self._wall_clock)
        return LedgerSummary.of(self.ledger)

    def crash(self):
        if self._syncing and self._world.rng.random() < 0.3:
            self._sync()  # It happened to reach the platter, but nobody was told.
        self.database.close()
        self.ledger = None

    def submit(self, tasks):
        self._queue += tasks
        if self._queue and not self._syncing:
            tasks, self._queue, self._syncing = self._queue, [], True
            results = self.ledger.run(tasks)
            if self.reports_before_sync:
                self._world.after(0, self._report, results)
            delay_s = self._world.rng.uniform(*self.sync_s)
            self._world.after(delay_s, self._finish, self.ledger, results)

    def _finish(self, ledger, results):
        if ledger is self.ledger:
            self._sync()
            self._syncing = False
            if not self.reports_before_sync:
                self._report(results)
            upkeep.shrink_if_due(ledger)
            self.submit([])

    def _sync(self):
        self._synced = self.database.serialize()

    def _wall_clock(self):
        return _WALL_CLOCK_AT_START + self._world.now

    # What the ledger asks of its medium.

    def counted_commits(self, ledger):
        return 0

    def count_commit(self, ledger, commits):
        pass

    def free_bytes(self):
        return 1 << 40

    def empty_log(self):
        pass

    def shrink(self, is_idle):
        return False
