"""Reads the events of watches and subscriptions, and queues them as log rows."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import odsbus
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._recording.scope import is_about_an_object, matches
from odsbus.daemons.store.event_queue import EventQueue
from odsbus.daemons.store.log_rows import log_row


def watch_handler(
    watch: odsbus.Watch, earlier: Sequence[str], queue: EventQueue
) -> Callable[[Any], None]:
    """Returns a handler that queues a watch's events, except those of an `earlier` pattern."""

    def read(event: Any) -> None:
        kind = event.kind
        if kind in ("gap", "synced"):
            missing, reason = (None, event.reason) if kind == "gap" else (event.missing, None)
            return queue.add(log_row(kind, watch.domain, watch.pattern, missing, reason))
        if earlier and any(matches(pattern, event.tag) for pattern in earlier):
            return None
        domain, _, tag = event.tag.partition(".")
        if kind == "changed":
            text = to_json(value := event.attributes)
            fields = (kind, domain, tag, text, None, None, None, None, None, None, value, None)
            return queue.add(fields, len(text))
        claim = None if kind == "deleted" else odsbus.relay.claim_of(watch, event.tag).hex()
        if kind in ("stale", "deleted"):
            return queue.add(log_row(kind, domain, tag, reason=event.reason, claim=claim))
        stale = int(event.stale) if kind == "created" else None
        fields = log_row(kind, domain, tag, event.attributes, stale=stale, claim=claim)
        return queue.add(fields, len(fields[3]))

    return read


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
        metadata = event.publisher, message_id, headers, None, None, to_acknowledge
        return queue.add(("message", None, subject, text, None, None, *metadata), len(text))

    return read


class ReaderThread(threading.Thread):
    """Passes the events of one watch or subscription to a handler, until `stop_at`."""

    def __init__(self, events: Any, read: Callable[[Any], None], queue: EventQueue) -> None:
        super().__init__(name=f"record {events.pattern}", daemon=True)
        self.stop_at = float("inf")
        self.error: Exception | None = None
        self.settled = threading.Event()  # Set once it is in sync, or has failed.
        self._events = events
        self._read = read
        self._queue = queue
        self.start()

    def run(self) -> None:
        get, read = self._events.get, self._read
        try:
            while time.monotonic() < self.stop_at:
                try:
                    read(event := get(0.1))
                    if event.kind == "synced":
                        self.settled.set()
                except odsbus.Timeout:
                    self._queue.tick()
                    if self.stop_at < float("inf"):
                        return
        except Exception as error:
            self.error = error
            self.settled.set()
