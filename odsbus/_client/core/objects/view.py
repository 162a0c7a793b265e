"""What one watch shows, and the event that takes it from there to what the daemon now says."""

from collections import deque
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any

from odsbus._client.core.objects.freshness import owner_ids
from odsbus._events import Changed, Created, Deleted, Live, ObjectState, Stale, Synced, WatchEvent
from odsbus._protocol import kinds
from odsbus._protocol.values.attributes import AttributeStore
from odsbus._protocol.values.copies import copied
from odsbus._protocol.values.encode import encode

_OWNERSHIP = slice(0, 16)  # Epoch and host, in a packed claim.
_STATUS = kinds.CLAIM_BYTES - 1

RememberedObjects = Mapping[str, tuple[bytes, dict[str, Any]]]  # By tag: claim and attributes.


class ViewEntry(AttributeStore):
    __slots__ = ("claim", "confirmed", "history", "is_overdue", "stale")

    def __init__(self, attributes: dict[str, Any], claim: bytes, stale: bool, turn: int) -> None:
        super().__init__(attributes)
        self.claim = claim
        self.stale = stale
        self.is_overdue = False  # It is stale by the clock alone: the daemon has not said so.
        self.confirmed = turn
        self.history = b""  # Kept only for a member of a standby group.


class View:
    """Changes only as an event is handed out."""

    def __init__(self) -> None:
        self.shown: dict[str, ViewEntry] = {}
        self.synced = False  # From a Synced to the next Gap.
        self.missing: list[str] = []
        self.is_complete = False  # No missing host is known to have objects in its domain.
        self.overdue: dict[int, int] = {}  # The owners and hosts that are a lease behind.
        # Events to hand out first. A tag stands for whatever `overdue` then means for that object.
        self.owed: deque[Stale | Changed | Synced | str] = deque()
        self.broken_at = -1  # Objects that were confirmed up to this turn may have changed since.
        self._turn = 0
        # By overdue object: attributes that it no longer has, and that are None until it is live.
        self._removed: dict[str, set[str]] = {}

    def seeds(self) -> list[tuple[str, bytes]]:
        """Tags and claims, longest unconfirmed first: a slow watch then gets to each in turn."""
        ordered = sorted(self.shown.items(), key=lambda item: item[1].confirmed)
        return [(tag, shown.claim[: kinds.CLAIM_BYTES]) for tag, shown in ordered]

    def remember(self, objects: RememberedObjects) -> None:
        """Start from what was shown elsewhere, or before: all of it stale."""
        for tag, (claim, attributes) in objects.items():
            if len(claim) != kinds.CLAIM_BYTES:
                raise ValueError(f"the claim of {tag!r} is not one that a watch has given")
            self.shown[tag] = ViewEntry(copied(attributes), claim, True, self._turn)

    def is_confirmed_live(self, tag: str) -> bool:
        shown = self.shown.get(tag)
        return shown is not None and not shown.stale and shown.confirmed > self.broken_at

    def break_off(self) -> None:
        """Events were dropped, so each object is in doubt until the daemon has sent it again."""
        self.broken_at, self.synced = self._turn, False

    def end(self) -> None:
        """Nothing keeps it current any more."""
        self.synced = False
        self.owed.clear()
        for shown in self.shown.values():
            shown.stale = True

    def owe_staleness(self, status: int) -> None:
        self.owe_stale(kinds.reason(status))

    def owe_stale(self, why: str) -> None:
        self.owed.clear()  # The watch is opened anew, and gets any change that it lacks.
        self.owed.extend(Stale(tag, why) for tag, shown in self.shown.items() if not shown.stale)

    def owe_synced(self) -> None:
        if self.synced:
            self.owed.append(Synced(list(self.missing)))

    def follow_overdue(self, overdue: dict[int, int]) -> None:
        if changed := overdue.keys() ^ self.overdue.keys():
            self.overdue.clear()
            self.overdue.update(overdue)
            self.owed.extend(
                tag
                for tag, shown in self.shown.items()
                if (shown.is_overdue or not shown.stale)
                and not changed.isdisjoint(owner_ids(shown.claim))
            )

    def pop_owed(self) -> WatchEvent | None:
        event = self.owed.popleft()
        if isinstance(event, Synced):
            return event if self.synced else None
        if isinstance(event, str):
            return self._apply_overdue(event)
        if (shown := self.shown.get(event.tag)) is None:
            return None
        if isinstance(event, Changed):
            shown.attributes.update(copied(event.attributes))
        elif shown.stale:
            return None
        else:
            shown.stale = True
        return event

    def apply_synced(self, missing: list[str], is_complete: bool) -> Synced:
        self.missing, self.is_complete = list(missing), is_complete or not missing
        self.synced = True
        return Synced(missing)

    def apply_status(self, tag: str, claim: bytes) -> WatchEvent | None:
        shown, status = self.shown.get(tag), claim[_STATUS]
        if shown is None:
            return None
        self._removed.pop(tag, None)
        if status >= kinds.DELETED:
            del self.shown[tag]
            return Deleted(tag, kinds.reason(status))
        shown.is_overdue = False
        if shown.stale:
            return None
        shown.stale = True
        return Stale(tag, kinds.reason(status))

    def apply_state(self, tag: str, claim: bytes, attributes: dict[str, Any]) -> WatchEvent | None:
        status = claim[_STATUS] or self._overdue_status(claim)
        stale, is_overdue = status != kinds.LIVE, status != claim[_STATUS]
        old = self.shown.get(tag)
        self._turn += 1
        self._removed.pop(tag, None)
        if old and is_overdue:
            self._removed[tag] = old.attributes.keys() - attributes.keys()
        if old is None:
            self.shown[tag] = new = ViewEntry(copied(attributes), claim, stale, self._turn)
            new.is_overdue = is_overdue
            return Created(tag, attributes, stale)
        if not stale and (old.stale or old.claim[_OWNERSHIP] != claim[_OWNERSHIP]):
            self.shown[tag] = ViewEntry(copied(attributes), claim, False, self._turn)
            return Live(tag, attributes)
        # A stale copy under an older claim, which another host may still hold, is old news.
        if not (stale and not is_overdue and _rank(claim) < _rank(old.claim)):
            old.claim = claim
            if changes := _differences(old.attributes, attributes):
                self.owed.appendleft(Changed(tag, changes))
        if stale and not old.stale:
            self.owed.appendleft(Stale(tag, kinds.reason(status)))
        old.is_overdue = is_overdue
        event = self.pop_owed() if self.owed else None
        old.confirmed = self._turn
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
        if (shown := self.shown.get(tag)) is None:
            return None
        status = self._overdue_status(shown.claim)
        if status and not shown.stale:
            shown.stale = shown.is_overdue = True
            return Stale(tag, kinds.reason(status))
        if not status and shown.is_overdue and shown.confirmed > self.broken_at:
            for name in self._removed.pop(tag, ()):
                del shown.attributes[name]
            shown.stale = shown.is_overdue = False
            return Live(tag, shown.copy_attributes())
        return None


