"""Publishes a live monitor's alerts as `ALERT.<rule>.<key>` objects."""

import hashlib
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import odsbus
from odsbus.daemons.monitor.evaluation.rule import AlertChange

MAX_VALUE_CHARACTERS = 10_000
MAX_LIST_ITEMS = 1000
_MAX_KEY_BYTES = 80
_NEEDS_ESCAPE = re.compile(r"[^\w\-:+=@/,]")


def tag_of(rule: str, key: str) -> str:
    """Escapes the key into one subject token. Different keys give different tokens."""
    token = _NEEDS_ESCAPE.sub(lambda one: "".join(f"%{byte:02X}" for byte in one[0].encode()), key)
    if len(token.encode()) > _MAX_KEY_BYTES:
        head = token.encode()[: _MAX_KEY_BYTES - 17].decode(errors="ignore")
        token = f"{head}~{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return f"ALERT.{rule}.{token}"


@dataclass(slots=True)
class _PublishedAlert:
    """An alert's object on the bus, and the attributes last written to it."""

    owned: odsbus.OwnedObject
    attributes: dict[str, Any]
    change: AlertChange


class AlertPublisher:
    """Creates, updates and deletes alert objects, and keeps them stale while their tracks are."""

    def __init__(self, domain: odsbus.Domain) -> None:
        self._domain = domain
        self._published: dict[str, _PublishedAlert] = {}  # By tag.
        self._is_all_stale = self._is_partial = False
        self._stale: Collection[str] = ()

    def tags(self) -> set[str]:
        return set(self._published)

    def set_staleness(self, is_all_stale: bool, is_partial: bool, stale: Collection[str]) -> None:
        """Updates the alerts' staleness at once, without waiting for a cycle.

        `is_all_stale`: no track can be trusted. `is_partial`: there may be unknown tracks. `stale`:
        the aircraft whose tracks are stale.
        """
        if (is_all_stale, is_partial, stale) != (self._is_all_stale, self._is_partial, self._stale):
            self._is_all_stale, self._is_partial = is_all_stale, is_partial
            self._stale = frozenset(stale)
            self.publish([published.change for published in self._published.values()])

    def publish(self, changes: Iterable[AlertChange]) -> None:
        new: dict[str, tuple[dict[str, Any], AlertChange]] = {}
        for change in changes:
            tag, attributes = tag_of(change.view.name, change.alert.key), self._attributes(change)
            if published := self._published.get(tag):
                published.change = change
                if published.attributes != attributes:
                    self._write(published, attributes)
            elif change.alert.has_ended or attributes["stale"]:
                # An alert that began and ended within one batch is still published, for recorders.
                owned = self._domain.create(tag, attributes, stale=attributes["stale"])
                self._published[tag] = _PublishedAlert(owned, attributes, change)
            else:
                new[tag] = attributes, change
            if change.alert.has_ended:
                self._end(self._published.pop(tag))
        if new:
            created = self._domain.create_all({tag: one[0] for tag, one in new.items()})
            for tag, owned in created.items():
                self._published[tag] = _PublishedAlert(owned, *new[tag])

    def _end(self, published: _PublishedAlert) -> None:
        """Its last change gives a recording what a printed line has: its end, and its peak."""
        change = published.change
        peak = change.attributes(list(map(_bounded, change.alert.peak)))
        last = {name: one for name, one in peak.items() if published.attributes[name] != one}
        with suppress(odsbus.NotOwner):
            published.owned.update(
                last | {"end": change.alert.end}, stale=published.attributes["stale"]
            )
            published.owned.delete()

    def _write(self, published: _PublishedAlert, attributes: dict[str, Any]) -> None:
        before, published.attributes = published.attributes, attributes
        owned, stale = published.owned, attributes["stale"]
        with suppress(odsbus.NotOwner):  # It was purged while it was stale.
            if not (stale and before["stale"]):
                owned.update({name: one for name, one in attributes.items() if before[name] != one})
                if stale:
                    owned.mark_stale()
                return
        published.owned = self._domain.create(owned.tag, attributes, stale=stale)

    def _attributes(self, change: AlertChange) -> dict[str, Any]:
        alert, stale = change.alert, self._stale
        if alert.aircraft:
            has_stale = bool(stale) and any(name in stale for name in alert.aircraft)
        else:  # An alert that names no aircraft may depend on any of them.
            has_stale = bool(stale) or self._is_partial
        return {
            "rule": change.view.name,
            "aircraft": _bounded(list(alert.aircraft)),
            "start": alert.start,
            "stale": alert.stale or has_stale or self._is_all_stale,
            **change.attributes(list(map(_bounded, alert.values))),
        }


def _bounded(value: Any) -> Any:
    if type(value) is list:
        return [one and one[:200] for one in value[:MAX_LIST_ITEMS]]
    return value[:MAX_VALUE_CHARACTERS] if type(value) is str else value
