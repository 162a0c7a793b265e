"""Advisories: what this daemon notices, published to its own clients on `_ODS.` and logged."""

from collections import deque

from odsbus._codec import kinds
from odsbus.daemons.host.subscriptions import Subscriptions

_GOOD_NEWS = (
    "host.up",
    "host.recovered",
    "interface.up",
    "multicast.restored",
    "ledger.recovered",
    "key.reloaded",
    "config.reloaded",
    "site.up",
)
_MAX_LOG_LINES = 1000


class Advisories:
    def __init__(self, host_name: str) -> None:
        # Level, text, topic and fields.
        self.log: deque[tuple[str, str, str, dict[str, object]]] = deque(maxlen=_MAX_LOG_LINES)
        self.troubles: dict[str, str] = {}  # What is wrong right now, for `status`.
        self._publisher = host_name.encode()
        self._queued: list[tuple[bytes, dict[str, object]]] = []

    def tell(self, topic: str, text: str, **fields: object) -> None:
        self.log.append(("INFO" if topic in _GOOD_NEWS else "WARNING", text, topic, fields))
        self._queued.append((f"_ODS.{topic}".encode(), {"text": text, **fields}))

    def begin(self, trouble: str, topic: str, text: str, **fields: object) -> None:
        if self.troubles.get(trouble) != text:
            self.troubles[trouble] = text
            self.tell(topic, text, **fields)

    def end(self, trouble: str, topic: str, text: str, **fields: object) -> None:
        if self.troubles.pop(trouble, None):
            self.tell(topic, text, **fields)

    def publish(self, subscriptions: Subscriptions) -> bool:
        """Apart from `tell`, since a channel can give rise to an advisory as it is written to."""
        queued, self._queued = self._queued, []
        for subject, value in queued:
            for channel in subscriptions.find(subject):
                channel.add(kinds.MESSAGE, subject, value, b"", self._publisher)
        return bool(queued)
