"""The JSON of readsb and dump1090, and of OpenSky's REST API, as rows of a table.

A document is a snapshot of all aircraft, or from readsb's JSON port, one aircraft.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from odsbus.daemons._tracks.cells import read_number
from odsbus.daemons._tracks.column_layouts import OPENSKY, TRAFFIC
from odsbus.daemons._tracks.findings import BadRow, Findings, quoted
from odsbus.daemons._tracks.table import TrackTable

_LISTS = ("aircraft", "ac", "states")
_STATE_FIELDS = 15  # Later fields are not used.
_FIRST_MILLISECONDS = 10**11

_Documents = Iterable[tuple[str, object]]


def is_receiver_document(document: object) -> bool:
    if not isinstance(document, dict):
        return False
    if "states" in document:
        return "time" in document
    return "now" in document and not document.keys().isdisjoint(("hex", *_LISTS))


def receiver_table(first: Any, documents: _Documents, findings: Findings) -> TrackTable:
    is_opensky = "states" in first
    layout = OPENSKY if is_opensky else replace(TRAFFIC, name="readsb", columns=(None,) * 12)
    return TrackTable("JSON", layout, _rows(documents, is_opensky, findings))


def _rows(
    documents: _Documents, is_opensky: bool, findings: Findings
) -> Iterator[tuple[str, Sequence[object]]]:
    for place, document in documents:
        if not (isinstance(document, dict) and is_receiver_document(document)):
            findings.reject(place, f"{quoted(document)} is not of the same kind as the first")
            continue
        entries = next((document[key] or [] for key in _LISTS if key in document), [document])
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
            own_place = place if entry is document else f"{place}, aircraft {number}"
            with findings.reading(own_place):
                yield own_place, _state(entry) if is_opensky else _aircraft(entry, document)


def _state(state: object) -> Sequence[object]:
    if not isinstance(state, list) or len(state) < _STATE_FIELDS:
        raise BadRow(f"{quoted(state)} is not a state vector")
    address, callsign, _, located_at, heard_at, east, north, altitude, on_ground = state[:9]
    speed, track, rate, _, gnss_altitude, squawk = state[9:_STATE_FIELDS]
    motion = altitude, speed, track, rate, on_ground
    return address, located_at or heard_at, callsign, north, east, *motion, squawk, gnss_altitude


def _aircraft(entry: object, document: dict[str, Any]) -> Sequence[object]:
    if not isinstance(entry, dict):
        raise BadRow(f"{quoted(entry)} is not a JSON object")

    def first(*keys: str) -> Any:
        """The later keys are fallbacks, or those of dump1090 before version 3."""
        return next((entry[key] for key in keys if entry.get(key) is not None), None)

    # A snapshot repeats a position for up to a minute, and says how old it is.
    now = read_number(document["now"], "time", ".")
    age_s = read_number(first("seen_pos" if "lat" in entry else "seen", "seen"), "age", ".") or 0
    if now is None:
        raise BadRow("the time is missing")
    altitude = first("alt_baro", "altitude")
    return (
        entry.get("hex"),
        round((now / 1000 if now >= _FIRST_MILLISECONDS else now) - age_s, 3),
        entry.get("flight"),
        entry.get("lat"),
        entry.get("lon"),
        None if altitude == "ground" else altitude,
        first("gs", "speed"),
        entry.get("track"),
        first("baro_rate", "geom_rate", "vert_rate"),
        None if altitude is None else altitude == "ground",
        entry.get("squawk"),
        entry.get("alt_geom"),
    )
