"""Keeps a client's copy of a watch up to date, by sending the differences."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import odsbus
from odsbus.daemons.link.bus.watch import BusWatch
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import filters
from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.connection import MIN_MAX_AGE_S
from odsbus.transports.datalink.differences import differences, fingerprint
from odsbus.transports.datalink.packing import Fields, pack
from odsbus.transports.datalink.scheduler import ItemLabel, OutboxItem
from odsbus.transports.datalink.terms import SessionTerms

MAX_OBJECTS = 100_000

State = tuple[dict[str, Any], str]  # The attributes, and why the object is stale or "".


def rounded_up(seconds: float) -> float:
    """To a tenth of a second, which keeps beats short."""
    return math.ceil(10 * max(0, seconds)) / 10


class RemoteWatch:
    """The gateway's side of one client's watch.

    An update is built only when the link is ready for it, so it is never out of date. Each object
    has at most one update in flight, so a difference always applies to what the client has.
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
        self._attributes = None if asked["attributes"] is None else set(asked["attributes"])
        self._outbox, self._terms, self._beat_soon = channel.outbox, terms, channel.beat_soon
        self.source = bus_watch(self.handle)
        self._vouched_as_of = -math.inf  # The latest time that a beat has called current.
        self._objects: dict[str, State] = {}
        # What the client has of each object: the state last sent, or the fingerprint that it gave.
        self._client_has: dict[str, State | str] = dict(asked["value"])
        self._deleted: dict[str, str] = {}
        # Queued updates, each with the time from which the client's copy may be out of date.
        self._waiting: dict[str, tuple[float, OutboxItem]] = {}
        # Updates in flight: that same time, and whether they were sent before the last sync.
        self._in_flight: dict[str, tuple[float, bool]] = {}
        self._changed_again: dict[str, float] = {}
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
            case odsbus.Deleted(tag, reason):
                del self._objects[tag]
                if tag in self._client_has:
                    self._deleted[tag] = reason
            case odsbus.Created(tag, attributes, stale):
                self._objects[tag] = attributes, "it is stale on the bus" * stale
            case odsbus.Live(tag, attributes):
                self._objects[tag] = attributes, ""
            case odsbus.Changed(tag, attributes):
                self._objects[tag] = self._objects[tag][0] | attributes, self._objects[tag][1]
            case odsbus.Stale(tag, reason):
                self._objects[tag] = self._objects[tag][0], reason
        if not isinstance(event, odsbus.Gap | odsbus.Synced):
            self._touch(event.tag)
        if len(self._objects) > MAX_OBJECTS:
            self.fault = f"a watch can have {MAX_OBJECTS:,} objects"
            self.source.close()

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
        current_as_of = min([self.source.as_of, *(since for since, _ in updates)])
        if current_as_of == -math.inf:
            return [None]
        self._vouched_as_of = max(self._vouched_as_of, current_as_of)
        return [rounded_up(as_of - current_as_of), *self._with_returned(self._missing)[:20]]

    def handle_arrival(self, tag: str) -> None:
        if not self._in_flight.pop(tag)[1]:
            self._unsynced.discard(tag)
        if tag in self._changed_again:
            self._touch(tag, self._changed_again.pop(tag))
        self._beat_if_synced()

    def close(self) -> None:
        self.source.close()
        for _, item in self._waiting.values():
            self._outbox.cancel(item)

    def _with_returned(self, missing: list[str]) -> list[str]:
        """A host that has returned still counts as missing until its objects have crossed."""
        return sorted({*missing, *(self._missing_before if self._unsynced else ())})

    def _beat_if_synced(self) -> None:
        if self._client_awaits_sync and self._missing is not None and not self._unsynced:
            self._client_awaits_sync = False
            self._beat_soon()

    def _subject(self, tag: str) -> str:
        return f"ODS.{self.domain}.create.{tag}"

    def _touch(self, tag: str, since: float | None = None) -> None:
        since = self.source.as_of if since is None else since
        if tag in self._in_flight:
            self._changed_again.setdefault(tag, since)
        elif tag not in self._objects and tag not in self._client_has:
            self._unsynced.discard(tag)
            if tag in self._waiting:
                self._outbox.cancel(self._waiting.pop(tag)[1])
        elif tag not in self._waiting:
            label = ItemLabel(self._subject(tag), time.time(), note=["object", self.id, tag])
            self._waiting[tag] = since, self._outbox.add_later(label, partial(self._write, tag))

    def _write(self, tag: str) -> bytes | None:
        since, _ = self._waiting.pop(tag)
        if (fields := self._next_update(tag)) is None:
            self._unsynced.discard(tag)
            self._beat_if_synced()
            return None
        # An owner that is new, or has just recovered, can be further behind than those for which
        # earlier beats have vouched. The client must then go back as well.
        as_of = max(self.source.as_of, 0)
        if as_of < self._vouched_as_of and "value" in fields and "stale" not in fields:
            fields["behind"] = rounded_up(self._vouched_as_of - as_of)
        self._in_flight[tag] = min(since, as_of), False
        try:
            return pack({"op": "object", "watch": self.id, "tag": tag, **fields})
        except ValueError as error:
            self.fault = f"{tag} cannot be sent: {error}"
            return None

    def _next_update(self, tag: str) -> Fields | None:
        client_has, reason = self._client_has.get(tag), self._deleted.pop(tag, "")
        if tag not in self._objects and not reason and client_has:
            if self._missing is None:
                return None
            if not self._is_complete:  # The object may be on a missing host.
                self._client_has[tag] = "stale"
                update = {"partial": 1, "stale": "its host may be missing", "value": {}}
                return None if client_has == "stale" else update
        state = self._wanted(tag)
        if state is None:
            gone = "filtered" if tag in self._objects else reason or "deleted"
            return {"deleted": gone} if self._client_has.pop(tag, None) else None
        attributes, stale = self._client_has[tag] = state
        fields: Fields = {"stale": stale} if stale else {}
        if isinstance(client_has, str) and client_has == fingerprint(attributes, bool(stale)):
            return None
        if isinstance(client_has, tuple):
            changes = differences(client_has[0], attributes)
            if changes == {} and bool(stale) == bool(client_has[1]):
                return None
            if changes is not None:
                return fields | {"partial": 1, "value": changes}
        return fields | {"value": attributes}

    def _wanted(self, tag: str) -> State | None:
        if tag not in self._objects:
            return None
        attributes, stale = self._objects[tag]
        content = MessageContent(self._subject(tag), attributes)
        settings = self._terms().settings(content.subject)
        if filters.drop_reason(content, settings):
            return None
        kept = filters.projected(content, settings)[0]
        if self._attributes is not None:
            kept = {name: one for name, one in kept.items() if name in self._attributes}
        return kept, stale
