"""The instances that are in memory, the objects that they show, and their time windows."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf, isfinite
from typing import Any

import cython

from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons._recording.database import Row

InstanceName = tuple[str, str]  # An instance's kind and key.

MAX_INSTANCES = 1_000_000

_log = logging.getLogger("odsbus.derive")


@dataclass(slots=True, eq=False)
class InstanceEntry:
    """One instance's state, and its progress through the inputs of each source."""

    name: InstanceName
    state: str = "{}"  # As JSON, as of the last commit.
    objects: dict[str, dict[str, Any]] = field(default_factory=dict)
    next: dict[str, int] = field(default_factory=dict)  # The next sequence number, by source.
    # The instances that its rules have used.
    related: list[list[str]] = field(default_factory=list)
    # The labels of the stalls that make its objects stale.
    stale_causes: list[str] = field(default_factory=list)
    start: float = -inf
    end: float = inf
    changed_at: float = 0.0
    is_in_window: bool = False
    fields: dict[str, Any] | None = None  # The state, while rules work on it.
    shown: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The prefix of the labels of this instance's own stalls. The source's name follows it."""
        return "\t".join([*self.name, ""])


@cython.cfunc
def _entry_of(row: Row, objects: Any, progress: Any) -> InstanceEntry:
    numbers, related, stale_causes, start, end, changed_at = progress
    window = (-inf if start is None else start, inf if end is None else end)
    return InstanceEntry(
        row[:2], row[2], objects, numbers, related, stale_causes, *window, changed_at, row[5] > 0
    )


class WorkingSet:
    """Holds the instances that are within their window, and others until the next commit.

    `fetch` reads instances from the store by kind and keys. Call `collect_changes` before each
    commit.
    """

    def __init__(self, fetch: Callable[[str, list[str]], list[Row]], keep_s: float) -> None:
        self.showing: dict[str, list[InstanceEntry]] = {}  # By tag.
        self.unsent: dict[str, None] = {}  # The tags whose objects may differ from the bus's.
        self._entries: dict[InstanceName, InstanceEntry] = {}
        self._changed: dict[InstanceName, InstanceEntry] = {}
        # Dropped at the next commit, unless they are within their window.
        self._eviction_candidates: list[InstanceName] = []
        self._fetch = fetch
        self._keep_s = keep_s

    def __len__(self) -> int:
        return len(self._entries)

    def load(self, rows: list[Row]) -> None:
        objects = from_json(f"[{','.join([row[3] for row in rows])}]")
        progress = json.loads(f"[{','.join([row[4] for row in rows])}]")
        for row, shown, saved in zip(rows, objects, progress, strict=True):
            entry = _entry_of(row, shown, saved)
            self._entries[entry.name] = entry
            if entry.is_in_window:
                self._show(entry, tuple(entry.objects))

    def ensure_loaded(self, names: Iterable[InstanceName]) -> None:
        """Loads or creates the instances that are not in memory, with one query for each kind."""
        absent: dict[str, Any] = {}  # The keys of each kind.
        for name in names:
            if name not in self._entries:
                absent.setdefault(name[0], {})[name[1]] = None
        for kind, keys in absent.items():
            self.load(self._fetch(kind, list(keys)))
            for name in [(kind, key) for key in keys]:
                self._eviction_candidates.append(name)
                if name not in self._entries and len(self._entries) < MAX_INSTANCES:
                    self._entries[name] = InstanceEntry(name)

    def get(self, name: InstanceName) -> InstanceEntry:
        if name not in self._entries:
            self.ensure_loaded([name])
            if name not in self._entries:
                raise OverflowError(f"the working set has its {MAX_INSTANCES:,} instances")
        return self._entries[name]

    def mark_changed(self, entry: InstanceEntry) -> None:
        self._changed[entry.name] = entry

    def collect_changes(self, now: float) -> tuple[list[Row], list[InstanceName], list[str]]:
        """Returns the rows to write, the instances to delete, and the withdrawn tags."""
        rows, forgotten, withdrawn = [], [], []
        for entry in self._changed.values():
            if entry.fields is not None:
                entry.state, entry.fields = to_json(entry.fields), None
            entry.is_in_window = entry.start <= now < entry.end
            due = entry.end if entry.is_in_window else entry.start
            if now >= entry.end:
                due = max(entry.end, entry.changed_at) + self._keep_s
            withdrawn += self._show(entry, tuple(entry.objects) if entry.is_in_window else ())
            if not entry.is_in_window:
                self._eviction_candidates.append(entry.name)
            if due <= now:
                forgotten.append(entry.name)
                continue
            start = entry.start if entry.start > -inf else None
            end = entry.end if entry.end < inf else None
            progress = [entry.next, entry.related, entry.stale_causes, start, end, entry.changed_at]
            texts = (entry.state, to_json(entry.objects), to_json(progress))
            window = int(entry.is_in_window), due if isfinite(due) else None
            rows.append((*entry.name, *texts, *window))
        for name in self._eviction_candidates:
            if name in self._entries and not self._entries[name].is_in_window:
                del self._entries[name]
        self._changed, self._eviction_candidates = {}, []
        return rows, forgotten, withdrawn

    def _show(self, entry: InstanceEntry, tags: tuple[str, ...]) -> list[str]:
        for tag in tags:
            self.unsent[tag] = None
        if tags == entry.shown:
            return []
        gone = list(set(entry.shown).difference(tags)) if entry.shown else []
        for tag in gone:
            self.unsent[tag] = None
            self.showing[tag].remove(entry)
            if not self.showing[tag]:
                del self.showing[tag]
        for tag in tags:
            if entry not in (entries := self.showing.setdefault(tag, [])):
                entries.append(entry)
                # Sorted, so that the winner does not depend on which came first.
                if len(entries) > 1:
                    entries.sort(key=lambda one: one.name)
                    _log.warning("several instances show %s: it is %s %s's", tag, *entries[0].name)
        entry.shown = tags
        return gone
