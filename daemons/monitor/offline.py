"""Runs the rules at full speed on a file or a store, and prints a line for each alert."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from math import inf
from pathlib import Path

import click

from odsbus._cli.text import listed, print_line
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons._recording.data_time import EmptyPeriodError, Period, find_period, time_of
from odsbus.daemons._recording.reader import (
    LogEntry,
    Recording,
    iso,
    open_recording,
    warn_of_missing,
)
from odsbus.daemons._tracks.days import NO_DATE_NOTE
from odsbus.daemons._tracks.report import TrackFile
from odsbus.daemons.monitor.airspace.raster_series import NO_RASTER
from odsbus.daemons.monitor.data_clock import PREFIX, DataClock, is_in_doubt, is_within
from odsbus.daemons.monitor.evaluation.engine import BatchResult
from odsbus.daemons.monitor.evaluation.rule import AlertChange
from odsbus.daemons.monitor.scheduler import CycleScheduler
from odsbus.daemons.monitor.settings import Monitor
from odsbus.daemons.monitor.tracking.tracker import MAX_AIRCRAFT

_MAX_REASONS = 100


class OfflineRun:
    """Feeds recorded reports to the scheduler, and prints each alert when it ends."""

    def __init__(self, monitor: Monitor, start: float, end: float, as_json: bool) -> None:
        self.lines = 0
        self._has_tracks = False
        self._has_dates = True
        self.reasons: set[str] = set()  # Why some rule had no answer in some cycle.
        self._monitor, self._start, self._end, self._as_json = monitor, start, end, as_json
        self._scheduler = CycleScheduler(monitor.engine, monitor.settings.cycle_s, self._handle)

    @property
    def has_failed(self) -> bool:
        """A period without a weather raster is normal, and is not a failure."""
        return not all(reason.endswith(NO_RASTER) for reason in self.reasons)

    def of_file(self, file: Path, track_file: TrackFile) -> None:
        findings, region = track_file.findings, self._monitor.settings.region
        for note in findings.notes + [findings.describe_unusable()] * bool(findings.unusable):
            print(f"{file}: {note}", file=sys.stderr)
        self._has_dates = track_file.has_times
        if not self._has_dates:
            if (self._start, self._end) != (-inf, inf):
                raise click.UsageError(f"--from and --to need a date, and {file} has none.")
            if NO_DATE_NOTE in findings.notes:
                note = "alerts have the time since its first midnight"
            else:
                note = "it has no times, so 100 messages count as a second"
            print(f"{file}: {note}", file=sys.stderr)
        reports = [one for one in track_file.reports if self._start <= one.time <= self._end]
        if track_file.reports and not reports:
            first, last = (iso(track_file.reports[at].time) for at in (0, -1))
            print(f"{file}: nothing is in that period: it has {first} to {last}", file=sys.stderr)
        for report in reports:
            if is_within(report, region):
                self._scheduler.take(report)
            elif report.latitude is not None:
                self._scheduler.tracker.delete(report.icao24, has_left=True)
        self._finish()

    def of_store(self, store: str, domain: str | None) -> None:
        with open_recording(store) as recording:
            domains = recording.domains()
            if domain not in domains and (domain or len(domains) != 1):
                choices = listed(domains) or "it has none"
                raise click.UsageError(f"Choose a --domain that the store has: {choices}.")
            domain = domain or domains[0]
            try:
                period = find_period(recording, domain, self._start, self._end)
            except EmptyPeriodError as error:
                print(error, file=sys.stderr)
            else:
                self._replay(recording, domain, period)

    def _replay(self, recording: Recording, domain: str, period: Period) -> None:
        """Replays the store's events as a live monitor would have seen them."""
        clock = DataClock(self._scheduler, self._monitor.settings.region)
        start = period.start
        state, after = recording.state_at(start, domain)

        def pass_to_clock(tag: str, wall: float) -> None:
            name, recorded = tag.removeprefix(PREFIX), state.domains.get(domain, {}).get(tag)
            if recorded is None:
                clock.delete(name)
            elif period.has(time_of(recorded.attributes, wall)):
                clock.report(
                    name, recorded.attributes, wall, recorded.stale and is_in_doubt(recorded.reason)
                )

        def tracks() -> list[str]:
            return [tag for tag in state.domains.get(domain, {}) if tag.startswith(PREFIX)]

        warn_of_missing(start, state.missing())
        for tag in tracks():
            pass_to_clock(tag, start)
        if has_begun := bool(tracks()):
            clock.gain_sync(start)
        for entries in _batches(recording.entries(after, period.end, domain)):
            wall, changed = entries[0].time, dict[str, None]()
            if has_begun:
                clock.tick(wall)
            for entry in entries:
                state.apply(*entry[2:9])
                if entry.kind == "hole":
                    print(f"gap at {iso(wall)}: {plain(entry.reason)}", file=sys.stderr)
                    changed |= dict.fromkeys(tracks())
                elif entry.kind == "synced":
                    warn_of_missing(wall, entry.value)
                elif entry.kind not in ("gap", "start") and (entry.name or "").startswith(PREFIX):
                    changed[entry.name or ""] = None
            with self._scheduler.in_one_cycle() if len(changed) > 1 else nullcontext():
                for tag in changed:
                    pass_to_clock(tag, wall)
            if changed and not has_begun:
                clock.gain_sync(wall)
                has_begun = True
        self._finish()

    def _finish(self) -> None:
        scheduler = self._scheduler
        if scheduler.next > -inf:
            scheduler.end_cycle()
        scheduler.flush()
        rules = self._monitor.engine.rules.values()
        self._print([one for rule in rules for one in rule.changes(rule.alert_set.raised.values())])
        if not self._has_tracks:
            print("no track with a position was found, so no rule had any input", file=sys.stderr)
        for note in self._monitor.traffic_notes() + self._monitor.engine.unjudged.notes():
            print(note, file=sys.stderr)
        if refused := scheduler.tracker.refused:
            self._warn(f"{refused:,} reports were left out: there can be {MAX_AIRCRAFT:,} aircraft")

    def _handle(self, result: BatchResult) -> None:
        self._has_tracks = self._has_tracks or any(one.aircraft for one in result.cycles)
        self._print([change for change in result.changes if change.alert.has_ended])
        for outcome in result.outcomes.values():
            for reason in dict.fromkeys(outcome.unanswered.values()):
                self._warn(reason)

    def _warn(self, reason: str) -> None:
        if reason not in self.reasons and len(self.reasons) < _MAX_REASONS:
            self.reasons.add(reason)
            print(reason, file=sys.stderr)

    def _print(self, changes: list[AlertChange]) -> None:
        changes.sort(key=lambda one: (one.alert.end, one.alert.start, one.view.name, one.alert.key))
        if changes:
            print_line("\n".join(map(self._line, changes)))
        self.lines += len(changes)

    def _line(self, change: AlertChange) -> str:
        alert, rule = change.alert, change.view.name
        values = change.attributes(alert.peak)
        flags = {"stale": alert.stale, "open": not alert.has_ended}
        values |= {name: True for name, is_so in flags.items() if is_so}
        if self._as_json:
            head = {"rule": rule, "aircraft": list(alert.aircraft)}
            period = {"start": alert.start, "end": alert.end}
            key = {"key": alert.key} if change.view.has_key else {}
            return to_json(head | period | values | key)
        words = [f"{name}={plain(value)}" for name, value in values.items() if value is not None]
        start, length = self._time(alert.start), f"{alert.end - alert.start:6.0f} s"
        return " ".join([start, length, rule, plain(alert.key), *words])

    def _time(self, time: float) -> str:
        if self._has_dates:
            return iso(time).replace(".000", "")
        minutes, seconds = divmod(int(time), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def _batches(entries: Iterable[LogEntry]) -> Iterator[list[LogEntry]]:
    """The entries of each batch, and each other one alone. Messages are left out.

    A batch's entries have one time. That shows its end if its last entry is in another domain.
    """
    batch: list[LogEntry] = []
    for entry in entries:
        if batch and entry.time != batch[0].time:
            yield batch
            batch = []
        if entry.kind != "message":
            batch.append(entry)
            if not entry.more and (len(batch) == 1 or entry.kind not in ("gap", "synced")):
                yield batch
                batch = []
    if batch:
        yield batch
