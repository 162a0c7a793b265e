"""Reports a server's state to systemd, as sd_notify(3) does. Without systemd it does nothing."""

import contextlib
import os
import socket
import time

_alive_due_at = 0.0


def ready(status: str = "") -> None:
    """Call when the server starts serving, and after each reload, even a failed one."""
    _send("READY=1", *([f"STATUS={' '.join(status.split())}"] if status else []))


def reloading() -> None:
    _send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def stopping() -> None:
    _send("STOPPING=1")


def alive() -> None:
    """Call from the loop that does the work, at least every `watchdog_s()`. More often is cheap."""
    global _alive_due_at
    if (now := time.monotonic()) >= _alive_due_at and (period_s := watchdog_s()):
        _alive_due_at = now + period_s / 2
        _send("WATCHDOG=1")


def watchdog_s() -> float | None:
    """How often to call `alive`: a third of the unit's WatchdogSec, or None without one."""
    microseconds, own = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if microseconds.isdecimal() and os.environ.get("WATCHDOG_PID", own) == own:
        return int(microseconds) / 3e6 or None
    return None


def _send(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = f"\0{address[1:]}" if address.startswith("@") else address
        with (
            contextlib.suppress(OSError),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
        ):
            manager.settimeout(1)  # systemd's queue can be full when many units start.
            manager.sendto("\n".join(lines).encode(errors="replace"), address)
