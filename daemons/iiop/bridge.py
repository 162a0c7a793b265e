"""Carries messages to a CosEvent channel, and its events to the bus, and reconnects."""

import threading
from contextlib import closing, suppress
from functools import partial
from time import monotonic
from typing import Any

from omniORB import CORBA

import odsbus
from odsbus.daemons.iiop.channel import Channel
from odsbus.daemons.iiop.echoes import Echoes
from odsbus.daemons.iiop.errors import log
from odsbus.daemons.iiop.orb import describe
from odsbus.daemons.iiop.values import from_any, plain, to_any

# What any bridge has published, none pushes. So there is no loop, even among several gateways.
HEADER = "cosevent"
_CHECK_S = 0.5
_COMPLAINT_S = 10.0
_UNFIT = (ValueError, CORBA.DATA_CONVERSION, CORBA.MARSHAL, CORBA.BAD_PARAM)


class Bridge:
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
        self._complained_at = -_COMPLAINT_S

    def run(self) -> None:
        """Until `stop`."""
        failing = False
        while not self._stopping.is_set():
            echoes = Echoes() if self._messages and self._subject else None
            receive = partial(self._receive, echoes) if self._subject else None
            with closing(Channel()) as channel:
                try:
                    channel.connect(self._url, receive, supplies=self._messages is not None)
                    log.info("connected to the channel")
                    failing = False
                    self.tried.set()
                    self._carry(channel, echoes)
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

    def _carry(self, channel: Channel, echoes: Echoes | None) -> None:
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

    def _push(self, message: odsbus.Message, channel: Channel, echoes: Echoes | None) -> None:
        expected = []
        try:
            event = to_any(message.value)
            if echoes:
                expected.append(plain(event))  # The channel may write the same value otherwise.
                echoes.expect(*expected)
            channel.push(event)
        except _UNFIT as error:
            if echoes and expected:
                echoes.take(*expected)
            self._skip(f"a message on {message.subject}", error)
        except CORBA.Exception as error:
            # An ORB hangs up on a message that it finds too long. Once may be chance.
            if isinstance(error, CORBA.COMM_FAILURE) and message is self._cut_off:
                self._skip(f"a message on {message.subject}", error)
            elif getattr(error, "completed", CORBA.COMPLETED_NO) == CORBA.COMPLETED_NO:
                self._cut_off = message
                self._unsent = message
            else:  # Sending it again could double it.
                log.warning("a message on %s may not have reached the channel", message.subject)
            raise

    def _receive(self, echoes: Echoes | None, event: Any) -> None:
        """Raises nothing, as a channel would take that for a broken consumer."""
        assert self._subject
        try:
            if not (echoes and echoes.take(plain(event))):
                self._bus.publish(self._subject, from_any(event), headers={HEADER: True})
        except (ValueError, TypeError, odsbus.Error) as error:
            self._skip("an event of the channel", error)

    def _skip(self, what: str, error: Exception) -> None:
        self._skipped += 1
        if monotonic() - self._complained_at >= _COMPLAINT_S:
            self._complained_at = monotonic()
            log.warning("skipped %s (%d in all): %s", what, self._skipped, describe(error))
