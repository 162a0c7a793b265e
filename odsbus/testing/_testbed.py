"""Starts the process in which a site's daemons run, and sends it requests."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from typing import Any

from odsbus._errors import NoDaemon, Timeout
from odsbus.testing._local_bus import stop_process

_REPLY_S = 60.0


class Testbed:
    """For one thread at a time. The process ends with `close`, or else with this one."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._numbers = itertools.count(1)
        self._unread = b""
        self._folder: str | None = None
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_REPLY_S)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "odsbus.daemons.host.testbed", str(self._owner)],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # It must outlive a signal to the group, to clean up.
            )
        try:
            self._folder = self.ask("folder")
        except BaseException:
            self.close()
            raise

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._owner

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: str, *arguments: object) -> Any:
        number, answered, value, error = next(self._numbers), 0, None, None
        try:
            self._socket.sendall(json.dumps([number, request, arguments]).encode() + b"\n")
            while answered != number:  # Ctrl-C may have left an earlier reply unread.
                answered, value, error = json.loads(self._read_line())
        except TimeoutError:
            raise Timeout(f"the site's process did not answer within {_REPLY_S:g} s") from None
        except ConnectionError:
            status = self._process.wait()
            self._log.seek(0)
            text = f"the site's process has ended with status {status}\n{self._log.read()}"
            raise NoDaemon(text.strip()) from None
        if error:
            raise ValueError(error)
        return value

    def _read_line(self) -> bytes:
        while b"\n" not in self._unread:
            if not (data := self._socket.recv(65536)):
                raise ConnectionError
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def close(self) -> None:
        if self.is_inherited:  # A child of fork leaves the process to its parent.
            return
        with self._log, self._socket, self._process:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            stop_process(self._process)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
