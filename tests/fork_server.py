"""Starts odsbus's servers by forking a process that has imported the daemon already.

Imports are most of what a short-lived server costs, and the tests start thousands. A forked server
runs the real command, and is the test's own child, so signals and exit statuses are as usual.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

SERVERS = ("daemon", "derive", "iiop", "link", "monitor", "record", "router", "web")
_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_OPEN = 434


class ForkServer:
    def __init__(self):
        self._lock = threading.Lock()
        self._socket = self._process = None

    @staticmethod
    def can_start(command, env):
        is_server = command[:4] in [[sys.executable, "-m", "odsbus", one] for one in SERVERS]
        return is_server and "LD_PRELOAD" not in env

    def start(self, command, env):
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        theirs = [stdin[0], stdout[1], stderr[1]]
        request = json.dumps([command[3:], env, str(Path.cwd())]).encode()
        with self._lock, _adopting_orphans():
            socket.send_fds(self._connection(), [request], theirs)
            pid = int(self._socket.recv(100))
        for descriptor in theirs:
            os.close(descriptor)
        return Child(command, pid, stdin[1], stdout[0], stderr[0])

    def close(self):
        if self._process:
            self._socket.close()
            self._process.wait()

    def _connection(self):
        if self._process is None:
            self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                # Pipes, so that a child's streams are buffered as if they had been its own.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", __file__],
                    stdin=theirs,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
                self._process.stdout.close()
        return self._socket


class Child:
    """What the tests use of `subprocess.Popen`."""

    def __init__(self, args, pid, stdin, stdout, stderr):
        self.args, self.pid, self.returncode = args, pid, None
        self.stdin, self.stdout, self.stderr = map(open, (stdin, stdout, stderr), "wrr")
        self._lock = threading.Lock()

    def poll(self):
        with self._lock:
            if self.returncode is None:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, timeout=None):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError), open(_pidfd_open(self.pid)) as ending:
                poller = select.poll()
                poller.register(ending, select.POLLIN)
                if not poller.poll(timeout and timeout * 1000):
                    raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _pidfd_open(pid):
    """A Python that was built for old kernels, as conda's is, lacks `os.pidfd_open`."""
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(_SYS_PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


@contextlib.contextmanager
def _adopting_orphans():
    """Only for a moment: other tests' orphans must not stay behind as zombies."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _serve():
    """Returns only in a child, with its streams, environment and arguments in place."""
    requests = socket.socket(fileno=os.dup(0))
    while True:
        request, streams, _, _ = socket.recv_fds(requests, 1 << 20, 3)
        if not request:
            sys.exit()
        reading, writing = os.pipe()
        if not (middle := os.fork()):
            if pid := os.fork():  # Its parent ends, so that the test adopts it.
                os.write(writing, str(pid).encode())
                os._exit(0)
            break
        os.waitpid(middle, 0)
        requests.send(os.read(reading, 100))
        for descriptor in reading, writing, *streams:
            os.close(descriptor)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    for descriptor in requests.detach(), reading, writing, *streams:
        os.close(descriptor)
    sys.argv[1:], env, folder = json.loads(request)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)


if __name__ == "__main__":
    import gc

    import odsbus._cli
    import odsbus.daemons.host.command
    import odsbus.daemons.host.service

    gc.freeze()  # Or a child's collections would copy every page.
    _serve()
    odsbus._cli.main()
