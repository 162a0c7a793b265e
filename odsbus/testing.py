"""A private daemon, for tests and first steps."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from odsbus._client.threaded import Bus, connect
from odsbus._errors import NoDaemon

__all__ = ["local_bus"]


@contextmanager
def local_bus(name: str | None = None) -> Iterator[Bus]:
    """Start a daemon that uses no network, and yield a connection to it.

    More clients can join with `odsbus.connect(socket=bus.socket)`. The daemon ends with the
    block, or with this process.
    """
    with tempfile.TemporaryDirectory(prefix="odsbus-") as folder:
        socket = f"{folder}/bus.sock"
        options = ["--socket", socket, "--state-dir", folder, "--group", "none", "--child"]
        command = [sys.executable, "-P", "-m", "odsbus", "daemon", *options]
        with (
            open(f"{folder}/log", "w+") as log,
            # A session of its own keeps Ctrl-C from ending it before the block has ended.
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            ) as daemon,
        ):
            try:
                assert daemon.stdout
                if not daemon.stdout.readline().startswith(b"ready"):
                    daemon.wait()
                    log.seek(0)
                    raise NoDaemon(f"the private daemon did not start: {log.read().strip()}")
                with connect(name, socket=socket) as bus:
                    yield bus
            finally:
                daemon.terminate()
