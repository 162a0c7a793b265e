"""Keeps a client's copy of a watch up to date, by sending the differences."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import odsbus
from odsbus.daemons.link.bus.watch import BusWatch
from odsbus.daemons.link.sessions.client_copy import ClientCopy
from odsbus.link._batch_groups import BatchGroups
from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.connection import MIN_MAX_AGE_S
from odsbus.transports.datalink.packing import Fields, pack
from odsbus.transports.datalink.scheduler import ItemLabel, OutboxItem
from odsbus.transports.datalink.terms import SessionTerms

MAX_OBJECTS = 100_000


def rounded_up(seconds: float) -> float:
    """To a tenth of a second, which keeps beats short."""
    return math.ceil(10 * max(0, seconds)) / 10


class RemoteWatch:
    """The gateway's side of one client's watch.

    An update is built only when the link is ready for it, so it is never out of date. Each object
    has at most one update in flight, so a difference always applies to what the client has.

    The updates of a batch are all built when the first has its turn, and only once none of its
    objects has an earlier update in flight. Each is an item of its own, since they may take
    different links. The client applies them when it has all, so until then all count as in flight.
    """

    def __init__(
        self,
        asked: Fields,
        channel: ReliableChannel,
        terms: Callable[[], SessionTerms],
        bus_watch: Callable[[Callable[[odsbus.WatchEvent, bool], None]], BusWatch],
    ) -> None:
        self.id, self.domain, self.tags = asked["watch"], asked["domain"], asked["tags"]
        self.max_age_s = max(MIN_MAX_AGE_S, float(asked.get("max_age") or math.inf))
        self.fault = ""
        self._outbox, self._terms, self._beat_soon = channel.outbox, terms, channel.beat_soon
        self.source = bus_watch(self.handle)
        self._vouched_as_of = -math.inf  # The latest time that a beat has called current.
        self._copy = ClientCopy(asked, terms)
        self._objects, self._client_has = self._copy.objects, self._copy.client_has
        self._takes_batches = bool(asked.get("extended"))
        self._batch: list[str] = []  # The tags of a batch whose last event has not come yet.
        self._groups = BatchGroups()  # Of the changes for which no update has been built.
        self._last_batch = 0
        # Queued updates, each with the time from which the client's copy may be out of date.
        self._waiting: dict[str, tuple[float, OutboxItem]] = {}
        # Updates in flight: that same time, and whether they were sent before the last sync.
        self._in_flight: dict[str, tuple[float, bool]] = {}
        # For each update in flight of a batch: that batch's tags, and those that have not arrived.
        self._batches_in_flight: dict[str, tuple[list[str], set[str]]] = {}
        # Those of them that still wait for their turn.
        self._built: dict[str, tuple[Fields, OutboxItem]] = {}
        # Changes that wait for an update in flight, of their object or of another in their group.
        self._postponed: dict[str, float] = {}
        self._missing: list[str] | None = None  # None while the bus's watch is not in sync.
        # The client is waiting to hear that its copy is complete, so send a beat as soon as it is.
        self._client_awaits_sync = True
        self._unsynced: set[str] = set()  # Objects of the initial state that the client lacks.
        self._is_complete = False  # No missing host has had objects in its domain.
        # If `_unsynced` was filled by a host's return: the hosts that were missing before that.
        self._missing_before: list[str] = []

    @property
    def is_complete(self) -> bool:
        """Whether the client has been sent every object, even if some hosts are missing."""
        return self._is_complete and not self._unsynced

    def handle(self, event: odsbus.WatchEvent, is_complete: bool = False) -> None:
        """`is_complete` is the watch's `synced` as of this event."""
        match event:
            case odsbus.Gap():
                self._missing = None
                self._beat_soon()
            case odsbus.Synced(missing):
                self._handle_synced(missing, is_complete or not missing)
            case _:
                self._copy.apply(event)
                self._batch.append(event.tag)
                if not event.more:
                    self._end_batch()
        if len(self._objects) > MAX_OBJECTS:
            self.fault = f"a watch can have {MAX_OBJECTS:,} objects"
            self.source.close()

    def _end_batch(self) -> None:
        tags, self._batch = self._batch, []
        if self._takes_batches and len(tags) > 1:
            self._groups.join(tags)
        for tag in tags:
            self._touch(tag)

    def _handle_synced(self, missing: list[str], is_complete: bool) -> None:
        before, was_complete = self._missing, self._is_complete
        self._missing, self._is_complete, self._client_awaits_sync = missing, is_complete, True
        if before is not None and (was_complete or not (is_complete or {*before} - {*missing})):
            self._beat_soon()  # No objects have come with it.
            return
        if before is None:
            self._missing_before = []
        elif not self._unsynced or self._missing_before:
            self._missing_before = self._with_returned(before)
        self._unsynced = self._objects.keys() | self._client_has.keys() | self._in_flight.keys()
        self._in_flight = {tag: (since, True) for tag, (since, _) in self._in_flight.items()}
        self.review()

    def review(self) -> None:
        for tag in self._objects | self._client_has | self._in_flight:
            self._touch(tag)
        self._beat_if_synced()

    def lag(self, as_of: float) -> list[Any]:
        """How many seconds the client's copy may be behind that time, then the missing hosts.

        It is [None] if that is unknown. Call it only for a beat.
        """
        if self._missing is None or (self._unsynced and not self._missing_before) or self.fault:
            return [None]
        updates = *self._waiting.values(), *self._in_flight.values()
        times = *self._postponed.values(), *(since for since, _ in updates)
        current_as_of = min([self.source.as_of, *times])
        if current_as_of == -math.inf:
            return [None]
        self._vouched_as_of = max(self._vouched_as_of, current_as_of)
        return [rounded_up(as_of - current_as_of), *self._with_returned(self._missing)[:20]]

    def handle_arrival(self, tag: str) -> None:
        tags, awaited = self._batches_in_flight.pop(tag, ([tag], set()))
        awaited.discard(tag)
        if awaited:
            return
        for one in tags:
            if not self._in_flight.pop(one)[1]:
                self._unsynced.discard(one)
        for one in tags:
            if one in self._postponed:
                self._resume(one)
        self._beat_if_synced()

    def close(self) -> None:
        self.source.close()
        for _, item in [*self._waiting.values(), *self._built.values()]:
            self._outbox.cancel(item)

    def _with_returned(self, missing: list[str]) -> list[str]:
        """A host that has returned still counts as missing until its objects have crossed."""
        return sorted({*missing, *(self._missing_before if self._unsynced else ())})

    def _beat_if_synced(self) -> None:
        if self._client_awaits_sync and self._missing is not None and not self._unsynced:
            self._client_awaits_sync = False
            self._beat_soon()

    def _is_blocked(self, tag: str) -> bool:
        return not self._in_flight.keys().isdisjoint(self._groups.group_of(tag))

    def _resume(self, tag: str) -> None:
        """An update of this object has arrived. Queues the changes that waited only for that."""
        for one in [tag] if self._is_blocked(tag) else list(self._groups.group_of(tag)):
            if one in self._postponed:
                self._touch(one, self._postponed.pop(one))

    def _touch(self, tag: str, since: float | None = None) -> None:
        since = self.source.as_of if since is None else since
        if tag in self._in_flight:
            self._postponed.setdefault(tag, since)
        elif tag not in self._objects and tag not in self._client_has:
            self._unsynced.discard(tag)
            self._groups.discard(tag)
            self._postponed.pop(tag, None)
            if tag in self._waiting:
                self._outbox.cancel(self._waiting.pop(tag)[1])
        elif tag not in self._waiting and tag not in self._postponed:
            self._waiting[tag] = since, self._queue(tag)

    def _queue(self, tag: str, priority: int | None = None) -> OutboxItem:
        note = ["object", self.id, tag]
        label = ItemLabel(self._copy.subject(tag), time.time(), priority, note=note)
        return self._outbox.add_later(label, partial(self._write, tag))

    def _write(self, tag: str) -> bytes | None:
        if tag not in self._built:
            if self._is_blocked(tag):
                self._postponed[tag] = self._waiting.pop(tag)[0]
                return None
            self._build_group(tag)
            if tag not in self._built:
                return None
        try:
            return pack({"op": "object", "watch": self.id, "tag": tag, **self._built.pop(tag)[0]})
        except ValueError as error:
            self.fault = f"{tag} cannot be sent: {error}"
            return None

    def _build_group(self, first: str) -> None:
        """Builds the updates of an object whose turn has come, and of the rest of its group."""
        updates: dict[str, tuple[Fields, OutboxItem | None]] = {}
        for tag in self._groups.take(first):
            since, item = self._waiting.pop(tag, None) or (self._postponed.pop(tag), None)
            if (fields := self._build(tag, since)) is not None:
                updates[tag] = fields, item
            elif item and tag != first:
                self._outbox.cancel(item)
        if len(updates) > 1:
            self._last_batch += 1
            self._batches_in_flight |= dict.fromkeys(updates, (list(updates), set(updates)))
            for fields, _ in updates.values():
                fields["batch"] = [self._last_batch, len(updates)]
        # Before the sync, one urgent object would make all of the initial state urgent.
        highest = None if self._unsynced else max(map(self._priority, updates), default=None)
        for tag, (fields, item) in updates.items():
            if item and tag != first and self._priority(tag, highest) > item.priority:
                self._outbox.cancel(item)
                self._built[tag] = fields, self._queue(tag, highest)
            else:
                self._built[tag] = fields, item or self._queue(tag, highest)
        self._beat_if_synced()

    def _priority(self, tag: str, unless_ruled: int | None = None) -> int:
        return self._terms().priority(self._copy.subject(tag), unless_ruled)

    def _build(self, tag: str, since: float) -> Fields | None:
        fields = self._copy.next_update(tag, self._missing is not None, self._is_complete)
        if fields is None:
            self._unsynced.discard(tag)
            return None
        # An owner that is new, or has just recovered, can be further behind than those for which
        # earlier beats have vouched. The client must then go back as well.
        as_of = max(self.source.as_of, 0)
        if as_of < self._vouched_as_of and "value" in fields and "stale" not in fields:
            fields["behind"] = rounded_up(self._vouched_as_of - as_of)
        self._in_flight[tag] = min(since, as_of), False
        return fields
