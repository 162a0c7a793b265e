"""The demo's daemons and programs, on a private bus. They end when this process does."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import odsbus

_GROUP_ADDRESS = "239.255.79.70"


class DemoStartError(odsbus.Error):
    """One of the demo's processes could not start."""


class ChildProcess:
    """Starts `python -m ARGUMENTS` at once, with its stderr in a log file in `folder`.

    The child must exit when its stdin closes, so that it ends even if the demo is killed.
    """

    def __init__(
        self,
        name: str,
        folder: Path,
        arguments: Sequence[str],
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._log = folder / f"{name}.log"
        with self._log.open("ab") as stderr:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=env,
                start_new_session=True,  # Otherwise Ctrl-C would end a daemon before its clients.
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """Uses SIGKILL, which also ends a process that hangs. There is no state worth saving."""
        with self._process:
            self._process.kill()

    def await_ready(self) -> str:
        """Returns the last word of the ready line, which for a gateway is its address."""
        assert self._process.stdout
        for line in self._process.stdout:
            if line.startswith(b"ready"):
                return line.decode(errors="replace").split()[-1]
        status = self._process.wait()
        lines = self._log.read_text(errors="replace").strip().splitlines()
        why = lines[-1].removeprefix("Error: ") if lines else f"it ended with status {status}"
        raise DemoStartError(f"the demo's process {self.name!r} did not start: {why}")


class DemoHost(ChildProcess):
    """One daemon of the demo, with its socket, state and log in `folder`."""

    def __init__(self, name: str, folder: Path, group: str) -> None:
        self.socket = str(folder / f"{name}.sock")
        options = ["--socket", self.socket, "--state-dir", str(folder / name), "--name", name]
        options += ["--group", group, "--child"]  # With --child, it ends when its stdin closes.
        super().__init__(name, folder, ["odsbus", "daemon", *options])


def start_program(name: str, folder: Path, host: str, *arguments: str) -> ChildProcess:
    """Runs a Python module as a client of one of the demo's hosts."""
    env = {key: value for key, value in os.environ.items() if "ODSBUS_" not in key}
    env["ODSBUS_SOCKET"] = str(folder / f"{host}.sock")
    return ChildProcess(name, folder, ["odsbus.daemons.demo.module_runner", *arguments], env)


@contextmanager
def running_hosts(names: Iterable[str]) -> Iterator[dict[str, DemoHost]]:
    with private_folder_and_port() as (folder, port), ExitStack() as stack:
        hosts = {}
        for name in names:
            hosts[name] = DemoHost(name, folder, f"{_GROUP_ADDRESS}:{port}")
            stack.callback(hosts[name].kill)
        for host in hosts.values():
            host.await_ready()
        yield hosts


@contextmanager
def private_folder_and_port() -> Iterator[tuple[Path, int]]:
    """Keeps other demos off the port. Daemons can use it, as they bind the group's address."""
    with (
        tempfile.TemporaryDirectory(prefix="odsbus-demo-") as folder,
        socket.socket(type=socket.SOCK_DGRAM) as holder,
    ):
        holder.bind(("127.0.0.1", 0))
        yield Path(folder), holder.getsockname()[1]
