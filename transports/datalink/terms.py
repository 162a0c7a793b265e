"""The rules that both ends apply, and what they give each subject: priority, links and so on."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from odsbus._protocol.subjects import covers

DEFAULT_PRIORITY, URGENT, MAX_PRIORITY = 4, 7, 9
CONTROL = MAX_PRIORITY + 1
ROUTINE_SHARE = 0.8  # The rest of each queue is kept for what is urgent.
MAX_SECURITY = 9
_CACHED_SUBJECTS = 10_000


def matches(pattern: str, subject: str) -> bool:
    return covers(pattern.encode(), subject.encode())


@dataclass
class SessionTerms:
    """Set by the gateway, which sends these fields by name. A client starts with the defaults."""

    rules: list[dict[str, Any]] = field(default_factory=list)
    links: dict[str, dict[str, Any]] = field(default_factory=dict)  # By class, the best first.
    levels: list[list[Any]] = field(default_factory=list)  # Patterns with their security.
    clearance: int = MAX_SECURITY
    publish: list[str] = field(default_factory=lambda: [">"])
    # Ids by name, of the dictionaries that both ends have.
    dictionaries: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settings = lru_cache(_CACHED_SUBJECTS)(self._settings)

    def _settings(self, subject: str) -> dict[str, Any]:
        """The subject's settings. Each comes from the first matching rule that has it."""
        found = [rule for rule in self.rules if subject and matches(rule["match"], subject)]
        return {name: one for rule in reversed(found) for name, one in rule.items()}

    def priority(self, subject: str, asked: object) -> int:
        is_fit = type(asked) is int and 0 <= asked <= MAX_PRIORITY
        return int(self.settings(subject).get("priority", asked if is_fit else DEFAULT_PRIORITY))

    def security(self, subject: str, asked: object = 0) -> int:
        """The subject's level, or `asked` if that is higher. An invalid one exceeds all levels."""
        level = asked if type(asked) is int and asked >= 0 else MAX_SECURITY + 1
        names, tokens = [subject] * bool(subject), subject.split(".")
        if self.levels and tokens[:3:2] == ["ODS", "modify"]:  # An object's change has its level.
            tokens[2] = "create"
            names += [".".join(tokens[:end]) for end in range(4, len(tokens))]
        found = (one for pattern, one in self.levels for name in names if matches(pattern, name))
        return max([level, *map(int, found)])

    def route(self, subject: str, security: int) -> tuple[str, ...]:
        """The classes of link that may carry the subject, the best first."""
        secure = [name for name, link in self.links.items() if link["security"] >= security]
        return tuple(one for one in self.settings(subject).get("links", secure) if one in secure)

    def permitted_security(self, subject: str, asked: object = 0) -> int | None:
        """The message's security level, or None if that is too high for the client or its links."""
        level = self.security(subject, asked)
        return level if level <= self.clearance and self.route(subject, level) else None

    def compression(self, subject: str, link: str) -> str:
        chosen = self.settings(subject).get("compression")
        if isinstance(chosen, dict):
            chosen = chosen.get(link)
        method, _, name = str(chosen or self.links[link]["compression"]).partition(":")
        return self.dictionaries.get(name, method)
