"""The state of the recorded objects at one time, and its encoding in a checkpoint."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import odsbus
from odsbus._protocol.history import times_by_name
from odsbus._protocol.stamps import UNKNOWN_TIME
from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons._recording.event_details import Stamp, removed_by
from odsbus.daemons._recording.scope import overlaps

WATCHES_PART = ""  # The `domain` of the checkpoint part that holds the watches' sync status.
RECORDER_AWAY = "recorder away"
_OBJECTS_PER_PART = 1000
_CATCH_UP_S = 0.1


@dataclass(slots=True)
class RecordedObject:
    """One object as the recorder's watch saw it. `claim` is its owner's claim, in hex."""

    attributes: dict[str, Any]
    stale: bool
    claim: str
    reason: str | None = None  # Why it is stale.
    owner: str | None = None
    revision: int = 0
    times: dict[str, int] = field(default_factory=dict)  # In microseconds since 1970.

    def change(self, changes: dict[str, Any], stamp: Stamp) -> None:
        self.attributes.update(changes)
        if len(stamp) == 2:  # The usual case, which is worth a quicker way.
            self.revision, time = stamp
            for name in changes:
                self.times[name] = time
        else:
            self.revision = stamp[0] if stamp else 0
            self.times.update(times_by_name(changes, stamp))

    def stamp(self) -> Stamp:
        """For all attributes."""
        times = [self.times.get(name, UNKNOWN_TIME) for name in self.attributes]
        return [self.revision, *(times[:1] if len(set(times)) == 1 else times)]


class RecordedState:
    """The objects and the watches' sync status that result from applying log entries in order."""

    def __init__(self) -> None:
        self.domains: dict[str, dict[str, RecordedObject]] = {}
        # By pattern, such as `*.FDS.>`: the missing hosts if the watch is in sync, or else the
        # reason why it is not.
        self.watches: dict[str, list[str] | str] = {}
        self.late: list[Any] = [0.0, ""]  # Until when the recorder's timestamps were late, and why.
        self.has_batches = False  # The recorder has seen a batch. Only checkpoints keep this.

    def count(self) -> int:
        return sum(map(len, self.domains.values()))

    def objects(self) -> Iterator[tuple[str, str, RecordedObject]]:
        """Yields each object with its domain and tag."""
        for domain, objects in self.domains.items():
            for tag, recorded in objects.items():
                yield domain, tag, recorded

    def apply(
        self,
        kind: str,
        domain: Any,
        name: Any,
        value: Any,
        reason: Any,
        stale: Any,
        claim: Any,
        stamp: Stamp = (),
        owner: str | None = None,
    ) -> None:
        if kind == "changed":
            recorded = self.domains[domain][name]
            recorded.change(value, stamp)
            for removed in removed_by(kind, reason):
                del recorded.attributes[removed], recorded.times[removed]
        elif kind in ("created", "live"):
            recorded = RecordedObject({}, bool(stale), claim, reason, owner)
            recorded.change(value, stamp)
            self.domains.setdefault(domain, {})[name] = recorded
        elif kind == "stale":
            recorded = self.domains[domain][name]
            recorded.stale, recorded.claim, recorded.reason = True, claim or recorded.claim, reason
            recorded.owner = owner or recorded.owner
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
                if not recorded.stale:
                    recorded.stale, recorded.reason = True, RECORDER_AWAY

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
        # Each part has two zlib streams: the first release writes, and reads, only the first.
        heads = [self.watches, self.late], {"has_batches": self.has_batches}
        yield WATCHES_PART, 0, b"".join(zlib.compress(json.dumps(one).encode()) for one in heads)
        for domain, objects in self.domains.items():
            items = list(objects.items())
            for start in range(0, len(items), _OBJECTS_PER_PART):
                some = items[start : start + _OBJECTS_PER_PART]
                rows = [[tag, one.attributes, one.stale, one.claim] for tag, one in some]
                details = [[one.reason, one.owner, one.stamp()] for _, one in some]
                streams = [zlib.compress(to_json(one).encode(), 1) for one in (rows, details)]
                yield domain, start // _OBJECTS_PER_PART, b"".join(streams)

    def load_checkpoint_part(self, domain: str, data: bytes, only_tag: str | None = None) -> None:
        stream = zlib.decompressobj()
        text = stream.decompress(data).decode()
        if not stream.eof:
            raise ValueError("a checkpoint is cut short")
        if domain == WATCHES_PART:
            self.watches, self.late = json.loads(text)
            if stream.unused_data:
                self.has_batches = json.loads(zlib.decompress(stream.unused_data))["has_batches"]
            return
        if only_tag is not None and to_json(only_tag) not in text:
            return
        rows, objects = from_json(text), self.domains.setdefault(domain, {})
        details: list[Any] = [[None, None, ()]] * len(rows)
        if stream.unused_data:
            details = json.loads(zlib.decompress(stream.unused_data))
        for (tag, attributes, *status), (reason, owner, stamp) in zip(rows, details, strict=True):
            if only_tag in (None, tag):
                objects[tag] = recorded = RecordedObject({}, status[0], status[1], reason, owner)
                recorded.change(attributes, stamp)
