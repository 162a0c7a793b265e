"""The TCP addresses of servers, as users write them: HOST or HOST:PORT."""

import ipaddress
import re
from typing import NamedTuple

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9][A-Za-z0-9._-]*))(?::([0-9]{1,5}))?")


class Address(NamedTuple):
    """A host's name or IP address, and a TCP port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, default_port: int) -> Address:
    found = _ADDRESS.fullmatch(text)
    port = int(found[3] or default_port) if found else 0
    if not found or not 0 < port < 65536 or (found[2] or "").isdigit():
        raise ValueError(
            f"{text[:80]!r} is not HOST or HOST:PORT; an IPv6 address goes in brackets"
        )
    return Address(found[1] or found[2], port)


def parse_listening_address(text: str, default_port: int) -> Address:
    found = parse_address(text, default_port)
    try:
        ipaddress.ip_address(found.host)
    except ValueError:
        raise ValueError(f"{text[:80]!r} must be an address of this host, or 0.0.0.0") from None
    return found
