"""Drives the client core from threads.

A thread that waits for something reads the socket itself, so an event reaches `get()` with no hop
through another thread. If one is already there, later ones wait for it. A keeper thread does the
rest: pings, reconnecting, and writing out the end of a burst.
"""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from time import sleep
from typing import Any, TypeVar

import cython
from cython.cimports.cpython.pythread import PyThread_get_thread_ident
from cython.cimports.cpython.time import monotonic
from cython.cimports.libc.math import INFINITY
from cython.cimports.odsbus._sockets import wait_for
from cython.cimports.posix.unistd import close

from odsbus._client.certified import Parcel, refuse_certified_options
from odsbus._client.lock import Lock
from odsbus._client.operations import CLOSE_S, wind_up
from odsbus._client.pending import Pending
from odsbus._client.wire import BUSY_S, RETRY_S, WELCOME_S, Wire, log
from odsbus._errors import Timeout

_T = TypeVar("_T")
Seconds = float | None  # Under a name, so that Cython lets an int pass too.
_BUSY_S = cython.declare(cython.double, BUSY_S)
_LINGER_S = 0.001
_LONGEST_POLL_S = cython.declare(cython.double, 3600.0)

_open_links: "set[Link]" = set()


@cython.cfunc
@cython.inline
def _this_thread() -> cython.ulong:
    thread: cython.ulong = PyThread_get_thread_ident()
    return thread


