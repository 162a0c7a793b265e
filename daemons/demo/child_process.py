"""The base of the demo's daemons and programs."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path


class ChildProcess:
    """Starts `python -m ARGUMENTS` at once, with its stderr in a log file.

    The child must exit when its stdin closes, so that it ends even if the demo is killed.
    """

    def __init__(
        self, arguments: Sequence[str], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self._log = log
        with log.open("ab") as stderr:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                start_new_session=True,  # Otherwise Ctrl-C would end a daemon before its clients.
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """Uses SIGKILL, which also ends a process that hangs. There is no state worth saving."""
        with self._process:
            self._process.kill()

    def _read_line(self) -> str:
        assert self._process.stdout
        return self._process.stdout.readline().decode(errors="replace")

    def _log_lines(self) -> list[str]:
        return self._log.read_text(errors="replace").strip().splitlines()
