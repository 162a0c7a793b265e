"""Reports to dispatchers: the programs on the bus that look after the gateway's clients."""

import logging
import secrets
import time
from typing import Any

from odsbus._protocol.subjects import check_pattern
from odsbus.daemons.link.bus.publisher import BusPublisher
from odsbus.daemons.link.settings import ClientSettings, check_name
from odsbus.transports.datalink.packing import Fields, value_bytes
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import matches

MAX_FOLLOWERS = 16
MAX_BYTES = 256 << 20

_log = logging.getLogger("odsbus.link")


class DispatcherReports:
    """Tracks which dispatchers follow each client, and queues the reports for them.

    They are told when a client becomes reachable or unreachable and when its session ends, and get
    a copy or a summary of the messages that it has acknowledged.
    """

    def __init__(self, store: LinkStore, bus_publisher: BusPublisher, prefix: str) -> None:
        self.followers: dict[str, dict[str, dict[str, Any]]] = store.all("followers")  # By client.
        self._store, self._bus_publisher, self._prefix = store, bus_publisher, prefix
        self._dropped = 0

    def follow(self, dispatcher: str, client: str, copies: Any, summaries: Any) -> None:
        """Sets the patterns to copy and to summarise. Two empty lists end the following."""
        if {type(copies), type(summaries)} != {list} or len(copies) + len(summaries) > 100:
            raise ValueError("the types are lists of up to 100 patterns")
        for pattern in copies + summaries:
            check_pattern(pattern)
        followers = dict(self.followers.get(client, {}))
        followers.pop(dispatcher, None)
        if len(followers) >= MAX_FOLLOWERS:
            raise ValueError(f"{client} has {MAX_FOLLOWERS} followers already")
        if copies or summaries:
            followers[check_name(dispatcher)] = {"copy": copies, "summary": summaries}
        self.followers[client] = followers
        self._store.put("followers", client, followers or None)

    def report_acknowledged(self, client: str, subject: str, item: Fields, security: int) -> None:
        # Skip reports themselves, or a dispatcher behind a link would get copies of copies.
        if matches(f"{self._prefix}.>", subject):
            return
        if item["op"] == "object":
            item = {"value": {name: item[name] for name in item if name not in ("op", "watch")}}
        item = {"value": None} | item
        summary = {"client": client, "acknowledged": time.time(), "subject": subject}
        summary |= {"id": item.get("id"), "bytes": len(value_bytes(item["value"])) - 1}
        content = {name: item[name] for name in ("publisher", "headers", "value") if name in item}
        for dispatcher, patterns in self.followers.get(client, {}).items():
            if any(matches(one, subject) for one in patterns["copy"]):
                self._send(dispatcher, "copy", summary | content, security, MAX_BYTES)
            elif any(matches(one, subject) for one in patterns["summary"]):
                self._send(dispatcher, "summary", summary, security, MAX_BYTES)

    def report_status(self, client: ClientSettings, what: str, **facts: Any) -> None:
        level = logging.INFO if what == "reachable" else logging.WARNING
        _log.log(level, "%s is %s", client.name, what)
        names = {client.dispatcher, *self.followers.get(client.name, ())} - {None}
        for dispatcher in sorted(map(str, names)) or ["nobody"]:
            self._send(dispatcher, what, {"client": client.name, **facts}, 0, 1.1 * MAX_BYTES)

    def _send(self, dispatcher: str, what: str, value: Fields, security: int, limit: float) -> None:
        subject = f"{self._prefix}.to.{dispatcher}.{value['client']}.{what}"
        headers = {"security": security}
        if self._dropped:
            headers["dropped_before"] = self._dropped
        try:
            if self._bus_publisher.bytes > limit:
                raise ValueError(f"{MAX_BYTES >> 20} MB of them wait for the bus")
            self._bus_publisher.add(subject, value, headers, secrets.token_hex(12))
            self._dropped = 0
        except ValueError as error:
            if not self._dropped:
                _log.error("reports to dispatchers are dropped: %s", error)
            self._dropped += 1
