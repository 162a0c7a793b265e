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
from odsbus.daemons._tracks.files import read_recording
from odsbus.daemons._tracks.report import Findings, counted
from odsbus.daemons.feed.dry_run import PrintedDomain
from odsbus.daemons.feed.player import follow, play
from odsbus.daemons.feed.progress import progress_bar
from odsbus.daemons.feed.receiver import Receiver
from odsbus.daemons.feed.tracks import Domain, Tracks

FLUSH_TIMEOUT_S = 30
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Target:
    """Where the tracks go: a domain on the bus, or standard output if there is none."""

    domain: str | None
    socket: str | None


def feed_file(path: Path, flights: Path | None, speed: float, target: Target) -> None:
    recording = read_recording(path, flights)
    reports, findings = recording.reports, recording.findings
    span = timedelta(seconds=round(reports[-1].time - reports[0].time))
    _tell(f"read {counted(len(reports), 'report')} of {recording.format}, over {span}")
    for note in findings.notes:
        _tell(f"note: {note}")
    with _publishing(target, findings, len(reports), recording.has_times) as (tracks, stopping):
        if findings.unusable:
            _tell(findings.describe_unusable())
        play(reports, tracks, speed, stopping=stopping)


def feed_live(address: tuple[str, int], target: Target) -> None:
    with closing(Receiver(address, _tell)) as receiver:
        findings = receiver.findings
        with _publishing(target, findings, None, has_times=True) as (tracks, stopping):
            follow(receiver, tracks, stopping)
            if findings.unusable:
                _tell(findings.describe_unusable())


@contextmanager
def _publishing(
    target: Target, findings: Findings, total: int | None, has_times: bool
) -> Iterator[tuple[Tracks, Callable[[], bool]]]:
    with ExitStack() as stack:
        signals = stack.enter_context(_caught_signals())
        domain = stack.enter_context(_open_domain(target))
        tracks = stack.enter_context(Tracks(domain, has_times))
        prints_to_terminal = target.domain is None and sys.stdout.isatty()
        if sys.stderr.isatty() and not prints_to_terminal:
            stack.enter_context(
                progress_bar(lambda: tracks.published + tracks.left_to_others, total)
            )
        yield tracks, lambda: bool(signals)
    summary = [
        f"{'printed' if target.domain is None else 'published'} "
        f"{counted(tracks.published, 'report')} in {counted(tracks.created, 'track')}",
        counted(findings.unusable, "unusable row"),
    ]
    if tracks.left_to_others:
        left_out = counted(tracks.left_to_others, "report")
        summary.append(f"{left_out} left out, as another publisher took over the track")
    _tell(("stopped: " if signals else "") + "; ".join(summary))
    if signal.SIGINT in signals:
        raise click.exceptions.Exit(128 + signal.SIGINT)


@contextmanager
def _open_domain(target: Target) -> Iterator[Domain]:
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
    """The first signal is only noted, so that no write is cut in half. A second one acts."""
    caught: list[int] = []
    # A signal that is ignored, as under nohup, stays so.
    usual = {n: signal.getsignal(n) for n in _STOP_SIGNALS if signal.getsignal(n) != signal.SIG_IGN}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        caught.append(number)
        restore()

    for number in usual:
        signal.signal(number, note)
    try:
        yield caught
    finally:
        restore()


def _tell(text: str) -> None:
    # Not click.echo: the progress bar replaces sys.stderr to keep such lines above itself.
    print(text, file=sys.stderr, flush=True)
