"""The hosts and processes of one round, and a log of all that is done to them."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from odsbus.transports.security import keys
from tests.checker.journal import now

ROOT = Path(__file__).parents[2]


class Slot:
    """A daemon or a program. Each time that it is started, its process gets a new name."""

    def __init__(self, cluster, name, role, host):
        self.name, self.role, self.host = name, role, host
        self.popen = self.process_name = None
        self.is_stopped = False
        self.is_down = True  # Signalled to end, or not yet started.
        self._cluster = cluster
        self._starts = 0

    def start(self):
        self.kill()  # As a service manager would, if SIGTERM has not ended it yet.
        self._starts += 1
        self.process_name, self.is_down = f"{self.name}.{self._starts}", False
        cluster = self._cluster
        self._log("start", role=self.role, host=self.host)
        output = f"{self.process_name}.{'stdout' if self.role == 'daemon' else 'jsonl'}"
        with (
            open(cluster.folder / output, "ab") as stdout,
            open(cluster.folder / f"{self.process_name}.stderr", "ab") as stderr,
        ):
            self.popen = subprocess.Popen(
                [*cluster.nodes[self.host].prefix, sys.executable, "-m", *self._command()],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                bufsize=0,
                cwd=ROOT,
                env=os.environ | {"ODSBUS_SOCKET": str(cluster.folder / self.host / "bus.sock")},
            )

    def _command(self):
        cluster = self._cluster
        if self.role != "daemon":
            return ["tests.checker.programs", self.role, self.process_name, str(cluster.seed)]
        return [
            *("odsbus", "daemon", "--name", self.host, "--interface", "eth0"),
            *("--state-dir", cluster.folder / self.host, "--key-file", cluster.key_file),
            *("--expect-hosts", ",".join(cluster.nodes)),
        ]

    def tell(self, order):
        if self.popen:
            with contextlib.suppress(BrokenPipeError):
                self.popen.stdin.write(f"{order}\n".encode())

    def terminate(self, number=signal.SIGTERM):
        self.is_down = True
        if self.popen:
            self._log("signal", signal=number.name)
            self.popen.send_signal(number)

    def kill(self):
        self.terminate(signal.SIGKILL)
        if self.popen:
            self.popen.wait()
            self.reap()

    def stop(self):
        before = now()
        self.popen.send_signal(signal.SIGSTOP)
        if self.popen.returncode is None:  # Its other threads may run on for a moment.
            os.waitid(os.P_PID, self.popen.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.is_stopped = True
        self._log("stop", before=before)

    def resume(self):
        before = now()
        self.popen.send_signal(signal.SIGCONT)
        self.is_stopped = False
        self._log("resume", before=before)

    def reap(self):
        if self.popen and self.popen.poll() is not None:
            self._log("exit", status=self.popen.returncode)
            self.popen.stdin.close()
            self.popen, self.is_stopped = None, False

    def _log(self, did, **fields):
        self._cluster.journal.log(did, process=self.process_name, **fields)


class Cluster:
    def __init__(self, plan, lan, folder, journal):
        self.seed, self.folder, self.journal = plan.seed, folder, journal
        self.key_file = folder / "bus.key"
        keys.generate(self.key_file)
        self.nodes = {host: lan.node() for host in plan.hosts}
        self.slots = {host: Slot(self, host, "daemon", host) for host in plan.hosts}
        self.slots |= {name: Slot(self, name, *place) for name, place in plan.programs.items()}
        for host in plan.hosts:
            (folder / host).mkdir()

    def programs(self):
        return [slot for slot in self.slots.values() if slot.role != "daemon"]

    def reap(self):
        for slot in self.slots.values():
            slot.reap()

    def close(self):
        for slot in self.slots.values():
            slot.kill()
