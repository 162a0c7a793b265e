"""Counts the aircraft that rules cannot judge, so that silence is not taken for an all-clear."""

from collections import Counter

import numpy as np

from odsbus._cli.text import listed
from odsbus.daemons.monitor.sphere import Array
from odsbus.daemons.monitor.tracking.batch import CycleBatch
from odsbus.daemons.monitor.tracking.tracker import MAX_AIRCRAFT

NO_ALTITUDE = "in flight without an altitude"
MAY_FLY = "slow, without an on-ground flag, and at no airport of --airports"
_MIN_CYCLES = 2  # An aircraft's first report often lacks something.


class UnjudgedAircraft:
    """Keeps, for each reason, the number in the last cycle and the aircraft of all cycles."""

    def __init__(self) -> None:
        self.now = dict.fromkeys((NO_ALTITUDE, MAY_FLY), 0)
        self._cycles = {reason: Counter[str]() for reason in self.now}

    def note(self, batch: CycleBatch, may_fly: Array) -> None:
        lacks = (batch.fields["airborne"] != 0) & np.isnan(batch.fields["altitude_ft"])
        for reason, tracks in (NO_ALTITUDE, np.flatnonzero(lacks)), (MAY_FLY, may_fly):
            self.now[reason] = int((batch.cycle_of[tracks] == len(batch.cycles) - 1).sum())
            if len(tracks) and len(self._cycles[reason]) < MAX_AIRCRAFT:
                self._cycles[reason].update(batch.aircraft.take(tracks).to_pylist())

    def notes(self) -> list[str]:
        """One line for each reason, about all cycles so far."""
        notes = []
        for reason, cycles in self._cycles.items():
            if names := sorted(name for name, count in cycles.items() if count >= _MIN_CYCLES):
                count = f"{'at least ' * (len(cycles) >= MAX_AIRCRAFT)}{len(names):,}"
                named = listed(names)
                notes.append(f"{count} aircraft could not be fully judged while {reason}: {named}")
        return notes
