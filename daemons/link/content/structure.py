"""Splits XML into IWXXM reports and AIXM time slices, and rejects what it does not know."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from odsbus.daemons.link.content.documents import Element, child, children, name_of, text_of

AERODROME_REPORTS = ("METAR", "SPECI", "TAF")
AREA_REPORTS = ("SIGMET", "VolcanicAshSIGMET", "TropicalCycloneSIGMET", "AIRMET")
ADVISORIES = ("VolcanicAshAdvisory", "TropicalCycloneAdvisory", "SpaceWeatherAdvisory")
REPORTS = (*AERODROME_REPORTS, *AREA_REPORTS, *ADVISORIES)
HREF = "{http://www.w3.org/1999/xlink}href"
_NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LABELS = names("""identifier name description boundedBy metaDataProperty featureMetadata
    messageMetadata timeSliceMetadata bulletinIdentifier annotation""")
SLICE_PARTS = names("""validTime interpretation sequenceNumber correctionNumber featureLifetime
    extension""")
AIRSPACE_PARTS = SLICE_PARTS | names("""type designator localType designatorICAO controlType
    upperLowerSeparation class protectedRoute geometryComponent activation""")
_EVENT_PARTS = SLICE_PARTS | names("""designator scenario version encoding revision summary activity
    estimatedValidity concernedAirspace concernedAirportHeliport parentEvent causeEvent container
    provider notification textNOTAM""")
_NOTAM_PARTS = names("""series number year type issued processed publisher publisherNOF
    referredSeries referredNumber referredYear affectedFIR selectionCode traffic purpose scope
    minimumFL maximumFL coordinates radius location effectiveStart effectiveEnd estimatedEnd
    permanent schedule text lowerLimit upperLimit translation""")


class NotUnderstood(ValueError):
    """A part is missing, unreadable or of an unknown kind."""


def is_nil(element: Element) -> bool:
    return element.get(_NIL) in ("true", "1") and not len(element) and not text_of(element)


def parts(element: Element, known: Collection[str]) -> list[Element]:
    """Its children, without labels and nil ones. Raises NotUnderstood for an unknown child."""
    found = [one for one in element.iterchildren("*") if name_of(one) not in _LABELS]
    if element.get(HREF) or any(name_of(one) not in known for one in found):
        raise NotUnderstood
    return [one for one in found if not is_nil(one)]


def sole(element: Element, *known: str) -> Element:
    """Its only child, which must have one of these names."""
    if len(found := parts(element, known)) != 1:
        raise NotUnderstood
    return found[0]


def required(element: Element, name: str) -> Element:
    if len(found := list(children(element, name))) != 1:
        raise NotUnderstood
    return found[0]


def check_attributes(element: Element, *known: str) -> None:
    if any(one.rpartition("}")[2] not in ("id", *known) for one in element.attrib):
        raise NotUnderstood


def matched(pattern: str, element: Element | None) -> re.Match[str]:
    if (found := re.fullmatch(pattern, text_of(element), re.ASCII)) is None:
        raise NotUnderstood
    return found


def number(text: str) -> float:
    """Python's `float` would also take nan, inf and underscores."""
    if not re.fullmatch(r"[-+]?(\d{1,20}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", text, re.ASCII):
        raise NotUnderstood
    return float(text)


@dataclass(frozen=True)
class TimeSlice:
    """One time slice of an AIXM feature. A number that is missing or unreadable is None."""

    element: Element
    kind: str
    identifier: str
    interpretation: str
    sequence: int | None
    correction: int | None

    @property
    def event(self) -> str:
        """The identifier of the event that caused it, or ""."""
        link = self.element.find("{*}extension/*/{*}theEvent")
        return "" if link is None else re.sub(r"^(urn:uuid:|#uuid\.)", "", link.get(HREF, ""))

    def notifications(self) -> list[Element]:
        """An event's NOTAMs, SNOWTAMs and the like. Raises NotUnderstood."""
        found = [
            sole(one, "NOTAM", "SNOWTAM", "ASHTAM")
            for one in parts(self.element, _EVENT_PARTS)
            if name_of(one) in ("notification", "textNOTAM")
        ]
        for one in found:
            if name_of(one) == "NOTAM":
                parts(one, _NOTAM_PARTS)
        return found


@dataclass
class Members:
    """What a document holds. A bulletin or a collection applies if any of its members does."""

    reports: list[Element] = field(default_factory=list)
    slices: list[TimeSlice] = field(default_factory=list)


def members_of(root: Element) -> Members | None:
    """None if the document holds anything but reports, features and wrappers around them."""
    found, waiting = Members(), [root]
    try:
        while waiting:
            element = waiting.pop()
            inner = [one for one in element.iterchildren("*") if name_of(one) not in _LABELS]
            if name_of(element) in REPORTS and "iwxxm" in element.tag:
                found.reports.append(element)
            elif child(element, "timeSlice") is not None:
                found.slices += _slices(element)
            elif inner and child(element, "identifier") is None:
                waiting += reversed(inner)
            else:
                raise NotUnderstood
    except NotUnderstood:
        return None
    return found


def _slices(feature: Element) -> Iterator[TimeSlice]:
    if not (holders := parts(feature, ["timeSlice"])):
        raise NotUnderstood
    for holder in holders:
        if len(inner := list(holder.iterchildren("*"))) != 1:
            raise NotUnderstood
        texts = (text_of(child(inner[0], one)) for one in ("sequenceNumber", "correctionNumber"))
        sequence, correction = (
            int(one) if re.fullmatch("[0-9]{1,9}", one) else None for one in texts
        )
        identifier, meaning = child(feature, "identifier"), child(inner[0], "interpretation")
        yield TimeSlice(
            inner[0], name_of(feature), text_of(identifier), text_of(meaning), sequence, correction
        )
