"""Takes each message of a session's subscriptions through its rules, and into its outbox."""

import time
from math import inf
from typing import TYPE_CHECKING, Any

from odsbus.daemons.link.content import validity
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import filters, multi_source, pipeline
from odsbus.daemons.link.processing.earlier_rules import EarlierRules, selecting
from odsbus.daemons.link.processing.notam_log import NotamLog
from odsbus.daemons.link.processing.stored import StoredMessage, StoredMessages, packed
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.packing import pack
from odsbus.transports.datalink.terms import matches

if TYPE_CHECKING:
    from odsbus.daemons.link.sessions.session import ClientSession

MAX_HELD = 10_000
_PRELOAD_SHARE = 0.5  # A preload pauses while the queue is fuller, to leave room for new messages.
_ROWS_AT_ONCE = 100
_MAX_AMENDED = 20  # An amendment of more kept messages is sent again without looking at them.


class MessageDelivery:
    """Queues messages as they come, from the preload, and when a held one becomes valid.

    The session's saved `preloads` has, for each pattern whose preload is under way, the ids in
    `CurrentMessages` after which it goes on and at which it ends, and then those that it has
    sent out of turn. When the filters change, the preload runs again and skips what the client has.
    """

    def __init__(self, session: "ClientSession") -> None:
        self._session, self._current = session, session.context.current
        store, owner = session.context.store, session.owner
        self._preferences = multi_source.SourcePreference()
        self._summariser = multi_source.Summariser(store, owner)
        self._notams = NotamLog(store, owner)
        self._earlier = EarlierRules(store, owner)
        self.held = StoredMessages(store, owner)
        labels = (one.label for one in session.outbox.items.values() if one.label.is_bulk)
        self._latest_due = max((one.due or inf for one in labels), default=0.0)

    @property
    def preloads(self) -> dict[str, list[int]]:
        return self._session.saved.get("preloads", {})  # type: ignore[no-any-return]

    def handle(self, pattern: str, content: MessageContent, now: float) -> None:
        session, subject = self._session, content.subject
        compliance, settings = session.compliance, session.terms.settings(subject)
        if lost := compliance.lost_before(pattern, content):
            reason = "some messages never reached the gateway, by their sequence numbers"
            session.note_lost(pattern, reason, lost)
        if (security := self._security(pattern, content)) is None:
            return
        marks: dict[str, Any] = {}
        if "interval_s" in settings and compliance.is_late(pattern, subject, settings, now):
            marks["late"] = True
        if pattern in self.preloads:
            self._preload_amended(pattern, content, now)
        if "validity" in settings and (missing := self._notams.add(content)):
            compliance.count("missing_notams", len(missing))
            marks["missing_notams"] = missing[:100]
        if not self._passes(pattern, content, now, marks):
            return
        if self._preferences.is_outranked(pattern, content, settings, now):
            compliance.count("filtered")
        elif not self._summariser.gather(pattern, content, security, settings, now):
            since = min(now, content.validity.issued or now) if "latency_s" in settings else now
            self._enqueue(pattern, content, security, now, marks, since)

    def start_preload(self, pattern: str, now: float) -> None:
        session, stored = self._session, self._current.stored
        is_asked = session.terms.settings(pattern).get("preload")
        is_on = self._current.overlapping(pattern) if is_asked is None else is_asked
        if is_on and (doubt := self._current.doubt(pattern, now)):
            session.notify_gap(pattern, f"the preload may be incomplete: {doubt}")
        if self._current.overlapping(pattern) and stored.count:
            session.save(preloads=self.preloads | {pattern: [0, stored.last_id]})

    def handle_new_rules(self, earlier: list[Rule], now: float) -> None:
        session, newest = self._session, self._current.stored.last_id
        self.held.make_all_due()
        judged = {}
        for pattern in session.saved["patterns"]:
            if (before := selecting(earlier, pattern)) == selecting(session.terms.rules, pattern):
                continue
            if self._current.overlapping(pattern):
                judged[pattern] = [newest, *self.preloads.get(pattern, (0, 0))]
            if any(one.keys() != {"match", "preload"} or not one["preload"] for one in before):
                self.start_preload(pattern, now)
        if judged:
            self._earlier.add(earlier, judged)

    def end(self, pattern: str) -> None:
        self._earlier.forget(pattern)
        self._end_preload(pattern)
        for one in self.held.where("pattern = ?", pattern):
            self.held.remove(one)

    def tick(self, now: float, until: float) -> None:
        """Held and preloaded messages wait for the next turn once `time.monotonic()` is `until`."""
        session = self._session
        for pattern, summary in self._summariser.take_due(now, session.context.settings.name):
            security = session.terms.permitted_security(
                summary.subject, summary.headers["security"]
            )
            if security is not None and pattern in session.saved["patterns"]:
                with session.containing_errors(pattern):
                    self._enqueue(pattern, summary, security, now, {}, now)
        for one in self.held.due(now, _ROWS_AT_ONCE):
            if time.monotonic() < until:
                self._release(one, now)
        for pattern in self.preloads:
            self._continue_preload(pattern, now, until)

    def _security(self, pattern: str, content: MessageContent) -> int | None:
        session, terms = self._session, self._session.terms
        subject, asked = content.subject, content.headers.get("security", 0)
        if (security := terms.permitted_security(subject, asked)) is None:
            session.compliance.count("withheld")
            if terms.security(subject, asked) <= terms.clearance:
                session.notify_gap(pattern, "a message was dropped: none of its links may carry it")
        return security

    def _passes(
        self, pattern: str, content: MessageContent, now: float, marks: dict[str, Any]
    ) -> bool:
        """Applies the rules. A message that is not yet valid is held, if there is room."""
        session = self._session
        verdict = pipeline.judge(content, session.terms.settings(content.subject), now)
        pipeline.count(verdict, session.compliance)
        marks |= pipeline.marks_of(verdict)
        if verdict.reason == validity.EARLY:
            return not self._hold(pattern, content, now)
        if not verdict.reason and self.held.count:
            # The client must get a message before its cancellation, and never after it.
            for one in self.held.amended_by(content):
                if one.pattern == pattern:
                    self._release(one, now, is_forced=True)
        return not verdict.reason

    def _hold(self, pattern: str, content: MessageContent, now: float) -> bool:
        data, held = packed(content), self.held
        if held.count >= MAX_HELD or held.bytes + len(data) > self._session.outbox.max_bytes:
            return False
        held.add(pattern, content, data, content.validity.next_start(now))
        return True

    def _release(self, one: StoredMessage, now: float, is_forced: bool = False) -> None:
        session, content = self._session, self.held.content(one)
        self.held.remove(one)
        with session.containing_errors(one.pattern):
            verdict = pipeline.judge(content, session.terms.settings(one.subject), now)
            is_early = verdict.reason == validity.EARLY
            if is_early and not is_forced and self._hold(one.pattern, content, now):
                return
            security = self._security(one.pattern, content)
            if security is not None and (is_early or not verdict.reason):
                self._enqueue(one.pattern, content, security, now, pipeline.marks_of(verdict))
            else:
                self._earlier.forget(one.pattern, content)

    def _continue_preload(self, pattern: str, now: float, until: float) -> None:
        outbox, (after, last, *sent) = self._session.outbox, self.preloads[pattern]
        while time.monotonic() < until and outbox.is_below(_PRELOAD_SHARE):
            rows = self._current.stored.where(
                "id > ? AND id <= ?", after, last, limit=_ROWS_AT_ONCE
            )
            if not rows:
                self._end_preload(pattern)
                return
            first = next((one for one in rows if matches(pattern, one.subject)), rows[-1])
            if first.id not in sent:
                self._preload(pattern, first, now)
            after = first.id
        if after != self.preloads[pattern][0]:
            ahead = [one for one in sent if one > after]
            self._session.save(preloads=self.preloads | {pattern: [after, last, *ahead]})

    def _preload_amended(self, pattern: str, content: MessageContent, now: float) -> None:
        """Sends first what a new message amends, if the preload has not yet come to it."""
        (after, last, *sent), stored = self.preloads[pattern], self._current.stored
        found: dict[int, StoredMessage] = {}
        waiting, skipped = stored.amended_by(content), set(sent)
        while waiting:
            one = waiting.pop()
            if after < one.id <= last and one.id not in skipped and one.id not in found:
                found[one.id] = one
                if one.names != {""}:
                    waiting += stored.amended_by(stored.content(one))
        for id in sorted(found):
            self._preload(pattern, found[id], now)
        if found:
            self._session.save(preloads=self.preloads | {pattern: [after, last, *sent, *found]})

    def _preload(self, pattern: str, one: StoredMessage, now: float) -> None:
        session = self._session
        if not matches(pattern, one.subject) or one.due <= now:
            return
        if not (settings := session.terms.settings(one.subject)).get("preload", True):
            return
        with session.containing_errors(pattern):
            content, marks = self._current.stored.content(one), {"preloaded": True}
            if self._earlier.have_judged(pattern, one.id) and not (
                self._is_newly_wanted(pattern, one, content)
                or self._amends_newly_wanted(pattern, one, content)
            ):
                return
            if (security := self._security(pattern, content)) is None:
                return
            if "validity" in settings:
                self._notams.add(content)
            if self._passes(pattern, content, now, marks):
                self._enqueue(pattern, content, security, now, marks)

    def _is_newly_wanted(self, pattern: str, one: StoredMessage, content: MessageContent) -> bool:
        if filters.drop_reason(content, self._session.terms.settings(one.subject)):
            return False
        return not self._earlier.have_passed(pattern, one.id, content)

    def _amends_newly_wanted(
        self, pattern: str, one: StoredMessage, content: MessageContent
    ) -> bool:
        """Such an amendment is sent again, or the client would end with the amended message."""
        stored, seen = self._current.stored, set[int]()
        waiting = [content] if content.references.amends or content.references.replaces else []
        while waiting:
            for other in stored.amended_by(waiting.pop()):
                if other.id < one.id and other.id not in seen and matches(pattern, other.subject):
                    seen.add(other.id)
                    waiting.append(amended := stored.content(other))
                    if len(seen) > _MAX_AMENDED or self._is_newly_wanted(pattern, other, amended):
                        return True
        return False

    def _end_preload(self, pattern: str) -> None:
        if pattern in self.preloads:
            rest = {name: one for name, one in self.preloads.items() if name != pattern}
            self._session.save(preloads=rest)

    def _enqueue(
        self,
        pattern: str,
        content: MessageContent,
        security: int,
        now: float,
        marks: dict[str, Any],
        since: float | None = None,
    ) -> None:
        """Its latency counts from `since`. One that was held or preloaded has none."""
        session, outbox = self._session, self._session.outbox
        label, fields = session.prepare(content, security, now, **marks)
        self._latest_due = max(self._latest_due if outbox.count else 0, label.due or inf)
        if label.due and (content.references.amends or content.references.replaces):
            # The soonest expiry goes first, but an amendment must not overtake what it amends.
            label = label._replace(due=self._latest_due if self._latest_due < inf else None)
        try:
            data = pack({"op": "message", "pattern": pattern, **fields})
            if not outbox.has_room(len(data), fields["headers"]["priority"]):
                raise ValueError("its queue at the gateway was full")
            outbox.add(label._replace(is_bulk=True, note=["message", pattern, since]), data)
        except ValueError as error:
            session.compliance.count("overflowed")
            session.note_lost(pattern, f"a message was dropped: {error}")
