"""Publishes stored messages on the bus as certified ones: once each, in order, across crashes."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import odsbus
from odsbus.daemons.link.bus.work_queue import WorkQueue
from odsbus.transports.datalink.packing import Codecs, Fields, pack
from odsbus.transports.datalink.store import LinkStore

_AT_ONCE, _BYTES_AT_ONCE = 500, 4 << 20
_TIMEOUT_S = 10
_RETRY_S = 1.0
_WARNING_INTERVAL_S = 60.0
_ROW_BYTES = 200  # Added to each message's size, so the byte limit also bounds their number.

_log = logging.getLogger("odsbus.link")


@dataclass(eq=False)
class BusPublisher:
    """A queue on disk of the messages to publish under one client name.

    After a crash a message may be published again. The daemon's ledger recognises the repeat by
    that name and the message's id.
    """

    _store: LinkStore
    _work_queue: WorkQueue
    _name: str
    _socket: str | None
    refused: Callable[[str], None] = _log.warning

    def __post_init__(self) -> None:
        sql = "SELECT total(length(data) + ?) FROM inbox WHERE owner = ? AND queue = 'bus'"
        self.bytes: float = self._store.run(sql, _ROW_BYTES, self._name)[0][0]
        self._is_busy = False
        self._retry_at = self._warn_at = 0.0
        self._last_error = ""

    def add(self, subject: str, value: Any, headers: Fields, id: str, priority: int = 0) -> None:
        data = pack({"subject": subject, "headers": headers, "id": id, "value": value})
        self._store.insert("inbox", None, self._name, "bus", -priority, False, data)
        self.bytes += len(data) + _ROW_BYTES

    def start_pending(self, now: float) -> None:
        """Publishes the next batch on another thread. Call it only after the store's commit."""
        if self._is_busy or not self.bytes or now < self._retry_at:
            return
        rows: list[tuple[int, bytes]] = []
        sql = "SELECT id, data FROM inbox WHERE owner = ? AND queue = 'bus' ORDER BY rank, id"
        cursor, size = self._store.connection.execute(sql, [self._name]), 0
        while len(rows) < _AT_ONCE and size < _BYTES_AT_ONCE and (row := cursor.fetchone()):
            rows.append(row)
            size += len(row[1])
        cursor.close()
        self._is_busy, self._retry_at = True, now + _RETRY_S
        on_done = partial(self._handle_result, rows)
        self._work_queue.run_in_thread(partial(self._publish, rows), on_done)

    def _publish(self, rows: list[tuple[int, bytes]]) -> list[str]:
        with odsbus.connect(self._name, socket=self._socket) as bus:
            return self._send(bus, [Codecs().unpack(data) for _, data in rows])

    def _send(self, bus: odsbus.Bus, batch: list[Fields], needs_listener: bool = True) -> list[str]:
        """Returns the refusals. A batch that is refused is tried again, one message at a time."""
        try:
            with bus.transaction(timeout=_TIMEOUT_S) as transaction:
                for message in batch:
                    transaction.publish(**message, require_listener=needs_listener)
        except odsbus.LedgerFull:
            raise
        except odsbus.NoListener as error:
            # Waiting for a listener would hold up all of this client's other messages.
            self._warn_of_no_listener(error)
            return self._send(bus, batch, needs_listener=False)
        except (odsbus.Refused, TypeError, ValueError) as error:
            if len(batch) == 1:
                return [f"the bus has refused a message on {batch[0]['subject']}: {error}"]
            return [refusal for message in batch for refusal in self._send(bus, [message])]
        return []

    def _warn_of_no_listener(self, error: odsbus.NoListener) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_INTERVAL_S
            text = "%s: such messages of %s reach only plain subscribers, and are not kept"
            _log.warning(text, error.args[0], self._name)

    def _handle_result(
        self, rows: list[tuple[int, bytes]], refusals: list[str], error: Exception | None
    ) -> None:
        self._is_busy, last_error, self._last_error = False, self._last_error, str(error or "")
        if error:
            if last_error != self._last_error:
                _log.warning("the messages of %s wait for the bus: %s", self._name, error)
            return
        self._retry_at = 0
        for row, data in rows:
            self._store.delete("inbox", id=row)
            self.bytes -= len(data) + _ROW_BYTES
        for refusal in refusals[:1]:
            self.refused(refusal)
