"""The user's settings, and the monitor that is built from them."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons.monitor.airspace.tables import AirspaceFiles, AirspaceTables
from odsbus.daemons.monitor.data_clock import Region
from odsbus.daemons.monitor.evaluation.engine import RuleEngine, shipped_statements
from odsbus.daemons.monitor.evaluation.rule import AlertChange
from odsbus.daemons.monitor.file_versions import FileVersion, versions
from odsbus.daemons.monitor.language.statements import Statement, read_statements


@dataclass(frozen=True)
class MonitorSettings:
    """The command's options that apply both live and offline."""

    files: AirspaceFiles = field(default_factory=AirspaceFiles)
    rules: tuple[Path, ...] = ()
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    cycle_s: float = 4
    region: Region | None = None

    def is_wanted(self, rule: str) -> bool:
        return (not self.only or rule in self.only) and rule not in self.without


class Monitor:
    """Owns the engine, and reloads it when the rule or airspace files change.

    Raises SourceError if an airspace file cannot be used at the start.
    """

    def __init__(self, settings: MonitorSettings) -> None:
        # A cycle makes many short-lived rows. Frequent collections would find nothing, slowly.
        gc.set_threshold(100_000, 20, 100)
        self.settings = settings
        self._rule_files, self._other_files = self._versions()
        self._airspace = AirspaceTables(settings.files, settings.cycle_s)
        self._unusable = ""
        self.engine = RuleEngine(self._statements(), self._airspace, settings.is_wanted)
        self._last_seen = self._rule_files, self._other_files

    def close(self) -> None:
        self.engine.close()

    def unknown_rules(self) -> list[str]:
        named = (*self.settings.only, *self.settings.without)
        return [name for name in named if name not in self.engine.catalog.statements]

    def faults(self) -> list[str]:
        """The errors that keep a rule or a whole file from being used."""
        rasters = [one for series in self._airspace.rasters.values() for one in series.problems]
        return [*self.engine.catalog.faults, *rasters, *filter(None, [self._unusable])]

    def notes(self) -> list[str]:
        return self._airspace.notes

    def remarks(self) -> list[str]:
        """What the files lack, although nothing is wrong with them."""
        return self._airspace.remarks

    def traffic_notes(self) -> list[str]:
        """What the tracks so far show to be amiss with the files."""
        return self._airspace.coverage.notes()

    def lacking(self) -> dict[str, list[str]]:
        """The wanted rules that are not run, by the options that they need."""
        found: dict[str, list[str]] = {}
        for name, rule in self.engine.rules.items():
            if rule.view.lacks:
                found.setdefault(" and ".join(rule.view.lacks), []).append(name)
        return found

    def read_all_rasters(self) -> None:
        """Adds the rasters whose cells cannot be read to the faults."""
        for series in self._airspace.rasters.values():
            series.read_all()

    def follow_files(self, before_change: Callable[[], None]) -> list[AlertChange] | None:
        """Reloads changed files, and returns the resulting alert changes, or None if none changed.

        A change counts only when two calls in a row see it, because a file may be half written.
        """
        for series in self._airspace.rasters.values():
            series.scan()
        before, self._last_seen = self._last_seen, self._versions()
        if self._last_seen != before or before == (self._rule_files, self._other_files):
            return None
        before_change()
        if before[1] != self._other_files:
            try:
                self._airspace = AirspaceTables(self.settings.files, self.settings.cycle_s)
                self._unusable = ""
            except SourceError as error:
                self._unusable = f"{error} (the files are used as they were before)"
        self._rule_files, self._other_files = before
        return self.engine.reload(self._statements(), self._airspace)

    def _statements(self) -> list[Statement]:
        own = [one for version in self._rule_files for one in read_statements(version.path)]
        return shipped_statements() + own

    def _versions(self) -> tuple[list[FileVersion], list[FileVersion]]:
        files = self.settings.files
        others = filter(None, (files.airports, files.runways, *files.zones, *files.plans))
        return versions(dict.fromkeys(self.settings.rules), "*.[sS][qQ][lL]"), versions(others, "*")
