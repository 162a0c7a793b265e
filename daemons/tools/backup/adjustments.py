"""Changes a restored file, so that its program does not take old state for the present.

The rest of the bus remembers what happened after the backup. So numbers that must never be used
twice are moved past any that can have been used since, and whoever may have missed something is
told. A recording and a link's state need nothing: their programs notice by themselves.
"""

import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from odsbus._sqlite import has_table
from odsbus.daemons.tools.backup.live_copy import copy_database, is_database, leave_wal_mode
from odsbus.daemons.tools.backup.manifest import BackupError
from odsbus.daemons.tools.backup.taking import LEDGER
from odsbus.transports.certified import storing
from odsbus.transports.certified.file import LedgerFile
from odsbus.transports.certified.ledger import Failure, Ledger

_IDS_PER_S = 1 << 20  # More than any program can use.
_SLACK_S = 3600  # For a clock that has been set back.


def adjust(copy: Path, taken: datetime) -> None:
    """`copy` is alone in a working folder, under its name in the backup."""
    if copy.name == LEDGER:
        _report_to_listeners(copy, taken)
        return
    elapsed_s = int(abs(time.time() - taken.timestamp())) + _SLACK_S
    ids = elapsed_s * _IDS_PER_S
    with closing(sqlite3.connect(copy)) as database, database:
        if copy.name == "host.db":
            # Other hosts ignore what it says of its standby groups under a lower count of starts.
            database.execute("UPDATE host SET starts = (starts + ?) % (1 << 32)", (elapsed_s,))
        elif copy.name == "iiop.db":
            # A publisher's next call would make its old values live. Instead it registers again.
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("DELETE FROM owners")
            # A reference that was given out after the backup must not fit a new owner.
            database.execute(
                "INSERT INTO sqlite_sequence SELECT 'owners', 0 "
                "WHERE 'owners' NOT IN (SELECT name FROM sqlite_sequence)"
            )
            database.execute("UPDATE sqlite_sequence SET seq = seq + ?", (ids,))
        elif has_table(database, "derivation"):
            # A ledger would drop a new output as a repeat, if it had the id of an earlier one.
            database.execute("UPDATE derivation SET last = last + ?", (ids,))


def carry_over(copy: Path, replaced: Path) -> None:
    """Keeps from the replaced `host.db` what must never go back: the count of starts, which an
    earlier restore has raised, and the revocations. If it is gone or damaged, the other hosts have
    the revocations."""
    lists, hosts, present = [], [], copy.with_name("present.db")
    with suppress(sqlite3.Error, OSError, BackupError):
        if not is_database(replaced):
            return
        copy_database(replaced, present)
        with closing(sqlite3.connect(present)) as database:
            hosts = database.execute("SELECT starts, id FROM host").fetchall()
            lists = database.execute("SELECT der FROM revocation_lists").fetchall()
    with closing(sqlite3.connect(copy)) as database, database:
        database.executemany("UPDATE host SET starts = max(starts, ?) WHERE id = ?", hosts)
    if lists:
        with closing(sqlite3.connect(copy)) as database, database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS revocation_lists (der BLOB NOT NULL UNIQUE)"
            )
            database.executemany("INSERT OR IGNORE INTO revocation_lists VALUES (?)", lists)


def _report_to_listeners(copy: Path, taken: datetime) -> None:
    text = (
        f"a ledger was restored from a backup of {taken:%Y-%m-%d %H:%M:%S %Z}: "
        f"messages from then until {datetime.now(UTC):%Y-%m-%d %H:%M:%S %Z} may be missing"
    )
    with closing(LedgerFile(copy.parent)) as file:
        ledger = Ledger(file, 0, time.monotonic, time.time)
        [result] = ledger.run([partial(storing.report_lost_commits, text=text)])
    if isinstance(result, Failure):
        raise BackupError(result.text)
    leave_wal_mode(copy)
