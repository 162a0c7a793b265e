"""Finds the sets of aircraft that have stayed in one clique, or one connected set, of pairs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from odsbus.daemons.monitor.evaluation.alerts import AlertSet, Row
from odsbus.daemons.monitor.language.options import RuleError, ViewOptions
from odsbus.daemons.monitor.tracking.tracker import Cycle

MAX_GROUPS = 50_000
MAX_WORK = 2_000_000  # Steps in one cycle. The number of cliques can grow exponentially.

Group = frozenset[str]


class GroupMatcher:
    """Turns rows of pairs into rows of groups. `starts` has the start time of each group."""

    def __init__(self, options: ViewOptions) -> None:
        self.starts: dict[str, float] = {}
        self._options = options
        self._pairs = AlertSet(replace(options, alerts=False, lasting=0, peak=()), [])
        self._since: dict[Group, float] = {}
        self._work = 0

    def step(self, cycle: Cycle, rows: Iterable[Row]) -> list[Row]:
        pairs = [(key, aircraft, ()) for key, aircraft, _ in rows if len(set(aircraft)) > 1]
        if self._pairs.step(cycle, pairs) or self._work:
            self._regroup(cycle.now)
        lasting = self._options.lasting
        old = {group: since for group, since in self._since.items() if cycle.now - since >= lasting}
        holding, self.starts, found = _by_member(old), {}, []
        for group, since in old.items():
            if not any(group < other for other in holding[next(iter(group))]):
                aircraft = tuple(sorted(group))
                self.starts[key := "-".join(aircraft)] = since
                found.append((key, aircraft, (len(group),)))
        return list(found)

    def _regroup(self, now: float) -> None:
        """Finds the current groups. What remains of an older group keeps its start time."""
        neighbours: dict[str, set[str]] = defaultdict(set)
        for pair in self._pairs.raised.values():
            if len(pair.aircraft) != 2:
                raise RuleError("groups need just two aircraft in each row")
            one, other = pair.aircraft
            neighbours[one].add(other)
            neighbours[other].add(one)
        before, self._since, self._work, size = self._since, {}, 1, self._options.size
        find = self._cliques if self._options.groups == "clique" else _connected_sets
        since = {group: now for group in find(neighbours) if len(group) >= size}
        holding = _by_member(since)
        for group, start in before.items():
            for current in {one for name in group for one in holding.get(name, ())}:
                self._spend(1)
                if len(part := group & current) >= size:
                    since[part] = min(start, since.get(part, start))
        if len(since) > MAX_GROUPS:
            raise RuleError(f"it has over {MAX_GROUPS:,} groups")
        holding = _by_member(since)
        for group, start in since.items():
            others = holding[next(iter(group))]
            self._spend(len(others))
            if not any(group < other and since[other] <= start for other in others):
                self._since[group] = start
        self._work = 0

    def _cliques(self, neighbours: dict[str, set[str]]) -> Iterator[Group]:
        """Bron and Kerbosch's search, with a pivot."""
        waiting: list[tuple[Group, set[str], set[str]]] = [(frozenset(), set(neighbours), set())]
        while waiting:
            clique, candidates, done = waiting.pop()
            self._spend(1 + len(candidates) + len(done))
            if not candidates:
                if not done:
                    yield clique
                continue
            pivot = max(candidates | done, key=lambda name: len(neighbours[name] & candidates))
            for name in candidates - neighbours[pivot]:
                near = neighbours[name]
                waiting.append((clique | {name}, candidates & near, done & near))
                candidates.remove(name)
                done.add(name)

    def _spend(self, steps: int) -> None:
        self._work += steps
        if self._work > MAX_WORK:
            self._since = {}
            raise RuleError("its pairs form too many cliques: use groups = connected")


def _connected_sets(neighbours: dict[str, set[str]]) -> Iterator[Group]:
    left = set(neighbours)
    while left:
        members = [left.pop()]
        for name in members:
            members += (reached := neighbours[name] & left)
            left -= reached
        yield frozenset(members)


def _by_member(groups: Iterable[Group]) -> dict[str, list[Group]]:
    holding = defaultdict(list)
    for group in groups:
        for name in group:
            holding[name].append(group)
    return holding
