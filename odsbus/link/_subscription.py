"""A subscription that lasts, at the gateway and on this client's disk, until it is closed."""

from functools import partial

from odsbus._errors import Refused
from odsbus._events import SubscriptionEvent
from odsbus.link._event_source import EventSource


class Subscription(EventSource[SubscriptionEvent]):
    """The messages and gaps of one pattern, with the most urgent first."""

    _handed_out: int | None = None  # The inbox's row of the event that is not yet acknowledged.

    def get(self, timeout: float | None = None) -> SubscriptionEvent:
        """The next event. Asking for it acknowledges the one before."""
        inbox = self._core.inbox
        with self._core.transaction():
            self._remove_handed_out()
            row = self._handed_out = self._wait(self._next_row, timeout, "message")
            try:
                return inbox.take(row, partial(self._acknowledge, row))
            except Refused:
                self._is_closed = True
                raise

    def __exit__(self, error: object = None, *_: object) -> None:
        if error is None:  # A program that fails must find its messages again.
            self.close()

    def _next_row(self) -> int | None:
        return None if self._handed_out else self._core.inbox.first(self.pattern)

    def _acknowledge(self, row: int) -> None:
        with self._core.transaction():
            if row == self._handed_out:
                self._remove_handed_out()

    def _remove_handed_out(self) -> None:
        if self._handed_out:
            self._core.inbox.remove(self._handed_out)
            self._core.store.commit()
            self._handed_out = None

    def _end(self) -> None:
        self._core.inbox.close(self.pattern)
        self._core.notify("unsubscribe", pattern=self.pattern)
