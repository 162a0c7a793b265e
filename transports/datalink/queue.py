"""Which item goes next on which link."""

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from odsbus.transports.datalink.terms import URGENT

NEARLY_FULL, FULL = 1, 2
# For so many bytes that pass the oldest item, it may send one.
_PASSING_SHARE = 9


class Label(NamedTuple):
    """Times are Unix seconds by the sender's clock."""

    subject: str  # Empty for the session's own affairs.
    queued_at: float
    priority: Any = None  # As its publisher asked.
    security: int = 0
    due: float | None = None  # When it loses its worth,
    expires: float | None = None  # and when it is dropped.
    is_bulk: bool = False  # It waits while the other end's inbox is full.
    note: Any = None


@dataclass(slots=True, eq=False)
class Item:
    order: int
    label: Label
    size: int = 0
    row: int = 0
    make: Callable[[], bytes | None] | None = (
        None  # For one that is written only when its turn comes.
    )
    number: int = 0  # From its first piece on.
    data: bytes = b""  # Likewise. Empty if it is cancelled.
    sent: int = 0
    confirmed: int = 0
    priority: int = 0
    lane: "Lane | None" = None
    is_waiting: bool = False


@dataclass(eq=False)
class Lane:
    """The items with one choice of links. They use one link at a time, which keeps their order."""

    links: tuple[str, ...]
    bears: int  # The most fullness of the other end at which its items still go.
    link: str = ""
    unconfirmed: int = 0  # Pieces on that link.
    by_rank: list[tuple[tuple[float, ...], Item]] = field(default_factory=list)
    by_age: list[tuple[tuple[float, ...], Item]] = field(default_factory=list)


class Queue:
    def __init__(self) -> None:
        self._lanes: dict[tuple[tuple[str, ...], int], Lane] = {}
        self._passed: dict[str, int] = {}
        self._pushes = 0

    def clear(self) -> None:
        for lane in self._lanes.values():
            lane.by_rank.clear()
            lane.by_age.clear()

    def place(self, item: Item, priority: int, links: tuple[str, ...]) -> None:
        key = links, FULL if not item.label.is_bulk else NEARLY_FULL if priority >= URGENT else 0
        item.priority, item.lane = priority, self._lanes.setdefault(key, Lane(*key))

    def push(self, item: Item) -> None:
        assert item.lane
        item.is_waiting, self._pushes = True, self._pushes + 1
        due = float("inf") if item.label.due is None else item.label.due
        heapq.heappush(item.lane.by_rank, ((-item.priority, due, item.order, self._pushes), item))
        heapq.heappush(item.lane.by_age, ((item.order, self._pushes), item))

    def tidy(self, items: int) -> None:
        """Items that no longer wait are left in the heaps, until they are most of them."""
        for lane in self._lanes.values():
            for heap in lane.by_rank, lane.by_age:
                if len(heap) > 2 * items + 100:
                    heap[:] = sorted(
                        {item: (key, item) for key, item in heap if item.is_waiting}.values()
                    )

    def choose(self, link: str, up: Collection[str], fullness: int, piece: int) -> Item | None:
        """Its caller then says with `spend` how much of it has gone."""
        lanes = [
            lane
            for lane in self._lanes.values()
            if _is_for(lane, link, up) and fullness <= lane.bears
        ]
        ranked = [top for lane in lanes if (top := _top(lane.by_rank))]
        if not ranked:
            return None
        best, self._oldest = (
            min(ranked)[1],
            min(top for lane in lanes if (top := _top(lane.by_age)))[1],
        )
        if best is self._oldest:
            self._passed[link] = 0
        return self._oldest if self._passed.get(link, 0) >= _PASSING_SHARE * piece else best

    def spend(self, link: str, item: Item, size: int) -> None:
        change = -_PASSING_SHARE * size if item is self._oldest else size
        self._passed[link] = max(0, self._passed.get(link, 0) + change)


def _is_for(lane: Lane, link: str, up: Collection[str]) -> bool:
    best = next((one for one in lane.links if one in up), None)
    return best == link and (lane.link == link or not lane.unconfirmed)


def _top(heap: list[tuple[tuple[float, ...], Item]]) -> tuple[tuple[float, ...], Item] | None:
    while heap and not heap[0][1].is_waiting:
        heapq.heappop(heap)
    return heap[0] if heap else None
