"""Drives the client core from threads.

A thread that waits for something reads the socket itself, so an event reaches `get()` with no hop
through another thread. If one thread is already reading, the others wait for it. A maintenance
thread does the rest: pings, reconnecting, and writing out the end of a burst.

One lock guards the core, and only this module can take it. Other code hands the driver an action
(`perform`, `change`), a condition (`wait`) or an operation's steps (`run`). Two rules keep a thread
from blocking the others:

- Every wait goes through `_wait`, which gives up all levels of the lock while it sleeps.
- No wait sleeps for more than two ticks before it checks its condition again. If the maintenance
  thread is held up, the waiting thread also does its work, so leases still run out.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from time import sleep
from typing import Any, TypeVar

import cython
from cython.cimports.cpython.pythread import PyThread_get_thread_ident
from cython.cimports.libc.math import INFINITY
from cython.cimports.odsbus._client.core.objects.owned_object import OwnedState
from cython.cimports.odsbus._client.driver_base import Driver
from cython.cimports.odsbus._clock import boottime
from cython.cimports.odsbus._sockets import wait_for
from cython.cimports.posix.unistd import close

from odsbus._client.core.certified.commits import CommitBatch, refuse_certified_options
from odsbus._client.core.frame_dispatch import WELCOME_S
from odsbus._client.core.pending_result import Steps
from odsbus._client.core.waiting_steps import CLOSE_S, prepare_to_close
from odsbus._client.driver_base import BUSY_S, RETRY_S, log
from odsbus._client.threaded.lock import Lock
from odsbus._client.threads_and_exit import ExitHook, check_real_threads, start_thread
from odsbus._client.transaction_guard import refuse_inside
from odsbus._errors import Closed

_T = TypeVar("_T")
Seconds = float | None  # Under a name, so that Cython lets an int pass too.
_BUSY_S = cython.declare(cython.double, BUSY_S)
_LINGER_S = 0.001

_open_drivers: "set[ThreadedDriver]" = set()


@cython.cfunc
@cython.inline
def _this_thread() -> cython.ulong:
    thread: cython.ulong = PyThread_get_thread_ident()
    return thread


class ThreadedDriver(Driver):
    """Shares one core and its socket among threads. Every public method takes the lock itself.

    The lock is re-entrant, so that a signal handler can publish or close.
    """

    def start(self, timeout: Seconds) -> None:
        """Connect, and start the maintenance thread."""
        check_real_threads()
        self._controls = self.core.controls
        self.on_tick: Callable[[], None] | None = None  # For maintenance, without the lock.
        self.inherited = self._lingering = self._close_wanted = False
        self._published_at = self._written_at = self._ticked_at = 0.0
        self._maintained_at = INFINITY  # No maintenance is due before it has connected.
        self._tick_s = self.core.tick_s
        self._reader = 0  # The thread that waits on the socket.
        self._followers = 0
        self._new_lock()
        # Released to wake the maintenance thread. An Event would deadlock if a signal handler that
        # sets it interrupted another set().
        self._maintenance_wanted = threading.Lock()
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        try:
            self._connect(timeout)
            self._maintained_at = boottime()
            _open_drivers.add(self)
            _at_exit.arm()
            start_thread(self._maintain, "odsbus-keeper")
        except BaseException:
            self._shut_down()
            raise

    def __dealloc__(self) -> None:
        if self._wake_fd:
            close(self._wake_fd)

    def publish(
        self,
        subject: Any,
        value: Any,
        *,
        headers: Any = None,
        certified: Any = False,
        id: Any = None,
        expires: Any = None,
        timeout: Any = None,
        require_listener: Any = True,
    ) -> None:
        """See `Bus.publish`."""
        if self.transactions:
            refuse_inside(self.transactions)
        if certified:
            batch = CommitBatch().publish(subject, value, headers, id, expires, require_listener)
            self.run(self.core.commits.commit(batch, timeout))
            return
        if id is not None or expires is not None or timeout is not None:
            refuse_certified_options(id=id, expires=expires, timeout=timeout)
        self._lock.acquire()
        try:
            if self.outbox.full or self.outbox.closed:
                self._before_publishing()
            self.outbox.publish(subject, value, headers)
            self._after_publishing()
        finally:
            self._lock.release()

    def change(self, write: Callable[..., Any], *arguments: object) -> Any:
        """Wait for room, and then call `write`, which queues a record. Returns its result."""
        self._lock.acquire()
        try:
            self._begin_change()
            result = write(*arguments)
            self._after_publishing()
            return result
        finally:
            self._lock.release()

    def set_attribute(self, owned: OwnedState, name: object, value: object) -> None:
        """The same as `change(owned.set, name, value)`, with only C calls."""
        self._lock.acquire()
        try:
            self._begin_change()
            owned.set(name, value)
            self._after_publishing()
        finally:
            self._lock.release()

    def _begin_change(self) -> None:
        if self.transactions:
            refuse_inside(self.transactions)
        # The daemon may meanwhile have said that the object is lost.
        if boottime() - self._published_at > _BUSY_S and not self._reader:
            self._catch_up()
        if self.outbox.full or self.outbox.closed:
            self._before_publishing()

    def take(self, pop: Callable[[], Any]) -> Any:
        """An inbox's next event, or None if that would mean waiting."""
        self._lock.acquire()
        try:
            event = pop()
            if self._controls:
                self._write()
            return event
        finally:
            self._lock.release()

    def _before_publishing(self) -> None:
        """Wait out any back-pressure."""
        if self.outbox.full and not self.daemon_socket.busy:
            self._wait(self.core.connection.can_queue, INFINITY)
        self.core.check_open()

    def _after_publishing(self) -> None:
        """Write at once, unless the publisher is in a burst."""
        now: cython.double = boottime()
        if self.outbox.has_whole_frame or now - self._published_at > _BUSY_S:
            self._write()
            now = self._written_at = boottime()
        elif not self._lingering:
            self._linger()
        self._published_at = now

    def _catch_up(self) -> None:
        if self.daemon_socket.read():
            self._handle_change()

    def _write(self) -> None:
        daemon_socket = self.daemon_socket
        daemon_socket.write()
        if daemon_socket.broken:
            self._handle_change()
        elif (daemon_socket.unsent or self.outbox.waiting) and not self._lingering:
            self._linger()

    def wait(self, ready: Callable[[], _T | None], timeout: Seconds = None) -> _T | None:
        """The first result of `ready` that is not None, or None if the time runs out."""
        deadline: float = INFINITY if timeout is None else boottime() + timeout
        self._lock.acquire()
        try:
            return self._wait(ready, deadline)
        finally:
            self._lock.release()

    def _wait(self, ready: Callable[[], _T | None], deadline: float) -> _T | None:
        expired: cython.bint = False
        while True:
            if self.daemon_socket.busy:
                raise RuntimeError("a signal handler that interrupts odsbus cannot wait for it")
            if self.daemon_socket.broken:
                self._handle_change()
            result = ready()
            if self._controls or self.outbox.waiting or self.daemon_socket.unsent:
                was_full = self.outbox.full
                self._write()
                if result is None and (
                    was_full != self.outbox.full or not self.daemon_socket.socket
                ):
                    result = ready()
            if result is not None or expired:
                return result
            if self.outbox.closed and deadline == INFINITY and self.core.closed:
                raise Closed(self.core.closed)
            now: float = boottime()
            if now - self._maintained_at > 2 * self._tick_s and not self.outbox.closed:
                self._maintain_once()  # Its thread is held up, perhaps by a logging handler.
                now = boottime()
                if (result := ready()) is not None:
                    return result
            left_s: float = min(max(0.0, deadline - now), 2 * self._tick_s)
            expired = left_s == 0
            if self.daemon_socket.socket is not None and self._reader in (0, _this_thread()):
                self._read(left_s)
            else:
                self._follow(left_s)

    def _follow(self, timeout_s: float) -> None:
        """Wait while another thread reads the socket, or while there is none."""
        depth = self._lock._depth
        self._followers += 1
        try:
            self._changed.wait(timeout_s)
        finally:
            self._followers -= 1
            self._lock.regain(depth)  # Ctrl-C can strike in that wait's own lines.

    def run(self, steps: Steps[_T]) -> _T:
        """Take an operation's steps, and return its result."""
        with self._lock:
            try:
                ready, deadline = next(steps)
                while True:
                    ready, deadline = steps.send(self._wait(ready, deadline))
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            finally:
                self.perform(steps.close)

    def perform(self, action: Callable[..., Any], *arguments: object) -> None:
        with self._lock:
            action(*arguments)
            if self._controls or self.outbox.waiting:
                self._write()

    def wake(self) -> None:
        with self._lock:
            self._wake()

    def wake_maintenance(self) -> None:
        if self._maintenance_wanted.locked():
            self._maintenance_wanted.release()

    def _wake(self) -> None:
        if self._followers:
            self._changed.notify_all()
        if self._reader:
            os.eventfd_write(self._wake_fd, 1)

    def close(self, timeout: Any = CLOSE_S) -> None:
        with self._lock:
            if self.core.closed:
                return
            self.outbox.closed = True
            if self.daemon_socket.busy:  # In a signal handler: the maintenance thread closes.
                self._close_wanted = True
                self.wake_maintenance()
                return
            try:
                self.run(prepare_to_close(self.core, timeout))
                self._write()
                if not self.core.closed:
                    self.warn_of_unconfirmed()
            finally:
                self._shut_down()
        self.log_warnings()

    def _connect(self, timeout: Seconds) -> None:
        deadline = boottime() + (INFINITY if timeout is None else timeout)
        connection = self.core.connection
        while not connection.connected:
            with self._lock:
                if self.dial():
                    wait_s = max(deadline - boottime(), WELCOME_S)
                    self.wait(
                        lambda: connection.connected or not connection.has_socket or None, wait_s
                    )
            if not connection.connected:
                if boottime() >= deadline or self.outbox.denied:
                    raise self.no_daemon()
                sleep(RETRY_S)

    def _shut_down(self) -> None:
        with self._lock:
            self.core.close()
            self.daemon_socket.broken = self.daemon_socket.socket is not None
            self._handle_change()
            if not self._reader and self._wake_fd:
                close(self._wake_fd)
                self._wake_fd = 0
        self.wake_maintenance()
        _open_drivers.discard(self)

    def _read(self, timeout_s: float) -> None:
        descriptor, has_unsent = self.daemon_socket.descriptor, len(self.daemon_socket.unsent) > 0
        interrupted, self._reader = self._reader, _this_thread()
        depth: cython.Py_ssize_t = self._lock.release_all()
        try:
            is_woken = wait_for(descriptor, has_unsent, self._wake_fd, timeout_s)
        finally:
            try:
                self._lock.regain(depth)
            finally:
                self._reader = interrupted
                if self._followers:  # They run after the read below, and one takes over.
                    self._changed.notify_all()
        if is_woken:
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wake_fd)
        self.daemon_socket.read()
        if self.daemon_socket.broken or interrupted:
            self._handle_change()

    def _handle_change(self) -> None:
        """Act on a broken connection, and tell the waiting threads."""
        if self.daemon_socket.broken and not self.daemon_socket.busy:
            # The reader only polls the descriptor, and is woken below, so it is safe to close.
            self.hang_up().close()
            self.wake_maintenance()
        self._wake()

    def _new_lock(self) -> None:
        self._lock = Lock()
        self._changed = self._lock.new_condition()

    def reset_after_fork(self) -> None:
        # A thread that held the lock in the parent does not exist here to release it.
        self._new_lock()
        self._reader = self._followers = 0
        self.inherited = True

    def _linger(self) -> None:
        """Leave the unwritten output to the maintenance thread."""
        self._lingering = True
        self.wake_maintenance()

    def _maintain(self) -> None:
        pause_s, tick_at = self.core.tick_s, 0.0
        while not self.core.closed:
            called = self._maintenance_wanted.acquire(timeout=pause_s)
            if not called and boottime() < min(tick_at, self._written_at + _LINGER_S):
                continue  # The publisher is writing for itself, and the lock would only slow it.
            tick_at = boottime() + self.core.tick_s
            try:
                with self._lock:
                    pause_s = self._maintain_once()
                if self._close_wanted:
                    self.close()
                if self.on_tick is not None:
                    self.on_tick()
                self.log_warnings()
            except Exception:  # Such as a brief lack of memory. This thread must not end.
                log.exception("trouble with the connection to the daemon; trying on")
                pause_s = self.core.tick_s

    def _maintain_once(self) -> float:
        """One round of maintenance. Returns the time until the next."""
        core, daemon_socket = self.core, self.daemon_socket
        if core.closed:
            return 0.0
        now: float = boottime()
        self._maintained_at, self._tick_s = now, core.tick_s
        is_tick: cython.bint = now - self._ticked_at >= self._tick_s / 2
        if daemon_socket.socket is None and self.dial():
            self._wake()
        if is_tick or not self._reader:  # The reader may be held up in a signal handler.
            self._catch_up()
        has_changed = self.tick()
        if is_tick:
            self._ticked_at = now
        if core.poll_lapsed() or daemon_socket.broken or has_changed:
            self._handle_change()
        busy = boottime() - self._published_at < _LINGER_S / 4
        self._lingering = bool(busy or daemon_socket.unsent or self.outbox.waiting)
        if not core.connected:
            return RETRY_S
        return _LINGER_S if self._lingering else self._tick_s


def _close_all() -> None:
    deadline = boottime() + CLOSE_S
    for driver in list(_open_drivers):
        driver.close(max(0.0, deadline - boottime()))


def _after_fork() -> None:
    for driver in _open_drivers:
        driver.reset_after_fork()
    _open_drivers.clear()


_at_exit = ExitHook(_close_all)
os.register_at_fork(after_in_child=_after_fork)
