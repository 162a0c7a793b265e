"""Whether a client wants a message, and which part of it."""

import copy
from functools import lru_cache
from typing import Any

from odsbus.daemons.link.content import documents
from odsbus.daemons.link.content.geography import Shape
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.rules import Rule

_STRIPPERS = {
    "comments": documents.strip_comments,
    "nil": documents.strip_nil,
    "empty": documents.strip_empty,
}


def drop_reason(content: MessageContent, settings: Rule) -> str:
    """The name of the setting that excludes the message, or "". A missing fact excludes nothing."""
    if settings.get("drop"):
        return "drop"
    if "kinds" in settings and content.kinds and content.kinds.isdisjoint(settings["kinds"]):
        return "kinds"
    for name, fact in ("issued", "issued"), ("effective", "start"), ("expiry", "end"):
        if name in settings and not content.validity.amends:
            time = getattr(content.validity, fact)
            if time is not None and not _overlaps(settings[name], time, time):
                return name
    band = settings.get("band_ft")
    if band and not _overlaps(band, content.extent.floor_ft, content.extent.ceiling_ft):
        return "band_ft"
    wanted = {}
    if area := settings.get("area"):
        wanted["area"] = _shape(tuple(map(tuple, area)), is_closed=True)
    if corridor := settings.get("corridor"):
        wanted["corridor"] = _shape(tuple(map(tuple, corridor)), settings["corridor_km"])
    shapes = content.extent.shapes if wanted else ()
    if shapes and not any(one.meets(other) for one in wanted.values() for other in shapes):
        return " and ".join(wanted)
    return ""


def projected(content: MessageContent, settings: Rule) -> tuple[Any, list[str]]:
    """The part of the value that the client wants, and a description of each step taken."""
    value = content.value
    if type(value) is dict and "attributes" in settings:
        kept = {name: one for name, one in value.items() if name in settings["attributes"]}
        return kept, [f"kept the attributes {', '.join(kept)}"] * (len(kept) < len(value))
    if not settings.keys() & {"xpath", "mask", "strip"} or content.document is None:
        return value, []
    root, steps = copy.deepcopy(content.document.getroottree()).getroot(), []
    written = documents.write(root, value)

    def note(step: str) -> None:
        nonlocal written
        before, written = written, documents.write(root, value)
        if written != before:
            steps.append(step)

    if "xpath" in settings:
        documents.keep_paths(root, settings["xpath"])
        note(f"kept {' | '.join(settings['xpath'])}")
    if "mask" in settings:
        documents.keep_mask(root, documents.parse(settings["mask"]))
        note("kept what the client's mask has")
    for name, strip in _STRIPPERS.items():
        if name in settings.get("strip", ()):
            strip(root)
            note(f"stripped {name if name == 'comments' else f'{name} elements'}")
    return written if steps else value, steps


def _overlaps(wanted: list[float | None], low: float, high: float) -> bool:
    first, last = wanted
    return (last is None or low <= last) and (first is None or high >= first)


_shape = lru_cache(1000)(Shape.of)
