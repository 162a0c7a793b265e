"""The measuring end: round trips to each responder in turn, then one stream to all of them."""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic, sleep
from typing import Any

import odsbus
from odsbus.daemons.tools.bench import protocol
from odsbus.daemons.tools.bench.counters import CounterBaseline

_MAX_CALLS_PER_S = 1000  # With the longest run, this bounds the round trips that are kept.
_MAX_CATCH_UP_S = 0.02  # After a stall there is no burst to make up for it.
_DRAIN_S = 10.0
_POLL_S = 0.05


@dataclass(slots=True)
class _Target:
    """One responder, and its results so far."""

    name: str
    host: str | None = None
    subject: str = ""
    trips_s: list[float] = field(default_factory=list)
    report: protocol.StreamReport | None = None
    error: str | None = None

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """One responder's failure must not end the run for the others."""
        try:
            yield
        except (odsbus.Timeout, odsbus.NoServant):
            self.error = "it stopped answering"
        except odsbus.RemoteError as error:
            self.error = f"it failed: {error.message}"


def measure(bus: odsbus.Bus, seconds: float, rate: float, size: int) -> dict[str, Any]:
    """Raises NoServant if there is no responder."""
    run, counters = secrets.token_hex(8), CounterBaseline(bus)
    payload = secrets.token_bytes(size)  # Random, so that no link can compress it.
    targets = _begin(bus, run)
    _time_round_trips(bus, targets, payload, seconds / 2, min(rate, _MAX_CALLS_PER_S))
    sent = 0
    if _answering(targets):
        publish, subject = bus.publish, protocol.stream_subject(run)
        for _ in at_rate(seconds / 2, rate):
            publish(subject, payload)
            sent += 1
        _collect_reports(bus, targets, run)
    naks, repairs = counters.increase("naks_received", "repairs_sent")
    return {
        "host": counters.host,
        "size": size,
        "sent": sent,
        "naks_received": naks,
        "repairs_sent": repairs,
        "responders": [_figures(target, sent, size) for target in targets],
    }


def at_rate(seconds: float, rate: float) -> Iterator[None]:
    """Yields at once, and then at that rate until the time is up."""
    due = monotonic()
    end, interval_s = due + seconds, 1 / rate
    while True:
        yield
        due += interval_s
        now = monotonic()
        if due >= end or now >= end:
            return
        if due > now:
            sleep(due - now)
        elif due < now - _MAX_CATCH_UP_S:
            due = now


def _answering(targets: list[_Target]) -> list[_Target]:
    return [target for target in targets if target.error is None]


def _begin(bus: odsbus.Bus, run: str) -> list[_Target]:
    replies = bus.invoke_all(protocol.EVERYONE, "begin", run)
    targets = [_Target(name, error="it did not answer") for name in replies.missing]
    for name, error in replies.errors.items():
        targets.append(_Target(name, error=f"it failed: {error.message}"))
    for name, value in replies.values.items():
        match value:
            case [str(responder), str(host)] if responder.isalnum():
                targets.append(_Target(name, host, protocol.responder_subject(responder)))
            case _:
                targets.append(_Target(name, error="it is not a responder of this release"))
    if not targets:
        raise odsbus.NoServant(f"nobody answers on {protocol.EVERYONE}")
    return sorted(targets, key=lambda target: (target.host or "", target.name))


def _time_round_trips(
    bus: odsbus.Bus, targets: list[_Target], payload: bytes, seconds: float, rate: float
) -> None:
    """One call at a time, so that no reply waits behind another."""
    for target in _answering(targets):
        for _ in at_rate(seconds / len(targets), rate):
            with target.recording_failure():
                start = monotonic()
                bus.invoke(target.subject, "echo", payload)
                target.trips_s.append(monotonic() - start)
            if target.error:
                break


def _collect_reports(bus: odsbus.Bus, targets: list[_Target], run: str) -> None:
    deadline, waiting = monotonic() + _DRAIN_S, _answering(targets)
    while waiting and monotonic() < deadline:
        bus.publish(protocol.stream_subject(run), None)  # Each time, since a gap may take it.
        sleep(_POLL_S)
        for target in waiting:
            with target.recording_failure():
                report = protocol.StreamReport(*bus.invoke(target.subject, "report", run))
                target.report = report if report.ended else None
        waiting = [target for target in _answering(waiting) if target.report is None]
    for target in waiting:
        target.error = f"it had not read the stream {_DRAIN_S:g} s after its end"


def _figures(target: _Target, sent: int, size: int) -> dict[str, Any]:
    """None stands for what is not known."""
    trips_s, report = sorted(target.trips_s), target.report
    per_s = (report.received - 1) / report.span_s if report and report.span_s else None

    def percentile_ms(share: float) -> float | None:
        return round(1000 * trips_s[math.ceil(share * len(trips_s)) - 1], 3) if trips_s else None

    return {
        "name": target.name,
        "host": target.host,
        "round_trips": len(trips_s),
        "p50_ms": percentile_ms(0.5),
        "p99_ms": percentile_ms(0.99),
        "max_ms": percentile_ms(1),
        "messages_per_s": per_s and round(per_s, 1),
        "bytes_per_s": per_s and round(per_s * size),
        "lost": report and sent - report.received,
        "gaps": report and report.gaps,
        "naks_sent": report and report.naks_sent,
        "repairs_received": report and report.repairs_received,
        "error": target.error,
    }
