"""CURVE key pairs, and the files that hold them."""

import base64
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from odsbus.transports.security.secret_file import KeyFileError, read_secrets, write_secret

_FORMAT_VERSION = "1"


@dataclass(frozen=True, slots=True)
class KeyPair:
    """An X25519 secret key. `public` is its public key in hexadecimal."""

    secret: bytes = field(repr=False)

    @property
    def public(self) -> str:
        private = X25519PrivateKey.from_private_bytes(self.secret)
        return private.public_key().public_bytes_raw().hex()


@dataclass(frozen=True)
class KeyKind:
    """Writes and reads one program's key files. A label in each file keeps the kinds apart."""

    name: str
    keygen_command: str  # The command that makes such a key, for error messages.

    @property
    def _prefix(self) -> str:
        return f"odsbus-{self.name}-key-"

    def generate(self, path: Path) -> KeyPair:
        pair = KeyPair(secrets.token_bytes(32))
        encoded = base64.b64encode(pair.secret).decode()
        write_secret(path, f"{self._prefix}{_FORMAT_VERSION} {encoded}")
        return pair

    def load(self, path: Path) -> KeyPair:
        lines = list(read_secrets(path, self.keygen_command).values())
        label, *words = lines[0].split() if len(lines) == 1 else [""]
        if not label.startswith(self._prefix):
            raise KeyFileError(
                f"{path} must hold one {self.name} key, and no bus key: use `{self.keygen_command}`"
            )
        if label != self._prefix + _FORMAT_VERSION:
            raise KeyFileError(f"{path} is a key of a later release, or is damaged")
        if not re.fullmatch(r"[A-Za-z0-9+/]{43}=", "".join(words)):
            raise KeyFileError(f"{path} is cut short or damaged: copy the key file again")
        return KeyPair(base64.b64decode("".join(words)))

    def public_key(self, text: str) -> str:
        # The error does not quote the text, which may be a secret key.
        if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
            raise ValueError(
                f"it must be the 64 hexadecimal digits that `{self.keygen_command}` printed there"
            )
        return text.strip().lower()
