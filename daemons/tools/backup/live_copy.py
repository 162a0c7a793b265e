"""Copies an SQLite file, as of one moment, while its program goes on writing it.

A file that admits other readers is copied by SQLite, in one transaction. The daemon and the link
keep other processes out of theirs, so those are read as plain files: first the database, and then
its write-ahead log. Every page that has changed in the database meanwhile is also in the log, so
SQLite recovers the pair as it would after a crash. That holds unless the log was reused, which
changes its header. `odsbus._sqlite_guard` is the servers' side, which avoids that on request.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from odsbus._sqlite import error_code, pragma
from odsbus.daemons.tools.backup.manifest import BackupError

_MAGIC = b"SQLite format 3\0"
_IN_WAL_MODE = slice(18, 20), b"\2\2"
_LOG_HEADER_BYTES = 32
_CHUNK_BYTES = 1 << 20
_ATTEMPTS = 10
_PAUSE_S = 0.1


def is_database(path: Path) -> bool:
    return path.is_file() and _head(path).startswith(_MAGIC)


def log_of(path: Path) -> Path:
    return Path(f"{path}-wal")


def copy_database(source: Path, target: Path) -> None:
    """The copy is one file, with no log. Raises sqlite3.Error if the source is damaged."""
    with ExitStack() as held:
        for _ in range(_ATTEMPTS):
            for path in target, log_of(target):
                path.unlink(missing_ok=True)
            if _copy_by_sqlite(source, target) or _copy_with_log(source, target, held):
                break
            time.sleep(_PAUSE_S)
        else:
            raise BackupError(
                f"{source} changes faster than it can be copied: back up to a faster disk, free "
                "some space on its own, or stop its program first"
            )
    leave_wal_mode(target)


def leave_wal_mode(path: Path) -> None:
    """The file then needs no other beside it, and can be read from a read-only disk."""
    with closing(sqlite3.connect(path)) as database:
        pragma(database, "locking_mode = EXCLUSIVE")  # A network file system has no shared memory.
        pragma(database, "journal_mode = DELETE")


def _copy_by_sqlite(source: Path, target: Path) -> bool:
    place, value = _IN_WAL_MODE
    if _head(source)[place] == value and not Path(f"{source}-shm").exists():
        return False  # Its program keeps others out, or would fail to start while this reads.
    with closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", timeout=1, uri=True)) as reader:
        try:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
        except sqlite3.Error as error:
            if error_code(error) == sqlite3.SQLITE_BUSY:
                return False
            raise
        with closing(sqlite3.connect(target)) as copy:
            pragma(copy, "locking_mode = EXCLUSIVE")
            # In steps, so that Ctrl-C is noticed.
            reader.backup(copy, pages=4096, progress=lambda *_: None)
    return True


def _copy_with_log(source: Path, target: Path, held: ExitStack) -> bool:
    place, value = _IN_WAL_MODE
    if _head(source)[place] != value:
        return False
    log = log_of(source)
    with suppress(FileNotFoundError):
        fcntl.flock(held.enter_context(open(log, "rb")), fcntl.LOCK_SH)  # noqa: SIM115
    before = _generation(source)

    def is_unchanged() -> bool:
        return _generation(source) == before

    if not _copy_while(source, target, is_unchanged):
        return False
    with suppress(FileNotFoundError):
        _copy_while(log, log_of(target), is_unchanged)
    return is_unchanged()


def _generation(source: Path) -> tuple[int, bytes | int]:
    """Changes when the log is reused. With no log, it changes when the database is written."""
    found, header = source.stat(), b""
    with suppress(FileNotFoundError):
        header = _head(log_of(source))
    return found.st_ino, header or found.st_mtime_ns


def _copy_while(source: Path, target: Path, condition: Callable[[], bool]) -> bool:
    """Copies no more than the file holds at first, since a log may grow as fast as it is read."""
    with open(source, "rb") as reading, open(target, "wb") as writing:
        for _ in range(0, os.fstat(reading.fileno()).st_size, _CHUNK_BYTES):
            writing.write(reading.read(_CHUNK_BYTES))
            if not condition():
                return False
    return True


def _head(path: Path) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(_LOG_HEADER_BYTES)
