"""Opens a file as a stream of bytes or text, unpacking gzip and limiting the size."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from odsbus._text_files import text_encoding
from odsbus.daemons._tracks.findings import SourceError

# Counted after unpacking, because a small gzip file can expand almost without limit.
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
_HEAD_BYTES = 4096


class _SizeLimitedStream(io.RawIOBase):
    """Passes a stream through, and raises SourceError after MAX_FILE_BYTES."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._bytes_read += count
        check_size(self._bytes_read)
        return count


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise SourceError(
            f"it holds over {MAX_FILE_BYTES >> 20:,} MB. Split it into shorter periods."
        )


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Yields the unpacked content. The file is read only once, so it may be a pipe."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            content = _SizeLimitedStream(gzip.GzipFile(fileobj=file) if packed else file)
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
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    return io.TextIOWrapper(stream, encoding, errors)


def numbered_lines(stream: io.BufferedReader) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without their line ends."""
    text, number = as_text(stream), 0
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
    # A capture can start with a stray zero byte, which must not make it look like UTF-16.
    rest = head.lstrip(b"\0")
    return text_encoding(head if b"\0" in rest else rest)


def _refuse_foreign_format(head: bytes) -> None:
    if not head:
        raise SourceError("it is empty. Export or copy it again.")
    if head[257:262] == b"ustar":
        raise SourceError(f"it is a tar archive. {_PACKED}")
    for magic, description in _FOREIGN_FORMATS.items():
        if head.startswith(magic):
            raise SourceError(f"it is {description}")
