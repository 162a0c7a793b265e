"""What dispatchers are told, and the profiles that they keep."""

import logging
import re
import secrets
from typing import Any

from odsbus.daemons._service.watch_relay import check_pattern
from odsbus.daemons.link.courier import Courier
from odsbus.daemons.link.settings import Client, check_name
from odsbus.transports.datalink.packing import Fields, value_bytes
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import matches

MAX_FOLLOWERS = 16
MAX_PROFILES = 10_000
MAX_BYTES = 256 << 20

_log = logging.getLogger("odsbus.link")


def check_profile_name(name: Any) -> str:
    if type(name) is not str or not re.fullmatch(r"[\w./ -]{1,100}", name):
        raise ValueError(
            f"{name!r:.60} is not a profile's name, such as flight/DLH12 or pilot/4711"
        )
    return name


class Dispatch:
    def __init__(self, store: LinkStore, courier: Courier, prefix: str) -> None:
        self.profiles: dict[str, list[dict[str, Any]]] = store.all("profiles")
        self.followers: dict[str, dict[str, dict[str, Any]]] = store.all("followers")  # By client.
        self._store, self._courier, self._prefix = store, courier, prefix
        self._dropped = 0

    def save_profile(self, name: str, rules: list[dict[str, Any]] | None) -> None:
        if rules is None:
            self.profiles.pop(name, None)
        elif name not in self.profiles and len(self.profiles) >= MAX_PROFILES:
            raise ValueError(f"there are {MAX_PROFILES:,} profiles already")
        else:
            self.profiles[name] = rules
        self._store.put("profiles", name, rules)

    def follow(self, dispatcher: str, client: str, copies: Any, summaries: Any) -> None:
        """With neither, it follows no more."""
        if (
            type(copies) is not list
            or type(summaries) is not list
            or len(copies) + len(summaries) > 100
        ):
            raise ValueError("the types are lists of up to 100 patterns")
        wish = {"copy": copies, "summary": summaries}
        for pattern in copies + summaries:
            check_pattern(pattern)
        others = {
            name: one for name, one in self.followers.get(client, {}).items() if name != dispatcher
        }
        if len(others) >= MAX_FOLLOWERS:
            raise ValueError(f"{client} has {MAX_FOLLOWERS} followers already")
        self.followers[client] = others | (
            {check_name(dispatcher): wish} if copies or summaries else {}
        )
        self._store.put("followers", client, self.followers[client] or None)

    def tell_acknowledged(self, client: str, fields: Fields, security: int, now: float) -> None:
        subject = fields["subject"]
        if matches(
            f"{self._prefix}.>", subject
        ):  # A dispatcher behind a link would get copies of copies.
            return
        summary = {
            "client": client,
            "acknowledged": now,
            "subject": subject,
            "id": fields.get("id"),
        }
        summary["bytes"] = len(value_bytes(fields["value"])) - 1
        for dispatcher, wish in self.followers.get(client, {}).items():
            if any(matches(one, subject) for one in wish["copy"]):
                rest = {
                    name: fields[name]
                    for name in ("publisher", "headers", "value")
                    if name in fields
                }
                self._send(dispatcher, client, "copy", summary | rest, security)
            elif any(matches(one, subject) for one in wish["summary"]):
                self._send(dispatcher, client, "summary", summary, security)

    def tell_all(self, client: Client, what: str, **facts: Any) -> None:
        _log.log(
            logging.INFO if what == "reachable" else logging.WARNING, "%s is %s", client.name, what
        )
        names = {client.dispatcher, *self.followers.get(client.name, ())} - {None}
        for dispatcher in sorted(map(str, names)) or ["nobody"]:
            self._send(
                dispatcher, client.name, what, {"client": client.name, **facts}, 0, is_vital=True
            )

    def _send(
        self,
        dispatcher: str,
        client: str,
        what: str,
        value: Fields,
        security: int,
        is_vital: bool = False,
    ) -> None:
        try:
            if self._courier.bytes > MAX_BYTES * (1.1 if is_vital else 1):
                raise ValueError(f"{MAX_BYTES >> 20} MB of them wait for the bus")
            headers = {"security": security} | (
                {"dropped_before": self._dropped} if self._dropped else {}
            )
            self._courier.add(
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
