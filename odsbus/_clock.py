"""The clock of every lease and deadline.

It is CLOCK_BOOTTIME. Like `time.monotonic` it never steps, but it also counts the time for which
the machine was suspended, so a lease that ran out during the sleep is over at the wake-up.
"""

import cython
from cython.cimports.odsbus._libc import CLOCK_BOOTTIME
from cython.cimports.posix.time import CLOCK_REALTIME, clock_gettime, timespec


def boottime() -> float:
    now = cython.declare(timespec)
    clock_gettime(CLOCK_BOOTTIME, cython.address(now))
    seconds: float = now.tv_sec + now.tv_nsec * 1e-9
    return seconds


def wall_time_us() -> int:
    """For the times of attributes, which are information only."""
    now = cython.declare(timespec)
    clock_gettime(CLOCK_REALTIME, cython.address(now))
    seconds: cython.longlong = now.tv_sec
    microseconds: cython.longlong = seconds * 1_000_000 + now.tv_nsec // 1000
    return microseconds
