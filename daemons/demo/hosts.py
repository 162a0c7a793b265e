"""Daemons that stand for hosts, on a private bus. They end when this process does."""

import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from odsbus.daemons.demo.child_process import ChildProcess

_GROUP_ADDRESS = "239.255.79.70"


class DemoStartError(Exception):
    """One of the demo's processes could not start."""


class DemoHost(ChildProcess):
    """One daemon of the demo, with its socket, state and log in `folder`."""

    def __init__(self, name: str, folder: Path, group: str) -> None:
        self.name = name
        self.socket = str(folder / f"{name}.sock")
        options = ["--socket", self.socket, "--state-dir", str(folder / name), "--name", name]
        options += ["--group", group, "--child"]  # With --child, it ends when its stdin closes.
        super().__init__(["odsbus", "daemon", *options], folder / f"{name}.log")

    def await_ready(self) -> None:
        if not self._read_line().startswith("ready"):
            status = self._process.wait()
            lines = self._log_lines()
            why = lines[-1].removeprefix("Error: ") if lines else f"it ended with status {status}"
            raise DemoStartError(f"the demo's daemon {self.name!r} did not start: {why}")


@contextmanager
def running_hosts(names: Iterable[str]) -> Iterator[dict[str, DemoHost]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="odsbus-demo-")))
        group = f"{_GROUP_ADDRESS}:{stack.enter_context(reserved_port())}"
        hosts = {}
        for name in names:
            hosts[name] = DemoHost(name, folder, group)
            stack.callback(hosts[name].kill)
        for host in hosts.values():
            host.await_ready()
        yield hosts


@contextmanager
def reserved_port() -> Iterator[int]:
    """Keeps other demos off a port. Daemons can still use it, as they bind the group's address."""
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
