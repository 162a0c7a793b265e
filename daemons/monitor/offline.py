"""The rules at full speed on a file or a store, with a line for each alert."""

import sys
from collections.abc import Iterable
from math import inf
from typing import Any

from odsbus._cli.text import print_line
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons._recording.reader import Recording, iso, warn_of_missing
from odsbus.daemons._tracks.report import Report
from odsbus.daemons.monitor.clock import PREFIX, Clock, is_within
from odsbus.daemons.monitor.cycles import Cycles
from odsbus.daemons.monitor.engine import Change, Result
from odsbus.daemons.monitor.settings import Monitor
from odsbus.daemons.monitor.tracker import MAX_AIRCRAFT
from odsbus.daemons.monitor.weather import NO_RASTER

_MAX_REASONS = 100


class Run:
    def __init__(self, monitor: Monitor, as_json: bool) -> None:
        self.lines = 0
        self.reasons: set[str] = set()  # Why some rule had no answer in some cycle.
        self._monitor, self._as_json = monitor, as_json
        self._cycles = Cycles(monitor.engine, monitor.settings.cycle_s, self._handle)

    @property
    def has_failed(self) -> bool:
        """A time without weather is in the nature of the data."""
        return bool(self.reasons - {NO_RASTER})

    def of_reports(self, reports: Iterable[Report]) -> None:
        region = self._monitor.settings.region
        for report in reports:
            if is_within(report, region):
                self._cycles.take(report)
            elif report.latitude is not None:
                self._cycles.tracker.delete(report.icao24)
        self._finish()

    def of_store(self, recording: Recording, domain: str, start: float, end: float) -> None:
        """As a live monitor would have seen it."""
        clock = Clock(self._cycles, self._monitor.settings.region)
        picture, after = recording.picture(start, domain)

        def tell(tag: str, wall: float) -> None:
            name, recorded = tag.removeprefix(PREFIX), picture.domains.get(domain, {}).get(tag)
            if recorded is None:
                clock.delete(name)
            else:
                clock.report(name, recorded.attributes, wall, recorded.stale)

        def tracks() -> list[str]:
            return [tag for tag in picture.domains.get(domain, {}) if tag.startswith(PREFIX)]

        warn_of_missing(start, picture.missing())
        for tag in tracks():
            tell(tag, start)
        if tracks():
            clock.gain_sync(start)
        has_begun = bool(tracks())
        for entry in recording.entries(after, end, domain):
            if entry.kind == "message":
                continue
            picture.apply(*entry[2:9])
            if has_begun:
                clock.tick(entry.time)
            if entry.kind == "hole":
                print(f"gap at {iso(entry.time)}: {plain(entry.reason)}", file=sys.stderr)
                for tag in tracks():
                    tell(tag, entry.time)
            elif entry.kind == "synced":
                warn_of_missing(entry.time, entry.value)
            elif entry.kind not in ("gap", "start") and (entry.name or "").startswith(PREFIX):
                tell(entry.name or "", entry.time)
                if not has_begun:
                    clock.gain_sync(entry.time)
                    has_begun = True
        self._finish()

    def _finish(self) -> None:
        cycles = self._cycles
        if cycles.next > -inf:
            cycles.cut()
        cycles.flush()
        rules = self._monitor.engine.rules.values()
        self._print(
            [Change(one.view, alert) for one in rules for alert in one.keeper.raised.values()]
        )
        if cycles.tracker.refused:
            self._warn(
                f"{cycles.tracker.refused:,} reports were left out: "
                f"there can be {MAX_AIRCRAFT:,} aircraft"
            )

    def _handle(self, result: Result) -> None:
        self._print([change for change in result.changes if change.alert.has_ended])
        for outcome in result.outcomes.values():
            for reason in dict.fromkeys(outcome.blind.values()):
                self._warn(reason)

    def _warn(self, reason: str) -> None:
        if reason not in self.reasons and len(self.reasons) < _MAX_REASONS:
            self.reasons.add(reason)
            print(reason, file=sys.stderr)

    def _print(self, changes: list[Change]) -> None:
        changes.sort(key=lambda one: (one.alert.end, one.alert.start, one.view.name, one.alert.key))
        if changes:
            print_line("\n".join(map(self._line, changes)))
        self.lines += len(changes)

    def _line(self, change: Change) -> str:
        alert, rule = change.alert, change.view.name
        values: dict[str, Any] = change.attributes(alert.peak)
        values |= {
            name: True
            for name, is_so in (("stale", alert.stale), ("open", not alert.has_ended))
            if is_so
        }
        if self._as_json:
            head = {
                "rule": rule,
                "aircraft": list(alert.aircraft),
                "start": alert.start,
                "end": alert.end,
            }
            return to_json(head | values | ({"key": alert.key} if change.view.has_key else {}))
        words = [f"{name}={plain(value)}" for name, value in values.items() if value is not None]
        start = iso(alert.start).replace(".000", "")
        return " ".join(
            [start, f"{alert.end - alert.start:6.0f} s", rule, plain(alert.key), *words]
        )