def _rank(claim: bytes) -> tuple[int, ...]:
    return kinds.unpack_claim(claim)[:2]


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    if form_of(old) == form_of(new):
        return {}
    changes = {name: None for name in old if name not in new and old[name] is not None}
    return changes | {
        name: value
        for name, value in new.items()
        if name not in old or form_of(old[name]) != form_of(value)
    }


def form_of(value: object) -> bytes | str:
    """By this, 1 differs from True and 1.0, and NaN does not differ from NaN."""
    try:
        return encode(value)
    except ValueError:  # Such as an `unsigned long long` over 63 bits.
        return repr(value)


class Objects(Mapping[str, ObjectState]):
    """`watch.objects`. Another thread may go through it while events are handed out."""

    def __init__(
        self, view: View, staleness_test: Callable[[], Callable[[ViewEntry], bool]]
    ) -> None:
        self._shown = view.shown
        self._staleness_test = staleness_test

    def __getitem__(self, tag: str) -> ObjectState:
        return _state_of(self._staleness_test(), self._shown[tag])

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._shown))

    def __len__(self) -> int:
        return len(self._shown)

    def __repr__(self) -> str:
        return repr(self._copy())

    def items(self) -> ItemsView[str, ObjectState]:
        return self._copy().items()

    def values(self) -> ValuesView[ObjectState]:
        return self._copy().values()

    def _copy(self) -> dict[str, ObjectState]:
        is_stale = self._staleness_test()
        return {tag: _state_of(is_stale, one) for tag, one in self._shown.copy().items()}


def _state_of(is_stale: Callable[[ViewEntry], bool], shown: ViewEntry) -> ObjectState:
    stale = is_stale(shown)  # First: the values can only become newer meanwhile.
    return ObjectState(shown.copy_attributes(), stale)
