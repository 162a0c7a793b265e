"""Turns events into rows as they come, and holds them for the writer."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import odsbus
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._recording.scope import is_about_an_object, matches

# The columns of the log after `id`; then the value as it came, and a message to acknowledge.
Item = tuple[Any, ...]

# A store that works holds the bus to its pace, so that little is ever unwritten.
_PACED_EVENTS, _PACED_BYTES = 10_000, 16 * 1024 * 1024
_MAX_EVENTS, _MAX_BYTES = 500_000, 128 * 1024 * 1024
_PATIENCE_S = 1.0
_STOOD_STILL_S = 1.5
_QUICK_S = 0.01  # For so long after a reading of `Clock`, the wall clock alone will do.


class Clock:
    """The wall clock, but never going back: after a step it runs at half speed until they meet."""

    def __init__(
        self,
        earliest: float,
        wall: Callable[[], float] = time.time,
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wall = wall
        self._steady = steady
        self._last, self._last_steady = earliest, steady()

    def __call__(self) -> float:
        now, steady = self._wall(), self._steady()
        if now <= self._last:
            now = self._last + (steady - self._last_steady) / 2
        self._last, self._last_steady = now, steady
        return now


class Intake:
    """Any thread may add. Once it has overflowed it takes no more."""

    def __init__(self, clock: Clock) -> None:
        self.overflowed_at: float | None = None
        self.is_due = threading.Event()
        self._clock = clock
        self._latest = self._read_at = 0.0
        self._items: list[Item] = []
        self._bytes = 0
        self._taken_at = time.monotonic()
        self._lock = threading.Lock()
        self._taken = threading.Condition(self._lock)

    def take(self) -> tuple[list[Item], float]:
        """What has come, and the time up to which that is all."""
        with self._lock:
            until = self.overflowed_at or self._now()
            items, self._items, self._bytes = self._items, [], 0
            self._taken_at = time.monotonic()
            self.is_due.clear()
            self._taken.notify_all()
            return items, until

    def add(self, fields: Item, size: int = 0) -> None:
        with self._lock:
            if len(self._items) >= _PACED_EVENTS or self._bytes >= _PACED_BYTES:
                self._hold_back()
            if self.overflowed_at is None:
                now = time.time()
                if not self._latest < now < self._read_at + _QUICK_S:
                    now = self._now()
                self._latest = now
                self._items.append((now, *fields))
                self._bytes += size

    def tick(self) -> None:
        """From a reader that has nothing to add."""
        with self._lock:
            if self.overflowed_at is None:
                self._now()

    def _now(self) -> float:
        """What came while the process stood still gets too late a time, and that is marked."""
        before, now = self._latest, max(self._clock(), self._latest)
        self._latest = self._read_at = now
        if before and now - before > _STOOD_STILL_S:
            reason = f"the recorder stood still for {now - before:.1f} s"
            self._items.append((before, *note("gap", value={"until": now}, reason=reason)))
        return now

    def _hold_back(self) -> None:
        self.is_due.set()
        if (left_s := self._taken_at + _PATIENCE_S - time.monotonic()) > 0:
            self._taken.wait(left_s)
        if len(self._items) >= _MAX_EVENTS or self._bytes >= _MAX_BYTES:
            self.overflowed_at = self.overflowed_at or self._now()


def note(
    kind: str,
    domain: str | None = None,
    name: str | None = None,
    value: object = None,
    reason: str | None = None,
    stale: int | None = None,
    claim: str | None = None,
) -> Item:
    text = None if value is None else to_json(value)
    reason = reason and reason.replace("\0", " ")  # PostgreSQL takes none.
    return (kind, domain, name, text, reason, stale, None, None, None, claim, value, None)


def watch_reader(
    watch: odsbus.Watch, earlier: Sequence[str], intake: Intake
) -> Callable[[Any], None]:
    """What also matches an `earlier` pattern is left to that one's reader."""

    def read(event: Any) -> None:
        kind = event.kind
        if kind in ("gap", "synced"):
            missing, reason = (None, event.reason) if kind == "gap" else (event.missing, None)
            return intake.add(note(kind, watch.domain, watch.pattern, missing, reason))
        if earlier and any(matches(pattern, event.tag) for pattern in earlier):
            return None
        domain, _, tag = event.tag.partition(".")
        if kind == "changed":
            text = to_json(value := event.attributes)
            fields = (kind, domain, tag, text, None, None, None, None, None, None, value, None)
            return intake.add(fields, len(text))
        claim = None if kind == "deleted" else odsbus.relay.claim_of(watch, event.tag).hex()
        if kind in ("stale", "deleted"):
            return intake.add(note(kind, domain, tag, reason=event.reason, claim=claim))
        stale = int(event.stale) if kind == "created" else None
        fields = note(kind, domain, tag, event.attributes, stale=stale, claim=claim)
        return intake.add(fields, len(fields[3]))

    return read


def subscription_reader(
    pattern: str, earlier: Sequence[str], intake: Intake
) -> Callable[[Any], None]:
    def read(event: Any) -> None:
        if event.kind == "gap":
            return intake.add(note("gap", name=pattern, reason=event.reason))
        subject = event.subject
        if subject.startswith("ODS.") and is_about_an_object(subject):
            return None
        if earlier and any(matches(other, subject) for other in earlier):
            event.ack()  # The ledger keeps it for the other listener too.
            return None
        text, headers = to_json(event.value), to_json(event.headers) if event.headers else None
        given = event.id and event.id.replace("\0", "\ufffd")
        about = (event.publisher, given, headers, None, None, None if given is None else event)
        return intake.add(("message", None, subject, text, None, None, *about), len(text))

    return read
