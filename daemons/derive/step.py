"""One call of the user's code. It works on copies, which count only if it returns."""

from typing import Any

import cython

import odsbus
from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons.derive.working_set import Entry, WorkingSet

_MAX_RELATED = 100  # That an instance remembers, for their staleness: the latest.

Instance = odsbus.derive.Instance


class Step:
    """`begin`, call the code, and `commit`. One serves for all: it is used for every input."""

    def __init__(self, working_set: WorkingSet, domain: str) -> None:
        self._working_set = working_set
        self._domain = domain
        self._published: list[tuple[str, Any]] = []
        self._used: dict[Entry, tuple[Instance[Any], type]] = {}

    def begin(self, kind: type, entry: Entry) -> Instance[Any]:
        self._published, self._used = [], {}
        return self._use(kind, entry)

    def _find(self, kind: type, key: str) -> Instance[Any]:
        odsbus.derive._field_names(kind)  # Raises unless it can be a state.
        entry = self._working_set.get((kind.__name__, key))
        return self._used[entry][0] if entry in self._used else self._use(kind, entry)

    def _use(self, kind: type, entry: Entry) -> Instance[Any]:
        if entry.fields is None:
            entry.fields = from_json(entry.state)
        state = odsbus.derive._state_of(kind, entry.fields)
        instance = Instance(entry.name[1], state, self._domain, self._find, self._published)
        self._used[entry] = (instance, kind)
        return instance

    def commit(self, now: float, messages: list[tuple[str, str]]) -> None:
        """A state that cannot be stored raises before anything changes."""
        changes = []
        for entry, (instance, kind) in self._used.items():
            changes.append((entry, instance, odsbus.derive._fields_of(kind, instance)))
        for entry, instance, fields in changes:
            assert entry.fields is not None
            entry.fields.update(fields)  # One that the rules no longer have is kept.
            entry.changed_at = now
            for tag, attributes in instance._shown.items():
                if attributes is None:
                    entry.objects.pop(tag, None)
                else:
                    entry.objects[tag] = attributes
            if instance._window:
                entry.start, entry.end = instance._window
            self._working_set.touch(entry)
        if len(changes) > 1:
            _relate(list(self._used))
        for subject, value in self._published:
            messages.append((subject, to_json(value)))


@cython.cfunc
def _relate(used: list[Entry]) -> None:
    first, *others = used
    doubts = [one for one in first.doubts if one.startswith(first.label)]
    for entry in others:
        name = list(entry.name)
        first.related = [*(one for one in first.related if one != name), name]
        entry.doubts += [one for one in doubts if one not in entry.doubts]
    if not doubts:  # Each of those in doubt must be told when that ends.
        del first.related[:-_MAX_RELATED]
