"""The table [link] of the configuration."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from odsbus._protocol.subjects import common
from odsbus.daemons._service import config, logs
from odsbus.daemons._service.config import ConfigTable, one_of, pattern
from odsbus.daemons.link.rules import MODULES
from odsbus.transports.curve.addresses import Address, parse_listening_address
from odsbus.transports.curve.keys import KeyPair
from odsbus.transports.datalink.packing import METHODS, read_dictionary
from odsbus.transports.datalink.sockets import DEFAULT_PORT, KEYS
from odsbus.transports.datalink.terms import MAX_SECURITY

MAX_CLIENTS = 5000
MAX_PRELOADS = 50
_T = TypeVar("_T")
_KEYS = ("name", "key_file", "state", "modules", "lease_s", "unreachable_s", "forget_s", "queue_mb")
_LISTS = ("links", "clients", "services", "dictionaries", "levels", "preload")


@dataclass(frozen=True)
class LinkClass:
    """One class of link, such as a satellite link: an entry of `[[link.links]]`."""

    listen: Address
    security: int
    compression: str


@dataclass(frozen=True)
class ClientSettings:
    """A client and its permissions. The fields' names are the keys of `[[link.clients]]`."""

    name: str
    public_key: str
    subscribe: list[str]
    publish: list[str]
    invoke: list[str]
    services: list[str]
    security: int
    dispatcher: str | None


@dataclass(frozen=True)
class HttpService:
    """An HTTP service that clients may query: an entry of `[[link.services]]`."""

    url: str
    post: bool


@dataclass(frozen=True)
class LinkSettings:
    """The gateway's checked configuration."""

    name: str
    key: KeyPair
    state: Path
    modules: list[str]
    lease_s: float
    unreachable_s: float
    forget_s: float
    queue_bytes: int
    links: dict[str, LinkClass]
    clients: dict[str, ClientSettings]
    services: dict[str, HttpService]
    dictionaries: dict[str, bytes]
    levels: list[tuple[str, int]]
    preload: list[str]
    socket: Path | None
    log: logs.LogStyle

    @property
    def prefix(self) -> str:
        """The first token of the subjects that the gateway shares with its dispatchers."""
        return self.name.upper()


def check_name(text: str) -> str:
    if type(text) is not str or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", text):
        raise ValueError(f"{text!r:.60} is not a name of up to 32 letters, digits, _ and -")
    return text


def load(path: Path, log_format: str | None) -> LinkSettings:
    document = config.load(path, {"link": (*_KEYS, *_LISTS)})
    table = document.table("link").only(*_KEYS, *_LISTS).require("key_file", "state")
    dictionaries = _named(table, "dictionaries", _dictionary)
    services = _named(table, "services", _service)
    links = _named(table, "links", lambda one: _link(one, dictionaries), "class")
    clients = _named(table, "clients", lambda one: _client(one, services))
    if len(links) > 16 or len(clients) > MAX_CLIENTS:
        raise table.error("", f"there can be 16 links and {MAX_CLIENTS:,} clients")
    if len({one.public_key for one in clients.values()}) < len(clients):
        raise table.error("clients", "two of them have the same public_key")
    if len({one.listen for one in links.values()}) < len(links):
        raise table.error("links", "two of them listen on the same address")
    if (queue_mb := table.number("queue_mb", 64)) > 512:
        raise table.error("queue_mb", "it must be at most 512")
    return LinkSettings(
        table.parsed("name", check_name) or "link",
        KEYS.load(table.required("key_file", table.resolve)),
        table.required("state", table.resolve),
        table.each("modules", one_of(MODULES, "modules")) if "modules" in table else list(MODULES),
        table.number("lease_s", 15, at_least=0.5),
        table.number("unreachable_s", 120),
        table.number("forget_s", 7 * 86400),
        math.ceil(queue_mb * (1 << 20)),
        links or {"default": LinkClass(Address("127.0.0.1", DEFAULT_PORT), 0, "zstd")},
        clients,
        services,
        dictionaries,
        [_level(one) for one in table.tables("levels")],
        _preload(table),
        document.table("daemon").path("socket"),
        logs.read_style(document, log_format),
    )


def _named(
    table: ConfigTable, key: str, read: Callable[[ConfigTable], _T], naming: str = "name"
) -> dict[str, _T]:
    found: dict[str, _T] = {}
    for one in table.tables(key):
        value = read(one)
        if (name := one.required(naming, check_name)) in found:
            raise one.error(naming, f"{name} comes twice")
        found[name] = value
    return found


def _preload(table: ConfigTable) -> list[str]:
    if len(patterns := table.each("preload", pattern)) > MAX_PRELOADS:
        raise table.error("preload", f"there can be {MAX_PRELOADS} patterns")
    for one, other in combinations(patterns, 2):
        if common(one.encode(), other.encode()):
            raise table.error("preload", f"{one} and {other} overlap")
    return patterns


def _level(table: ConfigTable) -> tuple[str, int]:
    table.only("match", "security").require("match", "security")
    return table.required("match", pattern), _security(table)


def _security(table: ConfigTable) -> int:
    if (level := table.integer("security", 0, at_least=0)) > MAX_SECURITY:
        raise table.error("security", f"it must be from 0 to {MAX_SECURITY}")
    return level


def _link(table: ConfigTable, dictionaries: dict[str, bytes]) -> LinkClass:
    table.only("class", "listen", "security", "compression")
    listen = table.required("listen", lambda text: parse_listening_address(text, DEFAULT_PORT))
    methods = [*METHODS, *(f"zstd:{name}" for name in dictionaries)]
    compression = table.parsed("compression", one_of(methods)) or "zstd"
    return LinkClass(listen, _security(table), compression)


def _client(table: ConfigTable, services: dict[str, HttpService]) -> ClientSettings:
    table.only(*ClientSettings.__annotations__)
    return ClientSettings(
        table.required("name", check_name),
        table.required("public_key", KEYS.public_key),
        table.each("subscribe", pattern),
        table.each("publish", pattern),
        table.each("invoke", pattern),
        table.each("services", one_of(services, "services")),
        _security(table),
        table.parsed("dispatcher", check_name),
    )


def _service(table: ConfigTable) -> HttpService:
    table.only("name", "url", "post")
    return HttpService(table.required("url", _url), table.flag("post"))


def _url(text: str) -> str:
    parts = urlsplit(text)
    is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    if not is_http or parts.fragment or not re.fullmatch(r"[!-~]+", text):
        raise ValueError("it must be an http:// or https:// address, without spaces or a #")
    return text


def _dictionary(table: ConfigTable) -> bytes:
    table.only("name", "file")
    return table.required("file", lambda text: read_dictionary(table.resolve(text)))
