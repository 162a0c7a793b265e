"""The bus's lease and the age of a watch's values, for gateways that have leases of their own."""

import odsbus
from odsbus._clock import boottime

__all__ = ["age_s", "boottime", "lease_of"]


def lease_of(bus: odsbus.Bus) -> float:
    """The bus's lease, in seconds."""
    return float(bus._driver.core.lease_s)


def age_s(bus: odsbus.Bus, watch: odsbus.Watch) -> float:
    """The greatest age of any value that the watch's events so far show as live. Thread-safe."""
    view, report = watch._inbox.view, watch._inbox.report_in_effect()
    # Late owners whose objects are already shown as stale.
    told = () if view.owed else view.overdue
    late = [one.as_of for who, one in report.late.items() if who not in told]
    return float(boottime() - min([report.expires_at - lease_of(bus), *late]))
