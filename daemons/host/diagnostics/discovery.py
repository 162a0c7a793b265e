"""Answers `bus.domains()` and `bus.servants()`, with only what the client's rules let it use."""

import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol.edits import edited_session
from odsbus._protocol.messages.base import checked
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.messages.to_daemon import ServantsRequest
from odsbus._protocol.subjects import Patterns, check_domain, narrowed
from odsbus._protocol.values.decode import decode
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.diagnostics.survey import Surveys
from odsbus.daemons.host.directory.offers import Directory
from odsbus.daemons.host.subsystem_base import Subsystem

_MAX_WAITING = 1000
_MAX_REPORT_BYTES = 1024 * 1024
_POLL_S = 0.01


@dataclass(eq=False)
class Discovery(Subsystem):
    """Domains come from a survey of the hosts, and servants from the directory."""

    _surveys: Surveys
    _directory: Directory
    # Requests for servants, until every host has said what it offers.
    _waiting: list[tuple[Connection, int, bytes]] = field(default_factory=list)

    def handle_domains(self, connection: Connection, number: int, _: dict[str, Any]) -> None:
        fields = {"id": number, "topic": "domains"}
        self._surveys.handle_request(connection, number, fields, partial(self._domains, connection))

    def handle_servants(self, connection: Connection, number: int, fields: dict[str, Any]) -> None:
        pattern = checked_pattern(ServantsRequest.read(fields).pattern)
        if len(self._waiting) >= _MAX_WAITING:
            connection.reply_error(number, f"{_MAX_WAITING} requests wait for other hosts already")
        else:
            self._waiting.append((connection, number, pattern))
            self._clock.wake()

    def step(self) -> None:
        if self._waiting and self._directory.is_complete():
            connection, number, pattern = self._waiting.pop(0)
            connection.reply(number, self._servants(connection, pattern))
        if self._waiting:
            self._clock.wake(self._clock.now + _POLL_S)

    def _domains(self, connection: Connection, reports: list[dict[str, Any]]) -> object:
        """By domain, the patterns of the tags that the client may watch."""
        reported = {one["host"]: _read_domains(one["data"]) for one in reports}
        names: set[str] = set()
        for source in self._roster.sources.values():
            if source.name:
                present = reported.get(source.name)
                names.update(source.facts.domains if present is None else present)
        allowed, found = _allowed(connection, "subscribe"), {}
        for name in sorted(names):
            with suppress(ValueError):  # Another host has sent a bad name.
                subjects = narrowed([b"ODS." + check_domain(name) + b".create.>"], allowed)
                if tags := [one.split(b".", 3)[3].decode() for one in subjects]:
                    found[name] = tags
        return found

    def _servants(self, connection: Connection, pattern: bytes) -> list[dict[str, Any]]:
        usable, found = Patterns(narrowed([pattern], _allowed(connection, "publish"))), []
        for offer in self._directory.all_servants():
            patterns = [one for one in offer.patterns if usable.meets(one.encode())]
            if patterns and edited_session(patterns[0].encode()) is None:
                where = {"name": offer.name, "host": offer.source.name, "patterns": patterns}
                found.append(where | {"methods": offer.methods})
        return found


def _allowed(connection: Connection, action: str) -> list[bytes]:
    if connection.access_check is None:
        return [b">"]
    return [one.encode() for one in connection.access_check.grant.subjects[action].patterns]


def _read_domains(data: bytes) -> list[str] | None:
    """None if the host could not report."""
    try:
        report = decode(zlib.decompressobj().decompress(data, _MAX_REPORT_BYTES))
        return checked(report, dict[str, list[str]]).get("domains")
    except (DecodeError, zlib.error):
        return None
