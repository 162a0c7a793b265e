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
_OWN_HEADERS: tuple[str, ...] = ("link", "validity", "provenance", "late", "dropped")
_OWN_HEADERS += ("not_understood", "valid_periods", "preloaded", "missing_notams")
_MAX_PERIODS = 50
_DROPPED = {"drop": (validity.EXPIRED, validity.EARLY), "drop-expired": (validity.EXPIRED,)}


def judge(content: MessageContent, settings: Rule, now: float) -> filters.Verdict:
    """Applies the filters, and then the setting `validity`."""
    verdict = filters.judge(content, settings)
    if (
        not verdict.reason
        and content.expires is None
        and content.headers.get("expires") is not None
    ):
        verdict = verdict._replace(not_understood=(*verdict.not_understood, "expires"))
    if verdict.reason or "validity" not in settings:
        return verdict
    status, references, undecided = (
        content.validity.at(now),
        content.references,
        verdict.not_understood,
    )
    # A routine TAF replaces the one before from when it is issued.
    is_needed = references.amends or (status == validity.EARLY and references.replaces)
    is_unwanted = status in _DROPPED.get(settings["validity"], ()) and not is_needed
    if is_unwanted and references.is_understood:
        return filters.Verdict(status, (), status)
    is_unsure = status == validity.VALID and not content.validity.is_exact
    if is_unwanted or is_unsure or status == validity.UNKNOWN:
        undecided += ("validity",)
    return filters.Verdict("", undecided, status)


def count(verdict: filters.Verdict, compliance: ComplianceTracker) -> None:
    if verdict.status not in ("", validity.UNKNOWN):
        compliance.check("validity", verdict.status == validity.VALID)
    if verdict.reason and not verdict.status:
        compliance.count("filtered")
    if verdict.not_understood:
        compliance.count("not_understood")


def marks_of(verdict: filters.Verdict) -> dict[str, Any]:
    return {"not_understood": list(verdict.not_understood)} if verdict.not_understood else {}


def prepare(
    content: MessageContent, security: int, terms: SessionTerms, now: float, **marks: Any
) -> tuple[ItemLabel, Fields, list[str]]:
    """The message as the client gets it, its label, and the steps that have changed it."""
    subject, settings = content.subject, terms.settings(content.subject)
    value, steps = filters.projected(content, settings)
    headers = {name: one for name, one in content.headers.items() if name not in _OWN_HEADERS}
    hint = headers.get("priority") if type(headers.get("priority")) is int else None
    headers |= marks | {"priority": terms.priority(subject, hint), "security": security}
    due = expires = min(now + settings.get("ttl_s", inf), content.expires or inf)
    if "validity" in settings:
        headers["validity"], end = content.validity.at(now), content.validity.end
        headers.pop("valid_until", None)
        if headers["validity"] == validity.EARLY:
            headers["valid_from"] = content.validity.next_start(now)
        if len(periods := content.validity.periods or ()) > 1:
            coming = [list(map(_finite, one)) for one in periods if one[1] > now]
            if len(coming) > _MAX_PERIODS:  # The last one listed covers all the rest.
                coming[_MAX_PERIODS - 1 :] = [[coming[_MAX_PERIODS - 1][0], coming[-1][1]]]
            headers["valid_periods"] = coming
        if end is not None and isfinite(end):
            headers["valid_until"] = end
            due = min(due, end if end > now else inf)
            is_plain = content.references.is_understood and not content.references.amends
            if settings["validity"] in _DROPPED and is_plain:
                expires = due
    label = ItemLabel(subject, now, hint, security, _finite(due), _finite(expires))
    fields = {"subject": subject, "publisher": content.publisher, "headers": headers}
    return label, fields | {"value": value}, content.steps + steps


def _finite(time: float) -> float | None:
    return time if isfinite(time) else None
