"""The objects that one watch shows, and the events that bring them in line with the daemon's."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from odsbus._bounded import BoundedDict
from odsbus._client.core.objects.freshness import owner_ids
from odsbus._events import Changed, Created, Deleted, Live, Stale, Synced, WatchEvent
from odsbus._protocol import kinds
from odsbus._protocol.atomic_runs import MAX_BATCH_CHANGES, SEED_OF_GROUP
from odsbus._protocol.kinds import Claim
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus._protocol.values.copies import copied
from odsbus._protocol.values.encode import encode

_OWNERSHIP = slice(0, 16)  # Epoch and host, in a packed claim.

# By tag: the claim and the attributes, and perhaps also the stamp and the owner's name.
RememberedObjects = Mapping[str, tuple[Any, ...]]


class ViewEntry(AttributeStore):
    """One object in a view. `confirmed` is the view's sequence number at its last full state."""

    __slots__ = (
        *("claim", "confirmed", "is_lapsed", "owner", "reason", "stale", "status"),
        *("history", "interval_s", "owner_reason", "written_at"),
    )

    def __init__(
        self, attributes: dict[str, Any], stamp: bytes | None, claim: Claim, sequence: int
    ) -> None:
        super().__init__(copied(attributes), stamp)
        self.take_claim(claim)
        self.stale = claim.status != kinds.LIVE
        self.reason = claim.describe_status() if self.stale else ""  # Meaningful only while stale.
        self.is_lapsed = False  # It is stale by the clock alone: the daemon has not said so.
        self.confirmed = sequence
        self.written_at: float | None = None  # A standby member notes when it read the last write.

    def take_claim(self, claim: Claim) -> None:
        self.claim, self.status, self.owner = claim.pack(), claim.status, claim.owner or None
        # A standby member takes these over with the object.
        self.history, self.interval_s = claim.history, claim.interval_s
        self.owner_reason = claim.reason

    def stale_event(self, tag: str, claim: Claim, reason: str) -> Stale | None:
        """For an object that is stale under that claim. A display shows the reason that an owner
        gives, so it is told again when such a reason comes or goes."""
        is_owners = self.reason == self.owner_reason or reason == claim.reason
        is_news = not self.stale or (is_owners and reason != self.reason)
        return Stale(tag, reason) if is_news else None


class _Refresh(NamedTuple):
    """An object has come again in full, with other values than the view has."""

    event: Changed
    attributes: dict[str, Any]
    stamp: bytes | None


