"""Which of a ledger's sequence numbers a listener has been handed.

A ledger's numbers jump to the date at each start of its daemon. If it is restored from a backup
while the clock is behind, new messages get numbers below those that the listener has had. So the
highest number is not enough to tell a repeat: the listener keeps the spans between the jumps.
Those also tell it of a restore, after which it is owed a gap.
"""

from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter

_JUMP = 1 << 16  # The date advances by this much in 60 ms.
_MAX_SPANS = 1000  # Beyond this the lowest two are joined.
_AFTER = attrgetter("after")


@dataclass(slots=True)
class Span:
    """The listener has had every message for it above `after`, and up to `upto`."""

    after: int
    upto: int


class DeliveredNumbers:
    """The spans of one ledger, in rising order."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._skipped = (0, 0)

    def handle_skipped(self, after: int, upto: int) -> bool:
        """The ledger has never used these numbers. Returns true, once, if the listener has had one
        of them or a later one: the ledger has then gone back to a backup."""
        is_news, self._skipped = self._skipped != (after, upto), (after, upto)
        return bool(is_news and upto and self._spans and self._spans[-1].upto > after)

    def span_for(self, sequence: int) -> Span:
        """The span that includes this number or can be extended to it, or else a new empty one."""
        spans = self._spans
        index = bisect_left(spans, sequence, key=_AFTER)
        if index and sequence <= spans[index - 1].upto + _JUMP:
            return spans[index - 1]
        span = Span(sequence - 1, sequence - 1)
        spans.insert(index, span)
        if len(spans) > _MAX_SPANS:
            lowest = 0 if index > 1 else index + 1
            spans[lowest].upto = spans.pop(lowest + 1).upto
        return span
