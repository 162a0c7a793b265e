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
from collections.abc import Callable, Iterable, Iterator

from odsbus._errors import Error
from odsbus.daemons._service import audit, logs, signal_senders, systemd

_log = logging.getLogger("odsbus.service")


@contextlib.contextmanager
def running(log_style: logs.LogStyle) -> Iterator[threading.Event]:
    """Writes the log, and yields an event that a stop signal sets. A second signal kills."""
    stopping = threading.Event()

    def log_and_stop(number: signal.Signals) -> None:
        log_stop(number)
        stopping.set()

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        systemd.stopping()
        # This thread may hold the lock of the log, or of the event.
        threading.Thread(target=log_and_stop, args=[signal.Signals(number)]).start()

    for number in stop_signals():
        signal.signal(number, stop)
        signal_senders.follow(number)
    with logs.to_stderr(log_style):
        yield stopping


def stop_signals() -> list[signal.Signals]:
    """SIGHUP is one unless it is caught or ignored, since it would kill without an audit line."""
    is_fatal = signal.getsignal(signal.SIGHUP) == signal.SIG_DFL
    return [signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if is_fatal else [])]


def log_stop(number: signal.Signals) -> None:
    audit.log_act(audit.sender_of(number), "stop", number.name, f"stopping on {number.name}")


def ready(line: str, status: str = "") -> None:
    """Tells systemd the `status`, by default the line, and prints the line after `ready`."""
    audit.log_act(audit.this_process(), "start", status or line, f"started: {status or line}")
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
        signal_senders.follow(signal.SIGHUP)
        self._in_force: Callable[[], Iterable[str]] = list
        self._audited = audit.AuditedSettings([])

    def audit_settings(self, in_force: Callable[[], Iterable[str]]) -> None:
        """Log these entries now, and from now on how each reload changes them."""
        self._in_force, self._audited = in_force, audit.AuditedSettings(in_force())

    def handle(self, reload: Callable[[], None]) -> None:
        """Calls `reload` if SIGHUP has come. It raises `odsbus.Error` to change nothing."""
        if self._is_requested:
            self._is_requested, sender = False, audit.sender_of(signal.SIGHUP)
            systemd.reloading()
            try:
                reload()
            except Error as error:
                extra = {"topic": "config.failed"}
                _log.warning("the configuration stays as it was: %s", error, extra=extra)
            self._audited.handle_reloaded(sender, self._in_force())
            systemd.ready()

    def _request(self, number: int, frame: object) -> None:
        self._is_requested = True


def raise_file_limit() -> None:
    """For a server that needs a descriptor for each client. The usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
