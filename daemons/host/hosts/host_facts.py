"""What the hosts of a bus remember about one of them, and tell each other."""

from dataclasses import dataclass, field
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import frames
from odsbus.transports.certified.listener_records import read_number

MAX_DOMAINS = 64  # A host that has owned objects in more counts for every domain.
MAX_GROUPS = 20_000  # As many as a host can have members.


@dataclass(slots=True)
class HostFacts:
    domains: set[str] = field(default_factory=set)  # In which it has ever owned objects.
    any_domain: bool = False  # `domains` may be incomplete.
    # Only the host itself changes the next two. Of two copies, that of the higher revision holds.
    groups: set[str] = field(default_factory=set)  # In which it has a member.
    terms: dict[str, int] = field(default_factory=dict)  # By group: when it was last active.
    revision: int = 0

    def listed_domains(self) -> list[str] | None:
        return None if self.any_domain else sorted(self.domains)

    def add_domains(self, domains: list[str] | None) -> bool:
        """None means that they are unknown. Returns whether that was news."""
        before = (len(self.domains), self.any_domain)
        for domain in domains or ():
            if len(self.domains) < MAX_DOMAINS:
                self.domains.add(domain)
        self.any_domain |= domains is None or not self.domains.issuperset(domains)
        return before != (len(self.domains), self.any_domain)

    def merge(self, other: "HostFacts") -> bool:
        """Returns whether `other` had news."""
        is_news = self.add_domains(sorted(other.domains))
        if other.revision > self.revision:
            self.groups, self.terms, self.revision = other.groups, other.terms, other.revision
            self.any_domain = other.any_domain
            return True
        return is_news

    def fields(self) -> dict[str, Any]:
        return {
            "domains": sorted(self.domains),
            "any_domain": self.any_domain,
            "groups": sorted(self.groups),
            "terms": [{"group": group, "term": term} for group, term in self.terms.items()],
            "revision": self.revision,
        }


def read_facts(fields: object) -> HostFacts:
    domains = frames.list_field(fields, "domains", str)
    groups = frames.list_field(fields, "groups", str)
    terms = frames.list_field(fields, "terms", dict)
    if len(domains) > MAX_DOMAINS or max(len(groups), len(terms)) > MAX_GROUPS:
        raise DecodeError("a host has too many domains or groups")
    return HostFacts(
        set(domains),
        frames.field(fields, "any_domain", bool),
        set(groups),
        {frames.field(one, "group", str): read_number(one, "term", 62) for one in terms},
        read_number(fields, "revision"),
    )
