"""A server's log: a line for each event on stderr, as text or JSON, at a bounded rate.

Use `logging` below the logger `odsbus`. `extra={"topic": ..., "fields": {...}}` is optional.
"""

import contextlib
import json
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from odsbus.daemons._service.config import ConfigTable, one_of

FORMATS = ("text", "json")
LEVELS = {"info": logging.INFO, "warning": logging.WARNING}
# For each topic in a period. It is enough to name every host of a full bus once.
BURST_LINES = 200
PERIOD_S = 60.0
_MAX_TOPICS = 256
_QUEUED_LINES = 1000
_LAST_OUTPUT_S = 1.0
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True, slots=True)
class LogStyle:
    """The log's format and level, as the user chose them."""

    format: str = "text"
    level: str = "info"


def read_style(document: ConfigTable, log_format: str | None = None) -> LogStyle:
    """Reads the table `[log]`. The option `--log-format` overrides it."""
    table = document.table("log").only("format", "level")
    in_file = table.parsed("format", one_of(FORMATS))
    level = table.parsed("level", one_of(LEVELS))
    return LogStyle(log_format or in_file or "text", level or "info")


@contextlib.contextmanager
def to_stderr(style: LogStyle) -> Iterator[None]:
    """Logging never blocks: if nobody reads stderr, lines are dropped and counted."""
    logger, handler = logging.getLogger("odsbus"), _StderrHandler(style.format == "json")
    logger.setLevel(LEVELS[style.level])
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.finish()


class RateLimit:
    """Admits `BURST_LINES` lines of each topic in a period, and counts the rest."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._ends_at = clock() + PERIOD_S
        self._counts: dict[str, int] = {}

    def admits(self, topic: str) -> bool:
        if topic not in self._counts and len(self._counts) >= _MAX_TOPICS:
            topic = "other topics"
        self._counts[topic] = self._counts.get(topic, 0) + 1
        return self._counts[topic] <= BURST_LINES

    def poll_left_out(self, at_once: bool = False) -> dict[str, int]:
        """How many lines of each topic were not admitted, when a period has ended."""
        if self._clock() < self._ends_at and not at_once:
            return {}
        counts, self._counts, self._ends_at = self._counts, {}, self._clock() + PERIOD_S
        return {topic: n - BURST_LINES for topic, n in counts.items() if n > BURST_LINES}


class _StderrHandler(logging.Handler):
    """Formats and limits log lines, and writes them to stderr on a thread of its own."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._journal = _is_journal(2)
        self._limit = RateLimit()
        self._unread = 0
        self._guard = threading.Lock()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        topic = getattr(record, "topic", None)
        with self._guard:
            if not self._limit.admits(topic or str(record.msg)):
                return
            if self._lines.qsize() >= _QUEUED_LINES:
                self._unread += 1
                return
        fields = ({"topic": topic} if topic else {}) | getattr(record, "fields", {})
        self._lines.put(self._line(record.levelno, self.format(record), fields))

    def finish(self) -> None:
        self._lines.put(None)
        self._writer.join(_LAST_OUTPUT_S)

    def _line(self, level: int, text: str, fields: dict[str, object]) -> str:
        now, name = datetime.now().astimezone(), logging.getLevelName(level)
        if self._as_json:
            own = {"time": now.isoformat(timespec="milliseconds"), "level": name.lower()}
            line = json.dumps(own | {"text": text} | fields | own, default=str)
        else:  # Names come from other programs, and must not be able to start a line.
            line = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
            line = line if self._journal else f"{now:%Y-%m-%dT%H:%M:%S%z} {name} {line}"
        return f"<{_PRIORITIES.get(level, 7)}>{line}" if self._journal else line

    def _write(self) -> None:
        line: str | None = ""
        while line is not None:
            try:
                line = self._lines.get(timeout=1)
            except queue.Empty:
                line = ""
            for one in [line, *self._summaries(at_once=line is None)]:
                data = f"{one}\n".encode(errors="backslashreplace") if one else b""
                # Not through sys.stderr: a blocked write would hold its lock, which exit needs.
                with contextlib.suppress(OSError):
                    while data:
                        data = data[os.write(2, data) :]

    def _summaries(self, at_once: bool) -> Iterator[str]:
        with self._guard:
            left_out = self._limit.poll_left_out(at_once)
            unread = self._unread if at_once or self._lines.empty() else 0
            self._unread -= unread
        texts = {f"{n} more lines of {topic} were left out": n for topic, n in left_out.items()}
        if unread:
            texts[f"{unread} lines were left out, since the log was not read in time"] = unread
        for text, count in texts.items():
            yield self._line(logging.WARNING, text, {"topic": "log.left_out", "count": count})


def _is_journal(descriptor: int) -> bool:
    """The variable alone is not proof: a child inherits it, whatever its stderr is."""
    with contextlib.suppress(OSError):
        stream = os.fstat(descriptor)
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False
