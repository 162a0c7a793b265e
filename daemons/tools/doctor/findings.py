"""What the doctor knows, and what it makes of that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

OK, NOTE, FAULT = "ok", "note", "fault"


class Finding(NamedTuple):
    check: str
    level: str
    text: str
    cure: str | None = None


class Overheard(NamedTuple):
    """A host whose heartbeats the doctor itself has seen. Anyone could have written them."""

    name: str
    interface: str
    group: str
    key: str | None
    is_dropped: bool  # They reach the interface, and no socket.


@dataclass(frozen=True, slots=True)
class Evidence:
    status: dict[str, Any]  # This host's, after the last survey.
    reports: list[dict[str, Any]]  # Of the hosts that answered, this one too.
    unanswered: list[str]
    overheard: list[Overheard]

    @property
    def name(self) -> str:
        return str(self.status["host"])

    @property
    def near(self) -> list[dict[str, Any]]:
        """The other hosts of this site."""
        return [host for host in self.status["hosts"] if not host["site"]]

    @property
    def heard(self) -> set[str]:
        return {host["name"] for host in self.near if host["heard"]} | {*self.status["unjoined"]}

    @property
    def uses_udp(self) -> bool:
        return self.status["interface"] is not None

    def conditions(self, topic: str) -> list[tuple[str, dict[str, Any]]]:
        """The lasting advisories of that topic, each with the host that has it."""
        pairs = [(report["host"], one) for report in self.reports for one in report["conditions"]]
        return [(host, one) for host, one in pairs if one["topic"] == topic]
