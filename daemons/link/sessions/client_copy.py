"""A watch's objects at the gateway, what its client has of them, and the difference."""

from collections.abc import Callable
from typing import Any

import odsbus
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import filters
from odsbus.transports.datalink.differences import differences, fingerprint
from odsbus.transports.datalink.packing import Fields
from odsbus.transports.datalink.terms import SessionTerms

State = tuple[dict[str, Any], str]  # The attributes, and why the object is stale or "".
ObjectEvent = odsbus.Created | odsbus.Changed | odsbus.Live | odsbus.Stale | odsbus.Deleted

_MAY_BE_MISSING = "?"  # In place of a fingerprint, once the client has been told so.


class ClientCopy:
    """Follows the bus's events, and builds the update that brings one object up to date."""

    def __init__(self, asked: Fields, terms: Callable[[], SessionTerms]) -> None:
        self.objects: dict[str, State] = {}
        # What the client has of each object: the state last sent, or the fingerprint that it gave.
        self.client_has: dict[str, State | str] = dict(asked["value"])
        self._domain, self._terms = asked["domain"], terms
        self._attributes = None if asked["attributes"] is None else set(asked["attributes"])
        self._takes_removals = bool(asked.get("extended"))
        self._deleted: dict[str, str] = {}
        # The objects that have lost attributes to `remove`, and not to a new creation.
        self._with_removals: set[str] = set()

    def subject(self, tag: str) -> str:
        return f"ODS.{self._domain}.create.{tag}"

    def apply(self, event: ObjectEvent) -> None:
        tag, objects = event.tag, self.objects
        if not isinstance(event, odsbus.Changed | odsbus.Stale):
            self._with_removals.discard(tag)
        match event:
            case odsbus.Deleted():
                del objects[tag]
                if tag in self.client_has:
                    self._deleted[tag] = event.reason
            case odsbus.Created():
                objects[tag] = event.attributes, "it is stale on the bus" * event.stale
            case odsbus.Live():
                objects[tag] = event.attributes, ""
            case odsbus.Changed():
                attributes = objects[tag][0] | event.attributes
                for name in event.removed:
                    attributes.pop(name, None)
                    self._with_removals.add(tag)
                objects[tag] = attributes, objects[tag][1]
            case odsbus.Stale():
                objects[tag] = objects[tag][0], event.reason

    def next_update(self, tag: str, is_synced: bool, is_complete: bool) -> Fields | None:
        """None if the client needs none. From now on the client is taken to have it."""
        client_has, reason = self.client_has.get(tag), self._deleted.pop(tag, "")
        is_removal = self._takes_removals and tag in self._with_removals
        self._with_removals.discard(tag)
        if tag not in self.objects and not reason and client_has:
            if not is_synced:
                return None
            if not is_complete:
                self.client_has[tag] = _MAY_BE_MISSING
                update = {"partial": 1, "stale": "its host may be missing", "value": {}}
                return None if client_has == _MAY_BE_MISSING else update
        state = self._wanted(tag)
        if state is None:
            gone = "filtered" if tag in self.objects else reason or "deleted"
            return {"deleted": gone} if self.client_has.pop(tag, None) else None
        self.client_has[tag] = state
        return _difference(client_has, state, is_removal)

    def _wanted(self, tag: str) -> State | None:
        if tag not in self.objects:
            return None
        attributes, stale = self.objects[tag]
        content = MessageContent(self.subject(tag), attributes)
        settings = self._terms().settings(content.subject)
        if filters.drop_reason(content, settings):
            return None
        kept = filters.projected(content, settings)[0]
        if self._attributes is not None:
            kept = {name: one for name, one in kept.items() if name in self._attributes}
        return kept, stale


def _difference(client_has: State | str | None, state: State, is_removal: bool) -> Fields | None:
    attributes, stale = state
    fields: Fields = {"stale": stale} if stale else {}
    if isinstance(client_has, str) and client_has == fingerprint(attributes, bool(stale)):
        # A fingerprint leaves out the reason.
        return fields | {"partial": 1, "value": {}} if stale else None
    if isinstance(client_has, tuple):
        before, stale_before = client_has
        if is_removal and (removed := [name for name in before if name not in attributes]):
            fields["removed"] = removed
            before = {name: one for name, one in before.items() if name in attributes}
        changes = differences(before, attributes)
        if changes == {} and stale == stale_before and "removed" not in fields:
            return None
        if changes is not None:
            return fields | {"partial": 1, "value": changes}
    return fields | {"value": attributes}
