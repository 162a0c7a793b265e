"""Accepts clients within the limit on open files, and tells each one that it must turn away why."""

import contextlib
import errno
import os
import resource
import socket
from collections.abc import Callable
from functools import partial

import trio

from odsbus._protocol import frames
from odsbus._protocol.messages.to_client import Goodbye
from odsbus.daemons.host.core import Host

_CONDITION = "open files"
_CHECK_S = 1.0
_RESERVED = 8  # For the daemon's own needs: a new key, a new carrier, the ledger's files.
_LOW_SHARE = 0.9
_NONE_LEFT = (errno.EMFILE, errno.ENFILE)


def _limit() -> int:
    """Read each time, since `prlimit` can change it."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class OpenFiles:
    """`maintain` runs under trio, and the other methods on the event loop's thread."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._spare: int | None = None  # Closed to make room for a client that must be refused.
        self._open_spare()

    def accept(self, listener: socket.socket) -> socket.socket:
        """Raises OSError, and ConnectionAbortedError if the client was refused."""
        self._open_spare()  # Another thread may have taken its place.
        try:
            accepted, _ = listener.accept()
        except OSError as error:
            if error.errno not in _NONE_LEFT or self._spare is None:
                raise
            os.close(self._spare)
            self._spare = None
            try:
                self._refuse(listener.accept()[0], error.errno)
            finally:
                self._open_spare()
            raise ConnectionAbortedError from None
        # The kernel gives the lowest free number, so all below it are in use.
        if accepted.fileno() >= _limit() - _RESERVED:
            self._refuse(accepted, errno.EMFILE)
            raise ConnectionAbortedError
        return accepted

    async def maintain(self, call: Callable[[Callable[[], None]], None]) -> None:
        while True:
            try:
                call(partial(self._handle_count, len(os.listdir("/proc/self/fd")) - 1))
            except OSError as error:
                if error.errno in _NONE_LEFT:
                    call(partial(self._report_none_left, error.errno))
            await trio.sleep(_CHECK_S)

    def _open_spare(self) -> None:
        if self._spare is None:
            with contextlib.suppress(OSError):
                self._spare = os.open("/", os.O_PATH)

    def _refuse(self, accepted: socket.socket, code: int) -> None:
        self._report_none_left(code)
        goodbye = Goodbye(self._host.advisories.conditions[_CONDITION].text)
        with accepted, contextlib.suppress(OSError):
            accepted.send(frames.control(**goodbye.as_dict()), socket.MSG_DONTWAIT)

    def _report_none_left(self, code: int) -> None:
        text = f"the daemon (pid {os.getpid()}) is out of file descriptors, and takes no new client"
        limit = "the machine's limit on open files (fs.file-max)"
        if code == errno.EMFILE:
            limit = f"its limit of {_limit()} open files (LimitNOFILE, or ulimit -n)"
        self._host.advisories.keep(_CONDITION, "files.exhausted", f"{text}: raise {limit}")

    def _handle_count(self, count: int) -> None:
        advisories, limit = self._host.advisories, _limit()
        self._host.network["open_files"] = {"count": count, "limit": limit}
        used = f"the daemon (pid {os.getpid()}) has {count} files open, of at most {limit}"
        margin = 0.95 if _CONDITION in advisories.conditions else 1.0
        if count >= limit - _RESERVED:
            self._report_none_left(errno.EMFILE)
        elif count >= (limit - _RESERVED) * _LOW_SHARE * margin:
            advisories.keep(_CONDITION, "files.low", f"{used}, and will soon take no new client")
        else:
            advisories.end(_CONDITION, "files.recovered", used)
