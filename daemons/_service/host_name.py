"""Has a server's audit lines name its host as the daemon's do."""

import threading
from contextlib import suppress

import odsbus
from odsbus._socket_path import SocketPath
from odsbus.daemons._service import logs

_PATIENCE_S = 5.0  # A daemon that hangs must not keep the server from starting.


def ask_daemon(socket: SocketPath) -> None:
    """If no daemon answers, the lines have the machine's name."""

    def ask() -> None:
        with suppress(odsbus.Error, OSError), odsbus.connect(socket=socket) as bus:
            logs.name_host(bus.status()["host"])

    asking = threading.Thread(target=ask, name="host name", daemon=True)
    asking.start()
    asking.join(_PATIENCE_S)
