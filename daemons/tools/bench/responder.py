"""The far end: it echoes calls, and counts the stream of each run."""

import secrets
import threading
from dataclasses import dataclass
from time import monotonic
from typing import Any

import odsbus
from odsbus.daemons.tools.bench.counters import Counters
from odsbus.daemons.tools.bench.protocol import EVERYONE, Report, responder_subject, stream_subject

MAX_RUNS = 64  # Past it the oldest is forgotten, which has most likely ended.


@dataclass(slots=True)
class _Tally:
    counters: Counters
    ended: bool = False
    received: int = 0
    first_at: float = 0.0
    last_at: float = 0.0
    gaps: int = 0


class _Servant:
    def __init__(self, bus: odsbus.Bus) -> None:
        self._bus = bus
        self.id = secrets.token_hex(8)
        self.tallies: dict[str, _Tally] = {}  # By the subject of the run's stream.
        self.resizing = threading.Lock()

    def begin(self, run: str) -> list[str]:
        tally = _Tally(Counters(self._bus))
        with self.resizing:
            self.tallies[stream_subject(run)] = tally
            if len(self.tallies) > MAX_RUNS:
                del self.tallies[next(iter(self.tallies))]
        return [self.id, tally.counters.host]

    def echo(self, payload: bytes) -> bytes:
        return payload

    def report(self, run: str) -> list[Any]:
        tally = self.tallies.get(stream_subject(run))
        if tally is None:
            raise LookupError(f"{MAX_RUNS} later runs have made it forget this one")
        naks, repairs = tally.counters.rise("naks_sent", "repairs_received")
        ended = tally.ended  # Read first: once it is set, the rest is final.
        span_s = tally.last_at - tally.first_at
        return list(Report(ended, tally.received, span_s, tally.gaps, naks, repairs))


class Responder:
    """Runs find it once it is made."""

    def __init__(self, bus: odsbus.Bus) -> None:
        self._servant = _Servant(bus)
        self._streams = bus.subscribe(stream_subject("*"))
        bus.serve([EVERYONE, responder_subject(self._servant.id)], self._servant)

    def count(self) -> None:
        """Until the bus is closed."""
        tallies = self._servant.tallies
        for event in self._streams:
            if isinstance(event, odsbus.Gap):
                with self._servant.resizing:
                    for each in tallies.values():
                        each.gaps += not each.ended
            elif (tally := tallies.get(event.subject)) is None:
                continue
            elif event.value is None:
                tally.ended = True
            else:
                tally.last_at = monotonic()
                if not tally.received:
                    tally.first_at = tally.last_at
                tally.received += 1
