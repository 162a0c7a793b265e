"""The hosts of a test, the network between them, and their clock."""

import math
import select
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from odsbus._clock import boottime
from odsbus._protocol.kinds import BATCH_PREFIX
from odsbus.daemons.host.testbed.client_socket import ClientSocket
from odsbus.daemons.host.testbed.daemon import SETTINGS, Daemon
from odsbus.transports.pgm import packets

_LEAST_STEP_S = 1e-5
_MARK_POLL_S = 0.002
_PACKET_TYPE = 4  # Its offset in a PGM header.


class Site:
    """Steps the daemons at their deadlines, and carries their datagrams without delay."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self.now = self.last_data_at = boottime()
        self.folder = folder
        self.sockets = {name: folder / f"{index}.sock" for index, name in enumerate(names, 1)}
        self.daemons: dict[str, Daemon] = {}  # Those that run.
        self.cuts: set[frozenset[str]] = set()  # Each is one side of a partition.
        self.lossy: set[str] = set()  # They lose the packets that carry other hosts' clients' data.
        self._offset = 0.0  # How far the clock has been advanced.
        self._orphans: list[ClientSocket] = []  # Of daemons that have ended.
        self._has_news = False
        # Members that are no longer active and may not know it, and how long to wait for each.
        self._deposed: dict[ClientSocket, float] = {}
        for name in names:
            self.start(name)

    @property
    def clients(self) -> list[ClientSocket]:
        served = [one for daemon in self.daemons.values() for one in daemon.clients.values()]
        return [one for one in served + self._orphans if not one.is_closed]

    def peers_of(self, name: str) -> list[Daemon]:
        """The other running daemons on its side of every partition."""
        return [
            daemon
            for other, daemon in self.daemons.items()
            if other != name and all((name in cut) == (other in cut) for cut in self.cuts)
        ]

    def take_news(self) -> bool:
        """Whether any client has sent or been sent something, since the last call."""
        has_news, self._has_news = self._has_news, False
        for client in self.clients:
            client.quiet_rounds = 0 if client.has_news else client.quiet_rounds + 1
            has_news, client.has_news = has_news or client.has_news, False
        return has_news

    # Daemons and packets.

    def start(self, name: str) -> None:
        path = self.sockets[name]
        self.daemons[name] = Daemon(name, path.with_suffix(""), path, self.now)

    def stop(self, name: str, is_crash: bool) -> None:
        daemon = self.daemons[name]
        if is_crash:
            self.renew_leases()
        else:
            daemon.wake(self.now)
            daemon.host.stop(self.now)
            self.advance(lambda: daemon.host.stopped)
        self._depose([one for one in daemon.clients.values() if one.is_active_member])
        self.daemons.pop(name).close()
        self._orphans += daemon.clients.values()

    def renew_leases(self) -> None:
        """As if every host sent a heartbeat now. Call it before a cut: the leases then run out at
        one moment, and the events do not depend on when each host last sent one."""
        for name, daemon in self.daemons.items():
            for other in self.peers_of(name):
                sender = other.host.engine
                if peer := daemon.host.engine.members.peers.get(sender.identity.incarnation):
                    end, uptime_s = peer.window.next, self.now - sender.started_at
                    peer.lease.handle_heartbeat(end, uptime_s, self.now, self.now)
                    peer.lease.handle_progress(end)

    def send_empty_batch(self, sender: Daemon, losers: set[str]) -> None:
        sender.wake(self.now)
        sender.host.engine.send(BATCH_PREFIX)
        self._send(sender, sender.step(self.now, self._offset), losers)

    def _step(self, daemon: Daemon) -> None:
        host = daemon.host
        taken, had_backlog = host.from_clients.messages, host.engine.sender.backed_up
        active = [one for one in daemon.clients.values() if one.is_active_member]
        datagrams = daemon.step(self.now, self._offset)
        self._depose([one for one in active if not one.is_active_member])
        has_clients_data = had_backlog or host.from_clients.messages != taken
        self._send(daemon, datagrams, self.lossy if has_clients_data else set())

    def _send(self, sender: Daemon, datagrams: list[bytes], losers: set[str]) -> None:
        control = [one for one in datagrams if one[_PACKET_TYPE] != packets.ODATA]
        if has_data := len(control) < len(datagrams):
            self.last_data_at = self.now
        for peer in self.peers_of(sender.name) if datagrams else ():
            peer.wake(self.now)
            for datagram in control if peer.name in losers else datagrams:
                peer.host.engine.handle_datagram(datagram, self.now)
            if has_data and peer.name in losers:  # Empty the repair window, and announce that.
                sender.wake(self.now)
                sender.host.engine.sender.window.expire(0, math.inf)
                sender.host.engine.request_acks(self.now)

    # Time.

    def advance(self, is_done: Callable[[], bool]) -> None:
        """Move the clock from deadline to deadline. Clients do nothing meanwhile, so the time does
        not count towards their objects' `expect_every`."""
        tables = [daemon.host.subsystems.owners.table for daemon in self.daemons.values()]
        timed = [entry for table in tables for entry in table.values() if entry.interval_s]
        while not is_done():
            next_at = max(self._deadline(), self.now + _LEAST_STEP_S)
            jump_s = max(0.0, next_at - boottime() - self._offset)
            self._offset += jump_s
            for entry in timed:
                entry.written_at += jump_s
            self._run_until(next_at)

    def _deadline(self) -> float:
        return min([one.deadline for one in self.daemons.values()], default=self.now + 1)

    def _run_until(self, end: float) -> None:
        """No deadline is left out, so the daemons do not notice if this process was held up."""
        while True:
            self.now = min(max(self._deadline(), self.now + _LEAST_STEP_S), max(end, self.now))
            for daemon in self.daemons.values():
                if daemon.deadline <= self.now:
                    self._step(daemon)
            if self.now >= end:
                return

    # The clients' sockets.

    def serve(self, wake_on: int | None) -> bool:
        """One turn of I/O. With a descriptor, it waits until there is something to do, and returns
        whether that descriptor is readable."""
        self._write()
        poller, handlers = select.poll(), dict[int, Callable[[int], None]]()
        for descriptor, events, handler in self._sources():
            poller.register(descriptor, events)
            handlers[descriptor] = handler
        wait_s = 0.0
        if wake_on is not None:
            poller.register(wake_on, select.POLLIN)
            wait_s = max(0.0, self._deadline() - self._offset - boottime())
            if any(one.is_behind_mark() for one in self.clients):
                wait_s = min(wait_s, _MARK_POLL_S)
        ready = dict(poller.poll(wait_s * 1000))
        self._run_until(boottime() + self._offset)
        for descriptor in handlers.keys() & ready.keys():
            handlers[descriptor](ready[descriptor])
        self._forget_closed()
        return wake_on in ready

    def _sources(self) -> Iterator[tuple[int, int, Callable[[int], None]]]:
        owners = {
            one: daemon for daemon in self.daemons.values() for one in daemon.clients.values()
        }
        for daemon in self.daemons.values():
            yield daemon.listener.fileno(), select.POLLIN, partial(_accept, daemon)
        for client in self.clients:
            events = client.wanted_events(self._may_write(client))
            yield client.socket.fileno(), events, partial(self._read, owners.get(client), client)

    def _read(self, daemon: Daemon | None, client: ClientSocket, events: int) -> None:
        if events != select.POLLOUT:
            if daemon:
                daemon.wake(self.now)
            if client.is_silent:  # It has hung up, and so ends without having been heard again.
                client.close()
            else:
                client.read(self.now)

    def _depose(self, members: list[ClientSocket]) -> None:
        for client in members:
            client.mark()
            self._deposed[client] = boottime() + SETTINGS.lease_s

    def _may_write(self, client: ClientSocket) -> bool:
        """A jump of the clock takes away the time between one member's end and its successor's
        start. So nobody hears more until the first has read that it is no longer active."""
        return not self._deposed or client in self._deposed

    def _write(self) -> None:
        for client, until in list(self._deposed.items()):
            is_unaware = client.is_behind_mark() or client.is_dismissed
            if client.is_closed or not is_unaware or boottime() > until:
                del self._deposed[client]
        for client in self.clients:
            client.is_behind_mark()
            if self._may_write(client):
                client.write()

    def _forget_closed(self) -> None:
        self._orphans = [one for one in self._orphans if not one.is_closed]
        for daemon in self.daemons.values():
            for client in [one for one in daemon.clients.values() if one.is_closed]:
                del daemon.clients[client.number]
                self._has_news = True

    def close(self) -> None:
        for daemon in self.daemons.values():
            daemon.close()
        for client in self.clients:
            client.close()


def _accept(daemon: Daemon, _events: int) -> None:
    daemon.accept()
