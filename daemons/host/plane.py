"""The data plane: one thread that owns the host's core and does its socket I/O.

It is a plain epoll loop, since waking through trio's scheduler would add half to the latency.
"""

import contextlib
import itertools
import math
import os
import select
import socket
from collections import deque
from collections.abc import Callable
from time import monotonic

from odsbus.daemons.host.core import Host
from odsbus.daemons.host.listener import credentials_of
from odsbus.transports.carrier import Carrier
from odsbus.transports.certified.ledger import Task
from odsbus.transports.sealing import Sealer

_READ_BYTES = 120 * 1024  # Below the size from which malloc maps fresh pages for every read.
_PIECES_PER_WRITE = 256
_UNREAD_REPLIES_BYTES = 64 * 1024 * 1024
_LAST_WORDS_S = 0.5
_ACCEPT_PAUSE_S = 0.2


class _Client:
    __slots__ = ("closing_since", "number", "socket", "unsent", "unsent_bytes", "waits")

    def __init__(self, number: int, connection: socket.socket) -> None:
        self.number = number
        self.socket = connection
        self.unsent: deque[bytes | memoryview] = deque()
        self.unsent_bytes = 0
        self.waits = False
        self.closing_since: float | None = None


class DataPlane:
    """Other threads reach the core through `call`. `report` runs after each step that has news."""

    def __init__(
        self,
        host: Host,
        sealer: Sealer,
        listener: socket.socket,
        report: Callable[[], None],
        to_ledger: Callable[[list[Task]], None],
    ) -> None:
        self.host = host
        self.carrier: Carrier | None = None
        self.sealer = sealer
        self._listener = listener
        self._report = report
        self._to_ledger = to_ledger
        self._numbers = itertools.count(1)
        self._by_descriptor: dict[int, _Client] = {}
        self._by_number: dict[int, _Client] = {}
        self._closing: dict[_Client, None] = {}
        self._calls: deque[Callable[[], None]] = deque()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._poller = select.epoll()
        self._poller.register(self._wake, select.EPOLLIN)
        self._poller.register(listener, select.EPOLLIN)
        self._accept_again_at = math.inf
        host.clients.count_unsent = lambda number: self._by_number[number].unsent_bytes

    def call(self, action: Callable[[], None]) -> None:
        self._calls.append(action)
        os.eventfd_write(self._wake, 1)

    def use_carrier(self, carrier: Carrier | None) -> None:
        if self.carrier:
            self._poller.unregister(self.carrier.fileno())
            self.carrier.close()
        self.carrier = carrier
        if carrier:
            self._poller.register(carrier.fileno(), select.EPOLLIN)
            self.host.engine.path = self.sealer.inner_path(carrier.path)

    def stop(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._poller.unregister(self._listener)
        self._accept_again_at = math.inf
        self.host.stop(monotonic())

    def run(self) -> None:
        host, was_ready = self.host, False
        try:
            while not host.stopped or self._closing:
                self._read(max(0.0, min(host.deadline - monotonic(), 1.0)))
                datagrams = host.step(monotonic())
                if datagrams and self.carrier:
                    self.carrier.send(self.sealer.seal(datagrams))
                if host.clients.unwritten:
                    self._write_output()
                if host.desk.tasks:
                    tasks, host.desk.tasks = host.desk.tasks, []
                    self._to_ledger(tasks)
                if self._closing or self._accept_again_at < math.inf:
                    self._tidy(monotonic())
                if host.disk.writes or host.advisories.log or host.ready > was_ready:
                    was_ready = host.ready
                    self._report()
        finally:
            for client in list(self._by_number.values()):
                self._close(client)
            self.use_carrier(None)
            self._poller.close()

    def _read(self, timeout_s: float) -> None:
        host = self.host
        ready = self._poller.poll(timeout_s)
        now = monotonic()
        host.set_time(now)
        for descriptor, events in ready:
            if client := self._by_descriptor.get(descriptor):
                self._serve(client, events, now)
            elif self.carrier and descriptor == self.carrier.fileno():
                handle = host.engine.handle_datagram
                for datagram in self.sealer.open(self.carrier.receive(), self.carrier.path.port):
                    handle(datagram, now)
                self.sealer.follow(host.engine.members.peers)
            elif descriptor == self._wake:
                os.eventfd_read(self._wake)
                while self._calls:
                    self._calls.popleft()()
            elif descriptor == self._listener.fileno():
                self._accept(now)

    def _accept(self, now: float) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:  # Out of descriptors. The listener would wake us without end.
            text = f"cannot accept a client: {error.strerror}. Raise the limit on open files"
            self.host.advisories.tell("client.refused", text, client="a client")
            self._poller.modify(self._listener, 0)
            self._accept_again_at = now + _ACCEPT_PAUSE_S
            return
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 512 * 1024)
        client = _Client(next(self._numbers), connection)
        self._by_descriptor[connection.fileno()] = self._by_number[client.number] = client
        self._poller.register(connection, select.EPOLLIN)
        self.host.clients.handle_opened(client.number, now, credentials_of(connection))

    def _serve(self, client: _Client, events: int, now: float) -> None:
        if events & select.EPOLLOUT:
            self._write(client)
        if not events & ~select.EPOLLOUT:
            return
        try:
            data = client.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self.host.clients.handle_bytes(client.number, data, now)
        else:
            self._close(client)

    def _write_output(self) -> None:
        limit = self.host.settings.client_backlog_bytes + _UNREAD_REPLIES_BYTES
        for number, frames, closed in self.host.poll_output():
            client = self._by_number.get(number)
            if client is None:
                continue
            client.unsent.extend(frames)
            client.unsent_bytes += sum(map(len, frames))
            if not client.waits:
                self._write(client)
            if client.unsent_bytes > limit:
                self._close(client)
            elif closed and client.closing_since is None:
                client.closing_since = monotonic()
                self._closing[client] = None

    def _write(self, client: _Client) -> None:
        unsent = client.unsent
        while unsent:
            try:
                pieces = itertools.islice(unsent, _PIECES_PER_WRITE)
                sent = client.socket.sendmsg(pieces, (), socket.MSG_NOSIGNAL)
            except BlockingIOError:
                break
            except OSError:  # It has gone, but what it sent last may still wait to be read.
                sent = client.unsent_bytes
            client.unsent_bytes -= sent
            if not client.unsent_bytes:
                unsent.clear()
                break
            while sent >= len(unsent[0]):
                sent -= len(unsent.popleft())
            unsent[0] = memoryview(unsent[0])[sent:]
        if client.waits != bool(unsent):
            client.waits = bool(unsent)
            self._poller.modify(client.socket, select.EPOLLIN | (select.EPOLLOUT if unsent else 0))

    def _tidy(self, now: float) -> None:
        for client in list(self._closing):
            if not client.unsent or now - (client.closing_since or now) > _LAST_WORDS_S:
                self._close(client)
        if now >= self._accept_again_at:
            self._accept_again_at = math.inf
            self._poller.modify(self._listener, select.EPOLLIN)

    def _close(self, client: _Client) -> None:
        del self._by_descriptor[client.socket.fileno()], self._by_number[client.number]
        self._closing.pop(client, None)
        client.socket.close()
        self.host.clients.handle_closed(client.number)
        self.host.deadline = 0.0
