"""Applies a watch's `where` and `deadband`, so that its client is not woken for the rest."""

from typing import Any

from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import Spec
from odsbus._protocol.values.decode import IdlValue
from odsbus._protocol.watch_filters import is_number


class WatchFilter:
    """Knows which objects its client has, and the value that it has of each with a deadband."""

    def __init__(self, spec: Spec) -> None:
        self._shown: dict[bytes, dict[str, Any]] = {}
        self._bands: dict[str, float] = spec.get("deadband", {})
        self._defaults: dict[str, Any] = spec.get("defaults", {})
        self._conditions = {
            name: {_comparable(one) for one in wanted} if type(wanted) is list else wanted
            for name, wanted in spec.get("where", {}).items()
        }

    def depends_on(self, changes: dict[str, Any]) -> bool:
        return not self._conditions.keys().isdisjoint(changes)

    def is_shown(self, key: bytes) -> bool:
        return key in self._shown

    def admits(self, claim: kinds.Claim, attributes: dict[str, Any]) -> bool:
        """An attribute that is absent counts as its default, or None. While an owner's changes are
        held back, its object may have come to match unseen."""
        return claim.status == kinds.HELD_BACK or all(
            _meets(_plain(attributes.get(name, self._defaults.get(name))), one)
            for name, one in self._conditions.items()
        )

    def note_status(self, key: bytes, claim: kinds.Claim, is_seed: bool) -> bool:
        """Returns whether the client has the object, and so needs its status."""
        has_it = is_seed or key in self._shown
        if claim.status >= kinds.DELETED:
            self._shown.pop(key, None)
        elif is_seed:
            self._shown.setdefault(key, {})
        return has_it

    def note_shown(self, key: bytes, attributes: dict[str, Any]) -> None:
        self._shown[key] = {}
        self.note_sent(key, attributes)

    def note_sent(self, key: bytes, attributes: dict[str, Any]) -> None:
        sent = self._shown.setdefault(key, {})
        sent.update({name: _plain(attributes[name]) for name in self._bands if name in attributes})

    def beyond_deadband(self, key: bytes, changes: dict[str, Any]) -> dict[str, Any]:
        """The changes to send. Each is compared with the value last sent, so a slow drift shows."""
        sent = self._shown[key]
        return {
            name: value
            for name, value in changes.items()
            if name not in sent or not _is_within(_plain(value), sent[name], self._bands[name])
        }


def _plain(value: Any) -> Any:
    try:
        return value.value if type(value) is IdlValue else value
    except ValueError:  # It has no plain form, so it meets no condition.
        return value


def _comparable(value: object) -> tuple[bool, object]:
    return type(value) is bool, value  # True is not 1 here, though 1.0 is.


def _meets(value: Any, wanted: set[tuple[bool, object]] | dict[str, Any]) -> bool:
    if isinstance(wanted, set):
        return type(value) not in (list, dict) and _comparable(value) in wanted
    is_text = type(next(iter(wanted.values()))) is str
    if not (type(value) is str if is_text else is_number(value)):
        return False
    is_below = "below" not in wanted or value < wanted["below"]
    return bool(is_below and wanted.get("low", value) <= value <= wanted.get("high", value))


def _is_within(new: Any, old: Any, band: float) -> bool:
    return is_number(new) and type(new) is type(old) and bool(abs(new - old) < band)
