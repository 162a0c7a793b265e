"""Reads what a message is called, and which earlier messages it corrects, replaces or cancels."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from odsbus.daemons.link.content import validity
from odsbus.daemons.link.content.documents import Element, child, name_of, text_of
from odsbus.daemons.link.content.editions import Edition, edition_of
from odsbus.daemons.link.content.structure import (
    AERODROME_REPORTS,
    AREA_REPORTS,
    Members,
    NotUnderstood,
    TimeSlice,
    matched,
    required,
)

_MAX_NAME_CHARS = 200
_MAX_CORRECTIONS = 100


@dataclass
class References:
    """A name is text that identifies a NOTAM, a report or a time slice."""

    # It changes what the client may hold, so it matters whatever its own times are.
    amends: bool = False
    # What it changes is not in the message, and may be anywhere.
    amends_elsewhere: bool = False
    is_understood: bool = True  # If not, it may do either.
    names: set[str] = field(default_factory=set)
    replaces: set[str] = field(default_factory=set)
    notams: set[str] = field(default_factory=set)  # The names of its NOTAMs.
    referred_notams: set[str] = field(default_factory=set)
    outlasts_notams: bool = False  # It has members that do not end with its NOTAMs.
    cancels_report: bool = False  # It cancels a SIGMET or an AIRMET.
    editions: dict[str, list[Edition | None]] = field(default_factory=dict)  # TAFs and METARs.

    @property
    def may_amend_any(self) -> bool:
        """Whether it may amend a message without naming it."""
        return not self.replaces and (self.amends or not self.is_understood)


def of_message(
    fields: Mapping[str, Any], root: Element | None, members: Members | None
) -> References:
    found = References()
    if members:
        found.outlasts_notams = bool(members.reports) or not all(
            one.kind == "Event" or (one.event and one.interpretation == "TEMPDELTA")
            for one in members.slices
        )
        for report in members.reports:
            _add_report(found, report)
        events = {one.identifier for one in members.slices if one.kind == "Event"}
        for one in members.slices:
            # Without its event, a change does not say whether it replaces another.
            found.is_understood &= not one.event or one.event in events
            try:
                _add_slice(found, one)
            except NotUnderstood:
                found.is_understood = False
                found.names.add("")
        found.amends_elsewhere |= any(
            not one.startswith(AERODROME_REPORTS) for one in found.replaces - found.names
        )
    elif root is not None:
        found.is_understood = not any(
            "aixm" in one.tag or "iwxxm" in one.tag for one in root.iter("*")
        )
    if type(name := fields.get("notam")) is str and name:
        found.notams.add(name[:_MAX_NAME_CHARS])
    if type(name := fields.get("replaces")) is str and name:
        found.referred_notams.add(name[:_MAX_NAME_CHARS])
    if fields.get("amends") is True or fields.get("replaces") is not None:
        found.amends = found.amends_elsewhere = True
    elif fields.get("amends", False) is not False:
        found.is_understood = False
    found.amends_elsewhere |= bool(found.referred_notams - found.notams)
    found.names |= found.notams
    found.replaces |= found.referred_notams
    return found


def _add_report(found: References, report: Element) -> None:
    """Before IWXXM 3 the attribute was `status`."""
    kind, status = name_of(report), report.get("reportStatus", report.get("status"))
    cancels = report.get("isCancelReport", "false") not in ("false", "0")
    cancels |= any(name_of(one).startswith("cancelled") for one in report)
    # A test or an exercise has names of its own, so it replaces nothing operational.
    is_operational = report.get("permissibleUsage", "OPERATIONAL") == "OPERATIONAL"
    is_operational &= "permissibleUsageReason" not in report.attrib
    usage = "" if is_operational else " non-operational"
    if amends := cancels or status in ("AMENDMENT", "CORRECTION", "CANCELLATION"):
        found.amends = True
        found.amends_elsewhere |= kind not in AERODROME_REPORTS
    elif status != "NORMAL":
        found.is_understood = False
    if kind in AERODROME_REPORTS:
        place = report.find("{*}aerodrome//{*}locationIndicatorICAO")
        if code := text_of(place)[:_MAX_NAME_CHARS]:
            # An aerodrome has one forecast and one observation at a time.
            found.names.add(name := f"{'TAF' if kind == 'TAF' else 'METAR'} {code}{usage}")
            found.replaces.add(name)
            found.editions.setdefault(name, []).append(edition_of(report, amends))
            return
    elif kind in AREA_REPORTS:
        with suppress(ValueError):
            name = _hazard_name(report, "sequenceNumber", "validPeriod")
            if cancels:
                earlier = "cancelledReportSequenceNumber", "cancelledReportValidPeriod"
                found.replaces.add(_hazard_name(report, *earlier) + usage)
                found.cancels_report = True
            found.names.add(name + usage)
            return
    found.names.add("")  # Nothing replaces a message with a member that has no name.


def _hazard_name(report: Element, number: str, period: str) -> str:
    region = matched(r"\w{1,20}", report.find("{*}issuingAirTrafficServicesRegion//{*}designator"))
    sequence = matched(r"\w{1,20}", child(report, number))
    end = validity.period_of(required(report, period))[1]
    return f"{name_of(report)} {region[0]} {sequence[0]} {end}"


def _add_slice(found: References, one: TimeSlice) -> None:
    if one.interpretation == "SNAPSHOT" and one.kind != "Event":
        found.names.add("")
        return
    if one.interpretation not in ("BASELINE", "TEMPDELTA", "PERMDELTA"):
        raise NotUnderstood
    if one.sequence is None or one.correction is None or one.correction > _MAX_CORRECTIONS:
        raise NotUnderstood
    name = f"{one.kind} {one.identifier[:_MAX_NAME_CHARS]} {one.interpretation} {one.sequence}"
    found.names.add(f"{name}.{one.correction}" if one.identifier else "")
    found.replaces.update(f"{name}.{earlier}" for earlier in range(one.correction))
    found.amends |= one.correction > 0
    if one.interpretation == "PERMDELTA" or (one.interpretation == "BASELINE" and one.sequence > 1):
        found.amends = found.amends_elsewhere = True
    notifications = one.notifications() if one.kind == "Event" else []
    if one.kind == "Event" and not notifications:
        raise NotUnderstood
    for notam in notifications:
        if name_of(notam) != "NOTAM":
            found.outlasts_notams = True
            found.amends |= text_of(child(notam, "correction")) not in ("", "NO")
            continue
        amends = matched("[NRC]", child(notam, "type"))[0] != "N"
        found.amends |= amends
        try:
            found.notams.add(_notam_name(notam, "series", "number", "year"))
        except NotUnderstood:
            found.names.add("")
        if amends:
            referred = "referredSeries", "referredNumber", "referredYear"
            found.referred_notams.add(_notam_name(notam, *referred))


def _notam_name(notam: Element, *parts: str) -> str:
    """Such as `EDDF A0012/26`. Each office has its own numbers, so the location is part of it."""
    series, number, year = (
        matched(pattern, child(notam, name))[0]
        for pattern, name in zip(("[A-Z]", r"\d{1,4}", r"(\d\d){1,2}"), parts, strict=True)
    )
    location = matched(r"(\w{3,4})([\s,/]+\w+)*", child(notam, "location"))[1]
    return f"{location} {series}{int(number):04}/{year[-2:]}"
