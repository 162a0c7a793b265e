"""Advisories: what this daemon notices, published to its own clients on `_ODS.` and logged."""

from collections import Counter, deque
from typing import NamedTuple

from odsbus._bounded import BoundedDict
from odsbus.daemons.host.clock import Clock

_GOOD_NEWS = (".up", ".recovered", ".restored", ".reloaded")  # The endings of such topics.
_ABOUT = ("host", "site", "client")  # The fields that say whose trouble it is.
_MAX_RECENT = 512  # Beyond this, the advisory that has not recurred for longest is forgotten.


class Advisory(NamedTuple):
    """The latest advisory with some text, and how often that text has recurred."""

    topic: str
    text: str
    fields: dict[str, object]
    at: float  # The latest time.
    times: int


def _sendable(text: str) -> str:
    """Escapes what is not UTF-8, such as a quoted path."""
    return text.encode(errors="backslashreplace").decode()


class Advisories:
    """Queues advisories for clients and the log, and tracks the conditions that still hold."""

    def __init__(self, clock: Clock) -> None:
        # Level, text, topic and fields. Emptied after each step: the log applies the limits.
        self.log: deque[tuple[str, str, str, dict[str, object]]] = deque()
        self.conditions: dict[str, Advisory] = {}  # What is wrong now.
        self.counts: Counter[str] = Counter()  # By topic.
        self.recent = BoundedDict[str, Advisory](_MAX_RECENT)  # By text, the oldest first.
        self._clock = clock
        self.queued: list[tuple[bytes, dict[str, object]]] = []

    def tell(self, topic: str, text: str, **fields: object) -> None:
        text = _sendable(text)
        self.log.append(("INFO" if topic.endswith(_GOOD_NEWS) else "WARNING", text, topic, fields))
        self.queued.append((f"_ODS.{topic}".encode(), {"text": text, **fields}))
        self.counts[topic] += 1
        before = self.recent.get(text)
        times = before.times + 1 if before else 1
        self.recent[text] = Advisory(topic, text, fields, self._clock.now, times)

    def note(self, topic: str, text: str, **fields: object) -> None:
        """A line for the log alone."""
        self.log.append(("INFO", _sendable(text), topic, fields))

    def begin(self, condition: str, topic: str, text: str, **fields: object) -> None:
        text = _sendable(text)
        if condition not in self.conditions or self.conditions[condition].text != text:
            self.tell(topic, text, **fields)
            self.conditions[condition] = self.recent[text]

    def keep(self, condition: str, topic: str, text: str, **fields: object) -> None:
        """Like `begin`, for a text with figures that change. Only a new topic is told."""
        before = self.conditions.get(condition)
        if before and before.topic == topic:
            self.conditions[condition] = before._replace(text=_sendable(text), fields=fields)
        else:
            self.begin_again(condition, topic, text, **fields)

    def begin_again(self, condition: str, topic: str, text: str, **fields: object) -> None:
        """Like `begin`, but it is told even if nothing has changed."""
        self.conditions.pop(condition, None)
        self.begin(condition, topic, text, **fields)

    def end(self, condition: str, topic: str, text: str, **fields: object) -> None:
        if self.conditions.pop(condition, None):
            self.tell(topic, text, **fields)

    def clear(self, condition: str) -> None:
        """End a condition without an advisory. The log still says so."""
        if ended := self.conditions.pop(condition, None):
            about = {key: ended.fields[key] for key in _ABOUT if ended.fields.get(key)}
            whose = "".join(f" of {one}" for one in about.values())
            text = f"the trouble {ended.topic}{whose} is no longer listed"
            self.note("trouble.ended", text, trouble=ended.topic, **about)

    def take_queued(self) -> list[tuple[bytes, dict[str, object]]]:
        """Subjects and values. `tell` only queues them, since a channel can give rise to an
        advisory while it is being written to."""
        queued, self.queued = self.queued, []
        return queued
