"""Real routers beside real daemons."""

import json
import signal
import socket

from odsbus.daemons.router import keys
from tests.processes import wait_until

EVERYTHING = {"import": [">"], "export": [">"]}


class Router:
    def __init__(self, host, site, listen=None):
        self.host, self.site, self.listen = host, site, listen
        self.config = host.folder / "router.toml"
        self.public_key = keys.generate(host.folder / "router.key").public
        self.peers = {}
        self.process = None

    def add_peer(self, other, terms, connects=False):
        entry = {"site": other.site, "public_key": other.public_key}
        self.peers[other] = entry | ({"connect": other.listen} if connects else {}) | terms

    def write(self):
        own = {"site": self.site, "key_file": "router.key"}
        tables = [("[router]", own | ({"listen": self.listen} if self.listen else {}))]
        tables += [("[[router.peers]]", peer) for peer in self.peers.values()]
        lines = [
            line
            for head, table in tables
            for line in (head, *(f"{key} = {json.dumps(one)}" for key, one in table.items()))
        ]
        self.config.write_text("\n".join(lines) + "\n")
        return self

    def launch(self):
        self.process = self.write().host.command("router", "--config", self.config)
        return self

    def logs(self, words, times=1):
        wait_until(lambda: self.process.stderr.count(words) >= times)

    def reload(self, words="is reloaded"):
        before = self.process.stderr.count(words)
        self.write().process.signal(signal.SIGHUP)
        self.logs(words, before + 1)


def join(one, other, ones_terms=EVERYTHING, others_terms=EVERYTHING):
    one.add_peer(other, ones_terms, connects=True)
    other.add_peer(one, others_terms)


def start(*routers):
    for router in routers:
        router.launch()
    for router in routers:
        assert router.process.line().startswith("ready")


def far_hosts_up(host):
    hosts = host.status()["hosts"]
    return {one["name"] for one in hosts if one["state"] == "up" and "@" in one["name"]}


def reserve_port():
    """Bound but not listening, so that a router can listen on it and no other test can get it."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held
