"""Reads the files that a restore replaces. It reads copies, so that they are kept unchanged."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from odsbus.daemons.tools.backup import disk
from odsbus.daemons.tools.backup.live_copy import copy_database, is_database, log_of
from odsbus.daemons.tools.backup.manifest import BackupError
from odsbus.daemons.tools.backup.taking import read_host_id

_UNREADABLE = (sqlite3.Error, OSError, BackupError)


class Undelivered(NamedTuple):
    """The certified messages that a replaced ledger still owed."""

    messages: int
    not_in_backup: int


def host_id_in(folder: Path) -> str | None:
    """None if its `host.db` is gone or damaged."""
    with suppress(*_UNREADABLE), _copy_of(folder / "host.db") as copy:
        return read_host_id(copy)
    return None


def undelivered_in(ledger: Path, restored: Path) -> Undelivered | None:
    """None if `ledger` cannot be read."""
    with (
        suppress(*_UNREADABLE),
        _copy_of(ledger) as copy,
        closing(sqlite3.connect(copy)) as database,
    ):
        database.execute("ATTACH ? AS restored", (str(restored),))
        [counts] = database.execute(
            "SELECT count(*), count(*) - count(new.sequence) FROM main.messages AS old "
            "LEFT JOIN restored.messages AS new USING (sequence, checksum) "
            "WHERE old.publisher != ''"  # A gap has none.
        )
        return Undelivered(*counts)
    return None


@contextmanager
def _copy_of(path: Path) -> Iterator[Path]:
    if path.is_symlink() or not is_database(path):
        raise BackupError(f"{path} is not an SQLite file")
    parts = [one for one in (path, log_of(path)) if one.exists()]
    disk.check_room(path.parent, sum(one.stat().st_size for one in parts))
    with disk.working_folder(path) as folder:
        copy_database(path, folder / path.name)
        yield folder / path.name
