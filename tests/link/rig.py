"""A gateway with its configuration, and its clients."""

import contextlib
import json
import signal
import socket
from pathlib import Path

import odsbus
import odsbus.link
from odsbus.transports.datalink.sockets import KEYS
from tests.processes import PATIENCE_S, wait_until

ALL = {"subscribe": [">"], "publish": ["UP.>"], "invoke": [">"], "security": 2, "dispatcher": "ops"}


def toml(table, values):
    return "\n".join([table, *(f"{name} = {json.dumps(one)}" for name, one in values.items()), ""])


class Gateway:
    """It keeps its ports through restarts. Its links are `wifi`, and the more secure `satcom`."""

    def __init__(self, host, address="127.0.0.1", more="", client=None, **settings):
        self.host, self.folder, self.more = host, Path(host.folder), more
        self.settings = {"key_file": "gateway.key", "state": "link.db", "lease_s": 20} | settings
        self.keys = {
            name: KEYS.generate(self.folder / f"{name}.key").public
            for name in ("gateway", "DLH1", "DLH2")
        }
        self.clients = {"DLH1": ALL | (client or {}), "DLH2": {"subscribe": ["WX.>"]}}
        self._stack, self.addresses = contextlib.ExitStack(), {}
        for link in "wifi", "satcom":  # Bound and not listening, it keeps others off the port.
            holder = self._stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self.addresses[link] = f"{address}:{holder.getsockname()[1]}"
        self.config = self.folder / "link.toml"
        self.write()

    def write(self):
        tables = [toml("[link]", self.settings)]
        for level, (link, address) in enumerate(self.addresses.items()):
            tables.append(
                toml("[[link.links]]", {"class": link, "listen": address, "security": 3 * level})
            )
        for name, rules in self.clients.items():
            tables.append(
                toml("[[link.clients]]", {"name": name, "public_key": self.keys[name], **rules})
            )
        self.config.write_text("\n".join([*tables, self.more]))

    def start(self):
        self.process = self.host.command("link", "--config", self.config)
        assert self.process.line().startswith("ready wifi on ")
        return self

    def reload(self):
        self.write()
        before = self.process.stderr.count("configuration")
        self.process.signal(signal.SIGHUP)
        wait_until(lambda: self.process.stderr.count("configuration") > before)

    def options(self, name="DLH1", links=("wifi",), state=None, **options):
        return {
            "gateway": [self.addresses[one] for one in links],
            "gateway_key": self.keys["gateway"],
            "key_file": str(self.folder / f"{name}.key"),
            "state": str(self.folder / f"{state or name}.db"),
        } | options

    def connect(self, *arguments, **options):
        return self._stack.enter_context(odsbus.link.connect(**self.options(*arguments, **options)))

    def call(self, method, *arguments):
        with odsbus.connect(socket=self.host.socket) as bus:
            return bus.invoke("LINK.control", method, *arguments, timeout=PATIENCE_S)

    def await_queued(self, count, name="DLH1"):
        wait_until(lambda: self.call("report", name)["queued"] >= count)

    def close(self):
        self._stack.close()
        assert "Traceback" not in self.process.stderr, self.process.stderr


def take(events, count):
    return [events.get(PATIENCE_S) for _ in range(count)]


def values(events, count):
    return [one.value if one.kind == "message" else one.kind for one in take(events, count)]
