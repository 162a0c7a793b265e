"""Reads zones from the airspaces of AIXM 5.1 messages."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import shapely

from odsbus._times import parse_iso
from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, quoted
from odsbus.daemons.monitor.airspace.gml_shapes import ShapeReader, metres_in, name_of, number_in
from odsbus.daemons.monitor.airspace.json_files import MAX_FILE_BYTES
from odsbus.daemons.monitor.airspace.volumes import (
    FEET_PER_UNIT,
    NAMED_LEVELS,
    GroundLevel,
    Volume,
    Zone,
)

MAX_VOLUMES = 1000
_HREF = "{http://www.w3.org/1999/xlink}href"
_GML_ID = "{http://www.opengis.net/gml/3.2}id"
# Aircraft are meant to fly in these types, and in their parts, such as TMA_P. They are counted.
_ORDINARY = {
    *("ADIZ", "ADV", "AMA", "ASR", "ATZ", "AWY", "CLASS", "CTA", "CTR", "FIR", "HTZ", "NAS"),
    *("NO_FIR", "OCA", "OTA", "PART", "POLITICAL", "RAS", "SECTOR", "SECTOR_C", "TMA", "UADV"),
    *("UIR", "UTA"),
}


def is_xml(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(1000).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<")
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from None


class _WithoutDoctype(ElementTree.TreeBuilder):
    """A DOCTYPE could define entities that fill the memory."""

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, which AIXM does not use")


class AixmFiles:
    """Parses all the files at once, since an airspace can refer to a feature in another file."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = {path: _parse(path) for path in paths}
        self._by_id: dict[tuple[Element | None, str], Element] = {}  # A gml:id is of one file.
        self._context: dict[Element, tuple[Element, str]] = {}  # Its root, and its srsName.
        self._features: dict[str, list[Element]] = {}  # By identifier. Files may repeat one.
        for root in self.paths.values():
            self._index(root)
        self._shapes = ShapeReader(self._target, lambda element: self._context[element][1])
        self._volumes: dict[Element, list[Volume]] = {}

    def read(self, path: Path, ground: GroundLevel, notes: list[str]) -> list[Zone]:
        self._ground, zones, findings = ground, list[Zone](), Findings()
        airspaces = self.paths[path].findall(".//{*}Airspace[{*}timeSlice]")
        if not airspaces and len(self.paths) == 1:
            raise SourceError(f"{path}: it has no AIXM 5 Airspace")
        for number, airspace in enumerate(airspaces, 1):
            if self._copies(airspace)[0] is not airspace:
                continue
            names = (_text(airspace, f"timeSlice/*/{{*}}{one}") for one in ("designator", "name"))
            name = next(filter(None, names), "")[:200]
            with findings.reading(f"airspace {quoted(name) if name else number}"):
                try:
                    zones += self._zones(airspace, name)
                except RecursionError:
                    raise BadRow("its references go round in a circle") from None
                except shapely.errors.ShapelyError as error:
                    raise BadRow(f"its shape cannot be used: {error}") from None
        if findings.unusable:
            note = f"{path}: {findings.describe_unusable('airspace')}"
            if not zones and len(self.paths) == 1:
                raise SourceError(note)
            notes.append(note)
        return zones

    def _index(self, root: Element) -> None:
        waiting = [(root, "")]
        while waiting:
            element, system = waiting.pop()
            system = element.get("srsName", system)
            self._context[element] = root, system
            if name := element.get(_GML_ID):
                self._by_id[root, name] = self._by_id[None, name] = element
            waiting += [(child, system) for child in reversed(element)]
            if element.find("{*}timeSlice") is not None and (uuid := _text(element, "identifier")):
                self._features.setdefault(uuid.lower(), []).append(element)

    def _copies(self, feature: Element) -> list[Element]:
        return self._features.get(_text(feature, "identifier").lower(), [feature])

    def _target(self, holder: Element) -> Element:
        if len(holder):
            return holder[0]
        link = holder.get(_HREF, "")
        if features := self._features.get(link.lower().removeprefix("urn:uuid:")):
            return features[0]
        for root in self._context[holder][0], None:
            if (found := self._by_id.get((root, link.rpartition("#")[2]))) is not None:
                return found
        raise BadRow(f"its {name_of(holder)} {quoted(link)} is in none of the files of --zones")

    def _zones(self, airspace: Element, name: str) -> list[Zone]:
        if not (slices := self._time_slices(airspace)):
            return []  # It has been withdrawn.
        volumes = self._volumes_of(airspace)
        if not volumes:
            raise BadRow("it has no area")
        properties = {
            key: text
            for key in ("type", "localType", "designator", "name")
            for one in reversed(slices)
            if (text := _text(one, key))
        }
        alert = properties.get("type", "").removesuffix("_P") not in _ORDINARY
        return [Zone(name or None, volumes, alert, properties)]

    def _time_slices(self, airspace: Element) -> list[Element]:
        """The last correction of each time slice that has a geometry and has not been withdrawn."""
        latest: dict[object, Element] = {}
        found = [one for copy in self._copies(airspace) for one in copy.findall("{*}timeSlice/*")]
        for one in sorted(found, key=lambda one: _text(one, "correctionNumber").zfill(9)):
            latest[_text(one, "interpretation"), _text(one, "sequenceNumber") or one] = one
        valid = [one for one in latest.values() if one.find("{*}validTime/*") is not None]
        shaped = [one for one in valid if one.find("{*}geometryComponent/*") is not None]
        if not shaped and (valid or all(one.find("{*}validTime") is None for one in found)):
            raise BadRow("it has no time slice with a validTime and a geometry")
        return sorted(shaped, key=_period)

    def _volumes_of(self, airspace: Element) -> list[Volume]:
        if airspace not in self._volumes:
            volumes: list[Volume] = []
            for time_slice in self._time_slices(airspace):
                since, until = _period(time_slice)
                if _text(time_slice, "interpretation") != "TEMPDELTA":  # It ends the earlier ones.
                    volumes = [replace(one, until=min(one.until, since)) for one in volumes]
                for one in self._combined(time_slice):
                    volumes.append(
                        replace(one, since=max(one.since, since), until=min(one.until, until))
                    )
            self._volumes[airspace] = [one for one in volumes if one.since < one.until]
        return self._volumes[airspace]

    def _combined(self, time_slice: Element) -> list[Volume]:
        volumes: list[Volume] = []
        components = time_slice.findall("{*}geometryComponent/*")
        for component in sorted(components, key=lambda c: _text(c, "operationSequence").zfill(9)):
            operation = _text(component, "operation") or "BASE"
            if (volume := component.find("{*}theAirspaceVolume/*")) is None:
                raise BadRow("a part of it has no volume")
            others = self._parts(volume)
            if operation in ("BASE", "UNION"):
                volumes += others
            elif operation == "INTERS":
                volumes = _solid([_common(one, other) for one in volumes for other in others])
            elif operation == "SUBTR":
                for other in others:
                    volumes = _solid([part for one in volumes for part in _without(one, other)])
            else:
                raise BadRow(f"its operation {quoted(operation)} is not known")
        return _solid(volumes)

    def _parts(self, volume: Element) -> list[Volume]:
        if (surface := volume.find("{*}horizontalProjection/*")) is not None:
            parts = [Volume(self._shapes.surface(surface), -inf, inf)]
        elif (line := volume.find("{*}centreline/*")) is not None:
            width_m = metres_in(volume.find("{*}width"), "width")
            parts = [Volume(self._shapes.corridor(line, width_m), -inf, inf)]
        elif (link := volume.find("{*}contributorAirspace/*/{*}theAirspace")) is not None:
            parts = self._volumes_of(self._target(link))
            if _text(volume, "contributorAirspace/*/{*}dependency") == "FULL_GEOMETRY":
                return parts
        else:
            raise BadRow("a part of it has no border")
        return [self._with_levels(one, volume) for one in parts if one.shape.area]

    def _with_levels(self, part: Volume, volume: Element) -> Volume:
        """The minimum and the maximum override the limits: "whichever is higher", or lower."""
        floor, minimum, ceiling, maximum = (
            self._level(volume, f"{name}Limit", part.shape, default)
            for name, default in (
                ("lower", -inf),
                ("minimum", -inf),
                ("upper", inf),
                ("maximum", inf),
            )
        )
        if floor > ceiling:
            raise BadRow("its floor is above its ceiling")
        return replace(part, floor_ft=max(floor, minimum), ceiling_ft=min(ceiling, maximum))

    def _level(self, volume: Element, name: str, shape: Any, default: float) -> float:
        element, word = volume.find(f"{{*}}{name}"), _text(volume, name).lower()
        if element is None or word in ("", "floor", "ceiling"):
            return default
        if word in NAMED_LEVELS:
            return NAMED_LEVELS[word]
        if (unit := element.get("uom", "").lower()) not in FEET_PER_UNIT:
            raise BadRow(f"its {name} has no unit FT, M, FL or SM")
        feet = number_in(element, name) * FEET_PER_UNIT[unit]
        if _text(volume, f"{name}Reference") != "SFC":
            return feet
        return feet + self._ground(shape) if feet else -inf


