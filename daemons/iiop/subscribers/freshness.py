"""Decides when a subscriber's lease may be renewed.

A `heartbeat` carries no time. The subscriber trusts its values for its own lease after each one,
even if the gateway has died meanwhile. So the values may only be as old, when a heartbeat is sent,
as the bus's lease less the subscriber's. A source that is further behind holds heartbeats back for
a while. Then it counts as late: its objects are marked stale, and heartbeats go on for the rest.

A source is a host, an owner, or the watch as a whole, which falls behind when the subscriber is
slow or the gateway's own daemon hangs.
"""

from math import inf

import odsbus
from odsbus._client.core.objects.freshness import LateSource, owner_ids
from odsbus._clock import boottime
from odsbus._protocol import kinds

_WHOLE_WATCH = 0  # No host or owner has this id.
# Of the bus's lease. Values on a healthy bus can be nearly this old, so less cannot be demanded.
_LEAST_AGE = 0.5
_RECOVERED = 0.75  # Of the allowed age, so that a source which stays near it does not flap.


class SubscriberFreshness:
    """Compares one watch's freshness reports with the age that its subscriber can afford."""

    def __init__(self, watch: odsbus.Watch, bus_lease_s: float, lease_s: float) -> None:
        self.renewable_until = 0.0  # Once the objects of the late sources are shown as stale.
        self._watch = watch
        self._inbox = watch._inbox
        self._bus_lease_s = bus_lease_s
        self._allowed_s = max(bus_lease_s - lease_s, bus_lease_s * _LEAST_AGE)
        self._sources: dict[int, LateSource] = {}
        self._late: dict[int, LateSource] = {}

    @property
    def has_late_sources(self) -> bool:
        return bool(self._late)

    @property
    def has_unread_events(self) -> bool:
        return bool(self._inbox.has_input())

    @property
    def is_all_late(self) -> bool:
        return _WHOLE_WATCH in self._late

    @property
    def is_synced(self) -> bool:
        """Whether the last `Synced` still holds. A late host may have created objects since."""
        view, domain = self._inbox.view, self._inbox.spec["domain"]
        may_lack_objects = view.is_complete and any(
            one.domains is None or domain in one.domains for one in self._late.values()
        )
        return bool(view.synced) and not (may_lack_objects or self.is_all_late)

    def take_report(self) -> None:
        """Call it only when the subscriber's live values are as recent as the watch's."""
        report = self._inbox.report_in_effect()
        whole = LateSource(report.expires_at - self._bus_lease_s, kinds.TOO_SLOW, None)
        self._sources = report.late | {_WHOLE_WATCH: whole}

    def find_late(self, renewal_at: float) -> bool:
        """Finds the sources that are too old for a heartbeat at that time. Returns whether they
        have changed."""
        before, too_old = self._late.keys(), renewal_at - self._allowed_s
        recovered = boottime() - self._allowed_s * _RECOVERED
        self._late = {
            who: one
            for who, one in self._sources.items()
            if one.as_of < (recovered if who in before else too_old)
        }
        times = [one.as_of for who, one in self._sources.items() if who not in self._late]
        self.renewable_until = inf if self.is_all_late else min(times) + self._allowed_s
        return self._late.keys() != before

    def why_late(self, tag: str) -> str | None:
        """The reason to mark the object stale, if one of its sources is late."""
        if self.is_all_late:
            return "news from the bus is late"
        if not self._late:
            return None
        if (entry := self._inbox.view.entries.get(tag)) is None:
            return "it is being deleted"  # Later in this batch. Its owner is no longer known.
        for who in owner_ids(entry.claim):
            if who in self._late:
                return kinds.reason(self._late[who].status)
        return None

    def owners_reason(self, tag: str) -> str:
        """The text with which its owner has marked the object stale, or ""."""
        entry = self._inbox.view.entries[tag]
        return str(entry.owner_reason) if entry.status == kinds.MARKED else ""

    def is_confirmed_live(self, tag: str) -> bool:
        """False from a gap in the watch until the daemon has sent the object again."""
        return bool(self._inbox.view.is_confirmed_live(tag))
