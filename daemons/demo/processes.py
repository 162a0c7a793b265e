"""The demo's daemons and programs, on a private bus. They end when this process does."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import odsbus

_Environment = Mapping[str, str] | None  # None inherits that of the demo.


class DemoStartError(odsbus.Error):
    """One of the demo's processes could not start."""


class ChildProcess:
    """Starts `python -m ARGUMENTS` at once, with its stderr in a log file in `folder`.

    The child must exit when its stdin closes, so that it ends even if the demo is killed.
    """

    def __init__(self, name: str, folder: Path, arguments: list[str], env: _Environment) -> None:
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


class DemoProcesses:
    """Starts and kills the demo's processes by name, from any thread.

    Their sockets, state and logs are in `folder`.
    """

    def __init__(self, folder: Path, port: int) -> None:
        self._folder = folder
        self.port = port  # For the hosts' groups.
        self.running: dict[str, ChildProcess] = {}
        self._starters: dict[str, Callable[[], ChildProcess]] = {}
        self._lock = threading.Lock()

    def socket_of(self, host: str) -> str:
        return str(self._folder / f"{host}.sock")

    def start_hosts(self, groups: Mapping[str, str]) -> None:
        """Takes each host's group by its name, and waits until all are ready."""
        for name, group in groups.items():
            command = ["odsbus", "daemon", "--name", name, "--socket", self.socket_of(name)]
            command += ["--state-dir", str(self._folder / name), "--group", group]
            self._start(name, [*command, "--child"])  # With --child, it ends when its stdin closes.
        for name in groups:
            self.running[name].await_ready()

    def start_program(self, name: str, host: str, *arguments: str) -> ChildProcess:
        """Runs a Python module or script as a client of one of the hosts."""
        env = {key: value for key, value in os.environ.items() if "ODSBUS_" not in key}
        env["ODSBUS_SOCKET"] = self.socket_of(host)
        return self._start(name, ["odsbus.daemons.demo.module_runner", *arguments], env)

    def set_running(self, name: str, is_wanted: bool) -> None:
        with self._lock:
            process = self.running.get(name)
            if process and is_wanted and process.is_running:
                return
            if process:
                process.kill()
            if is_wanted and name in self._starters:
                self.running[name] = self._starters[name]()

    def close(self) -> None:
        self._starters.clear()
        for name in reversed(self.running):
            self.set_running(name, False)

    def _start(self, name: str, arguments: list[str], env: _Environment = None) -> ChildProcess:
        self._starters[name] = partial(ChildProcess, name, self._folder, arguments, env)
        self.set_running(name, True)
        return self.running[name]


@contextmanager
def demo_processes() -> Iterator[DemoProcesses]:
    """Keeps other demos off the port. Daemons can use it, as they bind the group's address."""
    with (
        tempfile.TemporaryDirectory(prefix="odsbus-demo-") as folder,
        socket.socket(type=socket.SOCK_DGRAM) as holder,
    ):
        holder.bind(("127.0.0.1", 0))
        with closing(DemoProcesses(Path(folder), holder.getsockname()[1])) as processes:
            yield processes
