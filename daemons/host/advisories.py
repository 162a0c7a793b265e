"""Advisories: what this daemon notices, published to its own clients on `_ODS.` and logged."""

from collections import Counter, deque
from typing import NamedTuple

from odsbus.daemons.host.clock import Clock

_GOOD_NEWS = (
    "host.up",
    "host.recovered",
    "interface.up",
    "multicast.restored",
    "ledger.recovered",
    "key.reloaded",
    "config.reloaded",
    "site.up",
    "nats.up",
)
_MAX_LOG_LINES = 1000
_MAX_RECENT = 512  # Past it the one that has not recurred for longest is forgotten.


class Advisory(NamedTuple):
    topic: str
    text: str
    fields: dict[str, object]
    at: float  # The latest time.
    times: int


def _sendable(text: str) -> str:
    """It may quote a path that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


class Advisories:
    def __init__(self, clock: Clock) -> None:
        # Level, text, topic and fields.
        self.log: deque[tuple[str, str, str, dict[str, object]]] = deque(maxlen=_MAX_LOG_LINES)
        self.troubles: dict[str, str] = {}  # What is wrong right now, for `status`.
        self.counts: Counter[str] = Counter()  # By topic.
        self.recent: dict[str, Advisory] = {}  # By text, the oldest first.
        self._begun: dict[str, Advisory] = {}
        self._clock = clock
        self.queued: list[tuple[bytes, dict[str, object]]] = []

    def tell(self, topic: str, text: str, **fields: object) -> None:
        text = _sendable(text)
        self.log.append(("INFO" if topic in _GOOD_NEWS else "WARNING", text, topic, fields))
        self.queued.append((f"_ODS.{topic}".encode(), {"text": text, **fields}))
        self.counts[topic] += 1
        before = self.recent.pop(text, None)
        times = before.times + 1 if before else 1
        self.recent[text] = Advisory(topic, text, fields, self._clock.now, times)
        if len(self.recent) > _MAX_RECENT:
            del self.recent[next(iter(self.recent))]

    def begin(self, trouble: str, topic: str, text: str, **fields: object) -> None:
        text = _sendable(text)
        if self.troubles.get(trouble) != text:
            self.troubles[trouble] = text
            self.tell(topic, text, **fields)
            self._begun = {key: told for key, told in self._begun.items() if key in self.troubles}
            self._begun[trouble] = self.recent[text]

    def lasting(self) -> list[Advisory]:
        """The advisory that began each of the troubles."""
        return [told for trouble, told in self._begun.items() if trouble in self.troubles]

    def end(self, trouble: str, topic: str, text: str, **fields: object) -> None:
        if self.troubles.pop(trouble, None):
            self.tell(topic, text, **fields)

    def clear(self, trouble: str) -> None:
        """End a condition without an advisory."""
        self.troubles.pop(trouble, None)

    def take_queued(self) -> list[tuple[bytes, dict[str, object]]]:
        """Subjects and values. `tell` only queues them, since a channel can give rise to an
        advisory while it is being written to."""
        queued, self.queued = self.queued, []
        return queued
