"""System calls on non-blocking stream sockets. After an idle moment, the `socket` module's layers
around them cost as much as the calls do."""

import os

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.libc import errno
from cython.cimports.odsbus._libc import MSG_NOSIGNAL, POLLIN, POLLOUT, pollfd, ppoll, recv, send
from cython.cimports.posix.time import timespec

READ_BYTES = 120 * 1024  # Below the size from which malloc maps fresh pages for every read.
# One buffer serves all threads, since a read keeps the GIL until it has copied from it.
_space = cython.declare(bytearray, bytearray(READ_BYTES))


def read_some(descriptor: cython.int) -> bytes | None:
    """None if nothing has come, and empty if nothing more will."""
    space: cython.p_char = _space
    size: cython.Py_ssize_t = recv(descriptor, space, READ_BYTES, 0)
    if size < 0 and errno.errno == errno.EAGAIN:
        return None
    data: bytes = PyBytes_FromStringAndSize(space, max(0, size))
    return data


def write_some(descriptor: cython.int, data: bytes, start: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Write from `start` on. Returns how far it got, or -1 if the other end has gone."""
    source: cython.p_const_char = data
    size: cython.Py_ssize_t = send(descriptor, source + start, len(data) - start, MSG_NOSIGNAL)
    if size < 0:
        return start if errno.errno == errno.EAGAIN else -1
    return start + size


def wait_for(
    descriptor: cython.int, for_room: cython.bint, other: cython.int, timeout_s: float
) -> cython.bint:
    """Wait until one of the two has input, or a signal comes. Returns whether `other` has."""
    watched = cython.declare(pollfd[2])
    watched[0].fd, watched[0].events = descriptor, POLLIN | (POLLOUT if for_room else 0)
    watched[1].fd, watched[1].events = other, POLLIN
    wait = cython.declare(timespec)
    wait.tv_sec = cython.cast(cython.longlong, timeout_s)
    wait.tv_nsec = cython.cast(cython.longlong, (timeout_s - wait.tv_sec) * 1e9)
    PyErr_CheckSignals()  # Compiled code does not look by itself.
    with cython.nogil:
        ready: cython.int = ppoll(watched, 2, cython.address(wait), cython.NULL)
        failure: cython.int = errno.errno if ready < 0 else 0
    if failure and failure != errno.EINTR:
        raise OSError(failure, os.strerror(failure))
    PyErr_CheckSignals()
    is_other_ready: cython.bint = ready > 0 and watched[1].revents != 0
    return is_other_ready
