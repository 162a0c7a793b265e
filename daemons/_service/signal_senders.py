"""Who has sent a signal. The kernel tells that to a C handler, but Python does not pass it on.

So a C handler notes the sender, and then calls Python's. `sigwaitinfo` would need the signal to be
blocked in every thread, and child processes would inherit that.
"""

import signal

import cython
from cython.cimports.posix.signal import SA_SIGINFO, sigaction, sigaction_t, siginfo_t

# The values of `si_code` for kill() and tgkill(). With others, the sender can choose the uid.
_VOUCHED_FOR = (0, -6)

# By the signal's number. Only those below 32 are followed.
_pythons = cython.declare(sigaction_t[32])
_latest = cython.declare(siginfo_t[32])


@cython.cfunc
@cython.nogil  # type: ignore[untyped-decorator]
@cython.exceptval(check=False)
def _note(number: cython.int, info: cython.pointer[siginfo_t], _: cython.p_void) -> cython.void:
    _latest[number] = info[0]
    cython.cast("Handler", cython.cast(cython.p_void, _pythons[number].sa_handler))(number)


def follow(number: signal.Signals) -> None:
    """Note the senders of a signal that has a Python handler, until that handler is replaced."""
    action: sigaction_t = _pythons[0]
    sigaction(number, cython.NULL, cython.address(action))
    if callable(signal.getsignal(number)) and number < 32 and not action.sa_flags & SA_SIGINFO:
        _pythons[number] = action
        action.sa_sigaction = _note
        action.sa_flags |= SA_SIGINFO
        sigaction(number, cython.address(action), cython.NULL)


def latest(number: signal.Signals) -> tuple[int, int] | None:
    """The real uid and the pid of the last sender. None if the kernel names none, as for Ctrl-C."""
    info: siginfo_t = _latest[number]
    is_known = info.si_signo == number and info.si_code in _VOUCHED_FOR
    return (info.si_uid, info.si_pid) if is_known else None
