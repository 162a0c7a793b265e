"""The objects that a replay owns, and how a recorded event is written to one.

It writes through the client's core. `Domain.batch()` cannot give a reason or a time for each
attribute, and takes fewer events than a watch can get as one batch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any

import odsbus
from odsbus._client.core.objects.owned_object import OwnedState, StampSource
from odsbus._client.core.objects.writes import Creation, WriteOptions, checked_reason
from odsbus._client.core.pending_result import Pending
from odsbus._protocol import kinds, stamps
from odsbus._protocol.history import times_by_name
from odsbus._protocol.subjects import object_key
from odsbus.daemons._recording.event_details import Stamp, removed_by, stamp_of
from odsbus.daemons._recording.reader import LogEntry
from odsbus.daemons._recording.recorded_state import RecordedObject


class ReplayedObjects:
    """`left_out` counts the events that could not be written."""

    def __init__(self, domain: odsbus.Domain) -> None:
        self.left_out = 0
        self._domain = domain.name
        self._driver = domain._driver
        self._core = domain._driver.core
        self._objects: dict[str, OwnedState] = {}
        self._stale: set[str] = set()
        self._creations: list[Pending] = []
        # A `set` takes its time from the client's clock. An `update` has another subject.
        self._time_us = stamps.UNKNOWN_TIME
        self._core.ownership._stamps = StampSource(
            self._core.clock, lambda: self._time_us, Random()
        )

    def create_all(self, objects: dict[str, RecordedObject]) -> None:
        """The recording does not say which have been in batches, so all come as one."""
        self._write(
            [
                partial(self._create, tag, one.attributes, one.stale, one.reason, one.stamp())
                for tag, one in objects.items()
            ]
        )

    def play(self, batch: Sequence[LogEntry]) -> None:
        self._write([partial(self._apply, entry) for entry in batch])

    def _write(self, writes: list[Callable[[], None]]) -> None:
        def write_all() -> None:
            with self._core.ownership.atomically(len(writes) > 1):
                for write in writes:
                    try:
                        write()
                    except (ValueError, KeyError):  # Such as a tag that is too long here.
                        self.left_out += 1

        self._driver.change(write_all)
        while self._creations:
            creation = self._creations.pop()
            self._driver.wait(creation.ready)
            creation.result()

    def _apply(self, entry: LogEntry) -> None:
        tag, stamp = entry.name or "", stamp_of(entry.details)
        if entry.kind in ("created", "live"):
            self._create(tag, entry.value, bool(entry.stale), entry.reason, stamp)
        elif entry.kind == "stale":
            self._objects[tag].mark_stale(_owners_reason(entry.reason))
            self._stale.add(tag)
        elif entry.kind == "deleted":
            self._core.ownership.delete(self._objects.pop(tag))
            self._stale.discard(tag)
        else:
            self._change(tag, entry.value, removed_by(entry.kind, entry.reason), stamp)

    def _create(
        self, tag: str, attributes: dict[str, Any], stale: bool, reason: str | None, stamp: Stamp
    ) -> None:
        status, why = (kinds.MARKED, _owners_reason(reason)) if stale else (kinds.LIVE, "")
        creation = Creation(attributes, status, why, stamps.pack(stamp[1:]))
        self._objects[tag], pending = self._core.create(object_key(self._domain, tag), creation)
        self._creations.append(pending)
        (self._stale.add if stale else self._stale.discard)(tag)

    def _change(self, tag: str, value: dict[str, Any], removed: list[str], stamp: Stamp) -> None:
        owned, stale = self._objects[tag], tag in self._stale
        if removed or stale:
            self._core.connection.require_additions("the replay of removals and of stale writes")
        by_time: dict[int, dict[str, Any]] = {}
        for name, time in times_by_name(value, stamp).items():
            if name not in removed:
                by_time.setdefault(time, {})[name] = value[name]
        # Its attributes have several times if the recorder got them together after a gap.
        with self._core.ownership.atomically(len(by_time) > 1):
            for self._time_us, changes in by_time.items() or [(stamps.UNKNOWN_TIME, {})]:
                if len(changes) == 1 and not (removed or stale):
                    owned.set(*changes.popitem())
                else:
                    owned.update(changes, WriteOptions(None, tuple(removed), stale, stale))
                removed = []


def _owners_reason(reason: str | None) -> str:
    """A watch shows the words for MARKED where the owner gave no reason."""
    return "" if reason == kinds.reason(kinds.MARKED) else checked_reason(reason)
