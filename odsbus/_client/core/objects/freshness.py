"""The daemon's reports of how old the values of objects can be.

A watch compares them with the clock whenever it is read. So it finds that a value is a lease old
even if the daemon, the network and this library's own threads have all stopped.
"""

import math
import struct
from collections import deque
from typing import NamedTuple

import cython
from msgspec import UNSET

from odsbus._errors import DecodeError
from odsbus._protocol.messages.to_client import WithFreshness

_HOST_AND_SESSION = struct.Struct("<8xQ8xQ")  # In a packed claim.
# Of the lease. An owner that is always nearly a lease behind must not flap.
_RECOVERED = 0.75
_KEPT_REPORTS = 32  # More than arrive in one lease.


class LateSource(NamedTuple):
    """An owner or a host whose changes are further behind than the rest."""

    as_of: float
    status: int
    domains: list[str] | None  # Where it has owned objects. None means unknown.
    host: str = ""  # The name of a host. Empty for an owner.


def owner_ids(claim: bytes) -> tuple[int, int]:
    """The ids by which a report can list an object's owner: its host's, and its session."""
    host, session = _HOST_AND_SESSION.unpack_from(claim)
    return host, session


class FreshnessReport:
    """Says that all changes made before `as_of` have reached this client, except from `late`
    sources.

    Times are on the client's clock.
    """

    def __init__(
        self,
        sent_at: float,
        as_of: float,
        late: dict[int, LateSource],
        lease_s: float,
        tick_s: float,
    ) -> None:
        self.sent_at = sent_at
        self.late = late
        self._lease_s = lease_s
        self.expires_at: cython.double = as_of + lease_s
        # Events are due a tick early, since an idle watch is looked at only once a tick.
        self._due_s = lease_s - tick_s
        self.due_at = as_of + self._due_s
        for one in late.values():
            as_of = min(as_of, one.as_of)
        self.first_due_at = as_of + self._due_s

    def lapsed(self, now: float, before: dict[int, int]) -> dict[int, int]:
        """The late ids whose objects must be shown as stale, each with the status that says why."""
        return {
            who: one.status
            for who, one in self.late.items()
            if now - one.as_of >= (self._lease_s * _RECOVERED if who in before else self._due_s)
        }

    def missing_hosts(self, now: float) -> set[str]:
        late = self.late.values()
        return {one.host for one in late if one.host and now - one.as_of >= self._lease_s}

    def vouches_for_owner(self, claim: bytes, now: float) -> bool:
        if self.late:
            for who in owner_ids(claim):
                if who in self.late and now - self.late[who].as_of >= self._lease_s:
                    return False
        return True

    def vouches_for_domain(self, domain: str, now: float) -> bool:
        for one in self.late.values():
            owns_there = one.domains is None or domain in one.domains
            if (owns_there or (domain == "*" and one.domains)) and now - one.as_of >= self._lease_s:
                return False
        return now < self.expires_at


class RecentReports:
    """The daemon's latest reports, which all of a client's watches share."""

    def __init__(self, lease_s: float) -> None:
        self.latest = FreshnessReport(-math.inf, -math.inf, {}, lease_s, 0.0)
        self._recent: deque[FreshnessReport] = deque(maxlen=_KEPT_REPORTS)
        self._lapsed: dict[int, int] = {}
        self._has_recovered = False  # A report has come after the one before it had run out.

    def add(self, report: FreshnessReport, now: float) -> None:
        self._has_recovered |= now >= self.latest.first_due_at
        self.latest = report
        self._recent.append(report)

    def last_before(self, time: float) -> FreshnessReport:
        """The last report that was sent before that time, or else the oldest that is kept."""
        for report in reversed(self._recent):
            if report.sent_at < time:
                return report
        return self._recent[0]

    def poll_changed(self, now: float) -> bool:
        """Whether any owner or host has lapsed, or has recovered, since the last call."""
        if now >= self.latest.due_at:
            return False
        lapsed = self.latest.lapsed(now, self._lapsed)
        if lapsed.keys() == self._lapsed.keys() and not self._has_recovered:
            return False
        self._lapsed, self._has_recovered = lapsed, False
        return True


def read_report(
    message: WithFreshness, clock_offset: float, lease_s: float, tick_s: float
) -> FreshnessReport:
    """The report in a ping or a welcome. Without `as_of`, it only shows that the daemon lives."""
    sent_at = message.clock + clock_offset
    if message.as_of is UNSET:
        return FreshnessReport(sent_at, sent_at, {}, lease_s, tick_s)
    if message.late is UNSET:
        raise DecodeError("the field 'late' is missing")
    late = {
        one.id: LateSource(one.as_of + clock_offset, one.status, one.domains, one.host)
        for one in message.late
    }
    return FreshnessReport(sent_at, message.as_of + clock_offset, late, lease_s, tick_s)
