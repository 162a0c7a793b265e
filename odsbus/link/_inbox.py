"""The messages that a client has received and its program has not yet acknowledged."""

import time
from collections.abc import Callable
from typing import Any

from odsbus._errors import Refused
from odsbus._events import Gap, Message, attach
from odsbus.transports.datalink.packing import Codecs, Fields, pack
from odsbus.transports.datalink.provenance import verified
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import CONTROL


def message_of(fields: Fields) -> Message:
    """Raises ValueError if its provenance is not as the gateway signed it."""
    headers = fields["headers"] | {"link": fields["link"]}
    if "provenance" in headers:
        headers["provenance"] = verified(headers["provenance"], fields, fields["signer"])
    if headers.get("validity") == "not-yet-valid" and headers["valid_from"] <= time.time():
        headers["validity"] = "valid"
    if "validity" in headers and headers.get("valid_until", float("inf")) <= time.time():
        headers["validity"] = "expired"
    return Message(fields["subject"], fields["value"], fields["publisher"], headers)


class MessageInbox:
    """A queue on disk for each subscription."""

    def __init__(self, store: LinkStore, codecs: Codecs, max_bytes: int) -> None:
        self.patterns: list[str] = store.get("", "patterns", [])
        self._store, self._codecs, self._max_bytes = store, codecs, max_bytes
        self._bytes: float = store.run("SELECT total(length(data)) FROM inbox")[0][0]

    @property
    def filled(self) -> float:
        return self._bytes / self._max_bytes

    def open(self, pattern: str) -> None:
        if pattern not in self.patterns:
            self.patterns.append(pattern)
            self._store.put("", "patterns", self.patterns)

    def close(self, pattern: str) -> None:
        if pattern in self.patterns:
            self.patterns.remove(pattern)
            self._store.put("", "patterns", self.patterns)
        self._delete("owner = '' AND queue = ?", pattern)

    def add(self, fields: Fields, link: str) -> None:
        """Queues by priority. A gap comes first, and the end of a subscription last."""
        unread_gap = "SELECT 1 FROM inbox WHERE owner = '' AND queue = ? AND rank = ? AND NOT begun"
        if fields["op"] == "gap" and self._store.run(unread_gap, fields["pattern"], -CONTROL):
            return
        if fields["pattern"] in self.patterns:
            fixed = {"gap": CONTROL, "ended": -1}
            priority = fixed.get(fields["op"]) or fields["headers"]["priority"]
            data = pack(fields | {"link": link, "signer": self._store.get("", "signer")})
            self._store.insert("inbox", None, "", fields["pattern"], -priority, False, data)
            self._bytes += len(data)

    def first(self, pattern: str) -> int | None:
        sql = "SELECT id FROM inbox WHERE owner = '' AND queue = ? ORDER BY rank, id LIMIT 1"
        found = self._store.run(sql, pattern)
        return found[0][0] if found else None

    def take(self, row: int, ack: Callable[[], None]) -> Message | Gap:
        [[begun, data]] = self._store.run("SELECT begun, data FROM inbox WHERE id = ?", row)
        self._store.run("UPDATE inbox SET begun = 1 WHERE id = ?", row)
        fields = self._codecs.unpack(data)
        if fields["op"] == "ended":
            self.close(fields["pattern"])
            raise Refused(fields["reason"])
        event: Message | Gap
        try:
            event = Gap(fields["reason"]) if fields["op"] == "gap" else message_of(fields)
        except ValueError as error:
            event = Gap(f"a message on {fields['subject']} was dropped: {error}")
        attach(event, (ack, fields.get("id"), bool(begun)))
        return event

    def remove(self, row: int) -> None:
        self._delete("id = ?", row)

    def _delete(self, where: str, value: Any) -> None:
        sql = f"SELECT total(length(data)) FROM inbox WHERE {where}"
        self._bytes -= self._store.run(sql, value)[0][0]
        self._store.run(f"DELETE FROM inbox WHERE {where}", value)
