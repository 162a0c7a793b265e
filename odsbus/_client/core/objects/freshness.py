"""The daemon's reports of how old the values of objects can be.

A watch compares them with the clock whenever it is read. So it finds that a value is a lease old
even if the daemon, the network and this library's own threads have all stopped.
"""

import struct
from typing import Any, NamedTuple

import cython

from odsbus._protocol.frames import field, list_field

_HOST_AND_SESSION = struct.Struct("<8xQ8xQ")  # In a packed claim.
# Of the lease. An owner that is always nearly a lease behind must not flap.
_RECOVERED = 0.75


class Late(NamedTuple):
    """An owner or a host that is further behind than the rest."""

    as_of: float
    status: int
    domains: list[str] | None  # In which it has owned objects. None means that nobody knows.


def owner_ids(claim: bytes) -> tuple[int, int]:
    """The ids by which a report can list an object's owner: its host's, and its session."""
    host, session = _HOST_AND_SESSION.unpack_from(claim)
    return host, session


class FreshnessReport:
    """Everything that the owners did before `as_of` has reached this client, but for `late`.

    Times are on the client's clock.
    """

    def __init__(
        self, sent_at: float, as_of: float, late: dict[int, Late], lease_s: float, tick_s: float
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

    def overdue(self, now: float, before: dict[int, int]) -> dict[int, int]:
        """The late ids whose objects must be shown as stale, each with the status that says why."""
        return {
            who: one.status
            for who, one in self.late.items()
            if now - one.as_of >= (self._lease_s * _RECOVERED if who in before else self._due_s)
        }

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


def read_report(
    fields: dict[str, Any], clock_offset: float, lease_s: float, tick_s: float
) -> FreshnessReport:
    """From a ping or a welcome. One without `as_of` speaks for the daemon alone."""
    sent_at = as_of = field(fields, "clock", float) + clock_offset
    late = {}
    if "as_of" in fields:
        as_of = field(fields, "as_of", float) + clock_offset
        for one in list_field(fields, "late", dict):
            domains = None if one.get("domains") is None else list_field(one, "domains", str)
            time = field(one, "as_of", float) + clock_offset
            late[field(one, "id", int)] = Late(time, field(one, "status", int), domains)
    return FreshnessReport(sent_at, as_of, late, lease_s, tick_s)
