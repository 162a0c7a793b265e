"""Real gateways, and CORBA programs to try them with."""

import os
import signal
import socket
import sys
from pathlib import Path

from tests.interop.conftest import HERE as INTEROP
from tests.interop.conftest import Orb

LEASE_MS = 3000
SHORT_LEASE_MS = 500
LONG_LEASE_MS = 60_000
LOOPBACK_ONLY = ["-ORBendPoint", "giop:tcp:127.0.0.1:"]


def reserve_port(stack):
    """Bound but not listening: a server can take it, again and again, and nothing else will."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Gateway:
    def __init__(self, host, port, *options):
        self.host, self.port = host, port
        self.folder = host.folder / f"iiop-{port}"
        self.options = [*options]
        for name, default in ("--port", port), ("--state-dir", self.folder):
            self.options += [] if name in options else [name, default]
        self.process = self.address = None

    def launch(self):
        self.process = self.host.command("iiop", *self.options)

    def start(self):
        self.launch()
        ready, self.address = self.process.line().split()
        assert ready == "ready"
        return self

    def kill(self):
        self.process.kill()

    def stop(self):
        self.process.signal(signal.SIGTERM)
        assert self.process.wait() == 0, self.process.stderr


class Program(Orb):
    """Drives peer.py."""

    def __init__(self, site, stubs, code_set="UTF-8", call_timeout_ms=0, options=()):
        options = [*options, *LOOPBACK_ONLY, "-ORBnativeCharCodeSet", code_set]
        options += ["-ORBclientCallTimeOutPeriod", call_timeout_ms]
        path = os.pathsep.join([str(stubs), str(INTEROP)])
        command = [sys.executable, Path(__file__).with_name("peer.py"), *options]
        self.process = site.spawn(command, {"PYTHONPATH": path})
        super().__init__(self.process)

    def attempt(self, target, operation, *arguments):
        """An exception comes back as its name and reason."""
        return self.ask("call", target, operation, *arguments)

    def call(self, target, operation, *arguments):
        result = self.attempt(target, operation, *arguments)
        assert not isinstance(result, tuple), result
        return result

    def subscribe(self, gateway, tags=">", attrs=("*",), lease_ms=LONG_LEASE_MS, name="display"):
        self.call(gateway.address, "subscribe", name, "FRA", tags, list(attrs), lease_ms)

    def next(self, name="display"):
        return self.ask("next", name)

    def until(self, kind, name="display"):
        """A display's calls up to the first of that kind, which is the last."""
        seen = [self.next(name)]
        while seen[-1][0] != kind:
            seen.append(self.next(name))
        return seen

    def own(self, gateway, tag, attributes, lease_ms=LONG_LEASE_MS, name="fdps"):
        """The references of a new owner, and of its one object."""
        owner = self.call(gateway.address, "register_owner", name, lease_ms)
        publisher = self.call(owner, "publisher", "FRA", tag)
        self.call(publisher, "obj_created", attributes)
        return owner, publisher
