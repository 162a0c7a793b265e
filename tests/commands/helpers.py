"""Running a command to its end, or on a terminal."""

import os
import pty
import re
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tests.processes import PATIENCE_S, wait_until

ODSBUS = [sys.executable, "-m", "odsbus"]
HOSTILE = "[bold]x[/nope]\x1b]0;title\x07\x9b2J\u202e\n"
HOSTILE_AS_JSON = r'"[bold]x[/nope]\u001b]0;title\u0007\u009b2J\u202e\n"'
LEAVE_SCREEN = "\x1b[?1049l"
_HOME = "\x1b[H"
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


class Result(NamedTuple):
    status: int
    lines: list[str]
    stderr: str


def finish(process):
    lines = process.rest()
    return Result(process.wait(), lines, process.stderr)


def run(host, *words):
    return finish(host.command(*words))


def subscriber(host, *words):
    process = host.command("sub", *words)
    wait_until(lambda: process.stderr)
    assert process.stderr == "ready\n"
    return process


class Terminal:
    def __init__(self, screen):
        self._chunks = []
        self._reader = threading.Thread(target=self._collect, args=[screen], daemon=True)
        self._reader.start()

    def _collect(self, screen):
        # Linux ends a terminal's output with an error.
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):
            while chunk := stream.read(65536):
                self._chunks.append(chunk)

    @property
    def raw(self):
        return b"".join(self._chunks).decode(errors="replace").replace("\r", "")

    @property
    def text(self):
        return _ESCAPES.sub("", self.raw)

    def await_frame(self, *texts, size=None):
        """The lines of the latest whole frame, once it holds these texts and has that size."""

        def latest():
            frame = _ESCAPES.sub("", "".join(self.raw.split(_HOME)[-2:-1]))
            lines = frame.split("\n")
            fits = size in (None, (max(map(len, lines)), len(lines)))
            return fits and all(text in frame for text in texts) and lines

        return wait_until(latest)

    def await_end(self):
        self._reader.join(PATIENCE_S)
        return self


@contextmanager
def terminal(columns=80, rows=24):
    """Yields what is shown, and the descriptor for a command started inside the block."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (rows, columns))
    try:
        yield Terminal(screen), device
    finally:
        os.close(device)


@contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    try:
        yield writing
    finally:
        os.close(writing)


def imported_by(*words):
    """The modules that a command has loaded by its end."""
    code = (
        "import atexit, sys, odsbus._cli;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); odsbus._cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    return done.stdout, set(done.stderr.split())
