"""Bus keys, and the file that holds them: one to a line, and the first is the one to seal with."""

import base64
import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from odsbus.transports.security.secret_file import KeyFileError as KeyFileError
from odsbus.transports.security.secret_file import read_secrets, write_secret

MAX_KEYS = 8
# Ends the advisory about a wrong key. `odsbus doctor` replaces it with more exact advice.
WRONG_KEY_ADVICE = ". Give both the same --key-file, or each bus its own --group"

_PREFIX = "odsbus-key-"
_FORMAT_VERSION = "1"
KEY_BYTES = 32
_SHA256 = SHA256()
# Where `cat` has joined two files, of which the first had no line end.
_JOINT = re.compile(f"(?<==)\ufeff?(?={_PREFIX})")


@dataclass(frozen=True)
class BusKey:
    """A secret from which each session's key is derived: one that all hosts of a bus share, or a
    host's own sender key."""

    secret: bytes = field(repr=False)

    @cached_property
    def id(self) -> bytes:
        """Public. Its hex form is the key's fingerprint."""
        return self.derive(b"id", b"", 4)

    def derive(self, purpose: bytes, salt: bytes, size: int) -> bytes:
        return HKDF(_SHA256, size, salt, b"odsbus 1 " + purpose).derive(self.secret)


def generate(path: Path) -> BusKey:
    key = BusKey(secrets.token_bytes(KEY_BYTES))
    write_secret(path, f"{_PREFIX}{_FORMAT_VERSION} {base64.b64encode(key.secret).decode()}")
    return key


def load(path: Path) -> list[BusKey]:
    keys = [
        _parse(text, f"{path}, line {number}")
        for number, line in read_secrets(path, "odsbus keygen").items()
        for text in _JOINT.split(line)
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
    except ValueError:
        secret = b""
    if len(secret) != KEY_BYTES:
        raise KeyFileError(f"{place} is cut short or damaged: copy the key file again")
    return BusKey(secret)
