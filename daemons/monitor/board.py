"""The objects that a live monitor owns. None is shown as live while it is in doubt."""

import hashlib
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import odsbus
from odsbus.daemons.monitor.engine import Change

MAX_VALUE_CHARACTERS = 10_000
MAX_LIST_ITEMS = 1000
_MAX_KEY_BYTES = 80
_UNFIT = re.compile(r"[^\w\-:+=@/,]")


def tag_of(rule: str, key: str) -> str:
    """The key becomes one token, and different keys different ones."""
    token = _UNFIT.sub(lambda one: "".join(f"%{byte:02X}" for byte in one[0].encode()), key)
    if len(token.encode()) > _MAX_KEY_BYTES:
        head = token.encode()[: _MAX_KEY_BYTES - 17].decode(errors="ignore")
        token = f"{head}~{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return f"ALERT.{rule}.{token}"


@dataclass(slots=True)
class Shown:
    owned: odsbus.OwnedObject
    attributes: dict[str, Any]
    change: Change


class Board:
    def __init__(self, domain: odsbus.Domain) -> None:
        self._domain = domain
        self._shown: dict[tuple[str, str], Shown] = {}
        self._is_blind = self._is_partial = False
        self._stale: Collection[str] = ()

    def tags(self) -> set[str]:
        return {shown.owned.tag for shown in self._shown.values()}

    def doubt(self, is_blind: bool, is_partial: bool, stale: Collection[str]) -> None:
        """At once, without waiting for a cycle.

        `is_blind` is about all tracks. `is_partial` means that there may be more than it knows.
        """
        if (is_blind, is_partial, stale) != (self._is_blind, self._is_partial, self._stale):
            self._is_blind, self._is_partial, self._stale = is_blind, is_partial, frozenset(stale)
            self.show([shown.change for shown in self._shown.values()])

    def show(self, changes: Iterable[Change]) -> None:
        new: dict[str, tuple[dict[str, Any], Change]] = {}
        for change in changes:
            key, attributes = (change.view.name, change.alert.key), self._attributes(change)
            shown = self._shown.get(key)
            if shown and shown.attributes != attributes:
                self._write(shown, attributes)
            if shown:
                shown.change = change
            elif change.alert.has_ended or attributes["stale"]:
                # One that began and ended within a batch is still told, for recorders.
                owned = self._domain.create(tag_of(*key), attributes, stale=attributes["stale"])
                self._shown[key] = Shown(owned, attributes, change)
            else:
                new[tag_of(*key)] = attributes, change
            if change.alert.has_ended:
                with suppress(odsbus.NotOwner):
                    self._shown.pop(key).owned.delete()
        if new:
            for tag, owned in self._domain.create_all(
                {tag: one[0] for tag, one in new.items()}
            ).items():
                attributes, change = new[tag]
                self._shown[change.view.name, change.alert.key] = Shown(owned, attributes, change)

    def _write(self, shown: Shown, attributes: dict[str, Any]) -> None:
        before, shown.attributes = shown.attributes, attributes
        with suppress(odsbus.NotOwner):  # It was purged while it was stale.
            if not (attributes["stale"] and before["stale"]):
                shown.owned.update(
                    {name: one for name, one in attributes.items() if before[name] != one}
                )
                if attributes["stale"]:
                    shown.owned.mark_stale()
                return
        shown.owned = self._domain.create(shown.owned.tag, attributes, stale=attributes["stale"])

    def _attributes(self, change: Change) -> dict[str, Any]:
        alert, stale = change.alert, self._stale
        if alert.aircraft:
            has_stale = bool(stale) and any(name in stale for name in alert.aircraft)
        else:  # It may be about any of them.
            has_stale = bool(stale) or self._is_partial
        return {
            "rule": change.view.name,
            "aircraft": _bounded(list(alert.aircraft)),
            "start": alert.start,
            "stale": alert.stale or has_stale or self._is_blind,
            **change.attributes(list(map(_bounded, alert.values))),
        }


def _bounded(value: Any) -> Any:
    if type(value) is list:
        return [one and one[:200] for one in value[:MAX_LIST_ITEMS]]
    return value[:MAX_VALUE_CHARACTERS] if type(value) is str else value
