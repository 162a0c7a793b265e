"""Detects changes to files, by their modification time, size and inode."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class FileVersion(NamedTuple):
    """Identifies a file's content. Two versions differ if the file has changed."""

    path: Path
    stamp: tuple[int, ...]  # Empty if it is not there.


def versions(paths: Iterable[Path], pattern: str) -> list[FileVersion]:
    """A folder stands for its files that match `pattern`, in the order of their names."""
    found = []
    for given in paths:
        inside = (one for one in given.glob(pattern) if one.name[0] != "." and one.is_file())
        for path in sorted(inside) if given.is_dir() else [given]:
            try:
                status = path.stat()
                found.append(FileVersion(path, (status.st_mtime_ns, status.st_size, status.st_ino)))
            except OSError:
                found.append(FileVersion(path, ()))
    return found
