"""A client's state. One thread serves its links, and every thread holds `changed` to touch it."""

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
from odsbus.link._inbox import Inbox
from odsbus.transports.datalink import packets as packets
from odsbus.transports.datalink.assembly import Assembly
from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.dialer import Dialer
from odsbus.transports.datalink.outbox import LinkOutbox
from odsbus.transports.datalink.packing import Codecs, Fields, pack
from odsbus.transports.datalink.queue import Item, Label
from odsbus.transports.datalink.store import LinkStore
from odsbus.transports.datalink.terms import Terms

_TICK_MS = 100

_log = logging.getLogger("odsbus")


class Beat(NamedTuple):
    """What one beat of the gateway says of one watch."""

    sent_after: float
    lag_s: float | None  # None if the gateway cannot tell.
    bus_age_s: float
    missing: list[str]
    is_complete: bool


class Follower(Protocol):
    def _open(self) -> None: ...
    def _handle(self, fields: Fields) -> None: ...
    def _hear(self, beat: Beat) -> None: ...


class Core:
    def __init__(
        self, store: LinkStore, codecs: Codecs, dialers: list[Dialer], max_bytes: int
    ) -> None:
        self.changed = threading.Condition()
        self.store, self.dialers = store, dialers
        self.closed = ""  # Why it is.
        self.has_failed = False  # It was closed by an error, and not by the program.
        self.lease_s: float = store.get("", "lease", 15)
        self.run = secrets.token_hex(4)
        self.session: str = store.get("", "session") or secrets.token_hex(8)
        store.put("", "session", self.session)
        self.terms = _terms(store.get("", "terms", {}))
        self.inbox = Inbox(store, codecs, max_bytes)
        self.outbox = LinkOutbox(store, "", codecs, self.terms, max_bytes, self._handle_end)
        self.channel = ReliableChannel(self.outbox, Assembly(store, "", self._accept), self._hear)
        self.replies: dict[str, Fields | None] = {}
        self.watches: dict[str, Follower] = {}
        self.refusal = ""
        self.expired = 0
        self._codecs = codecs
        self._gateway_run = ""
        self._sent_before = self.outbox.last_number
        self._count = 0
        for item in [one for one in self.outbox.items.values() if one.label.note == "ask"]:
            self.outbox.cancel(item)  # Nobody waits for its answer any more.
        store.commit()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._serve, name="odsbus link", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """What is done inside is on disk at its end."""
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
            if self.channel.wires
            else "; ".join(f"{one.address}: {one.problem}" for one in self.dialers)
        )

    def new_id(self) -> str:
        self._count += 1
        return f"{self.run}{self._count:x}"

    def tell(self, op: str, **fields: Any) -> Item:
        return self.outbox.add(Label("", time.time()), pack({"op": op, **fields}))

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
        """Memory may now be ahead of the disk, so nothing more is safe."""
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
                if dialer.wire:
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
                    raise packets.Breach(fault)
            except packets.Breach as error:
                self._drop(dialer, str(error), now)
        self.channel.set_filled(self.inbox.filled)
        outgoing = self.channel.poll(now, time.time())
        self.store.commit()
        for dialer in [one for one in self.dialers if one.wire]:
            assert dialer.wire
            if not self.channel.has(dialer.wire):
                self._drop(dialer, f"nothing has come for {self.lease_s:g} s", now)
            elif not all(dialer.send(packet) for wire, packet in outgoing if wire is dialer.wire):
                self._drop(dialer, "the connection was closed", now)

    def _drop(self, dialer: Dialer, problem: str, now: float) -> None:
        if dialer.wire or problem != dialer.problem:
            _log.warning("the link to %s is down: %s", dialer.address, problem)
        if dialer.wire:
            self.channel.detach(dialer.wire)
        dialer.hang_up(problem, now)

    def _hello(self) -> bytes:
        words = {"version": packets.VERSION, "session": self.session, "run": self.run}
        words |= {
            "epoch": self.store.get("", "epoch"),
            "sent": self._sent_before,
            "had": self.channel.assembly.highest,
        }
        return (
            packets.HELLO
            + json.dumps(words | {"dictionaries": list(self._codecs.dictionaries)[-64:]}).encode()
        )

    def _handle_packet(self, dialer: Dialer, packet: bytes, now: float) -> None:
        if packet.startswith(packets.GOODBYE):
            raise packets.Breach(f"the gateway says: {packet[1:].decode(errors='replace')}")
        if dialer.wire and self.channel.has(dialer.wire) and packet.startswith(packets.DATA):
            self.channel.handle_packet(dialer.wire, packet, now)
        elif not dialer.wire and packet.startswith(packets.WELCOME):
            self._handle_welcome(dialer, json.loads(packet[1:]), now)
        else:
            raise packets.Breach("it was replaced, or is out of step")

    def _handle_welcome(self, dialer: Dialer, welcome: Fields, now: float) -> None:
        store, link = self.store, welcome["link"]
        is_new = welcome["epoch"] != store.get("", "epoch")
        if is_new or welcome["run"] != self._gateway_run:
            for wire in list(self.channel.wires.values()):
                self.channel.detach(wire)
        elif link in self.channel.wires:
            raise packets.Breach(f"another of its addresses is also of the class {link}")
        if is_new and store.get("", "epoch"):
            self._begin_again()
        self.lease_s = welcome["lease_s"]
        for name, value in (
            ("epoch", welcome["epoch"]),
            ("signer", welcome["signer"]),
            ("lease", self.lease_s),
        ):
            store.put("", name, value)
        # Until new terms have come, the links that they will name must carry them.
        self._agree(
            store.get("", "terms", {})
            | {name: welcome[name] for name in ("links", "levels", "dictionaries")}
        )
        if self._gateway_run and (is_new or welcome["run"] != self._gateway_run):
            for watch in list(self.watches.values()):
                watch._open()
        self._gateway_run = welcome["run"]
        dialer.wire, dialer.problem = self.channel.attach(link, self.lease_s, now), ""

    def _begin_again(self) -> None:
        """The gateway has ended the session, or lost its state."""
        for item in [
            one for one in self.outbox.items.values() if one.label.note == "ask" and one.number
        ]:
            self.outbox.cancel(item)
        self.outbox.renumber()
        self.channel.assembly.forget()
        if settings := self.store.get("", "settings"):
            self.tell("configure", again=True, **settings)
        for pattern in self.inbox.patterns:
            self.tell("subscribe", pattern=pattern)
            self.inbox.add_gap(
                pattern, "the gateway had ended the session, and what waited there is lost"
            )

    def _agree(self, terms: Fields) -> None:
        self.store.put("", "terms", terms)
        self.terms = _terms(terms)
        self.outbox.agree(self.terms)
        for item in list(self.outbox.items.values()):
            if item.label.is_bulk and item.size and item.lane and not item.lane.links:
                expired = self.expired
                self.outbox.cancel(item)
                self.expired, self.refusal = (
                    expired,
                    f"no link may carry a message on {item.label.subject}",
                )
                _log.warning("%s: it was dropped", self.refusal)

    def _accept(self, data: bytes, link: str) -> None:
        try:
            fields = self._codecs.unpack(data)
        except ValueError as error:
            raise packets.Breach(f"an item cannot be read: {error}") from None
        match fields["op"]:
            case "message" | "gap" | "ended":
                self.inbox.add(fields, link)
            case "reply" if fields["to"] in self.replies:
                self.replies[fields["to"]] = fields | {"link": link}
            case "object" | "unwatched" if fields["watch"] in self.watches:
                self.watches[fields["watch"]]._handle(fields)
            case "terms":
                self._agree(fields["value"])
            case "refused":
                self.refusal = fields["reason"]
                _log.warning("%s", self.refusal)

    def _hear(self, sent_after: float | None, lags: Any) -> None:
        bus_age_s, *complete = lags.get(packets.BUS, [0])
        for name, (lag_s, *missing) in lags.items():
            if name in self.watches and sent_after is not None:
                is_complete = not missing or name in complete
                self.watches[name]._hear(Beat(sent_after, lag_s, bus_age_s, missing, is_complete))

    def _handle_end(self, label: Label, data: bytes | None) -> None:
        self.expired += data is None and label.is_bulk


def _terms(given: Fields) -> Terms:
    return Terms(**{one.name: given[one.name] for one in fields_of(Terms) if one.name in given})
