"""The daemon's socket file. A lock beside it tells a running daemon from a dead one's leavings."""

import contextlib
import ctypes
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterator
from functools import partial

from odsbus._address import short_path, user_folder
from odsbus.daemons.host.access import Credentials

_UCRED = struct.Struct("iII")
_SO_PEERGROUPS = 59

_libc = ctypes.CDLL(None)


class ListenError(Exception):
    pass


@contextlib.contextmanager
def claimed(path: str) -> Iterator[None]:
    """Hold the sole right to serve at `path`."""
    folder = os.path.dirname(path)
    try:
        os.makedirs(folder, mode=0o700 if folder == user_folder() else 0o755, exist_ok=True)
        lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise ListenError(
            f"cannot use {path}: {error.strerror}. Choose another with --socket"
        ) from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(path) from None
        _remove_dead_socket(path)
        yield
    finally:
        os.close(lock)  # The file stays: removing it would let two daemons lock two files.


@contextlib.contextmanager
def listening(path: str, mode: int | None, group: int | None) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as listener:
        try:
            with short_path(path) as address:
                listener.bind(address)
        except OSError as error:
            raise ListenError(f"cannot listen at {path}: {error.strerror or error}") from None
        try:
            _share(path, mode, group)  # Nobody can connect yet, whatever the umask.
            listener.listen(1024)
            yield listener
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def credentials_of(connection: socket.socket) -> Credentials:
    data = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    pid, uid, gid = _UCRED.unpack(data)
    return Credentials(pid, uid, gid, _groups_of(connection))


def _groups_of(connection: socket.socket) -> frozenset[int]:
    """Through libc, since Python's getsockopt has room for only 256."""
    size = ctypes.c_uint32(0)
    ask = partial(_libc.getsockopt, connection.fileno(), socket.SOL_SOCKET, _SO_PEERGROUPS)
    ask(None, ctypes.byref(size))  # It fails, and gives the size.
    groups = (ctypes.c_uint32 * (size.value // 4))()
    return frozenset(groups if ask(groups, ctypes.byref(size)) == 0 else ())


def _share(path: str, mode: int | None, group: int | None) -> None:
    if group is not None:
        try:
            os.chown(path, -1, group, follow_symlinks=False)
        except OSError as error:
            raise ListenError(
                f"cannot give {path} to group {group}: {error.strerror}. "
                "Make the daemon's user a member of the socket's group"
            ) from None
    os.chmod(path, (0o600 if group is None else 0o660) if mode is None else mode)


def _remove_dead_socket(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise ListenError(f"{path} exists and is not a socket: choose another with --socket")
    with socket.socket(socket.AF_UNIX) as probe, short_path(path) as address:
        probe.settimeout(1)
        with contextlib.suppress(ConnectionRefusedError):
            probe.connect(address)
            raise _taken(path)
    os.unlink(path)


def _taken(path: str) -> ListenError:
    return ListenError(f"a daemon already serves {path}: use it, or give this one another --socket")
