"""Debian's omniNames and omniEvents, on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

from tests import needs
from tests.processes import PATIENCE_S, wait_until

UTF8 = ["-ORBnativeCharCodeSet", "UTF-8"]


def system_program(name):
    """Not the one in the Python environment, which is a wrapper that outlives a kill."""
    return shutil.which(name, path="/usr/bin:/usr/sbin") or needs.unavailable(
        f"needs the program {name}"
    )


class Service:
    """Each start is a cold one, unless it is told to remember."""

    def __init__(self, site, port):
        self.site, self.port = site, port
        self.endpoint = ["-ORBendPoint", f"giop:tcp:127.0.0.1:{port}"]
        self.folder = f"{site.folder}/service-{port}"
        self.process = None

    def kill(self):
        self.process.kill()

    def _launch(self, command, remember=False):
        if not remember:
            shutil.rmtree(self.folder, ignore_errors=True)
            os.mkdir(self.folder)
        self.process = self.site.spawn(command)
        wait_until(self._listens)

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        assert self.process.popen.poll() is None, self.process.stderr
        return False


class Names(Service):
    @property
    def url(self):
        return f"corbaname::127.0.0.1:{self.port}"

    def start(self):
        options = ["-start", self.port, "-datadir", self.folder, "-ignoreport", *self.endpoint]
        self._launch([system_program("omniNames"), *options])
        wait_until(lambda: "Root context" in self.process.stderr)
        return self


class Events(Service):
    """Its one channel is also bound in the naming service, as Weather."""

    def __init__(self, site, port, names):
        super().__init__(site, port)
        self._naming = ["-ORBInitRef", f"NameService={names.url}"]
        self.url = f"corbaloc::127.0.0.1:{port}/Weather"

    def start(self, remember=False):
        options = ["-f", "-l", self.folder, *self.endpoint, *self._naming, *UTF8]
        self._launch([system_program("omniEvents"), *options], remember)
        if not remember:
            wait_until(self._create_channel)
        return self

    def _create_channel(self):
        options = ["-n", "Weather", "-i", "Weather", "-c", "1000000", "-q", "100000", *self._naming]
        factory = f"corbaloc::127.0.0.1:{self.port}/omniEvents"
        command = [system_program("eventc"), *options, factory]
        return subprocess.run(command, capture_output=True, timeout=PATIENCE_S).returncode == 0
