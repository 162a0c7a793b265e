"""The table `[web]` of the configuration, and the options that override it."""

import ipaddress
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from odsbus._protocol.subjects import check_pattern, covers
from odsbus.daemons._service.config import ConfigTable
from odsbus.transports.security.secret_file import KeyFileError, read_secrets

DEFAULT_PORT = 7590
KEYS = (
    *("address", "port", "token_file", "certificate", "private_key", "hosts", "origins"),
    *("invoke", "edit", "names", "pages", "console", "store", "max_browsers"),
)
_TOKEN = re.compile(r"[!-~]{16,256}")
_HOST = r"([a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])"


@dataclass(frozen=True, slots=True)
class WebSettings:
    """The web gateway's checked configuration."""

    address: str
    port: int
    tokens: list[str] = field(repr=False)
    certificate: Path | None
    private_key: Path | None
    hosts: list[str]
    origins: list[str]
    invoke: list[bytes]
    edit: list[bytes]
    names: list[str]
    pages: Path | None
    console: bool
    store: str | None = field(repr=False)
    max_browsers: int

    def may_invoke(self, subject: str) -> bool:
        return any(covers(pattern, subject.encode(errors="replace")) for pattern in self.invoke)

    def may_edit(self, key: bytes) -> bool:
        return any(covers(pattern, key) for pattern in self.edit)

    def may_be_called(self, name: str) -> bool:
        """Only * is special, as in the daemon's rules."""
        return any(fnmatchcase(name, re.sub(r"([?[])", r"[\1]", one)) for one in self.names)


def read_settings(table: ConfigTable, options: dict[str, Any]) -> WebSettings:
    """Raises ValueError for a bad option. Lists add to the file's."""
    table.only(*KEYS)
    address = table.parsed("address", _address) or "127.0.0.1"
    address = address if options["address"] is None else _address(options["address"])
    port = table.integer("port", DEFAULT_PORT, at_least=0)
    if port > 65535:
        raise table.error("port", "it must be at most 65535")
    token_file = options["token_file"] or table.path("token_file")
    if not (token_file or ipaddress.ip_address(address).is_loopback):
        raise ValueError(
            f"other machines can reach {address}, so browsers must show a token. Make one with "
            "`odsbus keygen --token web.token`, and give --token-file web.token"
        )
    if "certificate" in table or "private_key" in table:
        table.require("certificate", "private_key")
    pages = options["pages"] or table.path("pages")
    if pages and not pages.is_dir():
        raise table.error("pages", f"{pages} is not a folder")
    return WebSettings(
        address=address,
        port=port if options["port"] is None else options["port"],
        tokens=_read_tokens(token_file) if token_file else [],
        certificate=table.path("certificate"),
        private_key=table.path("private_key"),
        hosts=[*table.each("hosts", _host), *map(_host, options["hosts"])],
        origins=[*table.each("origins", _origin), *map(_origin, options["origins"])],
        invoke=[*table.each("invoke", check_pattern), *map(check_pattern, options["invoke"])],
        edit=[*table.each("edit", _objects), *map(_objects, options["edit"])],
        names=[*table.each("names", str), *options["names"]],
        pages=pages,
        console=table.flag("console", True),
        store=options["store"] or table.parsed("store", partial(_store, table)),
        max_browsers=table.integer("max_browsers", 100),
    )


def _objects(text: str) -> bytes:
    pattern = check_pattern(text)
    if b"." not in pattern and pattern != b">":
        raise ValueError(f"bad pattern {text!r}: give a domain and tags, such as FRA.FDS.*")
    return pattern


def _store(table: ConfigTable, text: str) -> str:
    return text if "://" in text else str(table.resolve(text))


def _address(text: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if text == "localhost" else text.strip("[]")))
    except ValueError:
        raise ValueError(f"bad address {text!r}: give one such as 10.0.0.7, with no port") from None


def _host(text: str) -> str:
    if not re.fullmatch(_HOST, text.lower()):
        raise ValueError(f"bad host {text!r}: give a name such as tower.example, with no port")
    return text.lower()


def _origin(text: str) -> str:
    """As a browser would send it."""
    found = re.fullmatch(rf"(https?)://{_HOST}(:\d{{1,5}})?/?", text.lower())
    if not found:
        raise ValueError(f"bad origin {text!r}: give one such as https://tower.example:8443")
    return found[0].removesuffix("/").removesuffix(":80" if found[1] == "http" else ":443")


def _read_tokens(path: Path) -> list[str]:
    lines = read_secrets(path, "odsbus keygen --token")
    if not lines:
        raise KeyFileError(f"{path} holds no token: make one with `odsbus keygen --token`")
    for number in [number for number, line in lines.items() if not _TOKEN.fullmatch(line)]:
        raise KeyFileError(
            f"{path}: line {number} is not a token: 16 to 256 ASCII characters, without spaces"
        )
    return list(lines.values())
