"""What a server must notice about an SQLite file that it keeps open for as long as it runs.

The file can be deleted, moved or replaced. SQLite then writes on, to a file that the next start
will not find. It also leaves its write-ahead log behind, and would apply that to any other file
that takes the name.

`odsbus backup` can be copying the file. It holds a shared `flock` on the log meanwhile, which asks
the server to put off its checkpoints, since the copy is of no use once the log has been reused.
"""

import fcntl
import os
import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from odsbus._sqlite import pragma

_BACKUP_CHECK_S = 0.05
_USUAL_LOG_PAGES = 1000  # SQLite's default.
# A backup that is stuck must not fill the disk. Past either of these it starts again, or fails.
_MAX_LOG_BYTES = 1 << 30
_MAX_SHARE_OF_FREE_SPACE = 0.25


class FileGuard:
    """Call `check` before each transaction, now and then while idle, and before closing."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self._database = database
        self._path = path.resolve()
        self._log = Path(f"{self._path}-wal")
        self._files = {one: _identity(one) for one in (self._path, self._log)}
        self._problem: str | None = None
        self._backup_check_at = 0.0
        self.is_being_copied = False

    def check(self) -> str | None:
        """Says what has happened, if what is written now would be lost at the next start."""
        with suppress(sqlite3.Error, OSError):  # The caller's next write reports a failing disk.
            lost = [path for path, identity in self._files.items() if _identity(path) != identity]
            if not lost:
                self._problem = None
                self._follow_backup()
            elif self._problem is None or self._has_log():
                self._problem = f"{lost[0]} has been deleted, moved or replaced while in use"
                self._remove_log()
        return self._problem

    def _has_log(self) -> bool:
        return _identity(self._log) == self._files[self._log]

    def _remove_log(self) -> None:
        """Its content goes into the open file first, so a file that was only moved is whole."""
        is_blocked = pragma(self._database, "wal_checkpoint(TRUNCATE)")
        if not is_blocked and self._has_log():
            self._log.unlink()

    def _follow_backup(self) -> None:
        if (now := time.monotonic()) < self._backup_check_at:
            return
        self._backup_check_at = now + _BACKUP_CHECK_S
        if _is_locked(self._log) == self.is_being_copied:
            return
        if self.is_being_copied:
            pragma(self._database, f"wal_autocheckpoint = {_USUAL_LOG_PAGES}")
            pragma(self._database, "wal_checkpoint(TRUNCATE)")
        else:
            room = shutil.disk_usage(self._log).free * _MAX_SHARE_OF_FREE_SPACE
            pages = int(min(room, _MAX_LOG_BYTES)) // pragma(self._database, "page_size")
            pragma(self._database, f"wal_autocheckpoint = {max(pages, _USUAL_LOG_PAGES)}")
        self.is_being_copied = not self.is_being_copied


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def _is_locked(log: Path) -> bool:
    """SQLite has no locks of its own on the log, so closing a descriptor of it drops none."""
    with open(log, "rb", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
