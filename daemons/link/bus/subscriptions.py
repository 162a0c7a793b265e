"""The gateway's subscriptions on the bus: one durable listener for each pattern that is wanted."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import odsbus
from odsbus.daemons.link.bus.work_queue import WorkQueue
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import matches

MAX_PATTERNS = 500
_REMEMBER_S = 7 * 86400
_RETRY_S = 1.0

_log = logging.getLogger("odsbus.link")


@dataclass(eq=False)
class ListenerSlot:
    """One numbered durable listener.

    A listener's name cannot be unregistered, so a slot is freed by pointing it at an unused
    subject.
    """

    number: int
    pattern: str | None  # None if the slot is to be freed.
    subscription: odsbus.Subscription | None = None
    is_busy: bool = False
    retry_at: float = 0
    waiting: list[Callable[[Exception | None], None]] = field(default_factory=list)


@dataclass(eq=False)
class BusSubscriptions:
    """Opens and frees the listeners that sessions need, and drops redelivered messages."""

    _bus: odsbus.Bus
    _store: LinkStore
    _work_queue: WorkQueue
    _name: str
    _deliver: Callable[[str, odsbus.SubscriptionEvent], None]

    def __post_init__(self) -> None:
        saved = self._store.all("feeds").items()
        self._slots = [ListenerSlot(int(number), pattern or None) for number, pattern in saved]
        self._unacknowledged: list[odsbus.Message] = []

    @property
    def is_ready(self) -> bool:
        return all(one.subscription or one.retry_at for one in self._slots if one.pattern)

    def want(self, pattern: str, on_done: Callable[[Exception | None], None]) -> None:
        slot = next((one for one in self._slots if one.pattern == pattern), None)
        if slot is None:
            if len(self._slots) >= MAX_PATTERNS:
                cause = f"the gateway's sessions have {MAX_PATTERNS} different patterns already"
                on_done(odsbus.Refused(cause))
                return
            number = min({*range(MAX_PATTERNS)} - {one.number for one in self._slots})
            self._slots.append(slot := ListenerSlot(number, pattern))
            self._store.put("feeds", str(number), pattern)
        if slot.subscription:
            on_done(None)
        else:
            slot.waiting.append(on_done)

    def keep_only(self, patterns: Collection[str]) -> None:
        for slot in self._slots:
            if slot.pattern and slot.pattern not in patterns and not slot.waiting:
                slot.pattern = None
                self._store.put("feeds", str(slot.number), "")

    def start_pending(self, now: float) -> None:
        """Acknowledges messages, and opens or frees listeners. Call it only after the commit."""
        while self._unacknowledged:
            self._unacknowledged.pop().ack()
        for slot in self._slots:
            if not (slot.is_busy or now < slot.retry_at or (slot.pattern and slot.subscription)):
                slot.is_busy = True
                work: Callable[[], object] = partial(self._free, slot)
                if slot.pattern:
                    work = partial(self._open, slot, slot.pattern)
                self._work_queue.run_in_thread(work, partial(self._handle_result, slot, now))

    def _open(self, slot: ListenerSlot, pattern: str) -> odsbus.Subscription:
        def pass_on(event: odsbus.SubscriptionEvent) -> None:
            value = getattr(event, "value", None)
            size = len(value) if isinstance(value, str | bytes) else 0
            self._work_queue.post(partial(self._handle, slot, event), size)

        return self._bus.subscribe(pattern, durable=self._durable(slot), callback=pass_on)

    def _free(self, slot: ListenerSlot) -> None:
        if slot.subscription:
            slot.subscription.close()
        rest = self._bus.subscribe(f"{self._name.upper()}.unused", durable=self._durable(slot))
        with rest, suppress(odsbus.Timeout):
            while True:
                rest.get(1).ack()

    def _durable(self, slot: ListenerSlot) -> str:
        return f"{self._name}-{slot.number}"

    def _handle_result(
        self, slot: ListenerSlot, began: float, subscription: Any, error: Exception | None
    ) -> None:
        slot.is_busy, slot.subscription = False, subscription
        if error and not slot.retry_at:
            _log.warning("the listener %s cannot be registered yet: %s", self._durable(slot), error)
        slot.retry_at = began + _RETRY_S if error else 0
        if not (error or subscription):
            self._slots.remove(slot)
            self._store.put("feeds", str(slot.number), None)
        waiting, slot.waiting = slot.waiting, []
        for on_done in waiting:
            on_done(error)

    def _handle(self, slot: ListenerSlot, event: odsbus.SubscriptionEvent) -> None:
        if isinstance(event, odsbus.Message):
            if event.id is not None:
                self._unacknowledged.append(event)
            if not (slot.pattern and matches(slot.pattern, event.subject)):
                return
            if event.id is not None and not odsbus.first_time(
                self._store.connection, event, listener=str(slot.number), remember=_REMEMBER_S
            ):
                return
        if slot.pattern:
            self._deliver(slot.pattern, event)
