"""One watch of a client. A change is written when its turn comes, so none is out of date."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import odsbus
from odsbus.daemons._service.leases import boottime
from odsbus.daemons.link import filters
from odsbus.daemons.link.content import Content
from odsbus.transports.datalink.differences import differences, fingerprint
from odsbus.transports.datalink.outbox import LinkOutbox
from odsbus.transports.datalink.packing import Fields, pack
from odsbus.transports.datalink.queue import Item, Label
from odsbus.transports.datalink.terms import Terms

MAX_OBJECTS = 100_000

State = tuple[dict[str, Any], str]  # With why it is stale.


class Mirror:
    """Each object has one item on its way at most, so that a difference always fits."""

    def __init__(
        self,
        id: str,
        asked: Fields,
        outbox: LinkOutbox,
        terms: Callable[[], Terms],
        beat_soon: Callable[[], None],
    ) -> None:
        self.id, self.domain, self.tags = id, asked["domain"], asked["tags"]
        self.watch: odsbus.Watch | None = None
        self.is_closed = False
        self.fault = ""
        self._attributes = asked["attributes"]
        self._outbox, self._terms, self._beat_soon = outbox, terms, beat_soon
        self._objects: dict[str, State] = {}
        self._told: dict[str, State | str] = dict(
            asked["value"]
        )  # Or the fingerprint of what it has.
        self._deleted: dict[str, str] = {}
        self._waiting: dict[str, tuple[float, Item]] = {}  # Since when the client has been wrong.
        self._flying: dict[str, tuple[float, bool]] = {}  # And whether it left before the sync.
        self._changed_again: dict[str, float] = {}
        self._missing: list[str] | None = None  # None while the bus's watch is not in sync.
        self._is_awaited = (
            True  # The client may be in doubt, and should soon hear that all is well.
        )
        self._owed: set[str] = set()  # Those of the initial state, whose age is unknown.
        self._is_complete = False  # No missing host has had objects in its domain.
        # If `_owed` is not the initial state, but follows a host's return: who was missing before.
        self._missing_before: list[str] = []

    @property
    def size(self) -> int:
        return len(self._objects)

    @property
    def is_complete(self) -> bool:
        """Whether the client has been sent every object, even if some hosts are missing."""
        return self._is_complete and not self._owed

    def handle(self, event: odsbus.WatchEvent, came_at: float, is_complete: bool = False) -> None:
        """`is_complete` is the watch's `synced` as of this event."""
        match event:
            case odsbus.Gap():
                self._missing = None
                self._beat_soon()
            case odsbus.Synced(missing):
                self._handle_synced(missing, is_complete or not missing)
            case odsbus.Deleted(tag, reason):
                del self._objects[tag]
                if tag in self._told:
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
            self._touch(event.tag, came_at)

    def _handle_synced(self, missing: list[str], is_complete: bool) -> None:
        before, was_complete = self._missing, self._is_complete
        self._missing, self._is_complete, self._is_awaited = missing, is_complete, True
        if before is not None and (was_complete or not (is_complete or {*before} - {*missing})):
            self._beat_soon()  # No objects have come with it.
            return
        if before is None:
            self._missing_before = []
        elif not self._owed or self._missing_before:
            self._missing_before = sorted({*before, *(self._missing_before if self._owed else ())})
        self._owed = self._objects.keys() | self._told.keys() | self._flying.keys()
        self._flying = {tag: (since, True) for tag, (since, _) in self._flying.items()}
        self.review()

    def review(self) -> None:
        for tag in self._objects | self._told | self._flying:
            self._touch(tag)
        self._tell_if_level()

    def lag(self, unread_s: float, overdue_s: float = 0) -> list[Any]:
        """For how many seconds the client may have been wrong, and the missing hosts.

        `overdue_s` is by how much the bus's own watch has outlasted the bus's lease.
        """
        if self._missing is None or (self._owed and not self._missing_before) or self.fault:
            return [None]
        firsts = [one[0] for one in (*self._waiting.values(), *self._flying.values())]
        seconds = max(unread_s, boottime() - min(firsts) if firsts else 0)
        missing = sorted({*self._missing, *(self._missing_before if self._owed else ())})
        return [math.ceil(10 * (seconds + overdue_s)) / 10, *missing[:20]]

    def handle_arrival(self, tag: str) -> None:
        if not self._flying.pop(tag)[1]:
            self._owed.discard(tag)
        if tag in self._changed_again:
            self._touch(tag, self._changed_again.pop(tag))
        self._tell_if_level()

    def close(self) -> None:
        self.is_closed = True
        for _, item in self._waiting.values():
            self._outbox.cancel(item)

    def _tell_if_level(self) -> None:
        if self._is_awaited and self._missing is not None and not self._owed:
            self._is_awaited = False
            self._beat_soon()

    def _subject(self, tag: str) -> str:
        return f"ODS.{self.domain}.create.{tag}"

    def _touch(self, tag: str, since: float | None = None) -> None:
        since = since or boottime()
        if tag in self._flying:
            self._changed_again.setdefault(tag, since)
        elif tag not in self._objects and tag not in self._told:
            self._owed.discard(tag)
            if tag in self._waiting:
                self._outbox.cancel(self._waiting.pop(tag)[1])
        elif tag not in self._waiting:
            label = Label(self._subject(tag), time.time(), note=["object", self.id, tag])
            self._waiting[tag] = since, self._outbox.add_later(label, partial(self._write, tag))

    def _write(self, tag: str) -> bytes | None:
        since, _ = self._waiting.pop(tag)
        if (fields := self._news(tag)) is None:
            self._owed.discard(tag)
            self._tell_if_level()
            return None
        self._flying[tag] = since, False
        try:
            return pack({"op": "object", "watch": self.id, "tag": tag, **fields})
        except ValueError as error:
            self.fault = f"{tag} cannot be sent: {error}"
            return None

    def _news(self, tag: str) -> Fields | None:
        told, reason = self._told.get(tag), self._deleted.pop(tag, "")
        if tag not in self._objects and not reason and told:
            if self._missing is None:
                return None
            if not self._is_complete:  # It may be on one of those hosts.
                self._told[tag] = "stale"
                return (
                    None
                    if told == "stale"
                    else {"partial": 1, "stale": "its host may be missing", "value": {}}
                )
        state = self._wanted(tag)
        if state is None:
            gone = "filtered" if tag in self._objects else reason or "deleted"
            return {"deleted": gone} if self._told.pop(tag, None) else None
        attributes, stale = self._told[tag] = state
        fields: Fields = {"stale": stale} if stale else {}
        if isinstance(told, str) and told == fingerprint(attributes, bool(stale)):
            return None
        if isinstance(told, tuple) and (changes := differences(told[0], attributes)) is not None:
            return (
                fields | {"partial": 1, "value": changes}
                if changes or bool(stale) != bool(told[1])
                else None
            )
        return fields | {"value": attributes}

    def _wanted(self, tag: str) -> State | None:
        if tag not in self._objects:
            return None
        attributes, stale = self._objects[tag]
        content = Content(self._subject(tag), attributes)
        settings = self._terms().settings(content.subject)
        if filters.objection(content, settings):
            return None
        kept = filters.projected(content, settings)[0]
        if self._attributes is not None:
            kept = {name: one for name, one in kept.items() if name in self._attributes}
        return kept, stale
