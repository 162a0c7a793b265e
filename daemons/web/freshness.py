"""Tells a page when the objects of one watch will be a lease old.

The daemon's reports hold times and not time-outs, so that delays do not add up. The gateway passes
those times on, each at its place among the events. A page compares them with its own clock, and so
finds that a value is old even if the gateway and the network have both stopped.
"""

from typing import Any

import odsbus
from odsbus._client.core.objects.freshness import FreshnessReport, owner_ids
from odsbus._protocol.kinds import reason
from odsbus.daemons._service import gateway_watch


class PageFreshness:
    """Converts one watch's freshness reports for a page. Times are the gateway's `boottime`."""

    def __init__(self, watch: odsbus.AsyncWatch, domain: str, lease_s: float) -> None:
        self._watch = watch
        self._domain = domain
        self._lease_s = lease_s
        # The last report that came when no new object was waiting to be handed out.
        self._covering = gateway_watch.report_in_effect(watch)
        self._sent: tuple[FreshnessReport, FreshnessReport] | None = None

    def poll(self, event: odsbus.WatchEvent | None) -> dict[str, Any] | None:
        """The report for the page, if it has changed.

        Call it straight after the watch has handed out `event`, or has had none to hand out.
        """
        report = gateway_watch.report_in_effect(self._watch)
        if not gateway_watch.may_have_unread_objects(self._watch, event):
            self._covering = report
        if self._sent == (report, self._covering):
            return None
        self._sent = (report, self._covering)
        late = [
            {
                "id": _id_text(who),
                "expires": _finite(one.as_of + self._lease_s),
                "reason": reason(one.status),
                "host": one.host,
            }
            for who, one in report.late.items()
        ]
        return {
            "expires": _finite(report.expires_at),
            "complete_until": _finite(min(map(self._complete_until, self._sent))),
            "late": late,
        }

    def fields_of(self, event: odsbus.WatchEvent) -> dict[str, Any]:
        """What a page needs with this event, beyond the event's own fields."""
        fields: dict[str, Any] = {}
        if isinstance(event, odsbus.Created | odsbus.Live):
            ids = owner_ids(odsbus.relay.claim_of(self._watch, event.tag))
            fields["owner"] = [_id_text(one) for one in ids]
        elif isinstance(event, odsbus.Synced):
            fields["complete"] = gateway_watch.is_complete(self._watch)
        elif isinstance(event, odsbus.Gap):
            fields["intact"] = gateway_watch.has_live_objects(self._watch)
        if report := self.poll(event):
            fields["report"] = report
        return fields

    def _complete_until(self, report: FreshnessReport) -> float:
        """A host that has owned objects in this domain may have created another since its time."""
        late = report.late.values()
        owners = [one for one in late if one.domains is None or self._domain in one.domains]
        return min([report.expires_at, *(one.as_of + self._lease_s for one in owners)])


def _id_text(who: int) -> str:
    return f"{who:x}"  # JavaScript's numbers have only 53 bits.


def _finite(time: float) -> float:
    """JSON has no minus infinity, which is the time of a host that was never heard."""
    return max(time, 0.0)
