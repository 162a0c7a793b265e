"""The daemon's socket file. A lock file beside it shows whether a daemon still serves it."""

import contextlib
import ctypes
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from odsbus._socket_path import short_path, user_folder
from odsbus.daemons.host.clients.access_rules import Credentials

_UCRED = struct.Struct("iII")
_SO_PEERGROUPS = 59

_libc = ctypes.CDLL(None)


class ListenError(Exception):
    """The socket's path cannot be used. The text says what to do."""


class SocketFile:
    """Holds the sole right to serve at `path`, from its creation until `close`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock_path = f"{path}.lock"
        self._lock: int | None = None
        self._listener: socket.socket | None = None
        # The socket file and its folders as last seen, the outermost folder first.
        self._file: os.stat_result | None = None
        self._folders: dict[Path, os.stat_result] = {}
        folder = os.path.dirname(path)
        try:
            os.makedirs(folder, mode=0o700 if folder == user_folder() else 0o755, exist_ok=True)
            self._claim()
        except OSError as error:
            raise ListenError(
                f"cannot use {path}: {error.strerror}. Choose another with --socket"
            ) from None

    @contextlib.contextmanager
    def listening(self, mode: int | None, group: int | None) -> Iterator[socket.socket]:
        try:
            yield self._listen(mode, group)
        finally:
            if _names(self.path, self._file):  # Otherwise it may be another daemon's by now.
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self.path)
            if self._listener:
                self._listener.close()

    def restore(self) -> socket.socket | None:
        """Make again whatever is gone of the socket file, the lock file and their folders.

        Returns the new listener, if one was needed; the caller then closes the previous one.
        Raises ListenError while `path` cannot be made to lead to this daemon.
        """
        assert self._file
        if _names(self.path, self._file):
            # A daemon that is starting may hold a new lock file, until it finds our socket.
            with contextlib.suppress(OSError, ListenError):
                self._take_lock()
                self._note_permissions()
            return None
        try:
            self._restore_folders()
            self._claim()
        except OSError as error:
            raise ListenError(f"cannot use {self.path}: {error.strerror}") from None
        return self._listen(stat.S_IMODE(self._file.st_mode), self._file.st_gid)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)  # The file stays: removing it lets two daemons lock two files.
            self._lock = None

    def _claim(self) -> None:
        self._take_lock()
        try:
            _remove_dead_socket(self.path)
        except (OSError, ListenError):
            self.close()  # The daemon that serves the path may need the lock back.
            raise

    def _take_lock(self) -> None:
        if self._lock is not None and _names(self._lock_path, os.fstat(self._lock)):
            return
        self.close()
        self._lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            raise _taken(self.path) if isinstance(error, BlockingIOError) else error from None

    def _listen(self, mode: int | None, group: int | None) -> socket.socket:
        with contextlib.ExitStack() as undo:
            try:
                listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                undo.enter_context(listener)
                with short_path(self.path) as address:
                    listener.bind(address)
                undo.callback(Path(self.path).unlink, missing_ok=True)
                _share(self.path, mode, group)  # Nobody can connect yet, whatever the umask.
                listener.listen(1024)
                self._folders = _folders_of(self.path)
                self._file = os.lstat(self.path)
            except OSError as error:
                problem = error.strerror or error
                raise ListenError(f"cannot listen at {self.path}: {problem}") from None
            undo.pop_all()
        self._listener = listener
        return listener

    def _note_permissions(self) -> None:
        """An operator may have changed them since the start."""
        folders, file = _folders_of(self.path), os.lstat(self.path)
        if self._file and os.path.samestat(file, self._file):
            self._folders, self._file = folders, file

    def _restore_folders(self) -> None:
        """With the permissions that they had, which may be all that keeps other users out."""
        for folder, before in self._folders.items():
            if not folder.exists():
                folder.mkdir(mode=0o700)
                try:
                    _share(str(folder), stat.S_IMODE(before.st_mode), before.st_gid)
                except ListenError:
                    folder.rmdir()
                    raise
            elif folder.stat().st_uid not in (before.st_uid, os.geteuid(), 0):
                raise ListenError(f"{folder} now belongs to another user")


def _folders_of(path: str) -> dict[Path, os.stat_result]:
    return {folder: folder.stat() for folder in reversed(Path(path).parents)}


def _names(path: str, file: os.stat_result | None) -> bool:
    """Whether `path` still leads to that file. An inode's number is not reused while it is open."""
    try:
        return file is not None and os.path.samestat(os.lstat(path), file)
    except OSError:
        return False


def credentials_of(connection: socket.socket) -> Credentials:
    data = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    pid, uid, gid = _UCRED.unpack(data)
    return Credentials(pid, uid, gid, _groups_of(connection))


def _groups_of(connection: socket.socket) -> frozenset[int]:
    """Through libc, since Python's getsockopt has room for only 256."""
    size = ctypes.c_uint32(0)
    get_groups = partial(_libc.getsockopt, connection.fileno(), socket.SOL_SOCKET, _SO_PEERGROUPS)
    get_groups(None, ctypes.byref(size))  # It fails, and gives the size.
    groups = (ctypes.c_uint32 * (size.value // 4))()
    return frozenset(groups if get_groups(groups, ctypes.byref(size)) == 0 else ())


def _share(path: str, mode: int | None, group: int | None) -> None:
    if group is not None and group != os.lstat(path).st_gid:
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
        probe.setblocking(False)
        with contextlib.suppress(ConnectionRefusedError):
            with contextlib.suppress(BlockingIOError):  # It listens, but its queue is full.
                probe.connect(address)
            raise _taken(path)
    os.unlink(path)


def _taken(path: str) -> ListenError:
    return ListenError(f"a daemon already serves {path}: use it, or give this one another --socket")
