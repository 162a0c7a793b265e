"""Matches a pattern against the steps of each aircraft, one step at a time."""

from collections.abc import Iterable
from typing import Any

from odsbus.daemons.monitor.evaluation.alerts import Row
from odsbus.daemons.monitor.language.options import ViewOptions
from odsbus.daemons.monitor.tracking.tracker import Cycle

# When a partial match began, and the latest value of each column that was not null.
Match = tuple[float, tuple[Any, ...]]


class PatternMatcher:
    """Tracks each aircraft's partial matches. `starts` has the start of each complete one."""

    def __init__(self, options: ViewOptions) -> None:
        self.starts: dict[str, float] = {}
        self._steps, self._within = options.pattern, options.within
        # By aircraft, then by steps done. Of two such matches, the one that expires later is kept.
        self._matches: dict[str, dict[int, Match]] = {}
        self._reach = [self._reach_from(done) for done in range(len(self._steps) + 1)]
        self._openers = {name for at in self._reach[0] for name in self._steps[at].names}

    def step(self, cycle: Cycle, rows: Iterable[Row]) -> list[Row]:
        """The first of a row's values is its step."""
        matches, whole = self._matches, len(self._steps)
        for name, _, values in rows:
            step = values[0]
            can_advance = name in matches or step in self._openers
            if can_advance and step is not None and name in cycle.fresh:
                matches[name] = self._advance(matches.get(name, {}), step, (cycle.now, values[1:]))
        found, self.starts = [], {}
        for name, partial in list(matches.items()):
            for done in [one for one in partial if cycle.now - partial[one][0] > self._within]:
                del partial[done]
            if not partial or name not in cycle.known:
                del matches[name]
            elif ends := [one for done, one in partial.items() if whole in self._reach[done]]:
                self.starts[name], values = max(ends, key=lambda one: one[0])
                found.append((name, (name,), values))
        return list(found)

    def _reach_from(self, done: int) -> range:
        """The steps that can come next. One past the last, if the pattern is complete."""
        last = done
        while last < len(self._steps) and self._steps[last].is_optional:
            last += 1
        return range(done, last + 1)

    def _advance(self, partial: dict[int, Match], step: str, new: Match) -> dict[int, Match]:
        after: dict[int, Match] = {}
        for done, (start, values) in [*partial.items(), (0, new)]:
            for at in self._reach[done]:
                if at < len(self._steps) and step in self._steps[at].names:
                    reached = at if self._steps[at].repeats else at + 1
                    if reached not in after or after[reached][0] < start:
                        pairs = zip(values, new[1], strict=True)
                        latest = tuple(old if one is None else one for old, one in pairs)
                        after[reached] = start, latest
        return after
