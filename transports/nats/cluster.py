"""The NATS cluster that a group names. No error quotes the group: it might hold a password."""

import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

MAX_SERVERS = 16
OPTIONS = ("ca_file", "cert_file", "key_file", "user", "password_file", "token_file", "creds_file")

_DEFAULT_PORT = 4222
_FORM = "write nats://HOST:4222,HOST:4222/NAME, or tls:// in place of nats://"
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_SERVER = re.compile(r"([\w.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::(\d{1,5}))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Cluster:
    """The servers, bus name and login options of a NATS group."""

    servers: tuple[str, ...]  # Each is HOST:PORT.
    name: str
    tls: bool
    options: dict[str, str] = field(hash=False)

    @property
    def subject(self) -> str:
        return f"odsbus.{self.name}"

    def __str__(self) -> str:
        return f"{'tls' if self.tls else 'nats'}://{','.join(self.servers)}/{self.name}"


def names_a_cluster(group: str) -> bool:
    """Also true of malformed URLs, so that their error does not quote a password."""
    return "://" in group or "@" in group or group.lower().startswith(("nats", "tls"))


def parse_cluster(group: str, folder: Path = Path()) -> Cluster:
    """File names in the options are relative to `folder`."""
    place, _, query = group.strip().partition("?")
    scheme, _, rest = place.partition("://")
    if "@" in place:
        raise ValueError(
            "a group must hold no password or token, since every user can read a command line: "
            "end it with ?user=NAME&password_file=FILE, or ?token_file=FILE"
        )
    if scheme.lower() not in ("nats", "tls"):
        raise ValueError(f"the group is a URL, but not one of NATS: {_FORM}")
    # NATS's own tools repeat the scheme for each server.
    listed, _, name = re.sub(rf",\s*{scheme}://", ",", rest).partition("/")
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"the NATS group must end in the bus's name, of letters, digits, - and _: {_FORM}"
        )
    servers = [_parse_server(text, number) for number, text in enumerate(listed.split(","), 1)]
    if len(servers) > MAX_SERVERS:
        raise ValueError(f"the NATS group has {len(servers)} servers: name up to {MAX_SERVERS}")
    options = _parse_options(query)
    options |= {key: str(folder / name) for key, name in options.items() if key.endswith("_file")}
    tls = scheme.lower() == "tls" or "ca_file" in options or "cert_file" in options
    return Cluster(tuple(dict.fromkeys(servers)), name, tls, options)


def _parse_server(text: str, number: int) -> str:
    match = _SERVER.fullmatch(text.strip())
    port = int(match[2] or _DEFAULT_PORT) if match else 0
    if not (match and 0 < port < 65536):
        raise ValueError(f"server {number} of the NATS group is not HOST:PORT: {_FORM}")
    return f"{match[1]}:{port}"


def _parse_options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for number, pair in enumerate(filter(None, query.split("&")), 1):
        key, _, value = pair.partition("=")
        if key not in OPTIONS:
            close = difflib.get_close_matches(key.lower(), OPTIONS, n=1)
            hint = f"did you mean {close[0]}?" if close else f"they are {', '.join(OPTIONS)}"
            raise ValueError(f"option {number} of the NATS group is unknown: {hint}")
        if key in options or not value:
            raise ValueError(f"the NATS group needs one value for {key}")
        options[key] = unquote(value)
    for pair_of_keys in (("user", "password_file"), ("cert_file", "key_file")):
        if len(options.keys() & pair_of_keys) == 1:
            raise ValueError(f"the NATS group needs both {' and '.join(pair_of_keys)}, or neither")
    if len(options.keys() & {"password_file", "token_file", "creds_file"}) > 1:
        raise ValueError("the NATS group takes one of password_file, token_file and creds_file")
    return options
