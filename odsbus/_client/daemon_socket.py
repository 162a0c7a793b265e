"""The socket to the daemon, for the drivers and for routers. Nothing here blocks."""

import socket
from typing import Any

import cython
from cython.cimports.odsbus._sockets import READ_BYTES, read_some, write_some

from odsbus._errors import DecodeError
from odsbus._socket_path import short_path

_READS_AT_ONCE = cython.declare(cython.int, 16)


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
    """Moves bytes between the daemon and a `ClientCore` or a `RelayCore`, across reconnections.

    Once it is `broken`, call `hang_up`, and later `attach` a new socket.
    """

    def __init__(self, core: Any) -> None:
        self._core = core
        self.socket: socket.socket | None = None
        self.descriptor = -1
        self.unsent, self._sent = b"", 0
        self.broken = self.busy = False
        self.problem = ""  # What the daemon sent that broke this connection, if anything.

    def attach(self, connected: socket.socket) -> None:
        """Start on a socket from `connect_socket`, and say hello."""
        self.socket, self.descriptor = connected, connected.fileno()
        self.broken, self.problem = False, ""
        self._core.handle_connected()
        self.write()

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
                self.unsent, self._sent = self._core.poll_output(), 0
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
                self._core.handle_bytes(data)
            except DecodeError as error:
                data, self.problem = b"", str(error)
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
        self._core.handle_lost()
        return old
