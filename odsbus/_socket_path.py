"""Where the daemon's socket is."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

SYSTEM_SOCKET = "/run/odsbus/bus.sock"
_MAX_PATH_BYTES = 107

SocketPath = str | os.PathLike[str] | None


def user_folder() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return f"{runtime}/odsbus" if runtime else f"/tmp/odsbus-{os.geteuid()}"


def socket_path(given: SocketPath = None) -> str:
    """Raises PermissionError if another user has planted the default folder."""
    if path := given or os.environ.get("ODSBUS_SOCKET"):
        return os.path.abspath(path)
    if os.path.exists(SYSTEM_SOCKET):
        return SYSTEM_SOCKET
    folder = user_folder()
    if os.path.lexists(folder) and os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user: set ODSBUS_SOCKET to a safe path")
    return f"{folder}/bus.sock"


def start_command(path: str) -> str:
    """The command that starts a daemon on `path`."""
    is_default = path == f"{user_folder()}/bus.sock"
    return "odsbus daemon" if is_default else f"odsbus daemon --socket {shlex.quote(path)}"


@contextmanager
def short_path(path: str) -> Iterator[str]:
    """A name for `path` that fits a socket address, however deep its folder lies."""
    if len(os.fsencode(path)) <= _MAX_PATH_BYTES:
        yield path
        return
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
