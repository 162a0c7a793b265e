"""Detects a terminal that can redraw, and handles the signals that end a command."""

import os
import signal
import sys
import threading


def can_draw() -> bool:
    """A dumb terminal cannot redraw, so it gets lines as a pipe does."""
    return sys.stdout.isatty() and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")


def stop_event() -> threading.Event:
    """Set by SIGTERM or Ctrl-C, for a server that winds up by itself. A second one kills."""
    stopping = threading.Event()

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stopping.set).start()  # This thread may hold the event's lock.

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, stop)
    return stopping


def exit_on_termination() -> None:
    """Let SIGTERM and SIGHUP unwind the stack, which gives the screen back. A second one kills."""

    def leave(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        sys.exit(0)

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # As it is under nohup.
            signal.signal(number, leave)
