"""Opens and locks the SQLite files in which programs keep their state."""

import fcntl
import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from odsbus._errors import Error
from odsbus._requirements import check_sqlite

# `odsbus restore` keeps a new file under this suffix until the old one and its log are gone.
RESTORING = "-restoring"


class ForeignDatabase(sqlite3.DatabaseError):
    """The file holds tables of another program, or of another kind of file."""


def open_database(
    path: str | os.PathLike[str],
    schema: str = "",
    version: int = 0,
    *,
    application_id: int = 0,
    auto_vacuum: str = "NONE",
    pragmas: Iterable[str] = (),
    exclusive: bool = False,
    private: bool = False,
    read_only: bool = False,
    autocommit: bool = False,
    timeout_s: float = 5.0,
) -> sqlite3.Connection:
    """Opens a file in WAL mode, for any one thread at a time.

    A new file gets `schema`, `version` and `application_id` in one transaction. A file of a later
    version or of another program is refused unchanged. The caller upgrades an earlier version.
    Commits wait for the disk unless `pragmas` says otherwise.

    `exclusive` keeps other processes out. No memory is then mapped, which on a full disk would
    end the process. `private` makes a new file readable only by its owner. With `autocommit`, the
    caller begins its own transactions. `timeout_s` is how long to wait for another process's lock.

    Raises sqlite3.Error or OSError, or `odsbus.Error` if the fault is not in the file.
    """
    check_sqlite()
    if os.path.exists(f"{os.path.realpath(path)}{RESTORING}"):
        raise Error(f"a restore of {path} has not finished: wait, or run `odsbus restore` again")
    if private and path != ":memory:" and not os.path.exists(path):
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    address = f"{Path(path).absolute().as_uri()}?mode=ro" if read_only else path
    database = sqlite3.connect(
        address,
        timeout=timeout_s,
        isolation_level=None if autocommit else "DEFERRED",
        check_same_thread=False,
        cached_statements=512,
        uri=read_only,
    )
    try:
        if exclusive:
            pragma(database, "locking_mode = EXCLUSIVE")
        is_new = _check_format(database, version, application_id)
        if read_only:
            return database
        if is_new:
            pragma(database, f"auto_vacuum = {auto_vacuum}")  # Too late once the file is in WAL.
        for setting in ("journal_mode = WAL", "synchronous = FULL", *pragmas):
            pragma(database, setting)
        if is_new:
            database.executescript(
                f"BEGIN IMMEDIATE; {schema}; PRAGMA application_id = {application_id};"
                f"PRAGMA user_version = {version}; COMMIT"
            )
    except BaseException:
        database.close()
        raise
    return database


def _check_format(database: sqlite3.Connection, version: int, application_id: int) -> bool:
    """Returns whether the file is new."""
    [[has_tables, found_id, found_version]] = database.execute(
        "SELECT EXISTS (SELECT 1 FROM sqlite_master), application_id, user_version "
        "FROM pragma_application_id, pragma_user_version"
    )
    if has_tables and (found_id != application_id or (version and not found_version)):
        raise ForeignDatabase("it is another program's database")
    if version and found_version > version:
        raise sqlite3.DatabaseError(f"a later release wrote it (format {found_version})")
    return not has_tables and not found_version


def pragma(database: sqlite3.Connection, text: str) -> int:
    """Runs a PRAGMA, and returns its first value, or 0 if it has none."""
    rows = database.execute(f"PRAGMA {text}").fetchall()
    return rows[0][0] if rows else 0


def has_table(database: sqlite3.Connection, name: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())


def error_code(error: Exception) -> int:
    """SQLite's primary result code, such as SQLITE_FULL, or 0 for an error that has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def lock(path: Path, mode: int = 0o600) -> int:
    """Locks a folder, or a file that is created if need be, until the descriptor is closed.

    Never give it the database: closing any descriptor of that would drop SQLite's own locks.
    Raises BlockingIOError if another process holds the lock.
    """
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, mode)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
