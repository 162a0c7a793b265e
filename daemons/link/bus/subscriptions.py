"""The gateway's subscriptions on the bus: one durable listener for each pattern that is wanted."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import count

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

    pattern: str | None  # None if the slot is to be freed.
    subscription: odsbus.Subscription | None = None
    is_busy: bool = False
    retry_at: float = 0
    waiting: list[Callable[[Exception | None], None]] = field(default_factory=list)


class BusSubscriptions:
    """Opens and frees the listeners that sessions need, and drops redelivered messages."""

    def __init__(
        self,
        bus: odsbus.Bus,
        store: LinkStore,
        work_queue: WorkQueue,
        name: str,
        deliver: Callable[[str, odsbus.SubscriptionEvent], None],
    ) -> None:
        self._bus = bus
        self._store = store
        self._work_queue = work_queue
        self._name = name
        self._deliver = deliver
        self._slots = {
            int(number): ListenerSlot(pattern or None)
            for number, pattern in store.all("feeds").items()
        }
        self._unacknowledged: list[odsbus.Message] = []

    @property
    def is_ready(self) -> bool:
        return all(one.subscription or one.retry_at for one in self._slots.values() if one.pattern)

    def want(self, pattern: str, on_done: Callable[[Exception | None], None]) -> None:
        slot = next((one for one in self._slots.values() if one.pattern == pattern), None)
        if slot is None:
            if len(self._slots) >= MAX_PATTERNS:
                on_done(
                    odsbus.Refused(
                        f"the gateway's sessions have {MAX_PATTERNS} different patterns already"
                    )
                )
                return
            number = next(one for one in count() if one not in self._slots)
            slot = self._slots[number] = ListenerSlot(pattern)
            self._store.put("feeds", str(number), pattern)
        if slot.subscription:
            on_done(None)
        else:
            slot.waiting.append(on_done)

    def keep_only(self, patterns: Collection[str]) -> None:
        for number, slot in self._slots.items():
            if slot.pattern and slot.pattern not in patterns and not slot.waiting:
                slot.pattern = None
                self._store.put("feeds", str(number), "")

    def start_pending(self, now: float) -> None:
        """Acknowledges messages, and opens or frees listeners. Call it only after the commit."""
        while self._unacknowledged:
            self._unacknowledged.pop().ack()
        for number, slot in self._slots.items():
            if not (slot.is_busy or now < slot.retry_at or (slot.pattern and slot.subscription)):
                slot.is_busy = True
                work = (
                    partial(self._open, number, slot, slot.pattern)
                    if slot.pattern
                    else partial(self._free, number, slot)
                )
                self._work_queue.run_in_thread(
                    work, partial(self._handle_result, number, slot, now)
                )

    def _open(self, number: int, slot: ListenerSlot, pattern: str) -> odsbus.Subscription:
        def pass_on(event: odsbus.SubscriptionEvent) -> None:
            value = getattr(event, "value", None)
            size = len(value) if isinstance(value, str | bytes) else 0
            self._work_queue.post(partial(self._handle, number, slot, event), size)

        return self._bus.subscribe(pattern, durable=f"{self._name}-{number}", callback=pass_on)

    def _free(self, number: int, slot: ListenerSlot) -> None:
        if slot.subscription:
            slot.subscription.close()
        with self._bus.subscribe(
            f"{self._name.upper()}.unused", durable=f"{self._name}-{number}"
        ) as rest:
            try:
                while True:
                    rest.get(1).ack()
            except odsbus.Timeout:
                return

    def _handle_result(
        self,
        number: int,
        slot: ListenerSlot,
        began: float,
        subscription: odsbus.Subscription | None,
        error: Exception | None,
    ) -> None:
        slot.is_busy, slot.subscription = False, subscription
        if error and not slot.retry_at:
            _log.warning(
                "the listener %s-%d cannot be registered yet: %s", self._name, number, error
            )
        slot.retry_at = began + _RETRY_S if error else 0
        if not (error or subscription):
            del self._slots[number]
            self._store.put("feeds", str(number), None)
        waiting, slot.waiting = slot.waiting, []
        for on_done in waiting:
            on_done(error)

    def _handle(self, number: int, slot: ListenerSlot, event: odsbus.SubscriptionEvent) -> None:
        if isinstance(event, odsbus.Message):
            if event.id is not None:
                self._unacknowledged.append(event)
            if not (slot.pattern and matches(slot.pattern, event.subject)):
                return
            if event.id is not None and not odsbus.first_time(
                self._store.connection, event, listener=str(number), remember=_REMEMBER_S
            ):
                return
        if slot.pattern:
            self._deliver(slot.pattern, event)
