"""How well a session's messages have kept to what its rules ask."""

from collections import OrderedDict
from typing import Any

from odsbus.daemons.link.content import Content
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.store import LinkStore

MEASURES = ("validity", "latency", "interval", "delivery")
MAX_SUBJECTS = 10_000


class Compliance:
    def __init__(self, store: LinkStore, owner: str) -> None:
        self._store, self._owner = store, owner
        self._counts: dict[str, int] = store.get(owner, "counts", {})
        self._has_changed = False
        self._last: OrderedDict[tuple[str, str], tuple[float, float]] = (
            OrderedDict()
        )  # With the longest wait.
        self._sequences: OrderedDict[tuple[str, str, str], int] = OrderedDict()

    def count(self, name: str, number: int = 1) -> None:
        self._counts[name] = self._counts.get(name, 0) + number
        self._has_changed = True

    def check(self, measure: str, is_met: bool, number: int = 1) -> None:
        self.count(f"{measure} {'met' if is_met else 'missed'}", number)

    def is_late(self, pattern: str, subject: str, settings: Rule, now: float) -> bool:
        key, interval = (pattern, subject), settings["interval_s"]
        before, longest = (
            self._last.pop(key, None),
            interval + settings.get("tolerance_s", interval / 10),
        )
        self._last[key] = now, longest
        if len(self._last) > MAX_SUBJECTS:
            self._last.popitem(last=False)
        if before:
            self.check("interval", now - before[0] <= longest)
        return bool(before and now - before[0] > longest)

    def lost_before(self, pattern: str, content: Content) -> int:
        """By the header `sequence`, which a publisher counts up for each subject."""
        if type(number := content.headers.get("sequence")) is not int:
            return 0
        key = pattern, content.subject, content.publisher
        lost = max(0, number - self._sequences.pop(key, number) - 1)
        self._sequences[key] = number
        if len(self._sequences) > MAX_SUBJECTS:
            self._sequences.popitem(last=False)
        return min(lost, 1 << 32)

    def forget(self, pattern: str | None = None) -> None:
        """What it expected of that subscription, or of the intervals of all."""
        self._last = OrderedDict(
            (key, one) for key, one in self._last.items() if pattern not in (None, key[0])
        )
        self._sequences = OrderedDict(
            (key, one) for key, one in self._sequences.items() if key[0] != pattern
        )

    def report(self, now: float) -> dict[str, Any]:
        """A subject that is overdue has missed its interval already."""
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
