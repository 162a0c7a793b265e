"""Private working folders, owners of files, and waiting for the disk."""

import grp
import os
import pwd
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from odsbus._cli.text import size
from odsbus.daemons.tools.backup.manifest import Access, BackupError


@contextmanager
def working_folder(beside: Path) -> Iterator[Path]:
    """It is on the same disk, for its owner alone, and is removed unless it has been renamed."""
    folder = Path(tempfile.mkdtemp(prefix=f".{beside.name[:40]}.unfinished-", dir=beside.parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def check_room(folder: Path, needed: int) -> None:
    """Filling the disk would harm any server that keeps its state there."""
    if (free := shutil.disk_usage(folder).free) < needed:
        raise BackupError(
            f"the disk of {folder} has {size(free)} free, and {size(needed)} is needed"
        )


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def access_of(path: Path) -> Access:
    found = path.stat()
    user: str | int = found.st_uid
    group: str | int = found.st_gid
    with suppress(KeyError):
        user = pwd.getpwuid(found.st_uid).pw_name
    with suppress(KeyError):
        group = grp.getgrgid(found.st_gid).gr_name
    return Access(user, group, found.st_mode & 0o777)


def owner_of(access: Access) -> tuple[int, int]:
    """The ids for `os.chown`. Only root can give a file away, so for others they change nothing."""
    if os.geteuid() != 0:
        return -1, -1
    user, group = access.user, access.group
    try:
        return (
            user if isinstance(user, int) else pwd.getpwnam(user).pw_uid,
            group if isinstance(group, int) else grp.getgrnam(group).gr_gid,
        )
    except KeyError:
        raise BackupError(
            f"the files belong to {user}:{group}, which this machine lacks: create them first"
        ) from None


def set_access(path: Path, access: Access) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        os.fchown(descriptor, *owner_of(access))
        os.fchmod(descriptor, access.mode)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
