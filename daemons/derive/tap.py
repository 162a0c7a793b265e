"""Follows a JSON Lines log through rotation.

A file is identified by its content rather than its name or inode, because it may be renamed,
copied, truncated or compressed, and a standby may see it on another host. When unsure, the tap
reads lines again, since the engine drops duplicates.
"""

import bz2
import contextlib
import gzip
import hashlib
import json
import logging
import lzma
import os
import re
import stat
import time
import zlib
from pathlib import Path
from typing import IO

MAX_LINE_BYTES = 1024 * 1024
_PACKERS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError)
# A carriage return that ends a line. It cannot occur so inside JSON.
_BARE_RETURN = re.compile(rb"\r(?<=}\r)(?={)")
_MARK_BYTES = 512
_MAX_MARKS = 64
_MAX_OPEN = 16
_SCAN_S = 0.1
_LINGER_S = 60.0  # A writer may go on in a file that has been removed.

_log = logging.getLogger("odsbus.derive")

# An offset, and a digest of the file's first bytes and of the bytes before the offset.
Mark = tuple[int, str]


def _digest(head: bytes, tail: bytes) -> str:
    return hashlib.sha256(head + tail).hexdigest()[:24]


def _file_version(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


class _LogFile:
    """One open file of a log, current or rotated, and the position reached in it."""

    def __init__(self, path: Path, is_packed: bool) -> None:
        self.path = path
        self.raw = path.open("rb")
        self.is_packed = is_packed
        self.inode = os.fstat(self.raw.fileno()).st_ino
        self.read_at = time.monotonic()
        self._stream: IO[bytes] = _PACKERS[path.suffix].open(self.raw) if is_packed else self.raw
        self._offset, self._head, self._tail = 0, b"", b""
        self.partial_line = b""  # Read, and not yet counted in the offset.

    @property
    def mark(self) -> Mark:
        return self._offset, _digest(self._head, self._tail)

    def resume(self, marks: list[Mark]) -> None:
        """Seeks to the furthest of the marks that matches this file, or else to its start."""
        self._stream.seek(0)
        head = self._stream.read(_MARK_BYTES)
        self._offset, self._head, self._tail, self.partial_line = 0, b"", b"", b""
        for offset, digest in sorted(marks):
            self._stream.seek(max(0, offset - _MARK_BYTES))
            tail = self._stream.read(min(offset, _MARK_BYTES))
            if _digest(head[:offset], tail) == digest:
                self._offset, self._head, self._tail = offset, head[:offset], tail
        self._stream.seek(self._offset)

    def is_rewritten(self) -> bool:
        seen = self._tail + self.partial_line[:_MARK_BYTES]
        start = self._offset - len(self._tail)
        return not self.is_packed and os.pread(self.raw.fileno(), len(seen), start) != seen

    def start_again(self) -> None:
        self._stream.seek(0, os.SEEK_END)  # Discard the buffer, which may hold the old bytes.
        self.resume([])

    def read(self, lines: list[bytes], count: int, size: int) -> bool:
        """Appends lines up to the `count` and `size` limits. Returns whether it reached the end."""
        start, is_at_end = len(lines), False
        try:
            while len(lines) < count and size > 0 and not is_at_end:
                line = self.partial_line
                line += self._stream.readline(MAX_LINE_BYTES - len(line))
                self.partial_line = b""
                if not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
                    is_at_end = True
                    if not _is_whole(line):
                        self.partial_line = line
                        break
                lines.append(line)
                size -= len(line)
        finally:
            if data := b"".join(lines[start:]):
                self._offset += len(data)
                self._head = (self._head + data[:_MARK_BYTES])[:_MARK_BYTES]
                self._tail = (self._tail + data[-_MARK_BYTES:])[-_MARK_BYTES:]
                self.read_at = time.monotonic()
        return is_at_end


def _is_whole(line: bytes) -> bool:
    """A complete JSON object cannot continue, so there is no need to wait for its line feed."""
    with contextlib.suppress(ValueError, RecursionError):
        if line.rstrip().endswith(b"}"):
            return type(json.loads(_BARE_RETURN.split(line)[-1])) is dict
    return False


class Tap:
    """Reads new lines from a log and its rotated files. Pass a saved `position` to resume."""

    def __init__(self, path: Path, position: str | None) -> None:
        saved = json.loads(position) if position else {"marks": [], "finished": []}
        self.problem = ""
        self._is_unreadable = False
        self._path = path
        self._marks: list[Mark] = [(offset, digest) for offset, digest in saved["marks"]]
        self._finished = set[str](saved["finished"])
        self._files: list[_LogFile] = []  # The oldest first.
        self._listed: dict[int, Path] = {}
        self._scan_at = 0.0
        dated = rf"{re.escape(path.stem)}[-_.]\d{{4}}-?\d\d-?\d\d[-_.T:\d]*{re.escape(path.suffix)}"
        rotated = rf"{re.escape(path.name)}([-_.]\d[-_.T:\d]*?|\.old)?"
        self._name_pattern = re.compile(rf"({dated}|{rotated})(\.gz|\.bz2|\.xz)?")

    @property
    def may_miss_input(self) -> bool:
        """Whether it may be missing lines. A log that has never existed has none to miss."""
        return self._is_unreadable or bool(self.problem and self._marks)

    @property
    def position(self) -> str:
        marks = dict.fromkeys([*self._marks, *(file.mark for file in self._files)])
        return json.dumps({"marks": list(marks), "finished": sorted(self._finished)})

    def read(self, count: int, size: int = 8 * MAX_LINE_BYTES) -> list[bytes]:
        """A line of over MAX_LINE_BYTES comes in pieces."""
        if time.monotonic() >= self._scan_at:
            self._scan()
        lines: list[bytes] = []
        for file in list(self._files):
            try:
                self._read_from(file, lines, count, size - sum(map(len, lines)))
            except _UNREADABLE as error:
                self._give_up(file, error)
        return [part for line in lines for part in _BARE_RETURN.split(line)]

    def _read_from(self, file: _LogFile, lines: list[bytes], count: int, size: int) -> None:
        if file.is_rewritten():
            self._remember(file.mark)  # To resume in the copy that rotation made.
            file.start_again()
        before = os.fstat(file.raw.fileno())
        path = self._listed.get(file.inode)
        if file.read(lines, count, size) and path != self._path:
            if path is None and time.monotonic() - file.read_at < _LINGER_S:
                return
            # If the rest of this line comes later, it is read again in full.
            if file.partial_line.strip():
                lines.append(file.partial_line)
            self._finished.add(_file_version(before))
            self._close(file)

    def _scan(self) -> None:
        self._scan_at = time.monotonic() + _SCAN_S
        try:
            names = os.listdir(self._path.parent)
        except OSError as error:
            self._is_unreadable = True
            return self._set_problem(f"cannot list {self._path.parent}: {error.strerror}")
        found = []
        for path in map(self._path.with_name, filter(self._name_pattern.fullmatch, names)):
            with contextlib.suppress(OSError):  # It is being rotated.
                if stat.S_ISREG((status := path.stat()).st_mode):
                    found.append((path == self._path, status.st_mtime_ns, path, status))
        self._listed = {status.st_ino: path for *_, path, status in sorted(found)}
        self._finished &= {_file_version(status) for *_, status in found}
        problem = ""
        for is_current, _, path, status in sorted(found):
            is_open = any(file.inode == status.st_ino for file in self._files)
            is_due = is_current or (
                _file_version(status) not in self._finished and len(self._files) < _MAX_OPEN
            )
            if is_due and not is_open:
                problem = self._open(path) or problem
        self._files.sort(key=lambda file: self._listed.get(file.inode) == self._path)
        self._is_unreadable = bool(problem)
        return self._set_problem(problem if found else f"there is no file {self._path} yet")

    def _open(self, path: Path) -> str:
        try:
            file = _LogFile(path, path.suffix in _PACKERS and path != self._path)
        except OSError as error:
            return f"cannot read {path}: {error.strerror}"
        self._files.append(file)
        try:
            file.resume([*self._marks, *(other.mark for other in self._files)])
        except _UNREADABLE as error:
            self._give_up(file, error)
            return "" if file.is_packed else f"cannot read {path}: {error}"
        return ""

    def _give_up(self, file: _LogFile, error: Exception) -> None:
        """Skips the file until it changes, as it may be an archive that is still being written."""
        _log.warning("cannot read all of %s: %s", file.path, error)
        with contextlib.suppress(OSError):
            self._finished.add(_file_version(os.fstat(file.raw.fileno())))
        self._close(file)

    def _set_problem(self, problem: str) -> None:
        if problem and problem != self.problem:
            _log.warning("%s", problem)
        self.problem = problem

    def _remember(self, mark: Mark) -> None:
        if mark[0]:
            self._marks = [*(one for one in self._marks if one != mark), mark][-_MAX_MARKS:]

    def _close(self, file: _LogFile) -> None:
        self._remember(file.mark)
        self._files.remove(file)
        file.raw.close()

    def close(self) -> None:
        for file in list(self._files):
            self._close(file)
