"""Drives the client core from threads.

A thread that waits for something reads the socket itself, so an event reaches `get()` with no hop
through another thread. If one is already there, later ones wait for it. A keeper thread does the
rest: pings, reconnecting, and writing out the end of a burst.

One lock guards the core, and only this module can take it. Other code hands the link an action
(`perform`, `change`), a condition (`wait`) or an operation's steps (`run`). Two rules keep a thread
from blocking the others:

- Every wait goes through `_wait`, which gives up all levels of the lock while it sleeps.
- No wait sleeps for more than two ticks before it checks its condition again. If the keeper is held
  up, the waiting thread also does the keeper's work, so leases still run out.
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
from cython.cimports.odsbus._clock import boottime
from cython.cimports.odsbus._sockets import wait_for
from cython.cimports.posix.unistd import close

from odsbus._client.core.certified.commits import CommitBatch, refuse_certified_options
from odsbus._client.core.operations import CLOSE_S, wind_up
from odsbus._client.daemon_socket import BUSY_S, RETRY_S, WELCOME_S, DaemonSocket, log
from odsbus._client.process import ExitHook, check_real_threads, start_thread
from odsbus._client.threaded.lock import Lock
from odsbus._client.transactions import Block, refuse_inside
from odsbus._errors import Closed

_T = TypeVar("_T")
Seconds = float | None  # Under a name, so that Cython lets an int pass too.
_BUSY_S = cython.declare(cython.double, BUSY_S)
_LINGER_S = 0.001

_open_links: "set[ThreadedDriver]" = set()


@cython.cfunc
@cython.inline
def _this_thread() -> cython.ulong:
    thread: cython.ulong = PyThread_get_thread_ident()
    return thread


class ThreadedDriver:
    """Every public method takes the lock itself.

    The lock is re-entrant, so that a signal handler can publish or close.
    """

    def __init__(self, wire: DaemonSocket, timeout: Seconds) -> None:
        check_real_threads()
        self.core = wire.core
        self._outbox = wire.core.outbox
        self._controls = wire.core.controls
        self._wire = wire
        self.core.perform = self.perform
        self.transactions: list[Block] = []
        self.on_tick: Callable[[], None] | None = None  # The keeper calls it without the lock.
        self.inherited = self._lingering = self._close_wanted = False
        self._published_at = self._written_at = self._ticked_at = 0.0
        self._tended_at = INFINITY  # There is nothing to tend until it has connected.
        self._tick_s = self.core.tick_s
        self._reader = 0  # The thread that waits on the socket.
        self._followers = 0
        self._new_lock()
        # Released to call the keeper. An Event would deadlock if a signal handler that sets it
        # interrupted another set().
        self._keeper_call = threading.Lock()
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        try:
            self._connect(timeout)
            self._tended_at = boottime()
            _open_links.add(self)
            _at_exit.arm()
            start_thread(self._keep, "odsbus-keeper")
        except BaseException:
            self._shut()
            raise

    def __dealloc__(self) -> None:
        if self._wake_fd:
            close(self._wake_fd)

    @property
    def path(self) -> str:
        return str(self._wire.path)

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
            parcel = CommitBatch().publish(subject, value, headers, id, expires, require_listener)
            self.run(self.core.commits.commit(parcel, timeout))
            return
        if id is not None or expires is not None or timeout is not None:
            refuse_certified_options(id=id, expires=expires, timeout=timeout)
        self._lock.acquire()
        try:
            if self._outbox.full or self._outbox.closed:
                self._before_publishing()
            self._outbox.publish(subject, value, headers)
            self._after_publishing()
        finally:
            self._lock.release()

    def check_outside_transaction(self) -> None:
        if self.transactions:
            refuse_inside(self.transactions)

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
        if self._outbox.full or self._outbox.closed:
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
        if self._outbox.full and not self._wire.busy:
            self._wait(
                lambda: True if self.core.closed or not self._outbox.full else None, INFINITY
            )
        self.core.check_open()

    def _after_publishing(self) -> None:
        """Write at once, unless the publisher is in a burst."""
        now: cython.double = boottime()
        if self._outbox.ripe or now - self._published_at > _BUSY_S:
            self._write()
            now = self._written_at = boottime()
        elif not self._lingering:
            self._linger()
        self._published_at = now

    def _catch_up(self) -> None:
        if self._wire.read():
            self._settle()

    def _write(self) -> None:
        wire = self._wire
        wire.write()
        if wire.broken:
            self._settle()
        elif (wire.unsent or self._outbox.waiting) and not self._lingering:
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
            if self._wire.busy:
                raise RuntimeError("a signal handler that interrupts odsbus cannot wait for it")
            if self._wire.broken:
                self._settle()
            result = ready()
            if self._controls or self._outbox.waiting or self._wire.unsent:
                was_full = self._outbox.full
                self._write()
                if result is None and (was_full != self._outbox.full or not self._wire.socket):
                    result = ready()
            if result is not None or expired:
                return result
            if self._outbox.closed and deadline == INFINITY and self.core.closed:
                raise Closed(self.core.closed)
            now: float = boottime()
            if now - self._tended_at > 2 * self._tick_s and not self._outbox.closed:
                self._tend()  # The keeper is held up, perhaps by a logging handler that blocks.
                now = boottime()
                if (result := ready()) is not None:
                    return result
            left_s: float = min(max(0.0, deadline - now), 2 * self._tick_s)
            expired = left_s == 0
            if self._wire.socket is not None and self._reader in (0, _this_thread()):
                self._read(left_s)
            else:
                self._follow(left_s)

    def _follow(self, timeout_s: float) -> None:
        depth = self._lock._depth
        self._followers += 1
        try:
            self._changed.wait(timeout_s)
        finally:
            self._followers -= 1
            self._lock.regain(depth)  # Ctrl-C can strike in that wait's own lines.

    def run(self, steps: Any) -> Any:
        """Take an operation's steps, and return its result."""
        self._lock.acquire()
        try:
            ready, deadline = next(steps)
            while True:
                ready, deadline = steps.send(self._wait(ready, deadline))
        except StopIteration as stop:
            return stop.value
        finally:
            try:
                steps.close()
                if self._controls or self._outbox.waiting:
                    self._write()
            finally:
                self._lock.release()

    def perform(self, action: Callable[..., Any], *arguments: object) -> Any:
        """Do something to the core that never waits, and return its result."""
        self._lock.acquire()
        try:
            result = action(*arguments)
            if self._controls or self._outbox.waiting:
                self._write()
            return result
        finally:
            self._lock.release()

    def wake(self) -> None:
        """Make every waiting thread check its condition now, and not only at the next tick."""
        self._lock.acquire()
        try:
            self._wake()
        finally:
            self._lock.release()

    def call_keeper(self) -> None:
        if self._keeper_call.locked():
            self._keeper_call.release()

    def _wake(self) -> None:
        if self._followers:
            self._changed.notify_all()
        if self._reader:
            os.eventfd_write(self._wake_fd, 1)

    def close(self, timeout: Any = CLOSE_S) -> None:
        with self._lock:
            if self.core.closed:
                return
            self._outbox.closed = True
            if self._wire.busy:  # Called by a signal handler in mid-transfer: the keeper does it.
                self._close_wanted = True
                self.call_keeper()
                return
            try:
                self.run(wind_up(self.core, timeout))
                self._write()
                if not self.core.closed:
                    self._wire.report_leftovers()
            finally:
                self._shut()
        self._wire.log_warnings()

    def _connect(self, timeout: Seconds) -> None:
        deadline = boottime() + (float("inf") if timeout is None else timeout)
        while not self.core.connected:
            with self._lock:
                if self._wire.dial():
                    patience_s = max(deadline - boottime(), WELCOME_S)
                    self.wait(
                        lambda: self.core.connected or not self._wire.socket or None, patience_s
                    )
            if not self.core.connected:
                if boottime() >= deadline or self._outbox.denied:
                    raise self._wire.no_daemon()
                sleep(RETRY_S)

    def _shut(self) -> None:
        with self._lock:
            self.core.close()
            self._wire.broken = self._wire.socket is not None
            self._settle()
            if not self._reader and self._wake_fd:
                close(self._wake_fd)
                self._wake_fd = 0
        self.call_keeper()
        _open_links.discard(self)

    def _read(self, timeout_s: float) -> None:
        descriptor, has_unsent = self._wire.descriptor, len(self._wire.unsent) > 0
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
        self._wire.read()
        if self._wire.broken or interrupted:
            self._settle()

    def _settle(self) -> None:
        """Act on a broken connection, and tell the waiting threads."""
        if self._wire.broken and not self._wire.busy:
            # The reader only polls the descriptor, and is woken below, so it is safe to close.
            self._wire.hang_up().close()
            self.call_keeper()
        self._wake()

    def _new_lock(self) -> None:
        self._lock = Lock()
        self._changed = self._lock.new_condition()

    def disinherit(self) -> None:
        # A thread that held the lock in the parent does not exist here to release it.
        self._new_lock()
        self._reader = self._followers = 0
        self.inherited = True

    def _linger(self) -> None:
        self._lingering = True
        self.call_keeper()

    def _keep(self) -> None:
        pause_s, tick_at = self.core.tick_s, 0.0
        while not self.core.closed:
            called = self._keeper_call.acquire(timeout=pause_s)
            if not called and boottime() < min(tick_at, self._written_at + _LINGER_S):
                continue  # The publisher is writing for itself, and the lock would only slow it.
            tick_at = boottime() + self.core.tick_s
            try:
                with self._lock:
                    pause_s = self._tend()
                if self._close_wanted:
                    self.close()
                if self.on_tick is not None:
                    self.on_tick()
                self._wire.log_warnings()
            except Exception:  # Such as a passing lack of memory. Without a keeper, all would stop.
                log.exception("trouble with the connection to the daemon; trying on")
                pause_s = self.core.tick_s

    def _tend(self) -> float:
        """One round of the keeper's. Returns the time until the next."""
        core, wire = self.core, self._wire
        if core.closed:
            return 0.0
        now: float = boottime()
        self._tended_at, self._tick_s = now, core.tick_s
        is_tick: cython.bint = now - self._ticked_at >= self._tick_s / 2
        if wire.socket is None and wire.dial():
            self._wake()
        if is_tick or not self._reader:  # The reader may be held up in a signal handler.
            self._catch_up()
        wire.check_main_thread()
        # After this process was stopped, the reader may not yet have seen what is there.
        overdue = not core.handle_tick()
        if overdue and not wire.read():
            wire.broken = True
        was_full = self._outbox.full
        wire.write()
        if is_tick:
            self._ticked_at = now
        if core.poll_overdue() or wire.broken or was_full or overdue:
            self._settle()
        busy = boottime() - self._published_at < _LINGER_S / 4
        self._lingering = bool(busy or wire.unsent or self._outbox.waiting)
        if not core.connected:
            return RETRY_S
        return _LINGER_S if self._lingering else self._tick_s


def _close_all() -> None:
    deadline = boottime() + CLOSE_S
    for link in list(_open_links):
        link.close(max(0.0, deadline - boottime()))


def _disinherit_all() -> None:
    for link in _open_links:
        link.disinherit()
    _open_links.clear()


_at_exit = ExitHook(_close_all)
os.register_at_fork(after_in_child=_disinherit_all)
