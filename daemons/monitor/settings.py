"""What the user has asked for, and the engine for it, which follows changes of the files."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from odsbus.daemons._tracks.report import SourceError
from odsbus.daemons.monitor.clock import Region
from odsbus.daemons.monitor.engine import Change, Engine, shipped_statements
from odsbus.daemons.monitor.rule_files import Statement, read_statements
from odsbus.daemons.monitor.surroundings import Files, Surroundings
from odsbus.daemons.monitor.watched import Version, versions


@dataclass(frozen=True)
class Settings:
    files: Files = field(default_factory=Files)
    rules: tuple[Path, ...] = ()
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    cycle_s: float = 4
    region: Region | None = None

    def is_wanted(self, rule: str) -> bool:
        return (not self.only or rule in self.only) and rule not in self.without


class Monitor:
    """Raises SourceError if a file of the surroundings cannot be used at the start."""

    def __init__(self, settings: Settings) -> None:
        # A cycle makes many short-lived rows. Frequent collections would find nothing, slowly.
        gc.set_threshold(100_000, 20, 100)
        self.settings = settings
        self._rule_files, self._other_files = self._versions()
        self._surroundings = Surroundings(settings.files, settings.cycle_s)
        self._unusable = ""
        self.engine = Engine(self._statements(), self._surroundings, settings.is_wanted)
        self._last_seen = self._rule_files, self._other_files

    def close(self) -> None:
        self.engine.close()

    def unknown_rules(self) -> list[str]:
        named = (*self.settings.only, *self.settings.without)
        return [name for name in named if name not in self.engine.book.statements]

    def faults(self) -> list[str]:
        """What keeps a rule or a whole file from being used."""
        weather = self._surroundings.weather.problems
        return [*self.engine.book.faults, *weather, *filter(None, [self._unusable])]

    def notes(self) -> list[str]:
        return self._surroundings.notes

    def follow_files(self, before_change: Callable[[], None]) -> list[Change] | None:
        """A change counts once two looks in a row have found it: a file may be half written."""
        self._surroundings.weather.look()
        before, self._last_seen = self._last_seen, self._versions()
        if self._last_seen != before or before == (self._rule_files, self._other_files):
            return None
        before_change()
        if before[1] != self._other_files:
            try:
                self._surroundings = Surroundings(self.settings.files, self.settings.cycle_s)
                self._unusable = ""
            except SourceError as error:
                self._unusable = f"{error} (the files are used as they were before)"
        self._rule_files, self._other_files = before
        return self.engine.reload(self._statements(), self._surroundings)

    def _statements(self) -> list[Statement]:
        own = [one for version in self._rule_files for one in read_statements(version.path)]
        return shipped_statements() + own

    def _versions(self) -> tuple[list[Version], list[Version]]:
        files = self.settings.files
        others = filter(None, (files.airports, files.runways, *files.zones, *files.plans))
        return versions(dict.fromkeys(self.settings.rules), "*.[sS][qQ][lL]"), versions(others, "*")
