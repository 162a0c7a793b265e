"""Chooses which item is sent next on each link."""

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from odsbus.transports.datalink.terms import URGENT

NEARLY_FULL, FULL = 1, 2
# The oldest item may send one byte for every so many that overtake it, so it never starves.
_PASSING_SHARE = 9


class ItemLabel(NamedTuple):
    """What scheduling needs to know of an item. Times are Unix seconds on the sender's clock.

    It is stored as a list, so the fields' order must not change.
    """

    subject: str  # Empty for the session's control items.
    queued_at: float
    priority: Any = None  # As its publisher asked.
    security: int = 0
    due: float | None = None  # Within a priority, the earliest goes first.
    expires: float | None = None  # When it is dropped.
    is_bulk: bool = False  # It waits while the other end's inbox is full.
    note: Any = None


@dataclass(slots=True, eq=False)
class OutboxItem:
    """An item in the outbox, and how much of it has been sent and confirmed."""

    order: int
    label: ItemLabel
    size: int = 0
    row: int = 0
    # Builds the data when the item's turn comes, if it was added without any.
    make: Callable[[], bytes | None] | None = None
    number: int = 0  # 0 until its first piece is sent.
    data: bytes = b""  # Loaded for its first piece, and emptied if it is cancelled.
    sent: int = 0
    confirmed: int = 0
    priority: int = 0
    send_queue: "SendQueue | None" = None
    is_waiting: bool = False


_HeapEntry = tuple[tuple[float, ...], OutboxItem]  # A sort key, and its item.


@dataclass(eq=False)
class SendQueue:
    """The items that may use the same links. They use one at a time, which keeps their order."""

    links: tuple[str, ...]
    max_fullness: int  # Its items wait while the other end's inbox is fuller than this.
    link: str = ""
    unconfirmed: int = 0  # Pieces on that link.
    by_rank: list[_HeapEntry] = field(default_factory=list)
    by_age: list[_HeapEntry] = field(default_factory=list)

    def may_use(self, link: str, up: Collection[str], fullness: int) -> bool:
        is_best = link == next((one for one in self.links if one in up), None)
        keeps_order = self.link == link or not self.unconfirmed
        return is_best and keeps_order and fullness <= self.max_fullness


class ItemScheduler:
    """Orders items by priority and then by deadline, with a share for the oldest item."""

    def __init__(self) -> None:
        self._send_queues: dict[tuple[tuple[str, ...], int], SendQueue] = {}
        self._passed: dict[str, int] = {}
        self._pushes = 0

    def clear(self) -> None:
        for send_queue in self._send_queues.values():
            send_queue.by_rank.clear()
            send_queue.by_age.clear()

    def place(self, item: OutboxItem, priority: int, links: tuple[str, ...]) -> None:
        key = links, FULL if not item.label.is_bulk else NEARLY_FULL if priority >= URGENT else 0
        item.priority = priority
        item.send_queue = self._send_queues.setdefault(key, SendQueue(*key))

    def push(self, item: OutboxItem) -> None:
        assert item.send_queue
        item.is_waiting, self._pushes = True, self._pushes + 1
        due = float("inf") if item.label.due is None else item.label.due
        age = item.order, self._pushes
        heapq.heappush(item.send_queue.by_rank, ((-item.priority, due, *age), item))
        heapq.heappush(item.send_queue.by_age, (age, item))

    def tidy(self, items: int) -> None:
        """Removes items that no longer wait from the heaps, once they are the majority."""
        for send_queue in self._send_queues.values():
            for heap in send_queue.by_rank, send_queue.by_age:
                if len(heap) > 2 * items + 100:
                    waiting = {item: (key, item) for key, item in heap if item.is_waiting}
                    heap[:] = sorted(waiting.values())

    def choose(
        self, link: str, up: Collection[str], fullness: int, piece: int
    ) -> OutboxItem | None:
        """The next item for this link. Report the bytes that you send of it to `spend`."""
        send_queues = [one for one in self._send_queues.values() if one.may_use(link, up, fullness)]
        ranked = [top for send_queue in send_queues if (top := _top(send_queue.by_rank))]
        if not ranked:
            return None
        best = min(ranked)[1]
        self._oldest = min(top for send_queue in send_queues if (top := _top(send_queue.by_age)))[1]
        if best is self._oldest:
            self._passed[link] = 0
        return self._oldest if self._passed.get(link, 0) >= _PASSING_SHARE * piece else best

    def spend(self, link: str, item: OutboxItem, size: int) -> None:
        change = -_PASSING_SHARE * size if item is self._oldest else size
        self._passed[link] = max(0, self._passed.get(link, 0) + change)


def _top(heap: list[_HeapEntry]) -> _HeapEntry | None:
    while heap and not heap[0][1].is_waiting:
        heapq.heappop(heap)
    return heap[0] if heap else None
