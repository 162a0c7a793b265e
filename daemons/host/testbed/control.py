"""The main loop, and the requests of the test: lines of JSON on the socket that is stdin.

No request waits for a client. One that cannot finish without a client says what it lacks, and the
test's process asks again.
"""

import itertools
import json
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

from odsbus._clock import boottime
from odsbus.daemons._service.lifecycle import raise_file_limit
from odsbus.daemons.host.testbed.client_socket import ClientSocket
from odsbus.daemons.host.testbed.daemon import SETTINGS, Daemon
from odsbus.daemons.host.testbed.settling import unfinished_work
from odsbus.daemons.host.testbed.site import Site

# How far the clock is advanced at least. After any change, every request is repeated by then.
_REPEAT_S = SETTINGS.lease_s * 0.4
# After a silence, the lease runs out, and then new listeners wait for two heartbeats.
_NOTICE_S = SETTINGS.lease_s + 2.2 * SETTINGS.heartbeat_s
_MAX_ADVANCE_S = 60.0  # For one request.
_RETURN_S = 3.0  # In real time. Another process may have closed its connection without a daemon.
_PARENT_CHECK_MS = 250


class BadRequest(Exception):
    """The test has asked for something that cannot be done."""


class Requests:
    """Has a public method for each request about the open site."""

    def __init__(self, site: Site, parent: int) -> None:
        self._site, self._parent = site, parent
        self._advance_to = site.now + _REPEAT_S
        self._former: dict[str, list[ClientSocket]] = {}  # By host: the clients of its last run.
        self._return_by = 0.0

    # Faults.

    def stop(self, host: str, crash: bool) -> None:
        self._former[host] = list(self._running(host).clients.values())
        self._site.stop(host, crash)
        self._pass_time(_NOTICE_S if crash else _REPEAT_S)

    def start(self, host: str) -> None:
        if host in self._site.daemons:
            raise BadRequest(f"the daemon of {host} is already running")
        self._site.start(host)
        self._return_by = boottime() + _RETURN_S
        self._pass_time(_REPEAT_S)

    def restart(self, host: str, crash: bool) -> None:
        self.stop(host, crash)
        self.start(host)

    def partition(self, hosts: list[str]) -> None:
        self._site.renew_leases()
        self._site.cuts.add(frozenset(hosts))
        # A watch gets a Gap afterwards only if it has missed a packet. Make sure that it has.
        for daemon in self._site.daemons.values():
            self._site.send_empty_batch(daemon, set())
        self._pass_time(_NOTICE_S)

    def drop_data(self, host: str) -> None:
        self._site.lossy.add(host)

    def heal(self) -> None:
        self._site.cuts.clear()
        self._site.lossy.clear()
        for daemon in self._site.daemons.values():  # Chance must not decide who is heard first.
            daemon.wake(self._site.now)
            daemon.host.engine.probe(self._site.now)
        self._pass_time(_REPEAT_S)

    def gap(self, host: str) -> None:
        sources, peers = self._running(host).host.roster.sources, self._site.peers_of(host)
        if not peers:
            raise BadRequest(f"{host} hears no other host, so it has no data to lose")

        def has_data(peer: Daemon) -> bool:
            source = sources.get(peer.host.roster.own.host)
            return bool(peer.host.subsystems.owners.table or (source and source.has_published))

        for peer in [one for one in peers if has_data(one)] or peers[:1]:
            self._site.send_empty_batch(peer, {host})
        self._pass_time(_REPEAT_S)

    def silence(self, field: str, value: object, is_silent: bool) -> None:
        connected = [one for one in self._site.clients if one.connection and not one.is_dismissed]
        chosen = [one for one in connected if getattr(one.connection, field) == value]
        if not chosen:
            which = "that client" if field == "session" else f"a client with the {field} {value!r}"
            names = ", ".join(sorted(one.name for one in connected)) or "none"
            raise BadRequest(f"{which} is not connected to this site. Its clients are: {names}")
        for client in chosen:
            client.is_silent = is_silent
        self._pass_time(_NOTICE_S if is_silent else _REPEAT_S)

    def resume_all(self) -> None:
        for client in self._site.clients:
            client.is_silent = False

    def _running(self, host: str) -> Daemon:
        if host not in self._site.daemons:
            raise BadRequest(f"the daemon of {host} is stopped")
        return self._site.daemons[host]

    def _pass_time(self, seconds: float) -> None:
        self._advance_to = self._site.now + seconds

    # Settling.

    def begin_settling(self) -> None:
        for client in self._site.clients:
            client.quiet_rounds = 0

    def finish_work(self, expected: list[tuple[str, int, str]]) -> str | None:
        """Returns what is lacking, if anything. `expected` has the host, session and name of each
        client in the test's process."""
        site = self._site
        site.serve(None)
        if lacking := self._absent_client(expected):
            return lacking
        self._former = {host: old for host, old in self._former.items() if host not in site.daemons}
        for daemon in site.daemons.values():
            daemon.admit()
        give_up_at = site.now + _MAX_ADVANCE_S

        def is_done() -> bool:
            if site.now > give_up_at or self._restoring_client():
                return True
            return site.now >= self._advance_to and not any(unfinished_work(site))

        site.advance(is_done)
        return self._restoring_client() or next(unfinished_work(site), None)

    def mark(self) -> None:
        """Send each client a ping, behind all that it has been sent.

        An idle client in another process reads only every 0.1 s. So once it has read two marks
        without any news, it is not waited for again until there is some.
        """
        for daemon in self._site.daemons.values():
            host = daemon.host
            for connection in host.server.connections.values():
                if connection.welcomed:
                    host.from_clients.update_safe(connection, host.engine.acknowledged())
                    connection.ping(self._site.now)
            daemon.queue_output()
            for client in daemon.clients.values():
                is_own = client.credentials.pid == self._parent
                if is_own or client.has_news or client.quiet_rounds < 2:
                    client.mark()

    def unread_mark(self) -> str | None:
        behind = sorted(one.name for one in self._site.clients if one.is_behind_mark())
        return f"{', '.join(behind)} did not read from the daemon's socket" if behind else None

    def take_news(self) -> bool:
        self._site.serve(None)
        return self._site.take_news()

    def silent_sessions(self) -> list[int]:
        return [
            one.connection.session for one in self._site.clients if one.is_silent and one.connection
        ]

    def _absent_client(self, expected: list[tuple[str, int, str]]) -> str | None:
        if unaware := [one.name for one in self._site.clients if one.is_dismissed]:
            return f"{', '.join(unaware)} did not notice that the daemon has closed the socket"
        if boottime() < self._return_by:
            expected = expected + [
                (host, one.connection.session, one.name)
                for host, former in self._former.items()
                for one in former
                if one.connection and self._is_other_live_process(one.credentials.pid)
            ]
        for host, session, name in expected:
            if daemon := self._site.daemons.get(host):
                connections = daemon.host.server.connections.values()
                if all(one.session != session for one in connections):
                    return f"{name} did not reconnect to {host}"
        return None

    def _is_other_live_process(self, pid: int) -> bool:
        try:
            return pid != self._parent and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def _restoring_client(self) -> str | None:
        for daemon in self._site.daemons.values():
            for connection in daemon.host.from_clients.restoring:
                if connection.welcomed and not connection.inbox:
                    return f"{connection.name} did not restore its objects on {daemon.name}"
        return None


