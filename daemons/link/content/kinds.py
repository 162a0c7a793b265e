"""What kind of message it is, and whether that is one of the kinds in a rule."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from odsbus.daemons.link.content.documents import Element, child, name_of, text_of
from odsbus.daemons.link.content.structure import (
    AERODROME_REPORTS,
    REPORTS,
    Members,
    NotUnderstood,
    names,
)

_WRAPPERS = names("AIXMBasicMessage MeteorologicalBulletin FeatureCollection")
_FEATURES = names("""Event AerialRefuelling AeronauticalGroundLight AirTrafficControlService
    AirTrafficManagementService AircraftGroundService AircraftStand AirportClearanceService
    AirportHeliport AirportHeliportCollocation AirportHotSpot AirportProtectionAreaMarking
    AirportSuppliesService Airspace AirspaceBorderCrossing AltimeterSource AngleIndication
    ApproachLightingSystem Apron ApronElement ApronLightSystem ApronMarking ArrestingGear
    ArrivalFeederLeg ArrivalLeg AuthorityForAirspace Azimuth ChangeOverPoint CheckpointINS
    CheckpointVOR CirclingArea DME DeicingArea DeicingAreaMarking DepartureLeg DesignatedPoint
    DirectionFinder DistanceIndication Elevation FinalLeg FireFightingService FlightRestriction
    FloatingDockSite GeoBorder Glidepath GroundTrafficControlService GuidanceLine
    GuidanceLineLightSystem GuidanceLineMarking HoldingAssessment HoldingPattern InformationService
    InitialLeg InstrumentApproachProcedure IntermediateLeg Localizer MarkerBeacon MarkingBuoy
    MissedApproachLeg NDB Navaid NavigationArea NavigationAreaRestriction NavigationSystemCheckpoint
    NonMovementArea ObstacleArea OrganisationAuthority PassengerLoadingBridge PassengerService
    PilotControlledLighting PrecisionApproachRadar PrimarySurveillanceRadar ProcedureDME RadarSystem
    RadioCommunicationChannel RadioFrequencyArea Road Route RouteDME RouteSegment RulesProcedures
    Runway RunwayBlastPad RunwayCentrelinePoint RunwayDirection RunwayDirectionLightSystem
    RunwayElement RunwayMarking RunwayProtectArea RunwayProtectAreaLightSystem RunwayVisualRange SDF
    SafeAltitudeArea SeaplaneLandingArea SeaplaneRampSite SearchRescueService
    SecondarySurveillanceRadar SignificantPointInAirspace SpecialDate SpecialNavigationStation
    SpecialNavigationSystem StandMarking StandardInstrumentArrival StandardInstrumentDeparture
    StandardLevelColumn StandardLevelSector StandardLevelTable SurveyControlPoint TACAN
    TaxiHoldingPosition TaxiHoldingPositionLightSystem TaxiHoldingPositionMarking Taxiway
    TaxiwayElement TaxiwayLightSystem TaxiwayMarking TerminalArrivalArea TouchDownLiftOff
    TouchDownLiftOffLightSystem TouchDownLiftOffMarking TouchDownLiftOffSafeArea Unit
    UnplannedHolding VOR VerticalStructure VisualGlideSlopeIndicator WorkArea""")
_SCENARIOS = names("""AD.CLS AD.LIM AGS.UNS APE.CLS APE.LIM APN.CLS APN.LIM ATSA.ACT ATSA.NEW
    LVP.IOP NAV.UNS OBL.UNS OBS.NEW OBS.WDR OTHER RCP.CHG RDD.CHG RTE.CLS RTE.OPN RWE.CLS RWY.CLS
    RWY.LIM SAA.ACT SAA.NEW SFC.CON STAND.CLS STAND.LIM STAND.STS TWY.CLS TWY.LIM""")
_STANDARD = sorted({*REPORTS, *_WRAPPERS, *_FEATURES, *_SCENARIOS, "NOTAM", "SNOWTAM", "ASHTAM"})
_FOLDED = {one.casefold() for one in _STANDARD}
# These also stand for the kinds whose names contain them: a runway is closed by its direction.
_FAMILIES = ("SIGMET", "Runway", "Taxiway", "Apron", "Route")
_NOTAM_TYPES = names("n r c notamn notamr notamc")
_FOLDED_FEATURES = {one.casefold() for one in _FEATURES}
_FOLDED_SCENARIOS = {one.casefold() for one in (*_SCENARIOS, "SNOWTAM", "ASHTAM")} - {"other"}
_PLAIN = r"\w[\w .:/+-]{0,99}"
_ALIKE = 0.8  # The share of letters that a misspelt name has in common with the right one.


def check_spelling(kind: str) -> None:
    """Raises ValueError for a misspelt standard kind. Any other name may be a field `type`."""
    if _is_several(kind):
        raise ValueError(f"{kind!r:.60} is not one kind: give each name by itself in the list")
    if kind.casefold() not in _FOLDED and (near := get_close_matches(kind, _STANDARD, 1, _ALIKE)):
        raise ValueError(f"there is no kind {kind!r:.60}: did you mean {near[0]}?")


def of_document(root: Element, members: Members | None) -> tuple[set[str], bool]:
    """Its kinds, in lower case, and whether those are surely all."""
    found, is_complete = {name_of(root)}, members is not None
    for report in members.reports if members else ():
        kind = name_of(report)
        found |= {kind, "METAR"} if kind == "SPECI" else {kind}
        found |= {"AirportHeliport"} if kind in AERODROME_REPORTS else {"Airspace", "Unit"}
    events = {one.identifier for one in members.slices if one.kind == "Event"} if members else ()
    affected = set()
    for one in members.slices if members else ():
        found.add(one.kind)
        if one.kind == "Event":
            found |= {"NOTAM", scenario := text_of(child(one.element, "scenario"))}
            found |= {"SNOWTAM"} if scenario == "SFC.CON" else set()
            try:
                found.update(map(name_of, one.notifications()))
            except NotUnderstood:
                is_complete = False
        elif one.event:
            affected.add(one.event)
    # Without its event a change has no scenario, and without its changes an event has no features.
    is_complete &= affected == set(events) and found <= {*_STANDARD}
    found |= {family for family in _FAMILIES for one in found if family in one}
    return {one.casefold() for one in found}, is_complete


def is_wanted(
    wanted: Collection[str], fields: Mapping[str, Any], document: tuple[set[str], bool] | None
) -> bool | None:
    """None if that is in doubt: a name in the rule or in the message may be misspelt."""
    folded, own = frozenset(one.casefold() for one in wanted), fields.get("type")
    found, is_complete = document or (set(), "type" in fields)
    named = _of_type(own.casefold()) if type(own) is str else set()
    if fields.get("notam"):
        named.add("notam")
    if folded & (found | named):
        return True
    if any(not re.fullmatch(_PLAIN, one) or _is_several(one) for one in folded):
        return None
    if "type" in fields:
        is_plain = type(own) is str and re.fullmatch(_PLAIN, own)
        if not is_plain or _may_be_misspelt(str(own).casefold(), folded):
            return None
        if document is None and _may_be_one_of(str(own).casefold(), named, folded):
            return None
    # No name but a standard one can match XML, so a rule with another may have meant this message.
    is_sure = is_complete and (document is None or folded <= _FOLDED)
    return False if is_sure and folded else None


def _is_several(kind: str) -> bool:
    """Such as `SIGMET,NOTAM` or `TAF METAR`, but not `Runway works`."""
    are_standard = [one in _FOLDED for one in re.split(r"[\s,;|/+]+", kind.casefold())]
    has_list_mark = re.search("[,;|]", kind)
    return len(are_standard) > 1 and (any if has_list_mark else all)(are_standard)


def _of_type(kind: str) -> set[str]:
    """The kinds that a field `type` surely stands for."""
    found = {kind, "metar"} if kind == "speci" else {kind}
    if kind in _NOTAM_TYPES or kind in _FOLDED_SCENARIOS:
        found.add("notam")
    families = (one.casefold() for one in _FAMILIES if kind in _FOLDED)
    return found | {one for one in families if one in kind}


def _may_be_one_of(kind: str, named: set[str], wanted: frozenset[str]) -> bool:
    """Whether the field `type` and the rule may name the same message in different terms."""
    if "notam" in named and wanted & _FOLDED_FEATURES:
        return True
    if kind in _FOLDED:
        return kind == "notam" and bool(wanted & _FOLDED_SCENARIOS)
    # A publisher's own name, such as WS, does not rule out a standard one, such as SIGMET.
    return bool(wanted & _FOLDED - _FOLDED_FEATURES)


@lru_cache(1000)
def _may_be_misspelt(kind: str, wanted: frozenset[str]) -> bool:
    others = wanted - _FOLDED if kind in _FOLDED else wanted
    return bool(get_close_matches(kind, others, 1, _ALIKE))
