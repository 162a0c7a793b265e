"""The far end: it echoes calls, and counts the stream of each run."""

import secrets
import threading
from dataclasses import dataclass
from time import monotonic
from typing import Any

import odsbus
from odsbus._bounded import BoundedDict
from odsbus._cli.text import print_line
from odsbus._protocol.values.json_form import plain
from odsbus.daemons.tools.bench import protocol
from odsbus.daemons.tools.bench.counters import CounterBaseline

MAX_RUNS = 64  # Past it the oldest is forgotten, which has most likely ended.


@dataclass(slots=True)
class _StreamCount:
    """The messages and gaps received so far in one run's stream."""

    counters: CounterBaseline
    ended: bool = False
    received: int = 0
    first_at: float = 0.0
    last_at: float = 0.0
    gaps: int = 0


class _BenchServant:
    """The methods that the measuring end calls."""

    def __init__(self, bus: odsbus.Bus) -> None:
        self._bus = bus
        self.id = secrets.token_hex(8)
        self.streams = BoundedDict[str, _StreamCount](MAX_RUNS)  # By the stream's subject.
        self.resizing = threading.Lock()

    def begin(self, run: str) -> list[str]:
        stream = _StreamCount(CounterBaseline(self._bus))
        with self.resizing:
            self.streams[protocol.stream_subject(run)] = stream
        return [self.id, stream.counters.host]

    def echo(self, payload: bytes) -> bytes:
        return payload

    def report(self, run: str) -> list[Any]:
        stream = self.streams.get(protocol.stream_subject(run))
        if stream is None:
            raise LookupError(f"{MAX_RUNS} later runs have made it forget this one")
        naks, repairs = stream.counters.increase("naks_sent", "repairs_received")
        ended = stream.ended  # Read first: once it is set, the rest is final.
        span_s = stream.last_at - stream.first_at
        report = protocol.StreamReport(ended, stream.received, span_s, stream.gaps, naks, repairs)
        return list(report)


def respond(bus: odsbus.Bus) -> None:
    """Serves the benchmark's calls, and counts the streams' messages until the bus is closed."""
    servant, subscription = _BenchServant(bus), bus.subscribe(protocol.stream_subject("*"))
    bus.serve([protocol.EVERYONE, protocol.responder_subject(servant.id)], servant)
    print_line(f"ready on {plain(bus.status()['host'])}, for {protocol.SUBJECTS}")
    for event in subscription:
        if isinstance(event, odsbus.Gap):
            with servant.resizing:
                for each in servant.streams.values():
                    each.gaps += not each.ended
        elif (stream := servant.streams.get(event.subject)) is None:
            continue
        elif event.value is None:
            stream.ended = True
        else:
            stream.last_at = monotonic()
            if not stream.received:
                stream.first_at = stream.last_at
            stream.received += 1
