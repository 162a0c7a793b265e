"""What a gateway needs beyond the public API, to keep a watch's guarantees for a remote display."""

from collections.abc import Iterable

import odsbus
from odsbus._client.core.objects.freshness import FreshnessReport
from odsbus._client.core.objects.view import RememberedObjects, View, ViewEntry
from odsbus._protocol.channel_specs import MaxAge, watch_spec


async def watch_again(
    domain: odsbus.AsyncDomain,
    claims: dict[str, bytes],
    tags: str | Iterable[str],
    attributes: Iterable[str] | None,
    max_rate: float | None,
    max_age: MaxAge,
    where: object,
    deadband: object,
) -> odsbus.AsyncWatch:
    """A watch that starts out showing these objects as stale, without their attributes."""
    spec = watch_spec(domain.name, tags, attributes, max_rate, max_age, where, deadband)
    remembered: RememberedObjects = {tag: (claim, {}) for tag, claim in claims.items()}
    return await odsbus.AsyncWatch(domain._driver)._open(spec, None, remembered)


def view_of(watch: odsbus.AsyncWatch) -> View:
    """The watch's objects, without the copies that `watch.objects` makes. Only read it."""
    view: View = watch._inbox.view
    return view


def is_known(entry: ViewEntry) -> bool:
    """False for an object that `watch_again` was given, until the daemon has sent its values."""
    return entry.confirmed > 0


def awaits_confirmation(event: odsbus.WatchEvent) -> bool:
    return event._extras()[0] is not None


def report_in_effect(watch: odsbus.AsyncWatch) -> FreshnessReport:
    """How old the values that the watch has handed out can be."""
    report: FreshnessReport = watch._inbox.report_in_effect()
    return report


def is_complete(watch: odsbus.AsyncWatch) -> bool:
    """Whether none of the hosts that the last `Synced` named has owned objects in its domain."""
    return bool(watch._inbox.view.is_complete)


def has_live_objects(watch: odsbus.AsyncWatch) -> bool:
    """Straight after a `Gap` this is true only if the gap concerns the objects of one host."""
    view = watch._inbox.view
    return any(map(view.is_confirmed_live, view.entries))


def may_have_unread_objects(watch: odsbus.AsyncWatch, last: odsbus.WatchEvent | None) -> bool:
    """Whether objects that were created before the current freshness report may still be unread.

    `last` is the event just handed out. New objects are always handed out before changes, so none
    is left once a live object has changed. That holds only after `Synced`: before it, a `Changed`
    can come from an object that was sent again in full, which is queued like a new one.
    """
    inbox, view = watch._inbox, watch._inbox.view
    has_changed = isinstance(last, odsbus.Changed) and view.is_confirmed_live(last.tag)
    is_past_them = view.synced and (has_changed or isinstance(last, odsbus.Deleted))
    return inbox.has_input() and not is_past_them


def lease_of(bus: odsbus.Bus) -> float:
    """The bus's lease, in seconds."""
    return float(bus._driver.core.lease_s)


def current_as_of(bus: odsbus.Bus, watch: odsbus.Watch) -> float:
    """The events so far have every change to a live object before this `boottime`. Thread-safe."""
    view, report = watch._inbox.view, watch._inbox.report_in_effect()
    # Late owners whose objects are already shown as stale.
    told = () if view.queued else view.lapsed
    late = [one.as_of for who, one in report.late.items() if who not in told]
    return float(min([report.expires_at - lease_of(bus), *late]))


def is_in_callback(watch: odsbus.Watch) -> bool:
    """Whether an event may be on its way to the watch's callback, or in it."""
    return watch._callback_job.scheduled
