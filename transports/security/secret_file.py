"""Files of secrets, which only their owner may read. No error quotes their content."""

import os
import stat
from pathlib import Path

from odsbus._errors import Error
from odsbus._text_files import decode_text

_MAX_FILE_BYTES = 64 * 1024


class KeyFileError(Error):
    """A file of secrets cannot be read, written or understood."""


def write_secret(path: Path, line: str) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise KeyFileError(f"{path} exists, and a key is never overwritten") from None
    except OSError as error:
        raise KeyFileError(f"cannot create {path}: {error.strerror}") from None
    try:
        with open(descriptor, "w") as file:
            file.write(f"{line}\n")
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        path.unlink()
        raise KeyFileError(f"cannot write {path}: {error.strerror}") from None


def read_private(
    path: Path,
    what: str,
    cure: str = "that is a plain file of up to 64 kB",
    max_bytes: int = _MAX_FILE_BYTES,
) -> str:
    try:
        # Without waiting, or a named pipe would stall a reload.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            mode = os.fstat(file.fileno()).st_mode
            data = file.read(max_bytes + 1) if stat.S_ISREG(mode) else None
    except OSError as error:
        raise KeyFileError(f"cannot read the {what} {path}: {error.strerror}") from None
    if data is None or len(data) > max_bytes:
        raise KeyFileError(f"{path} is not a {what}: {cure}")
    if mode & 0o066:
        raise KeyFileError(f"others can read or write the {what} {path}: `chmod 600` it")
    # Not strict, because a comment may be in a legacy code page. Callers validate the secret.
    return decode_text(data, errors="replace")


def read_secrets(path: Path, maker: str) -> dict[int, str]:
    """The lines by number, without blanks and comments. `maker` is the command to suggest."""
    lines = read_private(path, "key file", f"make one with `{maker}`").splitlines()
    texts = {number: line.strip("\ufeff \t") for number, line in enumerate(lines, 1)}
    return {number: text for number, text in texts.items() if text and not text.startswith("#")}
