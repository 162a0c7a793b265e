"""One run of a host's daemon: its core, its state folder and its listening socket."""

import contextlib
import itertools
import math
import random
import socket
from pathlib import Path

from odsbus._socket_path import short_path
from odsbus.daemons.host.core import Host
from odsbus.daemons.host.io.ledger_thread import LedgerThread
from odsbus.daemons.host.io.state_file import StateFile
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.testbed.client_socket import ClientSocket
from odsbus.transports.pgm.control_packets import NetworkPath

SETTINGS = Settings()
_PATH = NetworkPath(bytes([127, 0, 0, 1]), bytes([239, 0, 0, 1]), 1, 8972, 64)
_RENEWAL_S = SETTINGS.lease_s / 15  # As often as an owner pings.


class Daemon:
    """Does the I/O of one core, but for the network. It writes to the disk within each step.

    It welcomes no client before `admit`, so that on a busy machine too, all of the last run's
    clients are back in time.
    """

    def __init__(self, name: str, folder: Path, socket_path: Path, now: float) -> None:
        self.name = name
        self.clients: dict[int, ClientSocket] = {}
        self._store = StateFile(folder, SETTINGS.remember_s)
        self._ledger = LedgerThread(folder, SETTINGS)
        saved, summary = self._store.saved_state, self._ledger.summary
        self.host = host = Host(name, saved, summary, _PATH, SETTINGS, random.Random(), now)
        host.roster.expect((), needs_peer=False)
        host.network.update(interface=None, address=None, group=None, local_only=True, keys=[])
        self._discovered_at, host.ready_at = host.ready_at, math.inf
        self._renew_at = now
        self._numbers = itertools.count(1)
        self._socket_path = socket_path
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with short_path(str(socket_path)) as address:
            self.listener.bind(address)
        self.listener.listen(SETTINGS.max_clients)

    @property
    def deadline(self) -> float:
        return min(self.host.deadline, self._renew_at)

    def wake(self, now: float) -> None:
        """Call before giving the core input."""
        self.host.set_time(now)
        self.host.deadline = 0.0

    def admit(self) -> None:
        self.host.ready_at = self._discovered_at

    def accept(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionAbortedError):
            while True:
                accepted, number = self.listener.accept()[0], next(self._numbers)
                self.clients[number] = ClientSocket(accepted, number, self.host)

    def step(self, now: float, clock_offset: float) -> list[bytes]:
        """Returns the datagrams to send. `clock_offset` is how far `now` is ahead of real time."""
        host = self.host
        host.set_time(now)
        if now >= self._renew_at:
            self._renew_at = now + _RENEWAL_S
            for client in self.clients.values():
                client.renew_lease(now)
        for connection in host.server.connections.values():
            connection.clock_offset = clock_offset
        datagrams = host.step(now)
        host.advisories.log.clear()
        self._write_to_disk()
        self.queue_output()
        return datagrams

    def queue_output(self) -> None:
        for number, output, is_closed in self.host.poll_output():
            if client := self.clients.get(number):
                for frame in output:
                    client.queue(frame)
                if is_closed:
                    client.dismiss()

    def _write_to_disk(self) -> None:
        host = self.host
        if writes := host.disk.writes:
            host.disk.writes, host.deadline = [], 0.0
            self._store.apply(writes)
            host.disk.handle_written(len(writes))
        if (tasks := host.ledger_queue.tasks) and self._ledger.ledger:
            host.ledger_queue.tasks, host.deadline = [], 0.0
            host.ledger_queue.handle_results(self._ledger.ledger.run(tasks))

    def close(self) -> None:
        """Its clients' sockets stay open, until each client has noticed."""
        self._socket_path.unlink(missing_ok=True)
        self.listener.close()
        self._ledger.close()
        self._store.close()
        for client in self.clients.values():
            client.dismiss()
