"""The calls to one CORBA subscriber, and its lease."""

from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

import omniORB
from omniORB import CORBA

import odsbus
from odsbus._clock import boottime
from odsbus.daemons.iiop.errors import ascii_only, log
from odsbus.daemons.iiop.orb import ODS, describe, to_object
from odsbus.daemons.iiop.profiles import preferring_utf8

_HEARTBEATS_PER_LEASE = 4
# Any other exception is about the one call, such as text that the subscriber's code set lacks.
UNREACHABLE = (CORBA.TRANSIENT, CORBA.TIMEOUT, CORBA.OBJECT_NOT_EXIST)


class LeaseExpired(Exception):
    """The subscriber's lease may have run out, and it then shows everything as stale."""


class SubscriberCallback:
    """Calls one subscriber, and sends the heartbeats that renew its lease. Not thread-safe.

    A call times out only when the subscriber is due to be dropped. A call that was abandoned sooner
    could still run after later ones, and put an old value back.
    """

    def __init__(self, reference: odsbus.ObjectRef, lease_s: float, timeout_s: float) -> None:
        self._target = to_object(preferring_utf8(reference))._unchecked_narrow(ODS.Subscriber)
        omniORB.setClientCallTimeout(self._target, round(timeout_s * 1000))
        self._lease_s = lease_s
        self._renewed_at = inf
        self.renewable_until = inf  # A later heartbeat would keep old values live for too long.
        self.unanswered_since = inf

    @property
    def lapsed(self) -> bool:
        return boottime() - self._renewed_at >= self._lease_s

    @property
    def heartbeat_in_s(self) -> float:
        return max(0.0, self._renewed_at + self._lease_s / _HEARTBEATS_PER_LEASE - boottime())

    @property
    def renewal_at(self) -> float:
        """The time of the heartbeat that values must be recent enough for.

        That is the last one, until half the lease has passed and the next cannot wait any longer.
        """
        now = boottime()
        return now if now - self._renewed_at >= self._lease_s / 2 else self._renewed_at

    def forget_lease(self) -> None:
        """Calls then go through without heartbeats, until `start_lease`."""
        self._renewed_at = inf

    def start_lease(self) -> None:
        """Call it only while the subscriber shows nothing as live."""
        self.renewable_until = inf
        self._heartbeat()

    def keep_lease(self) -> None:
        self.check_lease()
        if self.heartbeat_in_s == 0 and boottime() <= self.renewable_until:
            self._heartbeat()

    def call(self, operation: str, *arguments: Any) -> None:
        self.keep_lease()
        self._invoke(operation, *arguments)

    def call_about(self, operation: str, tag: str, *arguments: Any) -> None:
        """A call about one object. The tag is escaped if the subscriber's code set lacks it."""
        try:
            with suppress(CORBA.DATA_CONVERSION):
                return self.call(operation, tag, *arguments)
            self.call(operation, ascii_only(tag), *arguments)
        except (*UNREACHABLE, CORBA.COMM_FAILURE):
            raise
        # The call arrived, and a retry would throw again.
        except CORBA.SystemException as error:
            log.warning("a subscriber's %s threw for %s: %s", operation, tag, describe(error))

    def _heartbeat(self) -> None:
        sent_at = boottime()  # The subscriber's lease starts no earlier than this.
        self._invoke("heartbeat")
        self._renewed_at = sent_at
        self.unanswered_since = inf

    def _invoke(self, operation: str, *arguments: Any) -> None:
        self.check_lease()
        started_at = monotonic()
        try:
            getattr(self._target, operation)(*arguments)
        except CORBA.SystemException:
            self.unanswered_since = min(self.unanswered_since, started_at)
            raise
        self.check_lease()

    def check_lease(self) -> None:
        if self.lapsed:
            raise LeaseExpired
