"""The table `[router]` of the configuration file."""

from dataclasses import dataclass
from pathlib import Path

from odsbus import relay
from odsbus.daemons._service import config, logs
from odsbus.daemons.router import keys
from odsbus.daemons.router.link import PeerRouter
from odsbus.daemons.router.paths import SubjectRules
from odsbus.transports.curve.addresses import Address, parse_address, parse_listening_address
from odsbus.transports.curve.keys import KeyPair

DEFAULT_PORT = 7502
MAX_PEERS = 128
_KEYS = ("site", "key_file", "listen", "link_timeout_s", "peers")
_PEER_KEYS = ("site", "public_key", "connect", "import", "export")


@dataclass(frozen=True, slots=True)
class RouterSettings:
    """The router's checked configuration."""

    site: str
    key: KeyPair
    listen: Address | None
    link_timeout_s: float
    peers: dict[str, PeerRouter]  # By public key.
    socket: Path | None
    log: logs.LogStyle


def load(path: Path, log_format: str | None) -> RouterSettings:
    document = config.load(path, {"router": _KEYS, "[router.peers]": _PEER_KEYS})
    if "router" not in document:
        raise document.error("router", "it is missing: a router needs the table [router]")
    table = document.table("router").only(*_KEYS).require("site", "key_file", "peers")
    listen = table.parsed("listen", lambda text: parse_listening_address(text, DEFAULT_PORT))
    key, peers = keys.load(table.required("key_file", table.resolve)), dict[str, PeerRouter]()
    for entry in table.tables("peers"):
        peer = _read_peer(entry.only(*_PEER_KEYS).require("site", "public_key"))
        if peer.public_key == key.public:
            raise entry.error("public_key", "it is this router's own: give the peer's")
        if peer.public_key in peers:
            raise entry.error("public_key", "another peer has it: each router needs its own key")
        if not (peer.connect or listen):
            raise entry.error("connect", "it is missing, and so is router.listen: give either")
        peers[peer.public_key] = peer
    if not 0 < len(peers) <= MAX_PEERS:
        raise table.error("peers", f"a router has 1 to {MAX_PEERS} peers, not {len(peers)}")
    return RouterSettings(
        site=table.required("site", _site),
        key=key,
        listen=listen,
        link_timeout_s=table.number("link_timeout_s", 3.0, at_least=1),
        peers=peers,
        socket=document.table("daemon").path("socket"),
        log=logs.read_style(document, log_format),
    )


def _read_peer(entry: config.ConfigTable) -> PeerRouter:
    rules = SubjectRules(_patterns(entry, "import"), _patterns(entry, "export"))
    if not rules:
        raise entry.error("", 'nothing may cross: give import or export, such as [">"] for all')
    site, key = entry.required("site", _site), entry.required("public_key", keys.public_key)
    connect = entry.parsed("connect", lambda text: parse_address(text, DEFAULT_PORT))
    return PeerRouter(site, key, connect, rules)


def _patterns(entry: config.ConfigTable, key: str) -> tuple[str, ...]:
    try:
        return tuple(relay.common(entry.each(key, str)))
    except ValueError as error:
        raise entry.error(key, str(error)) from None


def _site(text: str) -> str:
    relay.check_site(text)
    return text
