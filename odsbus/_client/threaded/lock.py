"""A re-entrant lock that costs next to nothing while only one thread wants it.

No other thread and no signal handler runs between two lines of compiled code that call nothing, so
the GIL guards its fields. It is handed to waiting threads in turn. Were it only released, a busy
publisher would take it again every time, and starve the maintenance thread.
"""

import sys
import threading

import cython
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.cpython.pythread import (
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
)
from cython.cimports.odsbus._libc import PyThread_acquire_lock_timed

_is_finalizing = cython.declare(object, sys.is_finalizing)


class _Turn:
    """A waiting thread, and the plain lock that it sleeps on."""

    def __init__(self, thread: cython.ulong) -> None:
        self.thread = thread
        self.signal = PyThread_allocate_lock()
        if not self.signal:
            raise MemoryError
        PyThread_acquire_lock_timed(self.signal, 0, False)

    def __dealloc__(self) -> None:
        if self.signal:
            PyThread_free_lock(self.signal)


class Lock:
    """A re-entrant lock that waiting threads get in the order in which they asked."""

    def __init__(self) -> None:
        self._owner = self._depth = 0
        self._waiting: list[_Turn] = []

    def acquire(self) -> cython.bint:
        thread: cython.ulong = PyThread_get_thread_ident()
        while self._depth and self._owner != thread:
            if self._await_turn(thread):
                return True
        self._owner = thread
        self._depth += 1
        return True

    def release(self) -> cython.bint:
        if not self._depth or self._owner != cython.cast(cython.ulong, PyThread_get_thread_ident()):
            raise RuntimeError("cannot release a lock that this thread does not hold")
        self._depth -= 1
        if not self._depth and self._waiting:
            turn: _Turn = self._waiting.pop(0)
            self._owner, self._depth = turn.thread, 1
            PyThread_release_lock(turn.signal)
        return True

    def release_all(self) -> cython.Py_ssize_t:
        """Give up every level, as any wait must. Returns their number, for `regain`."""
        depth: cython.Py_ssize_t = self._depth
        if self._owner == cython.cast(cython.ulong, PyThread_get_thread_ident()) and depth:
            self._depth = 1
        self.release()
        return depth

    def regain(self, depth: cython.Py_ssize_t) -> cython.bint:
        """Take all levels back. Ctrl-C is raised only afterwards, since the caller will release."""
        try:
            self.acquire()
        except BaseException:
            self.regain(depth)
            raise
        self._depth = depth
        return True

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def new_condition(self) -> threading.Condition:
        """The condition uses `_is_owned`, `_release_save` and `_acquire_restore`."""
        return threading.Condition(self)  # type: ignore[arg-type]

    def _await_turn(self, thread: cython.ulong) -> cython.bint:
        """Returns whether this thread has been handed the lock."""
        if _is_finalizing():  # The holder is a daemon thread, which will never run again.
            self._depth = 0
            self._waiting.clear()
            return False
        turn: _Turn = _Turn(thread)
        if not self._depth or self._owner == thread:  # A garbage collection can run any code.
            return False
        self._waiting.append(turn)
        with cython.nogil:
            PyThread_acquire_lock_timed(turn.signal, -1, True)
        if self._owner == thread:
            return True
        # Out of the queue first, or the lock could go to a wait that a signal handler holds up.
        self._waiting.remove(turn)
        PyErr_CheckSignals()
        return False

    def locked(self) -> bool:
        """From Python 3.14 on, a condition requires it."""
        return self._depth > 0

    def _is_owned(self) -> bool:
        return self._depth > 0 and self._owner == cython.cast(
            cython.ulong, PyThread_get_thread_ident()
        )

    def _release_save(self) -> int:
        return self.release_all()

    def _acquire_restore(self, depth: cython.Py_ssize_t) -> None:
        self.regain(depth)
