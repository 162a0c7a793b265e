"""The messages that are still in force, which a client gets first when it subscribes."""

import logging
from math import inf

from odsbus._protocol.subjects import common
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing.replacement import ReplacedNames, replaced_at
from odsbus.daemons.link.processing.stored import StoredMessages, packed
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import matches

MAX_MESSAGES = 100_000
MAX_BYTES = 512 << 20
_OWNER = "preload"
_DOUBT_S = 7 * 86400  # How long a loss is reported, if the lost messages' validity is unknown.
_REPORT_S = 30 * 3600  # The longest TAF. A report without an end stays so long beside the next.
_MAX_COMPARED = 20  # Of an aerodrome's reports. More are kept only if their times are unreadable.

_log = logging.getLogger("odsbus.link")


class CurrentMessages:
    """Keeps each message on the patterns of `preload` until it expires or is surely replaced."""

    def __init__(self, store: LinkStore, patterns: list[str], now: float) -> None:
        self._store, self.stored = store, StoredMessages(store, _OWNER)
        self._replaced = ReplacedNames(store)
        saved = store.all(_OWNER)
        for pattern in saved.keys() - patterns:
            store.put(_OWNER, pattern, None)
            for one in self.stored.where("pattern = ?", pattern):
                self.stored.remove(one)
        self._facts = {one: saved.get(one, {"since": now}) for one in patterns}
        for pattern, facts in self._facts.items():
            self._save(pattern)
            if facts.get("has_uncertified"):
                self.note_loss(pattern, "messages that were not certified, in a restart", now)

    @property
    def since(self) -> dict[str, float]:
        """Each pattern, and when the gateway began to keep its messages."""
        return {pattern: facts["since"] for pattern, facts in self._facts.items()}

    def covering(self, pattern: str) -> str | None:
        return next((one for one in self._facts if matches(one, pattern)), None)

    def overlapping(self, pattern: str) -> list[str]:
        return [one for one in self._facts if common(one.encode(), pattern.encode())]

    def doubt(self, pattern: str, now: float) -> str:
        """Why a preload of the pattern may be incomplete, or ""."""
        kept = self.overlapping(pattern)
        if not self.covering(pattern):
            return (
                f"the gateway keeps only {', '.join(kept)}"
                if kept
                else "the gateway keeps none of it"
            )
        losses = (self._facts[one] for one in kept if now < self._facts[one].get("lost_until", 0))
        return next((f"the gateway may have lost {one['lost']}" for one in losses), "")

    def note_loss(self, pattern: str, what: str, now: float, until: float = inf) -> None:
        until = until if until < inf else now + _DOUBT_S
        if pattern in self._facts and until > (before := self._facts[pattern].get("lost_until", 0)):
            if before < now:
                _log.warning("the preload of %s may lack %s", pattern, what)
            self._save(pattern, lost=what, lost_until=until)

    def keep(self, pattern: str, content: MessageContent, is_certified: bool, now: float) -> None:
        """Raises ValueError for a message that cannot be stored."""
        if pattern not in self._facts:
            return
        if not is_certified and not self._facts[pattern].get("has_uncertified"):
            self._save(pattern, has_uncertified=True)
        data, end = packed(content), content.validity.end
        until = min(inf if end is None else end, content.expires or inf)
        until = min(until, self._replaced.replaced_at(content))
        for one in self.stored.copies_of(content, data):
            self.stored.remove(one)
        # An amendment stays as long as what it amends.
        if content.references.may_amend_any:
            until = max(until, self.stored.last_due(content.subject))
        if content.references.replaces:
            until = self._replace(content, until, now)
        if until > now:
            self.stored.add(pattern, content, data, until)
        while self.stored.count > MAX_MESSAGES or self.stored.bytes > MAX_BYTES:
            [oldest] = self.stored.where("TRUE", limit=1)
            self.stored.remove(oldest)
            self.note_loss(oldest.pattern, "old messages, for lack of room", now, oldest.due)

    def expire(self, now: float) -> None:
        for one in self.stored.due(now, limit=1000):
            self.stored.remove(one)

    def _replace(self, content: MessageContent, until: float, now: float) -> float:
        """Ends the messages that it replaces. Returns until when it is itself to be kept."""
        references, found = content.references, self.stored.amended_by(content)
        self._replaced.add(content, now)
        if is_report := references.editions and references.names == references.editions.keys():
            found = [one for one in found if one.subject == content.subject][-_MAX_COMPARED:]
        amended_until, outdated_at = -inf, inf
        for one in found:
            before = self.stored.content(one)
            due = min(one.due, replaced_at(before, content, now))
            if is_report:
                # Reports can come out of order.
                outdated_at = min(outdated_at, replaced_at(content, before, now))
                is_next = before.source == content.source and one.names <= references.names
                if due == inf and is_next:
                    due = now + _REPORT_S
            if due <= now:
                self.stored.remove(one)
            else:
                self.stored.shorten(one, due)
                amended_until = max(amended_until, due)
        return min(outdated_at, max(until, amended_until) if references.amends else until)

    def _save(self, pattern: str, **facts: object) -> None:
        self._facts[pattern] |= facts
        self._store.put(_OWNER, pattern, self._facts[pattern])
