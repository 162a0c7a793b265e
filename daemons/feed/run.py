"""One run of the command: joins a source to the bus, and tells the user how it went."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import click

import odsbus
from odsbus.daemons._tracks.files import read_track_file
from odsbus.daemons._tracks.findings import Findings, counted
from odsbus.daemons.feed.dry_run import PrintedDomain
from odsbus.daemons.feed.player import follow, play
from odsbus.daemons.feed.progress import progress_bar
from odsbus.daemons.feed.publisher import TrackDomain, TrackPublisher
from odsbus.daemons.feed.sbs_receiver import SbsReceiver

FLUSH_TIMEOUT_S = 30
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Target:
    """Where the tracks go: a domain on the bus, or standard output if there is none."""

    domain: str | None
    socket: str | None


def feed_file(path: Path, flights: Path | None, speed: float, target: Target) -> None:
    track_file = read_track_file(path, flights)
    reports, findings = track_file.reports, track_file.findings
    span = timedelta(seconds=round(reports[-1].time - reports[0].time))
    _notify(f"read {counted(len(reports), 'report')} of {track_file.format}, over {span}")
    for note in findings.notes:
        _notify(f"note: {note}")
    with _publishing(target, findings, len(reports), track_file.has_times) as (publisher, stopping):
        if findings.unusable:
            _notify(findings.describe_unusable())
        play(reports, publisher, speed, stopping=stopping)


def feed_live(address: tuple[str, int], target: Target) -> None:
    with closing(SbsReceiver(address, _notify)) as receiver:
        findings = receiver.findings
        with _publishing(target, findings, None, has_times=True) as (publisher, stopping):
            follow(receiver, publisher, stopping)
            if findings.unusable:
                _notify(findings.describe_unusable())


@contextmanager
def _publishing(
    target: Target, findings: Findings, total: int | None, has_times: bool
) -> Iterator[tuple[TrackPublisher, Callable[[], bool]]]:
    with ExitStack() as stack:
        signals = stack.enter_context(_caught_signals())
        domain = stack.enter_context(_open_domain(target))
        publisher = stack.enter_context(TrackPublisher(domain, has_times))
        prints_to_terminal = target.domain is None and sys.stdout.isatty()
        if sys.stderr.isatty() and not prints_to_terminal:
            stack.enter_context(
                progress_bar(lambda: publisher.published + publisher.left_to_others, total)
            )
        yield publisher, lambda: bool(signals)
    summary = [
        f"{'printed' if target.domain is None else 'published'} "
        f"{counted(publisher.published, 'report')} in {counted(publisher.created, 'track')}",
        counted(findings.unusable, "unusable row"),
    ]
    if publisher.left_to_others:
        left_out = counted(publisher.left_to_others, "report")
        summary.append(f"{left_out} left out, as another publisher took over the track")
    _notify(("stopped: " if signals else "") + "; ".join(summary))
    if signal.SIGINT in signals:
        raise click.exceptions.Exit(128 + signal.SIGINT)


@contextmanager
def _open_domain(target: Target) -> Iterator[TrackDomain]:
    if target.domain is None:
        yield PrintedDomain()
        return
    with odsbus.connect(socket=target.socket) as bus:
        try:
            domain = bus.domain(target.domain)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--domain") from error
        yield domain
        bus.flush(timeout=FLUSH_TIMEOUT_S)


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Records the first stop signal, so that no write is interrupted. A second acts as usual."""
    caught: list[int] = []
    # A signal that is ignored, as under nohup, stays so.
    handlers = {
        n: signal.getsignal(n) for n in _STOP_SIGNALS if signal.getsignal(n) != signal.SIG_IGN
    }

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        caught.append(number)
        restore()

    for number in handlers:
        signal.signal(number, note)
    try:
        yield caught
    finally:
        restore()


def _notify(text: str) -> None:
    # Not click.echo: the progress bar replaces sys.stderr to keep such lines above itself.
    print(text, file=sys.stderr, flush=True)