class View:
    """The objects as the application knows them: they change only when an event is handed out.

    The first event of a batch brings the changes of all its events.
    """

    def __init__(self) -> None:
        self.entries: dict[str, ViewEntry] = {}
        self.synced = False  # From a Synced to the next Gap.
        self.missing: list[str] = []
        self.is_complete = False  # No missing host is known to have objects in its domain.
        self.lapsed: dict[int, int] = {}  # The owners and hosts that are a lease behind.
        # Events to hand out before the next record. A bare tag becomes Stale, Live or nothing,
        # depending on `lapsed` at that time.
        self.queued: deque[Stale | _Refresh | Synced | str] = deque()
        self.broken_at = -1  # Objects confirmed up to this sequence number may have changed since.
        self._sequence = 0
        self.has_batches = False  # Some of its records have come in an atomic run.
        # For a standby member: the latest deletions in its group's batches, by tag.
        self.deletions = BoundedDict[str, Claim](MAX_BATCH_CHANGES)
        # A recorder gives it a dict, and takes from it the owners who have deleted their objects.
        self.deleters: dict[str, str | None] | None = None

    def seeds(self) -> list[tuple[str, bytes]]:
        """Tags and claims, longest unconfirmed first, so that even a slow watch refreshes each."""
        ordered = sorted(self.entries.items(), key=lambda item: item[1].confirmed)
        return [(tag, self._seed_claim(entry)) for tag, entry in ordered]

    def _seed_claim(self, entry: ViewEntry) -> bytes:
        if self.has_batches and entry.history:
            return kinds.unpack_claim(entry.claim).having(SEED_OF_GROUP).pack()
        return entry.claim[: kinds.CLAIM_BYTES]

    def remember(self, objects: RememberedObjects) -> None:
        """Start with the objects of an earlier watch, all stale."""
        for tag, (packed, attributes, *rest) in objects.items():
            if len(packed) != kinds.CLAIM_BYTES:
                raise ValueError(f"the claim of {tag!r} is not one that a watch has given")
            stamp, owner = rest or (None, "")
            claim = kinds.unpack_claim(packed)._replace(status=kinds.DAEMON_LOST, owner=owner or "")
            self.entries[tag] = entry = ViewEntry(attributes, stamp, claim, self._sequence)
            entry.claim = packed

    def is_confirmed_live(self, tag: str) -> bool:
        entry = self.entries.get(tag)
        return entry is not None and not entry.stale and entry.confirmed > self.broken_at

    def mark_unconfirmed(self) -> None:
        """Events were dropped, so each object is in doubt until the daemon has sent it again."""
        self.broken_at, self.synced = self._sequence, False

    def end(self) -> None:
        """The watch has ended, so all its objects are stale."""
        self.synced = False
        self.queued.clear()
        for entry in self.entries.values():
            entry.stale, entry.reason = True, "watch closed"

    def queue_stale_by_status(self, status: int) -> None:
        self.queue_stale(kinds.reason(status))

    def queue_stale(self, why: str) -> None:
        self.queued.clear()  # The watch is opened anew, and gets any change that it lacks.
        self.queued.extend(
            Stale(tag, why) for tag, entry in self.entries.items() if not entry.stale
        )

    def queue_synced(self) -> None:
        if self.synced:
            self.queued.append(Synced(list(self.missing)))

    def follow_lapsed(self, lapsed: dict[int, int]) -> None:
        if changed := lapsed.keys() ^ self.lapsed.keys():
            self.lapsed.clear()
            self.lapsed.update(lapsed)
            self.queued.extend(
                tag
                for tag, entry in self.entries.items()
                if (entry.is_lapsed or not entry.stale)
                and not changed.isdisjoint(owner_ids(entry.claim))
            )

    def pop_queued(self) -> WatchEvent | None:
        event = self.queued.popleft()
        if isinstance(event, Synced):
            return event if self.synced else None
        if isinstance(event, str):
            return self._apply_lapsed(event)
        if isinstance(event, _Refresh):
            if entry := self.entries.get(event.event.tag):
                entry.load(copied(event.attributes), event.stamp)
            return event.event if entry else None
        if (entry := self.entries.get(event.tag)) is None or entry.stale:
            return None
        entry.stale, entry.reason = True, event.reason
        return event

    def apply_synced(self, missing: list[str], is_complete: bool) -> Synced:
        self.missing, self.is_complete = list(missing), is_complete or not missing
        self.synced = True
        return Synced(missing)

    def apply_status(self, tag: str, claim: Claim) -> WatchEvent | None:
        if (entry := self.entries.get(tag)) is None:
            return None
        if claim.status >= kinds.DELETED:
            del self.entries[tag]
            if self.deleters is not None and claim.status == kinds.DELETED:
                is_known = entry.claim[_OWNERSHIP] == claim.pack()[_OWNERSHIP]
                is_known &= entry.confirmed > self.broken_at
                is_known &= entry.status in (kinds.LIVE, kinds.MARKED)
                self.deleters[tag] = entry.owner if is_known else None
            return Deleted(tag, claim.describe_status())
        event = entry.stale_event(tag, claim, claim.describe_status())
        entry.is_lapsed, entry.status, entry.reason = False, claim.status, claim.describe_status()
        entry.stale = True
        return event

    def apply_state(
        self, tag: str, claim: Claim, attributes: dict[str, Any], stamp: bytes | None
    ) -> WatchEvent | None:
        packed, old = claim.pack(), self.entries.get(tag)
        lapse = kinds.LIVE if claim.status else self._lapsed_status(packed)
        stale = bool(claim.status or lapse)
        reason = claim.having(claim.status or lapse).describe_status() if stale else ""
        self._sequence += 1
        if old is None:
            self.deletions.pop(tag, None)
            self.entries[tag] = new = ViewEntry(attributes, stamp, claim, self._sequence)
            new.stale, new.reason, new.is_lapsed = stale, reason, bool(lapse)
            return Created(tag, attributes, stale)
        if not stale and (old.stale or old.claim[_OWNERSHIP] != packed[_OWNERSHIP]):
            self.entries[tag] = ViewEntry(attributes, stamp, claim, self._sequence)
            return Live(tag, attributes)
        event: WatchEvent | None = old.stale_event(tag, claim, reason) if stale else None
        # Ignore the values of a stale copy with an older claim, which another host may still hold.
        if not (claim.status and claim[:2] < kinds.unpack_claim(old.claim)[:2]):
            old.take_claim(claim)
            if change := _difference(tag, old.attributes, attributes):
                self.queued.appendleft(_Refresh(change, attributes, stamp))
            else:
                old.load(attributes, stamp)
        if stale:
            old.stale, old.reason = True, reason
        old.is_lapsed = bool(lapse)
        event = event or (self.pop_queued() if self.queued else None)
        old.confirmed = self._sequence
        return event

    def _lapsed_status(self, claim: bytes) -> int:
        if not self.lapsed:
            return kinds.LIVE
        host, session = owner_ids(claim)
        return self.lapsed.get(host) or self.lapsed.get(session, kinds.LIVE)

    def _apply_lapsed(self, tag: str) -> Stale | Live | None:
        if (entry := self.entries.get(tag)) is None:
            return None
        status = self._lapsed_status(entry.claim)
        if status and not entry.stale:
            entry.stale, entry.is_lapsed, entry.reason = True, True, kinds.reason(status)
            return Stale(tag, entry.reason)
        if not status and entry.is_lapsed and entry.confirmed > self.broken_at:
            entry.stale = entry.is_lapsed = False
            return Live(tag, entry.copy_attributes())
        return None


def _difference(tag: str, old: dict[str, Any], new: dict[str, Any]) -> Changed | None:
    if comparable_form(old) == comparable_form(new):
        return None
    removed = [name for name in old if name not in new]
    changes = {
        name: value
        for name, value in new.items()
        if name not in old or comparable_form(old[name]) != comparable_form(value)
    }
    return Changed(tag, changes, removed=removed) if changes or removed else None


def comparable_form(value: object) -> bytes | str:
    """A form for comparing values, in which 1 differs from True and 1.0, and NaN equals NaN."""
    try:
        return encode(value)
    except ValueError:  # Such as an `unsigned long long` over 63 bits.
        return repr(value)
