"""Decides from when a kept message is surely replaced. In doubt the time is infinite."""

from collections.abc import Mapping
from math import inf

from odsbus.daemons.link.content.editions import superseded_at
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.content.references import References
from odsbus.transports.datalink.store import LinkStore

MAX_NAMES = 100_000
TABLES = (
    """CREATE TABLE IF NOT EXISTS replaced (id INTEGER PRIMARY KEY, name TEXT, security TEXT,
    since REAL, issued REAL, UNIQUE (name, security))""",
)


def replaced_at(old: MessageContent, new: MessageContent, now: float) -> float:
    """The time from which nothing of `old` is left, for any client that could get it."""
    before, after = old.references, new.references
    if not after.is_understood or _security(old) != _security(new):
        return inf
    times = dict.fromkeys(after.names, -inf) | dict.fromkeys(after.replaces, _start(new))
    # Two feeds' reports of one aerodrome both stay, since a client may take only one of them.
    is_same_feed = (old.subject, old.source) == (new.subject, new.source)
    for name, editions in before.editions.items():
        others = after.editions.get(name, []) if is_same_feed else []
        times[name] = max(
            min((superseded_at(one, other, now) for other in others), default=inf)
            for one in editions
        )
    cancelled = {name: times[name] for name in after.referred_notams}
    return _all_replaced_at(before, times, cancelled)


class ReplacedNames:
    """The latest names that were replaced, for a message that comes after its own replacement.

    The replacement itself may have expired by then.
    """

    def __init__(self, store: LinkStore) -> None:
        self._store = store

    def add(self, content: MessageContent, now: float) -> None:
        references = content.references
        if not references.is_understood:
            return
        for name in references.replaces - references.names:
            issued = min(now, content.validity.issued or now)
            row = name, _security(content), _start(content), issued
            last = self._store.insert("replaced", None, *row)
            self._store.run("DELETE FROM replaced WHERE id <= ?", last - MAX_NAMES)

    def replaced_at(self, content: MessageContent) -> float:
        """A message that was issued after the replacement only uses the name again."""
        sql = "SELECT since FROM replaced WHERE name = ? AND security = ? AND issued >= ?"
        test = _security(content), content.validity.issued or 0
        times = {
            name: since
            for name in content.references.names
            for (since,) in self._store.run(sql, name, *test)
        }
        return _all_replaced_at(content.references, times, times)


def _all_replaced_at(
    old: References, names: Mapping[str, float], notams: Mapping[str, float]
) -> float:
    """A message ends with all of its members, or with its NOTAMs if it has nothing else."""
    if "" in old.names:
        return inf
    by_name = max((names.get(one, inf) for one in old.names), default=inf)
    by_notam = max((notams.get(one, inf) for one in old.notams), default=inf)
    return by_name if old.outlasts_notams else min(by_name, by_notam)


def _start(new: MessageContent) -> float:
    """When a cancellation or a replacement takes effect."""
    references, spans = new.references, new.validity.spans
    if not (references.referred_notams or references.cancels_report):
        return -inf  # A corrected time slice was wrong from the start.
    if spans is None:
        has_start = new.document is not None or new.fields.get("valid_from") is not None
        return inf if has_start else -inf
    return max((start for start, _ in spans), default=-inf)


def _security(content: MessageContent) -> str:
    return repr(content.headers.get("security", 0))[:100]
