"""Real daemons and commands for tests, and ways to wait for a condition."""

import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import odsbus
from odsbus.transports.security import keys
from tests import needs

PATIENCE_S = 20


def wait_until(condition, within_s=PATIENCE_S):
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {within_s} s: {condition}"
        time.sleep(0.01)
    return result


def read_until(events, kind, within_s=PATIENCE_S):
    """The events of a watch or subscription up to the first of that class, which is the last."""
    deadline = time.monotonic() + within_s
    seen = []
    while not seen or not isinstance(seen[-1], kind):
        seen.append(events.get(max(0, deadline - time.monotonic())))
    return seen


def follow_until(watch, condition, within_s=PATIENCE_S):
    """Read a watch until the condition holds, and return the events."""
    deadline = time.monotonic() + within_s
    seen = []
    while not condition():
        seen.append(watch.get(max(0, deadline - time.monotonic())))
    return seen


def preloadable(source, folder):
    """A C file, compiled for LD_PRELOAD."""
    needs.programs("gcc")
    library = folder / f"{source.stem}.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class Process:
    """A child whose output is collected as it comes."""

    def __init__(self, command, env=None, stdout=subprocess.PIPE, fork_server=None):
        needs.processes()
        command, env = [str(word) for word in command], os.environ | (env or {})
        if fork_server and stdout is subprocess.PIPE and fork_server.can_start(command, env):
            self.popen = fork_server.start(command, {name: str(env[name]) for name in env})
        else:
            pipes = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.PIPE}
            self.popen = subprocess.Popen(command, env=env, text=True, **pipes)
        self._lines = queue.Queue()
        self._errors = []
        pairs = [(self.popen.stdout, self._lines.put), (self.popen.stderr, self._errors.append)]
        self._readers = [
            threading.Thread(target=self._collect, args=pair, daemon=True)
            for pair in pairs
            if pair[0]
        ]
        for reader in self._readers:
            reader.start()

    def _collect(self, stream, keep):
        with stream:
            for line in stream:
                keep(line)
        keep("")

    @property
    def stderr(self):
        return "".join(self._errors)

    def line(self, within_s=PATIENCE_S):
        line = self._lines.get(timeout=within_s)
        if not line:
            self.wait()
            raise AssertionError(f"the output ended; stderr: {self.stderr}")
        return line.rstrip("\n")

    def json(self, within_s=PATIENCE_S):
        return json.loads(self.line(within_s))

    def rest(self):
        """Wait for its end, and return the lines not yet read."""
        self.wait()
        return [line.rstrip("\n") for line in iter(self._lines.get_nowait, "")]

    def tell(self, line=""):
        self.popen.stdin.write(line + "\n")
        self.popen.stdin.flush()

    def signal(self, number):
        self.popen.send_signal(number)
        if number == signal.SIGSTOP:  # Its other threads may run on for a moment.
            os.waitid(os.P_PID, self.popen.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def wait(self, within_s=PATIENCE_S):
        status = self.popen.wait(within_s)
        for reader in self._readers:
            reader.join(within_s)
        return status

    def kill(self):
        self.popen.kill()
        self.wait()

    def close(self):
        self.kill()
        with contextlib.suppress(BrokenPipeError):  # What it was told last may be unwritten.
            self.popen.stdin.close()


class Daemon:
    """One host: a daemon that can be restarted, and the programs that use it."""

    def __init__(self, site, name, options, prefix=(), limits=None):
        self.name = name
        self.folder = Path(site.folder) / name
        self.folder.mkdir()
        self.socket = str(self.folder / "bus.sock")
        self._site = site
        self._prefix = list(prefix)
        naming = [] if "--name" in options else ["--name", name]
        self._options = [*naming, "--state-dir", self.folder, *options]
        self._limits = ["[limits]", *(f"{key} = {value}" for key, value in (limits or {}).items())]
        self.config = self.folder / "odsbus.toml"
        if limits:
            self.configure("")
        self.process = self.ready_line = None

    def configure(self, tables):
        """Write its file: its limits, and these tables."""
        self.config.write_text("\n".join([*self._limits, tables]))
        self.config.chmod(0o644)
        return self

    @classmethod
    def on_node(cls, site, name, node, limits=None):
        safety = site.key_options or ["--insecure"]
        daemon = cls(site, name, ["--interface", "eth0", *safety], node.prefix, limits)
        daemon.node = node
        return daemon

    def launch(self):
        config = ["--config", self.config] if self.config.exists() else []
        self.process = self.command("daemon", *self._options, *config)
        return self

    def await_ready(self):
        self.ready_line = self.process.line()
        assert self.ready_line.startswith("ready ")
        return self

    def start(self):
        return self.launch().await_ready()

    def kill(self):
        self.process.kill()

    def stop(self):
        self.process.signal(signal.SIGTERM)
        assert self.process.wait() == 0, self.process.stderr

    def connect(self, name=None, **options):
        bus = odsbus.connect(name, socket=self.socket, **options)
        self._site.buses.append(bus)
        return bus

    def status(self):
        with odsbus.connect(socket=self.socket) as bus:
            return bus.status()

    def sees(self, *others):
        up = {host["name"] for host in self.status()["hosts"] if host["state"] == "up"}
        return up >= {other.name for other in others if other is not self}

    def command(self, *words, **options):
        return self.spawn([sys.executable, "-m", "odsbus", *words], **options)

    def python(self, source, *arguments):
        return self.spawn([sys.executable, "-u", "-c", source, *arguments])

    def spawn(self, command, **options):
        return self._site.spawn(
            [*self._prefix, *command], {"ODSBUS_SOCKET": self.socket}, **options
        )


class Site:
    """Everything that one test starts. Its daemons share a loopback group of their own."""

    def __init__(self, folder, fork_server=None):
        self.folder = folder
        self._fork_server = fork_server
        self.buses = []
        self._processes = []
        # Holding a TCP port of the same number keeps other test runs from choosing it.
        self._reservation = socket.create_server(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.group = f"239.255.79.69:{self.port}"
        self.key_options = []
        if os.environ.get("ODSBUS_TEST_KEYS"):
            self.use_key()

    def use_key(self):
        """For the daemons that are made from now on."""
        if not self.key_options:
            self.key_options = ["--key-file", Path(self.folder) / "bus.key"]
            keys.generate(self.key_options[1])

    def spawn(self, command, env=None, **options):
        self._processes.append(Process(command, env, fork_server=self._fork_server, **options))
        return self._processes[-1]

    def daemon(self, name, **limits):
        """Not yet started."""
        return Daemon(self, name, ["--group", self.group, *self.key_options], limits=limits)

    def start(self, *daemons):
        for daemon in daemons:
            daemon.launch()
        for daemon in daemons:
            daemon.await_ready()
        wait_until(lambda: all(daemon.sees(*daemons) for daemon in daemons))
        return daemons

    def hosts(self, *names, **limits):
        return self.start(*(self.daemon(name, **limits) for name in names))

    def close(self):
        for bus in self.buses:
            bus._driver.close(timeout=0)
        for process in self._processes:
            process.close()
        self._reservation.close()
        for process in self._processes:
            if "-c" not in process.popen.args:  # The commands, and not a test's own script.
                assert "Traceback" not in process.stderr, process.stderr