def _parse(path: Path) -> Element:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it has over {MAX_FILE_BYTES >> 20} MB")
        return ElementTree.parse(path, ElementTree.XMLParser(target=_WithoutDoctype())).getroot()
    except ElementTree.ParseError as error:
        raise SourceError(f"{path}: it is not XML: {error}") from None
    except (OSError, ValueError, LookupError) as error:
        raise SourceError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _text(element: Element, path: str) -> str:
    return element.findtext(f"{{*}}{path}", "").strip()


def _period(time_slice: Element) -> tuple[float, float]:
    """An end that is only an estimate is no end."""
    begin = _text(time_slice, "validTime/*/{*}beginPosition")
    begin = begin or _text(time_slice, "validTime/*/{*}timePosition")
    end = _text(time_slice, "validTime/*/{*}endPosition")
    is_estimate = (
        time_slice.find("{*}validTime/*/{*}endPosition[@indeterminatePosition]") is not None
    )
    try:
        return parse_iso(begin) if begin else -inf, parse_iso(
            end
        ) if end and not is_estimate else inf
    except ValueError:
        raise BadRow("its validTime is not in ISO 8601") from None


def _solid(volumes: list[Volume]) -> list[Volume]:
    solid = [one for one in volumes if one.shape.area and one.floor_ft < one.ceiling_ft]
    if len(solid) > MAX_VOLUMES:
        raise BadRow(f"it has over {MAX_VOLUMES:,} parts")
    return solid


def _common(one: Volume, other: Volume) -> Volume:
    floor, ceiling = max(one.floor_ft, other.floor_ft), min(one.ceiling_ft, other.ceiling_ft)
    return Volume(one.shape & other.shape, floor, ceiling, one.since, one.until)


def _without(one: Volume, other: Volume) -> list[Volume]:
    """What lies beside `other`, below it and above it."""
    over = replace(one, shape=one.shape & other.shape)
    return [
        replace(one, shape=one.shape - other.shape),
        replace(over, ceiling_ft=min(one.ceiling_ft, other.floor_ft)),
        replace(over, floor_ft=max(one.floor_ft, other.ceiling_ft)),
    ]
