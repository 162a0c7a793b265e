"""What the threaded and the async driver share: everything that never waits."""

import contextlib
import errno
import logging
import math
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import cython

from odsbus._client.core.client import ClientCore
from odsbus._client.daemon_socket import DaemonSocket, connect_socket
from odsbus._client.threads_and_exit import has_called_exit, main_program, main_thread
from odsbus._client.transaction_guard import TransactionBlock, refuse_inside
from odsbus._clock import boottime, wall_time_us
from odsbus._errors import NoDaemon, Refused
from odsbus._protocol.channel_specs import positive
from odsbus._protocol.session_number import SECRET_BYTES, default_name, session_of
from odsbus._protocol.subjects import check_name
from odsbus._socket_path import SYSTEM_SOCKET, SocketPath, socket_path, start_command

RETRY_S = 0.05
# A publisher that publishes again within this time is busy, and its records are worth batching.
BUSY_S = 20e-6
# A program that crashes usually exits within this time, and then there is nothing more to report.
_EXIT_S = cython.declare(cython.double, 0.2)

log = logging.getLogger("odsbus")
_drivers: "weakref.WeakSet[Driver]" = weakref.WeakSet()


class Driver:
    """Creates a client's core and its socket, finds the daemon, and reports what goes wrong."""

    is_async = False

    def __init__(self, name: object, path: SocketPath, watchdog: object, idl_types: object) -> None:
        secret = os.urandom(SECRET_BYTES)
        session = session_of(secret)
        self.core = ClientCore(
            _unique_name(session) if name is None else check_name(name).decode(),
            boottime,
            session=session,
            secret=secret,
            pid=os.getpid(),
            named=name is not None,
            watchdog_s=positive("watchdog", watchdog),
            keeps_types=bool(idl_types),
            wall_clock=wall_time_us,
        )
        self.core.connection.perform = self.perform
        self.core.connection.new_lock = threading.RLock
        self.outbox = self.core.connection.outbox
        self.daemon_socket = DaemonSocket(self.core)
        self.transactions: list[TransactionBlock] = []
        self.path = socket_path(path)
        self._given_path = path
        self._problem = ""
        self._give_up_at: float | None = None
        self._program = main_program()  # None if another thread has opened the bus.
        _drivers.add(self)

    def perform(self, action: Callable[..., Any], *arguments: object) -> None:
        """Do something to the core that never waits, and write what that has queued."""
        raise NotImplementedError

    def wake(self) -> None:
        """Make all who wait check their conditions now, and not only at the next tick."""
        raise NotImplementedError

    def check_outside_transaction(self) -> None:
        if self.transactions:
            refuse_inside(self.transactions)

    def dial(self) -> bool:
        """Try once to reach the daemon."""
        try:
            if not self._given_path and not self.core.has_been_welcomed:
                self.path = socket_path()  # The system's daemon may have come up meanwhile.
            connected = connect_socket(self.path)
        except OSError as error:
            absent = isinstance(error, FileNotFoundError | ConnectionRefusedError)
            self._problem = "" if absent else str(error.strerror or error)
            if isinstance(error, PermissionError) and error.errno:
                self._problem += ". Join the socket's group, or change the daemon's socket_mode"
            elif error.errno == errno.EMFILE:
                self._problem += " in this process. Raise its limit (ulimit -n)"
            elif isinstance(error, BlockingIOError):  # Its queue of connections is full.
                self._problem = "it accepts no connections: is it stopped or hung?"
            return False
        self.daemon_socket.attach(connected)
        return True

    def no_daemon(self) -> NoDaemon | Refused:
        if self.outbox.denied:
            return Refused(self.outbox.denied)
        if self.core.goodbye_reason:
            return NoDaemon(
                f"the daemon at {self.path} refused this client: {self.core.goodbye_reason}"
            )
        if self.daemon_socket.socket:
            return NoDaemon(f"the daemon at {self.path} does not answer: is it stopped or hung?")
        if self._problem:
            return NoDaemon(f"cannot reach the daemon at {self.path}: {self._problem}")
        # Where there is a system daemon, do not suggest starting another by hand. That one would be
        # on no network, and its displays would be empty without knowing it.
        chosen = self._given_path or os.environ.get("ODSBUS_SOCKET")
        if os.path.isdir(os.path.dirname(SYSTEM_SOCKET)) and (
            self.path == SYSTEM_SOCKET or not chosen
        ):
            return NoDaemon(
                f"no odsbus daemon is listening at {SYSTEM_SOCKET}: "
                "start this machine's with `systemctl start odsbus`"
            )
        return NoDaemon(
            f"no odsbus daemon is listening at {self.path}: start one with "
            f"`{start_command(self.path)}`, or set ODSBUS_SOCKET to the socket of yours"
        )

    def hang_up(self) -> socket.socket:
        if self.core.connected and not self.core.closed:
            self.core.warnings.append(f"lost the daemon at {self.path}; reconnecting")
        return self.daemon_socket.hang_up()

    def tick(self) -> bool:
        """Do the timed work, and write. Returns whether a waiter's condition may have changed."""
        self._check_main_thread()
        # After this process was stopped or blocked, the reader may not yet have seen what is there.
        overdue = not self.core.handle_tick()
        if overdue and not self.daemon_socket.read():
            self.daemon_socket.broken = True
        was_full = self.outbox.full
        self.daemon_socket.write()
        return overdue or was_full

    def _check_main_thread(self) -> None:
        """A non-daemon thread keeps a crashed program's process alive, but not its objects."""
        if self._give_up_at is None:
            has_failed = main_thread.failure() is not None
            if has_failed or (self._program and has_called_exit(self._program)):
                self._give_up_at = boottime() + _EXIT_S
        elif boottime() >= self._give_up_at and not self.outbox.closed:
            self._give_up_at = math.inf
            self.core.lease.report_crash()
            cause = type(main_thread.failure() or SystemExit()).__name__
            self.core.warnings.append(
                f"the main thread has ended with {cause}, so "
                f"{self.core.name} counts as hung: its objects are stale, and it is no longer a "
                "servant, a listener or an active member"
            )

    def warn_of_unconfirmed(self) -> None:
        if unconfirmed := self.core.describe_unconfirmed():
            self.core.warnings.append(f"{self.core.name} closed and may have lost {unconfirmed}")

    def log_warnings(self) -> None:
        """Call with no lock held: a logging handler may block, or use the bus."""
        with contextlib.suppress(IndexError):
            while self.core.warnings:
                log.warning("%s", self.core.warnings.popleft())


def _unique_name(session: int) -> str:
    program = os.path.splitext(os.path.basename(sys.argv[0] if sys.argv else ""))[0]
    usable = program.isascii() and program.isprintable() and program[:1].isalnum()
    return default_name(program[:40] if usable else "python", os.getpid(), session)


def _close_after_fork() -> None:
    for driver in list(_drivers):
        driver.core.close("this connection was inherited through fork: call connect() in the child")
        # The child's copy of the socket would hide the parent's death from the daemon.
        if driver.daemon_socket.socket:
            driver.daemon_socket.socket.close()
            driver.daemon_socket.socket = None


os.register_at_fork(after_in_child=_close_after_fork)
