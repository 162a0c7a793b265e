"""Detects a terminal that can redraw, and handles the signals that end a command."""

import os
import signal
import sys


def can_draw() -> bool:
    """A dumb terminal cannot redraw, so it gets lines as a pipe does."""
    return sys.stdout.isatty() and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")


def exit_on_termination() -> None:
    """Let SIGTERM and SIGHUP unwind the stack, which gives the screen back. A second one kills."""

    def leave(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        sys.exit(0)

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # As it is under nohup.
            signal.signal(number, leave)
