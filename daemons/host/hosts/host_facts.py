"""What the hosts of a bus remember about one of them, and tell each other."""

from dataclasses import dataclass, field

from odsbus._protocol.messages.hosts import MAX_DOMAINS, GroupTerm, HostDescription, ListedFacts


@dataclass(slots=True)
class HostFacts:
    """The domains in which a host has owned objects, and its standby groups and terms."""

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

    def listed(self) -> ListedFacts:
        terms = [GroupTerm(group, term) for group, term in self.terms.items()]
        domains, groups = sorted(self.domains), sorted(self.groups)
        return ListedFacts(domains, self.any_domain, groups, terms, self.revision)


def facts_of(listed: ListedFacts | HostDescription) -> HostFacts:
    terms = {one.group: one.term for one in listed.terms}
    domains, groups = set(listed.domains), set(listed.groups)
    return HostFacts(domains, listed.any_domain, groups, terms, listed.revision)
