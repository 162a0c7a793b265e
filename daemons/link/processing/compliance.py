"""Measures how well a session's messages meet the requirements in its rules."""

from collections import OrderedDict
from typing import Any

from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.store import LinkStore

MEASURES = ("validity", "latency", "interval", "delivery")
MAX_SUBJECTS = 10_000


class ComplianceTracker:
    """Counts one session's met and missed requirements, and its dropped messages."""

    def __init__(self, store: LinkStore, owner: str) -> None:
        self._store, self._owner = store, owner
        self._counts: dict[str, int] = store.get(owner, "counts", {})
        self._has_changed = False
        # By pattern and subject: when the last message came, and the longest allowed interval.
        self._last: OrderedDict[tuple[str, str], tuple[float, float]] = OrderedDict()
        self._sequences: OrderedDict[tuple[str, str, str], int] = OrderedDict()

    def count(self, name: str, number: int = 1) -> None:
        self._counts[name] = self._counts.get(name, 0) + number
        self._has_changed = True

    def check(self, measure: str, is_met: bool, number: int = 1) -> None:
        self.count(f"{measure} {'met' if is_met else 'missed'}", number)

    def is_late(self, pattern: str, subject: str, settings: Rule, now: float) -> bool:
        key, interval = (pattern, subject), settings["interval_s"]
        before = self._last.pop(key, None)
        longest = interval + settings.get("tolerance_s", interval / 10)
        self._last[key] = now, longest
        if len(self._last) > MAX_SUBJECTS:
            self._last.popitem(last=False)
        if before:
            self.check("interval", now - before[0] <= longest)
        return bool(before and now - before[0] > longest)

    def lost_before(self, pattern: str, content: MessageContent) -> int:
        """How many messages are missing before this one, by the publisher's header `sequence`."""
        if type(number := content.headers.get("sequence")) is not int:
            return 0
        key = pattern, content.subject, content.publisher
        lost = max(0, number - self._sequences.pop(key, number) - 1)
        self._sequences[key] = number
        if len(self._sequences) > MAX_SUBJECTS:
            self._sequences.popitem(last=False)
        return min(lost, 1 << 32)

    def forget(self, pattern: str | None = None) -> None:
        """Forgets one subscription's arrival times and sequence numbers, or all arrival times."""
        self._last = OrderedDict(
            (key, one) for key, one in self._last.items() if pattern not in (None, key[0])
        )
        self._sequences = OrderedDict(
            (key, one) for key, one in self._sequences.items() if key[0] != pattern
        )

    def report(self, now: float) -> dict[str, Any]:
        """A subject that is overdue counts as having missed its interval."""
        overdue = [
            subject for (_, subject), (time, longest) in self._last.items() if now - time > longest
        ]
        found: dict[str, Any] = {}
        for measure in MEASURES:
            met, missed = (self._counts.get(f"{measure} {end}", 0) for end in ("met", "missed"))
            missed += len(overdue) * (measure == "interval")
            found[measure] = {
                "met": met,
                "missed": missed,
                "rate": met / (met + missed) if met + missed else None,
            }
        others = ("filtered", "withheld", "expired", "overflowed", "gaps", "delivered_bytes")
        return (
            found
            | {name: self._counts.get(name, 0) for name in others}
            | {"overdue": overdue[:100]}
        )

    def save(self) -> None:
        if self._has_changed:
            self._store.put(self._owner, "counts", self._counts)
            self._has_changed = False
