"""Long work, done a slice at a time between packets."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from odsbus._protocol.atomic_runs import MAX_RUN_RECORDS

_T = TypeVar("_T")

SLICE_ITEMS = 128  # At a few microseconds each, well under a millisecond.


def slices(items: Sequence[_T], size: int = SLICE_ITEMS) -> Iterator[Sequence[_T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def slices_of_objects(
    keys: Sequence[bytes], table: Mapping[bytes, Any]
) -> Iterator[tuple[Sequence[bytes], bool]]:
    """Slices of keys, each with whether to send it as an atomic run. Batched objects come last."""
    batched: list[bytes] = []
    for some in slices(keys):
        plain: list[bytes] = []
        for key in some:
            (batched if key in table and table[key].is_batched else plain).append(key)
        yield plain, False
    for some in slices(batched, MAX_RUN_RECORDS):
        yield some, True


class Jobs:
    """Generators that run in order, each to its end, and yield after every slice."""

    def __init__(self) -> None:
        self.queue: deque[Iterator[None]] = deque()

    def add(self, job: Iterator[None]) -> None:
        self.queue.append(job)

    def run_slice(self) -> None:
        for _ in range(SLICE_ITEMS):  # Many jobs end at once, with nothing to do.
            if not self.queue or next(self.queue[0], True) is None:
                return
            self.queue.popleft()
