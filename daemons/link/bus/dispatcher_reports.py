"""Reports to dispatchers: the programs on the bus that look after the gateway's clients."""

import logging
import secrets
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
        if (
            type(copies) is not list
            or type(summaries) is not list
            or len(copies) + len(summaries) > 100
        ):
            raise ValueError("the types are lists of up to 100 patterns")
        patterns = {"copy": copies, "summary": summaries}
        for pattern in copies + summaries:
            check_pattern(pattern)
        others = {
            name: one for name, one in self.followers.get(client, {}).items() if name != dispatcher
        }
        if len(others) >= MAX_FOLLOWERS:
            raise ValueError(f"{client} has {MAX_FOLLOWERS} followers already")
        self.followers[client] = others | (
            {check_name(dispatcher): patterns} if copies or summaries else {}
        )
        self._store.put("followers", client, self.followers[client] or None)

    def report_acknowledged(self, client: str, fields: Fields, security: int, now: float) -> None:
        subject = fields["subject"]
        # Skip reports themselves, or a dispatcher behind a link would get copies of copies.
        if matches(f"{self._prefix}.>", subject):
            return
        summary = {
            "client": client,
            "acknowledged": now,
            "subject": subject,
            "id": fields.get("id"),
        }
        summary["bytes"] = len(value_bytes(fields["value"])) - 1
        for dispatcher, patterns in self.followers.get(client, {}).items():
            if any(matches(one, subject) for one in patterns["copy"]):
                rest = {
                    name: fields[name]
                    for name in ("publisher", "headers", "value")
                    if name in fields
                }
                self._send(dispatcher, client, "copy", summary | rest, security)
            elif any(matches(one, subject) for one in patterns["summary"]):
                self._send(dispatcher, client, "summary", summary, security)

    def report_status(self, client: ClientSettings, what: str, **facts: Any) -> None:
        _log.log(
            logging.INFO if what == "reachable" else logging.WARNING, "%s is %s", client.name, what
        )
        names = {client.dispatcher, *self.followers.get(client.name, ())} - {None}
        for dispatcher in sorted(map(str, names)) or ["nobody"]:
            self._send(
                dispatcher, client.name, what, {"client": client.name, **facts}, 0, is_status=True
            )

    def _send(
        self,
        dispatcher: str,
        client: str,
        what: str,
        value: Fields,
        security: int,
        is_status: bool = False,
    ) -> None:
        try:
            if self._bus_publisher.bytes > MAX_BYTES * (1.1 if is_status else 1):
                raise ValueError(f"{MAX_BYTES >> 20} MB of them wait for the bus")
            headers = {"security": security} | (
                {"dropped_before": self._dropped} if self._dropped else {}
            )
            self._bus_publisher.add(
                f"{self._prefix}.to.{dispatcher}.{client}.{what}",
                value,
                headers,
                secrets.token_hex(12),
            )
            self._dropped = 0
        except ValueError as error:
            if not self._dropped:
                _log.error("reports to dispatchers are dropped: %s", error)
            self._dropped += 1
