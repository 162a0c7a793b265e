"""A watch over a link. Its objects are stale unless a recent beat has shown them to be current."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from math import inf
from typing import Any, NamedTuple

from odsbus._client.core.objects.batch_events import as_batch
from odsbus._client.core.objects.watched_objects import WatchedObjects
from odsbus._clock import boottime
from odsbus._errors import Refused
from odsbus._events import (
    Changed,
    Created,
    Deleted,
    Gap,
    Live,
    ObjectState,
    Stale,
    Synced,
    WatchEvent,
)
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus._protocol.values.copies import copied
from odsbus.link._batch_groups import BatchGroups
from odsbus.link._core import SessionCore
from odsbus.link._event_source import EventSource
from odsbus.transports.datalink.differences import differences, fingerprint
from odsbus.transports.datalink.packets import BUS
from odsbus.transports.datalink.packing import Fields


class _SyncState(NamedTuple):
    """The missing hosts, and whether the watch has every object all the same."""

    missing: list[str]
    is_complete: bool


class _ShownObject(AttributeStore):
    """An object as of the last event that was handed out."""

    __slots__ = ("outdated_at", "reason", "stale")
    owner = None  # It does not cross the link.

    def __init__(self, attributes: dict[str, Any], reason: str | None) -> None:
        super().__init__(copied(attributes))
        self.stale, self.reason = bool(reason), reason
        self.outdated_at = inf  # With an unread change: the earliest that it can have been made.


class Watch(EventSource[WatchEvent]):
    """The objects of a domain that match a pattern, and their events.

    Events are made when you ask for them, so a slow reader gets the current state and no backlog.
    The first event of a batch brings the changes of all its events.
    """

    def __init__(self, core: SessionCore, request: Fields) -> None:
        super().__init__(core, request["tags"])
        self.domain: str = request["domain"]
        self._shown: dict[str, _ShownObject] = {}
        self._showing = threading.RLock()  # Held while a batch is applied to `_shown`.
        self.objects: Mapping[str, ObjectState] = WatchedObjects(
            self._shown, self._staleness_test, between_batches=self._between_batches
        )
        self._request = request
        self._latest: dict[str, tuple[dict[str, Any], str]] = {}  # Attributes, and why stale.
        # The tags with unread changes. For a deleted object, the value is the reason.
        self._unseen: OrderedDict[str, str] = OrderedDict()
        self._replaced: set[str] = set()  # Those of them that have come again in full.
        self._groups = BatchGroups()  # Of the unread changes.
        # By number, the updates of the batches that have not fully arrived. At most one for a tag.
        self._arriving: dict[int, list[Fields]] = {}
        self._batch_events: deque[WatchEvent] = deque()  # Applied, and not yet handed out.
        self._id = self._refusal = ""
        self._current_as_of, self._opened_at = -inf, boottime()
        self._invalidated_at = self._heard_at = -inf
        # The last value that `_current_as_of` has had apart from -inf, and the highest.
        self._last_current_as_of = self._highest_as_of = -inf
        # For each tag with an unread change, oldest first: `_last_current_as_of` before it.
        self._unread_since: OrderedDict[str, float] = OrderedDict()
        self._was_read_as_old = False  # Since the last Synced.
        self._heard = _SyncState([], False)  # As of the latest beat.
        self._last_synced: _SyncState | None = None  # As of the last Synced, until a Gap.
        self._last_missing: list[str] = []
        # Why all objects are stale, or "". None until the first sync, or until that is overdue.
        self._stale_reason: str | None = None
        self._open()

    @property
    def synced(self) -> bool:
        """Whether `objects` has every object that matches, as far as the link's lease can tell."""
        with self._core.changed:
            outdated_at = next(iter(self._unread_since.values()), inf)
            is_complete = bool(self._last_synced and self._last_synced.is_complete)
            return is_complete and not self._is_old(min(self._current_as_of, outdated_at))

    @property
    def missing(self) -> list[str]:
        """The hosts that the last `Synced` named."""
        return list(self._last_missing)

    @property
    def _max_age_s(self) -> float:
        return float(self._request["max_age"] or self._core.lease_s)

    def _between_batches(self, read: Callable[[], Any]) -> Any:
        with self._showing:
            return read()

    def _staleness_test(self) -> Callable[[_ShownObject], bool]:
        as_of = self._current_as_of
        return lambda shown: self._is_old(min(as_of, shown.outdated_at)) or shown.stale

    def _is_old(self, as_of: float) -> bool:
        """Reads the clock, so the answer is right even if nobody reads events or no thread runs."""
        is_old = boottime() - as_of >= self._max_age_s
        self._was_read_as_old |= is_old
        return is_old

    def get(self, timeout: float | None = None) -> WatchEvent:
        with self._core.transaction():
            return self._wait(self._next, timeout, "event")

    def _open(self) -> None:
        """Sends fingerprints of the known objects, so that the gateway sends only what differs."""
        core = self._core
        self._unwatch()
        self._id, self._current_as_of = core.new_id(), -inf
        self._arriving.clear()
        core.watches[self._id] = self
        known = {tag: fingerprint(one, bool(stale)) for tag, (one, stale) in self._latest.items()}
        core.notify("watch", watch=self._id, value=known, extended=1, **self._request)

    def _handle(self, fields: Fields) -> None:
        if fields["op"] == "unwatched":
            self._refusal = fields["reason"]
            del self._core.watches[self._id]
        elif "batch" not in fields:
            self._take_update(fields)
        else:
            number, count = fields["batch"]
            self._arriving.setdefault(number, []).append(fields)
            if len(self._arriving[number]) == count:
                updates = self._arriving.pop(number)
                self._groups.join(one["tag"] for one in updates)
                for update in updates:
                    self._take_update(update)

    def _take_update(self, fields: Fields) -> None:
        if "behind" in fields:  # This value is older than earlier beats have said.
            as_of = self._highest_as_of - fields["behind"]
            self._current_as_of = min(self._current_as_of, as_of)
            self._last_current_as_of = min(self._last_current_as_of, as_of)
            self._invalidated_at = boottime()
        tag = fields["tag"]
        if "deleted" in fields:
            self._latest.pop(tag, None)
        elif "partial" in fields:
            attributes = self._latest[tag][0] | fields["value"]
            for name in fields.get("removed", ()):
                del attributes[name]
            self._latest[tag] = attributes, fields.get("stale", "")
        else:
            self._latest[tag] = fields["value"], fields.get("stale", "")
            self._replaced.add(tag)
        self._unseen[tag] = fields.get("deleted", "")
        outdated_at = self._unread_since.setdefault(tag, self._last_current_as_of)
        if tag in self._shown:
            self._shown[tag].outdated_at = outdated_at
        elif tag not in self._latest:
            del self._unseen[tag], self._unread_since[tag]
            self._replaced.discard(tag)
            self._groups.discard(tag)

    def _handle_beat(self, sent_after: float, lags: Fields) -> None:
        """Beats can arrive out of order, since links differ in speed."""
        lag_s, *missing = lags[self._id]
        bus_age_s, *complete = lags.get(BUS, [0])
        if lag_s is None:  # The gateway cannot tell.
            self._current_as_of = -inf
            self._invalidated_at = max(self._invalidated_at, sent_after)
        elif sent_after >= self._invalidated_at:
            self._current_as_of = max(self._current_as_of, sent_after - lag_s - bus_age_s)
            self._last_current_as_of = self._current_as_of
            self._highest_as_of = max(self._highest_as_of, self._current_as_of)
            if sent_after >= self._heard_at:
                self._heard_at = sent_after
                self._heard = _SyncState(missing, not missing or self._id in complete)

    def _unwatch(self) -> None:
        if self._core.watches.pop(self._id, None):
            self._core.notify("unwatch", watch=self._id)

    def _end(self) -> None:
        self._unwatch()
        self._mark_all_stale()

    def _mark_all_stale(self) -> None:
        self._last_synced = None
        for shown in self._shown.values():
            shown.stale, shown.reason = True, "watch closed"

    def _next(self) -> WatchEvent | None:
        if self._batch_events:
            return self._batch_events.popleft()
        now, max_age = boottime(), self._max_age_s
        problem = self._core.problem
        stale_reason = self._refusal or (problem and f"no link is up: {problem}")
        if not stale_reason and now - self._current_as_of >= max_age:
            stale_reason = f"the gateway has not vouched for these objects in {max_age:g} s"
        is_opening = self._stale_reason is None and now - self._opened_at <= max_age
        if is_opening and stale_reason and not self._refusal:
            return None
        if self._stale_reason is None or bool(stale_reason) != bool(self._stale_reason):
            self._stale_reason = stale_reason
            self._unseen.update({tag: self._unseen.get(tag, "") for tag in self._shown})
            if stale_reason:
                self._last_synced = None
                return Gap(stale_reason)
        while self._unseen:
            tags = self._groups.take(next(iter(self._unseen)))
            with self._showing:
                events = [event for tag in tags for event in self._show(tag)]
            self._batch_events.extend(as_batch(events))
            if self._batch_events:
                return self._batch_events.popleft()
        if not stale_reason and (self._last_synced != self._heard or self._was_read_as_old):
            self._last_synced, self._last_missing = self._heard, self._heard.missing
            self._was_read_as_old = False
            return Synced(self.missing)
        if self._refusal:
            raise Refused(self._refusal)
        return None

    def _show(self, tag: str) -> list[WatchEvent]:
        """Applies an object's unread changes to `objects`, and returns their events."""
        events = self._compare(tag, self._unseen.pop(tag), tag in self._replaced)
        self._unread_since.pop(tag, None)
        self._replaced.discard(tag)
        return events

    def _compare(self, tag: str, deleted: str, is_replaced: bool) -> list[WatchEvent]:
        shown = self._shown.get(tag)
        if tag not in self._latest:
            return [Deleted(tag, deleted)] if self._shown.pop(tag, None) else []
        attributes, stale = self._latest[tag]
        reason = stale or self._stale_reason
        self._shown[tag], attributes = _ShownObject(attributes, reason), copied(attributes)
        if shown is None:
            return [Created(tag, attributes, bool(reason))]
        before = shown.copy_attributes()
        removed = [name for name in before if name not in attributes]
        if not reason and (shown.stale or (removed and is_replaced)):
            return [Live(tag, attributes)]
        events: list[WatchEvent] = []
        if reason and (not shown.stale or (stale and stale != shown.reason)):
            events.append(Stale(tag, reason))
        kept = {name: one for name, one in before.items() if name in attributes}
        changes = differences(kept, attributes) or {}
        return [*events, Changed(tag, changes, removed=removed)] if changes or removed else events
