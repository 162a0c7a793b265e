"""From a path to bytes or text: gzip, encodings, and the limits on both."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from odsbus.daemons._tracks.report import SourceError

# Counted after unpacking, so that a small gzip file cannot stand for an endless one.
MAX_FILE_BYTES = 1 << 30
MAX_LINE_CHARS = 1 << 16

_PACKED = "Unpack it first: only gzip is read directly."
_FOREIGN_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet's own format. Unpack it, or save it as CSV.",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV.",
    b"BZh": f"packed with bzip2. {_PACKED}",
    b"\xfd7zXZ": f"packed with xz. {_PACKED}",
    b"\x28\xb5\x2f\xfd": f"packed with zstd. {_PACKED}",
    b"\x1f\x8b": "gzipped twice. Run gunzip on it once.",
}
# UTF-32 comes first because its little-endian mark starts like that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_HEAD_BYTES = 4096


class _Bounded(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._bytes_read += count
        if self._bytes_read > MAX_FILE_BYTES:
            raise SourceError(
                f"it holds over {MAX_FILE_BYTES >> 20:,} MB. Split it into shorter periods."
            )
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The content of the file, unpacked. It is read once, so a pipe will do."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            content = _Bounded(gzip.GzipFile(fileobj=file) if packed else file)
            stream: io.BufferedReader = io.BufferedReader(content, 1 << 16)
            _refuse_foreign_format(head_of(stream))
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SourceError("its gzip data is cut short or damaged. Copy it again.") from error
    except OSError as error:
        raise SourceError(f"{error.strerror or error}. Give a file that you can read.") from error


def head_of(stream: io.BufferedReader) -> bytes:
    return stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]


def first_text(stream: io.BufferedReader) -> str:
    """How the text begins, without consuming it."""
    head = head_of(stream)
    return head.decode(_encoding_of(head), "replace").lstrip()


def as_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    # Every value that matters is ASCII, so a legacy code page in a title does no harm.
    encoding = _encoding_of(head_of(stream))
    errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
    return io.TextIOWrapper(stream, encoding, errors)


def numbered_lines(text: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without their line ends."""
    number = 0
    while line := text.readline(MAX_LINE_CHARS + 1):
        number += 1
        line = line.rstrip("\n")
        if len(line) > MAX_LINE_CHARS:
            raise SourceError(
                f"line {number} has over {MAX_LINE_CHARS:,} characters, so this is no table of "
                "reports. Check that it is the right file."
            )
        # Joined files have byte order marks inside, and DOS ends a file with Ctrl-Z.
        if line := line.strip("\ufeff\x1a\0 "):
            yield number, line


def _encoding_of(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if head[1:4:2] == b"\0\0" and head[0]:
        return "utf-16-le"
    if head[0:3:2] == b"\0\0" and head[1]:
        return "utf-16-be"
    return "utf-8-sig"


def _refuse_foreign_format(head: bytes) -> None:
    if not head:
        raise SourceError("it is empty. Export or copy it again.")
    if head[257:262] == b"ustar":
        raise SourceError(f"it is a tar archive. {_PACKED}")
    for magic, description in _FOREIGN_FORMATS.items():
        if head.startswith(magic):
            raise SourceError(f"it is {description}")
