"""Takes stored messages to the bus, as certified ones: each once, in order, through any crash."""

import logging
import time
from collections.abc import Callable
from typing import Any

import odsbus
from odsbus.daemons.link.errands import Errands
from odsbus.transports.datalink.packing import Codecs, Fields, pack
from odsbus.transports.datalink.store import LinkStore

_AT_ONCE, _BYTES_AT_ONCE = 500, 4 << 20
_PATIENCE_S = 10
_RETRY_S = 1.0
_WARNING_INTERVAL_S = 60.0
_ROW_BYTES = 200  # Counted for each, so that the bound on bytes is one on their number too.

_log = logging.getLogger("odsbus.link")


class Courier:
    """For one publisher's name. The ledger knows a repeat by that name and the message's id."""

    def __init__(
        self,
        store: LinkStore,
        errands: Errands,
        name: str,
        socket: str | None,
        refused: Callable[[str], None],
    ) -> None:
        self.refused = refused
        self._store, self._errands, self._name, self._socket = store, errands, name, socket
        sql = (
            "SELECT coalesce(sum(length(data) + ?), 0) FROM inbox WHERE owner = ? AND queue = 'bus'"
        )
        self.bytes: int = store.run(sql, _ROW_BYTES, name)[0][0]
        self._is_busy = False
        self._retry_at = self._warn_at = 0.0
        self._trouble = ""

    def add(self, subject: str, value: Any, headers: Fields, id: str, priority: int = 0) -> None:
        data = pack({"subject": subject, "headers": headers, "id": id, "value": value})
        self._store.run(
            "INSERT INTO inbox (owner, queue, rank, data) VALUES (?, 'bus', ?, ?)",
            self._name,
            -priority,
            data,
        )
        self.bytes += len(data) + _ROW_BYTES

    def go(self, now: float) -> None:
        """Only when all is committed."""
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
        self._errands.start(
            lambda: self._carry(rows), lambda refusals, error: self._settle(rows, refusals, error)
        )

    def _carry(self, rows: list[tuple[int, bytes]]) -> list[str]:
        messages, refusals = [Codecs().unpack(data) for _, data in rows], []
        with odsbus.connect(self._name, socket=self._socket) as bus:

            def send(batch: list[Fields], require_listener: bool = True) -> None:
                try:
                    with bus.transaction(timeout=_PATIENCE_S) as transaction:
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
            cause = str(error).partition(", so ")[0]
            _log.warning(
                "%s: such messages of %s reach only plain subscribers, and are not kept",
                cause,
                self._name,
            )

    def _settle(
        self, rows: list[tuple[int, bytes]], refusals: list[str], error: Exception | None
    ) -> None:
        self._is_busy, trouble, self._trouble = False, self._trouble, str(error or "")
        if error:
            if trouble != self._trouble:
                _log.warning("the messages of %s wait for the bus: %s", self._name, error)
            return
        self._retry_at = 0
        for row, data in rows:
            self._store.run("DELETE FROM inbox WHERE id = ?", row)
            self.bytes -= len(data) + _ROW_BYTES
        for refusal in refusals[:1]:
            self.refused(refusal)
