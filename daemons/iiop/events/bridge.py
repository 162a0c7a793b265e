"""Pushes messages into a CosEvent channel, and publishes the channel's events on the bus."""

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
from odsbus.daemons.iiop.orb import describe
from odsbus.daemons.iiop.values import from_any, plain, to_any

# Marks messages that a bridge has published. No bridge pushes those, so there is no loop, even
# among several gateways.
HEADER = "cosevent"
_CHECK_S = 0.5
_WARNING_INTERVAL_S = 10.0
_UNFIT = (ValueError, CORBA.DATA_CONVERSION, CORBA.MARSHAL, CORBA.BAD_PARAM)


class EventChannelBridge:
    """Bridges one channel in either or both directions, and reconnects when the channel is lost."""

    def __init__(self, bus: odsbus.Bus, url: str, pattern: str | None, subject: str | None) -> None:
        self.tried = threading.Event()
        self._bus = bus
        self._url = url
        self._subject = subject
        # While the channel is away, messages wait in this subscription's bounded backlog.
        self._messages = bus.subscribe(pattern) if pattern else None
        self._unsent: odsbus.Message | None = None
        self._cut_off: odsbus.Message | None = None  # The connection broke when it was sent.
        self._stopping = threading.Event()
        self._skipped = 0
        self._warned_at = -_WARNING_INTERVAL_S

    def run(self) -> None:
        """Blocks until `stop` is called."""
        failing = False
        while not self._stopping.is_set():
            echoes = EchoFilter() if self._messages and self._subject else None
            receive = partial(self._receive, echoes) if self._subject else None
            with closing(EventChannelConnection()) as channel:
                try:
                    channel.connect(self._url, receive, supplies=self._messages is not None)
                    log.info("connected to the channel")
                    failing = False
                    self.tried.set()
                    self._forward_messages(channel, echoes)
                except CORBA.Exception as error:
                    if not failing:
                        log.warning(
                            "no connection to the channel (%s), whose events are lost meanwhile; "
                            "trying on",
                            describe(error),
                        )
                    failing = True
                    self.tried.set()
            self._stopping.wait(_CHECK_S)

    def stop(self) -> None:
        self._stopping.set()

    def _forward_messages(self, channel: EventChannelConnection, echoes: EchoFilter | None) -> None:
        while not self._stopping.is_set():
            check_at = monotonic() + _CHECK_S
            while (left_s := check_at - monotonic()) > 0 and not self._stopping.is_set():
                if message := self._next_message(left_s):
                    self._push(message, channel, echoes)
            channel.check()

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
        assert self._subject
        try:
            if not (echoes and echoes.take(plain(event))):
                self._bus.publish(self._subject, from_any(event), headers={HEADER: True})
        except (ValueError, TypeError, odsbus.Error) as error:
            self._skip("an event of the channel", error)

    def _skip(self, what: str, error: Exception) -> None:
        self._skipped += 1
        if monotonic() - self._warned_at >= _WARNING_INTERVAL_S:
            self._warned_at = monotonic()
            log.warning("skipped %s (%d in all): %s", what, self._skipped, describe(error))
