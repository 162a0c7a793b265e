"""A server's life cycle: it starts its log, says that it is ready, reloads on SIGHUP, and stops.

A server with a plain loop runs inside `running`, and calls `systemd.alive` in each turn. A server
under trio takes its signals and its watchdog from `trio_lifecycle` instead.
"""

import contextlib
import logging
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from odsbus._errors import Error
from odsbus.daemons._service import logs, systemd

_log = logging.getLogger("odsbus.service")


@contextlib.contextmanager
def running(log_style: logs.LogStyle) -> Iterator[threading.Event]:
    """Writes the log, and yields an event that SIGTERM or Ctrl-C sets. A second signal kills."""
    stopping = threading.Event()

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        systemd.stopping()
        threading.Thread(target=stopping.set).start()  # This thread may hold the event's lock.

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, stop)
    with logs.to_stderr(log_style):
        yield stopping


def ready(line: str, status: str = "") -> None:
    """Tells systemd the `status`, by default the line, and prints the line after `ready`."""
    systemd.ready(status or line)
    try:
        if sys.stdout:  # Written directly: a blocked write would hold its lock, which exit needs.
            os.write(1, f"ready {line}\n".encode(errors="surrogateescape"))
    except OSError as error:
        _log.warning("cannot write to standard output: %s", error.strerror)


class ReloadRequests:
    """Catches SIGHUP from when it is made, so that a loop can reload between two of its turns."""

    def __init__(self) -> None:
        self._is_requested = False
        signal.signal(signal.SIGHUP, self._request)

    def handle(self, reload: Callable[[], None]) -> None:
        """Calls `reload` if SIGHUP has come. It raises `odsbus.Error` to change nothing."""
        if self._is_requested:
            self._is_requested = False
            systemd.reloading()
            try:
                reload()
            except Error as error:
                _log.warning("the configuration stays as it was: %s", error)
            systemd.ready()

    def _request(self, number: int, frame: object) -> None:
        self._is_requested = True


def raise_file_limit() -> None:
    """For a server that needs a descriptor for each client. The usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
