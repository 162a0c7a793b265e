"""The items that one end has to send. Each stays on disk until the other end has stored it."""

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.transports.datalink.packets import CANCEL, PIECE, Record
from odsbus.transports.datalink.packing import Codecs
from odsbus.transports.datalink.scheduler import ItemLabel, ItemScheduler, OutboxItem, SendQueue
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import CONTROL, ROUTINE_SHARE, URGENT, SessionTerms

MAX_ITEMS = 100_000


class SentPiece(NamedTuple):
    """A piece in flight, with the offset of its end, and the queue that it came from."""

    record: Record
    item: OutboxItem
    end: int
    send_queue: SendQueue


@dataclass(eq=False)
class LinkOutbox:
    """Stores items, cuts them into pieces, and resends the pieces that were lost.

    An item is numbered when its first piece is sent, so one that expires unsent leaves no gap.
    `_ended` is called once for each item: with its bytes if it arrived, and otherwise with None.
    """

    _store: LinkStore
    _owner: str
    _codecs: Codecs
    _terms: SessionTerms
    max_bytes: int
    _ended: Callable[[ItemLabel, bytes | None], None]

    def __post_init__(self) -> None:
        self.bytes = self.count = 0  # Of the items on disk.
        self.items: dict[int, OutboxItem] = {}
        self._scheduler = ItemScheduler()
        self._numbered: dict[int, OutboxItem] = {}
        self._expiries: list[tuple[float, int]] = []
        self._order = 0
        self.last_number: int = self._store.get(self._owner, "last number", 0)
        sql = "SELECT id, number, label, length(data) FROM outbox WHERE owner = ? ORDER BY id"
        for row, number, label, size in self._store.run(sql, self._owner):
            item = self._admit(ItemLabel(*from_json(label)))
            item.row, item.number, item.size = row, number, size
            self.bytes, self.count = self.bytes + size, self.count + 1
            if number:
                self._numbered[number], item.data = item, self._read(item)

    def has_room(self, size: int, priority: int) -> bool:
        share = 1 if priority >= URGENT else ROUTINE_SHARE
        return self.bytes + size <= share * self.max_bytes and self.count < share * MAX_ITEMS

    def is_below(self, share: float) -> bool:
        return self.bytes < share * self.max_bytes and self.count < share * MAX_ITEMS

    def add(self, label: ItemLabel, data: bytes) -> OutboxItem:
        item = self._admit(label)
        self._write(item, data)
        return item

    def add_later(self, label: ItemLabel, make: Callable[[], bytes | None]) -> OutboxItem:
        item = self._admit(label)
        item.make = make
        return item

    def apply_terms(self, terms: SessionTerms) -> None:
        self._terms = terms
        self._scheduler.clear()
        for item in self.items.values():
            self._place(item)
            if item.is_waiting:
                self._scheduler.push(item)

    def renumber(self) -> None:
        """Restarts the numbering, for a peer that has lost its state. No link may be up."""
        for item in list(self._numbered.values()):
            if item.data:
                item.number = item.sent = item.confirmed = 0
                item.data = b""
                self._scheduler.push(item)
            else:
                self._remove(item)
        self._numbered, self.last_number = {}, 0
        self._store.run("UPDATE outbox SET number = 0 WHERE owner = ?", self._owner)
        self._store.put(self._owner, "last number", 0)

    def expire(self, wall: float) -> None:
        while self._expiries and self._expiries[0][0] <= wall:
            if item := self.items.get(heapq.heappop(self._expiries)[1]):
                self.cancel(item)
        self._scheduler.tidy(len(self.items))
        if len(self._expiries) > 2 * len(self.items) + 100:
            self._expiries = sorted(one for one in self._expiries if one[1] in self.items)

    def cancel(self, item: OutboxItem) -> None:
        """Drops an item. A partly sent one stays, emptied, until the other end confirms that."""
        if item.order not in self.items or (item.number and not item.data):
            return
        if not item.number:
            self._remove(item)
        elif item.is_waiting:
            self._write(item, b"")
            item.data, item.sent, item.confirmed = b"", 0, 0
        else:  # All of it is in flight. Cancel it only if that link breaks.
            item.label = item.label._replace(expires=0)
            return
        self._ended(item.label, None)

    def cancel_where(self, is_void: Callable[[OutboxItem], object]) -> None:
        for item in list(filter(is_void, self.items.values())):
            self.cancel(item)

    def take(
        self, link: str, up: Collection[str], fullness: int, piece: int, room: int
    ) -> SentPiece | None:
        while item := self._scheduler.choose(link, up, fullness, piece):
            if item.number or self._begin(item, link):
                assert item.send_queue
                start, item.sent = item.sent, min(item.size, item.sent + room)
                item.is_waiting = item.sent < item.size
                item.send_queue.link = link
                item.send_queue.unconfirmed += 1
                self._scheduler.spend(link, item, item.sent - start)
                numbers, data = (item.number, start, item.size), item.data[start : item.sent]
                record = Record(PIECE, numbers, data) if item.data else Record(CANCEL, numbers[:1])
                return SentPiece(record, item, item.sent, item.send_queue)
        return None

    def confirm(self, sent: SentPiece) -> None:
        sent.send_queue.unconfirmed -= 1
        sent.item.confirmed = max(sent.item.confirmed, min(sent.end, sent.item.size))

    def lose(self, sent: SentPiece) -> None:
        sent.send_queue.unconfirmed -= 1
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

    def _rewind(self, item: OutboxItem, size: int) -> None:
        if item.order in self.items:
            item.sent = size
            if not item.is_waiting:
                self._scheduler.push(item)
            if item.label.expires == 0:
                self.cancel(item)

    def _admit(self, label: ItemLabel) -> OutboxItem:
        self._order += 1
        item = self.items[self._order] = OutboxItem(self._order, label)
        self._place(item)
        self._scheduler.push(item)
        if label.expires is not None:
            heapq.heappush(self._expiries, (label.expires, item.order))
        return item

    def _place(self, item: OutboxItem) -> None:
        label, terms = item.label, self._terms
        priority = terms.priority(label.subject, label.priority) if label.subject else CONTROL
        links = terms.route(label.subject, terms.security(label.subject, label.security))
        self._scheduler.place(item, priority, links)

    def _begin(self, item: OutboxItem, link: str) -> bool:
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

    def _read(self, item: OutboxItem) -> bytes:
        return bytes(self._store.run("SELECT data FROM outbox WHERE id = ?", item.row)[0][0])

    def _write(self, item: OutboxItem, data: bytes) -> None:
        self.bytes, self.count = self.bytes + len(data) - item.size, self.count + (not item.row)
        row = item.row or None, self._owner, item.number, to_json(list(item.label)), data
        item.row = self._store.insert("outbox", *row)
        item.size = len(data)

    def _remove(self, item: OutboxItem) -> None:
        del self.items[item.order]
        item.is_waiting = False
        if item.row:
            self._store.delete("outbox", id=item.row)
            self.bytes, self.count = self.bytes - item.size, self.count - 1
