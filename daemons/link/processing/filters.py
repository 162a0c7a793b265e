"""Whether a client wants a message, and which part of it.

Each test answers True if the message applies, False if it surely does not, and None if the message
does not say or was not fully understood. Only False drops it.
"""

import copy
from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from odsbus.daemons.link.content import documents, kinds
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.content.shapes import Shape, straight_in_degrees
from odsbus.daemons.link.content.validity import MIN_SECONDS
from odsbus.daemons.link.rules import Rule, is_like_flight_levels

_STRIPPERS = {
    "comments": documents.strip_comments,
    "nil": documents.strip_nil,
    "empty": documents.strip_empty,
}


class Verdict(NamedTuple):
    """The setting that drops a message, or ""; and the settings that could not judge it."""

    reason: str = ""
    not_understood: tuple[str, ...] = ()
    status: str = ""  # Its validity, if the rules check that.


def judge(content: MessageContent, settings: Rule) -> Verdict:
    if settings.get("drop"):
        return Verdict("drop")
    undecided = []
    for name, applies in _tests(content, settings):
        if applies is False:
            return Verdict(name)
        if applies is None:
            undecided.append(name)
    return Verdict("", tuple(undecided))


def drop_reason(content: MessageContent, settings: Rule) -> str:
    return judge(content, settings).reason


def _tests(content: MessageContent, settings: Rule) -> Iterator[tuple[str, bool | None]]:
    """A message that amends another passes, because the client may hold that other one."""

    def unless(amends: bool, applies: bool | None) -> bool | None:
        if amends or applies:
            return True
        return applies if content.references.is_understood else None

    if "kinds" in settings:
        yield "kinds", kinds.is_wanted(settings["kinds"], content.fields, content.document_kinds)
    for name in "issued", "effective", "expiry", "during":
        if name in settings:
            yield (
                name,
                unless(content.references.amends, _is_in_time(content, name, settings[name])),
            )
    if band := settings.get("band_ft"):
        applies = None if is_like_flight_levels(band) else _overlaps(band, *content.extent.band)
        yield "band_ft", unless(content.references.amends_elsewhere, applies)
    if places := [name for name in ("area", "corridor") if settings.get(name)]:
        applies = _is_near(content.extent.shapes, settings)
        yield " and ".join(places), unless(content.references.amends_elsewhere, applies)


def _is_in_time(content: MessageContent, name: str, wanted: list[float | None]) -> bool | None:
    read = content.validity
    first, last = wanted
    if last is not None and last < MIN_SECONDS:
        return None  # Only saved rules can have such an end.
    if name == "during":
        is_in_range = any(
            (last is None or start <= last) and (first is None or end > first)
            for start, end in read.periods or ()
        )
        return is_in_range if read.periods and (read.is_exact or not is_in_range) else None
    times = (
        read.issue_times
        if name == "issued"
        else [one[name == "expiry"] for one in read.spans or ()]
    )
    if not times or -inf in times or inf in times:
        return None
    return _overlaps(wanted, min(times), max(times))


def _overlaps(wanted: list[float | None], low: float | None, high: float | None) -> bool | None:
    first, last = -inf if wanted[0] is None else wanted[0], inf if wanted[1] is None else wanted[1]
    if (low is not None and low > last) or (high is not None and high < first):
        return False
    known = [one for one in (low, high) if one is not None]
    return len(known) == 2 or any(first <= one <= last for one in known) or None


def _is_near(shapes: tuple[Shape, ...], settings: Rule) -> bool | None:
    wanted: list[Shape] = []
    if corridor := settings.get("corridor"):
        wanted.append(_corridor(tuple(map(tuple, corridor)), settings["corridor_km"]))
    if area := settings.get("area"):
        try:
            wanted += _area(tuple(map(tuple, area)))
        except ValueError:
            return None
    answer: bool | None = False if shapes else None
    for meets in (one.meets(other) for one in wanted for other in shapes):
        if meets:
            return True
        if meets is None:
            answer = None
    return answer


@lru_cache(1000)
def _area(places: tuple[tuple[float, ...], ...]) -> tuple[Shape, Shape]:
    """A client may mean its edges as great circles or as parallels, so both count."""
    straight, margin_km = straight_in_degrees([*places, places[0]])
    return Shape.of(places, is_closed=True), Shape.of(straight, margin_km, is_closed=True)


_corridor = lru_cache(1000)(Shape.of)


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
    if steps and next(root.iterchildren("*"), None) is None:
        # Nothing matched, so the paths or the mask were not written for this kind of document.
        return value, []
    for name, strip in _STRIPPERS.items():
        if name in settings.get("strip", ()):
            strip(root)
            note(f"stripped {name if name == 'comments' else f'{name} elements'}")
    return written if steps else value, steps
