"""Reads the events of watches and subscriptions, and queues them as log rows."""

import math
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import odsbus
from odsbus._protocol import stamps
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._recording.recorded_state import RecordedState
from odsbus.daemons._recording.scope import is_about_an_object, matches
from odsbus.daemons.store.event_queue import EventQueue
from odsbus.daemons.store.log_rows import QueuedRow, log_row

_IDLE_S = 0.1
_ASKED_IDLE_S, _ASKED_FOR_S = 0.005, 2.0  # One `catch_up` is often followed by more.
_ONE_TIME = struct.Struct("<qq")  # The stamp of a single write.


def watch_handler(
    watch: odsbus.Watch, patterns: Sequence[str], queue: EventQueue, state: RecordedState
) -> Callable[[Any], None]:
    """Returns a handler that queues a watch's events, and those of a batch together."""
    view = watch._inbox.view
    entries, one_time = view.entries, _ONE_TIME.unpack
    batch: list[QueuedRow] = []
    deleters: dict[str, str | None] = {}
    view.deleters = deleters

    def read(event: Any) -> None:
        kind, state.has_batches = event.kind, state.has_batches or view.has_batches
        if kind == "changed" and not (batch or event.more or event.removed):
            key, value = event.tag, event.attributes
            entry = entries[key]
            if len(packed := entry.stamp(value)) == 16:  # Most rows: `log_row` is slower.
                domain, _, tag = key.partition(".")
                text, stamp = to_json(value), one_time(packed)
                details = f'{{"revision": {stamp[0]}, "times": [{stamp[1]}]}}'
                rest = None, None, entry.owner, None, details, None, value, stamp, None
                return queue.add((kind, domain, tag, text, *rest), len(text))
        if kind in ("gap", "synced"):
            missing, reason = (None, event.reason) if kind == "gap" else (event.missing, None)
            is_in_batch = bool(batch)
            for domain, _, tags in (one.partition(".") for one in patterns):
                batch.append(log_row(kind, domain, tags, missing, reason))
        else:
            is_in_batch = event.more
            batch.append(_object_row(event, entries.get(event.tag), deleters))
        if not is_in_batch:
            deleters.clear()
            queue.add_together(batch)
            batch.clear()
        return None

    return read


def _object_row(event: Any, entry: Any, deleters: dict[str, str | None]) -> QueuedRow:
    """`entry` is the object in the watch's view, as of the end of the event's batch."""
    kind, more = event.kind, event.more
    domain, _, tag = event.tag.partition(".")
    if kind == "deleted":
        return log_row(
            kind, domain, tag, reason=event.reason, owner=deleters.get(event.tag), more=more
        )
    if kind == "changed":
        value, removed = event.attributes | dict.fromkeys(event.removed), " ".join(event.removed)
        stamp = stamps.unpack(entry.stamp(value))
        return log_row(
            kind, domain, tag, value, removed or None, None, None, stamp, entry.owner, more
        )
    claim, owner = entry.claim.hex(), entry.owner
    if kind == "stale":
        return log_row(kind, domain, tag, None, event.reason, None, claim, (), owner, more)
    stale, stamp = int(event.stale) if kind == "created" else None, entry.stamp(event.attributes)
    why = (entry.reason or None) if stale else None
    details = claim, stamps.unpack(stamp), owner, more
    return log_row(kind, domain, tag, event.attributes, why, stale, *details)


def subscription_handler(
    pattern: str, earlier: Sequence[str], queue: EventQueue
) -> Callable[[Any], None]:
    """Returns a handler that queues messages, except those of an `earlier` pattern."""

    def read(event: Any) -> None:
        if event.kind == "gap":
            return queue.add(log_row("gap", name=pattern, reason=event.reason))
        subject = event.subject
        if subject.startswith("ODS.") and is_about_an_object(subject):
            return None
        if earlier and any(matches(other, subject) for other in earlier):
            event.ack()  # The ledger keeps it for the other listener too.
            return None
        text, headers = to_json(event.value), to_json(event.headers) if event.headers else None
        message_id = event.id and event.id.replace("\0", "\ufffd")
        to_acknowledge = None if message_id is None else event
        metadata = event.publisher, message_id, headers, None, None, (), to_acknowledge
        return queue.add(("message", None, subject, text, None, None, *metadata), len(text))

    return read


class ReaderThread(threading.Thread):
    """Passes the events of one watch or subscription to a handler, until `stop_at`.

    With `on_refused`, it is no `error` if new rules end the events.
    """

    def __init__(
        self,
        events: Any,
        read: Callable[[Any], None],
        queue: EventQueue,
        on_refused: Callable[[odsbus.Refused], None] | None = None,
    ) -> None:
        super().__init__(name=f"record {events.pattern}", daemon=True)
        self.stop_at = math.inf
        self.error: Exception | None = None
        self.settled = threading.Event()  # Set once it is in sync, or has failed.
        self._events = events
        self._read = read
        self._on_refused = on_refused
        self._queue = queue
        self._asked_at = self._drained_at = -math.inf
        self._drained = threading.Event()
        self.start()

    def catch_up(self, timeout: float) -> bool:
        """Waits until all events that the client has received are queued. For one thread."""
        self._asked_at = asked_at = time.monotonic()
        while self._drained_at < asked_at:
            if not self._drained.wait(asked_at + timeout - time.monotonic()):
                return False
            self._drained.clear()
        return True

    def run(self) -> None:
        get, read = self._events.get, self._read
        try:
            while (now := time.monotonic()) < self.stop_at:
                wait_s = _IDLE_S
                if now < self._asked_at + _ASKED_FOR_S:
                    wait_s = 0 if self._drained_at < self._asked_at else _ASKED_IDLE_S
                try:
                    read(event := get(wait_s))
                    if event.kind == "synced":
                        self.settled.set()
                except odsbus.Timeout:
                    self._queue.tick()
                    self._drained_at = now
                    self._drained.set()
                    if self.stop_at < math.inf:
                        return
        except Exception as error:
            if self._on_refused and isinstance(error, odsbus.Refused):
                self._on_refused(error)
            else:
                self.error = error
            self.settled.set()
