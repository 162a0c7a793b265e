"""The event loop: one thread that owns the host's core and does its socket I/O.

It is a plain epoll loop, since waking through trio's scheduler would add half to the latency.
"""

import contextlib
import itertools
import os
import select
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.libc.math import INFINITY
from cython.cimports.odsbus._clock import boottime
from cython.cimports.odsbus._libc import (
    CLOCK_BOOTTIME,
    EPOLLOUT,
    TFD_CLOEXEC,
    epoll_event,
    epoll_wait,
    timerfd_create,
    timerfd_settime,
)
from cython.cimports.odsbus._sockets import read_some, write_some
from cython.cimports.odsbus.daemons.host.clients.connection import Connection
from cython.cimports.odsbus.daemons.host.core import Host
from cython.cimports.odsbus.transports.security.sealing import Sealer
from cython.cimports.posix.time import itimerspec

from odsbus.daemons.host.io.open_files import OpenFiles
from odsbus.daemons.host.io.socket_file import credentials_of
from odsbus.transports.carrier import Carrier
from odsbus.transports.certified.ledger import Task

_UNREAD_REPLIES_BYTES = 64 * 1024 * 1024
_CLOSE_TIMEOUT_S = 0.5
_ACCEPT_PAUSE_S = 0.2


@cython.final
@cython.cclass
class _Client:
    """A client's socket, and the bytes that wait to be written to it."""

    connection: Connection
    socket: Any
    descriptor: cython.int
    unsent: Any
    sent: cython.Py_ssize_t  # Of the first of those.
    waits: cython.bint
    closing_since: cython.double

    def __init__(self, connection: Connection, accepted: Any) -> None:
        self.connection = connection
        self.socket = accepted
        self.descriptor = accepted.fileno()
        self.unsent = deque()


