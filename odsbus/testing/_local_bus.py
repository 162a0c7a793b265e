"""A private daemon, for tests and first steps."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from odsbus._client.threaded.bus import Bus, connect
from odsbus._errors import NoDaemon

_STOP_S = 5.0
# The daemon removes its folder itself, in case this process is killed.
_DAEMON = """
import atexit, runpy, shutil, sys
atexit.register(shutil.rmtree, sys.argv.pop(1), ignore_errors=True)
runpy.run_module("odsbus", run_name="__main__", alter_sys=True)
"""


@contextlib.contextmanager
def local_bus(name: str | None = None) -> Iterator[Bus]:
    """Start a daemon that uses no network, and yield a connection to it.

    More clients can join with `odsbus.connect(socket=bus.socket)`. The daemon ends with the
    block, or with this process.
    """
    folder, owner = tempfile.mkdtemp(prefix="odsbus-"), os.getpid()
    socket = f"{folder}/bus.sock"
    options = ["--socket", socket, "--state-dir", folder, "--group", "none", "--child"]
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        log = cleanup.enter_context(open(f"{folder}/log", "w+"))
        daemon = subprocess.Popen(
            [sys.executable, "-P", "-c", _DAEMON, folder, "daemon", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Or Ctrl-C would end it before the block has ended.
        )
        cleanup.enter_context(daemon)
        cleanup.callback(stop_process, daemon)
        assert daemon.stdout
        if not daemon.stdout.readline().startswith(b"ready"):
            daemon.wait()
            log.seek(0)
            raise NoDaemon(f"the private daemon did not start: {log.read().strip()}")
        try:
            yield cleanup.enter_context(connect(name, socket=socket))
        finally:
            if os.getpid() != owner:  # A child of fork leaves the daemon to its parent.
                cleanup.pop_all()


def stop_process(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(_STOP_S)
    except subprocess.TimeoutExpired:  # A test may have left it stopped.
        process.kill()
