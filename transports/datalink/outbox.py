"""What one end owes the other. An item stays, on disk, until the other end has it on its own."""

import heapq
from collections.abc import Callable, Collection
from typing import NamedTuple

from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.transports.datalink.packets import CANCEL, PIECE, Record
from odsbus.transports.datalink.packing import Codecs
from odsbus.transports.datalink.queue import Item, Label, Lane, Queue
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import CONTROL, ROUTINE_SHARE, URGENT, Terms

MAX_ITEMS = 100_000


class Sent(NamedTuple):
    item: Item
    end: int
    lane: Lane


class LinkOutbox:
    """An item gets its number with its first piece, so one that expires unsent leaves no trace.

    `ended` hears of each item once: with its bytes if it has arrived, else with None.
    """

    def __init__(
        self,
        store: LinkStore,
        owner: str,
        codecs: Codecs,
        terms: Terms,
        max_bytes: int,
        ended: Callable[[Label, bytes | None], None],
    ) -> None:
        self.bytes = self.count = 0  # Of those on disk.
        self.items: dict[int, Item] = {}
        self.max_bytes = max_bytes
        self._store, self._owner, self._codecs, self._terms, self._ended = (
            store,
            owner,
            codecs,
            terms,
            ended,
        )
        self._queue = Queue()
        self._numbered: dict[int, Item] = {}
        self._expiries: list[tuple[float, int]] = []
        self._order = 0
        self.last_number: int = store.get(owner, "last number", 0)
        sql = "SELECT id, number, label, length(data) FROM outbox WHERE owner = ? ORDER BY id"
        for row, number, label, size in store.run(sql, owner):
            item = self._admit(Label(*from_json(label)))
            item.row, item.number, item.size = row, number, size
            self.bytes, self.count = self.bytes + size, self.count + 1
            if number:
                self._numbered[number], item.data = item, self._read(item)

    def has_room(self, size: int, priority: int) -> bool:
        share = 1 if priority >= URGENT else ROUTINE_SHARE
        return self.bytes + size <= share * self.max_bytes and self.count < share * MAX_ITEMS

    def add(self, label: Label, data: bytes) -> Item:
        item = self._admit(label)
        self._write(item, data)
        return item

    def add_later(self, label: Label, make: Callable[[], bytes | None]) -> Item:
        item = self._admit(label)
        item.make = make
        return item

    def agree(self, terms: Terms) -> None:
        self._terms = terms
        self._queue.clear()
        for item in self.items.values():
            self._place(item)
            if item.is_waiting:
                self._queue.push(item)

    def renumber(self) -> None:
        """For another end that knows nothing of this one. No link may be up."""
        for item in list(self._numbered.values()):
            if item.data:
                item.number = item.sent = item.confirmed = 0
                item.data = b""
                self._queue.push(item)
            else:
                self._remove(item)
        self._numbered, self.last_number = {}, 0
        self._store.run("UPDATE outbox SET number = 0 WHERE owner = ?", self._owner)
        self._store.put(self._owner, "last number", 0)

    def expire(self, wall: float) -> None:
        while self._expiries and self._expiries[0][0] <= wall:
            if item := self.items.get(heapq.heappop(self._expiries)[1]):
                self.cancel(item)
        self._queue.tidy(len(self.items))
        if len(self._expiries) > 2 * len(self.items) + 100:
            self._expiries = sorted(one for one in self._expiries if one[1] in self.items)

    def cancel(self, item: Item) -> None:
        """One that is begun stays, empty, until the other end has heard that it is void."""
        if item.order not in self.items or (item.number and not item.data):
            return
        if not item.number:
            self._remove(item)
        elif item.is_waiting:
            self._write(item, b"")
            item.data, item.sent, item.confirmed = b"", 0, 0
        else:  # All of it is on its way. If that link breaks, it is looked at again.
            item.label = item.label._replace(expires=0)
            return
        self._ended(item.label, None)

    def take(
        self, link: str, up: Collection[str], fullness: int, piece: int, room: int
    ) -> tuple[Record, Sent] | None:
        while item := self._queue.choose(link, up, fullness, piece):
            if item.number or self._begin(item, link):
                assert item.lane
                start, item.sent = item.sent, min(item.size, item.sent + room)
                item.is_waiting = item.sent < item.size
                item.lane.link, item.lane.unconfirmed = link, item.lane.unconfirmed + 1
                self._queue.spend(link, item, item.sent - start)
                record = Record(
                    PIECE, (item.number, start, item.size), item.data[start : item.sent]
                )
                return record if item.data else Record(CANCEL, (item.number,)), Sent(
                    item, item.sent, item.lane
                )
        return None

    def confirm(self, sent: Sent) -> None:
        sent.lane.unconfirmed -= 1
        sent.item.confirmed = max(sent.item.confirmed, min(sent.end, sent.item.size))

    def lose(self, sent: Sent) -> None:
        sent.lane.unconfirmed -= 1
        self._rewind(sent.item, sent.item.confirmed)

    def handle_have(self, number: int, size: int) -> None:
        if (item := self._numbered.get(number)) and size < item.size:
            item.confirmed = size
            item.sent = max(item.sent, size)

    def handle_lack(self, number: int, size: int) -> None:
        if (item := self._numbered.get(number)) and size < item.size:
            item.confirmed = size
            self._rewind(item, size)

    def handle_done(self, number: int) -> None:
        if item := self._numbered.pop(number, None):
            self._remove(item)
            if item.data:
                self._ended(item.label, item.data)

    def _rewind(self, item: Item, size: int) -> None:
        if item.order in self.items:
            item.sent = size
            if not item.is_waiting:
                self._queue.push(item)
            if item.label.expires == 0:
                self.cancel(item)

    def _admit(self, label: Label) -> Item:
        self._order += 1
        item = self.items[self._order] = Item(self._order, label)
        self._place(item)
        self._queue.push(item)
        if label.expires is not None:
            heapq.heappush(self._expiries, (label.expires, item.order))
        return item

    def _place(self, item: Item) -> None:
        label, terms = item.label, self._terms
        priority = terms.priority(label.subject, label.priority) if label.subject else CONTROL
        self._queue.place(
            item,
            priority,
            terms.route(label.subject, terms.security(label.subject, label.security)),
        )

    def _begin(self, item: Item, link: str) -> bool:
        data = item.make() if item.make else self._read(item)
        if data is None:
            self._remove(item)
            return False
        item.data = self._codecs.compress(data, self._terms.compression(item.label.subject, link))
        item.number = self.last_number = self.last_number + 1
        item.make, self._numbered[item.number] = None, item
        self._write(item, item.data)
        self._store.put(self._owner, "last number", item.number)
        return True

    def _read(self, item: Item) -> bytes:
        return bytes(self._store.run("SELECT data FROM outbox WHERE id = ?", item.row)[0][0])

    def _write(self, item: Item, data: bytes) -> None:
        self.bytes, self.count = self.bytes + len(data) - item.size, self.count + (not item.row)
        row = item.row or None, self._owner, item.number, to_json(list(item.label)), data
        item.row, item.size = (
            self._store.insert("REPLACE INTO outbox VALUES (?, ?, ?, ?, ?)", *row),
            len(data),
        )

    def _remove(self, item: Item) -> None:
        del self.items[item.order]
        item.is_waiting = False
        if item.row:
            self._store.run("DELETE FROM outbox WHERE id = ?", item.row)
            self.bytes, self.count = self.bytes - item.size, self.count - 1
