"""What happens to a message on its way to one client: validation, filters, and provenance."""

from math import inf, isfinite
from typing import Any

from odsbus.daemons.link.content import validity
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import filters
from odsbus.daemons.link.processing.compliance import ComplianceTracker
from odsbus.daemons.link.processing.signing import ProvenanceSigner
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.packing import Fields
from odsbus.transports.datalink.scheduler import ItemLabel
from odsbus.transports.datalink.terms import SessionTerms

# Only the gateway may set these headers, so a publisher's are removed.
_OWN_HEADERS = ("link", "validity", "provenance", "late", "dropped")
_DROPPED = {"drop": (validity.EXPIRED, validity.EARLY), "drop-expired": (validity.EXPIRED,)}


def security_of(content: MessageContent, terms: SessionTerms) -> int | None:
    """The message's security level, or None if that is too high for the client or its links."""
    level = terms.security(content.subject, content.headers.get("security", 0))
    return level if level <= terms.clearance and terms.route(content.subject, level) else None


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
    content: MessageContent,
    id: str,
    security: int,
    terms: SessionTerms,
    signer: ProvenanceSigner,
    client: str,
    now: float,
    **marks: Any,
) -> tuple[ItemLabel, Fields]:
    settings = terms.settings(content.subject)
    value, steps = filters.projected(content, settings)
    headers = {
        name: one for name, one in content.headers.items() if name not in _OWN_HEADERS
    } | marks
    headers |= {
        "priority": terms.priority(content.subject, headers.get("priority")),
        "security": security,
    }
    fields = {
        "id": id,
        "subject": content.subject,
        "publisher": content.publisher,
        "headers": headers,
        "value": value,
    }
    asked = validity.read_time(content.headers.get("expires"))
    expires = min(now + settings.get("ttl_s", inf), inf if asked is None else asked)
    due = expires
    if "validity" in settings:
        headers["validity"], end = content.validity.at(now), content.validity.end
        headers.pop("valid_until", None)
        if headers["validity"] == validity.EARLY:
            headers["valid_from"] = min(
                start for start, _ in content.validity.periods or () if start > now
            )
        if end is not None and isfinite(end):
            headers["valid_until"] = end
            due = min(due, end if end > now else inf)
            if settings["validity"] in _DROPPED and not content.validity.amends:
                expires = due
    if settings.get("provenance"):
        headers["provenance"] = signer.sign(client, fields, content, content.steps + steps, now)
    asked_priority = content.headers.get("priority")
    hint = asked_priority if type(asked_priority) is int else None
    label = ItemLabel(content.subject, now, hint, security)
    return label._replace(due=_finite(due), expires=_finite(expires)), fields


def _finite(time: float) -> float | None:
    return time if isfinite(time) else None
