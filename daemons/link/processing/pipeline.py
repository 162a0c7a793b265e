"""What happens to a message on its way to one client: validation, filters, and its headers."""

from math import inf, isfinite
from typing import Any

from odsbus.daemons.link.content import validity
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import filters
from odsbus.daemons.link.processing.compliance import ComplianceTracker
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.packing import Fields
from odsbus.transports.datalink.scheduler import ItemLabel
from odsbus.transports.datalink.terms import SessionTerms

# Only the gateway may set these headers, so a publisher's are removed.
_OWN_HEADERS = ("link", "validity", "provenance", "late", "dropped")
_DROPPED = {"drop": (validity.EXPIRED, validity.EARLY), "drop-expired": (validity.EXPIRED,)}


def drop_reason(
    content: MessageContent, settings: Rule, compliance: ComplianceTracker, now: float
) -> str:
    if reason := filters.drop_reason(content, settings):
        compliance.count("filtered")
        return reason
    if "validity" in settings:
        status = content.validity.at(now)
        if status != validity.UNKNOWN:
            compliance.check("validity", status == validity.VALID)
        if status in _DROPPED.get(settings["validity"], ()) and not content.validity.amends:
            return status
    return ""


def prepare(
    content: MessageContent, security: int, terms: SessionTerms, now: float, **marks: Any
) -> tuple[ItemLabel, Fields, list[str]]:
    """The message as the client gets it, its label, and the steps that have changed it."""
    subject, settings = content.subject, terms.settings(content.subject)
    value, steps = filters.projected(content, settings)
    headers = {name: one for name, one in content.headers.items() if name not in _OWN_HEADERS}
    hint = headers.get("priority") if type(headers.get("priority")) is int else None
    headers |= marks | {"priority": terms.priority(subject, hint), "security": security}
    asked = validity.read_time(headers.get("expires"))
    due = expires = min(now + settings.get("ttl_s", inf), inf if asked is None else asked)
    if "validity" in settings:
        headers["validity"], end = content.validity.at(now), content.validity.end
        headers.pop("valid_until", None)
        if headers["validity"] == validity.EARLY:
            periods = content.validity.periods or ()
            headers["valid_from"] = min(start for start, _ in periods if start > now)
        if end is not None and isfinite(end):
            headers["valid_until"] = end
            due = min(due, end if end > now else inf)
            if settings["validity"] in _DROPPED and not content.validity.amends:
                expires = due
    label = ItemLabel(subject, now, hint, security, _finite(due), _finite(expires))
    fields = {"subject": subject, "publisher": content.publisher, "headers": headers}
    return label, fields | {"value": value}, content.steps + steps


def _finite(time: float) -> float | None:
    return time if isfinite(time) else None
