"""Puts a backup's files in place, and keeps what was there.

All files are first copied, checked and adjusted in working folders. Each is then given its name
with the suffix `RESTORING`, and no program opens a file while that is there. Only after the old
files and their logs have been moved away do the new ones lose the suffix. So a restore that is
interrupted has either changed nothing, or keeps the programs from starting until it is repeated.
"""

import fcntl
import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from odsbus._sqlite import RESTORING, lock
from odsbus.daemons._service import restore_notes
from odsbus.daemons.tools.backup import disk, manifest, replaced
from odsbus.daemons.tools.backup.adjustments import adjust, carry_over
from odsbus.daemons.tools.backup.manifest import BackupError, Entry, Manifest
from odsbus.daemons.tools.backup.taking import COUNT, LEDGER
from odsbus.transports.certified.file import UnusableLedger

_SUFFIXES = ("", "-wal", "-shm", "-journal")


class SetAside(NamedTuple):
    """What was there before a restore."""

    folders: list[Path]
    has_ledger: bool
    undelivered: replaced.Undelivered | None  # None also if that ledger cannot be read.


def choose(made: Manifest, names: set[str], folder: Path | None) -> dict[Path, Entry]:
    """The files that have these names, or all, by the place that each goes to."""
    held = [entry.name for entry in made.files]
    if unknown := sorted(names.difference(held)):
        raise BackupError(f"the backup has no {unknown[0]}, only {', '.join(held)}")
    if names & {LEDGER, COUNT}:
        names = names | {LEDGER, COUNT}
    return {
        folder.resolve() / entry.name if folder else Path(entry.path): entry
        for entry in made.files
        if entry.name in names or not names
    }


def restore(
    backup: Path, made: Manifest, targets: dict[Path, Entry], replace: bool, other_host: bool
) -> SetAside:
    for entry in targets.values():
        disk.owner_of(entry.access)
    with ExitStack() as held:
        _lock_all(targets, held)
        if not other_host:
            _check_host(made, targets)
        if not replace and (old := [path for path in targets if os.path.lexists(path)]):
            raise BackupError(
                f"{old[0]} exists, and may hold what came after the backup. "
                "With --replace, it is moved aside"
            )
        copies = {
            path: _prepare(backup, made, entry, path, held) for path, entry in targets.items()
        }
        ledger = next((path for path, one in targets.items() if one.name == LEDGER), None)
        has_ledger = bool(ledger and ledger.exists())
        undelivered = replaced.undelivered_in(ledger, copies[ledger]) if ledger else None
        folders = sorted({path.parent for path in targets})
        for path, copy in copies.items():
            copy.rename(f"{path}{RESTORING}")
        for folder, entry in _daemon_folders(targets).items():
            names = ", ".join(one.name for one in targets.values())
            text = f"{names} restored from {backup.resolve()}, the backup of {made.origin}"
            disk.set_access(restore_notes.write(folder, str(backup.resolve()), text), entry.access)
        for folder in folders:
            disk.sync(folder)
        _lock_files(targets, held)  # A program may have started meanwhile.
        kept = [
            _move_aside(one, [path for path in targets if path.parent == one]) for one in folders
        ]
        for path in targets:
            os.rename(f"{path}{RESTORING}", path)
        for folder in folders:
            disk.sync(folder)
    return SetAside([folder for folder in kept if folder], has_ledger, undelivered)


def _daemon_folders(targets: dict[Path, Entry]) -> dict[Path, Entry]:
    return {path.parent: one for path, one in targets.items() if one.name in ("host.db", LEDGER)}


def _check_host(made: Manifest, targets: dict[Path, Entry]) -> None:
    for folder in _daemon_folders(targets):
        present = replaced.host_id_in(folder)
        if made.host_id and present and present != made.host_id:
            raise BackupError(
                f"this is the backup of {made.origin}, but {folder} belongs to the host with id "
                f"{present}. If this machine takes the place of the backup's host, which runs "
                "nowhere else, add --other-host"
            )


def _lock_all(targets: dict[Path, Entry], held: ExitStack) -> None:
    """Makes the folders that are missing, and raises if a program uses any of the files."""
    for path, entry in targets.items():
        if path.resolve() != path:  # Another user could have root replace any file by that.
            raise BackupError(
                f"{path} now leads through a symbolic link: name its folder with --to"
            )
        if not path.parent.exists():
            if not path.parent.parent.is_dir():
                raise BackupError(f"there is no folder {path.parent.parent}: make it, or use --to")
            path.parent.mkdir(0o700)
            disk.set_access(path.parent, entry.folder_access)
            disk.sync(path.parent.parent)
    # A daemon locks its folder, and so is found even if its files have been deleted.
    for folder in _daemon_folders(targets):
        try:
            held.callback(os.close, lock(folder))
        except BlockingIOError:
            raise BackupError(f"a daemon is using {folder}: stop it first") from None
    _lock_files(targets, held)


def _lock_files(targets: dict[Path, Entry], held: ExitStack) -> None:
    """SQLite keeps a lock on a file in WAL mode for as long as it has the file open."""
    for path in filter(Path.is_file, targets):
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        held.callback(os.close, descriptor)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BackupError(f"a program is using {path}: stop it first") from None


def _prepare(backup: Path, made: Manifest, entry: Entry, path: Path, held: ExitStack) -> Path:
    disk.check_room(path.parent, entry.size)
    copy = held.enter_context(disk.working_folder(path)) / entry.name
    shutil.copyfile(backup / entry.name, copy)
    manifest.check_copy(copy, entry)
    if entry.name != COUNT:
        try:
            adjust(copy, made.taken)
            if entry.name == "host.db":
                for present in path, Path(f"{path}{RESTORING}"):
                    carry_over(copy, present)
        except (sqlite3.Error, UnusableLedger) as error:
            raise BackupError(f"{entry.name} cannot be restored: {error}") from None
    disk.set_access(copy, entry.access)
    return copy


def _move_aside(folder: Path, paths: list[Path]) -> Path | None:
    """A log that stayed behind would be applied to the restored file, and destroy it."""
    old = [Path(f"{path}{suffix}") for path in paths for suffix in _SUFFIXES]
    if not (old := list(filter(os.path.lexists, old))):
        return None
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=folder))
    for path in old:
        path.rename(aside / path.name)
    disk.sync(aside)
    disk.sync(folder)
    return aside
