"""The state of the recorded objects at one time, and its encoding in a checkpoint."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import odsbus
from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons._recording.scope import overlaps

WATCHES_PART = ""  # The `domain` of the checkpoint part that holds the watches' sync status.
_OBJECTS_PER_PART = 1000
_CATCH_UP_S = 0.1


@dataclass(slots=True)
class RecordedObject:
    """One object as the recorder's watch saw it. `claim` is its owner's claim, in hex."""

    attributes: dict[str, Any]
    stale: bool
    claim: str


class RecordedState:
    """The objects and the watches' sync status that result from applying log entries in order."""

    def __init__(self) -> None:
        self.domains: dict[str, dict[str, RecordedObject]] = {}
        # By pattern, such as `*.FDS.>`: the missing hosts if the watch is in sync, or else the
        # reason why it is not.
        self.watches: dict[str, list[str] | str] = {}
        self.late: list[Any] = [0.0, ""]  # Until when the recorder's timestamps were late, and why.

    def count(self) -> int:
        return sum(map(len, self.domains.values()))

    def objects(self) -> Iterator[tuple[str, str, RecordedObject]]:
        """Yields each object with its domain and tag."""
        for domain, objects in self.domains.items():
            for tag, recorded in objects.items():
                yield domain, tag, recorded

    def apply(
        self, kind: str, domain: Any, name: Any, value: Any, reason: Any, stale: Any, claim: Any
    ) -> None:
        if kind == "changed":
            self.domains[domain][name].attributes.update(value)
        elif kind in ("created", "live"):
            self.domains.setdefault(domain, {})[name] = RecordedObject(value, bool(stale), claim)
        elif kind == "stale":
            recorded = self.domains[domain][name]
            recorded.stale, recorded.claim = True, claim or recorded.claim
        elif kind == "deleted":
            del self.domains[domain][name]
            if not self.domains[domain]:
                del self.domains[domain]
        elif kind in ("gap", "synced") and domain is not None:
            self.watches[f"{domain}.{name}"] = reason if kind == "gap" else value
        elif kind == "gap" and value:
            self.late = [value["until"] + _CATCH_UP_S, reason]
        elif kind == "start":
            self.watches = dict.fromkeys(value["objects"], "the recorder was starting")
        elif kind == "hole":
            self.watches = dict.fromkeys(self.watches, reason)
            for _, _, recorded in self.objects():
                recorded.stale = True

    def sync_status(self, domain: str, tags: str, at: float) -> odsbus.Synced | odsbus.Gap:
        if at < self.late[0]:
            return odsbus.Gap(self.late[1])
        wanted = f"{domain}.{tags}"
        statuses = [one for pattern, one in self.watches.items() if overlaps(pattern, wanted)]
        for reason in [one for one in statuses if isinstance(one, str)]:
            return odsbus.Gap(reason)
        if not statuses:
            return odsbus.Gap(f"{wanted} was not being recorded")
        return odsbus.Synced(sorted({host for missing in statuses for host in missing}))

    def missing(self) -> list[str]:
        lists = [one for one in self.watches.values() if isinstance(one, list)]
        return sorted({host for missing in lists for host in missing})

    def checkpoint_parts(self) -> Iterator[tuple[str, int, bytes]]:
        yield WATCHES_PART, 0, zlib.compress(json.dumps([self.watches, self.late]).encode())
        for domain, objects in self.domains.items():
            rows = [[tag, one.attributes, one.stale, one.claim] for tag, one in objects.items()]
            for start in range(0, len(rows), _OBJECTS_PER_PART):
                text = to_json(rows[start : start + _OBJECTS_PER_PART])
                yield domain, start // _OBJECTS_PER_PART, zlib.compress(text.encode(), 1)

    def load_checkpoint_part(self, domain: str, data: bytes) -> None:
        text = zlib.decompress(data).decode()
        if domain == WATCHES_PART:
            self.watches, self.late = json.loads(text)
            return
        objects = self.domains.setdefault(domain, {})
        for tag, *fields in from_json(text):
            objects[tag] = RecordedObject(*fields)
