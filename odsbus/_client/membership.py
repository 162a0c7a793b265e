"""A member of a hot-standby group: it follows the group's objects, ready to take them over."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from odsbus._client.inbox import WatchInbox
from odsbus._client.owned import Owned
from odsbus._codec import kinds
from odsbus._errors import Refused
from odsbus._events import Active, Created, Deleted, Gap, Live, Stale, Standby
from odsbus._subjects import covers, key_pattern

if TYPE_CHECKING:
    from odsbus._client.core import ClientCore

_STOOD_DOWN = "belongs to a group whose active member this client no longer is"
_UNREAD_EVENTS = 16
_MARKED = kinds.reason(kinds.MARKED)


class Membership:
    """Reads its watch at once, whatever the application does. To a driver it is an inbox."""

    awaits_present = False

    def __init__(
        self, core: "ClientCore", watch: WatchInbox, handle_for: Callable[[Owned], Any]
    ) -> None:
        self.watch = watch
        self.spec = watch.spec
        self.on_ready: Callable[[], None] | None = None
        self._core = core
        self._handle_for = handle_for
        self._pattern = key_pattern(self.spec["domain"], self.spec["pattern"])
        self._prefix = self.spec["domain"].encode() + b"."
        self._events: deque[Active[Any] | Standby] = deque(maxlen=_UNREAD_EVENTS)
        self._active_on = 0  # The channel on which the daemon made it active.
        self._told = self._renewing = self._was_rivalled = False
        self._live_until: dict[str, float] = {}  # Of objects that were lost while they were live.
        watch.on_ready = self._follow
        core.ownership.memberships.append(self)
        self._follow()

    @property
    def active(self) -> bool:
        return bool(self._active_on) and self.watch.ended is None

    @property
    def ended(self) -> Any:
        return self.watch.ended

    def governs(self, key: bytes) -> bool:
        return covers(self._pattern, key)

    def has_input(self) -> bool:
        return bool(self._events)

    def pop(self) -> Any:
        is_open = self.ended is None or isinstance(self.ended, Refused)  # It is owed its Standby.
        return self._events.popleft() if self._events and is_open else None

    def _follow(self) -> None:
        while (event := self.watch.pop()) is not None:
            if isinstance(event, Active):
                self._take_over()
            elif isinstance(event, Standby):
                self._stand_down(event.reason)
                self._core.outbox.add(kinds.ROLE, b"", self.watch.channel)
            elif isinstance(event, Gap) and self._active_on not in (0, self.watch.channel):
                self._stand_down(event.reason)
            elif isinstance(event, Deleted):
                self._live_until.pop(event.tag, None)
            elif isinstance(event, Created | Live | Stale):
                self._note(event)

    def _note(self, event: Created | Live | Stale) -> None:
        if isinstance(event, Stale) and event.reason != _MARKED:
            self._live_until[event.tag] = self._core.clock()
        else:
            self._live_until.pop(event.tag, None)
        if self._active_on and self._lacks(event.tag):  # Another was active beyond a partition.
            claim = kinds.unpack_claim(self.watch.view.shown[event.tag].claim)
            self._was_rivalled |= claim.session != self._core.session
            if not self._renewing:
                self._renewing = True
                self._core.outbox.add(kinds.ROLE, kinds.RENEW, self.watch.channel)

    def _lacks(self, tag: str) -> bool:
        shown = self.watch.view.shown[tag]
        claim = kinds.unpack_claim(shown.claim)
        owned = self._core.ownership.owned.get(self._prefix + tag.encode())
        if claim.session == self._core.session:
            return owned is None and shown.stale  # If it is live, its deletion is on the way.
        return owned is None or 0 < owned.epoch <= claim.epoch

    def _take_over(self) -> None:
        core, is_news = self._core, self._was_rivalled or not self._active_on
        self._active_on, self._renewing, self._was_rivalled = self.watch.channel, False, False
        lacking = [tag for tag in self.watch.view.shown if self._lacks(tag)]
        # Values that nobody has vouched for lately stay stale until the application writes.
        recently = core.clock() - 2 * core.lease_s
        for tag in lacking:
            shown = self.watch.view.shown[tag]
            doubtful = shown.stale and self._live_until.get(tag, recently) <= recently
            try:
                core.ownership.create(self._prefix + tag.encode(), shown.attributes, doubtful)
            except ValueError as error:  # Another client library wrote it.
                core.warnings.append(f"{tag} cannot be taken over: {error}")
        if lacking or is_news:
            for owned in (objects := self._owned()):
                owned.ended = None
            self._tell(Active({owned.tag: self._handle_for(owned) for owned in objects}))

    def _stand_down(self, reason: str) -> None:
        was_active, self._active_on = self._active_on, 0
        if was_active:
            for owned in self._owned():
                owned.ended = _STOOD_DOWN
        if was_active or not self._told:
            self._tell(Standby(reason))

    def _owned(self) -> list[Owned]:
        owned = self._core.ownership.owned
        return [one for key, one in owned.items() if self.governs(key)]

    def _tell(self, event: Active[Any] | Standby) -> None:
        self._told = True
        self._events.append(event)
        if self.on_ready:
            self.on_ready()
