"""The input and the output of the doctor's checks, and the ways in which they group hosts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from odsbus._cli.text import listed

_T = TypeVar("_T")

Direction = tuple[str, str]  # From a sender to a receiver.

OK, NOTE, FAULT = "ok", "note", "fault"


class Finding(NamedTuple):
    """One result of a check. `level` is OK, NOTE or FAULT."""

    check: str
    level: str
    text: str
    cure: str | None = None


class SniffedHost(NamedTuple):
    """A host whose heartbeats the doctor itself received. They are not authenticated."""

    name: str
    interface: str
    group: str
    key: str | None
    is_dropped: bool  # Its packets reach the interface, but no socket.

    @property
    def place(self) -> tuple[str, str]:
        return self.interface, self.group


@dataclass(frozen=True, slots=True)
class Evidence:
    """Everything that the doctor has gathered for its checks."""

    status: dict[str, Any]  # This host's, after the last survey.
    reports: list[dict[str, Any]]  # Of the hosts that answered, this one too.
    unanswered: list[str]
    sniffed: list[SniffedHost]

    @property
    def name(self) -> str:
        return str(self.status["host"])

    @property
    def site_hosts(self) -> list[dict[str, Any]]:
        """The other hosts of this site."""
        return [host for host in self.status["hosts"] if not host["site"]]

    @property
    def heard(self) -> set[str]:
        joined = {host["name"] for host in self.site_hosts if host["heard"]}
        return joined.union(self.status["unjoined"])

    @property
    def reused_names(self) -> set[str]:
        """Those of hosts that are up, and also of one that is not heard."""
        up = {host["name"] for host in self.site_hosts if host["state"] == "up"} | {self.name}
        return up & {
            host["name"] for host in self.site_hosts if host["state"] in ("silent", "gone")
        }

    @property
    def uses_udp(self) -> bool:
        return self.status["interface"] is not None

    @property
    def own_places(self) -> list[tuple[str, str]]:
        """Each interface of this host's daemon, with its group."""
        status = self.status
        return [(one["interface"], status["group"]) for one in status.get("lans", [status])]

    def own_conditions(self, *topics: str) -> list[dict[str, Any]]:
        return [one for one in self.status["conditions"] if one["topic"] in topics]

    def conditions(self, topic: str) -> list[tuple[str, dict[str, Any]]]:
        """The active conditions with that topic, each with the host that reports it."""
        pairs = [(report["host"], one) for report in self.reports for one in report["conditions"]]
        return [(host, one) for host, one in pairs if one["topic"] == topic]


def grouped(pairs: Iterable[tuple[_T, str]]) -> dict[_T, list[str]]:
    """The names for each value, the commonest value first."""
    groups: dict[_T, list[str]] = {}
    for value, name in pairs:
        groups.setdefault(value, []).append(name)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def by_value(evidence: Evidence, value_of: Callable[[Any], _T]) -> dict[_T, list[str]]:
    return grouped((value_of(report), report["host"]) for report in evidence.reports)


def describe_groups(groups: dict[Any, list[str]]) -> str:
    return "; ".join(f"{value} on {listed(names)}" for value, names in groups.items())


def by_common_end(directions: Iterable[Direction]) -> Iterator[tuple[str, list[Direction]]]:
    """Blames first the host that the most directions have in common, and a receiver in a tie."""
    left = sorted(directions)
    while left:
        ends = Counter((end, direction[end]) for direction in left for end in (1, 0))
        (end, name), _ = ends.most_common(1)[0]
        yield name, [one for one in left if one[end] == name]
        left = [one for one in left if one[end] != name]
