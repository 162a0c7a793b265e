"""What happens to a message on its way to one client: validation, filters, and provenance."""

from math import inf, isfinite
from typing import Any

from odsbus.daemons.link import filters, validity
from odsbus.daemons.link.compliance import Compliance
from odsbus.daemons.link.content import Content
from odsbus.daemons.link.notary import Notary
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.packing import Fields
from odsbus.transports.datalink.queue import Label
from odsbus.transports.datalink.terms import Terms

# A publisher cannot say these in the gateway's name.
_OWN_HEADERS = ("link", "validity", "provenance", "late", "dropped")
_DROPPED = {"drop": (validity.EXPIRED, validity.EARLY), "drop-expired": (validity.EXPIRED,)}


def security_of(content: Content, terms: Terms) -> int | None:
    """None if this client, or all the links that it allows for it, may not carry it."""
    level = terms.security(content.subject, content.headers.get("security", 0))
    return level if level <= terms.clearance and terms.route(content.subject, level) else None


def objection(content: Content, settings: Rule, compliance: Compliance, now: float) -> str:
    if reason := filters.objection(content, settings):
        compliance.count("filtered")
        return reason
    if "validity" in settings:
        standing = content.validity.at(now)
        if standing != validity.UNKNOWN:
            compliance.check("validity", standing == validity.VALID)
        if standing in _DROPPED.get(settings["validity"], ()) and not content.validity.amends:
            return standing
    return ""


def prepare(
    content: Content,
    id: str,
    security: int,
    terms: Terms,
    notary: Notary,
    client: str,
    now: float,
    **marks: Any,
) -> tuple[Label, Fields]:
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
        headers["provenance"] = notary.sign(client, fields, content, content.steps + steps, now)
    asked_priority = content.headers.get("priority")
    hint = asked_priority if type(asked_priority) is int else None
    label = Label(content.subject, now, hint, security)
    return label._replace(due=_finite(due), expires=_finite(expires)), fields


def _finite(time: float) -> float | None:
    return time if isfinite(time) else None
