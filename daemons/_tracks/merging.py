"""Completes messages that tell only part of an aircraft's state from its earlier ones."""

from collections import OrderedDict
from typing import Any

from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons._tracks.report import SILENCE_S, TrackReport

MAX_AIRCRAFT = 100_000

_FIELDS = TrackReport._fields
_TIME = _FIELDS.index("time")
# These are sent seldom, or only when they change, so they last as long as the track.
_LASTING = {_FIELDS.index(name) for name in ("callsign", "squawk", "on_ground")}
# An aircraft stops sending these when it lands.
_AIRBORNE = [_FIELDS.index(one) for one in ("altitude_ft", "gnss_altitude_ft", "vertical_rate_fpm")]


class MessageMerger:
    """Fills the gaps in each message from its aircraft's earlier ones. `now` never goes back.

    A measurement is used for SILENCE_S, since other messages can go on for minutes after it.
    """

    def __init__(self) -> None:
        # By address, least recently heard first: the state, and when each of its fields came.
        self._aircraft: OrderedDict[str, tuple[TrackReport, list[float]]] = OrderedDict()

    def merge(self, message: TrackReport, now: float) -> TrackReport:
        aircraft, oldest = self._aircraft, now - SILENCE_S
        while aircraft and next(iter(aircraft.values()))[1][_TIME] < oldest:
            aircraft.popitem(last=False)
        if message.icao24 not in aircraft and len(aircraft) >= MAX_AIRCRAFT:
            raise SourceError(
                f"it reports over {MAX_AIRCRAFT:,} aircraft at once. Check the decoder."
            )
        if (message.latitude is None) != (message.longitude is None):
            # With the other half of an earlier position, it is a place the aircraft never was.
            message = message._replace(latitude=None, longitude=None)
        known = aircraft.pop(message.icao24, None)
        state, came_at = known or (message, [now] * len(message))
        values: list[Any] = list(state)
        if message.on_ground and not state.on_ground:
            for index in _AIRBORNE:
                values[index] = None
        for index, value in enumerate(message):
            if value is not None:
                values[index], came_at[index] = value, now
            elif came_at[index] < oldest and index not in _LASTING:
                values[index] = None
        report = TrackReport._make(values)
        aircraft[message.icao24] = report, came_at
        return report


def merge_all(messages: list[TrackReport]) -> list[TrackReport]:
    """Completes, in place, messages that are in time order."""
    merger = MessageMerger()
    for index, message in enumerate(messages):
        messages[index] = merger.merge(message, message.time)
    return messages