class _Testbed:
    """Runs one site at a time, each in a folder of its own."""

    def __init__(self, folder: Path, parent: int) -> None:
        self._folder, self._parent = folder, parent
        self._numbers = itertools.count(1)
        self._site: Site | None = None
        self._requests: Requests | None = None

    def run(self, control: socket.socket) -> None:
        """Until the test's process ends. A child that it has forked may keep the socket open."""
        unread, idle = b"", select.poll()
        idle.register(control, select.POLLIN)
        while os.getppid() == self._parent:
            if self._site.serve(control.fileno()) if self._site else idle.poll(_PARENT_CHECK_MS):
                if not (data := control.recv(65536)):
                    return
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    number, name, arguments = json.loads(line)
                    try:
                        reply = [number, self._handle(name, arguments), None]
                    except BadRequest as error:
                        reply = [number, None, str(error)]
                    control.sendall(json.dumps(reply).encode() + b"\n")

    def _handle(self, name: str, arguments: list[Any]) -> object:
        if name == "folder":
            return str(self._folder)
        if name not in ("open", "close"):
            return getattr(self._requests, name)(*arguments)
        if self._site:
            self._site.close()
            shutil.rmtree(self._site.folder, ignore_errors=True)
        self._site = self._requests = None
        if name == "close":
            return None
        self._site = Site(self._folder / str(next(self._numbers)), *arguments)
        self._requests = Requests(self._site, self._parent)
        return {host: str(path) for host, path in self._site.sockets.items()}


def main(parent: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    raise_file_limit()
    with tempfile.TemporaryDirectory(prefix="odsbus-", ignore_cleanup_errors=True) as folder:
        _Testbed(Path(folder), parent).run(socket.socket(fileno=0))
