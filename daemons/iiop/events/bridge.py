"""Pushes messages into a CosEvent channel, and publishes the channel's events on the bus."""

import logging
import threading
from contextlib import closing, suppress
from functools import partial
from time import monotonic
from typing import Any

from omniORB import CORBA

import odsbus
from odsbus.daemons.iiop.errors import log
from odsbus.daemons.iiop.events.connection import EventChannelConnection
from odsbus.daemons.iiop.events.echo_filter import EchoFilter
from odsbus.daemons.iiop.events.publisher import HEADER, EventPublisher
from odsbus.daemons.iiop.orb import describe
from odsbus.daemons.iiop.values import from_any, plain, to_any

_CHECK_S = 0.5
_FLUSH_S = 5.0
_WARNING_INTERVAL_S = 10.0
_UNFIT = (ValueError, CORBA.DATA_CONVERSION, CORBA.MARSHAL, CORBA.BAD_PARAM)


class EventChannelBridge:
    """Bridges one channel in either or both directions, and reconnects when the channel is lost."""

    def __init__(self, bus: odsbus.Bus, url: str, pattern: str | None, subject: str | None) -> None:
        self.tried = threading.Event()
        self._bus = bus
        self._url = url
        self._publisher = EventPublisher(bus, subject) if subject else None
        # While the channel is away, messages wait in this subscription's bounded backlog.
        self._messages = bus.subscribe(pattern) if pattern else None
        self._unsent: odsbus.Message | None = None
        self._cut_off: odsbus.Message | None = None  # The connection broke when it was sent.
        self._stopping = threading.Event()
        self._skipped = 0
        self._warned_at = -_WARNING_INTERVAL_S

    def run(self) -> None:
        """Blocks until `stop` is called."""
        failing, publisher = False, self._publisher
        while not self._stopping.is_set():
            echoes = EchoFilter() if self._messages and publisher else None
            receive = partial(self._receive, echoes) if publisher else None
            with closing(EventChannelConnection()) as channel:
                try:
                    if publisher:  # Of the events since the last connection, or the last gateway.
                        publisher.note_loss()
                    channel.connect(self._url, receive, supplies=self._messages is not None)
                    self._announce(logging.INFO, "connected to the channel")
                    failing = False
                    self._forward_messages(channel, echoes)
                except CORBA.Exception as error:
                    if not failing:
                        if publisher:
                            publisher.note_loss()
                        self._announce(
                            logging.WARNING,
                            "no connection to the channel (%s), whose events are lost meanwhile; "
                            "trying on",
                            describe(error),
                        )
                    failing = True
            self._stopping.wait(_CHECK_S)
        if publisher:
            publisher.report_loss()
        self._bus.close()

    def stop(self) -> None:
        self._stopping.set()

    def handle_unreadable_event(self, cause: str) -> None:
        """The ORB has refused an event before the bridge could see it."""
        if self._publisher:
            self._publisher.report_loss()
            self._skip("an event of the channel", ValueError(cause))

    def _announce(self, level: int, text: str, *arguments: object) -> None:
        """The gap goes first, so that whoever subscribes after the log's line does not get it."""
        if self._publisher:
            self._publisher.send_gap()
            with suppress(odsbus.Error):
                self._bus.flush(_FLUSH_S)
        log.log(level, text, *arguments)
        self.tried.set()

    def _forward_messages(self, channel: EventChannelConnection, echoes: EchoFilter | None) -> None:
        while not self._stopping.is_set():
            check_at = monotonic() + _CHECK_S
            while (left_s := check_at - monotonic()) > 0 and not self._stopping.is_set():
                if message := self._next_message(left_s):
                    self._push(message, channel, echoes)
            channel.check()
            if self._publisher:
                if echoes and echoes.take_overdue():
                    log.warning("the channel has lost events: those pushed into it did not return")
                    self._publisher.note_loss()
                self._publisher.send_gap()

    def _next_message(self, timeout_s: float) -> odsbus.Message | None:
        if self._unsent:
            message, self._unsent = self._unsent, None
            return message
        if self._messages is None:
            self._stopping.wait(timeout_s)
            return None
        with suppress(odsbus.Timeout):
            event = self._messages.get(timeout_s)
            if isinstance(event, odsbus.Gap):
                if not event.reason.startswith(f"{self._bus.name} "):  # Not the bridge's own.
                    log.warning("messages for the channel may be lost: %s", event.reason)
            elif HEADER not in event.headers:
                return event
        return None

    def _push(
        self, message: odsbus.Message, channel: EventChannelConnection, echoes: EchoFilter | None
    ) -> None:
        expected = []
        try:
            event = to_any(message.value)
            if echoes:
                # Compare plain values, because the channel may encode the same value differently.
                expected.append(plain(event))
                echoes.expect(*expected)
            channel.push(event)
        except _UNFIT as error:
            if echoes and expected:
                echoes.take(*expected)
            self._skip(f"a message on {message.subject}", error)
        except CORBA.Exception as error:
            # An ORB closes the connection on a message that it finds too long. One break may be
            # chance, so skip the message only after the second.
            if isinstance(error, CORBA.COMM_FAILURE) and message is self._cut_off:
                self._skip(f"a message on {message.subject}", error)
            elif getattr(error, "completed", CORBA.COMPLETED_NO) == CORBA.COMPLETED_NO:
                self._cut_off = message
                self._unsent = message
            else:  # Sending it again could double it.
                log.warning("a message on %s may not have reached the channel", message.subject)
            raise

    def _receive(self, echoes: EchoFilter | None, event: Any) -> None:
        """Raises nothing, as a channel would take that for a broken consumer."""
        assert self._publisher
        try:
            if not (echoes and echoes.take(plain(event))):
                self._publisher.publish(from_any(event))
        except (ValueError, TypeError, odsbus.Error) as error:
            self._publisher.report_loss()
            self._skip("an event of the channel", error)

    def _skip(self, what: str, error: Exception) -> None:
        self._skipped += 1
        if monotonic() - self._warned_at >= _WARNING_INTERVAL_S:
            self._warned_at = monotonic()
            log.warning("skipped %s (%d in all): %s", what, self._skipped, describe(error))
