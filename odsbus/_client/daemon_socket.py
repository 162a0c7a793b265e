"""The socket to the daemon, as both drivers use it. Nothing here blocks."""

import contextlib
import logging
import os
import socket
import sys
import weakref

import cython
from cython.cimports.odsbus._sockets import READ_BYTES, read_some, write_some

from odsbus._client.core.client import ClientCore
from odsbus._client.process import has_called_exit, main_program, main_thread
from odsbus._clock import boottime
from odsbus._errors import DecodeError, NoDaemon, Refused
from odsbus._protocol.channel_specs import positive
from odsbus._protocol.session_number import SECRET_BYTES, default_name, session_of
from odsbus._protocol.subjects import check_name
from odsbus._socket_path import SYSTEM_SOCKET, SocketPath, short_path, socket_path, start_command

RETRY_S = 0.05
WELCOME_S = 5.0
# A publisher that publishes again within this time is busy, and its records are worth batching.
BUSY_S = 20e-6

# A program that crashes usually exits within this time, and then there is nothing more to report.
_EXIT_S = 0.2
_NEVER = float("inf")
_READS_AT_ONCE = cython.declare(cython.int, 16)

log = logging.getLogger("odsbus")
_open_sockets: "weakref.WeakSet[DaemonSocket]" = weakref.WeakSet()


def connect_socket(path: str) -> socket.socket:
    """A non-blocking socket that is connected to the daemon at `path`. Raises OSError."""
    attempt = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        with short_path(path) as address:
            attempt.connect(address)
    except OSError:
        attempt.close()
        raise
    attempt.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 512 * 1024)
    return attempt


class DaemonSocket:
    """Creates a client's core, and moves bytes between it and the daemon's socket."""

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
        )
        self.socket: socket.socket | None = None
        self.descriptor = -1
        self.unsent, self._sent = b"", 0
        self.broken = self.busy = False
        self.path = socket_path(path)
        self._given_path = path
        self._problem = ""
        self._give_up_at: float | None = None
        self._program = main_program()  # None if another thread has opened the bus.
        _open_sockets.add(self)

    def dial(self) -> bool:
        """Try once to reach the daemon."""
        try:
            if not self._given_path and not self.core.has_been_welcomed:
                self.path = socket_path()  # The system's daemon may have come up meanwhile.
            attempt = connect_socket(self.path)
        except OSError as error:
            absent = isinstance(error, FileNotFoundError | ConnectionRefusedError)
            self._problem = "" if absent else str(error.strerror or error)
            if isinstance(error, PermissionError) and error.errno:
                self._problem += ". Join the socket's group, or change the daemon's socket_mode"
            return False
        self.socket, self.descriptor, self.broken = attempt, attempt.fileno(), False
        self.core.handle_connected()
        self.write()
        return True

    def no_daemon(self) -> NoDaemon | Refused:
        if self.core.outbox.denied:
            return Refused(self.core.outbox.denied)
        if self.core.goodbye_reason:
            return NoDaemon(
                f"the daemon at {self.path} refused this client: {self.core.goodbye_reason}"
            )
        if self.socket:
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

    def write(self) -> None:
        """Write what the core has, as far as the socket takes it. The rest stays in `unsent`."""
        self._exclusively(True)

    def read(self) -> cython.bint:
        """Give the core what has come. Returns whether anything had."""
        return self._exclusively(False)

    def _exclusively(self, writing: cython.bint) -> cython.bint:
        if self.busy:  # A signal handler has interrupted a transfer, which must finish first.
            return False
        try:
            self.busy = True
            return self._write() if writing else self._read()
        except BaseException:  # Ctrl-C may have struck between two halves of a frame.
            self.broken = self.socket is not None
            raise
        finally:
            self.busy = False

    def _write(self) -> cython.bint:
        while self.socket is not None and not self.broken:
            had_unsent: cython.bint = len(self.unsent) > 0
            if not had_unsent:
                self.unsent, self._sent = self.core.poll_output(), 0
                if not self.unsent:
                    break
            self._sent = write_some(self.descriptor, self.unsent, self._sent)
            if self._sent < 0:
                self._read()  # The daemon's last frames may say how much it had taken.
                self.broken = True
            elif self._sent == len(self.unsent):
                self.unsent = b""
            if self.unsent or not had_unsent:
                break
        return True

    def _read(self) -> cython.bint:
        reads: cython.int
        for reads in range(_READS_AT_ONCE):
            if self.socket is None or self.broken:
                return reads > 0
            data = read_some(self.descriptor)
            if data is None:
                return reads > 0
            try:
                self.core.handle_bytes(data)
            except DecodeError:
                data = b""
            self.broken = not data
            if len(data) < READ_BYTES:
                break
        return True

    def hang_up(self) -> socket.socket:
        """Give up the connection. The caller closes the socket once nothing waits on it."""
        assert self.socket
        old, self.socket = self.socket, None
        self.unsent, self.broken = b"", False
        old.shutdown(socket.SHUT_RDWR)
        if self.core.connected and not self.core.closed:
            self.core.warnings.append(f"lost the daemon at {self.path}; reconnecting")
        self.core.handle_lost()
        return old

    def check_main_thread(self) -> None:
        """A non-daemon thread keeps a crashed program's process alive, but not its objects."""
        if self._give_up_at is None:
            if main_thread.failure() is not None or (
                self._program and has_called_exit(self._program)
            ):
                self._give_up_at = boottime() + _EXIT_S
        elif boottime() >= self._give_up_at and not self.core.outbox.closed:
            self._give_up_at = _NEVER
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

    def _close_after_fork(self) -> None:
        # The child's copy of the socket would hide the parent's death from the daemon.
        self.core.close("this connection was inherited through fork: call connect() in the child")
        if self.socket:
            self.socket.close()
            self.socket = None


def _unique_name(session: int) -> str:
    program = os.path.splitext(os.path.basename(sys.argv[0] if sys.argv else ""))[0]
    usable = program.isascii() and program.isprintable() and program[:1].isalnum()
    return default_name(program[:40] if usable else "python", os.getpid(), session)


def _after_fork() -> None:
    for daemon_socket in list(_open_sockets):
        daemon_socket._close_after_fork()


os.register_at_fork(after_in_child=_after_fork)
