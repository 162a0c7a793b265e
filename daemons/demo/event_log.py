"""Describes events in words. Every position sees each change, but only one reports it."""

from typing import Any

import odsbus
from odsbus._cli.text import event_line
from odsbus._protocol.values.json_form import plain
from odsbus.daemons.demo.airport import CONFIRMED
from odsbus.daemons.demo.positions import ROLES, DisplayedObject, Position

_PHASES = {
    "planned": "planned: {type} to {destination}",
    "start-up": "start-up at stand {stand}",
    "push-back": "push-back from stand {stand}",
    "taxi": "taxi to runway {runway}",
    "line-up": "line-up on runway {runway}",
    "take-off": "take-off from runway {runway}",
}


def line_for_event(position: Position, event: Any) -> str | None:
    """Returns the line for a polled event, or None if another position reports it."""
    if isinstance(event, odsbus.Gap):
        text = f"NOT IN SYNC: {plain(event.reason)}"
    elif isinstance(event, odsbus.Synced):
        missing = ", ".join(event.missing)
        sync_status = "in sync" if position.watch.synced else "NOT IN SYNC"
        text = f"{sync_status}, MISSING: {missing}" if missing else sync_status
    else:
        item = position.item(event.tag)
        if event.tag == "CLOCK" or position.role.name != _reporter(item):
            return None
        text = _describe(item, event)
    return line_for(position, position.role.name, text)


def line_for(position: Position, who: str, text: str) -> str:
    """Formats a line, with the simulated time as `position` knows it."""
    return f"{position.clock_text()}  {who:<8} {text}"


def weather(item: DisplayedObject) -> str:
    return f"wind {item['wind_deg']}° {item['wind_kt']} kt, QNH {item['qnh_hpa']}"


def has_failed_handover(flight: DisplayedObject) -> bool:
    return flight["owner"] == ROLES[0].name and flight["handover"] not in ("", CONFIRMED)


def occupancy(runway: DisplayedObject) -> str:
    return runway["occupied_by"] or "free"


def _reporter(item: DisplayedObject | None) -> str:
    if item and item.tag.startswith("FDS."):
        return item["owner"] or ROLES[0].name
    return ROLES[-1].name


def _describe(item: DisplayedObject | None, event: Any) -> str:
    kind, _, name = plain(event.tag).partition(".")
    if kind not in ("FDS", "RWY", "WX"):
        return event_line(event)
    name = f"{'RWY ' if kind == 'RWY' else ''}{name}".ljust(7)
    if item is None:
        return f"{name} {'has left' if event.reason == 'deleted' else event.reason}"
    if isinstance(event, odsbus.Stale):
        return f"{name} STALE: {plain(event.reason)}"
    if kind == "WX":
        state = weather(item)
    elif kind == "RWY":
        state = f"{'in use by ' if item['occupied_by'] else ''}{occupancy(item)}"
    elif has_failed_handover(item) and event.attributes.keys() != {"CTD"}:
        state = f"HANDOVER FAILED, {item['handover']}: it stays with start-up"
    elif isinstance(event, odsbus.Changed) and event.attributes.get("handover") == CONFIRMED:
        state = "handover confirmed by start-up and taxi"
    elif event.attributes.keys() == {"CTD"}:
        state = f"new CTD {item['CTD']}"
    else:
        state = _PHASES.get(item["phase"], "{phase}").format_map(item) + f", CTD {item['CTD']}"
    if isinstance(event, odsbus.Live):
        return f"{name} live again: {state}"
    return f"{name} {'STALE: ' if getattr(event, 'stale', False) else ''}{state}"
