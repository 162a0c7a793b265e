"""A listener's acknowledgements, on their way to the publishers' ledgers."""

from typing import Any

from odsbus._client.core.connection import DaemonConnection

_RANGES_PER_REQUEST = 10_000


class PendingAcks:
    """Sends acknowledgements as ranges of sequence numbers.

    One request is in flight at a time, and later acknowledgements are collected behind it. `given`
    counts the application's acknowledgements, and `settled` those that the daemon has confirmed.
    """

    def __init__(self, connection: DaemonConnection) -> None:
        self.given = self.settled = 0
        self.request = 0
        self._connection = connection
        self._gathered: list[list[Any]] = []  # Listener, ledger, after, up to, and `given` then.
        self._sent: list[list[Any]] = []

    def add(self, listener: str, ledger: int, after: int, upto: int) -> None:
        self.given += 1
        last = self._gathered[-1] if self._gathered else None
        if last and last[3] == after and last[1] == ledger and last[0] == listener:
            last[3:] = upto, self.given
        else:
            self._gathered.append([listener, ledger, after, upto, self.given])
            self.send()

    def send(self) -> None:
        if self._gathered and not self._sent and self._connection.connected:
            self._sent = self._gathered[:_RANGES_PER_REQUEST]
            del self._gathered[:_RANGES_PER_REQUEST]
            self.request = self._connection.new_id()
            ranges = [one[:4] for one in self._sent]
            self._connection.send_control("ack", id=self.request, ranges=ranges)

    def handle_settled(self) -> None:
        self.settled, self._sent, self.request = self._sent[-1][4], [], 0
        self.send()

    def handle_lost(self) -> None:
        self._gathered[:0], self._sent, self.request = self._sent, [], 0
