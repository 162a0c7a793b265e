"""Drives the client core from tasks, under trio or asyncio."""

import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from odsbus._client.core.frame_dispatch import WELCOME_S
from odsbus._client.core.pending_result import Steps
from odsbus._client.core.waiting_steps import CLOSE_S, prepare_to_close
from odsbus._client.driver_base import BUSY_S, RETRY_S, Driver
from odsbus._client.transaction_guard import refuse_inside
from odsbus._clock import boottime
from odsbus._errors import Closed

_T = TypeVar("_T")
# A checkpoint costs as much as a hundred messages, so a busy caller gets one this often.
_TURN_S = 0.001
_WRITE_RETRY_S = 0.001


class AsyncDriver(Driver):
    """Runs one task that reads the socket, and one for pings and delayed writes.

    All tasks share one thread, so they use the core directly, without a lock.
    """

    is_async = True

    async def start(self, tasks: TaskGroup, timeout: float | None) -> None:
        """Connect, and start the two tasks. Call `close` afterwards, even if this raises."""
        self.tasks = tasks
        self._connection = self.core.connection
        # Both tasks run until close(), even once the caller is cancelled. Otherwise the caller's
        # shielded clean-up would wait for ever for an answer that no task reads.
        self._reading = anyio.CancelScope(shield=True)
        self._maintaining = anyio.CancelScope(shield=True)
        self._changed: anyio.Event | None = None
        self._maintenance_wanted = anyio.Event()
        self._closing = anyio.Lock(fast_acquire=True)
        self._lingering = False
        self._published_at = self._turn_ends_at = 0.0
        deadline = boottime() + (math.inf if timeout is None else timeout)
        while not self.dial():
            if boottime() >= deadline:
                raise self.no_daemon()
            await anyio.sleep(RETRY_S)
        self.tasks.start_soon(_run_in, self._reading, self._read)
        self.tasks.start_soon(_run_in, self._maintaining, self._maintain)

        def settled() -> bool | None:
            is_final = self.outbox.denied or boottime() >= deadline
            return self.core.connected or bool(is_final and not self.daemon_socket.socket) or None

        await self.wait(settled, max(deadline - boottime(), WELCOME_S))
        if not self.core.connected:
            raise self.no_daemon()

    async def checkpoint_if_due(self) -> None:
        if boottime() >= self._turn_ends_at:
            await anyio.lowlevel.checkpoint()
            self._turn_ends_at = boottime() + _TURN_S

    async def before_publishing(self) -> None:
        """Wait out any back-pressure. A call that is cancelled here has sent nothing."""
        if self.transactions:
            refuse_inside(self.transactions)
        await self.checkpoint_if_due()
        if self.outbox.full:
            await self.wait(self._connection.can_queue)
        self.core.check_open()

    async def change(self, write: Callable[..., _T], *arguments: object) -> _T:
        await self.before_publishing()
        result = write(*arguments)
        self.after_publishing()
        return result

    def after_publishing(self) -> None:
        if self.outbox.has_whole_frame or boottime() - self._published_at > BUSY_S:
            self.write()
        else:
            self._linger()
        self._published_at = boottime()

    def write(self) -> None:
        self.daemon_socket.write()
        if self.daemon_socket.unsent or self.daemon_socket.broken:
            self._linger()

    async def wait(self, ready: Callable[[], _T | None], timeout: float | None = None) -> _T | None:
        """The first result of `ready` that is not None, or None if the time runs out."""
        # The event loop's own clock stops while the machine is suspended.
        deadline = math.inf if timeout is None else boottime() + timeout
        with anyio.move_on_after(timeout):
            while True:
                result, was_full = ready(), self.outbox.full
                self.write()
                if result is not None:
                    return result
                if was_full and not self.outbox.full:
                    self.wake()
                    continue
                if self._connection.closed and deadline == math.inf:
                    raise Closed(self._connection.closed)
                self._changed = self._changed or anyio.Event()
                await self._changed.wait()
                if boottime() >= deadline:
                    break
        result = ready()
        self.write()
        return result

    async def run(self, steps: Steps[_T], wait: Callable[..., Awaitable[Any]] | None = None) -> _T:
        """Take an operation's steps, and return its result."""
        try:
            await self.checkpoint_if_due()
            ready, deadline = next(steps)
            while True:
                result = await (wait or self.wait)(ready, deadline - boottime())
                ready, deadline = steps.send(result)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            steps.close()
            self.write()

    def perform(self, action: Callable[..., Any], *arguments: object) -> None:
        action(*arguments)
        self.write()

    def wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    async def close(self) -> None:
        """Also runs while the caller is being cancelled, so it does its own I/O."""
        with anyio.CancelScope(shield=True):
            async with self._closing:  # A second caller waits for the first.
                await self._close()

    async def _close(self) -> None:
        if self._connection.closed:
            self._stop_tasks()
            return
        self.outbox.closed = True
        try:
            await self.run(prepare_to_close(self.core, CLOSE_S), self._wait_with_own_io)
            self.daemon_socket.write()
            self.warn_of_unconfirmed()
        finally:
            self._stop_tasks()
            self.core.close()
            self._hang_up()

    def _stop_tasks(self) -> None:
        self._reading.cancel()
        self._maintaining.cancel()

    async def _wait_with_own_io(self, ready: Callable[[], _T | None], timeout: float) -> _T | None:
        daemon_socket = self.daemon_socket
        with anyio.move_on_after(timeout):
            while (result := ready()) is None:
                if daemon_socket.broken:
                    self._hang_up()
                if daemon_socket.socket is None and not self.dial():
                    await anyio.sleep(RETRY_S)
                daemon_socket.write()
                await anyio.sleep(_WRITE_RETRY_S)
                daemon_socket.read()
            return result
        return None

    def _linger(self) -> None:
        """Leave the unwritten output to the maintenance task."""
        if not self._lingering:
            self._lingering = True
            self._maintenance_wanted.set()

    def _hang_up(self) -> None:
        if self.daemon_socket.socket:
            old = self.hang_up()
            anyio.notify_closing(old)
            old.close()
        self.log_warnings()
        self.wake()

    async def _read(self) -> None:
        daemon_socket = self.daemon_socket
        while not self._connection.closed:
            if daemon_socket.socket is None:
                await anyio.sleep(RETRY_S)
                if self._connection.closed or not (daemon_socket.socket or self.dial()):
                    self.wake()
                continue
            with contextlib.suppress(anyio.ClosedResourceError):
                await anyio.wait_readable(daemon_socket.socket)
            daemon_socket.read()
            self.write()
            if daemon_socket.broken:
                self._hang_up()
            self.wake()

    async def _maintain(self) -> None:
        daemon_socket = self.daemon_socket
        while not self._connection.closed:
            with anyio.move_on_after(_WRITE_RETRY_S if daemon_socket.unsent else self.core.tick_s):
                await self._maintenance_wanted.wait()
            self._maintenance_wanted, self._lingering = anyio.Event(), False
            has_changed = self.tick()
            if daemon_socket.broken:
                self._hang_up()
            if self.core.poll_lapsed() or has_changed:
                self.wake()
            self.log_warnings()


async def _run_in(scope: anyio.CancelScope, task: Callable[[], Awaitable[None]]) -> None:
    with scope:
        await task()
