"""Tells a page the revision, times, owner and reason of each object of one watch.

They travel as the `state` of the object's events. But they can also change in the watch's view
without an event: when an object is sent again with the same values, or a stale one gets another
reason. So this remembers what the page has, and corrects it with events of the kind `state`.
"""

import itertools
from typing import Any, NamedTuple

import odsbus
from odsbus._client.core.objects.view import ViewEntry
from odsbus._protocol import stamps
from odsbus.daemons._service import gateway_watch

_STALE_CHECKS_A_POLL = 500


class _Summary(NamedTuple):
    revision: int
    owner: str | None
    reason: str | None


class PageObjectStates:
    """Its tables have at most one entry for each object in the watch."""

    def __init__(self, watch: odsbus.AsyncWatch) -> None:
        self._view = gateway_watch.view_of(watch)
        self._sent: dict[str, _Summary] = {}
        self._stale: dict[str, None] = {}  # In the order in which they are checked.
        # The page has these from an earlier connection, with attributes that the gateway lacks.
        self._kept_by_page = set(self._view.entries)

    def fields_of(self, event: odsbus.WatchEvent) -> dict[str, Any]:
        """What a page needs with this event. Call it before the watch hands out another."""
        if isinstance(event, odsbus.Synced | odsbus.Gap):
            return {}
        tag = event.tag
        if isinstance(event, odsbus.Deleted):
            self._sent.pop(tag, None)
            self._stale.pop(tag, None)
            self._kept_by_page.discard(tag)
            return {}
        fields: dict[str, Any] = {}
        if tag in self._kept_by_page and not isinstance(event, odsbus.Stale):
            self._kept_by_page.remove(tag)
            fields["whole"] = True
        written = list(event.attributes) if isinstance(event, odsbus.Changed) else []
        return fields | {"state": self._state(tag, written)}

    def correct_all(self) -> list[dict[str, Any]]:
        """The events that must come before a `Synced`."""
        entries = self._view.entries
        # An object that has come again without any attributes is no change to the gateway's view.
        kept = self._kept_by_page & entries.keys()
        emptied = [tag for tag in kept if gateway_watch.is_known(entries[tag])]
        events = [
            {"kind": "changed", "tag": tag, "attributes": {}}
            | self.fields_of(odsbus.Changed(tag, {}))
            for tag in emptied
            if not entries[tag].attributes
        ]
        return events + self._corrections(list(entries))

    def correct_some_stale(self) -> list[dict[str, Any]]:
        """Checks the stale objects in turn. Do not call it between two events of a batch."""
        tags = list(itertools.islice(self._stale, _STALE_CHECKS_A_POLL))
        for tag in tags:
            self._stale[tag] = self._stale.pop(tag)
        return self._corrections(tags)

    def _corrections(self, tags: list[str]) -> list[dict[str, Any]]:
        entries = self._view.entries
        return [
            {"kind": "state", "tag": tag, "state": self._state(tag, [])}
            for tag in tags
            if tag in entries and self._sent.get(tag) != _summary(entries[tag])
        ]

    def _state(self, tag: str, written: list[str]) -> dict[str, Any]:
        entry, before = self._view.entries[tag], self._sent.get(tag)
        self._sent[tag] = summary = _summary(entry)
        if entry.stale:
            self._stale[tag] = None
        else:
            self._stale.pop(tag, None)
        if tag in self._kept_by_page:
            return {"reason": summary.reason}
        state: dict[str, Any] = {"revision": str(entry.revision)}  # A number would be rounded.
        is_next_write = before == summary._replace(revision=entry.revision - 1)
        if written and is_next_write and self._view.synced and not entry.stale:
            return state | {"written": _times(entry, written)}
        times = _times(entry, list(entry.attributes))
        return state | {"owner": summary.owner, "reason": summary.reason, "times": times}


def _summary(entry: ViewEntry) -> _Summary:
    return _Summary(entry.revision, entry.owner, entry.reason if entry.stale else None)


def _times(entry: ViewEntry, names: list[str]) -> int | list[tuple[str, int]]:
    """In milliseconds: one time for all these attributes, or a pair for each that has one."""
    times = stamps.unpack(entry.stamp(names))[1:]
    if len(times) == 1 and times[0] != stamps.UNKNOWN_TIME:
        return times[0] // 1000
    pairs = zip(names, times, strict=False)
    return [(name, time // 1000) for name, time in pairs if time != stamps.UNKNOWN_TIME]
