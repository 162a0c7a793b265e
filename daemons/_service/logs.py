"""A server's log: a line for each event on stderr, as text or JSON, at a bounded rate.

Use `logging` below the logger `odsbus`. `extra={"topic": ..., "fields": {...}}` is optional.

Lines of the `AUDIT_TOPICS` are written at any level, and say on which host and by which user. Other
lines cannot displace them: they have rate limits and room in the queue of their own.
"""

import contextlib
import json
import logging
import os
import queue
import re
import socket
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
_ACTS = ("admin.done", "admin.failed", "ledger.retired")
# Programs can do these as often as they like, so they have a rate limit.
_FREQUENT_ACTIONS = ("purge", "certify", "backup", "push_out", "edit", "call")
_REFUSALS = ("access.refused", "access.left_out", "limit.refused", "client.refused", "peer.refused")
_OTHER_AUDITED = ("client.connected", "objects.purged", "config.failed", "key.failed")
AUDIT_TOPICS = frozenset((*_ACTS, *_REFUSALS, *_OTHER_AUDITED))
# A line is left out if this many wait: any line, an audit line with a rate limit, and one without.
_QUEUED_LINES, _QUEUED_LIMITED_AUDIT_LINES, _QUEUED_AUDIT_LINES = 1000, 5000, 25_000
_ORIGIN_FIELDS = ("host", "user", "pid")
_LAST_OUTPUT_S = 1.0
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")

_host_name = ""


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
    logger, handler = logging.getLogger("odsbus"), _StderrHandler(style)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.finish()


def name_host(name: str) -> None:
    """Give audit lines the host's name on the bus, in place of the machine's."""
    global _host_name
    _host_name = name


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

    def __init__(self, style: LogStyle) -> None:
        super().__init__()
        self._as_json = style.format == "json"
        self._least_level = LEVELS[style.level]
        self._journal = _is_journal(2)
        self._limit, self._audit_limit = RateLimit(), RateLimit()
        self._unread = {"lines": 0, "audit lines": 0}
        self._warned: set[str] = set()  # Loggers, and the first words of topics.
        self._guard = threading.Lock()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        topic = getattr(record, "topic", None)
        fields = ({"topic": topic} if topic else {}) | getattr(record, "fields", {})
        may_end_warning = self._follow_warnings(record, topic)
        if topic in AUDIT_TOPICS:
            self._emit_audit_line(record, fields)
        elif record.levelno >= self._least_level or may_end_warning:
            with self._guard:
                is_admitted = self._limit.admits(topic or str(record.msg))
            if is_admitted and self._has_room(_QUEUED_LINES, "lines"):
                self._lines.put(self._line(record.levelno, self.format(record), fields))

    def _follow_warnings(self, record: logging.LogRecord, topic: str | None) -> bool:
        """Whether this may be the end of a warning, such as `host.up` after `host.down`. Without
        a topic, that is its logger's next line."""
        kind = topic.partition(".")[0] if topic else record.name
        with self._guard:
            has_warned = kind in self._warned
            if record.levelno >= logging.WARNING:
                self._warned.add(kind)
            elif not topic:
                self._warned.discard(kind)
        return has_warned or topic == "trouble.ended"

    def _emit_audit_line(self, record: logging.LogRecord, fields: dict[str, object]) -> None:
        most = _QUEUED_AUDIT_LINES
        if fields["topic"] not in _ACTS or fields.get("action") in _FREQUENT_ACTIONS:
            most = _QUEUED_LIMITED_AUDIT_LINES
            with self._guard:
                if not self._audit_limit.admits(_audit_kind(record, fields)):
                    return
        if self._has_room(most, "audit lines"):
            fields = {"host": _host_name or socket.gethostname()} | fields
            text = self.format(record)
            if not self._as_json:
                known = [key for key in _ORIGIN_FIELDS if fields.get(key) is not None]
                text += f" [{' '.join(f'{key}={fields[key]}' for key in known)}]"
            self._lines.put(self._line(record.levelno, text, fields))

    def _has_room(self, most: int, what: str) -> bool:
        with self._guard:
            is_full = self._lines.qsize() >= most
            self._unread[what] += is_full
        return not is_full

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
            left_out = self._limit.poll_left_out(at_once) | self._audit_limit.poll_left_out(at_once)
            unread = {}
            if at_once or self._lines.empty():
                unread, self._unread = self._unread, dict.fromkeys(self._unread, 0)
        texts = {f"{n} more lines of {topic} were left out": n for topic, n in left_out.items()}
        why = "since the log was not read in time"
        texts |= {f"{n} {what} were left out, {why}": n for what, n in unread.items() if n}
        for text, count in texts.items():
            yield self._line(logging.WARNING, text, {"topic": "log.left_out", "count": count})


def _audit_kind(record: logging.LogRecord, fields: dict[str, object]) -> str:
    """The audit lines that share a rate limit. One user's do not count against another's."""
    detail = fields.get("action") or (record.msg != "%s" and record.msg)
    user = f" by uid {fields['user']}" if "user" in fields else ""
    return f"{fields['topic']}{f' ({detail})' if detail else ''}{user}"


def _is_journal(descriptor: int) -> bool:
    """The variable alone is not proof: a child inherits it, whatever its stderr is."""
    with contextlib.suppress(OSError):
        stream = os.fstat(descriptor)
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False
