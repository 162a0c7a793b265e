"""Works out which objects and which messages the recorder's patterns select."""

from collections.abc import Iterable
from dataclasses import dataclass

import odsbus
from odsbus._protocol.subjects import check_pattern, common, covers

MAX_PATTERNS = 64
_CREATIONS, _CHANGES = "ODS.*.create.>", "ODS.*.modify.>"


@dataclass(frozen=True)
class Scope:
    """The patterns that the recorder watches, and those that it subscribes to.

    The field names are stored, as the keys of the value of a `start` event.
    """

    objects: list[str]  # Each a domain, which may be `*`, and a pattern of tags.
    messages: list[str]

    @property
    def calls(self) -> list[str]:
        """The subjects of the calls that it may want, edits included."""
        edits = {f"ODS.{one.partition('.')[0]}.edit.*": None for one in self.objects}
        return [*(one for one in self.messages if not one.startswith("_")), *edits]


def matches(pattern: str, name: str) -> bool:
    return covers(pattern.encode(), name.encode())


def overlaps(pattern: str, other: str) -> bool:
    return common(pattern.encode(), other.encode()) is not None


def is_about_an_object(subject: str) -> bool:
    return matches(_CREATIONS, subject) or matches(_CHANGES, subject)


def scope_of(patterns: Iterable[str]) -> Scope:
    """Raises ValueError. Objects are selected by their creation subject, as in access rules."""
    checked = list(dict.fromkeys(check_pattern(one).decode() for one in patterns))
    if len(checked) > MAX_PATTERNS:
        raise ValueError(f"at most {MAX_PATTERNS} patterns can be recorded, not {len(checked)}")
    for pattern in [one for one in checked if matches(_CHANGES, one)]:
        raise ValueError(
            f"{pattern} has only changes. Objects are recorded whole, by the subject of their "
            "creation: give a pattern such as 'ODS.FRA.create.FDS.>' or 'ODS.FRA.>'"
        )
    public = [one for one in checked if not one.startswith("_")]
    creations = odsbus.relay.common(public, [_CREATIONS])
    objects = [".".join(one.split(".", 3)[1::2]) for one in creations]
    # ODS.FRA.> selects only objects. Subscribing to it too would deliver each change twice.
    others = [one for one in checked if not (one.startswith("ODS.") and overlaps(one, _CREATIONS))]
    widest = [one for one in others if not any(o != one and matches(o, one) for o in others)]
    return Scope(objects, widest)
