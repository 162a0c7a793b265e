"""Remembers a session's earlier filters, to tell which kept messages its client already has."""

from typing import Any

from odsbus._protocol.subjects import common
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.content.structure import names
from odsbus.daemons.link.processing import filters
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import matches

MAX_CHANGES = 8  # Forgetting an older one can repeat a message, but never loses one.
_FACT = "earlier rules"
_SELECTING = names("""match drop kinds issued effective expiry during band_ft area corridor
    corridor_km preload""")


def selecting(rules: list[Rule], pattern: str = ">") -> list[Rule]:
    """The parts of the rules that decide which of the pattern's kept messages are sent."""
    found = ({name: one for name, one in rule.items() if name in _SELECTING} for rule in rules)
    return [
        one for one in found if len(one) > 1 and common(one["match"].encode(), pattern.encode())
    ]


class EarlierRules:
    """Each entry has the `rules`, and under `judged` the ids of kept messages that they judged.

    For each pattern that is `[newest, after, last, *sent]`: all ids up to `newest`, except
    those after `after` and up to `last` that an unfinished preload had not `sent`.
    """

    def __init__(self, store: LinkStore, owner: str) -> None:
        self._store, self._owner = store, owner
        self._entries: list[dict[str, Any]] = store.get(owner, _FACT, [])

    def add(self, rules: list[Rule], judged: dict[str, list[int]]) -> None:
        self._save([*self._entries, {"rules": selecting(rules), "judged": judged}][-MAX_CHANGES:])

    def have_judged(self, pattern: str, id: int) -> bool:
        return any(_has_judged(one, pattern, id) for one in self._entries)

    def have_passed(self, pattern: str, id: int, content: MessageContent) -> bool:
        return any(_has_judged(one, pattern, id) and _passes(one, content) for one in self._entries)

    def forget(self, pattern: str, unsent: MessageContent | None = None) -> None:
        """Forgets the pattern, or only the rules that passed a message which was then not sent."""
        found = [
            one
            for one in self._entries
            if pattern in one["judged"] and (unsent is None or _passes(one, unsent))
        ]
        for one in found:
            del one["judged"][pattern]
        if found:
            self._save([one for one in self._entries if one["judged"]])

    def _save(self, entries: list[dict[str, Any]]) -> None:
        self._entries = entries
        self._store.put(self._owner, _FACT, entries or None)


def _has_judged(entry: dict[str, Any], pattern: str, id: int) -> bool:
    newest, after, last, *sent = entry["judged"].get(pattern, (0, 0, 0))
    return id <= newest and (not after < id <= last or id in sent)


def _passes(entry: dict[str, Any], content: MessageContent) -> bool:
    rules = [one for one in reversed(entry["rules"]) if matches(one["match"], content.subject)]
    settings = {name: one for rule in rules for name, one in rule.items()}
    return settings.get("preload", True) and not filters.drop_reason(content, settings)
