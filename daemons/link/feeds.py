"""The gateway's subscriptions on the bus: one durable listener for each pattern that is wanted."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import odsbus
from odsbus.daemons.link.errands import Errands
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import matches

MAX_PATTERNS = 500
_REMEMBER_S = 7 * 86400
_RETRY_S = 1.0

_log = logging.getLogger("odsbus.link")


@dataclass(eq=False)
class Feed:
    """A listener's name cannot be given up, so a free one listens to a subject that nobody uses."""

    pattern: str | None  # None for one that is to be free.
    subscription: odsbus.Subscription | None = None
    is_busy: bool = False
    retry_at: float = 0
    waiting: list[Callable[[Exception | None], None]] = field(default_factory=list)


class Feeds:
    def __init__(
        self,
        bus: odsbus.Bus,
        store: LinkStore,
        errands: Errands,
        name: str,
        deliver: Callable[[str, odsbus.SubscriptionEvent], None],
    ) -> None:
        self._bus, self._store, self._errands, self._name, self._deliver = (
            bus,
            store,
            errands,
            name,
            deliver,
        )
        self._feeds = {
            int(slot): Feed(pattern or None) for slot, pattern in store.all("feeds").items()
        }
        self._owed: list[odsbus.Message] = []

    @property
    def is_ready(self) -> bool:
        return all(one.subscription or one.retry_at for one in self._feeds.values() if one.pattern)

    def want(self, pattern: str, then: Callable[[Exception | None], None]) -> None:
        feed = next((one for one in self._feeds.values() if one.pattern == pattern), None)
        if feed is None:
            if len(self._feeds) >= MAX_PATTERNS:
                then(
                    odsbus.Refused(
                        f"the gateway's sessions have {MAX_PATTERNS} different patterns already"
                    )
                )
                return
            slot = next(one for one in count() if one not in self._feeds)
            feed = self._feeds[slot] = Feed(pattern)
            self._store.put("feeds", str(slot), pattern)
        if feed.subscription:
            then(None)
        else:
            feed.waiting.append(then)

    def keep_only(self, patterns: Collection[str]) -> None:
        for slot, feed in self._feeds.items():
            if feed.pattern and feed.pattern not in patterns and not feed.waiting:
                feed.pattern = None
                self._store.put("feeds", str(slot), "")

    def go(self, now: float) -> None:
        """Only when all is committed."""
        while self._owed:
            self._owed.pop().ack()
        for slot, feed in self._feeds.items():
            if not (feed.is_busy or now < feed.retry_at or (feed.pattern and feed.subscription)):
                feed.is_busy = True
                work = (
                    partial(self._open, slot, feed, feed.pattern)
                    if feed.pattern
                    else partial(self._free, slot, feed)
                )
                self._errands.start(work, partial(self._settle, slot, feed, now))

    def _open(self, slot: int, feed: Feed, pattern: str) -> odsbus.Subscription:
        def pass_on(event: odsbus.SubscriptionEvent) -> None:
            value = getattr(event, "value", None)
            size = len(value) if isinstance(value, str | bytes) else 0
            self._errands.post(partial(self._handle, slot, feed, event), size)

        return self._bus.subscribe(pattern, durable=f"{self._name}-{slot}", callback=pass_on)

    def _free(self, slot: int, feed: Feed) -> None:
        if feed.subscription:
            feed.subscription.close()
        with self._bus.subscribe(
            f"{self._name.upper()}.unused", durable=f"{self._name}-{slot}"
        ) as rest:
            try:
                while True:
                    rest.get(1).ack()
            except odsbus.Timeout:
                return

    def _settle(
        self,
        slot: int,
        feed: Feed,
        began: float,
        subscription: odsbus.Subscription | None,
        error: Exception | None,
    ) -> None:
        feed.is_busy, feed.subscription = False, subscription
        if error and not feed.retry_at:
            _log.warning("the listener %s-%d cannot be registered yet: %s", self._name, slot, error)
        feed.retry_at = began + _RETRY_S if error else 0
        if not (error or subscription):
            del self._feeds[slot]
            self._store.put("feeds", str(slot), None)
        waiting, feed.waiting = feed.waiting, []
        for then in waiting:
            then(error)

    def _handle(self, slot: int, feed: Feed, event: odsbus.SubscriptionEvent) -> None:
        if isinstance(event, odsbus.Message):
            if event.id is not None:
                self._owed.append(event)
            if not (feed.pattern and matches(feed.pattern, event.subject)):
                return
            if event.id is not None and not odsbus.first_time(
                self._store.connection, event, listener=str(slot), remember=_REMEMBER_S
            ):
                return
        if feed.pattern:
            self._deliver(feed.pattern, event)
