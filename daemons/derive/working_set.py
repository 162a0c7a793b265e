"""The instances that are in memory, the objects that they show, and their windows."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf, isfinite
from typing import Any

import cython

from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons._recording.database import Row

Name = tuple[str, str]  # An instance's kind and key.

MAX_INSTANCES = 1_000_000

_log = logging.getLogger("odsbus.derive")


@dataclass(slots=True, eq=False)
class Entry:
    name: Name
    state: str = "{}"  # As JSON, as of the last commit.
    objects: dict[str, dict[str, Any]] = field(default_factory=dict)
    next: dict[str, int] = field(default_factory=dict)  # By source.
    related: list[list[str]] = field(default_factory=list)  # Those that its rules have used.
    doubts: list[str] = field(default_factory=list)  # The stalls that make its objects stale.
    start: float = -inf
    end: float = inf
    changed_at: float = 0.0
    is_in: bool = False
    fields: dict[str, Any] | None = None  # The state, while rules work on it.
    shown: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """How the doubts start that come from its own stalls. A source's name follows."""
        return "\t".join([*self.name, ""])


@cython.cfunc
def _entry_of(row: Row, objects: Any, progress: Any) -> Entry:
    numbers, related, doubts, start, end, changed_at = progress
    window = (-inf if start is None else start, inf if end is None else end)
    return Entry(
        row[:2], row[2], objects, numbers, related, doubts, *window, changed_at, row[5] > 0
    )


class WorkingSet:
    """`fetch` reads those of a kind from the store. Call `settle` before each commit."""

    def __init__(self, fetch: Callable[[str, list[str]], list[Row]], keep_s: float) -> None:
        self.showing: dict[str, list[Entry]] = {}  # By tag.
        self.unsent: dict[str, None] = {}  # The tags whose objects may differ from the bus's.
        self._entries: dict[Name, Entry] = {}
        self._changed: dict[Name, Entry] = {}
        self._visitors: list[Name] = []  # In memory only until the next commit, unless they stay.
        self._fetch = fetch
        self._keep_s = keep_s

    def __len__(self) -> int:
        return len(self._entries)

    def load(self, rows: list[Row]) -> None:
        objects = from_json(f"[{','.join([row[3] for row in rows])}]")
        progress = json.loads(f"[{','.join([row[4] for row in rows])}]")
        for row, shown, steps in zip(rows, objects, progress, strict=True):
            entry = _entry_of(row, shown, steps)
            self._entries[entry.name] = entry
            if entry.is_in:
                self._show(entry, tuple(entry.objects))

    def bring(self, names: Iterable[Name]) -> None:
        """One query for many."""
        absent: dict[str, Any] = {}  # The keys of each kind.
        for name in names:
            if name not in self._entries:
                absent.setdefault(name[0], {})[name[1]] = None
        for kind, keys in absent.items():
            self.load(self._fetch(kind, list(keys)))
            for name in [(kind, key) for key in keys]:
                self._visitors.append(name)
                if name not in self._entries and len(self._entries) < MAX_INSTANCES:
                    self._entries[name] = Entry(name)

    def get(self, name: Name) -> Entry:
        if name not in self._entries:
            self.bring([name])
            if name not in self._entries:
                raise OverflowError(f"the working set has its {MAX_INSTANCES:,} instances")
        return self._entries[name]

    def touch(self, entry: Entry) -> None:
        self._changed[entry.name] = entry

    def settle(self, now: float) -> tuple[list[Row], list[Name], list[str]]:
        """The rows to write, the instances to forget, and the tags that have lost an instance."""
        rows, forgotten, withdrawn = [], [], []
        for entry in self._changed.values():
            if entry.fields is not None:
                entry.state, entry.fields = to_json(entry.fields), None
            entry.is_in = entry.start <= now < entry.end
            due = entry.end if entry.is_in else entry.start
            if now >= entry.end:
                due = max(entry.end, entry.changed_at) + self._keep_s
            withdrawn += self._show(entry, tuple(entry.objects) if entry.is_in else ())
            if not entry.is_in:
                self._visitors.append(entry.name)
            if due <= now:
                forgotten.append(entry.name)
                continue
            start = entry.start if entry.start > -inf else None
            end = entry.end if entry.end < inf else None
            progress = [entry.next, entry.related, entry.doubts, start, end, entry.changed_at]
            texts = (entry.state, to_json(entry.objects), to_json(progress))
            rows.append((*entry.name, *texts, int(entry.is_in), due if isfinite(due) else None))
        for name in self._visitors:
            if name in self._entries and not self._entries[name].is_in:
                del self._entries[name]
        self._changed, self._visitors = {}, []
        return rows, forgotten, withdrawn

    def _show(self, entry: Entry, tags: tuple[str, ...]) -> list[str]:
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
            if entry not in (rivals := self.showing.setdefault(tag, [])):
                rivals.append(entry)
                if len(rivals) > 1:  # The same one must win, whichever came first.
                    rivals.sort(key=lambda one: one.name)
                    _log.warning("several instances show %s: it is %s %s's", tag, *rivals[0].name)
        entry.shown = tags
        return gone
