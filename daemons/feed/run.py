"""One run of the command: joins a source to the bus, and tells the user how it went."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import click

import odsbus
from odsbus.daemons._tracks.findings import Findings, counted
from odsbus.daemons._tracks.report import TrackFile
from odsbus.daemons.feed.dry_run import PrintedDomain
from odsbus.daemons.feed.earlier_run import clear_earlier_run
from odsbus.daemons.feed.player import follow, play
from odsbus.daemons.feed.progress import progress_bar
from odsbus.daemons.feed.publisher import TrackDomain, TrackPublisher
from odsbus.daemons.feed.source_state import Receiver, SourceState

FLUSH_TIMEOUT_S = 30
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Target:
    """Where the tracks go: a domain on the bus, or standard output if there is none."""

    domain: str | None
    socket: str | None


def feed_file(track_file: TrackFile, speed: float, target: Target) -> None:
    reports, findings = track_file.reports, track_file.findings
    span = timedelta(seconds=round(reports[-1].time - reports[0].time))
    notify(f"read {counted(len(reports), 'report')} of {track_file.format}, over {span}")
    for note in findings.notes:
        notify(f"note: {note}")
    with _publishing(target, findings, len(reports), track_file.has_times) as run:
        if findings.unusable:
            notify(findings.describe_unusable())
        play(reports, run.publisher, speed, stopping=run.stopping)


def feed_live(
    receiver: Receiver, url: str, name: str, stale_after_s: float, target: Target
) -> None:
    findings = receiver.findings
    with closing(receiver), _publishing(target, findings, None, True, name) as run:
        domain = run.domain if isinstance(run.domain, odsbus.Domain) else None
        source = SourceState(url, name, stale_after_s, domain, notify)
        source.show("starting")
        follow(receiver, run.publisher, source, run.stopping)
        source.show("stopped")
        receiver.finish()
        for note in findings.notes:
            notify(f"note: {note}")
        if findings.unusable:
            notify(findings.describe_unusable())


class _Run(NamedTuple):
    """What a feed publishes with, and whether it was asked to stop."""

    domain: TrackDomain
    publisher: TrackPublisher
    stopping: Callable[[], bool]


@contextmanager
def _publishing(
    target: Target, findings: Findings, total: int | None, has_times: bool, name: str | None = None
) -> Iterator[_Run]:
    with ExitStack() as stack:
        signals = stack.enter_context(_caught_signals())
        domain = stack.enter_context(_open_domain(target, name))
        publisher = stack.enter_context(TrackPublisher(domain, has_times))
        prints_to_terminal = target.domain is None and sys.stdout.isatty()
        if sys.stderr.isatty() and not prints_to_terminal:
            stack.enter_context(
                progress_bar(lambda: publisher.published + publisher.left_to_others, total)
            )
        yield _Run(domain, publisher, lambda: bool(signals))
    summary = [
        f"{'printed' if target.domain is None else 'published'} "
        f"{counted(publisher.published, 'report')} in {counted(publisher.created, 'track')}",
        counted(findings.unusable, "unusable row"),
    ]
    if publisher.left_to_others:
        left_out = counted(publisher.left_to_others, "report")
        summary.append(f"{left_out} left out, as another publisher took over the track")
    notify(("stopped: " if signals else "") + "; ".join(summary))
    if signal.SIGINT in signals:
        raise click.exceptions.Exit(128 + signal.SIGINT)


@contextmanager
def _open_domain(target: Target, name: str | None) -> Iterator[TrackDomain]:
    if target.domain is None:
        yield PrintedDomain()
        return
    with odsbus.connect(socket=target.socket) as bus:
        try:
            domain = bus.domain(target.domain)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--domain") from error
        try:
            if cleared := clear_earlier_run(domain, bus.name, name):
                notify(f"cleared {counted(cleared, 'track')} of an earlier run")
        except (odsbus.Refused, odsbus.Timeout) as error:
            notify(f"any tracks of an earlier run stay stale: {error}")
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


def notify(text: str) -> None:
    # Not click.echo: the progress bar replaces sys.stderr to keep such lines above itself.
    print(text, file=sys.stderr, flush=True)
