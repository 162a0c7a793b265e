"""Joins received pieces into items, and delivers each item once."""

import bisect
from collections.abc import Callable

from odsbus.transports.datalink.packets import DONE, HAVE, LACK, LinkFault, Record
from odsbus.transports.datalink.packing import MAX_ITEM_BYTES
from odsbus.transports.datalink.store import LinkStore

MAX_UNFINISHED = 20_000
MAX_PARTIAL_BYTES = 1 << 30


class Reassembler:
    """Keeps incomplete items, and the numbers of completed ones, on disk.

    `accept` gets each item and its class of link, in the transaction that marks the item as done.
    """

    def __init__(self, store: LinkStore, owner: str, accept: Callable[[bytes, str], None]) -> None:
        self._store, self._owner, self._accept = store, owner, accept
        # The first and one past the last of each run of numbers that are done.
        self._edges: list[int] = store.get(owner, "done", [])
        sql = "SELECT number, sum(length(data)) FROM parts WHERE owner = ? GROUP BY number"
        self._partial: dict[int, int] = dict(store.run(sql, owner))
        self._bytes = sum(self._partial.values())

    @property
    def highest(self) -> int:
        return max([0, *self._partial, *(edge - 1 for edge in self._edges[-1:])])

    def forget(self) -> None:
        self._edges, self._partial, self._bytes = [], {}, 0
        self._store.put(self._owner, "done", None)
        self._store.delete("parts", owner=self._owner)

    def handle_piece(
        self, data: bytes, link: str, number: int, start: int, size: int
    ) -> Record | None:
        if self._is_done(number):
            return Record(DONE, (number,))
        have = self._partial.get(number, 0)
        if not start + len(data) <= size <= MAX_ITEM_BYTES or have >= size:
            raise LinkFault("a piece does not fit its item")
        if start > have:
            return Record(LACK, (number, have))
        new_bytes = data[have - start :]
        if not new_bytes:
            return Record(HAVE, (number, have))
        self._check_room()
        if have + len(new_bytes) == size:
            sql = "SELECT data FROM parts WHERE owner = ? AND number = ? ORDER BY start"
            parts = [part for (part,) in self._store.run(sql, self._owner, number)] if have else []
            self._accept(b"".join([*parts, new_bytes]), link)
            return self.handle_cancel(number)
        self._store.insert("parts", self._owner, number, have, new_bytes)
        self._partial[number], self._bytes = have + len(new_bytes), self._bytes + len(new_bytes)
        return None

    def handle_cancel(self, number: int) -> Record:
        if not self._is_done(number):
            if number in self._partial:
                self._bytes -= self._partial.pop(number)
                self._store.delete("parts", owner=self._owner, number=number)
            if len(self._edges) > 4 * MAX_UNFINISHED:
                raise LinkFault("it has left too many items unfinished")
            self._edges = sorted(set(self._edges) ^ {number, number + 1})
            self._store.put(self._owner, "done", self._edges)
        return Record(DONE, (number,))

    def _is_done(self, number: int) -> bool:
        return bisect.bisect(self._edges, number) % 2 == 1

    def _check_room(self) -> None:
        unfinished = max(len(self._partial), len(self._edges) // 2)
        if unfinished > MAX_UNFINISHED or self._bytes > MAX_PARTIAL_BYTES:
            raise LinkFault("it has left too many items unfinished")
