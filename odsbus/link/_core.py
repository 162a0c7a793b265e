"""The state behind a `Session`, and the thread that serves its links."""

import contextlib
import itertools
import json
import logging
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar, cast

import msgspec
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
from odsbus.transports.datalink.scheduler import ItemLabel
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import SessionTerms

_TICK_MS = 100
_T = TypeVar("_T")

_log = logging.getLogger("odsbus")


class WatchHandler(Protocol):
    """What the core calls on each open watch."""

    def _open(self) -> None: ...
    def _handle(self, fields: Fields) -> None: ...
    def _handle_beat(self, sent_after: float, lags: Fields) -> None: ...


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
        self.terms = msgspec.convert(store.get("", "terms", {}), SessionTerms)
        self.inbox = MessageInbox(store, codecs, max_bytes)
        self.outbox = LinkOutbox(store, "", codecs, self.terms, max_bytes, self._handle_end)
        reassembler = Reassembler(store, "", self._accept)
        self.channel = ReliableChannel(self.outbox, reassembler, self._handle_beat)
        self.replies: dict[str, Fields | None] = {}
        self.watches: dict[str, WatchHandler] = {}
        self.refusal = ""
        self.expired = 0
        self._codecs = codecs
        self._gateway_incarnation = ""
        self._sent_before = self.outbox.last_number
        self._ids = itertools.count(1)
        # Nobody waits for the answers to an earlier run's requests.
        self.outbox.cancel_where(lambda item: item.label.note == "ask")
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

    def wait(self, poll: Callable[[], _T | None], timeout: float | None, what: str) -> _T:
        """Waits until `poll` returns something true, and returns that."""
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, or None, not {timeout!r}")
        self.check_open()
        os.eventfd_write(self._wake, 1)
        limit = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
        found = self.changed.wait_for(lambda: self.closed or poll(), limit)
        self.check_open()
        if not found:
            cause = self.problem and f" ({self.problem})"
            raise Timeout(f"no {what} within {timeout:g} s{cause}")
        return cast(_T, found)

    @property
    def problem(self) -> str:
        problems = (f"{one.address}: {one.problem}" for one in self.dialers)
        return "" if self.channel.connections else "; ".join(problems)

    def new_id(self) -> str:
        return f"{self.incarnation}{next(self._ids):x}"

    def notify(self, op: str, **fields: Any) -> None:
        self.outbox.add(ItemLabel("", time.time()), pack({"op": op, **fields}))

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
                sockets: list[Any] = [one for dialer in self.dialers for one in dialer.sockets]
                zmq.zmq_poll([(one, zmq.POLLIN) for one in (wake, *sockets)], _TICK_MS)
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(wake)
        except Exception as error:
            with self.changed:
                self._fail(error)
        finally:
            for dialer in self.dialers:
                dialer.close()

    def _turn(self, now: float) -> None:
        for dialer in self.dialers:
            if dialer.is_due(now):
                dialer.dial(self._hello(), now)
            try:
                for packet in dialer.receive():
                    self._handle_packet(dialer, packet, now)
                dialer.check(now)
            except packets.LinkFault as error:
                self._drop(dialer, str(error), now)
        self.channel.set_filled(self.inbox.filled)
        outgoing = self.channel.poll(now, time.time())
        self.store.commit()
        for dialer in self.dialers:
            own = [packet for connection, packet in outgoing if connection is dialer.connection]
            if dialer.connection and not self.channel.has(dialer.connection):
                self._drop(dialer, f"nothing has come for {self.lease_s:g} s", now)
            elif not all(map(dialer.send, own)):
                self._drop(dialer, "the connection was closed", now)

    def _drop(self, dialer: GatewayDialer, problem: str, now: float) -> None:
        if dialer.connection or problem != dialer.problem:
            _log.warning("the link to %s is down: %s", dialer.address, problem)
        if dialer.connection:
            self.channel.detach(dialer.connection)
        dialer.hang_up(problem, now)

    def _hello(self) -> bytes:
        hello = packets.Hello(
            version=packets.VERSION,
            session=self.session,
            run=self.incarnation,
            epoch=self.store.get("", "epoch"),
            sent=self._sent_before,
            had=self.channel.reassembler.highest,
            dictionaries=list(self._codecs.dictionaries)[-64:],
        )
        return packets.HELLO + msgspec.json.encode(hello)

    def _handle_packet(self, dialer: GatewayDialer, packet: bytes, now: float) -> None:
        kind, connection = packet[:1], dialer.connection
        if kind == packets.GOODBYE:
            raise packets.LinkFault(f"the gateway says: {packet[1:].decode(errors='replace')}")
        if kind == packets.DATA and connection and self.channel.has(connection):
            self.channel.handle_packet(connection, packet, now)
        elif kind == packets.WELCOME and not connection:
            self._handle_welcome(dialer, json.loads(packet[1:]), now)
        else:
            raise packets.LinkFault("it was replaced, or is out of step")

    def _handle_welcome(self, dialer: GatewayDialer, welcome: Fields, now: float) -> None:
        store, link = self.store, welcome["link"]
        is_new = welcome["epoch"] != store.get("", "epoch")
        has_restarted = is_new or welcome["run"] != self._gateway_incarnation
        if has_restarted:
            self.channel.detach_all()
        elif link in self.channel.connections:
            raise packets.LinkFault(f"another of its addresses is also of the class {link}")
        if is_new and store.get("", "epoch"):
            self._restore_session()
        self.lease_s = welcome["lease_s"]
        store.put("", "epoch", welcome["epoch"])
        store.put("", "signer", welcome["signer"])
        store.put("", "lease", self.lease_s)
        # Use the welcome's links at once: the full terms can only arrive over those links.
        told = {name: welcome[name] for name in packets.WELCOME_TERMS}
        self._apply_terms(store.get("", "terms", {}) | told)
        if self._gateway_incarnation and has_restarted:
            for watch in list(self.watches.values()):
                watch._open()
        self._gateway_incarnation = welcome["run"]
        dialer.connection, dialer.problem = self.channel.attach(link, self.lease_s, now), ""

    def _restore_session(self) -> None:
        """Sets the session up again, after the gateway has ended it or lost its state."""
        self.outbox.cancel_where(lambda item: item.label.note == "ask" and item.number)
        self.outbox.renumber()
        self.channel.reassembler.forget()
        if settings := self.store.get("", "settings"):
            self.notify("configure", again=True, **settings)
        reason = "the gateway had ended the session, and what waited there is lost"
        for pattern in self.inbox.patterns:
            self.notify("subscribe", pattern=pattern)
            self.inbox.add({"op": "gap", "pattern": pattern, "reason": reason}, "")

    def _apply_terms(self, terms: Fields) -> None:
        self.store.put("", "terms", terms)
        self.terms = msgspec.convert(terms, SessionTerms)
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
        for name, watch in self.watches.items():
            if name in lags and sent_after is not None:
                watch._handle_beat(sent_after, lags)

    def _handle_end(self, label: ItemLabel, data: bytes | None) -> None:
        self.expired += data is None and label.is_bulk
