"""Calls of the user's rules, whose effects count only if they return."""

from typing import Any

import cython

import odsbus
from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons.derive.working_set import InstanceEntry, WorkingSet

_MAX_RELATED = 100  # An instance remembers this many of the latest that its rules used.

Instance = odsbus.derive.Instance


class RuleCall:
    """Gives a rule copies of the instances, and applies its changes on `commit`.

    Call `begin`, then the rule, then `commit`. For speed, one object is reused for all inputs.
    """

    def __init__(self, working_set: WorkingSet, domain: str) -> None:
        self._working_set = working_set
        self._domain = domain
        self._published: list[tuple[str, Any]] = []
        self._used: dict[InstanceEntry, tuple[Instance[Any], type]] = {}

    def begin(self, kind: type, entry: InstanceEntry) -> Instance[Any]:
        self._published, self._used = [], {}
        return self._use(kind, entry)

    def _find(self, kind: type, key: str) -> Instance[Any]:
        odsbus.derive._field_names(kind)  # Raises unless it can be a state.
        entry = self._working_set.get((kind.__name__, key))
        return self._used[entry][0] if entry in self._used else self._use(kind, entry)

    def _use(self, kind: type, entry: InstanceEntry) -> Instance[Any]:
        if entry.fields is None:
            entry.fields = from_json(entry.state)
        state = odsbus.derive._state_of(kind, entry.fields)
        instance = Instance(entry.name[1], state, self._domain, self._find, self._published)
        self._used[entry] = (instance, kind)
        return instance

    def commit(self, now: float, messages: list[tuple[str, str]]) -> None:
        """If a state cannot be stored, this raises before anything has changed."""
        changes = []
        for entry, (instance, kind) in self._used.items():
            changes.append((entry, instance, odsbus.derive._fields_of(kind, instance)))
        for entry, instance, fields in changes:
            assert entry.fields is not None
            entry.fields.update(fields)  # A field that the rules no longer declare is kept.
            entry.changed_at = now
            for tag, attributes in instance._shown.items():
                if attributes is None:
                    entry.objects.pop(tag, None)
                else:
                    entry.objects[tag] = attributes
            if instance._window:
                entry.start, entry.end = instance._window
            self._working_set.mark_changed(entry)
        if len(changes) > 1:
            _relate(list(self._used))
        for subject, value in self._published:
            messages.append((subject, to_json(value)))


@cython.cfunc
def _relate(used: list[InstanceEntry]) -> None:
    """Records that the first instance used the others, and passes its staleness on to them."""
    first, *others = used
    stale_causes = [one for one in first.stale_causes if one.startswith(first.label)]
    for entry in others:
        name = list(entry.name)
        first.related = [*(one for one in first.related if one != name), name]
        entry.stale_causes += [one for one in stale_causes if one not in entry.stale_causes]
    if not stale_causes:  # While it is stalled, all are needed, to be made live again afterwards.
        del first.related[:-_MAX_RELATED]
