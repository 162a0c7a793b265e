"""A client's session number is public. Only the client knows the secret that it is made from."""

import hashlib
import re

SECRET_BYTES = 16


def session_of(secret: bytes) -> int:
    return int.from_bytes(hashlib.sha256(secret).digest()[:8]) >> 1 or 1


def default_name(program: str, pid: int, session: int) -> str:
    return f"{program}-{pid}-{session & 0xFFFFFF:06x}"


def is_default_name(name: str, session: int) -> bool:
    return bool(re.fullmatch(f".+-[0-9]+-{session & 0xFFFFFF:06x}", name))
