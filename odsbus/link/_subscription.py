"""A subscription that lasts, at the gateway and on this client's disk, until it is closed."""

from functools import partial

from odsbus._errors import Refused
from odsbus._events import SubscriptionEvent
from odsbus.link._core import SessionCore
from odsbus.link._event_source import EventSource


class Subscription(EventSource[SubscriptionEvent]):
    """The messages and gaps of one pattern, with the most urgent first."""

    def __init__(self, core: SessionCore, pattern: str) -> None:
        super().__init__(core, pattern)
        self._handed_out: int | None = None

    def get(self, timeout: float | None = None) -> SubscriptionEvent:
        """The next event. Asking for it acknowledges the one before."""
        core, inbox = self._core, self._core.inbox
        with core.transaction():
            self._remove_handed_out()
            core.wait(
                lambda: self._is_closed or (not self._handed_out and inbox.first(self.pattern)),
                timeout,
                "message",
            )
            self._check_open()
            row = self._handed_out = inbox.first(self.pattern)
            assert row
            try:
                return inbox.take(row, partial(self._acknowledge, row))
            except Refused:
                self._is_closed = True
                raise

    def __exit__(self, error: object = None, *_: object) -> None:
        if error is None:  # A program that fails must find its messages again.
            self.close()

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
