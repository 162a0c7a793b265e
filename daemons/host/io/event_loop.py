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
from cython.cimports.odsbus.transports.network_stack import NetworkStack
from cython.cimports.posix.time import itimerspec

from odsbus.daemons.host.io.open_files import OpenFiles
from odsbus.daemons.host.io.socket_file import credentials_of
from odsbus.transports.carrier import Carrier, common_path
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
class _Lan:
    """A carrier, with its methods kept at hand."""

    number: cython.int
    carrier: Carrier
    descriptor: cython.int
    send: Callable[[list[bytes]], None]
    receive: Callable[[], list[bytes]]

    def __init__(self, number: int, carrier: Carrier) -> None:
        self.number = number
        self.carrier = carrier
        self.descriptor = carrier.fileno()
        self.send, self.receive = carrier.send, carrier.receive


@cython.final
@cython.cclass
class EventLoop:
    """Feeds the core its input, and writes its output. Other threads reach the core through `call`.

    `report` runs after each step that has something to log or save, or that makes the host ready.
    """

    host = cython.declare(Host, visibility="readonly")
    stack = cython.declare(NetworkStack, visibility="readonly")
    _lans: list[_Lan]  # Those that have a carrier.
    open_files = cython.declare(object, visibility="readonly")
    _listener: Any
    _report: Callable[[], None]
    _to_ledger: Callable[[list[Task]], None]
    _numbers: Any
    _by_descriptor: dict[int, _Client]
    _by_number: dict[int, _Client]
    _closing: dict[_Client, None]
    _calls: Any
    _log: Any
    _poller: Any
    _poller_fd: cython.int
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
        stack: NetworkStack,
        listener: socket.socket,
        report: Callable[[], None],
        to_ledger: Callable[[list[Task]], None],
    ) -> None:
        self.host = host
        self.stack = stack
        self.open_files = OpenFiles(host)
        self._listener = listener
        self._report = report
        self._to_ledger = to_ledger
        self._numbers = itertools.count(1)
        self._by_descriptor, self._by_number, self._closing = {}, {}, {}
        self._calls = deque()
        self._log = host.advisories.log
        self._lans = []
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

    def use_carrier(self, carrier: Carrier | None, number: int = 0) -> None:
        """Replace the carrier of that LAN, and close the old one."""
        lan: _Lan
        for lan in list(self._lans):
            if lan.number == number:
                self._lans.remove(lan)
                self._poller.unregister(lan.descriptor)
                lan.carrier.close()
        if carrier:
            self._lans.insert(number, _Lan(number, carrier))
            self._poller.register(carrier.fileno(), select.EPOLLIN)
        if paths := [lan.carrier.path for lan in self._lans]:
            self.stack.use_path(common_path(paths))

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
                if now >= self.stack.due_at:
                    self._send_auxiliary(now)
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
            self.use_carrier(None, 0)
            self.use_carrier(None, 1)
            self._poller.close()
            os.close(self._timer_fd)

    @cython.cfunc
    def _put_out(self, datagrams: list[bytes]) -> None:
        lan: _Lan
        if datagrams and self._lans:
            sealed = self.stack.sealer.seal(datagrams)
            for lan in self._lans:
                lan.send(sealed)
        if self.host.server.unwritten:
            self._write_output()

    def _send_auxiliary(self, now: float) -> None:
        lan: _Lan
        by_lan = self.stack.poll_auxiliary(now)
        for lan in self._lans:
            lan.send(by_lan[lan.number])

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
        count: cython.int = self._wait(min(self.host.deadline, self.stack.due_at))
        now: float = boottime()
        self.host.set_time(now)
        index: cython.int
        lan: _Lan | None
        for index in range(count):
            descriptor: cython.int = self._ready[index].data.fd
            if (lan := self._lan_of(descriptor)) is not None:
                self.stack.handle_datagrams(lan.receive(), lan.number, now)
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

    @cython.cfunc
    def _lan_of(self, descriptor: cython.int) -> _Lan | None:
        lan: _Lan
        for lan in self._lans:
            if lan.descriptor == descriptor:
                return lan
        return None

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
