"""The objects that one watch shows, and the events that bring them in line with the daemon's."""

from collections import deque
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, Generic, TypeVar

from odsbus._client.core.objects.freshness import owner_ids
from odsbus._events import (
    Changed,
    Created,
    Deleted,
    Live,
    ObjectState,
    Stale,
    Synced,
    WatchEvent,
    attach_model,
)
from odsbus._protocol import kinds
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus._protocol.values.copies import copied
from odsbus._protocol.values.encode import encode
from odsbus._protocol.values.models import ModelType

_OWNERSHIP = slice(0, 16)  # Epoch and host, in a packed claim.
_STATUS = kinds.CLAIM_BYTES - 1
_UNCONFIRMED = "not confirmed in time"  # By the clock: no event has given a reason yet.

_Entry = TypeVar("_Entry", bound=AttributeStore)
RememberedObjects = Mapping[str, tuple[bytes, dict[str, Any]]]  # By tag: claim and attributes.


class ViewEntry(AttributeStore):
    """One object in a view. `confirmed` is the view's sequence number at its last full state."""

    __slots__ = ("claim", "confirmed", "history", "is_overdue", "reason", "stale")

    def __init__(
        self, attributes: dict[str, Any], claim: bytes, status: int, sequence: int
    ) -> None:
        super().__init__(attributes)
        self.claim = claim
        self.stale = status != kinds.LIVE
        self.reason = kinds.reason(status) if self.stale else ""  # Meaningful only while stale.
        self.is_overdue = False  # It is stale by the clock alone: the daemon has not said so.
        self.confirmed = sequence
        self.history = b""  # Kept only for a member of a standby group.


class View:
    """The objects as the application knows them: they change only when an event is handed out."""

    def __init__(self) -> None:
        self.entries: dict[str, ViewEntry] = {}
        self.synced = False  # From a Synced to the next Gap.
        self.missing: list[str] = []
        self.is_complete = False  # No missing host is known to have objects in its domain.
        self.overdue: dict[int, int] = {}  # The owners and hosts that are a lease behind.
        # Events to hand out before the next record. A bare tag becomes Stale, Live or nothing,
        # depending on `overdue` at that time.
        self.queued: deque[Stale | Changed | Synced | str] = deque()
        self.broken_at = -1  # Objects confirmed up to this sequence number may have changed since.
        self._sequence = 0
        # By overdue object: attributes that it no longer has, and that are None until it is live.
        self._removed: dict[str, set[str]] = {}

    def seeds(self) -> list[tuple[str, bytes]]:
        """Tags and claims, longest unconfirmed first, so that even a slow watch refreshes each."""
        ordered = sorted(self.entries.items(), key=lambda item: item[1].confirmed)
        return [(tag, entry.claim[: kinds.CLAIM_BYTES]) for tag, entry in ordered]

    def remember(self, objects: RememberedObjects) -> None:
        """Start with the objects of an earlier watch, all stale."""
        for tag, (claim, attributes) in objects.items():
            if len(claim) != kinds.CLAIM_BYTES:
                raise ValueError(f"the claim of {tag!r} is not one that a watch has given")
            self.entries[tag] = ViewEntry(
                copied(attributes), claim, kinds.DAEMON_LOST, self._sequence
            )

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

    def follow_overdue(self, overdue: dict[int, int]) -> None:
        if changed := overdue.keys() ^ self.overdue.keys():
            self.overdue.clear()
            self.overdue.update(overdue)
            self.queued.extend(
                tag
                for tag, entry in self.entries.items()
                if (entry.is_overdue or not entry.stale)
                and not changed.isdisjoint(owner_ids(entry.claim))
            )

    def pop_queued(self) -> WatchEvent | None:
        event = self.queued.popleft()
        if isinstance(event, Synced):
            return event if self.synced else None
        if isinstance(event, str):
            return self._apply_overdue(event)
        if (entry := self.entries.get(event.tag)) is None:
            return None
        if isinstance(event, Changed):
            entry.attributes.update(copied(event.attributes))
        elif entry.stale:
            return None
        else:
            entry.stale, entry.reason = True, event.reason
        return event

    def apply_synced(self, missing: list[str], is_complete: bool) -> Synced:
        self.missing, self.is_complete = list(missing), is_complete or not missing
        self.synced = True
        return Synced(missing)

    def apply_status(self, tag: str, claim: bytes) -> WatchEvent | None:
        entry, status = self.entries.get(tag), claim[_STATUS]
        if entry is None:
            return None
        self._removed.pop(tag, None)
        if status >= kinds.DELETED:
            del self.entries[tag]
            return Deleted(tag, kinds.reason(status))
        entry.is_overdue, entry.reason = False, kinds.reason(status)
        if entry.stale:
            return None
        entry.stale = True
        return Stale(tag, entry.reason)

    def apply_state(self, tag: str, claim: bytes, attributes: dict[str, Any]) -> WatchEvent | None:
        status = claim[_STATUS] or self._overdue_status(claim)
        stale, is_overdue = status != kinds.LIVE, status != claim[_STATUS]
        old = self.entries.get(tag)
        self._sequence += 1
        self._removed.pop(tag, None)
        if old and is_overdue:
            self._removed[tag] = old.attributes.keys() - attributes.keys()
        if old is None:
            self.entries[tag] = new = ViewEntry(copied(attributes), claim, status, self._sequence)
            new.is_overdue = is_overdue
            return Created(tag, attributes, stale)
        if not stale and (old.stale or old.claim[_OWNERSHIP] != claim[_OWNERSHIP]):
            self.entries[tag] = ViewEntry(copied(attributes), claim, status, self._sequence)
            return Live(tag, attributes)
        # Ignore the values of a stale copy with an older claim, which another host may still hold.
        if not (stale and not is_overdue and _rank(claim) < _rank(old.claim)):
            old.claim = claim
            if changes := _differences(old.attributes, attributes):
                self.queued.appendleft(Changed(tag, changes))
        if stale and not old.stale:
            self.queued.appendleft(Stale(tag, kinds.reason(status)))
        elif stale:
            old.reason = kinds.reason(status)
        old.is_overdue = is_overdue
        event = self.pop_queued() if self.queued else None
        old.confirmed = self._sequence
        return event

    def note_change(self, tag: str, attributes: dict[str, Any]) -> None:
        """Call for each change while something is overdue."""
        self._removed.get(tag, set()).difference_update(attributes)

    def _overdue_status(self, claim: bytes) -> int:
        if not self.overdue:
            return kinds.LIVE
        host, session = owner_ids(claim)
        return self.overdue.get(host) or self.overdue.get(session, kinds.LIVE)

    def _apply_overdue(self, tag: str) -> Stale | Live | None:
        if (entry := self.entries.get(tag)) is None:
            return None
        status = self._overdue_status(entry.claim)
        if status and not entry.stale:
            entry.stale, entry.is_overdue, entry.reason = True, True, kinds.reason(status)
            return Stale(tag, entry.reason)
        if not status and entry.is_overdue and entry.confirmed > self.broken_at:
            for name in self._removed.pop(tag, ()):
                del entry.attributes[name]
            entry.stale = entry.is_overdue = False
            return Live(tag, entry.copy_attributes())
        return None


