"""EUROCONTROL positions carry only a flight id. The flights file says which aircraft flew it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from pathlib import Path

from odsbus.daemons._tracks.addresses import StandInAddresses, read_address
from odsbus.daemons._tracks.cells import is_unknown, read_callsign
from odsbus.daemons._tracks.delimited_text import open_sheet
from odsbus.daemons._tracks.findings import (
    BadRow,
    Findings,
    SourceError,
    counted,
    errors_about,
    quoted,
)

MAX_FLIGHTS = 500_000
_MAX_ID_CHARS = 64
_REQUIRED = ("flight_id", "aircraft_address")


@dataclass(slots=True)
class _IdentifiedFlight:
    """One flight's aircraft, and the period in which the flight has positions."""

    address: str | None
    callsign: str | None
    first_s: float = inf
    last_s: float = -inf


class Flights:
    """Maps flight ids to addresses and callsigns. An unknown address gets a stand-in."""

    def __init__(self, path: Path | None, findings: Findings) -> None:
        self._path = path
        self._flights: dict[str, _IdentifiedFlight] = {}
        self._stand_ins = StandInAddresses()
        if path is not None:
            with errors_about(f"its flights file {path}"):
                self._load(path, findings)

    def identify(self, cell: object, time: float) -> tuple[str, str | None]:
        flight_id = _read_flight_id(cell)
        flight = self._flights.get(flight_id) or self._add(flight_id, None)
        if flight.address is None:
            flight.address = self._stand_ins.of(flight_id)
        flight.first_s, flight.last_s = min(flight.first_s, time), max(flight.last_s, time)
        return flight.address, flight.callsign

    def notes(self) -> list[str]:
        notes = []
        if self._stand_ins:
            remedy = f"{self._path} lacks them" if self._path else "--flights FILE gives real ones"
            flights = counted(len(self._stand_ins), "flight")
            notes.append(f"stand-in addresses (f10000 and up) for {flights}: {remedy}")
        if shared := self._overlapping_addresses():
            notes.append(
                f"flight ids overlap in time for {len(shared):,} aircraft, such as {shared[0]}: "
                "each is one track, which may jump between them"
            )
        return notes

    def _load(self, path: Path, findings: Findings) -> None:
        own = Findings()
        remedy = "Give EUROCONTROL's CSV file of flights with --flights."
        with open_sheet(path, _REQUIRED, remedy) as sheet:
            for place, cells in sheet.select((*_REQUIRED, "callsign"), own):
                with own.reading(place):
                    self._load_row(*cells)
        findings.notes.append(f"addresses and callsigns come from {path}")
        if own.unusable:
            findings.notes.append(f"{path} has {own.describe_unusable()}")

    def _load_row(self, id_cell: object, address_cell: object, callsign_cell: object) -> None:
        flight_id = _read_flight_id(id_cell)
        flight = self._flights.get(flight_id) or self._add(flight_id, read_callsign(callsign_cell))
        address = read_address(address_cell)
        if flight.address not in (None, address):
            raise BadRow(f"flight {quoted(flight_id)} already has the address {flight.address}")
        flight.address = address

    def _add(self, flight_id: str, callsign: str | None) -> _IdentifiedFlight:
        if len(self._flights) >= MAX_FLIGHTS:
            raise SourceError(f"it has over {MAX_FLIGHTS:,} flights. Split it by day.")
        flight = self._flights[flight_id] = _IdentifiedFlight(None, callsign)
        return flight

    def _overlapping_addresses(self) -> list[str]:
        periods = defaultdict(list)
        for flight in self._flights.values():
            if flight.address and flight.first_s <= flight.last_s:
                periods[flight.address].append((flight.first_s, flight.last_s))
        return sorted(
            address
            for address, own in periods.items()
            if any(later[0] <= earlier[1] for earlier, later in pairwise(sorted(own)))
        )


def flights_file_beside(positions: Path) -> Path | None:
    """EUROCONTROL names the pair alike: `egll-positions-rt.csv` and `egll-flights-rt.csv`."""
    if "positions" not in positions.name:
        return None
    name = positions.name.replace("positions", "flights").removesuffix(".gz")
    candidates = positions.with_name(name), positions.with_name(name + ".gz")
    return next((path for path in candidates if path.is_file()), None)


def _read_flight_id(cell: object) -> str:
    if is_unknown(cell):
        raise BadRow("the flight id is missing")
    flight_id = str(cell).strip().lower()
    if len(flight_id) > _MAX_ID_CHARS or not flight_id.replace("-", "").replace("_", "").isalnum():
        raise BadRow(
            f"flight id {quoted(cell)} is not up to {_MAX_ID_CHARS} letters, digits and dashes"
        )
    return flight_id
