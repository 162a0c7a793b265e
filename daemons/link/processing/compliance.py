"""Measures how well a session's messages meet the requirements in its rules."""

from typing import Any

from odsbus._bounded import BoundedDict
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.store import LinkStore

MEASURES = ("validity", "latency", "interval", "delivery")
COUNTS: tuple[str, ...] = (
    "filtered",
    "withheld",
    "expired",
    "overflowed",
    "gaps",
    "delivered_bytes",
)
COUNTS += ("not_understood", "missing_notams")
MAX_SUBJECTS = 10_000


class ComplianceTracker:
    """Counts one session's met and missed requirements, and its dropped messages."""

    def __init__(self, store: LinkStore, owner: str) -> None:
        self._store, self._owner = store, owner
        self._counts: dict[str, int] = store.get(owner, "counts", {})
        self._has_changed = False
        # By pattern and subject: when the last message came, and the longest allowed interval.
        self._last = BoundedDict[tuple[str, str], tuple[float, float]](MAX_SUBJECTS)
        self._sequences = BoundedDict[tuple[str, str, str], int](MAX_SUBJECTS)

    def count(self, name: str, number: int = 1) -> None:
        self._counts[name] = self._counts.get(name, 0) + number
        self._has_changed = True

    def check(self, measure: str, is_met: bool, number: int = 1) -> None:
        self.count(f"{measure} {'met' if is_met else 'missed'}", number)

    def is_late(self, pattern: str, subject: str, settings: Rule, now: float) -> bool:
        key, interval = (pattern, subject), settings["interval_s"]
        before = self._last.get(key)
        longest = interval + settings.get("tolerance_s", interval / 10)
        self._last[key] = now, longest
        if before:
            self.check("interval", now - before[0] <= longest)
        return bool(before and now - before[0] > longest)

    def lost_before(self, pattern: str, content: MessageContent) -> int:
        """How many messages are missing before this one, by the publisher's header `sequence`."""
        if type(number := content.headers.get("sequence")) is not int:
            return 0
        key = pattern, content.subject, content.publisher
        lost = max(0, number - self._sequences.get(key, number) - 1)
        self._sequences[key] = number
        return min(lost, 1 << 32)

    def forget(self, pattern: str | None = None) -> None:
        """Forgets one subscription's arrival times and sequence numbers, or all arrival times."""
        for last in [key for key in self._last if pattern in (None, key[0])]:
            del self._last[last]
        for sequence in [key for key in self._sequences if key[0] == pattern]:
            del self._sequences[sequence]

    def report(self, now: float) -> dict[str, Any]:
        """A subject that is overdue counts as having missed its interval."""
        overdue = [key[1] for key, (time, longest) in self._last.items() if now - time > longest]
        found: dict[str, Any] = {}
        for measure in MEASURES:
            met, missed = (self._counts.get(f"{measure} {end}", 0) for end in ("met", "missed"))
            missed += len(overdue) * (measure == "interval")
            rate = met / (met + missed) if met + missed else None
            found[measure] = {"met": met, "missed": missed, "rate": rate}
        counts = {name: self._counts.get(name, 0) for name in COUNTS}
        return found | counts | {"overdue": overdue[:100]}

    def save(self) -> None:
        if self._has_changed:
            self._store.put(self._owner, "counts", self._counts)
            self._has_changed = False