def _rank(claim: bytes) -> tuple[int, ...]:
    return kinds.unpack_claim(claim)[:2]


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    if comparable_form(old) == comparable_form(new):
        return {}
    changes = {name: None for name in old if name not in new and old[name] is not None}
    return changes | {
        name: value
        for name, value in new.items()
        if name not in old or comparable_form(old[name]) != comparable_form(value)
    }


def comparable_form(value: object) -> bytes | str:
    """A form for comparing values, in which 1 differs from True and 1.0, and NaN equals NaN."""
    try:
        return encode(value)
    except ValueError:  # Such as an `unsigned long long` over 63 bits.
        return repr(value)


class WatchedObjects(Mapping[str, ObjectState], Generic[_Entry]):
    """`watch.objects`. Another thread may go through it while events are handed out."""

    def __init__(
        self,
        entries: dict[str, _Entry],
        staleness_test: Callable[[], Callable[[_Entry], bool]],
        model: ModelType | None = None,
    ) -> None:
        self._entries = entries
        self._staleness_test = staleness_test
        self._model = model

    def __getitem__(self, tag: str) -> ObjectState:
        return self._state_of(self._staleness_test(), self._entries[tag])

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._copy())

    def items(self) -> ItemsView[str, ObjectState]:
        return self._copy().items()

    def values(self) -> ValuesView[ObjectState]:
        return self._copy().values()

    def _copy(self) -> dict[str, ObjectState]:
        is_stale = self._staleness_test()
        return {tag: self._state_of(is_stale, one) for tag, one in self._entries.copy().items()}

    def _state_of(self, is_stale: Callable[[Any], bool], entry: Any) -> ObjectState:
        stale = is_stale(entry)  # First: the values can only become newer meanwhile.
        reason = ((entry.stale and entry.reason) or _UNCONFIRMED) if stale else None
        attributes = entry.copy_attributes()
        if self._model is None:
            return ObjectState(attributes, stale, reason)
        try:
            model = self._model.make(copied(attributes))
        except ValueError as error:
            model, stale, reason = error, True, reason or str(error)
        state: ObjectState = ObjectState(attributes, stale, reason)
        attach_model(state, model)
        return state
