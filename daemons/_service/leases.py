"""The bus's lease and the age of a watch's values, for gateways that have leases of their own."""

import odsbus
from odsbus._clock import boottime

__all__ = ["boottime", "current_as_of", "is_in_callback", "lease_of"]


def lease_of(bus: odsbus.Bus) -> float:
    """The bus's lease, in seconds."""
    return float(bus._driver.core.lease_s)


def current_as_of(bus: odsbus.Bus, watch: odsbus.Watch) -> float:
    """The events so far have every change to a live object before this `boottime`. Thread-safe."""
    view, report = watch._inbox.view, watch._inbox.report_in_effect()
    # Late owners whose objects are already shown as stale.
    told = () if view.owed else view.overdue
    late = [one.as_of for who, one in report.late.items() if who not in told]
    return float(min([report.expires_at - lease_of(bus), *late]))


def is_in_callback(watch: odsbus.Watch) -> bool:
    """Whether an event may be on its way to the watch's callback, or in it."""
    return watch._callback_job.scheduled
