"""Publishes a channel's events on the bus, with a `Gap` wherever some may be missing."""

import threading
from contextlib import suppress
from typing import Any

import odsbus
from odsbus._protocol import kinds

# Marks messages that a bridge has published. No bridge pushes those, so there is no loop, even
# among several gateways.
HEADER = "cosevent"


class EventPublisher:
    """Publishes on one subject. Thread-safe."""

    def __init__(self, bus: odsbus.Bus, subject: str) -> None:
        self._bus = bus
        self._subject = subject
        self._lock = threading.Lock()
        self._owes_gap = False

    def publish(self, value: Any) -> None:
        with self._lock:
            self._send_owed_gap()
            self._bus.publish(self._subject, value, headers={HEADER: True})

    def note_loss(self) -> None:
        """Subscribers get a gap before the next event, or at `send_gap`."""
        with self._lock:
            self._owes_gap = True

    def send_gap(self) -> None:
        """Sends the gap that is owed, if any. It stays owed while the bus has no room for it."""
        with self._lock, suppress(odsbus.Error):
            self._send_owed_gap()

    def report_loss(self) -> None:
        self.note_loss()
        self.send_gap()

    def _send_owed_gap(self) -> None:
        if self._owes_gap:
            driver = self._bus._driver
            driver.change(driver.core.outbox.add, kinds.LOSS, self._subject.encode(), "")
            self._owes_gap = False