@cython.final
@cython.cclass
class EventLoop:
    """Feeds the core its input, and writes its output. Other threads reach the core through `call`.

    `report` runs after each step that has something to log or save, or that makes the host ready.
    """

    host = cython.declare(Host, visibility="readonly")
    carrier = cython.declare(object, visibility="readonly")
    sealer = cython.declare(Sealer, visibility="readonly")
    open_files = cython.declare(object, visibility="readonly")
    _send: Callable[[list[bytes]], None]  # The carrier's methods.
    _receive: Callable[[], list[bytes]]
    _listener: Any
    _report: Callable[[], None]
    _to_ledger: Callable[[list[Task]], None]
    _numbers: Any
    _by_descriptor: dict[int, _Client]
    _by_number: dict[int, _Client]
    _closing: dict[_Client, None]
    _calls: Any
    _log: Any
    _peers: Any
    _port: cython.int
    _poller: Any
    _poller_fd: cython.int
    _carrier_fd: cython.int
    _wake_fd: cython.int
    _timer_fd: cython.int
    _timer_at: cython.double
    _ready = cython.declare(epoll_event[128])
    _most_unsent_bytes: cython.longlong
    _accept_again_at: cython.double
    _is_stopping: cython.bint

    def __init__(
        self,
        host: Host,
        sealer: Sealer,
        listener: socket.socket,
        report: Callable[[], None],
        to_ledger: Callable[[list[Task]], None],
    ) -> None:
        self.host = host
        self.sealer = sealer
        self.open_files = OpenFiles(host)
        self._listener = listener
        self._report = report
        self._to_ledger = to_ledger
        self._numbers = itertools.count(1)
        self._by_descriptor, self._by_number, self._closing = {}, {}, {}
        self._calls = deque()
        self._log, self._peers = host.advisories.log, host.engine.members.peers
        self._carrier_fd = -1
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._timer_fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC)
        self._poller = select.epoll()
        self._poller_fd = self._poller.fileno()
        self._poller.register(self._wake_fd, select.EPOLLIN)
        self._poller.register(self._timer_fd, select.EPOLLIN | select.EPOLLET)
        self._poller.register(listener, select.EPOLLIN)
        self._most_unsent_bytes = host.settings.client_backlog_bytes + _UNREAD_REPLIES_BYTES
        self._accept_again_at = INFINITY

    def call(self, action: Callable[[], None]) -> None:
        self._calls.append(action)
        os.eventfd_write(self._wake_fd, 1)

    def use_carrier(self, carrier: Carrier | None) -> None:
        if self.carrier:
            self._poller.unregister(self._carrier_fd)
            self.carrier.close()
        self.carrier, self._carrier_fd = carrier, -1
        if carrier:
            self._carrier_fd, self._port = carrier.fileno(), carrier.path.port
            self._send, self._receive = carrier.send, carrier.receive
            self._poller.register(self._carrier_fd, select.EPOLLIN)
            self.host.engine.path = self.sealer.inner_path(carrier.path)

    def use_listener(self, listener: socket.socket) -> None:
        """Accept clients on a new socket, and close the old one. Connected clients stay."""
        if not self._is_stopping:
            while self._accept(boottime()):  # Those that connected before the file was removed.
                pass
            self._poller.unregister(self._listener)
            self._poller.register(listener, select.EPOLLIN)
        self._listener.close()
        self._listener = listener

    def stop(self) -> None:
        self._is_stopping = True
        with contextlib.suppress(FileNotFoundError):
            self._poller.unregister(self._listener)
        self._accept_again_at = INFINITY
        self.host.stop(boottime())

    def run(self) -> None:
        host: Host = self.host
        was_ready: cython.bint = False
        try:
            while not host.stopped or self._closing:
                self._read()
                now: float = boottime()
                self._put_out(host.forward(now))
                self._put_out(host.attend(now))
                if host.ledger_queue.tasks:
                    tasks, host.ledger_queue.tasks = host.ledger_queue.tasks, []
                    self._to_ledger(tasks)
                if self._closing or self._accept_again_at < INFINITY:
                    self._tidy(boottime())
                if host.disk.writes or self._log or host.ready > was_ready:
                    was_ready = host.ready
                    self._report()
        finally:
            for client in list(self._by_number.values()):
                self._close(client)
            self.use_carrier(None)
            self._poller.close()
            os.close(self._timer_fd)

    @cython.cfunc
    def _put_out(self, datagrams: list[bytes]) -> None:
        if datagrams and self.carrier is not None:
            self._send(self.sealer.seal(datagrams))
        if self.host.server.unwritten:
            self._write_output()

    @cython.cfunc
    def _wait(self, deadline: float) -> cython.int:
        """Returns how many of `_ready` it has filled.

        epoll's own time-out counts in milliseconds, too coarse for a repair. And it would have to
        be cancelled as each message arrives, while this timer is touched only when it must change.
        """
        wait_s: float = min(deadline - boottime(), 1.0)
        if wait_s > 0 and deadline != self._timer_at:
            timer = cython.declare(itimerspec)
            nanoseconds = cython.cast(cython.long, wait_s * 999_999_998) + 1  # 0 would stop it.
            timer.it_value.tv_sec = timer.it_interval.tv_sec = timer.it_interval.tv_nsec = 0
            timer.it_value.tv_nsec = nanoseconds
            timerfd_settime(self._timer_fd, 0, cython.address(timer), cython.NULL)
            self._timer_at = deadline
        timeout_ms: cython.int = -1 if wait_s > 0 else 0
        room: cython.int = cython.sizeof(self._ready) // cython.sizeof(epoll_event)
        with cython.nogil:
            count: cython.int = epoll_wait(self._poller_fd, self._ready, room, timeout_ms)
        return max(0, count)

    @cython.cfunc
    def _read(self) -> None:
        count: cython.int = self._wait(self.host.deadline)
        now: float = boottime()
        self.host.set_time(now)
        index: cython.int
        for index in range(count):
            descriptor: cython.int = self._ready[index].data.fd
            if descriptor == self._carrier_fd:
                for datagram in self.sealer.open(self._receive(), self._port):
                    self.host.engine.handle_datagram(datagram, now)
                self.sealer.follow(self._peers)
            elif (client := self._by_descriptor.get(descriptor)) is not None:
                self._serve(client, self._ready[index].events, now)
            elif descriptor == self._timer_fd:
                self._timer_at = 0.0
            elif descriptor == self._wake_fd:
                os.eventfd_read(self._wake_fd)
                while self._calls:
                    self._calls.popleft()()
            elif descriptor == self._listener.fileno():
                self._accept(now)

    def _accept(self, now: float) -> bool:
        """Returns whether a client was accepted."""
        try:
            accepted = self.open_files.accept(self._listener)
        except (BlockingIOError, ConnectionAbortedError):
            return False
        except OSError as error:  # The listener would wake us without end.
            text = f"cannot accept a client: {error.strerror}"
            self.host.advisories.tell("client.refused", text, client="a client")
            self._poller.modify(self._listener, 0)
            self._accept_again_at = now + _ACCEPT_PAUSE_S
            return False
        accepted.setblocking(False)
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 512 * 1024)
        number, who = next(self._numbers), credentials_of(accepted)
        client: _Client = _Client(self.host.server.handle_opened(number, now, who), accepted)
        self._by_descriptor[client.descriptor] = self._by_number[number] = client
        self._poller.register(accepted, select.EPOLLIN)
        return True

    @cython.cfunc
    def _serve(self, client: _Client, events: cython.uint, now: float) -> None:
        if events & EPOLLOUT:
            self._write(client)
        if events == EPOLLOUT:
            return
        data = read_some(client.descriptor)
        if data:
            self.host.server.handle_bytes(client.connection.number, data, now)
        elif data is not None:
            self._close(client)

    @cython.cfunc
    def _write_output(self) -> None:
        for number, frames, closed in self.host.poll_output():
            client: _Client | None = self._by_number.get(number)
            if client is None:
                continue
            if data := b"".join(frames):
                client.unsent.append(data)
                client.connection.unsent_bytes += len(data)
            if not client.waits:
                self._write(client)
            if client.connection.unsent_bytes > self._most_unsent_bytes:
                self._close(client)
            elif closed and client not in self._closing:
                client.closing_since = boottime()
                self._closing[client] = None

    @cython.cfunc
    def _write(self, client: _Client) -> None:
        while client.connection.unsent_bytes:
            data: bytes = client.unsent[0]
            end: cython.Py_ssize_t = write_some(client.descriptor, data, client.sent)
            if end < 0:  # The client has gone, but its last input may still wait to be read.
                end = len(data)
            client.connection.unsent_bytes -= end - client.sent
            client.sent = end
            if end < len(data):
                break
            client.unsent.popleft()
            client.sent = 0
        if client.waits != (client.connection.unsent_bytes > 0):
            client.waits = not client.waits
            self._poller.modify(client.socket, select.EPOLLIN | (EPOLLOUT if client.waits else 0))

    def _tidy(self, now: float) -> None:
        client: _Client
        for client in list(self._closing):
            if not client.connection.unsent_bytes or now - client.closing_since > _CLOSE_TIMEOUT_S:
                self._close(client)
        if now >= self._accept_again_at:
            self._accept_again_at = INFINITY
            self._poller.modify(self._listener, select.EPOLLIN)

    def _close(self, client: _Client) -> None:
        del self._by_descriptor[client.descriptor], self._by_number[client.connection.number]
        self._closing.pop(client, None)
        client.socket.close()
        self.host.server.handle_closed(client.connection.number)
        self.host.deadline = 0.0
