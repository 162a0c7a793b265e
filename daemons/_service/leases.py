"""For services that pass a watch on under a lease of their own."""

import odsbus
from odsbus._clock import boottime

__all__ = ["age_s", "boottime", "lease_of"]


def lease_of(bus: odsbus.Bus) -> float:
    """The bus's lease, in seconds."""
    return float(bus._link.core.lease_s)


def age_s(bus: odsbus.Bus, watch: odsbus.Watch) -> float:
    """How old a value can be that the events so far have left live. Any thread may ask."""
    view, report = watch._inbox.view, watch._inbox.report_in_effect()
    told = () if view.owed else view.overdue  # The late owners whose objects have had a Stale.
    late = [one.as_of for who, one in report.late.items() if who not in told]
    return float(boottime() - min([report.expires_at - lease_of(bus), *late]))
