"""Writes the table `call_log`, within the commits of the recording's writer."""

from odsbus.daemons._recording.database import Database, Row
from odsbus.daemons._recording.schema import CALL_COLUMNS, add_call_log

QUEUED_KIND = "call_log"  # A queued row with this kind has one of this table's as its next field.
_PRUNED_AT_ONCE = 20_000


class CallLog:
    """Holds the rows for the next commit. Writing them again after a failure stores each once."""

    def __init__(self, database: Database) -> None:
        add_call_log(database)
        self.committed_until = 0.0  # The time of the last row that it has committed.
        self._last = _last_id(database)
        self._rows: list[Row] = []

    def add(self, time: float, row: Row) -> None:
        self._last += 1
        self._rows.append((self._last, time, *row))

    def write(self, database: Database, kept_since: float) -> None:
        if self._rows and _last_id(database) < self._last:  # Or only the commit's reply was lost.
            database.insert("call_log", CALL_COLUMNS, self._rows)
        sql = "SELECT id FROM call_log WHERE time < ? ORDER BY time DESC, id DESC LIMIT 1"
        for (expired,) in database.run(sql, kept_since):
            [[first]] = database.run("SELECT min(id) FROM call_log")
            upto = min(expired, first + _PRUNED_AT_ONCE + len(self._rows))
            database.run("DELETE FROM call_log WHERE id <= ?", upto)

    def handle_committed(self) -> None:
        if self._rows:
            self.committed_until, self._rows = self._rows[-1][1], []


def _last_id(database: Database) -> int:
    return int(database.run("SELECT max(id) FROM call_log")[0][0] or 0)
