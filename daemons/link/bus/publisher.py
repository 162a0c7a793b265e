"""Publishes stored messages on the bus as certified ones: once each, in order, across crashes."""

import logging
import time
from collections.abc import Callable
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


class BusPublisher:
    """A queue on disk of the messages to publish under one client name.

    After a crash a message may be published again. The daemon's ledger recognises the repeat by
    that name and the message's id.
    """

    def __init__(
        self,
        store: LinkStore,
        work_queue: WorkQueue,
        name: str,
        socket: str | None,
        refused: Callable[[str], None],
    ) -> None:
        self.refused = refused
        self._store, self._work_queue, self._name, self._socket = store, work_queue, name, socket
        sql = (
            "SELECT coalesce(sum(length(data) + ?), 0) FROM inbox WHERE owner = ? AND queue = 'bus'"
        )
        self.bytes: int = store.run(sql, _ROW_BYTES, name)[0][0]
        self._is_busy = False
        self._retry_at = self._warn_at = 0.0
        self._last_error = ""

    def add(self, subject: str, value: Any, headers: Fields, id: str, priority: int = 0) -> None:
        data = pack({"subject": subject, "headers": headers, "id": id, "value": value})
        self._store.run(
            "INSERT INTO inbox (owner, queue, rank, data) VALUES (?, 'bus', ?, ?)",
            self._name,
            -priority,
            data,
        )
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
        self._work_queue.run_in_thread(
            lambda: self._publish(rows),
            lambda refusals, error: self._handle_result(rows, refusals, error),
        )

    def _publish(self, rows: list[tuple[int, bytes]]) -> list[str]:
        messages, refusals = [Codecs().unpack(data) for _, data in rows], []
        with odsbus.connect(self._name, socket=self._socket) as bus:

            def send(batch: list[Fields], require_listener: bool = True) -> None:
                try:
                    with bus.transaction(timeout=_TIMEOUT_S) as transaction:
                        for one in batch:
                            transaction.publish(
                                one["subject"],
                                one["value"],
                                headers=one["headers"],
                                id=one["id"],
                                require_listener=require_listener,
                            )
                except odsbus.LedgerFull:
                    raise
                except odsbus.NoListener as error:
                    # Waiting for a listener would hold up all of this client's other messages.
                    self._warn_of_no_listener(error)
                    send(batch, require_listener=False)
                except (odsbus.Refused, TypeError, ValueError) as error:
                    if len(batch) == 1:
                        refusals.append(
                            f"the bus has refused a message on {batch[0]['subject']}: {error}"
                        )
                    for one in batch if len(batch) > 1 else ():
                        send([one])

            send(messages)
        return refusals

    def _warn_of_no_listener(self, error: odsbus.NoListener) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_INTERVAL_S
            cause = error.args[0]
            _log.warning(
                "%s: such messages of %s reach only plain subscribers, and are not kept",
                cause,
                self._name,
            )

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
            self._store.run("DELETE FROM inbox WHERE id = ?", row)
            self.bytes -= len(data) + _ROW_BYTES
        for refusal in refusals[:1]:
            self.refused(refusal)
