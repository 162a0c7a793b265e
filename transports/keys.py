"""Bus keys, and the file that holds them: one to a line, and the first is the one to seal with."""

import base64
import binascii
import os
import secrets
import stat
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

MAX_KEYS = 8

_PREFIX = "odsbus-key-"
_FORMAT_VERSION = "1"
_KEY_BYTES = 32
_MAX_FILE_BYTES = 64 * 1024


class KeyFileError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class BusKey:
    secret: bytes = field(repr=False)

    @property
    def id(self) -> bytes:
        """Public. Its hex form is the key's fingerprint."""
        return self.derive(b"id", b"", 4)

    def derive(self, purpose: bytes, salt: bytes, size: int) -> bytes:
        return HKDF(SHA256(), size, salt, b"odsbus 1 " + purpose).derive(self.secret)


def generate(path: Path) -> BusKey:
    key = BusKey(secrets.token_bytes(_KEY_BYTES))
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise KeyFileError(f"{path} exists, and a key is never overwritten") from None
    except OSError as error:
        raise KeyFileError(f"cannot create {path}: {error.strerror}") from None
    try:
        with open(descriptor, "w") as file:
            file.write(f"{_PREFIX}{_FORMAT_VERSION} {base64.b64encode(key.secret).decode()}\n")
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        path.unlink()
        raise KeyFileError(f"cannot write {path}: {error.strerror}") from None
    return key


def read_private(path: Path, what: str) -> str:
    """The text of a small file that holds a secret."""
    try:
        # Without waiting, or a named pipe would stall a reload.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            mode = os.fstat(file.fileno()).st_mode
            data = file.read(_MAX_FILE_BYTES + 1) if stat.S_ISREG(mode) else None
    except OSError as error:
        raise KeyFileError(f"cannot read the {what} {path}: {error.strerror}") from None
    if data is None or len(data) > _MAX_FILE_BYTES:
        raise KeyFileError(f"{path} is not a {what}: that is a plain file of up to 64 kB")
    if mode & 0o066:
        raise KeyFileError(f"others can read or write the {what} {path}: `chmod 600` it")
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # As PowerShell writes it.
    return data.decode("utf-16" if wide else "utf-8", errors="replace")


def load(path: Path) -> list[BusKey]:
    lines = read_private(path, "key file").splitlines()
    texts = {number: line.strip("\ufeff \t") for number, line in enumerate(lines, 1)}
    keys = [
        _parse(text, f"{path}, line {number}")
        for number, text in texts.items()
        if text and not text.startswith("#")
    ]
    if not 0 < len(set(keys)) <= MAX_KEYS:
        raise KeyFileError(f"{path} must hold 1 to {MAX_KEYS} keys: make one with `odsbus keygen`")
    return list(dict.fromkeys(keys))


def _parse(text: str, place: str) -> BusKey:
    """No error quotes the line, which may be a secret."""
    label, *words = text.split()
    if not label.startswith(_PREFIX):
        raise KeyFileError(f"{place} is not a key: make one with `odsbus keygen`")
    if label != _PREFIX + _FORMAT_VERSION:
        raise KeyFileError(f"{place} is a key of a later release, or is damaged")
    try:
        secret = base64.b64decode("".join(words), validate=True)
    except (binascii.Error, ValueError):
        secret = b""
    if len(secret) != _KEY_BYTES:
        raise KeyFileError(f"{place} is cut short or damaged: copy the key file again")
    return BusKey(secret)