class Link:
    """Hold `lock` for every use of the core. `publish`, `change` and `take` do so themselves.

    It is re-entrant, so that a signal handler can publish or close.
    """

    def __init__(self, wire: Wire, timeout: Seconds) -> None:
        self.core = wire.core
        self._outbox = wire.core.outbox
        self._controls = wire.core.controls
        self._wire = wire
        self.core.perform = self.perform
        self.inherited = self._lingering = self._close_wanted = False
        self._published_at = self._written_at = 0.0
        self._reader = 0  # The thread that waits on the socket.
        self._followers = 0
        self._new_lock()
        self._keeper_call = threading.Event()
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        try:
            self._connect(timeout)
        except BaseException:
            self._shut()
            raise
        _open_links.add(self)
        threading.Thread(target=self._keep, name="odsbus-keeper", daemon=True).start()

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
        if certified:
            parcel = Parcel().publish(subject, value, headers, id, expires, require_listener)
            self.run(self.core.commits.commit(parcel, timeout))
            return
        if id is not None or expires is not None or timeout is not None:
            refuse_certified_options(id=id, expires=expires, timeout=timeout)
        self.lock.acquire()
        try:
            if self._outbox.full or self._outbox.closed:
                self.before_publishing()
            self._outbox.publish(subject, value, headers)
            self.after_publishing()
        finally:
            self.lock.release()

    def change(self, write: Callable[..., None], *arguments: object) -> None:
        self.lock.acquire()
        try:
            self.begin_change()
            write(*arguments)
            self.after_publishing()
        finally:
            self.lock.release()

    def begin_change(self) -> None:
        """The daemon may meanwhile have said that the object is lost."""
        if monotonic() - self._published_at > _BUSY_S:
            self._catch_up()
        if self._outbox.full or self._outbox.closed:
            self.before_publishing()

    def take(self, pop: Callable[[], Any]) -> Any:
        """An inbox's next event, or None if that would mean waiting."""
        self.lock.acquire()
        try:
            event = pop()
            if self._controls:
                self.write()
            return event
        finally:
            self.lock.release()

    def before_publishing(self) -> None:
        """Wait out any back-pressure."""
        if self._outbox.full and not self._wire.busy:
            self.wait(lambda: True if self.core.closed or not self._outbox.full else None)
        self.core.check_open()

    def after_publishing(self) -> None:
        """Write at once, unless the publisher is in a burst."""
        now: cython.double = monotonic()
        if self._outbox.ripe or now - self._published_at > _BUSY_S:
            self.write()
            now = self._written_at = monotonic()
        elif not self._lingering:
            self._linger()
        self._published_at = now

    def _catch_up(self) -> None:
        if not self._reader and self._wire.read():
            self._settle()

    def write(self) -> None:
        wire = self._wire
        wire.write()
        if wire.broken:
            self._settle()
        elif (wire.unsent or self._outbox.waiting) and not self._lingering:
            self._linger()

    def wait(self, ready: Callable[[], _T | None], timeout: Seconds = None) -> _T | None:
        """With the lock held: the first result of `ready` that is not None, or None in time."""
        deadline: float = INFINITY if timeout is None else monotonic() + timeout
        expired: cython.bint = False
        while True:
            if self._wire.busy:
                raise RuntimeError("a signal handler that interrupts odsbus cannot wait for it")
            if self._wire.broken:
                self._settle()
            result = ready()
            if self._controls or self._outbox.waiting or self._wire.unsent:
                was_full = self._outbox.full
                self.write()
                if result is None and (was_full != self._outbox.full or not self._wire.socket):
                    result = ready()
            if result is not None or expired:
                return result
            left_s: float = min(max(0.0, deadline - monotonic()), _LONGEST_POLL_S)
            expired = left_s == 0
            if self._wire.socket is not None and self._reader in (0, _this_thread()):
                self._read(left_s)
                continue
            self._follow(left_s)

    def _follow(self, timeout_s: float) -> None:
        depth = self.lock._depth
        self._followers += 1
        try:
            self._changed.wait(timeout_s)
        finally:
            self._followers -= 1
            self.lock.regain(depth)  # Ctrl-C can strike in that wait's own lines.

    def finish(self, pending: Pending, timeout: Seconds = None, what: str = "") -> Any:
        if not self.wait(pending.ready, timeout):
            raise Timeout(f"{what} within {timeout} s")
        return pending.result()

    def run(self, steps: Any) -> Any:
        """Take an operation's steps, and return its result."""
        self.lock.acquire()
        try:
            ready, deadline = next(steps)
            while True:
                ready, deadline = steps.send(self.wait(ready, deadline - monotonic()))
        except StopIteration as stop:
            return stop.value
        finally:
            try:
                steps.close()
                if self._controls or self._outbox.waiting:
                    self.write()
            finally:
                self.lock.release()

    def perform(self, action: Callable[..., None], *arguments: object) -> None:
        """Do something to the core that never waits."""
        self.lock.acquire()
        try:
            action(*arguments)
            if self._controls or self._outbox.waiting:
                self.write()
        finally:
            self.lock.release()

    def wake(self) -> None:
        """Make every waiting thread look again."""
        if self._followers:
            self._changed.notify_all()
        if self._reader:
            os.eventfd_write(self._wake_fd, 1)

    def close(self, timeout: Any = CLOSE_S) -> None:
        with self.lock:
            if self.core.closed:
                return
            self._outbox.closed = True
            if self._wire.busy:  # Called by a signal handler in mid-transfer: the keeper does it.
                self._close_wanted = True
                self._keeper_call.set()
                return
            try:
                self.run(wind_up(self.core, timeout))
                self.write()
                if not self.core.closed:
                    self._wire.report_leftovers()
            finally:
                self._shut()
        self._wire.log_warnings()

    def _connect(self, timeout: Seconds) -> None:
        deadline = monotonic() + (float("inf") if timeout is None else timeout)
        while not self.core.connected:
            with self.lock:
                if self._wire.dial():
                    patience_s = max(deadline - monotonic(), WELCOME_S)
                    self.wait(
                        lambda: self.core.connected or not self._wire.socket or None, patience_s
                    )
            if not self.core.connected:
                if monotonic() >= deadline or self._outbox.denied:
                    raise self._wire.no_daemon()
                sleep(RETRY_S)

    def _shut(self) -> None:
        with self.lock:
            self.core.close()
            self._wire.broken = self._wire.socket is not None
            self._settle()
            if not self._reader and self._wake_fd:
                close(self._wake_fd)
                self._wake_fd = 0
        self._keeper_call.set()
        _open_links.discard(self)

    def _read(self, timeout_s: float) -> None:
        wire = self._wire
        connection, descriptor, has_unsent = wire.socket, wire.descriptor, len(wire.unsent) > 0
        assert connection is not None
        interrupted, self._reader = self._reader, _this_thread()
        depth: cython.Py_ssize_t = self.lock._depth
        self.lock.release()
        try:
            is_woken = wait_for(descriptor, has_unsent, self._wake_fd, timeout_s)
        finally:
            try:
                self.lock.regain(depth)
            finally:
                self._reader = interrupted
                if self._followers:  # They run after the read below, and one takes over.
                    self._changed.notify_all()
                if connection is not wire.socket:
                    connection.close()
        if is_woken:
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wake_fd)
        self._wire.read()
        if self._wire.broken or interrupted:
            self._settle()

    def _settle(self) -> None:
        """Act on a broken connection, and tell the waiting threads."""
        if self._wire.broken and not self._wire.busy:
            old = self._wire.hang_up()
            if not self._reader:
                old.close()
            self._keeper_call.set()
        self.wake()

    def _new_lock(self) -> None:
        self.lock = Lock()
        self._changed = self.lock.new_condition()

    def disinherit(self) -> None:
        # A thread that held the lock in the parent does not exist here to release it.
        self._new_lock()
        self._reader = self._followers = 0
        self.inherited = True

    def _linger(self) -> None:
        self._lingering = True
        self._keeper_call.set()

    def _keep(self) -> None:
        pause_s, tick_at = self.core.tick_s, 0.0
        while not self.core.closed:
            called = self._keeper_call.wait(pause_s)
            if not called and monotonic() < min(tick_at, self._written_at + _LINGER_S):
                continue  # The publisher is writing for itself, and the lock would only slow it.
            tick_at = monotonic() + self.core.tick_s
            try:
                with self.lock:
                    self._keeper_call.clear()
                    pause_s = self._tend()
                if self._close_wanted:
                    self.close()
                self._wire.log_warnings()
            except Exception:  # Such as a passing lack of memory. Without a keeper, all would stop.
                log.exception("trouble with the connection to the daemon; trying on")
                pause_s = self.core.tick_s

    def _tend(self) -> float:
        """One round of the keeper's. Returns the time until the next."""
        core, wire = self.core, self._wire
        if core.closed:
            return 0.0
        if wire.socket is None and not self._reader and wire.dial():
            self.wake()
        self._catch_up()
        # After this process was stopped, the reader may not yet have seen what is there.
        overdue = not core.handle_tick()
        if overdue and not wire.read():
            wire.broken = True
        was_full = self._outbox.full
        wire.write()
        if core.poll_overdue() or wire.broken or was_full or overdue:
            self._settle()
        busy = monotonic() - self._published_at < _LINGER_S / 4
        self._lingering = bool(busy or wire.unsent or self._outbox.waiting)
        if not core.connected:
            return RETRY_S
        return _LINGER_S if self._lingering else float(core.tick_s)


@atexit.register
def _close_all() -> None:
    deadline = monotonic() + CLOSE_S
    for link in list(_open_links):
        link.close(max(0.0, deadline - monotonic()))


def _disinherit_all() -> None:
    for link in _open_links:
        link.disinherit()
    _open_links.clear()


os.register_at_fork(after_in_child=_disinherit_all)
