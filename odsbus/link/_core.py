"""The state behind a `Session`, and the thread that serves its links."""

import contextlib
import json
import logging
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import fields as fields_of
from typing import Any, NamedTuple, Protocol

import zmq

from odsbus._clock import boottime
from odsbus._errors import Closed, Timeout
from odsbus.link._inbox import MessageInbox
from odsbus.transports.datalink import packets
from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.dialer import GatewayDialer
from odsbus.transports.datalink.outbox import LinkOutbox
from odsbus.transports.datalink.packing import Codecs, Fields, pack
from odsbus.transports.datalink.reassembly import Reassembler
from odsbus.transports.datalink.scheduler import ItemLabel, OutboxItem
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import SessionTerms

_TICK_MS = 100

_log = logging.getLogger("odsbus")


class WatchStatus(NamedTuple):
    """What one beat from the gateway says about one watch."""

    sent_after: float
    age_s: float | None  # Since the owners had the values. None if the gateway cannot tell.
    missing: list[str]
    is_complete: bool


class WatchHandler(Protocol):
    """What the core calls on each open watch."""

    def _open(self) -> None: ...
    def _handle(self, fields: Fields) -> None: ...
    def _handle_beat(self, beat: WatchStatus) -> None: ...


class SessionCore:
    """Connects to the gateway, and routes received items to the inbox, requests and watches.

    Every thread must hold `changed` while it uses this state.
    """

    def __init__(
        self, store: LinkStore, codecs: Codecs, dialers: list[GatewayDialer], max_bytes: int
    ) -> None:
        self.changed = threading.Condition()
        self.store, self.dialers = store, dialers
        self.closed = ""  # Why the session is closed, or "" while it is open.
        self.has_failed = False  # It was closed by an error, and not by the program.
        self.lease_s: float = store.get("", "lease", 15)
        self.incarnation = secrets.token_hex(4)
        self.session: str = store.get("", "session") or secrets.token_hex(8)
        store.put("", "session", self.session)
        self.terms = _terms(store.get("", "terms", {}))
        self.inbox = MessageInbox(store, codecs, max_bytes)
        self.outbox = LinkOutbox(store, "", codecs, self.terms, max_bytes, self._handle_end)
        self.channel = ReliableChannel(
            self.outbox, Reassembler(store, "", self._accept), self._handle_beat
        )
        self.replies: dict[str, Fields | None] = {}
        self.watches: dict[str, WatchHandler] = {}
        self.refusal = ""
        self.expired = 0
        self._codecs = codecs
        self._gateway_incarnation = ""
        self._sent_before = self.outbox.last_number
        self._count = 0
        for item in [one for one in self.outbox.items.values() if one.label.note == "ask"]:
            self.outbox.cancel(item)  # Nobody waits for its answer any more.
        store.commit()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._serve, name="odsbus link", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes the lock. At the end it commits the store, and wakes the network thread."""
        with self.changed:
            self.check_open()
            try:
                yield
                if not self.closed:
                    self.store.commit()
            except sqlite3.Error as error:
                self._fail(error)
                self.check_open()
            finally:
                if not self.closed:
                    os.eventfd_write(self._wake, 1)

    def check_open(self) -> None:
        if self.closed:
            raise Closed(self.closed)

    def wait(self, is_ready: Callable[[], object], timeout: float | None, what: str) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, or None, not {timeout!r}")
        if not self.closed:
            os.eventfd_write(self._wake, 1)
        limit = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
        if not self.changed.wait_for(lambda: self.closed or is_ready(), limit):
            raise Timeout(
                f"no {what} within {timeout:g} s{f' ({self.problem})' if self.problem else ''}"
            )
        self.check_open()

    @property
    def problem(self) -> str:
        return (
            ""
            if self.channel.connections
            else "; ".join(f"{one.address}: {one.problem}" for one in self.dialers)
        )

    def new_id(self) -> str:
        self._count += 1
        return f"{self.incarnation}{self._count:x}"

    def notify(self, op: str, **fields: Any) -> OutboxItem:
        return self.outbox.add(ItemLabel("", time.time()), pack({"op": op, **fields}))

    def close(self, reason: str) -> None:
        with self.changed:
            if self._wake < 0:
                return
            wake, self.closed = self._wake, self.closed or reason
            self._wake = -1
            os.eventfd_write(wake, 1)
            self.changed.notify_all()
        self._thread.join()
        os.close(wake)
        self.store.close()

    def _fail(self, error: Exception) -> None:
        """Closes the session, because its state in memory may now be ahead of the disk."""
        if not self.closed:
            self.has_failed = True
            self.closed = f"the session has failed, and must be opened again: {error}"
        _log.error("%s", self.closed, exc_info=None if isinstance(error, sqlite3.Error) else error)
        self.changed.notify_all()

    def _serve(self) -> None:
        wake = self._wake
        try:
            while not self.closed:
                with self.changed:
                    if not self.closed:
                        self._turn(boottime())
                        self.changed.notify_all()
                sources: list[Any] = [
                    wake,
                    *(one for dialer in self.dialers for one in dialer.sockets),
                ]
                zmq.zmq_poll([(one, zmq.POLLIN) for one in sources], _TICK_MS)
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(wake)
        except Exception as error:
            with self.changed:
                self._fail(error)
        finally:
            for dialer in self.dialers:
                if dialer.connection:
                    dialer.send(packets.GOODBYE)
                dialer.close()

    def _turn(self, now: float) -> None:
        for dialer in self.dialers:
            if dialer.is_due(now):
                dialer.dial(self._hello(), now)
            try:
                for packet in dialer.receive():
                    self._handle_packet(dialer, packet, now)
                if dialer.sockets and (fault := dialer.fault(now)):
                    raise packets.LinkFault(fault)
            except packets.LinkFault as error:
                self._drop(dialer, str(error), now)
        self.channel.set_filled(self.inbox.filled)
        outgoing = self.channel.poll(now, time.time())
        self.store.commit()
        for dialer in [one for one in self.dialers if one.connection]:
            assert dialer.connection
            if not self.channel.has(dialer.connection):
                self._drop(dialer, f"nothing has come for {self.lease_s:g} s", now)
            elif not all(
                dialer.send(packet)
                for connection, packet in outgoing
                if connection is dialer.connection
            ):
                self._drop(dialer, "the connection was closed", now)

    def _drop(self, dialer: GatewayDialer, problem: str, now: float) -> None:
        if dialer.connection or problem != dialer.problem:
            _log.warning("the link to %s is down: %s", dialer.address, problem)
        if dialer.connection:
            self.channel.detach(dialer.connection)
        dialer.hang_up(problem, now)

    def _hello(self) -> bytes:
        words = {"version": packets.VERSION, "session": self.session, "run": self.incarnation}
        words |= {
            "epoch": self.store.get("", "epoch"),
            "sent": self._sent_before,
            "had": self.channel.reassembler.highest,
        }
        return (
            packets.HELLO
            + json.dumps(words | {"dictionaries": list(self._codecs.dictionaries)[-64:]}).encode()
        )

    def _handle_packet(self, dialer: GatewayDialer, packet: bytes, now: float) -> None:
        if packet.startswith(packets.GOODBYE):
            raise packets.LinkFault(f"the gateway says: {packet[1:].decode(errors='replace')}")
        if (
            dialer.connection
            and self.channel.has(dialer.connection)
            and packet.startswith(packets.DATA)
        ):
            self.channel.handle_packet(dialer.connection, packet, now)
        elif not dialer.connection and packet.startswith(packets.WELCOME):
            self._handle_welcome(dialer, json.loads(packet[1:]), now)
        else:
            raise packets.LinkFault("it was replaced, or is out of step")

    def _handle_welcome(self, dialer: GatewayDialer, welcome: Fields, now: float) -> None:
        store, link = self.store, welcome["link"]
        is_new = welcome["epoch"] != store.get("", "epoch")
        if is_new or welcome["run"] != self._gateway_incarnation:
            for connection in list(self.channel.connections.values()):
                self.channel.detach(connection)
        elif link in self.channel.connections:
            raise packets.LinkFault(f"another of its addresses is also of the class {link}")
        if is_new and store.get("", "epoch"):
            self._restore_session()
        self.lease_s = welcome["lease_s"]
        for name, value in (
            ("epoch", welcome["epoch"]),
            ("signer", welcome["signer"]),
            ("lease", self.lease_s),
        ):
            store.put("", name, value)
        # Use the welcome's links at once: the full terms can only arrive over those links.
        self._apply_terms(
            store.get("", "terms", {})
            | {name: welcome[name] for name in ("links", "levels", "dictionaries")}
        )
        if self._gateway_incarnation and (is_new or welcome["run"] != self._gateway_incarnation):
            for watch in list(self.watches.values()):
                watch._open()
        self._gateway_incarnation = welcome["run"]
        dialer.connection, dialer.problem = self.channel.attach(link, self.lease_s, now), ""

    def _restore_session(self) -> None:
        """Sets the session up again, after the gateway has ended it or lost its state."""
        for item in [
            one for one in self.outbox.items.values() if one.label.note == "ask" and one.number
        ]:
            self.outbox.cancel(item)
        self.outbox.renumber()
        self.channel.reassembler.forget()
        if settings := self.store.get("", "settings"):
            self.notify("configure", again=True, **settings)
        for pattern in self.inbox.patterns:
            self.notify("subscribe", pattern=pattern)
            self.inbox.add_gap(
                pattern, "the gateway had ended the session, and what waited there is lost"
            )

    def _apply_terms(self, terms: Fields) -> None:
        self.store.put("", "terms", terms)
        self.terms = _terms(terms)
        self.outbox.apply_terms(self.terms)
        for item in list(self.outbox.items.values()):
            if item.label.is_bulk and item.size and item.send_queue and not item.send_queue.links:
                expired = self.expired
                self.outbox.cancel(item)
                self.expired = expired
                self.refusal = f"no link may carry a message on {item.label.subject}"
                _log.warning("%s: it was dropped", self.refusal)

    def _accept(self, data: bytes, link: str) -> None:
        try:
            fields = self._codecs.unpack(data)
        except ValueError as error:
            raise packets.LinkFault(f"an item cannot be read: {error}") from None
        match fields["op"]:
            case "message" | "gap" | "ended":
                self.inbox.add(fields, link)
            case "reply" if fields["to"] in self.replies:
                self.replies[fields["to"]] = fields | {"link": link}
            case "object" | "unwatched" if fields["watch"] in self.watches:
                self.watches[fields["watch"]]._handle(fields)
            case "terms":
                self._apply_terms(fields["value"])
            case "refused":
                self.refusal = fields["reason"]
                _log.warning("%s", self.refusal)

    def _handle_beat(self, sent_after: float | None, lags: Any) -> None:
        bus_age_s, *complete = lags.get(packets.BUS, [0])
        for name, (lag_s, *missing) in lags.items():
            if name in self.watches and sent_after is not None:
                age_s = None if lag_s is None else lag_s + bus_age_s
                is_complete = not missing or name in complete
                self.watches[name]._handle_beat(
                    WatchStatus(sent_after, age_s, missing, is_complete)
                )

    def _handle_end(self, label: ItemLabel, data: bytes | None) -> None:
        self.expired += data is None and label.is_bulk


def _terms(given: Fields) -> SessionTerms:
    return SessionTerms(
        **{one.name: given[one.name] for one in fields_of(SessionTerms) if one.name in given}
    )
