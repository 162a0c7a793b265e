"""Makes a backup in a working folder, checks it, and only then gives it its name."""

import os
import shutil
import socket
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from odsbus._sqlite import RESTORING, error_code
from odsbus._version import __version__
from odsbus.daemons.tools.backup import disk, manifest
from odsbus.daemons.tools.backup.live_copy import copy_database, is_database, leave_wal_mode, log_of
from odsbus.daemons.tools.backup.manifest import BackupError, Entry, Manifest
from odsbus.transports.certified import upkeep
from odsbus.transports.certified.file import LedgerFile, UnusableLedger
from odsbus.transports.certified.ledger import Ledger

LEDGER, COUNT = "ledger.db", "ledger.count"
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def find_files(state_dir: Path, others: Iterable[Path]) -> dict[str, Path]:
    """The files to copy by name, in order.

    The count goes before the ledger, since it must not lead. The ledger goes before the stores of
    its listeners, so that they hold every message that it no longer owes.
    """
    if "host.db" not in os.listdir(state_dir):
        raise BackupError(f"{state_dir} holds no host.db: is it a daemon's state folder?")
    paths = [state_dir / COUNT] if (state_dir / COUNT).exists() else []
    paths += [state_dir / LEDGER, *_databases_in(state_dir)]
    for other in others:
        found = _databases_in(other) if other.is_dir() else [other]
        if not found:
            raise BackupError(f"{other} holds no SQLite file")
        paths += found
    files: dict[str, Path] = {}
    for path in paths:
        real = path.resolve()
        if not str(real).isprintable():
            raise BackupError(f"the path {str(real)!r} is not printable text: rename it")
        if Path(f"{real}{RESTORING}").exists():
            raise BackupError(f"a restore of {path} has not finished: run `odsbus restore` again")
        if not real.exists():
            raise BackupError(f"{path} is missing")
        if path.name != COUNT and not is_database(real):
            raise BackupError(f"{path} is not an SQLite file, or its start is damaged")
        if path.name == manifest.NAME or files.setdefault(path.name, real) != real:
            raise BackupError(f"a backup cannot hold a second file named {path.name}: {path}")
    return files


def _databases_in(folder: Path) -> list[Path]:
    """One that is damaged is still found by its name, and so is reported."""
    return [
        path
        for path in sorted(folder.iterdir())
        if path.suffix == ".db" or (os.access(path, os.R_OK) and is_database(path))
    ]


def take(files: dict[str, Path], destination: Path, host: str | None) -> Manifest:
    if os.path.lexists(destination):
        raise BackupError(f"{destination} exists already: give each backup a name of its own")
    if not destination.parent.is_dir():
        raise BackupError(f"there is no folder {destination.parent}")
    parts = [part for path in files.values() for part in (path, log_of(path)) if part.exists()]
    disk.check_room(destination.parent, sum(part.stat().st_size for part in parts))
    taken = datetime.now(UTC).replace(microsecond=0)
    with disk.working_folder(destination) as folder:
        try:
            for name, path in files.items():
                (shutil.copyfile if name == COUNT else copy_database)(path, folder / name)
            for name, path in files.items():
                if name != COUNT and (problem := _find_damage(folder / name)):
                    raise BackupError(f"{path} is damaged: {problem}")
            path = files["host.db"]
            host_id = read_host_id(folder / "host.db")
        except (sqlite3.Error, UnusableLedger) as error:
            state = "is damaged" if error_code(error) in _DAMAGE_CODES else "cannot be copied"
            raise BackupError(f"{path} {state}: {error}") from None
        entries = [_describe(folder / name, path) for name, path in files.items()]
        machine = socket.gethostname()
        made = Manifest(manifest.FORMAT, __version__, machine, taken, entries, host_id, host)
        for copy in folder.iterdir():
            disk.sync(copy)
        (folder / manifest.NAME).write_bytes(made.encode())
        disk.sync(folder / manifest.NAME)
        disk.sync(folder)
        folder.rename(destination)
    disk.sync(destination.parent)
    return made


def read_host_id(copy: Path) -> str:
    """As `odsbus status` shows it."""
    with closing(sqlite3.connect(copy)) as database:
        match database.execute("SELECT id FROM host").fetchall():
            case [(int(number),)]:
                return f"{number:016x}"
    raise sqlite3.DatabaseError("it holds no host id")


def _find_damage(copy: Path) -> str | None:
    if copy.name == LEDGER:
        with closing(LedgerFile(copy.parent, upgrade=False)) as file:
            problems = upkeep.verify(Ledger(file, 0, time.monotonic, time.time))["problems"]
        leave_wal_mode(copy)
        return f"{problems[0]}. See `odsbus ledger verify`" if problems else None
    with closing(sqlite3.connect(copy)) as database:
        [[verdict]] = database.execute("PRAGMA quick_check(1)")
    return None if verdict == "ok" else " ".join(verdict.split())


def _describe(copy: Path, path: Path) -> Entry:
    access = disk.access_of(path), disk.access_of(path.parent)
    return Entry(copy.name, str(path), *access, copy.stat().st_size, manifest.sha256(copy))
